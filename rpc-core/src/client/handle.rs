//! A client: its settings, and the routes and services that its proxies share.

use std::any::TypeId;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::call::{CallOptions, Proxy, Route, Settings, Stub};
use super::link::Endpoints;
use super::routing::{Policy, Service, Source};
use crate::Result;
use crate::middleware::Stack;

/// Makes proxies. It is cheap to clone, and its proxies share their connections and outlive it.
///
/// ```no_run
/// # #[rpc_core::rpc_service(version = "1.0")]
/// # pub trait HelloService { async fn say_hello(&self, name: String) -> rpc_core::Result<String>; }
/// # async fn run(registry: std::sync::Arc<dyn rpc_core::Registry>) -> rpc_core::Result<()> {
/// let client = rpc_core::Client::builder().registry(registry).build()?;
/// let hello: HelloServiceClient = client.proxy();
/// println!("{}", hello.say_hello("Ada".into()).await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(pub(super) Arc<Shared>);

pub(super) struct Shared {
    /// For a service that has no entry in `sources`.
    pub source: Option<Source>,
    pub sources: HashMap<String, Source>,
    pub layers: Option<Stack>,
    pub service_layers: HashMap<String, Stack>,
    /// Without the timeout, which yields to a trait's.
    pub options: CallOptions,
    pub timeout: Duration,
    pub slow_call: Duration,
    pub policy: Arc<Policy>,
    pub endpoints: Arc<Endpoints>,
    pub services: Mutex<HashMap<(String, String), Weak<Service>>>,
    /// By the proxy's type and the version. They stay, so a proxy per request costs little.
    pub routes: Mutex<HashMap<(TypeId, String), Arc<Route>>>,
}

impl Client {
    /// A proxy for the version that the trait declares. Nothing is looked up until its first call.
    pub fn proxy<P: Proxy>(&self) -> P {
        self.proxy_version(P::definition().spec.version)
    }

    /// A proxy for another version of the trait.
    pub fn proxy_version<P: Proxy>(&self, version: impl Into<String>) -> P {
        let (client, definition) = (&self.0, P::definition());
        let make = |(_, version): &(TypeId, String)| {
            let name = definition.spec.name;
            Arc::new(Route::typed(client.service(name, version), client.settings(name), definition))
        };
        let route =
            client.routes.lock().entry((TypeId::of::<P>(), version.into())).or_insert_with_key(make).clone();
        P::from_stub(Stub::new(route, client.options.clone()))
    }

    /// Replaces the token. Calls in flight end on their connections, and later ones use new connections, so the old
    /// token can then be revoked at no cost.
    pub fn set_token(&self, token: &str) -> Result<()> {
        if self.0.endpoints.dialer.set_token(token)? {
            self.0.endpoints.reconnect();
        }
        Ok(())
    }
}

impl Shared {
    pub fn service(&self, name: &str, version: &str) -> Arc<Service> {
        let (key, mut services) = ((name.to_owned(), version.to_owned()), self.services.lock());
        if let Some(service) = services.get(&key).and_then(Weak::upgrade) {
            return service;
        }
        let source = self.sources.get(name).or(self.source.as_ref()).cloned();
        let service =
            Arc::new(Service::new(name, version, source, self.policy.clone(), self.endpoints.clone()));
        services.retain(|_, service| service.strong_count() > 0);
        services.insert(key, Arc::downgrade(&service));
        service
    }

    pub fn settings(&self, service: &str) -> Settings {
        let layers = self.layers.iter().chain(self.service_layers.get(service)).cloned().collect();
        let (limits, program) = (self.endpoints.dialer.limits, self.endpoints.dialer.program.clone());
        Settings { layers, timeout: self.timeout, slow_call: self.slow_call, limits, program }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
