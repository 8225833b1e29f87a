//! SQLite. It has one writer at a time, so holding the database holds the key.

use std::sync::Arc;
use std::time::Duration;

use sqlx::{Sqlite, SqliteConnection};

use crate::database::{CommitVeto, Database, Dialect, queries};
use crate::row_id::RowId;

impl Database for Sqlite {
    const MIGRATION: &'static str = include_str!("../migrations/sqlite.sql");
}

impl Dialect for Sqlite {
    const BEGIN_MIGRATION: &'static str = "BEGIN IMMEDIATE";

    const BEGIN_OWN: &'static str = "BEGIN";

    const FIND: &'static str =
        "SELECT arguments, answer FROM rpc_once WHERE id = $1 AND expires_at > julianday('now')";

    const DESCRIBE: &'static str = "SELECT format, id, 'rpc_once' FROM rpc_once_store";

    const ANSWERED: Option<&'static str> = None;

    // The answer would otherwise commit by itself, without the writes.
    const CHECK_OPEN: Option<&'static str> = Some("RELEASE rpc_once");
    const CONFLICTS: &'static [&'static str] = &[];
    const ONE_WRITER: bool = true;

    fn begin_sql(_: RowId, _: Duration) -> String {
        "BEGIN IMMEDIATE; SAVEPOINT rpc_once".into()
    }

    fn insert_sql(table: &str) -> String {
        format!(
            "INSERT INTO {table} (id, arguments, answer, expires_at)
            VALUES ($1, $2, $3, julianday('now') + $4 / 86400)
            ON CONFLICT (id) DO UPDATE
            SET arguments = excluded.arguments, answer = excluded.answer, expires_at = excluded.expires_at
            WHERE expires_at <= julianday('now')"
        )
    }

    fn delete_expired_sql(most_rows: u32) -> String {
        format!(
            "DELETE FROM rpc_once
            WHERE rowid IN (SELECT rowid FROM rpc_once WHERE expires_at <= julianday('now') LIMIT {most_rows})"
        )
    }

    /// After `OR ROLLBACK` or a full disk, each later statement of the handler would commit by itself. The hook stays on the
    /// connection, since a call that is dropped can't remove it, and allows everything once the veto has gone.
    async fn veto_commits(on: &mut SqliteConnection) -> sqlx::Result<Option<CommitVeto>> {
        let veto = CommitVeto::default();
        let watched = Arc::downgrade(&veto);
        on.lock_handle().await?.set_commit_hook(move || watched.strong_count() == 0);
        Ok(Some(veto))
    }

    fn is_passing(code: &str) -> bool {
        const BUSY: u32 = 5;
        const LOCKED: u32 = 6;
        code.parse().is_ok_and(|extended: u32| matches!(extended & 0xff, BUSY | LOCKED))
    }
}

queries!(Sqlite);
