//! `provider-demo` and `consumer-demo`.

use serde_json::{Value, json};
use test_support::redis::Redis;
use test_support::{eventually, free_port, rabbitmq};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::programs::{CONSUMER, Home, PROVIDER, Running, ready};

const REPLIES: &str =
    "HelloService 1.0: Hello, Ada\nHelloService 2.0: Good to see you, Ada\nByeService 1.0: Ada says bye\n";

fn request(service: &str, version: &str, method: &str) -> String {
    json!({"service": service, "version": version, "method": method, "args": {"name": "Zoë"}}).to_string()
}

#[tokio::test]
async fn two_terminals_work_with_no_set_up() {
    let home = Home::new();
    let (_provider, address) = home.provider(&[]).await;
    let ended = home.run(CONSUMER, &["--calls", "4"]).await;
    assert_eq!(ended.out, format!("{REPLIES}{address} answered 12\n12 calls, 0 failed\n"));
    assert_eq!((ended.code, &*ended.err), (Some(0), ""));
}

#[tokio::test]
async fn curl_gets_all_three_answers() {
    let home = Home::new();
    let (_provider, address) = home.provider(&[]).await;
    for (request, answer) in [
        (request("HelloService", "1.0", "say_hello"), "Hello, Zoë"),
        (request("HelloService", "2.0", "say_hello"), "Good to see you, Zoë"),
        (request("ByeService", "1.0", "say_bye"), "Zoë says bye"),
    ] {
        let url = format!("http://{address}/inner");
        let ended =
            home.run("curl", &["-sS", "-H", "content-type: application/json", "-d", &request, &url]).await;
        assert_eq!(
            serde_json::from_str::<Value>(&ended.out).ok(),
            Some(json!({"result": answer})),
            "{ended:?}"
        );
    }
}

#[tokio::test]
async fn sigterm_and_ctrl_c_deregister_and_fail_no_call() {
    let (home, redis) = (Home::new(), Redis::start().await);
    // No record can lapse during the test, so one that goes was withdrawn.
    let url = format!("{}?lease=1h&timeout=30s", redis.url());
    let registry = rpc_registry::connect(&url).await.unwrap();
    let (_stays, address) = home.provider(&["--registry", &url]).await;
    for signal in ["TERM", "INT"] {
        let (leaves, _) = home.provider(&["--registry", &url]).await;
        assert_eq!(registry.list(None).await.unwrap().len(), 6);
        let flags = ["--registry", &url, "--calls", "200", "--interval", "2ms"];
        let mut consumer = Running::start(&mut home.command(CONSUMER, &flags));
        consumer.printed(REPLIES).await;

        leaves.process.signal(signal);
        leaves.ended().await.assert(0, "draining");
        let records = registry.list(None).await.unwrap();
        assert_eq!(Vec::from_iter(records.iter().map(|record| &record.address)), [&address; 3]);
        consumer.ended().await.assert(0, "600 calls, 0 failed");
    }
}

