//! From counters to rates, latencies and a colour.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

/// A provider has 21 buckets and under 30 kinds. More would only be a node's way to fill our memory.
const MOST_KEYS: usize = 64;

const KINDS_NAMED: usize = 3;

/// With these the service works, and says no to one call. Any other kind is a fault.
const ANSWERS: [&str; 8] = [
    "application",
    "bad_request",
    "cancelled",
    "key_reused",
    "permission_denied",
    "rate_limited",
    "too_large",
    "unauthenticated",
];

/// From the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    #[default]
    Idle,
    Good,
    Warn,
    Bad,
}

/// The counters of some calls, their growth, or their growth in a second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    calls: f64,
    /// By kind.
    errors: BTreeMap<String, f64>,
    /// Cumulative, by the bits of the upper bound in seconds. For positive floats that is their order.
    buckets: BTreeMap<u64, f64>,
    /// How many calls a rate was worked out from.
    samples: f64,
}

/// Calls and errors a second, and latency in seconds if any call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Traffic {
    pub calls: f64,
    pub errors: f64,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub traffic: Traffic,
    /// The fraction of the calls that failed.
    pub failed: f64,
    /// The fraction that ended in a fault.
    #[serde(skip)]
    pub faults: f64,
    /// The fraction for each kind, the commonest first.
    pub kinds: Vec<(String, f64)>,
    pub tone: Tone,
    /// If there are no calls now and these figures are of the last ones: how many seconds ago those were.
    pub age: Option<u64>,
}

impl Counts {
    pub fn add_calls(&mut self, count: f64) {
        self.calls += count;
    }

    pub fn add_errors(&mut self, kind: &str, count: f64) {
        add_to(&mut self.errors, kind.to_owned(), count);
    }

    pub fn add_bucket(&mut self, bound: f64, count: f64) {
        add_to(&mut self.buckets, bound.to_bits(), count);
    }

    pub fn add(&mut self, other: &Self) {
        self.add_scaled(other, 1.0);
    }

    /// Adds `growth` as a rate, given that it took this long.
    pub fn add_rate(&mut self, growth: &Self, elapsed: Duration) {
        self.add_scaled(growth, 1.0 / elapsed.as_secs_f64().max(1e-3));
    }

    pub fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.calls += other.calls * factor;
        self.samples += other.samples;
        for (kind, count) in &other.errors {
            self.add_errors(kind, count * factor);
        }
        for (bound, count) in &other.buckets {
            add_to(&mut self.buckets, *bound, count * factor);
        }
    }

    /// What has been counted since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let calls = (self.calls - earlier.calls).max(0.0);
        let mut errors = growth(&self.errors, &earlier.errors);
        errors.retain(|_, count| *count > 0.0);
        let grown = Self { calls, errors, buckets: growth(&self.buckets, &earlier.buckets), samples: 0.0 };
        Self { samples: grown.total(), ..grown }
    }

    pub fn is_empty(&self) -> bool {
        self.calls == 0.0 && self.errors.is_empty()
    }

    /// All its calls. One that hangs is an error before it has ended.
    pub fn total(&self) -> f64 {
        self.calls.max(self.errors.values().sum())
    }

    pub fn samples(&self) -> f64 {
        self.samples
    }

    pub fn errors_of(&self, kind: &str) -> f64 {
        self.errors.get(kind).copied().unwrap_or_default()
    }

    pub fn traffic(&self) -> Traffic {
        let errors = self.errors.values().fold(0.0, |sum, count| sum + count);
        Traffic { calls: self.calls, errors, p50: self.quantile(0.5), p99: self.quantile(0.99) }
    }

    pub fn figures(&self) -> Figures {
        if self.is_empty() {
            return Figures::default();
        }
        let (traffic, all) = (self.traffic(), self.total());
        let mut kinds = Vec::from_iter(self.errors.iter().map(|(kind, count)| (kind.clone(), count / all)));
        kinds.sort_by(|(_, left), (_, right)| right.total_cmp(left));
        let failed = traffic.errors / all;
        let faults: f64 =
            kinds.iter().filter(|(kind, _)| !ANSWERS.contains(&kind.as_str())).map(|(_, share)| share).sum();
        // One or two wrong calls, such as an operator's own, say nothing about a service.
        let refused = if self.samples >= 3.0 { failed } else { 0.0 };
        let tone = if faults >= 0.5 || refused >= 0.9 {
            Tone::Bad
        } else if faults >= 0.01 || refused >= 0.5 {
            Tone::Warn
        } else {
            Tone::Good
        };
        Figures { traffic, failed, faults, kinds, tone, age: None }
    }

    /// Interpolates within a bucket, as Prometheus does. Past the last finite bound it gives that bound.
    fn quantile(&self, share: f64) -> Option<f64> {
        let rank = share * self.buckets.values().next_back().filter(|total| **total > 0.0)?;
        let (mut lower, mut below) = (0.0, 0.0);
        for (bound, &count) in &self.buckets {
            let upper = f64::from_bits(*bound);
            if count >= rank && upper.is_finite() {
                return Some(lower + (upper - lower) * (rank - below) / (count - below));
            }
            if upper.is_finite() {
                (lower, below) = (upper, count);
            }
        }
        Some(lower)
    }
}

