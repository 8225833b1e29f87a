//! Takes frames from many tasks and writes them in batches.
//!
//! A write costs as much as several calls, so the aim is few writes without leaving the peer idle. A sender writes
//! at once when it is alone or completes a batch. Otherwise it wakes the writer task, which first lets every other
//! ready task add its frames. No timer is involved, so a lone call waits for nothing.
//!
//! Whoever writes takes the socket out of the shared state, so no lock is held during a write. A batch moves from
//! the queue to the socket under the lock, and [`Outbox::close`] takes the same lock. So after a close, a message
//! that is still in the queue has provably not been sent. `NotRun` rests on that, and `model.rs` checks it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::queue::{Message, Queue, Ticket};
use super::socket::Socket;
use super::{Mutex, MutexGuard};
use crate::per_thread::Padded;
use crate::wire::frame::{CHUNK, Kind};
use crate::wire::handshake::Options;
use crate::wire::io::WriteHalf;
use crate::{Error, ErrorKind};

/// Above this many unwritten bytes of small messages, or of large ones, their senders wait.
const FULL: usize = 4 * 1024 * 1024;

/// Above this many bytes of small messages behind large ones, the connection fails. Streams wait for room long before,
/// so only a peer that reuses the id of a reply which it doesn't take can get here.
const MOST_FOLLOWING: usize = 8 * FULL;

/// Where each call keeps the thread for long, a frame must not wait for a whole batch of them.
const LONGEST_HELD: Duration = Duration::from_micros(500);

/// The fewest frames that are worth a write while more are coming.
const SMALLEST_BATCH: usize = 5;
/// After a pause the peer is asleep and has time to spare, so a burst is not worth splitting to keep it busy.
const SMALLEST_AFTER_PAUSE: usize = 32;

pub struct Outbox {
    state: Padded<Mutex<State>>,
    /// Copies of what `state` knows, which every sender reads and which seldom change.
    small_full: AtomicBool,
    large_full: AtomicBool,
    room: Notify,
}

/// Who writes a message, and when.
#[derive(Clone, Copy)]
pub enum Flush {
    /// The sender, at once.
    Now,
    /// The writer task.
    Later,
    /// The sender if it completes a batch, and else the writer task. A batch is about `calls` frames, or one if that is 1.
    Batched { calls: usize, now: Instant },
    /// As `Batched`, but the writer task is not woken: the sender promises to call [`Outbox::flush`].
    Held { calls: usize, now: Instant },
    /// Whoever writes the sender's next frame, which it promises to queue at once.
    WithNext,
}

struct State {
    queue: Queue,
    /// When the latest batch has been held for long enough.
    batch_due: Instant,
    /// The fewest frames that complete the next batch, once that has begun.
    smallest_batch: Option<usize>,
    /// Absent while some task writes, and once closed.
    socket: Option<Box<Socket>>,
    /// What the socket had written when it was last put back.
    written: u64,
    writer_task: Option<Waker>,
    failure: Option<io::Error>,
    finishing: bool,
    closed: bool,
}

impl Outbox {
    pub fn new(io: WriteHalf, options: Options) -> Self {
        let state = State {
            queue: Queue::new(options),
            batch_due: Instant::now(),
            smallest_batch: None,
            socket: Some(Box::new(Socket::new(io))),
            written: 0,
            writer_task: None,
            failure: None,
            finishing: false,
            closed: false,
        };
        Self {
            state: Mutex::new(state).into(),
            small_full: false.into(),
            large_full: false.into(),
            room: Notify::new(),
        }
    }

