//! The binary protocol, as `docs/protocol.md` specifies it. Both ends of a connection share all of this.

pub mod arrivals;
mod buffers;
pub mod envelope;
pub mod frame;
pub mod io;
pub mod json;
pub mod lane;
pub mod outbox;
pub mod reader;
#[cfg(test)]
mod tests;

use crate::codec::{Batch, Codec, CodecError, Limits, named_to_json};
use crate::{Error, ErrorKind};

/// The protocol's version: in the upgrade token, and the first byte of a message that travels alone.
pub const VERSION: u8 = 1;
pub const UPGRADE_TOKEN: &str = "rpc/1";
pub const BINARY_TYPE: &str = "application/x-rpc";
/// On every response of a provider, which tells it from a proxy's. On a request, the instance it is meant for.
pub const INSTANCE_HEADER: &str = "rpc-instance";
/// How long the provider keeps an idle HTTP connection.
pub const IDLE_HEADER: &str = "rpc-idle-ms";

pub fn protocol_error(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format!("the peer broke the protocol: {problem}"))
}

/// The error for a value that could not be encoded or decoded. `kind` also gives its outcome.
pub fn codec_error(kind: ErrorKind, what: &str, error: &CodecError) -> Error {
    let outcome = Error::new(kind, "").outcome();
    let kind = if error.over_limit() { ErrorKind::TooLarge } else { kind };
    Error::new(kind, format!("{what}: {error}")).with_outcome(outcome)
}

pub fn too_large(what: &str, size: usize, limit: usize) -> Error {
    Error::new(ErrorKind::TooLarge, format!("{what} of {size} bytes is over the limit of {limit} bytes"))
}

/// The most that a message holds beside a payload that is at its limit: a target and metadata, or the small items
/// that precede a large one.
pub const ENVELOPE_ALLOWANCE: usize = Batch::FULL + frame::BULK;

/// An error of the user's own type, for a reader that does not have the type.
pub fn foreign_error(codec: Codec, payload: &[u8]) -> Error {
    let json = (codec == Codec::Named).then(|| named_to_json(payload, Limits::default()).ok()).flatten();
    Error::application(String::from_utf8_lossy(json.as_deref().unwrap_or(payload)))
}
