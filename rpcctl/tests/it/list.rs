//! `list` and `list --watch`.

use futures_util::future::join_all;
use tokio::net::TcpListener;

use crate::support::*;

#[tokio::test]
async fn a_listing_has_each_service_version_and_node_with_weight_tags_and_health() {
    let system = System::start().await;
    let empty = system.run(&["list"]).await;
    assert_has(&empty.err, "no providers in redis://");
    assert_eq!((empty.ok(), system.run(&["list", "--json"]).await.json()), (String::new(), json!([])));

    let provider = system.provider().weight(7).tag("zone", "a").service(HelloServiceServer::new(Playground));
    let provider =
        provider.service(HelloServiceServer::new(Playground).version("2.0")).start().await.unwrap();
    let node = address(&provider);
    let instance = system.registry.list(None).await.unwrap()[0].instance.clone().unwrap();
    let width = node.len();
    assert_eq!(
        system.run(&["list"]).await.ok(),
        format!(
            "SERVICE           {:width$}  INSTANCE          WEIGHT  TAGS    HEALTH\n\
             HelloService@1.0  {node}  {instance}  7       zone=a  healthy\n\
             HelloService@2.0  {node}  {instance}  7       zone=a  healthy\n",
            "NODE"
        )
    );
    assert_eq!(
        system.run(&["list", "HelloService@2.0", "--json"]).await.json(),
        json!([{
            "service": "HelloService", "version": "2.0", "address": node, "instance": instance, "weight": 7,
            "tags": {"zone": "a"}, "drained": false, "health": "healthy", "problem": null
        }])
    );
}

#[tokio::test]
async fn hung_and_dead_nodes_are_down_and_hold_up_nothing() {
    let system = System::start().await;
    let healthy = system.hello().await;
    // One after another, these would take longer than the test waits.
    let hung = join_all((0..40).map(|_| TcpListener::bind("127.0.0.1:0"))).await;
    let addresses = hung.iter().map(|listener| listener.as_ref().unwrap().local_addr().unwrap().to_string());
    let _listed = join_all(addresses.chain([closed_port()]).map(|address| system.phantom(address))).await;

    let rows = system.run(&["list", "--json", "--connect-timeout", "3s"]).await.json();
    let (up, down): (Vec<_>, Vec<_>) =
        rows.as_array().unwrap().iter().partition(|row| row["health"] == "healthy");
    assert_eq!((up.len(), &up[0]["address"]), (1, &json!(address(&healthy))));
    assert!(down.iter().all(|row| row["health"] == "down"));
    assert_eq!(down.iter().filter(|row| row["problem"] == "cannot connect: no answer within 3s").count(), 40);
}

#[tokio::test]
async fn a_call_does_not_wait_for_a_hung_node_to_give_its_contract() {
    let system = System::start().await;
    let hung = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let _listed = system.phantom(hung.local_addr().unwrap()).await;
    let healthy = system.provider().tag("up", "yes").service(HelloServiceServer::new(Playground));
    let _healthy = healthy.start().await.unwrap();
    let call = ["call", "HelloService", "count", "[1]", "--tag", "up=yes", "--connect-timeout", "1h"];
    assert_eq!(system.run(&call).await.ok(), "1\n");
}

#[tokio::test]
async fn more_nodes_than_descriptors_are_all_found_healthy() {
    let system = System::start().await;
    let _providers = join_all((0..150).map(|_| system.hello())).await;
    let mut limited = tokio::process::Command::new("sh");
    let script = "ulimit -n 48 && exec \"$0\" list --connect-timeout 30s --registry \"$1\"";
    let listing = finish(limited.args(["-c", script, BINARY, &system.redis.url()]), "").await.ok();
    assert_eq!(listing.lines().filter(|line| line.ends_with(" healthy")).count(), 150, "{listing}");
}

#[tokio::test]
async fn the_nodes_of_a_fixed_list_are_asked_what_they_serve() {
    let provider = rpc_core::Provider::builder().service(ShopServer::new(Playground)).unready();
    let provider = provider.service(HelloServiceServer::new(Playground)).start().await.unwrap();
    let registry = format!("static://{},{}", address(&provider), closed_port());
    let rows = run(&["list", "--json", "--registry", &registry]).await.json();
    let seen = rows.as_array().unwrap().iter().map(|row| json!([row["service"], row["health"]]));
    assert_eq!(
        Value::from_iter(seen),
        json!([["", "down"], ["HelloService", "unready"], ["Shop", "unready"]])
    );
}

#[tokio::test]
async fn the_default_registry_is_the_local_one() {
    let folder = tempfile::tempdir().unwrap();
    let listing = finish(rpcctl(&["list"]).env("TMPDIR", folder.path()), "").await;
    assert_has(&listing.err, "no providers in local://");
    assert_eq!(listing.code, 0);
}

#[tokio::test]
async fn a_watch_follows_changes_outlasts_an_outage_and_ends_with_its_reader() {
    let mut system = System::start().await;
    let first = system.hello().await;
    let mut watch = Running::start(&mut system.command(&["list", "--watch", "--json", "--interval", "20ms"]));
    let next = async |watch: &mut Running| {
        let event = watch.json().await;
        json!([event["event"], event["address"], event["drained"]])
    };
    assert_eq!(next(&mut watch).await, json!(["added", address(&first), false]));
    system.run(&["drain", &address(&first)]).await.ok();
    assert_eq!(next(&mut watch).await, json!(["changed", address(&first), true]));
    let node = address(&first);
    first.shutdown().await.unwrap();
    // It may be seen unready or down first.
    while next(&mut watch).await != json!(["removed", node, true]) {}

    system.redis.stop();
    assert_has(&watch.error_line().await, r#""kind":"registry""#);
    system.redis.restart().await;
    let second = system.shop().await;
    assert_eq!(next(&mut watch).await, json!(["added", address(&second), false]));
    watch.hang_up().await;
}

#[tokio::test]
async fn tags_cannot_drive_the_terminal() {
    let system = System::start().await;
    let tag = "\u{1b}[2J\u{9b}\n\u{202e}";
    let _provider =
        system.provider().tag("note", tag).service(ShopServer::new(Playground)).start().await.unwrap();
    let coloured = finish(system.command(&["list"]).env("CLICOLOR_FORCE", "1"), "").await.ok();
    assert_has(&coloured, r"note=\u{1b}[2J\u{9b}\n\u{202e}");
    let json = system.run(&["list", "--json"]).await.ok();
    assert!(json.is_ascii());
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()[0]["tags"]["note"], tag);
}
