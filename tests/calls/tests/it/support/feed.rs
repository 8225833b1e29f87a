//! A service with streams, and a source that counts what is taken from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use rpc_core::{Bytes, Context, Error, Result, Streaming, async_trait, rpc_service};
use serde::{Deserialize, Serialize};
use test_support::eventually;

use super::work::SECRET;

#[rpc_service(version = "1.0")]
pub trait Feed {
    async fn ping(&self) -> Result<()>;
    #[rpc(idempotent)]
    async fn count(&self, to: u32, then: Then) -> Result<Streaming<u32>>;
    async fn blocks(&self, count: usize, size: usize) -> Result<Streaming<Bytes>>;
    #[rpc(idempotent)]
    async fn sum(&self, start: u32, numbers: Streaming<u32>) -> Result<u32>;
    async fn double(&self, numbers: Streaming<u32>) -> Result<Streaming<u32>>;
    /// Hands the stream to the test, and never answers.
    async fn keep(&self, blocks: Streaming<Bytes>) -> Result<()>;
    /// Takes one item and drops the rest.
    async fn first(&self, blocks: Streaming<Bytes>) -> Result<usize>;
    /// The metadata `tenant`, and whether there is a deadline, as the stream sees them.
    async fn context(&self) -> Result<Streaming<(Option<String>, bool)>>;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Then {
    End,
    Fail,
    Panic,
    Wait,
}

#[derive(Default)]
pub struct Feeder {
    pub source: Source,
    pub runs: AtomicUsize,
    pub kept: Mutex<Option<Streaming<Bytes>>>,
}

#[derive(Clone, Default)]
pub struct Source(Arc<(AtomicUsize, AtomicBool)>);

impl Source {
    pub fn watch<T: Send + 'static>(&self, items: Streaming<T>) -> Streaming<T> {
        struct Watch(Source);
        impl Drop for Watch {
            fn drop(&mut self) {
                self.0.0.1.store(true, SeqCst);
            }
        }
        let watch = Watch(self.clone());
        Streaming::new(items.inspect(move |_| {
            let watch = &watch;
            watch.0.0.0.fetch_add(1, SeqCst);
        }))
    }

    pub fn blocks(&self, count: usize, size: usize) -> Streaming<Bytes> {
        self.watch(Streaming::iter(std::iter::repeat_n(Bytes::from(vec![7; size]), count)))
    }

    pub fn taken(&self) -> usize {
        self.0.0.load(SeqCst)
    }

    pub async fn is_dropped(&self) {
        eventually("the stream to be dropped", async || self.0.1.load(SeqCst)).await;
    }
}

pub fn numbers(to: u32, then: Then) -> Streaming<u32> {
    let end = stream::once(async move {
        match then {
            Then::End => None,
            Then::Fail => Some(Err(Error::application("the disk is gone"))),
            Then::Panic => panic!("{SECRET}"),
            Then::Wait => std::future::pending().await,
        }
    });
    Streaming::new(Streaming::iter(1..=to).chain(end.filter_map(std::future::ready)))
}

/// The items before the end, and the error if there is one. Nothing may follow either.
pub async fn drain<T: 'static>(mut items: Streaming<T>) -> (Vec<T>, Result<()>) {
    let mut all = Vec::new();
    let end = loop {
        match items.next().await {
            Some(Ok(item)) => all.push(item),
            Some(Err(error)) => break Err(error),
            None => break Ok(()),
        }
    };
    assert!(items.next().await.is_none());
    (all, end)
}

pub fn feeder() -> (Arc<Feeder>, FeedServer) {
    let feeder = Arc::<Feeder>::default();
    (feeder.clone(), FeedServer::from_arc(feeder))
}

#[async_trait]
impl Feed for Feeder {
    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    async fn count(&self, to: u32, then: Then) -> Result<Streaming<u32>> {
        self.runs.fetch_add(1, SeqCst);
        Ok(self.source.watch(numbers(to, then)))
    }

    async fn blocks(&self, count: usize, size: usize) -> Result<Streaming<Bytes>> {
        Ok(self.source.blocks(count, size))
    }

    async fn sum(&self, start: u32, numbers: Streaming<u32>) -> Result<u32> {
        self.runs.fetch_add(1, SeqCst);
        let (all, end) = drain(self.source.watch(numbers)).await;
        end.map(|()| start + all.iter().sum::<u32>())
    }

    async fn double(&self, numbers: Streaming<u32>) -> Result<Streaming<u32>> {
        Ok(Streaming::new(numbers.map(|number| Ok(2 * number?))))
    }

    async fn keep(&self, blocks: Streaming<Bytes>) -> Result<()> {
        *self.kept.lock() = Some(blocks);
        std::future::pending().await
    }

    async fn first(&self, mut blocks: Streaming<Bytes>) -> Result<usize> {
        Ok(blocks.next().await.unwrap()?.len())
    }

    async fn context(&self) -> Result<Streaming<(Option<String>, bool)>> {
        Ok(Streaming::new(stream::once(async {
            let context = Context::current();
            Ok((context.metadata().get("tenant").map(Into::into), context.deadline().is_some()))
        })))
    }
}
