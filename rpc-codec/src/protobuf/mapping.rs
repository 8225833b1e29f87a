//! Where each part of a Rust type goes in a protobuf message.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The messages and enums of some types. A [`Kind`] refers to them by position, so types may be recursive.
#[derive(Debug, Default)]
pub struct Mapping {
    /// One entry for each pair of a Rust type and a message.
    pub messages: Vec<Message>,
    /// The values of each enum.
    pub enums: Vec<Vec<EnumValue>>,
}

/// One Rust type as one message.
#[derive(Debug)]
pub struct Message {
    pub(super) form: Form,
    pub(super) slots: Vec<Slot>,
    /// Sorted by number.
    numbers: Vec<Numbered>,
    /// Whether every slot has a value even when its fields are absent.
    is_total: bool,
    /// The address of a struct's list of fields that has been found to be the slots' names, in order.
    same_order: AtomicUsize,
}

/// What a field's number leads to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Numbered {
    number: u32,
    pub slot: usize,
    /// Its position in a `oneof`.
    pub variant: u32,
    pub wire_type: u8,
    pub repeated: bool,
}

/// What serde sees of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `()`.
    Unit,
    /// Its slots, by name.
    Struct,
    /// Its slots, in order.
    Tuple,
    /// Its one slot. This holds what protobuf has no room for in one field, such as a list in a list.
    Wrapper,
}

/// What serde writes a field or a variant as, and then its aliases. It is never empty.
pub type Names = Vec<String>;

/// One Rust value in a message.
#[derive(Debug)]
pub struct Slot {
    /// Its names in serde.
    pub names: Names,
    /// The fields that hold it.
    pub holds: Holds,
    /// Whether it is an `Option`, which is `None` when its fields are absent.
    pub optional: bool,
    /// Whether serde refuses a value that lacks it.
    pub required: bool,
    /// Whether the type itself leaves it out at times, and so knows best what its absence means.
    pub skippable: bool,
    /// Its value when it is absent. With none, serde's default or its error applies.
    pub zero: Option<Zero>,
    /// Whether a zero is left unwritten, as it is for a field with no presence.
    pub implicit: bool,
}

/// A value as it is on the wire.
#[derive(Debug, Default)]
pub struct Zero {
    /// The bits of a number.
    pub bits: u64,
    /// The content of anything that has a length.
    pub bytes: Vec<u8>,
}

/// The fields of a [`Slot`].
#[derive(Debug)]
pub enum Holds {
    /// One value.
    One(Field),
    /// A sequence, and whether it is written packed.
    List(Field, bool),
    /// A map. Each entry is a message of the form [`Form::Tuple`], with a key and a value.
    Map(Field),
    /// An enum with a field for each variant.
    OneOf(OneOf),
}

/// A `oneof`.
#[derive(Debug)]
pub struct OneOf {
    /// Its fields.
    pub variants: Vec<Variant>,
    /// The name of the variant that stands in for unknown ones.
    pub other: Option<String>,
    /// How serde shows the variant.
    pub tagging: Tagging,
}

/// How serde shows which variant a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tagging {
    /// As an enum.
    External,
    /// As a key of the struct around it.
    Flattened,
    /// As the value of the slot's name, with the variant's fields beside it.
    Internal,
}

/// One field of a [`OneOf`].
#[derive(Debug)]
pub struct Variant {
    /// Its names in serde.
    pub names: Names,
    /// Its content. That of a unit variant is a message with no fields.
    pub field: Field,
}

/// A field's number and type.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Its number in the file.
    pub number: u32,
    /// The type of one value.
    pub kind: Kind,
}

/// One value on the wire, and what serde sees of it.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// `bool`.
    Bool,
    /// Any Rust integer that has room for it.
    Integer(Integer),
    /// `float`.
    F32,
    /// `double`.
    F64,
    /// `string`.
    Text,
    /// An integer, as a `string` of its digits.
    Digits,
    /// `bytes`.
    Bytes,
    /// `bytes` that serde sees as a sequence of `u8`.
    ByteList,
    /// A position in [`Mapping::enums`].
    Enum(usize),
    /// A position in [`Mapping::messages`].
    Message(usize),
    /// A message that serde sees as text, such as a timestamp.
    Converted(&'static Conversion),
    /// Any value, as a `string` of its JSON or as a message that is converted from that.
    Json(Option<&'static Conversion>),
}

/// protobuf's integer types.
#[allow(missing_docs, reason = "each is the protobuf type of that name")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
}

/// One value of an enum.
#[derive(Debug)]
pub struct EnumValue {
    /// Its number in the file.
    pub number: i32,
    /// The names of its variant in serde.
    pub names: Names,
    /// Whether it stands in for unknown numbers.
    pub other: bool,
}

/// Turns a message into text, and back. An error says what is wrong with the value.
#[derive(Debug)]
pub struct Conversion {
    /// From the message's bytes.
    pub read: fn(&[u8]) -> Result<String, String>,
    /// To the message's bytes.
    pub write: fn(&str) -> Result<Vec<u8>, String>,
    /// The most memory that `read` takes for each byte of its input.
    pub expansion: usize,
}

pub(super) const VARINT: u8 = 0;
pub(super) const FIXED_64: u8 = 1;
pub(super) const DELIMITED: u8 = 2;
pub(super) const FIXED_32: u8 = 5;

