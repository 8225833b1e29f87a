//! One provider process as a client sees it: its connection and its health, shared by all its services.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::health::{Health, Load};
use super::link::{Dialer, Link, Peer};
use crate::transport::Transport;
use crate::{Error, ErrorKind, Printable, Result, metrics};

/// An overloaded node goes in and out of use many times a second, and is logged only this often.
const LOG_PERIOD: Duration = Duration::from_secs(10);

type Dial = Shared<BoxFuture<'static, Result<Link>>>;

pub struct Node {
    peer: Peer,
    pub way: Way,
    pub load: Load,
    health: Health,
}

pub enum Way {
    Http(Http),
    /// A broker is one endpoint that is never ejected.
    Transport(Arc<dyn Transport>),
}

pub struct Http {
    dialer: Arc<Dialer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    link: Option<Link>,
    /// Every call that needs a connection waits for this one dial.
    dial: Option<Dial>,
    /// Counts changes of the token. A dial that began before one may have shown the old token.
    era: u32,
    unreachable: bool,
    logged: Option<Instant>,
    prober: Option<AbortOnDropHandle<()>>,
}

/// The nodes of one client.
pub struct Nodes {
    pub dialer: Arc<Dialer>,
    known: Mutex<HashMap<Peer, Weak<Node>>>,
}

impl Nodes {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer: Arc::new(dialer), known: Mutex::default() }
    }

    pub fn get(&self, peer: Peer) -> Arc<Node> {
        let mut known = self.known.lock();
        known.get(&peer).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Sweeping only when the table would grow keeps a change cheap with many nodes.
            if known.len() == known.capacity() {
                known.retain(|_, node| node.strong_count() > 0);
            }
            let node = Node::new(
                peer.clone(),
                Way::Http(Http { dialer: self.dialer.clone(), state: Mutex::default() }),
            );
            known.insert(peer, Arc::downgrade(&node));
            node
        })
    }

    /// Moves new calls to new connections. Each old one closes once its last call has ended.
    pub fn reconnect(&self) {
        let nodes: Vec<_> = self.known.lock().values().filter_map(Weak::upgrade).collect();
        for http in nodes.iter().filter_map(|node| node.http()) {
            let mut state = http.state.lock();
            state.era = state.era.wrapping_add(1);
            let _dropped_unlocked = (state.link.take(), state.dial.take());
            drop(state);
        }
    }
}

impl State {
    fn ready_link(&self) -> Option<Link> {
        self.link.as_ref().filter(|link| link.takes_calls()).cloned()
    }
}

impl Http {
    pub fn ready_link(&self) -> Option<Link> {
        self.state.lock().ready_link()
    }
}

impl Node {
    pub fn new(peer: Peer, way: Way) -> Arc<Self> {
        Arc::new(Self { peer, way, load: Load::new(), health: Health::default() })
    }

    pub fn address(&self) -> &str {
        &self.peer.address
    }

    pub fn is_healthy(&self) -> bool {
        !self.health.is_ejected()
    }

    /// Whether its connection is open and does not answer.
    pub fn is_silent(&self) -> bool {
        self.http().is_some_and(|http| http.state.lock().link.as_ref().is_some_and(Link::is_silent))
    }

    /// Whether the last dial failed. If it has no connection this starts a dial, so asking again gives fresh news.
    pub fn is_unreachable(self: &Arc<Self>) -> bool {
        let Some(http) = self.http() else { return false };
        let unreachable = http.state.lock().unreachable;
        drop(self.connect());
        unreachable
    }

    /// The connection that takes calls, which is dialled if there is none.
    pub fn connect(self: &Arc<Self>) -> impl Future<Output = Result<Link>> + use<> {
        let http = self.http().expect("only an HTTP node is dialled");
        let mut state = http.state.lock();
        match state.ready_link() {
            Some(link) => std::future::ready(Ok(link)).left_future(),
            None => self.dial(http, &mut state).right_future(),
        }
    }

    pub fn succeeded(&self) {
        // The last replies of a node that is going away are no reason to send it more.
        if self.is_healthy() || self.http().and_then(Http::ready_link).is_some() {
            self.health.succeeded();
        }
    }

    pub fn failed(self: &Arc<Self>, error: &Error) {
        if self.health.failed(error.kind()) {
            self.eject(error.message());
        }
    }

