//! A message on its way out.

use bytes::Bytes;
use lapin::message::Delivery;
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString, generation};
use lapin::{BasicProperties, Channel, PublisherConfirm};
use rpc_core::{Error, ErrorKind, Metadata, Result};
use tokio::time::Instant;

use super::header::{self, FORMAT_VERSION, TRACE};
use super::incoming::{self, LONGEST_EXPIRY};
use crate::names;

/// The `delivery_mode` of a message that survives a restart.
pub(crate) const PERSISTENT: u8 = 2;
/// Makes the broker return a message that matches no queue.
pub(crate) const MANDATORY: BasicPublishOptions = BasicPublishOptions { mandatory: true, immediate: false };
/// A body above this size may be over the broker's limit, which the broker does not tell its clients.
pub(crate) const LARGE: usize = 256 << 10;
/// All of a message's headers share one frame of 128 KiB, and a larger one would end the connection.
const MAX_TABLE: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct Message {
    pub exchange: ShortString,
    pub key: ShortString,
    /// All but the headers.
    properties: BasicProperties,
    pub headers: FieldTable,
    pub body: Bytes,
    /// When the broker is to drop it from its queue.
    pub expires: Option<Instant>,
}

impl Message {
    /// A message for the default exchange, unless `exchange` is then set.
    pub fn new(key: ShortString, properties: BasicProperties, body: impl Into<Bytes>) -> Self {
        let mut message = Self::bare(key, properties, body.into());
        message.set_number(header::FORMAT, FORMAT_VERSION.into());
        message
    }

    /// A message with no headers.
    pub fn bare(key: ShortString, properties: BasicProperties, body: Bytes) -> Self {
        Self { exchange: "".into(), key, properties, headers: FieldTable::default(), body, expires: None }
    }

    /// Ends when the message has been written. Its first poll fixes its place on the channel.
    pub fn publish(
        &self,
        channel: &Channel,
        options: BasicPublishOptions,
    ) -> impl Future<Output = lapin::Result<PublisherConfirm>> {
        let mut properties = self.properties.clone();
        if !self.headers.inner().is_empty() {
            properties = properties.with_headers(self.headers.clone());
        }
        if let Some(at) = self.expires {
            let left = at.saturating_duration_since(Instant::now()).min(LONGEST_EXPIRY);
            properties = properties.with_expiration(left.as_millis().to_string().into());
        }
        channel.basic_publish(self.exchange.clone(), self.key.clone(), options, &self.body, properties)
    }

    pub fn id(&self) -> Option<&ShortString> {
        self.properties.message_id().as_ref()
    }

    pub fn edit_properties(&mut self, edit: impl FnOnce(BasicProperties) -> BasicProperties) {
        self.properties = edit(std::mem::take(&mut self.properties));
    }

    /// A persistent copy of `delivery` for `queue`, with the headers that `keep` picks. It remembers its first routing
    /// key, and how often it was redelivered.
    ///
    /// It leaves out what must not act twice: an expiry would drop it, `user_id` would be checked against our own
    /// login, `CC` would send it to more queues, and the broker's record of its deaths could look like a cycle.
    pub fn copy_of(delivery: &Delivery, queue: ShortString, keep: impl Fn(&str) -> bool) -> Self {
        let old = &delivery.properties;
        let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        macro_rules! copy {
            ($($get:ident $set:ident),*) => {$(
                if let Some(value) = old.$get() {
                    properties = properties.$set(value.to_owned());
                }
            )*};
        }
        copy!(content_type with_content_type, content_encoding with_content_encoding, priority with_priority);
        copy!(correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id);
        copy!(timestamp with_timestamp, kind with_type, app_id with_app_id);

        let mut message = Self::new(queue, properties, delivery.data.clone());
        let mut kept: Vec<_> = incoming::headers(delivery)
            .filter(|(name, _)| is_copied(name.as_str()) && keep(name.as_str()))
            .map(|(name, value)| (name.len() + 1 + value_size(value), name, value))
            .collect();
        // Another program's headers may fill the frame. The largest then make room for ours.
        kept.sort_by_key(|(size, name, _)| (!name.as_str().starts_with(header::PREFIX), *size));
        let mut room = MAX_TABLE + (48 << 10);
        for (size, name, value) in kept {
            if let Some(rest) = room.checked_sub(size) {
                message.headers.insert(name.clone(), value.clone());
                room = rest;
            }
        }
        let key = incoming::routing_key(delivery);
        message.set_text(header::ROUTING_KEY, &key[..key.floor_char_boundary(255)]);
        if delivery.redelivered && keep(header::INTERRUPTIONS) {
            message.set_number(header::INTERRUPTIONS, incoming::interruptions(delivery).into());
        }
        message
    }

    pub fn set_metadata(&mut self, metadata: &Metadata) -> Result<()> {
        for (key, value) in metadata.iter() {
            let name = if TRACE.contains(&key) { key.into() } else { format!("{}{key}", header::METADATA) };
            self.headers.insert(names::short("metadata key", &name)?, text(value));
        }
        Ok(())
    }

    pub fn set_text(&mut self, name: &str, value: &str) {
        self.headers.insert(name.into(), text(value));
    }

    pub fn set_number(&mut self, name: &str, value: u64) {
        self.headers.insert(name.into(), number(value));
    }
}

fn is_copied(name: &str) -> bool {
    let is_death =
        name == header::DEATHS || name.starts_with("x-first-death-") || name.starts_with("x-last-death-");
    !is_death && !header::BROKER_COUNTS.contains(&name) && !matches!(name, "CC" | "BCC" | header::SEQUENCE)
}

pub(crate) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub(crate) fn number(value: u64) -> AMQPValue {
    AMQPValue::LongLongInt(value.try_into().unwrap_or(i64::MAX))
}

fn value_size(value: &AMQPValue) -> usize {
    generation::gen_value(value)(Vec::new().into()).map_or(usize::MAX / 2, |written| written.write.len())
}

pub(crate) fn check_table(what: &str, table: &FieldTable) -> Result<()> {
    let size: usize = table.into_iter().map(|(name, value)| name.len() + 1 + value_size(value)).sum();
    if size <= MAX_TABLE {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::TooLarge,
        format!("the {what} of {size} bytes is over the limit of {MAX_TABLE}"),
    ))
}
