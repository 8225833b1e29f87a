//! An event as its handler sees it.

use std::ops::Deref;

use lapin::message::Delivery;
use rpc_core::Result;
use rpc_core::transport::from_json;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::{self, count_of, header};

/// A type that can be an event: any owned type with serde's two traits, as for the arguments of a call.
pub trait EventBody: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> EventBody for T {}

/// A received event. It dereferences to its body.
pub struct Event<T> {
    /// The value that was published.
    pub body: T,
    id: Option<String>,
    routing_key: String,
    headers: Vec<(String, String)>,
    attempt: u32,
    redelivered: bool,
}

impl<T> Event<T> {
    /// The message id, which is the same at each attempt. Only a publisher in another language can leave it out.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The key that it was published with.
    pub fn routing_key(&self) -> &str {
        &self.routing_key
    }

    /// A header whose value is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// 1 at first, and one more after each failure.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether a subscriber went away while it held this event, and so may have handled it.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }
}

impl<T: EventBody> Event<T> {
    pub(super) fn read(delivery: &Delivery, limit: usize) -> Result<Self> {
        message::check_format(delivery)?;
        message::check_json(delivery)?;
        let body = from_json(&delivery.data, limit)?;
        let headers = message::headers(delivery)
            .filter_map(|(name, value)| Some((name.to_string(), message::as_text(value)?.into())));
        Ok(Self {
            body,
            id: message::id(delivery).map(Into::into),
            routing_key: message::routing_key(delivery).into(),
            headers: headers.collect(),
            attempt: count_of(delivery, header::FAILURES).saturating_add(1),
            redelivered: message::interruptions(delivery) > 0,
        })
    }
}

impl<T> Deref for Event<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

/// Leaves out the headers, since a value may be a secret.
impl<T: std::fmt::Debug> std::fmt::Debug for Event<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut event = f.debug_struct("Event");
        event.field("id", &self.id).field("routing_key", &self.routing_key).field("attempt", &self.attempt);
        event.field("body", &self.body).finish_non_exhaustive()
    }
}
