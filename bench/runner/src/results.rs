//! The saved figures.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use harness::{Figures, Metric};
use serde::{Deserialize, Serialize};

use crate::process::field;

const VERSION: u32 = 1;

/// The latest measurement of each row, by its id.
#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    version: u32,
    pub rows: BTreeMap<String, Measured>,
}

/// One row, measured in one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    pub hardware: String,
    pub rounds: u32,
    pub seconds: f64,
    /// Each contestant's medians.
    pub figures: BTreeMap<String, Figures>,
}

impl Measured {
    pub fn here(rounds: u32, length: Duration, figures: BTreeMap<String, Figures>) -> Result<Self> {
        // Some architectures do not name their processor.
        let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
        let hardware = format!("{} cores, {model}", std::thread::available_parallelism()?);
        Ok(Self { hardware, rounds, seconds: length.as_secs_f64(), figures })
    }
}

impl Results {
    /// Reads the file, if there is one.
    pub fn load(path: &Path) -> Result<Self> {
        let results = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Self { version: VERSION, rows: BTreeMap::new() })
            }
            text => Self::parse(&text?),
        };
        results.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let results: Self = serde_json::from_str(text)?;
        ensure!(results.version == VERSION, "its version is {}, not {VERSION}", results.version);
        Ok(results)
    }
}

/// The median of each metric over the rounds.
pub fn medians(rounds: &[Figures]) -> Figures {
    summarize(rounds, |mut values| {
        values.sort_by(f64::total_cmp);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        (median * 1e3).round() / 1e3
    })
}

/// Each metric's mean over the turns of a round.
pub fn means(turns: &[Figures]) -> Figures {
    summarize(turns, |values| values.iter().sum::<f64>() / values.len() as f64)
}

fn summarize(figures: &[Figures], summary: impl Fn(Vec<f64>) -> f64) -> Figures {
    let mut values: BTreeMap<Metric, Vec<f64>> = BTreeMap::new();
    for (metric, value) in figures.iter().flatten() {
        values.entry(*metric).or_default().push(*value);
    }
    values.into_iter().map(|(metric, values)| (metric, summary(values))).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const VERSION_1: &str = r#"{"version": 1, "rows": {"tls": {
        "hardware": "2 cores, Example", "rounds": 5, "seconds": 0.7,
        "figures": {
            "rpc-core": {"per_second": 123456.0, "p50_micros": 81.25, "p99_micros": 1500.0},
            "tonic": {"per_second": 40000.0, "p50_micros": 3000.0, "p99_micros": 4000.0}
        }}}}"#;

    #[test]
    fn version_1_opens_and_a_later_one_is_refused() {
        assert_eq!(
            Results::parse(VERSION_1).unwrap().rows["tls"].figures["tonic"][&Metric::PerSecond],
            40_000.0
        );
        assert!(
            Results::parse(r#"{"version": 2, "rows": {}}"#).unwrap_err().to_string().contains("version is 2")
        );
    }

    #[test]
    fn a_median_ignores_an_outlier_and_a_mean_does_not() {
        let rounds = [3.0, 900.0, 1.0, 2.0].map(|rate| Figures::from([(Metric::PerSecond, rate)]));
        assert_eq!(medians(&rounds[..3])[&Metric::PerSecond], 3.0);
        assert_eq!(medians(&rounds)[&Metric::PerSecond], 2.5);
        assert_eq!(means(&rounds)[&Metric::PerSecond], 226.5);
    }
}