#[tokio::test]
async fn a_drain_answers_the_request_that_is_under_way() {
    let home = Home::new();
    let (provider, address) = home.provider(&[]).await;
    let body = request("ByeService", "1.0", "say_bye");
    let head = format!(
        "POST /inner HTTP/1.1\r\nhost: {address}\r\ncontent-type: application/json\r\n\
         content-length: {}\r\nexpect: 100-continue\r\n\r\n",
        body.len()
    );
    let mut socket = TcpStream::connect(&address).await.unwrap();
    socket.write_all(head.as_bytes()).await.unwrap();
    socket.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();

    provider.process.signal("TERM");
    eventually("the port to close", async || TcpStream::connect(&address).await.is_err()).await;
    socket.write_all(body.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains("Zoë says bye") || answer.contains(r#""outcome":"not_run""#), "{answer}");
    provider.ended().await.assert(0, "draining");
}

#[tokio::test]
async fn a_second_signal_ends_a_drain_that_a_peer_holds_up() {
    let home = Home::new();
    let mut command = home.command(PROVIDER, &[]);
    let (provider, address) =
        ready(command.envs([("RPC_DRAIN_TIMEOUT", "1h"), ("RPC_IDLE_TIMEOUT", "1h")])).await;
    let mut socket = TcpStream::connect(&address).await.unwrap();
    socket.write_all(b"GET /inner HTTP/1.1\r\nconnection: upgrade\r\nupgrade: rpc/1\r\n\r\n").await.unwrap();
    socket.read_exact(&mut [0; "HTTP/1.1 101".len()]).await.unwrap();

    provider.process.signal("TERM");
    eventually("the port to close", async || TcpStream::connect(&address).await.is_err()).await;
    provider.process.signal("TERM");
    provider.ended().await.assert(0, "draining");
}

#[tokio::test]
async fn flags_replace_their_variables() {
    let (home, bind) = (Home::new(), format!("127.0.0.1:{}", free_port()));
    let url = format!("local://{}/registry", home.0.path().display());
    let mut command =
        home.command(PROVIDER, &["--bind", &bind, "--advertise", "localhost:81", "--registry", &url]);
    command.envs([("RPC_BIND", "no"), ("RPC_ADVERTISE", "no"), ("RPC_REGISTRY", "no"), ("RPC_WEIGHT", "7")]);
    let (_provider, address) = ready(&mut command).await;
    let records = rpc_registry::connect(&url).await.unwrap().list(None).await.unwrap();
    assert_eq!((address, &*records[0].address, records[0].weight), (bind, "localhost:81", 7));
}

#[tokio::test]
async fn a_provider_with_a_token_serves_only_those_who_show_it() {
    let home = Home::new();
    let _provider = ready(home.command(PROVIDER, &[]).env("RPC_TOKEN", "right")).await;
    let call = |token| Running::start(home.command(CONSUMER, &[]).env("RPC_TOKEN", token)).ended();
    call("right").await.assert(0, REPLIES);
    call("wrong").await.assert(1, "unauthenticated");
    home.run(CONSUMER, &[]).await.assert(1, "3 calls, 3 failed");
}

#[tokio::test]
async fn calls_go_through_rabbitmq_with_no_registry_in_common() {
    let rabbit = rabbitmq::shared().await;
    let (home, elsewhere, url) = (Home::new(), Home::new(), rabbit.url());
    let (provider, _) = home.provider(&["--amqp", &url]).await;
    let ended = elsewhere.run(CONSUMER, &["--amqp", &url, "--calls", "5"]).await;
    ended.assert(0, REPLIES);
    assert!(ended.out.contains("15 calls, 0 failed") && !ended.out.contains(":guest@"), "{ended:?}");
    provider.process.signal("TERM");
    provider.ended().await.assert(0, "draining");
    elsewhere.run(CONSUMER, &["--amqp", &url]).await.assert(1, "3 calls, 3 failed");
}

#[tokio::test]
async fn a_consumer_with_no_provider_fails_and_says_so() {
    let ended = Home::new().run(CONSUMER, &[]).await;
    ended.assert(1, "no provider is registered");
    assert_eq!(ended.out, "3 calls, 3 failed\n");
}

#[tokio::test]
async fn a_bad_url_or_a_dead_server_is_explained_without_the_password() {
    let (home, redis) = (Home::new(), Redis::start().await);
    let mut stopped = Redis::start().await;
    stopped.stop();
    let dead = stopped.address().to_string();
    for (flag, url, cause) in [
        ("--registry", format!("reddis://:hunter2@{dead}"), "unknown scheme"),
        ("--registry", "redis://:hunter2@127.0.0.1:port".to_owned(), "port is not a number"),
        ("--registry", format!("redis://:hunter2@{dead}"), &dead),
        ("--registry", format!("redis://app:hunter2@{}?timeout=30s", redis.address()), "password"),
        ("--amqp", format!("amqp://app:hunter2@{dead}"), &dead),
    ] {
        for program in [PROVIDER, CONSUMER] {
            let ended = home.run(program, &[flag, &url]).await;
            ended.assert(1, cause);
            assert!(ended.out.is_empty() && ended.err.lines().last().unwrap().contains(cause), "{ended:?}");
            assert!(!ended.err.contains("hunter2"), "{ended:?}");
        }
    }
}

#[tokio::test]
async fn a_bad_flag_exits_with_2_and_a_bad_setting_with_1() {
    let home = Home::new();
    home.run(CONSUMER, &["--calls", "many"]).await.assert(2, "--calls");
    home.run(PROVIDER, &["--port", "1"]).await.assert(2, "--port");
    home.run(PROVIDER, &["--bind", "7000"]).await.assert(1, "`bind`");
    Running::start(home.command(CONSUMER, &[]).env("RPC_RETRIES", "some"))
        .ended()
        .await
        .assert(1, "RPC_RETRIES");
}
