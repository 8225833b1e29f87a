//! The streams of one call: items in both directions, bounded by credit.
//!
//! A sender may send a batch while its credit is above zero. The receiver gives the bytes back as its user takes
//! them. So a slow reader holds at most one window and one batch, and the connection never waits for it.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker, ready};

use bytes::{BufMut, Bytes};
use futures_util::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::envelope::{self, Encoded};
use super::frame::{BULK, Kind};
use super::outbox::{Message, Outbox};
use super::{codec_error, protocol_error};
use crate::codec::{Codec, Input, Limits, Payload, Value, ValueType};
use crate::streaming::Items;
use crate::{Error, ErrorKind, Result};

/// The credit that a stream starts with.
pub const WINDOW: usize = 512 * 1024;

/// Items that are ready together are sent together, up to this many bytes.
pub const BATCH: usize = 32 * 1024;

pub struct Lane {
    id: u32,
    outbox: Arc<Outbox>,
    inbox: Mutex<Inbox>,
    credit: AtomicI64,
    credited: Notify,
    /// The peer wants nothing more from this side, or has gone.
    pub stopped: CancellationToken,
}

#[derive(Default)]
struct Inbox {
    batches: VecDeque<Bytes>,
    /// What the peer may still send.
    granted: i64,
    /// Bytes that the user has taken and the peer has not yet been given back.
    taken: usize,
    end: Option<Result<()>>,
    reader: Option<Waker>,
}

/// The items that arrive on a lane. `guard` is dropped with it, or when it ends.
pub struct Arrivals<G> {
    lane: Arc<Lane>,
    batch: Bytes,
    guard: Option<G>,
}

/// How the items of a stream are encoded.
#[derive(Clone, Copy)]
pub struct ItemFormat {
    pub ty: &'static ValueType,
    pub codec: Codec,
    pub limits: Limits,
}

impl Lane {
    /// A reply stream is open from the start. An argument stream waits for the provider's first credit.
    pub fn new(id: u32, outbox: Arc<Outbox>, credit: usize, granted: usize) -> Arc<Self> {
        Arc::new(Self {
            id,
            outbox,
            inbox: Mutex::new(Inbox { granted: granted as i64, ..Inbox::default() }),
            credit: AtomicI64::new(credit as i64),
            credited: Notify::new(),
            stopped: CancellationToken::new(),
        })
    }

    /// Takes one of this call's stream frames from the connection's reader.
    pub fn receive(&self, kind: Kind, mut body: Bytes) -> Result<()> {
        match kind {
            Kind::Credit => {
                self.credit.fetch_add(u32::from_le_bytes(envelope::take(&mut body)?).into(), SeqCst);
                self.credited.notify_one();
            }
            Kind::End if body.is_empty() => self.end(Ok(())),
            Kind::End => self.end(Err(envelope::read_error(body)?)),
            Kind::Items => {
                let mut inbox = self.inbox.lock();
                if inbox.end.is_some() {
                    return Ok(());
                }
                if inbox.granted <= 0 || body.is_empty() {
                    return Err(protocol_error("stream items without credit, or an empty batch"));
                }
                inbox.granted -= body.len() as i64;
                // A small body is part of the read buffer, all of which would live as long as it waits here.
                inbox.batches.push_back(if body.len() < BULK { Bytes::copy_from_slice(&body) } else { body });
                inbox.reader.take().into_iter().for_each(Waker::wake);
            }
            _ => self.stopped.cancel(),
        }
        Ok(())
    }

    /// Ends the incoming stream, after the items that it already has.
    pub fn end(&self, end: Result<()>) {
        let mut inbox = self.inbox.lock();
        inbox.end.get_or_insert(end);
        inbox.reader.take().into_iter().for_each(Waker::wake);
    }

    /// Ends both directions.
    pub fn fail(&self, error: Error) {
        self.end(Err(error));
        self.stopped.cancel();
    }

    /// Lets the peer send `bytes` more.
    pub fn grant(&self, bytes: usize) {
        self.inbox.lock().granted += bytes as i64;
        self.outbox.signal(Kind::Credit, self.id, &(bytes as u32).to_le_bytes());
    }

    /// Ends the incoming stream with an error and tells the peer to stop, unless it has sent every item.
    pub fn abort(&self, error: Error) {
        if self.inbox.lock().end.is_none() {
            self.end(Err(error));
            self.outbox.signal(Kind::Cancel, self.id, &[]);
        }
    }

    /// The incoming stream's reader has gone.
    pub fn refuse_more(&self) {
        self.abort(Error::new(ErrorKind::Cancelled, "the stream was dropped"));
        self.inbox.lock().batches.clear();
    }

    /// Waits until this side may send.
    pub async fn has_credit(&self) {
        while self.credit.load(SeqCst) <= 0 {
            self.credited.notified().await;
        }
    }

    pub fn arrivals<G>(self: Arc<Self>, guard: G) -> Arrivals<G> {
        Arrivals { lane: self, batch: Bytes::new(), guard: Some(guard) }
    }

