//! Reads a request's body within the limits of size, memory and time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONNECTION, EXPECT};
use http::{HeaderValue, Request, Response, Version};
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use rpc_codec::Buffer;
use tokio::time::{sleep, timeout};

use super::response::ResponseBody;
use crate::error::BoxError;
use crate::provider::accept::host::Host;
use crate::provider::admit::Account;
use crate::wire::errors::too_large;
use crate::wire::frame::{BULK, ENVELOPE_ALLOWANCE};
use crate::{Error, ErrorKind, Result};

/// After a refusal, the rest of a body is read for as long as its sender does not pause for this long.
const LINGER: Duration = Duration::from_secs(5);

/// Reads the whole body. After a refusal it is left in `unread`, for [`discard`].
pub async fn read<B>(host: &Host, account: &Arc<Account>, unread: &mut Option<B>) -> Result<Bytes>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    let Some(mut body) = unread.take() else { return Ok(Bytes::new()) };
    let received = AtomicUsize::new(0);
    let read = {
        // A small body comes with its headers, and needs no timer.
        let mut collecting = std::pin::pin!(collect(host, account, &mut body, &received));
        match collecting.as_mut().now_or_never() {
            Some(read) => read,
            None => Box::pin(while_it_flows(collecting, &received, host.timeouts.idle)).await,
        }
    };
    if read.as_ref().is_err_and(|error| error.kind() != ErrorKind::Timeout) {
        *unread = Some(body);
    }
    read
}

/// A slow link may take as long as it needs. A trickle must not hold the body's memory for ever.
async fn while_it_flows(
    mut collecting: impl Future<Output = Result<Bytes>> + Unpin,
    received: &AtomicUsize,
    patience: Duration,
) -> Result<Bytes> {
    loop {
        let before = received.load(Relaxed);
        if let Ok(read) = timeout(patience, &mut collecting).await {
            return read;
        }
        if received.load(Relaxed) - before < BULK {
            let message = format!("the request's body did not arrive within {patience:?}");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
    }
}

async fn collect<B>(
    host: &Host,
    account: &Arc<Account>,
    body: &mut B,
    received: &AtomicUsize,
) -> Result<Bytes>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    let limit = host.limits.max_bytes;
    let mut charge = None;
    let mut make_room = |size: usize| {
        let made = if size > limit + ENVELOPE_ALLOWANCE {
            Err(too_large("a request", size, limit))
        } else if size >= BULK {
            charge.get_or_insert_with(|| host.buffer_charge(account)).try_set_bytes(size)
        } else {
            Ok(())
        };
        made.inspect_err(|error| host.log_refused_bytes(account, error))
    };
    host.check_ready()?;
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    make_room(declared)?;

    let mut all = Buffer::default();
    while let Some(frame) = body.frame().await {
        let broken =
            |error: B::Error| Error::new(ErrorKind::BadRequest, format!("a broken body: {}", error.into()));
        let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
        received.store(all.len() + data.len(), Relaxed);
        make_room(declared.max(all.len() + data.len()))?;
        if all.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        if all.capacity() == 0 {
            all = Buffer::with_capacity(declared);
        }
        all.extend_from_slice(&data);
    }
    Ok(all.freeze())
}

/// Reads what is left of a request that was answered early. Closing on a client that is still sending resets the
/// connection, and the client would never see the answer.
pub fn discard<B>(host: &Host, request: &mut Request<Option<B>>, response: &mut Response<ResponseBody>)
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let Some(body) = request.body_mut().take().filter(|body| !body.is_end_stream()) else { return };
    let asks_first = request.version() < Version::HTTP_2 && request.headers().contains_key(EXPECT);
    let (sent, head_written) = tokio::sync::oneshot::channel();
    if asks_first {
        // Reading before the answer is out would send `100 Continue`. The client may then send its body or not, so
        // nothing after it on this connection could be trusted to be a request.
        response.body_mut().sent = Some(sent);
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let mut body = Limited::new(body, host.limits.max_bytes.saturating_mul(4).max(64 << 20));
    let reading = timeout(host.timeouts.idle, async move {
        let _ = head_written.await;
        while let Ok(Some(Ok(_))) = timeout(LINGER, body.frame()).await {}
    });
    let draining = host.draining.clone();
    host.tasks.spawn(async move {
        tokio::select! {
            _ = reading => {}
            () = draining.cancelled().then(|()| sleep(Duration::from_secs(2))) => {}
        }
    });
}
