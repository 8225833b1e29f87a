//! An attempt whose handler works in a transaction of a shared store, in which its answer is then committed.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use rpc_codec::Payload;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::record;
use crate::context::Head;
use crate::error::noting_conflicts;
use crate::once::wire::{KEY_CHECKED, is_answer};
use crate::once::{Claim, Entry, Key, Record, Store, Writes, lend, wait_after_conflict, within_limit};
use crate::provider::run::handler::{self, Finished, Lease, Work, abandoned, halted};
use crate::provider::run::method::Method;
use crate::provider::run::values::Encoding;
use crate::wire::envelope::{Failure, Reply, Status};
use crate::{CallId, Error, ErrorKind, Outcome, Result};

/// What the transactions of one attempt share. There are several only after a conflict.
struct Call<'a, L> {
    store: &'a dyn Store,
    lease: &'a L,
    span: &'a Span,
    keyed: bool,
    /// As they are stored.
    arguments: Bytes,
    /// The caller's encoding.
    wanted: Encoding,
}

enum Ended {
    Reply(Reply<Payload>),
    /// The transaction lost to another, and everything is undone.
    Conflict,
}

pub async fn run(
    store: Arc<dyn Store>,
    own_key: Option<String>,
    lease: &impl Lease,
    head: Head,
    work: Work,
    span: &Span,
) -> Finished {
    // Large futures are lent to their wrappers, here and in `transact`, since each wrapper would otherwise copy them.
    let attempt = pin!(attempt(&*store, own_key, lease, head, work, span));
    // Converting values runs the user's serde impls, which may panic like any of their code.
    match lease.caller().halted.run_until_cancelled(AssertUnwindSafe(attempt).catch_unwind()).await {
        Some(Ok(Ok(reply))) => reply.into(),
        Some(Ok(Err(error))) => error.into(),
        Some(Err(_panic)) => Error::new(ErrorKind::Panic, "a value's serde impl panicked").into(),
        None => halted().into(),
    }
}

async fn attempt(
    store: &dyn Store,
    own_key: Option<String>,
    lease: &impl Lease,
    mut head: Head,
    mut work: Work,
    span: &Span,
) -> Result<Reply<Payload>> {
    let keyed = own_key.is_some();
    // Under a call's id only that call can come again, so its arguments need not be kept.
    let arguments = if keyed { record::write_arguments(&work, lease)? } else { Bytes::new() };
    let mut key = Key {
        caller: lease.caller().name.clone(),
        target: lease.method().key_target.clone(),
        name: own_key.unwrap_or_else(|| head.call_id.unwrap_or_else(CallId::random).to_string()).into(),
        time_left: None,
    };
    let call = Call { store, lease, span, keyed, arguments, wanted: work.encoding.clone() };
    lease.on_waiting();

    let mut conflicts = 0;
    loop {
        key.time_left = head.deadline.map(|deadline| deadline - Instant::now());
        let copy = Work {
            arguments: work.arguments.clone(),
            encoding: work.encoding.clone(),
            on_start: work.on_start.take(),
            left: work.left.clone(),
            input: None,
            in_place_at: None,
            ticket: None,
        };
        let ended = call.transact(key.clone(), head.clone(), copy).await;
        match ended.unwrap_or_else(|error| Ended::Reply(error.into())) {
            Ended::Reply(ref reply)
                if conflicts > 0
                    && let Some(refusal) = refusal_in(reply) =>
            {
                return Err(after_conflict(refusal));
            }
            Ended::Reply(reply) => return Ok(reply),
            Ended::Conflict => sleep(wait_after_conflict(conflicts).ok_or_else(conflict)?).await,
        }
        conflicts += 1;
        // Its caller was told that it had started, and has gone.
        if lease.method().spec.oneway {
            head.deadline = None;
            work.left = None;
        }
    }
}

fn refusal_in(reply: &Reply<Payload>) -> Option<Failure<'_>> {
    let failure = reply.status.failure();
    failure.filter(|failure| failure.outcome == Outcome::NotRun && failure.kind != ErrorKind::KeyReused)
}

/// Once the handler has run, even in vain, the call can't be reported as not run. It is reported as a lost attempt, which the
/// caller repeats. If its time has run out, the conflicts are the cause.
fn after_conflict(refusal: Failure<'_>) -> Error {
    match refusal.kind {
        ErrorKind::Timeout => conflict(),
        kind => Error::new(kind, refusal.cause).with_outcome(Outcome::Unknown),
    }
}

