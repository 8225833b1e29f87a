//! Finds a method by service, version and name.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::admission::Gate;
use super::backlog::Backlog;
use super::server::{Handler, Hosting};
use crate::codec::Limits;
use crate::contract::{Catalog, Contract, MethodSpec, ServiceSpec};
use crate::generated::Glue;
use crate::metrics::calls::{MethodMetrics, PROVIDER};
use crate::middleware::Next;
use crate::registry::{check_name, check_version};
use crate::transport::Hosted;
use crate::wire::envelope::{Expects, Target};
use crate::{Codec, Error, ErrorKind, Result};

/// What every method of a provider shares.
pub struct Common {
    pub limits: Limits,
    pub gate: Arc<Gate>,
    /// The drain limit has passed, or the provider was dropped: whatever still runs is dropped.
    pub halted: CancellationToken,
}

/// One hosted method.
pub struct Route {
    /// Its `expects` holds this build's fingerprints.
    pub target: Arc<Target>,
    pub spec: &'static MethodSpec,
    pub glue: &'static Glue,
    pub number: usize,
    pub handler: Arc<dyn Handler>,
    pub layers: Vec<Next>,
    /// The narrowest first.
    pub gates: Vec<Arc<Gate>>,
    /// `None` where the user has set a limit, or calls outlive their deadline by design.
    pub backlog: Option<Backlog>,
    pub callers: Option<Vec<String>>,
    pub metrics: MethodMetrics,
    pub common: Arc<Common>,
}

struct Service {
    spec: &'static ServiceSpec,
    capacity: usize,
    methods: BTreeMap<&'static str, Arc<Route>>,
}

/// By service and then by version.
#[derive(Default)]
pub struct Table(BTreeMap<&'static str, BTreeMap<String, Service>>);

impl Table {
    pub(super) fn add(&mut self, hosting: Hosting, outer: Option<&Next>, common: &Arc<Common>) -> Result<()> {
        let Hosting {
            definition,
            version,
            handler,
            layers,
            admission,
            method_admission,
            callers,
            method_callers,
        } = hosting;
        let service = definition.spec.name;
        check_name("service name", service)?;
        check_version(&version)?;
        let title = format!("{service}@{version}");
        let mut named =
            method_admission.iter().map(|(name, _)| name).chain(method_callers.iter().map(|(name, _)| name));
        if let Some(name) =
            named.find(|name| definition.spec.methods.iter().all(|method| method.name != *name))
        {
            return Err(Error::config(format!(
                "a limit names the method {name:?}, which {title} does not have"
            )));
        }

        let service_gate = admission.map(|limit| Gate::new(title.clone(), limit)).transpose()?;
        let shared_gates: Vec<_> = service_gate.into_iter().chain([common.gate.clone()]).collect();
        let layers: Vec<Next> = outer.cloned().into_iter().chain(layers.build()).collect();
        let mut methods = BTreeMap::new();
        for (number, (spec, glue)) in definition.spec.methods.iter().zip(&definition.glue).enumerate() {
            let limits = method_admission.iter().filter(|(name, _)| name == spec.name);
            let unlimited = admission.is_none() && limits.clone().next().is_none();
            let gates = limits.map(|(_, limit)| Gate::new(format!("{title} {}", spec.name), *limit));
            let own_callers = method_callers
                .iter()
                .filter(|(name, _)| name == spec.name)
                .map(|(_, callers)| callers.clone());
            let (service, version, method) = (service.to_owned(), version.clone(), spec.name.to_owned());
            let route = Route {
                metrics: PROVIDER.method([&service, &version, &method]),
                target: Arc::new(Target {
                    service,
                    version,
                    method,
                    expects: Expects::of(spec, Codec::Named),
                }),
                spec,
                glue,
                number,
                handler: handler.clone(),
                layers: layers.clone(),
                gates: gates.chain(shared_gates.iter().cloned().map(Ok)).collect::<Result<_>>()?,
                callers: own_callers.reduce(|all, more| [all, more].concat()).or_else(|| callers.clone()),
                backlog: (unlimited && !spec.oneway && spec.input.is_none()).then(Backlog::default),
                common: common.clone(),
            };
            if methods.insert(spec.name, Arc::new(route)).is_some() {
                return Err(Error::config(format!(
                    "{title} has two methods with the wire name {:?}",
                    spec.name
                )));
            }
        }

        let capacity = shared_gates.iter().map(|gate| gate.limit.calls).min().unwrap_or(1);
        match self
            .0
            .entry(service)
            .or_default()
            .insert(version, Service { spec: &definition.spec, capacity, methods })
        {
            Some(_) => Err(Error::config(format!(
                "{title} is served twice: give one of them another `.version(..)`"
            ))),
            None => Ok(()),
        }
    }

    pub fn find(&self, service: &str, version: &str, method: &str) -> Result<&Arc<Route>> {
        fn missing<K: AsRef<str>, V>(kind: ErrorKind, what: String, known: &BTreeMap<K, V>) -> Error {
            let known: Vec<&str> = known.keys().map(K::as_ref).collect();
            Error::new(kind, format!("{}; it has {}", crate::text::shortened(what, 400), known.join(", ")))
        }
        let versions = self.0.get(service).ok_or_else(|| {
            missing(ErrorKind::UnknownService, format!("this provider has no service {service:?}"), &self.0)
        })?;
        let Service { methods, .. } = versions.get(version).ok_or_else(|| {
            missing(
                ErrorKind::UnknownVersion,
                format!("this provider has no version {version:?} of {service}"),
                versions,
            )
        })?;
        methods.get(method).ok_or_else(|| {
            missing(
                ErrorKind::UnknownMethod,
                format!("{service}@{version} has no method {method:?}"),
                methods,
            )
        })
    }

    pub fn hosted(&self) -> Vec<Hosted> {
        let hosted = |(version, service): (&String, &Service)| Hosted {
            service: service.spec.name.to_owned(),
            version: version.clone(),
            has_oneway: service.spec.methods.iter().any(|method| method.oneway),
            capacity: service.capacity,
        };
        self.0.values().flatten().map(hosted).collect()
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::new(
            self.0
                .values()
                .flatten()
                .map(|(version, service)| Contract::from_spec(service.spec, version))
                .collect(),
        )
    }
}