impl Message {
    /// No two of the slots' fields may have the same number.
    pub fn new(form: Form, slots: Vec<Slot>) -> Self {
        let mut numbers = Vec::new();
        for (slot, Slot { holds, .. }) in slots.iter().enumerate() {
            let repeated = matches!(holds, Holds::List(..) | Holds::Map(_));
            for (variant, Field { number, kind }) in (0..).zip(holds.fields()) {
                numbers.push(Numbered { number, slot, variant, wire_type: kind.wire_type(), repeated });
            }
        }
        numbers.sort_by_key(|numbered| numbered.number);
        Self {
            form,
            is_total: slots.iter().all(Slot::always_has_a_value),
            slots,
            numbers,
            same_order: 0.into(),
        }
    }

    /// What serde sees of it.
    pub fn form(&self) -> Form {
        self.form
    }

    /// Its Rust values, in order.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// Whether a struct with these fields can take the slots one after another, which is quicker than by name. Only
    /// a `visitor` that serde has derived is sure to take a sequence, and in the order of its fields.
    #[inline]
    pub(super) fn fills_in_order(&self, fields: &'static [&'static str], visitor: &str) -> bool {
        if !self.is_total || fields.len() != self.slots.len() {
            return false;
        }
        if self.same_order.load(Relaxed) == fields.as_ptr().addr() {
            return true;
        }
        let is_same =
            is_derived(visitor) && self.slots.iter().zip(fields).all(|(slot, field)| slot.names == [*field]);
        if is_same {
            self.same_order.store(fields.as_ptr().addr(), Relaxed);
        }
        is_same
    }

    #[inline]
    pub(super) fn find(&self, number: u32) -> Option<&Numbered> {
        // Most messages are numbered from 1 with no gap.
        let guess = self.numbers.get(number as usize - 1).filter(|numbered| numbered.number == number);
        guess.or_else(|| {
            self.numbers.get(self.numbers.binary_search_by_key(&number, |numbered| numbered.number).ok()?)
        })
    }
}

impl Slot {
    /// A value that is always written, and has no zero.
    pub fn new(names: Names, holds: Holds) -> Self {
        Self { names, holds, optional: false, required: false, skippable: false, zero: None, implicit: false }
    }

    fn always_has_a_value(&self) -> bool {
        match self.holds {
            _ if self.skippable => false,
            Holds::List(..) | Holds::Map(_) => true,
            Holds::One(_) => self.optional || self.zero.is_some(),
            Holds::OneOf(_) => false,
        }
    }
}

impl Holds {
    /// Every field that it uses.
    pub fn fields(&self) -> Vec<Field> {
        match self {
            Self::One(field) | Self::List(field, _) | Self::Map(field) => vec![*field],
            Self::OneOf(oneof) => oneof.variants.iter().map(|variant| variant.field).collect(),
        }
    }
}

impl OneOf {
    pub(super) fn variant(&self, name: &str) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.names.iter().any(|known| known == name))
    }
}

impl Kind {
    #[inline]
    pub(super) fn wire_type(self) -> u8 {
        match self {
            Self::F32 | Self::Integer(Integer::Fixed32 | Integer::Sfixed32) => FIXED_32,
            Self::F64 | Self::Integer(Integer::Fixed64 | Integer::Sfixed64) => FIXED_64,
            Self::Bool | Self::Integer(_) | Self::Enum(_) => VARINT,
            _ => DELIMITED,
        }
    }

    /// Whether it is a message, so that several occurrences merge.
    pub fn is_message(self) -> bool {
        matches!(self, Self::Message(_) | Self::Converted(_) | Self::Json(Some(_)))
    }
}

impl Integer {
    /// The bits that go on the wire, if the type has room for `value`.
    #[inline]
    pub fn bits(self, value: i128) -> Option<u64> {
        let zigzag = |value: i64| ((value << 1) ^ (value >> 63)) as u64;
        match self {
            Self::Int32 | Self::Sfixed32 => i32::try_from(value).ok().map(|value| i64::from(value) as u64),
            Self::Int64 | Self::Sfixed64 => i64::try_from(value).ok().map(|value| value as u64),
            Self::Uint32 | Self::Fixed32 => u32::try_from(value).ok().map(u64::from),
            Self::Uint64 | Self::Fixed64 => u64::try_from(value).ok(),
            Self::Sint32 => i32::try_from(value).ok().map(|value| zigzag(value.into())),
            Self::Sint64 => i64::try_from(value).ok().map(zigzag),
        }
    }

    /// Other libraries cut a number down to 32 bits. Here it stays whole, and the Rust type takes it or refuses it.
    #[inline]
    pub(super) fn value(self, bits: u64) -> i128 {
        match self {
            Self::Int32 | Self::Int64 | Self::Sfixed64 => (bits as i64).into(),
            Self::Sfixed32 => (bits as i32).into(),
            Self::Uint32 | Self::Uint64 | Self::Fixed32 | Self::Fixed64 => bits.into(),
            Self::Sint32 | Self::Sint64 => ((bits >> 1) as i64 ^ -((bits & 1) as i64)).into(),
        }
    }
}

fn is_derived(visitor: &str) -> bool {
    visitor.contains("::__Visitor")
}

#[cfg(test)]
mod tests {
    use serde::de::value::Error;
    use serde::de::{Error as _, Visitor};
    use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

    /// Fails with the name of the visitor's type.
    struct Naming;

    impl<'de> Deserializer<'de> for Naming {
        type Error = Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(Error::custom(std::any::type_name::<V>()))
        }

        forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
        }
    }

    /// If serde renames its visitor, every struct is read by name, which is right but slower.
    #[test]
    fn a_visitor_that_serde_has_derived_is_told_from_one_that_is_written_by_hand() {
        #[derive(Debug, Deserialize)]
        struct Derived {}
        assert!(super::is_derived(&Derived::deserialize(Naming).unwrap_err().to_string()));
        assert!(!super::is_derived(&std::time::Duration::deserialize(Naming).unwrap_err().to_string()));
    }
}
