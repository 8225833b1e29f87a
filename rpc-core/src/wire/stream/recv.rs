//! The receiving end of a stream: the batches that have arrived and wait for their reader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::credit::RecvWindow;
use crate::wire::errors::protocol_error;
use crate::wire::frame::{BULK, Kind};
use crate::wire::outbox::{Flush, Outbox};
use crate::{Error, ErrorKind, Result};

pub struct RecvStream {
    id: u32,
    outbox: Arc<Outbox>,
    state: Mutex<State>,
}

struct State {
    batches: VecDeque<Bytes>,
    window: RecvWindow,
    end: Option<Result<()>>,
    reader: Option<Waker>,
}

impl RecvStream {
    pub(super) fn new(id: u32, outbox: Arc<Outbox>, window: RecvWindow) -> Self {
        Self {
            id,
            outbox,
            state: Mutex::new(State { batches: VecDeque::new(), window, end: None, reader: None }),
        }
    }

    /// Has `send_call` queue the call that opens this reply stream, and follows it with the first credit in the same write.
    pub fn open_reply<T>(&self, flush: Flush, send_call: impl FnOnce(Flush) -> T) -> T {
        let credit = self.state.lock().window.open();
        if credit == 0 {
            return send_call(flush);
        }
        let sent = send_call(Flush::WithNext);
        self.grant(credit, flush);
        sent
    }

    /// Tells the caller that its argument stream may start. With the `credit` option an empty grant says that too.
    pub fn open_argument(&self, may_be_empty: bool) {
        let mut state = self.state.lock();
        let credit = if may_be_empty { state.window.open() } else { state.window.open_with_some() };
        drop(state);
        self.grant(credit, Flush::Now);
    }

    /// How many bytes wait for the reader.
    pub(super) fn buffered(&self) -> usize {
        self.state.lock().window.buffered()
    }

    pub(super) fn push(&self, batch: Bytes) -> Result<()> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return Ok(());
        }
        if batch.is_empty() || !state.window.on_arrival(batch.len()) {
            return Err(protocol_error("stream items without credit, or an empty batch"));
        }
        // A small batch is a slice of the read buffer, all of which would live as long as it waits here.
        state.batches.push_back(if batch.len() < BULK { Bytes::copy_from_slice(&batch) } else { batch });
        state.wake_reader();
        Ok(())
    }

    /// Ends the stream, after the items that it already has. Gives whether it was still open.
    pub fn end(&self, end: Result<()>) -> bool {
        let mut state = self.state.lock();
        let was_open = state.end.is_none();
        state.end.get_or_insert(end);
        state.wake_reader();
        was_open
    }

    /// Ends the stream with an error, and tells the peer to stop unless it has sent every item.
    pub fn abort(&self, error: Error) {
        if self.end(Err(error)) {
            self.outbox.signal(Kind::Cancel, self.id, &[], Flush::Later);
        }
    }

    /// As [`abort`](Self::abort), and drops the unread items. The error replaces a clean end, which would hide that.
    pub fn discard(&self, error: Error) {
        self.abort(error.clone());
        let mut state = self.state.lock();
        state.end = Some(Err(error));
        state.batches.clear();
        state.window.release();
    }

    /// The reader has gone.
    pub fn abandon(&self) {
        self.discard(Error::new(ErrorKind::Cancelled, "the stream was dropped"));
    }

    /// The next batch that has arrived, or `None` at the end.
    pub fn poll_batch(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        let mut state = self.state.lock();
        let (polled, credit) = match (state.batches.pop_front(), &state.end) {
            (Some(batch), end) => {
                turn.made_progress();
                let open = end.is_none();
                let credit = if state.window.on_taken(batch.len()) && open {
                    let now = Instant::now();
                    state.window.renew(now, self.outbox.measure_round_trip(now))
                } else {
                    0
                };
                (Poll::Ready(Ok(Some(batch))), credit)
            }
            (None, Some(end)) => return Poll::Ready(end.clone().map(|()| None)),
            (None, None) => {
                state.reader = Some(cx.waker().clone());
                (Poll::Pending, state.window.on_starved())
            }
        };
        // A reader that always has items may not let the writer task run for a long time. One that is about to wait does,
        // and then other streams' grants can share the write.
        let flush = if polled.is_ready() || state.window.is_alone() { Flush::Now } else { Flush::Later };
        drop(state);
        if credit > 0 {
            self.grant(credit, flush);
        }
        polled
    }

    fn grant(&self, bytes: usize, flush: Flush) {
        self.outbox.signal(Kind::Credit, self.id, &(bytes as u32).to_le_bytes(), flush);
    }
}

impl State {
    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}
