//! The binary protocol, as `docs/protocol.md` specifies it. Both ends of a connection share all of this.

pub mod envelope;
pub mod errors;
pub mod frame;
pub mod handshake;
pub mod io;
pub mod json;
pub mod outbox;
pub mod reader;
pub mod stream;
#[cfg(test)]
mod tests;
