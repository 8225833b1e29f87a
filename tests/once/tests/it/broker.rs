//! Calls, one-way calls and events through RabbitMQ.

use std::time::Duration;

use rpc_amqp::{Broker, Event, Exchange, Queue, Subscription};
use rpc_core::ErrorKind::{ConnectionLost, Unsupported};
use rpc_core::Outcome::{NotRun, Unknown};
use rpc_core::{CallExt, Client, Provider, ResultExt};
use test_support::rabbitmq::{self, Rabbit};
use test_support::{Relay, eventually};

use crate::database::{Database, KINDS, Kind, Pool, THREE_CONFLICTS};
use crate::desk::{Clerk, Desk, DeskClient, DeskServer, LONG, Script, failure, key, start};

async fn connect(url: &str) -> Broker {
    Broker::builder(url).timeout(LONG).retry_delays([Duration::from_millis(20)]).connect().await.unwrap()
}

async fn desk(url: &str) -> DeskClient {
    Client::builder().transport(connect(url).await).timeout(LONG).build().unwrap().proxy()
}

/// A provider, with the relay that can cut it off from the broker.
async fn serve(rabbit: &Rabbit, server: DeskServer) -> (Provider, Relay) {
    let relay = Relay::start(rabbit.address()).await;
    let broker = connect(&rabbit.url_via(relay.address())).await;
    (Provider::builder().transport(broker).service(server).start().await.unwrap(), relay)
}

async fn has(database: &Database, effects_and_answers: (i64, i64)) {
    eventually("the commits", async || database.effects_and_answers().await == effects_and_answers).await;
}

#[tokio::test]
async fn with_a_sql_store_a_key_works_and_a_call_outlives_its_provider_and_its_connection() {
    let (rabbit, database) = (rabbitmq::shared().await, Database::new(Kind::Postgres).await);
    let (_doomed, to_provider) = serve(&rabbit, database.server().await).await;
    let to_client = Relay::start(rabbit.address()).await;
    let desk = desk(&rabbit.url_via(to_client.address())).await;
    for _ in 0..2 {
        assert_eq!(desk.act(Script::Succeed).with_options(key("k")).await.unwrap(), 1);
    }

    let call = start(&desk, Script::Hold);
    database.clerk.has_run(2).await;
    let _heir = serve(&rabbit, database.server().await).await;
    to_provider.refuse();
    to_client.cut();
    database.clerk.gate.cancel();
    assert_eq!((call.await.unwrap().unwrap(), database.clerk.runs()), (2, 2));
}

#[tokio::test]
async fn in_memory_a_call_works_and_a_key_or_a_repeat_is_refused() {
    let (rabbit, clerk) = (rabbitmq::shared().await, Clerk::default());
    let (_doomed, relay) = serve(&rabbit, clerk.server()).await;
    let desk = desk(&rabbit.url()).await;
    assert_eq!(desk.act(Script::Succeed).await.unwrap(), 1);
    assert_eq!(failure(desk.act(Script::Succeed).with_options(key("k")).await), (Unsupported, NotRun, true));

    let call = start(&desk, Script::Hold);
    desk.note(Script::Hold).await.unwrap();
    clerk.has_run(3).await;
    let _heir = serve(&rabbit, clerk.server()).await;
    relay.refuse();
    assert_eq!(failure(call.await.unwrap()), (ConnectionLost, Unknown, true));
    let dead = connect(&rabbit.url()).await.service_dead_letters("Desk", "1.0").unwrap();
    eventually("the dead letter", async || dead.count().await.unwrap() == 1).await;
    assert_eq!(clerk.runs(), 3);
}

#[tokio::test]
async fn a_one_way_call_takes_effect_once_and_its_failures_store_nothing() {
    let (rabbit, database) = (rabbitmq::shared().await, Database::new(Kind::Sqlite).await);
    let (_doomed, relay) = serve(&rabbit, database.server().await).await;
    let desk = desk(&rabbit.url()).await;
    desk.note(Script::BreakAtFirst).await.unwrap();
    has(&database, (1, 1)).await;

    // It commits after the broker has lost its provider, so it is delivered again.
    desk.note(Script::Hold).await.unwrap();
    database.clerk.has_run(3).await;
    relay.refuse();
    database.clerk.gate.cancel();
    has(&database, (2, 2)).await;
    let _heir = serve(&rabbit, database.server().await).await;

    desk.note(Script::Decline).await.unwrap();
    let dead = connect(&rabbit.url()).await.service_dead_letters("Desk", "1.0").unwrap();
    eventually("the dead letter", async || dead.count().await.unwrap() == 1).await;
    assert!(dead.list(1).await.unwrap()[0].cause.contains("declined in run 5"));
    dead.replay_all().await.unwrap();
    database.clerk.has_run(6).await;
    assert_eq!(database.effects_and_answers().await, (2, 2));
}

