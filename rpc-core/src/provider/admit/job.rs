//! One admitted call: it waits for its turn, runs, and is counted.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rpc_codec::Payload;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::charge::Charge;
use super::permit::{Permit, Terms};
use super::scheduler::{Entry, Turn};
use crate::boxed::{boxed_with, pinned_with};
use crate::context::{Head, Origin};
use crate::metrics::calls::{CallMetrics, Measured};
use crate::provider::run::{self, Finished, Lease, Method, Movable, Parties, Work, abandoned, halted};
use crate::provider::store::Ticket;
use crate::warnings::{About, Warning};
use crate::wire::envelope::{Reply, Status};
use crate::wire::frame::BULK;
use crate::wire::stream::OutgoingItems;
use crate::{CallId, Error, ErrorKind, Outcome, Result, trace};

/// It is boxed from the start, since it is handed on several times before it runs.
pub struct Job {
    permit: Permit,
    /// Where its turn will come from, if it has to wait for one.
    queued: Option<oneshot::Receiver<Result<Turn>>>,
    is_held: bool,
    head: Head,
    pub work: Work,
}

pub struct Completed {
    pub reply: Reply<Payload>,
    pub stream: Option<Box<OutgoingItems>>,
    /// To keep until a large reply has been written, or the stream has ended.
    pub charge: Option<Charge>,
    pub at: Instant,
    /// When the caller stops waiting for the reply.
    pub deadline: Option<Instant>,
}

impl Job {
    #[inline(always)]
    pub(super) fn new(permit: Permit, entry: Option<Entry>, head: Head, work: Work) -> Box<Self> {
        let mut queued = None;
        match entry {
            Some(Entry::Started(turn)) => permit.set_turn(turn),
            Some(Entry::Queued(turn)) => queued = Some(turn),
            None => {}
        }
        boxed_with(|| Self { permit, queued, is_held: false, head, work })
    }

    pub fn method(&self) -> &Method {
        self.permit.method()
    }

    pub fn metrics(&self) -> CallMetrics {
        self.permit.metrics()
    }

    pub fn terms(&self) -> &Arc<Terms> {
        self.permit.parties()
    }

    pub fn caller(&self) -> &Arc<Origin> {
        self.permit.caller()
    }

    /// Whether a broker may deliver it again after it may have run.
    pub fn may_repeat(&self) -> bool {
        self.method().spec.idempotent
            || matches!(self.work.ticket.as_deref(), Some(Ticket::Shared { repeatable: true, .. }))
    }

    /// Whether its first poll must follow at once, on the task that admitted it. Any other job must not share its task with other calls.
    #[inline]
    pub fn is_quick(&self) -> bool {
        self.work.in_place_at.is_some()
    }

    /// Gives it a task of its own, and counts it from now, so that it may be kept a while before it runs.
    pub fn hold(&mut self) {
        self.is_held = true;
        if self.work.in_place_at.take().is_some() {
            self.permit.on_waiting();
        }
    }

    /// Ends when the job no longer has to wait for its turn. The job gets the turn only through this future.
    pub fn turn_given(&mut self) -> impl Future<Output = ()> + use<> {
        let relay = self.queued.as_mut().map(|queued| {
            let (sender, receiver) = oneshot::channel();
            (std::mem::replace(queued, receiver), sender)
        });
        async move {
            if let Some((queued, sender)) = relay
                && let Ok(turn) = queued.await
            {
                let _ = sender.send(turn);
            }
        }
    }

    /// Runs it for a caller that leaves by dropping this future. If the handler has started by then it goes on,
    /// unless it is `cancellable`.
    ///
    /// The caller's task serves only this request, so a job that is not [held](Self::hold) needs another only if it waits.
    pub async fn run_until_dropped(mut self: Box<Self>) -> Completed {
        let _leaves = (!self.is_quick() || self.method().may_be_dropped())
            .then(|| self.work.left.insert(CancellationToken::new()).clone().drop_guard());
        // Reading a large request often wakes its connection's task, which would be stuck behind a handler that blocks here.
        let starts_here = !self.is_held && self.work.arguments.len() < BULK;
        let mut running = Movable::new(self.run());
        if starts_here && let Poll::Ready(completed) = poll_fn(|cx| Poll::Ready(running.poll_unpin(cx))).await
        {
            return completed;
        }
        tokio::spawn(running).await.unwrap_or_else(|_| halted().into())
    }

    /// Answers a one-way call as soon as its handler starts, which is after the layers have let it through.
    pub async fn accept(mut self: Box<Self>) -> Completed {
        let (answer, answered) = oneshot::channel::<Completed>();
        let answer = Arc::new(Mutex::new(Some(answer)));
        let on_start = answer.clone();
        self.work.on_start = Some(Box::new(move || {
            if let Some(answer) = on_start.lock().take() {
                let _ = answer.send(Reply::from(Status::Accepted).into());
            }
        }));
        let (terms, call_id) = (self.terms().clone(), self.head.call_id);
        tokio::spawn(async move {
            let completed = Movable::new(self.run()).await;
            let unanswered = answer.lock().take();
            match (unanswered, completed.reply.error()) {
                (Some(answer), _) => _ = answer.send(completed),
                // The caller has gone with a success, so the log is the only place left to say it.
                (None, Some(error)) => {
                    let about = About::served(call_id, terms.caller());
                    let text = format_args!("a one-way call failed as {}", error.kind());
                    terms.method().warnings.warn(Warning::OneWay, about, text);
                }
                (None, None) => {}
            }
        });
        answered.await.unwrap_or_else(|_| halted().into())
    }

