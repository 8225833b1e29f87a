//! What the macro tells the framework about a service.

use std::time::Duration;

use crate::codec::shape::hash;
use crate::codec::{Parameters, ValueType, combine};

/// A type that knows a service's contract. Every generated proxy, such as `HelloServiceClient`, is one.
pub trait Described {
    #[doc(hidden)]
    fn spec() -> &'static ServiceSpec;
}

/// A service as its trait declares it.
#[doc(hidden)]
#[derive(Debug)]
pub struct ServiceSpec {
    pub(crate) name: &'static str,
    pub(crate) version: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) methods: Vec<MethodSpec>,
}

#[derive(Debug)]
pub(crate) struct MethodSpec {
    pub name: &'static str,
    pub doc: &'static str,
    pub idempotent: bool,
    pub cancellable: bool,
    pub oneway: bool,
    pub timeout: Option<Duration>,
    /// Every argument but the stream.
    pub args: Parameters,
    /// The stream argument's name and item type.
    pub input: Option<(&'static str, ValueType)>,
    /// The reply, or its item type if it `streams`.
    pub output: ValueType,
    pub streams: bool,
    /// `None` for the framework's own error. A typed error always travels named.
    pub error: Option<ValueType>,
}

impl MethodSpec {
    /// Covers all that a caller sends. It is hashed on each call of this function, so keep the result.
    pub(crate) fn request_fingerprint(&self) -> Option<u64> {
        match &self.input {
            Some((_, item)) => combine(self.args.fingerprint(), item.fingerprint()),
            None => self.args.fingerprint(),
        }
    }

    /// Covers what a caller gets back, apart from errors.
    pub(crate) fn reply_fingerprint(&self) -> Option<u64> {
        combine(Some(hash(if self.streams { "stream" } else { "reply" })), self.output.fingerprint())
    }
}
