//! What `once` costs. Each pair of methods is timed in turn, on one provider process with the default runtime.

use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use rpc_core::{Client, Provider, ResultExt, async_trait, rpc_service};
use rpc_sql::SqlStore;
use sqlx::{PgConnection, PgPool};
use test_support::{Postgres, Process, Relay, eventually, free_port};
use tokio::task::JoinSet;

const ROUNDS: usize = 5;
const LONGEST_TURN_MILLIS: u32 = 250;
const ACCOUNTS: i32 = 10_000;

/// `keys` is what a team writes by hand: the key, the answer, and an index by which to delete old rows.
const SCHEMA: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0);
    CREATE TABLE keys (key text PRIMARY KEY, answer bigint, made timestamptz NOT NULL DEFAULT now());
    CREATE INDEX ON keys (made)";

#[rpc_service(version = "1.0")]
trait Timed {
    async fn echo(&self, text: String) -> rpc_core::Result<String>;
    #[rpc(once)]
    async fn echo_once(&self, text: String) -> rpc_core::Result<String>;
    #[rpc(idempotent)]
    async fn pay_by_hand(&self, key: String, source: i32, target: i32) -> rpc_core::Result<i64>;
    #[rpc(once)]
    async fn pay_once(&self, source: i32, target: i32) -> rpc_core::Result<i64>;
}

struct Work(Option<PgPool>);

#[async_trait]
impl Timed for Work {
    async fn echo(&self, text: String) -> rpc_core::Result<String> {
        Ok(text)
    }

    async fn echo_once(&self, text: String) -> rpc_core::Result<String> {
        Ok(text)
    }

    async fn pay_by_hand(&self, key: String, source: i32, target: i32) -> rpc_core::Result<i64> {
        let mut tx = self.0.as_ref().ok_or("there is no database").internal()?.begin().await.internal()?;
        let claim = sqlx::query("INSERT INTO keys (key) VALUES ($1) ON CONFLICT DO NOTHING").bind(&key);
        if claim.execute(&mut *tx).await.internal()?.rows_affected() == 0 {
            let first = sqlx::query_scalar("SELECT answer FROM keys WHERE key = $1").bind(&key);
            return first.fetch_one(&mut *tx).await.internal();
        }
        let balance = pay(&mut tx, source, target).await.internal()?;
        let record = sqlx::query("UPDATE keys SET answer = $2 WHERE key = $1").bind(&key).bind(balance);
        record.execute(&mut *tx).await.internal()?;
        tx.commit().await.internal()?;
        Ok(balance)
    }

    async fn pay_once(&self, source: i32, target: i32) -> rpc_core::Result<i64> {
        pay(&mut *rpc_sql::transaction::<sqlx::Postgres>()?, source, target).await.internal()
    }
}

async fn pay(tx: &mut PgConnection, source: i32, target: i32) -> sqlx::Result<i64> {
    let update = "UPDATE accounts SET balance = balance + $2 WHERE id = $1 RETURNING balance";
    sqlx::query(update).bind(source).bind(-1_i64).execute(&mut *tx).await?;
    sqlx::query_scalar(update).bind(target).bind(1_i64).fetch_one(tx).await
}

#[derive(Clone, Copy, clap::Args)]
pub struct Flags {
    /// Time the memory store instead of Postgres
    #[arg(long)]
    memory: bool,
    /// How many calls are open at once
    #[arg(long, default_value_t = 128)]
    callers: usize,
    /// How long each method is called in each of five rounds
    #[arg(long, default_value_t = 6000, value_parser = clap::value_parser!(u32).range(1..))]
    millis: u32,
    /// Reach Postgres through a relay that holds data for a millisecond or two each way
    #[arg(long, conflicts_with = "memory")]
    distant: bool,
    /// Give the hand-written table version 7 UUIDs, as a `once` call has, in place of random keys
    #[arg(long, conflicts_with = "memory")]
    ordered_keys: bool,
}

