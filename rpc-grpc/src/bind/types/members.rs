//! Matches a struct's fields and an enum's variants with a message's fields, and decides what their absence means.

use std::collections::HashSet;

use prost_reflect::{FieldDescriptor, MessageDescriptor, OneofDescriptor, Syntax, Value};
use rpc_codec::protobuf::{Field, Form, Holds, Kind, Names, OneOf, Slot, Tagging, Variant, Zero};
use rpc_core::contract::types::{self, Presence, Scalar, Type};

use super::{Binder, Bound, all, in_order, mismatch, unused_member};
use crate::names::{is_called, same};
use crate::shape::{Members, Resolved, Shape, content, resolve};

impl<'c> Binder<'c> {
    /// `is_well_known` is for `std`'s time types, whose `secs` are the file's `seconds`.
    pub(super) fn members(
        &mut self,
        members: &Members<'c>,
        message: &MessageDescriptor,
        is_well_known: bool,
        path: &str,
    ) -> Bound<Vec<Slot>> {
        let mut slots = Vec::new();
        for field in &members.fields {
            let number = if field.names.name.starts_with("secs") { 1 } else { 2 };
            let path = format!("{path}.{}", field.names.name);
            slots.push(match message.get_field(number).filter(|_| is_well_known) {
                Some(declared) => {
                    self.slot(all(&field.names), &field.ty, field.presence, &declared, &path)?
                }
                None => self.member(field, message, false, &path)?,
            });
        }
        for choice in &members.choices {
            let has_a_variant = |oneof: &OneofDescriptor| {
                let is_variant =
                    |name: &str| choice.variants.iter().any(|variant| is_called(&variant.names, name));
                !oneof.is_synthetic() && oneof.fields().any(|field| is_variant(field.name()))
            };
            let missing =
                || format!("{path}: {} has no `oneof` with the enum's variants", message.full_name());
            let oneof = message.oneofs().find(has_a_variant).ok_or_else(missing)?;
            let tagging = if choice.tag.is_some() { Tagging::Internal } else { Tagging::Flattened };
            let holds = Holds::OneOf(self.oneof(choice.variants, None, tagging, &oneof, path)?);
            slots.push(Slot::new(vec![choice.tag.unwrap_or(oneof.name()).into()], holds));
        }
        self.check_all_used(message, &slots, path)?;
        Ok(slots)
    }

    /// A field or an argument. Only if it `may_share_oneof` can it be a field of a `oneof` by itself: writing two of
    /// those loses one.
    pub fn member(
        &mut self,
        field: &'c types::Field,
        message: &MessageDescriptor,
        may_share_oneof: bool,
        path: &str,
    ) -> Bound<Slot> {
        let by_name = |name| message.fields().find(|declared| same(name, declared.name()));
        let Some(declared) = field.names.all().find_map(by_name) else {
            let oneof =
                message.oneofs().find(|oneof| !oneof.is_synthetic() && is_called(&field.names, oneof.name()));
            let oneof = oneof.ok_or_else(|| format!("{path}: {} has no such field", message.full_name()))?;
            let slot = self.oneof_slot(all(&field.names), &field.ty, &oneof, path)?;
            return Ok(Slot { skippable: field.presence == Presence::Omitted, ..slot });
        };
        if let Some(oneof) =
            declared.containing_oneof().filter(|oneof| oneof.fields().len() > 1 && !may_share_oneof)
        {
            let (field, oneof) = (declared.full_name(), oneof.name());
            return Err(format!(
                "{path}: {field} is in a `oneof`, so the trait needs an enum in a field `{oneof}`"
            ));
        }
        self.slot(all(&field.names), &field.ty, field.presence, &declared, path)
    }

    pub(super) fn slot(
        &mut self,
        names: Names,
        ty: &'c Type,
        presence: Presence,
        declared: &FieldDescriptor,
        path: &str,
    ) -> Bound<Slot> {
        let resolved = resolve(self.contract, ty);
        let (required, skippable) = (presence == Presence::Required, presence == Presence::Omitted);
        if declared.is_list() || declared.is_map() {
            let (number, path_inside) = (declared.number(), format!("{path}[]"));
            let holds = match (&resolved.shape, resolved.element(), declared.kind().as_message()) {
                (Shape::Map(key, value), _, Some(entry)) if entry.fields().len() == 2 => {
                    Holds::Map(Field { number, kind: self.entry([key, value], entry, &path_inside)? })
                }
                (_, Some(element), _) if declared.is_list() => Holds::List(
                    Field { number, kind: self.kind(element, declared, &path_inside)? },
                    declared.is_packed(),
                ),
                _ => return Err(mismatch(&resolved, declared, path)),
            };
            return Ok(Slot { required, skippable, ..Slot::new(names, holds) });
        }

        let (optional, ty) =
            if let Shape::Option(inner) = resolved.shape { (true, inner) } else { (false, ty) };
        let kind = self.kind(ty, declared, path)?;
        let implicit = !declared.supports_presence();
        // An empty string is no UUID and no JSON, and an enum's zero may be no variant. Such a zero means "not set".
        let has_zero = match (kind, resolve(self.contract, ty).shape) {
            (Kind::Enum(index), _) => self.mapping.enums[index].iter().any(|value| value.number == 0),
            (Kind::Json(_), _) | (Kind::Text, Shape::Text(Some(_)) | Shape::Enum(..)) => false,
            _ => true,
        };
        if implicit && has_zero && (optional || skippable) {
            let ours = if optional { "`None`" } else { "a skipped field" };
            let name = declared.full_name();
            return Err(format!("{path}: {ours} would read as zero, since {name} is not `optional`"));
        }
        let is_required_proto2 = declared.parent_file().syntax() == Syntax::Proto2 && required;
        let is_unit = matches!(resolved.shape, Shape::Scalar(Scalar::Unit));
        let takes_zero = is_unit || (has_zero && (implicit || (is_required_proto2 && !kind.is_message())));
        let zero = takes_zero.then(|| zero(declared, kind));
        Ok(Slot { optional, required, skippable, zero, implicit, ..single(names, declared, kind) })
    }

