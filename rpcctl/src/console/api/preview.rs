//! Says what a change will do, before it is made.

use std::collections::BTreeSet;

use rpc_core::registry::{Adjustment, Record, Rule, Rules};
use serde::{Deserialize, Serialize};

use crate::actions::nodes::{self, Instances};
use crate::names::Service;
use crate::output::{counted, some_of};
use crate::reach::{Calls, holds};

/// Past this many services the rest are only counted.
const SERVICES_SHOWN: usize = 8;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub effects: Vec<String>,
    pub warnings: Vec<String>,
}

/// The nodes that should not be given more calls without a thought.
pub struct Suspects {
    pub failing: Vec<Record>,
    /// They give no metrics, so they may be failing unseen. One that refuses our credential may refuse its callers' too.
    pub unmeasured: Vec<Record>,
    /// They have served no call. They have to get some, so only a large share draws a warning.
    pub untried: Vec<Record>,
}

impl Preview {
    /// `is_up` says which of the registry's `records` can take calls.
    pub fn of_nodes(
        instances: &Instances,
        change: Adjustment,
        records: &[Record],
        is_up: impl Fn(&Record) -> bool,
        suspects: &Suspects,
        rules: &Rules,
    ) -> Self {
        let chosen = records.iter().filter(|record| instances.has(record));
        let names = some_of(&Vec::from_iter(BTreeSet::from_iter(chosen.map(|record| &record.address))));
        let summary = match change {
            Adjustment::Drain => format!("Takes {names} out of rotation. Calls in flight go on."),
            Adjustment::Weight(Some(weight)) => format!("Sets the weight of {names} to {weight}."),
            Adjustment::Weight(None) => format!("Gives {names} the weight that the provider itself set."),
            _ => format!("Puts {names} back into rotation."),
        };
        let before = Vec::from_iter(records.iter().filter(|record| is_up(record)).cloned());
        let mut after = before.clone();
        for record in after.iter_mut().filter(|record| instances.has(record)) {
            match change {
                Adjustment::Weight(Some(weight)) => record.weight = weight,
                // Only the provider knows its own weight, so nothing more can be said.
                Adjustment::Weight(None) => return Self { effects: vec![summary], warnings: Vec::new() },
                _ => record.drained = change == Adjustment::Drain,
            }
        }
        let services = instances.services(records);
        let shift = |service: &Service| {
            let share =
                |records| Calls::default().percent_to(service, rules, records, |one| instances.has(one));
            let serving = after.iter().filter(|record| service.has(record) && record.in_rotation()).count();
            let shares = from_to(share(&before), share(&after));
            format!("{service}: {shares}, with {} in rotation.", counted(serving, "node"))
        };
        let effects = [summary].into_iter().chain(for_each(&services, shift)).collect();
        let mut warnings = nodes::warnings(&services, &after, rules, "then");
        warnings.extend(suspects.warnings(&Calls::default(), [(rules, &before), (rules, &after)]));
        Self { effects, warnings }
    }

    /// `summary` is about `rule`, which turns the rules `before` into those `after`. `records` can all take calls.
    pub fn of_rule(
        summary: String,
        rule: &Rule,
        [before, after]: [&Rules; 2],
        records: &[Record],
        suspects: &Suspects,
    ) -> Self {
        let services =
            BTreeSet::from_iter(records.iter().filter(|record| holds(rule, record)).map(Service::of));
        let calls = Calls { metadata: Vec::from_iter(rule.when.clone()), key: None };
        let shift = |service: &Service| {
            let share = |rules| calls.percent_to(service, rules, records, |record| rule.names(record));
            let named = records.iter().filter(|record| service.has(record) && rule.names(record));
            let named = some_of(&Vec::from_iter(named.map(|record| &record.address)));
            let scope = if rule.when.is_empty() { "" } else { " that match" };
            format!("{service} on {named}: {}{scope}.", from_to(share(before), share(after)))
        };
        let effects = [summary].into_iter().chain(for_each(&services, shift)).collect();
        Self { effects, warnings: suspects.warnings(&calls, [(before, records), (after, records)]) }
    }
}

impl Suspects {
    /// A warning for each service whose suspect nodes get a larger share in the second state than in the first.
    fn warnings(&self, calls: &Calls, states: [(&Rules, &[Record]); 2]) -> Vec<String> {
        let kinds = [
            (&self.failing, "is failing", 0.0),
            (&self.unmeasured, "gives no metrics", 0.0),
            (&self.untried, "has served no call", 50.0),
        ];
        kinds.map(|(suspects, trouble, least)| more_to(suspects, trouble, least, calls, states)).concat()
    }
}

fn more_to(
    suspects: &[Record],
    trouble: &str,
    least_percent: f64,
    calls: &Calls,
    states: [(&Rules, &[Record]); 2],
) -> Vec<String> {
    let warning = |service: Service| {
        let own = BTreeSet::from_iter(
            suspects.iter().filter(|record| service.has(record)).map(|record| &record.address),
        );
        let share = |(rules, records): (&Rules, &[Record]), addresses: &BTreeSet<&String>| {
            calls.percent_to(&service, rules, records, |record| addresses.contains(&record.address))
        };
        let [before, after] = states.map(|state| share(state, &own));
        (after > before + 1e-6 && after.round() >= least_percent).then(|| {
            let called = own.iter().filter(|address| share(states[1], &[**address].into()) > 0.0);
            let nodes = some_of(&Vec::from_iter(called));
            format!("{service} {trouble} on {nodes}, which would get {after:.0}% of its calls")
        })
    };
    BTreeSet::from_iter(suspects.iter().map(Service::of)).into_iter().filter_map(warning).collect()
}

fn from_to(before: f64, after: f64) -> String {
    let [before, after] = [before, after].map(|percent| (percent * 10.0).round() / 10.0);
    if before == after {
        format!("still {after}% of its calls")
    } else {
        format!("from {before}% to {after}% of its calls")
    }
}

fn for_each(services: &BTreeSet<Service>, line: impl Fn(&Service) -> String) -> Vec<String> {
    let mut lines = Vec::from_iter(services.iter().take(SERVICES_SHOWN).map(line));
    if services.len() > SERVICES_SHOWN {
        lines.push(format!("It also affects {}.", counted(services.len() - SERVICES_SHOWN, "more service")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_names_only_the_suspects_that_would_get_calls() {
        let nodes = |drained: [bool; 3]| {
            let node = |(address, drained)| {
                let mut record = Record::new("Shop", "1", address);
                record.drained = drained;
                record
            };
            Vec::from_iter(["a:1", "b:1", "c:1"].into_iter().zip(drained).map(node))
        };
        let (rules, before, after) =
            (Rules::default(), nodes([true, true, false]), nodes([true, false, false]));
        let suspects = Suspects { failing: before[..2].into(), unmeasured: Vec::new(), untried: Vec::new() };
        let warnings = suspects.warnings(&Calls::default(), [(&rules, &before), (&rules, &after)]);
        assert_eq!(warnings, ["Shop@1 is failing on b:1, which would get 50% of its calls"]);
    }
}
