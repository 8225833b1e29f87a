//! Refuses calls that would wait too long inside their handler, as for a pool of database connections.
//!
//! The provider cannot see such a queue, and cannot drop what is in it. Left alone it grows until every call ends
//! after its caller has gone. But it has a signature: calls take longer and longer, at a steady slope. From then on,
//! the calls that are waiting, over the rate at which they end, say how long a new one would take.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, ErrorKind, Result};

/// A window of calls that ended has at least this length, and this many.
const WINDOW: (Duration, u32) = (Duration::from_millis(100), 4);
/// This many windows in a row, each slower than the last, are a queue.
const RISES: u32 = 4;
/// This few calls are no queue, however slow they are.
const FEW: u32 = 8;

/// The calls of one method that have had to wait. Those that end at their first poll never touch its lock.
#[derive(Default)]
pub struct Backlog {
    queueing: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: u32,
    /// The open window: its start, and the number and total time of its calls.
    window: Option<(Instant, u32, Duration)>,
    /// The last window's mean time for a call, and the time between two ends in the last two.
    latency: Duration,
    intervals: [Duration; 2],
    rises: u32,
    /// The latency before it began to rise.
    calm: Duration,
}

/// One call in the backlog.
pub struct Waiting<'a>(&'a Backlog, Instant);

impl Backlog {
    /// Refuses a new call that would take over two thirds of the time that it has left.
    pub fn check(&self, left: Duration) -> Result<()> {
        if !self.queueing.load(Relaxed) {
            return Ok(());
        }
        let state = self.state.lock();
        let expected = state.intervals[0].min(state.intervals[1]) * state.waiting;
        if expected > left / 3 * 2 && expected > 2 * state.calm {
            let message =
                format!("the {} calls before this one would take about {expected:.0?}", state.waiting);
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        Ok(())
    }

    pub fn join(&self, received: Instant) -> Waiting<'_> {
        self.state.lock().waiting += 1;
        Waiting(self, received)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let (now, mut state) = (Instant::now(), self.0.state.lock());
        state.ended(now - self.1, now);
        self.0.queueing.store(state.rises >= RISES, Relaxed);
    }
}

impl State {
    fn ended(&mut self, took: Duration, now: Instant) {
        self.waiting -= 1;
        if self.waiting <= FEW {
            *self = Self { waiting: self.waiting, ..Self::default() };
            return;
        }
        let Some((start, count, total)) = self.window else {
            return self.window = Some((now, 0, Duration::ZERO));
        };
        let (length, count, total) = (now - start, count + 1, total + took);
        if length < WINDOW.0 || count < WINDOW.1 {
            return self.window = Some((start, count, total));
        }
        let latency = total / count;
        // In a queue, latency rises by less than the time that passes. Calls that wait for events jump about instead.
        let rose = (length / 10..length * 2).contains(&latency.saturating_sub(self.latency));
        if self.rises >= RISES && latency > self.calm {
            // It is still a queue when refusals hold it level.
        } else if rose && !self.latency.is_zero() {
            self.rises += 1;
        } else {
            (self.rises, self.calm) = (0, latency);
        }
        (self.latency, self.intervals) = (latency, [self.intervals[1], length / count]);
        self.window = Some((now, 0, Duration::ZERO));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    /// Offers a call each millisecond for a minute. `ends` gives the millisecond at which an admitted call ends, from
    /// that of its start. Gives how many were refused, answered in time, and answered late.
    async fn offer(mut ends: impl FnMut(u64) -> u64) -> [u32; 3] {
        let backlog = Backlog::default();
        let (mut running, mut counts) = (BTreeMap::new(), [0; 3]);
        for now in 0..60_000 {
            match backlog.check(TIMEOUT) {
                Ok(()) => drop(running.insert((ends(now), now), backlog.join(Instant::now()))),
                Err(_) => counts[0] += 1,
            }
            while let Some(call) = running.first_entry().filter(|call| call.key().0 <= now) {
                counts[if u128::from(now - call.key().1) < TIMEOUT.as_millis() { 1 } else { 2 }] += 1;
                call.remove();
            }
            tokio::time::advance(Duration::from_millis(1)).await;
        }
        counts
    }

    #[tokio::test(start_paused = true)]
    async fn a_pool_at_ten_times_its_capacity_stays_busy_with_calls_that_end_in_time() {
        let (mut rng, mut free_at) = (SmallRng::seed_from_u64(1), [0; 5]);
        let [_, in_time, late] = offer(|now| {
            let connection = free_at.iter_mut().min().unwrap();
            *connection = now.max(*connection) + rng.random_range(20..=80);
            *connection
        })
        .await;
        assert!(in_time > 5500 && late < 300, "{in_time} in time and {late} late, of 6,000");
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_are_slow_without_queueing_are_never_refused() {
        let mut rng = SmallRng::seed_from_u64(1);
        let steady = offer(|now| now + 9000).await;
        let slowed_down = offer(|now| now + if now < 20_000 { 10 } else { 8000 }).await;
        let long_polls = offer(|now| now + rng.random_range(0..30_000).min(9000)).await;
        assert_eq!([steady[0], slowed_down[0], long_polls[0]], [0; 3]);
    }
}
