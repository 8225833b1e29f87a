//! The one connection that a registry keeps to the primary, rebuilt whenever it fails.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use redis::{InfoDict, PushInfo, PushKind, Value, cmd};
use rpc_core::Result;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, Fault};
use super::locate::Locator;
use super::settings::Settings;
use super::store::Store;
use crate::health::{Event, Health, Reporter};

/// How many messages may wait for one watcher. Beyond that they are dropped, and it takes a snapshot.
pub(super) const INBOX: usize = 4096;

/// The waits between attempts to connect. Jitter makes each up to twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_millis(400);

/// Held by the registry, its registrations and its watchers. The connection closes when the last lets go.
pub(super) struct Link {
    pub store: Arc<Store>,
    pub health: Arc<Health>,
    state: watch::Receiver<State>,
    pushes: Arc<Pushes>,
    _supervisor: AbortOnDropHandle<()>,
}

#[derive(Clone)]
enum State {
    /// At the start, or just after a loss: no attempt has failed yet.
    Connecting,
    Up(Arc<Connection>),
    Down(String),
}

struct Pushes {
    inboxes: Mutex<HashMap<Vec<u8>, mpsc::Sender<Vec<u8>>>>,
    /// When Redis last started, was flushed or came back within reach, as far as this process knows.
    returned: watch::Sender<Option<Instant>>,
}

impl Link {
    pub fn start(settings: Settings) -> Result<Self> {
        let runtime = crate::runtime()?;
        let health = Health::new(settings.name.clone());
        let store = Arc::new(Store::new(settings));
        let pushes = Arc::new(Pushes { inboxes: Mutex::default(), returned: watch::Sender::default() });
        let (sender, state) = watch::channel(State::Connecting);
        let supervisor = Supervisor {
            store: store.clone(),
            pushes: pushes.clone(),
            state: sender,
            reporter: health.reporter().pending(),
            health: health.clone(),
        };
        let _supervisor = AbortOnDropHandle::new(runtime.spawn(supervisor.run()));
        Ok(Self { store, health, state, pushes, _supervisor })
    }

    pub fn settings(&self) -> &Settings {
        &self.store.settings
    }

    pub fn current(&self) -> Option<Arc<Connection>> {
        self.state.borrow().connection()
    }

    /// Waits through any outage.
    pub async fn connected(&self) -> Arc<Connection> {
        self.wait(State::connection).await
    }

    /// Waits for the attempt that is under way, but not through an outage.
    pub async fn attempted(&self) -> Result<Arc<Connection>, Fault> {
        self.wait(|state| match state {
            State::Down(cause) => Some(Err(Fault::Lost(cause.clone()))),
            _ => state.connection().map(Ok),
        })
        .await
    }

