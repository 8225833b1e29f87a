//! Runs the handler of a message that is not a call, such as an event, in a store's transaction.

use std::sync::Arc;

use super::store::{Entry, Key, Record, Store, Writes, lend, within_limit};
use crate::error::noting_conflicts;
use crate::{CallId, Context, Outcome, Result};

/// How [`handle_message`] ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Handled<E> {
    /// The handler succeeded, and its writes are committed.
    Now,
    /// It had been handled, so the handler did not run.
    Before,
    /// The handler failed. Nothing is stored, so another attempt will run.
    Failed(E),
    /// Its transaction lost to another, and is undone. Run it again after [a wait](super::wait_after_conflict).
    Conflict,
}

/// Runs `handler` unless `queue` has handled the message `id`, and records it in the handler's own transaction.
/// A message with no id gets a transaction too, but is never found again.
///
/// An error is the store's. Its outcome is [`Outcome::NotRun`] if the handler did not start.
pub async fn handle_message<E>(
    store: &dyn Store,
    queue: &str,
    id: Option<&str>,
    handler: impl Future<Output = Result<(), E>>,
) -> Result<Handled<E>> {
    let name = id.map_or_else(|| CallId::random().to_string().into(), Arc::from);
    // No service's name has a space, so this is no method's target.
    let key = Key { caller: None, target: format!("queue {queue}").into(), name, time_left: None };
    let claim = match store.claim(&key).await.map_err(|error| error.with_outcome(Outcome::NotRun))? {
        Entry::Answered(_) => return Ok(Handled::Before),
        Entry::Claimed(claim) => claim,
    };
    let context = Context::current().changed(|head| lend(&*claim, key, head));
    let handler = noting_conflicts(claim.conflict_test(), context.scope(handler));
    match within_limit(claim.time_limit(), handler).await? {
        (Ok(()), _) => match claim.commit(Record::default(), Writes::Keep).await {
            Ok(()) => Ok(Handled::Now),
            Err(error) if error.outcome() == Outcome::NotRun => Ok(Handled::Conflict),
            Err(error) => Err(error.with_outcome(Outcome::Unknown)),
        },
        (Err(error), met_conflict) => match claim.release().await {
            Ok(()) if met_conflict => Ok(Handled::Conflict),
            // A lost transaction is undone as well, and the handler's error says more.
            _ => Ok(Handled::Failed(error)),
        },
    }
}
