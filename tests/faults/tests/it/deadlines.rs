//! Deadlines and cancellation, down a chain of services.

use rpc_core::Context;

use crate::raw::{JSON, http, json_call};
use crate::support::*;

/// Three nodes, each of which calls the next.
async fn chain() -> [Node; 3] {
    simulate_time();
    let last = Node::plain().await;
    let middle = Node::serving(Worker::before(last.proxy()), Provider::builder()).await;
    [Node::serving(Worker::before(middle.proxy()), Provider::builder()).await, middle, last]
}

#[tokio::test]
async fn the_time_left_passes_down_a_chain() {
    let [first, middle, _last] = chain().await;
    *middle.worker.delay.lock() = ms(1000);
    let left = first.proxy().remaining().with_options(CallOptions::new().timeout(ms(3000))).await;
    assert!((ms(1900)..=ms(2000)).contains(&left.clone().unwrap().unwrap()), "{left:?}");
}

#[tokio::test]
async fn a_call_is_not_passed_on_after_its_deadline() {
    let [first, middle, last] = chain().await;
    *middle.worker.delay.lock() = ms(11_000);
    let result = taking(10_000..=10_050, first.proxy().write()).await;
    assert_fails(result, ErrorKind::Timeout, Outcome::Unknown, "no answer within 10s");
    assert_eq!(middle.worker.running(), 1, "an unmarked handler runs to its end");
    sleep(ms(2000)).await;
    assert_eq!((middle.worker.running(), last.worker.started()), (0, 0));
}

#[tokio::test]
async fn a_caller_that_leaves_cancels_the_whole_chain() {
    let nodes = chain().await;
    let (work, last) = (nodes[0].proxy(), &nodes[2].worker);
    last.held.send_replace(true);
    tokio::select! {
        ended = work.search() => panic!("{ended:?}"),
        () = eventually("the last handler to start", async || last.running() == 1) => {}
    }
    taking(0..=100, eventually("the last handler to be dropped", async || last.running() == 0)).await;
}

#[tokio::test]
async fn a_cancellable_handler_is_dropped_at_the_deadline_even_if_no_word_gets_through() {
    simulate_time();
    let (node, relay) = Node::behind_relay(0).await;
    let work = proxy(direct([relay.address()]).timeout(ms(700)));
    node.worker.held.send_replace(true);
    let silence = async {
        eventually("the handler to start", async || node.worker.running() == 1).await;
        relay.silence();
    };
    tokio::join!(work.search(), silence).0.unwrap_err();
    taking(0..=100, eventually("the handler to be dropped", async || node.worker.running() == 0)).await;
}

#[tokio::test]
async fn work_whose_deadline_has_passed_is_not_started() {
    simulate_time();
    let node = Node::plain().await;
    let result = Context::new().with_timeout(ms(0)).scope(node.proxy().write()).await;
    assert_fails(result, ErrorKind::Timeout, Outcome::NotRun, "deadline");
    let headers = format!("{JSON}rpc-timeout-ms: 0\r\n");
    let (status, body) = http(node.address(), "POST /inner", &headers, &json_call("write", "[]")).await;
    assert!(status == 504 && body.contains("not_run"), "{status} {body}");
    assert_eq!(node.worker.started(), 0);
}

#[tokio::test]
async fn the_deadline_covers_connecting() {
    simulate_time();
    let (_node, relay) = Node::behind_relay(0).await;
    relay.silence();
    let result = taking(300..=350, proxy(direct([relay.address()]).timeout(ms(300))).write()).await;
    assert_fails(result, ErrorKind::Timeout, Outcome::NotRun, "300ms");
}

#[tokio::test]
async fn an_open_stream_has_no_deadline() {
    simulate_time();
    let node = Node::plain().await;
    let mut ticks = node.proxy().ticks().await.unwrap();
    for _ in 0..12 {
        ticks.next().await.unwrap().unwrap();
    }
}
