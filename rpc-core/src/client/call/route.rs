//! One service and version, with everything that a call to it needs worked out once.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rpc_codec::Limits;

use crate::client::link::RemoteMethod;
use crate::client::routing::Service;
use crate::definition::Definition;
use crate::metrics::callers::OTHER;
use crate::metrics::calls::{CLIENT, MethodMetrics};
use crate::middleware::Stack;
use crate::warnings::Warnings;

/// What a route takes from its client.
pub struct Settings {
    pub layers: Vec<Stack>,
    /// For a call whose options and trait set none.
    pub timeout: Duration,
    pub slow_call: Duration,
    pub limits: Limits,
    pub program: Arc<str>,
}

pub struct Route {
    pub(super) service: Arc<Service>,
    pub(super) settings: Settings,
    /// `None` for a route to one method that is called with JSON.
    pub(super) definition: Option<&'static Definition>,
    /// Each is made at its first call, so a method that is never called has no metrics.
    methods: Vec<OnceLock<Method>>,
}

pub struct Method {
    pub remote: RemoteMethod,
    pub once: bool,
    pub metrics: &'static MethodMetrics,
    pub warnings: Warnings,
}

impl Route {
    pub fn typed(service: Arc<Service>, settings: Settings, definition: &'static Definition) -> Self {
        let methods = definition.spec.methods.iter().map(|_| OnceLock::new()).collect();
        Self { service, settings, definition: Some(definition), methods }
    }

    /// A route to one method that is known only by name.
    pub fn json(
        service: Arc<Service>,
        settings: Settings,
        method: &str,
        idempotent: bool,
        once: bool,
        oneway: bool,
    ) -> Self {
        let remote = RemoteMethod::json([&service.name, &service.version, method], idempotent, oneway);
        let method = Method { once, ..Method::new(remote, [OTHER; 3], &settings) };
        Self { service, settings, definition: None, methods: vec![method.into()] }
    }

    #[inline]
    pub(super) fn method(&self, number: usize) -> &Method {
        self.methods[number].get_or_init(|| {
            let spec = &self.definition.expect("a JSON route has its method").spec.methods[number];
            let Service { name, version, .. } = &*self.service;
            Method::new(RemoteMethod::typed(name, version, spec), [name, version, spec.name], &self.settings)
        })
    }
}

impl Method {
    fn new(remote: RemoteMethod, labels: [&str; 3], settings: &Settings) -> Self {
        let warnings = Warnings::new(remote.target().clone(), remote.spec, settings.slow_call);
        Self {
            once: remote.spec.is_some_and(|spec| spec.once),
            remote,
            metrics: CLIENT.method(labels),
            warnings,
        }
    }

    /// The timeout of a call whose options set none.
    #[inline]
    pub fn timeout(&self, route: &Route) -> Duration {
        self.remote.spec.and_then(|spec| spec.timeout).unwrap_or(route.settings.timeout)
    }
}
