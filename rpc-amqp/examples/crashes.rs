//! Kills subscribers and the broker while events flow, then checks that every confirmed event was handled.
//!
//! It starts a private RabbitMQ on loopback, and copies of itself as the subscribers.
//!
//! ```sh
//! cargo run -p rpc-amqp --example crashes -- 100000
//! ```

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use rpc_amqp::{Broker, Event, Exchange, Queue};
use test_support::{Process, rabbitmq};
use tokio::time::sleep;

const SUBSCRIBERS: usize = 3;
/// The run is cut into this many steps, and something is killed after each but the last.
const STEPS: u32 = 24;
const BROKER_DIES_EVERY: u32 = 8;
const TIME_LIMIT: Duration = Duration::from_secs(600);

fn exchange() -> Exchange {
    Exchange::fanout("numbers")
}

fn group() -> Queue {
    exchange().group("ledger")
}

#[tokio::main]
async fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [count] => tokio::time::timeout(TIME_LIMIT, run(count.parse()?)).await?,
        [url, ledger] => subscribe(url, ledger).await,
        _ => anyhow::bail!("usage: crashes NUMBER_OF_EVENTS"),
    }
}

/// Appends each event to the ledger. One in a thousand fails at first, so that crashes meet retries too.
async fn subscribe(url: &str, ledger: &str) -> Result<()> {
    let ledger = File::options().append(true).open(ledger)?;
    let record = move |event: Event<u32>| {
        std::future::ready(match (event.body % 1000, event.attempt()) {
            (0, 1) => Err(std::io::Error::other("a first attempt that fails")),
            _ => (&ledger).write_all(&event.body.to_le_bytes()),
        })
    };
    let _subscription = Broker::connect(url).await?.subscribe(&group(), record).await?;
    sleep(TIME_LIMIT).await;
    Ok(())
}

fn read_ledger(ledger: &Path) -> Result<Vec<u32>> {
    Ok(std::fs::read(ledger)?.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}

async fn run(count: u32) -> Result<()> {
    let rabbit = rabbitmq::exclusive().await;
    let broker = Broker::connect(rabbit.url()).await?;
    broker.declare(&group()).await?;
    let publisher = broker.publisher(&exchange()).await?;
    let (ledger, program) = (tempfile::NamedTempFile::new()?, std::env::current_exe()?);
    let subscriber = || Process::spawn(Command::new(&program).arg(rabbit.url()).arg(ledger.path()));
    let mut subscribers: [_; SUBSCRIBERS] = std::array::from_fn(|_| subscriber());

    let (started, answered) = (Instant::now(), AtomicU32::new(0));
    let publish = async |number| {
        let result = publisher.publish(number).await;
        answered.fetch_add(1, Ordering::Relaxed);
        result.ok().map(|()| number)
    };
    let publishing = stream::iter(0..count).map(publish).buffer_unordered(256).filter_map(std::future::ready);
    let killing = async {
        for step in 1..STEPS {
            while answered.load(Ordering::Relaxed) < count / STEPS * step {
                sleep(Duration::from_millis(1)).await;
            }
            if step % BROKER_DIES_EVERY == 0 {
                rabbit.kill().await;
                rabbit.start().await;
            } else {
                // Dropping the old one sends it SIGKILL.
                subscribers[step as usize % SUBSCRIBERS] = subscriber();
            }
        }
    };
    let (confirmed, ()) = tokio::join!(publishing.collect::<BTreeSet<_>>(), killing);

    // A retry that a crash caught in mid-move can take the broker minutes to deliver.
    let give_up = Instant::now() + Duration::from_secs(240);
    let (runs, handled) = loop {
        let runs = read_ledger(ledger.path())?;
        let handled = BTreeSet::from_iter(runs.iter().copied());
        if handled.is_superset(&confirmed) || Instant::now() > give_up {
            break (runs.len(), handled);
        }
        sleep(Duration::from_millis(500)).await;
    };
    let (lost, broker_kills) = (confirmed.difference(&handled).count(), (STEPS - 1) / BROKER_DIES_EVERY);
    println!("killed: the broker {broker_kills} times, a subscriber {} times", STEPS - 1 - broker_kills);
    println!("published: {count}, confirmed: {}, handled: {}", confirmed.len(), handled.len());
    println!("repeated: {}, lost: {lost}, in {:.0?}", runs - handled.len(), started.elapsed());
    ensure!(lost == 0, "confirmed events were lost");
    Ok(())
}
