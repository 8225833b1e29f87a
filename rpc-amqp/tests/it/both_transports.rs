//! Calls behave the same over HTTP and over the broker. Each test here runs on both.

use futures_util::future::{join_all, try_join_all};
use rpc_core::ErrorKind::{Application, BadRequest, Internal, NoProvider, Panic, Timeout, TooLarge};
use rpc_core::ErrorKind::{Unavailable, UnknownMethod};
use rpc_core::Outcome::{NotRun, Ran, Unknown};
use rpc_core::middleware::{self, Next, Request};
use rpc_core::{CallExt, CallOptions, Result, rpc_service};
use test_support::eventually;

use crate::desk::*;
use crate::support::*;

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod http {
            $(#[tokio::test] async fn $test() { super::$test(super::Rig::http().await).await })*
        }
        mod amqp {
            $(#[tokio::test] async fn $test() { super::$test(super::Rig::amqp().await).await })*
        }
    };
}

on_both!(
    many_callers_each_get_their_own_reply,
    errors_keep_their_kind_and_run_once,
    a_refusal_is_retried_a_bounded_number_of_times,
    a_call_that_outlasts_its_deadline_runs_once_and_is_unknown,
    the_deadline_and_metadata_travel_through_layers,
    another_build_shares_what_both_know,
    a_version_that_nobody_serves_is_not_run,
    an_oversized_request_or_reply_fails_alone,
    shutdown_finishes_calls_in_flight,
    a_one_way_call_returns_before_its_handler_ends,
);

/// The same service, as a later build of the shared crate has it.
#[rpc_service(name = "Desk", version = "1.0")]
trait LaterDesk {
    async fn echo(&self, loudly: bool, text: String) -> Result<String>;
    async fn blank(&self, size: String) -> Result<String>;
    async fn audit(&self) -> Result<()>;
}

async fn many_callers_each_get_their_own_reply(rig: Rig) {
    let _providers = [rig.serve().await, rig.serve().await];
    let desk = rig.desk();
    let caller = async |caller: usize| {
        for round in 0..30 {
            let text = format!("{caller} é {round} ").repeat(if round == caller { 10_000 } else { 1 });
            assert!(desk.echo(text.clone()).await.unwrap() == text);
        }
    };
    join_all((0..64).map(caller)).await;
}

async fn errors_keep_their_kind_and_run_once(rig: Rig) {
    let (_provider, desk) = (rig.serve().await, rig.desk());
    assert_eq!(desk.withdraw(3).await.unwrap(), 7);
    assert!(matches!(desk.withdraw(30).await, Err(Refusal::Short { by: 20 })));
    let cases =
        [("fail", Application, "out of stock"), ("leak", Internal, "logged"), ("panic", Panic, "panicked")];
    for (order, kind, text) in cases {
        let error = desk.act_safely(order.into()).await.unwrap_err();
        assert_error(&error, kind, Ran, text);
        assert!(
            error.to_string().starts_with("Desk@1.0 act_safely") && !error.to_string().contains("s3cret")
        );
    }
    assert_eq!(rig.probe.seen(), ["fail", "leak", "panic"]);
}

async fn a_refusal_is_retried_a_bounded_number_of_times(rig: Rig) {
    let (_provider, desk) = (rig.serve().await, rig.desk());
    desk.act("refuse once".into()).await.unwrap();
    assert_error(&desk.act("refuse".into()).await.unwrap_err(), Unavailable, NotRun, "not now");
    desk.act("refuse".into()).with_options(CallOptions::new().retries(0)).await.unwrap_err();
    assert_eq!(rig.probe.seen().len(), 2 + 3 + 1);
}

async fn a_call_that_outlasts_its_deadline_runs_once_and_is_unknown(rig: Rig) {
    let (providers, desk) = ([rig.serve().await, rig.serve().await], rig.desk());
    desk.echo("warm".into()).await.unwrap();
    let error = desk.act("hold".into()).with_options(CallOptions::new().timeout(ms(1500))).await.unwrap_err();
    assert_error(&error, Timeout, Unknown, "no answer");
    rig.probe.open();
    try_join_all(providers.map(|provider| provider.shutdown())).await.unwrap();
    assert_eq!(rig.probe.seen(), ["hold"]);
}

