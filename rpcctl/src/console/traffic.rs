//! From two readings of a provider's counters to rates and latencies.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::names::Service;

/// A provider has 21. More would only be a node's way to fill our memory.
const MOST_BUCKETS: usize = 64;

/// One service's counters, or their growth in a second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    calls: f64,
    errors: f64,
    /// Cumulative, by the bits of the upper bound in seconds. For positive floats that is their order.
    buckets: BTreeMap<u64, f64>,
}

/// Calls and errors a second, and latency in seconds if any call ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Traffic {
    calls: f64,
    errors: f64,
    p50: Option<f64>,
    p99: Option<f64>,
}

/// One page of `/inner/metrics`.
pub struct Reading {
    pub time: Instant,
    /// Providers in one process serve the same counters.
    pub process: Option<String>,
    /// With the methods of each added up.
    pub services: BTreeMap<Service, Counts>,
}

impl Reading {
    /// Keeps only these services, since the page also has those of other providers in the process.
    pub fn new(page: &str, services: &[Service]) -> Self {
        let process = page.lines().find_map(|line| line.strip_prefix("# process ")).map(Into::into);
        let services = services.iter().map(|service| (service.clone(), Counts::default())).collect();
        let mut reading = Self { time: Instant::now(), process, services };
        page.lines().for_each(|line| _ = reading.count(line));
        reading
    }

    /// What a service did in each second since an earlier reading of the same process.
    pub fn rates(&self, earlier: &Self, service: &Service) -> Option<Counts> {
        let before = earlier.services.get(service).filter(|_| self.process == earlier.process)?;
        self.services.get(service)?.per_second(before, self.time - earlier.time)
    }

    /// These labels hold only checked names and numbers, so none has a comma, a brace or an escape.
    fn count(&mut self, line: &str) -> Option<()> {
        let (metric, rest) = line.strip_prefix("rpc_provider_")?.split_once('{')?;
        let (labels, value) = rest.split_once("} ")?;
        let label = |name| {
            labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
        };
        let number = |text: &str| {
            text.parse::<f64>().ok().filter(|number| number.is_sign_positive() && !number.is_nan())
        };
        let counts = self
            .services
            .get_mut(&Service { service: label("service")?.into(), version: label("version")?.into() })?;
        let value = number(value).filter(|value| *value <= u64::MAX as f64)?;
        match metric {
            "calls_total" => counts.calls += value,
            "errors_total" => counts.errors += value,
            "call_seconds_bucket" => counts.add_to_bucket(number(label("le")?)?.to_bits(), value),
            _ => {}
        }
        Some(())
    }
}

impl Counts {
    /// `None` if the counters went back, which means that the process is another.
    fn per_second(&self, earlier: &Self, elapsed: Duration) -> Option<Self> {
        let rate = |now: f64, before: f64| (now - before).max(0.0) / elapsed.as_secs_f64();
        let buckets = self
            .buckets
            .iter()
            .map(|(bound, now)| (*bound, rate(*now, *earlier.buckets.get(bound).unwrap_or(&0.0))));
        (self.calls >= earlier.calls && !elapsed.is_zero()).then(|| Self {
            calls: rate(self.calls, earlier.calls),
            errors: rate(self.errors, earlier.errors),
            buckets: buckets.collect(),
        })
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        other.buckets.iter().for_each(|(bound, count)| self.add_to_bucket(*bound, *count));
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { calls: self.calls, errors: self.errors, p50: self.quantile(0.5), p99: self.quantile(0.99) }
    }

    fn add_to_bucket(&mut self, bound: u64, count: f64) {
        if self.buckets.len() < MOST_BUCKETS || self.buckets.contains_key(&bound) {
            *self.buckets.entry(bound).or_default() += count;
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(calls: u32, errors: u32, [fast, slow, all]: [u32; 3]) -> Counts {
        let method = |name| {
            let labels = format!(r#"method="{name}",service="Shop",version="1.0""#);
            format!(
                "# TYPE rpc_provider_calls_total counter\n\
                 rpc_provider_calls_total{{{labels}}} {calls}\n\
                 rpc_provider_errors_total{{kind=\"panic\",{labels}}} {errors}\n\
                 rpc_provider_call_seconds_bucket{{{labels},le=\"1\"}} {fast}\n\
                 rpc_provider_call_seconds_bucket{{{labels},le=\"2\"}} {slow}\n\
                 rpc_provider_call_seconds_bucket{{{labels},le=\"+Inf\"}} {all}\n\
                 rpc_provider_calls_total{{{labels}}} NaN\n\
                 rpc_client_calls_total{{{labels}}} 999\n\
                 rpc_provider_calls_total{{method=\"a\",service=\"Shop\",version=\"2.0\"}} {calls}\n"
            )
        };
        let shop = Service { service: "Shop".into(), version: "1.0".into() };
        Reading::new(&(method("a") + &method("b")), &[shop]).services.pop_first().unwrap().1
    }

    #[test]
    fn rates_and_quantiles_cover_only_the_time_between_readings() {
        let (before, after) = (reading(1000, 7, [1000; 3]), reading(1100, 12, [1025, 1075, 1100]));
        let traffic = after.per_second(&before, Duration::from_secs(2)).unwrap().traffic();
        assert_eq!(traffic, Traffic { calls: 100.0, errors: 5.0, p50: Some(1.5), p99: Some(2.0) });
    }

    #[test]
    fn an_idle_node_has_no_latency_and_a_restarted_one_no_rate() {
        let (counts, second) = (reading(9, 1, [9; 3]), Duration::from_secs(1));
        let idle = counts.per_second(&counts, second).unwrap().traffic();
        assert_eq!(idle, Traffic { calls: 0.0, errors: 0.0, p50: None, p99: None });
        assert_eq!(reading(2, 0, [2; 3]).per_second(&counts, second), None);
    }
}
