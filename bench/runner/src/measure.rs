//! Gives the contestants of a row their turns.

use std::time::Duration;

use anyhow::{Context, Result};
use harness::{Figures, Job, Metric, Round};

use crate::compile::SharedCrate;
use crate::process::Pair;
use crate::results::{Measured, means, medians};
use crate::row::{Entry, Method, Row};
use crate::servers::Servers;
use crate::wrk::Wrk;

/// A round is taken in this many turns. A shared machine's speed changes from one second to the next, and short turns
/// give every contestant the same part of each change.
const TURNS: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub rounds: u32,
    pub round: Round,
    pub soak: Duration,
}

/// Measures `entries`, which are some or all of the row's.
pub async fn measure(row: &Row, entries: &[&Entry], plan: Plan) -> Result<Measured> {
    let plan = match row.method {
        Method::Soak => Plan { rounds: 1, round: Round { length: plan.soak, ..plan.round }, ..plan },
        Method::Wrk => Plan { round: Wrk::whole_seconds(plan.round), ..plan },
        _ => plan,
    };
    // A window needs some round trips to grow.
    let warm_up = plan.round.warm_up + 10 * row.round_trip.unwrap_or_default();
    let plan = Plan { round: Round { warm_up, ..plan.round }, ..plan };
    let servers = Servers::start(row).await;
    let turns = if row.is_steady() { TURNS } else { 1 };
    let turn = Round { length: plan.round.length / turns, ..plan.round };
    let (mut contestants, mut taken) = (Vec::new(), vec![Vec::new(); entries.len()]);
    for round in 0..plan.rounds {
        // A process keeps the luck of its heap's layout for life, so a rate is not left to one.
        if round == 0 || row.is_steady() {
            contestants.clear();
            for entry in entries {
                let mut contestant =
                    Contestant::start(row, entry, servers.job(row, entry)).await.context(entry.name)?;
                if row.is_steady() {
                    contestant.round(turn).await.context(entry.name)?;
                }
                contestants.push((entry.name, contestant));
            }
        }
        for _ in 0..turns {
            for ((name, contestant), taken) in contestants.iter_mut().zip(&mut taken) {
                taken.push(contestant.round(turn).await.context(*name)?);
            }
        }
    }
    let figures = entries.iter().zip(taken).map(|(entry, taken)| {
        let rounds: Vec<_> = taken.chunks(turns as usize).map(means).collect();
        (entry.name.to_string(), medians(&rounds))
    });
    Measured::here(plan.rounds, plan.round.length, figures.collect())
}

/// A contestant that waits for its turn, with its processes and connections kept between turns.
enum Contestant<'a> {
    Rounds(Pair),
    Paced(Pair),
    Wrk(Wrk<'a>),
    Idle(&'a Row, &'a Entry, Job),
    Soak(Pair),
    Compile(SharedCrate),
}

impl<'a> Contestant<'a> {
    async fn start(row: &'a Row, entry: &'a Entry, job: Job) -> Result<Self> {
        Ok(match row.method {
            Method::Rounds if row.pause.is_some() => Self::Paced(Pair::start(row, entry, job).await?),
            Method::Rounds => Self::Rounds(Pair::start(row, entry, job).await?),
            Method::Wrk => Self::Wrk(Wrk::start(row, entry, &job).await?),
            Method::Idle => Self::Idle(row, entry, job),
            Method::Soak => Self::Soak(Pair::start(row, entry, job).await?),
            Method::Compile(methods) => Self::Compile(SharedCrate::build(entry.name, methods).await?),
        })
    }

    async fn round(&mut self, round: Round) -> Result<Figures> {
        match self {
            Self::Rounds(pair) => pair.round(round).await,
            Self::Paced(pair) => paced(pair, round).await,
            Self::Wrk(wrk) => wrk.round(round).await,
            Self::Idle(row, entry, job) => idle(row, entry, job).await,
            Self::Soak(pair) => soak(pair, round.length).await,
            Self::Compile(shared) => shared.rebuild().await,
        }
    }
}

/// A round, and the CPU time that both processes take during it.
async fn paced(pair: &mut Pair, round: Round) -> Result<Figures> {
    let gauge = pair.gauge()?;
    let watch = async {
        tokio::time::sleep(round.warm_up).await;
        // It stops short of the end, where the consumer adds up its figures.
        gauge.cores_busy(round.length.mul_f64(0.95)).await
    };
    let (mut figures, cores) = tokio::try_join!(pair.round(round), watch)?;
    figures.insert(Metric::PerCpuSecond, figures[&Metric::PerSecond] / cores);
    Ok(figures)
}

/// Each connection has carried one call. The processes are new, because an allocator keeps what was freed.
async fn idle(row: &Row, entry: &Entry, job: &Job) -> Result<Figures> {
    let resident = async |connections| {
        Pair::start(row, entry, Job { connections, ..job.clone() }).await?.gauge()?.resident_kib()
    };
    let (one, many) = (resident(1).await?, resident(1 + row.connections).await?);
    let each = |side: usize| (many[side] - one[side]) / row.connections as f64;
    Ok(Figures::from([(Metric::ProviderKib, each(0)), (Metric::ConsumerKib, each(1))]))
}

/// Compares the memory after the whole load with that after its first tenth.
async fn soak(pair: &mut Pair, length: Duration) -> Result<Figures> {
    let (gauge, tenth) = (pair.gauge()?, length / 10);
    let watch = async {
        let mut resident = Vec::new();
        for _ in 0..10 {
            tokio::time::sleep(tenth).await;
            let [provider, consumer] = gauge.resident_kib()?;
            eprintln!("  resident: provider {provider} KiB, consumer {consumer} KiB");
            resident.push([provider, consumer]);
        }
        Ok((resident[0], resident[9]))
    };
    // The extra time keeps the load on during the last reading.
    let load = pair.round(Round { warm_up: Duration::from_secs(1), length });
    let (mut figures, (first, last)) = tokio::try_join!(load, watch)?;
    figures.extend([
        (Metric::ProviderKib, last[0]),
        (Metric::ConsumerKib, last[1]),
        (Metric::ProviderGrowth, last[0] / first[0]),
        (Metric::ConsumerGrowth, last[1] / first[1]),
    ]);
    Ok(figures)
}
