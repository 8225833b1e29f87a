//! Calls over the broker: the [`Transport`] that `rpc-core` drives.

mod callback;
mod client;
mod oneway;
mod pack;
mod replies;
mod requests;
mod route;
mod server;

use bytes::Bytes;
use lapin::message::Delivery;
use lapin::types::ShortString;
use rpc_core::transport::{Attempt, Dispatcher, JsonExtras, Serving};
use rpc_core::{Result, Transport, async_trait};

pub(crate) use self::client::Client;
use crate::topology::Topology;
use crate::{Broker, message, names};

/// The broker treats a higher priority as this one. Each level costs it a little on every message.
const HIGHEST_PRIORITY: u8 = 9;

#[async_trait]
impl Transport for Broker {
    fn name(&self) -> String {
        self.link.address.to_string()
    }

    async fn call(&self, attempt: Attempt<'_>) -> Result<Option<Bytes>> {
        self.client.call(&self.link, attempt).await
    }

    async fn serve(&self, dispatcher: Dispatcher) -> Result<Box<dyn Serving>> {
        Ok(Box::new(server::Server::start(self, dispatcher).await?))
    }
}

/// A service's queue of requests or of one-way calls, with the service's dead letters. None is ever deleted
/// automatically, which would destroy a backlog with its last consumer.
fn service_queue(name: &ShortString, requests: &ShortString) -> Topology {
    Topology::plain_queue(&names::dead(requests), None)
        .and(Topology::plain_queue(name, Some(HIGHEST_PRIORITY)))
}

/// What another language's client sends beside a JSON body.
fn json_extras(delivery: &Delivery) -> JsonExtras {
    JsonExtras { timeout: message::expiry(delivery), metadata: message::metadata(delivery, false) }
}
