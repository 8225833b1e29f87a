//! Keeps a lone call's thread awake for a reply that is only microseconds away.
//!
//! Putting a core to sleep and waking it takes a quarter of a call to a provider on the same machine. So a call that
//! is alone on its connection yields to other tasks for a moment instead of sleeping. That costs CPU time and gains
//! nothing when replies take longer, as across a network, so each miss doubles the number of calls that skip it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// About what two sleeps and wake-ups cost.
const LONGEST: Duration = Duration::from_micros(50);

/// Where it never pays, one call in this many still tries.
const MOST_SKIPPED: u32 = 4096;

#[derive(Default)]
pub struct Vigil {
    to_skip: AtomicU32,
    /// How many calls the last miss made skip it. A hit halves it.
    penalty: AtomicU32,
}

impl Vigil {
    pub fn is_due(&self) -> bool {
        let to_skip = self.to_skip.load(Relaxed);
        self.to_skip.store(to_skip.saturating_sub(1), Relaxed);
        to_skip == 0
    }

    /// Yields until `answered`, or for a moment. The clock is the real one, so this also ends on a paused runtime.
    pub async fn keep(&self, mut answered: impl FnMut() -> bool) {
        let began = Instant::now();
        while !answered() && began.elapsed() < LONGEST {
            tokio::task::yield_now().await;
        }
        self.learn(began.elapsed() < LONGEST);
    }

    fn learn(&self, hit: bool) {
        let penalty = self.penalty.load(Relaxed);
        self.penalty.store(if hit { penalty / 2 } else { (2 * penalty + 1).min(MOST_SKIPPED) }, Relaxed);
        self.to_skip.store(if hit { 0 } else { penalty }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vigils(calls: u32, hit: bool, vigil: &Vigil) -> usize {
        (0..calls).filter(|_| vigil.is_due()).map(|_| vigil.learn(hit)).count()
    }

    #[test]
    fn slow_replies_all_but_end_it_and_quick_ones_bring_it_back() {
        let vigil = Vigil::default();
        assert_eq!(vigils(1000, true, &vigil), 1000);
        assert!(vigils(100_000, false, &vigil) < 40);
        assert!(vigils(100_000, true, &vigil) > 95_000);
    }
}
