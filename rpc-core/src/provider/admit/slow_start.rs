//! Has a method that is known to give large replies take on calls gradually. It does no I/O, and is told the time.
//!
//! Recent replies say little about a burst: after many small ones, each call of the next thousand may build a large
//! one. So at first only as many run as would fit if they all did. Their number doubles whenever they have had the
//! time that a large reply takes, and calls are still being held back.

use std::time::Duration;

use tokio::time::Instant;

/// The bounds of the time between two doublings. The upper one keeps long polls from waiting for each other.
const ROUND: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(2));

/// The part of the window that has gone unused for this long is lost.
const UNUSED: Duration = Duration::from_secs(10);

pub struct SlowStart {
    /// The largest reply that the method has given.
    pub largest: usize,
    /// How many of those fit in memory. The window is never smaller.
    fitting: usize,
    /// Time enough for a large reply.
    pub round: Duration,
    /// How many calls may run.
    window: usize,
    /// When this round began, and when it last held a call back.
    holding: Option<(Instant, Instant)>,
    /// The most calls that have run at once, and since when.
    peak: (usize, Instant),
}

impl SlowStart {
    /// For a reply of `largest` bytes, which `took` this long to make, under a `limit` of bytes. The `others`
    /// that are running keep their places.
    pub fn new(largest: usize, took: Duration, limit: usize, others: usize, now: Instant) -> Self {
        let fitting = (limit / largest).max(1);
        let round = (2 * took).clamp(ROUND.0, ROUND.1);
        Self { largest, fitting, round, window: fitting + others, holding: None, peak: (0, now) }
    }

    /// Whether the next call would be allowed whatever the time.
    pub fn is_open(&self, running: usize) -> bool {
        running < self.fitting
    }

    /// Whether another call may start beside those that are `running`.
    pub fn allows(&mut self, running: usize, now: Instant) -> bool {
        self.forget_unused(running, now);
        if running < self.window {
            return true;
        }
        let unbroken = self.holding.filter(|(_, last)| now - *last <= self.round + ROUND.0);
        let mut began = unbroken.map_or(now, |(began, _)| began);
        if now - began >= self.round {
            self.window = 2 * running;
            began = now;
        }
        self.holding = Some((began, now));
        running < self.window
    }

    fn forget_unused(&mut self, running: usize, now: Instant) {
        let (peak, since) = self.peak;
        if now - since < UNUSED {
            self.peak.0 = peak.max(running);
            return;
        }
        let used = if now - since < 2 * UNUSED { peak.max(running) } else { running };
        self.window = self.window.min(self.fitting + used);
        self.peak = (running, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// How many calls run after each 100 ms, if more are always waiting and none ends.
    fn growth(slow_start: &mut SlowStart, from: Instant, steps: u32) -> Vec<usize> {
        let mut running = 0;
        let step = |step| {
            while slow_start.allows(running, from + step * Duration::from_millis(100)) {
                running += 1;
            }
            running
        };
        (0..steps).map(step).collect()
    }

    #[test]
    fn the_window_doubles_each_round_and_is_lost_when_it_goes_unused() {
        let start = Instant::now();
        let mut slow_start = SlowStart::new(16 * MIB, Duration::from_millis(100), 256 * MIB, 0, start);
        assert_eq!(growth(&mut slow_start, start, 7), [16, 16, 32, 32, 64, 64, 128]);
        assert_eq!(growth(&mut slow_start, start + Duration::from_secs(5), 1), [128]);
        assert_eq!(growth(&mut slow_start, start + Duration::from_secs(30), 1), [16]);
    }

    #[test]
    fn short_bursts_do_not_open_the_window() {
        let start = Instant::now();
        let mut slow_start = SlowStart::new(16 * MIB, Duration::from_millis(100), 256 * MIB, 0, start);
        for second in 0..5 {
            assert_eq!(growth(&mut slow_start, start + Duration::from_secs(second), 2), [16, 16]);
        }
    }
}
