//! Wears providers out in every way that we know, on default settings, and prints each target beside its figure.
//!
//! Each row runs in a process of its own, as does each of its providers, and all are under a memory cap.
//! `docs/chaos.md` describes the rows. It needs Linux.

mod capacity;
mod http;
mod lifecycle;
mod memory;
mod neighbours;
mod run;

use std::process::Command;

use clap::{Parser, Subcommand};
use faults_tests::node::{BYSTANDER, GREEDY};
use faults_tests::rows::{BOXED, BoxedTableServer, Rows, TableServer};
use faults_tests::stress::Stressed;
use futures_util::future::LocalBoxFuture;
use rpc_core::middleware::{Next, from_fn};

use crate::run::Run;

/// The most writable memory that any one process may map.
const CAP_KIB: u64 = 1 << 20;

#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

struct Row {
    name: &'static str,
    title: &'static str,
    run: for<'a> fn(&'a Run) -> LocalBoxFuture<'a, anyhow::Result<()>>,
}

macro_rules! rows {
    ($($name:literal, $run:path, $title:literal;)*) => {
        const ROWS: &[Row] = &[$(Row { name: $name, title: $title, run: |run| Box::pin($run(run)) }),*];
    };
}

rows! {
    "cpu", capacity::cpu, "Ten times capacity, of calls that compute for 10 ms";
    "cpu-layered", capacity::cpu_layered, "The same behind a layer";
    "pool", capacity::pool, "Ten times capacity, of calls that hold one of ten connections for 50 ms";
    "burst", capacity::burst, "Bursts that take 3 s to work off";
    "slow-method", capacity::slow_method, "A method that takes 8 s, and long polls";
    "slow-reader", neighbours::slow_reader, "A caller on a 100 KB/s link asks for 20 replies of 16 MiB";
    "idle-uploads", neighbours::idle_uploads, "10,000 idle argument streams";
    "hung", neighbours::hung, "11,000 calls to a method that hangs";
    "hung-large", neighbours::hung_large, "300 calls of 1 MiB to a method that hangs";
    "greedy", neighbours::greedy, "One caller keeps 15,000 calls in flight";
    "idle-streams", neighbours::idle_streams, "10,000 idle reply streams";
    "idle-connections", neighbours::idle_connections, "10,000 idle connections with no credential";
    "tenant", neighbours::tenant, "A tenant calls at ten times its quota, on two nodes";
    "subscription", lifecycle::subscription, "30 subscriptions through a rolling restart of three nodes";
    "frozen", lifecycle::frozen, "1,000 calls time out at a frozen provider, which then thaws";
    "slow-link", lifecycle::slow_link, "A 1.2 MB argument and a 4 MB reply over 100 KB/s";
    "json-rows", memory::json_rows, "2.9 and 15.7 MiB of `{}` as rows of twenty optional strings";
    "missing-rows", memory::missing_rows, "4 million missing rows as an argument, a reply and stream items";
    "large-replies", memory::large_replies, "Small requests for 16 MiB replies that take 500 ms";
    "late-replies", memory::late_replies, "A first burst of calls that wait for 500 ms, and then make 16 MiB replies";
    "unread-streams", memory::unread_streams, "Reply streams that nobody reads";
    "json-bursts", memory::json_bursts, "Three bursts of connections with a 100 kB JSON call each";
    "unread-http2", memory::unread_http2, "An HTTP/2 peer leaves 16 MiB replies unread";
}

/// Wears providers out on default settings, and prints each target beside its figure. Use a release build.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Flags {
    /// The rows to run [default: all]
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// For a debug build or a busy machine: leave out the tenfold loads, be patient, and judge no time
    #[arg(long, global = true)]
    untimed: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// One row, under the cap
    #[command(hide = true)]
    Row { name: String },
    /// One provider, as a row starts it
    #[command(hide = true)]
    Serve,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let met = match &flags.role {
        Some(Role::Serve) => serve().await.map(|()| true)?,
        Some(Role::Row { name }) => {
            let run = Run::new(flags.untimed);
            for row in ROWS.iter().filter(|row| row.name == name) {
                (row.run)(&run).await?;
            }
            run.all_met()
        }
        None => run_rows(&flags)?,
    };
    // What a row has left behind need not end in good order.
    std::process::exit(if met { 0 } else { 1 })
}

fn run_rows(flags: &Flags) -> anyhow::Result<bool> {
    let limits =
        format!(r#"ulimit -d {CAP_KIB} && ulimit -n "$(ulimit -Hn)" && ulimit -c 0 && exec "$0" "$@""#);
    let mut missed = Vec::new();
    for row in
        ROWS.iter().filter(|row| flags.rows.is_empty() || flags.rows.iter().any(|name| name == row.name))
    {
        println!("{}: {}", row.name, row.title);
        let mut command = Command::new("sh");
        command.args(["-c", &limits]).arg(std::env::current_exe()?).args(["row", row.name]);
        let status = command.args(flags.untimed.then_some("--untimed")).status()?;
        if status.code().is_none() {
            println!("  the callers' process was ended by {status}");
        }
        if !status.success() {
            missed.push(row.name);
        }
    }
    if missed.is_empty() {
        println!("every target is met");
    } else {
        println!("missed: {}", missed.join(" "));
    }
    Ok(missed.is_empty())
}

async fn serve() -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    let mut stressed = Stressed::default();
    stressed.heap = || (HEAP.allocated(), HEAP.max_allocated());
    let provider = rpc_registry::Config::from_env()?
        .provider()
        .await?
        .token(GREEDY, GREEDY)
        .token(BYSTANDER, BYSTANDER)
        .service(stressed.server())
        .service(stressed.server().version(neighbours::METERED).quota(neighbours::quota()))
        .service(
            stressed
                .server()
                .version(capacity::LAYERED)
                .layer(from_fn(|request, next: Next| next.run(request))),
        )
        .service(TableServer::new(Rows))
        .service(BoxedTableServer::new(Rows).version(BOXED))
        .start()
        .await?;
    let (address, running) = (provider.local_addr(), provider.run_until_signal());
    println!("{address}");
    // A row whose process aborts can't stop its providers, but its end closes their input.
    let input = tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
    tokio::select! {
        drained = running => Ok(drained?),
        closed = input => Ok(closed?.map(drop)?),
    }
}
