//! Spans, as the OpenTelemetry SDK exports them.

use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use rpc_core::{CallExt, CallOptions};
use serde_json::json;
use test_support::eventually;
use tracing::Instrument;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::layer::SubscriberExt;

use crate::support::work::{Forwarder, How, SECRET, Work, WorkClient, WorkServer, Worker};
use crate::support::{Rig, SHORT, client, curl};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

/// Collects the spans of this thread, on which the test's whole runtime runs.
struct Spans(InMemorySpanExporter, #[expect(dead_code, reason = "held for its drop")] DefaultGuard);

impl Spans {
    fn collect() -> Self {
        // With only one subscriber, tracing would cache another thread's lack of interest in a span for all threads.
        static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));

        let exporter = InMemorySpanExporter::default();
        let tracer =
            SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build().tracer("test");
        let layers = tracing_subscriber::registry().with(tracing::level_filters::LevelFilter::INFO);
        Self(
            exporter,
            tracing::subscriber::set_default(layers.with(tracing_opentelemetry::layer().with_tracer(tracer))),
        )
    }

    async fn ended(&self, count: usize) -> Vec<SpanData> {
        eventually("spans to end", async || self.0.get_finished_spans().unwrap().len() >= count).await;
        self.0.get_finished_spans().unwrap()
    }
}

fn children<'a>(spans: &'a [SpanData], parent: &SpanData) -> Vec<&'a SpanData> {
    spans.iter().filter(|span| span.parent_span_id == parent.span_context.span_id()).collect()
}

fn attribute(span: &SpanData, key: &str) -> String {
    span.attributes.iter().find(|pair| pair.key.as_str() == key).unwrap().value.to_string()
}

