//! Postgres. A key is held by an advisory lock, which ends with its transaction, so no claim can outlive its owner.

use std::sync::Arc;
use std::time::Duration;

use rpc_core::once::Record;
use sqlx::{AssertSqlSafe, PgPool, Postgres};

use crate::database::{Database, Dialect, Queries, queries};
use crate::row_id::RowId;

impl Database for Postgres {
    const MIGRATION: &'static str = include_str!("../migrations/postgres.sql");
}

impl Dialect for Postgres {
    // Two `CREATE TABLE IF NOT EXISTS` at once can collide. A snapshot from before the wait would not show what the other made.
    // What an existing store lacks goes in its own schema: a second store, earlier in the path, would hide its keys.
    const BEGIN_MIGRATION: &'static str = "
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL client_min_messages = warning;
        SELECT pg_advisory_xact_lock(hashtext('rpc_once'));
        SELECT set_config('search_path', relnamespace::regnamespace::text, true)
        FROM pg_class WHERE oid = to_regclass('rpc_once')";

    const BEGIN_OWN: &'static str = "BEGIN ISOLATION LEVEL READ COMMITTED";

    const FIND: &'static str =
        "SELECT arguments, answer FROM rpc_once WHERE id = $1 AND expires_at > statement_timestamp()";

    // Without the cast to text, a cached plan would not look for the procedure again.
    const DESCRIBE: &'static str = "
        SELECT format, id, relnamespace::regnamespace::text || '.rpc_once'
        FROM rpc_once_store, pg_class
        WHERE pg_class.oid = 'rpc_once'::regclass AND 'rpc_once_claim()'::text::regprocedure IS NOT NULL";

    const ANSWERED: Option<&'static str> = Some("RPC01");
    const CHECK_OPEN: Option<&'static str> = None;
    const CONFLICTS: &'static [&'static str] = &["40001", "40P01"];
    const ONE_WRITER: bool = false;

    fn begin_sql(id: RowId, idle_limit: Duration) -> String {
        claim_sql("BEGIN", id, idle_limit)
    }

    /// The setting is the claim's, and is no boolean once the handler has ended the transaction itself.
    fn insert_sql(table: &str) -> String {
        format!(
            "INSERT INTO {table} (id, arguments, answer, expires_at)
            SELECT $1, $2, $3, statement_timestamp() + make_interval(secs => $4)
            WHERE current_setting('rpc_once.claimed')::boolean"
        )
    }

    fn delete_expired_sql(most_rows: u32) -> String {
        format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            DELETE FROM rpc_once WHERE id = ANY (ARRAY(
                SELECT id FROM rpc_once WHERE expires_at <= now() ORDER BY expires_at LIMIT {most_rows} FOR UPDATE SKIP LOCKED))"
        )
    }

    async fn rehearse(pool: &PgPool, insert: Arc<str>) -> sqlx::Result<bool> {
        // No call or event has an empty target.
        let (id, minute) = (RowId::of("", "", ""), Duration::from_secs(60));
        let begin = format!("{}; SET LOCAL lock_timeout = '2s'", Self::BEGIN_OWN);
        let mut open = pool.begin_with(AssertSqlSafe(claim_sql(&begin, id, minute))).await?;
        Self::insert(&mut open, insert, id, &Record::default(), minute).await?;
        let delete = "DELETE FROM rpc_once WHERE id = (SELECT id FROM rpc_once WHERE id = $1 FOR UPDATE)";
        let deleted = sqlx::query(delete).bind(id.bytes()).execute(&mut *open).await?;
        open.rollback().await?;
        Ok(deleted.rows_affected() == 1)
    }

    /// A lost connection, a conflict, a shortage, a shutdown, or a limit on the time of a transaction.
    fn is_passing(code: &str) -> bool {
        ["08", "40", "53", "57", "25P03", "25P04", "55P03"].iter().any(|class| code.starts_with(class))
    }
}

queries!(Postgres);

/// The procedure reads its arguments from the comment, which must follow the last semicolon to be no part of a statement.
fn claim_sql(begin: &str, id: RowId, idle_limit: Duration) -> String {
    let (lock, id) = (Postgres::lock(id), hex::encode(id.bytes()));
    let millis = idle_limit.as_millis().clamp(1, i32::MAX as u128);
    format!("{begin}; CALL rpc_once_claim(); SAVEPOINT rpc_once; -- |{id}|{lock}|{millis}|")
}