    /// Runs an operation that is safe to repeat, giving a lost connection one timeout to come back.
    pub async fn request<T, F>(&self, operation: impl Fn(Arc<Connection>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let timeout = self.settings().timeout;
        let deadline = Instant::now() + timeout;
        loop {
            let Ok(connection) = tokio::time::timeout_at(deadline, self.connected()).await else {
                return self.health.check().and(Err(self.health.error(Fault::silent(timeout))));
            };
            match operation(connection).await {
                Err(fault) if !fault.is_refusal() && Instant::now() < deadline => {}
                result => return result.map_err(|fault| self.health.error(fault)),
            }
        }
    }

    /// Changes when Redis may have lost its records.
    pub fn returns(&self) -> watch::Receiver<Option<Instant>> {
        self.pushes.returned.subscribe()
    }

    /// Collects a channel's messages, on whichever connection subscribes to it, until [`Link::close_inbox`].
    pub fn open_inbox(&self, channel: &str) -> mpsc::Receiver<Vec<u8>> {
        let (sender, receiver) = mpsc::channel(INBOX);
        self.pushes.inboxes.lock().insert(channel.into(), sender);
        receiver
    }

    pub async fn close_inbox(&self, channel: &str) {
        self.pushes.inboxes.lock().remove(channel.as_bytes());
        if let Some(connection) = self.current() {
            // If this fails the connection is gone, and the subscription with it.
            let _ = connection.run(|mut commands| async move { commands.unsubscribe(channel).await }).await;
        }
    }

    async fn wait<T>(&self, pick: impl Fn(&State) -> Option<T>) -> T {
        let mut state = self.state.clone();
        loop {
            if let Some(picked) = pick(&state.borrow_and_update()) {
                return picked;
            }
            if state.changed().await.is_err() {
                // The supervisor's runtime has shut down.
                return std::future::pending().await;
            }
        }
    }
}

impl State {
    fn connection(&self) -> Option<Arc<Connection>> {
        match self {
            Self::Up(connection) if !connection.is_closed() => Some(connection.clone()),
            _ => None,
        }
    }
}

impl Pushes {
    fn receive(&self, push: PushInfo) {
        match (push.kind, <[Value; 2]>::try_from(push.data)) {
            (PushKind::Message, Ok([Value::BulkString(channel), Value::BulkString(message)])) => {
                if let Some(inbox) = self.inboxes.lock().get(&channel) {
                    let _ = inbox.try_send(message);
                }
            }
            // No key is tracked, so this can only mean a flush.
            (PushKind::Invalidate, _) => drop(self.returned.send_replace(Some(Instant::now()))),
            _ => {}
        }
    }
}

struct Supervisor {
    store: Arc<Store>,
    pushes: Arc<Pushes>,
    state: watch::Sender<State>,
    health: Arc<Health>,
    reporter: Reporter,
}

impl Supervisor {
    async fn run(self) {
        let pushes = self.pushes.clone();
        let mut locator = Locator::new(self.store.clone(), Arc::new(move |push| pushes.receive(push)));
        let longest = LONGEST_WAIT.min(self.store.settings.retry()).max(FIRST_WAIT);
        let backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_delay(longest).with_jitter();
        let mut waits = backoff.without_max_times().build();
        let mut first = true;
        loop {
            match locator.connect().await {
                Ok(connection) => {
                    let since = Instant::now();
                    let fault = self.serve(Arc::new(connection), &mut locator, first).await;
                    self.reporter.failed(fault);
                    self.state.send_replace(State::Connecting);
                    // A connection that fails as soon as it is made must not be remade in a tight loop.
                    if since.elapsed() > LONGEST_WAIT {
                        waits = backoff.without_max_times().build();
                    }
                }
                Err(cause) => {
                    self.reporter.failed(&cause);
                    self.state.send_replace(State::Down(cause));
                }
            }
            first = false;
            tokio::time::sleep(waits.next().unwrap_or(longest)).await;
        }
    }

    /// Offers a connection to the others until it fails.
    async fn serve(&self, connection: Arc<Connection>, locator: &mut Locator, first: bool) -> Fault {
        // With OPTIN nothing is tracked, but Redis still reports a flush, so providers can write again at once. A
        // server that refuses this or INFO only makes recovery slower.
        let _ = connection.query::<()>(cmd("CLIENT").arg("TRACKING").arg("ON").arg("OPTIN")).await;
        let returned = if first { started(&connection).await } else { Some(Instant::now()) };
        self.pushes.returned.send_replace(returned);
        self.health.count(Event::Connection);
        self.reporter.succeeded();
        self.state.send_replace(State::Up(connection.clone()));
        connection.close(tokio::select! {
            fault = connection.closed() => fault,
            fault = self.probe_when_idle(&connection) => fault,
            fault = locator.superseded(&connection.address) => fault,
        })
    }

    async fn probe_when_idle(&self, connection: &Connection) -> Fault {
        loop {
            let proved = self.store.proved();
            tokio::time::sleep_until(proved + self.store.settings.renew).await;
            if self.store.proved() == proved
                && let Err(fault) = self.store.probe(connection).await
            {
                return fault;
            }
        }
    }
}

/// The latest moment at which the server can have started.
async fn started(connection: &Connection) -> Option<Instant> {
    let info: InfoDict = connection.query(cmd("INFO").arg("server")).await.ok()?;
    // The uptime is a difference of whole seconds, so it may be almost one too many.
    let seconds = info.get::<u64>("uptime_in_seconds")?.saturating_sub(1);
    Instant::now().checked_sub(Duration::from_secs(seconds))
}
