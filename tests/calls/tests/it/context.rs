//! Deadlines, metadata and cancellation, on one hop and down a chain.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rpc_core::ErrorKind::{BadRequest, Timeout, TooLarge};
use rpc_core::Outcome::{NotRun, Unknown};
use rpc_core::middleware::{Next, Request, from_fn};
use rpc_core::{
    CallExt, CallOptions, Client, Context, Provider, Proxy, Result, async_trait, rpc_service, testing,
};

use crate::support::work::{Forwarder, How, Seen, Work, WorkClient, WorkServer, Worker};
use crate::support::{Rig, SHORT, WAYS, client, fails};

fn timeout(seconds: u64) -> CallOptions {
    CallOptions::new().timeout(Duration::from_secs(seconds))
}

/// The deadline that the handler saw, rounded up to 100 s.
fn allowed(seen: Result<Seen>) -> u64 {
    seen.unwrap().remaining.unwrap().as_secs().next_multiple_of(100)
}

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

#[tokio::test]
async fn a_timeout_comes_from_the_call_the_proxy_the_trait_and_then_the_client() {
    for way in WAYS {
        let rig = Rig::start(way, Provider::builder().service(Worker::default().server())).await;
        let work: WorkClient =
            client(&[rig.address]).timeout(Duration::from_secs(200)).build().unwrap().proxy();
        let patient = work.with_defaults(timeout(400));
        assert_eq!(allowed(work.look().await), 200);
        assert_eq!(allowed(work.look_timed().await), 300);
        assert_eq!(allowed(patient.look_timed().await), 400);
        assert_eq!(allowed(patient.look_timed().with_options(timeout(500)).await), 500);
    }
}

#[tokio::test]
async fn the_default_timeout_is_ten_seconds() {
    let rig = Rig::of(Worker::default().server()).await;
    let registry = rpc_registry::connect(&format!("static://{}", rig.address)).await.unwrap();
    let work: WorkClient = Client::builder().registry(registry).build().unwrap().proxy();
    let remaining = work.look().await.unwrap().remaining.unwrap();
    assert!((1..10).contains(&remaining.as_secs()), "{remaining:?}");
}

#[tokio::test]
async fn an_inherited_deadline_only_shortens_unless_the_call_is_detached() {
    let last = Rig::of(Worker::default().server()).await;
    let first = Rig::of(WorkServer::new(Forwarder(last.proxy()))).await;
    let work: WorkClient = first.proxy();
    assert_eq!(allowed(work.look_timed().with_options(timeout(100)).await), 100);
    assert_eq!(allowed(work.look_timed().with_options(timeout(900)).await), 300);

    let context = Context::new().with_timeout(Duration::from_secs(200)).with_timeout(Duration::MAX);
    assert_eq!(allowed(context.scope(work.look_timed()).await), 200);
    let spent = Context::new().with_timeout(Duration::ZERO);
    fails(spent.clone().scope(work.look()).await, Timeout, NotRun, "before the call began");
    assert_eq!(
        allowed(spent.scope(work.look_timed().with_options(CallOptions::new().detached())).await),
        300
    );
}

#[tokio::test]
async fn metadata_travels_both_ways() {
    for way in WAYS {
        let rig = Rig::start(way, Provider::builder().service(Worker::default().server())).await;
        let defaults = CallOptions::new().metadata("app", "client").metadata("tenant", "client");
        let work: WorkClient = client(&[rig.address]).options(defaults).build().unwrap().proxy();
        let work =
            work.with_defaults(CallOptions::new().metadata("tenant", "proxy").metadata("note", "proxy"));
        let (seen, info) =
            work.look().with_options(CallOptions::new().metadata("Note", "é\n")).with_info().await;
        assert_eq!(seen.unwrap().metadata, pairs([("app", "client"), ("tenant", "proxy"), ("note", "é\n")]));
        assert_eq!(info.metadata.get("served-by"), Some("Zoë"));
        assert_eq!(info.node, Some(rig.address.to_string()));
    }
}

#[tokio::test]
async fn only_marked_metadata_travels_on_and_credentials_never_do() {
    let tokens = || Provider::builder().token("web", "one").token("orders", "two");
    let last = tokens().service(Worker::default().server()).start().await.unwrap();
    let below = client(&[last.local_addr()]).token("two").build().unwrap().proxy();
    let first = tokens().service(WorkServer::new(Forwarder(below))).start().await.unwrap();
    let work: WorkClient = client(&[first.local_addr()]).token("one").build().unwrap().proxy();

    let options = CallOptions::new().metadata("hop", "1").propagated_metadata("tenant", "acme");
    let call = work.look().with_options(options).with_info();
    let (seen, info) = Context::new().with_metadata("request", "7").scope(call).await;
    let seen = seen.unwrap();
    assert_eq!(seen.metadata, pairs([("tenant", "acme"), ("request", "7")]));
    assert_eq!(seen.caller.as_deref(), Some("orders"));
    assert!(info.metadata.is_empty());
}

