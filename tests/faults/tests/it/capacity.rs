//! Lasting overload is refused, and work that only looks like it is not. Times here are those of a paused clock.

use std::time::Duration;

use faults_tests::load::scatter;
use faults_tests::stress::POOL;
use rpc_core::Result;

use crate::site::*;
use crate::support::*;

/// Each call takes this long, so a pool of ten serves fifty a second.
const QUERY: Duration = ms(200);
const CAPACITY: u32 = 5 * POOL as u32;

async fn query(stress: StressClient) -> Result<()> {
    stress.query(QUERY).await
}

#[tokio::test(start_paused = true)]
async fn ten_times_what_a_pool_can_do_is_refused_and_the_queue_stays_short() {
    let (site, _) = Site::one(with_tokens()).await;
    let (stress, length) = (site.proxy(GREEDY), ms(16_000));
    let later = async {
        sleep(length + ms(3000)).await;
        offer(&stress, CAPACITY / 2, ms(2000), |stress, _| query(stress)).await
    };
    let (during, after) =
        tokio::join!(offer(&stress, 10 * CAPACITY, length, |stress, _| query(stress)), later);
    let served = during.iter().filter(|call| call.error.is_none() && call.began + call.took < length).count();
    assert!(served as u32 >= 16 * CAPACITY * 9 / 10, "{served} were served");
    let settled = median(during.iter().filter(|call| call.began >= length / 2)).unwrap();
    assert!(settled < ms(1000), "the median is {settled:?}");
    let failed = errors(&during);
    let refused = failed.iter().filter(|error| error.outcome() == Outcome::NotRun).count();
    assert!(100 * refused >= 95 * failed.len(), "{refused} of {} were refused", failed.len());
    assert_served(&after);
    assert!(after.iter().all(|call| call.took < 2 * QUERY));
}

#[tokio::test(start_paused = true)]
async fn a_short_deadline_leaves_time_for_the_handler() {
    for (timeout, tenths) in [(400, 5), (500, 9)] {
        let (site, _) = Site::one(with_tokens()).await;
        let stress = site.proxy(GREEDY).with_defaults(CallOptions::new().timeout(ms(timeout)));
        let varied = |stress: StressClient, number: u32| async move {
            stress.query(ms(160 + scatter(number.into()) % 80)).await
        };
        let calls = offer(&stress, 10 * CAPACITY, ms(20_000), varied).await;
        let served = calls.iter().filter(|call| call.error.is_none() && call.began >= ms(10_000)).count();
        assert!(served as u32 >= CAPACITY * tenths, "{served} were served within {timeout} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_method_costs_the_other_methods_nothing() {
    let (site, _) = Site::one(with_tokens()).await;
    let greedy = site.proxy(GREEDY);
    let overload = offer(&greedy, 10 * CAPACITY, ms(8000), |stress, _| query(stress));
    let (calls, ()) = tokio::join!(overload, site.bystander(ms(8000), echo));
    assert!(!errors(&calls).is_empty());
}

#[tokio::test(start_paused = true)]
async fn bursts_that_can_be_worked_off_are_not_refused() {
    let (site, _) = Site::one(with_tokens()).await;
    let stress = site.proxy(GREEDY);
    assert_served(&offer(&stress, CAPACITY / 2, ms(2000), |stress, _| query(stress)).await);
    // Four seconds of work: all at once, and then spread over half a second.
    for (rate, length) in [(4000 * CAPACITY, ms(1)), (8 * CAPACITY, ms(500))] {
        assert_served(&offer(&stress, rate, length, |stress, _| query(stress)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_method_and_long_polls_are_not_refused() {
    let times: [fn(u64) -> u64; 4] = [
        |_| 8000,
        |number| if number < 200 { 1 } else { 8000 },
        |number| scatter(number) % (1 + number * 10).min(8000),
        |number| scatter(number) % 8000,
    ];
    for time in times {
        let (site, _) = Site::one(with_tokens()).await;
        let wait = |stress: StressClient, number: u32| async move {
            stress.wait(ms(time(number.into())), String::new()).await
        };
        assert_served(&offer(&site.proxy(GREEDY), 50, ms(25_000), wait).await);
    }
}

#[tokio::test(start_paused = true)]
async fn one_large_reply_does_not_get_a_methods_later_calls_refused() {
    let (site, _) = Site::one(with_tokens()).await;
    let stress = site.proxy(GREEDY);
    stress.report(8 << 20, ms(100)).await.unwrap();
    for (rate, length, takes) in
        [(2000, ms(500), ms(50)), (2_000_000, ms(1), ms(1000)), (100, ms(10_000), ms(5000))]
    {
        let report = |stress: StressClient, _| async move { stress.report(10, takes).await };
        assert_served(&offer(&stress, rate, length, report).await);
        sleep(ms(60_000)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_that_follow_a_large_reply_are_not_refused() {
    let (site, _) = Site::one(with_tokens()).await;
    let stress = site.proxy(GREEDY);
    stress.export(12 << 20, ms(0)).await.unwrap();
    let poll = |stress: StressClient, _| async move { stress.export(100, ms(5000)).await };
    assert_served(&offer(&stress, 1_000_000, ms(1), poll).await);
}
