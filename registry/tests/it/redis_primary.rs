//! `RedisPrimary`, the connection that other crates borrow.

use redis::cmd;
use rpc_core::{ErrorKind, Result};
use rpc_registry::RedisPrimary;
use test_support::eventually;
use test_support::redis::{Cluster, Redis};

async fn connect(url: &str) -> Result<RedisPrimary> {
    RedisPrimary::connect(&format!("{url}?timeout=30s"), |_| cmd("DEL").arg("{jobs}:probe").clone()).await
}

async fn count(primary: &RedisPrimary) -> Result<u64> {
    primary.query(cmd("INCR").arg("{jobs}:count")).await
}

#[tokio::test]
async fn it_needs_only_the_callers_permissions_and_survives_a_restart() {
    let mut redis = Redis::start_with("user jobs on >hunter2 ~{jobs}:* -@all +del +incr").await;
    let primary = connect(&format!("redis://jobs:hunter2@{}", redis.address())).await.unwrap();
    assert_eq!((count(&primary).await.unwrap(), primary.in_cluster()), (1, false));
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
    assert_eq!(primary.query::<()>(cmd("GET").arg("other")).await.unwrap_err().kind(), ErrorKind::Registry);
    let mistyped = primary.query::<(u8, u8)>(cmd("INCR").arg("{jobs}:count")).await;
    assert_eq!((mistyped.unwrap_err().kind(), count(&primary).await.unwrap()), (ErrorKind::Registry, 3));

    redis.stop();
    eventually("the outage to show", async || {
        count(&primary).await.unwrap_err().kind() == ErrorKind::Connect
    })
    .await;
    redis.restart().await;
    eventually("a new connection", async || count(&primary).await.is_ok()).await;
}

#[tokio::test]
async fn a_server_that_cannot_take_the_writes_is_refused_at_the_start() {
    let replica = Redis::start_with("replicaof 127.0.0.1 0").await;
    let narrow = Redis::start_with("user jobs on >hunter2 ~* -@all +ping").await;
    for (url, cause) in [
        (replica.url(), "replica"),
        (format!("redis://jobs:hunter2@{}", narrow.address()), "NOPERM"),
        ("zookeeper://127.0.0.1:1".into(), "bad Redis URL"),
    ] {
        let error = connect(&url).await.unwrap_err();
        assert!(error.message().contains(cause) && !error.message().contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn in_a_cluster_it_finds_the_shard_of_its_keys() {
    let cluster = Cluster::start().await;
    for (node, expected) in cluster.nodes.iter().zip(1..) {
        node.run(&["CONFIG", "SET", "cluster-node-timeout", "60000"]).await;
        let primary = connect(&format!("redis+cluster://{}", node.address())).await.unwrap();
        assert_eq!((count(&primary).await.unwrap(), primary.in_cluster()), (expected, true));
    }
}
