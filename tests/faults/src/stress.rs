//! A service with a method for each way to wear a provider out.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::stream;
use parking_lot::{Condvar, Mutex};
use rpc_core::{Bytes, Error, Result, ResultExt, Streaming, async_trait, rpc_service};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::sleep;

/// The connections of the pretend database behind [`Stress::query`].
pub const POOL: usize = 10;

/// The time between two items of [`Stress::subscribe`].
pub const TICK: Duration = Duration::from_millis(10);

/// Methods that are cheap to call and dear to serve.
#[rpc_service(version = "1.0")]
pub trait Stress {
    /// Gives the body back at once.
    async fn echo(&self, body: Bytes) -> Result<Bytes>;
    /// Gives the text back in capitals, a tenth of a second later.
    async fn shout(&self, text: String) -> Result<String>;
    /// Computes for this long.
    async fn spin(&self, time: Duration) -> Result<()>;
    /// Holds one of [`POOL`] connections for this long.
    async fn query(&self, time: Duration) -> Result<()>;
    /// Holds the text for this long, and gives its length.
    async fn wait(&self, time: Duration, text: String) -> Result<usize>;
    /// Holds the body for ever.
    async fn hang(&self, body: Bytes) -> Result<()>;
    /// Makes a reply of this size, and holds it for this long.
    async fn report(&self, bytes: usize, time: Duration) -> Result<Bytes>;
    /// Waits for this long, and then makes a reply of this size.
    async fn export(&self, bytes: usize, time: Duration) -> Result<Bytes>;
    /// Counts a run, and fails with `.internal()` on a broken node.
    async fn count(&self) -> Result<()>;
    /// Counts a run, and keeps its thread asleep for this long.
    #[rpc(idempotent)]
    async fn block(&self, time: Duration) -> Result<()>;
    /// Does nothing, or counts a run and keeps its thread until [`release`](Self::release) is called.
    async fn hold(&self, really: bool) -> Result<()>;
    /// Ends every [`hold`](Self::hold).
    async fn release(&self) -> Result<()>;
    /// Counts a run, and reads the stream to its end.
    async fn upload(&self, chunks: Streaming<Bytes>) -> Result<usize>;
    /// A stream that never has an item.
    async fn quiet(&self) -> Result<Streaming<()>>;
    /// A stream that always has another KiB.
    async fn flood(&self) -> Result<Streaming<Bytes>>;
    /// The numbers that follow `last`, one each [`TICK`].
    async fn subscribe(&self, last: Option<u64>) -> Result<Streaming<u64>>;
    /// What the provider has done and holds.
    async fn gauges(&self) -> Result<Gauges>;
}

/// A look into a provider.
#[derive(Debug, Serialize, Deserialize)]
pub struct Gauges {
    /// Runs of the methods that count them.
    pub runs: usize,
    /// Bytes that the process has allocated and not freed, or 0 if it does not count them.
    pub heap: usize,
    /// The most that `heap` has been.
    pub peak_heap: usize,
}

/// The implementation of [`Stress`].
#[derive(Clone)]
pub struct Stressed {
    /// Whether [`Stress::count`] fails.
    pub broken: bool,
    /// Reads [`Gauges::heap`] and [`Gauges::peak_heap`].
    pub heap: fn() -> (usize, usize),
    runs: Arc<AtomicUsize>,
    pool: Arc<Semaphore>,
    released: Arc<(Mutex<()>, Condvar)>,
}

impl Default for Stressed {
    fn default() -> Self {
        let pool = Arc::new(Semaphore::new(POOL));
        Self { broken: false, heap: || (0, 0), runs: Arc::default(), pool, released: Arc::default() }
    }
}

impl Stressed {
    /// Ready to be hosted.
    pub fn server(&self) -> StressServer {
        StressServer::new(self.clone())
    }

    /// Runs of the methods that count them.
    pub fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }
}

#[async_trait]
impl Stress for Stressed {
    async fn echo(&self, body: Bytes) -> Result<Bytes> {
        Ok(body)
    }

    async fn shout(&self, text: String) -> Result<String> {
        sleep(Duration::from_millis(100)).await;
        Ok(text.to_uppercase())
    }

    async fn spin(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < time {}
        Ok(())
    }

    async fn query(&self, time: Duration) -> Result<()> {
        let _connection = self.pool.acquire().await;
        sleep(time).await;
        Ok(())
    }

    async fn wait(&self, time: Duration, text: String) -> Result<usize> {
        sleep(time).await;
        Ok(text.len())
    }

    async fn hang(&self, body: Bytes) -> Result<()> {
        std::future::pending::<()>().await;
        Err(Error::application(format!("{} bytes were let go", body.len())))
    }

    async fn report(&self, bytes: usize, time: Duration) -> Result<Bytes> {
        let report = vec![b'x'; bytes];
        sleep(time).await;
        Ok(report.into())
    }

    async fn export(&self, bytes: usize, time: Duration) -> Result<Bytes> {
        sleep(time).await;
        Ok(vec![b'x'; bytes].into())
    }

    async fn count(&self) -> Result<()> {
        self.runs.fetch_add(1, SeqCst);
        if self.broken {
            return Err("the disk is gone").internal();
        }
        // A node that fails at once is quicker than one that works.
        sleep(Duration::from_millis(5)).await;
        Ok(())
    }

    async fn block(&self, time: Duration) -> Result<()> {
        self.runs.fetch_add(1, SeqCst);
        std::thread::sleep(time);
        Ok(())
    }

    async fn hold(&self, really: bool) -> Result<()> {
        if really {
            let mut lock = self.released.0.lock();
            self.runs.fetch_add(1, SeqCst);
            self.released.1.wait(&mut lock);
        }
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        let _lock = self.released.0.lock();
        self.released.1.notify_all();
        Ok(())
    }

    async fn upload(&self, mut chunks: Streaming<Bytes>) -> Result<usize> {
        self.runs.fetch_add(1, SeqCst);
        let mut bytes = 0;
        while let Some(chunk) = chunks.next().await {
            bytes += chunk?.len();
        }
        Ok(bytes)
    }

    async fn quiet(&self) -> Result<Streaming<()>> {
        Ok(Streaming::new(stream::pending()))
    }

    async fn flood(&self) -> Result<Streaming<Bytes>> {
        Ok(Streaming::iter(std::iter::repeat(Bytes::from_static(&[b'x'; 1024]))))
    }

    async fn subscribe(&self, last: Option<u64>) -> Result<Streaming<u64>> {
        Ok(Streaming::new(stream::unfold(last.map_or(0, |last| last + 1), |number| async move {
            sleep(TICK).await;
            Some((Ok(number), number + 1))
        })))
    }

    async fn gauges(&self) -> Result<Gauges> {
        let (heap, peak_heap) = (self.heap)();
        Ok(Gauges { runs: self.runs(), heap, peak_heap })
    }
}
