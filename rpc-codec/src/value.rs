//! One argument, reply or stream item, with its type erased.

use std::any::{Any, TypeId};
use std::fmt;

use bytes::Bytes;
use serde::ser::{Error as _, Serialize, Serializer};
use smallvec::SmallVec;

use super::error::{CodecError, Result};
use super::{Input, LARGE};

/// The arguments of one call.
pub type Values = SmallVec<[Value; 2]>;

/// An owned value of any type. A request holds these, since its codec is known only once a node is picked.
pub struct Value(Repr);

enum Repr {
    String(String),
    Vec(Vec<u8>),
    /// A `Bytes`, or a large `String` or `Vec<u8>` that payloads can share.
    Shared(BlobType, Bytes),
    Other(Box<dyn Any + Send + Sync>),
}

/// The types that are copied or shared whole, without serde.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)] // A one-byte field makes every move of a `Value` piecewise and several times slower.
pub(crate) enum BlobType {
    String,
    Vec,
    Bytes,
}

/// What an encoder sees of a [`Value`].
#[derive(Clone, Copy)]
pub(crate) enum View<'a> {
    Blob(Blob<'a>),
    Other(&'a dyn Any),
}

#[derive(Clone, Copy)]
pub(crate) struct Blob<'a> {
    pub ty: BlobType,
    pub bytes: &'a [u8],
    pub shared: Option<&'a Bytes>,
}

impl Value {
    /// Erases a value's type. A large `String` or `Vec<u8>` is kept so that sending it copies nothing.
    #[inline]
    pub fn new<T: Send + Sync + 'static>(value: T) -> Self {
        Self::decoded(value).shareable()
    }

    /// The value, if it has this type.
    #[inline(always)]
    pub fn take<T: 'static>(self) -> Option<T> {
        match self.0 {
            Repr::Other(boxed) => boxed.downcast().ok().map(|boxed| *boxed),
            blob => {
                let mut slot = None::<T>;
                blob.move_into(&mut slot);
                slot
            }
        }
    }

    /// The value, if it has this type and that is not a `String`, a `Vec<u8>` or a `Bytes`.
    pub fn get<T: 'static>(&self) -> Option<&T> {
        match &self.0 {
            Repr::Other(boxed) => boxed.downcast_ref(),
            _ => None,
        }
    }

    /// Like [`Value::new`], for a value that will be taken rather than sent.
    #[inline]
    pub(crate) fn decoded<T: Send + Sync + 'static>(value: T) -> Self {
        let mut slot = Some(value);
        Self(match (Repr::blob_from(&mut slot), slot) {
            (Some(blob), _) => blob,
            (None, Some(value)) => Repr::Other(Box::new(value)),
            (None, None) => unreachable!("only a blob is taken out of the slot"),
        })
    }

    #[inline]
    fn shareable(self) -> Self {
        Self(match self.0 {
            Repr::String(text) if text.len() >= LARGE => Repr::Shared(BlobType::String, text.into()),
            Repr::Vec(bytes) if bytes.len() >= LARGE => Repr::Shared(BlobType::Vec, bytes.into()),
            other => other,
        })
    }

    /// Makes a value from `part`, which lies within `input`.
    #[inline(always)]
    pub(crate) fn from_blob(ty: BlobType, part: &[u8], input: Input<'_>) -> Result<Self> {
        Ok(Self(match ty {
            BlobType::String => Repr::String(text(part)?.to_owned()),
            BlobType::Vec => Repr::Vec(part.to_vec()),
            BlobType::Bytes => Repr::Shared(ty, input.keep(part)),
        }))
    }

    /// For a value whose [`view`](Self::view) is a blob.
    pub(crate) fn as_blob(&self) -> &dyn erased_serde::Serialize {
        &self.0
    }

    /// The text of a `String` that is not shared, and so needs no second check. Protobuf writes it faster than
    /// it does [`as_blob`](Self::as_blob).
    #[cfg(feature = "protobuf")]
    #[inline]
    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Repr::String(text) = &self.0 { Some(text) } else { None }
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        View::Blob(match &self.0 {
            Repr::String(text) => Blob { ty: BlobType::String, bytes: text.as_bytes(), shared: None },
            Repr::Vec(bytes) => Blob { ty: BlobType::Vec, bytes, shared: None },
            Repr::Shared(ty, bytes) => Blob { ty: *ty, bytes, shared: Some(bytes) },
            Repr::Other(boxed) => return View::Other(&**boxed),
        })
    }
}

