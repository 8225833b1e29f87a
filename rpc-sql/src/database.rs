//! What the store needs of a database. Each has a file with its SQL.

use std::sync::Arc;
use std::time::Duration;

use rpc_core::once::Record;

use crate::row_id::RowId;

/// [`sqlx::Postgres`] or [`sqlx::Sqlite`].
pub trait Database: Dialect + Queries {
    /// The SQL that creates the store's tables. [`migrate`](crate::migrate) runs it, or you can copy it to your own
    /// migrations.
    const MIGRATION: &'static str;
}

/// The lock of a database that has only one.
pub const WHOLE_DATABASE: i64 = 0;

/// While it lives, the database turns each commit on one connection into a rollback.
pub type CommitVeto = Arc<()>;

pub trait Dialect: sqlx::Database {
    /// Opens a transaction beside which no other migrates.
    const BEGIN_MIGRATION: &'static str;
    /// Opens a transaction that has no handler, at a level at which it conflicts with none that has.
    const BEGIN_OWN: &'static str;
    /// Takes the id. Gives `arguments` and `answer`.
    const FIND: &'static str;
    /// Gives the store's format and id, and a name for `rpc_once` that holds whatever search path a handler sets.
    /// It fails if a table or a procedure is missing.
    const DESCRIBE: &'static str;
    /// The code with which [`begin_sql`](Self::begin_sql) fails if the key has a record. `None` if it does not look.
    const ANSWERED: Option<&'static str>;
    /// Fails if the transaction has been undone, in a database that would go on without it.
    const CHECK_OPEN: Option<&'static str>;
    /// The codes of a transaction that lost to another.
    const CONFLICTS: &'static [&'static str];
    /// Whether all transactions take the same lock, and the database ends none that is stuck.
    const ONE_WRITER: bool;

    /// Opens a transaction, waits for the key's lock, and sets the savepoint `rpc_once`.
    fn begin_sql(id: RowId, idle_limit: Duration) -> String;

    /// Takes the columns in their order, with seconds from now as the last. It changes no row that has yet to expire.
    fn insert_sql(table: &str) -> String;

    fn delete_expired_sql(most_rows: u32) -> String;

    fn lock(id: RowId) -> i64 {
        if Self::ONE_WRITER { WHOLE_DATABASE } else { i128::from_le_bytes(id.hash()) as i64 }
    }

    /// Stops a handler from committing anything by itself, in a database that can.
    fn veto_commits(
        _on: &mut Self::Connection,
    ) -> impl Future<Output = sqlx::Result<Option<CommitVeto>>> + Send {
        async { Ok(None) }
    }

    /// Does what a call and a cleaning do, and undoes it, in a database that has grants. Gives false if it could not read
    /// and delete the row that it wrote.
    fn rehearse(
        _pool: &sqlx::Pool<Self>,
        _insert: Arc<str>,
    ) -> impl Future<Output = sqlx::Result<bool>> + Send {
        async { Ok(true) }
    }

    /// Whether an error with this code may not happen again.
    fn is_passing(code: &str) -> bool;
}

/// The calls into sqlx. Those that read or insert prepare a statement, so make them in a transaction: outside one, a pooler
/// such as PgBouncer may run it on another connection than the one that prepared it.
///
/// They read the same for each database, but generic code would put sqlx's many bounds in every public signature, so
/// [`queries!`] writes them.
pub trait Queries: sqlx::Database {
    fn run(on: &mut Self::Connection, sql: &'static str) -> impl Future<Output = sqlx::Result<()>> + Send;

    fn describe(
        on: &mut Self::Connection,
    ) -> impl Future<Output = sqlx::Result<(i32, String, String)>> + Send;

    fn find(
        on: &mut Self::Connection,
        id: RowId,
    ) -> impl Future<Output = sqlx::Result<Option<Record>>> + Send;

    /// Gives false if the key has a record.
    fn insert(
        on: &mut Self::Connection,
        sql: Arc<str>,
        id: RowId,
        record: &Record,
        retention: Duration,
    ) -> impl Future<Output = sqlx::Result<bool>> + Send;

    fn delete_expired(on: &mut Self::Connection, most: u32)
    -> impl Future<Output = sqlx::Result<u64>> + Send;
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
macro_rules! queries {
    ($database:ty) => {
        const _: () = {
            use rpc_core::once::Record;
            use $crate::database::Queries;
            use $crate::row_id::RowId;

            impl Queries for $database {
                async fn run(on: &mut Self::Connection, sql: &'static str) -> sqlx::Result<()> {
                    sqlx::Executor::execute(on, sql).await.map(drop)
                }

                async fn describe(on: &mut Self::Connection) -> sqlx::Result<(i32, String, String)> {
                    sqlx::query_as(Self::DESCRIBE).fetch_one(on).await
                }

                async fn find(on: &mut Self::Connection, id: RowId) -> sqlx::Result<Option<Record>> {
                    let row: Option<(Vec<u8>, Vec<u8>)> =
                        sqlx::query_as(Self::FIND).bind(id.bytes()).fetch_optional(on).await?;
                    Ok(row.map(|row| Record { arguments: row.0.into(), answer: row.1.into() }))
                }

                async fn insert(
                    on: &mut Self::Connection,
                    sql: std::sync::Arc<str>,
                    id: RowId,
                    record: &Record,
                    retention: Duration,
                ) -> sqlx::Result<bool> {
                    let mut values = <Self as sqlx::Database>::Arguments::default();
                    // A buffer that grew would copy the record again.
                    sqlx::Arguments::reserve(
                        &mut values,
                        4,
                        64 + record.arguments.len() + record.answer.len(),
                    );
                    let insert = sqlx::query_with(sqlx::AssertSqlSafe(sql), values).bind(id.bytes());
                    let insert = insert.bind(&record.arguments[..]).bind(&record.answer[..]);
                    match insert.bind(retention.as_secs_f64()).execute(on).await {
                        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
                        inserted => Ok(inserted?.rows_affected() == 1),
                    }
                }

                async fn delete_expired(on: &mut Self::Connection, most: u32) -> sqlx::Result<u64> {
                    let delete = sqlx::raw_sql(sqlx::AssertSqlSafe(Self::delete_expired_sql(most)));
                    Ok(delete.execute(on).await?.rows_affected())
                }
            }
        };
    };
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use queries;
