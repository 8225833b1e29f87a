//! Everything that the framework knows about one user type.
//!
//! This is the only code that is compiled once per user type. Each codec gets its own copy of the type's serde impls.

use std::any::{TypeId, type_name};
use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::depth::{Depth, ExtraStack};
use crate::error::{CodecError, Result};
use crate::meter::Meter;
use crate::payload::{Output, SizeHint};
use crate::positional::{self, Bincode, Postcard};
#[cfg(feature = "protobuf")]
use crate::protobuf;
use crate::shape::{self, Layout, ProbeFn};
use crate::value::{Blob, BlobType, View, expect_end, wrong_type};
use crate::{Codec, Input, LARGE, Limits, Payload, Value, json, named};

/// The probe can't see the parts inside a tagged enum or a `flatten`. A release build has stack to spare for a part of
/// this size, and a debug build is given it.
const UNSEEN_PART: usize = if cfg!(debug_assertions) { 256 * 1024 } else { 0 };

/// How to encode and decode one type, and its shape.
#[derive(Clone)]
pub struct ValueType(&'static Inner);

struct Inner {
    vtable: VTable,
    blob: Option<BlobType>,
    /// The shape in the positional codecs.
    compact: Layout,
    /// The shape in the named codec and JSON, where `is_human_readable` is true.
    readable: Layout,
    fingerprint: Option<u64>,
    size: SizeHint,
    stack: ExtraStack,
}

/// One type's serde impls, compiled for each codec.
struct VTable {
    name: &'static str,
    probe: ProbeFn,
    postcard: positional::VTable<Postcard>,
    /// `None` without the feature, so that the impls are not compiled for it.
    bincode: Option<positional::VTable<Bincode>>,
    named: named::VTable,
    #[cfg(feature = "protobuf")]
    protobuf: protobuf::VTable,
    write_json: json::WriteFn,
    read_json: json::ReadFn,
    erase: fn(&Value) -> Option<&dyn erased_serde::Serialize>,
    read_erased: fn(&mut dyn erased_serde::Deserializer<'_>) -> erased_serde::Result<Value>,
}

impl VTable {
    fn of<T: Serialize + DeserializeOwned + Send + Sync + 'static>() -> Self {
        Self {
            name: type_name::<T>(),
            probe: |probe| T::deserialize(probe.expecting::<T>()).is_ok(),
            postcard: positional::VTable::of::<T>(),
            bincode: if cfg!(feature = "bincode") { Some(positional::VTable::of::<T>()) } else { None },
            named: named::VTable::of::<T>(),
            #[cfg(feature = "protobuf")]
            protobuf: protobuf::VTable::of::<T>(),
            write_json: json::write::<T>,
            read_json: json::read::<T>,
            erase: |value| match value.view() {
                View::Blob(blob) if Some(blob.ty) == BlobType::of::<T>() => Some(value.as_blob()),
                View::Blob(_) => None,
                View::Other(any) => Some(any.downcast_ref::<T>()?),
            },
            read_erased: |deserializer| Ok(Value::decoded(T::deserialize(deserializer)?)),
        }
    }
}

impl ValueType {
    /// The entry for `T`. Its shape is probed the first time.
    pub fn of<T: Serialize + DeserializeOwned + Send + Sync + 'static>() -> Self {
        Self::cached(TypeId::of::<T>(), BlobType::of::<T>(), VTable::of::<T>())
    }

    fn cached(id: TypeId, blob: Option<BlobType>, vtable: VTable) -> Self {
        // A program has a fixed number of types, so entries are never freed.
        static TYPES: Mutex<BTreeMap<TypeId, &'static Inner>> = Mutex::new(BTreeMap::new());
        if let Some(known) = TYPES.lock().get(&id) {
            return Self(known);
        }
        // Probing runs the user's code, so it runs without the lock.
        let (compact, readable) = (Layout::probe(vtable.probe, false), Layout::probe(vtable.probe, true));
        let unseen = if readable.first_opaque.is_some() { UNSEEN_PART } else { 0 };
        let inner = Inner {
            vtable,
            stack: ExtraStack::for_part_of(compact.largest_part.max(readable.largest_part).max(unseen)),
            blob,
            fingerprint: shape::fingerprint(&compact, &readable),
            compact,
            readable,
            size: SizeHint::default(),
        };
        Self(TYPES.lock().entry(id).or_insert_with(|| Box::leak(Box::new(inner))))
    }

    /// A hash of the shape, the same in every build. `None` if the type can't travel positionally.
    pub fn fingerprint(&self) -> Option<u64> {
        self.0.fingerprint
    }

    /// Why there is no fingerprint.
    pub fn why_named(&self) -> Option<String> {
        self.why_named_at("")
    }

    /// The same, with paths that start at `root`.
    pub fn why_named_at(&self, root: &str) -> Option<String> {
        let (path, reason) = self.0.compact.first_opaque.as_ref()?;
        let path = format!("{root}{path}");
        Some(if path.is_empty() {
            (*reason).into()
        } else {
            format!("{}: {reason}", path.trim_start_matches('.'))
        })
    }

    /// The shape that the named codec and JSON see.
    pub fn readable_layout(&self) -> &'static Layout {
        &self.0.readable
    }

    /// Encodes `value`. Asked for a positional codec, it uses [`Codec::Named`] unless the value matches the shape.
    #[inline]
    pub fn encode(&self, value: &Value, codec: Codec, limits: Limits) -> Result<Payload> {
        encode_with(codec, self.0.fingerprint, &self.0.size, limits, |codec, output| {
            self.write(value.view(), codec, output, limits)
        })
    }

    /// Reads a value that takes up all of `input`.
    #[inline]
    pub fn decode(&self, codec: Codec, input: Input<'_>, limits: Limits) -> Result<Value> {
        let mut rest = input.within(limits)?;
        let meter = Meter::new(limits, None);
        if codec == Codec::Json {
            let mut rest = json::text(rest)?;
            let value = self.read_json(&mut rest, &meter)?;
            json::expect_end(rest)?;
            return Ok(value);
        }
        let value = self.read_binary(codec, &mut rest, input, &meter)?;
        expect_end(rest)?;
        Ok(value)
    }

    /// The value for a serde format that this crate doesn't have. The format has to apply its own limits.
    pub fn as_serialize<'a>(&self, value: &'a Value) -> Result<&'a dyn erased_serde::Serialize> {
        (self.0.vtable.erase)(value).ok_or_else(wrong_type)
    }

    /// Reads a value from a serde format that this crate doesn't have. The format has to bound depth and memory.
    pub fn deserialize(
        &self,
        deserializer: &mut dyn erased_serde::Deserializer<'_>,
    ) -> erased_serde::Result<Value> {
        self.with_depth(Limits::default(), |_| (self.0.vtable.read_erased)(deserializer))
    }

    /// A short cut for a stream of small strings or byte buffers in the compact codec, which skips the erased value.
    /// `None` for anything else, errors included.
    #[inline]
    pub fn decode_blob<T: 'static>(&self, codec: Codec, bytes: &[u8], limits: Limits) -> Option<T> {
        let ty = BlobType::of::<T>()?;
        if codec != Codec::Compact || bytes.len() >= LARGE.min(limits.max_bytes) {
            return None;
        }
        let mut rest = bytes;
        let part = positional::take_blob::<Postcard>(&mut rest).filter(|_| rest.is_empty())?;
        Value::from_blob(ty, part, Input::Borrowed(bytes)).ok()?.take()
    }

    /// Runs a reader or a writer with the stack that the type needs.
    #[inline(always)]
    pub(crate) fn with_depth<T>(&self, limits: Limits, job: impl FnOnce(Depth) -> T) -> T {
        let stack = self.0.stack;
        if stack.is_needed() {
            stack.run(|| job(Depth::with_stack(limits.max_depth, stack)))
        } else {
            job(Depth::new(limits.max_depth))
        }
    }

    #[inline(always)]
    pub(crate) fn write(
        &self,
        view: View<'_>,
        codec: Codec,
        output: &mut Output,
        limits: Limits,
    ) -> Result<()> {
        let Inner { vtable, compact, .. } = self.0;
        let value = match view {
            View::Blob(blob) if Some(blob.ty) != self.0.blob => return Err(wrong_type()),
            View::Blob(blob) => return self.write_blob(blob, codec, output),
            View::Other(value) => value,
        };
        self.with_depth(limits, |depth| match codec {
            Codec::Compact => vtable.postcard.write(value, compact, output, depth),
            Codec::Bincode => self.bincode()?.write(value, compact, output, depth),
            Codec::Named => vtable.named.write(value, output, depth, limits),
            Codec::Json => (vtable.write_json)(value, output, depth),
        })
    }

    /// Reads one value from the front of `rest`.
    #[inline]
    pub(crate) fn read_json<'de>(&self, rest: &mut &'de str, meter: &'de Meter<'de>) -> Result<Value> {
        meter.verdict(self.with_depth(meter.limits, |depth| (self.0.vtable.read_json)(rest, depth, meter)))
    }

    /// Reads one value from the front of `rest`, which is the unread end of `input`.
    #[inline]
    pub(crate) fn read_binary<'de>(
        &self,
        codec: Codec,
        rest: &mut &'de [u8],
        input: Input<'_>,
        meter: &'de Meter<'de>,
    ) -> Result<Value> {
        let Inner { vtable, compact, .. } = self.0;
        if let Some(ty) = self.0.blob
            && let Some(part) = self.take_blob(ty, codec, rest)
        {
            meter.add(part.len())?;
            return Value::from_blob(ty, part, input);
        }
        if codec.is_positional() && self.0.fingerprint.is_none() {
            return Err(CodecError::new("the value came in a positional codec, but its type is opaque here"));
        }
        meter.verdict(self.with_depth(meter.limits, |depth| match codec {
            Codec::Compact => vtable.postcard.read(rest, compact, depth, meter),
            Codec::Bincode => self.bincode()?.read(rest, compact, depth, meter),
            Codec::Named | Codec::Json => vtable.named.read(rest, depth, meter),
        }))
    }

    #[inline(always)]
    fn write_blob(&self, blob: Blob<'_>, codec: Codec, output: &mut Output) -> Result<()> {
        match codec {
            Codec::Compact => positional::write_blob::<Postcard>(blob, output),
            Codec::Bincode => self.bincode().and_then(|_| positional::write_blob::<Bincode>(blob, output)),
            Codec::Named => named::write_blob(blob, output),
            Codec::Json => json::write_blob(blob, output),
        }
    }

    /// Reads a string or bytes whole. Anything else is left for serde to read or to explain.
    #[inline]
    fn take_blob<'de>(&self, ty: BlobType, codec: Codec, rest: &mut &'de [u8]) -> Option<&'de [u8]> {
        match codec {
            Codec::Compact => positional::take_blob::<Postcard>(rest),
            Codec::Bincode if self.0.vtable.bincode.is_some() => positional::take_blob::<Bincode>(rest),
            Codec::Named => named::take_blob(ty, rest),
            _ => None,
        }
    }

    fn bincode(&self) -> Result<&positional::VTable<Bincode>> {
        let missing = || CodecError::new("the bincode codec needs the `bincode` feature of rpc-core");
        self.0.vtable.bincode.as_ref().ok_or_else(missing)
    }
}

