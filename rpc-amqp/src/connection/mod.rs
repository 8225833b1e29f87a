//! Getting and keeping a connection to the broker.

mod address;
mod cork;
mod escape;
mod failover;
mod link;
mod socket;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use address::Address;
pub(crate) use cork::Cork;
pub(crate) use link::Link;
pub(crate) use socket::{CLOSE_TIMEOUT, Connection};
