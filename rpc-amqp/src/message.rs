//! A message on its way out, and the headers that this crate writes and reads.

use std::time::Duration;

use bytes::Bytes;
use lapin::message::Delivery;
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString, generation};
use lapin::{BasicProperties, Channel, PublisherConfirm};
use rpc_core::{Error, ErrorKind, Metadata, Result};
use tokio::time::Instant;

use crate::names;

pub(crate) const JSON: &str = "application/json";
/// The `delivery_mode` of a message that survives a restart.
pub(crate) const PERSISTENT: u8 = 2;
/// All of a message's headers share one frame of 128 KiB, and a larger one would end the connection.
const MAX_TABLE: usize = 64 << 10;
const FORMAT_VERSION: u32 = 1;
/// The broker closes the channel over a longer one.
const LONGEST_EXPIRY: Duration = Duration::from_millis(u32::MAX as u64);
/// W3C trace context keeps its own header names.
const TRACE: [&str; 2] = ["traceparent", "tracestate"];

pub(crate) mod header {
    /// What all of these start with.
    pub const PREFIX: &str = "rpc-";
    /// The version of the meaning of these headers. A message without it is read as version 1.
    pub const FORMAT: &str = "rpc-format";
    /// Tells which publish a returned message was.
    pub const SEQUENCE: &str = "rpc-sequence";
    pub const FAILURES: &str = "rpc-failures";
    /// How often a consumer went away while holding the message.
    pub const INTERRUPTIONS: &str = "rpc-interruptions";
    pub const CAUSE: &str = "rpc-cause";
    /// Seconds since 1970, by the consumer's clock.
    pub const FAILED_AT: &str = "rpc-failed-at";
    /// The method of a one-way call, for whoever reads its dead letter.
    pub const METHOD: &str = "rpc-method";
    /// Goes before the key of a metadata pair.
    pub const METADATA: &str = "rpc-meta-";
    /// Where it failed.
    pub const QUEUE: &str = "rpc-queue";
    /// The key that it was first published with.
    pub const ROUTING_KEY: &str = "rpc-routing-key";
}

#[derive(Clone)]
pub(crate) struct Message {
    pub exchange: ShortString,
    pub key: ShortString,
    /// All but the headers.
    pub properties: BasicProperties,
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

    /// A message with no headers, for a body that carries its own version.
    pub fn bare(key: ShortString, properties: BasicProperties, body: Bytes) -> Self {
        Self { exchange: "".into(), key, properties, headers: FieldTable::default(), body, expires: None }
    }

    /// Ends when the message has been written. Its first poll fixes its place on the channel.
    pub async fn publish(
        self,
        channel: &Channel,
        options: BasicPublishOptions,
    ) -> lapin::Result<PublisherConfirm> {
        let Self { exchange, key, mut properties, headers, body, expires } = self;
        if !headers.inner().is_empty() {
            properties = properties.with_headers(headers);
        }
        if let Some(at) = expires {
            let left = at.saturating_duration_since(Instant::now()).min(LONGEST_EXPIRY);
            properties = properties.with_expiration(left.as_millis().to_string().into());
        }
        channel.basic_publish(exchange, key, options, &body, properties).await
    }

    /// A persistent copy of `delivery` for `queue`.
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
        let mut kept: Vec<_> = (headers(delivery).filter(|(name, _)| !is_spent(name.as_str())))
            .filter(|(name, _)| keep(name.as_str()))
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
        self.headers.insert(name.into(), AMQPValue::LongLongInt(value.try_into().unwrap_or(i64::MAX)));
    }
}

fn is_spent(header: &str) -> bool {
    matches!(header, "CC" | "BCC" | "x-death" | "x-delivery-count" | "x-acquired-count")
        || header.starts_with("x-first-death-")
        || header.starts_with("x-last-death-")
}

pub(crate) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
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

pub(crate) fn headers(delivery: &Delivery) -> impl Iterator<Item = (&ShortString, &AMQPValue)> {
    delivery.properties.headers().iter().flatten()
}

fn value_of<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name)
}

