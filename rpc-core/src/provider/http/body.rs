//! Reads a request's body within the limits of size, memory and time.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http::Request;
use http::header::EXPECT;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;

use crate::error::BoxError;
use crate::provider::host::Host;
use crate::wire::frame::BULK;
use crate::wire::{ENVELOPE_ALLOWANCE, too_large};
use crate::{Error, ErrorKind, Result};

pub async fn read<B>(host: &Arc<Host>, request: Request<B>) -> Result<Bytes>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let waits_for_leave = request.headers().contains_key(EXPECT);
    let mut body = request.into_body();
    let late = |_| {
        let message = format!("the request's body did not arrive within {:?}", host.idle_timeout);
        Err(Error::new(ErrorKind::Timeout, message))
    };
    let read = {
        // A small body comes with its headers, and needs no timer.
        let mut collecting = std::pin::pin!(collect(host, &mut body));
        match collecting.as_mut().now_or_never() {
            Some(read) => read,
            None => Box::pin(tokio::time::timeout(host.idle_timeout, collecting)).await.unwrap_or_else(late),
        }
    };
    if read.as_ref().is_err_and(|error| error.kind() != ErrorKind::Timeout) && !waits_for_leave {
        discard(host, body);
    }
    read
}

async fn collect<B>(host: &Host, body: &mut B) -> Result<Bytes>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    let limit = host.common.limits.max_bytes;
    let mut reserved = None;
    let mut make_room = |size: usize| match &mut reserved {
        _ if size > limit + ENVELOPE_ALLOWANCE => Err(too_large("a request", size, limit)),
        _ if size < BULK => Ok(()),
        None => host.common.gate.reserve(size).map(|made| reserved = Some(made)),
        Some(reserved) => reserved.grow(size),
    };
    host.check_ready()?;
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    make_room(declared)?;

    let mut all = BytesMut::new();
    while let Some(frame) = body.frame().await {
        let broken =
            |error: B::Error| Error::new(ErrorKind::BadRequest, format!("a broken body: {}", error.into()));
        let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
        make_room(all.len() + data.len())?;
        if all.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        all.reserve(declared.saturating_sub(all.len()));
        all.extend_from_slice(&data);
    }
    Ok(all.freeze())
}

/// Reads on for a while after a refusal. Closing on a client that is still sending resets the connection, and the
/// client would never see why.
fn discard<B>(host: &Arc<Host>, body: B)
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    const MOST: usize = 64 * 1024 * 1024;
    const LONGEST: std::time::Duration = std::time::Duration::from_secs(2);
    let mut body = Limited::new(body, MOST);
    host.tasks
        .spawn(tokio::time::timeout(LONGEST, async move { while let Some(Ok(_)) = body.frame().await {} }));
}
