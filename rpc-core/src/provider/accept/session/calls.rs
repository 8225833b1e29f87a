//! The calls of one upgraded connection. Each that does not end at its first poll has a task of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use parking_lot::Mutex;
use rpc_codec::Payload;
use rustc_hash::FxHashMap;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::metrics::calls::CallMetrics;
use crate::provider::accept::drain::stream_must_end;
use crate::provider::accept::host::Host;
use crate::provider::admit::{Account, Completed, Job};
use crate::provider::run::{Encoding, Movable};
use crate::wire::envelope::Reply;
use crate::wire::errors::protocol_error;
use crate::wire::frame::{BULK, Kind};
use crate::wire::handshake::Options;
use crate::wire::outbox::{Flush, Hold, Message, Outbox};
use crate::wire::stream::{
    DEFAULT_WINDOW, Decoder, ItemReader, ReceivedItems, RecvStream, SendStream, StreamTable,
};
use crate::{Error, ErrorKind, Outcome, Result};

pub struct Calls {
    pub host: Arc<Host>,
    pub account: Arc<Account>,
    pub outbox: Arc<Outbox>,
    pub streams: StreamTable,
    pub options: Options,
    /// For each open call, the token that says that its caller has left. `None` once the connection is closed.
    open: Mutex<Option<FxHashMap<u32, CancellationToken>>>,
    /// How many of them have yet to reply.
    unanswered: AtomicUsize,
}

/// A call that is ready for its task.
pub struct OpenCall {
    id: u32,
    left: CancellationToken,
    running: Movable<Completed>,
    streams: Option<Box<CallStreams>>,
}

struct CallStreams {
    arguments: Option<Arc<RecvStream>>,
    replies: Option<Arc<SendStream>>,
    metrics: CallMetrics,
}

impl Calls {
    pub fn new(host: Arc<Host>, account: Arc<Account>, outbox: Arc<Outbox>, options: Options) -> Arc<Self> {
        let (streams, open) = (StreamTable::new(outbox.clone()), Mutex::new(Some(FxHashMap::default())));
        Arc::new(Self { host, account, outbox, streams, options, open, unanswered: 0.into() })
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.load(Relaxed)
    }

    pub fn is_idle(&self) -> bool {
        self.open.lock().as_ref().is_none_or(FxHashMap::is_empty)
    }

    /// Sets up all that later frames for this call may need.
    pub fn open(&self, id: u32, mut job: Box<Job>) -> Result<OpenCall> {
        let spec = job.method().spec;
        let has_streams = spec.streams || spec.input.is_some();
        if has_streams && self.streams.contains(id) {
            return Err(protocol_error("a call id that is still in use").with_outcome(Outcome::NotRun));
        }
        let streams = has_streams.then(|| Box::new(self.open_streams(id, &mut job)));
        let left = job.work.left.insert(self.register(id)).clone();
        let running = if spec.oneway { job.accept().boxed() } else { job.run() };
        Ok(OpenCall { id, left, running: Movable::new(running), streams })
    }

    /// Polls a quick call in place. Gives when the poll ended, and the call if it turned out to wait. Otherwise its reply is
    /// held for a write of about `calls` replies.
    #[inline(always)]
    pub fn poll_quick(&self, id: u32, mut job: Box<Job>, calls: usize) -> (Instant, Option<OpenCall>) {
        // If the poll blocks, another task reads on meanwhile, and may come to this call's cancel.
        let left = job.method().may_be_dropped().then(|| job.work.left.insert(self.register(id)).clone());
        let mut running = job.run();
        // If it waits, its own task polls it again, and that one's waker counts.
        let Poll::Ready(completed) = running.poll_unpin(&mut Context::from_waker(Waker::noop())) else {
            let left = left.unwrap_or_else(|| self.register(id));
            return (
                Instant::now(),
                Some(OpenCall { id, left, running: Movable::new(running), streams: None }),
            );
        };
        if let Some(left) = left {
            self.unregister(id, &left);
            self.unanswered.fetch_sub(1, Relaxed);
        }
        let now = completed.at;
        self.reply(id, completed, Flush::Held { calls, now });
        (now, None)
    }

    pub fn spawn(self: &Arc<Self>, call: OpenCall) {
        let calls = self.clone();
        match call.streams {
            Some(streams) => tokio::spawn(calls.run_with_streams(call.id, call.left, call.running, streams)),
            None => tokio::spawn(async move {
                let completed = call.running.await;
                // The caller may use the id again as soon as it has the reply.
                calls.unregister(call.id, &call.left);
                calls.reply_from_task(call.id, &call.left, completed);
            }),
        };
    }

    #[inline(always)]
    fn reply(&self, id: u32, completed: Completed, flush: Flush) {
        let (head, payload) = completed.reply.into_parts();
        let hold = completed.charge.map(|charge| Box::new(charge) as Hold);
        self.outbox
            .send(Message { kind: Kind::Reply, id, head, payload, hold, expires: completed.deadline }, flush);
    }

    pub fn refuse(&self, id: u32, refusal: Reply<Payload>, flush: Flush) {
        let (head, payload) = refusal.into_parts();
        self.outbox.send(Message { kind: Kind::Reply, id, head, payload, hold: None, expires: None }, flush);
    }