pub async fn run(flags: Flags) -> Result<()> {
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["speed-node", &address]);
    let postgres = if flags.memory { None } else { Some(Postgres::start().await) };
    let mut relay = None;
    if let Some(mut address) = postgres.as_ref().map(Postgres::address) {
        if flags.distant {
            let relay = relay.insert(Relay::start(address).await);
            relay.delay(Duration::from_millis(1));
            address = relay.address();
        }
        command.arg(Postgres::url(address, "postgres"));
    }
    let _provider = Process::spawn(&mut command);
    let registry = rpc_registry::connect(&format!("static://{address}")).await?;
    let proxy: TimedClient = Client::builder().registry(registry).build()?.proxy();
    eventually("the provider to start", async || proxy.echo(String::new()).await.is_ok()).await;

    let turns = flags.millis.div_ceil(LONGEST_TURN_MILLIS).next_multiple_of(2);
    let length = Duration::from_millis(flags.millis.into()) / turns;
    let mut ratios = Vec::new();
    for round in 0..=ROUNDS {
        // The tables grow and the machine's speed changes, so the two take short turns, and turns at going first.
        let mut rates = [0.0; 2];
        for method in (0..turns).flat_map(|turn| [turn % 2, 1 - turn % 2]) {
            let rate = calls_per_second(&flags, &proxy, length, method == 1).await?;
            rates[method as usize] += rate / f64::from(turns);
        }
        let [without, with] = rates;
        // The first round warms up.
        if round > 0 {
            println!("{with:9.0} calls a second with `once`, {without:9.0} without");
            ratios.push(with / without);
        }
    }
    ratios.sort_by(f64::total_cmp);
    println!("median ratio {:.3}", ratios[ROUNDS / 2]);
    Ok(())
}

async fn calls_per_second(flags: &Flags, proxy: &TimedClient, length: Duration, once: bool) -> Result<f64> {
    let (start, flags) = (Instant::now(), *flags);
    let caller = |proxy: TimedClient| async move {
        let mut calls = 0_u32;
        while start.elapsed() < length {
            call(&proxy, flags, once).await?;
            calls += 1;
        }
        rpc_core::Result::<_>::Ok(calls)
    };
    let callers: JoinSet<_> = (0..flags.callers).map(|_| caller(proxy.clone())).collect();
    let calls: u32 = callers.join_all().await.into_iter().sum::<rpc_core::Result<_>>()?;
    Ok(f64::from(calls) / start.elapsed().as_secs_f64())
}

async fn call(proxy: &TimedClient, flags: Flags, once: bool) -> rpc_core::Result<()> {
    if flags.memory {
        let text = "x".repeat(64);
        return if once { proxy.echo_once(text) } else { proxy.echo(text) }.await.map(drop);
    }
    // The source is always the lower, so there is no deadlock.
    let (source, target) = (rand::random_range(0..ACCOUNTS / 2), rand::random_range(ACCOUNTS / 2..ACCOUNTS));
    if once {
        return proxy.pay_once(source, target).await.map(drop);
    }
    let key = if flags.ordered_keys { ordered_key() } else { rand::random() };
    proxy.pay_by_hand(format!("{key:032x}"), source, target).await.map(drop)
}

fn ordered_key() -> u128 {
    let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    uuid::Builder::from_unix_timestamp_millis(millis, &rand::random()).into_uuid().as_u128()
}

#[derive(clap::Args)]
pub struct NodeFlags {
    bind: String,
    database: Option<String>,
}

pub async fn serve(flags: NodeFlags) -> Result<()> {
    let server = match &flags.database {
        None => TimedServer::new(Work(None)),
        Some(url) => {
            let pool = PgPool::connect(url).await?;
            rpc_sql::migrate(&pool).await?;
            sqlx::raw_sql(SCHEMA).execute(&pool).await?;
            sqlx::query("INSERT INTO accounts SELECT generate_series(0, $1)")
                .bind(ACCOUNTS)
                .execute(&pool)
                .await?;
            TimedServer::new(Work(Some(pool.clone()))).once_store(SqlStore::open(&pool).await?)
        }
    };
    Ok(Provider::builder().service(server).bind(flags.bind).start().await?.run_until_signal().await?)
}
