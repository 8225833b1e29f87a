//! Whole values and argument lists as protobuf messages.

use std::cell::RefCell;

use bumpalo::Bump;

use crate::buffers::Buffer;
use crate::depth::Depth;
use crate::error::{CodecError, Result, within};
use crate::meter::Meter;
use crate::payload::{Output, SizeHint};
use crate::protobuf::{Field, Kind, Mapping, Place, Reader, Reading, Scanned, Writing};
use crate::{Input, Limits, Parameters, Value, ValueType, Values};

/// How some values make up a message.
#[derive(Clone, Copy)]
pub enum Root<'a> {
    /// One value is the message, which has this kind.
    Whole(&'a ValueType, &'a Kind),
    /// Each argument is a slot of the message at this position in [`Mapping::messages`].
    Arguments(&'a Parameters, usize),
}

impl<'a> Root<'a> {
    /// An empty buffer for such a message, which is a reused one if the last was large.
    pub fn buffer(self) -> Buffer {
        self.size_hint().large_buffer().unwrap_or_default()
    }

    fn size_hint(self) -> &'a SizeHint {
        match self {
            Self::Whole(ty, _) => ty.size_hint(),
            Self::Arguments(parameters, _) => parameters.size_hint(),
        }
    }
}

impl Mapping {
    /// Adds a message to `buffer`. After an error, a part of it may be there.
    pub fn encode(
        &self,
        root: Root<'_>,
        values: &[Value],
        buffer: &mut Vec<u8>,
        limits: Limits,
    ) -> Result<()> {
        let (size, start) = (root.size_hint(), buffer.len());
        // Nothing would give back more than this if the message were a small one.
        buffer.reserve(size.get().min(SizeHint::REUSED));
        let mut output = Output::new(0, limits);
        output.head = std::mem::take(buffer).into();
        output.restart_limit();
        let whole =
            Field { number: 0, kind: if let Root::Whole(_, kind) = root { *kind } else { Kind::Bytes } };
        let mut writing = Writing::new(self, output, limits);
        let written = self.write(root, values, &whole, &mut writing, limits);
        writing.output.trim();
        *buffer = std::mem::take(&mut *writing.output.head);
        size.learn(buffer.len() - start);
        written
    }

    fn write<'m>(
        &'m self,
        root: Root<'_>,
        values: &[Value],
        whole: &'m Field,
        writing: &mut Writing<'m>,
        limits: Limits,
    ) -> Result<()> {
        match (root, values) {
            (Root::Whole(ty, _), [value]) => {
                ty.write_protobuf(value, writing, Place::whole(whole), limits)?
            }
            (Root::Arguments(parameters, index), _) if parameters.iter().len() == values.len() => {
                for ((parameter, value), slot) in
                    parameters.iter().zip(values).zip(self.messages[index].slots())
                {
                    let written = parameter.ty().write_protobuf(value, writing, Place::of(slot), limits);
                    within(written, parameter.name())?;
                }
            }
            _ => return Err(CodecError::new("the values are not those that the method declares")),
        }
        writing.output.check_room(0)
    }

    /// Reads a message. `grant` is asked for memory as in [`Parameters::decode_metered`].
    pub fn decode(
        &self,
        root: Root<'_>,
        input: Input<'_>,
        limits: Limits,
        grant: &mut dyn FnMut(usize) -> bool,
    ) -> Result<Values> {
        let bytes = input.within(Limits { max_bytes: limits.max_bytes.min(u32::MAX as usize), ..limits })?;
        let grant = RefCell::new(grant);
        let grant = |bytes| grant.borrow_mut()(bytes);
        let (meter, arena) = (Meter::new(limits, Some(&grant)), Bump::new());
        let reading = |depth: Depth| Reading { mapping: self, meter: &meter, depth, arena: &arena };
        let mut values = Values::new();
        match root {
            Root::Whole(ty, kind) => values.push(
                ty.with_depth(limits, |depth| read(ty, reading(depth).whole(kind, bytes), input, &meter))?,
            ),
            Root::Arguments(parameters, index) => {
                let mut scanned = Scanned::new(&self.messages[index], bytes);
                scanned.fill()?;
                for (slot, parameter) in parameters.iter().enumerate() {
                    let value = parameter.ty().with_depth(limits, |depth| {
                        let reading = reading(depth);
                        let reader = reading.slot(&scanned, slot)?;
                        reader.map(|reader| read(parameter.ty(), reader, input, &meter)).transpose()
                    });
                    let value = value.map_err(|error| error.in_field(parameter.name()))?;
                    values.push(value.map_or_else(|| parameter.when_missing(), Ok)?);
                }
            }
        }
        Ok(values)
    }
}

fn read(ty: &ValueType, reader: Reader<'_>, input: Input<'_>, meter: &Meter<'_>) -> Result<Value> {
    if let Some(blob) = ty.blob_type()
        && let Some(part) = reader.blob()?
        // A default, or a part of a merged message, is not in the input.
        && input.bytes().as_ptr_range().contains(&part.as_ptr())
    {
        meter.add(part.len())?;
        return Value::from_blob(blob, part, input);
    }
    meter.verdict(ty.read_protobuf(reader))
}
