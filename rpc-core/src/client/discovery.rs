//! Follows one service and version in a registry. A call reads the latest set and never waits for the registry
//! after the first look-up.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::budget::Budget;
use super::call::Call;
use super::link::Peer;
use super::node::{Node, Nodes, Way};
use super::node_set::{Member, NodeSet, Reach};
use crate::context::after;
use crate::registry::{Membership, Record, check_name, check_version};
use crate::transport::Transport;
use crate::{Error, ErrorKind, Registry, Result};

/// How often nodes that the registry has lost are checked, and how long a listing for an error message is kept.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Source {
    Registry(Arc<dyn Registry>),
    Transport(Arc<dyn Transport>),
    InProcess,
}

pub struct Pool {
    pub service: String,
    pub version: String,
    pub budget: Budget,
    source: Result<Source>,
    nodes: Arc<Nodes>,
    view: Arc<View>,
    /// Started by the first call, when there is sure to be a runtime.
    follower: Mutex<Option<AbortOnDropHandle<()>>>,
    versions: Mutex<Option<(Instant, Shared<BoxFuture<'static, String>>)>>,
}

#[derive(Default)]
struct View {
    /// `None` until the first look-up ends.
    set: ArcSwapOption<NodeSet>,
    changed: Notify,
    followed: AtomicBool,
}

/// Empties the view if its follower's runtime stops, so that the next call starts another and no list goes stale.
struct Following(Arc<View>);

impl Pool {
    pub fn new(service: &str, version: &str, source: Option<Source>, nodes: Arc<Nodes>) -> Self {
        let unrouted = || Error::config("the client has no registry, transport or route for this service");
        Self {
            service: service.to_owned(),
            version: version.to_owned(),
            budget: Budget::new(),
            source: check_name("service name", service)
                .and(check_version(version))
                .and(source.ok_or_else(unrouted)),
            nodes,
            view: Arc::default(),
            follower: Mutex::default(),
            versions: Mutex::default(),
        }
    }

    pub fn pick(&self, call: &Call<'_>, reach: Reach) -> Option<Arc<Node>> {
        self.view.set.load().as_ref()?.pick(call, reach)
    }

    /// Waits for the first look-up, and then a little for a provider to appear.
    pub async fn wait_for_node(&self, call: &Call<'_>) -> Result<Arc<Node>> {
        let source = self.source.as_ref().map_err(Clone::clone)?;
        let mut give_up = None;
        loop {
            let changed = self.view.changed.notified();
            if !self.view.followed.swap(true, SeqCst) {
                *self.follower.lock() = self.start(source);
            }
            if let Some(node) = self.pick(call, Reach::Any) {
                return Ok(node);
            }
            let (now, looked_up) = (Instant::now(), self.view.set.load().is_some());
            let until = match looked_up {
                true => *give_up.get_or_insert(after(now, call.client.provider_wait)),
                false => now + RECHECK / 4,
            };
            if now >= until {
                return Err(self.no_provider(call, source).await);
            }
            let obstacle = match source {
                Source::Registry(registry) if !looked_up => registry.health().err().unwrap_or_else(|| {
                    Error::new(
                        ErrorKind::Registry,
                        format!("{registry:?} has not answered the first look-up"),
                    )
                }),
                _ => Error::new(ErrorKind::NoProvider, "no provider is available"),
            };
            call.progress.log.lock().obstacle.replace(obstacle);
            tokio::select! {
                () = changed => call.progress.log.lock().obstacle = None,
                () = sleep_until(until) => {}
            }
        }
    }

    fn start(&self, source: &Source) -> Option<AbortOnDropHandle<()>> {
        let node = match source {
            Source::Registry(registry) => {
                let changes = registry.watch(&self.service, &self.version);
                let follower = follow(changes, self.nodes.clone(), Following(self.view.clone()));
                return Some(AbortOnDropHandle::new(tokio::spawn(follower)));
            }
            Source::Transport(transport) => Node::new(
                Peer { address: transport.name(), instance: None },
                Way::Transport(transport.clone()),
            ),
            Source::InProcess => self.nodes.get(Peer { address: "localhost:0".into(), instance: None }),
        };
        let record = Arc::new(Record::new(&self.service, &self.version, node.address()));
        self.view.publish([Member { node, record, joined: None }]);
        None
    }