impl<'a> View<'a> {
    /// Looks at a value that has not been erased. For a known `T` the tests below compile to nothing.
    #[inline]
    pub(crate) fn of<T: 'static>(value: &'a T) -> Self {
        let any: &dyn Any = value;
        let bytes = (any.downcast_ref().map(String::as_bytes))
            .or_else(|| any.downcast_ref().map(Vec::<u8>::as_slice))
            .or_else(|| any.downcast_ref::<Bytes>().map(|bytes| &bytes[..]));
        match BlobType::of::<T>().zip(bytes) {
            Some((ty, bytes)) => Self::Blob(Blob { ty, bytes, shared: None }),
            None => Self::Other(any),
        }
    }
}

impl BlobType {
    #[inline]
    pub(crate) fn of<T: 'static>() -> Option<Self> {
        match TypeId::of::<T>() {
            id if id == TypeId::of::<String>() => Some(Self::String),
            id if id == TypeId::of::<Vec<u8>>() => Some(Self::Vec),
            id if id == TypeId::of::<Bytes>() => Some(Self::Bytes),
            _ => None,
        }
    }
}

impl Repr {
    /// Empties `slot` if it is an `Option` of a blob type.
    #[inline(always)]
    fn blob_from(slot: &mut dyn Any) -> Option<Self> {
        if let Some(slot) = slot.downcast_mut::<Option<String>>() {
            slot.take().map(Self::String)
        } else if let Some(slot) = slot.downcast_mut::<Option<Vec<u8>>>() {
            slot.take().map(Self::Vec)
        } else {
            Some(Self::Shared(BlobType::Bytes, slot.downcast_mut::<Option<Bytes>>()?.take()?))
        }
    }

    /// Fills `slot` if it is an `Option` of this blob's type.
    #[inline(always)]
    fn move_into(self, slot: &mut dyn Any) {
        #[inline(always)]
        fn fill<T: 'static>(slot: &mut dyn Any, value: Option<T>) {
            if let Some(slot) = slot.downcast_mut() {
                *slot = value;
            }
        }
        match self {
            Self::String(text) => fill(slot, Some(text)),
            Self::Vec(bytes) => fill(slot, Some(bytes)),
            Self::Shared(BlobType::String, bytes) => fill(slot, String::from_utf8(bytes.into()).ok()),
            Self::Shared(BlobType::Vec, bytes) => fill(slot, Some(Vec::from(bytes))),
            Self::Shared(BlobType::Bytes, bytes) => fill(slot, Some(bytes)),
            Self::Other(_) => {}
        }
    }
}

/// Writes a blob as the type that it was made from would.
impl Serialize for Repr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::String(text) => text.serialize(serializer),
            Self::Vec(bytes) => bytes.serialize(serializer),
            Self::Shared(BlobType::String, bytes) => {
                text(bytes).map_err(S::Error::custom)?.serialize(serializer)
            }
            Self::Shared(BlobType::Vec, bytes) => bytes[..].serialize(serializer),
            Self::Shared(BlobType::Bytes, bytes) => bytes.serialize(serializer),
            Self::Other(_) => Err(S::Error::custom(wrong_type())),
        }
    }
}

#[inline]
pub(crate) fn downcast<T: 'static>(value: &dyn Any) -> Result<&T> {
    value.downcast_ref().ok_or_else(wrong_type)
}

#[cold]
pub(crate) fn wrong_type() -> CodecError {
    CodecError::new("the value is not of the type that the method declares")
}

#[inline]
pub(crate) fn expect_end(rest: &[u8]) -> Result<()> {
    if rest.is_empty() { Ok(()) } else { Err(CodecError::left_over(rest.len(), "bytes")) }
}

#[inline]
pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    smoothutf8::from_utf8(bytes).ok_or_else(|| CodecError::new("a string is not valid UTF-8"))
}

/// Shows no content: arguments may be secrets.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Value(..)")
    }
}
