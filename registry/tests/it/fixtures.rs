//! What the suites share.

use std::sync::Arc;

use rpc_core::Registry;
use rpc_core::registry::{Membership, Record, Registration};
use test_support::redis::Redis;
use test_support::{eventually, within};
use tokio::sync::watch;

pub type Watch = watch::Receiver<Option<Membership>>;

/// Leases that lapse soon, and a timeout that a busy machine doesn't reach.
pub const QUICK: &str = "lease=1s&renew=100ms&timeout=30s";

/// Leases that no test outlasts, so whatever happens is not owed to a renewal or a periodic check.
pub const SLOW: &str = "lease=1h&timeout=30s";

/// The start of the keys of `Hello` 1.0.
pub const HELLO: &str = "rpc:{default}:service:Hello:1.0";

pub async fn open(url: &str) -> Arc<dyn Registry> {
    within("a registry to open", rpc_registry::connect(url)).await.unwrap()
}

pub async fn open_redis(redis: &Redis, options: &str) -> Arc<dyn Registry> {
    open(&format!("{}?{options}", redis.url())).await
}

pub fn record(service: &str, version: &str, instance: &str) -> Record {
    let mut record = Record::new(service, version, "127.0.0.1:7000");
    record.instance = Some(instance.to_owned());
    record
}

/// A provider of `Hello` 1.0.
pub fn hello(instance: &str) -> Record {
    record("Hello", "1.0", instance)
}

pub fn many(count: usize) -> Vec<Record> {
    (0..count).map(|number| hello(&format!("n{number:05}"))).collect()
}

pub async fn provide(registry: &Arc<dyn Registry>, instance: &str) -> Box<dyn Registration> {
    registry.register(vec![hello(instance)]).await.unwrap()
}

pub async fn until(watch: &mut Watch, what: &str, holds: impl Fn(&Membership) -> bool) -> Membership {
    let seen = within(what, watch.wait_for(|value| value.as_ref().is_some_and(&holds))).await;
    seen.expect("the watch stays open").clone().unwrap()
}

/// Waits until the watch shows exactly these instances.
pub async fn shows(watch: &mut Watch, expected: &[&str]) -> Membership {
    let what = format!("the watch to show {expected:?}");
    until(watch, &what, |now| instances(now.records.iter().map(|record| &**record)) == expected).await
}

/// Waits until the registry lists exactly these instances.
pub async fn lists(registry: &Arc<dyn Registry>, expected: &[&str]) {
    let listed = async || registry.list(None).await.is_ok_and(|records| instances(&records) == expected);
    eventually(&format!("the list to be {expected:?}"), listed).await;
}

pub fn instances<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<&'a str> {
    records.into_iter().map(|record| record.instance.as_deref().unwrap_or_default()).collect()
}

/// The value of `rpc_registry_NAME` for this registry.
pub fn metric(registry: &Arc<dyn Registry>, name: &str) -> u64 {
    let series = format!("rpc_registry_{name}{{registry=\"{registry:?}\"}} ");
    let text = rpc_core::metrics::render();
    let value = text.lines().find_map(|line| line.strip_prefix(&series));
    value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
}

/// Waits until this many more leases have been renewed.
pub async fn renewals(registry: &Arc<dyn Registry>, count: u64) {
    let target = metric(registry, "renewals_total") + count;
    eventually("renewals", async || metric(registry, "renewals_total") >= target).await;
}

pub fn running_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}
