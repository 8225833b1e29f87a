//! Which queues an event reaches.

use futures_util::future::join_all;
use rpc_amqp::{Binding, Broker, Exchange, Queue};
use rpc_core::ErrorKind::{Config, NoProvider};
use rpc_core::Outcome::NotRun;

use crate::support::{assert_error, pull_all, setup};

/// Publishes each key as its own body, and returns those that were unroutable.
async fn publish_keys(broker: &Broker, to: &Exchange, queues: &[&Queue], keys: &[&str]) -> Vec<String> {
    for queue in queues {
        broker.declare(queue).await.unwrap();
    }
    let publisher = broker.publisher(to).await.unwrap();
    let mut unroutable = Vec::new();
    for &key in keys {
        if let Err(error) = publisher.publish(key.to_owned()).key(key).await {
            assert_error(&error, NoProvider, NotRun, &format!("routing key {key:?}"));
            unroutable.push(key.to_owned());
        }
    }
    unroutable
}

async fn keys_in(broker: &Broker, queue: &Queue) -> Vec<String> {
    pull_all(broker, queue).await
}

#[tokio::test]
async fn a_topic_exchange_routes_by_pattern_and_the_rest_fails_or_takes_the_alternate() {
    let (_rabbit, broker) = setup().await;
    let strays = Exchange::fanout("strays");
    let nowhere = ["quick.orange.male.rabbit", "orange"];
    let routable = [
        "quick.orange.rabbit",
        "quick.orange.fox",
        "lazy.brown.fox",
        "lazy.orange.male.rabbit",
        "lazy.pink.rabbit",
    ];
    let keys = [&routable[..], &nowhere].concat();

    for (animals, has_alternate) in
        [(Exchange::topic("strict"), false), (Exchange::topic("lenient").alternate(&strays), true)]
    {
        let a = Queue::new("a").bind(&animals, "*.orange.*");
        let b = Queue::new("b").bind(&animals, "*.*.rabbit").bind(&animals, "lazy.#");
        let rest = strays.group("all");
        let failed = publish_keys(&broker, &animals, &[&a, &b, &rest], &keys).await;
        assert_eq!(keys_in(&broker, &a).await, ["quick.orange.rabbit", "quick.orange.fox"]);
        assert_eq!(
            keys_in(&broker, &b).await,
            ["quick.orange.rabbit", "lazy.brown.fox", "lazy.orange.male.rabbit", "lazy.pink.rabbit"]
        );
        let caught = keys_in(&broker, &rest).await;
        let (unmatched, none) = if has_alternate { (caught, failed) } else { (failed, caught) };
        assert_eq!((unmatched, none), (nowhere.map(String::from).into(), vec![]));
    }
}

#[tokio::test]
async fn a_hash_matches_zero_or_more_words() {
    let (_rabbit, broker) = setup().await;
    let files = Exchange::topic("files");
    let (images, all) = (Queue::new("images").bind(&files, "#.png"), files.group("audit"));
    publish_keys(&broker, &files, &[&images, &all], &["png", "a.b.png", "png.txt", ""]).await;
    assert_eq!(keys_in(&broker, &images).await, ["png", "a.b.png"]);
    assert_eq!(keys_in(&broker, &all).await, ["png", "a.b.png", "png.txt", ""]);
}

#[tokio::test]
async fn a_direct_exchange_routes_by_the_whole_key_and_feeds_other_exchanges() {
    let (_rabbit, broker) = setup().await;
    let logs = Exchange::direct("logs");
    let disk = Queue::new("disk").bind(&logs, "error").bind(&logs, "info");
    let pager = Exchange::fanout("alerts").bind(&logs, "error").group("pager");
    assert_eq!(
        publish_keys(&broker, &logs, &[&disk, &pager], &["info", "error", "error.x"]).await,
        ["error.x"]
    );
    assert_eq!(keys_in(&broker, &disk).await, ["info", "error"]);
    assert_eq!(keys_in(&broker, &pager).await, ["error"]);
}

#[tokio::test]
async fn a_built_in_exchange_is_used_as_it_is() {
    let (rabbit, broker) = setup().await;
    let built_in = Exchange::topic("amq.topic");
    let queue = Queue::new("mine").bind(&built_in, rabbit.namespace());
    publish_keys(&broker, &built_in, &[&queue], &[rabbit.namespace()]).await;
    assert_eq!(keys_in(&broker, &queue).await, [rabbit.namespace()]);
}

#[tokio::test]
async fn a_headers_exchange_matches_all_or_any() {
    let (_rabbit, broker) = setup().await;
    let reports = Exchange::headers("reports");
    let wanted = [("format", "pdf"), ("region", "eu")];
    let queues = [
        (Queue::new("all").bind(&reports, Binding::all(wanted)), vec![0]),
        (Queue::new("any").bind(&reports, Binding::any(wanted)), vec![0, 1]),
        (reports.group("audit"), vec![0, 1, 2]),
    ];
    for (queue, _) in &queues {
        broker.declare(queue).await.unwrap();
    }
    let publisher = broker.publisher(&reports).await.unwrap();
    for (number, (format, region)) in [("pdf", "eu"), ("pdf", "us"), ("csv", "us")].into_iter().enumerate() {
        publisher.publish(number).header("format", format).header("region", region).await.unwrap();
    }
    for (queue, expected) in &queues {
        assert_eq!(&pull_all::<usize>(&broker, queue).await, expected, "{}", queue.name());
    }
}

#[tokio::test]
async fn a_binding_that_the_broker_would_ignore_is_refused() {
    let (_rabbit, broker) = setup().await;
    let (fanout, headers) = (Exchange::fanout("f"), Exchange::headers("h"));
    for (queue, cause) in [
        (Queue::new("q").bind(&fanout, "only.this"), "does not filter"),
        (Queue::new("q").bind(&headers, "key"), "Binding::all"),
        (Queue::new("q").bind(&headers, Binding::all([("x-tenant", "a")])), "`x-`"),
        (Queue::new("q").bind(&headers, Binding::any([("to", "a"), ("to", "b")])), "twice"),
        (Exchange::direct("d").group("q"), "needs a routing key"),
        (Queue::new("q").quorum().max_priority(3), "cannot have priorities"),
    ] {
        assert_error(&broker.declare(&queue).await.unwrap_err(), Config, NotRun, cause);
    }
}

#[tokio::test]
async fn overlapping_publishes_each_learn_their_own_fate() {
    let (_rabbit, broker) = setup().await;
    let exchange = Exchange::direct("mixed");
    broker.declare(&Queue::new("kept").bind(&exchange, "bound")).await.unwrap();
    let publisher = broker.publisher(&exchange).await.unwrap();
    let is_bound = |number: u32| number.wrapping_mul(2_654_435_761) >> 30 != 0;
    let publishes = (0..3000).map(|number| {
        let event =
            publisher.publish(number).id("all the same").key(if is_bound(number) { "bound" } else { "" });
        async move {
            tokio::time::sleep(crate::support::ms((number / 30).into())).await;
            assert_eq!(event.await.is_ok(), is_bound(number), "event {number}");
        }
    });
    join_all(publishes).await;
}

#[tokio::test]
async fn a_priority_queue_delivers_urgent_events_first() {
    let (_rabbit, broker) = setup().await;
    let queue = Queue::new("jobs").max_priority(5);
    let publisher = broker.queue_publisher(&queue).await.unwrap();
    for priority in [1, 0, 5, 3] {
        publisher.publish(priority).priority(priority).await.unwrap();
    }
    assert_eq!(pull_all::<u8>(&broker, &queue).await, [5, 3, 1, 0]);
}
