//! Dead, silent and failing nodes: ejection, readmission and the retry budget.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;

use rpc_core::balance::{ConsistentHash, LeastLoaded, RoundRobin, WeightedRandom};
use test_support::free_port;

use crate::support::*;

fn closed_port() -> SocketAddr {
    ([127, 0, 0, 1], free_port()).into()
}

/// Two nodes that take turns and have each had a call. The first is behind the relay.
async fn pair() -> ([Node; 2], Relay, WorkClient) {
    simulate_time();
    let ((first, relay), second) = (Node::behind_relay(0).await, Node::start(1, Provider::builder()).await);
    let work = proxy(direct([relay.address(), second.address()]).balancer(RoundRobin));
    assert_eq!(shares(&work, 2).await, [1, 1]);
    ([first, second], relay, work)
}

#[tokio::test]
async fn with_one_of_two_nodes_refusing_connections_every_call_succeeds_under_each_balancer() {
    simulate_time();
    let node = Node::plain().await;
    let both = || direct([closed_port(), node.address()]);
    for builder in [
        both().balancer(WeightedRandom),
        both().balancer(RoundRobin),
        both().balancer(LeastLoaded),
        both().balancer(ConsistentHash),
    ] {
        let work = proxy(builder);
        let call = |key: u32| work.write().with_options(CallOptions::new().key(key.to_le_bytes()));
        futures_util::future::try_join_all((0..1000).map(call)).await.unwrap();
    }
    assert_eq!(node.worker.started(), 4000);
}

#[tokio::test]
async fn failed_connects_cost_no_attempt() {
    simulate_time();
    let node = Node::plain().await;
    let addresses: Vec<_> = (0..12).map(|_| closed_port()).chain([node.address()]).collect();
    for _ in 0..10 {
        taking(0..=500, proxy(direct(addresses.clone())).write()).await.unwrap();
    }
}

#[tokio::test]
async fn a_call_has_three_attempts_and_zero_retries_means_one() {
    simulate_time();
    let node = Node::plain().await;
    node.worker.unavailable.store(true, SeqCst);
    assert_fails(node.proxy().write().await, ErrorKind::Unavailable, Outcome::NotRun, "after 3 attempts");
    assert_eq!(node.worker.started(), 3);
    node.proxy().write().with_options(once()).await.unwrap_err();
    assert_eq!(node.worker.started(), 4);
}

#[tokio::test]
async fn a_connect_is_given_a_second() {
    simulate_time();
    let (_node, relay) = Node::behind_relay(0).await;
    relay.silence();
    let result = taking(1000..=1100, proxy(direct([relay.address()]).retries(0)).write()).await;
    assert_fails(result, ErrorKind::Connect, Outcome::NotRun, "no answer within 1s");
}

#[tokio::test]
async fn when_a_node_goes_silent_its_calls_end_by_their_deadline_and_new_ones_go_elsewhere_within_two_seconds()
 {
    for bytes_of_the_reply in [0, 5] {
        let ([first, _second], relay, work) = pair().await;
        relay.hold_replies_after(bytes_of_the_reply);
        let start = Instant::now();
        let calls = [begin(&work), begin(&work)];
        sleep(ms(2000)).await;
        assert_eq!(taking(0..=500, shares(&work, 20)).await, [0, 20]);

        let lost =
            futures_util::future::join_all(calls).await.into_iter().map(Result::unwrap).find(Result::is_err);
        assert_fails(lost.unwrap(), ErrorKind::Timeout, Outcome::Unknown, "no answer within 10s");
        assert!(start.elapsed() < ms(10_100));
        assert_eq!(first.worker.started(), 2);
        tokio::time::resume();
    }
}

#[tokio::test]
async fn an_idempotent_call_on_a_silent_connection_is_tried_elsewhere() {
    let (_nodes, relay, work) = pair().await;
    relay.silence();
    let answers = taking(1000..=2100, async { tokio::try_join!(work.read(), work.read()) }).await;
    assert_eq!(answers.unwrap(), (1, 1));
}

#[tokio::test]
async fn a_silent_connection_is_closed_ten_seconds_after_its_ping() {
    simulate_time();
    let (_node, relay) = Node::behind_relay(0).await;
    let work = proxy(direct([relay.address()]).timeout(ms(60_000)));
    work.write().await.unwrap();
    relay.silence();
    let result = taking(10_000..=11_100, work.write()).await;
    assert_fails(result, ErrorKind::ConnectionLost, Outcome::Unknown, "stopped answering");
}

#[tokio::test]
async fn a_short_silence_costs_no_call_and_the_node_comes_back() {
    let (_nodes, relay, work) = pair().await;
    relay.silence();
    let calls = [begin(&work), begin(&work)];
    sleep(ms(4000)).await;
    relay.heal();
    assert!(futures_util::future::try_join_all(calls).await.unwrap().iter().all(Result::is_ok));
    sleep(ms(500)).await;
    assert_eq!(shares(&work, 20).await, [10, 10]);
}

#[tokio::test]
async fn a_connection_that_a_firewall_forgot_is_replaced() {
    simulate_time();
    let (_node, relay) = Node::behind_relay(0).await;
    let work = proxy(direct([relay.address()]));
    work.write().await.unwrap();
    relay.silence_open();
    sleep(ms(2000)).await;
    taking(0..=100, work.write()).await.unwrap();
}

#[tokio::test]
async fn a_slow_handler_does_not_make_its_connection_silent() {
    let ([first, second], relay, work) = pair().await;
    *first.worker.delay.lock() = ms(9000);
    let (one, other) = tokio::try_join!(work.read(), work.read()).unwrap();
    assert_eq!((one + other, second.worker.started(), relay.connections()), (1, 2, 1));
}

