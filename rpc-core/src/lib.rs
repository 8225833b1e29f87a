//! Call a Rust trait in another process, with discovery, failover and retries that never run a call twice unless
//! its trait says that is safe.
//!
//! - Declare a service with [`rpc_service`], in a crate that both sides share.
//! - Serve it with a [`Provider`], and call it through a proxy from a [`Client`].
//! - Every [`Error`] has an [`Outcome`] that says whether the call ran.
//! - [`middleware`], [`balance`], [`metrics`], [`contract`] and [`testing`] fit it into a real service.
//!
//! The features `tls`, `opentelemetry`, `metrics` and `bincode` are off by default, so that a shared crate compiles
//! quickly.

// Generated code names this crate, also in its own tests.
extern crate self as rpc_core;

mod boxed;
mod call_id;
mod client;
mod context;
pub mod contract;
mod deadline;
mod definition;
mod error;
mod foreign_errors;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
#[doc(hidden)]
pub mod generated;
mod hash;
mod metadata;
pub mod metrics;
pub mod middleware;
pub mod once;
mod per_thread;
mod program;
mod provider;
pub mod registry;
mod schemas;
mod settings;
mod streaming;
mod sync_code;
pub mod testing;
mod text;
mod throttle;
#[cfg(feature = "tls")]
pub mod tls;
mod trace;
pub mod transport;
mod warnings;
mod wire;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use call_id::CallId;
pub use client::{Backoff, CallExt, CallInfo, CallOptions, Client, ClientBuilder, Proxy, balance, tools};
pub use context::Context;
pub use error::{Error, ErrorKind, Outcome, Result, ResultExt};
pub use metadata::Metadata;
pub use provider::{
    Admission, HttpService, Provider, ProviderBuilder, ProviderHandle, Quota, ResponseBody, Server, frontend,
};
pub use registry::Registry;
pub use rpc_codec::Codec;
/// For a trait `Name` it generates `NameClient`, a proxy that implements the trait, and `NameServer`, which hosts an
/// implementation.
///
/// ```
/// use rpc_core::{Result, Streaming, rpc_service};
///
/// #[rpc_service(version = "1.0", name = "shop.Stock")]
/// pub trait Stock {
///     /// Doc comments reach `rpcctl describe`.
///     #[rpc(idempotent, timeout = "2s")]
///     async fn count(&self, item: &str) -> Result<u32>;
///
///     async fn reserve(&self, item: String, #[serde(default)] urgent: bool) -> Result<()>;
///
///     async fn changes(&self) -> Result<Streaming<String>>;
/// }
/// ```
///
/// | On | Setting | Meaning |
/// |---|---|---|
/// | the trait | `version = "1.0"` | Required. Callers and providers must name the same one. |
/// | | `name = "shop.Stock"` | The name on the wire; the trait's by default. |
/// | | `crate = "path"` | Where `rpc-core` is, if it is only re-exported. |
/// | a method, in `#[rpc(..)]` | `idempotent` | It may run twice, so a call whose outcome is unknown is retried. |
/// | | `once` | It takes effect once for each key, so a lost call is repeated, and gets the first answer. |
/// | | `cancellable` | The handler is dropped when its caller leaves or the deadline passes. |
/// | | `oneway` | The call returns once the work is accepted. |
/// | | `timeout = "30s"` | Its deadline, unless the call or the proxy sets one. |
/// | | `name = "wireName"` | The name on the wire; the method's by default. |
/// | an argument, in `#[serde(..)]` | `default`, `default = "path"` | Its value when a caller sends none. |
/// | | `rename = "wireName"` | The name on the wire; the argument's by default. |
///
/// A method is `async`, takes `&self`, and returns `Result<T, E>`, where `E` is [`Error`] or a serde type that
/// implements `From<Error>`. An argument is an owned serde type, `&T` or `Option<&T>`. One argument, the reply or both
/// may be a [`Streaming`].
pub use rpc_macros::rpc_service;
pub use streaming::Streaming;
pub use sync_code::{block_on, blocking};
pub use text::Printable;
pub use transport::Transport;
pub use {settings::clean_token, text::with_causes};
