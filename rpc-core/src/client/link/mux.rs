//! One call on an upgraded connection: queue it, wait for its reply, and run its streams.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio_util::task::AbortOnDropHandle;

use super::pending::Pending;
use super::vigil::Vigil;
use super::{Mismatches, identity, receive};
use crate::client::attempt::Outgoing;
use crate::client::call::Call;
use crate::client::node::Node;
use crate::client::progress::Progress;
use crate::codec::Limits;
use crate::wire::arrivals::Arrivals;
use crate::wire::envelope::{Address, Encoded, MAX_BINDINGS, Reply, Status, Target};
use crate::wire::frame::Kind;
use crate::wire::io::Upgraded;
use crate::wire::lane::{Lane, Outflow, WINDOW};
use crate::wire::outbox::{Message, Outbox, Pace};
use crate::wire::reader::Reader;
use crate::{Codec, Context, Error, ErrorKind, Outcome, Result};

/// The handle that the node and every open call hold. When the last one goes, the connection closes.
pub struct Mux {
    pub(super) connection: Arc<Connection>,
    pub mismatches: Mismatches,
    vigil: Vigil,
    /// The runtime of the connection's task, if it runs only while some thread drives it.
    home: Option<runtime::Id>,
}

/// What calls share with the task that reads.
pub struct Connection {
    pub outbox: Arc<Outbox>,
    pub pending: Mutex<Pending>,
    pub silent: AtomicBool,
    /// Closed, or told to go away.
    pub spent: AtomicBool,
}

/// A call's place on the connection. It exists before the call is sent, so dropping the call always cancels it.
struct OpenCall {
    mux: Arc<Mux>,
    id: u32,
    lane: Option<Arc<Lane>>,
    /// The provider has nothing more to send, or the lane knows whether it has.
    replied: bool,
    /// Its waker is in place and nothing has been awaited since, so the first poll need not look.
    just_opened: bool,
    sender: Option<AbortOnDropHandle<Result<()>>>,
}

/// Counts an attempt as stalled for as long as it lives.
struct Stalled<'a>(&'a Progress);

impl Mux {
    pub fn start(upgraded: Upgraded, node: Weak<Node>, limits: Limits) -> Arc<Self> {
        let (read, write) = upgraded.io.halves();
        let connection = Arc::new(Connection {
            outbox: Arc::new(Outbox::new(write)),
            pending: Mutex::default(),
            silent: false.into(),
            spent: false.into(),
        });
        // The task ends by itself once this handle's drop has had the last frames written.
        tokio::spawn(receive::run(connection.clone(), Reader::new(read, &upgraded.unread), node, limits));
        let runtime = Handle::current();
        let home = (runtime.runtime_flavor() == RuntimeFlavor::CurrentThread).then(|| runtime.id());
        Arc::new(Self { connection, mismatches: Mismatches::default(), vigil: Vigil::default(), home })
    }

    pub async fn exchange(
        self: &Arc<Self>,
        outgoing: &mut Outgoing<'_>,
    ) -> Result<(Reply<Encoded>, Option<Box<Arrivals>>)> {
        let (call, outbox) = (outgoing.call, &self.connection.outbox);
        if outbox.is_full() {
            Box::pin(outbox.room()).await;
        }
        let waker = std::future::poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let (mut open, ticket, codec, alone) = {
            let (payload, target) = (outgoing.encode()?, outgoing.target);
            let codec = payload.codec();
            let head = outgoing.send()?;
            let opened = self.open(target, call.method.spec.is_some(), waker);
            let (open, address, company) = opened.map_err(|error| error.with_outcome(Outcome::NotRun))?;
            let head = |out: &mut Vec<u8>| head.write(address, codec, out);
            let message = Message {
                kind: Kind::Call,
                id: open.id,
                head,
                payload: Some(payload),
                pace: Pace::Among(company, call.progress.now()),
                hold: None,
            };
            (open, outbox.send(message), codec, company == 1)
        };
        if alone && self.vigil.is_due() {
            open.just_opened = false;
            let answered = || {
                call.progress.covered.store(true, Relaxed);
                self.connection.pending.lock().has_reply(open.id)
            };
            Box::pin(self.vigil.keep(answered)).await;
            call.progress.covered.store(false, Relaxed);
        }

        let reply = match outgoing.target.expects.sends_stream {
            true => Box::pin(open.reply_while_sending(call, codec)).await,
            false => open.reply(call).await,
        };
        let reply = Reply::read(reply.map_err(|error| match outbox.never_written(ticket) {
            true => error.with_outcome(Outcome::NotRun),
            false => error,
        })?)?;
        let Some(lane) = open.lane.clone() else { return Ok((reply, None)) };
        if !matches!(reply.status, Status::Stream) {
            lane.end(Ok(()));
            return Ok((reply, None));
        }
        open.start_sending(call, codec)?;
        Ok((reply, Some(Arrivals::new(lane, open))))
    }

