//! A private Postgres server.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use tempfile::TempDir;

use crate::{Process, eventually, free_port};

/// Postgres refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65534;

/// A server with default settings, on a loopback port. Dropping it stops it and deletes its data.
pub struct Postgres {
    process: Option<Process>,
    port: u16,
    folder: TempDir,
    as_nobody: bool,
    databases: AtomicU32,
}

impl Postgres {
    /// Starts a server of its own.
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let as_nobody = folder.path().metadata().expect("the folder exists").uid() == 0;
        if as_nobody {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY))
                .expect("root can give a folder away");
        }
        let mut server = Self { process: None, port: free_port(), folder, as_nobody, databases: 0.into() };
        server
            .run("initdb", &["--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C", "-U", "postgres"])
            .await;
        server.resume().await;
        server
    }

    /// The server that the running tests share. Each should take a [database](Self::new_database) of its own.
    pub async fn shared() -> Arc<Self> {
        static SHARED: tokio::sync::Mutex<Weak<Postgres>> = tokio::sync::Mutex::const_new(Weak::new());
        let mut shared = SHARED.lock().await;
        if let Some(server) = shared.upgrade() {
            return server;
        }
        let server = Arc::new(Self::start().await);
        *shared = Arc::downgrade(&server);
        server
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port).into()
    }

    /// Creates an empty database, and gives its name.
    pub async fn new_database(&self) -> String {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.run("createdb", &[&name]).await;
        name
    }

    /// The URL of a database at `address`, which is the server's own or a relay's.
    pub fn url(address: SocketAddr, database: &str) -> String {
        format!("postgres://postgres@{address}/{database}?sslmode=disable")
    }

    /// Stops it with no checkpoint, so that its next start recovers as after a crash.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Unlike SIGKILL, this has it end its own children and give back its shared memory.
            process.signal("QUIT");
            let _ = process.0.wait();
        }
    }

    /// Starts it on the same port and data, and waits until it takes connections.
    pub async fn resume(&mut self) {
        let log_path = self.folder.path().join("log");
        let log = File::create(&log_path).expect("a log file");
        let mut server = self.command("postgres");
        server.args(["-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories="]).stderr(log);
        let mut process = Process::spawn(&mut server);
        eventually("Postgres to start", async || {
            let ended = process.0.try_wait().expect("the child can be polled");
            assert!(ended.is_none(), "Postgres ended: {:?}", std::fs::read_to_string(&log_path));
            self.command("pg_isready").status().is_ok_and(|status| status.success())
        })
        .await;
        self.process = Some(process);
    }

    async fn run(&self, program: &str, arguments: &[&str]) {
        let status = Process::spawn(self.command(program).args(arguments)).exited().await;
        assert!(status.success(), "{program} failed");
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(programs().join(program));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("PGDATA", self.folder.path().join("data")).env("PGPORT", self.port.to_string());
        command.env("PGHOST", "127.0.0.1").env("PGUSER", "postgres");
        command.current_dir(&self.folder).stdout(Stdio::null());
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Debian keeps the server's programs off `PATH`. Elsewhere the folder is empty, and `PATH` decides.
fn programs() -> PathBuf {
    if let Some(folder) = std::env::var_os("POSTGRES_BIN_DIR") {
        return folder.into();
    }
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    folders.filter(|folder| folder.join("postgres").exists()).max().unwrap_or_default()
}
