//! The contracts that are live. During a deploy the nodes of one version may run several builds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use rpc_core::contract::{Change, Contract, Impact, Method, compare};
use rpc_core::registry::Record;
use rpc_core::tools::Inspector;
use rpc_core::{Error, ErrorKind};
use serde::Serialize;

use crate::failure::{Result, explain};
use crate::fleet::{NodeId, unanswered};
use crate::names::Service;
use crate::output::to_json;
use crate::session::Session;

/// What the nodes of one service said.
#[derive(Default)]
pub struct Live {
    /// Each distinct contract with the addresses that serve it, the commonest first.
    pub builds: Vec<(Arc<Contract>, Vec<String>)>,
    pub silent: Vec<(NodeId, Error)>,
}

/// What `describe` prints and the console shows.
#[derive(Serialize)]
pub struct Description {
    #[serde(flatten)]
    pub service: Service,
    pub builds: Vec<Build>,
    pub unreachable: Vec<Unreachable>,
}

#[derive(Serialize)]
pub struct Build {
    pub nodes: Vec<String>,
    /// From the first build to this one.
    pub changes: Vec<Difference>,
    pub doc: String,
    pub methods: Vec<Described>,
    pub definitions: Vec<String>,
}

#[derive(Serialize)]
pub struct Described {
    pub signature: String,
    /// The sample arguments as text, since a browser would round the numbers in them.
    pub sample: String,
    #[serde(flatten)]
    pub method: Method,
}

#[derive(Serialize)]
pub struct Difference {
    pub path: String,
    pub description: String,
    pub impact: &'static str,
    #[serde(skip)]
    pub change: Change,
}

#[derive(Serialize)]
pub struct Unreachable {
    pub address: String,
    pub problem: String,
}

impl Session {
    /// Asks every node of these services for its contracts.
    pub async fn live(&self, records: &[Record], services: &BTreeSet<Service>) -> BTreeMap<Service, Live> {
        let records: Vec<_> =
            records.iter().filter(|record| services.contains(&Service::of(record))).collect();
        // Equal contracts are kept once, so that memory follows the builds and not the nodes.
        let distinct = Mutex::new(Vec::<Arc<Contract>>::new());
        let contracts = async |node: Inspector| {
            let catalog = node.services().await?;
            let mut distinct = distinct.lock().unwrap_or_else(PoisonError::into_inner);
            let shared = catalog.services.into_iter().map(|contract| {
                distinct.iter().find(|known| ***known == contract).cloned().unwrap_or_else(|| {
                    let contract = Arc::new(contract);
                    distinct.push(contract.clone());
                    contract
                })
            });
            Ok(shared.collect::<Vec<_>>())
        };
        let answers = self.ask_each(records.iter().copied(), contracts).await;

        let mut all = BTreeMap::<Service, Live>::new();
        for record in records {
            let (live, node) = (all.entry(Service::of(record)).or_default(), NodeId::of(record));
            let own = answers[&node].as_ref().map_err(Clone::clone).and_then(|contracts| {
                let own =
                    contracts.iter().find(|one| one.name == record.service && one.version == record.version);
                own.ok_or_else(|| {
                    Error::new(ErrorKind::UnknownService, "it does not host what it registered")
                })
            });
            match own {
                Ok(contract) => {
                    match live.builds.iter_mut().find(|(known, _)| Arc::ptr_eq(known, contract)) {
                        Some((_, nodes)) => nodes.push(node.address),
                        None => live.builds.push((contract.clone(), vec![node.address])),
                    }
                }
                Err(error) => live.silent.push((node, error)),
            }
        }
        for live in all.values_mut() {
            live.builds.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
        }
        all
    }
}

impl Live {
    /// Fails if no node answered.
    pub fn require_an_answer(&self) -> Result<()> {
        match self.silent.first() {
            Some((node, error)) if self.builds.is_empty() => Err(unanswered(node, error)),
            _ => Ok(()),
        }
    }

    pub fn unreachable(&self) -> Vec<Unreachable> {
        let silent = self.silent.iter();
        silent
            .map(|(node, error)| Unreachable { address: node.address.clone(), problem: explain(error) })
            .collect()
    }

    /// With `only`, just the method of that name.
    pub fn describe(&self, service: Service, only: Option<&str>) -> Description {
        let builds = self.builds.iter().map(|(contract, nodes)| {
            let methods =
                contract.methods.iter().filter(|method| only.is_none_or(|name| name == method.name));
            Build {
                nodes: nodes.clone(),
                changes: compare(&self.builds[0].0, contract).changes.into_iter().map(Into::into).collect(),
                doc: contract.doc.clone(),
                definitions: contract.definitions(methods.clone()),
                methods: methods.map(Described::new).collect(),
            }
        });
        Description { service, builds: builds.collect(), unreachable: self.unreachable() }
    }
}

impl Described {
    fn new(method: &Method) -> Self {
        // In the order of the signature, which the contract's own map has lost.
        let members = method.argument_names().map(|name| {
            let value = method.sample_arguments.as_ref().and_then(|samples| samples.get(name));
            format!("{}:{}", to_json(&name), to_json(&value))
        });
        let sample = format!("{{{}}}", members.collect::<Vec<_>>().join(","));
        Self { signature: method.signature(), sample, method: method.clone() }
    }
}

impl From<Change> for Difference {
    fn from(change: Change) -> Self {
        let impact = match change.impact {
            Impact::Compatible => "compatible",
            Impact::BreaksOldConsumers => "breaks_old_consumers",
            Impact::BreaksOldProviders => "breaks_old_providers",
            Impact::BreaksBoth => "breaks_both",
            _ => "needs_review",
        };
        Self { path: change.path.clone(), description: change.description.clone(), impact, change }
    }
}
