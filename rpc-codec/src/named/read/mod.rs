//! Hands MessagePack to serde. A value converts to another type only when nothing is lost.

mod containers;

use std::borrow::Cow;

use containers::{Fields, Items, Variant};
use serde::de::value::MapDeserializer;
use serde::de::{self, Deserializer, Visitor};

use super::token::Token;
use super::tokens::Tokens;
use super::{number, view};
use crate::depth::Depth;
use crate::error::{CodecError, Result};
use crate::forward::forward;
use crate::json::NUMBER;
use crate::meter::{Collection, Meter, RAW_VALUE, is_json_value};
use crate::shape::Names;
use crate::value::text;

pub(super) struct Reader<'de> {
    pub tokens: Tokens<'de>,
    pub meter: &'de Meter<'de>,
    depth: Depth,
    /// How many bytes were left where the last key of a map began.
    key_at: usize,
}

impl<'de> Reader<'de> {
    #[inline]
    pub(super) fn new(tokens: Tokens<'de>, depth: Depth, meter: &'de Meter<'de>) -> Self {
        Self { tokens, meter, depth, key_at: 0 }
    }

    #[inline]
    fn token(&mut self) -> Result<Token<'de>> {
        self.tokens.token()
    }

    fn skip(&mut self) -> Result<()> {
        self.tokens.skip(&self.depth)
    }

    #[inline]
    fn open(&mut self, len: usize, collection: Collection) -> Result<Items<'_, 'de>> {
        self.depth.enter()?;
        Ok(Items { key: &[], reader: self, len, taken: 0, collection })
    }

    #[inline]
    fn visit_array<V: Visitor<'de>>(
        &mut self,
        len: usize,
        collection: Collection,
        visitor: V,
    ) -> Result<V::Value> {
        let mut items = self.open(len, collection)?;
        let value = visitor.visit_seq(&mut items)?;
        items.close()?;
        Ok(value)
    }

    #[inline]
    fn visit_map<V: Visitor<'de>>(&mut self, len: usize, visitor: V) -> Result<V::Value> {
        let mut items = self.open(len, Collection::map::<V::Value>(len, self.meter)?)?;
        let value = visitor.visit_map(&mut items)?;
        items.close()?;
        Ok(value)
    }

    #[inline]
    fn visit_some<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        self.depth.enter_wrapper()?;
        let value = visitor.visit_some(&mut *self);
        self.depth.leave_wrapper();
        value
    }

    #[inline]
    fn visit_text<V: Visitor<'de>>(&mut self, bytes: &'de [u8], visitor: V) -> Result<V::Value> {
        let text = text(bytes)?;
        self.meter.key_or_text::<V::Value>(text)?;
        visitor.visit_borrowed_str(text)
    }

    fn visit_token<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        let before = self.tokens;
        match self.token()? {
            Token::Nil => {
                self.meter.null::<V::Value>()?;
                visitor.visit_unit()
            }
            Token::Some => self.visit_some(visitor),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::WideUnsigned(bytes) => visitor.visit_u128(u128::from_be_bytes(*bytes)),
            Token::WideSigned(bytes) => visitor.visit_i128(i128::from_be_bytes(*bytes)),
            // A `serde_json::Value` would make `null` of it.
            token if is_json_value::<V::Value>() && token.is_non_finite() => Err(token.instead_of(&visitor)),
            Token::F32(value) => visitor.visit_f32(value),
            Token::F64(value) => visitor.visit_f64(value),
            Token::Number(digits) => self.visit_digits(digits, visitor),
            Token::Text(bytes) => self.visit_text(bytes, visitor),
            // JSON has bytes only as an array of numbers.
            Token::Binary(_) if is_json_value::<V::Value>() => {
                self.tokens = before;
                self.deserialize_seq(visitor)
            }
            Token::Binary(bytes) => {
                self.meter.bytes::<V::Value>(bytes.len())?;
                visitor.visit_borrowed_bytes(bytes)
            }
            Token::Array(len) => self.visit_array(len, Collection::sequence::<V::Value>(len), visitor),
            Token::Map(len) => self.visit_map(len, visitor),
            token @ (Token::Raw(_) | Token::Foreign) => Err(token.instead_of(&visitor)),
        }
    }

    /// Hands over the digits as serde_json would in this build: as they are if it keeps digits, and else as a float.
    #[cold]
    fn visit_digits<V: Visitor<'de>>(&mut self, digits: &'de str, visitor: V) -> Result<V::Value> {
        if number::digits_are_kept() {
            self.meter.add(digits.len())?;
            return visitor.visit_map(private_map(NUMBER, digits));
        }
        visitor.visit_f64(number::as_float(digits).ok_or_else(number::too_precise)?)
    }

    /// A `RawValue` is its own text if it was sent as one, and otherwise whatever was sent, as JSON.
    #[cold]
    fn raw_json(&mut self) -> Result<Cow<'de, str>> {
        let json = match self.tokens.raw_value(&self.depth)? {
            Some(json) => Cow::Borrowed(json),
            None => Cow::Owned(view::exact_json(&mut self.tokens, &self.depth, self.meter)?),
        };
        self.meter.bytes::<String>(json.len())?;
        Ok(json)
    }

    /// The next token. A type that writes itself through `serde_json::Value` has text for every key, so a key that
    /// spells an integer or a boolean is read as one.
    fn scalar(&mut self) -> Result<Token<'de>> {
        let is_key = self.tokens.rest().len() == self.key_at;
        Ok(match self.token()? {
            Token::Text(b"true") if is_key => Token::Bool(true),
            Token::Text(b"false") if is_key => Token::Bool(false),
            Token::Text(key) if is_key => Token::of_digits(text(key)?).unwrap_or(Token::Text(key)),
            token => token,
        })
    }

    #[inline]
    fn integer<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        match self.tokens.unsigned_integer() {
            Some(value) => visitor.visit_u64(value),
            None => self.any_integer(visitor),
        }
    }

    #[inline(never)]
    fn any_integer<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        match self.scalar()? {
            token @ Token::Number(digits) => match (digits.parse(), digits.parse()) {
                (Ok(value), _) => visitor.visit_u128(value),
                (_, Ok(value)) => visitor.visit_i128(value),
                _ => Err(token.instead_of(&visitor)),
            },
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::WideUnsigned(bytes) => visitor.visit_u128(u128::from_be_bytes(*bytes)),
            Token::WideSigned(bytes) => visitor.visit_i128(i128::from_be_bytes(*bytes)),
            other => Err(other.instead_of(&visitor)),
        }
    }

    /// Reads a variant's name, and says whether data follows it.
    fn variant(&mut self, expected: &dyn de::Expected) -> Result<(&'de str, bool)> {
        match self.token()? {
            Token::Text(name) => Ok((text(name)?, false)),
            Token::Map(1) => Ok((self.tokens.name("a variant's name")?, true)),
            other => Err(other.instead_of(expected)),
        }
    }
}