pub(crate) fn as_text(value: &AMQPValue) -> Option<&str> {
    str::from_utf8(value.as_long_string()?.as_bytes()).ok()
}

pub(crate) fn text_of<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a str> {
    as_text(value_of(delivery, name)?)
}

/// Other clients write a number in the narrowest type that holds it.
pub(crate) fn number_of(delivery: &Delivery, name: &str) -> Option<u64> {
    match *value_of(delivery, name)? {
        AMQPValue::ShortShortInt(number) => number.try_into().ok(),
        AMQPValue::ShortShortUInt(number) => Some(number.into()),
        AMQPValue::ShortInt(number) => number.try_into().ok(),
        AMQPValue::ShortUInt(number) => Some(number.into()),
        AMQPValue::LongInt(number) => number.try_into().ok(),
        AMQPValue::LongUInt(number) => Some(number.into()),
        AMQPValue::LongLongInt(number) => number.try_into().ok(),
        _ => None,
    }
}

pub(crate) fn count_of(delivery: &Delivery, name: &str) -> u32 {
    number_of(delivery, name).map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
}

/// How often a consumer has gone away with the message, as far as is known. Any of them may have handled it.
pub(crate) fn interruptions(delivery: &Delivery) -> u32 {
    count_of(delivery, header::INTERRUPTIONS).saturating_add(delivery.redelivered.into())
}

/// The trace that came with a message, which travels on, and its metadata, which does if `travels`.
pub(crate) fn metadata(delivery: &Delivery, travels: bool) -> Metadata {
    let pairs = headers(delivery).filter_map(|(name, value)| {
        let name = name.as_str();
        let key = name.strip_prefix(header::METADATA).or(TRACE.contains(&name).then_some(name))?;
        Some((key, as_text(value)?))
    });
    let mut metadata = Metadata::new();
    // One more than any call may carry, so that too many is an error there and costs little here.
    for (key, value) in pairs.take(65) {
        match travels || TRACE.contains(&key) {
            true => metadata.insert_propagated(key, value),
            false => metadata.insert(key, value),
        }
    }
    metadata
}

/// How long the sender let the message wait.
pub(crate) fn expiry(delivery: &Delivery) -> Option<Duration> {
    let millis = delivery.properties.expiration().as_ref()?.as_str().parse().ok()?;
    Some(Duration::from_millis(millis).min(LONGEST_EXPIRY))
}

/// The key that it was first published with, which a retry replaces.
pub(crate) fn routing_key(delivery: &Delivery) -> &str {
    text_of(delivery, header::ROUTING_KEY).unwrap_or(delivery.routing_key.as_str())
}

/// An empty id is no id, or all such messages would be duplicates of each other.
pub(crate) fn id(delivery: &Delivery) -> Option<&str> {
    delivery.properties.message_id().as_ref().map(ShortString::as_str).filter(|id| !id.is_empty())
}

/// The content type without parameters such as `charset`. Many clients set none by default, which is read as JSON.
pub(crate) fn content_type(delivery: &Delivery) -> &str {
    let full = delivery.properties.content_type().as_ref().map_or("", ShortString::as_str);
    match full.split(';').next().unwrap_or_default().trim() {
        bare if bare.is_empty() || bare.eq_ignore_ascii_case(JSON) || bare.ends_with("+json") => JSON,
        bare => bare,
    }
}

pub(crate) fn check_json(delivery: &Delivery) -> Result<()> {
    match content_type(delivery) {
        JSON => Ok(()),
        other => Err(Error::new(ErrorKind::BadRequest, format!("the content type is {other:?}, not {JSON}"))),
    }
}

/// Refuses a message from a newer build, whose headers this one might misread.
pub(crate) fn check_format(delivery: &Delivery) -> Result<()> {
    match count_of(delivery, header::FORMAT) {
        0..=FORMAT_VERSION => Ok(()),
        newer => Err(Error::new(
            ErrorKind::BadRequest,
            format!("the message has format {newer}, and this build reads only {FORMAT_VERSION}"),
        )),
    }
}
