//! Turns the nodes' counters into the figures of every table and plot.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Instant, SystemTime};

use rpc_core::registry::Rules;

use super::avoidance::Avoidance;
use super::canaries::Canaries;
use super::counts::{Counts, Figures, Tone};
use super::edges::Edges;
use super::memory::Memory;
use super::outliers::{Outliers, Reading};
use super::overview::{MethodRow, Node, Overview, Point};
use super::page::{Method, Page, Series};
use super::process::Process;
use super::verdict::Evidence;
use crate::fleet::NodeId;
use crate::names::Service;
use crate::reach::is_held;

/// Five minutes at the default interval.
const POINTS_KEPT: usize = 150;

#[derive(Default)]
pub struct Tables {
    processes: Processes,
    nodes: Memory<(Service, NodeId)>,
    services: Memory<Service>,
    methods: Memory<(Service, Option<String>)>,
    outliers: BTreeMap<Service, Outliers>,
    avoidance: Avoidance,
    edges: Edges,
    canaries: Canaries,
    histories: BTreeMap<Option<Service>, VecDeque<Point>>,
}

/// Providers in one process serve the same counters, which must be counted once.
#[derive(Default)]
struct Processes {
    by_id: BTreeMap<String, Process>,
    ids: BTreeMap<NodeId, String>,
}

impl Tables {
    pub fn update(
        &mut self,
        mut nodes: Vec<Node>,
        pages: Vec<(NodeId, Page)>,
        rules: Rules,
        now: Instant,
    ) -> Overview {
        self.processes.update(&nodes, pages);
        self.measure(&mut nodes, now);
        self.mark_outliers(&mut nodes, &rules, now);
        self.mark_untried(&mut nodes);
        let totals = BTreeMap::from_iter(by_service(&nodes).into_iter().filter_map(|(service, nodes)| {
            let rates = self.processes.sum(&nodes, |process| process.served(&service))?;
            Some((service, rates))
        }));
        self.avoidance.update(&mut nodes, &totals, &rules, now);
        let by_service = by_service(&nodes);
        let is_served = |nodes: &[&Node]| nodes.iter().any(|node| node.is_serving());
        let (served, unserved): (BTreeSet<_>, BTreeSet<_>) =
            by_service.keys().cloned().partition(|service| is_served(&by_service[service]));

        self.extend_histories(&by_service);
        let methods = self.method_rows(&by_service, &unserved, now);
        let processes = &self.processes;
        let figures = self.services.update(totals, now, |_| false);
        let routes = self.canaries.update(&rules, &by_service, now, |service, nodes| {
            [Process::served_lately, Process::served]
                .map(|rates| processes.sum(nodes, |process| rates(process, service)).unwrap_or_default())
        });
        let mut edges = self.edges.update(&Vec::from_iter(processes.by_id.values()), &unserved, now);

        let summary = |(service, nodes): (&Service, &Vec<&Node>)| {
            let unrouted = processes.sum(nodes, |process| process.rates.get(&Series::Unrouted).cloned());
            let calls = figures.get(service).map_or(0.0, |figures| figures.traffic.calls);
            let evidence = Evidence {
                service,
                nodes,
                rules: &rules,
                figures: figures.get(service),
                methods: methods.iter().filter(|row| row.service == *service).collect(),
                edges: edges.iter().filter(|edge| edge.to == *service).collect(),
                refuses_credentials: unrouted
                    .is_some_and(|counts| counts.errors_of("unauthenticated") > calls),
                has_successor: served.iter().any(|other| other.service == service.service),
            };
            evidence.summary()
        };
        let services = Vec::from_iter(by_service.iter().map(summary));
        // A version that has been retired or forgotten is no longer called.
        let is_shown = |to: &Service| services.iter().any(|one| one.service == *to && one.tone != Tone::Idle);
        edges.retain(|edge| edge.figures.age.is_none() || is_shown(&edge.to));

        let queues = processes.by_id.values().flat_map(|process| &process.page.queues).cloned().collect();
        let histories = self.histories.clone();
        Overview { services, nodes, methods, edges, routes, rules, histories, queues, ..Overview::default() }
    }

    /// Gives its figures to each node whose process has been read twice.
    fn measure(&mut self, nodes: &mut [Node], now: Instant) {
        let mut rates = BTreeMap::new();
        for node in nodes.iter_mut() {
            if let Some(own) =
                self.processes.sum(&[node], |process| process.served(&Service::of(&node.record)))
            {
                rates.insert(node.key(), own);
                node.figures = Some(Figures::default());
            }
        }
        let mut figures = self.nodes.update(rates, now, |_| false);
        for node in nodes.iter_mut().filter(|node| node.figures.is_some()) {
            node.figures = Some(figures.remove(&node.key()).unwrap_or_default());
        }
    }

    fn mark_outliers(&mut self, nodes: &mut [Node], rules: &Rules, now: Instant) {
        let (mut before, mut found) = (std::mem::take(&mut self.outliers), BTreeMap::new());
        for (service, nodes) in by_service(nodes) {
            let reading = |node: &&Node| {
                let id = self.processes.id_of(node)?;
                let (is_canary, in_rotation) = (is_held(rules, &node.record), node.record.in_rotation());
                Some((
                    id,
                    Reading {
                        is_canary,
                        in_rotation,
                        calls: self.processes.by_id[id].ended_lately(&service),
                    },
                ))
            };
            let mut outliers = before.remove(&service).unwrap_or_default();
            found.insert(service.clone(), outliers.update(&nodes.iter().filter_map(reading).collect(), now));
            self.outliers.insert(service, outliers);
        }
        for node in nodes {
            let own = found.get(&Service::of(&node.record)).zip(self.processes.id_of(node));
            node.outlier = own.and_then(|(found, id)| found.get(id).cloned());
        }
    }

