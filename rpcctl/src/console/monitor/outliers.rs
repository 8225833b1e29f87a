//! Finds the processes on which one method fails far more often than on their peers. A node's own figures add up its
//! methods, so there a busy method that works would hide one that never does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::counts::{Counts, Figures};
use super::memory::KEPT;
use super::tally::Tally;

/// The tallies of one service, by method and then by process.
#[derive(Default)]
pub struct Outliers(BTreeMap<String, BTreeMap<String, Tally>>);

/// What one process has served since the last reading.
pub struct Reading<'a> {
    /// Whether a routing rule names it.
    pub is_canary: bool,
    pub in_rotation: bool,
    /// By method.
    pub calls: BTreeMap<&'a str, &'a Counts>,
}

/// Some processes, and the sum of their [`Tally::calls`] of one method.
struct Peers<'a> {
    processes: BTreeSet<&'a str>,
    calls: [Counts; 2],
}

impl Outliers {
    /// Takes a reading of each process. Gives each one that stands apart, with its worst method and how that fails.
    pub fn update(&mut self, readings: &BTreeMap<&str, Reading>, now: Instant) -> BTreeMap<String, String> {
        // A process that has been rolled back or drained gets no calls, and is no better for waiting.
        let is_kept = |tally: &Tally, reading: &Reading| {
            now - tally.last_call < KEPT
                || (tally.stands_apart() && (reading.is_canary || !reading.in_rotation))
        };
        self.0.retain(|_, tallies| {
            tallies.retain(|process, tally| readings.get(&**process).is_some_and(|one| is_kept(tally, one)));
            !tallies.is_empty()
        });
        // Canaries are set beside the stable processes only, or two of one build would excuse each other.
        let has_stable = readings.values().any(|reading| !reading.is_canary);
        let stable = readings.iter().filter(|(_, reading)| !(has_stable && reading.is_canary));
        let stable = BTreeSet::from_iter(stable.map(|(process, _)| *process));

        let mut called = BTreeMap::<_, Vec<_>>::new();
        for (process, reading) in readings {
            for (method, calls) in &reading.calls {
                let tallies = self.0.entry(method.to_string()).or_default();
                tallies.entry(process.to_string()).or_insert_with(|| Tally::new(now)).record(calls, now);
                called.entry(*method).or_default().push(*process);
            }
        }
        for (method, tallies) in &mut self.0 {
            if let Some(called) = called.get(&**method) {
                judge(tallies, called, &stable);
            }
        }
        self.worst_methods()
    }

    fn worst_methods(&self) -> BTreeMap<String, String> {
        let mut apart = Vec::new();
        for (method, tallies) in &self.0 {
            let outliers = tallies.iter().filter(|(_, tally)| tally.stands_apart());
            apart.extend(outliers.map(|(process, tally)| (process, method, tally.figures())));
        }
        // A process's worst method comes last, and so replaces its others in the map.
        apart.sort_by_key(|(.., figures)| Reverse(figures.rank()));
        let describe = |(process, method, figures): (&String, _, Figures)| {
            (process.clone(), format!("{method}: {}", figures.failure()))
        };
        apart.into_iter().map(describe).collect()
    }
}

/// Judges the latest calls of one method, on the processes that were `called`.
fn judge(tallies: &mut BTreeMap<String, Tally>, called: &[&str], stable: &BTreeSet<&str>) {
    // A process that stands apart would excuse others, so it is a peer only where there is no other.
    let mut sound = stable.clone();
    sound.retain(|process| !tallies.get(*process).is_some_and(Tally::stands_apart));
    let choices = [sound, stable.clone()].map(|processes| Peers::of(processes, tallies));
    for process in called {
        let Some(tally) = tallies.get_mut(*process) else { continue };
        match choices.iter().find_map(|peers| peers.without(process, tally)) {
            Some(peers) => tally.judge(&peers),
            None => tally.clear(),
        }
    }
}

impl<'a> Peers<'a> {
    fn of(processes: BTreeSet<&'a str>, tallies: &BTreeMap<String, Tally>) -> Self {
        let own = processes.iter().filter_map(|process| tallies.get(*process));
        let calls = [0, 1].map(|part| own.clone().map(|tally| &tally.calls[part]).sum());
        Self { processes, calls }
    }

