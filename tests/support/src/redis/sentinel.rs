//! A primary and a replica under one sentinel.

use std::collections::HashMap;

use super::Redis;
use crate::eventually;

/// A primary, its replica and a sentinel that promotes the replica in about two seconds.
#[derive(Debug)]
pub struct Sentinel {
    /// The server that starts as the primary.
    pub primary: Redis,
    /// The server that starts as the replica.
    pub replica: Redis,
    /// The sentinel, which knows the primary as `main`.
    pub sentinel: Redis,
}

impl Sentinel {
    /// Starts all three, and waits until a failover is possible.
    pub async fn start() -> Self {
        let primary = Redis::start().await;
        let port = primary.address().port();
        let replica = Redis::start_with(&format!("replicaof 127.0.0.1 {port}")).await;
        replica.replicating().await;
        let sentinel = Redis::start_with(&format!(
            "sentinel monitor main 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 2000"
        ))
        .await;
        eventually("the sentinel to find the replica", async || {
            let replicas: Vec<HashMap<String, String>> =
                sentinel.query(&["SENTINEL", "REPLICAS", "main"]).await;
            replicas
                .iter()
                .any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
        })
        .await;
        Self { primary, replica, sentinel }
    }

    /// Its `redis+sentinel://` URL, with no options.
    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", self.sentinel.address())
    }
}