#[cfg(feature = "protobuf")]
impl ValueType {
    pub(crate) fn size_hint(&self) -> &SizeHint {
        &self.0.size
    }

    pub(crate) fn blob_type(&self) -> Option<BlobType> {
        self.0.blob
    }

    pub(crate) fn write_protobuf<'m>(
        &self,
        value: &Value,
        writing: &mut protobuf::Writing<'m>,
        place: protobuf::Place<'m>,
        limits: Limits,
    ) -> Result<()> {
        match value.view() {
            View::Blob(blob) if Some(blob.ty) != self.0.blob => Err(wrong_type()),
            View::Blob(blob) if blob.ty == BlobType::String => {
                writing.write(place, value.as_str().map_or_else(|| crate::value::text(blob.bytes), Ok)?)
            }
            View::Blob(blob) => writing.write_bytes(place, blob.bytes),
            View::Other(value) => self.with_depth(limits, |depth| {
                writing.depth = depth;
                (self.0.vtable.protobuf.write)(value, writing, place)
            }),
        }
    }

    pub(crate) fn read_protobuf(&self, reader: protobuf::Reader<'_>) -> Result<Value> {
        (self.0.vtable.protobuf.read)(reader)
    }
}

/// Runs `write` in the codec that was asked for, or in the named one if a positional one isn't provably right.
#[inline]
pub(crate) fn encode_with(
    mut codec: Codec,
    fingerprint: Option<u64>,
    size: &SizeHint,
    limits: Limits,
    write: impl Fn(Codec, &mut Output) -> Result<()>,
) -> Result<Payload> {
    if codec.is_positional() && fingerprint.is_none() {
        codec = Codec::Named;
    }
    loop {
        let mut output = Output::like_the_last(size, limits);
        match write(codec, &mut output) {
            Ok(()) => {
                size.learn(output.head.len());
                return output.finish(codec);
            }
            Err(error) if error.is_off_shape() && codec.is_positional() => codec = Codec::Named,
            Err(error) => return Err(error),
        }
    }
}

impl fmt::Debug for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.vtable.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bincode_without_its_feature_is_an_error() {
        fn check<T: Serialize + DeserializeOwned + Default + Send + Sync + 'static>() {
            let vtable = VTable { bincode: None, ..VTable::of::<T>() };
            let ty = ValueType::cached(TypeId::of::<(VTable, T)>(), BlobType::of::<T>(), vtable);
            let written = ty.encode(&Value::new(T::default()), Codec::Bincode, Limits::default());
            let read = ty.decode(Codec::Bincode, Input::Borrowed(&[0]), Limits::default());
            for error in [written.unwrap_err(), read.unwrap_err()] {
                assert!(error.to_string().contains("`bincode` feature"), "{error}");
            }
        }
        check::<u8>();
        check::<String>();
    }
}
