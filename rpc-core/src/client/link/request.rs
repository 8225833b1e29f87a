//! What a link is given, and what it gives back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rpc_codec::{Codec, Limits, Payload};
use rpc_contract::MethodSpec;
use tokio::time::Instant;

use super::arguments::Arguments;
use super::delivery::Delivery;
use crate::definition::Returned;
use crate::error::Verdict;
use crate::wire::envelope::{CallHead, Encoded, Expects, Reply, Status, Target, UserFailure};
use crate::wire::errors::{protocol_error, too_large};
use crate::wire::frame::BULK;
use crate::wire::stream::{ItemReader, ItemSource};
use crate::{CallId, Context, Error, ErrorKind, Metadata, Outcome, Result};

/// A method as its caller knows it, with all that can be worked out before a call.
pub struct RemoteMethod {
    /// `None` for a method that is called with JSON.
    pub spec: Option<&'static MethodSpec>,
    pub idempotent: bool,
    pub oneway: bool,
    /// No other in this process has the same, so a connection can remember things about it.
    id: u64,
    /// One for each codec that a reply may be asked for in.
    targets: [Arc<Target>; 4],
    /// Whether its last request was a large message.
    large: AtomicBool,
}

/// A call's argument stream. It can be sent only once, so the first attempt whose handler starts takes it.
pub struct ArgumentStream(Mutex<Option<ItemSource>>);

/// One attempt.
pub struct Request<'a> {
    pub method: &'a RemoteMethod,
    pub call_id: CallId,
    /// The name that this program gives itself.
    pub program: &'a Arc<str>,
    pub deadline: Instant,
    pub metadata: &'a Metadata,
    pub arguments: &'a Arguments,
    /// Whether a later attempt may need the values themselves. Decoding would lose a field that only `Serialize` has.
    pub keep_values: bool,
    pub stream: Option<&'a Arc<ArgumentStream>>,
    pub priority: Option<u8>,
    pub limits: Limits,
    pub delivery: &'a Delivery,
    /// The codec that the caller would like, for both the arguments and the reply.
    pub codec: Codec,
    /// The latest reading of the clock. A link takes another after it has waited.
    pub now: Instant,
    /// Whether `delivery` counts this attempt as sent. It starts false.
    pub sent: bool,
}

/// What a handler gave.
pub struct Response {
    pub metadata: Metadata,
    pub body: Body,
}

/// Values are left encoded, so that those of an attempt that loses a race are never decoded.
pub enum Body {
    Value(Encoded),
    UserError(Encoded, UserFailure),
    Stream(Box<ItemReader>),
    Accepted,
    /// From a protocol that has a format of its own.
    Decoded(Box<Returned>, Option<UserFailure>),
}

impl RemoteMethod {
    pub fn typed(service: &str, version: &str, spec: &'static MethodSpec) -> Self {
        let method = Self::new([service, version, spec.name], Expects::of(spec, Codec::Named));
        Self { spec: Some(spec), idempotent: spec.idempotent, oneway: spec.oneway, ..method }
    }

    pub fn json(names: [&str; 3], idempotent: bool, oneway: bool) -> Self {
        Self { idempotent, oneway, ..Self::new(names, Expects::JSON) }
    }

    fn new(names: [&str; 3], expects: Expects) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let targets = std::array::from_fn(|byte| {
            let reply_codec = Codec::from_byte(byte as u8).unwrap_or(Codec::Named);
            let [service, version, method] = names.map(str::to_owned);
            Arc::new(Target { service, version, method, expects: Expects { reply_codec, ..expects } })
        });
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Self { spec: None, idempotent: false, oneway: false, id, targets, large: false.into() }
    }

    /// Its names and types, whatever the codec.
    pub fn target(&self) -> &Arc<Target> {
        self.target_for(Codec::Named)
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn target_for(&self, reply_codec: Codec) -> &Arc<Target> {
        &self.targets[usize::from(reply_codec.to_byte())]
    }

    pub(super) fn sends_large_messages(&self) -> bool {
        self.large.load(Relaxed)
    }
}

