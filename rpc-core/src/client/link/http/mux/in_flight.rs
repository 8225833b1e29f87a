//! The calls that wait for a reply on one connection.
//!
//! Waking or dropping a waker may run any code, so every method hands its wakers back, to be used outside the table's lock.

use std::collections::hash_map::Entry;
use std::task::Waker;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::wire::envelope::MAX_BINDINGS;
use crate::{Error, Result};

#[derive(Default)]
pub struct InFlightCalls {
    slots: FxHashMap<u32, Slot>,
    last_id: u32,
    /// Ids have gone all the way round, so a stream from the last round may still have one.
    wrapped: bool,
    /// The number by which the provider knows each target, by the method's id and the reply's codec.
    bindings: FxHashMap<(u64, u8), u16>,
    /// How many calls there were just before the latest run of replies.
    before_replies: usize,
    closed: Option<Error>,
}

/// A call keeps its slot until it has taken the reply, or left.
pub enum Slot {
    Waiting(Waker),
    Replied(Result<Bytes>),
}

/// How a call names its target.
pub enum Binding {
    Known(u16),
    /// The caller must send the bind frame before it lets go of the table.
    New(u16),
    /// The connection has no number left.
    None,
}

impl InFlightCalls {
    /// Adds a call, and gives its id. `has_streams` tells which ids are still taken after their reply.
    #[inline]
    pub fn insert(&mut self, waker: &Waker, has_streams: impl Fn(u32) -> bool) -> Result<u32> {
        if let Some(error) = &self.closed {
            return Err(error.clone());
        }
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            let id = self.last_id;
            // 0 stands for the connection.
            self.wrapped |= id == 0;
            if self.wrapped && (id == 0 || has_streams(id)) {
                continue;
            }
            if let Entry::Vacant(vacant) = self.slots.entry(id) {
                vacant.insert(Slot::Waiting(waker.clone()));
                return Ok(id);
            }
        }
    }

    #[inline]
    pub fn bind(&mut self, key: (u64, u8)) -> Binding {
        let next = self.bindings.len();
        match self.bindings.entry(key) {
            Entry::Occupied(known) => Binding::Known(*known.get()),
            Entry::Vacant(vacant) if next < MAX_BINDINGS => Binding::New(*vacant.insert(next as u16)),
            Entry::Vacant(_) => Binding::None,
        }
    }

    /// How many calls should share a write. Callers whose replies have just come are about to call again, so they
    /// count too. With a third of them in each write, each side has a part to work on while one more is on its way.
    pub fn calls_per_write(&self) -> usize {
        match self.slots.len().max(self.before_replies) {
            alone @ ..2 => alone,
            calls => calls.div_ceil(3).max(2),
        }
    }

    /// A run of replies is about to be delivered.
    pub fn expect_replies(&mut self) {
        self.before_replies = self.slots.len();
    }

    /// Leaves a reply for its call, and gives the call's waker. The reply to a call that has left, or has one, is dropped.
    #[inline]
    pub fn complete(&mut self, id: u32, reply: Result<Bytes>) -> Option<Waker> {
        let slot = self.slots.get_mut(&id).filter(|slot| matches!(slot, Slot::Waiting(_)))?;
        match std::mem::replace(slot, Slot::Replied(reply)) {
            Slot::Waiting(waker) => Some(waker),
            Slot::Replied(_) => None,
        }
    }

    /// Gives what the call's slot held. If that is not its reply, the call goes on waiting, with `waker`.
    #[inline]
    pub fn poll(&mut self, id: u32, waker: &Waker) -> Slot {
        let Entry::Occupied(mut slot) = self.slots.entry(id) else {
            unreachable!("a call is polled only while it has a slot")
        };
        match slot.get() {
            Slot::Waiting(_) => slot.insert(Slot::Waiting(waker.clone())),
            Slot::Replied(_) => slot.remove(),
        }
    }

    pub fn remove(&mut self, id: u32) -> Option<Slot> {
        self.slots.remove(&id)
    }

    /// Those of the calls that have no reply yet.
    pub fn wakers(&self) -> Vec<Waker> {
        let waker = |slot: &Slot| match slot {
            Slot::Waiting(waker) => Some(waker.clone()),
            Slot::Replied(_) => None,
        };
        self.slots.values().filter_map(waker).collect()
    }

    pub fn shrink(&mut self) {
        self.slots.shrink_to_fit();
    }

    /// Fails every call that has no reply yet, and every later one. Gives the wakers of the former.
    pub fn close(&mut self, error: Error) -> Vec<Waker> {
        let ids: Vec<_> = self.slots.keys().copied().collect();
        let wakers = ids.into_iter().filter_map(|id| self.complete(id, Err(error.clone()))).collect();
        self.closed = Some(error);
        wakers
    }
}
