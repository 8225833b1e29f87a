//! Call a Rust trait in another process.

pub mod codec;
pub mod contract;
mod error;
mod metadata;
pub mod metrics;
pub mod registry;
mod text;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use error::{Error, ErrorKind, Outcome, Result, ResultExt};
pub use metadata::Metadata;
pub use registry::Registry;
pub use text::Printable;