impl ArgumentStream {
    /// Its items are made in the current context.
    pub fn new(mut source: ItemSource) -> Arc<Self> {
        source.context = Context::current();
        Arc::new(Self(Mutex::new(Some(source))))
    }

    /// From then on the call has no deadline and no other attempt.
    pub fn is_taken(&self) -> bool {
        self.0.lock().is_none()
    }

    pub(super) fn take(&self) -> Result<ItemSource> {
        let taken = || Error::new(ErrorKind::Cancelled, "another attempt has the argument stream");
        self.0.lock().take().ok_or_else(taken)
    }
}

impl<'a> Request<'a> {
    pub(super) fn target(&self) -> &'a Arc<Target> {
        self.method.target_for(self.codec)
    }

    pub(super) fn encode(&mut self, codec: Codec) -> Result<Payload> {
        let payload = match (self.arguments, self.method.spec) {
            (Arguments::Typed(values), Some(spec)) => {
                values.encode(&spec.args, codec, self.limits, self.keep_values)?
            }
            (Arguments::Json(json), _) if json.len() > self.limits.max_bytes => {
                return Err(too_large("a request", json.len(), self.limits.max_bytes));
            }
            (Arguments::Json(json), _) => Payload::from_bytes(Codec::Json, json.clone()),
            (Arguments::Typed(_), None) => unreachable!("only a generated proxy has typed arguments"),
        };
        let large = payload.len() >= BULK;
        if large {
            self.now = Instant::now();
        }
        // Every thread reads this, so it is written only when it changes.
        if large != self.method.sends_large_messages() {
            self.method.large.store(large, Relaxed);
        }
        self.delivery.set_request_codec(payload.codec());
        Ok(payload)
    }

    /// Call this just before the attempt leaves, for the head to send with it. From here the call may have run.
    pub(super) fn begin(&mut self) -> Result<CallHead<&'a Metadata>> {
        if self.now >= self.deadline {
            let error = Error::new(ErrorKind::Timeout, "the deadline passed before the call was sent");
            return Err(error.with_outcome(Outcome::NotRun));
        }
        let repeat = self.delivery.begin()?;
        self.sent = true;
        Ok(CallHead {
            call_id: self.call_id,
            timeout: Some(self.deadline - self.now),
            repeat,
            metadata: self.metadata,
        })
    }

    /// What was sent is now known not to have run.
    pub(super) fn refused(&mut self) {
        if std::mem::take(&mut self.sent) {
            self.delivery.refused();
        }
    }

    pub(super) fn has_streams(&self) -> bool {
        let expects = self.target().expects;
        expects.sends_stream || expects.takes_stream
    }

    pub(super) fn refuse_streams(&self, carrier: &str) -> Result<()> {
        let expects = self.target().expects;
        if expects.sends_stream || !expects.takes_value {
            let message = format!("{carrier} cannot carry a stream; that needs an upgraded HTTP connection");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }
}

impl Response {
    #[inline(always)]
    pub(super) fn new(reply: Reply<Encoded>, items: Option<Box<ItemReader>>) -> Result<Self> {
        let body = match (reply.status, items) {
            (Status::Value(value), _) => Body::Value(value),
            (Status::UserError(value, failure), _) => Body::UserError(value, failure),
            (Status::Accepted, _) => Body::Accepted,
            (Status::Stream, Some(items)) => Body::Stream(items),
            (Status::Error(error), _) => return Err(error.with_all_metadata(&reply.metadata)),
            (Status::Stream | Status::Mismatch, _) => {
                return Err(protocol_error("a reply that does not fit the call"));
            }
        };
        Ok(Self { metadata: reply.metadata, body })
    }
}

impl Body {
    /// `Some` for an error of the user's own type.
    pub fn failure(&self) -> Option<UserFailure> {
        match self {
            Self::UserError(_, failure) => Some(*failure),
            Self::Decoded(_, failure) => *failure,
            _ => None,
        }
    }

    pub fn verdict(&self) -> Verdict {
        let failed = |failure: UserFailure| Verdict { outcome: Outcome::Ran, in_doubt: failure.in_doubt };
        self.failure().map_or(Verdict::SUCCEEDED, failed)
    }
}
