//! Splits MessagePack into tokens. Nothing here is generic, so it is compiled once for all user types.

use rmp::Marker;
use serde::de::Expected;

use super::token::Token;
use super::{EXT_I128, EXT_SOME, EXT_U128, FIX_EXT_1, NIL};
use crate::depth::Depth;
use crate::error::{CodecError, Result};
use crate::json::NUMBER;
use crate::meter::RAW_VALUE;
use crate::value::text;

#[derive(Clone, Copy)]
pub(crate) struct Tokens<'de> {
    rest: &'de [u8],
    /// How many `Some`s of the extension at the front of `rest` have been read.
    unwrapped: u8,
    /// Set while a binary is read as a sequence. `rest` is then empty, which keeps this off the fast paths.
    binary: Option<Binary<'de>>,
    pub(super) raw: RawJson,
}

#[derive(Clone, Copy)]
struct Binary<'de> {
    bytes: &'de [u8],
    after: &'de [u8],
}

/// A `RawValue` travels as its text. To be read as any other type, it has to be followed by the same as MessagePack.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RawJson {
    Unexpanded,
    /// One was met where another type was asked for.
    NeedsExpanding,
    Expanded,
}

impl<'de> Tokens<'de> {
    #[inline]
    pub(crate) fn new(rest: &'de [u8]) -> Self {
        Self { rest, unwrapped: 0, binary: None, raw: RawJson::Unexpanded }
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'de [u8] {
        self.rest
    }

    #[inline]
    pub(crate) fn map_len(&mut self, expected: &dyn Expected) -> Result<usize> {
        if let [marker @ (0x80 | 0x82..=0x8f), rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(usize::from(marker & 0x0f));
        }
        match self.token()? {
            Token::Map(len) => Ok(len),
            other => Err(other.instead_of(expected)),
        }
    }

    /// A top-level `Vec<u8>` is written as binary, and the other build may have wrapped or widened it.
    #[inline]
    pub(super) fn sequence_header(&mut self, expected: &dyn Expected) -> Result<usize> {
        match self.token()? {
            Token::Array(len) => Ok(len),
            Token::Binary([]) => Ok(0),
            Token::Binary(bytes) => {
                self.binary = Some(Binary { bytes, after: std::mem::take(&mut self.rest) });
                Ok(bytes.len())
            }
            other => Err(other.instead_of(expected)),
        }
    }