async fn the_deadline_and_metadata_travel_through_layers(rig: Rig) {
    let layer = |side: &'static str| {
        let probe = rig.probe.clone();
        middleware::from_fn(move |request: Request, next: Next| {
            probe.note(format!("{side} {}", request.method()));
            next.run(request)
        })
    };
    let _provider = rig.provider().layer(layer("provider")).service(rig.server()).start().await.unwrap();
    let desk: DeskClient = rig.client().layer(layer("client")).build().unwrap().proxy();
    let options = CallOptions::new().timeout(ms(40_000)).metadata("tenant", "acme");
    let (reply, info) = desk.context().with_options(options).with_info().await;
    let (tenant, left) = reply.unwrap();
    assert_eq!((tenant.as_deref(), info.metadata.get("clerk")), (Some("acme"), Some("ada")));
    assert!((1..=40_000).contains(&left.unwrap()));
    assert_eq!(rig.probe.seen(), ["client context", "provider context"]);
}

async fn another_build_shares_what_both_know(rig: Rig) {
    let _provider = rig.serve().await;
    let later: LaterDeskClient = rig.client().build().unwrap().proxy();
    assert_eq!(later.echo(true, "hi".into()).await.unwrap(), "hi");
    assert_error(&later.blank("3".into()).await.unwrap_err(), BadRequest, NotRun, "size");
    assert_error(&later.audit().await.unwrap_err(), UnknownMethod, NotRun, "audit");
}

async fn a_version_that_nobody_serves_is_not_run(rig: Rig) {
    let (_provider, client) = (rig.serve().await, rig.client().build().unwrap());
    let second: DeskClient = client.proxy_version("2.0");
    assert_error(&second.echo("hi".into()).await.unwrap_err(), NoProvider, NotRun, "2.0");
    let _second = rig.provider().service(rig.server().version("2.0")).start().await.unwrap();
    eventually("the new version", async || second.echo("hi".into()).await.is_ok()).await;
}

async fn an_oversized_request_or_reply_fails_alone(rig: Rig) {
    let _provider = rig.provider().max_message_size(1 << 20).service(rig.server()).start().await.unwrap();
    let desk = rig.desk();
    let held = begin(&desk, "hold", false);
    rig.probe.reach(1).await;
    assert_error(&desk.echo(" ".repeat(17 << 20)).await.unwrap_err(), TooLarge, NotRun, "16777216");
    assert_error(&desk.echo(" ".repeat(2 << 20)).await.unwrap_err(), TooLarge, NotRun, "1048576");
    assert_error(&desk.blank(2 << 20).await.unwrap_err(), TooLarge, Ran, "1048576");
    assert_eq!(desk.echo(" ".repeat(1_000_000)).await.unwrap().len(), 1_000_000);
    rig.probe.open();
    held.await.unwrap().unwrap();
}

async fn shutdown_finishes_calls_in_flight(rig: Rig) {
    let (provider, desk) = (rig.serve().await, rig.desk());
    let held: Vec<_> = (0..5).map(|_| begin(&desk, "hold", false)).collect();
    rig.probe.reach(5).await;
    let draining = tokio::spawn(provider.shutdown());
    let hasty = || desk.echo("hi".into()).with_options(CallOptions::new().timeout(ms(500)));
    eventually("a refusal", async || hasty().await.is_err_and(|error| error.kind() == NoProvider)).await;
    assert!(!draining.is_finished());
    rig.probe.open();
    assert!(try_join_all(held).await.unwrap().iter().all(Result::is_ok));
    draining.await.unwrap().unwrap();
}

async fn a_one_way_call_returns_before_its_handler_ends(rig: Rig) {
    let (provider, desk) = (rig.serve().await, rig.desk());
    desk.post("hold".into()).await.unwrap();
    desk.post("fail".into()).await.unwrap();
    rig.probe.reach(2).await;
    rig.probe.open();
    provider.shutdown().await.unwrap();
    assert_eq!(rig.probe.seen().len(), 2);
}
