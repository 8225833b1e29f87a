//! When a call runs again, and when it must not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rpc_core::ErrorKind::{BadRequest, ConnectionLost, Overloaded, Timeout, Unavailable};
use rpc_core::Outcome::{NotRun, Ran, Unknown};
use rpc_core::middleware::{Next, Request, from_fn};
use rpc_core::{CallExt, CallOptions, Error, Provider, Proxy, Result, rpc_service};
use test_support::Relay;

use crate::support::work::{Forwarder, How, Work, WorkClient, WorkServer, Worker};
use crate::support::{Rig, SHORT, WAYS, Way, client, fails, proxy};

/// Two providers that share one count of runs, each behind a relay.
struct Pair {
    worker: Worker,
    relays: Vec<Relay>,
    _rigs: Vec<Rig>,
}

impl Pair {
    async fn start(way: Way) -> Self {
        let (worker, mut relays, mut rigs) = (Worker::default(), Vec::new(), Vec::new());
        for _ in 0..2 {
            let rig = Rig::start(way, Provider::builder().service(worker.server())).await;
            relays.push(Relay::start(rig.address).await);
            rigs.push(rig);
        }
        Self { worker, relays, _rigs: rigs }
    }

    fn proxy<P: Proxy>(&self) -> P {
        proxy(&[self.relays[0].address(), self.relays[1].address()])
    }

    /// Closes the connection once the call's handler has started, and then lets handlers finish.
    async fn cut_during<T>(&self, call: impl Future<Output = T>) -> T {
        let cut = async {
            self.worker.has_started(1).await;
            self.relays.iter().for_each(Relay::cut);
            self.worker.release();
        };
        tokio::join!(call, cut).0
    }
}

#[tokio::test]
async fn an_unmarked_call_that_outlasts_its_deadline_runs_once() {
    let on = async |way| {
        let pair = Pair::start(way).await;
        let work: WorkClient = pair.proxy();
        let (result, info) =
            work.hold().with_options(CallOptions::new().timeout(2 * SHORT)).with_info().await;
        assert!(fails(result, Timeout, Unknown, "no answer within").in_doubt());
        pair.worker.release();
        assert_eq!((info.attempts, pair.worker.finished_of(1).await, pair.worker.runs()), (1, 1, 1));
    };
    futures_util::future::join_all(WAYS.map(on)).await;
}

#[tokio::test]
async fn an_unmarked_call_whose_connection_closes_runs_once() {
    for way in WAYS {
        let pair = Pair::start(way).await;
        let (result, info) = pair.cut_during(pair.proxy::<WorkClient>().hold().with_info()).await;
        fails(result, ConnectionLost, Unknown, "Work@1.0 hold");
        assert_eq!((info.attempts, pair.worker.runs()), (1, 1));
    }
}

#[tokio::test]
async fn an_idempotent_call_whose_connection_closes_succeeds_on_another_node() {
    for way in WAYS {
        let pair = Pair::start(way).await;
        let (result, info) = pair.cut_during(pair.proxy::<WorkClient>().hold_idempotent().with_info()).await;
        result.unwrap();
        assert_eq!((info.attempts, pair.worker.runs()), (2, 2));
        assert!(pair.relays.iter().all(|relay| relay.connections() > 0));
    }
}

#[tokio::test]
async fn a_call_that_only_the_callers_build_marks_idempotent_runs_once() {
    #[rpc_service(version = "1.0", name = "Work")]
    trait Hopeful {
        #[rpc(idempotent)]
        async fn hold(&self) -> Result<()>;
    }
    let pair = Pair::start(Way::Upgraded).await;
    let error = pair.cut_during(Hopeful::hold(&pair.proxy::<HopefulClient>())).await.unwrap_err();
    assert!(matches!(error.kind(), ConnectionLost | BadRequest), "{error}");
    assert_eq!((error.outcome(), pair.worker.runs()), (Unknown, 1));
}

#[tokio::test]
async fn zero_retries_means_one_attempt() {
    let pair = Pair::start(Way::Upgraded).await;
    let once = pair.proxy::<WorkClient>().with_defaults(CallOptions::new().retries(0));
    fails(pair.cut_during(once.hold_idempotent()).await, ConnectionLost, Unknown, "");
    assert_eq!(pair.worker.runs(), 1);

    let never: WorkClient = client(&[pair.relays[0].address()]).retries(0).build().unwrap().proxy();
    fails(never.fail(How::Unavailable).await, Unavailable, NotRun, "");
    assert_eq!(pair.worker.runs(), 2);
}

#[tokio::test]
async fn retries_do_not_multiply_down_a_chain() {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counted = attempts.clone();
    let overloaded = from_fn(move |_: Request, _: Next| {
        counted.fetch_add(1, SeqCst);
        async { Err(Error::new(Overloaded, "too busy")) }
    });
    let last = Rig::of(Worker::default().server().layer(overloaded)).await;
    let middle = Rig::of(WorkServer::new(Forwarder(last.proxy()))).await;
    let first = Rig::of(WorkServer::new(Forwarder(middle.proxy()))).await;
    let error = fails(first.proxy::<WorkClient>().hold_idempotent().await, Overloaded, Ran, "too busy");
    assert_eq!((attempts.load(SeqCst), error.in_doubt()), (3, false));
}

#[tokio::test]
async fn calls_paced_at_the_idle_timeout_all_succeed() {
    const IDLE: Duration = Duration::from_millis(400);
    let paced = async |way, pace| {
        let rig =
            Rig::start(way, Provider::builder().idle_timeout(IDLE).service(Worker::default().server())).await;
        let work: WorkClient = rig.proxy();
        for _ in 0..4 {
            assert_eq!(work.echo("x").await.unwrap(), "x");
            tokio::time::sleep(pace).await;
        }
    };
    // The provider closes after one idle period or two, depending on when it last looked.
    let paces =
        [IDLE / 2, IDLE - Duration::from_millis(2), IDLE, 2 * IDLE - Duration::from_millis(2), 2 * IDLE];
    futures_util::future::join_all(WAYS.into_iter().flat_map(|way| paces.map(|pace| paced(way, pace)))).await;
}
