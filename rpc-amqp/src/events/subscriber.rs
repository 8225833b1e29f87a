//! Receiving events, as they come or one at a time.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use rpc_core::Result;
use rpc_core::transport::incoming_context;
use rpc_core::with_causes;
use tracing::Instrument;

use crate::consumer::{Consumer, Received, Source};
use crate::errors::{self, BoxError, NOT_FOUND, config};
use crate::topology::Topology;
use crate::work::{Verdict, WorkQueue, check_delays};
use crate::{Broker, Dedup, Event, EventBody, Queue, message, names};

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
        // Publishers wait for this after a reconnect, so they find the queue even on a broker that has lost it.
        self.link.declare(&group.work.topology).await?;
        let shared = (group.clone(), Arc::new(handler));
        let source = Source::new(&group.work, queue.prefetch, move |received| {
            let (group, handler) = shared.clone();
            async move {
                if !group.set_aside(&received).await {
                    group.handle(&received, &*handler).await;
                }
            }
            .boxed()
        });
        Ok(Subscription { consumer: Consumer::start(&self.link, source).await?, group })
    }

    /// Declares `queue` and returns a way to take its events one at a time.
    pub async fn puller<T: EventBody>(&self, queue: &Queue) -> Result<Puller<T>> {
        let group = Group::new(self, queue)?;
        self.link.declare(&group.work.topology).await?;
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
        while let Some(received) = self.group.broker.link.patiently(|| self.next()).await? {
            if !self.group.set_aside(&received).await {
                self.group.handle(&received, handler).await;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Each event has its own channel, so dropping a pull half way gives the event back.
    async fn next(&self) -> Result<Option<Received>> {
        let Group { broker, work, .. } = &self.group;
        let channel = broker.link.channel().await?;
        match channel.basic_get(work.name.clone(), Default::default()).await {
            Ok(got) => Ok(got.map(|got| Received { delivery: got.delivery, channel })),
            Err(error) if errors::code(&error) == Some(NOT_FOUND) => {
                work.topology.declare(&broker.link.channel().await?).await.map(|()| None)
            }
            Err(error) => Err(errors::cannot(format_args!("pull from {}", work.name), &error)),
        }
    }
}

/// One member's view of a queue.
struct Group {
    broker: Broker,
    work: WorkQueue,
    quorum: bool,
    dedup: Option<Dedup>,
}

impl Group {
    fn new(broker: &Broker, queue: &Queue) -> Result<Self> {
        let link = &broker.link;
        let delays = queue.retry_delays.as_ref().unwrap_or(&link.settings.retry_delays);
        check_delays(delays)?;
        let name = link.address.namespace.queue(&queue.name)?;
        let topology = Topology::of_queue(queue, &link.address.namespace)?;
        let work = WorkQueue::new(link, name.clone(), topology, names::dead(&name), delays);
        Ok(Self { broker: broker.clone(), work, quorum: queue.quorum, dedup: queue.dedup.clone() })
    }

    /// A quorum queue counts redeliveries itself.
    async fn set_aside(&self, received: &Received) -> bool {
        !self.quorum && self.work.set_aside(received).await
    }

    async fn handle<T, F, E>(&self, received: &Received, handler: impl FnOnce(Event<T>) -> F)
    where
        T: EventBody,
        F: Future<Output = Result<(), E>>,
        E: Into<BoxError>,
    {
        let (link, delivery) = (&self.broker.link, &received.delivery);
        let attempt = AssertUnwindSafe(async {
            let event = match Event::read(delivery, link.settings.max_message_size) {
                Ok(event) => event,
                Err(error) => return Verdict::Dead(error.message().into()),
            };
            match handler(event).await {
                Ok(()) => Verdict::Done,
                Err(error) => Verdict::Failed(with_causes(&*error.into())),
            }
        });
        let attempt = async { attempt.catch_unwind().await.unwrap_or_else(|panic| panicked(&*panic)) };
        let (queue, id) = (self.work.name.as_str(), message::id(delivery));
        let span = tracing::info_span!(parent: None, "rpc.event", otel.kind = "consumer", queue, id);
        let attempt =
            incoming_context(message::metadata(delivery, true), &span).scope(attempt.instrument(span));
        let verdict = match (&self.dedup, id) {
            (Some(dedup), Some(id)) => dedup.once(&link.address.uri.vhost, queue, id, attempt).await,
            _ => attempt.await,
        };
        self.work.settle(received, verdict).await;
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Verdict {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Verdict::Failed(format!("the handler panicked: {}", text.unwrap_or("no message")))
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
