//! Finds a method, and the rules for calling it, by service, version and name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rpc_codec::Limits;
use rpc_contract::{Catalog, Contract, ServiceSpec};

use super::charge::Meter;
use super::gate::{Admission, Gate};
use super::quota::{Quota, QuotaCounter};
use super::scheduler::Scheduler;
use crate::definition::Definition;
use crate::middleware::{Layers, Stack};
use crate::provider::run::{Handler, Method, Watchdog};
use crate::provider::store::{ServiceStore, StoreSetting};
use crate::registry::{check_name, check_version};
use crate::transport::Hosted;
use crate::{Error, ErrorKind, Result};

/// One implementation of a service, with its settings.
pub struct Hosting {
    pub definition: &'static Definition,
    pub version: String,
    pub handler: Arc<dyn Handler>,
    pub layers: Layers,
    pub rules: Rules,
    /// By the method's wire name.
    pub method_rules: BTreeMap<String, Rules>,
    pub store: StoreSetting,
}

/// Who may call a service or a method, and how much.
#[derive(Default)]
pub struct Rules {
    pub admission: Option<Admission>,
    pub quotas: Vec<Quota>,
    pub callers: Option<Vec<String>>,
}

/// One hosted method, with the rules in force for it.
pub struct HostedMethod {
    pub method: Arc<Method>,
    pub(super) watchdog: Arc<Watchdog>,
    pub(super) meter: Arc<Meter>,
    pub(super) scheduler: Arc<Scheduler>,
    /// The narrowest first.
    pub(super) quotas: Vec<Arc<QuotaCounter>>,
    pub(super) callers: Option<Vec<String>>,
    /// `Some` for a `once` method.
    pub(super) store: Option<ServiceStore>,
}

pub struct Table {
    pub watchdog: Arc<Watchdog>,
    /// By service and then by version.
    services: BTreeMap<&'static str, BTreeMap<String, Service>>,
    limits: Limits,
    slow_call: Duration,
    layers: Option<Stack>,
    provider: Scope,
}

struct Service {
    spec: &'static ServiceSpec,
    capacity: usize,
    methods: BTreeMap<&'static str, Arc<HostedMethod>>,
}

/// The rules in force for the provider, a service or a method, with those of the scopes around it.
struct Scope {
    gates: Vec<Arc<Gate>>,
    quotas: Vec<Arc<QuotaCounter>>,
    callers: Option<Vec<String>>,
}

impl Scope {
    /// Limits add to those around them. A list of callers replaces the one around it.
    fn narrowed(&self, name: String, rules: Rules) -> Result<Self> {
        let gate = rules.admission.map(|limits| Gate::new(name, limits)).transpose()?;
        let quotas = rules.quotas.into_iter().map(|quota| QuotaCounter::new(quota).map(Arc::new));
        Ok(Self {
            gates: gate.into_iter().chain(self.gates.iter().cloned()).collect(),
            quotas: quotas.chain(self.quotas.iter().cloned().map(Ok)).collect::<Result<_>>()?,
            callers: rules.callers.or_else(|| self.callers.clone()),
        })
    }
}

impl Table {
    /// The arguments apply to every service.
    pub fn new(
        gate: Arc<Gate>,
        quotas: Vec<Quota>,
        layers: Option<Stack>,
        limits: Limits,
        slow_call: Duration,
    ) -> Result<Self> {
        let outermost = Scope { gates: vec![gate], quotas: Vec::new(), callers: None };
        let provider = outermost.narrowed(String::new(), Rules { quotas, ..Rules::default() })?;
        Ok(Self { watchdog: Watchdog::new(), services: BTreeMap::new(), limits, slow_call, layers, provider })
    }

    pub fn add(&mut self, hosting: Hosting) -> Result<()> {
        let Hosting { definition, version, handler, layers, rules, mut method_rules, store } = hosting;
        check_name("service name", definition.spec.name)?;
        check_version(&version)?;
        let title = format!("{}@{version}", definition.spec.name);
        let scope = self.provider.narrowed(title.clone(), rules)?;
        let layers: Vec<Stack> = self.layers.iter().cloned().chain(layers.build()).collect();

        let (store, mut methods) = (ServiceStore::new(store), BTreeMap::new());
        for (number, spec) in definition.spec.methods.iter().enumerate() {
            let rules = method_rules.remove(spec.name).unwrap_or_default();
            let Scope { gates, quotas, callers } = scope.narrowed(format!("{title} {}", spec.name), rules)?;
            let method = Arc::new(Method::new(
                definition,
                &version,
                number,
                handler.clone(),
                layers.clone(),
                self.limits,
                self.slow_call,
            ));
            let finds_queues = gates.len() == 1 && method.keeps_deadline();
            let byte_limit = gates.iter().map(|gate| gate.byte_limit()).min().unwrap_or(usize::MAX);
            let scheduler = Scheduler::new(method.clone(), byte_limit, finds_queues);
            let store = spec.once.then(|| store.clone());
            let (watchdog, meter) = (self.watchdog.clone(), Meter::new(gates));
            let route = HostedMethod { method, watchdog, meter, scheduler, quotas, callers, store };
            if methods.insert(spec.name, Arc::new(route)).is_some() {
                return Err(Error::config(format!(
                    "{title} has two methods with the wire name {:?}",
                    spec.name
                )));
            }
        }
        if let Some(name) = method_rules.keys().next() {
            return Err(Error::config(format!(
                "a limit names the method {name:?}, which {title} does not have"
            )));
        }

        let capacity = scope.gates.iter().map(|gate| gate.call_limit()).min().unwrap_or(1);
        let versions = self.services.entry(definition.spec.name).or_default();
        if versions.insert(version, Service { spec: &definition.spec, capacity, methods }).is_some() {
            return Err(Error::config(format!(
                "{title} is served twice: give one of them another `.version(..)`"
            )));
        }
        Ok(())
    }

    pub fn find(&self, service: &str, version: &str, method: &str) -> Result<&Arc<HostedMethod>> {
        fn missing<K: AsRef<str>, V>(kind: ErrorKind, what: String, known: &BTreeMap<K, V>) -> Error {
            let known: Vec<&str> = known.keys().map(K::as_ref).collect();
            Error::new(kind, format!("{}; it has {}", crate::text::shortened(what, 400), known.join(", ")))
        }
        let versions = self.services.get(service).ok_or_else(|| {
            missing(
                ErrorKind::UnknownService,
                format!("this provider has no service {service:?}"),
                &self.services,
            )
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
            spec: service.spec,
        };
        self.services.values().flatten().map(hosted).collect()
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::new(
            self.services
                .values()
                .flatten()
                .map(|(version, service)| Contract::from_spec(service.spec, version))
                .collect(),
        )
    }
}