/// The map of one entry in which serde_json's types expect their text.
fn private_map<'de>(name: &'static str, text: &str) -> impl de::MapAccess<'de, Error = CodecError> {
    MapDeserializer::new(std::iter::once((name, text)))
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = CodecError;

    forward!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 => integer);
    forward!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 => integer);
    forward!(deserialize_char deserialize_string => deserialize_str);
    forward!(deserialize_bytes deserialize_byte_buf => deserialize_any);

    /// Text has a path of its own, since types such as `Decimal` ask for anything and are always text.
    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.meter.build::<V::Value>()?;
        if self.tokens.at_text() { self.deserialize_str(visitor) } else { self.visit_token(visitor) }
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if !self.tokens.at_text() {
            return self.deserialize_any(visitor);
        }
        let name = self.tokens.text_bytes(&visitor)?;
        self.meter.identifier(name);
        visitor.visit_borrowed_str(text(name)?)
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Some(value) = self.tokens.boolean() {
            return visitor.visit_bool(value);
        }
        match self.scalar()? {
            Token::Bool(value) => visitor.visit_bool(value),
            other => Err(other.instead_of(&visitor)),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let token = self.token()?;
        match (token, token.exact_float()) {
            (Token::F32(value), _) => visitor.visit_f32(value),
            (_, Some(wide)) if f64::from(wide as f32) == wide || wide.is_nan() => {
                visitor.visit_f32(wide as f32)
            }
            _ => Err(token.instead_of_float("f32")),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Some(value) = self.tokens.float() {
            return visitor.visit_f64(value);
        }
        let token = self.scalar()?;
        visitor.visit_f64(token.exact_float().ok_or_else(|| token.instead_of_float("f64"))?)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let bytes = self.tokens.text_bytes(&visitor)?;
        self.visit_text(bytes, visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.meter.build::<V::Value>()?;
        if self.tokens.is_some()? { self.visit_some(visitor) } else { visitor.visit_none() }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.token()? {
            Token::Nil => visitor.visit_unit(),
            other => Err(other.instead_of(&visitor)),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        // serde_json's RawValue asks for a newtype, but writes itself as a struct and only reads a map.
        if name == RAW_VALUE {
            return visitor.visit_map(private_map(RAW_VALUE, &self.raw_json()?));
        }
        self.meter.build::<V::Value>()?;
        self.depth.enter_wrapper()?;
        let value = visitor.visit_newtype_struct(&mut *self);
        self.depth.leave_wrapper();
        value
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.meter.build::<V::Value>()?;
        let len = self.tokens.sequence_header(&visitor)?;
        self.visit_array(len, Collection::sequence::<V::Value>(len), visitor)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.meter.build::<V::Value>()?;
        let len = self.tokens.sequence_header(&visitor)?;
        self.visit_array(len, Collection::INLINE, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.meter.build::<V::Value>()?;
        let len = self.tokens.map_len(&visitor)?;
        self.visit_map(len, visitor)
    }

    /// Never reads an array: that would match fields by position.
    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value> {
        self.meter.build::<V::Value>()?;
        let len = self.tokens.map_len(&visitor)?;
        let mut fields = Fields { items: self.open(len, Collection::INLINE)?, names, name: "" };
        let value = visitor.visit_map(&mut fields)?;
        fields.items.close()?;
        Ok(value)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value> {
        self.meter.build::<V::Value>()?;
        let (name, has_data) = self.variant(&visitor)?;
        visitor.visit_enum(Variant { reader: self, name, has_data, names })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.skip()?;
        visitor.visit_unit()
    }
}
