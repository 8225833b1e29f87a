//! `/inner` as curl sees it.

use rpc_core::Provider;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::curl::{JSON, body, call, command, get, post, request};
use crate::support::feed::feeder;
use crate::support::work::{SECRET, Worker};
use crate::support::{Rig, Way};

const VERSIONS: [(&str, &str); 2] = [("--http1.1", "HTTP/1.1"), ("--http2-prior-knowledge", "HTTP/2")];

async fn start() -> (Worker, Rig) {
    let worker = Worker::default();
    let builder =
        Provider::builder().max_message_size(64 * 1024).service(worker.server()).service(feeder().1);
    (worker, Rig::start(Way::Upgraded, builder).await)
}

#[tokio::test]
async fn arguments_go_by_name_or_by_position_over_both_http_versions() {
    let (_, rig) = start().await;
    for (option, version) in VERSIONS {
        for args in [json!({"text": "Zoë \"\n"}), json!(["Zoë \"\n"])] {
            let answer = post(rig.address, &[option], body("Work.echo", args)).await;
            assert_eq!((answer.status, answer.json()), (200, json!({"result": "Zoë \"\n"})));
            assert!(answer.head.starts_with(version));
            assert_eq!(answer.header("content-type"), Some("application/json"));
        }
    }
}

#[tokio::test]
async fn a_request_may_be_written_as_people_save_it() {
    let (_, rig) = start().await;
    let saved = "\u{feff}{\r\n\t\"method\": \"p\\u0069ng\",\r\n\t\"version\": \"1.0\", \"service\": \"Feed\"\r\n}\r\n\r\n";
    let options = ["-H", "Content-Type: Application/JSON; charset=utf-8"];
    assert_eq!(
        request(rig.address, "/inner", &options, Some(saved.as_bytes())).await.body,
        r#"{"result":null}"#
    );
    for none in [json!(null), json!({}), json!([])] {
        assert_eq!(call(rig.address, "Feed.ping", none).await.status, 200);
    }
}

