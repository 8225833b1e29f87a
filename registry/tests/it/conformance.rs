//! One suite for every registry that providers write to. Each case has a namespace of its own.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rpc_core::registry::{Adjustment, Record};
use rpc_core::{ErrorKind, Registry};
use test_support::eventually;
use test_support::redis::{Cluster, Redis, Sentinel};

use crate::fixtures::*;

#[tokio::test]
async fn memory_conforms() {
    conforms("memory://conformance?").await;
}

#[tokio::test]
async fn local_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conforms(&format!("local://{}?renew=100ms", folder.path().display())).await;
}

#[tokio::test]
async fn redis_conforms() {
    let redis = Redis::start().await;
    conforms(&format!("{}/2?{LEASES}", redis.url())).await;
}

#[tokio::test]
async fn sentinel_conforms() {
    let servers = Sentinel::start().await;
    // A busy machine must not set off a failover.
    servers.sentinel.run(&["SENTINEL", "SET", "main", "down-after-milliseconds", "60000"]).await;
    conforms(&format!("{}?{LEASES}", servers.url())).await;
}

#[tokio::test]
async fn cluster_conforms() {
    let cluster = Cluster::start().await;
    for node in &cluster.nodes {
        node.run(&["CONFIG", "SET", "cluster-node-timeout", "60000"]).await;
    }
    conforms(&format!("{}?{LEASES}", cluster.url())).await;
}

/// Long enough that a busy machine makes no live lease lapse.
pub const LEASES: &str = "lease=4s&renew=1s&timeout=30s";

struct Place(String);

impl Place {
    async fn open(&self) -> Arc<dyn Registry> {
        open(&self.0).await
    }
}

/// Runs every case. `url` ends in its query.
pub async fn conforms(url: &str) {
    macro_rules! cases {
        ($($case:ident,)*) => {
            join_all([$($case(Place(format!("{url}&namespace={}", stringify!($case)))).boxed_local(),)*])
        };
    }
    let tasks = running_tasks();
    cases![
        a_record_arrives_whole,
        services_versions_and_namespaces_are_apart,
        deregistering_withdraws_and_registering_again_undoes_it,
        a_dropped_registration_goes_missing_and_is_not_withdrawn,
        a_record_without_an_instance_is_known_by_its_address,
        receivers_and_registrations_outlive_the_registry,
        watchers_of_one_service_share_a_look_up,
        adjustments_reach_every_record_of_one_instance,
        an_adjustment_outlasts_a_lapsed_lease,
        an_unknown_instance_cannot_be_adjusted,
        bad_records_are_refused_by_name,
        racing_changes_end_in_the_true_list,
    ]
    .await;
    // Alone, since it is heavy enough to hold up the others' renewals.
    a_large_service_is_listed_and_its_withdrawals_are_bounded(Place(format!("{url}&namespace=large"))).await;
    eventually("every background task to end", async || running_tasks() <= tasks).await;
}

async fn a_record_arrives_whole(place: Place) {
    let (provider, consumer) = (place.open().await, place.open().await);
    let mut sent = record("grüße.Hello", "1.0-rc.1", "a");
    (sent.address, sent.weight) = ("[::1]:7000".into(), u32::MAX);
    sent.tags.insert("zone \"a\"".into(), "{x}\n\u{0} 東京".into());
    let mut early = consumer.watch(&sent.service, &sent.version);
    shows(&mut early, &[]).await;
    let _registration = provider.register(vec![sent.clone()]).await.unwrap();

    assert_eq!(consumer.list(None).await.unwrap(), [sent.clone()]);
    assert_eq!(*shows(&mut early, &["a"]).await.records[0], sent);
    let mut late = place.open().await.watch(&sent.service, &sent.version);
    assert_eq!(*until(&mut late, "the first look-up", |_| true).await.records[0], sent);
    consumer.health().unwrap();
    assert_eq!(metric(&consumer, "up"), 1);
}