    #[inline]
    pub(crate) fn name(&mut self, expected: &str) -> Result<&'de str> {
        text(self.text_bytes(&expected)?)
    }

    #[inline]
    pub(super) fn text_bytes(&mut self, expected: &dyn Expected) -> Result<&'de [u8]> {
        if let [marker @ 0xa0..=0xbf, rest @ ..] = self.rest
            && let Some((bytes, rest)) = rest.split_at_checked(usize::from(marker & 0x1f))
        {
            self.rest = rest;
            return Ok(bytes);
        }
        match self.token()? {
            Token::Text(bytes) => Ok(bytes),
            other => Err(other.instead_of(expected)),
        }
    }

    /// Reads the next value if it is this short string, which saves checking it for UTF-8.
    #[inline]
    pub(super) fn take_if(&mut self, name: &str) -> bool {
        match self.rest {
            [marker, rest @ ..] if name.len() < 32 && *marker == 0xa0 | name.len() as u8 => {
                let Some((_, after)) =
                    rest.split_at_checked(name.len()).filter(|(text, _)| is_same(text, name.as_bytes()))
                else {
                    return false;
                };
                self.rest = after;
                true
            }
            _ => false,
        }
    }

    /// Reads as much of an option as tells whether it is `Some`.
    #[inline]
    pub(super) fn is_some(&mut self) -> Result<bool> {
        match self.rest {
            [NIL, ..] | [FIX_EXT_1, EXT_SOME, ..] => Ok(matches!(self.token()?, Token::Some)),
            _ => Ok(true),
        }
    }

    pub(crate) fn skip(&mut self, depth: &Depth) -> Result<()> {
        let raw = self.raw;
        let values = match self.token()? {
            Token::Array(len) => len,
            Token::Map(len) => 2 * len,
            Token::Some => {
                self.unwrapped = 0;
                return self.bytes(3).map(drop);
            }
            _ => {
                // A `RawValue` that nobody reads needs no expanding.
                self.raw = raw;
                return Ok(());
            }
        };
        depth.enter()?;
        for _ in 0..values {
            self.skip(depth)?;
        }
        depth.leave(1);
        Ok(())
    }

    #[inline]
    pub(super) fn at_text(&self) -> bool {
        matches!(self.rest, [0xa0..=0xbf | 0xd9..=0xdb, ..])
    }

    /// Reads the next value if it is a boolean.
    #[inline]
    pub(super) fn boolean(&mut self) -> Option<bool> {
        let [marker @ (0xc2 | 0xc3), rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(*marker == 0xc3)
    }

    /// Reads the next value if it is a 64-bit float.
    #[inline]
    pub(super) fn float(&mut self) -> Option<f64> {
        let ([0xcb, bytes @ ..], rest) = self.rest.split_first_chunk::<9>()? else { return None };
        self.rest = rest;
        Some(f64::from_be_bytes(*bytes))
    }

    /// Reads the next value if it is an unsigned integer.
    #[inline]
    pub(super) fn unsigned_integer(&mut self) -> Option<u64> {
        let (value, rest) = match *self.rest {
            [small @ 0..=0x7f, ref rest @ ..] | [0xcc, small, ref rest @ ..] => (small.into(), rest),
            [0xcd, high, low, ref rest @ ..] => (u16::from_be_bytes([high, low]).into(), rest),
            [0xce, a, b, c, d, ref rest @ ..] => (u32::from_be_bytes([a, b, c, d]).into(), rest),
            [0xcf, ref rest @ ..] => {
                let (bytes, rest) = rest.split_first_chunk()?;
                (u64::from_be_bytes(*bytes), rest)
            }
            _ => return None,
        };
        self.rest = rest;
        Some(value)
    }

    pub(super) fn token(&mut self) -> Result<Token<'de>> {
        if let Some(Binary { bytes: [byte, bytes @ ..], after }) = self.binary {
            if bytes.is_empty() {
                self.binary = None;
                self.rest = after;
            } else {
                self.binary = Some(Binary { bytes, after });
            }
            return Ok(Token::Unsigned((*byte).into()));
        }
        let start = self.rest;
        Ok(match Marker::from_u8(self.array::<1>()?[0]) {
            Marker::Null => Token::Nil,
            Marker::True => Token::Bool(true),
            Marker::False => Token::Bool(false),
            Marker::FixPos(value) => Token::Unsigned(value.into()),
            Marker::U8 => Token::Unsigned(self.unsigned::<1>()?),
            Marker::U16 => Token::Unsigned(self.unsigned::<2>()?),
            Marker::U32 => Token::Unsigned(self.unsigned::<4>()?),
            Marker::U64 => Token::Unsigned(self.unsigned::<8>()?),
            Marker::FixNeg(value) => Token::Signed(value.into()),
            Marker::I8 => Token::Signed(i8::from_be_bytes(*self.array()?).into()),
            Marker::I16 => Token::Signed(i16::from_be_bytes(*self.array()?).into()),
            Marker::I32 => Token::Signed(i32::from_be_bytes(*self.array()?).into()),
            Marker::I64 => Token::Signed(i64::from_be_bytes(*self.array()?)),
            Marker::F32 => Token::F32(f32::from_be_bytes(*self.array()?)),
            Marker::F64 => Token::F64(f64::from_be_bytes(*self.array()?)),
            Marker::FixStr(len) => Token::Text(self.bytes(len.into())?),
            Marker::Str8 => Token::Text(self.counted::<1>()?),
            Marker::Str16 => Token::Text(self.counted::<2>()?),
            Marker::Str32 => Token::Text(self.counted::<4>()?),
            Marker::Bin8 => Token::Binary(self.counted::<1>()?),
            Marker::Bin16 => Token::Binary(self.counted::<2>()?),
            Marker::Bin32 => Token::Binary(self.counted::<4>()?),
            Marker::FixArray(len) => Token::Array(len.into()),
            Marker::Array16 => Token::Array(self.len::<2>()?),
            Marker::Array32 => Token::Array(self.len::<4>()?),
            Marker::FixMap(1) if self.rest.get(1) == Some(&b'$') => self.private_map()?,
            Marker::FixMap(len) => Token::Map(len.into()),
            Marker::Map16 => Token::Map(self.len::<2>()?),
            Marker::Map32 => Token::Map(self.len::<4>()?),
            Marker::FixExt1 => match *self.array()? {
                // The extension stays unread until each `Some` has been handed out, and then it is the nil.
                [EXT_SOME, count] if self.unwrapped < count => {
                    self.rest = start;
                    self.unwrapped += 1;
                    Token::Some
                }
                [EXT_SOME, _] => {
                    self.unwrapped = 0;
                    Token::Nil
                }
                _ => Token::Foreign,
            },
            Marker::FixExt16 => match (self.array()?, self.array()?) {
                ([EXT_U128], bytes) => Token::WideUnsigned(bytes),
                ([EXT_I128], bytes) => Token::WideSigned(bytes),
                _ => Token::Foreign,
            },
            Marker::FixExt2 => self.foreign(2)?,
            Marker::FixExt4 => self.foreign(4)?,
            Marker::FixExt8 => self.foreign(8)?,
            Marker::Ext8 => self.len::<1>().and_then(|len| self.foreign(len))?,
            Marker::Ext16 => self.len::<2>().and_then(|len| self.foreign(len))?,
            Marker::Ext32 => self.len::<4>().and_then(|len| self.foreign(len))?,
            Marker::Reserved => return Err(CodecError::new("the input is not MessagePack")),
        })
    }

    /// Reads on from the header of a map of one entry, which may be serde_json's form of a number or a `RawValue`.
    #[cold]
    fn private_map(&mut self) -> Result<Token<'de>> {
        let mut ahead = *self;
        let token = if ahead.take_if(NUMBER) {
            ahead.plain_text().and_then(Token::of_digits)
        } else if ahead.take_if(RAW_VALUE) {
            ahead.plain_text().map(Token::Raw)
        } else {
            None
        };
        let Some(token) = token else { return Ok(Token::Map(1)) };
        self.rest = ahead.rest;
        match (token, self.raw) {
            (Token::Raw(_), RawJson::Expanded) => return self.token(),
            (Token::Raw(_), _) => self.raw = RawJson::NeedsExpanding,
            _ => {}
        }
        Ok(token)
    }

    /// Reads a string, without looking into a map that comes in its place.
    fn plain_text(&mut self) -> Option<&'de str> {
        if self.at_text() { self.name("").ok() } else { None }
    }

    /// Reads the next value if it is a `RawValue`.
    pub(super) fn raw_value(&mut self, depth: &Depth) -> Result<Option<&'de str>> {
        let mut ahead = Self { raw: RawJson::Unexpanded, ..*self };
        let Token::Raw(text) = ahead.token()? else { return Ok(None) };
        self.rest = ahead.rest;
        if self.raw == RawJson::Expanded {
            self.skip(depth)?;
        }
        Ok(Some(text))
    }

    fn foreign(&mut self, len: usize) -> Result<Token<'de>> {
        self.bytes(1 + len).map(|_| Token::Foreign)
    }

    #[inline]
    fn bytes(&mut self, len: usize) -> Result<&'de [u8]> {
        self.rest.split_off(..len).ok_or_else(CodecError::cut_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<&'de [u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or_else(CodecError::cut_short)?;
        self.rest = rest;
        Ok(array)
    }

    #[inline]
    fn unsigned<const N: usize>(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[8 - N..].copy_from_slice(self.array::<N>()?);
        Ok(u64::from_be_bytes(bytes))
    }

    #[inline]
    fn len<const N: usize>(&mut self) -> Result<usize> {
        CodecError::check_length(self.unsigned::<N>()?, self.rest.len())
    }

    #[inline]
    fn counted<const N: usize>(&mut self) -> Result<&'de [u8]> {
        let len = self.len::<N>()?;
        self.bytes(len)
    }
}

