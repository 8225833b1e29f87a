//! Creates the store's tables, and checks them before a store uses them.

use std::sync::Arc;

use rpc_core::{Printable, Result};
use sqlx::Pool;

use crate::database::Database;
use crate::errors::{config, is_lasting};

/// The layout of the tables that this build reads and writes, and what their procedures do: [`migrate`] replaces neither.
const FORMAT: i32 = 1;

/// What a store learns from its tables.
pub struct Schema {
    pub store_id: String,
    /// The statement that stores an answer.
    pub insert: Arc<str>,
}

/// Creates the store's tables unless they exist, by running [`Database::MIGRATION`]. Many providers may do so at once.
pub async fn migrate<DB: Database>(pool: &Pool<DB>) -> Result<()> {
    let mut why = String::new();
    let migration = async {
        let mut open = pool.begin_with(DB::BEGIN_MIGRATION).await?;
        // Creating an index waits for every open call, even if the index exists.
        DB::run(&mut open, "SAVEPOINT rpc_once").await?;
        if let Err(error) = DB::describe(&mut open).await {
            if !may_be_missing::<DB>(&error) {
                return Err(error);
            }
            why = format!(". That was tried because {}", cause(&error));
            DB::run(&mut open, "ROLLBACK TO SAVEPOINT rpc_once").await?;
            DB::run(&mut open, DB::MIGRATION).await?;
        }
        open.commit().await
    };
    migration
        .await
        .map_err(|error| config(format!("cannot create the tables of rpc-sql: {}{why}", cause(&error))))
}

/// A missing grant or a read-only server fails here, and not in each call after its handler has run.
pub async fn check<DB: Database>(pool: &Pool<DB>) -> Result<Schema> {
    let unreachable = |error| config(format!("cannot reach the database: {}", cause(&error)));
    let described = DB::describe(&mut *pool.begin().await.map_err(unreachable)?).await;
    let (format, store_id, table) = described.map_err(|error| {
        let hint = ". If it is missing, and not just hidden from this role, `rpc_sql::migrate` creates it";
        let hint = if may_be_missing::<DB>(&error) { hint } else { "" };
        config(format!("cannot use the schema of rpc-sql: {}{hint}", cause(&error)))
    })?;
    if format != FORMAT {
        return Err(config(format!("the table rpc_once has format {format}, and this build knows {FORMAT}")));
    }

    let insert: Arc<str> = DB::insert_sql(&table).into();
    let refused = |cause: &str| Err(config(format!("cannot keep answers in the table rpc_once: {cause}")));
    match DB::rehearse(pool, insert.clone()).await {
        Ok(true) => {}
        Ok(false) => {
            return refused("row-level security must let this role select, update and delete every row");
        }
        Err(error) if is_lasting::<DB>(&error) => return refused(&cause(&error)),
        Err(error) => {
            tracing::warn!(
                "the store opens without having tried a write to rpc_once: {}",
                Printable(cause(&error))
            );
        }
    }
    Ok(Schema { store_id, insert })
}

/// A timeout or a lost connection says nothing about the tables.
fn may_be_missing<DB: Database>(error: &sqlx::Error) -> bool {
    is_lasting::<DB>(error) || matches!(error, sqlx::Error::RowNotFound)
}

/// sqlx adds a line of the server's own source to its message, which reads like a line of the migration.
fn cause(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().into(),
        sqlx::Error::RowNotFound => "rpc_once_store has no row that this role can see".into(),
        error => error.to_string(),
    }
}
