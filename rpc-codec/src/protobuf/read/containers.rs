//! Reads the contents of lists, maps, structs, tuples and variants.

use std::marker::PhantomData;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Visitor};

use super::{Plain, Reader, Reading, Scanned, Source};
use crate::error::{CodecError, Result};
use crate::meter::Collection;
use crate::protobuf::mapping::{Form, Holds, Message, OneOf, Tagging};
use crate::protobuf::scan::Occurrences;
use crate::shape::Names;

pub(super) struct Elements<'de> {
    pub reading: &'de Reading<'de>,
    pub values: Occurrences<'de>,
    pub taken: usize,
    pub collection: Collection,
}

impl<'de> de::SeqAccess<'de> for Elements<'de> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(raw) = self.values.next()? else { return Ok(None) };
        self.collection.element::<S::Value>(self.taken, self.reading.meter)?;
        self.taken += 1;
        match self.reading.value(&self.values.field.kind, raw).read(seed) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(error.at_index(self.taken - 1)),
        }
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.values.left as usize)
    }
}

/// The elements of a tuple, or the fields of a struct in their order.
pub(super) struct Parts<'s, 'de> {
    pub reading: &'de Reading<'de>,
    pub scanned: &'s Scanned<'de>,
    pub taken: usize,
}

impl<'de> de::SeqAccess<'de> for Parts<'_, 'de> {
    type Error = CodecError;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let index = self.taken;
        self.taken += 1;
        self.reading.meter.expect::<S::Value>();
        let Some(plain) = self.scanned.plain(index) else { return self.decided(index, seed) };
        match self.reading.plain(plain).read(seed) {
            Ok(part) => Ok(Some(part)),
            Err(error) => Err(locate(error, self.scanned.message, index)),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>> {
        self.next_element_seed(PhantomData)
    }
}

impl<'de> Parts<'_, 'de> {
    #[inline(never)]
    fn decided<S: DeserializeSeed<'de>>(&self, index: usize, seed: S) -> Result<Option<S::Value>> {
        if index >= self.scanned.findings.len() {
            return Ok(None);
        }
        let part = self.reading.required(self.scanned, index)?.read(seed);
        part.map(Some).map_err(|error| locate(error, self.scanned.message, index))
    }
}

#[cold]
fn locate(error: CodecError, message: &Message, index: usize) -> CodecError {
    match message.form {
        Form::Struct => error.in_field(&message.slots[index].names[0]),
        _ => error.at_index(index),
    }
}

pub(super) struct Entries<'de> {
    pub reading: &'de Reading<'de>,
    pub entries: Occurrences<'de>,
    /// That of the last key.
    pub value: Option<Reader<'de>>,
    pub taken: usize,
    pub collection: Collection,
}

impl<'de> Entries<'de> {
    fn next_key(&mut self) -> Result<Option<Reader<'de>>> {
        let Some(raw) = self.entries.next()? else { return Ok(None) };
        let mut entry = self.reading.value(&self.entries.field.kind, raw).message()?;
        entry.fill()?;
        self.value = Some(self.reading.required(&entry, 1)?);
        self.reading.required(&entry, 0).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = CodecError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.collection.key::<K::Value>(self.reading.meter);
        let key = self.next_key().and_then(|key| key.map(|key| key.read(seed)).transpose());
        key.map_err(|error| error.at_index(self.taken))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.collection.value::<S::Value>(self.reading.meter)?;
        self.taken += 1;
        self.value.take().ok_or_else(no_key)?.read(seed).map_err(|error| error.at_index(self.taken - 1))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.entries.left as usize)
    }
}

/// The fields of a struct, with those of any enum that is tagged or flattened in it.
pub(super) struct Fields<'de> {
    reading: &'de Reading<'de>,
    pub scanned: Scanned<'de>,
    next: usize,
    /// The contents of tagged variants, whose fields follow.
    variants: Vec<Reader<'de>>,
    /// The last key, and its value.
    name: &'de str,
    value: Option<Reader<'de>>,
    /// Replaces `value` for a field that needs no decision.
    plain: Option<Plain<'de>>,
    collection: Collection,
}

