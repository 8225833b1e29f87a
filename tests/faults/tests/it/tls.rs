//! TLS, mutual TLS and the replacement of certificates.

use std::path::Path;

use rpc_core::Result;
use rpc_core::tls::{ClientTls, ServerTls};
use test_support::certs::{Authority, Identity};

use crate::support::*;

fn serving(identity: &Identity) -> ServerTls {
    ServerTls::new(&identity.cert, &identity.key)
}

fn trusting(authority: &Authority) -> ClientTls {
    ClientTls::new(authority.root())
}

fn showing(authority: &Authority, identity: &Identity) -> ClientTls {
    trusting(authority).identity(&identity.cert, &identity.key)
}

async fn start(tls: ServerTls) -> Node {
    Node::start(0, Provider::builder().tls(tls)).await
}

/// The caller's name, over a new connection.
async fn call(node: &Node, tls: ClientTls) -> Result<Option<String>> {
    proxy(direct([node.address()]).tls(tls)).caller().await
}

fn replace(file: &Path, with: &Path) {
    std::fs::copy(with, file).unwrap();
}

#[track_caller]
fn assert_no_connection(result: Result<Option<String>>, text: &str) {
    assert_fails(result, ErrorKind::Connect, Outcome::NotRun, text);
}

#[tokio::test]
async fn small_and_large_calls_cross_tls_and_the_drain_closes_it() {
    let authority = Authority::generate();
    let node = start(serving(&authority.issue(&["127.0.0.1"]))).await;
    let work = proxy(patient(direct([node.address()])).tls(trusting(&authority)));
    let (up, down, caller) =
        tokio::join!(work.upload(vec![0; 3 << 20].into()), work.download(3 << 20), work.caller());
    assert_eq!((up.unwrap(), caller.unwrap()), (0, None));
    assert!(down.unwrap() == vec![b'x'; 3 << 20]);
    tokio::time::timeout(ms(20_000), node.provider.shutdown()).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_providers_certificate_must_have_the_right_name_and_authority() {
    simulate_time();
    let (authority, other) = (Authority::generate(), Authority::generate());
    let node = start(serving(&authority.issue(&["orders.internal"]))).await;
    call(&node, trusting(&authority).server_name("orders.internal")).await.unwrap();
    assert_no_connection(call(&node, trusting(&authority)).await, "not valid for name");
    assert_no_connection(call(&node, trusting(&other).server_name("orders.internal")).await, "certificate");
}

#[tokio::test]
async fn neither_side_falls_back_to_plain_text() {
    simulate_time();
    let authority = Authority::generate();
    let (secure, plain) = (start(serving(&authority.issue(&["127.0.0.1"]))).await, Node::plain().await);
    assert_no_connection(secure.proxy().caller().await, "does it need TLS?");
    assert_no_connection(call(&plain, trusting(&authority)).await, "TLS handshake failed");
}

#[tokio::test]
async fn mutual_tls_names_the_caller_and_refuses_strangers() {
    simulate_time();
    let (authority, other) = (Authority::generate(), Authority::generate());
    let node = start(serving(&authority.issue(&["127.0.0.1"])).client_ca(authority.root())).await;
    let named = call(&node, showing(&authority, &authority.issue(&["shop.internal"]))).await;
    assert_eq!(named.unwrap().as_deref(), Some("shop.internal"));
    assert_eq!(call(&node, showing(&authority, &authority.issue(&[]))).await.unwrap(), None);

    let anonymous = call(&node, trusting(&authority)).await;
    assert_fails(anonymous, ErrorKind::Unauthenticated, Outcome::NotRun, "client certificate");
    assert_no_connection(call(&node, showing(&authority, &other.issue(&["shop.internal"]))).await, "");
}

#[tokio::test]
async fn with_tokens_and_a_client_authority_a_caller_needs_both() {
    simulate_time();
    let authority = Authority::generate();
    let tls = serving(&authority.issue(&["127.0.0.1"])).client_ca(authority.root());
    let node = Node::start(0, Provider::builder().tls(tls).token("shop", "secret")).await;
    let certified = showing(&authority, &authority.issue(&["pod.internal"]));
    let with_token = |tls| proxy(direct([node.address()]).tls(tls).token("secret"));
    assert_eq!(with_token(certified.clone()).caller().await.unwrap().as_deref(), Some("shop"));
    for result in [call(&node, certified).await, with_token(trusting(&authority)).caller().await] {
        assert_fails(result, ErrorKind::Unauthenticated, Outcome::NotRun, "needs");
    }
}

#[tokio::test]
async fn a_providers_certificate_is_replaced_without_a_restart_or_a_gap() {
    simulate_time();
    let (old, new) = (Authority::generate(), Authority::generate());
    let (live, renewed) = (old.issue(&["127.0.0.1"]), new.issue(&["127.0.0.1"]));
    let node = start(serving(&live)).await;
    let open = proxy(direct([node.address()]).tls(trusting(&old)));
    open.write().await.unwrap();

    std::fs::remove_file(&live.cert).unwrap();
    call(&node, trusting(&old)).await.unwrap();
    replace(&live.cert, &renewed.cert);
    call(&node, trusting(&old)).await.unwrap();
    replace(&live.key, &renewed.key);
    call(&node, trusting(&new)).await.unwrap();
    assert_no_connection(call(&node, trusting(&old)).await, "certificate");
    open.write().await.unwrap();
}

#[tokio::test]
async fn a_clients_certificate_and_the_authority_that_checks_it_are_replaced_without_a_restart() {
    simulate_time();
    let (servers, old, new) = (Authority::generate(), Authority::generate(), Authority::generate());
    let node = start(serving(&servers.issue(&["127.0.0.1"])).client_ca(old.root())).await;
    let relay = Relay::start(node.address()).await;
    let (live, renewed) = (old.issue(&["old.internal"]), new.issue(&["new.internal"]));
    let work = proxy(direct([relay.address()]).tls(showing(&servers, &live)));
    assert_eq!(work.caller().await.unwrap().as_deref(), Some("old.internal"));

    replace(&old.root(), &new.root());
    relay.cut();
    sleep(ms(20)).await;
    assert_no_connection(work.caller().await, "");
    replace(&live.cert, &renewed.cert);
    replace(&live.key, &renewed.key);
    assert_eq!(work.caller().await.unwrap().as_deref(), Some("new.internal"));
}

#[tokio::test]
async fn files_saved_on_windows_work() {
    simulate_time();
    let authority = Authority::generate();
    let identity = authority.issue(&["127.0.0.1"]);
    for file in [&identity.cert, &identity.key, &authority.root()] {
        let text = std::fs::read_to_string(file).unwrap();
        std::fs::write(file, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    call(&start(serving(&identity)).await, trusting(&authority)).await.unwrap();
}

#[tokio::test]
async fn a_bad_file_is_refused_at_the_start_by_its_name() {
    let authority = Authority::generate();
    let (one, other) = (authority.issue(&["127.0.0.1"]), authority.issue(&["127.0.0.1"]));
    let missing = one.cert.with_extension("missing");
    for (cert, key, named, cause) in [
        (&missing, &one.key, &missing, "cannot use"),
        (&one.key, &one.key, &one.key, "no certificate"),
        (&one.cert, &other.cert, &other.cert, "no unencrypted private key"),
        (&one.cert, &other.key, &other.key, "do not work together"),
    ] {
        let result =
            Provider::builder().tls(ServerTls::new(cert, key)).service(Worker::new(0).server()).start().await;
        let error = assert_fails(result, ErrorKind::Config, Outcome::NotRun, cause);
        assert!(error.message().contains(named.to_str().unwrap()), "{error}");
    }
    assert_bad_setting(
        through(&memory()).tls(trusting(&authority).server_name("a b")).build(),
        "server_name",
    );
}
