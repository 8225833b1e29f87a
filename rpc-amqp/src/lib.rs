//! RabbitMQ for `rpc-core`: the same service traits over a broker, one-way calls and typed events.
//!
//! ```no_run
//! use rpc_amqp::{Broker, Event, Exchange};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct OrderPlaced {
//!     order: u64,
//! }
//!
//! async fn bill(event: Event<OrderPlaced>) -> rpc_core::Result<()> {
//!     println!("billing order {}", event.order);
//!     Ok(())
//! }
//!
//! # async fn run() -> rpc_core::Result<()> {
//! let broker = Broker::connect("amqp://127.0.0.1").await?;
//! let orders = Exchange::fanout("orders");
//! let billing = broker.subscribe(&orders.group("billing"), bill).await?;
//! broker.publisher(&orders).await?.publish(OrderPlaced { order: 7 }).await?;
//! billing.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! For calls, give a [`Broker`] to the `transport` method of a [`rpc_core::ClientBuilder`] or a
//! [`rpc_core::ProviderBuilder`].
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `amqps://` |
//! | `redis` | De-duplication of events in Redis |

mod broker;
mod calls;
mod consumer;
mod dead_letters;
mod dedup;
mod errors;
mod events;
mod lane;
mod link;
mod message;
mod metrics;
mod names;
mod supervisor;
mod topology;
mod work;

pub use broker::{Broker, BrokerBuilder};
pub use dead_letters::{DeadLetter, DeadLetters};
pub use dedup::Dedup;
pub use events::{Event, EventBody, Publish, Publisher, Puller, Subscription};
pub use topology::{Binding, Exchange, Queue};
