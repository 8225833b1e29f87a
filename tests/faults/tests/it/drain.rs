//! Starting, readiness and shutdown.

use std::net::SocketAddr;

use rpc_core::balance::RoundRobin;
use test_support::free_port;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::raw::*;
use crate::support::*;

#[tokio::test]
async fn a_call_that_is_running_at_shutdown_ends_and_can_still_call_another_service() {
    simulate_time();
    let last = Node::start(7, Provider::builder()).await;
    let first = Node::serving(Worker::before(last.proxy()), Provider::builder()).await;
    *first.worker.delay.lock() = ms(3000);
    let (call, address) = (begin(&first.proxy()), first.address());
    let json =
        tokio::spawn(async move { http(address, "POST /inner", JSON, &json_call("write", "[]")).await });
    eventually("both handlers to start", async || first.worker.running() == 2).await;
    taking(2900..=3300, first.provider.shutdown()).await.unwrap();
    assert_eq!(call.await.unwrap().unwrap(), 7);
    assert_eq!(json.await.unwrap(), (200, r#"{"result":7}"#.to_owned()));
}

#[tokio::test]
async fn a_shutdown_waits_for_a_handler_whose_caller_has_left() {
    simulate_time();
    let node = Node::plain().await;
    *node.worker.delay.lock() = ms(3000);
    node.proxy().write().with_options(CallOptions::new().timeout(ms(100))).await.unwrap_err();
    taking(2800..=3100, node.provider.shutdown()).await.unwrap();
}

#[tokio::test]
async fn a_shutdown_with_idle_peers_is_quick_and_deregisters() {
    simulate_time();
    let registry = memory();
    let node = Node::registered(0, &registry).await;
    let (work, _silent) = (node.proxy(), Peer::sending(node.address(), "").await);
    work.write().await.unwrap();
    taking(0..=500, node.provider.shutdown()).await.unwrap();
    assert_eq!(registry.list(None).await.unwrap(), []);
}

#[tokio::test]
async fn a_rolling_restart_under_load_fails_no_call_and_runs_none_twice() {
    simulate_time();
    for listed in [true, false] {
        let addresses = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        let registry = if listed { memory() } else { fixed(addresses) };
        let worker = Worker::new(0);
        *worker.delay.lock() = ms(7);
        let start =
            |at| Node::serving(worker.clone(), Provider::builder().bind(at).registry(registry.clone()));
        let mut nodes = vec![start(addresses[0]).await, start(addresses[1]).await];
        let (work, mut calls) = (proxy(through(&registry)), Vec::new());
        let restart = async {
            for address in addresses.iter().cycle().take(6) {
                sleep(ms(100)).await;
                nodes.remove(0).provider.shutdown().await.unwrap();
                nodes.push(start(*address).await);
            }
        };
        let load = async {
            loop {
                calls.extend([begin(&work), begin(&work)]);
                sleep(ms(1)).await;
            }
        };
        tokio::select! {
            () = restart => {}
            () = load => {}
        }
        let count = calls.len();
        for call in calls {
            call.await.unwrap().unwrap();
        }
        assert_eq!(worker.started(), count);
    }
}

#[tokio::test]
async fn the_last_replies_of_a_draining_node_bring_it_no_new_calls() {
    simulate_time();
    let (leaving, staying) = (Node::plain().await, Node::start(1, Provider::builder()).await);
    let work = proxy(direct([leaving.address(), staying.address()]).balancer(RoundRobin).retries(0));
    *leaving.worker.delay.lock() = ms(200);
    let _calls = [begin(&work), begin(&work)];
    eventually("the handler to start", async || leaving.worker.running() == 1).await;
    leaving.provider.shutdown().await.unwrap();
    assert_eq!(shares(&work, 20).await, [0, 20]);
}

#[tokio::test]
async fn after_go_away_a_call_is_refused_as_not_run() {
    simulate_time();
    let node = Node::plain().await;
    let mut peer = Peer::upgraded(node.address()).await;
    let shutdown = tokio::spawn(node.provider.shutdown());
    sleep(ms(1000)).await;
    peer.0.write_all(&call_frame(1, "write", "[]")).await.unwrap();
    sleep(ms(100)).await;
    peer.0.shutdown().await.unwrap();
    let frames = peer.rest().await;
    assert!(frames.starts_with('\x07') && frames.contains("draining\0"), "{frames:?}");
    taking(0..=100, shutdown).await.unwrap().unwrap();
    assert_eq!(node.worker.started(), 0);
}

#[tokio::test]
async fn a_shutdown_with_every_kind_of_stuck_peer_and_no_redis_ends_at_the_limit_and_frees_the_port() {
    simulate_time();
    let (_unrelated, black_hole) = Node::behind_relay(1).await;
    black_hole.silence();
    let registry = rpc_registry::connect_lazy(&format!("redis://{}", black_hole.address())).unwrap();
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let node = Node::start(0, Provider::builder().bind(address).registry(registry)).await;

    let call = request("POST /inner", JSON, &json_call("write", "[]"));
    let _silent = Peer::sending(address, "").await;
    let _half_a_head = Peer::sending(address, &call[..30]).await;
    let _half_a_body = Peer::sending(address, &call[..call.len() - 1]).await;
    let _http2 = Peer::sending(address, h2_call(None)).await;
    let mut deaf = Peer::upgraded(address).await;
    deaf.0.write_all(&call_frame(1, "download", "[2500000]")).await.unwrap();
    eventually("the download to be made", async || node.worker.started() == 1).await;
    let stuck = hold(&node.worker, &proxy(patient(direct([address])))).await;

    taking(25_000..=25_100, node.provider.shutdown()).await.unwrap();
    assert_eq!(stuck.await.unwrap().unwrap_err().outcome(), Outcome::Unknown);
    assert_eq!(node.worker.running(), 0);
    Node::start(0, Provider::builder().bind(address)).await.proxy().write().await.unwrap();
}

#[tokio::test]
async fn a_dropped_provider_stops_at_once() {
    simulate_time();
    let node = Node::start(0, Provider::builder().bind(format!("127.0.0.1:{}", free_port()))).await;
    let (call, address) = (hold(&node.worker, &node.proxy()).await, node.address());
    drop(node.provider);
    assert_eq!(taking(0..=100, call).await.unwrap().unwrap_err().outcome(), Outcome::Unknown);
    assert_eq!(node.worker.running(), 0);
    TcpStream::connect(address).await.unwrap_err();
}

#[tokio::test]
async fn a_provider_is_registered_only_while_it_is_ready() {
    simulate_time();
    let registry = memory();
    let node = Node::start(0, Provider::builder().registry(registry.clone()).unready()).await;
    let (handle, work) = (node.provider.handle(), proxy(through(&registry).retries(0)));
    assert_eq!(registry.list(None).await.unwrap(), []);
    assert_fails(node.proxy().write().await, ErrorKind::Draining, Outcome::NotRun, "not ready");

    for _ in 0..2 {
        let early = begin(&work);
        handle.set_ready(true).await.unwrap();
        early.await.unwrap().unwrap();
        let call = hold(&node.worker, &work).await;
        handle.set_ready(false).await.unwrap();
        assert_eq!(registry.list(None).await.unwrap(), []);
        assert_eq!(get(node.address(), "/inner/health").await, 503);
        node.worker.held.send_replace(false);
        call.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_provider_that_fails_to_start_registers_nothing() {
    let (registry, taken) = (memory(), Node::plain().await);
    let builder = Provider::builder().registry(registry.clone()).admin(taken.address());
    assert_bad_setting(builder.service(Worker::new(0).server()).start().await, "cannot listen");
    assert_eq!(registry.list(None).await.unwrap(), []);
}