async fn subscribe(broker: &Broker, queue: &Queue, database: &Database) -> Subscription {
    let clerk = database.clerk.clone();
    let handler = move |event: Event<Script>| {
        let clerk = clerk.clone();
        async move { clerk.work(event.body).await.map(drop) }
    };
    broker.subscribe(&queue.clone().deduplicate(&database.dedup().await), handler).await.unwrap()
}

#[tokio::test]
async fn an_event_takes_effect_once_in_each_queue_and_its_failures_store_nothing() {
    let rabbit = rabbitmq::shared().await;
    for kind in KINDS {
        let (database, broker) = (Database::new(kind).await, connect(&rabbit.url()).await);
        let orders = Exchange::fanout(format!("orders-{kind:?}"));
        let (books, audit) = (orders.group("books").prefetch(1), orders.group("audit").prefetch(1));
        let relay = Relay::start(rabbit.address()).await;
        let _doomed = subscribe(&connect(&rabbit.url_via(relay.address())).await, &books, &database).await;
        let publisher = broker.publisher(&orders).await.unwrap();
        publisher.publish(Script::PanicAtFirst).id("a").await.unwrap();
        has(&database, (1, 1)).await;

        // The window that other stores leave open: the effect is made, and the broker never hears of it.
        publisher.publish(Script::Hold).id("b").await.unwrap();
        database.clerk.has_run(3).await;
        relay.silence();
        database.clerk.gate.cancel();
        has(&database, (2, 2)).await;
        relay.refuse();

        let _members =
            (subscribe(&broker, &books, &database).await, subscribe(&broker, &audit, &database).await);
        for id in ["b", "c"] {
            publisher.publish(Script::Succeed).id(id).await.unwrap();
        }
        has(&database, (5, 5)).await;
        let mut keys = database.clerk.keys.lock().clone();
        keys.sort();
        assert_eq!(keys, ["a", "a", "b", "b", "c", "c"]);
        if let Pool::Postgres { pool, .. } = &database.pool {
            let queue = format!("{}:orders-Postgres.books", rabbit.namespace());
            let find = sqlx::query_scalar::<_, bool>("SELECT rpc_once_find('', $1, 'a') IS NOT NULL");
            assert!(find.bind(format!("queue 1:/:{}:{queue}", queue.len())).fetch_one(pool).await.unwrap());
        }
    }
}

#[tokio::test]
async fn an_event_that_loses_a_conflict_runs_again_at_no_cost_to_its_retries() {
    let rabbit = rabbitmq::shared().await;
    let broker = connect(&rabbit.url()).await;
    for (name, hides_its_error) in [("hiding", true), ("open", false)] {
        let database = Database::new(Kind::Postgres).await;
        database.run(THREE_CONFLICTS).await;
        let queue = Queue::new(name).retry_delays([]).deduplicate(&database.dedup().await);
        let handler = move |_: Event<()>| async move {
            let mut tx = rpc_sql::transaction::<sqlx::Postgres>()?;
            let written = sqlx::query("SELECT write_or_lose()").execute(&mut *tx).await;
            _ = if hides_its_error { written.internal()? } else { written? };
            anyhow::Ok(())
        };
        let _member = broker.subscribe(&queue, handler).await.unwrap();
        broker.queue_publisher(&queue).await.unwrap().publish(()).await.unwrap();
        has(&database, (1, 1)).await;
        assert_eq!(database.count("SELECT sum(effect) FROM effects").await, 4);
    }
}

#[tokio::test]
async fn a_pulled_event_that_loses_a_conflict_has_failed() {
    let (rabbit, database) = (rabbitmq::shared().await, Database::new(Kind::Postgres).await);
    database.run(THREE_CONFLICTS).await;
    let broker = connect(&rabbit.url()).await;
    let queue = Queue::new("books").retry_delays([]).deduplicate(&database.dedup().await);
    let puller = broker.puller::<()>(&queue).await.unwrap();
    broker.queue_publisher(&queue).await.unwrap().publish(()).await.unwrap();
    assert!(puller.pull(|_| Kind::Postgres.in_transaction("SELECT write_or_lose()")).await.unwrap());
    let dead = broker.dead_letters("books").unwrap().list(1).await.unwrap();
    assert!(dead[0].cause.contains("lost to another"), "{}", dead[0].cause);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn events_take_the_databases_one_lock_in_queue_order() {
    let (rabbit, database) = (rabbitmq::shared().await, Database::new(Kind::Sqlite).await);
    let (broker, queue) = (connect(&rabbit.url()).await, Queue::new("books"));
    let publisher = broker.queue_publisher(&queue).await.unwrap();
    let ids = Vec::from_iter((0..40).map(|id| id.to_string()));
    for id in &ids {
        publisher.publish(Script::Succeed).id(id).await.unwrap();
    }
    let _member = subscribe(&broker, &queue, &database).await;
    has(&database, (40, 40)).await;
    assert_eq!(*database.clerk.keys.lock(), ids);
}
