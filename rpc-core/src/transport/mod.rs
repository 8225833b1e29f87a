//! The seams for carrying calls some other way.
//!
//! | To replace | A client takes | A provider gives |
//! |---|---|---|
//! | The socket | A [`Connector`] | Its [`HttpService`](crate::HttpService) |
//! | The protocol to each node, as gRPC does | A [`Protocol`] | [`Dispatcher::call`], or its port to a [`Frontend`](crate::frontend::Frontend) |
//! | The nodes too, with a broker | A [`Transport`] | [`Dispatcher::open`] |
//!
//! Deadlines, retries, admission, layers, traces and metrics stay on this side of every seam, and so are the same
//! whatever carries the call.

mod broker;
mod connector;
mod dispatcher;
mod ending;
mod message;
mod node;
mod path_format;
mod structured;

pub use broker::{Attempt, Serving, Transport};
pub use connector::{Connection, Connector};
pub(crate) use dispatcher::Dispatch;
pub use dispatcher::{Answer, Dispatcher, Form, Hosted, Incoming, JsonExtras};
pub use ending::Ending;
pub use message::{from_json, incoming_context, outgoing_metadata, to_json};
pub(crate) use node::Dial;
pub use node::{Node, Settings};
pub(crate) use path_format::PathFormat;
pub use rpc_codec::{Buffer, Limits, Value, Values};
pub use rpc_contract::MethodSpec;
pub(crate) use structured::Formatted;
pub use structured::{Body, Call, Format, Grant, Part, Protocol, Reply};
