//! How `rpc-core` writes and reads values. It needs no runtime, and programs that make calls need not name it.
//!
//! A positional format is fast but misreads a value when a field moves; a named one is safe but slower. So each
//! type's shape is found from its `Deserialize` impl and hashed into a fingerprint. Two sides with the same
//! fingerprint use [`Codec::Compact`], and all others use [`Codec::Named`].
//!
//! ```
//! use rpc_codec::{Codec, Input, Limits, Value, ValueType};
//!
//! let ty = ValueType::of::<Vec<u32>>();
//! let payload = ty.encode(&Value::new(vec![1_u32, 2]), Codec::Compact, Limits::default())?;
//! let value = ty.decode(payload.codec(), Input::Shared(&payload.into_bytes()), Limits::default())?;
//! assert_eq!(value.take(), Some(vec![1_u32, 2]));
//! # Ok::<(), rpc_codec::CodecError>(())
//! ```

mod batch;
mod buffers;
mod depth;
mod equality;
mod error;
mod forward;
mod json;
mod meter;
mod named;
mod parameters;
mod payload;
mod positional;
#[cfg(feature = "protobuf")]
pub mod protobuf;
#[cfg(feature = "protobuf")]
mod protobuf_values;
pub mod shape;
#[cfg(test)]
mod tests;
pub mod text;
mod value;
mod value_type;

pub use batch::{Batch, Framing};
pub use buffers::Buffer;
use bytes::Bytes;
pub use equality::check_same;
pub use erased_serde;
pub use error::CodecError;
pub use named::named_to_json;
pub use parameters::{Parameter, Parameters};
pub use payload::Payload;
#[cfg(feature = "protobuf")]
pub use protobuf_values::Root;
pub use shape::combine;
pub use value::{Value, Values};
pub use value_type::ValueType;

/// How values are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(usize)] // A one-byte field makes every move of a payload piecewise.
pub enum Codec {
    /// MessagePack with field and variant names. It works between different builds of a contract.
    Named,
    /// postcard, which has no names. It is used only when both sides have the same types.
    Compact,
    /// bincode 2, under the same rule as [`Codec::Compact`]. It needs the `bincode` feature on both sides.
    Bincode,
    /// JSON, as serde_json writes it.
    Json,
}

impl Codec {
    /// The codec's number on the wire.
    #[inline]
    pub fn to_byte(self) -> u8 {
        match self {
            Self::Named => 0,
            Self::Compact => 1,
            Self::Bincode => 2,
            Self::Json => 3,
        }
    }

    /// The codec with this number on the wire.
    #[inline]
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Named, Self::Compact, Self::Bincode, Self::Json].get(usize::from(byte)).copied()
    }

    /// Whether the reader must have the writer's fingerprint.
    #[inline]
    pub fn is_positional(self) -> bool {
        matches!(self, Self::Compact | Self::Bincode)
    }

    /// Whether this build has the codec.
    pub fn is_built_in(self) -> bool {
        self != Self::Bincode || cfg!(feature = "bincode")
    }
}

/// Bounds on one encoded value, in both directions and for every codec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most bytes that the encoded value may take.
    pub max_bytes: usize,
    /// Levels are counted as the arrays and objects of the value's JSON form, whatever the codec.
    pub max_depth: usize,
}

impl Limits {
    /// A varint of one byte fills a `u64`, so no list of plain numbers grows by more than this when it is decoded.
    const EXPANSION: usize = 8;
    /// Below this a value is no threat, however small the messages are meant to be.
    const MIN_DECODED_BYTES: usize = 8 * 1024 * 1024;

    /// The most memory that a value may take once decoded: eight times `max_bytes`, and at least 8 MiB.
    pub fn max_decoded_bytes(self) -> usize {
        self.max_bytes.saturating_mul(Self::EXPANSION).max(Self::MIN_DECODED_BYTES)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_bytes: 16 * 1024 * 1024, max_depth: 128 }
    }
}

/// From this size a top-level string or byte buffer is shared rather than copied.
const LARGE: usize = 8 * 1024;

/// The bytes to decode.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// Everything that the value needs is copied out of these.
    Borrowed(&'a [u8]),
    /// A large top-level `Bytes` becomes a slice of this buffer.
    Shared(&'a Bytes),
    /// The same, for the part of a buffer that is one value.
    Part(&'a Bytes, &'a [u8]),
}

impl<'a> Input<'a> {
    /// The encoded value.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Borrowed(bytes) | Self::Part(_, bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }

    #[inline]
    fn within(self, limits: Limits) -> Result<&'a [u8], CodecError> {
        let bytes = self.bytes();
        if bytes.len() > limits.max_bytes { Err(CodecError::too_large(limits.max_bytes)) } else { Ok(bytes) }
    }

    /// Owns a part of the input. A small part is copied, so that it doesn't keep a read buffer alive.
    fn keep(self, part: &[u8]) -> Bytes {
        match self {
            Self::Shared(whole) | Self::Part(whole, _) if part.len() >= LARGE => whole.slice_ref(part),
            _ => Bytes::copy_from_slice(part),
        }
    }
}