#[tokio::test]
async fn bad_metadata_fails_before_it_is_sent() {
    let worker = Worker::default();
    let rig = Rig::of(worker.server()).await;
    let work: WorkClient = rig.proxy();
    let look = |key: &str, size| work.look().with_options(CallOptions::new().metadata(key, "x".repeat(size)));
    fails(look("a b", 1).await, BadRequest, NotRun, r#""a b""#);
    fails(look("a", 16 * 1024).await, TooLarge, NotRun, "16384 bytes");
    assert_eq!(worker.runs(), 0);
    assert_eq!(look("a", 16 * 1024 - 1).await.unwrap().metadata["a"].len(), 16 * 1024 - 1);
}

#[tokio::test]
async fn a_call_keeps_its_id_across_retries() {
    let ids = Arc::new(Mutex::new(Vec::new()));
    let seen = ids.clone();
    let note = from_fn(move |request: Request, next: Next| {
        seen.lock().push(request.call_id().unwrap().to_string());
        next.run(request)
    });
    let rig = Rig::of(Worker::default().server().layer(note)).await;
    let work: WorkClient = rig.proxy();
    work.fail(How::Unavailable).await.unwrap_err();
    let next = work.look().await.unwrap().call_id;
    let first = ids.lock()[0].clone();
    assert_ne!(first, next);
    assert_eq!(*ids.lock(), [&*first, &first, &first, &next]);
}

#[rpc_service(version = "1.0")]
trait Spawner {
    /// Whether a spawned task sees the call by itself, and when it is given the context.
    async fn spawn(&self) -> Result<(bool, bool)>;
}

#[async_trait]
impl Spawner for () {
    async fn spawn(&self) -> Result<(bool, bool)> {
        let task = |key| async move {
            Context::current().set_reply_metadata(key, "set");
            Context::current().call_id().is_some()
        };
        let narrower = Context::current().with_timeout(Duration::from_secs(1)).with_metadata("a", "b");
        let (bare, given) = (tokio::spawn(task("bare")), tokio::spawn(narrower.scope(task("given"))));
        Ok((bare.await.unwrap(), given.await.unwrap()))
    }
}

#[tokio::test]
async fn a_spawned_task_belongs_to_the_call_only_when_given_its_context() {
    let (seen, info) = testing::proxy(SpawnerServer::new(())).spawn().with_info().await;
    assert_eq!(seen.unwrap(), (false, true));
    assert_eq!(info.metadata.iter().collect::<Vec<_>>(), [("given", "set")]);
    assert!(Context::current().call_id().is_none() && Context::current().deadline().is_none());
}

#[tokio::test]
async fn only_a_cancellable_handler_is_dropped_when_its_caller_leaves() {
    for way in WAYS {
        let worker = Worker::default();
        let rig = Rig::start(way, Provider::builder().service(worker.server())).await;
        let work: WorkClient = rig.proxy();
        worker.abandon(work.hold()).await;
        worker.abandon(work.hold_cancellable()).await;
        assert_eq!(worker.finished_of(1).await, 0);
        drop(work);
        worker.release();
        assert_eq!(worker.finished_of(2).await, 1);
    }
}

/// On a paused clock every poll is quick, so after its first call a method is polled where its calls are read.
#[tokio::test(start_paused = true)]
async fn a_quick_cancellable_handler_is_dropped_as_soon_as_its_caller_leaves() {
    let worker = Worker::default();
    let work = rpc_core::testing::proxy(worker.server()).with_defaults(timeout(3600));
    let start = tokio::time::Instant::now();
    for count in 1..=3 {
        worker.abandon(work.hold_cancellable()).await;
        assert_eq!(worker.finished_of(count).await, 0);
    }
    assert!(start.elapsed() < Duration::from_secs(60));
}

#[tokio::test]
async fn a_deadline_drops_a_cancellable_handler() {
    let worker = Worker::default();
    let rig = Rig::of(worker.server()).await;
    let work: WorkClient = rig.proxy();
    work.echo("connect").await.unwrap();
    fails(
        work.hold_cancellable().with_options(CallOptions::new().timeout(SHORT)).await,
        Timeout,
        Unknown,
        "",
    );
    assert_eq!(worker.finished_of(1).await, 0);
}

#[tokio::test]
async fn cancellation_runs_down_a_chain() {
    for way in WAYS {
        let worker = Worker::default();
        let last = Rig::start(way, Provider::builder().service(worker.server())).await;
        let first =
            Rig::start(way, Provider::builder().service(WorkServer::new(Forwarder(last.proxy())))).await;
        let work = first.proxy::<WorkClient>().with_defaults(timeout(900));
        worker.abandon(work.hold_cancellable()).await;
        let dropped = tokio::time::timeout(Duration::from_secs(30), worker.finished_of(1)).await;
        assert_eq!(dropped, Ok(0));
    }
}

#[tokio::test]
async fn a_oneway_call_returns_before_its_handler_ends_and_outlives_its_caller() {
    for way in WAYS {
        let worker = Worker::default();
        let rig = Rig::start(way, Provider::builder().service(worker.server())).await;
        rig.proxy::<WorkClient>().hold_oneway(1).await.unwrap();
        worker.has_started(1).await;
        let release = async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            worker.release();
        };
        tokio::join!(rig.provider.shutdown(), release).0.unwrap();
        assert_eq!(worker.finished_of(1).await, 1);
    }
}
