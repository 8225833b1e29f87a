//! The frames that wait for a connection's socket, and the order in which they leave. It does no I/O.
//!
//! Small messages go first. Large ones go a chunk at a time, as far as the [`SendWindow`] allows. One call's messages
//! never pass each other.

use std::collections::VecDeque;

use bytes::Bytes;
use rpc_codec::Payload;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::socket::{Batch, Hold};
use super::window::SendWindow;
use crate::wire::frame::{BULK, CHUNK, HEADER, Header, Kind};
use crate::wire::handshake::Options;

/// The id of a ping that is a mark of the [`SendWindow`], and of its pong.
pub const MARK: u32 = 1;

/// The most bytes of large messages in one batch. Small frames that come meanwhile wait for it to be written.
const BATCH_BYTES: usize = 10 * CHUNK;

/// How far back to look for a message of one frame that can go between two chunks of a longer one.
const OVERTAKING: usize = 32;

/// About what a message takes in the queue of large ones, beside its own bytes.
const OVERHEAD: usize = 256;

/// One message to send: whatever `head` writes, then the payload.
pub struct Message<H> {
    pub kind: Kind,
    pub id: u32,
    pub head: H,
    pub payload: Option<Payload>,
    pub hold: Option<Hold>,
    /// When a large message is no longer worth sending.
    pub expires: Option<Instant>,
}

/// Says where a message was queued.
#[derive(Clone, Copy)]
pub enum Ticket {
    /// Among the small frames of the batch with this number.
    Small(u64),
    /// As the large message with this number.
    Large(u64),
    Refused,
}

pub struct Queue {
    pub small: Vec<u8>,
    pub small_frames: usize,
    /// The number of the batch that `small` will go in.
    batch_number: u64,
    large: VecDeque<Large>,
    large_queued: u64,
    /// What is left to send of `large`, and its overhead.
    pub large_bytes: usize,
    /// The memory of the small messages that wait in `large`. They have no hold that counts it.
    pub follower_bytes: usize,
    /// How many messages each call has in `large`. Its later ones queue behind them, however small.
    large_by_call: FxHashMap<u32, usize>,
    pub window: Option<SendWindow>,
    may_abort: bool,
}

struct Large {
    number: u64,
    header: Header,
    pieces: VecDeque<Bytes>,
    unsent: usize,
    /// It was queued behind another message of its call.
    follows: bool,
    is_small: bool,
    expires: Option<Instant>,
    hold: Option<Hold>,
}

impl Queue {
    pub fn new(options: Options) -> Self {
        Self {
            small: Vec::new(),
            small_frames: 0,
            batch_number: 0,
            large: VecDeque::new(),
            large_queued: 0,
            large_bytes: 0,
            follower_bytes: 0,
            large_by_call: FxHashMap::default(),
            window: options.window.then(SendWindow::new),
            may_abort: options.abort,
        }
    }

    #[inline]
    pub fn push(&mut self, message: Message<impl FnOnce(&mut Vec<u8>)>) -> Ticket {
        let Message { kind, id, head, payload, hold, expires } = message;
        let of_a_call = !matches!(kind, Kind::Ping | Kind::Pong);
        let follows = !self.large.is_empty() && of_a_call && self.large_by_call.contains_key(&id);
        let payload_len = payload.as_ref().map_or(0, Payload::len);
        if payload_len < BULK && !follows {
            let start = self.small.len();
            self.small.extend_from_slice(&[0; HEADER]);
            head(&mut self.small);
            if let Some(payload) = payload {
                payload.move_to(&mut self.small);
                // The reply that opens a stream has no payload, and must not hold back its own items.
                if let (Kind::Call | Kind::Reply, Some(window)) = (kind, &mut self.window) {
                    window.on_small_call();
                }
            }
            let len = self.small.len() - start - HEADER;
            self.small[start..start + HEADER].copy_from_slice(&Header { kind, id, len }.to_bytes());
            self.small_frames += 1;
            return Ticket::Small(self.batch_number);
        }

        let mut start = Vec::with_capacity(64);
        head(&mut start);
        let header = Header { kind, id, len: start.len() + payload_len };
        let pieces = [start.into()].into_iter().chain(payload.into_iter().flat_map(Payload::into_chunks));
        let number = self.large_queued;
        self.push_large(Large {
            number,
            header,
            pieces: pieces.collect(),
            unsent: header.len,
            follows,
            is_small: payload_len < BULK,
            expires,
            hold,
        });
        Ticket::Large(number)
    }

