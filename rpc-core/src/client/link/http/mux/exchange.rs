//! One call on an upgraded connection: queue it, wait for its reply, and run its streams.

use std::future::{pending, poll_fn};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rpc_codec::{Codec, Limits};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{CHECK, Connection};
use super::in_flight::{Binding, Slot};
use super::receive::{self, Observer};
use crate::client::link::delivery::{Delivery, Stalled};
use crate::client::link::request::Request;
use crate::wire::envelope::{Address, Encoded, Reply, Status, Target};
use crate::wire::frame::Kind;
use crate::wire::io::Upgraded;
use crate::wire::outbox::{Flush, Message, Ticket};
use crate::wire::reader::Reader;
use crate::wire::stream::{DEFAULT_WINDOW, ItemReader, OutgoingItems, RecvStream, SendStream};
use crate::{Outcome, Result};

/// Dropping it closes the connection, once what is queued has been written.
pub struct Mux(Arc<Connection>);

/// A call's place on the connection. Dropping it before the reply cancels the call.
struct OpenCall<'a> {
    connection: &'a Connection,
    delivery: &'a Delivery,
    id: u32,
    ticket: Ticket,
    /// An `idempotent` call can move to another node while this connection is silent.
    may_move: bool,
    stalled: Option<Stalled<'a>>,
    replied: bool,
}

/// A call's streams, which may outlive its reply. Dropping it ends them.
struct OpenStreams {
    connection: Arc<Connection>,
    id: u32,
    replies: Option<Arc<RecvStream>>,
    arguments: Option<Arc<SendStream>>,
    sender: Option<AbortOnDropHandle<Result<()>>>,
}

impl Mux {
    pub fn start(upgraded: Upgraded, observer: Weak<dyn Observer>, limits: Limits) -> Self {
        let (read, write) = upgraded.io.halves();
        let connection = Arc::new(Connection::new(write, upgraded.options));
        // The task ends by itself once this handle's drop has had the last frames written.
        tokio::spawn(receive::run(connection.clone(), Reader::new(read, &upgraded.unread), observer, limits));
        Self(connection)
    }

    #[inline]
    pub fn is_silent(&self) -> bool {
        self.0.silent.load(Relaxed)
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0.spent.load(Relaxed)
    }

    #[inline]
    pub fn was_unattended(&self, now: Instant) -> bool {
        self.0.was_unattended(now)
    }

    /// Pings the provider and waits for its pong. If none comes in time, the connection is spent.
    pub async fn confirm(&self, patience: Duration) {
        let heard = self.0.heard.notified();
        self.0.outbox.signal(Kind::Ping, CHECK, &[], Flush::Later);
        if !self.is_spent() && tokio::time::timeout(patience, heard).await.is_err() {
            self.0.spent.store(true, Relaxed);
        }
    }

    /// `codec` is that of the arguments.
    pub async fn exchange(
        &self,
        request: &mut Request<'_>,
        codec: Codec,
    ) -> Result<(Reply<Encoded>, Option<Box<ItemReader>>)> {
        let (outbox, large) = (&self.0.outbox, request.method.sends_large_messages());
        if outbox.is_full(large) {
            Box::pin(outbox.room(large)).await;
            request.now = Instant::now();
        }
        if request.has_streams() {
            return Box::pin(self.exchange_with_streams(request, codec)).await;
        }
        let mut open = None::<OpenCall<'_>>;
        poll_fn(move |cx| match &mut open {
            Some(call) => call.poll_reply(cx).map_ok(|reply| (reply, None)),
            None => {
                open = Some(self.send(request, codec, cx.waker(), |_| None)?.0);
                Poll::Pending
            }
        })
        .await
    }

    async fn exchange_with_streams(
        &self,
        request: &mut Request<'_>,
        codec: Codec,
    ) -> Result<(Reply<Encoded>, Option<Box<ItemReader>>)> {
        let (expects, mut streams) = (request.target().expects, None);
        let open_streams = |id| {
            let open = OpenStreams::new(&self.0, id, expects.takes_stream, expects.sends_stream);
            streams.insert(open).replies.clone().filter(|_| self.0.options.credit)
        };
        let (mut call, codec) = self.send(request, codec, Waker::noop(), open_streams)?;
        let mut streams = streams.expect("a call that was sent has an id");

        // The argument stream is left alone until the provider's first credit says that the handler has begun.
        let reply = async {
            if let Some(arguments) = streams.arguments.clone() {
                tokio::select! {
                    biased;
                    reply = poll_fn(|cx| call.poll_reply(cx)) => return reply,
                    () = arguments.opened() => streams.start_sending(request, codec)?,
                }
            }
            poll_fn(|cx| call.poll_reply(cx)).await
        };
        let reply = reply.await?;
        match streams.replies.clone() {
            Some(replies) if matches!(reply.status, Status::Stream) => {
                streams.start_sending(request, codec)?;
                Ok((reply, Some(ItemReader::new(replies, streams))))
            }
            replies => {
                // The provider is done with the call, so there is nothing to cancel.
                if let Some(replies) = replies {
                    replies.end(Ok(()));
                }
                Ok((reply, None))
            }
        }
    }

