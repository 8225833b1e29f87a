//! Who can reach a provider that was given no credential, and where a token may travel.

use std::net::SocketAddr;

use rpc_core::ProviderBuilder;
use rpc_core::tls::ServerTls;
use test_support::certs::Authority;

use crate::raw::*;
use crate::support::*;

fn provider() -> ProviderBuilder {
    Provider::builder().service(Worker::new(0).server())
}

#[tokio::test]
async fn by_default_a_provider_binds_loopback() {
    assert!(Node::plain().await.address().ip().is_loopback());
}

#[tokio::test]
async fn off_loopback_a_provider_needs_a_credential_and_a_token_needs_tls() {
    let authority = Authority::generate();
    let identity = authority.issue(&["localhost"]);
    let (wildcard, tls) = (|| provider().bind("0.0.0.0:0"), ServerTls::new(identity.cert, identity.key));
    for anonymous in
        [wildcard(), wildcard().tls(tls.clone()), wildcard().allow_plaintext(), provider().bind("[::]:0")]
    {
        assert_bad_setting(anonymous.start().await, "allow_anonymous");
    }
    for plain in [wildcard().token("shop", "secret"), wildcard().token("shop", "secret").allow_anonymous()] {
        assert_bad_setting(plain.start().await, "allow_plaintext");
    }
    for allowed in [
        wildcard().allow_anonymous(),
        wildcard().token("shop", "secret").allow_plaintext(),
        wildcard().token("shop", "secret").tls(tls.clone()),
        wildcard().tls(tls.client_ca(authority.root())),
    ] {
        allowed.start().await.unwrap().shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_mounted_provider_needs_a_credential_even_on_loopback() {
    let address = SocketAddr::from(([127, 0, 0, 1], 7000));
    assert_bad_setting(provider().start_mounted(address).await, "allow_anonymous");
    for allowed in [provider().allow_anonymous(), provider().token("shop", "secret")] {
        allowed.start_mounted(address).await.unwrap().shutdown().await.unwrap();
    }
}

/// `0.0.0.0` is not a loopback address, yet Linux connects it to this machine, so the relay sees whatever is sent.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_sends_its_token_off_loopback_unencrypted_only_when_allowed() {
    simulate_time();
    let (_node, relay) = Node::behind_relay(0).await;
    let client = || direct([SocketAddr::from(([0, 0, 0, 0], relay.address().port()))]).token("secret");
    assert_bad_setting(proxy(client()).write().await, "allow_plaintext");
    sleep(ms(50)).await;
    assert_eq!(relay.connections(), 0);
    proxy(client().allow_plaintext()).write().await.unwrap();
}

#[tokio::test]
async fn a_web_page_cannot_call_or_read_a_loopback_provider() {
    simulate_time();
    let node = Node::plain().await;
    let (address, call) = (node.address(), json_call("write", "[]"));
    let (origin, rebound) = ("origin: https://page.example\r\n", "host: page.example\r\n");
    for (line, headers, status) in [
        ("POST /inner", format!("{JSON}{origin}"), 403),
        ("POST /inner", format!("{JSON}origin: null\r\n"), 403),
        ("POST /inner", format!("{JSON}{rebound}origin: http://page.example\r\n"), 403),
        ("POST /inner", "content-type: text/plain\r\n".to_owned(), 415),
        ("POST /inner", "content-type: application/x-www-form-urlencoded\r\n".to_owned(), 415),
        ("POST /inner", String::new(), 415),
        ("OPTIONS /inner", origin.to_owned(), 405),
        ("GET /inner", format!("{origin}connection: upgrade\r\nupgrade: websocket\r\n"), 403),
        ("POST /inner/echo", origin.to_owned(), 403),
        ("GET /inner/services", rebound.to_owned(), 403),
        ("GET /inner/metrics", rebound.to_owned(), 403),
    ] {
        let sent = request(line, &format!("{headers}connection: close\r\n"), &call);
        let answer = Peer::sending(address, sent).await.rest().await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{line} {headers}: {answer}");
        assert!(!answer.contains("access-control"), "{answer}");
    }
    assert_eq!(node.worker.started(), 0);
    assert_eq!(get(address, "/inner/services").await, 200);
}
