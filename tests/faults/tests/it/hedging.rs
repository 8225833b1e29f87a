//! A second attempt beside a slow one.

use rpc_core::balance::RoundRobin;

use crate::support::*;

/// A slow node that is preferred, and a quick one.
async fn slow_and_quick() -> (Node, Node, WorkClient) {
    simulate_time();
    let registry = memory();
    let slow = Node::start(0, Provider::builder().registry(registry.clone()).tag("zone", "a")).await;
    *slow.worker.delay.lock() = ms(500);
    let work = proxy(through(&registry).options(CallOptions::new().prefer_tag("zone", "a")));
    (slow, Node::registered(1, &registry).await, work)
}

fn hedged() -> CallOptions {
    CallOptions::new().hedge_after(ms(50))
}

#[tokio::test]
async fn a_hedge_starts_after_its_delay_and_the_first_answer_wins() {
    let (_slow, _quick, work) = slow_and_quick().await;
    let (answer, info) = taking(50..=100, work.read().with_options(hedged()).with_info()).await;
    assert_eq!((answer.unwrap(), info.attempts), (1, 2));
}

#[tokio::test]
async fn only_an_idempotent_call_that_asks_for_it_and_may_retry_is_hedged() {
    let (_slow, quick, work) = slow_and_quick().await;
    work.read().await.unwrap();
    work.write().with_options(hedged()).await.unwrap();
    work.read().with_options(hedged().retries(0)).await.unwrap();
    assert_eq!(quick.worker.started(), 0);
}

#[tokio::test]
async fn a_hedge_that_fails_leaves_the_first_attempt_to_answer() {
    let (_slow, quick, work) = slow_and_quick().await;
    quick.worker.unavailable.store(true, std::sync::atomic::Ordering::SeqCst);
    assert_eq!(work.read().with_options(hedged()).await.unwrap(), 0);
    let result = work.read().with_options(hedged().timeout(ms(200))).await;
    assert_fails(result, ErrorKind::Timeout, Outcome::Unknown, "2 attempts");
}

#[tokio::test]
async fn hedges_draw_on_the_retry_budget() {
    let (slow, quick, _) = slow_and_quick().await;
    *quick.worker.delay.lock() = ms(500);
    let work = proxy(direct([slow.address(), quick.address()]).balancer(RoundRobin).options(hedged()));
    futures_util::future::try_join_all((0..1000).map(|_| work.read())).await.unwrap();
    assert_eq!(slow.worker.started() + quick.worker.started(), 1000 + 1000 / 5 + 10 * 10);
}
