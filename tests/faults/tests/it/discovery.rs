//! What a client makes of a registry's news, and what a provider publishes.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rpc_core::balance::RoundRobin;
use rpc_core::registry::{Membership, Record, Registration};
use rpc_core::{Error, Registry, Result, async_trait};
use test_support::free_port;
use tokio::sync::watch;

use crate::support::*;

/// A registry whose watchers see only what the test tells them.
#[derive(Debug)]
struct Scripted {
    store: Arc<dyn Registry>,
    news: watch::Sender<Option<Membership>>,
    look_ups: AtomicUsize,
    route: Result<Option<IpAddr>>,
}

impl Scripted {
    fn new(route: Result<Option<IpAddr>>) -> (Arc<Self>, Arc<dyn Registry>) {
        let script = Arc::new(Self { store: memory(), news: Default::default(), look_ups: 0.into(), route });
        (script.clone(), script)
    }

    async fn tell(&self, records: &[Record], withdrawn: &[Record]) {
        self.news.send_replace(Some(Membership {
            records: records.iter().cloned().map(Arc::new).collect(),
            withdrawn: withdrawn.iter().filter_map(|record| record.instance.clone()).collect(),
        }));
        sleep(ms(5)).await;
    }

    /// A node behind a relay, and its record.
    async fn node(&self, number: usize) -> (Node, Relay, Record) {
        let node = Node::registered(number, &self.store).await;
        let relay = Relay::start(node.address()).await;
        let mut records = self.store.list(None).await.unwrap().into_iter();
        let mut record = records.find(|record| record.address == node.address().to_string()).unwrap();
        record.address = relay.address().to_string();
        (node, relay, record)
    }
}

#[async_trait]
impl Registry for Scripted {
    async fn register(&self, records: Vec<Record>) -> Result<Box<dyn Registration>> {
        self.store.register(records).await
    }

    fn watch(&self, _: &str, _: &str) -> watch::Receiver<Option<Membership>> {
        self.look_ups.fetch_add(1, SeqCst);
        self.news.subscribe()
    }

    async fn list(&self, service: Option<&str>) -> Result<Vec<Record>> {
        self.look_ups.fetch_add(1, SeqCst);
        self.store.list(service).await
    }

    fn health(&self) -> Result<()> {
        Ok(())
    }

    async fn local_ip(&self) -> Result<Option<IpAddr>> {
        self.route.clone()
    }
}

#[tokio::test]
async fn two_hundred_first_calls_share_one_look_up_and_one_connection_a_node() {
    simulate_time();
    let (script, registry) = Scripted::new(Ok(None));
    let (first, second) = (script.node(0).await, script.node(1).await);
    let client = through(&registry).build().unwrap();
    let calls: Vec<_> = (0..200).map(|_| begin(&client.proxy())).collect();
    sleep(ms(3000)).await;
    script.tell(&[first.2, second.2], &[]).await;
    for call in calls {
        call.await.unwrap().unwrap();
    }
    assert_eq!((script.look_ups.load(SeqCst), first.1.connections(), second.1.connections()), (1, 1, 1));
}

#[tokio::test]
async fn a_registry_that_never_answers_is_named_at_the_deadline() {
    simulate_time();
    let result = taking(10_000..=10_050, proxy(through(&Scripted::new(Ok(None)).1)).write()).await;
    assert_fails(result, ErrorKind::Timeout, Outcome::NotRun, "first look-up");
}

#[tokio::test]
async fn with_no_provider_a_call_waits_a_second_and_then_lists_the_versions_there_are() {
    simulate_time();
    let registry = memory();
    let builder =
        Provider::builder().registry(registry.clone()).service(Worker::new(0).server().version("2.0"));
    let _newer = builder.start().await.unwrap();
    let work = proxy(through(&registry));
    let result = taking(1000..=1100, work.write()).await;
    assert_fails(result, ErrorKind::NoProvider, Outcome::NotRun, "the versions there are 2.0");

    let call = begin(&work);
    sleep(ms(800)).await;
    let _late = Node::registered(1, &registry).await;
    assert_eq!(taking(0..=50, call).await.unwrap().unwrap(), 1);
}

