//! The primary moves: by hand, under Sentinel, or in a cluster.

use rpc_registry::{connect, connect_lazy};
use test_support::redis::{Cluster, Redis, Sentinel};
use test_support::{Relay, eventually, free_port};

use crate::fixtures::*;

const INDEX: &str = "rpc:{default}:services";

/// A provider `a` and a watcher, each with a connection of its own.
struct Pair {
    _registration: Box<dyn rpc_core::registry::Registration>,
    watch: Watch,
}

impl Pair {
    async fn start(url: &str) -> Self {
        let url = format!("{url}{}lease=60s&renew=200ms", if url.contains('?') { '&' } else { '?' });
        let _registration = provide(&connect_lazy(&url).unwrap(), "a").await;
        let mut watch = connect_lazy(&url).unwrap().watch("Hello", "1.0");
        shows(&mut watch, &["a"]).await;
        Self { _registration, watch }
    }

    /// Waits until the provider renews on `primary`, and the watcher sees a change made there.
    async fn follows_to(&mut self, primary: &Redis) {
        eventually("the promotion", async || primary.info("role").await.unwrap() == "master").await;
        let direct = connect_lazy(&format!("{}?{SLOW}", primary.url())).unwrap();
        let _second = provide(&direct, "b").await;
        shows(&mut self.watch, &["a", "b"]).await;
        let deadline = async || primary.query::<u64>(&["ZSCORE", &format!("{HELLO}:leases"), "a"]).await;
        let before = deadline().await;
        eventually("a renewal on the new primary", async || deadline().await > before).await;
    }
}

#[tokio::test]
async fn a_demoted_primary_that_keeps_its_connections_is_left() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.address()).await;
    let registry = open(&format!("redis://{}?{QUICK}", relay.address())).await;
    let _registration = provide(&registry, "a").await;
    // Its new primary is a port where nothing listens.
    redis.run(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]).await;
    eventually("new connections", async || relay.connections() > 2).await;
    assert!(registry.health().unwrap_err().message().contains("is a replica"));
    assert!(connect(&redis.url()).await.unwrap_err().message().contains("is a replica"));

    redis.run(&["REPLICAOF", "NO", "ONE"]).await;
    renewals(&registry, 1).await;
    lists(&registry, &["a"]).await;
}

#[tokio::test]
async fn sentinel_leads_to_the_replica_when_the_primary_dies() {
    let mut servers = Sentinel::start().await;
    let url = format!("redis+sentinel://127.0.0.1:{},{}/main", free_port(), servers.sentinel.address());
    let mut pair = Pair::start(&url).await;
    servers.primary.stop();
    pair.follows_to(&servers.replica).await;
}

#[tokio::test]
async fn sentinel_leads_away_from_a_primary_that_does_not_know_it_was_replaced() {
    let servers = Sentinel::start().await;
    let mut pair = Pair::start(&servers.url()).await;
    // The sentinel can then never tell the old primary to step down, so that goes on accepting writes.
    servers.primary.run(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client|kill"]).await;
    servers.sentinel.run(&["SENTINEL", "FAILOVER", "main"]).await;
    pair.follows_to(&servers.replica).await;
    assert_eq!(servers.primary.info("role").await.unwrap(), "master");
}

#[tokio::test]
async fn sentinels_have_their_own_login_and_are_not_needed_once_the_primary_is_known() {
    let mut servers = Sentinel::start().await;
    let user = ["ACL", "SETUSER", "app", "on", ">hunter2", "+sentinel|get-master-addr-by-name"];
    servers.sentinel.run(&user).await;
    servers.sentinel.run(&["SENTINEL", "SET", "main", "down-after-milliseconds", "60000"]).await;
    let error = connect(&servers.url().replace("/main", "/other")).await.unwrap_err();
    assert!(error.message().ends_with("it knows no primary named other"), "{error}");
    let url = format!("{}?{QUICK}&sentinel_user=app&sentinel_password=hunter2", servers.url());
    let error = connect(&format!("{url}x")).await.unwrap_err();
    assert!(error.message().contains("WRONGPASS") && !error.message().contains("hunter2"), "{error}");

    let registry = open(&url).await;
    let _registration = provide(&registry, "a").await;
    servers.sentinel.stop();
    renewals(&registry, 3).await;
    registry.health().unwrap();
}

#[tokio::test]
async fn a_cluster_fails_over_even_if_the_url_names_only_the_node_that_died() {
    let mut cluster = Cluster::start().await;
    let owner = cluster.owner(INDEX).await;
    let error = connect(&cluster.nodes[(owner + 1) % 3].url()).await.unwrap_err();
    assert!(error.message().ends_with("use redis+cluster://"), "{error}");

    cluster.add_replica(owner).await;
    let replica = &cluster.nodes[3];
    // A replica is listed among the slots only once it has been sent something.
    cluster.nodes[owner].run(&["SET", "{default}", "1"]).await;
    eventually("the replica to be listed", async || {
        let slots: test_support::redis::Value = cluster.nodes[owner].query(&["CLUSTER", "SLOTS"]).await;
        format!("{slots:?}").contains(&format!("int({})", replica.address().port()))
    })
    .await;
    let mut pair = Pair::start(&format!("redis+cluster://{}", cluster.nodes[owner].address())).await;
    cluster.nodes[owner].stop();
    pair.follows_to(&cluster.nodes[3]).await;
}

#[tokio::test]
async fn a_slot_that_migrates_is_followed() {
    let cluster = Cluster::start().await;
    let owner = cluster.owner(INDEX).await;
    let (from, to) = (&cluster.nodes[owner], &cluster.nodes[(owner + 1) % 3]);
    let mut pair = Pair::start(&cluster.url()).await;

    let slot = from.query::<u16>(&["CLUSTER", "KEYSLOT", INDEX]).await.to_string();
    let id = async |node: &Redis| node.query::<String>(&["CLUSTER", "MYID"]).await;
    to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from).await]).await;
    from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to).await]).await;
    for key in from.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"]).await {
        from.run(&["MIGRATE", "127.0.0.1", &to.address().port().to_string(), &key, "0", "30000"]).await;
    }
    for node in [to, from] {
        node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to).await]).await;
    }
    pair.follows_to(to).await;
}
