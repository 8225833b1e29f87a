//! What the runner asks of a contestant, and what it hears back.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// One contestant's part in one row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub contestant: String,
    pub work: Work,
    /// Tasks that call one call after another.
    pub callers: usize,
    /// How long a caller rests between its calls.
    pub pause: Option<Duration>,
    /// Clients that the callers are spread over.
    pub connections: usize,
    /// What the provider announced. It is empty in the provider's own job.
    pub address: String,
    pub tls: Option<Tls>,
    /// The URL of the Redis or RabbitMQ server, for work that needs one.
    pub server: Option<String>,
}

impl Job {
    /// The URL of the Redis or RabbitMQ server.
    pub fn server(&self) -> Result<&str> {
        self.server.as_deref().context("this job needs a server's URL")
    }

    /// The error for work that this contestant has no code for.
    pub fn unsupported(&self) -> anyhow::Error {
        anyhow::anyhow!("{} cannot do {:?}", self.contestant, self.work)
    }
}

/// PEM files for `localhost` and `127.0.0.1`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tls {
    pub root: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// What a caller does. Unless it says otherwise, it sends a value and gets it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    /// An ASCII `String` of this many bytes.
    Text(usize),
    /// The same, through an async function's layer on each side.
    Layered(usize),
    /// A `String` of about this many bytes, in several scripts.
    Unicode(usize),
    /// A `Bytes` of this length.
    Bytes(usize),
    /// A `Vec<u8>` of this length.
    ByteVec(usize),
    /// An order with this many lines.
    Order(usize),
    /// The same, from a consumer whose build has other types than the provider's.
    ChangedOrder(usize),
    /// A payment with this many lines.
    Payment(usize),
    /// This many structs of 32 small fields.
    Fields(usize),
    /// A recursive enum, nested this deep.
    Nested(usize),
    /// A map with this many entries.
    Map(usize),
    /// A list of this many integers.
    List(usize),
    /// A struct that holds eight `Vec<u8>` of this length.
    Blobs(usize),
    /// This many internally tagged enums.
    Opaque(usize),
    /// A number, which the handler returns after sleeping that many microseconds.
    Sleep(u32),
    /// A number, which the handler returns after computing for that many microseconds.
    Burn(u32),
    /// Small calls, while two more callers send `Bytes` of this length through the same client.
    Beside(usize),
    /// Asks for a stream of this many small items.
    Stream(u32),
    /// Reads an endless stream of `Bytes` of this length.
    Download(u32),
    /// Small calls to three nodes, of which one takes this many milliseconds longer.
    SlowNode(u32),
    /// Small calls, each picked from this many providers.
    Pick(usize),
    /// Small calls for a tenant, under this many routing rules of which the last is for that tenant.
    Rules(usize),
    /// Times a new provider's first call through Redis.
    Register,
    /// Counts what a watcher of this many providers receives from Redis when one comes or goes.
    Change(usize),
    /// Small calls through RabbitMQ.
    BrokerCall,
    /// Publishes persistent events, and waits for each one's confirmation.
    Publish,
    /// Drains a queue that holds this many events.
    Consume(usize),
}

/// One timed turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Round {
    pub warm_up: Duration,
    pub length: Duration,
}

/// The results of one round.
pub type Figures = BTreeMap<Metric, f64>;

/// Something that a round measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// Calls, stream items or events.
    PerSecond,
    P50Micros,
    P99Micros,
    /// The large calls that run beside the measured ones.
    LargePerSecond,
    /// Calls for each second that the provider and the consumer together spend on a core.
    PerCpuSecond,
    FirstCallMillis,
    BytesPerChange,
    ProviderKib,
    ConsumerKib,
    /// Resident memory at the end of a soak, over that near its start.
    ProviderGrowth,
    ConsumerGrowth,
    ColdBuildSeconds,
    CrateBuildSeconds,
}
