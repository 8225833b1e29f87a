//! Writes a value as MessagePack.

mod containers;

use rmp::Marker;
use rmp::encode;
use serde::ser::{Serialize, Serializer};

use super::{EXT_I128, EXT_SOME, EXT_U128, FIX_EXT_1, NIL};
use crate::depth::Depth;
use crate::error::{CodecError, Result, within};
use crate::json::NUMBER;
use crate::meter::RAW_VALUE;
use crate::payload::Output;
use crate::value::{Blob, BlobType};

pub(crate) struct Writer<'o> {
    output: &'o mut Output,
    depth: Depth,
    /// How many `Some`s have been marked with the extension.
    pub(super) marks: usize,
}

/// Calls one of rmp's writers. Appending to a vector can't fail.
macro_rules! put {
    ($writer:expr, $write:ident($value:expr)) => {{
        let _ = encode::$write(&mut *$writer.output.head, $value);
    }};
}

pub(crate) fn write_blob(blob: Blob<'_>, output: &mut Output) -> Result<()> {
    match blob.ty {
        BlobType::String => text_header(blob.bytes.len(), output)?,
        BlobType::Vec | BlobType::Bytes => {
            let _ = encode::write_bin_len(&mut *output.head, length(blob.bytes.len())?);
        }
    }
    output.blob(blob)
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn write_text(text: &str, output: &mut Output) -> Result<()> {
    text_header(text.len(), output)?;
    output.extend(text.as_bytes())
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn text_header(len: usize, output: &mut Output) -> Result<()> {
    if len < 32 {
        output.head.push(Marker::FixStr(len as u8).to_u8());
    } else {
        long_text_header(len, output)?;
    }
    Ok(())
}

fn long_text_header(len: usize, output: &mut Output) -> Result<()> {
    let _ = encode::write_str_len(&mut *output.head, length(len)?);
    Ok(())
}

#[inline]
pub(crate) fn write_map_header(len: usize, output: &mut Output) -> Result<()> {
    header(&mut output.head, true, len)
}

impl<'o> Writer<'o> {
    #[inline]
    pub(super) fn new(output: &'o mut Output, depth: Depth) -> Self {
        Self { output, depth, marks: 0 }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn text(&mut self, text: &str) -> Result<()> {
        write_text(text, self.output)
    }

    #[inline]
    fn marker(&mut self, marker: Marker) {
        self.output.head.push(marker.to_u8());
    }

    fn wide_integer(&mut self, ext: u8, bytes: [u8; 16]) -> Result<()> {
        self.output.head.extend([Marker::FixExt16.to_u8(), ext]);
        self.output.extend(&bytes)
    }

    /// Starts the one-entry map that holds a variant's data.
    fn variant(&mut self, name: &str) -> Result<()> {
        self.depth.enter()?;
        self.marker(Marker::FixMap(1));
        self.text(name)
    }

    /// If the value that was written from `start` would read as `None`, marks it as being inside one more `Some`.
    #[inline]
    fn mark_some(&mut self, start: usize) -> Result<()> {
        let head = &mut self.output.head;
        match head.get_mut(start..) {
            Some([nil @ NIL]) => {
                *nil = FIX_EXT_1;
                head.extend([EXT_SOME, 1]);
            }
            Some([FIX_EXT_1, EXT_SOME, count]) => {
                *count = count.checked_add(1).ok_or_else(|| {
                    CodecError::past_limit(format_args!("the value is nested in more than 255 options"))
                })?;
            }
            _ => return Ok(()),
        }
        self.marks += 1;
        Ok(())
    }

    #[inline]
    fn open(
        &mut self,
        is_map: bool,
        len: Option<usize>,
        variant: Option<&'static str>,
    ) -> Result<Open<'_, 'o>> {
        if let Some(name) = variant {
            self.variant(name)?;
        }
        self.depth.enter()?;
        let (start, claimed) = (self.output.head.len(), len.unwrap_or(0));
        header(&mut self.output.head, is_map, claimed)?;
        Ok(Open {
            header: start..self.output.head.len(),
            writer: self,
            is_map,
            is_private: false,
            claimed,
            count: 0,
            variant,
        })
    }
}

#[inline]
fn length(len: usize) -> Result<u32> {
    u32::try_from(len).map_err(|_| CodecError::too_large(u32::MAX as usize))
}

#[inline]
fn header(buffer: &mut Vec<u8>, is_map: bool, len: usize) -> Result<()> {
    if len < 16 {
        buffer.push(if is_map { Marker::FixMap(len as u8) } else { Marker::FixArray(len as u8) }.to_u8());
    } else {
        let write = if is_map { encode::write_map_len } else { encode::write_array_len };
        let _ = write(buffer, length(len)?);
    }
    Ok(())
}

macro_rules! widened {
    ($($method:ident $ty:ty => $wide:ident;)*) => {$(
        #[inline]
        fn $method(self, value: $ty) -> Result<()> {
            self.$wide(value.into())
        }
    )*};
}

impl<'w, 'o> Serializer for &'w mut Writer<'o> {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = Open<'w, 'o>;
    type SerializeMap = Open<'w, 'o>;
    type SerializeTuple = Open<'w, 'o>;
    type SerializeTupleStruct = Open<'w, 'o>;
    type SerializeTupleVariant = Open<'w, 'o>;
    type SerializeStruct = Open<'w, 'o>;
    type SerializeStructVariant = Open<'w, 'o>;

    widened! {
        serialize_u8 u8 => serialize_u64; serialize_u16 u16 => serialize_u64; serialize_u32 u32 => serialize_u64;
        serialize_i8 i8 => serialize_i64; serialize_i16 i16 => serialize_i64; serialize_i32 i32 => serialize_i64;
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<()> {
        self.marker(if value { Marker::True } else { Marker::False });
        Ok(())
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> Result<()> {
        let head = &mut self.output.head;
        let [a, b, c, d, e, f, g, h] = value.to_be_bytes();
        match value {
            ..0x80 => head.push(Marker::FixPos(h).to_u8()),
            0x80..0x100 => head.extend_from_slice(&[Marker::U8.to_u8(), h]),
            0x100..0x1_0000 => head.extend_from_slice(&[Marker::U16.to_u8(), g, h]),
            0x1_0000..0x1_0000_0000 => head.extend_from_slice(&[Marker::U32.to_u8(), e, f, g, h]),
            _ => head.extend_from_slice(&[Marker::U64.to_u8(), a, b, c, d, e, f, g, h]),
        }
        Ok(())
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Result<()> {
        if let Ok(unsigned) = u64::try_from(value) {
            return self.serialize_u64(unsigned);
        }
        put!(self, write_sint(value));
        Ok(())
    }

    fn serialize_u128(self, value: u128) -> Result<()> {
        match u64::try_from(value) {
            Ok(narrow) => self.serialize_u64(narrow),
            Err(_) => self.wide_integer(EXT_U128, value.to_be_bytes()),
        }
    }

    fn serialize_i128(self, value: i128) -> Result<()> {
        match (u128::try_from(value), i64::try_from(value)) {
            (Ok(positive), _) => self.serialize_u128(positive),
            (_, Ok(narrow)) => self.serialize_i64(narrow),
            _ => self.wide_integer(EXT_I128, value.to_be_bytes()),
        }
    }

    fn serialize_f32(self, value: f32) -> Result<()> {
        put!(self, write_f32(value));
        Ok(())
    }

    fn serialize_f64(self, value: f64) -> Result<()> {
        put!(self, write_f64(value));
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result<()> {
        self.text(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<()> {
        self.text(text)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<()> {
        write_blob(Blob { ty: BlobType::Bytes, bytes, shared: None }, self.output)
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        let start = self.output.head.len();
        self.serialize_newtype_struct("", value)?;
        self.mark_some(start)
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        self.marker(Marker::Null);
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<()> {
        self.depth.enter_wrapper()?;
        value.serialize(&mut *self)?;
        self.depth.leave_wrapper();
        Ok(())
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, name: &'static str) -> Result<()> {
        self.text(name)
    }

    fn serialize_newtype_variant<T>(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        value: &T,
    ) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        self.variant(name)?;
        within(value.serialize(&mut *self), name)?;
        self.depth.leave(1);
        Ok(())
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Open<'w, 'o>> {
        self.open(false, len, None)
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Open<'w, 'o>> {
        self.open(false, Some(len), None)
    }

    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<Open<'w, 'o>> {
        self.open(false, Some(len), None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        len: usize,
    ) -> Result<Open<'w, 'o>> {
        self.open(false, Some(len), Some(name))
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Open<'w, 'o>> {
        self.open(true, len, None)
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, len: usize) -> Result<Open<'w, 'o>> {
        let mut open = self.open(true, Some(len), None)?;
        open.is_private = name == NUMBER || name == RAW_VALUE;
        Ok(open)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        name: &'static str,
        len: usize,
    ) -> Result<Open<'w, 'o>> {
        self.open(true, Some(len), Some(name))
    }
}

/// An array or a map that is being written.
pub(crate) struct Open<'w, 'o> {
    writer: &'w mut Writer<'o>,
    header: std::ops::Range<usize>,
    is_map: bool,
    /// It is serde_json's form of a number or a `RawValue`.
    is_private: bool,
    claimed: usize,
    count: usize,
    variant: Option<&'static str>,
}
