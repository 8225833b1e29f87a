//! What a handler knows about its call, and what the calls it makes inherit.

use std::any::Any;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::futures::TaskLocalFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::call_id::CallId;
use crate::deadline::after;
use crate::metadata::Metadata;
use crate::metrics::callers::CallerLabels;

tokio::task_local! {
    static CURRENT: Context;
}

/// The call that the current task is serving.
///
/// Calls made inside a context inherit its deadline, its trace and the metadata that is marked to travel on.
///
/// ```
/// use rpc_core::Context;
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() {
/// // A web handler starts one, and every call that it makes shares the two seconds.
/// let context = Context::new().with_timeout(Duration::from_secs(2)).with_metadata("tenant", "acme");
/// context.scope(async {
///     assert_eq!(Context::current().metadata().get("tenant"), Some("acme"));
///     // A spawned task has no context until it is given one.
///     tokio::spawn(Context::current().scope(async { assert!(Context::current().remaining().is_some()) }));
/// }).await;
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Context(Option<Arc<Inner>>);

struct Inner {
    head: Head,
    span: Span,
    reply: ReplyMetadata,
}

enum ReplyMetadata {
    /// Few handlers set any, and the others take no lock.
    Own(OnceLock<Mutex<Metadata>>),
    /// That of the context from which this one was made.
    Of(Context),
}

/// All of a call but its target and arguments.
#[derive(Clone, Default)]
pub(crate) struct Head {
    pub call_id: Option<CallId>,
    pub deadline: Option<Instant>,
    pub metadata: Metadata,
    /// `None` except on a provider.
    pub origin: Option<Arc<Origin>>,
    pub extensions: http::Extensions,
}

/// What all the calls of one caller share on a provider. Each caller has its own tokens, because waiting on one
/// takes its lock.
pub(crate) struct Origin {
    /// The name of its credential.
    pub name: Option<Arc<str>>,
    pub labels: &'static CallerLabels,
    pub address: Option<IpAddr>,
    /// Where the provider listens.
    pub server: Option<SocketAddr>,
    /// The provider has begun to drain.
    pub draining: CancellationToken,
    /// The drain limit has passed, or the provider was dropped: whatever still runs is dropped.
    pub halted: CancellationToken,
}

/// In a head's extensions: the key that a shared store holds for the handler, and its transaction.
#[derive(Clone)]
pub(crate) struct Claimed {
    pub key: Arc<str>,
    pub effect_id: u128,
    pub transaction: Arc<dyn Any + Send + Sync>,
}

impl Context {
    /// An empty context.
    pub fn new() -> Self {
        Self::default()
    }

    /// The context of the current task. Outside a handler or a [`scope`](Self::scope) it is empty.
    pub fn current() -> Self {
        CURRENT.try_with(Clone::clone).unwrap_or_default()
    }

    /// Runs `future` inside this context.
    pub fn scope<F: Future>(self, future: F) -> TaskLocalFuture<Self, F> {
        CURRENT.scope(self, future)
    }

    /// This context, with a deadline no later than `timeout` from now.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        let deadline = after(Instant::now(), timeout);
        self.changed(|head| head.deadline = Some(head.deadline.map_or(deadline, |own| own.min(deadline))))
    }

    /// This context, with a pair that every call made inside it carries, down the whole chain.
    #[must_use]
    pub fn with_metadata(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.changed(|head| head.metadata.insert_propagated(key, value))
    }

    /// When the caller stops waiting.
    pub fn deadline(&self) -> Option<Instant> {
        self.head()?.deadline
    }

    /// The time left until the deadline.
    pub fn remaining(&self) -> Option<Duration> {
        Some(self.deadline()?.saturating_duration_since(Instant::now()))
    }

    /// The metadata that came with the call.
    pub fn metadata(&self) -> &Metadata {
        static EMPTY: Metadata = Metadata::new();
        self.head().map_or(&EMPTY, |head| &head.metadata)
    }

    /// The name of the caller's token, or else the first name in its client certificate.
    pub fn caller(&self) -> Option<&str> {
        self.head()?.caller()
    }

    /// The call's id.
    pub fn call_id(&self) -> Option<CallId> {
        self.head()?.call_id
    }

    /// The key of a `once` call: the caller's own, or else the call's id. For an event with a transaction it is the
    /// event's id. Other callers and methods may have the same key, so pass [`effect_id`](Self::effect_id) on instead.
    pub fn idempotency_key(&self) -> Option<String> {
        self.claimed_or_call_id(|claimed| claimed.key.to_string())
    }

    /// 32 hexadecimal digits that are the same in every repeat of a `once` call or an event, and differ for any other key,
    /// caller, method or queue. Use it as the idempotency key of an outside service, whose effects no transaction undoes.
    pub fn effect_id(&self) -> Option<String> {
        self.claimed_or_call_id(|claimed| format!("{:032x}", claimed.effect_id))
    }

    /// Ends when the provider begins to drain, so that a long poll or a stream can finish early. Outside a handler it
    /// never ends.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        let origin = self.head().and_then(|head| head.origin.clone());
        async move {
            match origin {
                Some(origin) => origin.draining.cancelled().await,
                None => std::future::pending().await,
            }
        }
    }

    /// A value that a layer handed over with [`Request::insert`](crate::middleware::Request::insert).
    pub fn get<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.head()?.extensions.get()
    }

    /// Sends a pair back with the reply. Outside a handler it does nothing.
    pub fn set_reply_metadata(&self, key: impl Into<String>, value: impl Into<String>) {
        if let Some(reply) = self.reply() {
            reply.get_or_init(Mutex::default).lock().insert(key, value);
        }
    }

    #[inline]
    pub(crate) fn of(head: Head, span: Span) -> Self {
        Self(Some(Arc::new(Inner { head, span, reply: ReplyMetadata::Own(OnceLock::new()) })))
    }

    pub(crate) fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }

    pub(crate) fn span(&self) -> Option<&Span> {
        self.0.as_ref().map(|inner| &inner.span).filter(|span| !span.is_disabled())
    }

    #[inline]
    pub(crate) fn take_reply_metadata(&self) -> Metadata {
        self.reply()
            .and_then(OnceLock::get)
            .map(|reply| std::mem::take(&mut *reply.lock()))
            .unwrap_or_default()
    }

    pub(crate) fn changed(&self, change: impl FnOnce(&mut Head)) -> Self {
        let mut head = self.head().cloned().unwrap_or_default();
        change(&mut head);
        let first = match self.0.as_deref() {
            Some(Inner { reply: ReplyMetadata::Of(first), .. }) => first,
            _ => self,
        };
        let span = self.span().cloned().unwrap_or_else(Span::none);
        Self(Some(Arc::new(Inner { head, span, reply: ReplyMetadata::Of(first.clone()) })))
    }

    fn claimed_or_call_id(&self, part: fn(&Claimed) -> String) -> Option<String> {
        self.get().map(part).or_else(|| Some(self.call_id()?.to_string()))
    }

    fn reply(&self) -> Option<&OnceLock<Mutex<Metadata>>> {
        match &self.0.as_ref()?.reply {
            ReplyMetadata::Own(reply) => Some(reply),
            ReplyMetadata::Of(first) => first.reply(),
        }
    }

    fn head(&self) -> Option<&Head> {
        self.0.as_ref().map(|inner| &inner.head)
    }
}

impl Head {
    pub fn caller(&self) -> Option<&str> {
        self.origin.as_ref()?.name.as_deref()
    }

    /// Takes over what a layer has changed, if it runs the rest of the path in the context `inner` and was itself
    /// called in `outer`.
    pub fn adopt(&mut self, inner: &Context, outer: &Context) {
        if let Some(deadline) = inner.deadline().filter(|_| inner.deadline() != outer.deadline()) {
            self.deadline = Some(self.deadline.map_or(deadline, |own| own.min(deadline)));
        }
        let before = outer.metadata().entries();
        self.metadata.merge(inner.metadata().propagated().filter(|entry| !before.contains(entry)));
    }
}

impl Origin {
    /// The name of its credential, or else the one that it gives itself.
    pub fn caller(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.labels.caller)
    }

    /// The name that it gives itself, unless [`caller`](Self::caller) says as much.
    pub fn program(&self) -> Option<&str> {
        self.labels.known_program().filter(|program| *program != self.caller())
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("call_id", &self.call_id())
            .field("remaining", &self.remaining())
            .field("caller", &self.caller())
            .field("metadata", self.metadata())
            .finish()
    }
}
