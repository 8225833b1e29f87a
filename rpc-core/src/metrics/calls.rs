//! The metrics of calls, the same on both sides. Handles are looked up once per method, not per call.

use std::sync::LazyLock;

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    exponential_buckets,
};
use tokio::time::Instant;

use super::register;
use crate::{ErrorKind, Outcome};

pub static CLIENT: LazyLock<Side> = LazyLock::new(|| Side::new("client"));
pub static PROVIDER: LazyLock<Side> = LazyLock::new(|| Side::new("provider"));

const LABELS: [&str; 3] = ["service", "version", "method"];

/// The label for names that no trait in this process declares, so that a peer cannot invent series.
pub const OTHER: &str = "(other)";

pub struct Side {
    calls: IntCounterVec,
    errors: IntCounterVec,
    seconds: HistogramVec,
    in_flight: IntGaugeVec,
}

pub struct MethodMetrics {
    side: &'static Side,
    labels: [String; 3],
    calls: IntCounter,
    seconds: Histogram,
    in_flight: IntGauge,
}

/// One call in flight. If it is dropped before it has an end, it counts as cancelled.
pub struct Measured<'a> {
    metrics: &'a MethodMetrics,
    start: Instant,
    /// When it ended, if the clock has just been read for something else.
    pub end: Option<Instant>,
    pub failure: Option<(ErrorKind, Outcome)>,
}

impl Side {
    fn new(side: &str) -> Self {
        let opts = |name: &str, help: &str| Opts::new(format!("rpc_{side}_{name}"), help);
        let seconds =
            HistogramOpts::from(opts("call_seconds", "Time from the start of a call to its answer."))
                .buckets(exponential_buckets(0.000_05, 2.0, 20).unwrap_or_default());
        let error_labels = [&LABELS[..], &["kind", "outcome"]].concat();
        Self {
            calls: register(IntCounterVec::new(
                opts("calls_total", "Calls that ended, well or not."),
                &LABELS,
            )),
            errors: register(IntCounterVec::new(opts("errors_total", "Calls that failed."), &error_labels)),
            seconds: register(HistogramVec::new(seconds, &LABELS)),
            in_flight: register(IntGaugeVec::new(opts("in_flight", "Calls without an answer yet."), &LABELS)),
        }
    }

    pub fn method(&'static self, labels: [&str; 3]) -> MethodMetrics {
        MethodMetrics {
            side: self,
            labels: labels.map(str::to_owned),
            calls: self.calls.with_label_values(&labels),
            seconds: self.seconds.with_label_values(&labels),
            in_flight: self.in_flight.with_label_values(&labels),
        }
    }
}

impl MethodMetrics {
    pub fn measure(&self, start: Instant) -> Measured<'_> {
        self.in_flight.inc();
        Measured { metrics: self, start, end: None, failure: Some((ErrorKind::Cancelled, Outcome::Unknown)) }
    }

    /// Counts a call that was turned away before it began.
    pub fn refused(&self, kind: ErrorKind) {
        self.calls.inc();
        self.failed(kind, Outcome::NotRun);
    }

    pub fn failed(&self, kind: ErrorKind, outcome: Outcome) {
        let [service, version, method] = self.labels.each_ref().map(String::as_str);
        self.side
            .errors
            .with_label_values(&[service, version, method, kind.as_str(), outcome.as_str()])
            .inc();
    }

    /// Counts an attempt after the first. `reason` is `retry` or `hedge`.
    pub fn repeated(&self, reason: &str) {
        static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
            let opts = Opts::new("rpc_client_retries_total", "Attempts after a call's first.");
            register(IntCounterVec::new(opts, &[&LABELS[..], &["reason"]].concat()))
        });
        let [service, version, method] = self.labels.each_ref().map(String::as_str);
        RETRIES.with_label_values(&[service, version, method, reason]).inc();
    }
}

impl Drop for Measured<'_> {
    fn drop(&mut self) {
        self.metrics.in_flight.dec();
        self.metrics.calls.inc();
        self.metrics.seconds.observe((self.end.unwrap_or_else(Instant::now) - self.start).as_secs_f64());
        if let Some((kind, outcome)) = self.failure {
            self.metrics.failed(kind, outcome);
        }
    }
}
