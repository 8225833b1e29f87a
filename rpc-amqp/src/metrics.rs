//! What the broker adds to the process's metrics. Calls are counted by `rpc-core`, as over HTTP.

use std::sync::LazyLock;

use rpc_core::metrics::prometheus::{IntCounterVec, Opts};
use rpc_core::metrics::register;

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

pub(crate) static PUBLISHED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("rpc_amqp_published_total", "Events published, by result or kind of error", &["target", "result"])
});

pub(crate) static CONSUMED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("rpc_amqp_consumed_total", "Events and one-way calls received, by fate", &["queue", "result"])
});

pub(crate) static RECOVERIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("rpc_amqp_recoveries_total", "Connections and consumers rebuilt after a failure", &["part"])
});
