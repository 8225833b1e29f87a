//! A handler that blocks its thread holds up no other call, and its provider does not look dead.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use faults_tests::node::{self, Node};
use futures_util::future::try_join_all;
use rpc_core::Streaming;
use rpc_core::middleware::{Next, Request, from_fn};

use crate::raw::{JSON, http};
use crate::site::*;
use crate::support::{eventually, ms, patient, sleep, within};

fn with_workers(workers: usize) -> Node {
    Node::start(Command::new(env!("CARGO_BIN_EXE_overload")).env("TOKIO_WORKER_THREADS", workers.to_string()))
}

fn proxy(nodes: &[Node], caller: &str) -> StressClient {
    let addresses: Vec<_> = nodes.iter().map(|node| node.address).collect();
    patient(node::client(&addresses, caller)).build().unwrap().proxy()
}

#[tokio::test]
async fn calls_go_on_while_a_handler_that_was_quick_until_now_blocks() {
    for workers in [2, 8] {
        let nodes = [with_workers(workers)];
        let stress = proxy(&nodes, GREEDY);
        for round in 1..=5 {
            try_join_all((0..200).map(|_| stress.hold(false))).await.unwrap();
            // The other workers go to sleep, which leaves the one that takes the call as the last to poll the sockets.
            sleep(ms(50)).await;
            let held = crowd(&stress, 1, |stress| async move { stress.hold(true).await });
            // A call that came with it would wake another worker.
            sleep(ms(100)).await;
            eventually("the handler to block", async || stress.gauges().await.unwrap().runs == round).await;
            try_join_all((0..20).map(|_| stress.hold(false))).await.unwrap();
            echo(proxy(&nodes, BYSTANDER)).await.unwrap();
            stress.release().await.unwrap();
            within("the blocked call", held.join_all()).await.remove(0).unwrap();
        }
    }
}

#[tokio::test]
async fn a_json_call_ends_at_its_deadline_while_a_handler_that_was_quick_until_now_blocks() {
    let nodes = [with_workers(2)];
    let stress = proxy(&nodes, GREEDY);
    try_join_all((0..200).map(|_| stress.hold(false))).await.unwrap();
    let headers = format!("{JSON}authorization: Bearer {GREEDY}\r\nrpc-timeout-ms: 300\r\n");
    let call = r#"{"service":"Stress","version":"1.0","method":"hold","args":[true]}"#;
    let (status, body) = within("an answer", http(nodes[0].address, "POST /inner", &headers, call)).await;
    assert_eq!(status, 504, "{body}");
    stress.release().await.unwrap();
}

#[tokio::test]
async fn calls_that_arrive_together_with_one_that_blocks_are_not_stuck_behind_it() {
    let nodes = [with_workers(2)];
    let stress = proxy(&nodes, GREEDY);
    for round in 1..=5 {
        try_join_all((0..200).map(|_| stress.hold(false))).await.unwrap();
        let release = async {
            eventually("the handler to block", async || stress.gauges().await.unwrap().runs == round).await;
            stress.release().await
        };
        // The replies before it in the batch must leave, and the calls after it must start.
        let (mut before, mut held, mut after) = (stress.hold(false), stress.hold(true), stress.hold(false));
        let others = async {
            tokio::select! {
                biased;
                answered = &mut before => (answered, (&mut after).await),
                ended = &mut held => panic!("it ended before its release: {ended:?}"),
                answered = &mut after => (answered, (&mut before).await),
            }
        };
        let answers = others.await;
        answers.0.and(answers.1).unwrap();
        tokio::try_join!(held, release).unwrap();
    }
}

#[tokio::test]
async fn idempotent_handlers_that_block_at_half_capacity_run_once_and_are_named_in_the_log() {
    let nodes = [with_workers(4), with_workers(4)];
    let (greedy, bystander) = (proxy(&nodes, GREEDY), proxy(&nodes, BYSTANDER));
    // Three calls can't take all the workers of either node. Each outlasts the heartbeat.
    let blocked = crowd(&greedy, 3, |stress| async move { stress.block(ms(3000)).await });
    assert_served(&offer(&bystander, 50, ms(3000), |stress, _| echo(stress)).await);
    blocked.join_all().await.into_iter().for_each(Result::unwrap);
    let mut runs = 0;
    for node in nodes.chunks(1) {
        runs += proxy(node, BYSTANDER).gauges().await.unwrap().runs;
    }
    assert_eq!(runs, 3);
    let warned = async || nodes.iter().any(|node| node.warnings(&["Stress@1.0 block", GREEDY]) > 0);
    eventually("a warning that names the method and the caller", warned).await;
}

#[rpc_core::rpc_service(version = "1.0")]
trait Reports {
    async fn render(&self) -> rpc_core::Result<()>;
    async fn render_aside(&self) -> rpc_core::Result<()>;
    async fn pages(&self) -> rpc_core::Result<Streaming<u8>>;
    /// It is a layer that blocks.
    async fn guarded(&self) -> rpc_core::Result<()> {
        Ok(())
    }
    async fn rendering(&self) -> rpc_core::Result<usize>;
    /// If told to, it blocks and then waits for ever. Being dropped counts as one more rendering.
    #[rpc(cancellable)]
    async fn preview(&self, blocks: bool) -> rpc_core::Result<()>;
}

