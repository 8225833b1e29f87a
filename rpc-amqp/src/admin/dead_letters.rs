//! Looking at dead letters, and sending them back.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use lapin::message::Delivery;
use lapin::types::ShortString;
use rpc_core::{Error, Outcome, Result};
use tokio::time::Instant;

use super::reader::Reader;
use crate::broker::Broker;
use crate::errors::config;
use crate::message::{self, Message, header, text_of};
use crate::names;
use crate::publish::{Sender, Target};

/// The messages that one queue or service has given up on, oldest first.
///
/// A message that is being listed or replayed is hidden from others who look at the same moment.
///
/// ```no_run
/// # async fn run(broker: rpc_amqp::Broker) -> rpc_core::Result<()> {
/// let dead = broker.dead_letters("orders.billing")?;
/// for letter in dead.list(20).await? {
///     println!("{:?} failed {} times: {}", letter.id, letter.attempts, rpc_core::Printable(&letter.cause));
/// }
/// println!("{} sent back", dead.replay_all().await?);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct DeadLetters {
    broker: Broker,
    origin: ShortString,
    dead: ShortString,
}

/// A message that was given up on. Its text comes from other programs: show it through [`rpc_core::Printable`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The message id.
    pub id: Option<String>,
    /// The queue that it failed in and that a replay sends it to, by its name on the broker.
    pub queue: String,
    /// The key that it was published with.
    pub routing_key: String,
    /// The method, if it is a one-way call from a Rust client.
    pub method: Option<String>,
    /// Why the last attempt failed.
    pub cause: String,
    /// How many attempts failed.
    pub attempts: u32,
    /// When it was given up on, by the consumer's clock.
    pub failed_at: Option<SystemTime>,
    /// The content type, as it was sent.
    pub content_type: Option<String>,
    /// The publisher's text headers.
    pub headers: BTreeMap<String, String>,
    /// The body, unchanged.
    pub body: Bytes,
}

impl Broker {
    /// The dead letters of an event queue, by [`Queue::name`](crate::Queue::name). For a group made with
    /// [`Exchange::group`](crate::Exchange::group) that is `<exchange>.<group>`.
    pub fn dead_letters(&self, queue: &str) -> Result<DeadLetters> {
        Ok(DeadLetters::of(self, self.link.address.namespace.queue(queue)?))
    }

    /// The dead letters of a service: one-way calls that failed, and requests that could not be answered.
    pub fn service_dead_letters(&self, service: &str, version: &str) -> Result<DeadLetters> {
        Ok(DeadLetters::of(self, self.link.address.namespace.requests(service, version)?))
    }
}

impl DeadLetters {
    fn of(broker: &Broker, origin: ShortString) -> Self {
        Self { broker: broker.clone(), dead: names::dead(&origin), origin }
    }

    /// The name of the dead-letter queue on the broker.
    pub fn queue_name(&self) -> &str {
        self.dead.as_str()
    }

    /// How many there are. Like the other methods, it fails if the queue or service has never been declared.
    pub async fn count(&self) -> Result<usize> {
        Ok(self.open().await?.count)
    }

    /// The oldest `limit` of them. They stay in the queue, in the same order.
    pub async fn list(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        let mut reader = self.open().await?;
        let mut letters = Vec::new();
        while letters.len() < limit
            && let Some(received) = reader.next().await?
        {
            letters.push(self.read(&received.delivery));
            reader.keep(&received);
        }
        reader.close().await?;
        Ok(letters)
    }

    /// Sends them all back to the queue that they failed in, each with a fresh count of attempts, and returns how
    /// many. Other groups do not get them again.
    pub async fn replay_all(&self) -> Result<usize> {
        self.replay(|_| true).await
    }

    /// Sends back those that `choose` picks, as [`Self::replay_all`] does. The rest keep their order.
    ///
    /// If it fails after some have been sent back, the error says how many, and its outcome is [`Outcome::Ran`].
    pub async fn replay(&self, choose: impl FnMut(&DeadLetter) -> bool) -> Result<usize> {
        let mut replayed = 0;
        match self.replay_counting(choose, &mut replayed).await {
            Ok(()) => Ok(replayed),
            Err(error) if replayed == 0 => Err(error),
            Err(error) => {
                let message = format!("{}; {replayed} had been replayed", error.message());
                Err(Error::new(error.kind(), message).with_outcome(Outcome::Ran))
            }
        }
    }

    async fn replay_counting(
        &self,
        mut choose: impl FnMut(&DeadLetter) -> bool,
        replayed: &mut usize,
    ) -> Result<()> {
        let link = &self.broker.link;
        let mut reader = self.open().await?;
        let sender = Sender::new(link, Target::Anywhere);
        while let Some(received) = reader.next().await? {
            if !choose(&self.read(&received.delivery)) {
                reader.keep(&received);
                continue;
            }
            let queue = self.origin_of(&received.delivery);
            let copy = Message::copy_of(&received.delivery, queue.clone(), |name| !is_history(name));
            let missing = || config(format!("cannot replay to the queue {queue}, which no longer exists"));
            let confirm = sender.send(copy.into(), Instant::now() + link.settings.timeout).await;
            if let Err(error) = confirm.and_then(|confirm| confirm.stored_or(missing)) {
                reader.keep(&received);
                // The first error says more, and the broker takes the letters back in any case.
                let _ = reader.close().await;
                return Err(error);
            }
            received.ack().await;
            *replayed += 1;
        }
        reader.close().await
    }

    async fn open(&self) -> Result<Reader> {
        self.broker.link.retrying(|| Reader::open(&self.broker.link, &self.dead)).await
    }

    /// The header only chooses between a service's two queues, so a message cannot name any other.
    fn origin_of(&self, delivery: &Delivery) -> ShortString {
        let oneway = names::oneway(&self.origin);
        if text_of(delivery, header::QUEUE) == Some(oneway.as_str()) { oneway } else { self.origin.clone() }
    }

    fn read(&self, delivery: &Delivery) -> DeadLetter {
        let cause =
            text_of(delivery, header::CAUSE).unwrap_or("the broker gave it up: no reason given").into();
        let failed_at = message::number_of(delivery, header::FAILED_AT)
            .and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
        let headers = message::headers(delivery)
            .filter(|(name, _)| !name.as_str().starts_with(header::PREFIX))
            .filter_map(|(name, value)| Some((name.to_string(), message::as_text(value)?.into())));
        DeadLetter {
            id: message::id(delivery).map(Into::into),
            queue: self.origin_of(delivery).into(),
            routing_key: message::routing_key(delivery).into(),
            method: text_of(delivery, header::METHOD).map(Into::into),
            cause,
            attempts: message::count_of(delivery, header::FAILURES),
            failed_at,
            content_type: delivery.properties.content_type().clone().map(Into::into),
            headers: headers.collect(),
            body: delivery.data.clone().into(),
        }
    }
}

fn is_history(name: &str) -> bool {
    [header::FAILURES, header::INTERRUPTIONS, header::CAUSE, header::FAILED_AT, header::QUEUE].contains(&name)
}
