//! Limits on the calls and bytes in flight, and the rule that keeps room for everyone.
//!
//! A limit has a reserve at its top. Only a caller or a method that holds little may use it. So one that fills the
//! limit is refused, and the others don't notice.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::settings::check_range;
use crate::{Error, ErrorKind, Result};

const CALLS: Unit = Unit { name: "calls", default: 10_000, least_with_reserve: 16 };
const BYTES: Unit = Unit { name: "bytes", default: 256 * 1024 * 1024, least_with_reserve: 1024 * 1024 };

struct Unit {
    name: &'static str,
    default: usize,
    /// A smaller limit has too little to share out.
    least_with_reserve: usize,
}

/// How many calls, and how many bytes of their arguments and replies, may be in flight.
///
/// By default that is 10,000 and 256 MiB, with a reserve of a quarter more for callers and methods that hold little. A
/// number that you set includes its reserve, which is a fifth of it. Below 16 calls or 1 MiB there is none.
///
/// ```
/// let builder = rpc_core::Provider::builder().admission(rpc_core::Admission::calls(500).bytes(64 << 20));
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Admission {
    calls: Option<usize>,
    bytes: Option<usize>,
}

impl Admission {
    /// At most this many calls.
    pub fn calls(calls: usize) -> Self {
        Self { calls: Some(calls), bytes: None }
    }

    /// At most this many bytes. A message that is larger still gets in when it is alone.
    pub fn bytes(self, bytes: usize) -> Self {
        Self { bytes: Some(bytes), ..self }
    }
}

/// Calls and bytes. One word holds both, so that taking them is one atomic step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount(pub u64);

impl Amount {
    const CALL: u64 = 1 << 42;

    pub fn new(calls: usize, bytes: usize) -> Self {
        Self(calls as u64 * Self::CALL + bytes as u64)
    }

    pub fn calls(self) -> usize {
        (self.0 / Self::CALL) as usize
    }

    pub fn bytes(self) -> usize {
        (self.0 % Self::CALL) as usize
    }
}

/// What a gate, a method or a caller has in flight.
#[derive(Default)]
pub struct Usage(AtomicU64);

impl Usage {
    #[inline]
    pub fn get(&self) -> Amount {
        Amount(self.0.load(SeqCst))
    }

    pub fn add(&self, amount: Amount) {
        self.0.fetch_add(amount.0, SeqCst);
    }

    pub fn subtract(&self, amount: Amount) {
        self.0.fetch_sub(amount.0, SeqCst);
    }
}

/// Who asks for how much, and what they hold already.
#[derive(Clone, Copy)]
pub struct Claim {
    pub wanted: Amount,
    pub method: Amount,
    pub caller: Amount,
    pub for_reply: bool,
}

/// One [`Admission`] in force: the provider's, a service's or a method's.
pub struct Gate {
    /// Names what it guards, in a refusal.
    name: String,
    limits: Admission,
    pub(super) usage: Usage,
    /// The part of `usage` that is for replies.
    pub(super) replies: Usage,
    /// The part of `replies` that waits to be written.
    pub(super) unsent: Usage,
}

impl Gate {
    pub fn new(name: String, limits: Admission) -> Result<Arc<Self>> {
        let gate = Self {
            name,
            limits,
            usage: Usage::default(),
            replies: Usage::default(),
            unsent: Usage::default(),
        };
        check_range(&format!("admission calls of {}", gate.name), gate.call_limit(), 1 << 21)?;
        let most_bytes = usize::MAX >> 24 | u32::MAX as usize;
        check_range(&format!("admission bytes of {}", gate.name), gate.byte_limit(), most_bytes)?;
        Ok(Arc::new(gate))
    }

    pub fn calls(&self) -> usize {
        self.usage.get().calls()
    }

    pub fn call_limit(&self) -> usize {
        self.limits.calls.unwrap_or(CALLS.default)
    }

    pub fn byte_limit(&self) -> usize {
        self.limits.bytes.unwrap_or(BYTES.default)
    }

    /// Whether over half of its bytes are taken.
    pub fn is_short_of_memory(&self) -> bool {
        self.usage.get().bytes() > self.byte_limit() / 2
    }

    /// Whether over half of its bytes are replies that wait to be written.
    pub(super) fn is_backed_up(&self) -> bool {
        self.unsent.get().bytes() > self.byte_limit() / 2
    }

