//! Runs programs with a temporary folder of their own, so that `local://` is private to one test.

use std::ffi::OsStr;
use std::fs::File;
use std::process::{Command, Stdio};

use tempfile::{NamedTempFile, TempDir};
use test_support::{Process, eventually};

pub const PROVIDER: &str = env!("CARGO_BIN_EXE_e2e-provider-demo");
pub const CONSUMER: &str = env!("CARGO_BIN_EXE_e2e-consumer-demo");

pub struct Home(pub TempDir);

/// A program whose output goes to files.
pub struct Running {
    pub process: Process,
    out: NamedTempFile,
    err: NamedTempFile,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Home {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "REDIS_SERVER"));
        command.env("TMPDIR", self.0.path());
        // A busy machine must not fail a call.
        command.envs([("RPC_TIMEOUT", "50s"), ("RPC_CONNECT_TIMEOUT", "20s")]);
        command
    }

    /// A provider that is ready, and its address.
    pub async fn provider(&self, arguments: &[&str]) -> (Running, String) {
        ready(&mut self.command(PROVIDER, arguments)).await
    }

    pub async fn run(&self, program: &str, arguments: &[&str]) -> Ended {
        Running::start(&mut self.command(program, arguments)).ended().await
    }
}

pub async fn ready(provider: &mut Command) -> (Running, String) {
    let mut running = Running::start(provider);
    let address = running.printed("\n").await.trim().to_owned();
    (running, address)
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (out, err) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(File::create(&out).unwrap()).stderr(File::create(&err).unwrap());
        Self { process: Process::spawn(command), out, err }
    }

    /// Waits until the output holds `text`, and gives all of it.
    pub async fn printed(&mut self, text: &str) -> String {
        eventually(&format!("a program to print {text:?}"), async || {
            let ended = self.process.0.try_wait().unwrap().is_some();
            let found = read(&self.out).contains(text);
            assert!(found || !ended, "it ended early: {}", read(&self.err));
            found
        })
        .await;
        read(&self.out)
    }

    pub async fn ended(mut self) -> Ended {
        let code = self.process.exited().await.code();
        Ended { code, out: read(&self.out), err: read(&self.err) }
    }
}

impl Ended {
    #[track_caller]
    pub fn assert(&self, code: i32, text: &str) {
        assert!(self.code == Some(code) && (self.out.contains(text) || self.err.contains(text)), "{self:#?}");
    }
}

fn read(file: &NamedTempFile) -> String {
    std::fs::read_to_string(file).unwrap()
}
