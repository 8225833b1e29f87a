//! The store's tables: their migration, their format, and their expiry.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use rpc_core::{CallExt, ErrorKind, Outcome};
use rpc_sql::{Database as _, SqlStore};
use sqlx::postgres::{PgConnectOptions, PgPool, PgPoolOptions};
use test_support::{Postgres, eventually};

use crate::database::{Database, KINDS, Kind, Pool, with_pool};
use crate::desk::{Desk, Script, key};
use crate::patient;

async fn cannot_open(database: &Database) -> String {
    with_pool!(database, pool => SqlStore::open(pool).await.unwrap_err().to_string())
}

#[tokio::test]
async fn the_tables_come_from_a_migration_that_can_run_again_and_have_a_format() {
    for kind in KINDS {
        let database = Database::empty(kind).await;
        assert!(cannot_open(&database).await.contains("`rpc_sql::migrate` creates it"));
        with_pool!(database, pool => try_join_all((0..4).map(|_| rpc_sql::migrate(pool))).await.unwrap());
        let opened =
            async || with_pool!(database, pool => format!("{:?}", SqlStore::open(pool).await.unwrap()));
        let before = opened().await;
        database
            .run(if kind == Kind::Sqlite { sqlx::Sqlite::MIGRATION } else { sqlx::Postgres::MIGRATION })
            .await;
        assert_eq!(opened().await, before, "the store keeps its id");

        if kind == Kind::Postgres {
            database.run("DROP PROCEDURE rpc_once_claim").await;
            assert!(cannot_open(&database).await.contains("rpc_once_claim"));
            with_pool!(database, pool => rpc_sql::migrate(pool).await.unwrap());
            assert_eq!(opened().await, before);
        }

        database.run("UPDATE rpc_once_store SET format = 2").await;
        assert!(cannot_open(&database).await.contains("has format 2, and this build knows 1"));
        let forgetful = with_pool!(database, pool => SqlStore::builder(pool).retention(Duration::ZERO).open().await.map(drop));
        assert!(forgetful.unwrap_err().message().contains("`retention`"));
    }
}

