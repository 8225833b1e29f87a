//! Runs one handler: checks that it is still wanted, starts it, and polls it to its end.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rpc_codec::Payload;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::method::Method;
use super::poller::{Parties, Poller, StreamPoller};
use super::values::Encoding;
use crate::context::{Head, Origin};
use crate::deadline::DeadlineTimer;
use crate::definition::{Invocation, Returned};
use crate::provider::store::Ticket;
use crate::warnings::{About, Warning};
use crate::wire::envelope::Reply;
use crate::wire::stream::{OutgoingItems, ReceivedItems};
use crate::{CallId, Context, Error, ErrorKind, Outcome, Result};

/// How often a handler that is held back asks again for room for its reply.
const HELD_BACK: Duration = Duration::from_millis(20);

/// What admission has granted to one call. It lasts as long as the handler.
pub trait Lease: Send + Sync + 'static {
    type Parties: Parties;

    fn parties(&self) -> &Arc<Self::Parties>;
    /// Asks for the call's arguments to take this many bytes in all.
    fn make_room(&self, bytes: usize) -> Result<()>;
    /// The call has had a thread, and now waits for something else. Only the first time counts.
    fn on_waiting(&self);
    /// A poll has left the handler unfinished, and its polls have taken this long in all.
    fn on_pending(&self, computed: Duration);
    /// Whether a handler that has waited may be polled again, which may make its reply.
    fn may_go_on(&self) -> bool;

    #[inline]
    fn method(&self) -> &Method {
        self.parties().method()
    }

    #[inline]
    fn caller(&self) -> &Arc<Origin> {
        self.parties().caller()
    }
}

/// What the handler needs, beside the head that layers may change.
pub struct Work {
    pub arguments: Bytes,
    pub encoding: Encoding,
    pub input: Option<Box<ReceivedItems>>,
    /// Called once the handler is sure to start.
    pub on_start: Option<Box<dyn FnOnce() + Send>>,
    /// Cancelled when the caller leaves. A quick call has it only if its method [`may_be_dropped`](Method::may_be_dropped).
    pub left: Option<CancellationToken>,
    /// For a call whose first poll follows at once, on the task that read it: the time.
    pub in_place_at: Option<Instant>,
    /// For a `once` call.
    pub ticket: Option<Box<Ticket>>,
}

pub struct Finished {
    pub reply: Reply<Payload>,
    pub stream: Option<Box<OutgoingItems>>,
    /// When it ended, if the clock has been read.
    pub at: Option<Instant>,
}

struct Execution<'a, L> {
    lease: &'a L,
    span: &'a Span,
    context: Context,
    work: Work,
    handler: Option<BoxFuture<'a, Returned>>,
    has_waited: bool,
    held_back: Option<Pin<Box<Sleep>>>,
    /// Most handlers end at their first poll, and never pay for watching anything else.
    interruption: Option<BoxFuture<'a, Error>>,
}

#[inline]
pub fn run<'a, L: Lease>(
    lease: &'a L,
    head: Head,
    work: Work,
    span: &'a Span,
) -> impl Future<Output = Finished> + Unpin + Send {
    let mut poller = Poller::new(head.call_id);
    let context = Context::of(head, span.clone());
    let mut execution = Execution {
        lease,
        span,
        context,
        work,
        handler: None,
        has_waited: false,
        held_back: None,
        interruption: None,
    };
    poll_fn(move |cx| {
        let mut finished = ready!(execution.poll(&mut poller, cx));
        finished.add_metadata(&execution.context);
        Poll::Ready(finished)
    })
}

pub fn too_late() -> Error {
    Error::new(ErrorKind::Timeout, "the deadline passed before the handler could start")
        .with_outcome(Outcome::NotRun)
}

pub fn abandoned() -> Error {
    Error::new(ErrorKind::Cancelled, "the caller left before the handler could start")
        .with_outcome(Outcome::NotRun)
}

pub fn halted() -> Error {
    Error::new(ErrorKind::ConnectionLost, "the provider stopped before the call ended")
}

impl<'a, L: Lease> Execution<'a, L> {
    #[inline]
    fn poll(&mut self, poller: &mut Poller, cx: &mut std::task::Context<'_>) -> Poll<Finished> {
        let (parties, threads) = (self.lease.parties(), &self.lease.method().threads);
        let polled = match self.work.in_place_at.take() {
            Some(now) => poller.poll_here(&**parties, threads, now, |now| self.poll_guarded(cx, now)),
            None if self.has_waited && self.poll_reply_room(cx).is_pending() => {
                poller.pause();
                Poll::Pending
            }
            None => poller.poll(parties, threads, cx, |cx, now| self.poll_guarded(cx, now)),
        };
        if let Poll::Ready(result) = polled {
            return Poll::Ready(Finished { at: poller.ended, ..result.unwrap_or_else(Finished::from) });
        }
        if poller.ended.is_some() && !std::mem::replace(&mut self.has_waited, true) {
            self.lease.on_waiting();
        }
        self.lease.on_pending(poller.computed);
        let interruption = self.interruption.get_or_insert_with(|| {
            let method = self.lease.method();
            let deadline = self.context.deadline().filter(|_| method.keeps_deadline());
            let left = self.work.left.clone().filter(|_| method.spec.cancellable);
            interrupted(self.lease, self.context.call_id(), deadline, left).boxed()
        });
        interruption.poll_unpin(cx).map(Finished::from)
    }