#[tokio::test]
async fn a_deregistered_node_gets_no_new_call_and_finishes_those_it_has() {
    simulate_time();
    let (script, registry) = Scripted::new(Ok(None));
    let ((leaving, _relay, record), staying) = (script.node(0).await, script.node(1).await);
    script.tell(std::slice::from_ref(&record), &[]).await;
    let work = proxy(through(&registry));
    let call = hold(&leaving.worker, &work).await;
    script.tell(&[staying.2], &[record]).await;
    assert_eq!(shares(&work, 20).await, [0, 20]);
    leaving.worker.held.send_replace(false);
    assert_eq!(call.await.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn a_missing_node_stays_while_it_answers_and_is_forgotten_when_it_does_not() {
    simulate_time();
    let (script, registry) = Scripted::new(Ok(None));
    let (first, second) = (script.node(0).await, script.node(1).await);
    script.tell(&[first.2, second.2], &[]).await;
    let work = proxy(through(&registry).balancer(RoundRobin));
    work.write().await.unwrap();
    script.tell(&[], &[]).await;
    sleep(ms(5000)).await;
    first.1.cut();
    sleep(ms(5000)).await;
    assert_eq!(shares(&work, 20).await, [10, 10]);

    first.1.refuse();
    second.1.silence();
    sleep(ms(6000)).await;
    assert_fails(work.write().await, ErrorKind::NoProvider, Outcome::NotRun, "no provider");
}

#[tokio::test]
async fn a_process_that_took_over_an_address_is_sent_neither_a_call_nor_the_token() {
    simulate_time();
    let (script, registry) = Scripted::new(Ok(None));
    let ((stranger, relay, mut stale), right) = (script.node(0).await, script.node(1).await);
    stale.instance = Some("earlier".into());
    script.tell(std::slice::from_ref(&stale), &[]).await;
    let work = proxy(through(&registry).token("x".repeat(4000)));
    assert_fails(work.write().await, ErrorKind::Connect, Outcome::NotRun, "another process");
    script.tell(&[stale, right.2], &[]).await;
    assert_eq!(shares(&work, 20).await, [0, 20]);
    assert!(stranger.worker.started() == 0 && relay.bytes_to_server() < 4000);
}

#[tokio::test]
async fn a_provider_that_restarts_on_its_address_after_a_crash_is_used_at_once() {
    simulate_time();
    let (registry, address) = (memory(), format!("127.0.0.1:{}", free_port()));
    let work = proxy(through(&registry));
    for number in 0..4 {
        let node = Node::start(number, Provider::builder().bind(&address).registry(registry.clone())).await;
        assert_eq!(taking(0..=100, work.write()).await.unwrap(), number);
        drop(node);
        sleep(ms(20)).await;
    }
}

#[tokio::test]
async fn one_service_can_be_routed_elsewhere() {
    simulate_time();
    let registry = memory();
    let (_usual, debugged) =
        (Node::registered(0, &registry).await, Node::start(1, Provider::builder()).await);
    let routing = |service| proxy(through(&registry).route(service, fixed([debugged.address()])));
    assert_eq!((shares(&routing("Work"), 5).await, shares(&routing("Other"), 5).await), ([0, 5], [5, 0]));
    let unrouted = proxy(rpc_core::Client::builder().route("Other", registry));
    assert_bad_setting(unrouted.write().await, "no registry");
}

#[tokio::test]
async fn a_listed_node_that_does_not_host_the_service_costs_no_call() {
    simulate_time();
    let (node, mut others) = (Node::plain().await, Vec::new());
    for _ in 0..5 {
        others
            .push(Provider::builder().service(Worker::new(1).server().version("2.0")).start().await.unwrap());
    }
    let work = proxy(direct(others.iter().map(Provider::local_addr).chain([node.address()])));
    assert_eq!(shares(&work, 200).await, [200]);
}

#[tokio::test]
async fn a_wildcard_or_a_mapped_port_is_published_as_a_reachable_address_and_logged() {
    simulate_time();
    let (log, port) = (Log::capture(), free_port());
    let mapping = Relay::start(([127, 0, 0, 1], port).into()).await;
    for mapped in [None, Some(mapping.address())] {
        let registry = memory();
        let builder =
            Provider::builder().registry(registry.clone()).token("shop", "secret").allow_plaintext();
        let builder = match mapped {
            None => builder.bind("0.0.0.0:0"),
            Some(mapped) => builder.bind(format!("127.0.0.1:{port}")).advertise(mapped),
        };
        let node = Node::start(0, builder).await;
        let published = mapped.unwrap_or(SocketAddr::from(([127, 0, 0, 1], node.address().port())));
        assert_eq!(registry.list(None).await.unwrap()[0].address, published.to_string());
        assert!(log.text().contains(&format!("registered Work@1.0 at {published}")));
        proxy(through(&registry).token("secret")).write().await.unwrap();
    }
    assert_eq!(mapping.connections(), 1);
}

#[tokio::test]
async fn loopback_is_published_in_a_remote_registry_only_when_asked_for() {
    let (_, remote) = Scripted::new(Ok(Some([192, 0, 2, 7].into())));
    let builder = || Provider::builder().registry(remote.clone()).service(Worker::new(0).server());
    assert_bad_setting(builder().start().await, "loopback");
    let _asked = builder().advertise("127.0.0.1").start().await.unwrap();
    assert_eq!(remote.list(None).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_provider_that_knows_its_address_starts_with_no_route_to_the_registry() {
    let (_, registry) = Scripted::new(Err(Error::new(ErrorKind::Registry, "DNS is down")));
    let builder = Provider::builder().registry(registry.clone()).service(Worker::new(0).server());
    // A mounted provider opens no socket, so this address is only text.
    let _provider = builder.allow_anonymous().start_mounted(([192, 0, 2, 9], 7000).into()).await.unwrap();
    assert_eq!(registry.list(None).await.unwrap()[0].address, "192.0.2.9:7000");
}

#[test]
fn a_client_outlives_the_runtime_that_made_its_first_call_and_stopped() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let serving = runtime();
    let node = serving.block_on(Node::plain());
    let work = serving.block_on(async { proxy(patient(direct([node.address()]))) });
    // The provider's runtime is not being driven, so the dial cannot end.
    runtime().block_on(work.write().with_options(CallOptions::new().timeout(ms(100)))).unwrap_err();
    serving.block_on(work.write()).unwrap();
}
