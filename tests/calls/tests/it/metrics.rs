//! Metrics on both sides. They belong to the whole process, so each test serves a version of its own.

use rpc_core::metrics::render;
use serde_json::json;
use test_support::eventually;

use crate::support::work::{How, Work, WorkClient, Worker};
use crate::support::{Rig, client, curl};

async fn start(version: &str) -> (Worker, Rig, WorkClient) {
    let worker = Worker::default();
    let rig = Rig::of(worker.server().version(version)).await;
    let work = client(&[rig.address]).build().unwrap().proxy_version(version);
    (worker, rig, work)
}

/// The sum of the series with this name and these label values.
fn value(text: &str, name: &str, labels: &[&str]) -> u64 {
    let series = text.lines().filter(|line| line.starts_with(&format!("rpc_{name}{{")));
    let series = series.filter(|line| labels.iter().all(|label| line.contains(&format!("=\"{label}\""))));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn both_sides_count_calls_errors_latency_and_retries() {
    let (_, rig, work) = start("counted").await;
    work.echo("").await.unwrap();
    work.echo("").await.unwrap();
    work.order(9).await.unwrap_err();
    work.fail(How::Panic).await.unwrap_err();
    work.fail(How::Unavailable).await.unwrap_err();

    let page = curl::get(rig.address, "/inner/metrics").await;
    assert!(page.header("content-type").unwrap().starts_with("text/plain; version=0.0.4"));
    for text in [page.body, render()] {
        for (side, refusals) in [("client", 1), ("provider", 3)] {
            let of = |name, labels: &[&str]| {
                value(&text, &format!("{side}_{name}"), &[&["Work", "counted"], labels].concat())
            };
            assert_eq!([of("calls_total", &["echo"]), of("call_seconds_count", &["echo"])], [2, 2]);
            assert_eq!([of("errors_total", &["echo"]), of("in_flight", &[])], [0, 0]);
            assert_eq!(of("errors_total", &["order", "application", "ran"]), 1);
            assert_eq!(of("errors_total", &["fail", "panic", "ran"]), 1);
            assert_eq!(of("errors_total", &["fail", "unavailable", "not_run"]), refusals);
        }
        assert_eq!(value(&text, "client_retries_total", &["counted", "retry"]), 2);
    }
}

#[tokio::test]
async fn a_call_is_in_flight_on_each_side_until_it_ends_there() {
    let (worker, _rig, work) = start("flying").await;
    let flying =
        || ["client_in_flight", "provider_in_flight"].map(|name| value(&render(), name, &["flying"]));
    tokio::select! {
        result = work.hold() => panic!("{result:?}"),
        () = async { worker.has_started(1).await; assert_eq!(flying(), [1, 1]) } => {}
    }
    assert_eq!(flying(), [0, 1]);
    assert_eq!(value(&render(), "client_errors_total", &["flying", "cancelled", "unknown"]), 1);
    worker.release();
    eventually("the handler to end", async || flying() == [0, 0]).await;
}

#[tokio::test]
async fn a_caller_cannot_invent_labels() {
    let rig = Rig::of(Worker::default().server()).await;
    let unrouted = || value(&render(), "provider_errors_total", &["(other)"]);
    let before = unrouted();
    curl::call(rig.address, "Work.invented", json!([])).await;
    curl::call(rig.address, "invented.echo", json!([])).await;
    let other: WorkClient = client(&[rig.address]).build().unwrap().proxy_version("invented");
    other.echo("").await.unwrap_err();
    assert!(unrouted() >= before + 3);
    assert!(!render().lines().any(|line| line.starts_with("rpc_provider") && line.contains("invented")));
}

#[tokio::test]
async fn a_process_that_only_consumes_reports_its_registry() {
    let redis = test_support::redis::Redis::start().await;
    let _registry = rpc_registry::connect(&redis.url()).await.unwrap();
    let port = format!(":{}", redis.address().port());
    let up = |state| {
        render()
            .lines()
            .any(|line| line.starts_with("rpc_registry_up") && line.contains(&port) && line.ends_with(state))
    };
    eventually("the registry to be up", async || up(" 1")).await;
}
