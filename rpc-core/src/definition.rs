//! A service's trait as data: its contract, and how to move each method's values. `#[rpc_service]` builds one.
//!
//! Only [`Definition`] asks for serde. It records, behind function pointers, how each type is taken apart and put
//! together, and calls then move plain `Any` values. So code is generated once per type, not once per method.

#![allow(missing_docs)]

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::mem::discriminant;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rpc_codec::{Parameter, Parameters, Value, ValueType, Values};
use rpc_contract::{MethodSchemas, MethodSpec, ServiceSpec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::boxed::pinned_with;
use crate::wire::stream::{ItemSource, ReceivedItems};
use crate::{Error, ErrorKind, Streaming};

const TYPED: &str = "a value has the type that its method declared";

/// A service's contract, and how to move the values of each method.
pub struct Definition {
    pub(crate) spec: ServiceSpec,
    pub(crate) types: Vec<MethodTypes>,
}

/// The code that knows one method's Rust types.
pub(crate) struct MethodTypes {
    /// Takes the method's result out of an `Option` of it, and erases its types.
    split: fn(&mut dyn Any) -> Returned,
    /// The reverse: fills an `Option` of the method's result.
    pub join: fn(Returned, &mut dyn Any),
    /// Makes the user's error from an [`Error`] with `From`. Gives `None` if the result is another variant than the
    /// user's error that is passed in.
    pub remake_error: fn(Value, Error) -> Option<Value>,
    pub input: Option<StreamParameter>,
    /// For each argument of a `once` method: whether two values are the same.
    pub same_argument: Vec<fn(Value, Value) -> bool>,
}

pub(crate) struct StreamParameter {
    pub position: usize,
    pub erase: fn(Value) -> Returned,
    pub restore: fn(ReceivedItems) -> Value,
}

/// What a method returned, with its types erased.
pub enum Returned {
    /// `Ok` with a value.
    Value(Value),
    /// `Ok` with a stream, to send.
    Stream(ItemSource),
    /// `Ok` with a stream that is being received.
    Received(ReceivedItems),
    /// `Err` of the user's own type.
    UserError(Value),
    /// An error of the framework's type.
    Error(Error),
}

/// Gathers one method of a [`Definition`].
pub struct MethodBuilder<'a> {
    service: &'a mut Definition,
    spec: MethodSpec,
    types: MethodTypes,
    parameters: Vec<Parameter>,
}

impl Definition {
    pub fn new(name: &'static str, version: &'static str, doc: &'static str) -> Self {
        Self { spec: ServiceSpec { name, version, doc, methods: Vec::new() }, types: Vec::new() }
    }

    pub fn spec(&self) -> &ServiceSpec {
        &self.spec
    }

    pub fn method<R: Returns>(&mut self, name: &'static str, doc: &'static str) -> MethodBuilder<'_> {
        let (output, streams, error) = R::types();
        let spec = MethodSpec {
            name,
            doc,
            idempotent: false,
            once: false,
            cancellable: false,
            oneway: false,
            timeout: None,
            args: Parameters::new(Vec::new()),
            input: None,
            output,
            streams,
            error,
            schemas: MethodSchemas::default(),
        };
        let types = MethodTypes {
            split: |slot| slot.downcast_mut::<Option<R>>().and_then(Option::take).expect(TYPED).split(),
            join: |returned, slot| *slot.downcast_mut().expect(TYPED) = Some(R::join(returned)),
            remake_error: R::remake_error,
            same_argument: Vec::new(),
            input: None,
        };
        MethodBuilder { service: self, spec, types, parameters: Vec::new() }
    }

    pub fn oneway<R: ReturnsNothing>(&mut self, name: &'static str, doc: &'static str) -> MethodBuilder<'_> {
        let mut method = self.method::<R>(name, doc);
        method.spec.oneway = true;
        method
    }
}

impl MethodBuilder<'_> {
    pub fn flags(mut self, idempotent: bool, once: bool, cancellable: bool) -> Self {
        self.spec.idempotent = idempotent;
        self.spec.once = once;
        self.spec.cancellable = cancellable;
        self
    }

    pub fn timeout(mut self, seconds: u64, nanos: u32) -> Self {
        self.spec.timeout = Some(Duration::new(seconds, nanos));
        self
    }

    pub fn schemas(mut self, schemas: MethodSchemas) -> Self {
        self.spec.schemas = schemas;
        self
    }

    pub fn argument<T: Travels>(mut self, name: &'static str, default: Option<fn() -> Value>) -> Self {
        if T::STREAM {
            self.spec.input = Some((name, T::value_type()));
            self.types.input = Some(StreamParameter {
                position: self.parameters.len(),
                erase: |value| value.take::<T>().expect(TYPED).erase(),
                restore: |items| Value::new(T::restore(Returned::Received(items))),
            });
        } else {
            let parameter = Parameter::new(name, T::value_type());
            self.parameters.push(match default {
                Some(make) => parameter.or_default(make),
                None => parameter,
            });
        }
        self
    }

    /// Apart from [`argument`](Self::argument), so that no other method's types pay for the code that compares them.
    pub fn once_argument<T: Travels>(self, name: &'static str, default: Option<fn() -> Value>) -> Self {
        let mut method = self.argument::<T>(name, default);
        method.types.same_argument.push(T::is_same);
        method
    }

    pub fn finish(self) {
        self.service.spec.methods.push(MethodSpec { args: Parameters::new(self.parameters), ..self.spec });
        self.service.types.push(self.types);
    }
}