    /// Queues the call, whose reply will wake `waker`. Also gives the codec that the arguments took. `open_streams` gets
    /// the call's id, and gives the reply stream if that needs credit to start.
    #[inline(always)]
    fn send<'a, 'r: 'a>(
        &'a self,
        request: &mut Request<'r>,
        codec: Codec,
        waker: &Waker,
        open_streams: impl FnOnce(u32) -> Option<Arc<RecvStream>>,
    ) -> Result<(OpenCall<'a>, Codec)> {
        let connection = &*self.0;
        let payload = request.encode(codec)?;
        let (head, codec) = (request.begin()?, payload.codec());
        let (id, address, calls) =
            self.register(request, waker).map_err(|error| error.with_outcome(Outcome::NotRun))?;
        let replies = open_streams(id);

        let head = |out: &mut Vec<u8>| head.write(address, codec, out);
        let message =
            Message { kind: Kind::Call, id, head, payload: Some(payload), hold: None, expires: None };
        let flush = Flush::Batched { calls, now: request.now };
        let ticket = match replies {
            Some(replies) => replies.open_reply(flush, |flush| connection.outbox.send(message, flush)),
            None => connection.outbox.send(message, flush),
        };
        let (delivery, may_move) = (request.delivery, request.method.idempotent);
        Ok((OpenCall { connection, delivery, id, ticket, may_move, stalled: None, replied: false }, codec))
    }

    /// Gives the call's id, how to name its target, and how many calls should share its write.
    #[inline]
    fn register<'r>(
        &self,
        request: &Request<'r>,
        waker: &Waker,
    ) -> Result<(u32, Address<&'r Target>, usize)> {
        let (target, mut calls) = (&**request.target(), self.0.calls.lock());
        let id = calls.insert(waker, |id| self.0.streams.contains(id))?;
        // A program can make JSON methods without end, so they would use up the connection's numbers.
        let binding = match request.method.spec {
            Some(_) => calls.bind((request.method.id(), request.codec.to_byte())),
            None => Binding::None,
        };
        let address = match binding {
            Binding::Known(number) => Address::Bound(number),
            Binding::New(number) => {
                let mut body = Vec::new();
                target.write(&mut body);
                // Queued under the lock, so that it precedes every call that uses the number.
                self.0.outbox.signal(Kind::Bind, 0, &body, Flush::Later);
                Address::Bound(number)
            }
            Binding::None => Address::Inline(target),
        };
        Ok((id, address, calls.calls_per_write()))
    }
}

impl Drop for Mux {
    fn drop(&mut self) {
        self.0.outbox.finish();
    }
}

impl OpenCall<'_> {
    #[inline(always)]
    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Reply<Encoded>>> {
        let slot = self.connection.calls.lock().poll(self.id, cx.waker());
        let Slot::Replied(reply) = slot else {
            if !((self.may_move || self.delivery.needs_once()) && self.connection.silent.load(Relaxed)) {
                self.stalled = None;
            } else if self.stalled.is_none() {
                self.stalled = Some(self.delivery.stall());
            }
            return Poll::Pending;
        };
        self.replied = true;
        Poll::Ready(match reply {
            Ok(reply) => Reply::read(reply),
            Err(error) if self.connection.outbox.never_written(self.ticket) => {
                Err(error.with_outcome(Outcome::NotRun))
            }
            Err(error) => Err(error),
        })
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        if self.replied {
            return;
        }
        let slot = self.connection.calls.lock().remove(self.id);
        drop(slot);
        match self.connection.outbox.withdraw(self.id) {
            Some(Kind::Call) => self.delivery.refused(),
            _ => self.connection.outbox.signal(Kind::Cancel, self.id, &[], Flush::Later),
        }
    }
}

impl OpenStreams {
    fn new(connection: &Arc<Connection>, id: u32, receives: bool, sends: bool) -> Self {
        let credit = if connection.options.credit { 0 } else { DEFAULT_WINDOW };
        Self {
            connection: connection.clone(),
            id,
            replies: receives.then(|| connection.streams.receive(id, credit)),
            arguments: sends.then(|| connection.streams.send(id, 0)),
            sender: None,
        }
    }

    /// Fails if another attempt has the stream. Left open, this one's handler would wait for items for ever.
    fn start_sending(&mut self, request: &Request<'_>, codec: Codec) -> Result<()> {
        let input = request.method.spec.and_then(|spec| spec.input.as_ref());
        if self.sender.is_none()
            && let (Some(stream), Some(source), Some((_, ty))) =
                (self.arguments.clone(), request.stream, input)
        {
            let items = OutgoingItems { source: source.take()?, ty, codec, limits: request.limits };
            let sending = async move { stream.send_all(items, pending(), |_| None).await };
            self.sender = Some(AbortOnDropHandle::new(tokio::spawn(sending)));
        }
        Ok(())
    }
}

impl Drop for OpenStreams {
    fn drop(&mut self) {
        if let Some(replies) = &self.replies {
            replies.abandon();
        }
        self.connection.streams.remove(self.id);
        if let Some(sender) = &self.sender {
            // The task may be running on another thread. Its last items and its end must not pass for the whole stream.
            if !sender.is_finished() {
                self.connection.outbox.signal(Kind::Cancel, self.id, &[], Flush::Later);
            }
            self.connection.outbox.withdraw(self.id);
        }
    }
}
