//! Refuses calls that have waited too long for a thread, which is how overload shows when handlers use the CPU.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, ErrorKind, Result};

/// Any provider's calls wait this long now and then.
const ORDINARY_WAIT: Duration = Duration::from_millis(20);

/// A call may wait a third of its time, so a burst that can be worked off loses nothing. Without that limit, an
/// overloaded provider would start every call just before its deadline and finish none in time.
///
/// Once a call has been refused, the overload is real. A long queue then only holds up reading, refusals and pings,
/// so calls may wait only a twentieth of their time until the refusals stop.
#[derive(Default)]
pub struct Shedder(Mutex<Option<Episode>>);

struct Episode {
    /// The longest wait in it. Calls that could have borne that are not hurried for the sake of others.
    longest: Duration,
    last_refusal: Instant,
}

impl Shedder {
    /// Judges a call that is about to start.
    pub fn check(&self, received: Instant, now: Instant, deadline: Instant) -> Result<()> {
        let waited = now - received;
        if waited > ORDINARY_WAIT && self.refuses(waited, deadline - received, now) {
            return Err(Error::new(
                ErrorKind::Overloaded,
                format!("the call waited {waited:.0?} for a free thread"),
            ));
        }
        Ok(())
    }

    #[cold]
    fn refuses(&self, waited: Duration, allowed: Duration, now: Instant) -> bool {
        let mut episode = self.0.lock();
        episode.take_if(|episode| now - episode.last_refusal > episode.longest);
        let longest = episode.as_ref().map_or(waited, |episode| episode.longest.max(waited));
        let refused = longest > allowed / 3 && waited > allowed / 20;
        if refused {
            *episode = Some(Episode { longest, last_refusal: now });
        }
        refused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives whether a call is refused, from when it is judged, how long it waited and its timeout, in milliseconds.
    fn refusals() -> impl Fn(u64, u64, u64) -> bool {
        let (shedder, start) = (Shedder::default(), Instant::now());
        let at = move |millis| start + Duration::from_millis(millis);
        move |now, waited, timeout| {
            shedder.check(at(now - waited), at(now), at(now - waited + timeout)).is_err()
        }
    }

    #[test]
    fn a_burst_may_use_a_third_of_the_time_and_an_ordinary_wait_is_never_refused() {
        let refused = refusals();
        assert!(!refused(3300, 3300, 10_000) && !refused(3300, 19, 20));
        assert!(refused(3400, 3400, 10_000));
    }

    #[test]
    fn after_a_refusal_the_queue_is_kept_short_until_the_refusals_stop() {
        let refused = refusals();
        assert!(refused(4000, 4000, 10_000));
        assert!(refused(7000, 600, 10_000) && refused(10_000, 600, 10_000) && !refused(10_000, 400, 10_000));
        assert!(!refused(14_100, 3000, 10_000));
    }

    #[test]
    fn a_call_in_a_hurry_costs_patient_ones_nothing() {
        let refused = refusals();
        assert!(refused(2000, 500, 1000));
        assert!(!refused(2000, 2000, 10_000));
    }
}
