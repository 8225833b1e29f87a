//! Settings for one call, one proxy or one client, and a report on how a call went.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;

use super::balance::stable_hash;
use crate::{Codec, Metadata};

tokio::task_local! {
    static SCOPE: Scope;
}

/// Settings for calls. Each one comes from the call's options, else the proxy's, else the client's.
///
/// ```
/// use rpc_core::CallOptions;
/// use std::time::Duration;
///
/// let options = CallOptions::new().timeout(Duration::from_secs(1)).retries(0).metadata("tenant", "acme");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CallOptions {
    pub(super) timeout: Option<Duration>,
    pub(super) retries: Option<u32>,
    pub(super) backoff: Option<Backoff>,
    pub(super) hedge: Option<Duration>,
    pub(super) metadata: Metadata,
    pub(super) key: Option<u64>,
    pub(super) priority: Option<u8>,
    pub(super) detached: bool,
    pub(super) required: Vec<(String, String)>,
    pub(super) preferred: Vec<(String, String)>,
    pub(super) codec: Option<Codec>,
}

/// How long a call waits before it goes back to a node that it has tried. Moving to a new node never waits.
#[derive(Clone, Copy, Debug)]
pub struct Backoff(ExponentialBuilder);

/// How a call went, from [`CallExt::with_info`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CallInfo {
    /// The node that answered, or else the last one tried.
    pub node: Option<String>,
    /// How many attempts were started.
    pub attempts: u32,
    /// The metadata of the reply.
    pub metadata: Metadata,
    /// The codec in which the arguments were last sent.
    pub request_codec: Option<Codec>,
    /// The codec of the reply, if it held a value.
    pub reply_codec: Option<Codec>,
}

/// Adds options to a call, which is any future. They apply to every call made while it is polled.
pub trait CallExt: Future + Sized {
    /// Makes the call with these options.
    fn with_options(self, options: CallOptions) -> impl Future<Output = Self::Output> {
        async move {
            let outer = Scope::current();
            let options = match &outer.options {
                Some(outer) => options.over(outer),
                None => options,
            };
            SCOPE.scope(Scope { options: Some(Arc::new(options)), ..outer }, self).await
        }
    }

    /// Also gives the reply's metadata, the node that answered and the number of attempts.
    fn with_info(self) -> impl Future<Output = (Self::Output, CallInfo)> {
        async move {
            let info = Arc::<Mutex<CallInfo>>::default();
            let output = SCOPE.scope(Scope { info: Some(info.clone()), ..Scope::current() }, self).await;
            (output, std::mem::take(&mut *info.lock()))
        }
    }
}

impl<F: Future> CallExt for F {}

#[derive(Clone, Default)]
pub(super) struct Scope {
    pub options: Option<Arc<CallOptions>>,
    pub info: Option<Arc<Mutex<CallInfo>>>,
}

impl Scope {
    pub fn current() -> Self {
        SCOPE.try_with(Clone::clone).unwrap_or_default()
    }
}

impl CallOptions {
    /// No setting changed.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time for discovery, connecting and all attempts. An inherited deadline can only shorten it.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How many attempts may follow the first; 2 by default. With 0 there is exactly one attempt.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries: Some(retries), ..self }
    }

    /// The wait before going back to a node.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff: Some(backoff), ..self }
    }

    /// Sends an `idempotent` call to another node too, if no answer has come after `delay`. The first answer wins.
    /// A hedge counts as a retry, and draws on the retry budget.
    pub fn hedge_after(self, delay: Duration) -> Self {
        Self { hedge: Some(delay), ..self }
    }

    /// Adds a pair for the provider that is called.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key, value);
        self
    }

    /// Adds a pair for the provider that is called, and for every call that it makes in turn.
    pub fn propagated_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert_propagated(key, value);
        self
    }

    /// The key for [`ConsistentHash`](crate::balance::ConsistentHash): calls with one key go to one node.
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(stable_hash(key.as_ref())), ..self }
    }

    /// The call's priority in a broker's queue; higher goes first. HTTP has no queue and ignores it.
    pub fn priority(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Ignores the inherited deadline, for clean-up work such as a refund.
    pub fn detached(self) -> Self {
        Self { detached: true, ..self }
    }

    /// Uses only nodes with this tag.
    pub fn require_tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.required.push((key.into(), value.into()));
        self
    }

    /// Uses nodes with this tag while one of them is healthy.
    pub fn prefer_tag(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.preferred.push((key.into(), value.into()));
        self
    }

    /// Forces [`Codec::Named`], or chooses [`Codec::Bincode`] as the positional format.
    pub fn codec(self, codec: Codec) -> Self {
        Self { codec: Some(codec), ..self }
    }

    /// These options, with `base` filling the gaps.
    pub(super) fn over(&self, base: &Self) -> Self {
        let tags = |own: &[(String, String)], base: &[(String, String)]| {
            let kept = base.iter().filter(|(key, _)| own.iter().all(|(own, _)| own != key));
            kept.chain(own).cloned().collect()
        };
        let mut metadata = base.metadata.clone();
        metadata.merge(self.metadata.entries());
        Self {
            timeout: self.timeout.or(base.timeout),
            retries: self.retries.or(base.retries),
            backoff: self.backoff.or(base.backoff),
            hedge: self.hedge.or(base.hedge),
            metadata,
            key: self.key.or(base.key),
            priority: self.priority.or(base.priority),
            detached: self.detached || base.detached,
            required: tags(&self.required, &base.required),
            preferred: tags(&self.preferred, &base.preferred),
            codec: self.codec.or(base.codec),
        }
    }
}

impl Backoff {
    /// Doubles from `first` to `longest`. Jitter adds up to as much again to each wait.
    pub fn exponential(first: Duration, longest: Duration) -> Self {
        Self(
            ExponentialBuilder::new()
                .with_min_delay(first)
                .with_max_delay(longest)
                .without_max_times()
                .with_jitter(),
        )
    }

    /// The same wait each time.
    pub fn fixed(delay: Duration) -> Self {
        Self(ExponentialBuilder::new().with_min_delay(delay).with_max_delay(delay).without_max_times())
    }

    pub(super) fn waits(self) -> backon::ExponentialBackoff {
        self.0.build()
    }
}

/// From 25 ms to 1 s.
impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_millis(25), Duration::from_secs(1))
    }
}
