//! The two connections to the broker, kept open.
//!
//! A broker that is short of memory stops reading from connections that publish, acks included. So consuming and
//! declaring have a connection of their own. The two live and die together, which lets the topology be declared
//! again before anything is published.

mod address;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use lapin::{Channel, Event};
use parking_lot::Mutex;
use rpc_core::{Error, ErrorKind, Outcome, Result};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::address::Address;
pub(crate) use self::wire::FAREWELL;
use self::wire::Wire;
use crate::broker::Settings;
use crate::errors;
use crate::lane::UNCONFIRMED_BYTES;
use crate::supervisor::{Pause, Supervised, supervise};
use crate::topology::Topology;

pub(crate) struct Link {
    pub address: Address,
    pub settings: Settings,
    /// Bytes that may yet be published before the broker confirms any.
    pub unconfirmed: Arc<Semaphore>,
    /// Cancelled when the broker handle is closed or dropped.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
    /// The connections, or why there are none.
    state: watch::Sender<Result<Arc<Connections>>>,
    declared: Mutex<Vec<Topology>>,
}

pub(crate) struct Connections {
    pub publishing: Wire,
    pub consuming: Wire,
    /// When they were made, unless they are the first.
    restored: Option<Instant>,
}

impl Connections {
    /// Whether they replaced lost ones less than `time` ago.
    pub fn is_back_within(&self, time: Duration) -> bool {
        self.restored.is_some_and(|at| at.elapsed() < time)
    }

    fn alive(&self) -> bool {
        [&self.publishing, &self.consuming].iter().all(|wire| wire.connection.status().connected())
    }

    fn blocked(&self) -> bool {
        self.publishing.connection.status().blocked()
    }
}

impl Link {
    pub async fn connect(address: Address, settings: Settings) -> Result<Arc<Self>> {
        let link = Arc::new(Self {
            address,
            settings,
            unconfirmed: Arc::new(Semaphore::new(UNCONFIRMED_BYTES)),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            state: watch::Sender::new(Err(errors::lost("not connected yet"))),
            declared: Mutex::default(),
        });
        let first = Arc::new(link.dial().await?);
        link.state.send_modify(|state| *state = Ok(first.clone()));
        let (mut kept, closing) = (link.clone(), link.closing.clone());
        link.tasks.spawn(async move { supervise(&mut kept, Some(first), &closing).await });
        Ok(link)
    }

    /// Runs `work` until it ends or the link closes.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    /// Waits until the broker is connected.
    pub async fn connected(&self) -> Result<Arc<Connections>> {
        self.when(Connections::alive).await
    }

    /// Waits until the broker is connected and takes messages.
    pub async fn writable(&self) -> Result<Arc<Connections>> {
        self.when(|connections| connections.alive() && !connections.blocked()).await
    }

    /// Waits until the broker stops taking messages. It says so only to a connection that has tried to publish.
    pub async fn blocked(&self) -> Result<Arc<Connections>> {
        self.when(Connections::blocked).await
    }

    async fn when(&self, ready: impl Fn(&Connections) -> bool) -> Result<Arc<Connections>> {
        let mut state = self.state.subscribe();
        let waiting = state.wait_for(|state| state.as_deref().is_ok_and(&ready));
        match self.closing.run_until_cancelled(waiting).await {
            Some(Ok(state)) => state.clone(),
            _ => Err(self.obstacle()),
        }
    }

    /// A new channel for consuming or declaring.
    pub async fn channel(&self) -> Result<Channel> {
        self.connected().await?.consuming.channel().await
    }

    pub fn is_blocked(&self) -> bool {
        self.state.borrow().as_deref().is_ok_and(Connections::blocked)
    }

