//! A method's arguments, encoded together.

use std::cell::RefCell;

use crate::depth::Depth;
use crate::error::{CodecError, Result, within};
use crate::meter::Meter;
use crate::payload::{Output, SizeHint};
use crate::shape::{self, Shape};
use crate::value::expect_end;
use crate::value_type::encode_with;
use crate::{Codec, Input, Limits, Payload, Value, ValueType, Values, combine, json, named};

/// One argument of a method.
#[derive(Clone, Debug)]
pub struct Parameter {
    name: &'static str,
    ty: ValueType,
    default: Option<fn() -> Value>,
}

impl Parameter {
    /// An argument that callers must send, unless it is an `Option`.
    pub fn new(name: &'static str, ty: ValueType) -> Self {
        Self { name, ty, default: None }
    }

    /// Gives the value to use when a caller doesn't send this argument.
    #[must_use]
    pub fn or_default(self, make: fn() -> Value) -> Self {
        Self { default: Some(make), ..self }
    }

    /// The name on the wire.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The argument's type.
    pub fn ty(&self) -> &ValueType {
        &self.ty
    }

    /// Whether a call that lacks this argument is refused.
    pub fn is_required(&self) -> bool {
        self.default.is_none() && !matches!(self.ty.readable_layout().root, Shape::Option(_))
    }

    pub(crate) fn when_missing(&self) -> Result<Value> {
        match self.default {
            Some(make) => Ok(make()),
            None if self.is_required() => {
                Err(CodecError::new(format_args!("missing argument `{}`", self.name)))
            }
            None => self.ty.decode(Codec::Named, Input::Borrowed(&[named::NIL]), Limits::default()),
        }
    }
}

/// The arguments of one method, in order.
#[derive(Debug)]
pub struct Parameters {
    list: Vec<Parameter>,
    fingerprint: Option<u64>,
    size: SizeHint,
}

impl Parameters {
    /// Arguments in the order of the signature.
    pub fn new(list: Vec<Parameter>) -> Self {
        let fingerprint = list.iter().try_fold(shape::hash("arguments"), |so_far, parameter| {
            combine(Some(so_far), combine(Some(shape::hash(parameter.name)), parameter.ty.fingerprint()))
        });
        Self { list, fingerprint, size: SizeHint::default() }
    }

