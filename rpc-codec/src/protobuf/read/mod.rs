//! Finds the value of each slot, and decides what an absent one means.

mod containers;
mod deserializer;

use std::marker::PhantomData;

use bumpalo::Bump;
use serde::de::{Deserialize, DeserializeSeed};

use super::mapping::{Conversion, Field, Form, Holds, Kind, Mapping, Message, Slot, Variant};
use super::scan::{Findings, Found, Occurrences, scan};
use super::wire::{Raw, take_field};
use crate::depth::Depth;
use crate::error::{CodecError, Result};
use crate::json;
use crate::meter::Meter;
use crate::value::text;

/// What the readers of one value share.
pub(crate) struct Reading<'de> {
    pub mapping: &'de Mapping,
    pub meter: &'de Meter<'de>,
    pub depth: Depth,
    /// For merged messages and converted text, which serde may borrow for as long as it does the input.
    pub arena: &'de Bump,
}

/// One value, ready for serde.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'de> {
    reading: &'de Reading<'de>,
    source: Source<'de>,
    /// Whether it is inside a `Some`.
    some: bool,
}

#[derive(Clone, Copy)]
enum Source<'de> {
    None,
    Value(&'de Kind, Raw<'de>),
    List(Occurrences<'de>),
    Map(Occurrences<'de>),
    Variant(&'de Variant, Raw<'de>),
    /// The name of a variant with no content.
    Name(&'de str),
}

/// A message that has been scanned.
pub(crate) struct Scanned<'de> {
    message: &'de Message,
    bytes: &'de [u8],
    findings: Findings,
}

/// A field that came once, or is a zero that was left out. Nearly all are.
#[derive(Clone, Copy)]
struct Plain<'de> {
    slot: &'de Slot,
    kind: &'de Kind,
    raw: Raw<'de>,
}

impl<'de> Reading<'de> {
    /// For a value that is a whole message.
    pub(crate) fn whole(&'de self, kind: &'de Kind, bytes: &'de [u8]) -> Reader<'de> {
        self.value(kind, Raw { bits: 0, bytes })
    }

    /// `None` if the slot is absent, and protobuf has no value for it.
    #[inline]
    pub(crate) fn slot(&'de self, scanned: &Scanned<'de>, index: usize) -> Result<Option<Reader<'de>>> {
        let (slot, found) = (&scanned.message.slots[index], &scanned.findings[index]);
        let source = match &slot.holds {
            _ if found.count == 0 && slot.skippable => return Ok(None),
            Holds::List(field, _) => Source::List(Occurrences::new(field, found, scanned.bytes)),
            Holds::Map(field) => Source::Map(Occurrences::new(field, found, scanned.bytes)),
            _ if found.count == 0 => return Ok(self.absent(slot)),
            Holds::One(field) if self.is_unspecified(field, found.last(scanned.bytes)) => {
                return Ok(self.absent(slot));
            }
            Holds::One(field) => Source::Value(&field.kind, self.merged(field, found, scanned.bytes)?),
            Holds::OneOf(oneof) => {
                let variant = &oneof.variants[found.variant];
                Source::Variant(variant, self.merged(&variant.field, found, scanned.bytes)?)
            }
        };
        Ok(Some(Reader { reading: self, source, some: slot.optional }))
    }

    /// As [`slot`](Self::slot), where serde has no default to offer.
    #[inline(never)]
    fn required(&'de self, scanned: &Scanned<'de>, index: usize) -> Result<Reader<'de>> {
        self.slot(scanned, index)?.ok_or_else(|| {
            let Slot { names, holds, .. } = &scanned.message.slots[index];
            let problem =
                if let Holds::OneOf(_) = holds { "no known field is set in" } else { "missing field" };
            CodecError::new(format_args!("{problem} `{}`", names[0]))
        })
    }

    #[inline]
    fn absent(&'de self, slot: &'de Slot) -> Option<Reader<'de>> {
        let source = match (&slot.holds, &slot.zero) {
            _ if slot.skippable => return None,
            _ if slot.optional => Source::None,
            (Holds::One(field), Some(zero)) => {
                Source::Value(&field.kind, Raw { bits: zero.bits, bytes: &zero.bytes })
            }
            (Holds::OneOf(oneof), _) => Source::Name(oneof.other.as_ref()?),
            _ => return None,
        };
        Some(Reader { reading: self, source, some: false })
    }

    /// An enum's zero means "not set", unless a variant has it.
    #[inline]
    fn is_unspecified(&self, field: &Field, raw: Raw<'_>) -> bool {
        let Kind::Enum(index) = field.kind else { return false };
        raw.bits == 0 && self.mapping.enums[index].iter().all(|value| value.number != 0)
    }

    #[inline]
    fn merged(&self, field: &'de Field, found: &Found, message: &'de [u8]) -> Result<Raw<'de>> {
        if found.count == 1 || !field.kind.is_message() {
            return Ok(found.last(message));
        }
        self.joined(Occurrences::new(field, found, message))
    }

    /// Merging messages is the same as reading their bytes one after another.
    #[cold]
    fn joined(&self, mut parts: Occurrences<'de>) -> Result<Raw<'de>> {
        let mut bytes = Vec::new();
        while let Some(part) = parts.next()? {
            // A part that is cut short must not be completed by the next.
            let mut rest = part.bytes;
            while !rest.is_empty() {
                take_field(&mut rest)?;
            }
            self.meter.add(2 * part.bytes.len())?;
            bytes.extend_from_slice(part.bytes);
        }
        Ok(Raw { bits: 0, bytes: self.arena.alloc_slice_copy(&bytes) })
    }

    #[inline(always)]
    fn plain(&'de self, Plain { slot, kind, raw }: Plain<'de>) -> Reader<'de> {
        Reader { some: slot.optional, ..self.value(kind, raw) }
    }

    #[inline]
    fn value(&'de self, kind: &'de Kind, raw: Raw<'de>) -> Reader<'de> {
        Reader { reading: self, source: Source::Value(kind, raw), some: false }
    }

    fn converted(&self, conversion: &Conversion, message: &[u8]) -> Result<&'de str> {
        let used = self.meter.used();
        self.meter.add(message.len().saturating_mul(conversion.expansion))?;
        let converted = (conversion.read)(message).map_err(CodecError::rejected)?;
        self.meter.rewind(used);
        self.meter.add(converted.len())?;
        Ok(self.arena.alloc_str(&converted))
    }
}

