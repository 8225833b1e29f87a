//! The registry's Redis connection, for other uses of Redis.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use redis::{Cmd, FromRedisValue};
use rpc_core::{Error, ErrorKind, Result};

use super::connection::Connection;
use super::connector;
use super::locate::Probe;
use super::settings::{Settings, Topology};
use crate::backend::Url;
use crate::remote::{Fault, Link};

/// A connection to the Redis primary that holds some keys. It takes the registry's URLs, with Sentinel, Cluster and
/// TLS, and follows restarts and failovers as the registry does. Its faults are logged and counted as a registry's are.
///
/// In a Cluster it talks to one shard, so give all its keys one hash tag.
///
/// ```no_run
/// # async fn run() -> rpc_core::Result<()> {
/// let redis = rpc_registry::RedisPrimary::connect("redis+sentinel://10.0.0.1,10.0.0.2/main", |_in_cluster| {
///     redis::cmd("DEL").arg("{jobs}:probe").clone()
/// })
/// .await?;
/// let number: u64 = redis.query(redis::cmd("INCR").arg("{jobs}:last")).await?;
/// # Ok(()) }
/// ```
pub struct RedisPrimary {
    link: Link<Connection>,
    in_cluster: bool,
}

impl RedisPrimary {
    /// Connects, and fails with the cause if the primary cannot be reached or refuses the probe.
    ///
    /// `probe` is told whether the URL names a Cluster. It gives a harmless write to one of the caller's keys, which a
    /// replica, another shard or a user without the permission refuses. That is sent on each new connection, and every
    /// `renew`.
    pub async fn connect(url: &str, probe: impl FnOnce(bool) -> Cmd) -> Result<Self> {
        let settings = Url::parse(url).and_then(Settings::from_url).map_err(|error| {
            Error::new(error.kind(), error.message().replacen("registry URL", "Redis URL", 1))
        })?;
        let in_cluster = matches!(settings.topology, Topology::Cluster);
        let command = probe(in_cluster);
        let probe: Probe = Arc::new(move |mut connection| {
            let command = command.clone();
            async move { command.exec_async(&mut connection).await }.boxed()
        });
        let primary = Self { link: connector::start(Arc::new(settings), probe, false)?, in_cluster };
        primary.link.attempted().await.map_err(|fault| primary.error(ErrorKind::Connect, &fault))?;
        Ok(primary)
    }

    /// Whether the URL names a Cluster.
    pub fn in_cluster(&self) -> bool {
        self.in_cluster
    }

    /// Sends a command once. During an outage it fails at once with `Connect`, and nothing was sent. After
    /// `ConnectionLost` the command may have run, and `Registry` is Redis's own refusal, or an answer that is no `T`.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let connection =
            self.link.attempted().await.map_err(|fault| self.error(ErrorKind::Connect, &fault))?;
        let answer = connection.query(command).await.map_err(|fault| {
            let kind = if fault.is_refusal() { ErrorKind::Registry } else { ErrorKind::ConnectionLost };
            self.error(kind, &fault)
        })?;
        // The connection would take an answer of another type for a broken one, and close under its other users.
        T::from_redis_value(answer)
            .map_err(|error| self.error(ErrorKind::Registry, &Fault::Refused(error.to_string())))
    }

    fn error(&self, kind: ErrorKind, fault: &Fault) -> Error {
        Error::new(kind, format!("cannot use the Redis at {self:?}: {fault}"))
    }
}

/// The URL without its secrets.
impl fmt::Debug for RedisPrimary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.link.health.name)
    }
}
