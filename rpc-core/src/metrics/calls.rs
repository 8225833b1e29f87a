//! The metrics of calls, the same on both sides.
//!
//! A call counts itself in its own thread's tally, so that cores never wait for each other. The tallies are added to
//! the Prometheus series when the page is rendered.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::local::LocalHistogram;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, exponential_buckets,
};
use tokio::time::Instant;

use super::callers::CallerLabels;
use super::register;
use crate::per_thread::PerThread;
use crate::{ErrorKind, Outcome};

pub static CLIENT: LazyLock<Side> = LazyLock::new(|| Side::new("client"));
pub static PROVIDER: LazyLock<Side> = LazyLock::new(|| Side::new("provider"));

const LABELS: [&str; 3] = ["service", "version", "method"];

static CALLS_BY_CALLER: LazyLock<IntCounterVec> =
    LazyLock::new(|| by_caller("rpc_provider_caller_calls_total", "Calls that ended, for each caller.", &[]));
static ERRORS_BY_CALLER: LazyLock<IntCounterVec> = LazyLock::new(|| {
    by_caller("rpc_provider_caller_errors_total", "Calls that failed, for each caller.", &["kind"])
});

pub struct Side {
    calls: IntCounterVec,
    errors: IntCounterVec,
    seconds: HistogramVec,
    in_flight: IntGaugeVec,
    /// A series lasts as long as the process, and so do these.
    methods: Mutex<HashMap<[String; 3], &'static MethodMetrics>>,
}

pub struct MethodMetrics {
    side: &'static Side,
    labels: [String; 3],
    calls: IntCounter,
    in_flight: IntGauge,
    tallies: PerThread<Tally>,
}

/// Where one caller's calls to one method are counted. A client's calls have no caller.
#[derive(Clone, Copy)]
pub struct CallMetrics {
    method: &'static MethodMetrics,
    caller: Option<&'static CallerLabels>,
}

/// What one thread has counted since the page was last rendered.
struct Tally {
    started: AtomicU64,
    ended: Mutex<Ended>,
}

struct Ended {
    calls: u64,
    /// By the caller's number.
    by_caller: Vec<u64>,
    seconds: LocalHistogram,
}

/// One call in flight. If it is dropped before [`end`](Self::end), it counts as cancelled.
pub struct Measured {
    metrics: CallMetrics,
    /// `None` once it has been counted.
    start: Option<Instant>,
}

/// Adds every tally to its series.
pub fn flush() {
    for side in [&CLIENT, &PROVIDER] {
        for method in side.methods.lock().values() {
            let mut ended = 0;
            for tally in method.tallies.iter() {
                let mut tally = tally.ended.lock();
                ended += std::mem::take(&mut tally.calls);
                tally.seconds.flush();
                for (number, count) in tally.by_caller.iter_mut().enumerate() {
                    if *count > 0 {
                        method.count_for(CallerLabels::numbered(number), std::mem::take(count));
                    }
                }
            }
            // Read last, so that no call is seen to end before it starts.
            let started: u64 = method.tallies.iter().map(|tally| tally.started.swap(0, Relaxed)).sum();
            method.calls.inc_by(ended);
            method.in_flight.add(started as i64 - ended as i64);
        }
    }
}

fn by_caller(name: &str, help: &str, more_labels: &[&str]) -> IntCounterVec {
    let labels = [&LABELS[..], &["caller", "program"], more_labels].concat();
    register(IntCounterVec::new(Opts::new(name, help), &labels))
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
            methods: Mutex::default(),
        }
    }

    pub fn method(&'static self, labels: [&str; 3]) -> &'static MethodMetrics {
        self.methods.lock().entry(labels.map(str::to_owned)).or_insert_with_key(|owned| {
            let seconds = self.seconds.with_label_values(&labels);
            Box::leak(Box::new(MethodMetrics {
                side: self,
                labels: owned.clone(),
                calls: self.calls.with_label_values(&labels),
                in_flight: self.in_flight.with_label_values(&labels),
                tallies: PerThread::new(|| Tally {
                    started: 0.into(),
                    ended: Mutex::new(Ended { calls: 0, by_caller: Vec::new(), seconds: seconds.local() }),
                }),
            }))
        })
    }
}

