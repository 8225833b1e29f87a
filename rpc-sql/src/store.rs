//! The store: its settings, claiming a key, and deleting the expired ones.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rpc_core::once::{Entry, Key, Record, Store};
use rpc_core::{Printable, Result, async_trait};
use sqlx::{AssertSqlSafe, Pool};
use tokio_util::task::AbortOnDropHandle;

use crate::claim::SqlClaim;
use crate::database::{Database, WHOLE_DATABASE};
use crate::errors::{HIDDEN_ROW, config, is_conflict, unavailable};
use crate::outage::Outage;
use crate::row_id::RowId;
use crate::schema::{self, Schema};
use crate::transaction::Open;
use crate::turns::Turns;

const DEFAULT_RETENTION: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
const SHORTEST_DEFAULT_IDLE_LIMIT: Duration = Duration::from_secs(10);
const IDLE_LIMIT_WITHOUT_DEADLINE: Duration = Duration::from_secs(60);

/// How often a claim may be told of a record that it then can't find.
const MOST_MISSES: u32 = 5;

const CLEANING_PERIOD: Duration = Duration::from_secs(60);
const ROWS_PER_DELETE: u32 = 1000;

/// Keeps answers in the table `rpc_once`. Give it to [`Server::once_store`](rpc_core::Server::once_store), or to an
/// event queue. Clones are cheap, and expired rows are deleted until the last is dropped.
pub struct SqlStore<DB: Database>(Arc<Inner<DB>>);

/// The settings of a [`SqlStore`].
#[derive(Debug)]
#[must_use]
pub struct SqlStoreBuilder<DB: Database> {
    pool: Pool<DB>,
    retention: Duration,
    idle_limit: Option<Duration>,
}

struct Inner<DB: Database> {
    schema: Schema,
    settings: SqlStoreBuilder<DB>,
    turns: Arc<Turns>,
    outage: Outage,
    _cleaning: AbortOnDropHandle<()>,
}

impl<DB: Database> SqlStore<DB> {
    /// Opens the store with the default settings. Its tables must exist: see [`migrate`](crate::migrate).
    pub async fn open(pool: &Pool<DB>) -> Result<Self> {
        Self::builder(pool).open().await
    }

    /// Starts with the default settings.
    pub fn builder(pool: &Pool<DB>) -> SqlStoreBuilder<DB> {
        SqlStoreBuilder { pool: pool.clone(), retention: DEFAULT_RETENTION, idle_limit: None }
    }
}

impl<DB: Database> SqlStoreBuilder<DB> {
    /// How long a key lasts; 24 hours by default. It always outlasts the deadline of the call that made it.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// How long a transaction may go without a statement before Postgres undoes it, which frees the key and the rows
    /// that a frozen provider holds. On SQLite it limits the whole handler.
    ///
    /// By default it is the time that the call has left, and at least 10 s; or 60 s if there is no deadline.
    pub fn idle_limit(self, idle_limit: Duration) -> Self {
        Self { idle_limit: Some(idle_limit), ..self }
    }

    /// Checks the settings and the tables, and on Postgres that the pool may write to them.
    pub async fn open(self) -> Result<SqlStore<DB>> {
        if self.retention.is_zero() || self.retention > LONGEST_RETENTION {
            return Err(config("`retention` must be above zero, and at most 100 years"));
        }
        if self.idle_limit.is_some_and(|limit| limit.is_zero()) {
            return Err(config("`idle_limit` must be above zero"));
        }
        let schema = schema::check(&self.pool).await?;
        let turns = Arc::<Turns>::default();
        let period = self.retention.clamp(Duration::from_secs(1), CLEANING_PERIOD);
        let _cleaning = AbortOnDropHandle::new(tokio::spawn(clean(self.pool.clone(), turns.clone(), period)));
        Ok(SqlStore(Arc::new(Inner { schema, settings: self, turns, outage: Outage::default(), _cleaning })))
    }
}

