//! Turning the classic queues that version 0.1 made into quorum queues: what to migrate, and when it is safe.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use lapin::Channel;
use lapin::types::ShortString;
use rpc_core::{ErrorKind, Result};
use tokio::time::{Instant, sleep, timeout};

use super::mover::Mover;
use super::replace::{Replacement, delete, look};
use crate::broker::Broker;
use crate::calls::ServiceQueues;
use crate::connection::Link;
use crate::declare::{MigrationQueue, Notice};
use crate::errors::{self, config};
use crate::topology::{Arguments, BindingDeclaration, Presence, Queue, QueueDeclaration, Topology};
use crate::{message, names};

/// How long programs get to see the lock, and for what they had already published to arrive.
const GRACE: Duration = Duration::from_secs(2);

/// Replaces the classic queues of one event queue or service with quorum queues that hold the same messages.
///
/// No program of version 0.1 may use the queues, now or later. Newer programs may go on running: their subscribers and
/// providers pause, and what they publish straight to the queue waits or fails as not run. Events that reach the queue
/// through an exchange are kept, and a few may arrive twice. If it fails or is interrupted, run it again.
///
/// ```no_run
/// # async fn run(broker: rpc_amqp::Broker) -> rpc_core::Result<()> {
/// for queue in broker.migration("orders.billing")?.run().await? {
///     println!("{} now replicates its {} messages", queue.name, queue.messages);
/// }
/// # Ok(()) }
/// ```
#[must_use = "nothing is migrated until `run` is awaited"]
pub struct Migration {
    broker: Broker,
    /// The event queue, or the service's queue of requests.
    name: ShortString,
    is_service: bool,
    /// How the queues are declared, unless a program's notice says otherwise.
    assumed: Notice,
    /// Whether the assumed bindings are known to be the real ones.
    bindings_known: bool,
}

/// A queue that a [`Migration`] replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Migrated {
    /// Its name on the broker.
    pub name: String,
    /// How many messages were moved into it.
    pub messages: usize,
}

impl Broker {
    /// The migration of an event queue and its dead letters, by [`Queue::name`].
    ///
    /// The broker does not tell its clients a queue's bindings and arguments. They are learnt from the programs that have
    /// declared the queue since their upgrade, or from [`Migration::bindings`].
    pub fn migration(&self, queue: &str) -> Result<Migration> {
        let topology = Topology::of_queue(&Queue::new(queue), &self.link.address.namespace)?;
        Ok(Migration::new(self, topology.queues[0].name.clone(), &topology, false))
    }

    /// The migration of a service's one-way calls and dead letters.
    pub fn service_migration(&self, service: &str, version: &str) -> Result<Migration> {
        let queues = ServiceQueues::new(&self.link, service, version)?;
        Ok(Migration::new(self, queues.requests.clone(), &queues.oneway_topology(), true))
    }
}

impl Migration {
    fn new(broker: &Broker, name: ShortString, topology: &Topology, is_service: bool) -> Self {
        let assumed = Notice::new(&topology.queues, &broker.link.settings.retry_delays);
        Self { broker: broker.clone(), name, is_service, assumed, bindings_known: is_service }
    }

    /// Gives every binding of the queue that no upgraded program has declared, as an exchange's name and a binding key.
    /// With no key it is [`Binding::everything`](crate::Binding::everything). An empty list says that there is none.
    pub fn bindings<'a>(
        mut self,
        bindings: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Self> {
        for (exchange, key) in bindings {
            let source = self.broker.link.address.namespace.exchange(exchange)?;
            // The exchange's kind is not known either, and everything is `#` to a topic exchange and empty to the others.
            for key in key.map_or(vec!["", "#"], |key| vec![key]) {
                let (source, key) = (source.clone(), names::short("binding key", key)?);
                self.assumed.queues[0].bindings.push(BindingDeclaration {
                    source,
                    key,
                    arguments: Arguments::default(),
                });
            }
        }
        self.bindings_known = true;
        Ok(self)
    }

    /// Returns the queues that it replaced, which are none if all were replicated already.
    pub async fn run(self) -> Result<Vec<Migrated>> {
        let link = &self.broker.link;
        self.check_exists().await?;
        let lock = MigrationQueue::of(&self.name);
        lock.create(link).await?;
        let (held, notices) = take_lock(link, &lock).await?;
        let result = self.run_locked(&lock, notices).await;
        if result.is_ok() {
            delete(link, &lock.name, false).await?;
        }
        // Programs resume when this closes. If it fails to, it has closed already.
        let _ = held.close(200, "done".into()).await;
        result
    }

    async fn check_exists(&self) -> Result<()> {
        let dead = names::dead(&self.name);
        for queue in [&self.name, &dead, &names::staging(&dead)] {
            if !matches!(look(&self.broker.link, queue).await?, Presence::Absent) {
                return Ok(());
            }
        }
        Err(config(format!("there is no queue {}: check the name and the namespace", self.name)))
    }

