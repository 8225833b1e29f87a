//! How far a call has got. The deadline reads it to say what a timeout means; the attempts write it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::node::Node;
use crate::wire::envelope::Target;
use crate::{Codec, Error, Outcome};

#[derive(Default)]
pub struct Progress {
    /// A connection has just promised to wake the call within one tick, so it needs no timer yet.
    pub covered: AtomicBool,
    /// An argument stream has been opened. From here there is no deadline and no other attempt.
    pub streaming: AtomicBool,
    /// Attempts that wait on a connection that has gone silent.
    pub stalled: AtomicU32,
    /// Attempts that were sent and are not known to have been refused.
    pub unsettled: AtomicU32,
    pub log: Mutex<Log>,
}

#[derive(Default)]
pub struct Log {
    /// One entry for each attempt.
    pub tried: SmallVec<[Arc<Node>; 2]>,
    /// The attempt that got an answer from a handler.
    pub answered: Option<usize>,
    pub request_codec: Option<Codec>,
    /// What has held the call up, for the message of a timeout.
    pub obstacle: Option<Error>,
}

impl Progress {
    /// The outcome of the strongest attempt so far.
    pub fn outcome(&self) -> Outcome {
        match (self.log.lock().answered, self.unsettled.load(SeqCst)) {
            (Some(_), _) => Outcome::Ran,
            (None, 0) => Outcome::NotRun,
            (None, _) => Outcome::Unknown,
        }
    }

    pub fn has_tried(&self, node: &Arc<Node>) -> bool {
        self.log.lock().tried.iter().any(|tried| Arc::ptr_eq(tried, node))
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
