//! Private Redis servers: single, Sentinel and Cluster.
//!
//! `REDIS_SERVER` names another binary than `redis-server`, such as `valkey-server`.

mod cluster;
mod sentinel;

use std::net::SocketAddr;
use std::process::{Command, Stdio};

pub use ::redis::Value;
use ::redis::{AsyncConnectionConfig, FromRedisValue, RedisResult};
pub use cluster::Cluster;
pub use sentinel::Sentinel;
use tempfile::TempDir;

use crate::{Process, eventually, free_port, within};

/// A Redis server on loopback that saves nothing, and is killed when dropped.
#[derive(Debug)]
pub struct Redis {
    process: Process,
    address: SocketAddr,
    config: String,
    folder: TempDir,
}

impl Redis {
    /// Starts an empty server and waits until it answers.
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// Starts a server with more lines of `redis.conf`. They must leave the default user and the plain port usable.
    pub async fn start_with(config: &str) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let folder = TempDir::new().expect("a scratch folder");
        let config = format!("bind 127.0.0.1\nport {}\nlogfile log\n{config}\n", address.port());
        let mut redis = Self { process: spawn(&config, &folder), address, config, folder };
        redis.ready().await;
        redis
    }

    /// Its `redis://` URL, with no options.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.process.kill();
    }

    /// Kills it if it runs, and starts it again, empty and on the same port.
    pub async fn restart(&mut self) {
        self.stop();
        self.process = spawn(&self.config, &self.folder);
        self.ready().await;
    }

    /// Freezes it, leaving its connections open.
    pub fn pause(&self) {
        self.process.signal("STOP");
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.process.signal("CONT");
    }

    /// Deletes every key.
    pub async fn flush(&self) {
        self.run(&["FLUSHALL"]).await;
    }

    /// Runs a command for its effect. An error fails the test.
    pub async fn run(&self, command: &[&str]) {
        self.query::<Value>(command).await;
    }

    /// Runs a command for its answer. An error fails the test.
    pub async fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let answer = within("Redis to answer", self.try_query(command)).await;
        answer.unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
    }

    /// One field of `INFO`, such as `role` or `connected_clients`.
    pub async fn info(&self, field: &str) -> Option<String> {
        let command = ["INFO", "everything"];
        let info: String = match within("Redis to answer", self.try_query(&command)).await {
            Ok(info) => info,
            // A sentinel closes every client's connection to a server whose role it changes.
            Err(_) => self.query(&command).await,
        };
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// Waits until it has become a replica that is in step with its primary.
    pub async fn replicating(&self) {
        let linked = async || self.info("master_link_status").await.as_deref() == Some("up");
        eventually("a replica to catch up", linked).await;
    }

    async fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let patient = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = ::redis::Client::open(self.url())?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        ::redis::cmd(command[0]).arg(&command[1..]).query_async(&mut connection).await
    }

    async fn ready(&mut self) {
        eventually("Redis to start", async || {
            if let Ok(Some(status)) = self.process.0.try_wait() {
                let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                panic!("Redis ended with {status}:\n{log}");
            }
            self.try_query::<String>(&["PING"]).await.is_ok()
        })
        .await;
    }
}

fn spawn(config: &str, folder: &TempDir) -> Process {
    let is_sentinel = config.contains("sentinel monitor");
    let storage = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
    // A replica writes what it is sent to this file, which would make a restart not empty.
    let _ = std::fs::remove_file(folder.path().join("dump.rdb"));
    let file = folder.path().join("redis.conf");
    std::fs::write(&file, format!("{storage}{config}")).expect("a writable scratch folder");
    let mut command = Command::new(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
    command.arg(file).args(is_sentinel.then_some("--sentinel"));
    Process::spawn(command.current_dir(folder.path()).stdin(Stdio::null()))
}

fn joined<'a>(servers: impl IntoIterator<Item = &'a Redis>) -> String {
    servers.into_iter().map(|server| server.address.to_string()).collect::<Vec<_>>().join(",")
}
