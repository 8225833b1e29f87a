//! `describe` and `check`.

use rpc_core::contract::{Catalog, Contract, Described};
use rpc_core::{Provider, Result, Streaming, async_trait, rpc_service};
use tempfile::NamedTempFile;

use crate::support::*;

/// A later build of `HelloService`, which has gained two methods and lost one.
#[rpc_service(name = "HelloService", version = "1.0")]
trait Later {
    #[rpc(idempotent)]
    async fn say_hello(&self, name: String) -> Result<String>;
    #[doc = "It's \u{1b}[2J new."]
    async fn wave(&self, hand: u8) -> Result<u8>;
    async fn sum(&self, numbers: Streaming<u8>) -> Result<()>;
}

#[async_trait]
impl Later for Playground {
    async fn say_hello(&self, name: String) -> Result<String> {
        Ok(name)
    }

    async fn wave(&self, hand: u8) -> Result<u8> {
        Ok(hand)
    }

    async fn sum(&self, _: Streaming<u8>) -> Result<()> {
        Ok(())
    }
}

async fn later(system: &System) -> Provider {
    system.provider().service(LaterServer::new(Playground)).start().await.unwrap()
}

fn snapshot<P: Described>() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    serde_json::to_writer_pretty(&file, &Catalog::new(vec![Contract::of::<P>()])).unwrap();
    file
}

async fn check(system: &System, snapshot: &NamedTempFile, more: &[&str]) -> Ended {
    system.run(&[&["check", snapshot.path().to_str().unwrap()], more].concat()).await
}

#[tokio::test]
async fn a_description_has_signatures_docs_and_types() {
    let system = System::start().await;
    let _provider = system.shop().await;
    let text = system.run(&["describe", "Shop@2.1", "place"]).await.ok();
    assert!(text.starts_with("/// Takes orders.\nShop@2.1 on 1 node\n\n/// Charges for an order"), "{text}");
    assert_has(&text, "\n#[rpc(timeout = \"30s\")] fn place(order: Order) -> Result<Receipt, ShopError>\n");
    assert_has(&text, "struct Order {\n    id: u128,\n");
    assert!(!text.contains("fn stock") && !text.contains("differ"), "{text}");

    let all = system.run(&["describe", "--json"]).await.json();
    let stock = &all[0]["builds"][0]["methods"][1];
    assert_eq!(
        (&all[0]["service"], &stock["name"], &stock["idempotent"]),
        (&json!("Shop"), &json!("stock"), &json!(true))
    );
    assert_eq!(stock["schemas"]["arguments"]["required"], json!(["item"]));
}

#[tokio::test]
async fn every_sample_call_works_when_pasted_into_a_shell() {
    let system = System::start().await;
    let _providers = (system.shop().await, later(&system).await);
    let text =
        run(&["describe", "--registry", &format!("{}?timeout=30s&namespace=default", system.redis.url())])
            .await
            .ok();
    let samples: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("    rpcctl call ")).collect();
    assert_eq!(samples.len(), 5, "{text}");
    for sample in samples {
        let mut shell = tokio::process::Command::new("sh");
        shell.args(["-c", &format!("\"$0\" call {sample}"), BINARY]).env("RPC_CONNECT_TIMEOUT", "30s");
        finish(&mut shell, "").await.ok();
    }
    system.run(&["call", "HelloService", "sum"]).await.fails(3, "takes the stream `numbers`");
}

#[tokio::test]
async fn nodes_of_one_version_that_differ_are_named() {
    let system = System::start().await;
    let (_first, _second, new) = (system.hello().await, system.hello().await, later(&system).await);
    let dead = closed_port();
    let _listed = system.phantom(&dead).await;
    let text = system.run(&["describe", "HelloService@1.0"]).await.ok();
    assert_has(
        &text,
        "HelloService@1.0 on 4 nodes\n\nThe nodes of HelloService@1.0 differ: they run 2 builds.",
    );
    assert_has(&text, &format!("  build 2: {}\n    wave: a new method", address(&new)));
    assert_has(&text, "    count: the method was removed");
    assert_has(&text, "// In build 2:\n/// It's \\u{1b}[2J new.\nfn wave(");
    assert_has(&text, &format!("No contract from {dead}: cannot connect"));
    assert_eq!(system.run(&["call", "HelloService", "wave", "[5]"]).await.ok(), "5\n");
}

#[tokio::test]
async fn a_check_passes_only_a_build_that_is_compatible_with_every_live_one() {
    let system = System::start().await;
    let (same, breaking) = (snapshot::<HelloServiceClient>(), snapshot::<LaterClient>());
    let old = system.hello().await;
    assert_eq!(
        check(&system, &same, &[]).await.ok(),
        format!("HelloService@1.0: the same as 1 node ({})\n", address(&old))
    );

    let _new = later(&system).await;
    let refused = check(&system, &breaking, &[]).await;
    assert_eq!(refused.code, 1);
    assert_has(&refused.out, &format!("not compatible with 1 node ({})", address(&old)));
    assert_has(&refused.out, "  breaks old consumers: count: the method was removed");
    assert_eq!(check(&system, &breaking, &["--allow", "breaks-old-providers,unreachable"]).await.code, 1);
    let allowed = check(&system, &breaking, &["--allow", "breaks-old-consumers", "--json"]).await.json();
    assert_eq!(allowed["passed"], true);
    assert_has(&allowed.to_string(), r#""impact":"breaks_old_consumers","path":"count""#);

    // The verdict does not depend on anyone reading it.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut unread = system.command(&["check", breaking.path().to_str().unwrap()]);
    assert_eq!(unread.stdout(writer).status().await.unwrap().code(), Some(1));
}

#[tokio::test]
async fn a_check_that_could_not_see_everything_does_not_pass() {
    let system = System::start().await;
    let file = snapshot::<HelloServiceClient>();
    check(&system, &file, &[]).await.fails(3, "--allow absent");
    assert_eq!(check(&system, &file, &["--allow", "absent"]).await.ok(), "HelloService@1.0: not running\n");

    let _provider = system.provider().service(HelloServiceServer::new(Playground));
    let _provider =
        _provider.service(HelloServiceServer::new(Playground).version("0.9")).start().await.unwrap();
    let _listed = system.phantom(closed_port()).await;
    check(&system, &file, &[]).await.fails(3, "--allow unreachable");
    assert_has(
        &check(&system, &file, &["--allow", "unreachable"]).await.ok(),
        "HelloService@0.9: running, but not in",
    );

    let padded = std::fs::read_to_string(&file).unwrap().replace("HelloService", "HelloService ");
    for (text, cause) in [
        (&*padded, "bad service name"),
        ("{", "not valid JSON"),
        (r#"{"format":1,"services":[]}"#, "has no services"),
    ] {
        std::fs::write(&file, text).unwrap();
        check(&system, &file, &[]).await.fails(2, cause);
    }
}