/// Rendering blocks while the test holds the lock.
#[derive(Clone, Default)]
struct Renderer(Arc<(AtomicUsize, tokio::sync::RwLock<()>)>);

impl Renderer {
    fn block(&self) {
        self.0.0.fetch_add(1, SeqCst);
        std::thread::sleep(ms(20));
        while self.0.1.try_read().is_err() {
            std::thread::sleep(ms(10));
        }
    }

    async fn serve(&self) -> (Site, ReportsClient) {
        let renderer = self.clone();
        let guard = from_fn(move |request: Request, next: Next| {
            if request.method() == "guarded" {
                renderer.block();
            }
            next.run(request)
        });
        let site = Site::of([with_tokens().service(ReportsServer::new(self.clone()).layer(guard))]).await;
        let reports = patient(site.client(GREEDY)).build().unwrap().proxy();
        (site, reports)
    }

    /// Runs `calls` while rendering blocks. It is released once another method has seen `blocked` more begin to.
    async fn beside(&self, reports: &ReportsClient, blocked: usize, calls: impl Future<Output = ()>) {
        let (lock, before) = (self.0.1.write().await, self.0.0.load(SeqCst));
        let others = async {
            eventually("all to block", async || reports.rendering().await.unwrap() == before + blocked).await;
            drop(lock);
        };
        tokio::join!(calls, others);
    }
}

#[rpc_core::async_trait]
impl Reports for Renderer {
    async fn render(&self) -> rpc_core::Result<()> {
        sleep(ms(50)).await;
        self.block();
        Ok(())
    }

    async fn render_aside(&self) -> rpc_core::Result<()> {
        let renderer = self.clone();
        rpc_core::blocking(move || renderer.block()).await;
        Ok(())
    }

    async fn pages(&self) -> rpc_core::Result<Streaming<u8>> {
        let renderer = self.clone();
        Ok(Streaming::iter([1].into_iter().inspect(move |_| renderer.block())))
    }

    async fn preview(&self, blocks: bool) -> rpc_core::Result<()> {
        struct Dropped<'a>(&'a AtomicUsize);
        impl Drop for Dropped<'_> {
            fn drop(&mut self) {
                self.0.fetch_add(1, SeqCst);
            }
        }
        if blocks {
            self.block();
            let _dropped = Dropped(&self.0.0);
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn rendering(&self) -> rpc_core::Result<usize> {
        let renderer = self.clone();
        Ok(rpc_core::blocking(move || renderer.0.0.load(SeqCst)).await)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_first_calls_of_a_method_that_blocks_after_an_await_do_not_take_every_worker() {
    let renderer = Renderer::default();
    let (_site, reports) = renderer.serve().await;
    let calls = async { _ = tokio::try_join!(reports.render(), reports.render()).unwrap() };
    renderer.beside(&reports, 2, calls).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn streams_and_layers_that_have_been_seen_to_block_take_no_worker() {
    let renderer = Renderer::default();
    let (_site, reports) = renderer.serve().await;
    let read = async || assert_eq!(reports.pages().await.unwrap().next().await.unwrap().unwrap(), 1);
    read().await;
    renderer.beside(&reports, 2, async { _ = tokio::join!(read(), read()) }).await;

    let pass = async || reports.guarded().await.unwrap();
    pass().await;
    renderer.beside(&reports, 2, async { _ = tokio::join!(pass(), pass()) }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_quick_handler_is_dropped_if_its_caller_left_while_it_blocked() {
    let renderer = Renderer::default();
    let site = Site::of([with_tokens().service(ReportsServer::new(renderer.clone()))]).await;
    let reports: ReportsClient = site.client(GREEDY).timeout(ms(3_600_000)).build().unwrap().proxy();
    try_join_all((0..500).map(|_| reports.preview(false))).await.unwrap();
    let has_counted = async |count| reports.rendering().await.unwrap() == count;

    let lock = renderer.0.1.write().await;
    tokio::select! {
        biased;
        early = reports.preview(true) => panic!("the call ended with {early:?}"),
        () = eventually("the handler to block", async || has_counted(1).await) => {}
    }
    // This call follows the cancel on the same connection.
    assert!(has_counted(1).await);
    drop(lock);
    eventually("the handler to be dropped", async || has_counted(2).await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn work_that_hangs_in_one_use_of_blocking_leaves_threads_for_the_others() {
    let renderer = Renderer::default();
    let (_site, reports) = renderer.serve().await;
    let calls = async { _ = try_join_all((0..600).map(|_| reports.render_aside())).await.unwrap() };
    renderer.beside(&reports, 100, calls).await;
}

#[tokio::test]
async fn a_handler_that_never_returns_from_a_poll_is_named_in_the_log() {
    // It is polled on a thread of its own at first, and in place once it is known to be quick.
    for quick_calls in [0, 500] {
        let nodes = [with_workers(2)];
        let stress = proxy(&nodes, GREEDY);
        try_join_all((0..quick_calls).map(|_| stress.hold(false))).await.unwrap();
        let _held = crowd(&stress, 1, |stress| async move { stress.hold(true).await });
        let warned = async || nodes[0].warnings(&["Stress@1.0 hold", GREEDY, "blocked its thread"]) > 0;
        eventually("a warning that names the method and the caller", warned).await;
    }
}
