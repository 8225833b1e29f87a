//! What a SQL store commits, for each way in which a handler can end.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use rpc_core::ErrorKind::{Application, Internal, NoProvider, Panic, Unavailable};
use rpc_core::Outcome::{NotRun, Ran};
use rpc_core::{CallExt, Context, Error, Result, async_trait, rpc_service};
use sqlx::{Connection, Postgres, Sqlite};

use crate::database::{Database, KINDS, Kind, Pool, THREE_CONFLICTS};
use crate::desk::{Clerk, Desk, DeskError, Script, failure, key};
use crate::patient;

const WRITE: &str = "INSERT INTO effects VALUES (1)";

#[tokio::test]
async fn the_answer_is_committed_with_the_writes_and_any_provider_gives_it() {
    for kind in KINDS {
        let database = Database::new(kind).await;
        for _ in 0..2 {
            let desk = patient::proxy(database.server().await);
            let (answer, info) = desk.act(Script::Succeed).with_options(key("order-17")).with_info().await;
            assert_eq!((answer.unwrap(), info.attempts, info.metadata.get("run")), (1, 1, Some("1")));
        }
        assert_eq!(*database.clerk.keys.lock(), ["order-17"]);
        assert_eq!(database.effects_and_answers().await, (1, 1));

        let (desk, faults) = patient::proxy_with_faults(database.server().await);
        faults.lose_next_reply();
        faults.lose_next_request();
        assert_eq!(
            (desk.act(Script::Succeed).await.unwrap(), database.effects_and_answers().await),
            (2, (2, 2))
        );
    }
}

#[tokio::test]
async fn an_error_that_the_handler_chose_is_stored_and_its_writes_are_undone() {
    for kind in KINDS {
        let database = Database::new(kind).await;
        let desk = patient::proxy(database.server().await);
        for _ in 0..2 {
            let plain = desk.act(Script::Decline).with_options(key("k")).await;
            assert_eq!(plain.as_ref().unwrap_err().message(), "declined in run 1");
            assert_eq!(failure(plain), (Application, Ran, false));
            let typed = desk.act_typed(Script::Decline).with_options(key("k")).await;
            assert!(matches!(typed, Err(DeskError::Declined(2))), "{typed:?}");
        }
        assert_eq!(database.effects_and_answers().await, (0, 2));
    }
}

#[tokio::test]
async fn any_other_failure_wrapped_or_not_undoes_everything_and_frees_the_key() {
    let endings = [
        (Script::BreakAtFirst, (Internal, Ran, true)),
        (Script::PanicAtFirst, (Panic, Ran, true)),
        (Script::RefuseAtFirst, (Unavailable, NotRun, false)),
        (Script::PassOn, (NoProvider, Ran, false)),
    ];
    for kind in KINDS {
        let database = Database::new(kind).await;
        let desk = patient::proxy(database.server().await);
        for ((script, ending), typed) in endings.into_iter().flat_map(|each| [(each, false), (each, true)]) {
            database.run("DELETE FROM effects; DELETE FROM rpc_once").await;
            database.clerk.keys.lock().clear();
            let call =
                async |script| match typed {
                    false => desk.act(script).with_options(key("k").retries(0)).await,
                    true => desk.act_typed(script).with_options(key("k").retries(0)).await.map_err(|error| {
                        match error {
                            DeskError::Rpc(error) => error,
                            DeskError::Declined(_) => panic!("{error}"),
                        }
                    }),
                };
            assert_eq!(failure(call(script).await), ending, "{kind:?} {script:?} {typed}");
            assert_eq!(database.effects_and_answers().await, (0, 0));
            assert_eq!(call(Script::Succeed).await.unwrap(), 2);
        }
    }
}

#[tokio::test]
async fn a_failure_that_frees_the_key_is_in_doubt_while_an_earlier_attempt_is_lost() {
    let database = Database::new(Kind::Sqlite).await;
    let (desk, faults) = patient::proxy_with_faults(database.server().await);
    faults.lose_next_request();
    assert_eq!(failure(desk.act(Script::PassOn).await), (NoProvider, Ran, true));
    faults.lose_next_request();
    assert!(matches!(desk.act_typed(Script::PassOn).await, Err(DeskError::Rpc(error)) if error.in_doubt()));
}

