//! `static://` and `dns://`.

use rpc_core::ErrorKind;
use rpc_core::registry::{Adjustment, Record};
use test_support::eventually;

use crate::fixtures::*;

#[tokio::test]
async fn a_static_list_serves_every_service() {
    serves_every_service("static://127.0.0.1:2, [::1]:1,127.0.0.1:2", &["127.0.0.1:2", "[::1]:1"]).await;
}

#[tokio::test]
async fn the_addresses_of_a_name_serve_every_service() {
    let found = tokio::net::lookup_host("localhost:7000").await.unwrap();
    let addresses: std::collections::BTreeSet<String> = found.map(|address| address.to_string()).collect();
    assert!(addresses.contains("127.0.0.1:7000"));
    let addresses: Vec<&str> = addresses.iter().map(String::as_str).collect();
    serves_every_service("dns://localhost:7000?refresh=50ms", &addresses).await;
}

async fn serves_every_service(url: &str, addresses: &[&str]) {
    let records = |service, version| -> Vec<Record> {
        addresses.iter().map(|address| Record::new(service, version, *address)).collect()
    };
    let registry = open(url).await;
    let registration = provide(&registry, "a").await;
    assert_eq!(registry.list(None).await.unwrap(), records("", ""));
    assert_eq!(registry.list(Some("Hello")).await.unwrap(), records("", ""));
    registration.deregister().await.unwrap();
    assert_eq!(registry.adjust("a", Adjustment::Drain).await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(registry.local_ip().await.unwrap(), None);
    registry.health().unwrap();

    let mut watch = registry.watch("Bye", "2.0");
    assert!(watch.same_channel(&registry.watch("Bye", "2.0")));
    drop(registry);
    let found = until(&mut watch, "the first look-up", |_| true).await;
    assert_eq!(
        found.records.iter().map(|record| Record::clone(record)).collect::<Vec<_>>(),
        records("Bye", "2.0")
    );
    assert!(!watch.has_changed().expect("the watch stays open"));
    drop(watch);
    eventually("every background task to end", async || running_tasks() == 0).await;
}
