//! The traffic, the kills and the count.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use rpc_amqp::{Broker, DeadLetters};
use rpc_core::Client;
use rpc_core::tools::StoredCall;
use test_support::Process;
use test_support::rabbitmq::Cluster;
use tokio::time::{sleep, timeout};

use super::ledger::Snapshot;
use super::worker::{Books, BooksClient, FAIL_ONCE, TIME_LIMIT, exchange, group};

/// Each node has three steps: it is killed, it stays down, and it comes back. A worker is killed in the last two.
const STEPS: u32 = 9;
const SENDERS: usize = 128;
/// The broker looks every three minutes for retries that it has failed to move for three minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(400);

#[derive(Debug)]
#[allow(dead_code, reason = "the fields are printed")]
pub struct Report {
    pub seconds: u64,
    pub events_confirmed: usize,
    pub calls_confirmed: usize,
    /// Publishes and calls that returned an error.
    pub unconfirmed: usize,
    /// Confirmed, and neither handled nor a dead letter.
    pub lost: usize,
    pub calls_run_twice: usize,
    pub events_repeated: usize,
    pub dead_events: usize,
    pub dead_calls: usize,
    pub dead_calls_never_started: usize,
    /// Calls that a killed worker had started and not ended.
    pub calls_cut_short: usize,
    /// Calls that were running in any worker when a node was killed.
    pub calls_running_at_node_kills: usize,
}

/// Even numbers are events and odd ones are calls. It goes on until `count` are confirmed. With `retries`, one event in
/// a thousand fails at first.
pub async fn run(cluster: &Cluster, worker: &Path, count: u32, retries: bool) -> Result<Report> {
    timeout(TIME_LIMIT, measure(cluster, worker, count, retries)).await?
}

async fn measure(cluster: &Cluster, worker: &Path, count: u32, retries: bool) -> Result<Report> {
    let broker = Broker::connect(cluster.url(0)).await?;
    broker.declare(&group()).await?;
    let publisher = broker.publisher(&exchange()).await?;
    let books: BooksClient = Client::builder().transport(broker.clone()).build()?.proxy();
    let file = tempfile::NamedTempFile::new()?;
    let ledger = file.path();
    let start_worker = |index| Process::spawn(Command::new(worker).arg(cluster.url(index)).arg(ledger));
    let mut workers = [0, 1, 2].map(start_worker);

    let (began, mut at_node_kills) = (Instant::now(), Vec::new());
    let (next, confirmed) = (Cell::new(0), RefCell::new(BTreeSet::new()));
    let progress = || confirmed.borrow().len() as u32;
    let send_until = async |goal| {
        while progress() < goal {
            let number = next.replace(next.get() + 1);
            let result = match number % 2000 {
                0 if retries => publisher.publish(number).header(FAIL_ONCE, "").await,
                _ if number % 2 == 0 => publisher.publish(number).await,
                _ => books.book(number).await,
            };
            match result {
                Ok(()) => _ = confirmed.borrow_mut().insert(number),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    };
    for step in 0..STEPS {
        let (node, goal) = (step as usize / 3, (step + 1) * count.div_ceil(STEPS));
        tracing::info!("step {step}, with {} confirmed", progress());
        let ended_before = Snapshot::read(ledger)?.ended.len();
        let kill = async {
            // Half way through the step, and not before the workers are busy.
            while progress() < goal - count / STEPS / 2 || Snapshot::read(ledger)?.ended.len() == ended_before
            {
                sleep(Duration::from_millis(20)).await;
            }
            if step % 3 == 0 {
                at_node_kills.push(Snapshot::read(ledger)?);
                cluster.nodes[node].kill().await;
            } else {
                let index = (node + step as usize) % 3;
                workers[index].kill();
                workers[index] = start_worker(index);
            }
            anyhow::Ok(())
        };
        let revive = async {
            if step % 3 == 2 {
                cluster.revive(node).await;
            }
        };
        tokio::join!(join_all((0..SENDERS).map(|_| send_until(goal))), kill, revive).1?;
    }

    let confirmed = confirmed.into_inner();
    let (dead_events, dead_calls) =
        (broker.dead_letters(group().name())?, broker.service_dead_letters("Books", "1.0")?);
    let give_up = Instant::now() + LONGEST_WAIT;
    loop {
        let Snapshot { events, started, ended } = Snapshot::read(ledger)?;
        let (dead_events, dead_calls) = (numbers(&dead_events).await?, numbers(&dead_calls).await?);
        let accounted =
            BTreeSet::from_iter([&events, &ended, &dead_events, &dead_calls].into_iter().flatten().copied());
        let lost = confirmed.difference(&accounted).count();
        tracing::info!("{lost} are still awaited");
        if lost > 0 && Instant::now() < give_up {
            sleep(Duration::from_secs(1)).await;
            continue;
        }
        let (once_started, calls) =
            (BTreeSet::from_iter(&started), confirmed.iter().filter(|&n| n % 2 == 1).count());
        // A call that never ends was cut short by a worker's death, and was not running at a later kill.
        let ever_ended = BTreeSet::from_iter(&ended);
        let running = |then: &Snapshot| {
            then.started.iter().filter(|n| ever_ended.contains(n)).count() - then.ended.len()
        };
        return Ok(Report {
            seconds: began.elapsed().as_secs(),
            events_confirmed: confirmed.len() - calls,
            calls_confirmed: calls,
            unconfirmed: next.get() as usize - confirmed.len(),
            calls_run_twice: started.len() - once_started.len(),
            events_repeated: events.len() - BTreeSet::from_iter(&events).len(),
            dead_events: dead_events.len(),
            dead_calls: dead_calls.len(),
            dead_calls_never_started: dead_calls
                .iter()
                .filter(|number| !once_started.contains(number))
                .count(),
            lost,
            calls_cut_short: started.len() - ended.len(),
            calls_running_at_node_kills: at_node_kills.iter().map(running).sum(),
        });
    }
}

async fn numbers(dead: &DeadLetters) -> Result<Vec<u32>> {
    let number = |letter: rpc_amqp::DeadLetter| {
        let value: serde_json::Value = match StoredCall::read(letter.body.clone()) {
            Some(call) => serde_json::from_str::<serde_json::Value>(call.args.get())?["number"].take(),
            None => serde_json::from_slice(&letter.body)?,
        };
        Ok(value.as_u64().context("a dead letter without a number")? as u32)
    };
    dead.list(usize::MAX).await?.into_iter().map(number).collect()
}
