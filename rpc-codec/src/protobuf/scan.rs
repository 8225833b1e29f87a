//! Finds each slot's fields in a message.
//!
//! Fields come in any order, and one number may come many times: the last value wins, messages merge, and a list's
//! elements may lie apart. serde wants each value once and whole, so a message is scanned before it is read.

use smallvec::SmallVec;

use super::mapping::{DELIMITED, FIXED_32, FIXED_64, Field, Message};
use super::wire::{Raw, take_field, take_value};
use crate::error::{CodecError, Result};

/// What a message has for one slot.
#[derive(Clone, Copy, Default)]
pub(super) struct Found {
    /// The last value: its bits, where in the message it ends, and its length.
    bits: u64,
    end: u32,
    len: u32,
    /// Where in the message the first of them is.
    first: u32,
    /// How many values, packed or not.
    pub count: u32,
    /// Which field of a `oneof` came last. Those before it that are of another field don't count.
    /// It is wide so that the struct has no padding, which would make each copy wait for the stores before it.
    pub variant: usize,
}

pub(super) type Findings = SmallVec<[Found; 8]>;

/// The values of one field, in order.
#[derive(Clone, Copy)]
pub(super) struct Occurrences<'de> {
    pub field: &'de Field,
    pub left: u32,
    rest: &'de [u8],
    packed: &'de [u8],
}

/// Fills `findings`, which is empty, with an entry for each slot. `bytes` is shorter than 4 GiB.
#[inline]
pub(super) fn scan(message: &Message, bytes: &[u8], findings: &mut Findings) -> Result<()> {
    findings.extend(std::iter::repeat_n(Found::default(), message.slots.len()));
    let (findings, mut rest) = (findings.as_mut_slice(), bytes);
    while !rest.is_empty() {
        let at = (bytes.len() - rest.len()) as u32;
        let (number, wire_type, raw) = take_field(&mut rest)?;
        let Some(known) = message.find(number) else { continue };
        let values = if wire_type == known.wire_type {
            1
        } else {
            let counted = match wire_type {
                DELIMITED if known.repeated => count_packed(raw.bytes, known.wire_type),
                _ => Err(wrong_wire_type(number, wire_type, known.wire_type)),
            };
            counted.map_err(|error| error.in_field(&message.slots[known.slot].names[0]))?
        };
        let found = &mut findings[known.slot];
        if found.count == 0 || found.variant != known.variant as usize {
            *found = Found { first: at, variant: known.variant as usize, ..Found::default() };
        }
        found.bits = raw.bits;
        found.end = (bytes.len() - rest.len()) as u32;
        found.len = raw.bytes.len() as u32;
        found.count += values;
    }
    Ok(())
}

fn count_packed(bytes: &[u8], wire_type: u8) -> Result<u32> {
    let (count, whole) = match wire_type {
        FIXED_32 => (bytes.len() / 4, bytes.len().is_multiple_of(4)),
        FIXED_64 => (bytes.len() / 8, bytes.len().is_multiple_of(8)),
        _ => {
            (bytes.iter().filter(|byte| **byte < 0x80).count(), bytes.last().is_none_or(|byte| *byte < 0x80))
        }
    };
    if whole { Ok(count as u32) } else { Err(CodecError::cut_short()) }
}

#[cold]
fn wrong_wire_type(number: u32, sent: u8, expected: u8) -> CodecError {
    CodecError::new(format_args!("field {number} has the wire type {sent}, and the file gives it {expected}"))
}

impl Found {
    #[inline(always)]
    pub(super) fn last<'de>(&self, message: &'de [u8]) -> Raw<'de> {
        Raw { bits: self.bits, bytes: &message[(self.end - self.len) as usize..self.end as usize] }
    }
}

impl<'de> Occurrences<'de> {
    #[inline]
    pub(super) fn new(field: &'de Field, found: &Found, message: &'de [u8]) -> Self {
        Self { field, left: found.count, rest: &message[found.first as usize..], packed: &[] }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn next(&mut self) -> Result<Option<Raw<'de>>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        let expected = self.field.kind.wire_type();
        while self.packed.is_empty() {
            match take_field(&mut self.rest)? {
                (number, ..) if number != self.field.number => {}
                (_, wire_type, raw) if wire_type == expected => return Ok(Some(raw)),
                (_, _, raw) => self.packed = raw.bytes,
            }
        }
        take_value(&mut self.packed, expected).map(Some)
    }
}