#[tokio::test]
async fn a_store_opens_only_if_it_can_keep_answers() {
    // Roles belong to the whole server.
    let database = Database::on_postgres(Postgres::start().await.into()).await.migrated().await;
    let Pool::Postgres { pool, .. } = &database.pool else { unreachable!() };
    let open = async |options: PgConnectOptions| {
        SqlStore::open(&PgPoolOptions::new().max_connections(1).connect_lazy_with(options)).await
    };
    let (owner, grants) = (
        (*pool.connect_options()).clone(),
        "GRANT SELECT ON rpc_once_store TO clerk;
        GRANT SELECT, INSERT, UPDATE, DELETE ON rpc_once TO clerk;
        GRANT EXECUTE ON PROCEDURE rpc_once_claim TO clerk",
    );
    database.run("CREATE ROLE clerk LOGIN; REVOKE EXECUTE ON PROCEDURE rpc_once_claim FROM PUBLIC").await;
    for revoke in [
        "REVOKE SELECT ON rpc_once_store FROM clerk",
        "REVOKE SELECT ON rpc_once FROM clerk",
        "REVOKE INSERT ON rpc_once FROM clerk",
        "REVOKE UPDATE ON rpc_once FROM clerk",
        "REVOKE DELETE ON rpc_once FROM clerk",
        "REVOKE EXECUTE ON PROCEDURE rpc_once_claim FROM clerk",
    ] {
        database.run(grants).await;
        open(owner.clone().username("clerk")).await.unwrap();
        database.run(revoke).await;
        let error = open(owner.clone().username("clerk")).await.expect_err(revoke);
        assert!(error.message().contains("permission denied"), "{revoke}: {error}");
    }

    database.run(grants).await;
    database.run("ALTER TABLE rpc_once ENABLE ROW LEVEL SECURITY").await;
    for policy in [
        "CREATE POLICY inserts ON rpc_once FOR INSERT WITH CHECK (true)",
        "CREATE POLICY selects ON rpc_once FOR SELECT USING (true)",
        "CREATE POLICY deletes ON rpc_once FOR DELETE USING (true)",
        "CREATE POLICY updates ON rpc_once FOR UPDATE USING (true)",
    ] {
        let error = open(owner.clone().username("clerk")).await.expect_err(policy);
        assert!(error.message().contains("row-level security"), "{policy}: {error}");
        database.run(policy).await;
    }
    let store = open(owner.clone().username("clerk")).await.unwrap();

    let indexing = pool.begin_with("BEGIN; LOCK rpc_once IN SHARE MODE").await.unwrap();
    open(owner.clone()).await.unwrap();
    drop(indexing);

    database.run("REVOKE SELECT ON rpc_once_store FROM clerk").await;
    let error =
        rpc_sql::migrate(&PgPool::connect_lazy_with(owner.clone().username("clerk"))).await.unwrap_err();
    assert!(error.message().ends_with("because permission denied for table rpc_once_store"), "{error}");

    let error = open(owner.clone().options([("default_transaction_read_only", "on")])).await.unwrap_err();
    assert!(error.message().contains("read-only"), "{error}");
    assert_eq!(database.effects_and_answers().await, (0, 0));

    // A policy that changes after the start can hide an answer. The call then stays in doubt, and commits nothing.
    database.run("GRANT INSERT ON effects TO clerk; DROP POLICY selects ON rpc_once").await;
    let desk = patient::proxy(database.clerk.server().once_store(store));
    let call = async || desk.act(Script::Succeed).with_options(key("k").retries(0)).await;
    call().await.unwrap();
    assert_eq!(call().await.unwrap_err().outcome(), Outcome::Unknown);
    assert_eq!((database.clerk.runs(), database.effects_and_answers().await), (2, (1, 1)));

    // Above read committed the claim meets the row, so the handler does not run.
    database.run(grants).await;
    database.run("CREATE POLICY empty ON rpc_once FOR SELECT USING (answer = '')").await;
    let serializable = owner.username("clerk").options([("default_transaction_isolation", "serializable")]);
    let desk = patient::proxy(database.clerk.server().once_store(open(serializable).await.unwrap()));
    let error = desk.act(Script::Succeed).with_options(key("k").retries(0)).await.unwrap_err();
    assert_eq!((error.kind(), error.in_doubt(), database.clerk.runs()), (ErrorKind::Unavailable, true, 2));
}

#[tokio::test]
async fn a_migration_makes_no_second_store_in_an_earlier_schema() {
    let database = Database::new(Kind::Postgres).await;
    let Pool::Postgres { pool, .. } = &database.pool else { unreachable!() };
    let stores = async || database.count("SELECT count(*) FROM pg_class WHERE relname = 'rpc_once'").await;
    // The default path starts with the role's own schema.
    database.run("CREATE SCHEMA postgres; DROP PROCEDURE rpc_once_claim").await;
    rpc_sql::migrate(pool).await.unwrap();
    SqlStore::open(pool).await.unwrap();
    assert_eq!(stores().await, 1);

    let impatient =
        PgPool::connect_lazy_with((*pool.connect_options()).clone().options([("lock_timeout", "10")]));
    let _locked = pool.begin_with("BEGIN; LOCK rpc_once_store").await.unwrap();
    for error in [rpc_sql::migrate(&impatient).await, SqlStore::open(&impatient).await.map(drop)] {
        assert!(error.as_ref().unwrap_err().message().ends_with("lock timeout"), "{error:?}");
    }
    assert_eq!(stores().await, 1);
}

#[tokio::test]
async fn providers_migrate_at_once_under_snapshot_isolation() {
    let database = Database::empty(Kind::Postgres).await;
    let Pool::Postgres { pool, .. } = &database.pool else { unreachable!() };
    let options =
        (*pool.connect_options()).clone().options([("default_transaction_isolation", "serializable")]);
    let pool = PgPoolOptions::new().min_connections(4).connect_with(options).await.unwrap();
    try_join_all((0..4).map(|_| rpc_sql::migrate(&pool))).await.unwrap();
    assert_eq!(database.count("SELECT count(*) FROM rpc_once_store").await, 1);
}