    /// Whether the user has set a number, so that every call must be counted.
    pub(super) fn is_exact(&self) -> bool {
        self.limits.calls.is_some() || self.limits.bytes.is_some()
    }

    /// Whether there is so much room that it doesn't matter who asks.
    #[inline]
    pub(super) fn has_plenty(&self) -> bool {
        self.calls() < self.call_limit() / 2 && !self.is_short_of_memory()
    }

    /// Takes what is wanted, or refuses.
    pub(super) fn enter(&self, claim: Claim) -> Result<()> {
        let mut refusal = Ok(());
        let _ = self.usage.0.fetch_update(SeqCst, SeqCst, |total| {
            refusal = self.judge(Amount(total), claim);
            refusal.is_ok().then_some(total + claim.wanted.0)
        });
        refusal
    }

    fn judge(&self, total: Amount, claim: Claim) -> Result<()> {
        let Claim { wanted, method, caller, for_reply } = claim;
        let calls = [total, wanted, method, caller].map(Amount::calls);
        self.judge_unit(&CALLS, self.limits.calls, calls)?;

        let mut bytes = [total, wanted, method, caller].map(Amount::bytes);
        if !for_reply {
            // A reply can't be refused once it exists. What such replies take beyond the limit stops further replies,
            // but must not use up the reserve for everyone's requests.
            let (ceiling, reserve) = BYTES.ceiling_and_reserve(self.limits.bytes);
            let excess = self.replies.get().bytes().saturating_sub(ceiling - reserve);
            bytes[0] = bytes[0].saturating_sub(excess);
        }
        self.judge_unit(&BYTES, self.limits.bytes, bytes)
    }

    #[inline]
    fn judge_unit(&self, unit: &Unit, chosen: Option<usize>, amounts: [usize; 4]) -> Result<()> {
        let [total, wanted, method, caller] = amounts;
        let (ceiling, reserve) = unit.ceiling_and_reserve(chosen);
        if wanted == 0 || total == 0 || total + wanted <= ceiling - reserve {
            return Ok(());
        }
        // Many small callers of one hung method get only half of the reserve, which leaves the rest to other methods.
        let free = ceiling.saturating_sub(total);
        if wanted <= free && (4 * method < free || caller + reserve / 2 < free) {
            return Ok(());
        }
        let limit = format!("{} {}", chosen.unwrap_or(unit.default), unit.name);
        let shares = format!("this method holds {method}, and this caller {caller}");
        Err(Error::new(
            ErrorKind::Overloaded,
            format!("{} is at its limit of {limit} in flight; {shares}", self.name),
        ))
    }
}

impl Unit {
    fn ceiling_and_reserve(&self, chosen: Option<usize>) -> (usize, usize) {
        let ceiling = chosen.unwrap_or(self.default + self.default / 4);
        (ceiling, if ceiling < self.least_with_reserve { 0 } else { ceiling / 5 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many calls get in one after another, if `holds` gives what their method and their caller hold from that number.
    fn admitted(gate: &Gate, holds: impl Fn(usize) -> (usize, usize)) -> usize {
        let claim = |(method, caller)| Claim {
            wanted: Amount::new(1, 0),
            method: Amount::new(method, 0),
            caller: Amount::new(caller, 0),
            for_reply: false,
        };
        (0..).take_while(|count| gate.enter(claim(holds(*count))).is_ok()).count()
    }

    #[test]
    fn whoever_fills_the_default_limit_leaves_room_for_other_callers_and_other_methods() {
        let gate = Gate::new("it".into(), Admission::default()).unwrap();
        assert_eq!(admitted(&gate, |count| (count, count)), 10_000);
        assert_eq!(admitted(&gate, |count| (10_000 + count, count)), 625, "another caller of that method");
        assert_eq!(admitted(&gate, |count| (10_625 + count, 0)), 625, "a crowd of callers of that method");
        assert_eq!(admitted(&gate, |count| (count, 10_000 + count)), 250, "another method of that caller");
    }

    #[test]
    fn a_chosen_limit_includes_its_reserve_and_a_small_one_has_none() {
        let gate = Gate::new("it".into(), Admission::calls(100)).unwrap();
        assert_eq!((admitted(&gate, |count| (count, count)), admitted(&gate, |_| (0, 0))), (80, 20));
        assert_eq!(
            admitted(&Gate::new("it".into(), Admission::calls(15)).unwrap(), |count| (count, count)),
            15
        );
    }
}