    async fn no_provider(&self, call: &Call<'_>, source: &Source) -> Error {
        let (in_rotation, resting) =
            self.view.set.load().as_ref().map_or((0, 0), |set| (set.members.len(), set.resting));
        let message = match source {
            _ if in_rotation > 0 => {
                let tags: Vec<_> =
                    call.options.required.iter().map(|(key, value)| format!("{key}={value}")).collect();
                format!("no provider has the required tags ({}); {in_rotation} lack them", tags.join(", "))
            }
            Source::Registry(registry) if resting == 0 => match registry.health() {
                Ok(()) => format!(
                    "no provider is registered in {registry:?}{}",
                    self.other_versions(registry).await
                ),
                Err(error) => format!("no provider is known, and {}", error.message()),
            },
            _ => format!("every provider ({resting}) is drained or has weight 0"),
        };
        Error::new(ErrorKind::NoProvider, message)
    }

    /// Calls that fail together share one listing.
    fn other_versions(&self, registry: &Arc<dyn Registry>) -> impl Future<Output = String> + use<> {
        let mut cached = self.versions.lock();
        cached.take_if(|(made, _)| made.elapsed() > RECHECK);
        let (_, listing) = cached.get_or_insert_with(|| {
            let (registry, service) = (registry.clone(), self.service.clone());
            let listing = async move {
                let Ok(Ok(records)) = timeout(RECHECK, registry.list(Some(&service))).await else {
                    return String::new();
                };
                let versions: BTreeSet<_> = records.into_iter().map(|record| record.version).collect();
                match versions.is_empty() {
                    true => ", of any version".to_owned(),
                    false => format!("; the versions there are {}", Vec::from_iter(versions).join(", ")),
                }
            };
            (Instant::now(), listing.boxed().shared())
        });
        listing.clone()
    }
}

impl View {
    fn publish(&self, members: impl IntoIterator<Item = Member>) {
        self.set.store(Some(Arc::new(NodeSet::new(members))));
        self.changed.notify_waiters();
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.0.set.store(None);
        self.0.followed.store(false, SeqCst);
        self.0.changed.notify_waiters();
    }
}

/// Keeps the view in step with the registry.
///
/// A node that deregistered goes at once. One that is merely missing stays while it can be reached, because the
/// fault is then more likely the registry's than the node's.
async fn follow(mut changes: watch::Receiver<Option<Membership>>, nodes: Arc<Nodes>, following: Following) {
    let view = &following.0;
    let mut listed: Vec<Member> = Vec::new();
    let mut missing: Vec<Member> = Vec::new();
    let mut recheck = std::pin::pin!(sleep(RECHECK));
    let mut open = true;
    changes.mark_changed();
    loop {
        tokio::select! {
            changed = changes.changed(), if open => {
                open = changed.is_ok();
                let Some(membership) = changes.borrow_and_update().clone() else { continue };
                let joined = view.set.load().is_some().then(Instant::now);
                let mut known: HashMap<_, _> =
                    listed.drain(..).chain(missing.drain(..)).map(|member| (Peer::of(&member.record), member)).collect();
                listed.extend(membership.records.into_iter().map(|record| {
                    let peer = Peer::of(&record);
                    match known.remove(&peer) {
                        Some(member) => Member { record, ..member },
                        None => Member { node: nodes.get(peer), record, joined },
                    }
                }));
                let left = |member: &Member| member.record.instance.as_ref().is_none_or(|id| membership.withdrawn.contains(id));
                missing.extend(known.into_values().filter(|member| !left(member)));
            }
            () = &mut recheck, if !missing.is_empty() => {
                recheck.as_mut().reset(Instant::now() + RECHECK);
                if missing.extract_if(.., |member| member.node.is_unreachable()).count() == 0 {
                    continue;
                }
            }
            // A registry that has closed leaves its last list in use.
            else => std::future::pending().await,
        }
        view.publish(listed.iter().chain(&missing).cloned());
    }
}