    /// The provider owns the task that polls this: the job holds a charge, which a drain waits for, and it ends when
    /// the provider halts.
    #[inline]
    pub fn run(self: Box<Self>) -> BoxFuture<'static, Completed> {
        pinned_with(|| self.complete())
    }

    async fn complete(mut self: Box<Self>) -> Completed {
        let mut running = Running::begin(&self.permit, &self.head, &self.work);
        if let Some(queued) = self.queued.take()
            && let Err(refusal) = Box::pin(wait_for_turn(&self.permit, queued, self.work.left.clone())).await
        {
            return running.end(&self.permit, refusal.into(), false);
        }
        if !self.permit.method().layers.is_empty() {
            // The handler may outlive the call, and keeps the permit until it ends.
            let permit = Arc::new(self.permit);
            let finished = Box::pin(run::run_layered(&permit, self.head, self.work, &running.span)).await;
            let handler_lives_on = Arc::strong_count(&permit) > 1;
            if handler_lives_on {
                permit.on_waiting();
            }
            return running.end(&permit, finished, handler_lives_on);
        }
        let (permit, span) = (&self.permit, &running.span);
        let finished = match self.work.ticket.take() {
            Some(ticket) => run::run_once(*ticket, permit, self.head, self.work, span).await,
            None => run::run(permit, self.head, self.work, span).await,
        };
        running.end(permit, finished, false)
    }
}

/// What is kept to report a call's end.
struct Running {
    call_id: CallId,
    deadline: Option<Instant>,
    measured: Measured,
    span: Span,
}

impl Running {
    #[inline(always)]
    fn begin(permit: &Permit, head: &Head, work: &Work) -> Self {
        let (method, call_id) = (permit.method(), head.call_id.unwrap_or_else(CallId::random));
        Self {
            call_id,
            deadline: head.deadline.filter(|_| method.keeps_deadline()),
            measured: permit.metrics().measure(permit.received),
            span: trace::serve(
                &method.target,
                call_id,
                &head.metadata,
                permit.caller(),
                work.encoding.system(),
            ),
        }
    }

    #[inline(always)]
    fn end(&mut self, permit: &Permit, mut finished: Finished, handler_lives_on: bool) -> Completed {
        if !finished.reply.metadata.is_empty() {
            check_metadata(&mut finished);
        }
        let (method, Finished { reply, stream, at }) = (permit.method(), finished);
        let at = at.unwrap_or_else(Instant::now);
        let (took, failure) = (at - permit.received, reply.status.failure());
        if let Some(failure) = failure {
            trace::record_failure(&self.span, failure);
        }
        if method.warnings.may_apply(took, failure) {
            method.log_ending(self.call_id, permit.caller(), took, failure);
        }
        self.measured.end(took, failure.map(|failure| (failure.kind, failure.outcome)));
        let reply_bytes =
            matches!(reply.status, Status::Value(_) | Status::UserError(..)).then(|| reply.payload_len());
        let charge = if handler_lives_on { None } else { permit.finish(reply_bytes, stream.is_some()) };
        Completed { reply, stream, charge, at, deadline: self.deadline }
    }
}

async fn wait_for_turn(
    permit: &Permit,
    queued: oneshot::Receiver<Result<Turn>>,
    left: Option<CancellationToken>,
) -> Result<()> {
    let left = left.unwrap_or_default();
    let turn = tokio::select! {
        biased;
        turn = queued => turn.unwrap_or_else(|_| Err(halted())),
        () = left.cancelled() => Err(abandoned()),
        () = permit.caller().halted.cancelled() => Err(halted()),
    };
    permit.set_turn(turn.map_err(|error| error.with_outcome(Outcome::NotRun))?);
    Ok(())
}

/// Replaces a reply whose metadata can't be sent.
fn check_metadata(finished: &mut Finished) {
    if let Err(violation) = finished.reply.metadata.check() {
        let verdict = finished.reply.status.verdict();
        let error = Error::new(ErrorKind::BadReply, violation.to_string());
        *finished = error.with_outcome(verdict.outcome).with_doubt(verdict.in_doubt).into();
    }
}

impl From<Reply<Payload>> for Completed {
    fn from(reply: Reply<Payload>) -> Self {
        Self { reply, stream: None, charge: None, at: Instant::now(), deadline: None }
    }
}

impl From<Error> for Completed {
    fn from(error: Error) -> Self {
        Reply::from(error).into()
    }
}
