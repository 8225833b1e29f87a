//! The order in which messages are queued, and in which their handlers start.

use std::sync::{Arc, Barrier};

use futures_util::future::try_join_all;
use rpc_amqp::{Event, Queue};

use crate::desk::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn events_are_queued_as_they_are_first_polled_and_start_in_that_order() {
    let (_rabbit, broker) = setup().await;
    let queue = Queue::new("q");
    let publisher = broker.queue_publisher(&queue).await.unwrap();
    // On a task, where tokio's budget applies. A large event takes another path, and must keep its place too.
    let padding = |number: u32| " ".repeat(if number % 100 == 43 { 300_000 + number as usize } else { 0 });
    let publishes = (0..300).map(move |number| publisher.publish((number, padding(number))).into_future());
    tokio::spawn(try_join_all(publishes)).await.unwrap().unwrap();

    let started = Probe::default();
    let noting = started.clone();
    let note = move |event: Event<(u32, String)>| {
        noting.note(event.body.0);
        async {
            tokio::task::yield_now().await;
            OK
        }
    };
    let _subscription = broker.subscribe(&queue, note).await.unwrap();
    assert_eq!(started.reach(300).await, Vec::from_iter(0..300));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_event_that_takes_long_to_decode_keeps_its_place() {
    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(from = "u32")]
    struct Slow(u32);

    impl From<u32> for Slow {
        fn from(number: u32) -> Self {
            if number == 3 {
                // The runtime's timers go on meanwhile.
                tokio::task::block_in_place(|| std::thread::sleep(ms(500)));
            }
            Self(number)
        }
    }

    let (_rabbit, broker) = setup().await;
    let queue = Queue::new("q");
    let publisher = broker.queue_publisher(&queue).await.unwrap();
    try_join_all((0..20u32).map(|number| publisher.publish(number).into_future())).await.unwrap();
    let started = Probe::default();
    let noting = started.clone();
    let note = move |event: Event<Slow>| {
        noting.note(event.body.0);
        async { OK }
    };
    let _subscription = broker.subscribe(&queue, note).await.unwrap();
    assert_eq!(started.reach(20).await, Vec::from_iter(0..20));
}

#[tokio::test]
async fn events_that_are_sent_again_after_a_lost_connection_keep_their_order() {
    let rabbit = test_support::rabbitmq::shared().await;
    let ((relay, broker), queue) = (relayed(&rabbit).await, Queue::new("q"));
    let publisher = broker.queue_publisher(&queue).await.unwrap();
    publisher.publish(0).await.unwrap();
    relay.silence_open();
    let publishes = try_join_all((1..50u32).map(|number| publisher.publish(number).into_future()));
    let cut = async {
        tokio::time::sleep(ms(50)).await;
        relay.cut();
    };
    tokio::join!(publishes, cut).0.unwrap();
    assert_eq!(pull_all::<u32>(&broker, &queue).await, Vec::from_iter(0..50));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_way_calls_are_queued_as_they_are_first_polled_and_start_in_that_order() {
    let rig = Rig::amqp().await;
    let (desk, orders) = (rig.desk(), Vec::from_iter((0..300).map(|number| number.to_string())));
    // These are the client's first calls, and on a task, where tokio's budget applies.
    let sent = orders.clone();
    let posts = async move { try_join_all(sent.into_iter().map(|order| desk.post(order))).await };
    tokio::spawn(posts).await.unwrap().unwrap();
    let _provider = rig.serve().await;
    assert_eq!(rig.probe.reach(300).await, orders);
}

#[tokio::test]
async fn one_way_calls_keep_their_order_while_more_are_arriving() {
    let rig = Rig::amqp().await;
    let (desk, _provider) = (rig.desk(), rig.serve().await);
    let orders = Vec::from_iter((0..600).map(|number| number.to_string()));
    for batch in orders.chunks(20) {
        try_join_all(batch.iter().map(|order| desk.post(order.clone()))).await.unwrap();
    }
    assert_eq!(rig.probe.reach(600).await, orders);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn handlers_that_block_before_their_first_await_still_run_side_by_side() {
    let (_rabbit, broker) = setup().await;
    let queue = Queue::new("q");
    let publisher = broker.queue_publisher(&queue).await.unwrap();
    try_join_all((0..10u32).map(|number| publisher.publish(number).into_future())).await.unwrap();
    let (done, pair) = (Probe::default(), Arc::new(Barrier::new(2)));
    let noting = done.clone();
    let meet_another = move |event: Event<u32>| {
        pair.wait();
        noting.note(event.body);
        async { OK }
    };
    let _subscription = broker.subscribe(&queue, meet_another).await.unwrap();
    assert_eq!(done.reach(10).await.len(), 10);
}