/// Compares two names of the same length. Most are so short that a call to `memcmp` would cost more than comparing
/// their two ends, which overlap.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(name: &[u8]) -> (Option<[u8; N]>, Option<[u8; N]>) {
        (name.first_chunk().copied(), name.last_chunk().copied())
    }
    match a.len() {
        2..4 => ends::<2>(a) == ends(b),
        4..8 => ends::<4>(a) == ends(b),
        8..=16 => ends::<8>(a) == ends(b),
        _ => a == b,
    }
}

/// Adds a map's key, found at the front of `at`, to the path of an error.
#[cold]
pub(super) fn under_key(error: CodecError, at: &[u8], index: usize, is_field: bool) -> CodecError {
    match Tokens::new(at).token() {
        Ok(Token::Text(name)) if is_field => error.in_field(&String::from_utf8_lossy(name)),
        Ok(Token::Text(name)) => error.under_key(&String::from_utf8_lossy(name), index),
        Ok(Token::Unsigned(key)) => error.under_key(&key.to_string(), index),
        Ok(Token::Signed(key)) => error.under_key(&key.to_string(), index),
        _ => error.at_index(index),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_differ_wherever_one_byte_does() {
        for len in 0..32 {
            let name = vec![b'a'; len];
            assert!(is_same(&name, &name.clone()), "{len}");
            for at in 0..len {
                let mut other = name.clone();
                other[at] = b'b';
                assert!(!is_same(&name, &other), "{at} of {len}");
            }
        }
    }
}
