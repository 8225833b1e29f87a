//! A service whose handlers the test can hold, count and fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rpc_core::{Bytes, Context, Error, Result, ResultExt, async_trait, rpc_service};
use serde::{Deserialize, Serialize};
use test_support::eventually;
use tokio_util::sync::CancellationToken;

pub const SECRET: &str = "hunter2";

#[rpc_service(version = "1.0")]
pub trait Work {
    async fn echo(&self, text: &str) -> Result<String>;
    /// Gives `size` bytes, whatever it was sent.
    async fn resize(&self, bytes: Bytes, size: usize) -> Result<Bytes>;
    async fn fail(&self, how: How) -> Result<()>;
    async fn order(&self, count: u32) -> Result<u32, OrderError>;

    /// Also sets the reply's metadata `served-by`.
    async fn look(&self) -> Result<Seen>;
    #[rpc(timeout = "300s")]
    async fn look_timed(&self) -> Result<Seen>;

    async fn hold(&self) -> Result<()>;
    #[rpc(idempotent)]
    async fn hold_idempotent(&self) -> Result<()>;
    #[rpc(cancellable)]
    async fn hold_cancellable(&self) -> Result<()>;
    #[rpc(oneway)]
    async fn hold_oneway(&self, number: u8) -> Result<()>;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum How {
    Application,
    Unavailable,
    /// As a library does when its own server is busy.
    LibraryUnavailable,
    Internal,
    Panic,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum OrderError {
    #[error("only {left} left")]
    OutOfStock { left: u32 },
    #[error(transparent)]
    Rpc(#[from] Error),
}

/// What a handler found in its context.
#[derive(Debug, Serialize, Deserialize)]
pub struct Seen {
    pub remaining: Option<Duration>,
    pub metadata: BTreeMap<String, String>,
    pub caller: Option<String>,
    pub call_id: String,
    pub user: Option<String>,
}

/// What a layer hands to the handler.
#[derive(Clone)]
pub struct User(pub String);

#[derive(Clone, Default)]
pub struct Worker(Arc<State>);

#[derive(Default)]
struct State {
    started: AtomicUsize,
    finished: AtomicUsize,
    /// Finished or dropped.
    gone: AtomicUsize,
    released: CancellationToken,
}

impl Worker {
    pub fn server(&self) -> WorkServer {
        WorkServer::new(self.clone())
    }

    pub fn runs(&self) -> usize {
        self.0.started.load(SeqCst)
    }

    /// Lets held handlers, and later ones, finish.
    pub fn release(&self) {
        self.0.released.cancel();
    }

    pub async fn has_started(&self, count: usize) {
        eventually("handlers to start", async || self.runs() >= count).await;
    }

    /// Waits until `count` held handlers have gone, and gives how many of them ran to their end.
    pub async fn finished_of(&self, count: usize) -> usize {
        eventually("handlers to end", async || self.0.gone.load(SeqCst) >= count).await;
        self.0.finished.load(SeqCst)
    }

    /// Polls `call` until a new handler has started, and then drops it.
    pub async fn abandon(&self, call: impl Future<Output: std::fmt::Debug>) {
        let count = self.runs() + 1;
        tokio::select! {
            early = call => panic!("the call ended with {early:?}"),
            () = self.has_started(count) => {}
        }
    }

    fn start(&self) {
        self.0.started.fetch_add(1, SeqCst);
    }
}

#[async_trait]
impl Work for Worker {
    async fn echo(&self, text: &str) -> Result<String> {
        self.start();
        Ok(text.to_owned())
    }

    async fn resize(&self, _: Bytes, size: usize) -> Result<Bytes> {
        self.start();
        Ok(vec![7; size].into())
    }

    async fn fail(&self, how: How) -> Result<()> {
        self.start();
        match how {
            How::Application => Err(Error::application("out of stock").with_metadata("retry-in", "5")),
            How::Unavailable => Err(Error::unavailable("warming up")),
            How::LibraryUnavailable => {
                Err(Error::new(rpc_core::ErrorKind::Unavailable, "the broker is full"))
            }
            How::Internal => Err(std::io::Error::other(SECRET)).internal(),
            How::Panic => panic!("{SECRET}"),
        }
    }

    async fn order(&self, count: u32) -> Result<u32, OrderError> {
        self.start();
        match count {
            0 => Err(Error::unavailable("warming up").into()),
            1..=3 => Ok(count),
            _ => Err(OrderError::OutOfStock { left: 3 }),
        }
    }

    async fn look(&self) -> Result<Seen> {
        self.start();
        let context = Context::current();
        context.set_reply_metadata("served-by", "Zoë");
        Ok(Seen {
            remaining: context.remaining(),
            metadata: context.metadata().iter().map(|(key, value)| (key.into(), value.into())).collect(),
            caller: context.caller().map(Into::into),
            call_id: context.call_id().unwrap().to_string(),
            user: context.get::<User>().map(|user| user.0.clone()),
        })
    }

    async fn look_timed(&self) -> Result<Seen> {
        self.look().await
    }

    async fn hold(&self) -> Result<()> {
        struct Gone<'a>(&'a AtomicUsize);
        impl Drop for Gone<'_> {
            fn drop(&mut self) {
                self.0.fetch_add(1, SeqCst);
            }
        }
        let _gone = Gone(&self.0.gone);
        self.start();
        self.0.released.cancelled().await;
        self.0.finished.fetch_add(1, SeqCst);
        Ok(())
    }

    async fn hold_idempotent(&self) -> Result<()> {
        self.hold().await
    }

    async fn hold_cancellable(&self) -> Result<()> {
        self.hold().await
    }

    async fn hold_oneway(&self, _: u8) -> Result<()> {
        self.hold().await
    }
}

/// Passes every call on to another provider, and its errors back up.
pub struct Forwarder(pub WorkClient);

#[async_trait]
impl Work for Forwarder {
    async fn echo(&self, text: &str) -> Result<String> {
        self.0.echo(text).await
    }

    async fn resize(&self, bytes: Bytes, size: usize) -> Result<Bytes> {
        self.0.resize(bytes, size).await
    }

    async fn fail(&self, how: How) -> Result<()> {
        self.0.fail(how).await
    }

    async fn order(&self, count: u32) -> Result<u32, OrderError> {
        self.0.order(count).await
    }

    async fn look(&self) -> Result<Seen> {
        self.0.look().await
    }

    async fn look_timed(&self) -> Result<Seen> {
        self.0.look_timed().await
    }

    async fn hold(&self) -> Result<()> {
        self.0.hold().await
    }

    async fn hold_idempotent(&self) -> Result<()> {
        self.0.hold_idempotent().await
    }

    async fn hold_cancellable(&self) -> Result<()> {
        self.0.hold_cancellable().await
    }

    async fn hold_oneway(&self, number: u8) -> Result<()> {
        self.0.hold_oneway(number).await
    }
}
