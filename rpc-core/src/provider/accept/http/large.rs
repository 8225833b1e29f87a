//! Sends a large body so that a peer which stops reading can't keep much memory.
//!
//! Given the whole body at once, hyper keeps it for as long as the connection lives. An HTTP/2 peer can keep a connection
//! alive with other requests while it never reads this one. So only a few bodies go whole. The others go a piece at a
//! time, and are dropped if the peer stops taking pieces.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

use crate::provider::admit::Charge;

const PIECE: usize = 64 * 1024;

/// The bytes of all the bodies that have been handed over whole. Peers who never read can keep no others.
static HANDED_OVER: Semaphore = Semaphore::const_new(32 * 1024 * 1024);
const LARGEST_WHOLE: usize = 8 * 1024 * 1024;

struct Whole {
    body: Bytes,
    _room: SemaphorePermit<'static>,
    _counting: AbortOnDropHandle<()>,
}

struct Unsent {
    body: Bytes,
    _charge: Option<Charge>,
}

/// The body in one piece, which HTTP/2 sends with no copy and in fewer writes, unless too many such are unread. It takes
/// `charge`, and keeps it until the body has been written or `patience` has passed.
pub fn whole(body: &Bytes, charge: &mut Option<Charge>, patience: Duration) -> Option<Bytes> {
    let len = Some(body.len()).filter(|len| *len <= LARGEST_WHOLE)?;
    let (room, charge) = (HANDED_OVER.try_acquire_many(len as u32).ok()?, charge.take());
    let counting = tokio::spawn(async move {
        tokio::time::sleep(patience).await;
        drop(charge);
    });
    Some(Bytes::from_owner(Whole {
        body: body.clone(),
        _room: room,
        _counting: AbortOnDropHandle::new(counting),
    }))
}

/// The body's pieces. They end early, short of the declared length, if none is taken for `patience`.
pub fn pieces(body: Bytes, charge: Option<Charge>, patience: Duration) -> BoxStream<'static, Bytes> {
    let unsent = Arc::new(Mutex::new(Some(Unsent { body, _charge: charge })));
    let watcher = AbortOnDropHandle::new(tokio::spawn(drop_when_stalled(unsent.clone(), patience)));
    let next_piece = move || {
        let _watcher = &watcher;
        let mut unsent = unsent.lock();
        let body = &mut unsent.as_mut().filter(|unsent| !unsent.body.is_empty())?.body;
        // A slice would keep the whole body alive.
        let piece = Bytes::copy_from_slice(&body[..body.len().min(PIECE)]);
        body.advance(piece.len());
        Some(piece)
    };
    stream::iter(std::iter::from_fn(next_piece)).boxed()
}

async fn drop_when_stalled(unsent: Arc<Mutex<Option<Unsent>>>, patience: Duration) {
    let left = || unsent.lock().as_ref().map(|unsent| unsent.body.len());
    // The first pieces go into buffers at once, which is no sign that the peer reads.
    tokio::time::sleep(patience / 8).await;
    loop {
        let before = left();
        tokio::time::sleep(patience).await;
        if left() == before {
            return *unsent.lock() = None;
        }
    }
}

impl AsRef<[u8]> for Whole {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
