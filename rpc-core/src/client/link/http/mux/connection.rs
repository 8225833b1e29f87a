//! What the calls on an upgraded connection share with the task that reads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::in_flight::InFlightCalls;
use super::liveness::TICK;
use crate::per_thread::Padded;
use crate::wire::handshake::Options;
use crate::wire::io::WriteHalf;
use crate::wire::outbox::Outbox;
use crate::wire::stream::StreamTable;

/// The id of a ping that checks an unattended connection. An old pong, or one sent unasked, must not pass for its answer.
/// A provider without the `window` option gives every pong the id 0.
pub const CHECK: u32 = 2;

pub struct Connection {
    pub outbox: Arc<Outbox>,
    pub calls: Padded<Mutex<InFlightCalls>>,
    pub streams: StreamTable,
    pub options: Options,
    /// A ping has gone unanswered.
    pub silent: AtomicBool,
    /// Closed, or told to go away.
    pub spent: AtomicBool,
    /// Notified at the pong of a [`CHECK`], and when the connection is spent.
    pub heard: Notify,
    opened: Instant,
    /// When the reading task last ticked, in milliseconds since `opened`.
    last_tick: AtomicU64,
}

impl Connection {
    pub fn new(write: WriteHalf, options: Options) -> Self {
        let outbox = Arc::new(Outbox::new(write, options));
        Self {
            streams: StreamTable::new(outbox.clone()),
            outbox,
            calls: Padded::default(),
            options,
            silent: false.into(),
            spent: false.into(),
            heard: Notify::new(),
            opened: Instant::now(),
            last_tick: 0.into(),
        }
    }

    pub fn note_tick(&self) {
        self.last_tick.store(self.opened.elapsed().as_millis() as u64, Relaxed);
    }

    /// Whether the reading task has missed ticks. That happens when its runtime runs only during calls, or when the
    /// process was suspended.
    #[inline]
    pub fn was_unattended(&self, now: Instant) -> bool {
        let last_tick = std::time::Duration::from_millis(self.last_tick.load(Relaxed));
        now > self.opened + last_tick + 2 * TICK
    }
}