#[tokio::test]
async fn a_large_request_is_as_good_or_bad_as_a_small_one() {
    let (_, rig) = start().await;
    let names = r#""service": "Work", "version": "1.0", "method": "echo""#;
    for text in ["x".to_owned(), "é".repeat(10_000)] {
        let args = format!(r#""args" : {{"text": "{text}"}}"#);
        for (body, status) in [
            (format!("\u{feff}{{{names},\r\n{args}\r\n}}\r\n"), 200),
            (format!("{{{args}, {names}}}"), 200),
            (format!("{{{names}, {args}, \"more\": {{}}}}"), 400),
            (format!("{{{names}, {args}, {args}}}"), 400),
            (format!("{{{names}, {args}}}}}"), 400),
            (format!("{{{names}, {args}"), 400),
        ] {
            let answer = request(
                rig.address,
                "/inner",
                &["-H", "content-type: application/json"],
                Some(body.as_bytes()),
            )
            .await;
            assert_eq!(answer.status, status, "{}", answer.body);
            match status {
                200 => assert_eq!(answer.json()["result"], text),
                _ => assert_eq!(answer.json()["error"]["outcome"], "not_run"),
            }
        }
    }
}

#[tokio::test]
async fn a_bad_request_is_told_its_mistake_and_runs_nothing() {
    let (worker, rig) = start().await;
    let echo = |args: &str| format!(r#"{{"service":"Work","version":"1.0","method":"echo","args":{args}}}"#);
    let cases: [(Vec<u8>, &str); 13] = [
        ("".into(), "EOF"),
        ("{\"service\": ".into(), "line 1"),
        ("7".into(), "an object with `service`"),
        (b"\xff\xfe{\0}\0".into(), "UTF-8"),
        (r#"{"service":"Work","method":"echo"}"#.into(), "missing field `version`"),
        (echo("[]").replace("args", "params").into(), "unknown field `params`"),
        ((echo("[\"a\"]") + "{}").into(), "trailing"),
        (echo(r#"{"txt":"a"}"#).into(), "txt"),
        (echo(r#"{"text":"a","text":"b"}"#).into(), "text"),
        (echo(r#"{"text":7}"#).into(), "text: invalid type"),
        (echo("{}").into(), "text"),
        (echo(r#"["a","b"]"#).into(), "argument"),
        (echo("\"a\"").into(), "bad arguments"),
    ];
    for (bytes, text) in cases {
        post(rig.address, &[], bytes).await.is_error(400, "bad_request", "not_run", text);
    }
    let deep = "[".repeat(20_000) + &"]".repeat(20_000);
    assert!(matches!(post(rig.address, &[], echo(&deep)).await.status, 400 | 413));
    let form = request(rig.address, "/inner", &[], Some(echo("[\"a\"]").as_bytes())).await;
    form.is_error(415, "bad_request", "not_run", "content-type: application/json");
    assert_eq!(worker.runs(), 0);
    assert_eq!(post(rig.address, &[], echo("[\"a\"]")).await.status, 200);
}

#[tokio::test]
async fn an_oversized_request_is_refused_however_it_is_sent() {
    let (worker, rig) = start().await;
    let ways: [&[&str]; 4] =
        [&[], &["-H", "expect:"], &["-H", "transfer-encoding: chunked"], &["--http2-prior-knowledge"]];
    for (options, size) in ways.into_iter().flat_map(|options| [(options, 65 * 1024), (options, 2 << 20)]) {
        let answer = post(rig.address, options, body("Work.echo", json!(["x".repeat(size)]))).await;
        answer.is_error(413, "too_large", "not_run", "65536");
    }
    assert_eq!(worker.runs(), 0);
}

#[tokio::test]
async fn each_failure_has_its_status() {
    let (_, rig) = start().await;
    let address = rig.address;
    call(address, "Wrok.echo", json!([])).await.is_error(404, "unknown_service", "not_run", "Feed, Work");
    call(address, "Work.ehco", json!([])).await.is_error(404, "unknown_method", "not_run", "echo");
    let version = body("Work.echo", json!([])).replace("1.0", "1.1");
    post(address, &[], version).await.is_error(404, "unknown_version", "not_run", "1.0");
    call(address, "Work.fail", json!(["Unavailable"])).await.is_error(
        503,
        "unavailable",
        "not_run",
        "warming",
    );
    call(address, "Work.fail", json!(["LibraryUnavailable"])).await.is_error(
        500,
        "unavailable",
        "ran",
        "full",
    );
    call(address, "Work.resize", json!([[], 100_000])).await.is_error(500, "too_large", "ran", "65536");

    let answer = call(address, "Work.fail", json!(["Application"])).await;
    answer.is_error(422, "application", "ran", "out of stock");
    assert_eq!(answer.header("rpc-meta-retry-in"), Some("5"));
    let answer = call(address, "Work.order", json!({"count": 9})).await;
    answer.is_error(422, "application", "ran", "detail");
    assert_eq!(answer.json()["error"]["detail"], json!({"OutOfStock": {"left": 3}}));
}

#[tokio::test]
async fn metadata_and_the_deadline_travel_as_headers() {
    let (_, rig) = start().await;
    let seconds =
        |seen: &Value| seen["result"]["remaining"]["secs"].as_u64().map(|left| left.next_multiple_of(100));
    let options = ["-H", "Rpc-Meta-Tenant: café", "-H", "rpc-timeout-ms: 200000", "-H", "cookie: a=b"];
    let answer = post(rig.address, &options, body("Work.look_timed", json!([]))).await;
    assert_eq!(answer.json()["result"]["metadata"], json!({"tenant": "café"}));
    assert_eq!((seconds(&answer.json()), answer.header("rpc-meta-served-by")), (Some(200), Some("Zoë")));

    assert_eq!(seconds(&call(rig.address, "Work.look_timed", json!([])).await.json()), Some(300));
    assert_eq!(seconds(&call(rig.address, "Work.look", json!([])).await.json()), None);
    let answer = post(rig.address, &["-H", "rpc-timeout-ms: 2s"], body("Work.look", json!([]))).await;
    answer.is_error(400, "bad_request", "not_run", "milliseconds");
}

#[tokio::test]
async fn a_caller_is_answered_at_its_deadline_while_the_handler_goes_on() {
    let (worker, rig) = start().await;
    let hold =
        |timeout| async move { post(rig.address, &["-H", timeout], body("Work.hold", json!([]))).await };
    hold("rpc-timeout-ms: 0").await.is_error(504, "timeout", "not_run", "before the handler");
    hold("rpc-timeout-ms: 700").await.is_error(504, "timeout", "unknown", "700ms");
    worker.release();
    assert_eq!((worker.finished_of(1).await, worker.runs()), (1, 1));
}

#[tokio::test]
async fn a_caller_that_hangs_up_drops_only_a_cancellable_handler() {
    for (option, _) in VERSIONS {
        let (worker, rig) = start().await;
        for target in ["Work.hold", "Work.hold_cancellable"] {
            worker.abandon(post(rig.address, &[option], body(target, json!([])))).await;
        }
        assert_eq!(worker.finished_of(1).await, 0);
        worker.release();
        assert_eq!(worker.finished_of(2).await, 1);
    }
}

#[tokio::test]
async fn a_oneway_call_is_answered_once_its_arguments_are_good() {
    let (worker, rig) = start().await;
    call(rig.address, "Work.hold_oneway", json!([256])).await.is_error(
        400,
        "bad_request",
        "not_run",
        "number",
    );
    assert_eq!(call(rig.address, "Work.hold_oneway", json!([1])).await.body, r#"{"result":null}"#);
    worker.release();
    assert_eq!(worker.finished_of(1).await, 1);
}

#[tokio::test]
async fn a_stream_comes_as_lines_and_a_break_is_its_last_line() {
    let (_, rig) = start().await;
    for (option, _) in VERSIONS {
        let count =
            async |to: u32, then| post(rig.address, &[option], body("Feed.count", json!([to, then]))).await;
        let whole = count(5000, "End").await;
        assert_eq!(whole.header("content-type"), Some("application/x-ndjson"));
        assert_eq!(whole.lines(), Vec::from_iter((1..=5000).map(|number| json!({"result": number}))));
        assert_eq!(count(0, "End").await.body, "");
        for (then, kind) in [("Fail", "application"), ("Panic", "panic")] {
            let broken = count(2, then).await;
            let [_, second, last] = &broken.lines()[..] else { panic!("{broken:?}") };
            assert_eq!((&second["result"], &last["error"]["kind"]), (&json!(2), &json!(kind)));
            assert!(!broken.body.contains(SECRET));
        }
    }
}

#[tokio::test]
async fn lines_arrive_as_they_are_made_and_hanging_up_drops_the_stream() {
    for (option, _) in VERSIONS {
        let (feeder, server) = feeder();
        let rig = Rig::of(server).await;
        let options = [option, "-H", JSON, "-d", &body("Feed.count", json!([1, "Wait"]))];
        let mut curl = command(rig.address, "/inner", &options).spawn().unwrap();
        let mut lines = BufReader::new(curl.stdout.take().unwrap()).lines();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), r#"{"result":1}"#);
        curl.kill().await.unwrap();
        feeder.source.is_dropped().await;
    }
}

#[tokio::test]
async fn a_stream_is_refused_where_json_cannot_carry_it() {
    let (_, rig) = start().await;
    call(rig.address, "Feed.sum", json!([0])).await.is_error(400, "unsupported", "not_run", "takes a stream");
    let answer = post(rig.address, &["--http1.0"], body("Feed.count", json!([1, "End"]))).await;
    answer.is_error(400, "unsupported", "not_run", "HTTP/1.1");
}

#[tokio::test]
async fn the_pages_beside_it_answer_and_no_others_do() {
    let (_, rig) = start().await;
    assert_eq!(get(rig.address, "/inner/health").await.json(), json!({"status": "ok"}));
    assert_eq!(request(rig.address, "/inner/echo", &[], Some(b"<b>hi</b>")).await.body, "<b>hi</b>");
    let services = get(rig.address, "/inner/services").await;
    assert!(services.json().is_object() && services.body.contains("Gives `size` bytes"));
    for path in ["/", "/health", "/inner/x", "/innerx", "/inner/health/x"] {
        get(rig.address, path).await.is_error(404, "bad_request", "not_run", "no such path");
    }
    get(rig.address, "/inner").await.is_error(400, "unsupported", "not_run", "POST");
    let put = request(rig.address, "/inner", &["-X", "PUT"], None).await;
    assert_eq!((put.status, put.header("allow")), (405, Some("GET, POST")));
}
