//! What every way into a provider shares, and the front of a call's path:
//!
//! ```text
//! transport -> credential -> find the method -> admission -> user layers -> decode -> handler
//! ```
//!
//! Everything up to admission is cheap and runs where the request was read. Admission precedes the layers, so calls
//! that wait in a layer are bounded too.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rpc_codec::{Codec, Limits, Payload};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::auth::Credentials;
use super::connections::Connections;
use crate::context::Origin;
use crate::metrics::callers::{CallerLabels, OTHER};
use crate::metrics::calls::{MethodMetrics, PROVIDER};
use crate::provider::admit::{Account, Binding, Charge, Gate, Job, Meter, Payer, Received, Table};
use crate::throttle::Throttle;
use crate::transport::JsonExtras;
use crate::wire::envelope::{Address, CallHead, Encoded, Expects, Reply, Target, open_standalone};
use crate::wire::errors::protocol_error;
use crate::wire::json;
use crate::{CallId, Error, ErrorKind, Outcome, Printable, Result};

/// A caller's credential, labels and address.
type Identity = (Option<Arc<str>>, &'static CallerLabels, Option<IpAddr>);

pub struct Host {
    pub table: Table,
    /// The limits of the whole provider.
    pub gate: Arc<Gate>,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub credentials: Credentials,
    pub connections: Arc<Connections>,
    /// New at each start.
    pub instance: String,
    /// Where it listens, if it does.
    pub address: OnceLock<SocketAddr>,
    /// Every connection's task, upgraded or not.
    pub tasks: TaskTracker,
    pub draining: CancellationToken,
    /// The drain limit has passed, or the provider was dropped: whatever still runs is dropped.
    pub halted: CancellationToken,
    /// For bytes that belong to no method yet, or to a whole connection.
    buffers: Arc<Meter>,
    accounts: Mutex<HashMap<Identity, Weak<Account>>>,
    ready: watch::Sender<bool>,
    /// The value in `ready`, where a call can read it without a lock.
    takes_calls: AtomicBool,
    log: Throttle,
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub idle: Duration,
    /// Replaces `idle` for an HTTP connection that has been answered, while it waits for the next request.
    pub keep_alive: Duration,
}

impl Host {
    /// It starts unready.
    pub fn new(
        table: Table,
        gate: Arc<Gate>,
        limits: Limits,
        timeouts: Timeouts,
        credentials: Credentials,
        connections: Arc<Connections>,
    ) -> Arc<Self> {
        let halted = CancellationToken::new();
        Arc::new(Self {
            table,
            buffers: Meter::new(vec![gate.clone()]),
            gate,
            limits,
            timeouts,
            credentials,
            connections,
            instance: format!("{:016x}", rand::random::<u64>()),
            address: OnceLock::new(),
            tasks: TaskTracker::new(),
            draining: halted.child_token(),
            halted,
            accounts: Mutex::default(),
            ready: watch::Sender::default(),
            takes_calls: false.into(),
            log: Throttle::default(),
        })
    }

    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.ready.subscribe()
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.send_modify(|value| {
            *value = ready && !self.draining.is_cancelled();
            self.takes_calls.store(*value, Relaxed);
        });
    }

    #[inline]
    pub fn check_ready(&self) -> Result<()> {
        if self.takes_calls.load(Relaxed) {
            return Ok(());
        }
        let state = if self.draining.is_cancelled() { "shutting down" } else { "not ready" };
        Err(Error::new(ErrorKind::Draining, format!("the provider is {state}")))
    }

    /// An account for a caller that has a connection of its own.
    pub fn new_account(
        &self,
        name: Option<Arc<str>>,
        labels: &'static CallerLabels,
        address: Option<IpAddr>,
    ) -> Arc<Account> {
        let (draining, halted) = (self.draining.child_token(), self.halted.child_token());
        Account::new(Origin { name, labels, address, server: self.address.get().copied(), draining, halted })
    }

    /// The one account of all plain HTTP requests with this credential, program and address, however many connections
    /// they use.
    pub fn shared_account(
        &self,
        name: Option<Arc<str>>,
        program: Option<&str>,
        address: Option<IpAddr>,
    ) -> Arc<Account> {
        let labels = CallerLabels::of(name.as_deref(), program);
        let (identity, mut accounts) = ((name, labels, address), self.accounts.lock());
        if let Some(account) = accounts.get(&identity).and_then(Weak::upgrade) {
            return account;
        }
        if accounts.len() == accounts.capacity() {
            accounts.retain(|_, account| account.strong_count() > 0);
        }
        let account = self.new_account(identity.0.clone(), labels, address);
        accounts.insert(identity, Arc::downgrade(&account));
        account
    }

    /// An empty charge for a caller's bytes that belong to no method.
    pub fn buffer_charge(&self, account: &Arc<Account>) -> Charge {
        Payer::new(&self.buffers, account).charge()
    }

    /// Logs that a caller's bytes were refused before their method was known.
    pub fn log_refused_bytes(&self, account: &Account, error: &Error) {
        if let Some(suppressed) = self.log.allow() {
            let (origin, kind, cause) = (&account.origin, error.kind(), Printable(error.message()));
            let (caller, program) = (origin.caller(), origin.program());
            let address = origin.address.map(tracing::field::display);
            tracing::warn!(caller, program, address, suppressed, "refused a message as {kind}: {cause}");
        }
    }

    pub fn bind(&self, target: &Target, account: &Arc<Account>) -> Result<Binding> {
        Binding::new(
            self.table.find(&target.service, &target.version, &target.method)?,
            account,
            target.expects,
        )
    }

    /// Admits a binary request that travelled alone, and so has no streams.
    pub fn open_binary(&self, message: Bytes, account: &Arc<Account>) -> Result<Box<Job>, Reply<Payload>> {
        let read = open_standalone(message).and_then(CallHead::read).and_then(|call| match call {
            (Address::Inline(target), head, arguments) => Ok((target, head, arguments)),
            (Address::Bound(_), ..) => Err(protocol_error("a binding outside a connection")),
        });
        let (mut target, head, arguments) = read.map_err(refuse)?;
        target.expects = Expects { sends_stream: false, takes_stream: false, ..target.expects };
        self.bind(&target, account).map_err(refuse)?.admit(head, arguments, Received::now())
    }

    /// Admits a JSON request. `lines` is whether a stream can be written back.
    pub fn open_json(
        &self,
        body: &Bytes,
        extras: JsonExtras,
        lines: bool,
        account: &Arc<Account>,
    ) -> Result<Box<Job>, Reply<Payload>> {
        extras.metadata.check().map_err(|violation| refuse(violation.into()))?;
        let call = json::Call::parse(body).map_err(refuse)?;
        let route = self.table.find(&call.service, &call.version, &call.method).map_err(refuse)?;
        let binding =
            Binding::new(route, account, Expects { takes_stream: lines, ..Expects::JSON }).map_err(refuse)?;
        let bytes = body.slice_ref(call.args.as_bytes());
        let timeout = extras.timeout.or(binding.method().spec.timeout);
        let head = CallHead { call_id: CallId::random(), timeout, repeat: false, metadata: extras.metadata };
        binding.admit(head, Encoded { codec: Codec::Json, bytes }, Received::now())
    }
}

/// Counts a request that was turned away before its method was known.
pub fn count_refusal(error: Error) -> Error {
    static UNROUTED: LazyLock<&MethodMetrics> = LazyLock::new(|| PROVIDER.method([OTHER; 3]));
    UNROUTED.of(None).refused(error.kind());
    error.with_outcome(Outcome::NotRun)
}

/// As [`count_refusal`], as the reply to send.
pub fn refuse(error: Error) -> Reply<Payload> {
    count_refusal(error).into()
}
