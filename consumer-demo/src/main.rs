//! Calls `HelloService` 1.0 and 2.0 and `ByeService` 1.0, and reports which node answered how many.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use demo_api::{ByeService, ByeServiceClient, HelloService, HelloServiceClient};
use rpc_core::{CallExt, CallInfo, Client, Printable, Result};
use rpc_registry::Config;

/// Calls HelloService 1.0 and 2.0 and ByeService 1.0, and exits with 1 if any call fails.
///
/// RPC_TOKEN and the other settings in docs/configuration.md come from the environment. A flag replaces its variable.
#[derive(Parser)]
#[command(name = "consumer-demo", version)]
struct Flags {
    /// Where to find providers, such as redis://127.0.0.1:6379 [default: local://] [env: RPC_REGISTRY]
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// How many times to call each service
    #[arg(long, value_name = "N", default_value_t = 1)]
    calls: u64,
    /// The pause between rounds of calls, such as 10ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    interval: Option<Duration>,
    /// Call through this RabbitMQ instead, such as amqp://127.0.0.1
    #[cfg(feature = "amqp")]
    #[arg(long, value_name = "URL", env = "RPC_AMQP", hide_env_values = true)]
    amqp: Option<String>,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let flags = Flags::parse();
    let client = client(&flags).await?;
    let hello: HelloServiceClient = client.proxy();
    let hello2: HelloServiceClient = client.proxy_version("2.0");
    let bye: ByeServiceClient = client.proxy();

    let mut tally = Tally::default();
    for round in 0..flags.calls {
        if let Some(interval) = flags.interval.filter(|_| round > 0) {
            tokio::time::sleep(interval).await;
        }
        let ends = tokio::join!(
            hello.say_hello("Ada".into()).with_info(),
            hello2.say_hello("Ada".into()).with_info(),
            bye.say_bye("Ada".into()).with_info(),
        );
        tally.add("HelloService 1.0", ends.0);
        tally.add("HelloService 2.0", ends.1);
        tally.add("ByeService 1.0", ends.2);
    }
    tally.print();
    Ok(if tally.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn client(flags: &Flags) -> Result<Client> {
    let mut config = Config::from_env()?;
    #[cfg(feature = "amqp")]
    if let Some(url) = &flags.amqp {
        let broker = rpc_amqp::Broker::connect(url).await?;
        return config.client_without_registry().await?.transport(broker).build();
    }
    config.registry = flags.registry.clone().map(Into::into).or(config.registry).or(Some("local://".into()));
    config.client().await?.build()
}

#[derive(Default)]
struct Tally {
    shown: HashSet<&'static str>,
    answered: BTreeMap<String, u64>,
    failed: u64,
}

impl Tally {
    /// Counts one call, and shows every failure and each service's first reply.
    fn add(&mut self, service: &'static str, (reply, info): (Result<String>, CallInfo)) {
        match reply {
            Ok(reply) => {
                if self.shown.insert(service) {
                    say(format_args!("{service}: {reply}"));
                }
                *self.answered.entry(info.node.unwrap_or_default()).or_default() += 1;
            }
            Err(error) => {
                eprintln!("{error:?}");
                self.failed += 1;
            }
        }
    }

    fn print(&self) {
        for (node, calls) in &self.answered {
            say(format_args!("{node} answered {calls}"));
        }
        say(format_args!(
            "{} calls, {} failed",
            self.answered.values().sum::<u64>() + self.failed,
            self.failed
        ));
    }
}

/// Replies and addresses are other people's text. A reader that has left, as `head` does, is no failure.
fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", Printable(line));
}
