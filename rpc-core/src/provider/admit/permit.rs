//! What one admitted call holds, from its arrival until its handler ends.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::charge::{Charge, Payer, Purpose};
use super::gate::Amount;
use super::reply_size::ReplySize;
use super::scheduler::Turn;
use super::table::HostedMethod;
use crate::Result;
use crate::context::Origin;
use crate::metrics::calls::CallMetrics;
use crate::provider::run::{Lease, Method, Parties, Stuck, Watchdog};
use crate::warnings::About;
use crate::wire::frame::BULK;

/// A poll that lasts this long is logged without waiting for its end, which may never come.
const STUCK: Duration = Duration::from_secs(2);

/// No handler fills memory faster than this many bytes a nanosecond.
const FASTEST_FILL: u128 = 50;

/// What all the calls of one caller to one method share.
pub struct Terms {
    pub route: Arc<HostedMethod>,
    pub payer: Arc<Payer>,
    pub reply_size: Arc<ReplySize>,
}

pub struct Permit {
    terms: Arc<Terms>,
    request_bytes: usize,
    pub received: Instant,
    held: Mutex<Held>,
}

/// A quick call has neither until it needs them.
#[derive(Default)]
struct Held {
    charge: Option<Charge>,
    turn: Option<Turn>,
}

impl Permit {
    #[inline]
    pub fn new(terms: Arc<Terms>, request_bytes: usize, received: Instant) -> Self {
        Self { terms, request_bytes, received, held: Mutex::default() }
    }

    #[inline]
    pub fn metrics(&self) -> CallMetrics {
        self.method().metrics.of(Some(self.caller().labels))
    }

    pub fn request_bytes(&self) -> usize {
        self.request_bytes
    }

    pub fn try_charge(&self, amount: Amount) -> Result<()> {
        let mut charge = self.terms.payer.charge();
        charge.try_add(amount)?;
        self.held.lock().charge = Some(charge);
        Ok(())
    }

    pub fn set_turn(&self, turn: Turn) {
        self.held.lock().turn = Some(turn);
    }

    /// The handler has ended. Gives what the call must go on holding: an open stream's place, or a large reply's bytes
    /// until they have been written.
    #[inline]
    pub fn finish(&self, reply_bytes: Option<usize>, streams: bool) -> Option<Charge> {
        let Held { charge, turn } = std::mem::take(&mut *self.held.lock());
        if let Some(bytes) = reply_bytes {
            let took = || turn.as_ref().map_or(self.received, Turn::began).elapsed();
            self.terms.route.scheduler.on_reply(bytes, took);
            self.terms.reply_size.record(bytes);
        }
        let kept = match reply_bytes {
            Some(bytes) if bytes >= BULK => {
                let mut reply = self.terms.payer.charge_for(Purpose::UnsentReply);
                reply.add(Amount::new(1, bytes));
                drop(charge);
                Some(reply)
            }
            _ => charge.filter(|_| streams),
        };
        // The turn ends last, so that the next call finds the memory as it really is.
        drop(turn);
        kept
    }

    fn charge<'h>(&self, held: &'h mut Held) -> &'h mut Charge {
        held.charge.get_or_insert_with(|| {
            let mut charge = self.terms.payer.charge();
            charge.add(Amount::new(1, self.request_bytes));
            charge
        })
    }
}

impl Parties for Terms {
    #[inline]
    fn method(&self) -> &Method {
        &self.route.method
    }

    #[inline]
    fn caller(&self) -> &Arc<Origin> {
        &self.payer.account.origin
    }

    #[inline]
    fn watchdog(&self) -> &Watchdog {
        &self.route.watchdog
    }
}

impl Stuck for Terms {
    fn on_stuck(self: Arc<Self>, stuck_for: Duration) -> Option<Arc<dyn Stuck>> {
        if stuck_for < STUCK {
            return Some(self);
        }
        self.method().log_blocking(About::served(None, self.caller()), stuck_for);
        None
    }
}

impl Lease for Permit {
    type Parties = Terms;

    #[inline]
    fn parties(&self) -> &Arc<Terms> {
        &self.terms
    }

    fn on_waiting(&self) {
        let mut held = self.held.lock();
        self.charge(&mut held);
        match &mut held.turn {
            Some(turn) => turn.on_waiting(),
            None => held.turn = Some(self.terms.route.scheduler.join(self.received)),
        }
    }

    fn on_pending(&self, computed: Duration) {
        let expected = self.terms.route.scheduler.reply_size.get();
        if expected > 0
            && computed.as_nanos() * FASTEST_FILL >= expected as u128
            && let Some(turn) = &mut self.held.lock().turn
        {
            turn.on_building();
        }
    }

    /// Only unsent replies hold a handler back, since they go whatever handlers do. Waiting for another handler's room
    /// could deadlock, as this one may hold a lock that the other needs.
    fn may_go_on(&self) -> bool {
        let Terms { route, payer, .. } = &*self.terms;
        let expected = route.scheduler.reply_size.get();
        expected == 0
            || !route.meter.gates.iter().any(|gate| gate.is_backed_up())
            // Its open transaction would hold up other calls.
            || route.method.spec.once
            || self.held.lock().turn.as_ref().is_none_or(Turn::has_reply_room)
            || payer.charge_for(Purpose::ExpectedReply).try_set_bytes(expected).is_ok()
    }

    /// The request's own bytes are dropped once it is decoded, so a call is charged the larger of the two.
    fn make_room(&self, bytes: usize) -> Result<()> {
        let mut held = self.held.lock();
        let charge = self.charge(&mut held);
        charge.try_set_bytes(bytes.max(charge.bytes()))
    }
}