async fn services_versions_and_namespaces_are_apart(place: Place) {
    let (registry, elsewhere) = (place.open().await, open(&format!("{}-2", place.0)).await);
    let records = vec![record("Bye", "1.0", "a"), hello("b"), record("Hello", "2.0", "c")];
    let _here = registry.register(records.clone()).await.unwrap();
    let _there = provide(&elsewhere, "d").await;

    shows(&mut registry.watch("Hello", "1.0"), &["b"]).await;
    shows(&mut registry.watch("Hello", "2.0"), &["c"]).await;
    shows(&mut elsewhere.watch("Hello", "1.0"), &["d"]).await;
    shows(&mut registry.watch("{Hello}/..", "1:0"), &[]).await;
    assert_eq!(registry.list(None).await.unwrap(), records);
    assert_eq!(registry.list(Some("Hello")).await.unwrap(), records[1..]);
    assert_eq!(registry.list(Some("Hell")).await.unwrap(), []);
}

async fn deregistering_withdraws_and_registering_again_undoes_it(place: Place) {
    let (provider, consumer) = (place.open().await, place.open().await);
    let (leaving, _staying) = (provide(&provider, "a").await, provide(&provider, "b").await);
    let mut watch = consumer.watch("Hello", "1.0");
    let before = shows(&mut watch, &["a", "b"]).await;

    leaving.deregister().await.unwrap();
    assert_eq!(instances(&consumer.list(None).await.unwrap()), ["b"]);
    let after = until(&mut watch, "the withdrawal", |now| now.withdrawn.contains("a")).await;
    assert_eq!(after.records.len(), 1);
    assert!(Arc::ptr_eq(&after.records[0], &before.records[1]), "an unchanged record keeps its Arc");

    let _back = provide(&provider, "a").await;
    assert!(shows(&mut watch, &["a", "b"]).await.withdrawn.is_empty());
}

async fn a_dropped_registration_goes_missing_and_is_not_withdrawn(place: Place) {
    let (provider, consumer) = (place.open().await, place.open().await);
    let registration = provide(&provider, "a").await;
    let mut watch = consumer.watch("Hello", "1.0");
    shows(&mut watch, &["a"]).await;
    drop(registration);
    assert!(shows(&mut watch, &[]).await.withdrawn.is_empty());
    assert_eq!(consumer.list(None).await.unwrap(), []);
}

async fn a_record_without_an_instance_is_known_by_its_address(place: Place) {
    let registry = place.open().await;
    let at = |address| vec![Record::new("Hello", "1.0", address)];
    let (first, _second) = (registry.register(at("a:1")).await.unwrap(), registry.register(at("b:1")).await);
    let mut watch = registry.watch("Hello", "1.0");
    shows(&mut watch, &["", ""]).await;
    first.deregister().await.unwrap();
    let left = shows(&mut watch, &[""]).await;
    assert_eq!((left.records[0].address.as_str(), left.withdrawn.len()), ("b:1", 0));
    assert!(registry.adjust("b:1", Adjustment::Drain).await.is_err());
}

async fn receivers_and_registrations_outlive_the_registry(place: Place) {
    let mut watch = place.open().await.watch("Hello", "1.0");
    let kept = provide(&place.open().await, "kept").await;
    let dropped = provide(&place.open().await, "later").await;
    shows(&mut watch, &["kept", "later"]).await;
    // By the time the later lease lapses, the earlier one is there only if it was renewed.
    drop(dropped);
    shows(&mut watch, &["kept"]).await;
    kept.deregister().await.unwrap();
    until(&mut watch, "the withdrawal", |now| now.withdrawn.contains("kept")).await;
}

async fn watchers_of_one_service_share_a_look_up(place: Place) {
    let registry = place.open().await;
    let (first, second) = (registry.watch("Hello", "1.0"), registry.watch("Hello", "1.0"));
    assert!(first.same_channel(&second));
    drop((first, second));
    // A new watch may arrive at any point of the old one's ending.
    for round in 0..10 {
        let mut watch = registry.watch("Hello", "1.0");
        let instance = format!("n{round}");
        let registration = provide(&registry, &instance).await;
        shows(&mut watch, &[&instance]).await;
        registration.deregister().await.unwrap();
        drop(watch);
        for _ in 0..round {
            tokio::task::yield_now().await;
        }
    }
}

