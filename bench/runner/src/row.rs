//! What a row of the benchmark is: who takes part, how they are measured, and what is asked of the result.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use harness::{Figures, Metric, OURS, Work};

#[derive(Clone, Debug)]
pub struct Row {
    /// Its name on the command line and in the results.
    pub id: &'static str,
    pub title: &'static str,
    pub method: Method,
    pub callers: usize,
    pub connections: usize,
    /// How long each caller rests between its calls.
    pub pause: Option<Duration>,
    /// The delay of a relay between the two sides.
    pub round_trip: Option<Duration>,
    /// Whether each side has one core, and so one worker thread.
    pub pinned: bool,
    pub tls: bool,
    /// Whether every provider serves gRPC, to the same tonic client.
    pub grpc: bool,
    /// The first is this framework, which the targets judge.
    pub entries: Vec<Entry>,
    pub targets: Vec<Target>,
}

/// How the runner gets a row's figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The contestant's consumer runs the rounds.
    Rounds,
    /// wrk stands in for the consumer.
    Wrk,
    /// Resident memory with the row's idle connections, less that with one.
    Idle,
    /// Resident memory before and after a long load.
    Soak,
    /// Build times of a shared crate with this many methods.
    Compile(usize),
}

/// One contestant in one row.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: &'static str,
    pub work: Work,
    pub role: Role,
    /// The program that plays it: a file beside the runner, or an absolute path.
    pub program: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ours,
    /// Another framework.
    Peer,
    /// A floor, or another set-up that is shown for comparison. It is never the best peer.
    Reference,
}

impl Row {
    /// A row in which this framework does `work` over one connection, with no rival yet.
    pub fn new(id: &'static str, title: &'static str, callers: usize, work: Work) -> Self {
        let row = Self {
            id,
            title,
            method: Method::Rounds,
            callers,
            connections: 1,
            pause: None,
            round_trip: None,
            pinned: false,
            tls: false,
            grpc: false,
            entries: Vec::new(),
            targets: Vec::new(),
        };
        row.with(OURS, Role::Ours, work)
    }

    /// Whether it measures a steady rate, which takes only milliseconds to reach and to sample.
    pub fn is_steady(&self) -> bool {
        self.method == Method::Rounds
            && self.round_trip.or(self.pause).is_none()
            && !matches!(self.entries[0].work, Work::Register | Work::Change(_) | Work::Consume(_))
    }

    /// Adds another build of this framework's contestant, and reports each target's figure beside that build's.
    pub fn with_baseline(mut self, program: PathBuf) -> Self {
        const NAME: &str = "rpc-core-baseline";
        self.entries.push(Entry { name: NAME, role: Role::Reference, program, ..self.entries[0] });
        let metrics: BTreeSet<_> = self.targets.iter().map(|target| target.metric).collect();
        metrics.into_iter().fold(self, |row, metric| row.target(metric, Against::Entry(NAME), Bound::Open))
    }

    pub fn peers(self, names: &[&'static str]) -> Self {
        let work = self.entries[0].work;
        names.iter().fold(self, |row, name| row.with(name, Role::Peer, work))
    }

    pub fn reference(self, name: &'static str) -> Self {
        let work = self.entries[0].work;
        self.with(name, Role::Reference, work)
    }

    pub fn with(mut self, name: &'static str, role: Role, work: Work) -> Self {
        let program = if name.starts_with(OURS) { "ours" } else { "peers" };
        self.entries.push(Entry { name, work, role, program: program.into() });
        self
    }

    pub fn target(mut self, metric: Metric, against: Against, bound: Bound) -> Self {
        self.targets.push(Target { metric, against, bound });
        self
    }

    /// Asks for `ratio` times the rate of the fastest peer.
    pub fn faster(self, ratio: f64) -> Self {
        self.target(Metric::PerSecond, Against::BestPeer, Bound::AtLeast(ratio))
    }
}

/// A comparison of one of this framework's figures, and what it should come to.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub metric: Metric,
    pub against: Against,
    pub bound: Bound,
}

/// What a figure is divided by.
#[derive(Clone, Copy, Debug)]
pub enum Against {
    /// The peer that is best by the target's metric.
    BestPeer,
    Entry(&'static str),
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
    /// The ratio is reported, and nothing is asked of it.
    Open,
}

/// A target's measured value, and whose figure it was divided by.
#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub value: f64,
    pub rival: Option<&'static str>,
    pub met: Option<bool>,
}

impl Target {
    /// Judges a row by its contestants' `figures`. There is no verdict while a figure that it needs is missing.
    pub fn judge<'a>(&self, row: &Row, figures: impl Fn(&str) -> Option<&'a Figures>) -> Option<Verdict> {
        let figure = |name: &'static str| Some((name, *figures(name)?.get(&self.metric)?));
        let rival = match self.against {
            Against::Nothing => None,
            Against::Entry(name) => Some(figure(name)?),
            Against::BestPeer => {
                let peers = row.entries.iter().filter(|entry| entry.role == Role::Peer);
                let peers: Vec<_> = peers.map(|entry| figure(entry.name)).collect::<Option<_>>()?;
                let sign = if matches!(
                    self.metric,
                    Metric::PerSecond | Metric::LargePerSecond | Metric::PerCpuSecond
                ) {
                    1.0
                } else {
                    -1.0
                };
                Some(peers.into_iter().max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)))?)
            }
        };
        let value = figure(OURS)?.1 / rival.map_or(1.0, |(_, figure)| figure);
        let met = match self.bound {
            Bound::AtLeast(bound) => Some(value >= bound),
            Bound::AtMost(bound) => Some(value <= bound),
            Bound::Below(bound) => Some(value < bound),
            Bound::Open => None,
        };
        Some(Verdict { value, rival: rival.map(|(name, _)| name), met })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn verdicts(measured: &[(&str, f64, f64)]) -> Vec<Option<Verdict>> {
        let row = Row::new("row", "Row", 1, Work::Text(1)).peers(&["quick", "steady"]).reference("floor");
        let row = row.faster(3.0).target(Metric::P99Micros, Against::BestPeer, Bound::Below(1.0));
        let figures = |rate, p99| Figures::from([(Metric::PerSecond, rate), (Metric::P99Micros, p99)]);
        let measured: BTreeMap<_, _> =
            measured.iter().map(|&(name, rate, p99)| (name, figures(rate, p99))).collect();
        row.targets.iter().map(|target| target.judge(&row, |name| measured.get(name))).collect()
    }

    #[test]
    fn each_metric_has_its_own_best_peer_and_a_floor_is_none() {
        let measured = [(OURS, 60.0, 8.0), ("quick", 20.0, 9.0), ("steady", 10.0, 4.0), ("floor", 99.0, 1.0)];
        let expected = [
            Some(Verdict { value: 3.0, rival: Some("quick"), met: Some(true) }),
            Some(Verdict { value: 2.0, rival: Some("steady"), met: Some(false) }),
        ];
        assert_eq!(verdicts(&measured), expected);
    }

    #[test]
    fn a_missing_peer_gives_no_verdict() {
        assert_eq!(verdicts(&[(OURS, 60.0, 8.0), ("steady", 10.0, 4.0)]), [None, None]);
    }
}
