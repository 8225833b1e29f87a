//! Queues frames from many tasks and writes them in batches.
//!
//! A write costs as much as several calls, so the aim is few writes without leaving the peer idle. A sender writes
//! at once when it is alone or completes a batch. Otherwise it wakes the writer task, which first lets every other
//! ready task add its frames. No timer is involved, so a lone call waits for nothing.

use std::any::Any;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tokio::io::AsyncWrite;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::frame::{BULK, CHUNK, HEADER, Header, Kind};
use super::io::WriteHalf;
use crate::codec::Payload;
use crate::{Error, ErrorKind};

/// Above this many unwritten bytes, the owner must stop adding work.
const BACKLOG: usize = 4 * 1024 * 1024;

/// Where each call keeps the thread for long, a frame must not wait for a whole batch of them.
const LONGEST_HELD: Duration = Duration::from_micros(500);

pub struct Outbox {
    state: Mutex<State>,
    backlog: AtomicUsize,
    written: AtomicU64,
    room: Notify,
}

/// One message to send: whatever `head` writes, then the payload.
pub struct Message<H> {
    pub kind: Kind,
    pub id: u32,
    pub head: H,
    pub payload: Option<Payload>,
    pub pace: Pace,
    /// Dropped once the message has left the queue.
    pub hold: Option<Box<dyn Any + Send>>,
}

/// Who writes a message, and when.
#[derive(Clone, Copy)]
pub enum Pace {
    /// The sender, at once.
    Now,
    /// The writer task.
    Later,
    /// The sender, if it completes a batch. It is one of this many calls on the connection, and has read the clock.
    Among(usize, Instant),
}

/// Says where a message was queued, for [`Outbox::never_written`].
#[derive(Clone, Copy)]
pub enum Ticket {
    Small { round: u64 },
    Bulk { place: u64 },
    Refused,
}

#[derive(Default)]
struct State {
    small: Vec<u8>,
    small_frames: usize,
    /// When the first call in `small` was queued.
    since: Option<Instant>,
    /// How often `small` has been taken for writing.
    round: u64,
    bulk: VecDeque<Bulk>,
    /// How many messages have ever joined `bulk`, and how many have been taken from it whole.
    bulk_queued: u64,
    bulk_taken: u64,
    /// How many messages each call has in `bulk`. Its later frames queue behind them, to keep their order.
    in_bulk: FxHashMap<u32, usize>,
    /// Absent while some task writes, and once closed.
    pen: Option<Box<Pen>>,
    writer: Option<Waker>,
    failure: Option<io::Error>,
    finishing: bool,
    closed: bool,
}

struct Bulk {
    header: Header,
    pieces: VecDeque<Bytes>,
    unsent: usize,
    _hold: Option<Box<dyn Any + Send>>,
}

/// The socket, and the batch that is being written to it.
struct Pen {
    io: WriteHalf,
    small: Vec<u8>,
    small_written: usize,
    pieces: VecDeque<Bytes>,
}

impl Outbox {
    pub fn new(io: WriteHalf) -> Self {
        let pen = Pen { io, small: Vec::new(), small_written: 0, pieces: VecDeque::new() };
        let state = Mutex::new(State { pen: Some(Box::new(pen)), ..State::default() });
        Self { state, backlog: AtomicUsize::new(0), written: AtomicU64::new(0), room: Notify::new() }
    }

    /// Queues a short frame and never writes, so it may be called under a lock or in `Drop`.
    pub fn signal(&self, kind: Kind, id: u32, body: &[u8]) {
        let head = |out: &mut Vec<u8>| out.extend_from_slice(body);
        self.send(Message { kind, id, head, payload: None, pace: Pace::Later, hold: None });
    }

