//! One service and version, as the stage above sees it: it gives nodes, and is told how they did.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::runtime;
use tokio::time::{Instant, sleep_until, timeout};

use super::budget::RetryBudget;
use super::discovery::{Discovery, Source};
use super::health::Ending;
use super::node::{Node, NodeId};
use super::node_set::NodeSet;
use super::pick::{Needs, Policy, Reach};
use crate::client::link::{Endpoint, Endpoints, count_ejection};
use crate::deadline::after;
use crate::registry::{check_name, check_version};
use crate::{Error, ErrorKind, Printable, Registry, Result};

/// How long a listing for an error message may take, and how long it is kept.
const LISTING: Duration = Duration::from_secs(1);

/// How often a call that waits for the first look-up asks why that is taking so long.
const FIRST_LOOKUP_POLL: Duration = Duration::from_millis(250);

pub struct Service {
    pub name: String,
    pub version: String,
    pub budget: RetryBudget,
    /// Whether attempts must keep each node's [`Load`](super::load::Load).
    pub tracks_load: bool,
    source: Result<Source>,
    policy: Arc<Policy>,
    endpoints: Arc<Endpoints>,
    discovery: Arc<Discovery>,
    versions: Mutex<Option<(Instant, Shared<BoxFuture<'static, String>>)>>,
}

impl Service {
    pub fn new(
        name: &str,
        version: &str,
        source: Option<Source>,
        policy: Arc<Policy>,
        endpoints: Arc<Endpoints>,
    ) -> Self {
        let unrouted = || Error::config("the client has no registry, transport or route for this service");
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            budget: RetryBudget::new(),
            tracks_load: policy.balancer.uses_load(),
            source: check_name("service name", name)
                .and(check_version(version))
                .and(source.ok_or_else(unrouted)),
            policy,
            endpoints,
            discovery: Arc::default(),
            versions: Mutex::default(),
        }
    }

    #[inline]
    pub fn pick(&self, runtime: runtime::Id, needs: &Needs<'_>, reach: Reach) -> Option<Arc<Node>> {
        let pick = |set: &NodeSet| Some(self.policy.pick(set, needs, reach)?.node.clone());
        self.discovery.with_set(runtime, pick).flatten()
    }

    /// Whether a retry may go to a node that has an encoding of its own.
    #[inline]
    pub fn may_need_values(&self) -> bool {
        self.endpoints.has_structured.load(Relaxed)
    }

    /// Whether a node is still in rotation.
    pub fn knows(&self, runtime: runtime::Id, node: NodeId) -> bool {
        let knows = |set: &NodeSet| set.members.iter().any(|member| member.node.id == node);
        self.discovery.with_set(runtime, knows).unwrap_or(false)
    }

    /// Waits for the first look-up, and then a little for a provider to appear. `obstacle` is told what holds the call
    /// up, in case its deadline passes first.
    pub async fn wait_for_node(
        &self,
        needs: Needs<'_>,
        obstacle: impl Fn(Option<Error>),
    ) -> Result<Arc<Node>> {
        let source = self.source.as_ref().map_err(Clone::clone)?;
        let (runtime, mut give_up) = (runtime::Handle::current().id(), None);
        loop {
            let changed = self.discovery.changed.notified();
            self.discovery.follow(&self.name, &self.version, source, &self.endpoints);
            let now = Instant::now();
            let looked_up = self.discovery.with_set(runtime, |_| ()).is_some();
            if let Some(node) = self.pick(runtime, &Needs { now, ..needs }, Reach::Any) {
                return Ok(node);
            }
            let until = if looked_up {
                *give_up.get_or_insert(after(now, self.policy.provider_wait))
            } else {
                now + FIRST_LOOKUP_POLL
            };
            if now >= until {
                return Err(self.no_provider(runtime, &needs, source).await);
            }
            obstacle(Some(match source {
                Source::Registry(registry) if !looked_up => registry.health().err().unwrap_or_else(|| {
                    Error::new(
                        ErrorKind::Registry,
                        format!("{registry:?} has not answered the first look-up"),
                    )
                }),
                _ => Error::new(ErrorKind::NoProvider, "no provider is available"),
            }));
            tokio::select! {
                () = changed => obstacle(None),
                () = sleep_until(until) => {}
            }
        }
    }

