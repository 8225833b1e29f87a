//! The frame header: a kind, a call's id and a length.

use super::errors::protocol_error;
use crate::Result;

pub const HEADER: usize = 9;

/// The most bytes that follow one header. A longer message goes on in [`Kind::More`] frames, and other calls'
/// frames may pass between them.
pub const CHUNK: usize = 128 * 1024;

/// From this size a body is large: its memory is counted by itself, and it is not copied through a connection's buffers.
pub const BULK: usize = 16 * 1024;

/// The most that a message holds beside a payload that is at its limit: a target and metadata, or the small items
/// that precede a large one. It is part of the protocol, since peers of every release refuse more.
pub const ENVELOPE_ALLOWANCE: usize = 80 * 1024;
const _: () = assert!(rpc_codec::Batch::FULL + BULK <= ENVELOPE_ALLOWANCE);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Call = 1,
    Reply,
    Bind,
    Cancel,
    Ping,
    Pong,
    GoAway,
    Items,
    End,
    Credit,
    More,
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    /// The call, or 0 for the connection.
    pub id: u32,
    /// Of the whole message, or of this chunk for [`Kind::More`].
    pub len: usize,
}

impl Header {
    pub fn parse([kind, a, b, c, d, len @ ..]: [u8; HEADER]) -> Result<Self> {
        use Kind::*;
        let kinds = [Call, Reply, Bind, Cancel, Ping, Pong, GoAway, Items, End, Credit, More, Abort];
        let known = kinds.get(usize::from(kind).wrapping_sub(1));
        let kind = *known.ok_or_else(|| protocol_error(format_args!("unknown frame kind {kind}")))?;
        Ok(Self { kind, id: u32::from_le_bytes([a, b, c, d]), len: u32::from_le_bytes(len) as usize })
    }

    pub fn to_bytes(self) -> [u8; HEADER] {
        let ([a, b, c, d], [e, f, g, h]) = (self.id.to_le_bytes(), (self.len as u32).to_le_bytes());
        [self.kind as u8, a, b, c, d, e, f, g, h]
    }
}