    #[inline]
    pub fn send(&self, message: Message<impl FnOnce(&mut Vec<u8>)>, flush: Flush) -> Ticket {
        let mut state = self.state.lock();
        if state.closed {
            return Ticket::Refused;
        }
        let ticket = state.queue.push(message);
        if state.queue.follower_bytes > MOST_FOLLOWING {
            state.failure = Some(io::Error::other("the peer asks for more than it reads"));
            wake_writer(state);
            return ticket;
        }
        let write_now = match flush {
            Flush::Now => true,
            Flush::Later | Flush::WithNext => false,
            Flush::Batched { calls, now } | Flush::Held { calls, now } => {
                matches!(ticket, Ticket::Large(_)) || state.completes_batch(calls, now)
            }
        };
        self.publish_fullness(&state);
        if write_now {
            self.write_in_place(state);
        } else if !matches!(flush, Flush::Held { .. } | Flush::WithNext) {
            wake_writer(state);
        }
        ticket
    }

    /// Queues a short frame. With [`Flush::Later`] it never writes, so it may be called under a lock or in `Drop`.
    pub fn signal(&self, kind: Kind, id: u32, body: &[u8], flush: Flush) {
        let head = |out: &mut Vec<u8>| out.extend_from_slice(body);
        self.send(Message { kind, id, head, payload: None, hold: None, expires: None }, flush);
    }

    /// Writes what is queued, as far as the socket takes it.
    pub fn flush(&self) {
        let state = self.state.lock();
        if state.queue.has_batch() {
            self.write_in_place(state);
        }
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

    /// Has the writer task write what is queued and then close the socket.
    pub fn finish(&self) {
        let mut state = self.state.lock();
        state.finishing = true;
        wake_writer(state);
    }

    /// Drops the socket and whatever is queued.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.queue.discard_contents();
        let socket = state.socket.take();
        self.publish_fullness(&state);
        drop(state);
        drop(socket);
    }

    /// Whether the outbox is closed, and the peer cannot have got all of that message.
    pub fn never_written(&self, ticket: Ticket) -> bool {
        let state = self.state.lock();
        state.closed && state.queue.holds(ticket)
    }

    /// Drops the large messages of a call that nobody waits for. Gives the kind of the first, which the peer will
    /// now never get whole.
    pub fn withdraw(&self, id: u32) -> Option<Kind> {
        let mut state = self.state.lock();
        let withdrawn = state.queue.withdraw(id)?;
        self.publish_fullness(&state);
        wake_writer(state);
        Some(withdrawn)
    }

    /// The calls that have a large message which has expired.
    pub fn expired(&self, now: Instant) -> Vec<u32> {
        self.state.lock().queue.expired(now)
    }

    /// Takes the pong that answers a mark.
    pub fn acknowledge(&self) {
        let mut state = self.state.lock();
        if let Some(window) = &mut state.queue.window {
            window.on_pong(Instant::now());
        }
        if state.queue.has_batch() {
            wake_writer(state);
        }
    }

    /// The connection's round trip, if it is known. The next batch may measure it again.
    pub fn measure_round_trip(&self, now: Instant) -> Option<Duration> {
        let mut state = self.state.lock();
        let window = state.queue.window.as_mut()?;
        window.sample(now);
        window.round_trip()
    }

    /// Whether a sender should wait for [`room`](Self::room). A small message never waits for large ones.
    #[inline]
    pub fn is_full(&self, large: bool) -> bool {
        self.small_full.load(Relaxed) || (large && self.large_full.load(Relaxed))
    }

    /// Waits until the peer has read enough, or the connection is closed.
    pub async fn room(&self, large: bool) {
        while self.is_full(large) {
            let changed = self.room.notified();
            // Looking again under the lock orders this after any change that `changed` has missed.
            let state = self.state.lock();
            let full = self.is_full(large);
            drop(state);
            if full {
                changed.await;
            }
        }
    }

    /// How many bytes have ever been written, and whether any are waiting. If they wait and the count stands still,
    /// the peer is not reading.
    pub fn progress(&self) -> (u64, bool) {
        let state = self.state.lock();
        let writing = state.socket.as_ref().is_none_or(|socket| !socket.batch.is_empty());
        (state.written, writing || !state.queue.is_empty())
    }

