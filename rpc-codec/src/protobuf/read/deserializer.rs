//! Hands one value to serde.
//!
//! The mapping already says what each value is, so any request could be answered by `deserialize_any`. The common ones
//! have a short cut, which also keeps the code that is compiled for each user type small.

use std::any::type_name;

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Visitor};

use super::containers::{Chosen, Elements, Entries, Fields, Parts};
use super::{Reader, Scanned, Source};
use crate::error::{CodecError, Result};
use crate::forward::forward;
use crate::meter::Collection;
use crate::protobuf::mapping::{Form, Kind};
use crate::protobuf::wire::Raw;
use crate::shape::Names;
use crate::value::text;

/// Lets the inside of an `Option` go through [`Reader::read`].
struct SomeSeed<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for SomeSeed<V> {
    type Value = V::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(deserializer)
    }
}

impl<'de> Reader<'de> {
    #[inline(always)]
    fn integer(&self) -> Result<i128> {
        match self.source {
            Source::Value(Kind::Integer(integer), raw) => Ok(integer.value(raw.bits)),
            _ => self.parsed_integer(),
        }
    }

    #[inline(never)]
    fn parsed_integer(self) -> Result<i128> {
        self.digits()?.parse().map_err(|_| not_an_integer())
    }

    fn digits(&self) -> Result<&'de str> {
        match self.source {
            Source::Value(Kind::Digits, Raw { bytes: [], .. }) => Ok("0"),
            Source::Value(Kind::Digits | Kind::Text, raw) => text(raw.bytes),
            _ => Err(unexpected("an integer")),
        }
    }

    #[inline]
    fn visit_integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = self.integer()?;
        match u64::try_from(value) {
            Ok(value) => visitor.visit_u64(value),
            Err(_) => visitor.visit_i64(value.try_into().map_err(|_| too_wide())?),
        }
    }

    fn visit_wide_integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.integer() {
            Ok(value) if (i64::MIN.into()..=u64::MAX.into()).contains(&value) => self.visit_integer(visitor),
            Ok(value) => visitor.visit_i128(value),
            Err(_) => visitor.visit_u128(self.digits()?.parse().map_err(|_| not_an_integer())?),
        }
    }

    #[inline(always)]
    fn text(&self) -> Result<&'de str> {
        match self.source {
            Source::Value(Kind::Text, raw) => text(raw.bytes),
            _ => self.other_text(),
        }
    }

    #[inline(never)]
    fn other_text(self) -> Result<&'de str> {
        match self.source {
            Source::Value(Kind::Converted(conversion), raw) => self.reading.converted(conversion, raw.bytes),
            _ => match self.variant()? {
                (name, None) => Ok(name),
                _ => Err(unexpected("text")),
            },
        }
    }

    /// The variant's name, and its content unless it has none.
    fn variant(&self) -> Result<(&'de str, Option<Reader<'de>>)> {
        let mapping = self.reading.mapping;
        match self.source {
            Source::Name(name) => Ok((name, None)),
            Source::Value(Kind::Enum(index), raw) => {
                let (values, number) = (&mapping.enums[*index], raw.bits as i64);
                let known = values.iter().find(|value| i64::from(value.number) == number);
                let unknown = || CodecError::rejected(format_args!("no variant has the number `{number}`"));
                let value = known.or_else(|| values.iter().find(|value| value.other)).ok_or_else(unknown)?;
                Ok((&value.names[0], None))
            }
            Source::Variant(variant, raw) => {
                Ok((&variant.names[0], Some(self.reading.value(&variant.field.kind, raw))))
            }
            _ => Err(unexpected("a variant or text")),
        }
    }

    /// The message, not yet scanned.
    #[inline]
    pub(super) fn message(&self) -> Result<Scanned<'de>> {
        match self.source {
            Source::Value(Kind::Message(index), raw) => {
                Ok(Scanned::new(&self.reading.mapping.messages[*index], raw.bytes))
            }
            _ => Err(unexpected("a message")),
        }
    }

    fn is_unit(&self) -> bool {
        self.message().is_ok_and(|scanned| scanned.message.form == Form::Unit)
    }

    /// Reads one level down.
    #[inline]
    fn nested<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        self.reading.depth.enter()?;
        let value = read();
        self.reading.depth.leave(1);
        value
    }

    #[inline]
    fn wrapped<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        self.reading.depth.enter_wrapper()?;
        let value = read();
        self.reading.depth.leave_wrapper();
        value
    }

    #[inline]
    fn visit_fields<V: Visitor<'de>>(
        self,
        scanned: Scanned<'de>,
        collection: Collection,
        visitor: V,
    ) -> Result<V::Value> {
        let mut fields = Fields::new(self.reading, scanned, collection);
        fields.scanned.fill()?;
        self.nested(|| visitor.visit_map(&mut fields))
    }

    #[inline(always)]
    fn visit_parts<V: Visitor<'de>>(self, mut scanned: Scanned<'de>, visitor: V) -> Result<V::Value> {
        scanned.fill()?;
        self.nested(|| visitor.visit_seq(Parts { reading: self.reading, scanned: &scanned, taken: 0 }))
    }

    #[inline]
    fn visit_sequence<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let reading = self.reading;
        let bytes = match self.source {
            Source::List(values) => {
                let collection = Collection::sequence::<V::Value>(values.left as usize);
                let mut elements = Elements { reading, values, taken: 0, collection };
                let value = self.nested(|| visitor.visit_seq(&mut elements))?;
                CodecError::check_all_taken(values.left as usize, elements.taken)?;
                return Ok(value);
            }
            Source::Value(Kind::Bytes | Kind::ByteList, raw) => raw.bytes,
            _ => return Err(unexpected("a list")),
        };
        reading.meter.bytes::<V::Value>(bytes.len())?;
        SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
    }
}

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = CodecError;

    forward!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => visit_integer);
    forward!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => visit_integer);
    forward!(deserialize_u128 deserialize_i128 => visit_wide_integer);
    forward!(deserialize_char deserialize_string deserialize_identifier => deserialize_str);
    forward!(deserialize_byte_buf => deserialize_bytes);
    forward!(deserialize_f32 => deserialize_f64);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.source {
            _ if self.some => self.deserialize_option(visitor),
            Source::None => self.deserialize_option(visitor),
            Source::List(_) | Source::Value(Kind::ByteList, _) => self.deserialize_seq(visitor),
            Source::Map(_) => self.deserialize_map(visitor),
            Source::Value(Kind::Bool, _) => self.deserialize_bool(visitor),
            Source::Value(Kind::Integer(_) | Kind::Digits, _) => self.visit_wide_integer(visitor),
            Source::Value(Kind::F32 | Kind::F64, _) => self.deserialize_f64(visitor),
            Source::Value(Kind::Bytes, _) => self.deserialize_bytes(visitor),
            Source::Value(Kind::Message(index), _) => match self.reading.mapping.messages[*index].form {
                Form::Unit => self.deserialize_unit(visitor),
                Form::Tuple => self.deserialize_tuple(0, visitor),
                Form::Struct | Form::Wrapper => self.deserialize_map(visitor),
            },
            Source::Variant(..) => match self.variant()? {
                (name, Some(content)) if !content.is_unit() => {
                    Collection::map::<V::Value>(1, self.reading.meter)?;
                    self.nested(|| visitor.visit_map(Chosen { name: Some(name), content: Some(content) }))
                }
                (name, _) => visitor.visit_borrowed_str(name),
            },
            Source::Name(_) | Source::Value(..) => self.deserialize_str(visitor),
        }
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.source {
            Source::Value(Kind::Bool, raw) => visitor.visit_bool(raw.bits != 0),
            _ => Err(unexpected("a bool")),
        }
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.source {
            Source::Value(Kind::F32, raw) => visitor.visit_f32(f32::from_bits(raw.bits as u32)),
            Source::Value(Kind::F64, raw) => visitor.visit_f64(f64::from_bits(raw.bits)),
            _ => Err(unexpected("a float")),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.text()?;
        self.reading.meter.key_or_text::<V::Value>(text)?;
        visitor.visit_borrowed_str(text)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Source::Value(Kind::Bytes | Kind::ByteList, raw) = self.source else {
            return Err(unexpected("bytes"));
        };
        self.reading.meter.bytes::<V::Value>(raw.bytes.len())?;
        visitor.visit_borrowed_bytes(raw.bytes)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.reading.meter.build::<V::Value>()?;
        if let Source::None = self.source {
            self.reading.meter.null::<V::Value>()?;
            return visitor.visit_none();
        }
        self.wrapped(|| Self { some: false, ..self }.read(SomeSeed(visitor)))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.message()?.fill()?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        self.reading.meter.build::<V::Value>()?;
        self.wrapped(|| visitor.visit_newtype_struct(self))
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.reading.meter.build::<V::Value>()?;
        self.visit_sequence(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.reading.meter.build::<V::Value>()?;
        let Source::Value(Kind::Message(_), _) = self.source else { return self.visit_sequence(visitor) };
        self.visit_parts(self.message()?, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let (reading, meter) = (self.reading, self.reading.meter);
        meter.build::<V::Value>()?;
        match self.source {
            Source::Map(entries) => {
                let collection = Collection::map::<V::Value>(entries.left as usize, meter)?;
                let entries = Entries { reading, entries, value: None, taken: 0, collection };
                self.nested(|| visitor.visit_map(entries))
            }
            _ => self.visit_fields(self.message()?, Collection::map::<V::Value>(0, meter)?, visitor),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value> {
        self.reading.meter.build::<V::Value>()?;
        let scanned = self.message()?;
        if scanned.message.fills_in_order(fields, type_name::<V>()) {
            return self.visit_parts(scanned, visitor);
        }
        self.visit_fields(scanned, Collection::INLINE, visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(self, _: &'static str, _: Names, visitor: V) -> Result<V::Value> {
        self.reading.meter.build::<V::Value>()?;
        let (name, content) = match self.source {
            Source::Value(Kind::Text, raw) => (text(raw.bytes)?, None),
            _ => self.variant()?,
        };
        if content.is_none() {
            return visitor.visit_enum(BorrowedStrDeserializer::new(name));
        }
        self.nested(|| visitor.visit_enum(Chosen { name: Some(name), content }))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }
}

/// The type's `Deserialize` impl asks for something other than it did when its contract was found.
#[cold]
fn unexpected(wanted: &str) -> CodecError {
    CodecError::new(format_args!("the type asks for {wanted}, which its field does not hold"))
}

#[cold]
fn not_an_integer() -> CodecError {
    CodecError::new("the text is not an integer of at most 128 bits")
}

#[cold]
fn too_wide() -> CodecError {
    CodecError::new("the integer does not fit in 64 bits")
}
