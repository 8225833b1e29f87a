//! The seam for a protocol that has its own framing and its own encoding, and so can't carry our envelope.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use rpc_codec::{Batch, Codec, Input, Limits, Value, ValueType, Values};
use rpc_contract::MethodSpec;

use super::node::Node;
use crate::wire::stream::{ItemSource, ReceivedItems};
use crate::{CallId, Error, ErrorKind, Metadata, Result, Streaming, trace};

/// Calls one node at a time. Discovery, balancing, health and the retry rule work as they do for HTTP.
#[async_trait]
pub trait Protocol: Send + Sync + 'static {
    /// How its values are written.
    fn format(&self) -> Arc<dyn Format>;

    /// Gets ready to call, as by connecting. Nothing counts as sent until this has ended.
    async fn prepare(&self, node: &Node) -> Result<()> {
        let _ = node;
        Ok(())
    }

    /// Sends one attempt. The future is dropped at the deadline.
    ///
    /// An error's [outcome](Error::with_outcome) must be [`NotRun`](crate::Outcome::NotRun) only if the handler can
    /// never start. The kinds `Connect` and `Draining` take the node out of use at once.
    async fn call(&self, node: &Node, call: Call) -> Result<Reply>;

    /// `Ok` if the node takes calls to `service`, and the kind `Draining` if it says that it does not.
    /// Tools ask this of a node whose record names the protocol.
    async fn health(&self, node: &Node, service: &str) -> Result<()> {
        let _ = (node, service);
        Err(Error::new(ErrorKind::Unsupported, "its protocol has no health check"))
    }
}

/// Writes and reads the values of calls. [`Codec::Named`] and [`Codec::Json`] are two.
pub trait Format: Send + Sync + 'static {
    /// `values` holds every argument but the stream, or else one value.
    fn encode(&self, method: &MethodSpec, part: Part, values: &[Value], limits: Limits) -> Result<Bytes>;

    /// The reverse of [`encode`](Self::encode).
    fn decode(
        &self,
        method: &MethodSpec,
        part: Part,
        bytes: Bytes,
        limits: Limits,
        grant: Grant<'_>,
    ) -> Result<Values>;

    /// Adds a stream's item to a chunk, and says whether the next may join it. That saves much of the time of small
    /// items, if the protocol can tell them apart again. By default each item is a chunk.
    fn append(
        &self,
        method: &MethodSpec,
        part: Part,
        item: Value,
        limits: Limits,
        chunk: &mut Vec<u8>,
    ) -> Result<bool> {
        *chunk = self.encode(method, part, &[item], limits)?.into();
        Ok(false)
    }

    /// What the spans of its calls have as `rpc.system`, in OpenTelemetry's conventions.
    fn system(&self) -> &'static str {
        trace::SYSTEM
    }

    /// Whether it is JSON, which a tool that has no trait can write and read.
    fn is_json(&self) -> bool {
        false
    }
}

/// Is given the bytes that a large value takes so far, before they are taken. If it says no, decoding has to stop.
pub type Grant<'a> = &'a mut dyn FnMut(usize) -> bool;

/// Which of a method's values is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Its arguments, without the stream.
    Arguments,
    /// One item of its argument stream.
    ArgumentItem,
    /// Its reply, or one item of its reply stream.
    Reply,
    /// Its own error type.
    Error,
}

/// One attempt at a call.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call {
    /// The service's name.
    pub service: String,
    /// The service's version.
    pub version: String,
    /// The method's name on the wire.
    pub method: String,
    /// The method as the caller's trait declares it. A tool that has no trait gives none, and a provider needs none.
    pub spec: Option<&'static MethodSpec>,
    /// The same for every attempt of the call.
    pub call_id: CallId,
    /// The time until the caller stops waiting.
    pub timeout: Option<Duration>,
    /// Whether an earlier attempt may have run.
    pub repeat: bool,
    /// The call's metadata.
    pub metadata: Metadata,
    /// The encoded arguments.
    pub arguments: Bytes,
    /// The encoded items of the argument stream. Once it has been polled, the call has no deadline and no retry.
    pub items: Option<Streaming<Bytes>>,
}

/// What a handler gave.
#[derive(Debug)]
pub struct Reply {
    /// The reply's metadata.
    pub metadata: Metadata,
    /// The rest.
    pub body: Body,
}

/// The encoded part of a [`Reply`].
#[derive(Debug)]
pub enum Body {
    /// `Ok` with a value.
    Value(Bytes),
    /// `Ok` with a stream.
    Stream(Streaming<Bytes>),
    /// A one-way call has started.
    Accepted,
    /// `Err` of the user's own type.
    Error {
        /// The error.
        value: Bytes,
        /// The kind of the [`Error`] that `From` made it from, or else [`ErrorKind::Application`].
        kind: ErrorKind,
        /// Whether it holds an [`Error`] that is in doubt.
        in_doubt: bool,
    },
}

impl Call {
    /// A first attempt with a new id, and no deadline, metadata or stream.
    pub fn new(service: &str, version: &str, method: &str, arguments: Bytes) -> Self {
        Self {
            service: service.to_owned(),
            version: version.to_owned(),
            method: method.to_owned(),
            spec: None,
            call_id: CallId::random(),
            timeout: None,
            repeat: false,
            metadata: Metadata::new(),
            arguments,
            items: None,
        }
    }
}

