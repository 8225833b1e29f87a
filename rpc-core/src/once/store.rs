//! The seam for a store that all of a service's providers share.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;

use crate::context::{Claimed, Head};
use crate::{Context, Error, ErrorKind, Result};

/// Keeps the answers of `once` methods, in the same transactions as their handlers' writes.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// The same for every provider that sees the same records, and for no other.
    fn id(&self) -> &str;

    /// Gives the key's record, or else the sole right to make it. While another holds that right, this waits.
    ///
    /// The future may be dropped at any time. After an error the handler does not start.
    async fn claim(&self, key: &Key) -> Result<Entry>;
}

/// An open transaction that holds a key. Dropping it undoes everything, and frees the key.
///
/// An error whose [outcome](Error::with_outcome) is [`Unknown`](crate::Outcome::Unknown) makes the caller repeat the
/// call. It is for a lost connection. One that is `NotRun` is for a conflict which undid everything, and makes the
/// provider run the handler again.
#[async_trait]
pub trait Claim: Send {
    /// What [`transaction`] gives the handler.
    fn transaction(&self) -> Arc<dyn Any + Send + Sync>;

    /// What [`Context::effect_id`] gives the handler, in hexadecimal: a number that only this key has.
    fn effect_id(&self) -> u128;

    /// How long the handler may take, for a database that can't end a stuck transaction by itself.
    fn time_limit(&self) -> Option<Duration>;

    /// Tells a conflict, such as a deadlock, among the errors that a handler passes to
    /// [`internal`](crate::ResultExt::internal). The handler is then run again.
    fn conflict_test(&self) -> fn(&(dyn std::error::Error + 'static)) -> bool;

    /// Stores the key's record, and commits.
    async fn commit(self: Box<Self>, record: Record, writes: Writes) -> Result<()>;

    /// Undoes everything, and frees the key. It fails if the transaction had been lost or ended already.
    async fn release(self: Box<Self>) -> Result<()>;
}

/// Names one effect. Two keys are the same if `caller`, `target` and `name` are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Key {
    /// The name of the caller's credential.
    pub caller: Option<Arc<str>>,
    /// The service and method, or an event's queue.
    pub target: Arc<str>,
    /// The caller's own key, or else the id of the call or the event.
    pub name: Arc<str>,
    /// How long the caller goes on waiting and repeating. The record must last at least that long.
    pub time_left: Option<Duration>,
}

/// What a store has for a key.
pub enum Entry {
    /// What an earlier attempt committed.
    Answered(Record),
    /// There is no record, and this attempt is to make it.
    Claimed(Box<dyn Claim>),
}

/// What is kept for a key. Each part starts with its format's version, and a store need not look inside.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// Empty unless the caller chose the key.
    pub arguments: Bytes,
    /// Empty for an event.
    pub answer: Bytes,
}

/// What becomes of a handler's writes when its answer is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// It succeeded.
    Keep,
    /// Its answer is an error.
    Undo,
}

/// The [`Claim::transaction`] of the handler that the current task is running.
pub fn transaction() -> Option<Arc<dyn Any + Send + Sync>> {
    Context::current().get::<Claimed>().map(|claimed| claimed.transaction.clone())
}

/// How long to wait before a handler runs again after a conflict, when it has had `earlier` ones. `None` once it has had too many.
pub fn wait_after_conflict(earlier: usize) -> Option<Duration> {
    const WAITS: ExponentialBuilder = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(1))
        .with_max_delay(Duration::from_millis(100))
        .with_max_times(200)
        .with_jitter();
    WAITS.build().nth(earlier)
}

/// Lets the handler that runs with `head` find its transaction and its key.
pub(crate) fn lend(claim: &dyn Claim, key: Key, head: &mut Head) {
    let (effect_id, transaction) = (claim.effect_id(), claim.transaction());
    head.extensions.insert(Claimed { key: key.name, effect_id, transaction });
}

/// Drops a handler that outlasts its claim's [time limit](Claim::time_limit).
pub(crate) async fn within_limit<T>(limit: Option<Duration>, handler: impl Future<Output = T>) -> Result<T> {
    let Some(limit) = limit else { return Ok(handler.await) };
    tokio::time::timeout(limit, handler).await.map_err(|_| {
        let message = format!("the handler held its transaction for over {limit:.0?}, and was stopped");
        tracing::error!("{message}");
        Error::new(ErrorKind::Internal, message)
    })
}