    /// Why something that has not been sent is still waiting.
    pub fn obstacle(&self) -> Error {
        let address = &self.address;
        let error = match &*self.state.borrow() {
            _ if self.closing.is_cancelled() => {
                Error::new(ErrorKind::Connect, format!("the connection to {address} has been closed"))
            }
            Err(cause) => cause.clone(),
            Ok(connections) if connections.blocked() => Error::new(
                ErrorKind::Unavailable,
                format!("{address} blocks publishers: it is short of memory or disk space"),
            ),
            Ok(_) => Error::new(ErrorKind::Timeout, format!("{address} did not answer in time")),
        };
        error.with_outcome(Outcome::NotRun)
    }

    /// Runs a step that is safe to repeat, across reconnects, within the timeout.
    pub async fn patiently<T, F>(&self, mut step: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut setback = None;
        let attempts = async {
            let mut pause = Pause::new();
            loop {
                match step().await {
                    Err(error) if error.kind() == ErrorKind::ConnectionLost => setback = Some(error),
                    result => return result,
                }
                pause.wait().await;
            }
        };
        let result = tokio::time::timeout(self.settings.timeout, attempts).await;
        result.unwrap_or_else(|_| Err(setback.unwrap_or_else(|| self.obstacle())))
    }

    /// Declares `topology` now, and again after each reconnect.
    pub async fn declare(&self, topology: &Topology) -> Result<()> {
        self.patiently(|| async { topology.declare(&self.channel().await?).await }).await?;
        let mut declared = self.declared.lock();
        if !declared.contains(topology) {
            declared.push(topology.clone());
        }
        Ok(())
    }

    async fn dial(&self) -> Result<Connections> {
        let consuming = Wire::dial(&self.address, "consuming").await?;
        let publishing = Wire::dial(&self.address, "publishing").await?;
        let declared = self.declared.lock().clone();
        for topology in declared {
            match topology.declare(&consuming.channel().await?).await {
                Err(error) if !consuming.connection.status().connected() => return Err(error),
                // Only that channel was closed, and everything else must go on.
                Err(error) => tracing::error!("after reconnecting to {}: {error}", self.address),
                Ok(()) => {}
            }
        }
        Ok(Connections { publishing, consuming, restored: None })
    }

    /// Waits for either connection to end, and wakes waiters as the broker blocks and unblocks.
    async fn watch(&self, connections: &Connections) -> Error {
        let [publishing, consuming] =
            [&connections.publishing, &connections.consuming].map(|wire| wire.connection.events_listener());
        let mut events = std::pin::pin!(stream::select(publishing, consuming));
        let mut cause = "it was closed".into();
        loop {
            self.state.send_modify(|_| {});
            if !connections.alive() {
                let message = format!("the connection to {} was lost: {cause}", self.address);
                return Error::new(ErrorKind::Connect, message);
            }
            // Not every ending comes with an event.
            match tokio::time::timeout(Duration::from_secs(1), events.next()).await {
                Ok(Some(Event::Error(error))) if !connections.alive() => cause = errors::cause(&error),
                Ok(Some(Event::ConnectionBlocked(reason))) => {
                    tracing::warn!("{} blocks publishers: {}", self.address, rpc_core::Printable(reason));
                }
                _ => {}
            }
        }
    }
}

impl Supervised for Arc<Link> {
    type Session = Arc<Connections>;
    const PART: &str = "connection";

    fn name(&self) -> String {
        format!("the link to {}", self.address)
    }

    async fn open(&mut self) -> Result<Self::Session> {
        let restore = |fresh| Arc::new(Connections { restored: Some(Instant::now()), ..fresh });
        let opened = self.dial().await.map(restore);
        self.state.send_modify(|state| *state = opened.clone());
        opened
    }

    async fn run(&mut self, connections: Self::Session, stop: &CancellationToken) -> Result<()> {
        let Connections { publishing, consuming, .. } = &*connections;
        let Some(cause) = stop.run_until_cancelled(self.watch(&connections)).await else {
            tokio::join!(publishing.close(), consuming.close());
            return Ok(());
        };
        self.state.send_modify(|state| *state = Err(cause.clone()));
        publishing.sever();
        consuming.sever();
        Err(cause)
    }
}