    async fn run_locked(&self, lock: &MigrationQueue, notices: Vec<Notice>) -> Result<Vec<Migrated>> {
        let link = &self.broker.link;
        let has_notices = !notices.is_empty();
        let Notice { queues, retry_queues } = merge(notices, self.assumed.clone());
        let unknown = |what: &str| {
            config(format!(
                "the {what} of {} are not known: first run an upgraded program that declares it",
                self.name
            ))
        };
        let mut replacements = Vec::new();
        for queue in &queues {
            let feeders = if names::is_dead(queue.name.as_str()) { &[][..] } else { &retry_queues };
            match Replacement::needed(link, queue, feeders).await {
                Err(error) if error.kind() == ErrorKind::Config && !has_notices => {
                    return Err(unknown("arguments"));
                }
                needed => replacements.extend(needed?),
            }
        }
        if let Some(first) = replacements.first() {
            if *first.name() == self.name && !(has_notices || self.bindings_known) {
                return Err(unknown("bindings"));
            }
            for replacement in &replacements {
                replacement.check_exchanges().await?;
            }
            self.wait_until_unused(lock, &queues).await?;
        }
        if replacements.first().is_none_or(|first| *first.name() != queues[0].name) {
            // Version 0.1 could leave a retry with no expiry, which holds up all behind it.
            Mover::move_waiting(link, &retry_queues, &queues[0].name).await?;
        }
        let mut migrated = Vec::new();
        for replacement in replacements {
            let messages = replacement.run().await?;
            migrated.push(Migrated { name: replacement.name().to_string(), messages });
        }
        Ok(migrated)
    }

    /// Upgraded consumers stop when they see the lock, and consume the lock's queue until their handlers have ended.
    async fn wait_until_unused(&self, lock: &MigrationQueue, queues: &[QueueDeclaration]) -> Result<()> {
        let link = &self.broker.link;
        sleep(GRACE).await;
        let consumers =
            async |queue: &ShortString| Ok::<_, rpc_core::Error>(look(link, queue).await?.consumers());
        let (limit, began) = (link.settings.drain_timeout, Instant::now());
        while consumers(&lock.name).await? > 1 {
            if began.elapsed() > limit {
                return Err(errors::unavailable(format!(
                    "handlers of {} still run after {limit:?}",
                    self.name
                )));
            }
            sleep(Duration::from_millis(100)).await;
        }
        let in_use = |queue: &ShortString| {
            errors::unavailable(format!(
                "{queue} has a consumer of version 0.1, or of another kind: stop it first"
            ))
        };
        for QueueDeclaration { name, .. } in queues {
            if consumers(name).await? > 0 {
                return Err(in_use(name));
            }
        }
        // Only upgraded providers consume the standby queue.
        if self.is_service && consumers(&self.name).await? > consumers(&names::standby(&self.name)).await? {
            return Err(in_use(&self.name));
        }
        Ok(())
    }
}

/// Returns the channel that holds the lock, and the programs' notices, oldest first.
async fn take_lock(link: &Arc<Link>, lock: &MigrationQueue) -> Result<(Channel, Vec<Notice>)> {
    let before = look(link, &lock.name).await?;
    if before.consumers() > 0 {
        return Err(errors::unavailable(format!("another migration holds {}", lock.name)));
    }
    let (channel, mut deliveries) = lock.hold(link, 2 * MigrationQueue::MOST_NOTICES).await?;
    let mut notices = Vec::new();
    for _ in 0..before.messages() {
        let Ok(Some(Ok(delivery))) = timeout(link.settings.timeout, deliveries.next()).await else {
            return Err(errors::unavailable(format!("cannot read {}", lock.name)));
        };
        message::check_format(&delivery)?;
        let notice = serde_json::from_slice(&delivery.data);
        notices
            .push(notice.map_err(|_| config(format!("{} has a message that is not a notice", lock.name)))?);
    }
    Ok((channel, notices))
}

/// The latest notice of a queue gives its arguments, and every notice adds its bindings.
fn merge(notices: Vec<Notice>, mut merged: Notice) -> Notice {
    for notice in notices {
        merged.retry_queues.extend(notice.retry_queues);
        for told in notice.queues {
            let Some(queue) = merged.queues.iter_mut().find(|queue| queue.name == told.name) else {
                continue;
            };
            queue.arguments = told.arguments;
            queue.legacy_arguments = told.legacy_arguments;
            for binding in told.bindings {
                if !queue.bindings.contains(&binding) {
                    queue.bindings.push(binding);
                }
            }
        }
    }
    merged.retry_queues.sort();
    merged.retry_queues.dedup();
    merged
}

impl std::fmt::Debug for Migration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Migration").field(&self.name.as_str()).finish()
    }
}
