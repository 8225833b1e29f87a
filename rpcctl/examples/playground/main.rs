//! Providers and traffic to try `rpcctl` on. It takes the usual `RPC_*` variables, and `local://` by default.

mod services;

use std::time::{Duration, Instant};

use clap::Parser;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use rpc_core::{Client, Provider, Result};
use rpc_registry::Config;
use services::*;

#[derive(Parser)]
struct Arguments {
    /// How many providers to start; those of one process share their metrics
    #[arg(long, default_value_t = 1)]
    nodes: usize,
    /// Host only HelloService
    #[arg(long)]
    hello_only: bool,
    /// Also keep calling the services, some of it in vain
    #[arg(long)]
    traffic: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut config = Config::from_env()?;
    config.registry.get_or_insert("local://".into());
    let registry = config.registry().await?;

    let start = async |_| {
        let mut provider = config.provider_without_registry()?.registry(registry.clone());
        if !arguments.hello_only {
            provider = provider.service(ShopServer::new(Playground));
        }
        provider.service(HelloServiceServer::new(Playground)).start().await
    };
    let providers: Vec<_> = stream::iter(0..arguments.nodes).map(start).buffered(32).try_collect().await?;
    providers.iter().for_each(|provider| println!("{}", provider.local_addr()));
    let running = providers.into_iter().map(Provider::run_until_signal);
    let client = config.client_without_registry().await?.registry(registry).build()?;
    tokio::select! {
        stopped = try_join_all(running) => stopped.map(drop),
        _ = join_all((0..8).map(|_| shopper(&client))), if arguments.traffic => Ok(()),
    }
}

/// Its calls come in waves, and their failures are only there to be plotted.
async fn shopper(client: &Client) {
    let (hello, shop): (HelloServiceClient, ShopClient) = (client.proxy(), client.proxy());
    let start = Instant::now();
    for id in 0.. {
        let wave = 1.0 + (start.elapsed().as_secs_f64() / 9.0).sin();
        let quantity = if rand::random_bool(0.05) { 11 } else { 1 };
        _ = hello.say_hello("Ada".into()).await;
        _ = shop.stock("tea".into(), rand::random_range(1..=4 + (wave * 8.0) as u64)).await;
        _ = shop.place(Order { id, item: "tea".into(), quantity, note: None }).await;
        tokio::time::sleep(Duration::from_millis(rand::random_range(10..60))).await;
    }
}