/// An argument, or the `Ok` half of a reply.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel in a call",
    label = "this needs serde",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to it; it must also be `Send + Sync + 'static`"
)]
pub trait Travels: Send + Sync + Sized + 'static {
    const STREAM: bool;
    fn value_type() -> ValueType;
    fn erase(self) -> Returned;
    fn restore(returned: Returned) -> Self;
    fn is_same(first: Value, second: Value) -> bool;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Travels for T {
    const STREAM: bool = false;

    fn value_type() -> ValueType {
        ValueType::of::<T>()
    }

    fn erase(self) -> Returned {
        Returned::Value(Value::new(self))
    }

    #[inline]
    fn restore(returned: Returned) -> Self {
        let (Returned::Value(value) | Returned::UserError(value)) = returned else { unreachable!("{TYPED}") };
        value.take().expect(TYPED)
    }

    fn is_same(first: Value, second: Value) -> bool {
        first.is_same::<T>(second)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Travels for Streaming<T> {
    const STREAM: bool = true;

    fn value_type() -> ValueType {
        ValueType::of::<T>()
    }

    fn erase(self) -> Returned {
        Returned::Stream(ItemSource::new(self))
    }

    fn restore(returned: Returned) -> Self {
        let Returned::Received(items) = returned else { unreachable!("{TYPED}") };
        items.typed()
    }

    fn is_same(_: Value, _: Value) -> bool {
        false
    }
}

/// A method's return type.
#[diagnostic::on_unimplemented(
    message = "a remote method cannot return `{Self}`",
    label = "expected `Result<T, E>`",
    note = "`T` is a serde type or `rpc_core::Streaming` of one",
    note = "`E` is `rpc_core::Error`, or a serde type that implements `From<rpc_core::Error>`",
    note = "a serde type has `#[derive(serde::Serialize, serde::Deserialize)]` and is `Send + Sync + 'static`"
)]
pub trait Returns: Sized + 'static {
    /// The reply or item, whether it is a stream, and the user's error type.
    fn types() -> (ValueType, bool, Option<ValueType>);
    fn split(self) -> Returned;
    fn join(returned: Returned) -> Self;
    fn remake_error(original: Value, cause: Error) -> Option<Value>;
}

#[diagnostic::do_not_recommend]
impl<T: Travels, E> Returns for Result<T, E>
where
    E: From<Error> + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    fn types() -> (ValueType, bool, Option<ValueType>) {
        (T::value_type(), T::STREAM, (TypeId::of::<E>() != TypeId::of::<Error>()).then(E::value_type))
    }

    fn split(self) -> Returned {
        match self {
            Ok(value) => value.erase(),
            Err(error) => match (&error as &dyn Any).downcast_ref::<Error>() {
                Some(error) => Returned::Error(error.clone()),
                None => Returned::UserError(Value::new(error)),
            },
        }
    }

    fn join(returned: Returned) -> Self {
        match returned {
            Returned::Error(error) => Err(error.into()),
            Returned::UserError(_) => Err(E::restore(returned)),
            _ => Ok(T::restore(returned)),
        }
    }

    fn remake_error(original: Value, cause: Error) -> Option<Value> {
        let (original, remade) = (original.take::<E>()?, E::from(cause));
        (discriminant(&original) == discriminant(&remade)).then(|| Value::new(remade))
    }
}

/// The return type of a `oneway` method.
#[diagnostic::on_unimplemented(
    message = "a `oneway` method cannot return `{Self}`",
    label = "nobody waits for the value: return `rpc_core::Result<()>`"
)]
pub trait ReturnsNothing: Returns {}

#[diagnostic::do_not_recommend]
impl<E> ReturnsNothing for Result<(), E> where Self: Returns {}

/// `Streams::<T>::COUNT` is 1 for a stream or a `Result` of one, and 0 for any other type, whatever alias names it.
pub struct Streams<T>(PhantomData<T>);

impl<T> Streams<Streaming<T>> {
    /// An inherent constant wins over the trait's.
    pub const COUNT: u8 = 1;
}

impl<T, E> Streams<Result<Streaming<T>, E>> {
    pub const COUNT: u8 = 1;
}

/// The other case of [`Streams`].
pub trait NotAStream {
    /// Not a stream.
    const COUNT: u8 = 0;
}

impl<T> NotAStream for Streams<T> {}

/// Ties a proxy type to the implementations of its trait.
#[diagnostic::on_unimplemented(
    message = "`{T}` does not implement the trait that `{Self}` calls",
    note = "implement the service's trait for it, with `#[rpc_core::async_trait]` on the `impl`"
)]
pub trait ServedBy<T: ?Sized> {
    /// Runs one method.
    fn dispatch(service: &T, call: Invocation) -> BoxFuture<'_, Returned>;
}

/// One decoded call on its way into a handler.
pub struct Invocation {
    pub(crate) method: usize,
    pub(crate) types: &'static MethodTypes,
    /// Last argument first.
    pub(crate) reversed: Values,
}

impl Invocation {
    #[inline]
    pub fn method(&self) -> usize {
        self.method
    }

    #[inline]
    pub fn argument<T: 'static>(&mut self) -> T {
        self.reversed.pop().and_then(Value::take).expect(TYPED)
    }

    pub fn finish<R: 'static>(&self, result: R) -> Returned {
        (self.types.split)(&mut Some(result))
    }

    pub fn unknown(&self) -> Returned {
        Returned::Error(Error::new(ErrorKind::UnknownMethod, format!("no method number {}", self.method)))
    }
}

#[inline(always)]
pub fn boxed<'a, T>(future: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    pinned_with(|| future)
}

#[inline(always)]
pub fn values<const N: usize>(values: [Value; N]) -> Values {
    let mut all = Values::new();
    for value in values {
        all.push(value);
    }
    all
}