    /// Also gives how to name the target, and the number of calls on the connection.
    fn open<'t>(
        self: &Arc<Self>,
        target: &'t Arc<Target>,
        bind: bool,
        waker: Waker,
    ) -> Result<(OpenCall, Address<&'t Target>, usize)> {
        let outbox = &self.connection.outbox;
        let streams = target.expects.sends_stream || target.expects.takes_stream;
        let mut pending = self.connection.pending.lock();
        let (id, lane) =
            pending.insert(waker, |id| streams.then(|| Lane::new(id, outbox.clone(), 0, WINDOW)))?;
        let next = pending.bindings.len();
        let address = match pending.bindings.get(&identity(target)) {
            Some(number) => Address::Bound(*number),
            None if bind && next < MAX_BINDINGS => {
                let mut body = Vec::new();
                target.write(&mut body);
                // Queued under the lock, so that it precedes every call that uses the number.
                outbox.signal(Kind::Bind, 0, &body);
                pending.bindings.insert(identity(target), next as u16);
                Address::Bound(next as u16)
            }
            None => Address::Inline(&**target),
        };
        let open = OpenCall { mux: self.clone(), id, lane, replied: false, just_opened: true, sender: None };
        Ok((open, address, pending.len()))
    }
}

impl Drop for Mux {
    fn drop(&mut self) {
        self.connection.outbox.finish();
    }
}

impl OpenCall {
    fn reply(&mut self, call: &Call<'_>) -> impl Future<Output = Result<Bytes>> {
        let mut stalled = None;
        std::future::poll_fn(move |cx| {
            if std::mem::take(&mut self.just_opened) {
                // Another runtime may be standing still, and then no tick comes.
                let ticking = self.mux.home.is_none_or(|home| home == Handle::current().id());
                call.progress.covered.store(ticking, Relaxed);
                return Poll::Pending;
            }
            let connection = &self.mux.connection;
            let reply = connection.pending.lock().poll(self.id, cx.waker());
            self.replied = reply.is_ready();
            if reply.is_pending() {
                let silent = call.method.idempotent && connection.silent.load(Relaxed);
                stalled = silent.then(|| stalled.take().unwrap_or_else(|| Stalled::new(call.progress)));
            }
            reply
        })
    }

    /// The argument stream is left alone until the provider's first credit says that the handler has begun.
    async fn reply_while_sending(&mut self, call: &Call<'_>, codec: Codec) -> Result<Bytes> {
        if let Some(lane) = self.lane.clone() {
            tokio::select! {
                biased;
                reply = self.reply(call) => return reply,
                () = lane.has_credit() => {}
            }
        }
        self.start_sending(call, codec)?;
        self.reply(call).await
    }

    fn start_sending(&mut self, call: &Call<'_>, codec: Codec) -> Result<()> {
        let ty = call.method.spec.and_then(|spec| spec.input.as_ref());
        if let (Some((_, ty)), Some(lane), Some(items)) = (ty, self.lane.clone(), call.input.lock().take()) {
            call.progress.streaming.store(true, Relaxed);
            let mut outflow = Outflow { items, ty, codec, limits: call.client.limits };
            outflow.items.context = Context::current();
            let sending = async move { lane.send_all(outflow).await };
            self.sender = Some(AbortOnDropHandle::new(tokio::spawn(sending)));
        }
        // Left open, this attempt's handler would wait for items for ever.
        if ty.is_some() && self.sender.is_none() {
            return Err(Error::new(ErrorKind::Cancelled, "another attempt has the argument stream"));
        }
        Ok(())
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let connection = &self.mux.connection;
        match &self.lane {
            Some(lane) => lane.refuse_more(),
            None if self.replied => return,
            None => connection.outbox.signal(Kind::Cancel, self.id, &[]),
        }
        connection.pending.lock().remove(self.id);
    }
}

impl<'a> Stalled<'a> {
    fn new(progress: &'a Progress) -> Self {
        progress.stalled.fetch_add(1, Relaxed);
        Self(progress)
    }
}

impl Drop for Stalled<'_> {
    fn drop(&mut self) {
        self.0.stalled.fetch_sub(1, Relaxed);
    }
}
