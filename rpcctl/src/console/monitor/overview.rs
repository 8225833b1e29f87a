//! The result of one look, shared by every open page. `assets/api.js` has the same types.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rpc_core::registry::{Record, Rule, Rules};
use serde::Serialize;

use super::counts::{Figures, Tone, Traffic};
use super::roster::Fate;
use crate::fleet::{Health, NodeId, Row};
use crate::names::Service;

#[derive(Clone, Default, Serialize)]
pub struct Overview {
    pub round: u64,
    /// Why the registry could not be read. The nodes and rules are then those that it last gave.
    pub problem: Option<String>,
    pub services: Vec<Summary>,
    pub nodes: Vec<Node>,
    /// The worst first.
    pub methods: Vec<MethodRow>,
    /// The worst first, and then the busiest.
    pub edges: Vec<Edge>,
    pub routes: Vec<Route>,
    #[serde(skip)]
    pub rules: Rules,
    /// For each service, and under `None` for all together.
    #[serde(skip)]
    pub histories: BTreeMap<Option<Service>, VecDeque<Point>>,
    /// The broker's names of the queues that the nodes consume.
    #[serde(skip)]
    pub queues: BTreeSet<String>,
}

#[derive(Clone, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub service: Service,
    /// Those that are listed or lost.
    pub nodes: usize,
    /// Healthy and in rotation.
    pub serving: usize,
    pub tone: Tone,
    /// Why it is not green, the worst first.
    pub reasons: Vec<String>,
}

/// One node of one service.
#[derive(Clone, Serialize)]
pub struct Node {
    #[serde(flatten)]
    pub row: Row,
    #[serde(skip)]
    pub record: Record,
    /// `None` while it is listed.
    pub fate: Option<Fate>,
    pub figures: Option<Figures>,
    /// The method that fails far more often here than on the other nodes, and how.
    pub outlier: Option<String>,
    /// Whether callers seem to have ejected it.
    pub avoided: bool,
    /// Why a node that answers has no figures.
    pub unmeasured: Option<String>,
    /// Whether it has yet to serve a call, though another node of its service has.
    #[serde(skip)]
    pub untried: bool,
}

#[derive(Clone, Serialize)]
pub struct MethodRow {
    #[serde(flatten)]
    pub service: Service,
    /// `None` for the requests that the service's nodes refused before they knew the method.
    pub method: Option<String>,
    pub figures: Figures,
    pub in_flight: f64,
}

/// The calls of one caller to one service.
#[derive(Clone, Serialize)]
pub struct Edge {
    pub from: Caller,
    pub to: Service,
    pub figures: Figures,
    pub tone: Tone,
    /// Why it is marked.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Caller {
    /// A process that hosts this service and no other.
    Service(Service),
    /// A process that hosts several.
    Program { name: String },
    /// A caller as providers count it.
    Counted {
        name: String,
        #[serde(skip)]
        program: String,
    },
}

/// A routing rule, and how its nodes are doing.
#[derive(Clone, Serialize)]
pub struct Route {
    pub id: String,
    pub text: String,
    pub rule: Rule,
    pub comparisons: Vec<Comparison>,
}

/// One service on the nodes that a rule names, and on those that no rule names.
#[derive(Clone, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub service: Service,
    pub named: Group,
    pub others: Group,
}

#[derive(Clone, Serialize)]
pub struct Group {
    pub serving: usize,
    pub avoided: usize,
    /// How many of its nodes the figures leave out.
    pub unmeasured: usize,
    /// The first [`Node::outlier`] among its nodes.
    pub outlier: Option<String>,
    pub figures: Figures,
}

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    /// Milliseconds since 1970.
    pub time: u64,
    /// `None` if no node could be measured, which is not the same as no calls.
    pub traffic: Option<Traffic>,
}

impl Overview {
    pub fn listed(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.fate.is_none())
    }

    pub fn records(&self) -> Vec<Record> {
        self.listed().map(|node| node.record.clone()).collect()
    }
}

impl Node {
    /// One that is listed, and has yet to be measured.
    pub fn new(record: &Record, row: Row) -> Self {
        let record = record.clone();
        Self {
            row,
            record,
            fate: None,
            figures: None,
            outlier: None,
            avoided: false,
            unmeasured: None,
            untried: false,
        }
    }

    pub fn key(&self) -> (Service, NodeId) {
        (Service::of(&self.record), NodeId::of(&self.record))
    }

    pub fn is_failing(&self) -> bool {
        self.avoided
            || self.outlier.is_some()
            || self.figures.as_ref().is_some_and(|figures| figures.tone == Tone::Bad)
    }

    pub fn is_serving(&self) -> bool {
        self.fate.is_none() && self.row.health == Health::Healthy && self.record.in_rotation()
    }
}

impl std::fmt::Display for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Service(service) => service.fmt(f),
            Self::Program { name } | Self::Counted { name, .. } => name.fmt(f),
        }
    }
}
