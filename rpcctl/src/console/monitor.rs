//! Looks at every node again and again, and keeps the recent past for the plots.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use rpc_core::registry::Record;
use rpc_core::tools::Inspector;
use rpc_core::{Error, ErrorKind};
use serde::Serialize;
use tokio::time::Instant;

use super::traffic::{self, Counts, Traffic};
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
    readings: BTreeMap<(NodeId, Service), (Instant, Counts)>,
    last: Arc<Overview>,
}

struct Answer {
    health: rpc_core::Result<()>,
    /// In the order of the node's services. `None` if it is down.
    counts: Option<rpc_core::Result<(Instant, Vec<Counts>)>>,
}

impl Monitor {
    pub fn new(interval: Duration) -> Self {
        Self { interval, next: Instant::now(), readings: BTreeMap::new(), last: Arc::default() }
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
        let mut hosts = BTreeMap::<NodeId, (&Record, Vec<Service>)>::new();
        for record in records.iter().filter(|record| !silent.contains_key(&NodeId::of(record))) {
            hosts.entry(NodeId::of(record)).or_insert((record, Vec::new())).1.push(Service::of(record));
        }
        self.next = start + paced(self.interval, hosts.len());
        let patience = session.connect_timeout * 2;
        let questions = hosts
            .values()
            .map(|(record, services)| session.ask(record, |node| ask(node, services, patience)));
        let answers: BTreeMap<_, _> = hosts.keys().zip(join_all(questions).await).collect();

        let earlier = std::mem::take(&mut self.readings);
        let mut totals = BTreeMap::<Option<Service>, Option<Counts>>::from([(None, None)]);
        let mut nodes = Vec::new();
        for record in &records {
            let key = (NodeId::of(record), Service::of(record));
            let answer = answers.get(&key.0);
            let error = silent.get(&key.0).or_else(|| answer?.health.as_ref().err());
            let mut node = Node { row: Row::new(record, error), traffic: None, unmeasured: None };
            totals.entry(Some(key.1.clone())).or_default();
            match answer.and_then(|answer| answer.counts.as_ref()) {
                Some(Ok((time, all))) => {
                    let services = &hosts[&key.0].1;
                    let own = services.iter().zip(all).find(|(service, _)| **service == key.1);
                    let counts = own.map(|(_, counts)| counts.clone()).unwrap_or_default();
                    if let Some(rates) =
                        earlier.get(&key).and_then(|(then, old)| counts.per_second(old, *time - *then))
                    {
                        node.traffic = Some(rates.traffic());
                        for scope in [None, Some(key.1.clone())] {
                            totals.entry(scope).or_default().get_or_insert_default().add(&rates);
                        }
                    }
                    self.readings.insert(key, (*time, counts));
                }
                Some(Err(error)) => node.unmeasured = Some(explain(error)),
                None => {}
            }
            nodes.push(node);
        }

        let histories = self.extended(totals);
        self.last = Arc::new(Overview { round: self.last.round + 1, problem, records, nodes, histories });
        self.last.clone()
    }

    /// A service that has gone keeps its past while there is anything in it, so that a restart leaves a gap.
    fn extended(
        &self,
        totals: BTreeMap<Option<Service>, Option<Counts>>,
    ) -> BTreeMap<Option<Service>, VecDeque<Point>> {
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

async fn ask(node: Inspector, services: &[Service], patience: Duration) -> Answer {
    let health = node.health().await;
    if health.as_ref().is_err_and(|error| error.kind() != ErrorKind::Draining) {
        return Answer { health, counts: None };
    }
    let late = |_| Err(Error::new(ErrorKind::Timeout, format!("no metrics within {patience:?}")));
    let page = tokio::time::timeout(patience, node.metrics()).await.unwrap_or_else(late);
    Answer { health, counts: Some(page.map(|page| (Instant::now(), traffic::read(&page, services)))) }
}