impl<L: Lease> Call<'_, L> {
    async fn transact(&self, key: Key, mut head: Head, mut work: Work) -> Result<Ended> {
        let Self { store, lease, span, keyed, ref arguments, ref wanted } = *self;
        let method = lease.method();
        let entry = claim(store, &key, work.left.clone().unwrap_or_default()).instrument(span.clone()).await;
        let claim = match entry.map_err(|error| error.with_outcome(Outcome::NotRun))? {
            Entry::Answered(first) => return replay(lease, first, arguments, wanted).map(Ended::Reply),
            Entry::Claimed(claim) => claim,
        };
        let first_reply = record::FirstReply::default();
        work.encoding = record::answering_by_name(wanted, &first_reply);
        lend(&*claim, key, &mut head);
        let mut handler = handler::run(lease, head, work, span);
        let handler = noting_conflicts(claim.conflict_test(), &mut handler);
        let (Finished { reply, .. }, met_conflict) = within_limit(claim.time_limit(), handler).await?;

        if reply.status.verdict().outcome == Outcome::NotRun {
            return Ok(Ended::Reply(refuse(claim, reply, keyed).await));
        }
        let Some(writes) =
            writes_of(method, &reply).filter(|writes| !(met_conflict && *writes == Writes::Undo))
        else {
            // If the database has gone, that is what the handler failed from. The store's error has the call repeated.
            claim.release().instrument(span.clone()).await?;
            return Ok(if met_conflict { Ended::Conflict } else { Ended::Reply(reply) });
        };
        let answer = reply.standalone();
        // If a repeat could not be given this answer, nothing is committed.
        let mut reply = record::read_answer(method, answer.clone(), wanted)?;
        if let (Status::Value(value), Some(first)) = (&mut reply.status, first_reply.get()) {
            *value = Payload::from_bytes(value.codec(), first.clone());
        }
        match claim
            .commit(Record { arguments: arguments.clone(), answer }, writes)
            .instrument(span.clone())
            .await
        {
            Ok(()) => Ok(Ended::Reply(reply)),
            Err(error) if error.outcome() == Outcome::NotRun => Ok(Ended::Conflict),
            Err(error) => Err(error),
        }
    }
}

fn conflict() -> Error {
    Error::new(
        ErrorKind::Internal,
        "the call's transaction kept losing to others, in deadlocks or serialization failures",
    )
}

/// Gives up a little before the caller does, so that the caller learns that this attempt did not run.
async fn claim(store: &dyn Store, key: &Key, left: CancellationToken) -> Result<Entry> {
    let claim =
        async { left.run_until_cancelled(store.claim(key)).await.unwrap_or_else(|| Err(abandoned())) };
    let Some(time_left) = key.time_left else { return claim.await };
    timeout(time_left - time_left / 10, claim).await.unwrap_or_else(|_| {
        let message = "the store did not give the call its key in time: the key is in use, or the pool or the database is busy";
        Err(Error::new(ErrorKind::Timeout, message))
    })
}

fn replay(lease: &impl Lease, first: Record, arguments: &[u8], wanted: &Encoding) -> Result<Reply<Payload>> {
    if !record::same_arguments(lease, &first.arguments, arguments)? {
        let message = "this idempotency key was first used with other arguments";
        return Err(Error::new(ErrorKind::KeyReused, message).with_metadata(KEY_CHECKED, "1"));
    }
    record::read_answer(lease.method(), first.answer, wanted)
}

async fn refuse(claim: Box<dyn Claim>, mut refusal: Reply<Payload>, keyed: bool) -> Reply<Payload> {
    // A refusal is true even if the transaction has been lost, but not if the handler may have committed it.
    if let Err(error) = claim.release().await
        && error.outcome() == Outcome::Ran
    {
        return error.into();
    }
    if keyed {
        refusal.metadata.insert(KEY_CHECKED, "1");
    }
    refusal
}

/// `None` for an ending that is not stored, so that the call can run again.
fn writes_of(method: &Method, reply: &Reply<Payload>) -> Option<Writes> {
    match &reply.status {
        _ if reply.metadata.check().is_err() => None,
        Status::Value(_) => Some(Writes::Keep),
        // Nobody waits for its answer, and a broker's retries must run.
        _ if method.spec.oneway => None,
        Status::UserError(_, failure) if failure.kind == ErrorKind::Application => Some(Writes::Undo),
        Status::Error(error) if is_answer(error) => Some(Writes::Undo),
        _ => None,
    }
}
