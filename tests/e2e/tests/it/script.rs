//! `scripts/demo`, with programs that are already built.

use std::os::unix::fs::symlink;
use std::process::Command;

use tempfile::TempDir;
use test_support::redis::Redis;

use crate::programs::{CONSUMER, Ended, Home, PROVIDER, Running};

struct Demo {
    home: Home,
    programs: TempDir,
}

impl Demo {
    fn new() -> Self {
        let programs = TempDir::new().unwrap();
        symlink(PROVIDER, programs.path().join("provider-demo")).unwrap();
        symlink(CONSUMER, programs.path().join("consumer-demo")).unwrap();
        Self { home: Home::new(), programs }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/demo");
        let mut command = self.home.command(script, &["--bin-dir", self.programs.path().to_str().unwrap()]);
        command.args(arguments);
        command
    }

    /// Waits for the script, and checks that it left no file and no provider behind.
    async fn cleaned_up(&self, running: Running) -> Ended {
        let ended = running.ended().await;
        assert_eq!(std::fs::read_dir(self.home.0.path()).unwrap().count(), 0, "{ended:?}");
        for pid in ended.out.lines().filter_map(|line| Some(line.split_once("(pid ")?.1.split_once(')')?.0)) {
            assert_ne!(
                self.home.run("sh", &["-c", &format!("kill -0 {pid}")]).await.code,
                Some(0),
                "{ended:?}"
            );
        }
        ended
    }

    async fn run(&self, arguments: &[&str]) -> Ended {
        self.cleaned_up(Running::start(&mut self.command(arguments))).await
    }
}

#[track_caller]
fn assert_survived_the_kill(ended: &Ended) {
    ended.assert(0, "900 calls, 0 failed");
    let tally: Vec<_> = ended.out.lines().filter(|line| line.contains(" answered ")).collect();
    let killed = tally.iter().filter(|line| line.ends_with("(killed)")).count();
    assert_eq!((tally.len(), killed, &*ended.err), (3, 1, ""), "{ended:?}");
}

#[tokio::test]
async fn no_call_fails_when_a_provider_is_killed() {
    let demo = Demo::new();
    let mut command = demo.command(&[]);
    command.envs([("RPC_BIND", "meant for another program"), ("RPC_TOKEN", "secret")]);
    assert_survived_the_kill(&demo.cleaned_up(Running::start(&mut command)).await);
}

#[tokio::test]
async fn with_redis_it_keeps_to_a_namespace_of_its_own() {
    let (demo, redis, other) = (Demo::new(), Redis::start().await, Home::new());
    let url = format!("{}?timeout=30s", redis.url());
    let (_bystander, address) = other.provider(&["--registry", &url]).await;
    let ended = demo.run(&[&format!("--registry={url}")]).await;
    assert_survived_the_kill(&ended);
    assert!(!ended.out.contains(&address), "{ended:?}");
    assert_ne!(redis.query::<Vec<String>>(&["KEYS", "rpc:{demo-*"]).await, [""; 0]);
}

#[tokio::test]
async fn a_signal_stops_everything_that_it_started() {
    // Under `nohup` the script would inherit an ignored HUP, which no shell can trap. A caught one is not inherited.
    let _caught = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    for (signal, code) in [("TERM", 143), ("HUP", 129)] {
        let demo = Demo::new();
        let mut running = Running::start(&mut demo.command(&[]));
        running.printed("Calling").await;
        running.process.signal(signal);
        demo.cleaned_up(running).await.assert(code, "Provider 3");
    }
}

#[tokio::test]
async fn a_bad_argument_or_registry_is_explained_without_its_password() {
    let (demo, mut redis) = (Demo::new(), Redis::start().await);
    redis.stop();
    let url = format!("redis://:hunter2@{}", redis.address());
    for (arguments, code, cause) in [
        (&["--registry", &url][..], 1, &*redis.address().to_string()),
        (&[&url], 2, "takes only --registry"),
        (&["--registry"], 2, "needs a value"),
    ] {
        let ended = demo.run(arguments).await;
        ended.assert(code, cause);
        assert!(!format!("{ended:?}").contains("hunter2"), "{ended:?}");
    }
}