impl<'de> Fields<'de> {
    #[inline]
    pub(super) fn new(reading: &'de Reading<'de>, scanned: Scanned<'de>, collection: Collection) -> Self {
        Self {
            reading,
            scanned,
            next: 0,
            variants: Vec::new(),
            name: "",
            value: None,
            plain: None,
            collection,
        }
    }

    /// Moves to the next field that has a value, and says whether there is one.
    fn advance(&mut self) -> Result<bool> {
        loop {
            let Some(slot) = self.scanned.message.slots.get(self.next) else {
                let Some(variant) = self.variants.pop() else { return Ok(false) };
                self.scanned = variant.message()?;
                self.scanned.fill()?;
                self.next = 0;
                continue;
            };
            self.name = &slot.names[0];
            self.value = self.reading.slot(&self.scanned, self.next)?;
            self.next += 1;
            if let Holds::OneOf(oneof) = &slot.holds {
                self.spread(oneof);
            }
            if self.value.is_some() {
                return Ok(true);
            }
        }
    }

    /// Turns a variant into the entries that serde expects of its tagging.
    fn spread(&mut self, oneof: &OneOf) {
        let Some(value) = &mut self.value else { return };
        match (oneof.tagging, value.source) {
            (Tagging::External, _) | (Tagging::Internal, Source::Name(_)) => {}
            (Tagging::Internal, Source::Variant(variant, raw)) => {
                self.variants.push(self.reading.value(&variant.field.kind, raw));
                *value = Reader { source: Source::Name(&variant.names[0]), some: false, ..*value };
            }
            (Tagging::Flattened, Source::Variant(variant, raw)) => {
                self.name = &variant.names[0];
                *value = self.reading.value(&variant.field.kind, raw);
            }
            _ => self.value = None,
        }
    }
}

impl<'de> de::MapAccess<'de> for Fields<'de> {
    type Error = CodecError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.plain = self.scanned.plain(self.next);
        if let Some(plain) = self.plain {
            self.name = &plain.slot.names[0];
            self.next += 1;
        } else if !self.advance()? {
            return Ok(None);
        }
        self.collection.key::<K::Value>(self.reading.meter);
        self.reading.meter.identifier(self.name.as_bytes());
        seed.deserialize(BorrowedStrDeserializer::new(self.name)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.collection.value::<S::Value>(self.reading.meter)?;
        let value = match self.plain {
            Some(plain) => self.reading.plain(plain),
            None => self.value.ok_or_else(no_key)?,
        };
        value.read(seed).map_err(|error| error.in_field(self.name))
    }
}

/// A variant with its content, as an enum or as a map of one entry.
pub(super) struct Chosen<'de> {
    pub name: Option<&'de str>,
    pub content: Option<Reader<'de>>,
}

impl<'de> Chosen<'de> {
    fn content<T>(&self, read: impl FnOnce(Reader<'de>) -> Result<T>) -> Result<T> {
        let mut content = self.content.ok_or_else(no_key)?;
        content.unwrap().and_then(|_| read(content)).map_err(|error| error.in_variant(self.name))
    }
}

impl<'de> de::EnumAccess<'de> for Chosen<'de> {
    type Error = CodecError;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((
            seed.deserialize(BorrowedStrDeserializer::<CodecError>::new(self.name.unwrap_or_default()))?,
            self,
        ))
    }
}

impl<'de> de::VariantAccess<'de> for Chosen<'de> {
    type Error = CodecError;

    fn unit_variant(self) -> Result<()> {
        self.content(|content| content.message()?.fill())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        let content = self.content.ok_or_else(no_key)?;
        content.reading.meter.expect::<S::Value>();
        content.read(seed).map_err(|error| error.in_variant(self.name))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.content(|content| content.deserialize_tuple(len, visitor))
    }

    fn struct_variant<V: Visitor<'de>>(self, names: Names, visitor: V) -> Result<V::Value> {
        self.content(|content| content.deserialize_struct("", names, visitor))
    }
}

impl<'de> de::MapAccess<'de> for Chosen<'de> {
    type Error = CodecError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.name.take().map(|name| seed.deserialize(BorrowedStrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        de::VariantAccess::newtype_variant_seed(Self { name: None, content: self.content.take() }, seed)
    }
}

#[cold]
fn no_key() -> CodecError {
    CodecError::new("the type asks for a value before its key")
}
