//! Which node gets a call.

use std::sync::Arc;

use rpc_core::Registry;
use rpc_core::balance::{Balancer, Choice, ConsistentHash, LeastLoaded, RoundRobin};
use rpc_core::registry::Adjustment;

use crate::support::*;

async fn weighted(weights: &[u32]) -> (Arc<dyn Registry>, Vec<Node>) {
    simulate_time();
    let (registry, mut nodes) = (memory(), Vec::new());
    for (number, weight) in weights.iter().enumerate() {
        nodes.push(Node::start(number, Provider::builder().registry(registry.clone()).weight(*weight)).await);
    }
    (registry, nodes)
}

async fn adjust(registry: &Arc<dyn Registry>, node: &Node, change: Adjustment) {
    let records = registry.list(None).await.unwrap();
    let record = records.iter().find(|record| record.address == node.address().to_string()).unwrap();
    registry.adjust(record.instance.as_ref().unwrap(), change).await.unwrap();
    sleep(ms(10)).await;
}

/// The node of each of some keys.
async fn owners(work: &WorkClient) -> Vec<usize> {
    let mut owners = Vec::new();
    for key in 0..600 {
        owners.push(work.write().with_options(CallOptions::new().key(format!("user{key}"))).await.unwrap());
    }
    owners
}

#[tokio::test]
async fn by_default_calls_follow_the_weights_and_weight_zero_gets_none() {
    let (registry, _nodes) = weighted(&[100, 300, 0]).await;
    assert_near(shares(&proxy(through(&registry)), 1000).await, [250, 750, 0]);
}

#[tokio::test]
async fn round_robin_takes_exact_turns() {
    let (registry, _nodes) = weighted(&[100; 3]).await;
    let work = proxy(through(&registry).balancer(RoundRobin));
    for _ in 0..20 {
        assert_eq!(shares(&work, 3).await, [1; 3]);
    }
}

#[tokio::test]
async fn round_robin_spreads_uneven_weights_evenly_in_time() {
    let (registry, _nodes) = weighted(&[1, 3]).await;
    let work = proxy(through(&registry).balancer(RoundRobin));
    for _ in 0..10 {
        let [light, _] = shares(&work, 20).await;
        assert!((3..=7).contains(&light), "{light} of 20");
    }
}

#[tokio::test]
async fn least_loaded_avoids_a_slow_node_and_returns_when_it_recovers() {
    let (registry, nodes) = weighted(&[100; 3]).await;
    let work = proxy(through(&registry).balancer(LeastLoaded));
    nodes.iter().zip([2, 2, 200]).for_each(|(node, delay)| *node.worker.delay.lock() = ms(delay));
    let [.., slow] = shares::<3>(&work, 300).await;
    assert!(slow <= 5, "{slow} of 300");

    *nodes[2].worker.delay.lock() = ms(2);
    sleep(ms(12_000)).await;
    let [.., recovered] = shares::<3>(&work, 300).await;
    assert!(recovered > 5, "{recovered} of 300");
}

#[tokio::test]
async fn least_loaded_evens_out_the_calls_in_flight() {
    let (registry, nodes) = weighted(&[100; 2]).await;
    let work = proxy(through(&registry).balancer(LeastLoaded));
    nodes.iter().for_each(|node| _ = node.worker.held.send_replace(true));
    let _calls: Vec<_> = (0..100).map(|_| begin(&work)).collect();
    let running = || [0, 1].map(|node| nodes[node].worker.running());
    eventually("every call to start", async || running().iter().sum::<usize>() == 100).await;
    assert_eq!(running(), [50, 50]);
}

#[tokio::test]
async fn a_key_has_one_node_on_every_client_and_moves_only_when_that_node_leaves() {
    let (registry, mut nodes) = weighted(&[100; 3]).await;
    let work = proxy(through(&registry).balancer(ConsistentHash));
    let before = owners(&work).await;
    assert_eq!(owners(&proxy(through(&registry).balancer(ConsistentHash))).await, before);
    assert_near(shares(&work, 300).await, [100; 3]);

    nodes.pop().unwrap().provider.shutdown().await.unwrap();
    let after = owners(&work).await;
    assert!(before.contains(&2));
    assert!(before.iter().zip(&after).all(|(before, after)| before == after || *before == 2));
}