#[async_trait]
impl<DB: Database> Store for SqlStore<DB> {
    fn id(&self) -> &str {
        &self.0.schema.store_id
    }

    async fn claim(&self, key: &Key) -> Result<Entry> {
        let Inner { schema, settings, turns, outage, .. } = &*self.0;
        let id = RowId::of(key.caller.as_deref().unwrap_or_default(), &key.target, &key.name);
        let idle_limit = settings.idle_limit.unwrap_or_else(|| {
            key.time_left.map_or(IDLE_LIMIT_WITHOUT_DEADLINE, |left| left.max(SHORTEST_DEFAULT_IDLE_LIMIT))
        });

        let turn = turns.wait(DB::lock(id)).await;
        let begun = loop {
            tokio::select! {
                biased;
                begun = begin(&settings.pool, id, idle_limit) => break begun,
                () = outage.ended(&settings.pool), if !DB::ONE_WRITER => {}
            }
        };
        let mut transaction = match begun.map_err(unavailable)? {
            Begun::Open(open) => open,
            Begun::Answered(record) => return Ok(Entry::Answered(record)),
        };
        let veto = DB::veto_commits(&mut transaction).await.map_err(unavailable)?;
        Ok(Entry::Claimed(Box::new(SqlClaim {
            id,
            insert: schema.insert.clone(),
            holder: Arc::new(Mutex::new(Some(Open { veto, transaction }))),
            retention: settings.retention.max(key.time_left.unwrap_or_default()).min(LONGEST_RETENTION),
            idle_limit,
            time_left: key.time_left.unwrap_or(idle_limit),
            _turn: turn,
        })))
    }
}

enum Begun<DB: Database> {
    Open(sqlx::Transaction<'static, DB>),
    Answered(Record),
}

async fn begin<DB: Database>(pool: &Pool<DB>, id: RowId, idle_limit: Duration) -> sqlx::Result<Begun<DB>> {
    let mut misses = 0;
    while misses < MOST_MISSES {
        // Only numbers go into this text.
        match pool.begin_with(AssertSqlSafe(DB::begin_sql(id, idle_limit))).await {
            Ok(open) if DB::ANSWERED.is_some() => return Ok(Begun::Open(open)),
            Ok(mut open) => {
                return Ok(DB::find(&mut open, id).await?.map_or(Begun::Open(open), Begun::Answered));
            }
            Err(sqlx::Error::Database(error))
                if error.code().is_some_and(|code| Some(&*code) == DB::ANSWERED) =>
            {
                // Without a record the key is free after all, as when it has just expired.
                if let Some(record) = DB::find(&mut *pool.begin_with(DB::BEGIN_OWN).await?, id).await? {
                    return Ok(Begun::Answered(record));
                }
                misses += 1;
            }
            // Under snapshot isolation, another transaction has just deleted or replaced the key's expired row.
            Err(error) if is_conflict::<DB>(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Err(sqlx::Error::Configuration(HIDDEN_ROW.into()))
}

/// Deletes in small steps, so that no call waits long behind it.
async fn clean<DB: Database>(pool: Pool<DB>, turns: Arc<Turns>, period: Duration) {
    while !pool.is_closed() {
        let turn = turns.wait(WHOLE_DATABASE).await;
        let deleted = async { DB::delete_expired(&mut *pool.acquire().await?, ROWS_PER_DELETE).await }.await;
        drop(turn);
        match deleted {
            Ok(rows) if rows == u64::from(ROWS_PER_DELETE) => continue,
            Ok(_) | Err(sqlx::Error::PoolClosed) => {}
            Err(error) => tracing::warn!("cannot delete expired keys from rpc_once: {}", Printable(error)),
        }
        tokio::time::sleep(period).await;
    }
}

impl<DB: Database> Clone for SqlStore<DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: Database> fmt::Debug for SqlStore<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore")
            .field("database", &DB::NAME)
            .field("id", &self.0.schema.store_id)
            .finish_non_exhaustive()
    }
}