#[tokio::test]
async fn all_calls_share_their_entries_in_pg_stat_statements() {
    let mut server = Postgres::start().await;
    let url = Postgres::url(server.address(), "postgres");
    let preload = "ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements";
    sqlx::raw_sql(preload).execute(&PgPool::connect(&url).await.unwrap()).await.unwrap();
    server.crash();
    server.resume().await;
    let database = Database::on_postgres(server.into()).await.migrated().await;
    database.run("CREATE EXTENSION pg_stat_statements").await;

    let desk = patient::proxy(database.server().await);
    for _ in 0..20 {
        desk.act(Script::Succeed).await.unwrap();
    }
    for part in ["rpc_once_claim", "SAVEPOINT", "INSERT INTO public.rpc_once"] {
        let Pool::Postgres { pool, .. } = &database.pool else { unreachable!() };
        let entries = "SELECT count(*) FROM pg_stat_statements WHERE strpos(query, $1) > 0 AND calls >= 20";
        let entries: i64 = sqlx::query_scalar(entries).bind(part).fetch_one(pool).await.unwrap();
        assert_eq!(entries, 1, "{part}");
    }
}

#[tokio::test]
async fn a_key_lasts_a_day_and_at_least_as_long_as_its_call() {
    for (kind, hours_left) in [
        (
            Kind::Postgres,
            "SELECT sum(round(extract(epoch FROM expires_at - now()) / 3600))::bigint FROM rpc_once",
        ),
        (
            Kind::Sqlite,
            "SELECT CAST(sum(round((expires_at - julianday('now')) * 24)) AS INTEGER) FROM rpc_once",
        ),
    ] {
        let database = Database::new(kind).await;
        let server = database.clerk.server();
        let desk = patient::proxy(
            with_pool!(database, pool => server.once_store(SqlStore::open(pool).await.unwrap())),
        );
        desk.act(Script::Succeed).with_options(key("k")).await.unwrap();
        assert_eq!(database.count(hours_left).await, 24);
        desk.act(Script::Succeed)
            .with_options(key("slow").timeout(Duration::from_secs(100 * 3600)))
            .await
            .unwrap();
        assert_eq!(database.count(hours_left).await, 124);
    }
}

#[tokio::test]
async fn an_expired_key_is_free_and_its_row_is_deleted() {
    for (kind, expire) in [
        (
            Kind::Postgres,
            "UPDATE rpc_once SET expires_at = 'epoch' WHERE id = rpc_once_find('', 'Desk/act', 'old')",
        ),
        (Kind::Sqlite, "UPDATE rpc_once SET expires_at = 0 WHERE rowid > 1"),
    ] {
        let mut database = Database::new(kind).await;
        let desk = patient::proxy(database.server().await);
        for (name, run) in [("new", 1), ("old", 2), ("old", 3), ("new", 1)] {
            assert_eq!(desk.act(Script::Succeed).with_options(key(name)).await.unwrap(), run);
            database.run(expire).await;
        }
        database.retention = Duration::from_secs(1);
        let _cleaning = database.server().await;
        eventually("the row to be deleted", async || database.effects_and_answers().await == (3, 1)).await;
    }
}

#[tokio::test]
async fn rows_whose_keys_are_version_7_uuids_are_in_the_order_of_their_times() {
    for kind in KINDS {
        let database = Database::new(kind).await;
        let desk = patient::proxy(database.server().await);
        // One time in two spellings, which are two keys, between an earlier time and a later one.
        let keys = [
            "ffffffff-0000-7000-8000-000000000000",
            "01900000-0001-7000-8000-00000000000a",
            "0190000000017000800000000000000A",
            "01900000-0000-7fff-bfff-ffffffffffff",
        ];
        for (run, name) in (1..).zip(keys).chain((1..).zip(keys)) {
            assert_eq!(desk.act(Script::Succeed).with_options(key(name)).await.unwrap(), run);
        }
        desk.act(Script::Succeed).await.unwrap();
        let sorted: Vec<Vec<u8>> = with_pool!(database, pool => {
            sqlx::query_scalar("SELECT id FROM rpc_once ORDER BY id").fetch_all(pool).await.unwrap()
        });
        let time = |id: &Vec<u8>| id[..6].iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let call_time = &database.clerk.keys.lock()[4][..12];
        assert_eq!(
            sorted.iter().map(time).collect::<Vec<_>>(),
            ["019000000000", "019000000001", "019000000001", call_time, "ffffffff0000"]
        );
    }
}

