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

// Each group of modules uses only the groups above it.

// What every stage shares.
mod batching;
mod errors;
mod metrics;
mod names;
mod settings;
mod supervisor;
mod verdict;

// Messages, exchanges and queues as data.
mod message;
mod topology;

// Talking to the broker: `connection`, then `declare`, `publish` and `consume`. `dedup` talks to other stores.
mod connection;
mod consume;
mod declare;
mod dedup;
mod publish;

// Calls, and the handle that is their transport.
mod broker;
mod calls;

// What else the handle does.
mod admin;
mod events;

pub use admin::{DeadLetter, DeadLetters, Migrated, Migration};
pub use broker::{Broker, BrokerBuilder};
pub use dedup::Dedup;
pub use events::{Event, EventBody, Publish, Publisher, Puller, Subscription};
pub use topology::{Binding, Exchange, Queue};