impl MethodMetrics {
    #[inline]
    pub fn of(&'static self, caller: Option<&'static CallerLabels>) -> CallMetrics {
        CallMetrics { method: self, caller }
    }

    /// Counts an attempt after the first. `reason` is `retry`, `hedge` or `repeat`.
    pub fn repeated(&self, reason: &str) {
        static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
            let opts = Opts::new("rpc_client_retries_total", "Attempts after a call's first.");
            register(IntCounterVec::new(opts, &[&LABELS[..], &["reason"]].concat()))
        });
        let [service, version, method] = self.labels.each_ref().map(String::as_str);
        RETRIES.with_label_values(&[service, version, method, reason]).inc();
    }

    fn count_for(&self, CallerLabels { caller, program, .. }: &CallerLabels, calls: u64) {
        let [service, version, method] = &self.labels;
        CALLS_BY_CALLER.with_label_values(&[service, version, method, caller, program]).inc_by(calls);
    }
}

impl CallMetrics {
    #[inline]
    pub fn measure(self, start: Instant) -> Measured {
        self.method.tallies.get().started.fetch_add(1, Relaxed);
        Measured { metrics: self, start: Some(start) }
    }

    /// Counts a call that was turned away before it began.
    pub fn refused(self, kind: ErrorKind) {
        self.method.calls.inc();
        if let Some(caller) = self.caller {
            self.method.tallies.get().ended.lock().count_for(caller);
        }
        self.failed(kind, Outcome::NotRun);
    }

    /// Counts a handler that runs on past its deadline. However it ends, its caller has seen a timeout.
    pub fn overdue(self) {
        static OVERDUE: LazyLock<IntCounterVec> = LazyLock::new(|| {
            by_caller("rpc_provider_overdue_total", "Handlers that ran on past their deadline.", &[])
        });
        if let Some(CallerLabels { caller, program, .. }) = self.caller {
            let [service, version, method] = &self.method.labels;
            OVERDUE.with_label_values(&[service, version, method, caller, program]).inc();
        }
    }

    pub fn failed(self, kind: ErrorKind, outcome: Outcome) {
        let ([service, version, method], kind) =
            (self.method.labels.each_ref().map(String::as_str), kind.as_str());
        self.method.side.errors.with_label_values(&[service, version, method, kind, outcome.as_str()]).inc();
        if let Some(CallerLabels { caller, program, .. }) = self.caller {
            ERRORS_BY_CALLER.with_label_values(&[service, version, method, caller, program, kind]).inc();
        }
    }
}

impl Ended {
    #[inline]
    fn count_for(&mut self, caller: &CallerLabels) {
        if self.by_caller.len() <= caller.number {
            // With room to spare, so that no two threads' counts share a cache line.
            self.by_caller.resize(caller.number + 16, 0);
        }
        self.by_caller[caller.number] += 1;
    }
}

impl Measured {
    pub fn end(&mut self, took: Duration, failure: Option<(ErrorKind, Outcome)>) {
        self.start = None;
        let mut tally = self.metrics.method.tallies.get().ended.lock();
        tally.calls += 1;
        if let Some(caller) = self.metrics.caller {
            tally.count_for(caller);
        }
        tally.seconds.observe(took.as_secs_f64());
        drop(tally);
        if let Some((kind, outcome)) = failure {
            self.metrics.failed(kind, outcome);
        }
    }
}

impl Drop for Measured {
    #[inline]
    fn drop(&mut self) {
        if let Some(start) = self.start {
            self.end(start.elapsed(), Some((ErrorKind::Cancelled, Outcome::Unknown)));
        }
    }
}
