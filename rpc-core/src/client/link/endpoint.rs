//! Somewhere that an attempt can be sent, and whether it can be reached.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime;
use tokio::time::Instant;

use super::broker;
use super::http::{Dialer, HttpEndpoint, JsonPaths, Peer};
use super::request::{Request, Response};
use super::structured::StructuredEndpoint;
use crate::transport::{Node, Protocol, Transport};
use crate::{Error, ErrorKind, Outcome, Result, trace};

pub enum Endpoint {
    /// One provider process. All its services share the connection.
    Http(Arc<HttpEndpoint>),
    Structured(Box<StructuredEndpoint>),
    /// A broker is one endpoint that is always up. The text is its name.
    Broker(Arc<dyn Transport>, String),
    /// A node at this address whose protocol the client lacks. It is never up, and the error says why.
    Unusable(String, Error),
}

/// Makes the endpoints of one client.
pub struct Endpoints {
    pub dialer: Arc<Dialer>,
    protocols: Protocols,
    /// Whether any node has ever spoken another protocol than ours.
    pub has_structured: AtomicBool,
    /// A connection works only while the runtime that opened it runs, so each runtime has its own.
    known: Mutex<HashMap<(runtime::Id, Peer), Weak<HttpEndpoint>>>,
}

/// By the `protocol` in a node's record. With no entry for `None`, our own providers are called over HTTP.
pub type Protocols = HashMap<Option<String>, Arc<dyn Protocol>>;

impl Endpoint {
    pub fn broker(transport: Arc<dyn Transport>) -> Self {
        let name = transport.name();
        Self::Broker(transport, name)
    }

    pub fn address(&self) -> &str {
        match self {
            Self::Http(http) => http.address(),
            Self::Structured(structured) => structured.node.address(),
            Self::Broker(_, name) | Self::Unusable(name, _) => name,
        }
    }

    /// The `rpc.system` of its attempts' spans.
    pub fn system(&self) -> &'static str {
        match self {
            Self::Structured(structured) => structured.protocol.format().system(),
            _ => trace::SYSTEM,
        }
    }

    /// Whether calls can get there, as far as is known. What becomes of them there is the node's health, not this.
    #[inline]
    pub fn is_up(&self, now: Instant) -> bool {
        match self {
            Self::Http(http) => http.is_up(),
            Self::Structured(structured) => !structured.ejection.is_ejected(now),
            Self::Broker(..) => true,
            Self::Unusable(..) => false,
        }
    }

    /// Whether its connection is open and does not answer.
    pub fn is_silent(&self) -> bool {
        matches!(self, Self::Http(http) if http.is_silent())
    }

    /// Whether the last try to reach it failed. This may start another, so asking again gives fresh news.
    pub fn is_unreachable(&self) -> bool {
        match self {
            Self::Http(http) => http.is_unreachable(),
            _ => !self.is_up(Instant::now()),
        }
    }

    pub async fn send(&self, request: &mut Request<'_>) -> Result<Response> {
        let result = match self {
            Self::Http(http) => http.send(request).await,
            Self::Structured(structured) => Box::pin(structured.send(request)).await,
            Self::Broker(transport, name) => Box::pin(broker::send(&**transport, name, request)).await,
            Self::Unusable(_, error) => Err(error.clone()),
        };
        if result.as_ref().is_err_and(|error| error.outcome() == Outcome::NotRun) {
            request.refused();
        }
        result
    }
}

impl Endpoints {
    pub fn new(dialer: Dialer, mut protocols: Protocols) -> Self {
        let dialer = Arc::new(dialer);
        protocols
            .entry(Some(JsonPaths::NAME.into()))
            .or_insert_with(|| Arc::new(JsonPaths::new(dialer.clone())));
        Self { dialer, protocols, has_structured: false.into(), known: Mutex::default() }
    }

    /// The protocol that the node's record asks for. `None` stands for our own.
    pub fn protocol(&self, peer: &Peer) -> Result<Option<&Arc<dyn Protocol>>> {
        match (self.protocols.get(&peer.protocol), &peer.protocol) {
            (None, Some(name)) => {
                let message = format!("it speaks `{name}`, a protocol that was not added to this client");
                Err(Error::new(ErrorKind::Connect, message))
            }
            (protocol, _) => Ok(protocol),
        }
    }

    pub fn get(&self, runtime: runtime::Id, peer: Peer) -> Endpoint {
        match self.protocol(&peer) {
            Ok(None) => self.http(runtime, peer),
            Ok(Some(protocol)) => {
                self.has_structured.store(true, Relaxed);
                Endpoint::Structured(Box::new(StructuredEndpoint::new(protocol.clone(), self.node(peer))))
            }
            Err(error) => Endpoint::Unusable(peer.address, error),
        }
    }

    pub fn node(&self, peer: Peer) -> Node {
        // The id in a foreign server's record is that of whoever registered it.
        let instance = peer.instance.filter(|_| peer.protocol.is_none());
        Node::new(peer.address, instance, self.dialer.clone())
    }

    fn http(&self, runtime: runtime::Id, peer: Peer) -> Endpoint {
        let (key, mut known) = ((runtime, peer), self.known.lock());
        if let Some(endpoint) = known.get(&key).and_then(Weak::upgrade) {
            return Endpoint::Http(endpoint);
        }
        // Sweeping only when the table would grow keeps a change cheap with many nodes.
        if known.len() == known.capacity() {
            known.retain(|_, endpoint| endpoint.strong_count() > 0);
        }
        let endpoint = HttpEndpoint::new(self.dialer.clone(), key.1.clone());
        known.insert(key, Arc::downgrade(&endpoint));
        Endpoint::Http(endpoint)
    }

    /// Moves new calls to new connections. Each old one closes once its last call has ended.
    pub fn reconnect(&self) {
        let endpoints: Vec<_> = self.known.lock().values().filter_map(Weak::upgrade).collect();
        for endpoint in endpoints {
            endpoint.reconnect();
        }
    }
}
