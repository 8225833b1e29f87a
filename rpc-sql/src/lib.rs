//! A store for `#[rpc(once)]` methods and for events, in your own Postgres or SQLite database.
//!
//! The handler works in the call's transaction, and its answer is committed in that transaction. So either both exist
//! or neither does, whatever crashes, and any provider can answer a repeat.
//!
//! ```
//! # #[cfg(feature = "sqlite")] mod example {
//! use rpc_core::{CallExt, CallOptions, Result, ResultExt, async_trait, rpc_service, testing};
//! use rpc_sql::SqlStore;
//! use sqlx::{Sqlite, SqlitePool};
//!
//! #[rpc_service(version = "1.0")]
//! pub trait Tickets {
//!     #[rpc(once)]
//!     async fn sell(&self, buyer: String) -> Result<i64>;
//! }
//!
//! struct Office;
//!
//! #[async_trait]
//! impl Tickets for Office {
//!     async fn sell(&self, buyer: String) -> Result<i64> {
//!         let mut tx = rpc_sql::transaction::<Sqlite>()?;
//!         let sale = sqlx::query_scalar("INSERT INTO tickets VALUES ($1) RETURNING rowid").bind(buyer);
//!         sale.fetch_one(&mut *tx).await.internal()
//!     }
//! }
//!
//! # #[tokio::main] pub
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let pool = SqlitePool::connect("sqlite::memory:").await?;
//!     sqlx::query("CREATE TABLE tickets (buyer TEXT)").execute(&pool).await?;
//!     rpc_sql::migrate(&pool).await?;
//!     let tickets = testing::proxy(TicketsServer::new(Office).once_store(SqlStore::open(&pool).await?));
//!
//!     let key = CallOptions::new().idempotency_key("order-17");
//!     let first = tickets.sell("Ada".into()).with_options(key.clone()).await?;
//!     assert_eq!(tickets.sell("Ada".into()).with_options(key).await?, first);
//!     Ok(())
//! }
//! # }
//! # fn main() { #[cfg(feature = "sqlite")] example::main().unwrap() }
//! ```
//!
//! The features `postgres` and `sqlite` are off by default.

mod claim;
mod database;
mod errors;
mod outage;
#[cfg(feature = "postgres")]
mod postgres;
mod row_id;
mod schema;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod transaction;
mod turns;

pub use database::Database;
pub use schema::migrate;
pub use store::{SqlStore, SqlStoreBuilder};
pub use transaction::{Transaction, transaction};
