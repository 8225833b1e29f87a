//! A fresh database of either kind, with the store's tables and one for the handlers' effects.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rpc_amqp::Dedup;
use rpc_core::{Proxy, Result, ResultExt, Server};
use rpc_sql::{SqlStore, SqlStoreBuilder};
use sqlx::{PgPool, SqlitePool};
use tempfile::TempDir;
use test_support::Postgres;

use crate::desk::{Clerk, DeskServer, LONG};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Postgres,
    Sqlite,
}

pub const KINDS: [Kind; 2] = [Kind::Postgres, Kind::Sqlite];

/// On Postgres, the first two transactions that call `write_or_lose` lose a conflict in it, and the third at its commit. Each
/// writes its number, from a sequence, which is not undone.
pub const THREE_CONFLICTS: &str = "
    CREATE SEQUENCE runs;
    CREATE FUNCTION write_or_lose() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO effects VALUES (nextval('runs'));
        IF currval('runs') < 3 THEN RAISE USING ERRCODE = (ARRAY['40P01', '40001'])[currval('runs')]; END IF; END $$;
    CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF currval('runs') = 3 THEN RAISE USING ERRCODE = '40001'; END IF; RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER late AFTER INSERT ON effects INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit()";

pub struct Database {
    pub clerk: Clerk,
    pub pool: Pool,
    pub retention: Duration,
    pub idle_limit: Duration,
}

pub enum Pool {
    Postgres { pool: PgPool, name: String, server: Arc<Postgres> },
    Sqlite { pool: SqlitePool, _folder: TempDir },
}

/// Evaluates an expression with the pool, whichever type that has.
macro_rules! with_pool {
    ($database:expr, $pool:ident => $work:expr) => {
        match &$database.pool {
            $crate::database::Pool::Postgres { pool: $pool, .. } => $work,
            $crate::database::Pool::Sqlite { pool: $pool, .. } => $work,
        }
    };
}

pub(crate) use with_pool;

impl Kind {
    /// Runs a statement in the transaction of the current call.
    pub async fn in_transaction(self, sql: &'static str) -> Result<()> {
        match self {
            Self::Postgres => {
                let mut tx = rpc_sql::transaction::<sqlx::Postgres>()?;
                sqlx::query(sql).execute(&mut *tx).await.map(drop).internal()
            }
            Self::Sqlite => {
                let mut tx = rpc_sql::transaction::<sqlx::Sqlite>()?;
                sqlx::query(sql).execute(&mut *tx).await.map(drop).internal()
            }
        }
    }
}

impl Database {
    pub async fn empty(kind: Kind) -> Self {
        if kind == Kind::Postgres {
            return Self::on_postgres(Postgres::shared().await).await;
        }
        let folder = tempfile::tempdir().unwrap();
        let file = sqlx::sqlite::SqliteConnectOptions::new().filename(folder.path().join("test.db"));
        let pool = SqlitePool::connect_with(file.create_if_missing(true).busy_timeout(LONG)).await.unwrap();
        Self::of(kind, Pool::Sqlite { pool, _folder: folder })
    }

    pub async fn on_postgres(server: Arc<Postgres>) -> Self {
        let name = server.new_database().await;
        let pool = PgPool::connect(&Postgres::url(server.address(), &name)).await.unwrap();
        Self::of(Kind::Postgres, Pool::Postgres { pool, name, server })
    }

    pub async fn new(kind: Kind) -> Self {
        Self::empty(kind).await.migrated().await
    }

    pub async fn migrated(self) -> Self {
        with_pool!(self, pool => rpc_sql::migrate(pool).await.unwrap());
        self.run("CREATE TABLE effects (effect int)").await;
        self
    }

    pub async fn run(&self, sql: &'static str) {
        with_pool!(self, pool => drop(sqlx::raw_sql(sql).execute(pool).await.unwrap()));
    }

    pub async fn count(&self, sql: &'static str) -> i64 {
        with_pool!(self, pool => sqlx::query_scalar(sql).fetch_one(pool).await.unwrap())
    }

    /// How many writes of handlers are committed, and how many answers.
    pub async fn effects_and_answers(&self) -> (i64, i64) {
        (self.count("SELECT count(*) FROM effects").await, self.count("SELECT count(*) FROM rpc_once").await)
    }

    /// Each has a store of its own, as another process would.
    pub async fn server(&self) -> DeskServer {
        self.keep_answers_of(self.clerk.server()).await
    }

    pub async fn keep_answers_of<P: Proxy>(&self, server: Server<P>) -> Server<P> {
        with_pool!(self, pool => server.once_store(self.settings(pool).open().await.unwrap()))
    }

    pub async fn dedup(&self) -> Dedup {
        with_pool!(self, pool => Dedup::store(self.settings(pool).open().await.unwrap()))
    }

    pub fn postgres_address(&self) -> SocketAddr {
        let Pool::Postgres { server, .. } = &self.pool else { panic!("it is not on Postgres") };
        server.address()
    }

    /// A server that reaches Postgres through a relay.
    pub async fn server_via(&self, relay: SocketAddr) -> DeskServer {
        let Pool::Postgres { name, .. } = &self.pool else { panic!("it is not on Postgres") };
        let pool = PgPool::connect(&Postgres::url(relay, name)).await.unwrap();
        self.clerk.server().once_store(self.settings(&pool).open().await.unwrap())
    }

    fn of(kind: Kind, pool: Pool) -> Self {
        Self { clerk: Clerk::writing_to(kind), pool, retention: 10 * LONG, idle_limit: 10 * LONG }
    }

    fn settings<DB: rpc_sql::Database>(&self, pool: &sqlx::Pool<DB>) -> SqlStoreBuilder<DB> {
        SqlStore::builder(pool).retention(self.retention).idle_limit(self.idle_limit)
    }
}
