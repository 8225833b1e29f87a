//! Publishing events.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use lapin::BasicProperties;
use lapin::types::ShortString;
use rpc_core::metrics::prometheus::IntCounter;
use rpc_core::transport::{outgoing_metadata, to_json};
use rpc_core::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::event::EventBody;
use super::group::declarer_of;
use crate::broker::Broker;
use crate::declare::Declarer;
use crate::message::{self, JSON, Message, PERSISTENT, header};
use crate::metrics::PUBLISHED;
use crate::names;
use crate::publish::{Sender, Target};
use crate::topology::{Exchange, Queue, Topology};

/// Publishes events of one type to one exchange or queue. It is cheap to clone, so make it once.
///
/// ```no_run
/// # async fn run(broker: rpc_amqp::Broker) -> rpc_core::Result<()> {
/// let files = broker.publisher::<String>(&rpc_amqp::Exchange::topic("files")).await?;
/// files.publish("cat.png".into()).key("uploaded.png").id("upload-17").await?;
/// # Ok(()) }
/// ```
pub struct Publisher<T> {
    destination: Arc<Destination>,
    _event: PhantomData<fn(T)>,
}

/// An event that is sent when it is awaited.
///
/// `Ok` means that every queue it matched has stored it. An event that matches none fails with
/// [`ErrorKind::NoProvider`]. If the connection breaks it is sent again, with the same id, until the broker's
/// timeout. After an error whose outcome is [`NotRun`](rpc_core::Outcome::NotRun), no queue has it.
#[must_use = "an event is not published until this is awaited"]
pub struct Publish {
    destination: Arc<Destination>,
    message: Result<Arc<Message>>,
}

struct Destination {
    broker: Broker,
    name: ShortString,
    /// Whether `name` is a queue, reached through the default exchange.
    is_queue: bool,
    sender: Sender,
    confirmed: IntCounter,
}

impl Broker {
    /// Declares `exchange`, now and after each reconnect, and returns a publisher for it.
    pub async fn publisher<T: EventBody>(&self, exchange: &Exchange) -> Result<Publisher<T>> {
        let (name, topology) = Topology::of_exchange(exchange, &self.link.address.namespace)?;
        let declarer = Declarer::new(&self.link, topology);
        declarer.register().await?;
        Ok(Publisher::new(self, name, Target::Exchange(declarer.into())))
    }

    /// Declares `queue` and returns a publisher that sends straight to it, through the default exchange.
    pub async fn queue_publisher<T: EventBody>(&self, queue: &Queue) -> Result<Publisher<T>> {
        let declarer = declarer_of(self, queue)?;
        declarer.register().await?;
        Ok(Publisher::new(self, declarer.queue().clone(), Target::Queue(declarer)))
    }
}

impl<T: EventBody> Publisher<T> {
    fn new(broker: &Broker, name: ShortString, target: Target) -> Self {
        let destination = Destination {
            broker: broker.clone(),
            is_queue: matches!(target, Target::Queue(_)),
            sender: Sender::resending(&broker.link, target),
            confirmed: PUBLISHED.with_label_values(&[name.as_str(), "confirmed"]),
            name,
        };
        Self { destination: Arc::new(destination), _event: PhantomData }
    }

    /// Prepares `event` with a random id and an empty routing key. Many may be awaited at once, which is much
    /// faster than one after another. They are sent in the order in which they are first polled.
    pub fn publish(&self, event: T) -> Publish {
        let body = to_json(event, self.destination.broker.link.settings.max_message_size);
        Publish {
            destination: self.destination.clone(),
            message: body.and_then(|body| self.destination.message(body)),
        }
    }
}

impl Publish {
    /// Sets the routing key, for a direct or topic exchange.
    pub fn key(self, key: impl AsRef<str>) -> Self {
        let is_queue = self.destination.is_queue;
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
            message.edit_properties(|properties| properties.with_message_id(id));
            Ok(())
        })
    }

    /// Sets the priority, for queues with [`Queue::max_priority`].
    pub fn priority(self, priority: u8) -> Self {
        self.edit(|message| {
            message.edit_properties(|properties| properties.with_priority(priority));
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
        self.message =
            self.message.and_then(|mut message| change(Arc::make_mut(&mut message)).map(|()| message));
        self
    }
}

impl IntoFuture for Publish {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { destination, message } = self;
        Box::pin(async move {
            let Err(error) = async { destination.send(message?).await }.await else {
                destination.confirmed.inc();
                return Ok(());
            };
            PUBLISHED.with_label_values(&[destination.name.as_str(), error.kind().as_str()]).inc();
            let message = format!("cannot publish to {}: {}", destination.name, error.message());
            Err(Error::new(error.kind(), message).with_outcome(error.outcome()))
        })
    }
}

impl Destination {
    fn message(&self, body: Bytes) -> Result<Arc<Message>> {
        let properties = BasicProperties::default()
            .with_content_type(JSON.into())
            .with_delivery_mode(PERSISTENT)
            .with_message_id(names::random_id().into());
        // Version 1 of the format needs no header to say so, and the broker is faster without any.
        let mut message = Message::bare("".into(), properties, body);
        if self.is_queue {
            message.key = self.name.clone();
        } else {
            message.exchange = self.name.clone();
        }
        message.set_metadata(&outgoing_metadata())?;
        Ok(Arc::new(message))
    }

    async fn send(&self, message: Arc<Message>) -> Result<()> {
        message::check_table("set of headers", &message.headers)?;
        let deadline = Instant::now() + self.broker.link.settings.timeout;
        if self.is_queue {
            return self.sender.store(message, deadline).await;
        }
        self.sender.send(message.clone(), deadline).await?.stored_or(|| {
            let key = message.key.as_str();
            let cause = format!("the event is unroutable: no queue is bound for it (routing key {key:?})");
            Error::new(ErrorKind::NoProvider, cause)
        })
    }
}

fn bad(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::BadRequest, cause)
}

impl<T> Clone for Publisher<T> {
    fn clone(&self) -> Self {
        Self { destination: self.destination.clone(), _event: PhantomData }
    }
}

impl<T> fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publisher").field(&self.destination.name.as_str()).finish()
    }
}

impl fmt::Debug for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publish").field(&self.destination.name.as_str()).finish()
    }
}