    /// Whether a batch would have anything in it.
    pub fn has_batch(&self) -> bool {
        !self.small.is_empty()
            || self.window.as_ref().is_some_and(SendWindow::wants_mark)
            || (!self.large.is_empty() && self.allowance() > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.small.is_empty() && self.large.is_empty()
    }

    /// Moves what may be sent now into an empty batch.
    pub fn fill(&mut self, batch: &mut Batch) {
        std::mem::swap(&mut batch.small, &mut self.small);
        self.small_frames = 0;
        self.batch_number += 1;
        self.mark(batch);

        let mut taken = 0;
        while taken < BATCH_BYTES && !self.large.is_empty() && self.allowance() > 0 {
            // Shorter messages get as many turns as the chunks of a long one.
            let mut waiting = self.large.iter().enumerate().skip(1).take(OVERTAKING);
            let overtakes = |(_, message): &(usize, &Large)| message.header.len <= CHUNK && !message.follows;
            if self.large[0].is_begun()
                && let Some((index, _)) = waiting.find(overtakes)
            {
                taken += self.take_frame(index, batch);
            }
            taken += self.take_frame(0, batch);
        }
    }

    /// Whether the end of the message is still here, so that the peer can't have got it whole.
    pub fn holds(&self, ticket: Ticket) -> bool {
        match ticket {
            Ticket::Small(batch) => batch == self.batch_number,
            Ticket::Large(number) => self.large.binary_search_by_key(&number, |large| large.number).is_ok(),
            Ticket::Refused => true,
        }
    }

    /// Drops a call's large messages, as far as the protocol allows. Gives the kind of the first one dropped.
    pub fn withdraw(&mut self, id: u32) -> Option<Kind> {
        if self.large.is_empty() || !self.large_by_call.contains_key(&id) {
            return None;
        }
        let mut first = None;
        for index in (0..self.large.len()).rev() {
            let message = &self.large[index];
            let must_go = message.header.kind == Kind::Cancel || (message.is_begun() && !self.may_abort);
            if message.header.id != id || must_go {
                continue;
            }
            if message.is_begun() {
                self.small.extend_from_slice(&Header { kind: Kind::Abort, id, len: 0 }.to_bytes());
            }
            first = Some(message.header.kind);
            self.remove(index);
        }
        first
    }

    /// The calls that have a large message which has expired.
    pub fn expired(&self, now: Instant) -> Vec<u32> {
        let late = self.large.iter().filter(|message| message.expires.is_some_and(|expires| expires <= now));
        late.map(|message| message.header.id).collect()
    }

    /// Frees every message's bytes, but remembers which were here.
    pub fn discard_contents(&mut self) {
        self.small = Vec::new();
        for message in &mut self.large {
            message.pieces = VecDeque::new();
            message.hold = None;
        }
    }

    pub fn shrink(&mut self) {
        self.small.shrink_to_fit();
        self.large.shrink_to_fit();
        self.large_by_call.shrink_to_fit();
    }

    fn push_large(&mut self, message: Large) {
        // The first round trip is measured before anything large can delay it.
        if let Some(window) = self.window.as_mut().filter(|window| window.round_trip().is_none()) {
            window.sample(Instant::now());
        }
        self.large_queued += 1;
        self.large_bytes += message.unsent + OVERHEAD;
        self.follower_bytes += message.follower_bytes();
        *self.large_by_call.entry(message.header.id).or_default() += 1;
        self.large.push_back(message);
    }

    fn allowance(&self) -> usize {
        self.window.as_ref().map_or(usize::MAX, SendWindow::allowance)
    }

    /// Moves the next frame of a large message into the batch, and gives its length.
    fn take_frame(&mut self, index: usize, batch: &mut Batch) -> usize {
        let longest_chunk = self.window.as_ref().map_or(CHUNK, SendWindow::chunk_length);
        let message = &mut self.large[index];
        // The protocol fixes the length of a message's first frame. Later ones may be cut to fit the window.
        let mut len = message.unsent.min(CHUNK);
        let mut header = message.header;
        if message.is_begun() {
            len = len.min(longest_chunk);
            header = Header { kind: Kind::More, len, ..header };
        }
        batch.pieces.push_back(Bytes::copy_from_slice(&header.to_bytes()));
        message.move_bytes(len, &mut batch.pieces);
        self.large_bytes -= len;
        if message.unsent == 0 {
            batch.holds.extend(message.hold.take());
            self.remove(index);
        }
        if let Some(window) = &mut self.window {
            window.on_sent(len);
        }
        self.mark(batch);
        HEADER + len
    }

    fn mark(&mut self, batch: &mut Batch) {
        if let Some(window) = self.window.as_mut().filter(|window| window.wants_mark()) {
            window.on_mark(Instant::now());
            let ping = Header { kind: Kind::Ping, id: MARK, len: 0 };
            batch.pieces.push_back(Bytes::copy_from_slice(&ping.to_bytes()));
        }
    }

    fn remove(&mut self, index: usize) {
        let Some(message) = self.large.remove(index) else { return };
        self.large_bytes -= message.unsent + OVERHEAD;
        self.follower_bytes -= message.follower_bytes();
        let id = message.header.id;
        if let Some(count) = self.large_by_call.remove(&id).filter(|count| *count > 1) {
            self.large_by_call.insert(id, count - 1);
        }
    }
}

impl Large {
    fn follower_bytes(&self) -> usize {
        if self.is_small { self.header.len + OVERHEAD } else { 0 }
    }

    fn is_begun(&self) -> bool {
        self.unsent < self.header.len
    }

    fn move_bytes(&mut self, mut count: usize, to: &mut VecDeque<Bytes>) {
        self.unsent -= count;
        while count > 0
            && let Some(mut piece) = self.pieces.pop_front()
        {
            if piece.len() > count {
                self.pieces.push_front(piece.split_off(count));
            }
            count -= piece.len();
            if !piece.is_empty() {
                to.push_back(piece);
            }
        }
    }
}