fn status(span: &SpanData) -> &str {
    match &span.status {
        Status::Error { description } => description,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn spans_follow_the_rpc_conventions_and_name_the_caller() {
    let spans = Spans::collect();
    let rig = Rig::of(Worker::default().server()).await;
    let work: WorkClient = client(&[rig.address]).program_name("checkout").build().unwrap().proxy();
    work.echo("").await.unwrap();

    let spans = spans.ended(3).await;
    let of_kind = |kind| spans.iter().find(|span| span.span_kind == kind).unwrap();
    let (sent, served) = (of_kind(SpanKind::Client), of_kind(SpanKind::Server));
    for span in [sent, served] {
        let values =
            ["rpc.system", "rpc.service", "rpc.method", "server.address"].map(|key| attribute(span, key));
        assert_eq!(values, ["rpc_core", "Work", "echo", "127.0.0.1"]);
        assert!(span.attributes.contains(&KeyValue::new("server.port", i64::from(rig.address.port()))));
        assert_eq!(span.status, Status::Unset);
    }
    assert_eq!(attribute(sent, "rpc.call_id"), attribute(served, "rpc.call_id"));
    assert_eq!([attribute(served, "caller"), attribute(served, "client.address")], ["checkout", "127.0.0.1"]);
}

#[tokio::test]
async fn a_caller_with_a_credential_is_named_by_that_and_by_its_program() {
    let spans = Spans::collect();
    let builder = rpc_core::Provider::builder().bind("127.0.0.1:0").token("shop", "s3cret");
    let provider = builder.service(PingServer::new(Pong)).start().await.unwrap();
    let caller = client(&[provider.local_addr()]).token("s3cret").program_name("checkout");
    caller.build().unwrap().proxy::<PingClient>().ping().await.unwrap();

    let spans = spans.ended(3).await;
    let served = spans.iter().find(|span| span.span_kind == SpanKind::Server).unwrap();
    assert_eq!(["caller", "program"].map(|key| attribute(served, key)), ["shop", "checkout"]);
}

#[tokio::test]
async fn the_spans_of_a_grpc_call_name_that_system() {
    let spans = Spans::collect();
    let proto = rpc_grpc::export_proto::<PingClient>("").unwrap();
    let grpc =
        rpc_grpc::Grpc::new().service::<PingClient>(rpc_grpc::Proto::new("ping.proto", proto)).unwrap();
    let builder = rpc_core::Provider::builder().bind("127.0.0.1:0").service(PingServer::new(Pong));
    let provider = builder.frontend(grpc.clone()).start().await.unwrap();
    let ping: PingClient = client(&[provider.local_addr()]).protocol(grpc).build().unwrap().proxy();
    ping.ping().await.unwrap();

    let spans = spans.ended(3).await;
    let system = |kind| attribute(spans.iter().find(|span| span.span_kind == kind).unwrap(), "rpc.system");
    assert_eq!([SpanKind::Client, SpanKind::Server].map(system), ["grpc", "grpc"]);
}

#[rpc_core::rpc_service(version = "1.0")]
trait Ping {
    async fn ping(&self) -> rpc_core::Result<()>;
}

struct Pong;

#[rpc_core::async_trait]
impl Ping for Pong {
    async fn ping(&self) -> rpc_core::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_timeout_fails_the_attempt_as_well_as_the_call() {
    let spans = Spans::collect();
    let rig = Rig::of(Worker::default().server()).await;
    let work: WorkClient = rig.proxy();
    work.echo("").await.unwrap();
    work.hold().with_options(CallOptions::new().timeout(SHORT)).await.unwrap_err();
    let spans = spans.ended(5).await;
    let held = spans.iter().filter(|span| span.name == "Work/hold" && span.span_kind != SpanKind::Server);
    assert_eq!(Vec::from_iter(held.map(|span| status(span).starts_with("timeout: "))), [true, true]);
}

#[tokio::test]
async fn one_trace_runs_through_three_services() {
    let spans = Spans::collect();
    let last = Rig::of(Worker::default().server()).await;
    let limit = tower::limit::ConcurrencyLimitLayer::new(1);
    let middle = Rig::of(WorkServer::new(Forwarder(last.proxy())).layer(limit)).await;
    let first = Rig::of(WorkServer::new(Forwarder(middle.proxy()))).await;
    first.proxy::<WorkClient>().echo("").instrument(tracing::info_span!("checkout")).await.unwrap();

    let spans = spans.ended(10).await;
    let root = spans.iter().find(|span| span.name == "checkout").unwrap();
    assert!(spans.iter().all(|span| span.span_context.trace_id() == root.span_context.trace_id()));
    let line = std::iter::successors(Some(root), |span| children(&spans, span).pop()).skip(1);
    let hop =
        [("Work/echo", SpanKind::Internal), ("Work/echo", SpanKind::Client), ("Work/echo", SpanKind::Server)];
    assert_eq!(
        Vec::from_iter(line.map(|span| (&*span.name, span.span_kind.clone()))),
        [hop.clone(), hop.clone(), hop].concat()
    );
}

#[tokio::test]
async fn each_attempt_has_a_span_that_says_how_it_failed() {
    let spans = Spans::collect();
    let rig = Rig::of(Worker::default().server()).await;
    rig.proxy::<WorkClient>().fail(How::Unavailable).await.unwrap_err();

    let spans = spans.ended(7).await;
    let call = spans.iter().find(|span| span.span_kind == SpanKind::Internal).unwrap();
    let attempts = children(&spans, call);
    assert_eq!(Vec::from_iter(attempts.iter().map(|span| attribute(span, "number"))), ["1", "2", "3"]);
    assert_eq!(attribute(attempts[0], "node"), rig.address.to_string());
    for span in &spans {
        assert!(status(span).starts_with("unavailable: ") && status(span).len() > 13, "{}", status(span));
        assert_eq!(attribute(span, "error.type"), "unavailable");
        assert_eq!(
            [attribute(span, "error.kind"), attribute(span, "error.outcome")],
            ["unavailable", "not_run"]
        );
    }
}

#[tokio::test]
async fn a_json_caller_joins_with_the_traceparent_header() {
    let spans = Spans::collect();
    let rig = Rig::of(Worker::default().server()).await;
    let header = format!("traceparent: 00-{TRACE}-{PARENT}-01");
    curl::post(rig.address, &["-H", &header], curl::body("Work.look", json!([]))).await;
    let span = &spans.ended(1).await[0];
    assert_eq!([span.span_context.trace_id().to_string(), span.parent_span_id.to_string()], [TRACE, PARENT]);
}

#[tokio::test]
async fn a_span_does_not_quote_a_value_that_was_refused() {
    let spans = Spans::collect();
    let rig = Rig::of(Worker::default().server()).await;
    let answer = curl::post(rig.address, &[], curl::body("Work.fail", json!(["hush-4821"]))).await;
    assert!(answer.json().to_string().contains("hush-4821"), "whoever sent it is shown it");
    let spans = spans.ended(1).await;
    assert!(status(&spans[0]).starts_with("bad_request: "));
    assert!(!format!("{spans:?}").contains("hush-4821"));
}

#[tokio::test]
async fn a_service_that_exports_nothing_passes_the_trace_on() {
    let last = Rig::of(Worker::default().server()).await;
    let first = Rig::of(WorkServer::new(Forwarder(last.proxy()))).await;
    let parent = format!("00-{TRACE}-{PARENT}-01");
    let options = ["-H", &format!("traceparent: {parent}"), "-H", "tracestate: a=b"];
    let answer = curl::post(first.address, &options, curl::body("Work.look", json!([]))).await;
    assert_eq!(answer.json()["result"]["metadata"], json!({"traceparent": parent, "tracestate": "a=b"}));
}

#[tokio::test]
async fn an_internal_errors_text_is_logged_with_the_reference_that_the_caller_gets() {
    let spans = Spans::collect();
    let rig = Rig::of(Worker::default().server()).await;
    let error = rig.proxy::<WorkClient>().fail(How::Internal).await.unwrap_err();
    let spans = spans.ended(3).await;
    let served = spans.iter().find(|span| span.span_kind == SpanKind::Server).unwrap();
    let logged = format!("{:?}", served.events);
    assert!(
        logged.contains(SECRET) && logged.contains(error.message().rsplit(' ').next().unwrap()),
        "{logged}"
    );
}

#[tokio::test]
async fn an_error_of_the_users_type_fails_the_span_on_both_sides() {
    let spans = Spans::collect();
    let rig = Rig::of(Worker::default().server()).await;
    rig.proxy::<WorkClient>().order(9).await.unwrap_err();
    for span in spans.ended(3).await.iter().filter(|span| span.name == "Work/order") {
        assert_eq!(status(span), "application: an error of the method's own type");
    }
}
