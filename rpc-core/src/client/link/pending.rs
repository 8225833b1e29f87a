//! The calls that wait on one connection.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::wire::lane::Lane;
use crate::{Error, Result};

#[derive(Default)]
pub struct Pending {
    slots: FxHashMap<u32, Slot>,
    last_id: u32,
    /// The number by which the provider knows each target, by the target's identity.
    pub bindings: FxHashMap<usize, u16>,
    closed: Option<Error>,
    /// Whether a call has been made since this was last cleared.
    pub used: bool,
}

#[derive(Default)]
struct Slot {
    waker: Option<Waker>,
    reply: Option<Result<Bytes>>,
    lane: Option<Arc<Lane>>,
    nudged: bool,
}

impl Pending {
    /// Adds a call that `waker` is to be woken for. `lane` makes its streams' state, if it has any.
    pub fn insert(
        &mut self,
        waker: Waker,
        lane: impl FnOnce(u32) -> Option<Arc<Lane>>,
    ) -> Result<(u32, Option<Arc<Lane>>)> {
        if let Some(error) = &self.closed {
            return Err(error.clone());
        }
        self.used = true;
        loop {
            // Ids wrap around, past 0 and past any stream that has stayed open since the last round.
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            if let Entry::Vacant(vacant) = self.slots.entry(self.last_id) {
                let slot =
                    vacant.insert(Slot { waker: Some(waker), lane: lane(self.last_id), ..Slot::default() });
                return Ok((self.last_id, slot.lane.clone()));
            }
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn lane(&self, id: u32) -> Option<Arc<Lane>> {
        self.slots.get(&id)?.lane.clone()
    }

    /// Stores a reply and gives the waker to call. The reply to a call that has left is dropped.
    pub fn complete(&mut self, id: u32, reply: Result<Bytes>) -> Option<Waker> {
        let slot = self.slots.get_mut(&id)?;
        slot.reply = Some(reply);
        slot.waker.take()
    }

    /// The reply. A call without streams ends with it, and is removed.
    pub fn poll(&mut self, id: u32, waker: &Waker) -> Poll<Result<Bytes>> {
        let Entry::Occupied(mut entry) = self.slots.entry(id) else { unreachable!("a call owns its slot") };
        let slot = entry.get_mut();
        let Some(reply) = slot.reply.take().or_else(|| self.closed.clone().map(Err)) else {
            slot.waker = Some(waker.clone());
            return Poll::Pending;
        };
        if slot.lane.is_none() {
            entry.remove();
        }
        Poll::Ready(reply)
    }

    pub fn has_reply(&self, id: u32) -> bool {
        self.slots.get(&id).is_some_and(|slot| slot.reply.is_some())
    }

    pub fn remove(&mut self, id: u32) {
        self.slots.remove(&id);
    }

    /// Wakes each call once, so that it sets the timer for its deadline. With `again`, wakes them all.
    pub fn nudge(&mut self, again: bool) {
        for slot in self.slots.values_mut() {
            if again || !slot.nudged {
                slot.nudged = true;
                slot.waker.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    pub fn shrink(&mut self) {
        self.slots.shrink_to_fit();
    }

    /// Fails every call that has no reply yet, and every later one.
    pub fn close(&mut self, error: Error) {
        self.slots.values().filter_map(|slot| slot.lane.as_ref()).for_each(|lane| lane.fail(error.clone()));
        self.closed = Some(error);
        self.nudge(true);
    }
}