    /// Sends every item and then the end, unless the peer stops it first. Gives the error that ended the stream.
    pub async fn send_all(&self, mut items: Items, format: ItemFormat) -> Result<()> {
        let mut batch = Vec::new();
        let sending = AssertUnwindSafe(self.send_items(&mut items, format, &mut batch)).catch_unwind();
        let end = match self.stopped.run_until_cancelled(sending).await {
            None => return Err(Error::new(ErrorKind::Cancelled, "the stream's reader left")),
            Some(end) => end.unwrap_or_else(|_| Err(Error::new(ErrorKind::Panic, "the stream panicked"))),
        };
        self.send_batch(&mut batch, None);
        let mut body = Vec::new();
        if let Err(error) = &end {
            envelope::put_error(&mut body, &error.passed_up());
        }
        self.outbox.signal(Kind::End, self.id, &body);
        end
    }

    async fn send_items(&self, items: &mut Items, format: ItemFormat, batch: &mut Vec<u8>) -> Result<()> {
        loop {
            self.has_credit().await;
            self.outbox.room().await;
            let mut next = items.next().await;
            let large = loop {
                let Some(item) = next else { return Ok(()) };
                let payload = format.encode(&item?)?;
                batch.push(payload.codec().to_byte());
                batch.put_u32_le(payload.len() as u32);
                if payload.len() >= BULK {
                    break Some(payload);
                }
                payload.append_to(batch);
                match (batch.len() < BATCH).then(|| items.next().now_or_never()).flatten() {
                    Some(ready) => next = ready,
                    None => break None,
                }
            };
            self.send_batch(batch, large);
            // A source that is always ready must not keep its thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Sends the batch. If its last item is large, that item's bytes follow without a copy.
    fn send_batch(&self, batch: &mut Vec<u8>, large: Option<Payload>) {
        if batch.is_empty() {
            return;
        }
        let len = batch.len() + large.as_ref().map_or(0, Payload::len);
        self.credit.fetch_sub(len as i64, SeqCst);
        let head = |out: &mut Vec<u8>| out.append(batch);
        let company = if len < BULK { usize::MAX } else { 1 };
        self.outbox.send(Message {
            kind: Kind::Items,
            id: self.id,
            head,
            payload: large,
            company,
            hold: None,
        });
    }

    fn poll_batch(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        let mut inbox = self.inbox.lock();
        let Some(batch) = inbox.batches.pop_front() else {
            inbox.reader = Some(cx.waker().clone());
            return inbox.end.clone().map_or(Poll::Pending, |end| Poll::Ready(end.map(|()| None)));
        };
        turn.made_progress();
        inbox.taken += batch.len();
        if inbox.taken >= WINDOW / 4 && inbox.end.is_none() {
            let taken = std::mem::take(&mut inbox.taken);
            drop(inbox);
            self.grant(taken);
        }
        Poll::Ready(Ok(Some(batch)))
    }
}

impl ItemFormat {
    pub fn encode(&self, item: &Value) -> Result<Payload> {
        let encoded = self.ty.encode(item, self.codec, self.limits);
        encoded.map_err(|error| codec_error(ErrorKind::BadReply, "cannot encode a stream item", &error))
    }
}

impl<G: Send + 'static> Arrivals<G> {
    /// The items as `decode` gives them. The first error ends the stream.
    pub fn map<T>(
        mut self,
        decode: impl Fn(Result<Encoded>) -> Result<T> + Send,
    ) -> impl Stream<Item = Result<T>> + Send {
        futures_util::stream::poll_fn(move |cx| {
            if self.guard.is_none() {
                return Poll::Ready(None);
            }
            let item = ready!(self.poll_item(cx)).transpose().map(&decode);
            if !matches!(item, Some(Ok(_))) {
                self.guard = None;
            }
            Poll::Ready(item)
        })
    }

    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Encoded>>> {
        if self.batch.is_empty() {
            match ready!(self.lane.poll_batch(cx))? {
                Some(batch) => self.batch = batch,
                None => return Poll::Ready(Ok(None)),
            }
        }
        let codec = envelope::codec(&mut self.batch)?;
        let len = u32::from_le_bytes(envelope::take(&mut self.batch)?);
        Poll::Ready(Ok(Some(Encoded { codec, bytes: envelope::split(&mut self.batch, len as usize)? })))
    }
}

impl Encoded {
    /// Decodes a value whose sender has already done its work. `agreed` is whether the fingerprints were equal.
    pub fn decode(&self, what: &str, ty: &ValueType, agreed: bool, limits: Limits) -> Result<Value> {
        if self.codec.is_positional() && !agreed {
            return Err(protocol_error("a positional value without an agreed fingerprint"));
        }
        let value = ty.decode(self.codec, Input::Shared(&self.bytes), limits);
        value.map_err(|error| codec_error(ErrorKind::BadReply, &format!("cannot decode {what}"), &error))
    }
}