#[tokio::test]
async fn five_failures_in_a_row_eject_a_node_until_a_probe_a_second_later() {
    let ([first, _second], _relay, work) = pair().await;
    first.worker.unavailable.store(true, SeqCst);
    assert_eq!(shares(&work, 50).await, [0, 50]);
    assert_eq!(first.worker.started(), 1 + 5);
    first.worker.unavailable.store(false, SeqCst);
    sleep(ms(1100)).await;
    assert_eq!(shares(&work, 20).await, [10, 10]);
}

#[tokio::test]
async fn a_node_with_no_room_for_a_probe_is_still_readmitted() {
    simulate_time();
    let full = Node::start(0, Provider::builder().max_connections(1)).await;
    let other = Node::start(1, Provider::builder()).await;
    let work = proxy(direct([full.address(), other.address()]).balancer(RoundRobin));
    full.worker.unavailable.store(true, SeqCst);
    assert_eq!(shares(&work, 20).await, [0, 20]);
    full.worker.unavailable.store(false, SeqCst);
    sleep(ms(1100)).await;
    assert_eq!(shares(&work, 20).await, [10, 10]);
}

#[tokio::test]
async fn application_errors_eject_no_node() {
    let (_nodes, _relay, work) = pair().await;
    for _ in 0..40 {
        assert_fails(work.reject().await, ErrorKind::Application, Outcome::Ran, "out of stock");
    }
    assert_eq!(shares(&work, 20).await, [10, 10]);
}

#[tokio::test]
async fn a_failed_connect_ejects_at_once_and_probes_double_from_one_second_to_thirty() {
    let (_nodes, relay, work) = pair().await;
    relay.refuse();
    sleep(ms(20)).await;
    assert_eq!(shares(&work, 10).await, [0, 10]);
    assert_eq!(relay.connections(), 2);
    for seconds in [1, 2, 4, 8, 16, 30] {
        let before = relay.connections();
        let probe = eventually("a probe", async || relay.connections() > before);
        taking(seconds * 1000 - 100..=seconds * 1000 + 100, probe).await;
    }
}

#[tokio::test]
async fn a_failed_connect_ejects_even_when_its_call_has_left() {
    simulate_time();
    let ((_silent, relay), other) = (Node::behind_relay(0).await, Node::start(1, Provider::builder()).await);
    relay.silence();
    let work = proxy(direct([relay.address(), other.address()]).balancer(RoundRobin).timeout(ms(200)));
    tokio::try_join!(work.write(), work.write()).unwrap_err();
    sleep(ms(1100)).await;
    assert_eq!(shares(&work, 20).await, [0, 20]);
}

#[tokio::test]
async fn after_every_node_was_unreachable_calls_work_at_once_and_load_evens_out() {
    simulate_time();
    let (first, second) = (Node::behind_relay(0).await, Node::behind_relay(1).await);
    let relays = [&first.1, &second.1];
    let work = proxy(direct(relays.map(Relay::address)).balancer(RoundRobin));
    relays.iter().for_each(|relay| relay.refuse());
    for _ in 0..5 {
        assert_fails(work.write().await, ErrorKind::Connect, Outcome::NotRun, "cannot connect");
        sleep(ms(1000)).await;
    }
    relays.iter().for_each(|relay| relay.heal());
    taking(0..=100, work.write()).await.unwrap();
    eventually("load to even out", async || shares(&work, 20).await == [10, 10]).await;
}

#[tokio::test]
async fn retries_are_held_to_a_fifth_of_the_calls_and_ten_a_second() {
    simulate_time();
    let node = Node::plain().await;
    let work = node.proxy();
    node.worker.unavailable.store(true, SeqCst);
    futures_util::future::join_all((0..2000).map(|_| work.write())).await;
    assert_eq!(node.worker.started(), 2000 + 2000 / 5 + 10 * 10);
}

#[tokio::test]
async fn a_lost_connection_is_retried_whatever_the_budget() {
    let ([first, _second], relay, work) = pair().await;
    first.worker.held.send_replace(true);
    let cut = async {
        eventually("half of the calls to start", async || first.worker.running() == 1000).await;
        relay.refuse();
    };
    let (answers, ()) = tokio::join!(futures_util::future::try_join_all((0..2000).map(|_| work.read())), cut);
    assert_eq!(answers.unwrap(), [1; 2000]);
}

#[tokio::test]
async fn a_node_that_goes_in_and_out_of_use_does_not_flood_the_log() {
    simulate_time();
    let (log, node) = (Log::capture(), Node::plain().await);
    let work = node.proxy().with_defaults(once());
    for call in 1..=120 {
        node.worker.unavailable.store(call % 6 != 0, SeqCst);
        assert_eq!(work.write().await.is_ok(), call % 6 == 0);
    }
    assert_eq!(log.text().matches("avoiding a node").count(), 1);
}

#[tokio::test]
async fn going_back_to_a_node_waits_as_the_backoff_says() {
    simulate_time();
    let node = Node::plain().await;
    let work = node.proxy();
    work.write().await.unwrap();
    node.worker.unavailable.store(true, std::sync::atomic::Ordering::SeqCst);
    let (fixed, doubling) =
        (rpc_core::Backoff::fixed(ms(400)), rpc_core::Backoff::exponential(ms(500), ms(5000)));
    // Two waits. Jitter adds up to as much again to each of 500 ms and 1 s.
    for (backoff, millis) in [(fixed, 800..=1100), (doubling, 1500..=3300)] {
        let (result, info) =
            taking(millis, work.write().with_options(CallOptions::new().backoff(backoff)).with_info()).await;
        assert_eq!((result.unwrap_err().kind(), info.attempts), (ErrorKind::Unavailable, 3));
    }
}
