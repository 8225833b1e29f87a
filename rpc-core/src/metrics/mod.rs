//! Prometheus metrics, always on and shared by the whole process.
//!
//! A provider serves them at `/inner/metrics`. A process that only consumes serves [`render`] itself.

pub(crate) mod calls;

use std::sync::LazyLock;

pub use prometheus;
use prometheus::core::Collector;
use prometheus::{Registry, TextEncoder};

/// Every metric of this process, in the Prometheus text format.
///
/// ```
/// let text: String = rpc_core::metrics::render();
/// assert!(text.lines().all(|line| line.starts_with('#') || line.starts_with("rpc_")));
/// ```
pub fn render() -> String {
    // Providers in one process serve the same counters. This comment lets a reader count them once.
    static PROCESS: LazyLock<u64> = LazyLock::new(rand::random);
    let metrics = TextEncoder::new().encode_to_string(&registry().gather()).unwrap_or_default();
    format!("# process {:016x}\n{metrics}", *PROCESS)
}

/// Adds a metric of your own to what [`render`] gives. Keep the result in a `static`.
///
/// # Panics
///
/// If the metric is invalid or its name is taken.
pub fn register<C: Collector + Clone + 'static>(metric: prometheus::Result<C>) -> C {
    let metric = metric.expect("a valid metric");
    registry().register(Box::new(metric.clone())).expect("a metric name that is not taken");
    metric
}

fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);
    &REGISTRY
}
