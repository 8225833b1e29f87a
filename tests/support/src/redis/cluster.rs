//! A Redis Cluster of three primaries.

use super::{Redis, joined};
use crate::{eventually, free_port};

const SLOTS: usize = 16_384;
const PRIMARIES: usize = 3;

/// Three primaries that share the slots evenly, and any replicas added later.
#[derive(Debug)]
pub struct Cluster {
    /// The primaries in the order of their slots, then the replicas.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    /// Starts the primaries, and waits until each serves.
    pub async fn start() -> Self {
        let nodes: [Redis; PRIMARIES] = tokio::join!(start_node(), start_node(), start_node()).into();
        let cluster = Self { nodes: nodes.into() };
        for (index, node) in cluster.nodes.iter().enumerate() {
            let [first, last] = [first_slot(index), first_slot(index + 1) - 1].map(|slot| slot.to_string());
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
            node.run(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]).await;
        }
        for node in &cluster.nodes[1..] {
            meet(node, &cluster.nodes[0]).await;
        }
        cluster.agreed().await;
        cluster
    }

    /// Its `redis+cluster://` URL, with no options.
    pub fn url(&self) -> String {
        format!("redis+cluster://{}", joined(&self.nodes))
    }

    /// The index of the primary that was given this key's slot at the start.
    pub async fn owner(&self, key: &str) -> usize {
        let slot: usize = self.nodes[0].query(&["CLUSTER", "KEYSLOT", key]).await;
        (0..PRIMARIES).rfind(|index| first_slot(*index) <= slot).expect("every slot has an owner")
    }

    /// Gives a primary a replica, and waits until that could take over.
    pub async fn add_replica(&mut self, primary: usize) {
        let replica = start_node().await;
        let id: String = self.nodes[primary].query(&["CLUSTER", "MYID"]).await;
        for node in &self.nodes {
            meet(&replica, node).await;
        }
        eventually("the new node to know its primary", async || {
            replica.try_query::<()>(&["CLUSTER", "REPLICATE", &id]).await.is_ok()
        })
        .await;
        replica.replicating().await;
        for node in &self.nodes {
            eventually("every node to know the replica", async || {
                !node.query::<Vec<String>>(&["CLUSTER", "REPLICAS", &id]).await.is_empty()
            })
            .await;
        }
        self.nodes.push(replica);
        self.agreed().await;
    }

    async fn agreed(&self) {
        for node in &self.nodes {
            eventually("the cluster to form", async || {
                node.query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok")
            })
            .await;
        }
    }
}

fn first_slot(primary: usize) -> usize {
    SLOTS * primary / PRIMARIES
}

async fn start_node() -> Redis {
    Redis::start_with(&format!(
        "cluster-enabled yes\ncluster-port {}\ncluster-node-timeout 1000\n\
         cluster-replica-validity-factor 0\nrepl-ping-replica-period 1",
        free_port()
    ))
    .await
}

async fn meet(node: &Redis, other: &Redis) {
    let (_, bus): (String, String) = other.query(&["CONFIG", "GET", "cluster-port"]).await;
    node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.address().port().to_string(), &bus]).await;
}
