//! Publishing events.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use lapin::BasicProperties;
use lapin::types::ShortString;
use rpc_core::transport::{outgoing_metadata, to_json};
use rpc_core::{Error, ErrorKind, Outcome, Result};
use tokio::time::Instant;

use crate::lane::{Lane, Routing};
use crate::message::{self, JSON, Message, PERSISTENT, header};
use crate::metrics::PUBLISHED;
use crate::supervisor::Pause;
use crate::topology::Topology;
use crate::{Broker, EventBody, Exchange, Queue, names};

/// Publishes events of one type to one exchange or queue. It is cheap to clone, so make it once.
///
/// ```no_run
/// # async fn run(broker: rpc_amqp::Broker) -> rpc_core::Result<()> {
/// let files = broker.publisher::<String>(&rpc_amqp::Exchange::topic("files")).await?;
/// files.publish("cat.png".into()).key("uploaded.png").id("upload-17").await?;
/// # Ok(()) }
/// ```
pub struct Publisher<T> {
    outlet: Arc<Outlet>,
    _event: PhantomData<fn(T)>,
}

/// An event that is sent when it is awaited.
///
/// `Ok` means that every queue it matched has stored it. An event that matches none fails with
/// [`ErrorKind::NoProvider`]. If the connection breaks it is sent again, with the same id, until the broker's
/// timeout. After an error whose outcome is [`Outcome::NotRun`], no queue has it.
#[must_use = "an event is not published until this is awaited"]
pub struct Publish {
    outlet: Arc<Outlet>,
    message: Result<Message>,
}

struct Outlet {
    broker: Broker,
    name: ShortString,
    /// Whether `name` is a queue, reached through the default exchange.
    is_queue: bool,
    topology: Arc<Topology>,
    lane: Lane,
}

impl Broker {
    /// Declares `exchange`, now and after each reconnect, and returns a publisher for it.
    pub async fn publisher<T: EventBody>(&self, exchange: &Exchange) -> Result<Publisher<T>> {
        let (name, topology) = Topology::of_exchange(exchange, &self.link.address.namespace)?;
        Publisher::new(self, name, false, topology).await
    }

    /// Declares `queue` and returns a publisher that sends straight to it, through the default exchange.
    pub async fn queue_publisher<T: EventBody>(&self, queue: &Queue) -> Result<Publisher<T>> {
        let namespace = &self.link.address.namespace;
        Publisher::new(self, namespace.queue(&queue.name)?, true, Topology::of_queue(queue, namespace)?).await
    }
}

impl<T: EventBody> Publisher<T> {
    async fn new(broker: &Broker, name: ShortString, is_queue: bool, topology: Topology) -> Result<Self> {
        broker.link.declare(&topology).await?;
        let topology = Arc::new(topology);
        let lane = Lane::declaring(&broker.link, topology.clone());
        let outlet = Outlet { broker: broker.clone(), name, is_queue, topology, lane };
        Ok(Self { outlet: Arc::new(outlet), _event: PhantomData })
    }

    /// Prepares `event` with a random id and an empty routing key. Many may be awaited at once, which is much
    /// faster than one after another.
    pub fn publish(&self, event: T) -> Publish {
        let body = to_json(event, self.outlet.broker.link.settings.max_message_size);
        Publish { outlet: self.outlet.clone(), message: body.and_then(|body| self.outlet.message(body)) }
    }
}

impl Publish {
    /// Sets the routing key, for a direct or topic exchange.
    pub fn key(self, key: impl AsRef<str>) -> Self {
        let is_queue = self.outlet.is_queue;
        self.edit(|message| {
            if is_queue {
                return Err(bad("an event that is sent straight to a queue has no routing key"));
            }
            message.key = names::short("routing key", key.as_ref())?;
            Ok(())
        })
    }

    /// Sets the message id, such as the key of a row in an outbox table. Events with one id are duplicates.
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.edit(|message| {
            if id.as_ref().is_empty() {
                return Err(bad("the message id is empty"));
            }
            let id = names::short("message id", id.as_ref())?;
            message.properties = std::mem::take(&mut message.properties).with_message_id(id);
            Ok(())
        })
    }

    /// Sets the priority, for queues with [`Queue::max_priority`].
    pub fn priority(self, priority: u8) -> Self {
        self.edit(|message| {
            message.properties = std::mem::take(&mut message.properties).with_priority(priority);
            Ok(())
        })
    }

    /// Adds a header, for a headers exchange or the handler. Names that start with `rpc-` or `x-` are reserved.
    pub fn header(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        self.edit(|message| {
            if name.starts_with(header::PREFIX) || name.starts_with("x-") || matches!(name, "CC" | "BCC") {
                return Err(bad(format!("the header name {name:?} is reserved")));
            }
            message.headers.insert(names::short("header name", name)?, message::text(value.as_ref()));
            Ok(())
        })
    }

    fn edit(mut self, change: impl FnOnce(&mut Message) -> Result<()>) -> Self {
        self.message = self.message.and_then(|mut message| change(&mut message).map(|()| message));
        self
    }
}

impl IntoFuture for Publish {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { outlet, message } = self;
        Box::pin(async move {
            let result = async { outlet.send(message?).await }.await;
            let label = result.as_ref().map_or_else(|error| error.kind().as_str(), |()| "confirmed");
            PUBLISHED.with_label_values(&[outlet.name.as_str(), label]).inc();
            result.map_err(|error| {
                let message = format!("cannot publish to {}: {}", outlet.name, error.message());
                Error::new(error.kind(), message).with_outcome(error.outcome())
            })
        })
    }
}

impl Outlet {
    fn message(&self, body: Bytes) -> Result<Message> {
        let properties = BasicProperties::default()
            .with_content_type(JSON.into())
            .with_delivery_mode(PERSISTENT)
            .with_message_id(names::random_id().into());
        let mut message = Message::new("".into(), properties, body);
        *(if self.is_queue { &mut message.key } else { &mut message.exchange }) = self.name.clone();
        message.set_metadata(&outgoing_metadata())?;
        Ok(message)
    }

    async fn send(&self, message: Message) -> Result<()> {
        message::check_table("set of headers", &message.headers)?;
        let deadline = Instant::now() + self.broker.link.settings.timeout;
        let mut pause = Pause::new();
        let mut outcome = Outcome::NotRun;
        loop {
            let Err(error) = self.attempt(message.clone(), deadline).await else { return Ok(()) };
            outcome = outcome.max(error.outcome());
            if error.kind() != ErrorKind::ConnectionLost
                || tokio::time::timeout_at(deadline, pause.wait()).await.is_err()
            {
                return Err(error.with_outcome(outcome));
            }
        }
    }

    async fn attempt(&self, message: Message, deadline: Instant) -> Result<()> {
        if self.is_queue {
            return self.lane.store(message, &self.topology, deadline).await;
        }
        let key = message.key.clone();
        match self.lane.send(message, deadline).await? {
            Routing::Stored => Ok(()),
            Routing::Returned => Err(Error::new(
                ErrorKind::NoProvider,
                format!("the event is unroutable: no queue is bound for it (routing key {:?})", key.as_str()),
            )),
        }
    }
}

fn bad(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::BadRequest, cause)
}

impl<T> Clone for Publisher<T> {
    fn clone(&self) -> Self {
        Self { outlet: self.outlet.clone(), _event: PhantomData }
    }
}

impl<T> fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publisher").field(&self.outlet.name.as_str()).finish()
    }
}

impl fmt::Debug for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publish").field(&self.outlet.name.as_str()).finish()
    }
}
