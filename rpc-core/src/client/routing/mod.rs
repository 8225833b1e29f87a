//! The middle stage of a call: which nodes serve it, how well they do, and which one gets the next attempt.

pub mod balance;
mod budget;
mod discovery;
mod health;
mod load;
mod node;
mod node_set;
mod pick;
mod rule_index;
mod service;
mod store;

pub use discovery::Source;
pub use health::Ending;
pub use node::{Node, NodeId};
pub use pick::{Needs, Policy, Reach};
pub use service::Service;
pub use store::{KnownStore, Reservation};