    /// The arguments, in order.
    pub fn iter(&self) -> std::slice::Iter<'_, Parameter> {
        self.list.iter()
    }

    /// Covers the arguments' names, order and shapes.
    pub fn fingerprint(&self) -> Option<u64> {
        self.fingerprint
    }

    #[cfg(feature = "protobuf")]
    pub(crate) fn size_hint(&self) -> &SizeHint {
        &self.size
    }

    /// Why there is no fingerprint.
    pub fn why_named(&self) -> Option<String> {
        self.iter().find_map(|parameter| parameter.ty.why_named_at(parameter.name))
    }

    /// Positional codecs write one value after another; the others write a map by name.
    #[inline]
    pub fn encode(&self, values: &[Value], codec: Codec, limits: Limits) -> Result<Payload> {
        if values.len() != self.list.len() {
            let (given, taken) = (values.len(), self.list.len());
            return Err(CodecError::new(format_args!("{given} arguments for a method that takes {taken}")));
        }
        encode_with(codec, self.fingerprint, &self.size, limits, |codec, output| {
            self.write(values, codec, output, limits)
        })
    }

    #[inline]
    fn write(&self, values: &[Value], codec: Codec, output: &mut Output, limits: Limits) -> Result<()> {
        match codec {
            Codec::Named => named::write_map_header(values.len(), output)?,
            Codec::Json => output.head.push(b'{'),
            Codec::Compact | Codec::Bincode => {}
        }
        for (index, (parameter, value)) in self.iter().zip(values).enumerate() {
            match codec {
                Codec::Named => named::write_text(parameter.name, output)?,
                Codec::Json => json::write_key(parameter.name, index == 0, output)?,
                Codec::Compact | Codec::Bincode => {}
            }
            within(parameter.ty.write(value.view(), codec, output, limits), parameter.name)?;
        }
        if codec == Codec::Json {
            output.head.push(b'}');
        }
        Ok(())
    }

    /// Reads one value for each argument, in order.
    pub fn decode(&self, codec: Codec, input: Input<'_>, limits: Limits) -> Result<Values> {
        self.read(codec, input, &Meter::new(limits, None))
    }

    /// As [`decode`](Self::decode), for a caller that shares out memory.
    ///
    /// `grant` is given the bytes that the arguments take so far, each time they have grown by another 32 KiB or more
    /// and before that memory is taken. So it is never called for small arguments. If it returns false, decoding stops
    /// with an error that [`is_denied`](CodecError::is_denied).
    #[inline]
    pub fn decode_metered(
        &self,
        codec: Codec,
        input: Input<'_>,
        limits: Limits,
        grant: &mut dyn FnMut(usize) -> bool,
    ) -> Result<Values> {
        let grant = RefCell::new(grant);
        self.read(codec, input, &Meter::new(limits, Some(&|bytes| grant.borrow_mut()(bytes))))
    }

    #[inline(always)]
    fn read(&self, codec: Codec, input: Input<'_>, meter: &Meter<'_>) -> Result<Values> {
        let mut rest = input.within(meter.limits)?;
        match codec {
            Codec::Named => self.read_named(input, meter),
            Codec::Json => self.read_json(json::text(rest)?, meter),
            Codec::Compact | Codec::Bincode => {
                let mut values = Values::new();
                for Parameter { name, ty, .. } in &self.list {
                    values.push(
                        ty.read_binary(codec, &mut rest, input, meter)
                            .map_err(|error| error.in_field(name))?,
                    );
                }
                expect_end(rest)?;
                Ok(values)
            }
        }
    }

    /// An unknown name is skipped: it is an argument that a newer build added, or that this one removed.
    fn read_named(&self, input: Input<'_>, meter: &Meter<'_>) -> Result<Values> {
        let mut arguments = ByName::new(self);
        let mut tokens = named::Tokens::new(input.bytes());
        for position in 0..tokens.map_len(&"a map of arguments by name")? {
            let name = tokens.name("an argument's name")?;
            let Some(index) = self.position(name) else {
                tokens
                    .skip(&Depth::new(meter.limits.max_depth))
                    .map_err(|error| error.under_key(name, position))?;
                continue;
            };
            let mut rest = tokens.rest();
            arguments.read(index, |ty| ty.read_binary(Codec::Named, &mut rest, input, meter))?;
            tokens = named::Tokens::new(rest);
        }
        expect_end(tokens.rest())?;
        arguments.finish()
    }

    fn read_json(&self, input: &str, meter: &Meter<'_>) -> Result<Values> {
        let mut arguments = ByName::new(self);
        json::read_arguments(input, |key, rest| {
            arguments.read(self.json_position(key)?, |ty| ty.read_json(rest, meter))
        })?;
        arguments.finish()
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.iter().position(|parameter| parameter.name == name)
    }

    /// People type JSON, so there an unknown name is a typo.
    fn json_position(&self, key: json::Key<'_>) -> Result<usize> {
        match key {
            json::Key::Name(name) => self.position(name).ok_or_else(|| {
                self.refusal(format_args!("unknown argument `{}`", &name[..name.floor_char_boundary(64)]))
            }),
            json::Key::Position(index) if index < self.list.len() => Ok(index),
            json::Key::Position(_) => Err(self.refusal(format_args!("too many arguments"))),
        }
    }

    #[cold]
    fn refusal(&self, problem: std::fmt::Arguments<'_>) -> CodecError {
        let names: Vec<_> = self.iter().map(|parameter| format!("`{}`", parameter.name)).collect();
        let names = if names.is_empty() { "no arguments".into() } else { names.join(", ") };
        CodecError::new(problem).with_hint(format!("the method takes {names}"))
    }
}

/// Puts arguments that come by name into the method's order.
struct ByName<'a> {
    parameters: &'a Parameters,
    in_order: Values,
    /// Arguments nearly always come in order. The others wait here, with their positions.
    early: Vec<(usize, Value)>,
}

impl<'a> ByName<'a> {
    #[inline]
    fn new(parameters: &'a Parameters) -> Self {
        Self { parameters, in_order: Values::new(), early: Vec::new() }
    }

    #[inline]
    fn read(&mut self, index: usize, read: impl FnOnce(&ValueType) -> Result<Value>) -> Result<()> {
        let Parameter { name, ty, .. } = &self.parameters.list[index];
        if index < self.in_order.len() || self.early.iter().any(|(waiting, _)| *waiting == index) {
            return Err(self.parameters.refusal(format_args!("duplicate argument `{name}`")));
        }
        let value = read(ty).map_err(|error| error.in_field(name))?;
        if index == self.in_order.len() {
            self.in_order.push(value);
        } else {
            self.early.push((index, value));
        }
        Ok(())
    }

    #[inline]
    fn finish(mut self) -> Result<Values> {
        for (index, parameter) in self.parameters.iter().enumerate().skip(self.in_order.len()) {
            self.in_order.push(match self.early.iter().position(|(waiting, _)| *waiting == index) {
                Some(at) => self.early.swap_remove(at).1,
                None => parameter.when_missing()?,
            });
        }
        Ok(self.in_order)
    }
}
