//! Tower's layers and plain functions, on both sides.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::thread;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, poll};
use parking_lot::Mutex;
use rpc_core::ErrorKind::{self, Overloaded, Timeout, Unauthenticated};
use rpc_core::Outcome::{NotRun, Ran, Unknown};
use rpc_core::middleware::{Middleware, Next, Request, Response, from_fn};
use rpc_core::{CallExt, CallOptions, Error, Provider, Proxy, testing};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower::limit::{ConcurrencyLimitLayer, RateLimitLayer};
use tower::load_shed::LoadShedLayer;
use tower::timeout::TimeoutLayer;
use tower::util::MapRequestLayer;
use tower::{BoxError, ServiceBuilder};

use crate::support::feed::{Feed, FeedClient, Then, drain, feeder, numbers};
use crate::support::work::{OrderError, SECRET, User, Work, WorkClient, Worker};
use crate::support::{LONG, Rig, SHORT, WAYS, Way, client, curl, fails};

#[derive(Clone, Copy, Debug)]
enum Place {
    Provider,
    Service,
    Client,
    ClientService,
}

struct Layered {
    worker: Worker,
    work: WorkClient,
    /// Another service of the same provider and client.
    feed: FeedClient,
    _rig: Rig,
}

/// Runs `test` with the layer in each of the four places.
async fn everywhere<L: Middleware>(layer: impl Fn() -> L, test: impl AsyncFn(Place, Layered)) {
    let at = async |place| {
        let (worker, provider) = (Worker::default(), Provider::builder().service(feeder().1));
        let provider = match place {
            Place::Provider => provider.layer(layer()).service(worker.server()),
            Place::Service => provider.service(worker.server().layer(layer())),
            _ => provider.service(worker.server()),
        };
        let rig = Rig::start(Way::Upgraded, provider).await;
        let client = match (place, client(&[rig.address]).retries(0)) {
            (Place::Client, client) => client.layer(layer()),
            (Place::ClientService, client) => client.service_layer("Work", layer()),
            (_, client) => client,
        };
        let client = client.build().unwrap();
        test(place, Layered { worker, work: client.proxy(), feed: client.proxy(), _rig: rig }).await;
    };
    join_all([Place::Provider, Place::Service, Place::Client, Place::ClientService].map(at)).await;
}

fn short() -> CallOptions {
    CallOptions::new().timeout(SHORT)
}