#[tokio::test]
async fn calls_with_one_key_at_once_wait_for_one_handler_and_leave_the_pool_to_others() {
    for kind in KINDS {
        let database = Database::new(kind).await;
        let desks = [patient::proxy(database.server().await), patient::proxy(database.server().await)];
        let calls = join_all((0..40).map(|call| desks[call % 2].act(Script::Hold).with_options(key("k"))));
        let meanwhile = async {
            database.clerk.has_run(1).await;
            if kind == Kind::Postgres {
                assert_eq!(desks[0].act(Script::Succeed).await.unwrap(), 2);
            }
            database.clerk.gate.cancel();
        };
        assert!(tokio::join!(calls, meanwhile).0.into_iter().all(|answer| answer.unwrap() == 1));
        assert_eq!(database.clerk.keys.lock().iter().filter(|key| *key == "k").count(), 1);
    }
}

const SERIALIZABLE: &str = "DO $$ BEGIN EXECUTE format(
    'ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database()); END $$";

#[tokio::test]
async fn an_expired_key_is_free_under_snapshot_isolation_while_its_row_is_being_deleted() {
    let database = Database::new(Kind::Postgres).await;
    database.run(SERIALIZABLE).await;
    database.run("INSERT INTO rpc_once VALUES ('', '', '', 'epoch')").await;
    let desk = patient::proxy(database.server_via(database.postgres_address()).await);
    test_support::eventually("the first cleaning", async || database.effects_and_answers().await.1 == 0)
        .await;
    let call = async || desk.act(Script::Succeed).with_options(key("k").retries(0)).await.unwrap();
    assert_eq!(call().await, 1);
    database.run("UPDATE rpc_once SET expires_at = 'epoch'").await;

    let Pool::Postgres { pool, .. } = &database.pool else { unreachable!() };
    let cleaning = pool.begin_with("BEGIN; DELETE FROM rpc_once").await.unwrap();
    let meanwhile = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'";
        test_support::eventually("the claim to wait", async || database.count(waiting).await == 1).await;
        cleaning.commit().await.unwrap();
    };
    assert_eq!(tokio::join!(call(), meanwhile).0, 2);
    assert_eq!(database.effects_and_answers().await, (2, 1));
}

#[tokio::test]
async fn snapshot_isolation_commits_once_too() {
    let database = Database::new(Kind::Postgres).await;
    database.run(SERIALIZABLE).await;
    let desk = async || patient::proxy(database.server_via(database.postgres_address()).await);
    let desks = [desk().await, desk().await];
    let calls = join_all(desks.iter().map(|desk| desk.act(Script::Hold).with_options(key("k"))));
    let meanwhile = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
        test_support::eventually("the second to wait", async || database.count(waiting).await == 1).await;
        database.clerk.gate.cancel();
    };
    assert!(tokio::join!(calls, meanwhile).0.into_iter().all(|answer| answer.unwrap() == 1));
    assert_eq!((database.clerk.runs(), database.effects_and_answers().await), (1, (1, 1)));
}

#[tokio::test]
async fn calls_with_other_keys_do_not_conflict_under_serializable() {
    let database = Database::new(Kind::Postgres).await;
    database.run(SERIALIZABLE).await;
    let desk = patient::proxy(database.server_via(database.postgres_address()).await);
    let calls = join_all((0..8).map(|_| desk.act(Script::Hold)));
    let meanwhile = async {
        database.clerk.has_run(8).await;
        // Nor with the start of another provider.
        let _ = database.server_via(database.postgres_address()).await;
        database.clerk.gate.cancel();
    };
    assert!(tokio::join!(calls, meanwhile).0.iter().all(Result::is_ok));
    assert_eq!((database.clerk.runs(), database.effects_and_answers().await), (8, (8, 8)));
}

#[rpc_service(version = "1.0")]
trait Anything {
    #[rpc(once)]
    async fn run(&self) -> Result<()>;
}

struct Handler(Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>);

#[async_trait]
impl Anything for Handler {
    async fn run(&self) -> Result<()> {
        self.0().await
    }
}

async fn proxy_of<F>(database: &Database, handler: impl Fn() -> F + Send + Sync + 'static) -> AnythingClient
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let server = AnythingServer::new(Handler(Box::new(move || Box::pin(handler()))));
    patient::proxy(database.keep_answers_of(server).await)
}

