//! Legal requests that would take more memory than there is.

use anyhow::{Context, Result};
use faults_tests::load::crowd;
use faults_tests::node::{BYSTANDER, GREEDY, Node};
use faults_tests::rows::{BOXED, BoxedTable, BoxedTableClient, Table, TableClient, missing};
use faults_tests::stress::{Stress, StressClient};
use futures_util::TryFutureExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt};
use hyper::StatusCode;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rpc_core::{CallExt, CallOptions, Codec, Error, ErrorKind, Streaming};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::http::{Posted, json_call, post, request};
use crate::neighbours::echo;
use crate::run::{MIB, Run, ms, names_a_limit};

/// The default limit is 256 MiB. This leaves room for the process itself, and for what is on its way in and out.
const NEAR_THE_LIMIT: usize = 448;

const LARGEST: usize = 16 * MIB - 100;

pub async fn json_rows(run: &Run) -> Result<()> {
    for (size, rows) in [("2.9 MiB", 1_010_000), ("15.7 MiB", 5_480_000)] {
        let body = json_call("Table", "import", &format!("[[{}{{}}]]", "{},".repeat(rows - 1)));
        for calls in run.loads(1) {
            let (mut node, start) = (run.node()?, Instant::now());
            let answers = join_all((0..calls).map(|_| post(node.address, body.clone()))).await;
            // Of several at once, some may be turned away before they are read.
            let refusals = [StatusCode::PAYLOAD_TOO_LARGE, StatusCode::SERVICE_UNAVAILABLE];
            let refusals = &refusals[..calls.min(2)];
            let refused = answers
                .iter()
                .flatten()
                .filter(|answer| refusals.contains(&answer.status) && names_a_limit(&answer.body));
            let (what, refused) = (format!("{calls} of {size}"), refused.count());
            run.figure(format!("{what}: refusals that name the limit"), refused, "all", refused == calls);
            run.time(format!("{what}: the time they took"), start.elapsed(), ms(3000));
            run.survived(what, &mut node, if calls == 1 { NEAR_THE_LIMIT } else { 1024 });
        }
    }
    Ok(())
}

/// Makes `calls` at once, of which each must fail as too large, or else be turned away for the others.
async fn too_large<T>(run: &Run, what: &str, calls: usize, call: impl AsyncFn() -> rpc_core::Result<T>) {
    let start = Instant::now();
    let results = join_all((0..calls).map(|_| call())).await;
    let right = |error: &Error| {
        let turned_away = calls > 1 && error.kind() == ErrorKind::Overloaded;
        (error.kind() == ErrorKind::TooLarge || turned_away) && names_a_limit(error.message())
    };
    let (refused, others): (Vec<_>, Vec<_>) = results.into_iter().filter_map(Result::err).partition(right);
    let what = format!("{calls} as {what}");
    run.figure(format!("{what}: refusals that name the limit"), refused.len(), "all", refused.len() == calls);
    if let Some(other) = others.first() {
        println!("    {other:?}");
    }
    run.time(format!("{what}: the time they took"), start.elapsed(), ms(3000));
}

pub async fn missing_rows(run: &Run) -> Result<()> {
    const ROWS: usize = 4_000_000;
    let mut nodes = [run.node()?, run.node()?, run.node()?];
    let client = run.client(&nodes.each_ref().map(|node| node.address), GREEDY)?;
    let (writer, reader): (BoxedTableClient, TableClient) = (client.proxy(), client.proxy_version(BOXED));
    let (result, info) = writer.merge(missing(ROWS)).with_info().await;
    run.figure("attempts of an idempotent call", info.attempts, 1, result.is_err() && info.attempts == 1);
    for calls in run.loads(1) {
        too_large(run, "an argument", calls, async || writer.merge(missing(ROWS)).await).await;
        let named = || CallOptions::new().codec(Codec::Named);
        too_large(run, "a named argument", calls, async || {
            writer.merge(missing(ROWS)).with_options(named()).await
        })
        .await;
        too_large(run, "an argument's item", calls, async || {
            writer.merge_pages(Streaming::iter([missing(ROWS)])).await
        })
        .await;
        too_large(run, "a reply", calls, async || reader.export(ROWS).await).await;
        too_large(run, "a reply's item", calls, async || reader.export_pages(ROWS).await?.try_next().await)
            .await;
    }
    let fitting = writer.merge(missing(100_000)).await;
    run.failures("a call of 100,000 that failed", &Vec::from_iter(&fitting.err()), 1, 0);
    for node in &mut nodes {
        run.survived("all of these", node, 1024);
    }
    run.callers_survived("all of these", 1024)
}

pub async fn large_replies(run: &Run) -> Result<()> {
    for calls in run.loads(250) {
        let mut node = run.node()?;
        let stress: StressClient = run.proxy(&node, GREEDY)?;
        let report = |stress: StressClient| async move { stress.report(LARGEST, ms(500)).await.map(drop) };
        // What a handler allocates before any of its replies has been seen is its own.
        report(stress.clone()).await?;
        // A method's replies may also be small for a while.
        try_join_all((0..50).map(|_| stress.report(10, ms(0)))).await?;
        let results = crowd(&stress, calls, report).join_all().await;
        let failed: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        run.refusals(format!("{calls} calls"), &failed, calls);
        run.figure(format!("{calls} calls: served"), calls - failed.len(), "some", failed.len() < calls);
        heap_stayed_near_the_limit(run, &format!("{calls} calls"), &mut node).await?;
    }
    Ok(())
}