    /// A silent connection has answered after all.
    pub fn recovered(&self) {
        self.health.readmit();
        self.http().into_iter().for_each(|http| http.state.lock().unreachable = false);
    }

    /// Lets go of a connection that is closed or going away. It closes once its last call has ended.
    pub fn drop_spent_link(&self) {
        let _dropped_unlocked =
            self.http().and_then(|http| http.state.lock().link.take_if(|link| link.is_spent()));
    }

    /// Keeps calls away until a probe succeeds.
    pub fn eject(self: &Arc<Self>, cause: &str) {
        static EJECTIONS: LazyLock<IntCounter> = LazyLock::new(|| {
            metrics::register(IntCounter::new(
                "rpc_client_ejections_total",
                "Times a node was taken out of use.",
            ))
        });
        // A call may be dropped, and time out, outside the runtime.
        let (Some(http), Ok(runtime)) = (self.http(), tokio::runtime::Handle::try_current()) else { return };
        if self.health.eject() {
            EJECTIONS.inc();
            let mut state = http.state.lock();
            state.prober = Some(AbortOnDropHandle::new(runtime.spawn(probe(Arc::downgrade(self)))));
            if state.logged.is_none_or(|logged| logged.elapsed() >= LOG_PERIOD) {
                state.logged = Some(Instant::now());
                drop(state);
                tracing::info!(node = %Printable(self.address()), "avoiding a node: {}", Printable(cause));
            }
        }
    }

    /// Dials, or joins the dial that is under way. It has a task of its own, so it ends even if its callers leave.
    fn dial(self: &Arc<Self>, http: &Http, state: &mut State) -> Dial {
        // Only a dial whose runtime stopped is still here after its end.
        state.dial.take_if(|dial| dial.peek().is_some());
        let era = state.era;
        let dial = state.dial.get_or_insert_with(|| {
            let (node, dialer, peer) = (Arc::downgrade(self), http.dialer.clone(), self.peer.clone());
            let task = tokio::spawn(async move {
                let dialled = dialer.link(&peer, node.clone()).await;
                node.upgrade().map_or(dialled.clone(), |node| node.dialled(era, dialled))
            });
            let stopped = |_| Err(Error::new(ErrorKind::Connect, "the runtime is shutting down"));
            AbortOnDropHandle::new(task).map(move |ended| ended.unwrap_or_else(stopped)).boxed().shared()
        });
        dial.clone()
    }

    fn dialled(self: Arc<Self>, era: u32, dialled: Result<Link>) -> Result<Link> {
        let Some(http) = self.http() else { return dialled };
        let mut state = http.state.lock();
        if state.era != era {
            return dialled;
        }
        // The waiters keep the dial, and so this task, alive.
        let _dial = state.dial.take();
        let link = match (state.ready_link(), dialled) {
            (Some(current), Ok(_)) => Ok(current),
            (None, Ok(link)) => Ok(state.link.insert(link).clone()),
            // It answers pings, and only has no room for another connection.
            (Some(current @ Link::Mux(_)), Err(error)) if error.kind() == ErrorKind::Connect => Ok(current),
            (_, Err(error)) => Err(error),
        };
        state.unreachable = link.is_err();
        drop(state);
        // Calls with a short deadline, and hedged ones, have left by now and would never report it.
        link.inspect_err(|error| {
            if error.kind() == ErrorKind::Connect {
                self.eject(error.message());
            }
        })
    }

    fn http(&self) -> Option<&Http> {
        match &self.way {
            Way::Http(http) => Some(http),
            Way::Transport(_) => None,
        }
    }
}

/// Holds the node only between waits, so that discovery can drop it.
async fn probe(node: Weak<Node>) {
    let ejected = || node.upgrade().filter(|node| !node.is_healthy());
    while let Some(wait) = ejected().map(|node| node.health.next_probe()) {
        tokio::time::sleep(wait).await;
        // Always a new connection, since its health check also tells whether the node is ready.
        let dial = |node: Arc<Node>| node.http().map(|http| node.dial(http, &mut http.state.lock()));
        let Some(dial) = ejected().and_then(dial) else { return };
        if let (Ok(_), Some(node)) = (dial.await, ejected()) {
            node.health.readmit();
            tracing::info!(node = %Printable(node.address()), "a node is back in use");
        }
    }
}
