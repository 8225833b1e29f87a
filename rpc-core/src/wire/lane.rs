//! The streams of one call: items in both directions, bounded by credit.
//!
//! A sender may send a batch while its credit is above zero. The receiver gives the bytes back as its user takes
//! them. So a slow reader holds at most one window and one batch, and the connection never waits for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::envelope;
use super::frame::{BULK, Kind};
use super::outbox::{Message, Outbox, Pace};
use super::protocol_error;
use crate::codec::{Batch, Codec, Framing, Limits, ValueType};
use crate::streaming::Items;
use crate::{Error, ErrorKind, Result};

/// The credit that a stream starts with.
pub const WINDOW: usize = 512 * 1024;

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

/// A stream to send, and how to encode its items.
pub struct Outflow {
    pub items: Items,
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
        // Written at once: a reader that always has items may not let the writer task run for a long time.
        let head = |out: &mut Vec<u8>| out.extend_from_slice(&(bytes as u32).to_le_bytes());
        self.outbox.send(Message {
            kind: Kind::Credit,
            id: self.id,
            head,
            payload: None,
            pace: Pace::Now,
            hold: None,
        });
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

    /// Sends every item and then the end, unless the peer stops it first. Gives the error that ended the stream.
    pub async fn send_all(&self, Outflow { mut items, ty, codec, limits }: Outflow) -> Result<()> {
        let mut batch = Batch::new(ty, codec, limits, Framing::Sized);
        let sending = async {
            loop {
                self.has_credit().await;
                self.outbox.room().await;
                let more = items.fill(&mut batch).await;
                self.send_batch(&mut batch);
                if !more? {
                    return Ok(());
                }
            }
        };
        let Some(end): Option<Result<()>> = self.stopped.run_until_cancelled(sending).await else {
            return Err(Error::new(ErrorKind::Cancelled, "the stream's reader left"));
        };
        let mut body = Vec::new();
        if let Err(error) = &end {
            envelope::put_error(&mut body, &error.passed_up());
        }
        self.outbox.signal(Kind::End, self.id, &body);
        end
    }

    fn send_batch(&self, batch: &mut Batch) {
        let payload = batch.take();
        let len = payload.len();
        if len > 0 {
            self.credit.fetch_sub(len as i64, SeqCst);
            // Small batches of many streams can share a write.
            let pace = if len < BULK { Pace::Later } else { Pace::Now };
            let (head, payload) = (|_: &mut Vec<u8>| (), Some(payload));
            self.outbox.send(Message { kind: Kind::Items, id: self.id, head, payload, pace, hold: None });
        }
    }

    /// The next batch that has arrived, or `None` at the end.
    pub fn poll_batch(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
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
