//! What is particular to `memory://`.

use std::time::Duration;

use rpc_core::registry::Adjustment;

use crate::fixtures::*;

#[tokio::test]
async fn each_name_is_a_store_of_its_own() {
    let _registration = provide(&open("memory://one").await, "a").await;
    assert_eq!(open("memory://one?namespace=default").await.list(None).await.unwrap(), [hello("a")]);
    assert_eq!(open("memory://two").await.list(None).await.unwrap(), []);
}

#[tokio::test]
async fn dropping_a_replaced_registration_leaves_the_new_record() {
    let registry = open("memory://replaced").await;
    let (old, _new) = (provide(&registry, "a").await, provide(&registry, "a").await);
    drop(old);
    assert_eq!(registry.list(None).await.unwrap(), [hello("a")]);
}

#[tokio::test(start_paused = true)]
async fn an_adjustment_is_forgotten_a_day_after_its_provider() {
    let registry = open("memory://forgotten").await;
    let (gone, _staying) = (provide(&registry, "a").await, provide(&registry, "b").await);
    registry.adjust("a", Adjustment::Drain).await.unwrap();
    registry.adjust("b", Adjustment::Drain).await.unwrap();
    drop(gone);
    tokio::time::advance(Duration::from_secs(25 * 3600)).await;
    let _back = provide(&registry, "a").await;
    let drained: Vec<bool> = registry.list(None).await.unwrap().iter().map(|record| record.drained).collect();
    assert_eq!(drained, [false, true]);
}
