//! Calls that choose among several providers.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use harness::payload::{SMALL, text};
use harness::{Job, LOOPBACK, announce, echo};
use rpc_core::balance::{Balancer, Choice, LeastLoaded, WeightedRandom};
use rpc_core::registry::{Record, Rule};
use rpc_core::{CallOptions, Client, Provider};

use crate::service::{Echo, EchoClient, Lookup, LookupClient, LookupServer, Node};

/// The shortest wait that tokio's timer has.
const HEDGE_AFTER: Duration = Duration::from_millis(1);

/// Three providers, of which the last answers `millis` late.
pub async fn serve_three(millis: u32) -> Result<()> {
    let mut providers = Vec::new();
    for (number, millis) in [0, 0, millis].into_iter().enumerate() {
        let node = Node { number, delay: Duration::from_millis(millis.into()) };
        providers.push(Provider::builder().bind(LOOPBACK).service(LookupServer::new(node)).start().await?);
    }
    let addresses: Vec<_> = providers.iter().map(|provider| provider.local_addr().to_string()).collect();
    announce(addresses.join(",")).await
}

pub async fn hedge(job: &Job) -> Result<()> {
    let client = Client::builder()
        .registry(rpc_registry::connect(&format!("static://{}", job.address)).await?)
        .balancer(LeastLoaded)
        .options(CallOptions::new().hedge_after(HEDGE_AFTER))
        .build()?;
    let proxies: [LookupClient; 1] = [client.proxy()];
    echo!(proxies, text(SMALL), |proxy, value| proxy.text(value).await?).drive(job).await
}

/// Each call pays for a pick from `providers` records, and then goes to the one that is real. Calling them all would
/// measure a thousand sockets instead.
pub async fn pick(job: &Job, providers: usize) -> Result<()> {
    let registry = rpc_registry::connect("memory://").await?;
    let mut registrations = Vec::new();
    for number in 0..providers {
        let mut record = Record::new("Echo", "1.0", &job.address);
        record.instance = (number > 0).then(|| format!("{number:032x}"));
        registrations.push(registry.register(vec![record]).await?);
    }
    let client = Client::builder().registry(registry).balancer(PickAndDiscard::default()).build()?;
    let proxies: [EchoClient; 1] = [client.proxy()];
    echo!(proxies, text(SMALL), |proxy, value| proxy.text(value).await?).drive(job).await
}

pub async fn rules(job: &Job, count: usize) -> Result<()> {
    let registry = rpc_registry::connect("memory://").await?;
    let mut record = Record::new("Echo", "1.0", &job.address);
    record.tags.insert("cell".into(), "0".into());
    let _registration = registry.register(vec![record]).await?;
    for number in (0..count).rev() {
        let rule =
            Rule::to("cell", number.to_string()).when("tenant", format!("tenant-{number:03}")).strict();
        registry.edit_rules(|rules| rules.add(rule.clone())).await?;
    }
    let options = CallOptions::new().metadata("tenant", "tenant-000");
    let proxies: [EchoClient; 1] = [Client::builder().registry(registry).options(options).build()?.proxy()];
    echo!(proxies, text(SMALL), |proxy, value| proxy.text(value).await?).drive(job).await
}

#[derive(Default)]
struct PickAndDiscard {
    real: OnceLock<Option<usize>>,
}

impl Balancer for PickAndDiscard {
    fn pick(&self, choice: &Choice<'_>) -> Option<usize> {
        black_box(WeightedRandom.pick(choice));
        *self.real.get_or_init(|| choice.candidates().find(|&node| choice.record(node).instance.is_none()))
    }
}
