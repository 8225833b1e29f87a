//! Who calls whom.
//!
//! A caller that is a provider too is read at its own end, where calls that reached no node are counted as well. Any
//! other caller is known only from what providers count for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::counts::{Counts, Figures, Tone};
use super::memory::{KEPT, Memory};
use super::overview::{Caller, Edge};
use super::page::{Method, Series};
use super::process::Process;
use crate::names::Service;

/// The label of the programs that came after a provider had labelled as many as it will.
const OVER_THE_LIMIT: &str = "(other)";

#[derive(Default)]
pub struct Edges {
    /// When each program was last seen to count its own calls to a service.
    read_at_source: BTreeMap<(String, Service), Instant>,
    whole: Memory<(Caller, Service)>,
    by_method: Memory<(Caller, Method)>,
}

impl Edges {
    /// `unserved` are the services that have no node to take calls. Nobody counts their calls, so their edges are kept.
    pub fn update(
        &mut self,
        processes: &[&Process],
        unserved: &BTreeSet<Service>,
        now: Instant,
    ) -> Vec<Edge> {
        self.note_sources(processes, now);
        let is_repeat = |caller: &Caller, service: &Service| {
            matches!(caller, Caller::Counted { program, .. }
                if self.read_at_source.contains_key(&(program.clone(), service.clone())))
        };
        let mut by_method = rates(processes);
        by_method.retain(|(caller, method), _| !is_repeat(caller, &method.service));
        let mut whole = BTreeMap::<_, Counts>::new();
        for ((caller, method), counts) in &by_method {
            whole.entry((caller.clone(), method.service.clone())).or_default().add(counts);
        }
        let mut worst = BTreeMap::<_, (String, Figures)>::new();
        for ((caller, Method { service, name }), figures) in self.by_method.update(by_method, now, |_| false)
        {
            // A method that is quiet now says nothing about an edge that is not.
            let order = |figures: &Figures| (figures.age.is_some(), figures.rank());
            let key = (caller, service);
            if worst.get(&key).is_none_or(|(_, known)| order(&figures) < order(known)) {
                worst.insert(key, (name, figures));
            }
        }
        let edge = |(key, figures): ((Caller, Service), Figures)| {
            let (tone, reason) = match worst.get(&key) {
                _ if unserved.contains(&key.1) => (Tone::Bad, Some("no node takes calls".into())),
                Some((method, worst)) if worst.tone >= Tone::Warn => {
                    (figures.tone.max(Tone::Warn), Some(format!("{method}: {}", worst.failure())))
                }
                _ => (figures.tone, None),
            };
            Edge { from: key.0, to: key.1, figures, tone, reason }
        };
        let whole = self.whole.update(whole, now, |(_, service)| unserved.contains(service));
        let mut edges = Vec::from_iter(whole.into_iter().map(edge));
        // A provider may have counted a caller's first calls before that caller's own page was read.
        edges.retain(|edge| !is_repeat(&edge.from, &edge.to));
        edges.sort_by_key(|Edge { to, figures, tone, .. }| {
            let fails_now = *tone >= Tone::Warn && (figures.age.is_none() || unserved.contains(to));
            std::cmp::Reverse((fails_now, *tone, figures.traffic.calls.to_bits()))
        });
        edges
    }

    fn note_sources(&mut self, processes: &[&Process], now: Instant) {
        self.read_at_source.retain(|_, seen| now - *seen < KEPT);
        for Process { page, .. } in processes {
            for series in page.counters.keys() {
                if let Series::Sent(Method { service, .. }) = series {
                    self.read_at_source
                        .extend(page.programs.iter().map(|name| ((name.clone(), service.clone()), now)));
                }
            }
        }
    }
}

fn rates(processes: &[&Process]) -> BTreeMap<(Caller, Method), Counts> {
    let mut rates = BTreeMap::<_, Counts>::new();
    for process in processes {
        for (series, counts) in &process.rates {
            let key = match series {
                Series::Sent(method) => (as_caller(process), method.clone()),
                Series::ServedTo { method, caller, program } => (
                    Caller::Counted { name: name_of(caller, program), program: program.clone() },
                    method.clone(),
                ),
                _ => continue,
            };
            rates.entry(key).or_default().add(counts);
        }
    }
    rates
}

fn as_caller(Process { services, page, .. }: &Process) -> Caller {
    match (services.first(), page.programs.first()) {
        (Some(only), _) if services.len() == 1 => Caller::Service(only.clone()),
        (_, Some(program)) => Caller::Program { name: program.clone() },
        (_, None) => {
            Caller::Program { name: Vec::from_iter(services.iter().map(Service::to_string)).join(", ") }
        }
    }
}

/// A label in brackets stands for a missing name. `default` is the caller of a token that every program shares.
fn name_of(caller: &str, program: &str) -> String {
    if program == OVER_THE_LIMIT {
        format!("{caller} (further programs)")
    } else if caller == program || program.starts_with('(') {
        caller.into()
    } else if caller == "default" {
        program.into()
    } else {
        format!("{caller} ({program})")
    }
}

#[cfg(test)]
mod tests {
    use super::super::page::Page;
    use super::*;

    /// A caller's credential and program, its calls, and the faults among them.
    type Served<'a> = (&'a str, &'a str, u32, u32);

    /// A provider whose counters were nothing at the last reading.
    fn provider(callers: &[Served]) -> Process {
        let lines = callers.iter().map(|(caller, program, calls, faults)| {
            let labels =
                format!(r#"service="S",version="1",method="m",caller="{caller}",program="{program}""#);
            format!(
                "rpc_provider_caller_calls_total{{{labels}}} {calls}\n\
                 rpc_provider_caller_errors_total{{{labels},kind=\"internal\"}} {faults}\n"
            )
        });
        let earlier = Process::new(Page::read(""), None);
        Process::new(Page::read(&lines.collect::<String>()), Some(earlier))
    }

    fn callers(edges: &mut Edges, served: &[Served]) -> Vec<String> {
        let name = |edge: Edge| match edge.from {
            Caller::Counted { name, .. } => name,
            other => panic!("{other:?}"),
        };
        edges.update(&[&provider(served)], &BTreeSet::new(), Instant::now()).into_iter().map(name).collect()
    }

    #[test]
    fn a_caller_is_named_by_what_tells_it_from_others() {
        for (caller, program, name) in [
            ("shop", "checkout", "shop (checkout)"),
            ("shop", "shop", "shop"),
            ("shop", "(unnamed)", "shop"),
            ("shop", OVER_THE_LIMIT, "shop (further programs)"),
            ("default", "checkout", "checkout"),
        ] {
            assert_eq!(callers(&mut Edges::default(), &[(caller, program, 1, 0)]), [name]);
        }
    }

    #[test]
    fn edges_that_fail_now_come_before_those_that_failed_and_then_the_busiest() {
        let mut edges = Edges::default();
        callers(&mut edges, &[("failed", "failed", 50, 50)]);
        let now = [("busy", "busy", 900, 0), ("calm", "calm", 9, 0), ("limping", "limping", 50, 5)];
        assert_eq!(callers(&mut edges, &now), ["limping", "failed", "busy", "calm"]);
    }
}