    /// The caller has left this call.
    pub fn cancel(&self, id: u32) {
        let left = self.open.lock().as_mut().and_then(|open| open.remove(&id));
        if let Some(left) = left {
            left.cancel();
        }
        if let Some(arguments) = self.streams.receiving(id) {
            arguments.end(Err(caller_left()));
        }
        if let Some(replies) = self.streams.sending(id) {
            replies.stop();
        }
        self.drop_unsent(id, caller_left);
    }

    /// Drops the replies whose callers have stopped waiting. Their cancels may be stuck on the way.
    pub fn drop_late_replies(&self, now: Instant) {
        for id in self.outbox.expired(now) {
            self.drop_unsent(id, || {
                Error::new(ErrorKind::Timeout, "the deadline passed before the reply could be sent")
            });
        }
    }

    pub fn shrink(&self) {
        if let Some(open) = &mut *self.open.lock() {
            open.shrink_to_fit();
        }
        self.streams.shrink();
        self.outbox.shrink();
    }

    pub fn close(&self) {
        self.outbox.close();
        let open = self.open.lock().take();
        for left in open.iter().flat_map(FxHashMap::values) {
            left.cancel();
        }
        // A call that is being opened meanwhile is either cancelled before it starts, or has its streams by now.
        self.streams.close(&Error::new(ErrorKind::ConnectionLost, "the connection to the caller was lost"));
    }

    fn register(&self, id: u32) -> CancellationToken {
        let left = CancellationToken::new();
        self.unanswered.fetch_add(1, Relaxed);
        match &mut *self.open.lock() {
            Some(open) => drop(open.insert(id, left.clone())),
            None => left.cancel(),
        }
        left
    }

    /// A cancel has removed the call already, and its id may be another's by now.
    fn unregister(&self, id: u32, left: &CancellationToken) {
        if !left.is_cancelled()
            && let Some(open) = &mut *self.open.lock()
        {
            open.remove(&id);
        }
    }

    /// Every call gets one reply, so a large one that is dropped is replaced by an error.
    fn drop_unsent(&self, id: u32, why: impl FnOnce() -> Error) {
        if self.outbox.withdraw(id) == Some(Kind::Reply) {
            self.refuse(id, why().answer_lost().into(), Flush::Later);
        }
    }

    fn reply_from_task(&self, id: u32, left: &CancellationToken, mut completed: Completed) {
        let flush = Flush::Batched { calls: self.unanswered.fetch_sub(1, Relaxed), now: completed.at };
        if completed.reply.payload_len() >= BULK && left.is_cancelled() {
            completed = caller_left().answer_lost().into();
        }
        self.reply(id, completed, flush);
    }

    fn open_streams(&self, id: u32, job: &mut Job) -> CallStreams {
        let (spec, limits, metrics) = (job.method().spec, job.method().limits, job.metrics());
        let credit = if self.options.credit { 0 } else { DEFAULT_WINDOW };
        let replies = spec.streams.then(|| self.streams.send(id, credit));
        let arguments = spec.input.as_ref().map(|(_, ty)| {
            let stream = self.streams.receive(id, 0);
            let mut items = ItemReader::new(stream.clone(), ());
            let positional =
                matches!(job.work.encoding, Encoding::Codecs { arguments, .. } if arguments.is_positional());
            items.decoder = Decoder { ty: Some(ty), positional, limits };
            job.work.input = Some(Box::new(ReceivedItems::Frames(items)));
            let (opening, may_be_empty) = (stream.clone(), self.options.credit);
            job.work.on_start = Some(Box::new(move || opening.open_argument(may_be_empty)));
            stream
        });
        CallStreams { arguments, replies, metrics }
    }

    async fn run_with_streams(
        self: Arc<Self>,
        id: u32,
        left: CancellationToken,
        running: Movable<Completed>,
        streams: Box<CallStreams>,
    ) {
        let drained = stream_must_end(&self.account.origin).shared();
        let serving = async {
            let mut completed = running.await;
            let (Some(items), Some(replies)) = (completed.stream.take(), &streams.replies) else {
                return Some(completed);
            };
            let _place = completed.charge.take();
            self.reply_from_task(id, &left, completed);
            let hold = |bytes| {
                let mut charge = self.host.buffer_charge(&self.account);
                charge.set_bytes(bytes);
                Some(Box::new(charge) as Hold)
            };
            if let Err(error) = replies.send_all(*items, drained.clone(), hold).await {
                streams.metrics.failed(error.kind(), Outcome::Ran);
            }
            None
        };
        let cut_arguments = async {
            if let Some(arguments) = &streams.arguments {
                arguments.abort(drained.clone().await);
            }
            std::future::pending().await
        };
        let unsent = tokio::select! {
            biased;
            unsent = serving => unsent,
            never = cut_arguments => never,
        };

        if let Some(arguments) = &streams.arguments {
            arguments.end(Err(Error::new(ErrorKind::Cancelled, "the call ended before its argument stream")));
        }
        self.streams.remove(id);
        self.unregister(id, &left);
        if let Some(completed) = unsent {
            self.reply_from_task(id, &left, completed);
        }
    }
}

fn caller_left() -> Error {
    Error::new(ErrorKind::Cancelled, "the caller left")
}
