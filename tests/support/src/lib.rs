//! Private servers, certificates and a faulty relay for the workspace's tests. All of it stays on loopback.

pub mod certs;
mod postgres;
mod process;
pub mod rabbitmq;
pub mod redis;
mod relay;
pub mod release;
mod wait;
pub mod zookeeper;

pub use postgres::Postgres;
pub use process::{Process, free_port};
pub use relay::Relay;
pub use wait::{eventually, simulate_time, within};
