//! The seam for carrying calls some other way than HTTP, as `rpc-amqp` does.
//!
//! A transport moves opaque request and reply bytes. Codecs, deadlines, retries, admission, layers, traces and
//! metrics stay on this side of the seam, and so are the same for every transport.

mod message;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
pub use message::{from_json, incoming_context, outgoing_metadata, to_json};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::codec::Payload;
use crate::provider::{Host, Job, run_to_end};
use crate::wire::envelope::Reply;
use crate::wire::json;
use crate::{CallId, Error, Metadata, Result};

/// A way to carry calls. To a client it is one endpoint that is never ejected.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Names the endpoint in errors and traces. It holds no password.
    fn name(&self) -> String;

    /// Sends one attempt and gives its reply, or `None` for a one-way call that is safely stored.
    ///
    /// The future is dropped at the deadline. An error's [outcome](Error::with_outcome) must be
    /// [`NotRun`](crate::Outcome::NotRun) only if no provider can get the request. Those of the kinds `Connect`,
    /// `ConnectionLost`, `Unavailable` and `Overloaded` are then tried again.
    async fn call(&self, attempt: Attempt<'_>) -> Result<Option<Bytes>>;

    /// Starts handing requests to `dispatcher`.
    async fn serve(&self, dispatcher: Dispatcher) -> Result<Box<dyn Serving>>;
}

/// A transport's work for one provider. Dropping it stops that work at once.
#[async_trait]
pub trait Serving: Send + Sync {
    /// Takes no more requests, and answers those already taken. It is dropped at the provider's drain limit.
    async fn drain(self: Box<Self>);
}

/// One attempt at a call.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attempt<'a> {
    /// The service's name.
    pub service: &'a str,
    /// The service's version.
    pub version: &'a str,
    /// The method's name on the wire.
    pub method: &'a str,
    /// The same for every attempt of the call.
    pub call_id: CallId,

    /// Whether the caller only waits for it to be stored. Its request then carries no deadline.
    pub oneway: bool,
    /// From [`CallOptions::priority`](crate::CallOptions::priority).
    pub priority: Option<u8>,
    /// The time until the caller stops waiting.
    pub remaining: Duration,
    /// The whole request, for [`Dispatcher::open`] with [`Form::Binary`]. It has a version and holds no credential.
    pub request: Bytes,
}

/// A provider's services, as a transport sees them.
#[derive(Clone)]
pub struct Dispatcher(pub(crate) Arc<Host>);

/// One service and version that a provider hosts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hosted {
    /// The service's name.
    pub service: String,
    /// The service's version.
    pub version: String,
    /// Whether any of its methods is `oneway`.
    pub has_oneway: bool,
    /// How many of its calls the provider admits at once.
    pub capacity: usize,
}

/// How a request and its reply are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As in [`Attempt::request`].
    Binary,
    /// As in `POST /inner`.
    Json,
}

/// A request that has been understood and admitted. It holds its place in the provider until it is run or dropped.
pub struct Incoming {
    job: Job,
    form: Form,
}

/// What to send back.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The reply, in the form of the request.
    pub bytes: Bytes,
    /// Why the call failed, if it did. An error of the user's own type shows as an application error.
    pub error: Option<Error>,
    /// The reply's metadata. In the binary form `bytes` holds it too.
    pub metadata: Metadata,
}

impl Dispatcher {
    /// What the provider hosts.
    pub fn services(&self) -> Vec<Hosted> {
        self.0.table.hosted()
    }

    /// Whether the provider wants requests. A transport takes none while this is false.
    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.0.readiness()
    }

    /// Reads and admits a request, or gives the answer that refuses it. Nothing runs yet.
    ///
    /// The deadline in a binary request counts from now. A JSON request has neither a deadline nor metadata of its
    /// own, so the transport gives them.
    pub fn open(&self, form: Form, request: Bytes, json: JsonExtras) -> Result<Incoming, Answer> {
        let job = match form {
            Form::Binary => self.0.open_binary(request, None, Instant::now()),
            Form::Json => self.0.open_json(&request, json, false, None, Instant::now()),
        };
        job.map(|job| Incoming { job, form }).map_err(|refusal| Answer::new(form, refusal))
    }
}

/// What travels beside a JSON request, in headers.
#[derive(Debug, Default)]
pub struct JsonExtras {
    /// The time until the caller stops waiting.
    pub timeout: Option<Duration>,
    /// The call's metadata.
    pub metadata: Metadata,
}

impl Incoming {
    /// Whether the provider's build lets it run twice.
    pub fn idempotent(&self) -> bool {
        self.job.route().spec.idempotent
    }

    /// Runs the layers and the handler to their end, also for a one-way call. Once polled, the handler goes on even
    /// if this future is dropped, unless it is `cancellable`.
    pub async fn run(self) -> Answer {
        let cancellable = self.job.route().spec.cancellable;
        Answer::new(self.form, run_to_end(self.job.run(), cancellable).await.reply)
    }
}

impl Answer {
    /// The answer that fails a call with `error`, outcome and all.
    pub fn failure(form: Form, error: Error) -> Self {
        Self::new(form, error.into())
    }

    fn new(form: Form, reply: Reply<Payload>) -> Self {
        let error = reply.failure();
        let metadata = reply.metadata.clone();
        let bytes = match form {
            Form::Binary => reply.standalone(),
            Form::Json => json::answer(reply.status).into(),
        };
        Self { bytes, error, metadata }
    }
}
