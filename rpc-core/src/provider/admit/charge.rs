//! Who holds what: every call and byte in flight is charged to its gates, its method and its caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::gate::{Amount, Claim, Gate, Usage};
use crate::Result;
use crate::context::Origin;

/// One caller: an upgraded connection, the plain HTTP requests of one credential, program and address, or one
/// program's calls through a transport.
pub struct Account {
    pub id: u64,
    pub origin: Arc<Origin>,
    usage: Usage,
}

/// What one method holds, and the gates that limit it. Bytes whose method is not known yet have one of their own.
pub struct Meter {
    /// The narrowest first.
    pub(super) gates: Vec<Arc<Gate>>,
    usage: Usage,
    /// The part of `usage` that is for replies.
    replies: Usage,
}

/// One caller of one method.
pub struct Payer {
    pub(super) meter: Arc<Meter>,
    pub account: Arc<Account>,
}

/// Something that is held. Dropping it gives it back.
pub struct Charge {
    payer: Arc<Payer>,
    amount: Amount,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Request,
    /// Room for a reply that is being made.
    ExpectedReply,
    /// A reply that waits to be written.
    UnsentReply,
}

impl Account {
    pub fn new(origin: Origin) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            origin: Arc::new(origin),
            usage: Usage::default(),
        })
    }
}

impl Meter {
    pub fn new(gates: Vec<Arc<Gate>>) -> Arc<Self> {
        Arc::new(Self { gates, usage: Usage::default(), replies: Usage::default() })
    }

    /// Whether any reply is being made or waits to be written.
    pub(super) fn has_replies(&self) -> bool {
        self.replies.get().bytes() > 0
    }
}

impl Payer {
    pub fn new(meter: &Arc<Meter>, account: &Arc<Account>) -> Arc<Self> {
        Arc::new(Self { meter: meter.clone(), account: account.clone() })
    }

    /// A charge for nothing yet.
    pub fn charge(self: &Arc<Self>) -> Charge {
        self.charge_for(Purpose::Request)
    }

    pub(super) fn charge_for(self: &Arc<Self>, purpose: Purpose) -> Charge {
        Charge { payer: self.clone(), amount: Amount::default(), purpose }
    }
}

impl Charge {
    /// Changes its bytes. Only an increase can be refused.
    pub fn try_set_bytes(&mut self, bytes: usize) -> Result<()> {
        match bytes.checked_sub(self.amount.bytes()) {
            Some(0) => {}
            Some(more) => self.try_add(Amount::new(0, more))?,
            None => self.set_bytes(bytes),
        }
        Ok(())
    }

    /// For memory that exists already, and so can't be refused. Later claims are.
    pub fn set_bytes(&mut self, bytes: usize) {
        let held = self.amount.bytes();
        if bytes > held {
            self.add(Amount::new(0, bytes - held));
        } else if bytes < held {
            self.give_back(Amount::new(0, held - bytes));
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.amount.bytes()
    }

    pub(super) fn try_add(&mut self, wanted: Amount) -> Result<()> {
        let (Payer { meter, account }, for_reply) = (&*self.payer, self.purpose != Purpose::Request);
        let claim = Claim { wanted, method: meter.usage.get(), caller: account.usage.get(), for_reply };
        for (entered, gate) in meter.gates.iter().enumerate() {
            // A message that is alone gets in whatever its size, also while it grows.
            if wanted.calls() == 0 && gate.usage.get().bytes() == self.amount.bytes() {
                gate.usage.add(wanted);
            } else if let Err(refusal) = gate.enter(claim) {
                for gate in &meter.gates[..entered] {
                    gate.usage.subtract(wanted);
                }
                return Err(refusal);
            }
        }
        for usage in self.holders() {
            usage.add(wanted);
        }
        self.amount.0 += wanted.0;
        Ok(())
    }

    pub(super) fn add(&mut self, amount: Amount) {
        for usage in self.usages() {
            usage.add(amount);
        }
        self.amount.0 += amount.0;
    }

    fn give_back(&mut self, amount: Amount) {
        for usage in self.usages() {
            usage.subtract(amount);
        }
        self.amount.0 -= amount.0;
    }

    fn usages(&self) -> impl Iterator<Item = &Usage> {
        self.payer.meter.gates.iter().map(|gate| &gate.usage).chain(self.holders())
    }

    /// The counts that say who holds it, and what for.
    fn holders(&self) -> impl Iterator<Item = &Usage> {
        let Payer { meter, account } = &*self.payer;
        let replies = meter.gates.iter().map(|gate| &gate.replies).chain([&meter.replies]);
        let unsent = meter.gates.iter().map(|gate| &gate.unsent);
        [&meter.usage, &account.usage]
            .into_iter()
            .chain(replies.filter(|_| self.purpose != Purpose::Request))
            .chain(unsent.filter(|_| self.purpose == Purpose::UnsentReply))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.amount != Amount::default() {
            self.give_back(self.amount);
        }
    }
}
