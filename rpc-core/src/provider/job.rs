//! Runs one admitted call: the user's layers, then decode, the handler and encode.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::admission::Permit;
use super::detach::run_to_end;
use super::table::Route;
use crate::codec::{Input, Payload};
use crate::context::Head;
use crate::error::find_nested;
use crate::generated::{Invocation, Returned};
use crate::middleware::{Next, Request, Response};
use crate::streaming::Items;
use crate::wire::codec_error;
use crate::wire::envelope::{Encoded, Reply, Status};
use crate::wire::lane::ItemFormat;
use crate::{CallId, Codec, Context, Error, ErrorKind, Outcome, Result, trace};

pub struct Job {
    permit: Permit,
    head: Head,
    received: Instant,
    pub work: Work,
}

/// What the handler needs, beside the head that layers may change.
pub struct Work {
    pub arguments: Encoded,
    reply_codec: Codec,
    pub input: Option<Items>,
    /// Called once the handler is sure to start.
    pub on_start: Option<Box<dyn FnOnce() + Send>>,
}

pub struct Finished {
    pub reply: Reply<Payload>,
    pub stream: Option<Box<(Items, ItemFormat)>>,
    /// To keep until the reply has left. A handler that outlives its call has it instead.
    pub permit: Option<Permit>,
}

impl Job {
    pub fn new(
        permit: Permit,
        head: Head,
        arguments: Encoded,
        reply_codec: Codec,
        received: Instant,
    ) -> Self {
        Self { permit, head, received, work: Work { arguments, reply_codec, input: None, on_start: None } }
    }

    pub fn route(&self) -> &Route {
        &self.permit.route
    }

    /// Answers a one-way call as soon as its handler starts, which is after the layers have let it through.
    pub async fn accept(mut self) -> Finished {
        let (started, accepted) = oneshot::channel();
        self.work.on_start = Some(Box::new(move || _ = started.send(())));
        let target = self.route().target.clone();
        let running = tokio::spawn(async move {
            let finished = self.run().await;
            if let Some(error) = finished.reply.failure().filter(|error| error.outcome() != Outcome::NotRun) {
                tracing::warn!("the one-way call {target} failed: {error:?}");
            }
            finished
        });
        match accepted.await {
            Ok(()) => Reply::from(Status::Accepted).into(),
            Err(_) => running.await.unwrap_or_else(|_| halted().into()),
        }
    }

    pub async fn run(self) -> Finished {
        let Self { permit, head, received, work } = self;
        let route = permit.route.clone();
        let mut measured = route.metrics.measure(received);
        let span = trace::serve(&route.target, head.call_id.unwrap_or_else(CallId::random), &head.metadata);

        let mut finished = match in_time(head.deadline, Some(received)) {
            Err(error) => error.into(),
            Ok(()) if route.layers.is_empty() => {
                Finished { permit: Some(permit), ..execute(&route, head, work, &span).await }
            }
            Ok(()) => Box::pin(layered(permit, head, work, &span)).await,
        };
        if let Err(error) = finished.reply.metadata.check() {
            let outcome = finished.failure().map_or(Outcome::Ran, |(_, outcome)| outcome);
            finished = Error::new(ErrorKind::BadReply, error.message()).with_outcome(outcome).into();
        }
        measured.failure = finished.failure();
        if let Status::Error(error) = &finished.reply.status {
            trace::record_failure(&span, error);
        }
        finished
    }
}

impl Finished {
    fn failure(&self) -> Option<(ErrorKind, Outcome)> {
        match &self.reply.status {
            Status::Error(error) => Some((error.kind(), error.outcome())),
            Status::UserError { .. } => Some((ErrorKind::Application, Outcome::Ran)),
            _ => None,
        }
    }
}

impl From<Reply<Payload>> for Finished {
    fn from(reply: Reply<Payload>) -> Self {
        Self { reply, stream: None, permit: None }
    }
}

impl From<Error> for Finished {
    fn from(error: Error) -> Self {
        Reply::from(error).into()
    }
}