async fn run<F>(database: &Database, handler: impl Fn() -> F + Send + Sync + 'static) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (result, info) = proxy_of(database, handler).await.run().with_info().await;
    assert_eq!(info.attempts, 1, "what would only fail again is not repeated");
    result
}

#[tokio::test]
async fn a_success_whose_transaction_has_failed_is_not_stored() {
    for (kind, statement) in [
        (Kind::Postgres, "SELECT 1 / 0"),
        (Kind::Postgres, "INSERT INTO deferred VALUES (1), (1)"),
        (Kind::Postgres, "ROLLBACK"),
        (Kind::Sqlite, "ROLLBACK"),
        (Kind::Sqlite, "INSERT OR ROLLBACK INTO rpc_once_store VALUES (1, 1, '')"),
    ] {
        let database = Database::new(kind).await;
        if kind == Kind::Postgres {
            database.run("CREATE TABLE deferred (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
        }
        let ignores_its_error = move || async move {
            kind.in_transaction(WRITE).await?;
            let _ignored = kind.in_transaction(statement).await;
            Ok(())
        };
        assert_eq!(failure(run(&database, ignores_its_error).await), (Internal, Ran, true), "{statement}");
        assert_eq!(database.effects_and_answers().await, (0, 0));
    }
}

#[tokio::test]
async fn a_handler_that_loses_a_conflict_runs_again() {
    let database = Database::new(Kind::Postgres).await;
    database.run(THREE_CONFLICTS).await;
    let handler = || async { Kind::Postgres.in_transaction("SELECT write_or_lose()").await };
    run(&database, handler).await.unwrap();
    assert_eq!(database.count("SELECT sum(effect) FROM effects").await, 4);
}

const LOSE: &str = "DO $$ BEGIN RAISE USING ERRCODE = '40001'; END $$";

#[tokio::test]
async fn a_call_that_is_refused_after_a_conflict_is_repeated() {
    let database = Database::new(Kind::Postgres).await;
    let runs = AtomicUsize::new(0);
    let handler = move || {
        let run = runs.fetch_add(1, Relaxed);
        async move {
            Kind::Postgres.in_transaction(WRITE).await?;
            match run {
                0 => Kind::Postgres.in_transaction(LOSE).await,
                1 => Err(Error::unavailable("not now")),
                _ => Ok(()),
            }
        }
    };
    let (result, info) = proxy_of(&database, handler).await.run().with_info().await;
    result.unwrap();
    assert_eq!((info.attempts, database.effects_and_answers().await), (2, (1, 1)));
}

#[tokio::test]
async fn a_handler_that_has_ended_its_transaction_is_not_run_again_after_a_conflict_or_a_refusal() {
    for (ending, last) in
        [("COMMIT", LOSE), ("COMMIT AND CHAIN", LOSE), ("COMMIT", "SELECT 1"), ("ROLLBACK", WRITE)]
    {
        let database = Database::new(Kind::Postgres).await;
        let handler = move || async move {
            for statement in [WRITE, ending, last] {
                Kind::Postgres.in_transaction(statement).await?;
            }
            Err(Error::unavailable("not now"))
        };
        let result = run(&database, handler).await;
        assert!(
            result.as_ref().unwrap_err().message().contains("ended the call's transaction"),
            "{result:?}"
        );
        assert_eq!(failure(result), (Internal, Ran, true));
        assert_eq!(database.effects_and_answers().await, (1, 0));
    }
}

#[tokio::test]
async fn on_sqlite_a_handler_whose_transaction_has_ended_commits_nothing() {
    let database = Database::new(Kind::Sqlite).await;
    type Ending = fn() -> Result<()>;
    let endings: [(Ending, _); 4] = [
        (|| Ok(()), (Internal, Ran, true)),
        (|| Err(Error::application("no")), (Internal, Ran, true)),
        (|| Err(Error::unavailable("not now")), (Unavailable, NotRun, false)),
        (|| panic!("as the test asked"), (Panic, Ran, true)),
    ];
    for statement in ["COMMIT", "ROLLBACK", "INSERT OR ROLLBACK INTO rpc_once_store VALUES (1, 1, '')"] {
        for (ending, reported) in endings {
            let handler = move || async move {
                for statement in [WRITE, statement, WRITE, "BEGIN", WRITE] {
                    let _ignored = Kind::Sqlite.in_transaction(statement).await;
                }
                ending()
            };
            let call = proxy_of(&database, handler).await.run().with_options(key("k").retries(0)).await;
            assert_eq!(failure(call), reported, "{statement}");
            assert_eq!(database.effects_and_answers().await, (0, 0));
        }
    }
    run(&database, || Kind::Sqlite.in_transaction(WRITE)).await.unwrap();
    for _ in 0..10 {
        database.run(WRITE).await;
    }
    assert_eq!(database.effects_and_answers().await, (11, 1), "the pool's connections commit as before");
}

#[tokio::test]
async fn a_nested_transaction_that_is_dropped_as_it_begins_lets_no_write_commit_alone() {
    let database = Database::new(Kind::Postgres).await;
    let handler = || async {
        Kind::Postgres.in_transaction(WRITE).await?;
        let mut tx = rpc_sql::transaction::<Postgres>()?;
        // A first poll does not wait if the database has answered already.
        (0..1000).find(|_| tx.begin().now_or_never().is_none());
        drop(tx);
        Kind::Postgres.in_transaction(WRITE).await
    };
    assert_eq!(failure(run(&database, handler).await), (Internal, Ran, true));
    assert_eq!(database.effects_and_answers().await, (0, 0));
}

#[tokio::test]
async fn a_handler_can_set_a_search_path_for_its_tenant() {
    let database = Database::new(Kind::Postgres).await;
    run(&database, || Kind::Postgres.in_transaction("SET LOCAL search_path = tenant")).await.unwrap();
    assert_eq!(database.effects_and_answers().await, (0, 1));
}

#[tokio::test]
async fn a_handler_can_nest_a_transaction_and_lend_its_own_to_a_task() {
    let database = Database::new(Kind::Sqlite).await;
    let handler = || async {
        let write = Kind::Sqlite.in_transaction(WRITE);
        tokio::spawn(Context::current().scope(write)).await.unwrap()?;
        let mut tx = rpc_sql::transaction::<Sqlite>()?;
        let mut nested = tx.begin().await.unwrap();
        sqlx::query("INSERT INTO effects VALUES (2)").execute(&mut *nested).await.unwrap();
        nested.rollback().await.unwrap();
        Ok(())
    };
    run(&database, handler).await.unwrap();
    assert_eq!(database.effects_and_answers().await, (1, 1));
}

#[tokio::test]
async fn each_misuse_of_the_transaction_is_named() {
    let database = Database::new(Kind::Sqlite).await;
    let says = |result: Result<()>, text| {
        assert!(result.as_ref().unwrap_err().message().contains(text), "{result:?}")
    };
    let no_store = patient::proxy(Clerk::writing_to(Kind::Sqlite).server());
    says(no_store.act(Script::Succeed).await.map(drop), "`.once_store(..)`");
    says(patient::proxy(database.server().await).unmarked().await.map(drop), "`#[rpc(once)]`");
    says(
        run(&database, || async { rpc_sql::transaction::<Postgres>().map(drop) }).await,
        "not on PostgreSQL",
    );
    let twice = || async {
        rpc_sql::transaction::<Sqlite>().and_then(|_held| rpc_sql::transaction::<Sqlite>().map(drop))
    };
    says(run(&database, twice).await, "in use");

    let escaped = Arc::new(parking_lot::Mutex::new(None));
    let lets_it_escape = {
        let escaped = escaped.clone();
        move || {
            let escaped = escaped.clone();
            async move {
                Kind::Sqlite.in_transaction(WRITE).await?;
                *escaped.lock() = Some((rpc_sql::transaction::<Sqlite>()?, Context::current()));
                Ok(())
            }
        }
    };
    says(run(&database, lets_it_escape).await, "nothing was committed");
    let (mut tx, context) = escaped.lock().take().unwrap();
    for statement in ["COMMIT", WRITE] {
        sqlx::query(statement).execute(&mut *tx).await.expect_err("it commits nothing after its call either");
    }
    drop(tx);
    says(context.scope(Kind::Sqlite.in_transaction("SELECT 1")).await, "has ended");
    assert_eq!(database.effects_and_answers().await, (0, 0));
}
