//! The retry budget. When a service fails because it is overloaded, three attempts a call would triple its load.
//! The budget holds retries to 20% of the last ten seconds' calls, plus 10 a second.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tower::retry::budget::{Budget as _, TpsBudget};

use crate::per_thread::PerThread;

/// A deposit takes a lock and reads the clock, so each thread makes one for this many calls.
const GROUP: u32 = 20;

pub struct RetryBudget {
    calls: PerThread<AtomicU32>,
    balance: TpsBudget,
}

impl RetryBudget {
    pub fn new() -> Self {
        Self {
            calls: PerThread::new(|| AtomicU32::new(1)),
            balance: TpsBudget::new(Duration::from_secs(10), 10, 0.2 * GROUP as f32),
        }
    }

    #[inline]
    pub fn earn(&self) {
        // Threads seldom share a count, and one call more or less is no harm.
        let count = self.calls.get();
        let calls = count.load(Relaxed);
        count.store(calls.wrapping_add(1), Relaxed);
        if calls.is_multiple_of(GROUP) {
            self.balance.deposit();
        }
    }

    pub fn spend(&self) -> bool {
        self.balance.withdraw()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_allows_a_fifth_of_the_calls_and_ten_a_second() {
        let budget = RetryBudget::new();
        let spendable = || (0..10_000).take_while(|_| budget.spend()).count();
        for _ in 0..1000 {
            budget.earn();
        }
        assert_eq!(spendable(), 200 + 100);
        tokio::time::advance(Duration::from_secs(12)).await;
        assert_eq!(spendable(), 100);
    }
}