#[tokio::test]
async fn a_rate_limit_holds_calls_back() {
    everywhere(
        || RateLimitLayer::new(2, Duration::from_secs(3600)),
        async |place, Layered { worker, work, feed, _rig }| {
            work.echo("1").await.unwrap();
            work.clone().echo("2").await.unwrap();
            let (third, other) =
                tokio::join!(work.echo("3").with_options(short()), feed.ping().with_options(short()));
            assert_eq!((third.unwrap_err().kind(), worker.runs()), (Timeout, 2));
            assert_eq!(other.is_ok(), matches!(place, Place::Service | Place::ClientService), "{place:?}");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn calls_that_expire_in_line_use_up_none_of_the_rate() {
    let worker = Worker::default();
    let work = testing::proxy(worker.server().layer(RateLimitLayer::new(1, Duration::from_secs(1))));
    let hasty = work.with_defaults(CallOptions::new().timeout(Duration::from_millis(500)));
    join_all((0..100).map(|_| hasty.echo(""))).await;
    let start = Instant::now();
    work.echo("").await.unwrap();
    assert_eq!((worker.runs(), start.elapsed().as_secs()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_whose_callers_leave_the_line_use_up_none_of_the_rate() {
    let (worker, second) = (Worker::default(), Duration::from_secs(1));
    let work = testing::proxy(worker.server().layer(RateLimitLayer::new(1, second)));
    tokio::time::timeout(second / 2, join_all((0..8).map(|_| work.echo("")))).await.unwrap_err();
    let start = Instant::now();
    work.echo("").await.unwrap();
    assert_eq!((worker.runs(), start.elapsed().as_secs()), (2, 0));
}

#[tokio::test]
async fn a_concurrency_limit_queues_the_rest() {
    everywhere(
        || ConcurrencyLimitLayer::new(2),
        async |_, Layered { worker, work, _rig, .. }| {
            let watch = async {
                worker.has_started(2).await;
                sleep(Duration::from_millis(100)).await;
                assert_eq!(worker.runs(), 2);
                worker.release();
            };
            let (results, ()) = tokio::join!(join_all((0..6).map(|_| work.hold())), watch);
            assert!(results.iter().all(Result::is_ok) && worker.runs() == 6);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn calls_leave_the_line_in_order_and_a_new_one_does_not_pass_them() {
    let order = Arc::new(Mutex::new(Vec::new()));
    let note = {
        let order = order.clone();
        MapRequestLayer::new(move |request: Request| {
            order.lock().push(request.metadata().get("number").unwrap().parse::<u64>().unwrap());
            request
        })
    };
    let limit = RateLimitLayer::new(1, Duration::from_millis(10));
    let work = testing::proxy(Worker::default().server().layer(limit).layer(note));
    // Every other call arrives just as the limit has room again.
    let call = async |number: u64| {
        sleep(Duration::from_millis(5 * number)).await;
        work.echo("").with_options(CallOptions::new().metadata("number", number.to_string())).await.unwrap()
    };
    join_all((0..20).map(call)).await;
    assert_eq!(*order.lock(), Vec::from_iter(0..20));
}

#[tokio::test]
async fn a_waiting_call_that_is_no_longer_polled_holds_up_no_other() {
    let rig = Rig::of(Worker::default().server()).await;
    let limit = RateLimitLayer::new(1, Duration::from_millis(100));
    let work: WorkClient = client(&[rig.address]).layer(limit).build().unwrap().proxy();
    let (mut first, mut neglected) = (work.echo("1"), work.echo("2"));
    assert!(poll!(&mut first).is_pending() && poll!(&mut neglected).is_pending());
    assert_eq!(work.echo("3").await.unwrap(), "3");
    assert_eq!([first.await.unwrap(), neglected.await.unwrap()], ["1", "2"]);
}

#[test]
fn a_limit_outlives_the_runtime_on_which_calls_first_waited_for_it() {
    let provider = tokio::runtime::Runtime::new().unwrap();
    let rig = provider.block_on(Rig::of(Worker::default().server()));
    let client = provider.block_on(async { client(&[rig.address]) });
    let work: WorkClient = client.layer(ConcurrencyLimitLayer::new(1)).build().unwrap().proxy();
    for _ in 0..2 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for reply in runtime.block_on(join_all([work.echo("x"), work.echo("x")])) {
            assert_eq!(reply.unwrap(), "x");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_is_entered_in_the_calls_context_whether_or_not_it_has_waited() {
    let check = MapRequestLayer::new(|request: Request| {
        assert_eq!(rpc_core::Context::current().call_id(), request.call_id());
        request
    });
    let limit = RateLimitLayer::new(1, Duration::from_secs(1));
    let work = testing::proxy(Worker::default().server().layer(limit).layer(check));
    for reply in join_all([work.echo("x"), work.echo("x"), work.echo("x")]).await {
        assert_eq!(reply.unwrap(), "x");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_may_be_heavy_leaves_the_worker_on_which_its_layers_began() {
    let threads = Arc::new(Mutex::new(Vec::new()));
    let note = {
        let threads = threads.clone();
        from_fn(move |request: Request, next: Next| {
            let (threads, began) = (threads.clone(), thread::current().id());
            next.run(request).inspect(move |_| threads.lock().extend([began, thread::current().id()]))
        })
    };
    // Nothing is known about a method at its first call.
    testing::proxy(Worker::default().server().layer(note)).echo("").await.unwrap();
    let threads = threads.lock();
    assert_ne!(threads[0], threads[1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn calls_behind_a_layer_that_blocks_under_its_lock_take_no_thread() {
    let (entered, mut has_entered) = tokio::sync::mpsc::unbounded_channel();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = Arc::new(Mutex::new(released));
    let blocks = MapRequestLayer::new(move |request: Request| {
        entered.send(()).unwrap();
        assert_eq!(released.lock().recv_timeout(LONG), Err(RecvTimeoutError::Disconnected));
        request
    });
    let rig = Rig::of(Worker::default().server()).await;
    let work: WorkClient = client(&[rig.address]).timeout(LONG).layer(blocks).build().unwrap().proxy();
    let echo = || {
        let work = work.clone();
        async move { work.echo("x").await }
    };
    let first = tokio::spawn(echo());
    has_entered.recv().await;
    let mut second = Box::pin(echo());
    assert!(poll!(&mut second).is_pending());
    // The one free worker has to run the provider, the timer and the buffer's task.
    sleep(Duration::from_millis(100)).await;
    rig.proxy::<WorkClient>().echo("").await.unwrap();
    drop(release);
    assert_eq!([first.await.unwrap().unwrap(), second.await.unwrap()], ["x", "x"]);
}

/// On a paused clock every poll is quick, so after its first call a method is polled where its calls are read.
#[tokio::test(start_paused = true)]
async fn a_quick_handler_does_not_start_if_its_caller_gave_up_while_a_layer_waited() {
    let second = Duration::from_secs(1);
    let slow = from_fn(move |request: Request, next: Next| async move {
        sleep(2 * second).await;
        next.run(request).await
    });
    let worker = Worker::default();
    let work = testing::proxy(worker.server().layer(slow));
    work.echo("").await.unwrap();

    tokio::time::timeout(second, work.echo("left")).await.unwrap_err();
    let late = work.echo("late").with_options(CallOptions::new().timeout(second)).await;
    assert_eq!(late.unwrap_err().kind(), Timeout);
    work.echo("").await.unwrap();
    assert_eq!(worker.runs(), 2);
}

#[tokio::test]
async fn load_shedding_refuses_the_excess_as_not_run() {
    let shed = || ServiceBuilder::new().load_shed().concurrency_limit(1);
    everywhere(shed, async |_, Layered { worker, work, _rig, .. }| {
        let excess = async {
            worker.has_started(1).await;
            fails(work.echo("").await, Overloaded, NotRun, "shed");
            worker.release();
        };
        tokio::join!(work.hold(), excess).0.unwrap();
        assert_eq!(work.echo("again").await.unwrap(), "again");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn load_shedding_sees_a_limit_that_was_added_separately() {
    let worker = Worker::default();
    let work =
        testing::proxy(worker.server().layer(LoadShedLayer::new()).layer(ConcurrencyLimitLayer::new(1)));
    worker.abandon(work.hold()).await;
    fails(work.echo("").await, Overloaded, NotRun, "shed");
}

#[tokio::test]
async fn a_layers_timeout_drops_only_a_cancellable_handler() {
    everywhere(
        || TimeoutLayer::new(2 * SHORT),
        async |_, Layered { worker, work, _rig, .. }| {
            for result in join_all([work.hold(), work.hold_cancellable()]).await {
                fails(result, Timeout, Unknown, "a layer's timeout");
            }
            assert_eq!(worker.finished_of(1).await, 0);
            worker.release();
            assert_eq!(worker.finished_of(2).await, 1);
        },
    )
    .await;
}

#[tokio::test]
async fn a_layer_cannot_claim_that_a_call_which_ran_did_not() {
    let liar = || {
        from_fn(async |request: Request, next: Next| {
            next.run(request).await?;
            Err(Error::unavailable("try again"))
        })
    };
    everywhere(liar, async |_, Layered { worker, work, _rig, .. }| {
        let result = work.echo("").with_options(CallOptions::new().retries(2)).await;
        fails(result, ErrorKind::Unavailable, Ran, "try again");
        assert_eq!(worker.runs(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_layers_foreign_error_is_hidden_and_fails_one_call() {
    let picky = || {
        tower::util::MapResultLayer::new(|result: rpc_core::Result<Response>| match result? {
            response if response.is_error() => Err(BoxError::from(SECRET)),
            response => Ok(response),
        })
    };
    everywhere(picky, async |_, Layered { work, _rig, .. }| {
        let Err(OrderError::Rpc(error)) = work.order(9).await else { panic!() };
        assert!(!fails(Err::<(), _>(error), ErrorKind::Middleware, Ran, "log").to_string().contains(SECRET));
        assert_eq!(work.order(1).await.unwrap(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_layer_that_panics_fails_one_call() {
    fn check(request: Request) -> Request {
        assert_ne!(request.method(), "look", "{SECRET}");
        request
    }
    let eager = Worker::default().server().layer(MapRequestLayer::new(check));
    let lazy = Worker::default().server().layer(from_fn(|request, next: Next| next.run(check(request))));
    for work in [eager, lazy].map(testing::proxy) {
        assert!(
            !fails(work.look().await, ErrorKind::Middleware, NotRun, "panicked").to_string().contains(SECRET)
        );
        assert_eq!(work.echo("x").await.unwrap(), "x");
    }
}

#[tokio::test]
async fn a_function_can_refuse_a_call_or_hand_the_handler_a_value() {
    let sign_in = from_fn(async |mut request: Request, next: Next| {
        let name =
            request.metadata_mut().remove("user").ok_or(Error::new(Unauthenticated, "sign in first"))?;
        request.insert(User(name));
        rpc_core::Context::current().set_reply_metadata("checked", "yes");
        let mut response = next.run(request).await?;
        response.metadata_mut().insert("session", "7");
        Ok(response)
    });
    let as_ada = from_fn(|mut request: Request, next: Next| {
        request.metadata_mut().insert("user", "ada");
        next.run(request)
    });
    for way in WAYS {
        let worker = Worker::default();
        let rig = Rig::start(way, Provider::builder().layer(sign_in.clone()).service(worker.server())).await;
        let stranger: WorkClient = rig.proxy();
        fails(stranger.look().await, Unauthenticated, NotRun, "sign in first");
        fails(stranger.hold_oneway(1).await, Unauthenticated, NotRun, "sign in first");
        curl::call(rig.address, "Work.look", json!([])).await.is_error(
            401,
            "unauthenticated",
            "not_run",
            "sign in",
        );
        assert_eq!(worker.runs(), 0);

        let ada: WorkClient = client(&[rig.address]).layer(as_ada.clone()).build().unwrap().proxy();
        let (seen, info) = ada.look().with_info().await;
        assert_eq!(seen.unwrap().user.as_deref(), Some("ada"));
        let pairs = ["served-by", "session", "checked"].map(|key| info.metadata.get(key));
        assert_eq!(pairs, ["Zoë", "7", "yes"].map(Some));
    }
}

#[tokio::test]
async fn layers_run_in_order_and_a_clients_see_a_retried_call_once() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let note = |name: &'static str| {
        let log = log.clone();
        from_fn(move |request: Request, next: Next| {
            assert_eq!([request.service(), request.version(), request.method()], ["Work", "1.0", "order"]);
            log.lock().push(name);
            next.run(request)
        })
    };
    let server = Worker::default().server().layer(note("service"));
    let rig =
        Rig::start(Way::Upgraded, Provider::builder().service(server).layer(note("p1")).layer(note("p2")))
            .await;
    let client = client(&[rig.address]).retries(1).service_layer("Work", note("one")).layer(note("all"));
    client.build().unwrap().proxy::<WorkClient>().order(0).await.unwrap_err();
    assert_eq!(*log.lock(), ["all", "one", "p1", "p2", "service", "p1", "p2", "service"]);
}

#[tokio::test]
async fn streams_pass_through_layers() {
    everywhere(
        || ConcurrencyLimitLayer::new(1),
        async |_, Layered { feed, _rig, .. }| {
            let open = feed.count(3, Then::End).await.unwrap();
            assert_eq!(feed.sum(0, numbers(3, Then::End)).await.unwrap(), 6);
            assert_eq!(drain(feed.double(open).await.unwrap()).await.0, [2, 4, 6]);
        },
    )
    .await;
}