/// Refuses work that is too late, or that has spent a third of its time waiting for a thread.
///
/// Without the second rule, an overloaded provider would start every call just before its deadline and finish none
/// in time.
fn in_time(deadline: Option<Instant>, received: Option<Instant>) -> Result<()> {
    const ORDINARY_WAIT: Duration = Duration::from_millis(20);
    let Some(deadline) = deadline else { return Ok(()) };
    let now = Instant::now();
    if now >= deadline {
        let error = Error::new(ErrorKind::Timeout, "the deadline passed before the handler could start");
        return Err(error.with_outcome(Outcome::NotRun));
    }
    match received.map(|received| now - received) {
        Some(waited) if waited > ORDINARY_WAIT && waited * 2 > deadline - now => {
            Err(Error::new(ErrorKind::Overloaded, format!("the call waited {waited:.0?} for a free thread")))
        }
        _ => Ok(()),
    }
}

async fn layered(permit: Permit, head: Head, work: Work, span: &Span) -> Finished {
    const WAITING: u8 = 0;
    const STARTED: u8 = 1;
    /// The handler did not run, and now never will.
    const NOT_RUN: u8 = 2;
    const RAN: u8 = 3;

    let shared = Arc::new((permit, AtomicU8::new(WAITING)));
    let route = shared.0.route.clone();
    let context = Context::of(head.clone(), span.clone());
    let (below, span_below, cancellable) = (shared.clone(), span.clone(), route.spec.cancellable);
    let handle = async move |head: Head| {
        let (permit, stage) = &*below;
        in_time(head.deadline, None)?;
        stage.compare_exchange(WAITING, STARTED, SeqCst, SeqCst).map_err(|_| halted())?;
        let finished = execute(&permit.route, head, work, &span_below).await;
        match finished.failure().map_or(Outcome::Ran, |(_, outcome)| outcome) {
            Outcome::NotRun => stage.store(NOT_RUN, SeqCst),
            Outcome::Unknown => {}
            Outcome::Ran => stage.store(RAN, SeqCst),
        }
        let Reply { metadata, status } = finished.reply;
        match status {
            Status::Error(error) => Err(error.with_all_metadata(&metadata)),
            status => Ok(Response::new(
                metadata,
                matches!(status, Status::UserError { .. }),
                (status, finished.stream),
            )),
        }
    };
    let request = Request::new(route.target.clone(), head, move |head| run_to_end(handle(head), cancellable));

    let layers = AssertUnwindSafe(async { Next::run_all(&route.layers, request).await }).catch_unwind();
    let ended = route.common.halted.run_until_cancelled(context.scope(layers.instrument(span.clone()))).await;
    let panicked = |_| Err(Error::new(ErrorKind::Middleware, "a layer panicked"));
    let finished =
        match ended.unwrap_or_else(|| Ok(Err(halted()))).unwrap_or_else(panicked).and_then(Response::open) {
            Ok((metadata, (status, stream))) => {
                Finished { reply: Reply { metadata, status }, stream, permit: None }
            }
            Err(error) if error.is_injected() => error.into(),
            // Whatever outcome a layer claims, only the stage knows.
            Err(error) => error
                .with_outcome(match shared.1.compare_exchange(WAITING, NOT_RUN, SeqCst, SeqCst) {
                    Ok(_) | Err(NOT_RUN) => Outcome::NotRun,
                    Err(RAN) => Outcome::Ran,
                    Err(_) => Outcome::Unknown,
                })
                .into(),
        };
    Finished { permit: Arc::into_inner(shared).map(|(permit, _)| permit), ..finished }
}