    /// Learns from an attempt that took from `start` to `now`. `cause` names the method and its error, for the log.
    #[inline]
    pub fn report(
        &self,
        runtime: runtime::Id,
        node: &Node,
        ending: Ending,
        (start, now): (Instant, Instant),
        cause: impl FnOnce() -> String,
    ) {
        if ending == Ending::Answered {
            node.health.on_answer(false, now);
            if self.tracks_load {
                node.load.sample(now - start, now);
            }
        } else if let Some(why) = self.report_failure(runtime, node, ending, now - start, now) {
            count_ejection();
            if let Some(suppressed) = node.log.allow() {
                let (node, cause) = (Printable(node.address()), Printable(cause()));
                tracing::warn!(%node, suppressed, "avoiding a node, because {why}: {cause}");
            }
        }
    }

    /// Gives the reason, if this ejects the node.
    fn report_failure(
        &self,
        runtime: runtime::Id,
        node: &Node,
        ending: Ending,
        took: Duration,
        now: Instant,
    ) -> Option<&'static str> {
        if ending == Ending::Blameless || matches!(node.endpoint, Endpoint::Broker(..)) {
            return None;
        }
        let judge = |set: &NodeSet| {
            let peers = || set.members.iter().map(|member| &member.node).filter(|peer| peer.id != node.id);
            if self.tracks_load {
                // A quick failure must not make the node look faster than its peers. A few of them are enough.
                let slowest = peers().take(8).map(|peer| peer.load.latency(now)).max();
                node.load.at_least(took.max(slowest.unwrap_or_default()), now);
            }
            if ending == Ending::Unanswered {
                return node.health.on_unanswered(now).then_some("five calls in a row were refused or lost");
            }
            node.health.on_answer(true, now);
            let ejected = node.health.eject_if_outlier(peers().map(|peer| &peer.health), now);
            ejected.then_some("it fails far more calls than the others")
        };
        self.discovery.with_set(runtime, judge).flatten()
    }

    async fn no_provider(&self, runtime: runtime::Id, needs: &Needs<'_>, source: &Source) -> Error {
        let (obstacle, out_of_rotation) = self
            .discovery
            .with_set(runtime, |set| (unfit_nodes(set, needs), set.out_of_rotation))
            .unwrap_or_default();
        if let Some(message) = obstacle {
            return Error::new(ErrorKind::NoProvider, message);
        }
        let message = match source {
            Source::Registry(registry) if out_of_rotation == 0 => match registry.health() {
                Ok(()) => format!(
                    "no provider is registered in {registry:?}{}",
                    self.other_versions(registry).await
                ),
                Err(error) => format!("no provider is known, and {}", error.message()),
            },
            _ => format!("every provider ({out_of_rotation}) is drained or has weight 0"),
        };
        Error::new(ErrorKind::NoProvider, message)
    }

    /// Calls that fail together share one listing.
    fn other_versions(&self, registry: &Arc<dyn Registry>) -> impl Future<Output = String> + use<> {
        let mut cached = self.versions.lock();
        cached.take_if(|(made, _)| made.elapsed() > LISTING);
        let (_, listing) = cached.get_or_insert_with(|| {
            let (registry, service) = (registry.clone(), self.name.clone());
            let listing = async move {
                let Ok(Ok(records)) = timeout(LISTING, registry.list(Some(&service))).await else {
                    return String::new();
                };
                let versions: BTreeSet<_> = records.into_iter().map(|record| record.version).collect();
                if versions.is_empty() {
                    return ", of any version".to_owned();
                }
                format!("; the versions there are {}", Vec::from_iter(versions).join(", "))
            };
            (Instant::now(), listing.boxed().shared())
        });
        listing.clone()
    }
}

/// Why none of the nodes in rotation can take a call, or `None` if there are no such nodes.
fn unfit_nodes(set: &NodeSet, needs: &Needs<'_>) -> Option<String> {
    let count = Some(set.members.len()).filter(|count| *count > 0)?;
    let tags = Vec::from_iter(needs.required.iter().map(|(key, value)| format!("{key}={value}"))).join(", ");
    let with_tags = if tags.is_empty() { String::new() } else { format!(" with the required tags ({tags})") };
    Some(match needs.rule(set) {
        Some((_, rule)) if rule.strict => {
            format!("the routing rule {} ({rule}) has no provider{with_tags}", rule.id())
        }
        _ if set.members.iter().any(|member| member.is_reserved()) => {
            format!(
                "no provider{with_tags} is left for this call, since routing rules keep some for other calls"
            )
        }
        _ => format!("no provider has the required tags ({tags}); {count} lack them"),
    })
}