    /// How many bytes of small messages wait. A large one has its own [`Message::hold`].
    pub fn small_bytes(&self) -> usize {
        let state = self.state.lock();
        let writing = state.socket.as_ref().map_or(0, |socket| socket.batch.small.len());
        state.queue.small.len() + state.queue.follower_bytes + writing
    }

    /// Gives back the memory that a burst left behind.
    pub fn shrink(&self) {
        let mut state = self.state.lock();
        state.queue.shrink();
        if let Some(socket) = &mut state.socket {
            socket.batch.small.shrink_to_fit();
            socket.batch.pieces.shrink_to_fit();
        }
    }

    /// Writes one batch on the sender's own task. What that leaves undone goes to the writer task.
    fn write_in_place(&self, mut state: Guard<'_>) {
        // A task that is writing now will find the new frames when it puts the socket back.
        let Some(mut socket) = self.take_socket(&mut state) else { return };
        drop(state);
        let progress = socket.poll_write(&mut Context::from_waker(Waker::noop()));
        let mut state = self.put_back(socket);
        match progress {
            Poll::Ready(Ok(())) if !state.queue.has_batch() && !state.finishing => return,
            Poll::Ready(Err(error)) => state.failure = Some(error),
            _ => {}
        }
        wake_writer(state);
    }

    fn poll_run(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        loop {
            if let Some(error) = state.failure.take() {
                return Poll::Ready(Err(error));
            }
            // A sender that is writing now wakes this task if it leaves anything undone.
            let Some(mut socket) = self.take_socket(&mut state) else { break };
            let last = state.finishing && state.queue.is_empty();
            drop(state);
            let mut progress = socket.poll_write(cx)?;
            if last && progress.is_ready() {
                progress = socket.poll_shutdown(cx)?;
            }
            state = self.put_back(socket);
            let more = state.queue.has_batch() || (state.finishing && state.queue.is_empty());
            match progress {
                Poll::Ready(()) if last => return Poll::Ready(Ok(())),
                Poll::Ready(()) if more => {}
                _ => break,
            }
        }
        state.writer_task = Some(cx.waker().clone());
        Poll::Pending
    }

    /// The socket, with a new batch if its last one has been written.
    fn take_socket(&self, state: &mut State) -> Option<Box<Socket>> {
        let mut socket = state.socket.take()?;
        if socket.batch.is_empty() {
            state.queue.fill(&mut socket.batch);
            state.smallest_batch = None;
            self.publish_fullness(state);
        }
        Some(socket)
    }

    fn put_back(&self, socket: Box<Socket>) -> Guard<'_> {
        let mut state = self.state.lock();
        state.written = socket.written;
        if !state.closed {
            state.socket = Some(socket);
        }
        state
    }

    #[inline]
    fn publish_fullness(&self, state: &State) {
        let sizes =
            [(&self.small_full, state.queue.small.len()), (&self.large_full, state.queue.large_bytes)];
        for (flag, bytes) in sizes {
            let full = bytes > FULL && !state.closed;
            if flag.load(Relaxed) != full {
                flag.store(full, Relaxed);
                self.room.notify_waiters();
            }
        }
    }
}

type Guard<'a> = MutexGuard<'a, State>;

fn wake_writer(mut state: Guard<'_>) {
    let writer = state.writer_task.take();
    drop(state);
    if let Some(writer) = writer {
        writer.wake();
    }
}

impl State {
    /// Whether the small frames are worth a write. A provider counts only the calls that it has yet to answer, so it
    /// writes half of a burst early, and the client works on those while the provider does the rest.
    fn completes_batch(&mut self, calls: usize, now: Instant) -> bool {
        if calls <= 1 {
            return true;
        }
        let smallest = *self.smallest_batch.get_or_insert_with(|| {
            let last_due = std::mem::replace(&mut self.batch_due, now + LONGEST_HELD);
            if now > last_due { SMALLEST_AFTER_PAUSE } else { SMALLEST_BATCH }
        });
        self.queue.small_frames >= calls.clamp(smallest, 256)
            || self.queue.small.len() >= CHUNK / 2
            || now > self.batch_due
    }
}
