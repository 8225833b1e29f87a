//! An open transaction that holds a key, and its two endings.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use rpc_core::once::{Claim, Record, Writes};
use rpc_core::{Error, Result, async_trait};

use crate::database::Database;
use crate::errors::{HIDDEN_ROW, failed_commit, is_conflict, is_lasting, lost};
use crate::row_id::RowId;
use crate::transaction::{Holder, lend, misuse};
use crate::turns::Turn;

/// Keeps the key. It fails if the transaction is no longer the one that took the key.
const UNDO_WRITES: &str = "ROLLBACK TO SAVEPOINT rpc_once";

pub struct SqlClaim<DB: Database> {
    pub id: RowId,
    pub holder: Arc<Holder<DB>>,
    pub insert: Arc<str>,
    pub retention: Duration,
    pub idle_limit: Duration,
    /// What the call had when it took the key, or the idle limit if it has no deadline.
    pub time_left: Duration,
    pub _turn: Turn,
}

#[async_trait]
impl<DB: Database> Claim for SqlClaim<DB> {
    fn transaction(&self) -> Arc<dyn Any + Send + Sync> {
        lend(&self.holder)
    }

    fn effect_id(&self) -> u128 {
        u128::from_be_bytes(self.id.hash())
    }

    fn time_limit(&self) -> Option<Duration> {
        DB::ONE_WRITER.then_some(self.idle_limit)
    }

    fn conflict_test(&self) -> fn(&(dyn std::error::Error + 'static)) -> bool {
        is_conflict::<DB>
    }

    async fn commit(self: Box<Self>, record: Record, writes: Writes) -> Result<()> {
        let open = self.holder.lock().take();
        let mut open = open.ok_or_else(|| {
            misuse(
                "the handler returned while another task still had its transaction, so nothing was committed",
            )
        })?;
        let before_insert = match writes {
            Writes::Keep => DB::CHECK_OPEN,
            Writes::Undo => Some(UNDO_WRITES),
        };
        let commit = async {
            if let Some(sql) = before_insert {
                DB::run(&mut open.transaction, sql).await.map_err(failed_commit::<DB>)?;
            }
            let insert =
                DB::insert(&mut open.transaction, self.insert.clone(), self.id, &record, self.retention);
            if !insert.await.map_err(failed_commit::<DB>)? {
                return Err(lost(HIDDEN_ROW));
            }
            open.into_transaction().commit().await.map_err(failed_commit::<DB>)
        };
        in_time(self.time_left, commit).await
    }

    async fn release(self: Box<Self>) -> Result<()> {
        let Some(mut open) = self.holder.lock().take() else { return Ok(()) };
        let rollback = async {
            // A handler is run again after a conflict or a refusal, so check that it has committed nothing. Under a veto it
            // can't have, and this only waits for any statement of the handler that is still running before the veto is lifted.
            match DB::run(&mut open.transaction, UNDO_WRITES).await {
                Err(error) if !is_lasting::<DB>(&error) => Err(lost(error)),
                Err(_) if open.veto.is_none() => Err(ended_by_handler()),
                _ => open.into_transaction().rollback().await.map_err(lost),
            }
        };
        in_time(self.time_left, rollback).await
    }
}

fn ended_by_handler() -> Error {
    misuse("the handler ended the call's transaction itself, so what it committed has no key")
}

/// A connection can be cut without a sign. Giving up on it early leaves the caller time for a repeat, which waits for a
/// commit that was only slow.
async fn in_time(time_left: Duration, ending: impl Future<Output = Result<()>>) -> Result<()> {
    let patience = (time_left / 2).max(Duration::from_secs(5));
    let late = |_| Err(lost(format_args!("the database gave no answer within {patience:.0?}")));
    tokio::time::timeout(patience, ending).await.unwrap_or_else(late)
}
