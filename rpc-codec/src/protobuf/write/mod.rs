//! Puts values into fields, and keeps track of the messages that are open.

mod containers;
mod serializer;

use serde::{Serialize, Serializer};
use serializer::Writer;
use smallvec::SmallVec;

use super::mapping::{Conversion, DELIMITED, FIXED_32, FIXED_64, Field, Form, Holds, Kind, Mapping, Slot};
use crate::depth::Depth;
use crate::error::{CodecError, Result};
use crate::payload::Output;
use crate::positional::varint;
use crate::{Limits, json};

/// What the writers of one message share.
pub(crate) struct Writing<'m> {
    mapping: &'m Mapping,
    pub output: Output,
    pub depth: Depth,
    limits: Limits,
    /// Where the content of each open field begins. Its length is filled in when it closes.
    open: SmallVec<[usize; 8]>,
    /// The last value that was written to [`Place::Name`].
    name: String,
}

/// Where the next value goes.
#[derive(Clone, Copy)]
pub(crate) enum Place<'m> {
    Value(&'m Field, Mode),
    /// An `Option` that is yet to say whether it is `Some`.
    Optional(&'m Slot),
    /// A list, a map or a `oneof`.
    Several(&'m Holds),
    /// One element of `bytes`.
    Byte,
    /// A struct's key or a variant's tag, which the file turns into a number.
    Name,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(usize)] // A one-byte field makes every move of a `Place` piecewise and several times slower.
pub(crate) enum Mode {
    Tagged,
    /// The same, but a zero is left out.
    Implicit,
    /// With no tag or length, as a packed element or the outermost message is.
    Bare,
}

impl<'m> Place<'m> {
    /// For a value that is a whole message.
    pub(crate) fn whole(field: &'m Field) -> Self {
        Self::Value(field, Mode::Bare)
    }

    #[inline]
    pub(crate) fn of(slot: &'m Slot) -> Self {
        if slot.optional { Self::Optional(slot) } else { Self::inside(slot) }
    }

    #[inline]
    fn inside(slot: &'m Slot) -> Self {
        match &slot.holds {
            Holds::One(field) => {
                Self::Value(field, if slot.implicit { Mode::Implicit } else { Mode::Tagged })
            }
            several => Self::Several(several),
        }
    }
}

impl<'m> Writing<'m> {
    /// The limit on size is `output`'s to apply.
    pub(crate) fn new(mapping: &'m Mapping, output: Output, limits: Limits) -> Self {
        let depth = Depth::new(limits.max_depth);
        Self { mapping, output, depth, limits, open: SmallVec::new(), name: String::new() }
    }

    /// Writes one value, and closes whatever fields it opens.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write<T: Serialize + ?Sized>(&mut self, place: Place<'m>, value: &T) -> Result<()> {
        match place {
            // A number opens no field. Its size is known at compile time, so no larger type gets this second copy of its impl.
            Place::Value(Field { kind: Kind::Bool | Kind::Integer(_) | Kind::F32 | Kind::F64, .. }, _)
                if size_of_val(value) <= 8 =>
            {
                value.serialize(Writer { writing: self, place })
            }
            _ => self.write_any(place, value),
        }
    }

    #[inline(never)]
    fn write_any<T: Serialize + ?Sized>(&mut self, mut place: Place<'m>, value: &T) -> Result<()> {
        let open = self.open.len();
        if let Place::Value(Field { kind: Kind::Message(_), .. }, _) = place {
            place = self.open_wrappers(place);
        }
        if let Place::Value(field @ Field { kind: Kind::Json(conversion), .. }, mode) = place {
            let mut text = Output::new(0, self.limits);
            json::write_value(value, &mut text, self.depth.clone())?;
            self.put_converted(field, mode, *conversion, json::text(&text.head)?)?;
        } else if let Ok(bytes) = castaway::cast!(value, &Vec<u8>) {
            Writer { writing: self, place }.serialize_bytes(bytes)?;
        } else {
            value.serialize(Writer { writing: self, place })?;
        }
        if self.open.len() > open {
            self.close_to(open);
        }
        Ok(())
    }

    pub(crate) fn write_bytes(&mut self, place: Place<'m>, bytes: &[u8]) -> Result<()> {
        let (open, place) = (self.open.len(), self.open_wrappers(place));
        Writer { writing: self, place }.serialize_bytes(bytes)?;
        self.close_to(open);
        Ok(())
    }

    #[inline]
    fn open_wrappers(&mut self, mut place: Place<'m>) -> Place<'m> {
        while let Place::Value(field @ Field { kind: Kind::Message(index), .. }, mode) = place
            && let message = &self.mapping.messages[*index]
            && message.form == Form::Wrapper
        {
            self.open(field, mode);
            place = Place::of(&message.slots[0]);
        }
        place
    }

    /// Begins a field whose length is not known yet. One byte is kept for that, which is nearly always enough.
    #[inline]
    fn open(&mut self, field: &Field, mode: Mode) {
        if mode != Mode::Bare {
            self.put_tag(field, DELIMITED);
            self.output.head.push(0);
            self.open.push(self.output.head.len());
        }
    }

    /// Closes fields until this many are open.
    fn close_to(&mut self, open: usize) {
        let bytes = &mut self.output.head;
        while self.open.len() > open
            && let Some(start) = self.open.pop()
        {
            let end = bytes.len();
            if let Ok(len @ ..0x80) = u8::try_from(end - start) {
                bytes[start - 1] = len;
                continue;
            }
            varint::put((end - start) as u64, bytes);
            let (mut length, width) = ([0; 10], bytes.len() - end);
            length[..width].copy_from_slice(&bytes[end..]);
            bytes.pop();
            bytes.copy_within(start..end, start + width - 1);
            bytes[start - 1..][..width].copy_from_slice(&length[..width]);
        }
    }

    #[inline(always)]
    fn put_tag(&mut self, field: &Field, wire_type: u8) {
        varint::put(u64::from(field.number) << 3 | u64::from(wire_type), &mut self.output.head);
    }

    #[inline(always)]
    fn put_bits(&mut self, field: &Field, mode: Mode, bits: u64) {
        let wire_type = field.kind.wire_type();
        match mode {
            Mode::Implicit if bits == 0 => return,
            Mode::Bare => {}
            _ => self.put_tag(field, wire_type),
        }
        match wire_type {
            FIXED_32 => self.output.head.extend_from_slice(&(bits as u32).to_le_bytes()),
            FIXED_64 => self.output.head.extend_from_slice(&bits.to_le_bytes()),
            _ => varint::put(bits, &mut self.output.head),
        }
    }

    #[inline]
    fn put_bytes(&mut self, field: &Field, mode: Mode, bytes: &[u8]) -> Result<()> {
        match mode {
            Mode::Implicit if bytes.is_empty() => return Ok(()),
            Mode::Bare => {}
            _ => {
                self.put_tag(field, DELIMITED);
                varint::put(bytes.len() as u64, &mut self.output.head);
            }
        }
        self.output.extend(bytes)
    }

    fn put_converted(
        &mut self,
        field: &Field,
        mode: Mode,
        conversion: Option<&Conversion>,
        text: &str,
    ) -> Result<()> {
        let Some(conversion) = conversion else { return self.put_bytes(field, mode, text.as_bytes()) };
        self.put_bytes(field, mode, &(conversion.write)(text).map_err(CodecError::rejected)?)
    }
}

/// The type's `Serialize` impl gives something other than its `Deserialize` impl asks for.
#[cold]
fn unexpected(given: &str) -> CodecError {
    CodecError::new(format_args!("the type writes {given}, which its field cannot hold"))
}
