//! JSON, as serde_json reads and writes it, with the limits applied and non-finite floats refused.
//!
//! serde_json's own limit on depth is fixed and misses options and newtypes, and its errors have no path. So each of
//! serde's traits is wrapped in a guard, which is compiled into the user's impls and costs a few instructions a value.

mod arguments;
mod failure;
mod read;
mod write;

pub(crate) use arguments::{Key, read_arguments};
pub(crate) use read::{ReadFn, read};
pub(crate) use write::{WriteFn, write, write_blob, write_key};
#[cfg(feature = "protobuf")]
pub(crate) use {read::read_whole, write::write_value};

use crate::error::{CodecError, Result};

/// The name under which serde_json passes a number through serde when its `arbitrary_precision` feature is on.
pub(crate) const NUMBER: &str = "$serde_json::private::Number";

/// Checks the whole input at once, which is faster than checking each string in it.
#[inline]
pub(crate) fn text(input: &[u8]) -> Result<&str> {
    smoothutf8::from_utf8(input).ok_or_else(|| CodecError::new("the JSON is not valid UTF-8"))
}

#[inline]
pub(crate) fn expect_end(rest: &str) -> Result<()> {
    if skip_space(rest).is_empty() { Ok(()) } else { Err(CodecError::new("trailing characters")) }
}

#[inline]
fn skip_space(text: &str) -> &str {
    let spaces = text.bytes().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')).count();
    &text[spaces..]
}

type Parser<'de> = serde_json::Deserializer<serde_json::de::StrRead<'de>>;

/// How many bytes of its input the parser has read.
#[inline]
fn consumed(parser: Parser<'_>) -> usize {
    parser.into_iter::<serde::de::IgnoredAny>().byte_offset()
}
