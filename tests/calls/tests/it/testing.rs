//! The aids in `rpc_core::testing`, on a paused clock.

use std::time::Duration;

use rpc_core::ErrorKind::{BadRequest, ConnectionLost, Internal, Timeout, Unavailable};
use rpc_core::Outcome::{NotRun, Ran, Unknown};
use rpc_core::{CallExt, Codec, Result, rpc_service, testing};
use tokio::time::{Instant, sleep};

use crate::support::fails;
use crate::support::work::{Work, Worker};

#[tokio::test(start_paused = true)]
async fn calls_take_the_real_path_and_no_time() {
    let (work, start) = (testing::proxy(Worker::default().server().version("2.0")), Instant::now());
    let (seen, info) = work.look().with_info().await;
    assert_eq!(seen.unwrap().remaining, Some(Duration::from_secs(10)));
    assert_eq!((info.reply_codec, start.elapsed()), (Some(Codec::Compact), Duration::ZERO));
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(work.echo("an hour later").await.unwrap(), "an hour later");
}

#[tokio::test(start_paused = true)]
async fn a_value_that_would_not_survive_the_wire_fails_here_too() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Lopsided {
        #[serde(skip_serializing)]
        id: u8,
    }
    #[rpc_service(version = "1.0")]
    trait Taker {
        async fn take(&self, value: Lopsided) -> Result<u8> {
            Ok(value.id)
        }
    }
    impl Taker for () {}
    fails(testing::proxy(TakerServer::new(())).take(Lopsided { id: 1 }).await, BadRequest, NotRun, "`id`");
}

#[tokio::test(start_paused = true)]
async fn each_outcome_can_be_injected_in_turn() {
    let worker = Worker::default();
    let (work, faults) = testing::proxy_with_faults(worker.server());
    worker.release();
    [NotRun, Unknown, Ran].into_iter().for_each(|outcome| faults.fail_next(outcome));
    faults.lose_next_request();
    for (kind, outcome, runs) in [
        (Unavailable, NotRun, 0),
        (ConnectionLost, Unknown, 1),
        (Internal, Ran, 2),
        (ConnectionLost, Unknown, 2),
    ] {
        fails(work.hold_idempotent().await, kind, outcome, "the test asked for");
        assert_eq!(worker.runs(), runs);
    }
    work.hold_idempotent().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn any_number_of_faults_in_a_row_reach_the_caller() {
    let (work, faults) = testing::proxy_with_faults(Worker::default().server());
    let start = Instant::now();
    for _ in 0..30 {
        faults.fail_next(Unknown);
        fails(work.echo("").await, ConnectionLost, Unknown, "the test asked for");
    }
    work.echo("").await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_delay_is_exact_and_can_outlast_the_deadline() {
    let worker = Worker::default();
    let (work, faults) = testing::proxy_with_faults(worker.server());
    let start = Instant::now();
    faults.delay(Duration::from_secs(3));
    work.echo("").await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(3));
    faults.delay(Duration::from_secs(60));
    fails(work.echo("").await, Timeout, Unknown, "10s");
    assert_eq!((start.elapsed(), worker.runs()), (Duration::from_secs(13), 2));
}

#[tokio::test(start_paused = true)]
async fn faults_reach_the_caller_of_a_oneway_method() {
    let (work, faults) = testing::proxy_with_faults(Worker::default().server());
    let start = Instant::now();
    faults.delay(Duration::from_secs(3));
    faults.fail_next(Unknown);
    fails(work.hold_oneway(1).await, ConnectionLost, Unknown, "the test asked for");
    work.hold_oneway(1).await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(6));
}
