//! Lends a call's transaction to its handler.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rpc_core::{Error, ErrorKind, Result};
use sqlx::Connection;

use crate::database::{CommitVeto, Database};

/// Holds the transaction while the handler is not using it. The claim is its only owner, so a task that keeps the
/// handler's context does not keep the transaction open.
pub(crate) type Holder<DB> = Mutex<Option<Open<DB>>>;

/// The veto goes wherever the transaction does, even to a task that outlives the call. It is the first field, so that it is
/// dropped before the pool can lend the connection to someone else.
pub(crate) struct Open<DB: Database> {
    pub veto: Option<CommitVeto>,
    pub transaction: sqlx::Transaction<'static, DB>,
}

impl<DB: Database> Open<DB> {
    /// Lifts the veto, for the store to end the transaction.
    pub fn into_transaction(self) -> sqlx::Transaction<'static, DB> {
        self.transaction
    }
}

/// The connection on which the current call's transaction is open. Run queries on `&mut *tx`.
///
/// It has no `commit`: the store commits when the handler has returned. Dropping it leaves the transaction open.
///
/// # Panics
///
/// `&mut *tx` panics once sqlx knows that the whole transaction has been undone, as it is when the future of a nested
/// `begin()` is dropped half way. The next statement would otherwise commit by itself, with no key.
pub struct Transaction<DB: Database> {
    /// `Some` until this is dropped.
    open: Option<Open<DB>>,
    holder: Weak<Holder<DB>>,
}

/// The transaction of the `once` method or the event that the current task is handling.
///
/// # Errors
///
/// If there is none, if it is on another kind of database, or if an earlier result of this function is still held.
pub fn transaction<DB: Database>() -> Result<Transaction<DB>> {
    let lent = rpc_core::once::transaction().ok_or_else(|| {
        misuse(
            "there is no transaction here. It needs a `#[rpc(once)]` method, called through a proxy, whose server has \
             `.once_store(..)`; or an event of a queue with `Dedup::store`. A spawned task needs the handler's `Context`",
        )
    })?;
    let holder: &Weak<Holder<DB>> = lent
        .downcast_ref()
        .ok_or_else(|| misuse(format!("the call's transaction is not on {}", DB::NAME)))?;
    let open = holder.upgrade().ok_or_else(|| misuse("the call's transaction has ended"))?.lock().take();
    if open.is_none() {
        return Err(misuse("the call's transaction is in use: pass `&mut *tx` on, or drop `tx` first"));
    }
    Ok(Transaction { open, holder: holder.clone() })
}

/// What [`transaction`] looks for in the handler's context.
pub(crate) fn lend<DB: Database>(holder: &Arc<Holder<DB>>) -> Arc<Weak<Holder<DB>>> {
    Arc::new(Arc::downgrade(holder))
}

pub(crate) fn misuse(message: impl Into<String>) -> Error {
    let error = Error::new(ErrorKind::Internal, message);
    tracing::error!("{error}");
    error
}

impl<DB: Database> Deref for Transaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &Self::Target {
        &self.open.as_ref().expect("only `drop` takes it").transaction
    }
}

impl<DB: Database> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        let open = &mut self.open.as_mut().expect("only `drop` takes it").transaction;
        assert!(
            open.is_in_transaction(),
            "the call's transaction has been undone: a `tx.begin()` was dropped half way, or SQLite rolled back inside one"
        );
        open
    }
}

/// If the call has ended meanwhile, the transaction is dropped here, which undoes it.
impl<DB: Database> Drop for Transaction<DB> {
    fn drop(&mut self) {
        if let Some(holder) = self.holder.upgrade() {
            *holder.lock() = self.open.take();
        }
    }
}

impl<DB: Database> fmt::Debug for Transaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&DB::NAME).finish()
    }
}