    pub fn send(&self, message: Message<impl FnOnce(&mut Vec<u8>)>) -> Ticket {
        let Message { kind, id, head, payload, pace, hold } = message;
        let payload_len = payload.as_ref().map_or(0, Payload::len);
        let mut state = self.state.lock();
        if state.closed {
            return Ticket::Refused;
        }
        let (ticket, len, full);
        if payload_len < BULK && (state.in_bulk.is_empty() || !state.in_bulk.contains_key(&id)) {
            let start = state.small.len();
            state.small.extend_from_slice(&[0; HEADER]);
            head(&mut state.small);
            payload.iter().for_each(|payload| payload.append_to(&mut state.small));
            len = state.small.len() - start - HEADER;
            state.small[start..start + HEADER].copy_from_slice(&Header { kind, id, len }.to_bytes());
            state.small_frames += 1;
            full = state.is_batch(pace);
            ticket = Ticket::Small { round: state.round };
        } else {
            let mut start = Vec::with_capacity(64);
            head(&mut start);
            len = start.len() + payload_len;
            let pieces = [start.into()].into_iter().chain(payload.into_iter().flat_map(Payload::into_chunks));
            let header = Header { kind, id, len };
            state.bulk.push_back(Bulk { header, pieces: pieces.collect(), unsent: len, _hold: hold });
            *state.in_bulk.entry(id).or_default() += 1;
            (ticket, full) = (Ticket::Bulk { place: state.bulk_queued }, true);
            state.bulk_queued += 1;
        }
        self.backlog.fetch_add(HEADER * len.div_ceil(CHUNK).max(1) + len, Relaxed);

        if full
            && !matches!(pace, Pace::Later)
            && let Some(mut pen) = state.pen.take()
        {
            pen.refill(&mut state);
            drop(state);
            // If the socket is full, the writer task takes over and registers its own waker.
            let progress = pen.poll_write(&mut Context::from_waker(Waker::noop()), self);
            state = self.state.lock();
            state.pen = (!state.closed).then_some(pen);
            match progress {
                Poll::Ready(Ok(())) if state.is_empty() && !state.finishing => return ticket,
                Poll::Ready(Err(error)) => state.failure = Some(error),
                _ => {}
            }
        }
        let writer = state.writer.take();
        drop(state);
        writer.into_iter().for_each(Waker::wake);
        ticket
    }

    /// The writer task. It ends when the socket fails, or after [`finish`](Self::finish).
    pub async fn run(&self) -> Error {
        let mut yielded = false;
        let ended = std::future::poll_fn(|cx| {
            // A woken task runs next. Waking itself puts it behind the tasks that are about to add frames.
            yielded = !yielded;
            if yielded {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.poll_run(cx)
        });
        let cause = match ended.await {
            Ok(()) => "the connection was closed".to_owned(),
            Err(error) => format!("the connection failed: {error}"),
        };
        Error::new(ErrorKind::ConnectionLost, cause)
    }

    /// Writes what is queued and then closes the socket.
    pub fn finish(&self) {
        let mut state = self.state.lock();
        state.finishing = true;
        state.writer.take().into_iter().for_each(Waker::wake);
    }

    /// Drops the socket and whatever is queued.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let _dropped_unlocked =
            (state.pen.take(), std::mem::take(&mut state.small), std::mem::take(&mut state.bulk));
        drop(state);
        self.room.notify_waiters();
    }

    /// After [`close`](Self::close): whether the peer cannot have got all of that message.
    pub fn never_written(&self, ticket: Ticket) -> bool {
        let state = self.state.lock();
        state.closed
            && match ticket {
                Ticket::Small { round } => round == state.round,
                Ticket::Bulk { place } => place >= state.bulk_taken,
                Ticket::Refused => true,
            }
    }

    pub fn is_full(&self) -> bool {
        self.backlog.load(Relaxed) > BACKLOG
    }

    /// Waits until the peer has read enough, or the connection is closed.
    pub async fn room(&self) {
        loop {
            let changed = self.room.notified();
            if !self.is_full() || self.state.lock().closed {
                return;
            }
            changed.await;
        }
    }

    /// How many bytes have been written, while more are waiting. If it stands still, the peer is not reading.
    pub fn waiting_at(&self) -> Option<u64> {
        (self.backlog.load(Relaxed) > 0).then(|| self.written.load(Relaxed))
    }

    /// Gives back the memory that a burst left behind.
    pub fn shrink(&self) {
        let state = &mut *self.state.lock();
        state.small.shrink_to_fit();
        state.bulk.shrink_to_fit();
        state.in_bulk.shrink_to_fit();
        state.pen.iter_mut().for_each(|pen| pen.small.shrink_to_fit());
    }

