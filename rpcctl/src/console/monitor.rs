//! Looks at every node again and again, and keeps the recent past for the plots.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use rpc_core::registry::Record;
use rpc_core::tools::Inspector;
use rpc_core::{Error, ErrorKind};
use serde::Serialize;
use tokio::time::Instant;

use super::traffic::{Counts, Reading, Traffic};
use crate::failure::explain;
use crate::fleet::{Listing, NodeId, Row};
use crate::names::Service;
use crate::session::{Session, paced};

/// Five minutes at the default interval.
const POINTS_KEPT: usize = 150;

/// The result of one look, shared by every open page.
#[derive(Clone, Default)]
pub struct Overview {
    pub round: u64,
    /// Why the registry could not be read. The nodes are then those that it last listed.
    pub problem: Option<String>,
    pub records: Vec<Record>,
    pub nodes: Vec<Node>,
    /// For each service, and under `None` for all together.
    pub histories: BTreeMap<Option<Service>, VecDeque<Point>>,
}

/// One node of one service.
#[derive(Clone, Serialize)]
pub struct Node {
    #[serde(flatten)]
    pub row: Row,
    pub traffic: Option<Traffic>,
    /// Why a node that answers has no traffic to show.
    pub unmeasured: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    /// Milliseconds since 1970.
    time: u64,
    /// `None` if no node could be measured, which is not the same as no calls.
    traffic: Option<Traffic>,
}

pub struct Monitor {
    interval: Duration,
    next: Instant,
    /// From the last look.
    answers: BTreeMap<NodeId, Answer>,
    last: Arc<Overview>,
}

struct Answer {
    health: rpc_core::Result<()>,
    /// `None` if it is down.
    reading: Option<rpc_core::Result<Reading>>,
}

/// For each listed service and for all together, the rates of the nodes that could be measured.
type Totals = BTreeMap<Option<Service>, Option<Counts>>;

impl Monitor {
    pub fn new(interval: Duration) -> Self {
        Self { interval, next: Instant::now(), answers: BTreeMap::new(), last: Arc::default() }
    }

    pub async fn wait(&self) {
        tokio::time::sleep_until(self.next).await;
    }

    pub async fn look(&mut self, session: &Session) -> Arc<Overview> {
        let start = Instant::now();
        let (Listing { records, silent }, problem) = match session.listing().await {
            Ok(listing) => (listing, None),
            Err(failure) => {
                let known = Listing { records: self.last.records.clone(), silent: BTreeMap::new() };
                (known, Some(failure.to_string()))
            }
        };
        let mut answers =
            ask_all(session, records.iter().filter(|record| !silent.contains_key(&NodeId::of(record)))).await;
        answers.extend(
            silent.into_iter().map(|(node, error)| (node, Answer { health: Err(error), reading: None })),
        );
        self.next = start + paced(self.interval, answers.len());

        let (nodes, totals) = self.measure(&records, &answers);
        let histories = self.extended(totals);
        self.answers = answers;
        self.last = Arc::new(Overview { round: self.last.round + 1, problem, records, nodes, histories });
        self.last.clone()
    }

    fn measure(&self, records: &[Record], answers: &BTreeMap<NodeId, Answer>) -> (Vec<Node>, Totals) {
        let (mut totals, mut counted) = (Totals::from([(None, None)]), BTreeSet::new());
        let nodes = records.iter().map(|record| {
            let (id, service) = (NodeId::of(record), Service::of(record));
            let Answer { health, reading } = &answers[&id];
            totals.entry(Some(service.clone())).or_default();
            let earlier = self.answers.get(&id).and_then(|answer| answer.reading.as_ref());
            let mut traffic = None;
            if let (Some(Ok(now)), Some(Ok(earlier))) = (reading, earlier)
                && let Some(rates) = now.rates(earlier, &service)
            {
                traffic = Some(rates.traffic());
                if now.process.as_ref().is_none_or(|process| counted.insert((process, service.clone()))) {
                    for scope in [None, Some(service)] {
                        totals.entry(scope).or_default().get_or_insert_default().add(&rates);
                    }
                }
            }
            let unmeasured = reading.as_ref().and_then(|reading| reading.as_ref().err()).map(explain);
            Node { row: Row::new(record, health.as_ref().err()), traffic, unmeasured }
        });
        (nodes.collect(), totals)
    }

    /// A service that has gone keeps its past while there is anything in it, so that a restart leaves a gap.
    fn extended(&self, totals: Totals) -> BTreeMap<Option<Service>, VecDeque<Point>> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let mut histories = self.last.histories.clone();
        histories.retain(|scope, past| {
            totals.contains_key(scope) || past.iter().any(|point| point.traffic.is_some())
        });
        totals.keys().for_each(|scope| _ = histories.entry(scope.clone()).or_default());
        for (scope, past) in &mut histories {
            if past.len() == POINTS_KEPT {
                past.pop_front();
            }
            let traffic = totals.get(scope).and_then(Option::as_ref).map(Counts::traffic);
            past.push_back(Point { time, traffic });
        }
        histories
    }
}

async fn ask_all(session: &Session, records: impl Iterator<Item = &Record>) -> BTreeMap<NodeId, Answer> {
    let mut hosts = BTreeMap::<NodeId, (&Record, Vec<Service>)>::new();
    for record in records {
        hosts.entry(NodeId::of(record)).or_insert((record, Vec::new())).1.push(Service::of(record));
    }
    let patience = session.connect_timeout * 2;
    let questions =
        hosts.values().map(|(record, services)| session.ask(record, |node| ask(node, services, patience)));
    let answers = join_all(questions).await;
    hosts.into_keys().zip(answers).collect()
}

async fn ask(node: Inspector, services: &[Service], patience: Duration) -> Answer {
    let health = node.health().await;
    if health.as_ref().is_err_and(|error| error.kind() != ErrorKind::Draining) {
        return Answer { health, reading: None };
    }
    let late = |_| Err(Error::new(ErrorKind::Timeout, format!("no metrics within {patience:?}")));
    let page = tokio::time::timeout(patience, node.metrics()).await.unwrap_or_else(late);
    Answer { health, reading: Some(page.map(|page| Reading::new(&page, services))) }
}