    fn mark_untried(&self, nodes: &mut [Node]) {
        let has_served = |node: &Node| {
            let process = &self.processes.by_id[self.processes.id_of(node)?];
            Some(process.has_served(&Service::of(&node.record)))
        };
        let tried = nodes.iter().filter(|node| has_served(node) == Some(true));
        let in_use = BTreeSet::from_iter(tried.map(|node| Service::of(&node.record)));
        for node in nodes {
            node.untried = has_served(node) == Some(false) && in_use.contains(&Service::of(&node.record));
        }
    }

    fn extend_histories(&mut self, by_service: &BTreeMap<Service, Vec<&Node>>) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let mut before = std::mem::take(&mut self.histories);
        let mut extend = |scope: Option<Service>, rates: Option<&Counts>| {
            let mut past = before.remove(&scope).unwrap_or_default();
            past.push_back(Point { time, traffic: rates.map(Counts::traffic) });
            past.drain(..past.len().saturating_sub(POINTS_KEPT));
            self.histories.insert(scope, past);
        };
        let mut all: Option<Counts> = None;
        for (service, nodes) in by_service {
            let rates = self.processes.sum(nodes, |process| process.served_lately(service));
            if let Some(rates) = &rates {
                all.get_or_insert_default().add(rates);
            }
            extend(Some(service.clone()), rates.as_ref());
        }
        extend(None, all.as_ref());
    }

    fn method_rows(
        &mut self,
        by_service: &BTreeMap<Service, Vec<&Node>>,
        unserved: &BTreeSet<Service>,
        now: Instant,
    ) -> Vec<MethodRow> {
        let (mut rates, mut in_flight) = (BTreeMap::<_, Counts>::new(), BTreeMap::<_, f64>::new());
        let key = |method: &Method| (method.service.clone(), Some(method.name.clone()));
        for Process { page, services, rates: own, .. } in self.processes.by_id.values() {
            for (method, count) in
                page.in_flight.iter().filter(|(method, _)| services.contains(&method.service))
            {
                *in_flight.entry(key(method)).or_default() += count;
            }
            for (series, counts) in own {
                let keys = match series {
                    Series::Served(method) => vec![key(method)],
                    // With no node to count them, only its callers know which of its methods fail.
                    Series::Sent(method) if unserved.contains(&method.service) => vec![key(method)],
                    Series::Unrouted => services.iter().map(|service| (service.clone(), None)).collect(),
                    _ => continue,
                };
                for key in keys {
                    rates.entry(key).or_default().add(counts);
                }
            }
        }
        let mut figures = self.methods.update(rates, now, |_| false);
        figures.retain(|(service, _), _| by_service.contains_key(service));
        for key in in_flight.keys() {
            figures.entry(key.clone()).or_default();
        }
        let mut rows = Vec::from_iter(figures.into_iter().map(|(key, figures)| {
            let in_flight = in_flight.get(&key).copied().unwrap_or_default();
            MethodRow { service: key.0, method: key.1, figures, in_flight }
        }));
        // Every request with no method has failed, however few there are, so those say little.
        rows.sort_by_key(|row| (row.method.is_none(), row.figures.rank()));
        rows
    }
}

fn by_service(nodes: &[Node]) -> BTreeMap<Service, Vec<&Node>> {
    let mut by_service = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.iter().filter(|node| !node.record.service.is_empty()) {
        by_service.entry(Service::of(&node.record)).or_default().push(node);
    }
    by_service
}

impl Processes {
    fn update(&mut self, nodes: &[Node], pages: Vec<(NodeId, Page)>) {
        let mut before = std::mem::take(self).by_id;
        for (node, page) in pages {
            let id = page.process.clone().unwrap_or_else(|| format!("{node:?}"));
            self.ids.insert(node, id.clone());
            self.by_id.entry(id).or_insert_with_key(|id| Process::new(page, before.remove(id)));
        }
        for node in nodes.iter().filter(|node| node.fate.is_none()) {
            if let Some(process) =
                self.ids.get(&NodeId::of(&node.record)).and_then(|id| self.by_id.get_mut(id))
            {
                process.services.insert(Service::of(&node.record));
            }
        }
    }

    /// The id of a listed node's process.
    fn id_of(&self, node: &Node) -> Option<&str> {
        self.ids.get(&NodeId::of(&node.record)).filter(|_| node.fate.is_none()).map(String::as_str)
    }

    /// The sum over these nodes' processes, or `None` if none of them has been measured.
    fn sum(&self, nodes: &[&Node], rates: impl Fn(&Process) -> Option<Counts>) -> Option<Counts> {
        let ids = BTreeSet::from_iter(nodes.iter().filter_map(|node| self.id_of(node)));
        ids.into_iter().filter_map(|id| rates(&self.by_id[id])).reduce(|mut sum, counts| {
            sum.add(&counts);
            sum
        })
    }
}
