//! Bearer tokens, callers' names, and secrets that must stay secret.

use rpc_core::tls::{ClientTls, ServerTls};
use test_support::certs::Authority;

use crate::raw::*;
use crate::support::*;

async fn guarded() -> Node {
    simulate_time();
    Node::start(0, Provider::builder().token("shop", "shop-secret").token("billing", "billing-secret")).await
}

fn showing(node: &Node, token: &str) -> WorkClient {
    proxy(direct([node.address()]).token(token))
}

fn bearer(token: &str) -> String {
    format!("{JSON}authorization: Bearer {token}\r\n")
}

#[track_caller]
fn assert_unauthenticated(result: rpc_core::Result<usize>) {
    assert_fails(result, ErrorKind::Unauthenticated, Outcome::NotRun, "token");
}

#[tokio::test]
async fn several_tokens_are_valid_at_once_and_each_names_its_caller() {
    let node = guarded().await;
    for (token, name) in [("shop-secret", "shop"), ("\u{feff}billing-secret\r\n", "billing")] {
        assert_eq!(showing(&node, token).caller().await.unwrap().as_deref(), Some(name));
    }
    let answer =
        http(node.address(), "POST /inner", &bearer("shop-secret"), &json_call("caller", "[]")).await;
    assert_eq!(answer, (200, r#"{"result":"shop"}"#.to_owned()));

    assert_unauthenticated(node.proxy().write().await);
    for wrong in ["shop-secre", "shop-secrett", "SHOP-SECRET", "shop"] {
        assert_unauthenticated(showing(&node, wrong).write().await);
    }
    assert_eq!(node.worker.started(), 0);
}

#[tokio::test]
async fn everything_but_health_needs_the_credential() {
    let node = guarded().await;
    let (address, call) = (node.address(), json_call("write", "[]"));
    assert_eq!(get(address, "/inner/health").await, 200);
    for line in ["POST /inner", "POST /inner/echo", "GET /inner/services", "GET /inner/metrics"] {
        assert_eq!(http(address, line, JSON, &call).await.0, 401, "{line}");
        assert_eq!(http(address, line, &bearer(""), &call).await.0, 401, "{line}");
        assert_eq!(http(address, line, &bearer("shop-secret"), &call).await.0, 200, "{line}");
    }
    assert_eq!(Peer::sending(address, request("GET /inner", UPGRADE, "")).await.status().await, 401);
    assert!(Peer::sending(address, h2_call(Some(&call))).await.rest().await.contains("unauthenticated"));
    assert_eq!(node.worker.started(), 1);
}

#[tokio::test]
async fn a_revoked_token_loses_its_connections_and_streams_and_no_other_does() {
    let node = guarded().await;
    let (shop, billing) = (showing(&node, "shop-secret"), showing(&node, "billing-secret"));
    let (mut ticks, kept) = (shop.ticks().await.unwrap(), hold(&node.worker, &billing).await);
    let lines = request(
        "POST /inner",
        &format!("{}connection: close\r\n", bearer("shop-secret")),
        &json_call("ticks", "[]"),
    );
    let mut lines = Peer::sending(node.address(), lines).await;
    assert_eq!(lines.status().await, 200);

    node.provider.handle().set_tokens([("billing", "billing-secret")]).unwrap();
    taking(0..=50, ticks.next()).await.unwrap().unwrap_err();
    assert!(taking(0..=50, lines.rest()).await.contains("revoked"));
    assert_unauthenticated(shop.write().await);
    node.worker.held.send_replace(false);
    kept.await.unwrap().unwrap();
}

#[tokio::test]
async fn revoking_every_token_lets_nobody_in() {
    let node = guarded().await;
    assert_bad_setting(node.provider.handle().set_tokens([("a", "same"), ("b", "same")]), "same secret");
    showing(&node, "shop-secret").write().await.unwrap();
    node.provider.handle().set_tokens([("", ""); 0]).unwrap();
    assert_unauthenticated(node.proxy().write().await);
    assert_unauthenticated(showing(&node, "shop-secret").write().await);
}

#[tokio::test]
async fn rotating_a_token_fails_no_call() {
    let node = guarded().await;
    let (handle, relay) = (node.provider.handle(), Relay::start(node.address()).await);
    let client = direct([relay.address()]).token("shop-secret").retries(0).build().unwrap();
    *node.worker.delay.lock() = ms(500);
    let before = begin(&client.proxy());
    sleep(ms(100)).await;

    handle.set_tokens([("shop", "shop-secret"), ("shop", "next-secret")]).unwrap();
    client.set_token("next-secret").unwrap();
    before.await.unwrap().unwrap();
    let after = begin(&client.proxy());
    sleep(ms(100)).await;
    handle.set_tokens([("shop", "next-secret")]).unwrap();
    after.await.unwrap().unwrap();

    client.set_token("next-secret").unwrap();
    begin(&client.proxy()).await.unwrap().unwrap();
    assert_eq!(relay.connections(), 2, "setting the same token again keeps the connection");
}

#[tokio::test]
async fn a_service_or_a_method_can_be_limited_to_named_callers() {
    simulate_time();
    let worker = Worker::new(0);
    let server = worker.server().allow(["shop"]).allow_method("write", ["billing"]);
    let builder = Provider::builder().token("shop", "s").token("billing", "b").service(server);
    let node = Node { worker, provider: builder.start().await.unwrap() };
    let (shop, billing) = (showing(&node, "s"), showing(&node, "b"));
    tokio::try_join!(shop.read(), billing.write()).unwrap();
    assert_fails(shop.write().await, ErrorKind::PermissionDenied, Outcome::NotRun, "\"shop\" may not call");
    assert_fails(
        billing.read().await,
        ErrorKind::PermissionDenied,
        Outcome::NotRun,
        "\"billing\" may not call",
    );
    assert_eq!(http(node.address(), "POST /inner", &bearer("s"), &json_call("write", "[]")).await.0, 403);
    assert_eq!(node.worker.started(), 2);
}

#[tokio::test]
async fn a_callers_credential_is_not_passed_on() {
    let last = guarded().await;
    let builder = || Provider::builder().token("shop", "shop-secret");
    let named = Node::serving(Worker::before(showing(&last, "billing-secret")), builder()).await;
    assert_eq!(showing(&named, "shop-secret").caller().await.unwrap().as_deref(), Some("billing"));
    let unnamed = Node::serving(Worker::before(last.proxy()), builder()).await;
    assert_eq!(showing(&unnamed, "shop-secret").write().await.unwrap_err().outcome(), Outcome::Ran);
    assert_eq!(last.worker.started(), 0);
}

#[tokio::test]
async fn no_panic_text_reaches_a_caller() {
    simulate_time();
    let node = Node::plain().await;
    let error =
        assert_fails(node.proxy().crash("hunter2".into()).await, ErrorKind::Panic, Outcome::Ran, "panicked");
    let (status, body) =
        http(node.address(), "POST /inner", JSON, &json_call("crash", r#"["hunter2"]"#)).await;
    assert!(status == 500 && !format!("{error:?} {body}").contains("hunter2"), "{error:?} {body}");
}

#[tokio::test]
async fn no_secret_reaches_a_log_an_error_a_metric_or_debug_output() {
    simulate_time();
    let (log, authority) = (Log::capture(), Authority::generate());
    let identity = authority.issue(&["127.0.0.1"]);
    let key = std::fs::read_to_string(&identity.key).unwrap();
    let registry =
        rpc_registry::connect_lazy(&format!("redis://rpc:hunter0@127.0.0.1:{}", test_support::free_port()));
    let builder = || Provider::builder().token("shop", "hunter1");
    let plain = Node::start(0, builder().registry(registry.clone().unwrap())).await;
    let secure = Node::start(0, builder().tls(ServerTls::new(&identity.cert, &identity.key))).await;
    let mut seen = format!("{registry:?} {:?} {:?}", plain.provider, plain.provider.handle());

    for token in ["hunter1", "hunter2"] {
        for builder in [
            direct([plain.address()]),
            direct([secure.address()]),
            direct([secure.address()]).tls(ClientTls::new(authority.root())),
            through(&registry.clone().unwrap()).timeout(ms(500)),
        ] {
            let client = builder.token(token).build().unwrap();
            let work: WorkClient = client.proxy();
            seen +=
                &format!("{client:?} {work:?} {:?} {:?}", work.write().await, client.set_token("hunter 3"));
        }
        for headers in [bearer(token), format!("{JSON}authorization: {token}\r\n")] {
            seen += &http(plain.address(), "POST /inner", &headers, &json_call("reject", "[]")).await.1;
        }
        // A damaged key is reported at the next handshake.
        std::fs::write(&identity.key, key.replace("-----END", "!")).unwrap();
    }
    seen += &format!("{:?}", plain.provider.handle().set_tokens([("hunter/4=", "shop")]));
    plain.provider.handle().set_tokens([("shop", "hunter5")]).unwrap();
    plain.provider.shutdown().await.unwrap();

    seen += &(log.text() + &rpc_core::metrics::render());
    assert!(
        seen.contains("Ok(0)") && seen.contains("DEBUG") && seen.contains("keeping the last good"),
        "{seen}"
    );
    assert!(!seen.contains("hunter") && !seen.contains(key.lines().nth(1).unwrap()), "{seen}");
}
