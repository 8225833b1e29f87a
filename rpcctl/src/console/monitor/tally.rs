//! Decides whether one method fails on one process far more often than on its peers.
//!
//! It is a CUSUM test: failures beyond an allowed share add up, and calls that go well take away from the sum. So it needs
//! no window, and finds three failures in a row as well as one in twenty that goes on.

use std::time::Instant;

use super::counts::{Counts, Figures};
use super::memory::KEPT;

/// Smaller shares happen by chance to some node of a large fleet.
const FAULTS_ALLOWED: f64 = 0.02;
const ERRORS_ALLOWED: f64 = 0.2;

/// The odds of a failure may be this many times the peers'. For rare failures it is the ratio at which clients eject a node.
const TIMES_WORSE: f64 = 4.0;

/// The share of errors assumed for peers that have not served the method. At [`TIMES_WORSE`] it allows nine calls in ten.
const ERRORS_ASSUMED: f64 = 0.7;

/// Three faults in a row reach this, if the peers have none.
const EXCESS_MARKED: f64 = 2.9;

/// Bounds what a process has to make up for once it works again.
const MOST_EXCESS: f64 = 10.0;

const CALLS_KEPT: f64 = 200.0;

pub struct Tally {
    /// The calls of the last reading that had any, and those before it.
    pub calls: [Counts; 2],
    pub last_call: Instant,
    /// Or the first call after a long pause, since a pause shows nothing.
    last_failure: Instant,
    faults: Excess,
    errors: Excess,
    /// The calls since there was no excess.
    spell: Counts,
}

#[derive(Clone, Copy, Default)]
struct Excess {
    failures: f64,
    is_marked: bool,
}

impl Tally {
    pub fn new(now: Instant) -> Self {
        let (calls, faults, errors, spell) = Default::default();
        Self { calls, last_call: now, last_failure: now, faults, errors, spell }
    }

    pub fn record(&mut self, new: &Counts, now: Instant) {
        let [latest, earlier] = &mut self.calls;
        extend(earlier, &std::mem::replace(latest, new.clone()));
        if new.traffic().errors > 0.0 || now - self.last_call >= KEPT {
            self.last_failure = now;
        }
        self.last_call = now;
    }

    /// Sets the calls just recorded beside the peers' latest and earlier ones. The worse of those counts, so that a failure
    /// which reaches them all sets none apart.
    pub fn judge(&mut self, peers: &[Counts; 2]) {
        if self.last_call - self.last_failure >= KEPT {
            return self.clear();
        }
        let peers = Vec::from_iter(peers.iter().filter(|calls| !calls.is_empty()).map(Counts::figures));
        let new = &self.calls[0];
        let (own, so_far) = (new.figures(), self.spell.figures());
        let add = |excess: &mut Excess, share: fn(&Figures) -> f64, least: f64, assumed: f64| {
            let expected = peers.iter().map(share).reduce(f64::max).unwrap_or(assumed);
            // A mark that came and went at one limit would flicker. It stays until failures have halved, or are near the peers'.
            let allowed = if excess.is_marked {
                at_odds(expected, TIMES_WORSE / 2.0).max(least.max(share(&so_far)) / 2.0)
            } else {
                at_odds(expected, TIMES_WORSE).max(least)
            };
            excess.add((share(&own) - allowed) * new.total());
        };
        add(&mut self.faults, |figures| figures.faults, FAULTS_ALLOWED, 0.0);
        add(&mut self.errors, |figures| figures.failed, ERRORS_ALLOWED, ERRORS_ASSUMED);
        if self.faults.failures + self.errors.failures == 0.0 {
            return self.clear();
        }
        extend(&mut self.spell, new);
    }

    pub fn clear(&mut self) {
        (self.faults, self.errors, self.spell) = Default::default();
    }

    pub fn stands_apart(&self) -> bool {
        self.faults.is_marked || self.errors.is_marked
    }

    /// How its calls have gone since they began to fail.
    pub fn figures(&self) -> Figures {
        self.spell.figures()
    }
}

impl Excess {
    fn add(&mut self, failures: f64) {
        self.failures = (self.failures + failures).clamp(0.0, MOST_EXCESS);
        self.is_marked = self.failures >= EXCESS_MARKED || (self.is_marked && self.failures > 0.0);
    }
}

/// The share whose odds are `times` those of `share`.
fn at_odds(share: f64, times: f64) -> f64 {
    times * share / (1.0 + (times - 1.0) * share)
}

/// Adds `new`, and fades the older calls so that they all count for at most [`CALLS_KEPT`], or for `new` alone.
fn extend(calls: &mut Counts, new: &Counts) {
    let older = std::mem::replace(calls, new.clone());
    let kept = ((CALLS_KEPT - new.total()) / older.total().max(1.0)).min(1.0);
    if kept > 0.0 {
        calls.add_scaled(&older, kept);
    }
}
