//! One type's serde impls compiled for the named codec, and the two cases in which they run more than once.

use std::any::Any;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::read::Reader;
use super::token::Token;
use super::tokens::{RawJson, Tokens};
use super::write::Writer;
use super::{nested_options, raw_json};
use crate::Limits;
use crate::depth::Depth;
use crate::error::Result;
use crate::meter::Meter;
use crate::payload::Output;
use crate::value::{BlobType, Value, View, downcast};

pub(crate) struct VTable {
    write: fn(&dyn Any, &mut Writer<'_>) -> Result<()>,
    read: fn(&mut Reader<'_>) -> Result<Value>,
}

impl VTable {
    pub(crate) fn of<T: Serialize + DeserializeOwned + Send + Sync + 'static>() -> Self {
        Self {
            write: |value, writer| downcast::<T>(value)?.serialize(writer),
            read: |reader| {
                reader.meter.root::<T>()?;
                Ok(Value::decoded(T::deserialize(reader)?))
            },
        }
    }

    #[inline]
    pub(crate) fn write(
        &self,
        value: &dyn Any,
        output: &mut Output,
        depth: Depth,
        limits: Limits,
    ) -> Result<()> {
        let start = output.head.len();
        let mut writer = Writer::new(output, depth.clone());
        (self.write)(value, &mut writer)?;
        if writer.marks > 0 {
            nested_options::drop_needless_marks(&mut output.head, start, &depth, |plain| {
                self.rewrite(plain, &depth, limits)
            })?;
        }
        Ok(())
    }

    /// What the type writes for the value that it reads from `input`.
    #[cold]
    fn rewrite(&self, input: &[u8], depth: &Depth, limits: Limits) -> Option<Vec<u8>> {
        // The sender already holds a value of this size.
        let limits = Limits { max_bytes: usize::MAX / 2, ..limits };
        let value = self.read(&mut &input[..], depth.clone(), &Meter::new(limits, None)).ok()?;
        let View::Other(value) = value.view() else { return None };
        let mut output = Output::new(0, limits);
        (self.write)(value, &mut Writer::new(&mut output, depth.clone())).ok()?;
        Some(output.head.into_vec())
    }

    /// Reads one value from the front of `rest`.
    #[inline]
    pub(crate) fn read<'de>(
        &self,
        rest: &mut &'de [u8],
        depth: Depth,
        meter: &'de Meter<'de>,
    ) -> Result<Value> {
        let used = meter.used();
        let mut reader = Reader::new(Tokens::new(rest), depth.clone(), meter);
        let value = (self.read)(&mut reader);
        if reader.tokens.raw == RawJson::NeedsExpanding {
            drop(value);
            meter.rewind(used);
            return self.read_expanded(rest, depth, meter);
        }
        *rest = reader.tokens.rest();
        value
    }

    #[cold]
    fn read_expanded(&self, rest: &mut &[u8], depth: Depth, meter: &Meter<'_>) -> Result<Value> {
        let expanded = raw_json::expand(rest, &depth, meter)?;
        let mut tokens = Tokens::new(&expanded);
        tokens.raw = RawJson::Expanded;
        (self.read)(&mut Reader::new(tokens, depth, meter))
    }
}

/// Reads a string or a binary whole. If something else comes next, it reads nothing.
#[inline]
pub(crate) fn take_blob<'de>(ty: BlobType, rest: &mut &'de [u8]) -> Option<&'de [u8]> {
    let mut tokens = Tokens::new(rest);
    let blob = match (tokens.token().ok()?, ty) {
        (Token::Text(bytes), BlobType::String) | (Token::Binary(bytes), BlobType::Vec | BlobType::Bytes) => {
            bytes
        }
        _ => return None,
    };
    *rest = tokens.rest();
    Some(blob)
}
