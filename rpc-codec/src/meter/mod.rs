//! Counts the memory that a value takes as it is decoded, and stops before it takes too much.
//!
//! One byte of input can stand for hundreds in memory, as `None` does in a `Vec<Option<Row>>`, so a limit on the
//! input is no limit on the value. A reader can't watch the allocator, but serde tells it the type of everything
//! that is about to be built, and the allocations follow from those types.

mod collection;

use std::any::type_name;
use std::cell::Cell;
use std::mem::needs_drop;

pub(crate) use collection::Collection;

use crate::Limits;
use crate::error::{CodecError, Result};

/// How many bytes are counted between two requests to the grant.
const STEP: usize = 32 * 1024;

/// What a struct is taken to need while serde holds it in its buffer, as for a tagged enum or `flatten`. serde builds
/// the real value from that buffer without the reader, so its size is never seen.
const UNSEEN_STRUCT: usize = 512;

/// The name under which serde_json passes a `RawValue` through serde.
pub(crate) const RAW_VALUE: &str = "$serde_json::private::RawValue";

/// Says whether the value may take this many bytes in all.
pub(crate) type Grant<'a> = &'a dyn Fn(usize) -> bool;

pub(crate) struct Meter<'a> {
    used: Cell<usize>,
    /// Past this count, the limit and the grant are looked at again.
    next_check: Cell<usize>,
    /// The bytes that the parent of the next value keeps for it, or one of the two marks below.
    slot: Cell<usize>,
    last_key: Cell<Key>,
    denied: Cell<bool>,
    pub limits: Limits,
    grant: Option<Grant<'a>>,
}

/// The next value goes into serde's buffer, as an element of a collection.
const BUFFERED_ELEMENT: usize = usize::MAX;
/// The next value goes into serde's buffer, as what may be a field of a struct.
const BUFFERED_FIELD: usize = usize::MAX - 1;

/// What the key of a map's entry turned out to be.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    /// Nothing of it has been read yet.
    Unread,
    Data,
    /// A struct with `flatten` reads itself as a map.
    FieldName,
    RawValue,
}

impl<'a> Meter<'a> {
    #[inline]
    pub(crate) fn new(limits: Limits, grant: Option<Grant<'a>>) -> Self {
        Self {
            used: Cell::new(0),
            next_check: Cell::new(STEP),
            slot: Cell::new(0),
            last_key: Cell::new(Key::Data),
            denied: Cell::new(false),
            limits,
            grant,
        }
    }

    /// Counts a whole argument, reply or item.
    #[inline]
    pub(crate) fn root<T>(&self) -> Result<()> {
        self.slot.set(size_of::<T>());
        self.add(size_of::<T>())
    }

    /// Notes that a `T` is read next, and that its parent has room for it.
    #[inline]
    pub(crate) fn expect<T>(&self) {
        if is_buffered::<T>() {
            self.slot.set(BUFFERED_FIELD);
        } else if needs_drop::<T>() || size_of::<T>() > size_of::<usize>() {
            self.slot.set(size_of::<T>());
        }
    }

    /// Counts a `T` that is larger than the room in its parent, which means that it is behind a `Box` or an `Arc`.
    #[inline]
    pub(crate) fn build<T>(&self) -> Result<()> {
        // If it is a key, the names inside it are not the entry's own.
        self.last_key.set(Key::Data);
        if size_of::<T>() > size_of::<usize>() && size_of::<T>() > self.slot.get() {
            self.slot.set(size_of::<T>());
            return self.add(allocation(size_of::<T>()));
        }
        Ok(())
    }

    /// Counts a string or bytes that become a `T`. A `T` with nothing to drop, such as a `Uuid`, keeps no copy.
    #[inline]
    pub(crate) fn bytes<T>(&self, len: usize) -> Result<()> {
        if !needs_drop::<T>() || len == 0 {
            return Ok(());
        }
        // The buffer only borrows the text, and its entry is already counted in place of the allocator's overhead.
        self.add(if is_buffered::<T>() { len } else { allocation(len) })
    }

    /// As [`bytes`](Self::bytes), for text that may be the key of an entry.
    #[inline]
    pub(crate) fn key_or_text<T>(&self, text: &str) -> Result<()> {
        if text == RAW_VALUE {
            self.last_key.set(Key::RawValue);
        }
        self.bytes::<T>(text.len())
    }

    /// Notes the name of a field or a variant, which is not kept.
    #[inline]
    pub(crate) fn identifier(&self, name: &[u8]) {
        if name == RAW_VALUE.as_bytes() {
            self.last_key.set(Key::RawValue);
        } else if self.last_key.get() == Key::Unread {
            self.last_key.set(Key::FieldName);
        }
    }

    /// Counts a null. In serde's buffer it may stand for the `None` of a large struct.
    #[inline]
    pub(crate) fn null<T>(&self) -> Result<()> {
        if is_buffered::<T>() && self.slot.get() == BUFFERED_ELEMENT {
            self.add(UNSEEN_STRUCT)
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(crate) fn add(&self, bytes: usize) -> Result<()> {
        let used = self.used.get().saturating_add(bytes);
        self.used.set(used);
        if used > self.next_check.get() { self.check() } else { Ok(()) }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.get()
    }

    /// Goes back to an earlier count, after what was built since has been dropped.
    pub(crate) fn rewind(&self, used: usize) {
        if self.refusal().is_none() {
            self.used.set(used);
        }
    }

    /// Lets a refusal stand even if a `Deserialize` impl has swallowed it or put it in other words.
    #[inline]
    pub(crate) fn verdict<T>(&self, read: Result<T>) -> Result<T> {
        if self.used.get() <= self.next_check.get() {
            return read;
        }
        match (self.refusal(), read) {
            (None, read) => read,
            (Some(refusal), Ok(_)) => Err(refusal),
            (Some(refusal), Err(error)) => Err(refusal.at_path_of(error)),
        }
    }

    #[cold]
    fn check(&self) -> Result<()> {
        let used = self.used.get();
        if self.refusal().is_none() && self.grant.is_some_and(|grant| !grant(used)) {
            self.denied.set(true);
        }
        if let Some(refusal) = self.refusal() {
            return Err(refusal);
        }
        self.next_check.set(used.saturating_add(STEP).min(self.limits.max_decoded_bytes()));
        Ok(())
    }

    #[cold]
    fn refusal(&self) -> Option<CodecError> {
        let limit = self.limits.max_decoded_bytes();
        if self.denied.get() {
            return Some(CodecError::denied());
        }
        if self.used.get() <= limit {
            return None;
        }
        let error = CodecError::past_limit(format_args!(
            "decoded, the value would take more memory than the limit of {limit} bytes"
        ));
        Some(error.with_hint(format!(
            "send it in parts, or raise `max_message_size` where it is read, since the limit is {} times that",
            Limits::EXPANSION
        )))
    }
}

/// What an allocator sets aside for this many bytes: a header, and never less than a smallest block.
#[inline]
fn allocation(bytes: usize) -> usize {
    bytes.max(16).saturating_add(16)
}

/// Whether `T` is the buffer that serde uses for tagged and untagged enums and for `flatten`. The type is private, so
/// its name is the only way to know it. The comparison is made at compile time.
#[inline]
pub(crate) fn is_buffered<T>() -> bool {
    needs_drop::<T>() && type_name::<T>().starts_with("serde_core::private::content::Content")
}

#[inline]
pub(crate) fn is_json_value<T>() -> bool {
    typeid::of::<T>() == typeid::of::<serde_json::Value>()
}