    /// A map's entry, in which an absent key or value is always a zero.
    fn entry(&mut self, types: [&'c Type; 2], entry: &MessageDescriptor, path: &str) -> Bound<Kind> {
        let slots = types.into_iter().zip(in_order(entry)).map(|(ty, declared)| {
            if declared.is_list() || declared.is_map() {
                return self.slot(vec![declared.name().into()], ty, Presence::Required, &declared, path);
            }
            let kind = self.kind(ty, &declared, path)?;
            Ok(Slot {
                zero: Some(zero(&declared, kind)),
                ..single(vec![declared.name().into()], &declared, kind)
            })
        });
        let slots = slots.collect::<Bound<_>>()?;
        Ok(Kind::Message(self.add(Form::Tuple, slots)))
    }

    /// An enum, or an `Option` of one.
    pub(super) fn oneof_slot(
        &mut self,
        names: Names,
        ty: &'c Type,
        declared: &OneofDescriptor,
        path: &str,
    ) -> Bound<Slot> {
        let (optional, resolved) = match resolve(self.contract, ty) {
            Resolved { shape: Shape::Option(inner), .. } => (true, resolve(self.contract, inner)),
            resolved => (false, resolved),
        };
        let Shape::Enum(variants, other) = resolved.shape else {
            let (ours, name) = (resolved.describe(), declared.full_name());
            return Err(format!(
                "{path}: the trait has {ours}, and the `oneof` {name} needs an enum with no `tag`"
            ));
        };
        let holds = Holds::OneOf(self.oneof(variants, other, Tagging::External, declared, path)?);
        Ok(Slot { optional, ..Slot::new(names, holds) })
    }

    fn oneof(
        &mut self,
        variants: &'c [types::Variant],
        other: Option<&str>,
        tagging: Tagging,
        declared: &OneofDescriptor,
        path: &str,
    ) -> Bound<OneOf> {
        let variants = variants.iter().map(|variant| {
            let path = format!("{path}.{}", variant.names.name);
            let missing = || format!("{path}: the `oneof` {} has no such field", declared.full_name());
            let field = declared
                .fields()
                .find(|field| is_called(&variant.names, field.name()))
                .ok_or_else(missing)?;
            let kind = self.kind(content(variant), &field, &path)?;
            let is_wrapped =
                matches!(kind, Kind::Message(index) if self.mapping.messages[index].form() == Form::Wrapper);
            if tagging == Tagging::Internal && is_wrapped {
                return Err(format!(
                    "{path}: {} must have the fields of this tagged variant",
                    field.full_name()
                ));
            }
            Ok(Variant { names: all(&variant.names), field: Field { number: field.number(), kind } })
        });
        Ok(OneOf { variants: variants.collect::<Bound<_>>()?, other: other.map(String::from), tagging })
    }

    /// Fails if a field of the message is used twice, or not at all.
    pub fn check_all_used<'s>(
        &self,
        message: &MessageDescriptor,
        slots: impl IntoIterator<Item = &'s Slot>,
        path: &str,
    ) -> Bound<()> {
        let mut used = HashSet::new();
        for Field { number, .. } in slots.into_iter().flat_map(|slot| slot.holds.fields()) {
            if !used.insert(number) {
                return Err(format!(
                    "{path}: two names in the trait fit field {number} of {}",
                    message.full_name()
                ));
            }
        }
        match message.fields().find(|field| !self.partial && !used.contains(&field.number())) {
            Some(unused) => Err(unused_member(path, "field", unused.full_name())),
            None => Ok(()),
        }
    }
}

/// A slot for one value that is always written.
pub fn single(names: Names, declared: &FieldDescriptor, kind: Kind) -> Slot {
    Slot::new(names, Holds::One(Field { number: declared.number(), kind }))
}

/// What other languages read for a field that is absent. In proto2 the file may choose it.
pub fn zero(declared: &FieldDescriptor, kind: Kind) -> Zero {
    let integer = |value: i128| match kind {
        Kind::Integer(integer) => integer.bits(value).unwrap_or_default(),
        _ => value as u64,
    };
    let (bits, bytes) = match declared.default_value() {
        Value::Bool(value) => (value.into(), Vec::new()),
        Value::I32(value) | Value::EnumNumber(value) => (integer(value.into()), Vec::new()),
        Value::I64(value) => (integer(value.into()), Vec::new()),
        Value::U32(value) => (value.into(), Vec::new()),
        Value::U64(value) => (value, Vec::new()),
        Value::F32(value) => (value.to_bits().into(), Vec::new()),
        Value::F64(value) => (value.to_bits(), Vec::new()),
        Value::String(text) => (0, text.into()),
        Value::Bytes(bytes) => (0, bytes.into()),
        _ => (0, Vec::new()),
    };
    Zero { bits, bytes }
}
