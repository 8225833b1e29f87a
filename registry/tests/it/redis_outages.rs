//! Redis goes away, comes back empty, or falls silent.

use std::net::Ipv4Addr;
use std::time::Duration;

use rpc_core::ErrorKind;
use rpc_core::registry::Adjustment;
use rpc_registry::{connect, connect_lazy};
use test_support::redis::Redis;
use test_support::{Relay, eventually, within};

use crate::fixtures::*;

#[tokio::test]
async fn after_an_empty_restart_providers_return_without_waiting_for_a_renewal() {
    let mut redis = Redis::start().await;
    let _registration = provide(&open_redis(&redis, SLOW).await, "a").await;
    let mut old = open_redis(&redis, SLOW).await.watch("Hello", "1.0");
    shows(&mut old, &["a"]).await;

    redis.restart().await;
    let registry = open_redis(&redis, SLOW).await;
    let first = until(&mut registry.watch("Hello", "1.0"), "the first look-up", |_| true).await;
    assert_eq!(first.records.len(), 1, "an empty first answer is held back");
    let _second = provide(&registry, "b").await;
    assert!(shows(&mut old, &["a", "b"]).await.withdrawn.is_empty());
}

#[tokio::test]
async fn after_a_flush_providers_return_without_waiting_for_a_renewal() {
    let redis = Redis::start().await;
    let _registration = provide(&open_redis(&redis, SLOW).await, "a").await;
    let registry = open_redis(&redis, SLOW).await;
    let mut watch = registry.watch("Hello", "1.0");
    shows(&mut watch, &["a"]).await;
    redis.flush().await;
    lists(&registry, &["a"]).await;
    let _second = provide(&registry, "b").await;
    assert!(shows(&mut watch, &["a", "b"]).await.withdrawn.is_empty());
}

#[tokio::test]
async fn a_drained_provider_stays_drained_through_renewals_and_a_restart() {
    let mut redis = Redis::start().await;
    let registry = open_redis(&redis, QUICK).await;
    let _registration = provide(&registry, "a").await;
    eventually("the drain", async || registry.adjust("a", Adjustment::Drain).await.is_ok()).await;
    renewals(&registry, 3).await;
    redis.restart().await;
    assert!(shows(&mut registry.watch("Hello", "1.0"), &["a"]).await.records[0].drained);
}

#[tokio::test]
async fn an_empty_first_look_up_waits_only_on_a_redis_that_just_started() {
    let redis = Redis::start().await;
    let young = open_redis(&redis, SLOW).await;
    let mut held = young.watch("Hello", "1.0");
    eventually("the snapshot", async || metric(&young, "snapshots_total") == 1).await;
    assert!(held.borrow().is_none());
    let _registration = provide(&young, "a").await;
    shows(&mut held, &["a"]).await;

    let uptime = async || redis.info("uptime_in_seconds").await.unwrap().parse::<u32>().unwrap();
    eventually("Redis to be older than a renewal", async || uptime().await >= 2).await;
    let old = open_redis(&redis, "lease=3s&timeout=30s&namespace=old").await;
    let answered = old.watch("Hello", "1.0");
    // The runtime has one thread, so the step that counts the snapshot also shows it, unless it is held.
    eventually("the snapshot", async || metric(&old, "snapshots_total") == 1).await;
    assert!(answered.borrow().is_some());
}

#[tokio::test]
async fn a_provider_replaced_during_a_long_outage_is_found() {
    let mut redis = Redis::start().await;
    let url = format!("{}?lease=300ms&timeout=1s", redis.url());
    let old = provide(&connect_lazy(&url).unwrap(), "old").await;
    let consumer = connect_lazy(&url).unwrap();
    let mut watch = consumer.watch("Hello", "1.0");
    shows(&mut watch, &["old"]).await;

    redis.stop();
    eventually("the outage to show", async || consumer.health().is_err()).await;
    assert_eq!(metric(&consumer, "up"), 0);
    watch.mark_unchanged();
    drop(old);
    let provider = connect_lazy(&url).unwrap();
    assert_eq!(provider.local_ip().await.unwrap(), Some(Ipv4Addr::LOCALHOST.into()));
    let _new = provide(&provider, "new").await;
    // This takes a timeout, which is several leases.
    assert!(consumer.list(None).await.unwrap_err().message().contains("refused"));
    assert!(!watch.has_changed().unwrap(), "the last list stays");

    redis.restart().await;
    shows(&mut watch, &["new"]).await;
    eventually("health to return", async || consumer.health().is_ok()).await;
}