    fn poll_reply_room(&mut self, cx: &mut std::task::Context<'_>) -> Poll<()> {
        // The reply to a caller that has left is dropped at once.
        while !self.lease.may_go_on() && !self.has_caller_left() {
            ready!(self.held_back.get_or_insert_with(|| Box::pin(sleep(HELD_BACK))).poll_unpin(cx));
            self.held_back = None;
        }
        Poll::Ready(())
    }

    /// All of the user's code runs in here. A panic's text goes to the panic hook, never to the caller.
    #[inline]
    fn poll_guarded(&mut self, cx: &mut std::task::Context<'_>, now: Instant) -> Poll<Result<Finished>> {
        if self.handler.is_none() {
            self.check_wanted(now)?;
        }
        catch_unwind(AssertUnwindSafe(|| self.poll_handler(cx))).unwrap_or_else(|_| {
            let error =
                Error::new(ErrorKind::Panic, "the handler panicked; the provider's log has the cause");
            let outcome = if self.handler.is_some() { Outcome::Ran } else { Outcome::NotRun };
            Poll::Ready(Err(error.with_outcome(outcome)))
        })
    }

    #[inline]
    fn poll_handler(&mut self, cx: &mut std::task::Context<'_>) -> Poll<Result<Finished>> {
        let _entered = self.span.enter();
        let handler = match &mut self.handler {
            Some(handler) => handler,
            None => {
                let handler = self.start()?;
                self.handler.insert(handler)
            }
        };
        let returned = ready!(self.context.clone().enter(|| handler.poll_unpin(cx)));
        let (status, mut stream) = self.work.encoding.encode(self.lease.method(), returned, &self.context)?;
        if let Some(stream) = &mut stream {
            let (parties, poller) = (self.lease.parties().clone(), Poller::new(self.context.call_id()));
            stream.source.poller = Some(Box::new(StreamPoller { parties, poller }));
        }
        Poll::Ready(Ok(Finished { reply: status.into(), stream, at: None }))
    }

    #[inline]
    fn check_wanted(&self, now: Instant) -> Result<()> {
        if self.context.deadline().is_some_and(|deadline| deadline <= now) {
            return Err(too_late());
        }
        if self.has_caller_left() {
            return Err(abandoned());
        }
        Ok(())
    }

    #[inline]
    fn has_caller_left(&self) -> bool {
        self.work.left.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    #[inline]
    fn start(&mut self) -> Result<BoxFuture<'a, Returned>> {
        let (lease, work) = (self.lease, &mut self.work);
        let method = lease.method();
        let mut values = work
            .encoding
            .decode(method, std::mem::take(&mut work.arguments), |bytes| lease.make_room(bytes))?;
        if let (Some(parameter), Some(items)) = (&method.types.input, work.input.take()) {
            values.insert(parameter.position, (parameter.restore)(*items));
        }
        values.reverse();
        if !method.keeps_deadline() {
            self.context = self.context.changed(|head| head.deadline = None);
        }
        if let Some(on_start) = work.on_start.take() {
            on_start();
        }
        Ok(method.handler.call(Invocation { method: method.number, types: method.types, reversed: values }))
    }
}

/// Ends when the handler is to be dropped. One that is not `cancellable` is only logged at its deadline.
async fn interrupted(
    lease: &impl Lease,
    call_id: Option<CallId>,
    deadline: Option<Instant>,
    left: Option<CancellationToken>,
) -> Error {
    let overdue = async {
        let Some(deadline) = deadline else { return pending().await };
        let mut timer = DeadlineTimer::new(tokio::runtime::Handle::current().id());
        poll_fn(|cx| timer.poll(cx, deadline)).await;
        if !lease.method().spec.cancellable {
            report_overdue(lease, call_id);
            pending::<()>().await;
        }
    };
    let caller_left = async {
        match &left {
            Some(left) => left.cancelled().await,
            None => pending().await,
        }
    };
    tokio::select! {
        biased;
        () = lease.caller().halted.cancelled() => halted(),
        () = overdue => Error::new(ErrorKind::Timeout, "the deadline passed, and the handler was cancelled"),
        () = caller_left => Error::new(ErrorKind::Cancelled, "the caller left"),
    }
}

fn report_overdue(lease: &impl Lease, call_id: Option<CallId>) {
    lease.method().metrics.of(Some(lease.caller().labels)).overdue();
    let text = "a handler is overdue: it runs on past its caller's deadline";
    lease.method().warnings.warn(Warning::Overdue, About::served(call_id, lease.caller()), text);
}

impl Finished {
    /// Adds what was set with [`Context::set_reply_metadata`], under what the reply has already.
    #[inline]
    pub(super) fn add_metadata(&mut self, context: &Context) {
        let mut metadata = context.take_reply_metadata();
        if !metadata.is_empty() {
            metadata.merge(self.reply.metadata.entries());
            self.reply.metadata = metadata;
        }
    }
}

impl From<Reply<Payload>> for Finished {
    fn from(reply: Reply<Payload>) -> Self {
        Self { reply, stream: None, at: None }
    }
}

impl From<Error> for Finished {
    fn from(error: Error) -> Self {
        Reply::from(error).into()
    }
}
