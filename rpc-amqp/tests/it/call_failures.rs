//! Calls while connections, providers, queues and the broker fail.

use futures_util::future::join_all;
use lapin::types::AMQPValue;
use rpc_core::ErrorKind::{Config, Connect, ConnectionLost, Unavailable};
use rpc_core::Outcome::{NotRun, Unknown};
use rpc_core::{CallExt, CallOptions, Provider, Result, rpc_service};
use test_support::{eventually, rabbitmq, within};

use crate::desk::*;
use crate::support::*;

#[tokio::test]
async fn a_cut_connection_ends_a_call_as_unknown_and_repeats_only_an_idempotent_one() {
    let rig = Rig::amqp().await;
    let (_provider, (relay, broker)) = (rig.serve().await, relayed(&rig.rabbit).await);
    let desk: DeskClient = patient().transport(broker).build().unwrap().proxy();
    let (unmarked, idempotent) = (begin(&desk, "hold once", false), begin(&desk, "hold twice", true));
    rig.probe.reach(2).await;
    relay.cut();
    assert_error(&unmarked.await.unwrap().unwrap_err(), ConnectionLost, Unknown, "before the reply came");
    assert_eq!(rig.probe.reach(3).await[2], "hold twice");
    rig.probe.open();
    idempotent.await.unwrap().unwrap();
    desk.echo("later".into()).await.unwrap();
    assert_eq!(rig.probe.seen().len(), 3);
}

#[tokio::test]
async fn a_call_waits_for_an_unreachable_broker_and_is_not_run_if_it_never_returns() {
    let rig = Rig::amqp().await;
    let (_provider, (relay, broker)) = (rig.serve().await, relayed(&rig.rabbit).await);
    let desk: DeskClient = patient().transport(broker.clone()).build().unwrap().proxy();
    desk.echo("warm".into()).await.unwrap();
    relay.refuse();
    eventually("a reconnect", async || relay.connections() > 2).await;
    let waiting = begin(&desk, "patient", false);
    let hasty = || CallOptions::new().timeout(ms(200));
    let (call, post) = tokio::join!(
        desk.act("hasty".into()).with_options(hasty()),
        desk.post("hasty".into()).with_options(hasty())
    );
    for error in [call.unwrap_err(), post.unwrap_err()] {
        assert_eq!(error.outcome(), NotRun, "{error:?}");
    }
    relay.heal();
    waiting.await.unwrap().unwrap();
    assert_eq!(rig.probe.seen(), ["patient"]);

    broker.close().await;
    assert_error(&desk.echo("hi".into()).await.unwrap_err(), Connect, NotRun, "has been closed");
}

#[tokio::test]
async fn a_dead_providers_unmarked_call_is_not_run_again_and_its_idempotent_one_is() {
    let rig = Rig::amqp().await;
    let (relay, broker) = relayed(&rig.rabbit).await;
    let _doomed = Provider::builder().transport(broker).service(rig.server()).start().await.unwrap();
    let desk = rig.desk();
    let (unmarked, idempotent) = (begin(&desk, "hold once", false), begin(&desk, "hold twice", true));
    rig.probe.reach(2).await;

    let heir = Probe::default();
    heir.open();
    let _heir = rig.provider().service(DeskServer::new(Clerk(heir.clone()))).start().await.unwrap();
    relay.refuse();
    assert_error(&unmarked.await.unwrap().unwrap_err(), ConnectionLost, Unknown, "it may have run");
    idempotent.await.unwrap().unwrap();
    assert_eq!(heir.seen(), ["hold twice"]);
}

/// A build from before `act` existed.
#[rpc_service(name = "Desk", version = "1.0")]
pub trait EarlierDesk {
    #[rpc(oneway)]
    async fn post(&self, order: String) -> Result<()>;
}

#[rpc_core::async_trait]
impl EarlierDesk for Probe<String> {
    async fn post(&self, order: String) -> Result<()> {
        self.note(order);
        Ok(())
    }
}

#[tokio::test]
async fn a_redelivered_request_that_is_refused_is_still_unknown() {
    let rig = Rig::amqp().await;
    let (relay, broker) = relayed(&rig.rabbit).await;
    let _doomed = Provider::builder().transport(broker).service(rig.server()).start().await.unwrap();
    let call = begin(&rig.desk(), "hold", false);
    rig.probe.reach(1).await;
    let _earlier = rig.provider().service(EarlierDeskServer::new(Probe::default())).start().await.unwrap();
    relay.refuse();
    assert_eq!(call.await.unwrap().unwrap_err().outcome(), Unknown);
}