async fn execute(route: &Route, mut head: Head, work: Work, span: &Span) -> Finished {
    let Work { arguments, reply_codec, input, on_start } = work;
    // Nobody waits for a one-way call, and an open stream has no deadline.
    head.deadline.take_if(|_| route.spec.oneway || input.is_some());
    let deadline = head.deadline.filter(|_| route.spec.cancellable);
    let context = Context::of(head, span.clone());

    let mut handler = match guarded(|| decode(route, arguments, input)) {
        Ok(invocation) => route.handler.call(invocation),
        Err(error) => return error.with_outcome(Outcome::NotRun).into(),
    };
    on_start.into_iter().for_each(|started| started());
    // Most handlers end at their first poll, and never pay for watching anything else.
    let mut interrupt: Option<Pin<Box<_>>> = None;
    let returned = std::future::poll_fn(|cx| {
        let _entered = span.enter();
        match guarded(|| Ok(context.clone().enter(|| handler.as_mut().poll(cx)))) {
            Ok(Poll::Pending) => {}
            Ok(Poll::Ready(returned)) => return Poll::Ready(Ok(returned)),
            Err(error) => return Poll::Ready(Err(error)),
        }
        interrupt.get_or_insert_with(|| Box::pin(interruption(route, deadline))).as_mut().poll(cx).map(Err)
    });
    let mut finished = returned
        .await
        .and_then(|returned| guarded(|| encode(route, returned, reply_codec, &context)))
        .unwrap_or_else(Finished::from);
    let mut metadata = context.take_reply_metadata();
    metadata.merge(finished.reply.metadata.entries());
    finished.reply.metadata = metadata;
    finished
}

async fn interruption(route: &Route, deadline: Option<Instant>) -> Error {
    let halt = route.common.halted.cancelled().map(|()| halted());
    let late = |_| Error::new(ErrorKind::Timeout, "the deadline passed, and the handler was cancelled");
    match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, halt).await.unwrap_or_else(late),
        None => halt.await,
    }
}

fn halted() -> Error {
    Error::new(ErrorKind::ConnectionLost, "the provider stopped before the call ended")
}

/// Runs the user's code. A panic's text goes to the panic hook, never to the caller.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Panic, "the handler panicked; the provider's log has the cause"))
    })
}

fn decode(route: &Route, arguments: Encoded, input: Option<Items>) -> Result<Invocation> {
    let values =
        route.spec.args.decode(arguments.codec, Input::Shared(&arguments.bytes), route.common.limits);
    let mut values = values.map_err(|error| codec_error(ErrorKind::BadRequest, "bad arguments", &error))?;
    if let (Some(argument), Some(items)) = (&route.glue.input, input) {
        values.insert(argument.position, (argument.restore)(items));
    }
    values.reverse();
    Ok(Invocation { method: route.number, glue: route.glue, reversed: values })
}

fn encode(route: &Route, returned: Returned, codec: Codec, context: &Context) -> Result<Finished> {
    let (spec, limits) = (route.spec, route.common.limits);
    let unencodable = |error| codec_error(ErrorKind::BadReply, "cannot encode the reply", &error);
    let status = match (returned, &spec.error) {
        (Returned::Value(value), _) => {
            Status::Value(spec.output.encode(&value, codec, limits).map_err(unencodable)?)
        }
        (Returned::Stream(mut items), _) => {
            let context = context.changed(|head| head.deadline = None);
            let items =
                futures_util::stream::poll_fn(move |cx| context.clone().enter(|| items.poll_next_unpin(cx)));
            let stream = Some(Box::new((items.boxed(), ItemFormat { ty: &spec.output, codec, limits })));
            return Ok(Finished { reply: Status::Stream.into(), stream, permit: None });
        }
        (Returned::Error(error), _) if error.is_refusal() => return Err(error),
        (Returned::Error(error), _) => return Err(error.passed_up()),
        (Returned::UserError(error), Some(ty)) => {
            let codec = if codec.is_positional() { Codec::Named } else { codec };
            let (payload, nested) = find_nested(|| ty.encode(&error, codec, limits));
            if let [error] = &nested[..]
                && error.is_refusal()
            {
                return Err(error.clone());
            }
            Status::UserError {
                payload: payload.map_err(unencodable)?,
                in_doubt: nested.iter().any(Error::in_doubt),
            }
        }
        (Returned::UserError(_), None) => unreachable!("a method with a user's error has its type"),
    };
    Ok(Reply::from(status).into())
}
