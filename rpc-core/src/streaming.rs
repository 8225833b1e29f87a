//! Streams as arguments and replies.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use parking_lot::Mutex;

use crate::codec::Batch;
use crate::wire::codec_error;
use crate::{Error, ErrorKind, Result};

/// A stream of items, as a method's argument or reply.
///
/// The sender runs only a little ahead of the reader. Dropping either end cancels the other. A stream that breaks
/// gives one `Err` and then ends, so `None` without an error means that every item arrived.
///
/// ```
/// # #[tokio::main] async fn main() -> rpc_core::Result<()> {
/// let mut numbers = rpc_core::Streaming::iter(1..=3);
/// let mut sum = 0;
/// while let Some(number) = numbers.next().await {
///     sum += number?;
/// }
/// assert_eq!(sum, 6);
/// # Ok(()) }
/// ```
pub struct Streaming<T> {
    /// Never locked: it only makes the type `Sync`, as every argument is.
    items: Mutex<BoxStream<'static, Result<T>>>,
}

impl<T: 'static> Streaming<T> {
    /// Wraps any stream. An `Err` item reaches the other side and ends the stream.
    pub fn new(stream: impl Stream<Item = Result<T>> + Send + 'static) -> Self {
        Self { items: Mutex::new(stream.boxed()) }
    }

    /// A stream of an iterator's items, which are made only as they are needed.
    pub fn iter(items: impl IntoIterator<Item = T, IntoIter: Send + 'static>) -> Self {
        Self::new(stream::iter(items.into_iter().map(Ok)))
    }

    /// The next item, or `None` at the end.
    pub async fn next(&mut self) -> Option<Result<T>> {
        self.items.get_mut().next().await
    }
}

impl<T> Stream for Streaming<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().items.get_mut().poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Streaming<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Streaming(..)")
    }
}

/// A stream on its way out, with its item type erased.
#[doc(hidden)]
pub struct Items {
    source: Box<dyn Source>,
    /// What the stream's own code sees as the current context.
    pub(crate) context: crate::Context,
}

/// Erases the type a batch at a time, which costs nothing beside an item.
trait Source: Send {
    fn poll_fill(&mut self, cx: &mut Context<'_>, batch: &mut Batch) -> Poll<Result<bool>>;
}

impl Items {
    pub(crate) fn new<T: Send + Sync + 'static>(stream: Streaming<T>) -> Self {
        Self { source: Box::new(stream), context: crate::Context::new() }
    }

    /// Waits for an item, and adds it and those that are ready with it. Gives whether more may follow.
    pub(crate) async fn fill(&mut self, batch: &mut Batch) -> Result<bool> {
        // A source that is always ready must not keep its thread.
        tokio::task::coop::consume_budget().await;
        std::future::poll_fn(|cx| {
            let fill = AssertUnwindSafe(|| self.context.clone().enter(|| self.source.poll_fill(cx, batch)));
            let panicked = |_| Poll::Ready(Err(Error::new(ErrorKind::Panic, "the stream panicked")));
            std::panic::catch_unwind(fill).unwrap_or_else(panicked)
        })
        .await
    }
}

impl<T: Send + Sync + 'static> Source for Streaming<T> {
    fn poll_fill(&mut self, cx: &mut Context<'_>, batch: &mut Batch) -> Poll<Result<bool>> {
        let items = self.items.get_mut();
        let began = Instant::now();
        for count in 0_u32.. {
            // Items that are always ready but slow to make must not wait for a full batch.
            if batch.is_full() || (count.is_power_of_two() && began.elapsed() > Duration::from_millis(1)) {
                break;
            }
            match items.poll_next_unpin(cx) {
                Poll::Ready(Some(item)) => batch.push(item?).map_err(|error| {
                    codec_error(ErrorKind::BadReply, "cannot encode a stream item", &error)
                })?,
                Poll::Ready(None) => return Poll::Ready(Ok(false)),
                Poll::Pending if batch.is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        Poll::Ready(Ok(true))
    }
}