#[tokio::test]
async fn an_operator_finds_the_row_of_any_key() {
    let database = Database::empty(Kind::Postgres).await;
    database.run("CREATE SCHEMA postgres").await;
    let database = database.migrated().await;
    let Pool::Postgres { pool, .. } = &database.pool else { unreachable!() };
    let find = async |caller: &str, target: &str, key: &str| -> Option<Vec<u8>> {
        // Another role's path does not lead to the store's schema.
        let begin =
            "BEGIN; GRANT USAGE ON SCHEMA postgres TO pg_monitor; GRANT SELECT ON rpc_once TO pg_monitor;
            SET LOCAL ROLE pg_monitor";
        let mut elsewhere = pool.begin_with(begin).await.unwrap();
        let find = sqlx::query_scalar("SELECT postgres.rpc_once_find($1, $2, $3)");
        find.bind(caller).bind(target).bind(key).fetch_one(&mut *elsewhere).await.unwrap()
    };
    let desk = patient::proxy(database.server().await);
    let (mut found, long) = (HashSet::new(), "q".repeat(255));
    for name in [
        "order-17",
        "注文 'é' \\x00",
        &long,
        "01900000-0001-7000-8000-00000000000a",
        "0190000000017000800000000000000A",
        "{01900000-0001-7000-8000-00000000000a}",
        "urn:uuid:01900000-0001-7000-8000-00000000000a",
        "01900000-0001-4000-8000-00000000000a",
        "order-01900000-0001-7000-8000-00000000000a",
    ] {
        assert_eq!(find("", "Desk/act", name).await, None);
        desk.act(Script::Succeed).with_options(key(name)).await.unwrap();
        assert!(found.insert(find("", "Desk/act", name).await.expect(name)));
        assert_eq!((find("shop", "Desk/act", name).await, find("", "Desk/note", name).await), (None, None));
    }

    desk.act(Script::Succeed).await.unwrap();
    let call_id = database.clerk.keys.lock().pop().unwrap();
    assert!(found.insert(find("", "Desk/act", &call_id).await.unwrap()));

    let store = SqlStore::open(pool).await.unwrap();
    rpc_core::once::handle_message(&store, &long, Some("sale-1"), async { Ok::<_, ()>(()) }).await.unwrap();
    assert!(found.insert(find("", &format!("queue {long}"), "sale-1").await.unwrap()));
}

/// These bytes are what format 1 stores. Every later build has to answer with them.
#[tokio::test]
async fn a_row_of_format_1_is_read_and_one_of_a_later_format_is_not_run_again() {
    let database = Database::new(Kind::Sqlite).await;
    let desk = patient::proxy(database.server().await);
    let row = "INSERT INTO rpc_once VALUES (x'292c57254e79fb97e7e5133ab075c1d4',
        x'010081a6736372697074a753756363656564', x'01000000002a', 9e9)";
    database.run(row).await;
    assert_eq!(desk.act(Script::Succeed).with_options(key("k")).await.unwrap(), 42);

    let row = "INSERT INTO rpc_once
        SELECT x'0190000000010fe1e2b88c96b2b5b97674c754209f4f', arguments, answer, 9e9 FROM rpc_once";
    database.run(row).await;
    let uuid = key("01900000-0001-7000-8000-00000000000a");
    assert_eq!(desk.act(Script::Succeed).with_options(uuid).await.unwrap(), 42);

    database.run("UPDATE rpc_once SET answer = x'02'").await;
    let error = desk.act(Script::Succeed).with_options(key("k")).await.unwrap_err();
    assert!(error.in_doubt() && error.message().contains("stored answer"), "{error:?}");
    assert_eq!(database.clerk.runs(), 0);
}
