//! Writes the contents of lists, tuples, maps and structs.

use serde::ser::{self, Serialize};

use super::serializer::unknown_variant;
use super::{Mode, Place, Writing, unexpected};
use crate::error::{CodecError, Result, within};
use crate::protobuf::mapping::{Field, Form, Holds, Kind, Message, OneOf, Slot, Tagging};

/// A sequence or a tuple.
pub(crate) struct Elements<'w, 'm> {
    writing: &'w mut Writing<'m>,
    /// Where each element goes, unless it has a slot of its own.
    place: Place<'m>,
    slots: Option<&'m [Slot]>,
    /// A field to open at the first element, so that an empty list leaves nothing.
    unopened: Option<&'m Field>,
    written: usize,
}

impl<'w, 'm> Elements<'w, 'm> {
    pub(super) fn new(writing: &'w mut Writing<'m>, place: Place<'m>) -> Result<Self> {
        writing.depth.enter()?;
        let mut elements = Self { writing, place: Place::Byte, slots: None, unopened: None, written: 0 };
        match place {
            Place::Several(Holds::List(field, false)) => elements.place = Place::Value(field, Mode::Tagged),
            Place::Several(Holds::List(field, true)) => {
                elements.place = Place::Value(field, Mode::Bare);
                elements.unopened = Some(field);
            }
            Place::Value(field @ Field { kind: Kind::Bytes | Kind::ByteList, .. }, mode) => match mode {
                Mode::Implicit => elements.unopened = Some(field),
                _ => elements.writing.open(field, mode),
            },
            Place::Value(field, mode) => {
                elements.slots = Some(&elements.writing.open_message(field, mode, Form::Tuple)?.slots);
            }
            _ => return Err(unexpected("a sequence")),
        }
        Ok(elements)
    }

    #[inline]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        if let Some(field) = self.unopened.take() {
            self.writing.open(field, Mode::Tagged);
        }
        let place = match self.slots {
            Some(slots) => Place::of(slots.get(self.written).ok_or_else(|| unexpected("a longer tuple"))?),
            None => self.place,
        };
        self.writing.write(place, value).map_err(|error| error.at_index(self.written))?;
        self.written += 1;
        self.writing.output.check_room(0)
    }

    #[inline]
    fn close(self) -> Result<()> {
        self.writing.depth.leave(1);
        Ok(())
    }
}

/// A struct, or a map, which is also how a struct with `flatten` writes itself.
pub(crate) struct Members<'w, 'm> {
    writing: &'w mut Writing<'m>,
    /// The field of a map's entries.
    entries: Option<&'m Field>,
    /// The struct, the innermost tagged variant, or a map's entry.
    level: Level<'m>,
    /// The messages around a tagged variant.
    outer: Vec<Level<'m>>,
    written: usize,
    /// How many required slots have been written.
    required: usize,
    /// The first key that no slot has.
    unread: Option<Box<str>>,
}

#[derive(Clone, Copy)]
struct Level<'m> {
    message: &'m Message,
    /// How many fields are open while it is being written.
    open: usize,
}

