//! Follows one service and version in a registry. A call reads the latest set and never waits for the registry
//! after the first look-up.
//!
//! Tasks and connections work only while their runtime runs, and a program may have several runtimes, or a new one for
//! each call. So each runtime that makes calls gets its own follower and its own nodes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::node::Node;
use super::node_set::{Member, NodeSet};
use crate::Registry;
use crate::client::link::{Endpoint, Endpoints, Peer};
use crate::registry::{Membership, Record, Rules};
use crate::transport::Transport;

/// How often nodes that the registry has lost are checked.
const RECHECK: Duration = Duration::from_secs(1);

/// What a source says, as it changes. Each value is `None` until its first look-up ends.
#[derive(Clone)]
struct Changes {
    members: watch::Receiver<Option<Membership>>,
    rules: watch::Receiver<Option<Arc<Rules>>>,
}

/// Where a service's nodes come from.
#[derive(Clone)]
pub enum Source {
    Registry(Arc<dyn Registry>),
    Broker(Arc<dyn Transport>),
    /// One node at this address.
    Fixed(&'static str),
}

#[derive(Default)]
pub struct Discovery {
    /// A runtime has no set until its first look-up ends.
    sets: ArcSwap<Vec<(runtime::Id, Arc<NodeSet>)>>,
    followers: Mutex<HashMap<runtime::Id, AbortOnDropHandle<()>>>,
    /// Keeps the registry following between one runtime and the next.
    latest: Mutex<Option<Changes>>,
    pub changed: Notify,
}

/// Keeps one runtime's set in step with the source. It is dropped with that runtime, and takes the set with it.
struct Follower {
    discovery: Weak<Discovery>,
    runtime: runtime::Id,
    service: String,
    version: String,
    source: Source,
    endpoints: Arc<Endpoints>,
    listed: Vec<Member>,
    /// Nodes that the registry has lost, but that did not deregister.
    missing: Vec<Member>,
    looked_up: bool,
}

impl Discovery {
    /// Gives `None` until the first look-up on this runtime has ended.
    #[inline]
    pub fn with_set<T>(&self, runtime: runtime::Id, read: impl FnOnce(&NodeSet) -> T) -> Option<T> {
        self.sets.load().iter().find(|(id, _)| *id == runtime).map(|(_, set)| read(set))
    }

    /// Starts following on the current runtime, unless that is under way.
    pub fn follow(
        self: &Arc<Self>,
        service: &str,
        version: &str,
        source: &Source,
        endpoints: &Arc<Endpoints>,
    ) {
        let runtime = runtime::Handle::current().id();
        if self.followers.lock().contains_key(&runtime) {
            return;
        }
        // Held to the end, so that only one of the calls that get here together starts a follower.
        let mut latest = self.latest.lock();
        if self.followers.lock().contains_key(&runtime) {
            return;
        }
        let mut changes = source.watch(service, version);
        *latest = Some(changes.clone());
        let mut follower = Follower {
            discovery: Arc::downgrade(self),
            runtime,
            service: service.to_owned(),
            version: version.to_owned(),
            source: source.clone(),
            endpoints: endpoints.clone(),
            listed: Vec::new(),
            missing: Vec::new(),
            looked_up: false,
        };
        // What the source already knows takes effect at once. Calls that waited for the task would be overtaken by later ones.
        follower.apply(&mut changes.members);
        follower.publish(&mut changes.rules);
        let task = AbortOnDropHandle::new(tokio::spawn(follower.run(changes)));
        self.followers.lock().insert(runtime, task);
    }

    fn publish(&self, runtime: runtime::Id, set: Option<Arc<NodeSet>>) {
        self.sets.rcu(|sets| {
            let others = sets.iter().filter(|(id, _)| *id != runtime).cloned();
            others.chain(set.clone().map(|set| (runtime, set))).collect::<Vec<_>>()
        });
        self.changed.notify_waiters();
    }
}

impl Source {
    fn watch(&self, service: &str, version: &str) -> Changes {
        let address = match self {
            Self::Registry(registry) => {
                return Changes { members: registry.watch(service, version), rules: registry.watch_rules() };
            }
            Self::Broker(transport) => transport.name(),
            Self::Fixed(address) => (*address).to_owned(),
        };
        let records = vec![Arc::new(Record::new(service, version, address))];
        let members = watch::channel(Some(Membership { records, ..Membership::default() })).1;
        Changes { members, rules: watch::channel(Some(Arc::default())).1 }
    }
}

impl Follower {
    /// A node that deregistered goes at once. One that is merely missing stays while it can be reached, because the
    /// fault is then more likely the registry's than the node's.
    async fn run(mut self, Changes { mut members, mut rules }: Changes) {
        let mut recheck = std::pin::pin!(sleep(RECHECK));
        loop {
            tokio::select! {
                Ok(()) = rules.changed() => {}
                Ok(()) = members.changed() => self.apply(&mut members),
                () = &mut recheck, if !self.missing.is_empty() => {
                    recheck.as_mut().reset(Instant::now() + RECHECK);
                    let before = self.missing.len();
                    self.missing.retain(|member| !member.node.endpoint.is_unreachable());
                    if self.missing.len() == before {
                        continue;
                    }
                }
                // A registry that has closed leaves its last list in use.
                else => std::future::pending().await,
            }
            self.publish(&mut rules);
        }
    }

    fn publish(&self, rules: &mut watch::Receiver<Option<Arc<Rules>>>) {
        // The first call waits for the rules too, or it could go to a node that a rule has rolled back.
        let Some(rules) = rules.borrow_and_update().clone().filter(|_| self.looked_up) else { return };
        if let Some(discovery) = self.discovery.upgrade() {
            let covering = rules.iter().filter(|rule| rule.covers(&self.service, &self.version)).cloned();
            let set = NodeSet::new(self.listed.iter().chain(&self.missing).cloned(), covering.collect());
            discovery.publish(self.runtime, Some(Arc::new(set)));
        }
    }

    fn apply(&mut self, members: &mut watch::Receiver<Option<Membership>>) {
        let Some(Membership { records, withdrawn }) = members.borrow_and_update().clone() else { return };
        let joined = std::mem::replace(&mut self.looked_up, true).then(Instant::now);
        let before = self.listed.drain(..).chain(self.missing.drain(..));
        let mut known: HashMap<_, _> = before.map(|member| (Peer::of(&member.record), member)).collect();
        for record in records {
            let peer = Peer::of(&record);
            let member = match known.remove(&peer) {
                Some(member) => Member { record, ..member },
                None => Member { node: Node::new(self.endpoint(peer)), record, joined, named_by: Vec::new() },
            };
            self.listed.push(member);
        }
        let left = |member: &Member| member.record.instance.as_ref().is_none_or(|id| withdrawn.contains(id));
        self.missing.extend(known.into_values().filter(|member| !left(member)));
    }

    fn endpoint(&self, peer: Peer) -> Endpoint {
        match &self.source {
            Source::Broker(transport) => Endpoint::broker(transport.clone()),
            Source::Registry(_) | Source::Fixed(_) => self.endpoints.get(self.runtime, peer),
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(discovery) = self.discovery.upgrade() {
            let own_task = discovery.followers.lock().remove(&self.runtime);
            discovery.publish(self.runtime, None);
            drop(own_task);
        }
    }
}
