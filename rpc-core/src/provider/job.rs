//! Runs one admitted call: the check of its deadline, the user's layers, and then `handler.rs`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::admission::Permit;
use super::detach::run_to_end;
use super::handler::{Running, Work, halted};
use super::table::Route;
use crate::codec::Payload;
use crate::context::Head;
use crate::middleware::{Next, Request, Response};
use crate::wire::envelope::{Encoded, Reply, Status};
use crate::wire::lane::Outflow;
use crate::{CallId, Codec, Context, Error, ErrorKind, Outcome, Result, trace};

/// Boxed, so that the futures which carry it stay small.
pub struct Job(Box<Parts>);

struct Parts {
    permit: Permit,
    head: Head,
    received: Instant,
    work: Work,
}

pub struct Finished {
    pub reply: Reply<Payload>,
    pub stream: Option<Box<Outflow>>,
    /// To keep until the reply has left. A handler that outlives its call has it instead.
    pub permit: Option<Permit>,
    /// When it ended, if the clock has been read.
    pub ended: Option<Instant>,
}

impl Job {
    pub fn new(
        permit: Permit,
        head: Head,
        arguments: Encoded,
        reply_codec: Codec,
        received: Instant,
    ) -> Self {
        let work = Work { arguments, reply_codec, input: None, on_start: None };
        Self(Box::new(Parts { permit, head, received, work }))
    }

    pub fn route(&self) -> &Route {
        &self.0.permit.route
    }

    pub fn work(&mut self) -> &mut Work {
        &mut self.0.work
    }

    /// Answers a one-way call as soon as its handler starts, which is after the layers have let it through.
    pub async fn accept(mut self) -> Finished {
        let (started, accepted) = oneshot::channel();
        let (taken_on, has_started) = oneshot::channel();
        self.work().on_start = Some(Box::new(move || _ = (started.send(()), taken_on.send(()))));
        let target = self.route().target.clone();
        let running = tokio::spawn(async move {
            let finished = self.run().await;
            // The caller has gone with a success, so the log is the only place left to say it.
            if let (Some(Ok(())), Some(error)) = (has_started.now_or_never(), finished.reply.failure()) {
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
        let route = self.0.permit.route.clone();
        let received = self.0.received;
        let mut measured = route.metrics.measure(received);
        let span = trace::serve(
            &route.target,
            self.0.head.call_id.unwrap_or_else(CallId::random),
            &self.0.head.metadata,
        );
        let mut permit = None;
        let mut finished = match self.begin(&route, &span, &mut permit) {
            Ok(mut running) => {
                let mut waiting = None;
                let counted = std::future::poll_fn(|cx| {
                    let polled = running.poll_unpin(cx);
                    if polled.is_pending() && waiting.is_none() {
                        waiting = route.backlog.as_ref().map(|backlog| backlog.join(received));
                    }
                    polled
                });
                counted.await
            }
            Err(error) => error.into(),
        };
        if !finished.reply.metadata.is_empty()
            && let Err(error) = finished.reply.metadata.check()
        {
            let outcome = finished.failure().map_or(Outcome::Ran, |(_, outcome)| outcome);
            finished = Error::new(ErrorKind::BadReply, error.message()).with_outcome(outcome).into();
        }
        measured.failure = finished.failure();
        if let Some((kind, outcome)) = measured.failure {
            trace::record_failure(&span, &Error::new(kind, "").with_outcome(outcome));
        }
        measured.end = Some(Instant::now());
        (finished.permit, finished.ended) = (finished.permit.or(permit), measured.end);
        finished
    }

    /// Leaves the permit in `kept`, unless there are layers, whose handler may outlive the call and need it.
    fn begin<'a>(
        self,
        route: &'a Route,
        span: &'a Span,
        kept: &mut Option<Permit>,
    ) -> Result<impl Future<Output = Finished> + Unpin + use<'a>> {
        let Parts { permit, head, received, work } = *self.0;
        in_time(route, head.deadline, Some(received))?;
        if !route.layers.is_empty() {
            return Ok(Either::Right(Box::pin(layered(permit, head, work, span))));
        }
        *kept = Some(permit);
        Running::new(route, head, work, span).map(Either::Left)
    }
}

impl Finished {
    /// Adds what was set with [`Context::set_reply_metadata`], under what the reply has already.
    pub fn add_metadata(&mut self, context: &Context) {
        let mut metadata = context.take_reply_metadata();
        if !metadata.is_empty() {
            metadata.merge(self.reply.metadata.entries());
            self.reply.metadata = metadata;
        }
    }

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
        Self { reply, stream: None, permit: None, ended: None }
    }
}

impl From<Error> for Finished {
    fn from(error: Error) -> Self {
        Reply::from(error).into()
    }
}

/// Refuses work that is too late, or that is just starting (`received`) and has waited or would wait too long.
fn in_time(route: &Route, deadline: Option<Instant>, received: Option<Instant>) -> Result<()> {
    let Some(deadline) = deadline else { return Ok(()) };
    let now = Instant::now();
    if now >= deadline {
        let error = Error::new(ErrorKind::Timeout, "the deadline passed before the handler could start");
        return Err(error.with_outcome(Outcome::NotRun));
    }
    let Some(received) = received else { return Ok(()) };
    route.common.gate.shedder.check(received, now, deadline)?;
    route.backlog.as_ref().map_or(Ok(()), |backlog| backlog.check(deadline - now))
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
        in_time(&permit.route, head.deadline, None)?;
        stage.compare_exchange(WAITING, STARTED, SeqCst, SeqCst).map_err(|_| halted())?;
        let finished = match Running::new(&permit.route, head, work, &span_below) {
            Ok(running) => running.await,
            Err(error) => error.into(),
        };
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
    let ended =
        route.common.halted.run_until_cancelled(context.clone().scope(layers.instrument(span.clone()))).await;
    let panicked = |_| Err(Error::new(ErrorKind::Middleware, "a layer panicked"));
    let mut finished =
        match ended.unwrap_or_else(|| Ok(Err(halted()))).unwrap_or_else(panicked).and_then(Response::open) {
            Ok((metadata, (status, stream))) => Finished { stream, ..Reply { metadata, status }.into() },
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
    finished.add_metadata(&context);
    Finished { permit: Arc::into_inner(shared).map(|(permit, _)| permit), ..finished }
}