    fn poll_run(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        loop {
            if let Some(error) = state.failure.take() {
                return Poll::Ready(Err(error));
            }
            // Whoever has the pen wakes this task if anything is left.
            let Some(mut pen) = state.pen.take() else { break };
            pen.refill(&mut state);
            let last = state.finishing && state.is_empty();
            drop(state);
            let mut progress = pen.poll_write(cx, self)?;
            if last && progress.is_ready() {
                progress = Pin::new(&mut pen.io).poll_shutdown(cx)?;
            }
            state = self.state.lock();
            state.pen = (!state.closed).then_some(pen);
            match progress {
                Poll::Ready(()) if last => return Poll::Ready(Ok(())),
                Poll::Ready(()) if state.finishing || !state.is_empty() => {}
                _ => break,
            }
        }
        state.writer = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl State {
    /// Whether `small` is worth a write. A provider counts only the calls that are still running, so it writes half
    /// of a burst early, and the client works on those while the provider does the rest.
    fn is_batch(&mut self, pace: Pace) -> bool {
        let Pace::Among(calls @ 2.., now) = pace else { return true };
        self.small_frames >= calls.clamp(8, 256)
            || self.small.len() >= CHUNK / 2
            || now > *self.since.get_or_insert(now) + LONGEST_HELD
    }

    fn is_empty(&self) -> bool {
        self.small.is_empty() && self.bulk.is_empty()
    }
}

impl Pen {
    /// Starts a new batch if the last one is written: every small frame, then about ten chunks of bulk.
    fn refill(&mut self, state: &mut State) {
        if !self.small.is_empty() || !self.pieces.is_empty() {
            return;
        }
        std::mem::swap(&mut self.small, &mut state.small);
        (state.small_frames, state.since) = (0, None);
        state.round += 1;

        let mut taken = 0;
        while taken < 10 * CHUNK
            && let Some(message) = state.bulk.front_mut()
        {
            let mut len = message.unsent.min(CHUNK);
            let first = message.unsent == message.header.len;
            let header =
                if first { message.header } else { Header { kind: Kind::More, len, ..message.header } };
            self.pieces.push_back(Bytes::copy_from_slice(&header.to_bytes()));
            message.unsent -= len;
            taken += HEADER + len;
            while len > 0
                && let Some(mut piece) = message.pieces.pop_front()
            {
                if piece.len() > len {
                    message.pieces.push_front(piece.split_off(len));
                }
                len -= piece.len();
                self.pieces.extend((!piece.is_empty()).then_some(piece));
            }
            if message.unsent == 0 {
                if let Some(count) = state.in_bulk.remove(&header.id).filter(|count| *count > 1) {
                    state.in_bulk.insert(header.id, count - 1);
                }
                state.bulk.pop_front();
                state.bulk_taken += 1;
            }
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, outbox: &Outbox) -> Poll<io::Result<()>> {
        while !self.small.is_empty() || !self.pieces.is_empty() {
            let (io, small) = (Pin::new(&mut self.io), &self.small[self.small_written..]);
            let mut count = ready!(if self.pieces.is_empty() {
                io.poll_write(cx, small)
            } else {
                let pieces = self.pieces.iter().map(|piece| &piece[..]);
                let slices: SmallVec<[_; 32]> =
                    [small].into_iter().chain(pieces).take(32).map(IoSlice::new).collect();
                io.poll_write_vectored(cx, &slices[usize::from(small.is_empty())..])
            })?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            outbox.written.fetch_add(count as u64, Relaxed);
            if outbox.backlog.fetch_sub(count, Relaxed) > BACKLOG && !outbox.is_full() {
                outbox.room.notify_waiters();
            }

            let of_small = count.min(small.len());
            count -= of_small;
            self.small_written += of_small;
            if self.small_written == self.small.len() {
                self.small.clear();
                self.small_written = 0;
            }
            while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
                count -= piece.len();
            }
            self.pieces.front_mut().into_iter().for_each(|piece| piece.advance(count));
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }
}
