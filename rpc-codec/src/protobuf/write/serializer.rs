//! Takes one value from serde.

use std::fmt::Display;

use serde::ser::{Serialize, SerializeSeq, Serializer};

use super::containers::{Elements, Members};
use super::{Mode, Place, Writing, unexpected};
use crate::error::{CodecError, Result, within};
use crate::protobuf::mapping::{Field, Holds, Kind};

pub(super) struct Writer<'w, 'm> {
    pub writing: &'w mut Writing<'m>,
    pub place: Place<'m>,
}

impl<'w, 'm> Writer<'w, 'm> {
    #[inline(always)]
    fn integer(self, value: i128) -> Result<()> {
        if let Place::Value(field @ Field { kind: Kind::Integer(integer), .. }, mode) = self.place
            && let Some(bits) = integer.bits(value)
        {
            self.writing.put_bits(field, mode, bits);
            return Ok(());
        }
        self.byte_or_digits(value)
    }

    #[inline(never)]
    fn byte_or_digits(self, value: i128) -> Result<()> {
        match (self.place, u8::try_from(value)) {
            (Place::Byte, Ok(byte)) => self.writing.output.head.push(byte),
            _ => self.digits(&value)?,
        }
        Ok(())
    }

    fn digits(self, value: &dyn Display) -> Result<()> {
        match self.place {
            Place::Value(field @ Field { kind: Kind::Digits | Kind::Text, .. }, mode) => {
                self.writing.put_bytes(field, mode, value.to_string().as_bytes())
            }
            Place::Value(Field { kind: Kind::Integer(integer), .. }, _) => {
                let name = format!("{integer:?}").to_lowercase();
                Err(CodecError::rejected(format_args!(
                    "the integer `{value}` does not fit in its {name} field"
                )))
            }
            _ => Err(unexpected("an integer")),
        }
    }

    #[inline]
    fn bits(self, is_its_kind: impl Fn(Kind) -> bool, bits: u64, given: &str) -> Result<()> {
        match self.place {
            Place::Value(field, mode) if is_its_kind(field.kind) => self.writing.put_bits(field, mode, bits),
            _ => return Err(unexpected(given)),
        }
        Ok(())
    }

    /// The place of a variant's content.
    fn variant(&self, name: &str) -> Result<Place<'m>> {
        let Place::Several(Holds::OneOf(oneof)) = self.place else { return Err(unexpected("a variant")) };
        Ok(Place::Value(&oneof.variant(name).ok_or_else(|| unknown_variant(name))?.field, Mode::Tagged))
    }

    fn inside_variant(self, name: &str) -> Result<Self> {
        let place = self.variant(name)?;
        Ok(Self { place: self.writing.open_wrappers(place), writing: self.writing })
    }
}

macro_rules! integers {
    ($($method:ident $ty:ty)*) => {$(
        #[inline]
        fn $method(self, value: $ty) -> Result<()> {
            self.integer(value.into())
        }
    )*};
}

/// Whatever a method opens is closed by the [`Writing::write`] that called it.
impl<'w, 'm> Serializer for Writer<'w, 'm> {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = Elements<'w, 'm>;
    type SerializeTuple = Elements<'w, 'm>;
    type SerializeTupleStruct = Elements<'w, 'm>;
    type SerializeTupleVariant = Elements<'w, 'm>;
    type SerializeMap = Members<'w, 'm>;
    type SerializeStruct = Members<'w, 'm>;
    type SerializeStructVariant = Members<'w, 'm>;

    integers!(serialize_u8 u8 serialize_u16 u16 serialize_u32 u32 serialize_u64 u64);
    integers!(serialize_i8 i8 serialize_i16 i16 serialize_i32 i32 serialize_i64 i64 serialize_i128 i128);

    fn serialize_u128(self, value: u128) -> Result<()> {
        match i128::try_from(value) {
            Ok(value) => self.integer(value),
            Err(_) => self.digits(&value),
        }
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<()> {
        self.bits(|kind| matches!(kind, Kind::Bool), value.into(), "a bool")
    }

    #[inline]
    fn serialize_f32(self, value: f32) -> Result<()> {
        self.bits(|kind| matches!(kind, Kind::F32), value.to_bits().into(), "an f32")
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Result<()> {
        self.bits(|kind| matches!(kind, Kind::F64), value.to_bits(), "an f64")
    }

    fn serialize_char(self, value: char) -> Result<()> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<()> {
        let Self { writing, place } = self;
        match place {
            Place::Value(field, mode) => match field.kind {
                Kind::Text => writing.put_bytes(field, mode, value.as_bytes()),
                Kind::Converted(conversion) => writing.put_converted(field, mode, Some(conversion), value),
                Kind::Enum(index) => {
                    let mut values = writing.mapping.enums[index].iter();
                    let known = values.find(|known| known.names.iter().any(|name| name == value));
                    let number = known.ok_or_else(|| unknown_variant(value))?.number;
                    writing.put_bits(field, mode, i64::from(number) as u64);
                    Ok(())
                }
                _ => Err(unexpected("text")),
            },
            Place::Name => {
                value.clone_into(&mut writing.name);
                Ok(())
            }
            Place::Several(Holds::OneOf(_)) => {
                Self { writing, place }.inside_variant(value)?.serialize_unit()
            }
            _ => Err(unexpected("text")),
        }
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<()> {
        if let Place::Value(field @ Field { kind: Kind::Bytes | Kind::ByteList, .. }, mode) = self.place {
            return self.writing.put_bytes(field, mode, value);
        }
        let mut elements = self.serialize_seq(None)?;
        for byte in value {
            elements.serialize_element(byte)?;
        }
        elements.end()
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        match self.place {
            Place::Optional(slot) if !slot.skippable => Ok(()),
            _ => {
                Err(CodecError::new("protobuf has no null: a reader would take this one for an absent field"))
            }
        }
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        let place = if let Place::Optional(slot) = self.place { Place::inside(slot) } else { self.place };
        self.writing.depth.enter_wrapper()?;
        self.writing.write(place, value)?;
        self.writing.depth.leave_wrapper();
        Ok(())
    }

    fn serialize_unit(self) -> Result<()> {
        match self.place {
            Place::Value(field @ Field { kind: Kind::Message(_), .. }, mode) => {
                self.writing.put_bytes(field, mode, &[])
            }
            _ => Err(unexpected("a unit")),
        }
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, name: &'static str) -> Result<()> {
        self.serialize_str(name)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<()> {
        self.writing.depth.enter_wrapper()?;
        self.writing.write(self.place, value)?;
        self.writing.depth.leave_wrapper();
        Ok(())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        let place = self.variant(name)?;
        self.writing.depth.enter()?;
        within(self.writing.write(place, value), name)?;
        self.writing.depth.leave(1);
        Ok(())
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Elements<'w, 'm>> {
        Elements::new(self.writing, self.place)
    }

    fn serialize_tuple(self, _: usize) -> Result<Elements<'w, 'm>> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Elements<'w, 'm>> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> Result<Elements<'w, 'm>> {
        self.inside_variant(name)?.serialize_seq(None)
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Members<'w, 'm>> {
        Members::new(self.writing, self.place)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Members<'w, 'm>> {
        Members::new(self.writing, self.place)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> Result<Members<'w, 'm>> {
        self.inside_variant(name)?.serialize_map(None)
    }
}

#[cold]
pub(super) fn unknown_variant(name: &str) -> CodecError {
    CodecError::rejected(format_args!("the variant `{name}` has no number"))
}