#[tokio::test]
async fn keys_follow_the_ratio_of_the_weights_whatever_their_scale() {
    let (registry, nodes) = weighted(&[1, 1, 2]).await;
    let work = proxy(through(&registry).balancer(ConsistentHash));
    let small = owners(&work).await;
    let counts = [0, 1, 2].map(|node| small.iter().filter(|owner| **owner == node).count());
    assert!(counts.iter().zip([150, 150, 300]).all(|(count, due)| count.abs_diff(due) < 90), "{counts:?}");

    for (node, weight) in nodes.iter().zip([65_536, 65_536, 131_072]) {
        adjust(&registry, node, Adjustment::Weight(Some(weight))).await;
    }
    assert_eq!(owners(&work).await, small);

    adjust(&registry, &nodes[0], Adjustment::Weight(Some(500_000))).await;
    assert!(small.iter().zip(owners(&work).await).all(|(before, after)| *before == after || after == 0));
}

#[tokio::test]
async fn a_users_balancer_decides_and_a_wrong_answer_from_it_costs_no_call() {
    struct Lightest;
    impl Balancer for Lightest {
        fn pick(&self, choice: &Choice<'_>) -> Option<usize> {
            choice.candidates().min_by_key(|node| choice.record(*node).weight)
        }
    }
    struct OutOfRange;
    impl Balancer for OutOfRange {
        fn pick(&self, _: &Choice<'_>) -> Option<usize> {
            Some(usize::MAX)
        }
    }
    let (registry, _nodes) = weighted(&[100, 50]).await;
    assert_eq!(shares(&proxy(through(&registry).balancer(Lightest)), 30).await, [0, 30]);
    assert_near(shares(&proxy(through(&registry).balancer(OutOfRange)), 300).await, [200, 100]);
}

#[tokio::test]
async fn a_new_node_warms_up_only_when_that_is_asked_for() {
    let (registry, _nodes) = weighted(&[100]).await;
    let (plain, gentle) = (proxy(through(&registry)), proxy(through(&registry).warm_up(ms(30_000))));
    tokio::try_join!(plain.write(), gentle.write()).unwrap();
    let _new = Node::registered(1, &registry).await;
    sleep(ms(10)).await;
    assert_near(shares(&gentle, 400).await, [380, 20]);
    assert_near(shares(&plain, 400).await, [200, 200]);
    sleep(ms(30_000)).await;
    assert_near(shares(&gentle, 400).await, [200, 200]);
}

#[tokio::test]
async fn a_required_tag_is_never_left_and_a_preferred_one_is_when_its_nodes_fail() {
    simulate_time();
    let registry = memory();
    let in_zone = |zone| Provider::builder().registry(registry.clone()).tag("zone", zone);
    let (near, _far) = (Node::start(0, in_zone("a")).await, Node::start(1, in_zone("b")).await);
    let work = proxy(through(&registry));
    let required = work.with_defaults(CallOptions::new().require_tag("zone", "a"));
    let preferred = work.with_defaults(CallOptions::new().prefer_tag("zone", "a"));
    assert_eq!((shares(&required, 30).await, shares(&preferred, 30).await), ([30, 0], [30, 0]));

    near.provider.shutdown().await.unwrap();
    assert_eq!(shares(&preferred, 30).await, [0, 30]);
    assert_fails(required.write().await, ErrorKind::NoProvider, Outcome::NotRun, "zone=a");
}

#[tokio::test]
async fn an_operator_can_drain_resume_and_reweigh_a_node_without_failing_its_calls() {
    let (registry, nodes) = weighted(&[100]).await;
    let work = proxy(through(&registry));
    let call = hold(&nodes[0].worker, &work).await;
    adjust(&registry, &nodes[0], Adjustment::Drain).await;
    assert_fails(work.write().await, ErrorKind::NoProvider, Outcome::NotRun, "drained");
    let _other = Node::registered(1, &registry).await;
    assert_eq!(shares(&work, 30).await, [0, 30]);
    nodes[0].worker.held.send_replace(false);
    assert_eq!(call.await.unwrap().unwrap(), 0);

    adjust(&registry, &nodes[0], Adjustment::Resume).await;
    adjust(&registry, &nodes[0], Adjustment::Weight(Some(900))).await;
    assert_near(shares(&work, 500).await, [450, 50]);
}