/// Every call has started before any reply has been seen, so none is refused, and the last may time out.
pub async fn late_replies(run: &Run) -> Result<()> {
    for calls in run.loads(100) {
        let mut node = run.node()?;
        let stress: StressClient = run.proxy(&node, GREEDY)?;
        let export = |stress: StressClient| async move { stress.export(LARGEST, ms(500)).await.map(drop) };
        let served = crowd(&stress, calls, export).join_all().await.iter().flatten().count();
        run.figure(format!("{calls} calls: served"), served, "at least 100", served >= 100);
        heap_stayed_near_the_limit(run, &format!("{calls} calls"), &mut node).await?;
    }
    Ok(())
}

/// Freed blocks of 16 MiB stay with the thread that took them, so what is resident is the allocator's affair.
async fn heap_stayed_near_the_limit(run: &Run, what: &str, node: &mut Node) -> Result<()> {
    let heap = run.proxy::<StressClient>(node, BYSTANDER)?.gauges().await?.peak_heap / MIB;
    let (figure, target) = (format!("{heap} MiB"), format!("under {NEAR_THE_LIMIT} MiB"));
    run.figure(format!("{what}: the provider's heap at its peak"), figure, target, heap < NEAR_THE_LIMIT);
    run.survived(what, node, 1024);
    Ok(())
}

pub async fn unread_streams(run: &Run) -> Result<()> {
    for count in run.loads(5000) {
        let mut node = run.node()?;
        let stress: StressClient = run.proxy(&node, GREEDY)?;
        let read = stress.flood().await?;
        let streams = crowd(&stress, count, |stress| async move { stress.flood().await }).join_all().await;
        // They take whatever they are given meanwhile.
        sleep(ms(1000)).await;
        let what = format!("{count} streams");
        let flowing = read.take(8192).try_for_each(async |_| Ok(()));
        let flowed = tokio::time::timeout(ms(30_000), flowing).await?;
        run.failures(format!("{what}: one that is read, and failed"), &Vec::from_iter(&flowed.err()), 1, 0);
        let failed: Vec<_> = streams.iter().filter_map(|stream| stream.as_ref().err().cloned()).collect();
        run.refusals(&what, &failed, count);
        run.survived(&what, &mut node, NEAR_THE_LIMIT);
        run.callers_survived(what, NEAR_THE_LIMIT)?;
    }
    Ok(())
}

pub async fn json_bursts(run: &Run) -> Result<()> {
    /// What a provider may keep for the next burst.
    const KEPT: usize = 8 * MIB;
    let body = json_call("Stress", "shout", &format!(r#"["{}"]"#, "x".repeat(100_000)));
    for connections in run.loads(900) {
        let mut node = run.node()?;
        let address = node.address;
        // The provider has no connection but the ones that ask this.
        let heap = async || {
            let answer = post(address, json_call("Stress", "gauges", "[]")).await?;
            let answer: serde_json::Value = serde_json::from_str(&answer.body)?;
            anyhow::Ok(answer["result"]["heap"].as_u64().context("no figure for the heap")? as usize)
        };
        let (idle, what) = (heap().await?, format!("{connections} connections"));
        let mut answered = 0;
        for _ in 0..3 {
            // The replies together would be over the callers' own cap.
            let without_body = |answer| Posted { body: String::new(), ..answer };
            let posts: JoinSet<_> =
                (0..connections).map(|_| post(node.address, body.clone()).map_ok(without_body)).collect();
            let known = [StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE];
            answered += posts
                .join_all()
                .await
                .iter()
                .flatten()
                .filter(|answer| known.contains(&answer.status))
                .count();
        }
        run.figure(format!("{what}: calls served or refused"), answered, "all", answered == 3 * connections);
        let start = Instant::now();
        while heap().await? > idle + KEPT && start.elapsed() < ms(60_000) {
            sleep(ms(50)).await;
        }
        let kept = heap().await?.saturating_sub(idle);
        let what_kept = format!("{what}: heap above idle, {:.1?} later", start.elapsed());
        run.figure(
            what_kept,
            format!("{} KiB", kept >> 10),
            format!("under {} MiB", KEPT / MIB),
            kept <= KEPT,
        );
        run.survived(what, &mut node, 1024);
    }
    Ok(())
}

pub async fn unread_http2(run: &Run) -> Result<()> {
    // In JSON each of these bytes takes four.
    let body = json_call("Stress", "report", &format!(r#"[{},{{"secs":0,"nanos":0}}]"#, LARGEST / 4));
    for replies in run.loads(8) {
        let mut node = run.node()?;
        let socket = TokioIo::new(TcpStream::connect(node.address).await?);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (mut sender, connection) = builder.initial_stream_window_size(1024).handshake(socket).await?;
        tokio::spawn(connection);
        let mut responses = Vec::new();
        for _ in 0..replies {
            responses.push(sender.send_request(request(node.address, body.clone())?));
        }
        let _unread = tokio::time::timeout(ms(60_000), join_all(responses)).await?;
        let (what, other) = (format!("{replies} replies"), echo(run.proxy(&node, BYSTANDER)?).await);
        run.failures(format!("{what}: a bystander's call that failed"), &Vec::from_iter(&other.err()), 1, 0);
        run.survived(what, &mut node, NEAR_THE_LIMIT);
    }
    Ok(())
}
