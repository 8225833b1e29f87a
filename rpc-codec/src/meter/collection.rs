//! Follows the growth of one sequence or map, as the standard library's collections grow.

use std::any::type_name;
use std::mem::needs_drop;

use super::{
    BUFFERED_ELEMENT, BUFFERED_FIELD, Key, Meter, RAW_VALUE, UNSEEN_STRUCT, allocation, is_buffered,
    is_json_value,
};
use crate::error::{CodecError, Result};

/// The most that serde's impls allocate on the word of a length. From there they grow by doubling.
const MAX_PREALLOCATION: usize = 1024 * 1024;
/// A buffered map with more entries than this is taken for a collection rather than a struct.
const MAX_FIELDS: usize = 64;

pub(crate) struct Collection {
    storage: Storage,
    /// The length that the collection is told in advance, or 0.
    announced: usize,
    /// How many elements fit in `counted`.
    capacity: usize,
    counted: usize,
    /// In a map: the entries so far, and the `size_of` of the last key.
    entries: usize,
    key_size: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Storage {
    /// Nothing on the heap: a struct, a tuple, or a visitor that keeps no elements.
    Inline,
    /// A `Vec`, or a type of which nothing is known.
    Array,
    HashTable,
    BTree,
    /// An object in a `serde_json::Value`, which is a B-tree.
    JsonObject,
    LinkedList,
}

impl Collection {
    /// For a tuple or a struct.
    pub(crate) const INLINE: Self = Self {
        storage: Storage::Inline,
        announced: 0,
        capacity: usize::MAX,
        counted: 0,
        entries: 0,
        key_size: 0,
    };

    /// For a sequence that becomes a `C`. `announced` is 0 if the format has no lengths.
    #[inline]
    pub(crate) fn sequence<C>(announced: usize) -> Self {
        // serde_json ignores the length.
        if is_json_value::<C>() {
            Self::new(Storage::Array, 0)
        } else {
            Self::new(Storage::of::<C>(), announced)
        }
    }

    /// For a map that becomes a `C`.
    #[inline]
    pub(crate) fn map<C>(announced: usize, meter: &Meter<'_>) -> Result<Self> {
        let mut map = Self::new(Storage::of::<C>(), announced);
        if is_buffered::<C>() && meter.slot.get() >= BUFFERED_FIELD {
            map.counted = UNSEEN_STRUCT;
            meter.add(UNSEEN_STRUCT)?;
        }
        Ok(map)
    }

    #[inline]
    fn new(storage: Storage, announced: usize) -> Self {
        if storage == Storage::Inline {
            Self::INLINE
        } else {
            Self { storage, announced, capacity: 0, ..Self::INLINE }
        }
    }

    #[inline]
    pub(crate) fn is_json_object(&self) -> bool {
        self.storage == Storage::JsonObject
    }

    /// Call this before a sequence's element is read.
    #[inline]
    pub(crate) fn element<T>(&mut self, index: usize, meter: &Meter<'_>) -> Result<()> {
        if is_buffered::<T>() {
            meter.slot.set(BUFFERED_ELEMENT);
        } else {
            meter.expect::<T>();
        }
        if index >= self.capacity { self.grow(index + 1, size_of::<T>(), meter) } else { Ok(()) }
    }

    /// Call this before a map's key is read.
    #[inline]
    pub(crate) fn key<K>(&mut self, meter: &Meter<'_>) {
        self.key_size = size_of::<K>();
        meter.last_key.set(Key::Unread);
        meter.expect::<K>();
    }

    /// Call this between a map's key and its value. It says whether the entry is a field that the type declares.
    #[inline]
    pub(crate) fn value<V>(&mut self, meter: &Meter<'_>) -> Result<bool> {
        meter.expect::<V>();
        let key = meter.last_key.replace(Key::Data);
        if key == Key::RawValue && (is_buffered::<V>() || self.is_json_object()) {
            return Err(reserved_key());
        }
        if key == Key::FieldName && !is_buffered::<V>() {
            return Ok(typeid::of::<V>() != typeid::of::<serde::de::IgnoredAny>());
        }
        // With serde_json's `arbitrary_precision`, a number reaches a `Value` as a map of one entry.
        if self.is_json_object() && !is_json_value::<V>() {
            return Ok(false);
        }
        self.entries += 1;
        if is_buffered::<V>() && self.entries > MAX_FIELDS {
            meter.slot.set(BUFFERED_ELEMENT);
        }
        if self.entries > self.capacity {
            // A key that serde buffers takes as much as a value, whatever type it was first read as.
            let key_size = if is_buffered::<V>() { size_of::<V>() } else { self.key_size };
            self.grow(self.entries, key_size + size_of::<V>(), meter)?;
        }
        Ok(false)
    }

    /// Counts the memory that the collection holds once it has room for `len` elements, or for all that were announced.
    #[inline]
    fn grow(&mut self, len: usize, element_size: usize, meter: &Meter<'_>) -> Result<()> {
        let (capacity, bytes) = self.storage.footprint(len, self.announced, element_size);
        let more = bytes.saturating_sub(self.counted);
        self.capacity = capacity;
        self.counted += more;
        meter.add(more)
    }
}

impl Storage {
    /// The comparisons are made at compile time.
    #[inline]
    fn of<C>() -> Self {
        let name = type_name::<C>();
        if !needs_drop::<C>() {
            Self::Inline
        } else if is_json_value::<C>() || name.starts_with("serde_json::map::Map") {
            Self::JsonObject
        } else if name.starts_with("alloc::collections::btree") {
            Self::BTree
        } else if name.starts_with("alloc::collections::linked_list") {
            Self::LinkedList
        } else if name.starts_with("std::collections::hash")
            || name.starts_with("hashbrown")
            || name.starts_with("indexmap")
        {
            Self::HashTable
        } else {
            Self::Array
        }
    }

    /// How many elements fit, and in how many bytes.
    fn footprint(self, len: usize, announced: usize, size: usize) -> (usize, usize) {
        let len = len.max(announced);
        match self {
            Self::Inline => (usize::MAX, 0),
            Self::Array => {
                let capacity = array_capacity(len, announced, size);
                (capacity, allocation(capacity.saturating_mul(size)))
            }
            Self::HashTable => {
                // A power of two of buckets, at most seven eighths full, with a control byte each.
                let buckets = (len + len.div_ceil(7)).next_power_of_two().max(4);
                (buckets - buckets.div_ceil(8), allocation(buckets.saturating_mul(size + 1)) + 16)
            }
            Self::BTree | Self::JsonObject => {
                // A node has room for 11 elements. Filled in order, it is left with 6, and one moves to its parent.
                let nodes = if len <= 11 { 1 } else { len.div_ceil(6) };
                ((nodes * 6).max(11), nodes.saturating_mul(allocation(11 * size + 16)))
            }
            Self::LinkedList => (len, len.saturating_mul(allocation(size + 16))),
        }
    }
}

fn array_capacity(len: usize, announced: usize, size: usize) -> usize {
    if announced == len && len.saturating_mul(size) <= MAX_PREALLOCATION {
        return len;
    }
    let first = match announced {
        0 if size <= 1024 => 4,
        0 => 1,
        _ => announced.min(MAX_PREALLOCATION / size.max(1)).max(1),
    };
    first.saturating_mul(len.div_ceil(first).next_power_of_two())
}

/// serde_json would take the entry's text for JSON and parse it, which changes the value and evades every limit.
#[cold]
fn reserved_key() -> CodecError {
    CodecError::new(format_args!("the key `{RAW_VALUE}` is reserved by serde_json"))
}
