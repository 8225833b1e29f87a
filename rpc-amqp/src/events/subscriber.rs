//! Receiving events, as they come or one at a time.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::FutureExt;
use rpc_core::{ErrorKind, Result};

use super::event::{Event, EventBody};
use super::group::{Group, declarer_of};
use crate::broker::Broker;
use crate::consume::{Consumer, Intake, Received, Settled, Source, Turn};
use crate::errors::{BoxError, config};
use crate::topology::Queue;

/// A running subscriber. Dropping it drops the handlers that still run, and their events are delivered again;
/// [`Self::shutdown`] lets them finish.
#[must_use = "a subscription ends when it is dropped"]
pub struct Subscription {
    group: Arc<Group>,
    consumer: Consumer,
}

/// Takes events from a queue one at a time, when asked.
///
/// ```no_run
/// # async fn run(broker: rpc_amqp::Broker) -> rpc_core::Result<()> {
/// let jobs = broker.puller::<String>(&rpc_amqp::Queue::new("jobs")).await?;
/// let print = async |job: rpc_amqp::Event<String>| Ok::<_, rpc_core::Error>(println!("{}", job.body));
/// while jobs.pull(print).await? {}
/// # Ok(()) }
/// ```
pub struct Puller<T> {
    group: Group,
    _event: PhantomData<fn() -> T>,
}

impl Broker {
    /// Declares a queue with its exchanges and bindings, now and after each reconnect, so that it collects events
    /// before any subscriber has run. Subscribing declares it too.
    pub async fn declare(&self, queue: &Queue) -> Result<()> {
        declarer_of(self, queue)?.register().await
    }

    /// Declares `queue` and runs `handler` on its events, up to [`Queue::prefetch`] at once.
    ///
    /// An event is acknowledged when its handler returns `Ok`. After an error or a panic it is tried again later,
    /// and in the end becomes a dead letter. One that cannot be decoded is a dead letter at once.
    pub async fn subscribe<T, H, F, E>(&self, queue: &Queue, handler: H) -> Result<Subscription>
    where
        T: EventBody,
        H: Fn(Event<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        if queue.prefetch == 0 {
            return Err(config(format!("the prefetch of the queue {:?} must not be zero", queue.name)));
        }
        let group = Arc::new(Group::new(self, queue)?);
        group.declarer.declare_unless_down().await?;
        // Publishers wait for this after a reconnect, so they find the queue even on a broker that has lost it.
        self.link.redeclare(group.declarer.topology());
        let shared = (group.clone(), Arc::new(handler));
        let source = Source::new(
            group.declarer.clone(),
            Intake::Push,
            queue.prefetch,
            move |mut received, mut turn| {
                let (group, handler) = shared.clone();
                async move {
                    if group.work.set_aside(&received).await {
                        return;
                    }
                    for reruns in 0.. {
                        let turn = std::mem::take(&mut turn);
                        if group.handle(&mut received, turn, Some(reruns), &*handler).await == Settled::Yes {
                            break;
                        }
                    }
                }
                .boxed()
            },
        );
        Ok(Subscription { consumer: Consumer::start(&self.link, source).await?, group })
    }

    /// Declares `queue` and returns a way to take its events one at a time.
    pub async fn puller<T: EventBody>(&self, queue: &Queue) -> Result<Puller<T>> {
        let group = Group::new(self, queue)?;
        group.declarer.register().await?;
        Ok(Puller { group, _event: PhantomData })
    }
}

impl Subscription {
    /// Takes no more events and waits for the handlers, up to
    /// [`BrokerBuilder::drain_timeout`](crate::BrokerBuilder::drain_timeout). The queue stays and keeps collecting.
    pub async fn shutdown(self) {
        let limit = self.group.broker.link.settings.drain_timeout;
        if tokio::time::timeout(limit, self.consumer.drain()).await.is_err() {
            let queue = &self.group.work.name;
            tracing::warn!("handlers of {queue} were dropped after {limit:?}; their events will come again");
        }
    }
}

impl<T: EventBody> Puller<T> {
    /// Takes the next event and treats it as a subscription with `handler` would. Returns `false` if none is waiting.
    ///
    /// An error is the broker's: an event that fails is retried or becomes a dead letter, and the result is `true`.
    pub async fn pull<F, E>(&self, handler: impl FnOnce(Event<T>) -> F) -> Result<bool>
    where
        F: Future<Output = Result<(), E>>,
        E: Into<BoxError>,
    {
        while let Some(mut received) = self.group.broker.link.retrying(|| self.next()).await? {
            if !self.group.work.set_aside(&received).await {
                // An event that could not be moved to its retry queue goes back with its channel.
                let _ = self.group.handle(&mut received, Turn::default(), None, handler).await;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Each event has its own channel, so dropping a pull half way gives the event back.
    async fn next(&self) -> Result<Option<Received>> {
        let Group { broker, declarer, .. } = &self.group;
        declarer.wait_for_migration().await?;
        match Received::get(&broker.link.channel().await?, declarer.queue()).await {
            Ok(got) => Ok(got.map(|(received, _)| received)),
            // The queue may have been deleted. The error makes the caller try again.
            Err(error) if error.kind() == ErrorKind::ConnectionLost => {
                declarer.declare().await.and(Err(error))
            }
            Err(error) => Err(error),
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscription").field(&self.group.work.name.as_str()).finish()
    }
}

impl<T> fmt::Debug for Puller<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Puller").field(&self.group.work.name.as_str()).finish()
    }
}
