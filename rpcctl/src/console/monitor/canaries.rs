//! Sets the nodes that each rule names beside the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use rpc_core::registry::{Rule, Rules};

use super::counts::{Counts, Figures, Traffic};
use super::overview::{Comparison, Group, Node, Route};
use crate::fleet::NodeId;
use crate::names::Service;
use crate::reach::{holds, is_held};

/// A canary gets few calls, so its errors and latency cover more readings than the rest: a minute at the default interval.
const WINDOW: usize = 30;

#[derive(Default)]
pub struct Canaries {
    histories: BTreeMap<Key, History>,
}

/// What is known of one group since it last gained a node. A build that replaces another is not blamed for it.
#[derive(Default)]
struct History {
    nodes: BTreeSet<NodeId>,
    /// The rates at each reading that had calls, and its time.
    readings: VecDeque<(Counts, Instant)>,
}

/// A service's nodes with these tags, or with `None` those that no rule names.
type Key = (Service, Option<BTreeMap<String, String>>);

impl Canaries {
    /// `rates` gives what some nodes of a service have served since the last reading, and in the window of the other tables.
    pub fn update(
        &mut self,
        rules: &Rules,
        by_service: &BTreeMap<Service, Vec<&Node>>,
        now: Instant,
        rates: impl Fn(&Service, &[&Node]) -> [Counts; 2],
    ) -> Vec<Route> {
        let groups = groups(rules, by_service);
        self.histories.retain(|key, _| groups.contains_key(key));
        let summed = BTreeMap::from_iter(groups.iter().map(|(key, nodes)| {
            let history = self.histories.entry(key.clone()).or_default();
            let count = |wanted: fn(&Node) -> bool| nodes.iter().filter(|node| wanted(node)).count();
            let group = Group {
                serving: count(Node::is_serving),
                avoided: count(|node| node.avoided),
                unmeasured: count(|node| node.unmeasured.is_some()),
                outlier: nodes.iter().find_map(|node| node.outlier.clone()),
                figures: history.update(nodes, rates(&key.0, nodes), now),
            };
            (key, group)
        }));

        let group = |key: Key| summed.get(&key).cloned();
        let route = |rule: &Rule| {
            let compare = |service: &Service| {
                let (named, others) =
                    (group((service.clone(), Some(rule.to.clone())))?, group((service.clone(), None))?);
                Some(Comparison { service: service.clone(), named, others })
            };
            let covered = by_service.keys().filter(|one| rule.covers(&one.service, &one.version));
            let comparisons = covered.filter_map(compare).collect();
            Route { id: rule.id(), text: rule.to_string(), rule: rule.clone(), comparisons }
        };
        rules.iter().map(route).collect()
    }
}

impl History {
    fn update(&mut self, nodes: &[&Node], [lately, current]: [Counts; 2], now: Instant) -> Figures {
        let nodes = BTreeSet::from_iter(nodes.iter().map(|node| NodeId::of(&node.record)));
        if !nodes.is_subset(&self.nodes) {
            *self = Self::default();
        }
        self.nodes = nodes;
        if !lately.is_empty() {
            self.readings.push_back((lately, now));
            self.readings.drain(..self.readings.len().saturating_sub(WINDOW));
        }
        let Some((_, last_call)) = self.readings.back() else { return Figures::default() };
        let sum: Counts = self.readings.iter().map(|(rates, _)| rates).sum();
        // The rate of calls shows at once what a change of the rule has done.
        let (mut figures, Traffic { calls, errors, .. }) = (sum.figures(), current.traffic());
        figures.traffic = Traffic { calls, errors, ..figures.traffic };
        if current.is_empty() {
            figures.set_age(now - *last_call);
        }
        figures
    }
}

/// The nodes on each side of every rule that names any.
fn groups<'a>(rules: &Rules, by_service: &BTreeMap<Service, Vec<&'a Node>>) -> BTreeMap<Key, Vec<&'a Node>> {
    let mut groups = BTreeMap::new();
    for (service, nodes) in by_service {
        for rule in rules.iter() {
            let named = Vec::from_iter(nodes.iter().copied().filter(|node| holds(rule, &node.record)));
            if !named.is_empty() {
                let others = nodes.iter().copied().filter(|node| !is_held(rules, &node.record));
                groups.insert((service.clone(), Some(rule.to.clone())), named);
                groups.entry((service.clone(), None)).or_insert_with(|| others.collect());
            }
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_group_has_its_rate_of_now_and_keeps_its_failures_however_long_it_gets_no_calls() {
        let rates = |calls, faults| {
            let mut counts = Counts::default();
            counts.add_calls(calls);
            counts.add_errors("internal", faults);
            counts.since(&Counts::default())
        };
        let (mut history, start) = (History::default(), Instant::now());
        let mut read = |seconds, rates: Counts| {
            let figures = history.update(&[], [rates.clone(), rates], start + Duration::from_secs(seconds));
            (figures.traffic.calls, figures.failed, figures.age)
        };
        assert_eq!(read(0, rates(0.0, 0.0)), (0.0, 0.0, None));
        assert_eq!(read(2, rates(90.0, 25.0)).0, 90.0);
        assert_eq!(read(4, rates(10.0, 0.0)), (10.0, 0.25, None));
        for seconds in (6..600).step_by(2) {
            assert_eq!(read(seconds, rates(0.0, 0.0)), (0.0, 0.25, Some(seconds - 4)));
        }
    }
}