#[tokio::test]
async fn serving_and_calling_resume_after_their_queues_are_deleted() {
    let rig = Rig::amqp().await;
    let (_provider, desk, stranger) = (rig.serve().await, rig.desk(), Stranger::connect(&rig.rabbit).await);
    stranger.delete(&rig.queue()).await;
    stranger.await_consumers(&rig.queue(), 1).await;
    let held = begin(&desk, "hold", false);
    rig.probe.reach(1).await;

    let delete_callback = format!(
        "[rabbit_amqqueue:delete(Q, false, false, <<\"test\">>) || Q <- rabbit_amqqueue:list(<<\"/\">>), \
         string:prefix(element(4, amqqueue:get_name(Q)), \"rpc.{}.reply.\") =/= nomatch]",
        rig.rabbit.namespace()
    );
    assert_eq!(rig.rabbit.eval(&delete_callback).await, "[{ok, 0}]");
    assert_error(&held.await.unwrap().unwrap_err(), ConnectionLost, Unknown, "cancelled");
    desk.echo("later".into()).await.unwrap();
}

#[tokio::test]
async fn a_service_whose_queue_has_other_arguments_fails_to_start_and_others_go_on() {
    let rig = Rig::amqp().await;
    let _second = rig.provider().service(rig.server().version("2.0")).start().await.unwrap();
    let stranger = Stranger::connect(&rig.rabbit).await;
    stranger.declare(&rig.queue(), table([("x-max-priority", AMQPValue::LongInt(2))])).await;
    let error = rig.provider().service(rig.server()).start().await.unwrap_err();
    assert_error(&error, Config, NotRun, &rig.queue());
    assert_error(&error, Config, NotRun, "x-max-priority");
    let second: DeskClient = rig.client().build().unwrap().proxy_version("2.0");
    second.echo("hi".into()).await.unwrap();
}

#[tokio::test]
async fn a_broker_restart_ends_calls_as_unknown_and_keeps_one_way_calls() {
    let rig = Rig::on(rabbitmq::exclusive().await).await;
    let provider_side = connect(&rig.rabbit.url()).await;
    let _provider = Provider::builder().transport(provider_side).service(rig.server()).start().await.unwrap();
    let (desk, unserved) = (rig.desk(), rig.client().build().unwrap().proxy_version::<DeskClient>("2.0"));
    Desk::post(&unserved, "stored".into()).await.unwrap();
    let held = begin(&desk, "hold", false);
    rig.probe.reach(1).await;

    rig.rabbit.restart().await;
    assert_error(&held.await.unwrap().unwrap_err(), ConnectionLost, Unknown, "");
    eventually("a later call", async || desk.echo("later".into()).await.is_ok()).await;
    let _second = rig.provider().service(rig.server().version("2.0")).start().await.unwrap();
    assert_eq!(rig.probe.reach(2).await, ["hold", "stored"]);
}

#[tokio::test]
async fn under_a_memory_alarm_calls_end_by_their_deadline_and_so_does_a_drain() {
    let rig = Rig::on(rabbitmq::exclusive().await).await;
    let provider = rig.provider().drain_timeout(ms(300)).service(rig.server()).start().await.unwrap();
    let desk = rig.desk();
    let held = begin(&desk, "hold", false);
    rig.probe.reach(1).await;

    rig.rabbit.memory_alarm(true).await;
    let hasty = |order: &str| desk.act(order.into()).with_options(CallOptions::new().timeout(ms(300)));
    eventually("the block", async || hasty("early").await.is_err_and(|error| error.kind() == Unavailable))
        .await;
    for result in join_all((0..100).map(|_| hasty("blocked"))).await {
        assert!(result.is_err());
    }
    rig.probe.open();
    within("shutdown", provider.shutdown()).await.unwrap();

    rig.rabbit.memory_alarm(false).await;
    let _heir = rig.serve().await;
    assert_error(&held.await.unwrap().unwrap_err(), ConnectionLost, Unknown, "it may have run");
    desk.act("after".into()).await.unwrap();
    assert!(!rig.probe.seen().contains(&"blocked".into()));
}
