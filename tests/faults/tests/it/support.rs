//! Nodes, clients and clocks for the tests.

use std::fmt::Debug;
use std::io::Write;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

pub use faults_tests::{Work, WorkClient, Worker};
use parking_lot::Mutex;
pub use rpc_core::{CallExt, CallOptions, ErrorKind, Outcome, Provider, Proxy};
use rpc_core::{Client, ClientBuilder, Error, ProviderBuilder, Registry, Result};
pub use test_support::{Relay, eventually, simulate_time, within};
use tokio::task::JoinHandle;
pub use tokio::time::{Instant, sleep};
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Awaits `future`, which must take this many milliseconds of simulated time.
pub async fn taking<T>(millis: RangeInclusive<u64>, future: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let output = tokio::time::timeout(ms(*millis.end()), future).await;
    let output = output.unwrap_or_else(|_| panic!("it took over {millis:?} ms"));
    assert!(start.elapsed() >= ms(*millis.start()), "it took {:?}, not {millis:?} ms", start.elapsed());
    output
}

pub struct Node {
    pub worker: Worker,
    pub provider: Provider,
}

impl Node {
    pub async fn plain() -> Self {
        Self::start(0, Provider::builder()).await
    }

    pub async fn start(number: usize, builder: ProviderBuilder) -> Self {
        Self::serving(Worker::new(number), builder).await
    }

    pub async fn serving(worker: Worker, builder: ProviderBuilder) -> Self {
        Self { provider: builder.service(worker.server()).start().await.unwrap(), worker }
    }

    pub async fn registered(number: usize, registry: &Arc<dyn Registry>) -> Self {
        Self::start(number, Provider::builder().registry(registry.clone())).await
    }

    pub async fn behind_relay(number: usize) -> (Self, Relay) {
        let node = Self::start(number, Provider::builder()).await;
        let relay = Relay::start(node.address()).await;
        (node, relay)
    }

    pub fn address(&self) -> SocketAddr {
        self.provider.local_addr()
    }

    /// A proxy with default settings that knows only this node.
    pub fn proxy(&self) -> WorkClient {
        proxy(direct([self.address()]))
    }
}

/// A registry that no other test shares.
pub fn memory() -> Arc<dyn Registry> {
    static MADE: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let number = MADE.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    rpc_registry::connect_lazy(&format!("memory://faults{number}")).unwrap()
}

pub fn fixed(addresses: impl IntoIterator<Item = SocketAddr>) -> Arc<dyn Registry> {
    let addresses: Vec<_> = addresses.into_iter().map(|address| address.to_string()).collect();
    rpc_registry::connect_lazy(&format!("static://{}", addresses.join(","))).unwrap()
}

pub fn direct(addresses: impl IntoIterator<Item = SocketAddr>) -> ClientBuilder {
    through(&fixed(addresses))
}

pub fn through(registry: &Arc<dyn Registry>) -> ClientBuilder {
    Client::builder().registry(registry.clone())
}

/// For tests on the real clock, where a busy machine could run out the default timeouts.
pub fn patient(builder: ClientBuilder) -> ClientBuilder {
    builder.timeout(ms(50_000)).connect_timeout(ms(50_000))
}

pub fn proxy(builder: ClientBuilder) -> WorkClient {
    builder.build().unwrap().proxy()
}

pub fn once() -> CallOptions {
    CallOptions::new().retries(0)
}

/// Starts an unmarked call.
pub fn begin(work: &WorkClient) -> JoinHandle<Result<usize>> {
    let work = work.clone();
    tokio::spawn(async move { work.write().await })
}

/// Starts an unmarked call, and waits until its handler is held.
pub async fn hold(worker: &Worker, work: &WorkClient) -> JoinHandle<Result<usize>> {
    worker.held.send_replace(true);
    let (before, call) = (worker.running(), begin(work));
    eventually("the handler to start", async || worker.running() > before).await;
    call
}

/// How many of some unmarked calls each node gets. All must succeed.
pub async fn shares<const NODES: usize>(work: &WorkClient, calls: usize) -> [usize; NODES] {
    let mut counts = [0; NODES];
    for _ in 0..calls {
        counts[work.write().await.unwrap()] += 1;
    }
    counts
}

/// Each count must be within six standard deviations of what random picks would give.
#[track_caller]
pub fn assert_near<const NODES: usize>(counts: [usize; NODES], expected: [usize; NODES]) {
    let total: usize = expected.iter().sum();
    let near = |(count, expected): (&usize, usize)| {
        let variance = expected as f64 * (1.0 - expected as f64 / total as f64);
        count.abs_diff(expected) as f64 <= 6.0 * variance.sqrt()
    };
    assert!(counts.iter().zip(expected).all(near), "{counts:?} is far from {expected:?}");
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, outcome: Outcome, text: &str) -> Error {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (kind, outcome), "{error}");
    assert!(error.to_string().contains(text), "no {text:?} in: {error}");
    error
}

#[track_caller]
pub fn assert_bad_setting<T: Debug>(result: Result<T>, text: &str) {
    assert_fails(result, ErrorKind::Config, Outcome::NotRun, text);
}

/// Everything that this thread logs, down to TRACE, while it lives.
pub struct Log {
    text: Sink,
    _guard: tracing::subscriber::DefaultGuard,
    /// With only one subscriber in the process, tracing lets another thread switch a log line off for this one.
    _second: Dispatch,
}

#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub fn capture() -> Self {
        let (text, _second) = (Sink::default(), Dispatch::new(NoSubscriber::new()));
        let sink = text.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_span_events(tracing_subscriber::fmt::format::FmtSpan::FULL)
            .with_ansi(false)
            .with_writer(move || sink.clone());
        Self { text, _guard: tracing::subscriber::set_default(subscriber.finish()), _second }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.0.lock()).into_owned()
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
