//! Counts the memory of an upload that its handler is not reading.
//!
//! HTTP/2 buffers up to a window of unread bytes for each request, and doesn't say how many it holds. So a task reads a
//! little ahead of the handler. While that task keeps up, nothing is buffered. While it has to wait, the window may fill,
//! and is counted in full.

use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, Stream, stream};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::error::BoxError;
use crate::provider::admit::Charge;
use crate::wire::frame::BULK;

/// How far an HTTP/2 peer may run ahead of the reader of one request. A message of 1 MiB fits with its framing, and
/// need not wait for more window to send its last few bytes.
pub const STREAM_WINDOW: u32 = (1024 + 64) * 1024;

/// The body's data. If there is no room to count a full window, it ends in that refusal.
pub fn read_ahead<B>(body: B, charge: Charge) -> impl Stream<Item = Result<Bytes, BoxError>> + Send
where
    B: Body<Data = Bytes, Error = BoxError> + Send + Unpin + 'static,
{
    let (sender, mut pieces) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        // The body is dropped first, which frees what it holds.
        if let Err(error) = forward(body, charge, &sender).await {
            let _ = sender.send(Err(error)).await;
        }
    }));
    stream::poll_fn(move |cx| {
        let _reading = &task;
        pieces.poll_recv(cx)
    })
}

async fn forward<B>(
    mut body: B,
    mut charge: Charge,
    sender: &mpsc::Sender<Result<Bytes, BoxError>>,
) -> Result<(), BoxError>
where
    B: Body<Data = Bytes, Error = BoxError> + Unpin,
{
    // Small frames are gathered while the handler is busy, since it takes a task's turn to hand over each piece.
    let (mut gathered, mut has_ended) = (BytesMut::new(), false);
    while !has_ended || !gathered.is_empty() {
        tokio::select! {
            biased;
            room = sender.reserve(), if !gathered.is_empty() => {
                let Ok(room) = room else { break };
                room.send(Ok(std::mem::take(&mut gathered).freeze()));
            }
            frame = next(&mut body, &mut charge), if !has_ended && gathered.len() < BULK => match frame {
                Some(data) => gathered.extend_from_slice(&data?),
                None => has_ended = true,
            },
        }
        if gathered.len() >= BULK && sender.capacity() == 0 {
            charge.try_set_bytes(STREAM_WINDOW as usize)?;
        }
    }
    Ok(())
}

async fn next<B>(body: &mut B, charge: &mut Charge) -> Option<Result<Bytes, BoxError>>
where
    B: Body<Data = Bytes, Error = BoxError> + Unpin,
{
    let frame = match body.frame().now_or_never() {
        Some(frame) => frame,
        None => {
            charge.set_bytes(0);
            body.frame().await
        }
    };
    Some(frame?.map(|frame| frame.into_data().unwrap_or_default()))
}