async fn adjustments_reach_every_record_of_one_instance(place: Place) {
    let (provider, operator) = (place.open().await, place.open().await);
    let _adjusted = provider.register(vec![record("Bye", "1.0", "a"), hello("a")]).await.unwrap();
    let _other = provide(&provider, "b").await;
    let mut watch = provider.watch("Hello", "1.0");
    for (change, state) in [
        (Adjustment::Drain, (true, 100)),
        (Adjustment::Weight(Some(u32::MAX)), (true, u32::MAX)),
        (Adjustment::Weight(Some(0)), (true, 0)),
        (Adjustment::Resume, (false, 0)),
        (Adjustment::Weight(None), (false, 100)),
    ] {
        operator.adjust("a", change).await.unwrap();
        let listed = operator.list(None).await.unwrap();
        let states: Vec<_> = listed.iter().map(|record| (record.drained, record.weight)).collect();
        assert_eq!(states, [state, state, (false, 100)], "after {change:?}");
        until(&mut watch, "the adjustment", |now| now.records.first().is_some_and(|a| **a == listed[1]))
            .await;
    }
}

async fn an_adjustment_outlasts_a_lapsed_lease(place: Place) {
    let registry = place.open().await;
    let registration = provide(&registry, "a").await;
    registry.adjust("a", Adjustment::Drain).await.unwrap();
    drop(registration);
    lists(&registry, &[]).await;
    let _restored = provide(&place.open().await, "a").await;
    assert!(registry.list(None).await.unwrap()[0].drained);
}

async fn an_unknown_instance_cannot_be_adjusted(place: Place) {
    let registry = place.open().await;
    let _other = provide(&registry, "b").await;
    for instance in ["a", "", "../a", "{a}"] {
        let error = registry.adjust(instance, Adjustment::Drain).await.unwrap_err();
        assert!(error.message().ends_with(&format!("has the instance id {instance:?}")), "{error}");
    }
    let _late = provide(&registry, "a").await;
    assert!(!registry.list(None).await.unwrap()[0].drained, "a refused change is not stored");
}

async fn bad_records_are_refused_by_name(place: Place) {
    let registry = place.open().await;
    let mut huge = hello("a");
    huge.tags.insert("note".into(), "x".repeat(20_000));
    for (bad, cause) in [
        (record("{Hello}", "1.0", "a"), "bad service name"),
        (record("Hello", "../1", "a"), "bad version"),
        (hello("a b"), "bad instance id"),
        (Record::new("Hello", "1.0", "host"), "the port is missing"),
        (hello("good"), "given twice"),
        (huge, "over the limit of 16384"),
    ] {
        let error = registry.register(vec![hello("good"), bad]).await.err().expect(cause);
        assert!(error.kind() == ErrorKind::Config && error.message().contains(cause), "{error:?}");
    }
    assert_eq!(registry.list(None).await.unwrap(), []);
}

async fn racing_changes_end_in_the_true_list(place: Place) {
    let (provider, place) = (&place.open().await, &place);
    let racers = (0..12).map(|number| async move {
        let registration = provide(provider, &format!("n{number:02}")).await;
        let watch = place.open().await.watch("Hello", "1.0");
        if number % 4 == 0 {
            return (watch, Some(registration));
        }
        registration.deregister().await.unwrap();
        (watch, None)
    });
    for (watch, _) in &mut join_all(racers).await {
        shows(watch, &["n00", "n04", "n08"]).await;
    }
}

async fn a_large_service_is_listed_and_its_withdrawals_are_bounded(place: Place) {
    let registry = place.open().await;
    let mut watch = registry.watch("Hello", "1.0");
    let records = many(1100);
    let registration = registry.register(records.clone()).await.unwrap();
    eventually("the whole list", async || registry.list(None).await.unwrap() == records).await;
    until(&mut watch, "every record", |now| now.records.len() == records.len()).await;
    registration.deregister().await.unwrap();
    let last =
        until(&mut watch, "the withdrawals", |now| now.records.is_empty() && now.withdrawn.len() >= 1024);
    assert_eq!(last.await.withdrawn.len(), 1024);
}
