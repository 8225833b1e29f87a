//! What a client has learnt about a node: whether to avoid it, and how loaded it is. Neither does any I/O.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::ErrorKind;

const FAILURES_TO_EJECT: u32 = 5;
const FIRST_PROBE: Duration = Duration::from_secs(1);
const LONGEST_PROBE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Health {
    ejected: AtomicBool,
    failures: AtomicU32,
    /// Probes since the last call that succeeded.
    probes: AtomicU32,
}

impl Health {
    pub fn is_ejected(&self) -> bool {
        self.ejected.load(Relaxed)
    }

    /// A handler answered, even if with an error.
    pub fn succeeded(&self) {
        // Reading first keeps the common case from writing to a line that every core reads.
        if self.is_ejected() || self.failures.load(Relaxed) > 0 || self.probes.load(Relaxed) > 0 {
            self.readmit();
            self.probes.store(0, Relaxed);
        }
    }

    /// Whether this failure, of a call that did not reach its end, should eject the node.
    pub fn failed(&self, kind: ErrorKind) -> bool {
        use ErrorKind::*;
        match kind {
            Connect | Draining => true,
            ConnectionLost | Timeout | Protocol | Overloaded | Unavailable => {
                self.failures.fetch_add(1, Relaxed) >= FAILURES_TO_EJECT - 1
            }
            _ => false,
        }
    }

    /// Whether the node was in use until now.
    pub fn eject(&self) -> bool {
        !self.ejected.swap(true, Relaxed)
    }

    pub fn readmit(&self) {
        self.failures.store(0, Relaxed);
        self.ejected.store(false, Relaxed);
    }

    /// The wait before the next probe. It goes on doubling for a node that passes probes and then fails calls.
    pub fn next_probe(&self) -> Duration {
        FIRST_PROBE.saturating_mul(1 << self.probes.fetch_add(1, Relaxed).min(8)).min(LONGEST_PROBE)
    }
}

/// Calls in flight, and a moving average of latency. Updates may race; an estimate can bear that.
pub struct Load {
    in_flight: AtomicU32,
    nanos: AtomicU64,
    /// When the last sample came, in nanoseconds since `epoch`.
    sampled: AtomicU64,
    epoch: Instant,
}

impl Load {
    /// With no samples the estimate halves this often, so that a node that was slow gets another chance.
    const HALF_LIFE: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        Self { in_flight: 0.into(), nanos: 0.into(), sampled: 0.into(), epoch: Instant::now() }
    }

    pub fn begin(&self) {
        self.in_flight.fetch_add(1, Relaxed);
    }

    pub fn end(&self) {
        self.in_flight.fetch_sub(1, Relaxed);
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    pub fn sample(&self, start: Instant, now: Instant) {
        let (old, new) = (self.latency(now).as_nanos() as u64, (now - start).as_nanos() as u64);
        self.nanos.store(if old == 0 { new } else { old - old / 4 + new / 4 }, Relaxed);
        self.sampled.store((now - self.epoch).as_nanos() as u64, Relaxed);
    }

    /// A call was given up unanswered, which says something only if it had already taken longer than usual.
    pub fn at_least(&self, start: Instant, now: Instant) {
        if now - start > self.latency(now) {
            self.sample(start, now);
        }
    }

    pub fn latency(&self, now: Instant) -> Duration {
        let quiet = ((now - self.epoch).as_nanos() as u64).saturating_sub(self.sampled.load(Relaxed));
        let halvings = quiet / Self::HALF_LIFE.as_nanos() as u64;
        Duration::from_nanos(self.nanos.load(Relaxed) >> halvings.min(63))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_failures_in_a_row_eject_and_a_success_starts_over() {
        let health = Health::default();
        let fail = |times| (0..times).map(|_| health.failed(ErrorKind::Timeout)).collect::<Vec<_>>();
        assert_eq!(fail(4), [false; 4]);
        health.succeeded();
        assert_eq!(fail(5), [false, false, false, false, true]);
    }

    #[test]
    fn a_failed_connect_ejects_at_once_and_a_bad_request_never() {
        let health = Health::default();
        assert!(
            (0..100).all(|_| !health.failed(ErrorKind::BadRequest) && !health.failed(ErrorKind::TooLarge))
        );
        assert!(health.failed(ErrorKind::Connect));
    }

    #[test]
    fn probes_double_from_one_second_to_thirty() {
        let health = Health::default();
        assert_eq!([(); 7].map(|()| health.next_probe().as_secs()), [1, 2, 4, 8, 16, 30, 30]);
        health.succeeded();
        assert_eq!(health.next_probe().as_secs(), 1);
    }

    #[test]
    fn an_old_latency_fades() {
        let (load, start) = (Load::new(), Instant::now());
        let end = start + Duration::from_millis(80);
        load.sample(start, end);
        assert_eq!(load.latency(end), Duration::from_millis(80));
        assert_eq!(load.latency(end + Duration::from_secs(3)), Duration::from_millis(10));
    }
}
