//! Stream items, encoded one after another into one payload.
//!
//! A stream carries millions of items a second, so an item is written in place from its own type, with no box and no
//! buffer of its own.

use super::error::Result;
use super::payload::Output;
use super::value::View;
use super::{Codec, LARGE, Limits, Payload, Value, ValueType};

/// What surrounds each item.
#[derive(Clone, Copy)]
pub enum Framing {
    /// Its codec as a byte, and its length as four.
    Sized,
    /// This text before it and after it.
    Between(&'static str, &'static str),
}

/// Stream items that are sent together.
pub struct Batch {
    ty: ValueType,
    codec: Codec,
    limits: Limits,
    framing: Framing,
    output: Output,
}

impl Batch {
    /// Items that are ready together are sent together, until they pass this many bytes. With a last small item it stays
    /// under 64 KiB, the most that a kernel passes through its network stack in one piece.
    pub const FULL: usize = 60 * 1024;

    /// An empty batch. Items that can't go in `codec` go in the named one.
    pub fn new(ty: &ValueType, codec: Codec, limits: Limits, framing: Framing) -> Self {
        let codec = if codec.is_positional() && ty.fingerprint().is_none() { Codec::Named } else { codec };
        Self { ty: ty.clone(), codec, limits, framing, output: Output::new(0, limits) }
    }

    /// Whether it is time to send the batch.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.output.len() >= Self::FULL
    }

    /// Whether it holds no item.
    pub fn is_empty(&self) -> bool {
        self.output.len() == 0
    }

    /// How many bytes the items take so far.
    #[inline]
    pub fn len(&self) -> usize {
        self.output.len()
    }

    /// Adds an item. After an error, the batch holds the items before it.
    #[inline]
    pub fn push<T: Send + Sync + 'static>(&mut self, item: T) -> Result<()> {
        let view = View::of(&item);
        if !matches!(view, View::Blob(blob) if blob.bytes.len() >= LARGE) {
            let (start, body) = (self.output.head.len(), self.open(self.codec, 0));
            if self.ty.write(view, self.codec, &mut self.output, self.limits).is_ok()
                && self.output.check_room(0).is_ok()
            {
                let len = self.output.head.len() - body;
                match self.framing {
                    Framing::Sized => {
                        self.output.head[body - 4..body].copy_from_slice(&(len as u32).to_le_bytes())
                    }
                    Framing::Between(_, after) => self.output.head.extend_from_slice(after.as_bytes()),
                }
                self.output.keep();
                return Ok(());
            }
            self.output.head.truncate(start);
        }
        self.push_separately(Value::new(item))
    }

    /// The items so far. One whose `Serialize` panicked halfway is left out.
    pub fn take(&mut self) -> Payload {
        let capacity = if self.output.head.len() >= Self::FULL { Self::FULL + Self::FULL / 16 } else { 0 };
        std::mem::replace(&mut self.output, Output::new(capacity, self.limits)).into_kept(self.codec)
    }

    /// Encodes the item into a payload of its own. That is slower, but it shares a large body rather than copying it,
    /// falls back to the named codec, and gives an error its path.
    #[cold]
    fn push_separately(&mut self, item: Value) -> Result<()> {
        let payload = self.ty.encode(&item, self.codec, self.limits)?;
        self.open(payload.codec(), payload.len());
        for chunk in payload.into_chunks() {
            self.output.share(chunk);
        }
        if let Framing::Between(_, after) = self.framing {
            self.output.head.extend_from_slice(after.as_bytes());
        }
        self.output.keep();
        Ok(())
    }

    /// Writes what precedes an item, and gives where the item starts.
    #[inline]
    fn open(&mut self, codec: Codec, len: usize) -> usize {
        let [a, b, c, d] = (len as u32).to_le_bytes();
        match self.framing {
            Framing::Sized => self.output.head.extend_from_slice(&[codec.to_byte(), a, b, c, d]),
            Framing::Between(before, _) => self.output.head.extend_from_slice(before.as_bytes()),
        }
        self.output.restart_limit();
        self.output.head.len()
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use serde::{Deserialize, Serialize};

    use super::*;

    fn batch<T: Serialize + serde::de::DeserializeOwned + Send + Sync + 'static>(max_bytes: usize) -> Batch {
        Batch::new(&ValueType::of::<T>(), Codec::Compact, Limits { max_bytes, max_depth: 8 }, Framing::Sized)
    }

    #[test]
    fn the_limit_holds_for_each_item_and_an_error_keeps_those_before() {
        let mut batch = batch::<String>(3);
        for text in ["ab", "cd"] {
            batch.push(text.to_owned()).unwrap();
        }
        assert!(batch.push("efg".to_owned()).unwrap_err().over_limit());
        assert_eq!(batch.take().into_bytes(), b"\x01\x03\0\0\0\x02ab\x01\x03\0\0\0\x02cd"[..]);
        assert!(batch.is_empty());
    }

    #[test]
    fn an_item_that_differs_from_its_shape_goes_by_name_alone() {
        #[derive(Serialize, Deserialize)]
        struct Sparse {
            #[serde(skip_serializing_if = "Option::is_none")]
            a: Option<u8>,
        }
        let mut batch = batch::<Sparse>(100);
        for a in [Some(7), None, Some(8)] {
            batch.push(Sparse { a }).unwrap();
        }
        assert_eq!(
            batch.take().into_bytes(),
            b"\x01\x02\0\0\0\x01\x07\x00\x01\0\0\0\x80\x01\x02\0\0\0\x01\x08"[..]
        );
    }

    #[test]
    fn a_large_item_is_shared_and_not_copied() {
        let (mut batch, large) = (batch::<Bytes>(1 << 20), Bytes::from(vec![1; Batch::FULL]));
        batch.push(large.clone()).unwrap();
        assert!(batch.is_full());
        assert!(batch.take().into_chunks().any(|chunk| chunk.as_ptr() == large.as_ptr()));
    }
}