impl<'a> std::iter::Sum<&'a Counts> for Counts {
    fn sum<I: Iterator<Item = &'a Counts>>(all: I) -> Self {
        let mut sum = Self::default();
        for counts in all {
            sum.add(counts);
        }
        sum
    }
}

impl Figures {
    /// Orders the worst first: what fails now, then by colour, then by the fraction that failed, then by latency.
    pub fn rank(&self) -> impl Ord + use<> {
        let latency = self.traffic.p99.map(f64::to_bits);
        std::cmp::Reverse((self.is_failing_now(), self.tone, self.failed.to_bits(), latency))
    }

    /// Makes these the figures of the last calls, which ended this long ago.
    pub fn set_age(&mut self, age: Duration) {
        self.traffic.calls = 0.0;
        self.traffic.errors = 0.0;
        // That calls went well some time ago does not say that they would now.
        if self.tone == Tone::Good {
            self.tone = Tone::Idle;
        }
        self.age = Some(age.as_secs());
    }

    pub fn is_failing_now(&self) -> bool {
        self.tone >= Tone::Warn && self.age.is_none()
    }

    /// Such as "12% of calls fail (internal)".
    pub fn failure(&self) -> String {
        let kinds = Vec::from_iter(self.kinds.iter().take(KINDS_NAMED).map(|(kind, _)| &**kind)).join(", ");
        let calls = if self.age.is_some() { "the last calls failed" } else { "calls fail" };
        format!("{:.0}% of {calls} ({kinds})", self.failed * 100.0)
    }
}

fn add_to<K: Ord>(counts: &mut BTreeMap<K, f64>, key: K, count: f64) {
    if counts.len() < MOST_KEYS || counts.contains_key(&key) {
        *counts.entry(key).or_default() += count;
    }
}

fn growth<K: Ord + Clone>(now: &BTreeMap<K, f64>, before: &BTreeMap<K, f64>) -> BTreeMap<K, f64> {
    now.iter().map(|(key, count)| (key.clone(), (count - before.get(key).unwrap_or(&0.0)).max(0.0))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(calls: u32, kind: &str, errors: u32, buckets: [u32; 3]) -> Counts {
        let mut counts = Counts::default();
        counts.add_calls(calls.into());
        counts.add_errors(kind, errors.into());
        for (bound, count) in [1.0, 2.0, f64::INFINITY].into_iter().zip(buckets) {
            counts.add_bucket(bound, count.into());
        }
        counts
    }

    #[test]
    fn rates_and_quantiles_cover_only_the_time_between_readings() {
        let before = counts(1000, "panic", 7, [1000; 3]);
        let mut rates = Counts::default();
        rates.add_rate(&counts(1100, "panic", 17, [1025, 1075, 1100]).since(&before), Duration::from_secs(2));
        assert_eq!(rates.traffic(), Traffic { calls: 50.0, errors: 5.0, p50: Some(1.5), p99: Some(2.0) });
        assert_eq!(rates.figures().failure(), "10% of calls fail (panic)");
        assert_eq!(before.since(&before).figures(), Figures::default());
    }

    #[test]
    fn what_fails_now_ranks_above_what_failed_earlier() {
        let figures = |errors, age| Figures { age, ..counts(100, "internal", errors, [100; 3]).figures() };
        let worst_first = [figures(90, None), figures(5, None), figures(100, Some(30)), figures(0, None)];
        assert!(worst_first.is_sorted_by_key(Figures::rank));
    }

    #[test]
    fn faults_change_the_colour_sooner_than_errors_that_are_answers() {
        for (calls, kind, errors, tone) in [
            (1000, "internal", 9, Tone::Good),
            (1000, "internal", 10, Tone::Warn),
            (1000, "overloaded", 500, Tone::Bad),
            (0, "overdue", 1, Tone::Bad),
            (1000, "application", 499, Tone::Good),
            (1000, "application", 500, Tone::Warn),
            (1000, "application", 900, Tone::Bad),
            (2, "bad_request", 2, Tone::Good),
        ] {
            let growth = counts(calls, kind, errors, [calls; 3]).since(&Counts::default());
            assert_eq!(growth.figures().tone, tone, "{errors} {kind} of {calls}");
        }
    }
}
