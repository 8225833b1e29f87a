//! What it takes for a change in Redis to reach a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use harness::{Figures, Job, LOOPBACK, Metric, answer_rounds};
use rpc_core::registry::{Membership, Record};
use rpc_core::{Client, Provider};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::io::InspectReader;

use crate::service::{Lookup, LookupClient, LookupServer, Node};

/// Times a new provider, from before it starts until a client that is calling another gets a reply from it.
pub async fn register(job: &Job) -> Result<()> {
    let url = job.server()?;
    // Its own connection to Redis, so that the client hears of a provider only through the server.
    let providers = rpc_registry::connect(url).await?;
    let start = async |number| {
        let node = LookupServer::new(Node { number, delay: Duration::ZERO });
        Provider::builder().bind(LOOPBACK).registry(providers.clone()).service(node).start().await
    };
    let _first = start(0).await?;
    let lookup: LookupClient = Client::builder().registry(rpc_registry::connect(url).await?).build()?.proxy();
    lookup.number().await?;
    let mut number = 0;
    answer_rounds(async |_| {
        number += 1;
        let began = Instant::now();
        let first_call = async {
            while lookup.number().await? != number {}
            Ok(began.elapsed())
        };
        let (provider, took) = tokio::try_join!(start(number), first_call)?;
        provider.shutdown().await?;
        Ok(Figures::from([(Metric::FirstCallMillis, took.as_secs_f64() * 1e3)]))
    })
    .await
}

/// Counts the bytes that Redis sends to one watcher while providers come and go, one at a time.
pub async fn change(job: &Job, providers: usize) -> Result<()> {
    const VISITORS: usize = 20;
    let registry = rpc_registry::connect(job.server()?).await?;
    // Both contestants of the row share one Redis.
    let service = format!("Of{providers}");
    // Records alone: there is no client, so nothing connects to these addresses.
    let register = async |number: usize| {
        let mut record = Record::new(&service, "1.0", format!("127.0.0.1:{}", 40_000 + number));
        record.instance = Some(format!("{providers:016x}{number:016x}"));
        registry.register(vec![record]).await
    };
    let mut residents = Vec::new();
    for number in 0..providers {
        residents.push(register(number).await?);
    }

    let (url, received) = count_replies(job.server()?).await?;
    let watcher = rpc_registry::connect(&url).await?;
    let mut members = watcher.watch(&service, "1.0");
    let mut sees = async |count: usize| {
        let counted =
            |members: &Option<Membership>| members.as_ref().is_some_and(|all| all.records.len() == count);
        members.wait_for(counted).await.map(drop)
    };
    sees(providers).await?;
    let mut number = providers;
    answer_rounds(async |_| {
        received.store(0, Ordering::Relaxed);
        for _ in 0..VISITORS {
            number += 1;
            let visitor = register(number).await?;
            sees(providers + 1).await?;
            visitor.deregister().await?;
            sees(providers).await?;
        }
        let bytes = received.load(Ordering::Relaxed) as f64 / (2 * VISITORS) as f64;
        Ok(Figures::from([(Metric::BytesPerChange, bytes)]))
    })
    .await
}

/// Starts a relay to the Redis at `url`. Returns the relay's URL, and a count of the bytes that Redis sends.
async fn count_replies(url: &str) -> Result<(String, Arc<AtomicUsize>)> {
    let redis = url.strip_prefix("redis://").context("not a plain Redis URL")?.to_owned();
    let (listener, count) = (TcpListener::bind(LOOPBACK).await?, Arc::new(AtomicUsize::new(0)));
    let relay = (format!("redis://{}", listener.local_addr()?), count.clone());
    tokio::spawn(async move {
        while let Ok((watcher, _)) = listener.accept().await {
            tokio::spawn(forward(watcher, redis.clone(), count.clone()));
        }
    });
    Ok(relay)
}

async fn forward(mut watcher: TcpStream, redis: String, count: Arc<AtomicUsize>) -> std::io::Result<()> {
    watcher.set_nodelay(true)?;
    let (replies, commands) = TcpStream::connect(redis).await?.into_split();
    let replies = InspectReader::new(replies, |bytes| _ = count.fetch_add(bytes.len(), Ordering::Relaxed));
    tokio::io::copy_bidirectional(&mut watcher, &mut tokio::io::join(replies, commands)).await.map(drop)
}
