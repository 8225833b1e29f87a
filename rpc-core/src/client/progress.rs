//! How far a call has got. The deadline reads it to say what a timeout means; the attempts write it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::node::Node;
use crate::wire::envelope::Target;
use crate::{Error, Outcome};

pub struct Progress {
    pub start: Instant,
    /// Whether the call has had to wait yet. Until then `start` will do for the time, which saves reading the clock.
    pub waited: AtomicBool,
    /// A connection has just promised to wake the call within one tick, so it needs no timer yet.
    pub covered: AtomicBool,
    /// An argument stream has been opened. From here there is no deadline and no other attempt.
    pub streaming: AtomicBool,
    /// Attempts that wait on a connection that has gone silent.
    pub stalled: AtomicU32,
    /// Attempts that were sent and are not known to have been refused.
    pub unsettled: AtomicU32,
    /// The number, from 1, of the attempt that got an answer from a handler, or 0.
    pub answered: AtomicU32,
    /// The byte of the codec in which the arguments were last sent.
    pub request_codec: AtomicU8,
    /// Whether `log.tried` has any entry, for the first pick to read without the lock.
    pub attempted: AtomicBool,
    pub log: Mutex<Log>,
}

#[derive(Default)]
pub struct Log {
    /// One entry for each attempt.
    pub tried: SmallVec<[Arc<Node>; 2]>,
    /// What has held the call up, for the message of a timeout.
    pub obstacle: Option<Error>,
}

impl Progress {
    pub fn new(start: Instant) -> Self {
        Self {
            start,
            waited: false.into(),
            covered: false.into(),
            streaming: false.into(),
            stalled: 0.into(),
            unsettled: 0.into(),
            answered: 0.into(),
            request_codec: u8::MAX.into(),
            attempted: false.into(),
            log: Mutex::default(),
        }
    }

    pub fn now(&self) -> Instant {
        if self.waited.load(Relaxed) { Instant::now() } else { self.start }
    }

    /// The outcome of the strongest attempt so far.
    pub fn outcome(&self) -> Outcome {
        match (self.answered.load(Relaxed), self.unsettled.load(SeqCst)) {
            (1.., _) => Outcome::Ran,
            (0, 0) => Outcome::NotRun,
            (0, _) => Outcome::Unknown,
        }
    }

    pub fn has_tried(&self, node: &Arc<Node>) -> bool {
        self.attempted.load(Relaxed) && self.log.lock().tried.iter().any(|tried| Arc::ptr_eq(tried, node))
    }

    pub fn is_streaming(&self) -> bool {
        self.streaming.load(Relaxed)
    }

    /// Names the call and the nodes that it tried, for an error.
    pub fn describe(&self, target: &Target) -> String {
        const SHOWN: usize = 8;
        let log = self.log.lock();
        let mut nodes: Vec<&str> = Vec::new();
        for node in &log.tried {
            if nodes.len() <= SHOWN && !nodes.contains(&node.address()) {
                nodes.push(if nodes.len() < SHOWN { node.address() } else { "…" });
            }
        }
        match log.tried.len() {
            0 => format!("{target} failed"),
            1 => format!("{target} failed on {}", nodes[0]),
            attempts => format!("{target} failed after {attempts} attempts on {}", nodes.join(", ")),
        }
    }
}