impl Part {
    /// The type of this part. The arguments have several, and a method may lack the part.
    pub fn type_in(self, method: &MethodSpec) -> Option<&ValueType> {
        match self {
            Self::Arguments => None,
            Self::ArgumentItem => method.input.as_ref().map(|(_, ty)| ty),
            Self::Reply => Some(&method.output),
            Self::Error => method.error.as_ref(),
        }
    }
}

/// Nothing compares fingerprints here, so a positional codec is taken to mean the named one.
impl Format for Codec {
    fn encode(&self, method: &MethodSpec, part: Part, values: &[Value], limits: Limits) -> Result<Bytes> {
        let codec = by_name(*self);
        let encoded = match (part.type_in(method), values) {
            (Some(ty), [value]) => ty.encode(value, codec, limits),
            _ => method.args.encode(values, codec, limits),
        };
        encoded.map(|payload| payload.into_bytes()).map_err(|error| format_error(&error))
    }

    fn decode(
        &self,
        method: &MethodSpec,
        part: Part,
        bytes: Bytes,
        limits: Limits,
        grant: Grant<'_>,
    ) -> Result<Values> {
        let (codec, input) = (by_name(*self), Input::Shared(&bytes));
        let decoded = match part.type_in(method) {
            Some(ty) => ty.decode(codec, input, limits).map(|value| Values::from_iter([value])),
            None => method.args.decode_metered(codec, input, limits, grant),
        };
        decoded.map_err(|error| format_error(&error))
    }

    fn is_json(&self) -> bool {
        *self == Self::Json
    }
}

fn by_name(codec: Codec) -> Codec {
    if codec.is_positional() { Codec::Named } else { codec }
}

fn format_error(error: &rpc_codec::CodecError) -> Error {
    Error::new(
        if error.over_limit() { ErrorKind::TooLarge } else { ErrorKind::BadRequest },
        error.to_string(),
    )
}

/// A [`Format`] for one method, whose errors have the kind and outcome that their part implies.
#[derive(Clone)]
pub(crate) struct Formatted {
    pub format: Arc<dyn Format>,
    pub method: &'static MethodSpec,
    pub limits: Limits,
}

impl Formatted {
    pub fn encode(&self, part: Part, values: &[Value]) -> Result<Bytes> {
        self.format
            .encode(self.method, part, values, self.limits)
            .map_err(|error| explain("encode", part, &error))
    }

    pub fn decode(&self, part: Part, bytes: Bytes, grant: Grant<'_>) -> Result<Values> {
        self.format
            .decode(self.method, part, bytes, self.limits, grant)
            .map_err(|error| explain("decode", part, &error))
    }

    pub fn decode_one(&self, part: Part, bytes: Bytes) -> Result<Value> {
        let missing = || explain("decode", part, &Error::application("the format gave no value"));
        self.decode(part, bytes, &mut |_| true)?.pop().ok_or_else(missing)
    }

    /// `source` gives the stream when the first item is wanted.
    pub fn encode_items(
        self,
        part: Part,
        source: impl FnOnce() -> Result<ItemSource> + Send + 'static,
    ) -> Streaming<Bytes> {
        let chunks = stream::once(async { source() }).flat_map(move |source| match source {
            Ok(source) => self.clone().chunks(part, source).left_stream(),
            Err(error) => stream::iter([Err(error)]).right_stream(),
        });
        Streaming::until_error(chunks.map_err(|error| error.passed_up()))
    }

    fn chunks(self, part: Part, mut source: ItemSource) -> impl Stream<Item = Result<Bytes>> {
        // The items before the end go out first.
        let mut end = None;
        // A chunk gets the room that the last one needed, since growing it would copy every item again. A sixteenth
        // more is for the item that overfills it.
        let mut room = 0;
        stream::poll_fn(move |cx| {
            let (mut chunk, mut has_items) = (Vec::new(), false);
            if end.is_none() {
                let more = ready!(source.poll_values(cx, &mut |item| {
                    chunk.reserve(std::mem::take(&mut room));
                    let appended = self.format.append(self.method, part, item, self.limits, &mut chunk);
                    let may_join = appended.map_err(|error| explain("encode", part, &error))?;
                    has_items = true;
                    Ok(may_join && chunk.len() < Batch::FULL)
                }));
                end = (!matches!(more, Ok(true))).then(|| more.err());
            }
            Poll::Ready(if has_items {
                room = chunk.len().min(Batch::FULL) * 17 / 16;
                Some(Ok(chunk.into()))
            } else {
                end.as_mut().and_then(Option::take).map(Err)
            })
        })
    }

    pub fn decode_items(self, part: Part, items: Streaming<Bytes>) -> ReceivedItems {
        ReceivedItems::Values(Streaming::until_error(items.map(move |bytes| self.decode_one(part, bytes?))))
    }
}

fn explain(verb: &str, part: Part, cause: &Error) -> Error {
    let (what, kind) = match part {
        Part::Arguments => ("the arguments", ErrorKind::BadRequest),
        Part::ArgumentItem => ("a stream item", ErrorKind::BadReply),
        Part::Reply => ("the reply", ErrorKind::BadReply),
        Part::Error => ("the method's error", ErrorKind::BadReply),
    };
    let shown = if cause.kind() == ErrorKind::TooLarge { ErrorKind::TooLarge } else { kind };
    let error = Error::new(shown, format!("cannot {verb} {what}: {}", cause.message()));
    if part == Part::Arguments { error } else { error.answer_lost() }
}
