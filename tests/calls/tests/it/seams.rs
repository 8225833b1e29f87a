//! A protocol with its own encoding, written from outside the crate, on both sides of a call.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use rpc_core::ErrorKind::{Application, BadRequest, Connect, Draining};
use rpc_core::Outcome::{NotRun, Ran};
use rpc_core::frontend::{Exchange, Frontend, RequestBody};
use rpc_core::transport::{
    Body, Call, Dispatcher, Format, Grant, Hosted, Limits, MethodSpec, Node, Part, Protocol, Reply, Value,
    Values,
};
use rpc_core::{
    Bytes, CallExt, CallOptions, Client, Codec, Error, ErrorKind, Provider, ResponseBody, Result, async_trait,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::fails;
use crate::support::feed::{Feed, FeedClient, Then, drain, feeder, numbers};
use crate::support::work::{OrderError, Work, WorkClient, Worker};

/// JSON, backwards. No codec of the framework could read it.
struct Backwards;

impl Format for Backwards {
    fn encode(&self, method: &MethodSpec, part: Part, values: &[Value], limits: Limits) -> Result<Bytes> {
        Ok(Codec::Json.encode(method, part, values, limits)?.iter().rev().copied().collect())
    }

    fn decode(
        &self,
        method: &MethodSpec,
        part: Part,
        bytes: Bytes,
        limits: Limits,
        grant: Grant<'_>,
    ) -> Result<Values> {
        Codec::Json.decode(method, part, bytes.iter().rev().copied().collect(), limits, grant)
    }
}

/// Hands each call to the provider that has its address.
struct Switchboard(HashMap<&'static str, Dispatcher>);

#[async_trait]
impl Protocol for Switchboard {
    fn format(&self) -> Arc<dyn Format> {
        Arc::new(Backwards)
    }

    async fn call(&self, node: &Node, call: Call) -> Result<Reply> {
        let dispatcher = self.0.get(node.address()).ok_or(Error::new(Connect, "nobody is there"))?;
        dispatcher.call(self.format(), call).await
    }
}

/// A client that knows a live node and a dead one.
async fn start(worker: &Worker) -> (Provider, Client) {
    let provider = Provider::builder().service(worker.server()).service(feeder().1).start().await.unwrap();
    let switchboard = Switchboard(HashMap::from([("live:1", provider.dispatcher())]));
    let registry = rpc_registry::connect_lazy("static://live:1,dead:1").unwrap();
    (provider, Client::builder().registry(registry).protocol(switchboard).build().unwrap())
}

#[tokio::test]
async fn values_errors_metadata_and_deadlines_pass_and_a_dead_node_is_avoided() {
    let worker = Worker::default();
    let (provider, client) = start(&worker).await;
    let work: WorkClient = client.proxy();
    let mut attempts = 0;
    for _ in 0..20 {
        let (echoed, info) = work.echo("Zoë").with_info().await;
        assert_eq!(echoed.unwrap(), "Zoë");
        attempts += info.attempts;
    }
    assert!(attempts <= 23 && worker.runs() == 20, "{attempts} attempts");

    assert!(matches!(work.order(9).await, Err(OrderError::OutOfStock { left: 3 })));
    let (seen, info) =
        work.look().with_options(CallOptions::new().metadata("tenant", "acme")).with_info().await;
    let seen = seen.unwrap();
    assert!(seen.metadata["tenant"] == "acme" && seen.remaining.is_some());
    assert_eq!(info.metadata.get("served-by"), Some("Zoë"));
    work.hold_oneway(1).await.unwrap();

    let unreadable = Call::new("Work", "1.0", "echo", Bytes::from_static(br#"{"text":""}"#));
    fails(provider.dispatcher().call(Arc::new(Backwards), unreadable).await, BadRequest, NotRun, "decode");
}

#[tokio::test]
async fn streams_pass_both_ways_and_end_at_a_drain() {
    let (provider, client) = start(&Worker::default()).await;
    let feed: FeedClient = client.proxy();
    assert_eq!(feed.sum(7, numbers(3, Then::End)).await.unwrap(), 13);
    let (doubled, end) = drain(feed.double(numbers(3, Then::Fail)).await.unwrap()).await;
    assert_eq!(doubled, [2, 4, 6]);
    fails(end, Application, Ran, "Feed@1.0 double");

    let endless = feed.count(1, Then::Wait).await.unwrap();
    let ((items, end), drained) = tokio::join!(drain(endless), provider.shutdown());
    assert!(items == [1] && drained.is_ok());
    fails(end, Draining, Ran, "shutting down");
}

/// Takes a method's name from a header, and its arguments from another.
struct InHeaders;

impl Frontend for InHeaders {
    fn start(&mut self, hosted: &[Hosted], _: Limits) -> Result<()> {
        let has_work = hosted.iter().any(|hosted| hosted.spec.name == "Work");
        if has_work { Ok(()) } else { Err(Error::new(ErrorKind::Config, "there is no Work")) }
    }

    fn takes(&self, headers: &HeaderMap) -> bool {
        headers.contains_key("x-echo")
    }

    fn answer(
        &self,
        request: Request<RequestBody>,
        mut exchange: Exchange,
    ) -> BoxFuture<'_, Response<ResponseBody>> {
        assert!(!request.headers().contains_key("authorization"));
        let call =
            Call::new("Work", "1.0", "echo", Bytes::copy_from_slice(request.headers()["x-echo"].as_bytes()));
        Box::pin(async move {
            let text = match exchange.call(Arc::new(Codec::Json), call).await {
                Ok(Reply { body: Body::Value(value), .. }) => value,
                other => format!("{other:?}").into(),
            };
            Response::new(exchange.body(text, HeaderMap::new(), |_| HeaderMap::new()))
        })
    }
}

#[tokio::test]
async fn a_frontend_shares_the_port_and_its_credentials() {
    let builder = || Provider::builder().frontend(InHeaders).token("tester", "a-secret-of-some-length");
    fails(builder().service(feeder().1).start().await, ErrorKind::Config, NotRun, "there is no Work");
    let provider = builder().service(Worker::default().server()).start().await.unwrap();
    for (token, answer) in [("a-secret-of-some-length", r#""hi""#), ("wrong", "(unauthenticated, not_run)")] {
        let mut socket = tokio::net::TcpStream::connect(provider.local_addr()).await.unwrap();
        let request = format!("GET / HTTP/1.0\r\nx-echo: [\"hi\"]\r\nauthorization: Bearer {token}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.contains(answer), "{response}");
    }
}