    /// The calls of all but `process`, or `None` if there is no other.
    fn without(&self, process: &str, tally: &Tally) -> Option<[Counts; 2]> {
        self.processes.iter().find(|other| **other != process)?;
        if !self.processes.contains(process) {
            return Some(self.calls.clone());
        }
        Some([0, 1].map(|part| self.calls[part].since(&tally.calls[part])))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// At each reading: the calls of `reserve`, how many were faults, and how many other errors.
    type Script<'a> = &'a [(u32, u32, u32)];

    fn history(processes: &[(&str, Script)]) -> Vec<BTreeMap<String, String>> {
        read_every(Duration::from_secs(60), processes)
    }

    /// A process whose name starts with `c` is a canary, and with `d` is drained. Gives the outliers at each reading.
    fn read_every(interval: Duration, processes: &[(&str, Script)]) -> Vec<BTreeMap<String, String>> {
        let (mut outliers, start) = (Outliers::default(), Instant::now());
        let growth = |(calls, faults, others): (u32, u32, u32)| {
            let mut counts = Counts::default();
            counts.add_calls(calls.into());
            counts.add_errors("internal", faults.into());
            counts.add_errors("application", others.into());
            counts.since(&Counts::default())
        };
        let busy = growth((1000, 0, 0));
        let read = |at: usize| {
            let grown = Vec::from_iter(
                processes.iter().map(|(_, script)| growth(script.get(at).copied().unwrap_or_default())),
            );
            let readings = processes.iter().zip(&grown).map(|((name, _), reserve)| {
                let mut calls = BTreeMap::from([("count", &busy), ("reserve", reserve)]);
                calls.retain(|_, counts| !counts.is_empty());
                (
                    *name,
                    Reading { is_canary: name.starts_with('c'), in_rotation: !name.starts_with('d'), calls },
                )
            });
            outliers.update(&readings.collect(), start + interval * at as u32)
        };
        (0..processes[0].1.len()).map(read).collect()
    }

    fn at_last(processes: &[(&str, Script)]) -> Vec<String> {
        history(processes).pop().unwrap().into_keys().collect()
    }

    #[test]
    fn a_method_that_fails_on_one_process_is_found_however_seldom_it_is_called() {
        let seldom = [(1, 1, 0), (0, 0, 0), (1, 1, 0), (1, 1, 0)];
        let found = history(&[("c", &seldom), ("s", &[(40, 0, 0)])]);
        assert_eq!(found[2], BTreeMap::new());
        assert_eq!(found[3], [("c".into(), "reserve: 100% of calls fail (internal)".into())].into());
        assert_eq!(at_last(&[("s1", &[(50, 10, 0)]), ("s2", &[(200, 2, 0)])]), ["s1"]);
        assert_eq!(at_last(&[("c", &seldom), ("s", &[])]), ["c"]);
        for just_over in [(100, 5, 0), (100, 0, 30)] {
            assert_eq!(at_last(&[("c", &[just_over]), ("s", &[(400, 0, 0)])]), ["c"]);
        }
    }

    #[test]
    fn neither_another_canary_nor_ordinary_errors_hide_a_bad_one() {
        let bad = [(10, 0, 10)];
        assert_eq!(at_last(&[("c1", &bad), ("c2", &bad), ("s", &[(30, 0, 0)])]), ["c1", "c2"]);
        assert_eq!(at_last(&[("c", &bad), ("s", &[(40, 0, 12)])]), ["c"]);
        assert_eq!(at_last(&[("c", &[(10, 6, 4)]), ("s", &[(40, 0, 36)])]), ["c"]);
    }

    #[test]
    fn a_bad_stable_process_does_not_excuse_a_canary() {
        let (bad, well) = ([(10, 0, 10); 2], [(10, 0, 0); 2]);
        assert_eq!(at_last(&[("c", &[(10, 0, 8); 2]), ("s1", &bad), ("s2", &well)]), ["c", "s1"]);
    }

    #[test]
    fn a_canary_that_takes_every_call_is_found_if_a_method_always_says_no() {
        assert_eq!(at_last(&[("c", &[(15, 0, 15); 2]), ("s", &[])]), ["c"]);
        assert_eq!(at_last(&[("c", &[(50, 0, 40); 9]), ("s", &[])]), [""; 0]);
    }

    #[test]
    fn with_no_calls_only_a_canary_or_a_drained_process_keeps_its_mark() {
        let long_ago = [&[(9, 9, 0)][..], &[(0, 0, 0); 5]].concat();
        let (once_more, well) = ([&long_ago[..], &[(1, 0, 0)]].concat(), [(400, 0, 0)]);
        let found = at_last(&[("c", &once_more), ("d", &long_ago), ("s1", &long_ago), ("s2", &well)]);
        assert_eq!(found, ["c", "d"]);
    }

    const OFTEN: Duration = Duration::from_secs(2);

    /// 300 readings of `calls` each, which fail at random.
    fn at_random(random: &mut StdRng, calls: u32, [faults, others]: [f64; 2]) -> Vec<(u32, u32, u32)> {
        let reading = |_| {
            let draws = Vec::from_iter((0..calls).map(|_| random.random::<f64>()));
            let below = |share| draws.iter().filter(|draw| **draw < share).count() as u32;
            (calls, below(faults), below(faults + others) - below(faults))
        };
        (0..300).map(reading).collect()
    }

    #[test]
    fn a_canary_that_goes_on_failing_some_calls_stays_marked() {
        let random = &mut StdRng::seed_from_u64(1);
        for shares in [[0.07, 0.0], [0.12, 0.0], [0.0, 0.3], [0.0, 0.4]] {
            let found =
                read_every(OFTEN, &[("c", &at_random(random, 30, shares)), ("s", &[(70, 0, 0); 300])]);
            assert!(found[20..].iter().all(|found| found.contains_key("c")), "{shares:?}");
        }
    }

    #[test]
    fn processes_that_fail_alike_are_seldom_marked() {
        let (random, mut readings) = (&mut StdRng::seed_from_u64(1), Vec::new());
        for shares in [[0.01, 0.0], [0.05, 0.0], [0.45, 0.0], [0.0, 0.1], [0.0, 0.5], [0.02, 0.8]] {
            for calls in [1, 10, 100] {
                let [c, s1, s2] = [1, 2, 2].map(|share| at_random(random, share * calls, shares));
                readings.extend(read_every(OFTEN, &[("c", &c), ("s1", &s1), ("s2", &s2)]));
            }
        }
        let marked = readings.iter().filter(|found| !found.is_empty()).count();
        assert!(marked < readings.len() / 50, "{marked} of {} readings", readings.len());
    }

    #[test]
    fn failures_that_are_few_or_have_no_peer_or_are_over_set_no_process_apart() {
        let well: Script = &[(400, 0, 0)];
        for script in [&[(100, 4, 0)][..], &[(100, 0, 20)], &[(90, 90, 0), (9, 0, 0), (9, 0, 0), (9, 0, 0)]] {
            assert_eq!(at_last(&[("c", script), ("s", well)]), [""; 0], "{script:?}");
        }
        assert_eq!(at_last(&[("c", &[(2, 2, 0)]), ("s", &[(40, 0, 0)])]), [""; 0]);
        assert_eq!(at_last(&[("c", &[(10, 10, 0)]), ("s", &[(40, 30, 0)])]), [""; 0]);
        assert_eq!(at_last(&[("s1", &[(6, 0, 6)]), ("s2", &[])]), [""; 0]);
        assert_eq!(at_last(&[("s", &[(9, 9, 0)])]), [""; 0]);
        let long_ago = [&[(9, 9, 0)][..], &[(1, 0, 0); 5]].concat();
        assert_eq!(at_last(&[("c", &long_ago), ("s", well)]), [""; 0]);
    }

    #[test]
    fn an_outage_that_all_share_sets_none_apart_while_it_lasts_or_afterwards() {
        let script = |calls| [0, 0, calls, calls, calls, calls, 0, 0, 0].map(|faults| (calls, faults, 0));
        for quiet in ["c", "s2"] {
            let found = history(&[(quiet, &script(2)), ("s1", &script(40))]);
            assert!(found.iter().all(BTreeMap::is_empty), "{found:?}");
        }
        let in_turn = |own| (0..30).map(move |at| u32::from(at % 3 == own)).map(|calls| (calls, calls, 0));
        let [c, s1, s2] = [0, 1, 2].map(|own| Vec::from_iter([(99, 0, 0)].into_iter().chain(in_turn(own))));
        let found = history(&[("c", &c), ("s1", &s1), ("s2", &s2)]);
        assert!(found.iter().all(BTreeMap::is_empty), "{found:?}");
    }
}
