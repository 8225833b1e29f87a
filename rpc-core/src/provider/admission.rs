//! Bounds on the work in flight. What is over a bound is refused at once, so that it can go to another node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::shed::Shedder;
use super::table::Route;
use crate::settings::check_range;
use crate::{Error, ErrorKind, Result};

/// How many calls, and how many bytes of their messages, may be in flight. By default 10,000 and 256 MiB.
///
/// ```
/// let builder = rpc_core::Provider::builder().admission(rpc_core::Admission::calls(500).bytes(64 << 20));
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Admission {
    pub(super) calls: usize,
    bytes: usize,
}

impl Admission {
    /// At most this many calls.
    pub fn calls(calls: usize) -> Self {
        Self { calls, ..Self::default() }
    }

    /// At most this many bytes. A message that is larger still gets in when it is alone.
    pub fn bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }
}

impl Default for Admission {
    fn default() -> Self {
        Self { calls: 10_000, bytes: 256 * 1024 * 1024 }
    }
}

/// One call in a gate's count, whose low bits are bytes. One word holds both, so entering is one atomic step.
const CALL: u64 = 1 << 42;

pub struct Gate {
    /// Names what it guards, in a refusal.
    name: String,
    pub limit: Admission,
    count: AtomicU64,
    pub shedder: Shedder,
}

/// An admitted call's place in each gate of its method. It lasts until the reply has left.
pub struct Permit {
    pub route: Arc<Route>,
    amount: u64,
}

/// The place of a request's bytes while they arrive, before its method is known.
pub struct Reserved {
    gate: Arc<Gate>,
    amount: u64,
}

impl Gate {
    pub fn new(name: String, limit: Admission) -> Result<Arc<Self>> {
        check_range(&format!("admission calls of {name}"), limit.calls, 1 << 21)?;
        check_range(
            &format!("admission bytes of {name}"),
            limit.bytes,
            usize::MAX >> 24 | u32::MAX as usize,
        )?;
        Ok(Arc::new(Self { name, limit, count: AtomicU64::new(0), shedder: Shedder::default() }))
    }

    pub fn calls(&self) -> u64 {
        self.count.load(SeqCst) / CALL
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reserved> {
        let mut reserved = Reserved { gate: self.clone(), amount: 0 };
        reserved.grow(bytes)?;
        Ok(reserved)
    }

    fn enter(&self, amount: u64) -> Result<()> {
        let before = self.count.fetch_add(amount, SeqCst);
        let after = before + amount;
        let full = if after / CALL > self.limit.calls as u64 {
            format!("{} calls", self.limit.calls)
        } else if after % CALL > self.limit.bytes as u64 && !before.is_multiple_of(CALL) {
            format!("{} bytes", self.limit.bytes)
        } else {
            return Ok(());
        };
        self.leave(amount);
        Err(Error::new(ErrorKind::Overloaded, format!("{} is at its limit of {full} in flight", self.name)))
    }

    fn leave(&self, amount: u64) {
        self.count.fetch_sub(amount, SeqCst);
    }
}

impl Permit {
    pub fn acquire(route: &Arc<Route>, bytes: usize) -> Result<Self> {
        let amount = CALL + bytes as u64;
        for (entered, gate) in route.gates.iter().enumerate() {
            gate.enter(amount)
                .inspect_err(|_| route.gates[..entered].iter().for_each(|gate| gate.leave(amount)))?;
        }
        Ok(Self { route: route.clone(), amount })
    }

    /// Counts a reply that waits to be written. It exists already, so it is never refused; later calls are.
    pub fn grow(&mut self, bytes: usize) {
        self.amount += bytes as u64;
        self.route.gates.iter().for_each(|gate| _ = gate.count.fetch_add(bytes as u64, SeqCst));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.route.gates.iter().for_each(|gate| gate.leave(self.amount));
    }
}

impl Reserved {
    /// Raises the reservation to `bytes`.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        if bytes as u64 > self.amount {
            self.gate.leave(std::mem::take(&mut self.amount));
            self.gate.enter(bytes as u64)?;
            self.amount = bytes as u64;
        }
        Ok(())
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.gate.leave(self.amount);
    }
}