impl<'de> Scanned<'de> {
    /// It is large, so it is made where it will stay and then [`fill`](Self::fill)ed.
    #[inline]
    pub(crate) fn new(message: &'de Message, bytes: &'de [u8]) -> Self {
        Self { message, bytes, findings: Findings::new() }
    }

    /// A short cut past [`Reading::slot`], which gives the same.
    #[inline(always)]
    fn plain(&self, index: usize) -> Option<Plain<'de>> {
        let (slot, found) = (self.message.slots.get(index)?, self.findings.get(index)?);
        let Holds::One(Field { kind, .. }) = &slot.holds else { return None };
        let is_plain = found.count == 1 || (found.count == 0 && slot.implicit && slot.zero.is_some());
        if !is_plain || matches!(kind, Kind::Enum(_)) {
            return None;
        }
        Some(Plain { slot, kind, raw: found.last(self.bytes) })
    }

    pub(crate) fn fill(&mut self) -> Result<()> {
        scan(self.message, self.bytes, &mut self.findings)
    }
}

impl<'de> Reader<'de> {
    /// Reads a whole argument, reply or item.
    pub(super) fn root<T: Deserialize<'de>>(self) -> Result<T> {
        self.reading.meter.root::<T>()?;
        self.read(PhantomData)
    }

    /// The content, if it is a plain `string` or `bytes`.
    pub(crate) fn blob(mut self) -> Result<Option<&'de [u8]>> {
        self.unwrap()?;
        Ok(match self.source {
            Source::Value(Kind::Text | Kind::Bytes | Kind::ByteList, raw) if !self.some => Some(raw.bytes),
            _ => None,
        })
    }

    /// Every value reaches serde through here.
    #[inline(always)]
    fn read<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        if self.may_be_wrapped() { self.read_wrapped(seed) } else { seed.deserialize(self) }
    }

    #[inline(never)]
    fn read_wrapped<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<S::Value> {
        match self.unwrap()? {
            Some(text) => json::read_whole(seed, text, self.reading.depth.clone(), self.reading.meter),
            None => seed.deserialize(self),
        }
    }

    #[inline(always)]
    fn may_be_wrapped(&self) -> bool {
        match self.source {
            Source::Value(Kind::Message(index), _) => {
                self.reading.mapping.messages[*index].form == Form::Wrapper
            }
            Source::Value(kind, _) => matches!(kind, Kind::Json(_)),
            _ => false,
        }
    }

    /// Goes inside any wrappers. Gives the value's text if it travels as JSON.
    #[inline(never)]
    fn unwrap(&mut self) -> Result<Option<&'de str>> {
        let reading = self.reading;
        while !self.some {
            match self.source {
                Source::Value(Kind::Message(index), raw)
                    if reading.mapping.messages[*index].form == Form::Wrapper =>
                {
                    let mut scanned = Scanned::new(&reading.mapping.messages[*index], raw.bytes);
                    scanned.fill()?;
                    *self = reading.required(&scanned, 0)?;
                }
                Source::Value(Kind::Json(None), raw) => return text(raw.bytes).map(Some),
                Source::Value(Kind::Json(Some(conversion)), raw) => {
                    return reading.converted(conversion, raw.bytes).map(Some);
                }
                _ => break,
            }
        }
        Ok(None)
    }
}
