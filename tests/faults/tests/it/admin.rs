//! The admin port.

use crate::raw::{JSON, Peer, get, http, json_call};
use crate::support::*;

#[tokio::test]
async fn it_serves_probes_and_metrics_with_no_credential_and_no_calls() {
    simulate_time();
    assert_eq!(Node::plain().await.provider.admin_addr(), None);
    let node = Node::start(0, Provider::builder().token("shop", "secret").admin("127.0.0.1:0")).await;
    let admin = node.provider.admin_addr().unwrap();
    proxy(direct([node.address()]).token("secret")).write().await.unwrap();
    assert_eq!((get(admin, "/livez").await, get(admin, "/readyz").await), (200, 200));
    assert!(http(admin, "GET /metrics", "", "").await.1.contains(r#"service="Work""#));
    assert_eq!(http(admin, "POST /inner", JSON, &json_call("write", "[]")).await.0, 404);
    assert_eq!(http(admin, "GET /metrics", "host: rebound.example\r\n", "").await.0, 403);
}

#[tokio::test]
async fn an_unready_or_draining_provider_is_alive_and_not_ready() {
    simulate_time();
    let node = Node::start(0, Provider::builder().admin("127.0.0.1:0").unready()).await;
    let (admin, handle) = (node.provider.admin_addr().unwrap(), node.provider.handle());
    let probes = async || (get(admin, "/livez").await, get(admin, "/readyz").await);
    assert_eq!(probes().await, (200, 503));
    handle.set_ready(true).await.unwrap();
    assert_eq!(probes().await, (200, 200));

    let _call = hold(&node.worker, &node.proxy()).await;
    let shutdown = tokio::spawn(node.provider.shutdown());
    sleep(ms(100)).await;
    handle.set_ready(true).await.unwrap();
    assert_eq!(probes().await, (200, 503));
    node.worker.held.send_replace(false);
    shutdown.await.unwrap().unwrap();
}

#[tokio::test]
async fn silent_connections_on_either_port_fail_no_probe() {
    simulate_time();
    let node = Node::start(0, Provider::builder().admin("127.0.0.1:0").max_connections(1)).await;
    let admin = node.provider.admin_addr().unwrap();
    let ports = [node.address()].into_iter().chain([admin; 70]);
    let _crowd = futures_util::future::join_all(ports.map(|port| Peer::sending(port, ""))).await;
    assert_eq!(taking(0..=100, get(admin, "/livez")).await, 200);
}