#[tokio::test]
async fn a_lazy_registry_publishes_as_soon_as_redis_appears() {
    let mut redis = Redis::start().await;
    redis.stop();
    let url = format!("{}?{SLOW}", redis.url());
    let error = connect(&url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Registry);
    assert!(error.message().starts_with(&format!("registry {}: Connection refused", redis.url())), "{error}");

    let registry = connect_lazy(&url).unwrap();
    assert!(registry.health().is_err());
    let (_kept, ended) = (provide(&registry, "a").await, provide(&registry, "b").await);
    ended.deregister().await.unwrap_err();
    let mut watch = registry.watch("Hello", "1.0");
    redis.restart().await;
    shows(&mut watch, &["a"]).await;
    assert_eq!(registry.local_ip().await.unwrap(), Some(Ipv4Addr::LOCALHOST.into()));
}

#[tokio::test]
async fn deregistering_does_not_wait_for_a_stopped_redis() {
    let mut redis = Redis::start().await;
    let registration = provide(&open_redis(&redis, "timeout=1h").await, "a").await;
    redis.stop();
    let error = within("deregistration", registration.deregister()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Registry);
}

#[tokio::test]
async fn a_paused_redis_fails_each_request_after_a_timeout_and_leases_return_with_it() {
    let redis = Redis::start().await;
    let url = format!("{}?lease=600ms&timeout=500ms", redis.url());
    let registry = connect_lazy(&url).unwrap();
    let (_kept, ended) = (provide(&registry, "a").await, provide(&registry, "b").await);
    lists(&registry, &["a", "b"]).await;
    redis.pause();
    let (deregistered, connected, listed) =
        within("requests", async { tokio::join!(ended.deregister(), connect(&url), registry.list(None)) })
            .await;
    for error in [deregistered.unwrap_err(), connected.unwrap_err(), listed.unwrap_err()] {
        assert!(error.message().ends_with("no answer within 500ms"), "{error}");
    }
    redis.resume();
    lists(&registry, &["a"]).await;
}

#[tokio::test]
async fn leases_survive_and_changes_arrive_when_connections_fall_silent() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.address()).await;
    let url = format!("redis://{}?lease=30s&renew=200ms&timeout=500ms", relay.address());
    let _relayed = provide(&connect_lazy(&url).unwrap(), "a").await;
    let idle = connect_lazy(&format!("{url}&namespace=idle")).unwrap();
    let mut watch = connect_lazy(&url).unwrap().watch("Hello", "1.0");
    shows(&mut watch, &["a"]).await;
    eventually("the idle registry to connect", async || idle.health().is_ok()).await;

    relay.silence_open();
    let _direct = provide(&open_redis(&redis, SLOW).await, "b").await;
    shows(&mut watch, &["a", "b"]).await;
    let deadline = async || redis.query::<u64>(&["ZSCORE", &format!("{HELLO}:leases"), "a"]).await;
    let before = deadline().await;
    eventually("a renewal", async || deadline().await > before).await;
    eventually("the idle registry to reconnect", async || metric(&idle, "connections_total") > 1).await;
}

#[tokio::test]
async fn changes_made_while_the_first_snapshot_is_in_flight_are_kept() {
    let redis = Redis::start().await;
    let direct = open_redis(&redis, SLOW).await;
    let leaving = provide(&direct, "a").await;
    let _crowd = direct.register(many(50)).await.unwrap();
    let relay = Relay::start(redis.address()).await;
    let consumer = open(&format!("redis://{}?{SLOW}", relay.address())).await;

    let held_at = relay.bytes_from_server() + 1000;
    relay.hold_replies_after(1000);
    let mut watch = consumer.watch("Hello", "1.0");
    eventually("part of the snapshot", async || relay.bytes_from_server() == held_at).await;
    let _arriving = provide(&direct, "b").await;
    leaving.deregister().await.unwrap();
    assert!(watch.borrow().is_none());
    relay.heal();

    let last = until(&mut watch, "the withdrawal", |now| now.withdrawn.contains("a")).await;
    let seen: Vec<_> = last.records.iter().map(|record| (**record).clone()).collect();
    assert_eq!(seen, direct.list(None).await.unwrap());
    assert_eq!(metric(&consumer, "snapshots_total"), 1);
}

#[tokio::test]
async fn a_snapshot_may_outlast_the_timeout_while_it_keeps_arriving() {
    let redis = Redis::start().await;
    let _crowd = open_redis(&redis, SLOW).await.register(many(100)).await.unwrap();
    let relay = Relay::start(redis.address()).await;
    let consumer = connect_lazy(&format!("redis://{}?timeout=2s", relay.address())).unwrap();
    eventually("the connection", async || consumer.health().is_ok()).await;
    let connections = relay.connections();

    relay.hold_replies_after(500);
    let mut watch = consumer.watch("Hello", "1.0");
    for _ in 0..25 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        relay.hold_replies_after(100);
    }
    relay.heal();
    until(&mut watch, "the snapshot", |now| now.records.len() == 100).await;
    assert_eq!(relay.connections(), connections);
}
