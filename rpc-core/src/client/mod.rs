//! The consumer's side. `call.rs` assembles the path of a call.

mod attempt;
pub mod balance;
mod budget;
mod builder;
mod call;
mod discovery;
mod health;
mod link;
mod node;
mod node_set;
mod options;
mod progress;
mod proxy;
mod retry;
pub mod tools;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use builder::ClientBuilder;
pub use options::{Backoff, CallExt, CallInfo, CallOptions};
use parking_lot::Mutex;
pub use proxy::{Proxy, Stub};

use self::balance::Balancer;
use self::discovery::{Pool, Source};
use self::node::Nodes;
use self::proxy::Route;
use crate::Result;
use crate::codec::Limits;
use crate::middleware::Next;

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
pub struct Client(Arc<Shared>);

struct Shared {
    source: Option<Source>,
    sources: HashMap<String, Source>,
    layers: Option<Next>,
    service_layers: HashMap<String, Next>,
    /// Without the timeout, which yields to a trait's.
    options: CallOptions,
    timeout: Duration,
    provider_wait: Duration,
    warm_up: Duration,
    limits: Limits,
    balancer: Box<dyn Balancer>,
    nodes: Arc<Nodes>,
    pools: Mutex<HashMap<(String, String), Weak<Pool>>>,
    /// By the address of the trait's definition, and the version. They stay, so a proxy per request costs little.
    routes: Mutex<HashMap<(usize, String), Arc<Route>>>,
}

impl Client {
    /// Starts with the default settings. Give it a registry or a transport.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A proxy for the version that the trait declares. Nothing is looked up until its first call.
    pub fn proxy<P: Proxy>(&self) -> P {
        self.proxy_version(P::definition().spec.version)
    }

    /// A proxy for another version of the trait.
    pub fn proxy_version<P: Proxy>(&self, version: impl Into<String>) -> P {
        let (definition, version) = (P::definition(), version.into());
        let key = (std::ptr::from_ref(definition).addr(), version.clone());
        let make = || Arc::new(Route::typed(&self.0, definition, &version));
        let route = self.0.routes.lock().entry(key).or_insert_with(make).clone();
        P::from_stub(Stub::new(self.0.clone(), route, self.0.options.clone()))
    }

    /// Replaces the token. Calls in flight end on their connections, and later ones use new connections, so the old
    /// token can then be revoked at no cost.
    pub fn set_token(&self, token: &str) -> Result<()> {
        if self.0.nodes.dialer.set_token(token)? {
            self.0.nodes.reconnect();
        }
        Ok(())
    }
}

impl Shared {
    fn pool(&self, service: &str, version: &str) -> Arc<Pool> {
        let mut pools = self.pools.lock();
        let key = (service.to_owned(), version.to_owned());
        pools.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let source = self.sources.get(service).or(self.source.as_ref()).cloned();
            let pool = Arc::new(Pool::new(service, version, source, self.nodes.clone()));
            pools.retain(|_, pool| pool.strong_count() > 0);
            pools.insert(key, Arc::downgrade(&pool));
            pool
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
