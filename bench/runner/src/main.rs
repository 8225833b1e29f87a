//! Runs the rows, judges the targets, and writes the table, the results and the chart.

mod catalog;
mod chart;
mod compile;
mod delay;
mod measure;
mod process;
mod results;
mod row;
mod servers;
mod table;
mod wrk;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use harness::{Round, Work};

use crate::measure::{Plan, measure};
use crate::results::Results;
use crate::row::{Method, Row};

/// Measures this framework beside its peers.
///
/// As the first argument, --build only builds, --no-build only runs, and --check runs the formatter, the linter
/// and the benchmark's own tests.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Options {
    /// Groups, rows, or the start of some rows' names followed by `*`
    #[arg(default_value = "targets")]
    rows: Vec<String>,
    /// How often each contestant is measured
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The timed part of a round
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    seconds: Duration,
    /// The length of the soak
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    soak_seconds: Duration,
    /// Measure only these contestants, show the others' saved figures, and save nothing
    #[arg(long, value_name = "CONTESTANTS", value_delimiter = ',')]
    only: Vec<String>,
    /// Also run this build of the `ours` program, from another commit, and save nothing
    #[arg(long, value_name = "PROGRAM", conflicts_with = "report")]
    baseline: Option<PathBuf>,
    /// Where the results, the table and the chart go [default: bench/results]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Measure nothing: make the table and the chart from the saved results
    #[arg(long, conflicts_with = "only")]
    report: bool,
    /// List the groups, their rows and the contestants
    #[arg(long)]
    list: bool,
}

const WARM_UP: Duration = Duration::from_millis(50);

fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.001..=86_400.0).contains(&seconds), "it must be from 0.001 to 86400");
    Ok(Duration::from_secs_f64(seconds))
}

fn bench_folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the runner is inside the workspace")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    if options.list {
        list();
        return ExitCode::SUCCESS;
    }
    // Dropping the run stops its processes and servers.
    let result = tokio::select! {
        result = run(options) => result,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    result
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(options: Options) -> Result<()> {
    let mut rows = catalog::select(&options.rows)?;
    if let Some(program) = &options.baseline {
        let program = program.canonicalize().with_context(|| format!("cannot find {}", program.display()))?;
        rows = rows.into_iter().map(|row| row.with_baseline(program.clone())).collect();
    }
    for name in &options.only {
        let known = rows.iter().flat_map(|row| &row.entries).any(|entry| entry.name == name);
        ensure!(known, "none of these rows has a contestant named {name:?}: see --list");
    }
    let folder = options.out.unwrap_or_else(|| bench_folder().join("results"));
    let mut results = Results::load(&folder.join("results.json"))?;
    let round = Round { warm_up: WARM_UP.min(options.seconds), length: options.seconds };
    let plan = Plan { rounds: options.rounds, round, soak: options.soak_seconds };
    let (everyone, mut failed) = (options.only.is_empty(), Vec::new());
    let saves = everyone && options.baseline.is_none();

    let due = if options.report { &[] } else { rows.as_slice() };
    due.iter().try_for_each(require_programs)?;
    for row in due {
        let chosen =
            row.entries.iter().filter(|entry| everyone || options.only.iter().any(|name| name == entry.name));
        let entries: Vec<_> = chosen.collect();
        if entries.is_empty() {
            continue;
        }
        eprintln!("{}: {}", row.id, row.title);
        let mut measured = measure(row, &entries, plan).await;
        // Volo's pool now and then fails a call under load.
        if let Err(error) = &measured {
            eprintln!("{} runs again, after this failure: {error:#}", row.id);
            measured = measure(row, &entries, plan).await;
        }
        match measured {
            Ok(measured) if saves => {
                results.rows.insert(row.id.into(), measured);
                save(&folder, &results)?;
            }
            Ok(measured) => {
                results
                    .rows
                    .entry(row.id.into())
                    .or_insert(measured.clone())
                    .figures
                    .extend(measured.figures);
            }
            Err(error) => {
                eprintln!("{} failed: {error:#}", row.id);
                failed.push(row.id);
                if saves {
                    results.rows.remove(row.id);
                    save(&folder, &results)?;
                }
            }
        }
    }
    if options.report {
        save(&folder, &results)?;
    }

    let shown: Vec<_> = rows.iter().filter(|row| !failed.contains(&row.id)).cloned().collect();
    print!("\n{}", table::markdown(&shown, &results));
    if !everyone {
        println!(
            "\nOnly {} ran. Any other figure is from an earlier run, and nothing was saved.",
            options.only.join(", ")
        );
    }
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(", "));
    Ok(())
}

fn list() {
    for (group, rows) in catalog::groups() {
        println!("{group}");
        for row in rows {
            let names: Vec<_> = row.entries.iter().map(|entry| entry.name).collect();
            println!("  {:16} {} ({})", row.id, row.title, names.join(", "));
        }
    }
}

/// Says what to install before any time is spent.
fn require_programs(row: &Row) -> Result<()> {
    let (program, package) = match (row.method, row.entries[0].work) {
        (Method::Wrk, _) => ("wrk", "wrk"),
        (Method::Compile(_), _) => ("protoc", "protobuf-compiler"),
        (_, Work::Register | Work::Change(_)) => ("redis-server", "redis-server"),
        (_, Work::BrokerCall | Work::Publish | Work::Consume(_)) => ("rabbitmq-server", "rabbitmq-server"),
        _ => ("taskset", "util-linux"),
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&path).chain(["/usr/sbin".into()]).any(|folder| folder.join(program).is_file());
    ensure!(found, "the row {} needs {program}; on Debian or Ubuntu: sudo apt-get install {package}", row.id);
    Ok(())
}

fn save(folder: &Path, results: &Results) -> Result<()> {
    let rows: Vec<_> = catalog::groups().into_iter().flat_map(|(_, rows)| rows).collect();
    fs::create_dir_all(folder)?;
    fs::write(folder.join("results.json"), serde_json::to_string_pretty(results)? + "\n")?;
    fs::write(folder.join("table.md"), table::markdown(&rows, results))?;
    if let Some(svg) = chart::svg(&rows, results) {
        fs::write(folder.join("chart.svg"), svg)?;
    }
    Ok(())
}
