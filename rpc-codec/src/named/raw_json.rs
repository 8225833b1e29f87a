//! Lets a `RawValue` be read as another type, as it could be in JSON.

use std::fmt;

use rmp::Marker;
use serde::Serialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::token::Token;
use super::tokens::Tokens;
use super::write::Writer;
use crate::Limits;
use crate::depth::Depth;
use crate::error::{CodecError, Result};
use crate::json::NUMBER;
use crate::meter::Meter;
use crate::payload::Output;

/// Copies the value at the front of `rest`, with each `RawValue` in it followed by the same value as MessagePack.
pub(super) fn expand(rest: &mut &[u8], depth: &Depth, meter: &Meter<'_>) -> Result<Vec<u8>> {
    let mut end = Tokens::new(rest);
    end.skip(depth)?;
    let (value, after) = rest.split_at(rest.len() - end.rest().len());
    *rest = after;

    meter.add(value.len())?;
    let mut output = Output::new(value.len(), Limits { max_bytes: usize::MAX / 2, ..meter.limits });
    let mut tokens = Tokens::new(value);
    while !tokens.rest().is_empty() {
        let before = tokens.rest();
        let token = tokens.token()?;
        output.head.extend_from_slice(&before[..before.len() - tokens.rest().len()]);
        if let Token::Raw(json) = token {
            // At worst `[],` becomes five bytes and `0.1,` nine.
            meter.add(json.len().saturating_mul(3))?;
            let mut parser = serde_json::Deserializer::from_str(json);
            let copied = Transcoder { output: &mut output, depth }.deserialize(&mut parser);
            copied
                .and_then(|()| parser.end())
                .map_err(|error| CodecError::new(format_args!("a RawValue cannot be read: {error}")))?;
        }
    }
    Ok(output.head.into_vec())
}

/// Writes JSON as MessagePack while serde_json parses it. serde_json's own limit bounds the depth.
struct Transcoder<'a> {
    output: &'a mut Output,
    depth: &'a Depth,
}

impl Transcoder<'_> {
    fn scalar<E: de::Error>(self, value: impl Serialize) -> Result<(), E> {
        value.serialize(&mut Writer::new(self.output, self.depth.clone())).map_err(E::custom)
    }

    fn part(&mut self) -> Transcoder<'_> {
        Transcoder { output: self.output, depth: self.depth }
    }

    /// Writes a header whose length is filled in by [`close`](Self::close), and gives its position.
    fn open(&mut self, marker: Marker) -> usize {
        self.output.head.extend([marker.to_u8(), 0, 0, 0, 0]);
        self.output.head.len() - 5
    }

    fn close(&mut self, header: usize, len: u32) {
        self.output.head[header + 1..header + 5].copy_from_slice(&len.to_be_bytes());
    }
}

impl<'de> DeserializeSeed<'de> for Transcoder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident $ty:ty;)*) => {$(
        fn $method<E: de::Error>(self, value: $ty) -> Result<(), E> {
            self.scalar(value)
        }
    )*};
}

impl<'de> Visitor<'de> for Transcoder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! {
        visit_bool bool; visit_u64 u64; visit_i64 i64; visit_u128 u128; visit_i128 i128; visit_f64 f64; visit_str &str;
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        let (header, mut len) = (self.open(Marker::Array32), 0);
        while elements.next_element_seed(self.part())?.is_some() {
            len += 1;
        }
        self.close(header, len);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        let (header, mut len) = (self.open(Marker::Map32), 0);
        while entries.next_key_seed(self.part())?.is_some() {
            entries.next_value_seed(self.part())?;
            len += 1;
        }
        self.close(header, len);
        // With `arbitrary_precision` this may be a number, which readers know only under the shortest header.
        if len == 1 && Tokens::new(&self.output.head[header + 5..]).take_if(NUMBER) {
            self.output.head.splice(header..header + 5, [Marker::FixMap(1).to_u8()]);
        }
        Ok(())
    }
}
