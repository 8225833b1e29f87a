//! Offers a provider ten times what it can do, open-loop, and counts the replies that arrive in time.
//!
//! `overload KIND MILLIS [SECONDS [TIMEOUT_MS]]`: each call takes `MILLIS`, and `KIND` says how.
//!
//! - `cpu` spins on the provider's one worker thread. Every setting is the default.
//! - `blocking` sleeps on that thread, which shows the same on a machine that is busy with other things.
//! - `pool` holds one of ten connections to a pretend database, behind an admission limit of fifty calls.
//! - `unlimited-pool` is the same with no limit.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rpc_core::{Admission, Client, Provider, Result, async_trait, rpc_service};
use tokio::runtime;
use tokio::sync::Semaphore;

const POOL: usize = 10;
const OVERLOAD: f64 = 10.0;

#[rpc_service(version = "1.0")]
trait Task {
    async fn run(&self) -> Result<()>;
}

enum Cost {
    Cpu(Duration),
    Blocking(Duration),
    Pool(Duration, Semaphore),
}

#[async_trait]
impl Task for Cost {
    async fn run(&self) -> Result<()> {
        match self {
            Self::Cpu(time) => {
                let start = Instant::now();
                while start.elapsed() < *time {}
            }
            Self::Blocking(time) => std::thread::sleep(*time),
            Self::Pool(time, pool) => {
                let _connection = pool.acquire().await;
                tokio::time::sleep(*time).await;
            }
        }
        Ok(())
    }
}

/// The calls that ended in the second half of the run, when the queues have filled.
#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    failures: BTreeMap<String, usize>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |at: usize, default| arguments.get(at).map_or(Ok(default), |text| text.parse::<u64>());
    let (time, length) = (Duration::from_millis(number(1, 5)?), Duration::from_secs(number(2, 24)?));
    let timeout = Duration::from_millis(number(3, 10_000)?);
    let pool = || TaskServer::new(Cost::Pool(time, Semaphore::new(POOL)));
    let (server, lanes) = match arguments.first().map(String::as_str) {
        Some("cpu") => (TaskServer::new(Cost::Cpu(time)), 1),
        Some("blocking") => (TaskServer::new(Cost::Blocking(time)), 1),
        Some("pool") => (pool().admission(Admission::calls(5 * POOL)), POOL),
        Some("unlimited-pool") => (pool(), POOL),
        _ => {
            return Err(
                "usage: overload cpu|blocking|pool|unlimited-pool MILLIS [SECONDS [TIMEOUT_MS]]".into()
            );
        }
    };
    let capacity = lanes as f64 / time.as_secs_f64();

    let serving = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let provider = serving.block_on(Provider::builder().service(server).start())?;
    let mut tally = runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let registry = rpc_registry::connect(&format!("static://{}", provider.local_addr())).await?;
        let client = Client::builder().registry(registry).timeout(timeout).build()?;
        Result::<_>::Ok(offer(client.proxy(), OVERLOAD * capacity, length).await)
    })?;
    serving.shutdown_background();

    let useful = tally.latencies.len() as f64 / (length / 2).as_secs_f64();
    tally.latencies.sort();
    let median = tally.latencies.get(tally.latencies.len() / 2).copied().unwrap_or_default();
    println!(
        "{}: {useful:.0} of {capacity:.0} calls a second ({:.0}%), median {median:.0?}, failures {:?}",
        arguments.join(" "),
        100.0 * useful / capacity,
        tally.failures,
    );
    Ok(())
}

/// Starts calls on a schedule, however the earlier ones fare.
async fn offer(task: TaskClient, rate: f64, length: Duration) -> Tally {
    let (tally, start) = (Arc::<Mutex<Tally>>::default(), Instant::now());
    let mut offered = 0;
    while start.elapsed() < length {
        while f64::from(offered) < rate * start.elapsed().as_secs_f64() {
            offered += 1;
            let (task, tally, sent) = (task.clone(), tally.clone(), Instant::now());
            tokio::spawn(async move {
                let result = task.run().await;
                let mut tally = tally.lock();
                match result {
                    _ if start.elapsed() < length / 2 => {}
                    Ok(()) => tally.latencies.push(sent.elapsed()),
                    Err(error) => {
                        *tally
                            .failures
                            .entry(format!("{} {}", error.kind(), error.outcome()))
                            .or_default() += 1;
                    }
                }
            });
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    std::mem::take(&mut tally.lock())
}