/// What the value of a struct's key is.
enum Member<'m> {
    Slot(&'m Slot),
    /// The content of a flattened variant.
    Variant(&'m Field),
    Tag(&'m OneOf),
    /// A field that the type writes and does not read.
    Unread,
}

impl<'m> Writing<'m> {
    #[inline]
    fn open_message(&mut self, field: &Field, mode: Mode, form: Form) -> Result<&'m Message> {
        match field.kind {
            Kind::Message(index) if self.mapping.messages[index].form == form => {
                self.open(field, mode);
                Ok(&self.mapping.messages[index])
            }
            _ => Err(unexpected("a struct, a map or a sequence")),
        }
    }
}

impl<'w, 'm> Members<'w, 'm> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(writing: &'w mut Writing<'m>, place: Place<'m>) -> Result<Self> {
        writing.depth.enter()?;
        let (entries, message) = match place {
            Place::Value(field, mode) => (None, writing.open_message(field, mode, Form::Struct)?),
            Place::Several(Holds::Map(field @ Field { kind: Kind::Message(entry), .. })) => {
                (Some(field), &writing.mapping.messages[*entry])
            }
            _ => return Err(unexpected("a struct or a map")),
        };
        let level = Level { message, open: writing.open.len() };
        Ok(Self { writing, entries, level, outer: Vec::new(), written: 0, required: 0, unread: None })
    }

    /// Fields nearly always come in the order of the slots.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next_slot(&mut self, name: &str) -> Option<&'m Slot> {
        self.written += 1;
        let slot = self.level.message.slots.get(self.written - 1)?;
        (slot.names[0] == name && !matches!(slot.holds, Holds::OneOf(_))).then_some(slot)
    }

    /// A tagged variant's fields come together, so the first key that belongs further out closes it.
    fn search(&mut self, name: &str) -> Member<'m> {
        for depth in (0..=self.outer.len()).rev() {
            let level = self.outer.get(depth).copied().unwrap_or(self.level);
            if let Some(member) = level.message.slots.iter().find_map(|slot| member_of(slot, name)) {
                self.writing.close_to(level.open);
                self.outer.truncate(depth);
                self.level = level;
                return member;
            }
        }
        Member::Unread
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn member<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
        let written = match self.next_slot(name) {
            Some(slot) => self.slot(slot, value),
            None => self.member_out_of_order(name, value),
        };
        within(written, name)
    }

    #[inline(never)]
    fn member_out_of_order<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
        match self.search(name) {
            Member::Slot(slot) => self.slot(slot, value),
            Member::Variant(field) => self.writing.write(Place::Value(field, Mode::Tagged), value),
            Member::Tag(oneof) => {
                self.writing.write(Place::Name, value)?;
                self.open_variant(oneof)
            }
            Member::Unread => {
                self.unread.get_or_insert_with(|| name.into());
                Ok(())
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn slot<T: Serialize + ?Sized>(&mut self, slot: &'m Slot, value: &T) -> Result<()> {
        let before = self.writing.output.head.len();
        self.required += usize::from(slot.required);
        self.writing.write(Place::of(slot), value)?;
        if slot.skippable && self.writing.output.head.len() == before {
            return Err(CodecError::new(
                "protobuf writes nothing for this value, so a reader would take the field's default",
            ));
        }
        Ok(())
    }

    /// A key that no slot has is left out, as a reader by name would ignore it. But it may be a required field's other
    /// name, and protobuf's zero would then hide the loss.
    #[inline]
    fn close(self) -> Result<()> {
        self.writing.depth.leave(1);
        let Some(name) = self.unread else { return Ok(()) };
        let slots = &self.outer.first().unwrap_or(&self.level).message.slots;
        if self.required < slots.iter().filter(|slot| slot.required).count() {
            let problem = "which it does not read, and leaves out a field that it requires";
            return Err(CodecError::new(format_args!("the type writes `{name}`, {problem}")));
        }
        Ok(())
    }

    fn open_variant(&mut self, oneof: &'m OneOf) -> Result<()> {
        let variant = oneof.variant(&self.writing.name).ok_or_else(|| unknown_variant(&self.writing.name))?;
        let Kind::Message(index) = variant.field.kind else { return Err(unexpected("a tagged variant")) };
        self.writing.open(&variant.field, Mode::Tagged);
        self.outer.push(self.level);
        self.level = Level { message: &self.writing.mapping.messages[index], open: self.writing.open.len() };
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
        if self.entries.is_some() {
            return Err(unexpected("a struct"));
        }
        self.member(name, value)
    }
}

fn member_of<'m>(slot: &'m Slot, name: &str) -> Option<Member<'m>> {
    let is_named = slot.names.iter().any(|known| known == name);
    match &slot.holds {
        Holds::OneOf(oneof) if oneof.tagging == Tagging::Flattened => {
            Some(Member::Variant(&oneof.variant(name)?.field))
        }
        Holds::OneOf(oneof) if oneof.tagging == Tagging::Internal => is_named.then_some(Member::Tag(oneof)),
        _ => is_named.then_some(Member::Slot(slot)),
    }
}

impl ser::SerializeMap for Members<'_, '_> {
    type Ok = ();
    type Error = CodecError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        let place = match self.entries {
            Some(entries) => {
                self.writing.open(entries, Mode::Tagged);
                Place::of(&self.level.message.slots[0])
            }
            None => Place::Name,
        };
        self.writing.write(place, key).map_err(|error| error.at_index(self.written))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        if self.entries.is_none() {
            let name = self.writing.name.clone();
            return self.member(&name, value);
        }
        let place = Place::of(&self.level.message.slots[1]);
        self.writing.write(place, value).map_err(|error| error.at_index(self.written))?;
        self.written += 1;
        self.writing.close_to(self.level.open);
        self.writing.output.check_room(0)
    }

    fn end(self) -> Result<()> {
        self.close()
    }
}

macro_rules! containers {
    ($($container:ident: $name:ident::$method:ident($($key:ident)?) => $target:ident;)*) => {$(
        impl ser::$name for $container<'_, '_> {
            type Ok = ();
            type Error = CodecError;

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Result<()> {
                self.$target($($key,)? value)
            }

            #[inline]
            fn end(self) -> Result<()> {
                self.close()
            }
        }
    )*};
}

containers! {
    Elements: SerializeSeq::serialize_element() => element;
    Elements: SerializeTuple::serialize_element() => element;
    Elements: SerializeTupleStruct::serialize_field() => element;
    Elements: SerializeTupleVariant::serialize_field() => element;
    Members: SerializeStruct::serialize_field(name) => field;
    Members: SerializeStructVariant::serialize_field(name) => field;
}
