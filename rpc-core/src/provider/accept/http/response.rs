//! HTTP responses: their bodies, statuses for errors, and metadata as headers.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use hyper::body::{Body, Frame, SizeHint};
use rpc_codec::Payload;

use super::large;
use crate::error::retry_after;
use crate::provider::admit::Charge;
use crate::wire::envelope::{Reply, Status};
use crate::wire::frame::BULK;
pub use crate::wire::json::JSON;
use crate::wire::json::{self, LINES, METADATA_PREFIX};
use crate::{Error, ErrorKind, Metadata, Outcome, Printable, Result};

pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
pub const METRICS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The body of a response from an [`HttpService`](crate::HttpService).
#[derive(Default)]
pub struct ResponseBody {
    whole: Bytes,
    /// Replaces `whole`.
    pieces: Option<BoxStream<'static, Frame<Bytes>>>,
    /// These follow `whole`.
    trailers: Option<HeaderMap>,
    /// What is left of `pieces`, if that is known.
    length: Option<u64>,
    /// Dropped with the body, which is after the response's head has been written.
    pub(super) sent: Option<tokio::sync::oneshot::Sender<()>>,
}

pub fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<ResponseBody> {
    let mut response = Response::new(ResponseBody { whole: body.into(), ..ResponseBody::default() });
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn failure(status: StatusCode, error: &Error) -> Response<ResponseBody> {
    respond(status, JSON, json::failure(error, None))
}

/// On a method's own path, a result has no object around it.
pub fn bare_reply(reply: Reply<Payload>) -> Response<ResponseBody> {
    let result = match reply.status {
        Status::Value(payload) => payload.into_bytes(),
        Status::Accepted => Bytes::from_static(b"null"),
        _ => return json_reply(reply),
    };
    with_metadata(respond(StatusCode::OK, JSON, result), &reply.metadata)
}

pub fn json_reply(reply: Reply<Payload>) -> Response<ResponseBody> {
    let status =
        reply.status.failure().map_or(StatusCode::OK, |failure| status_of(failure.kind, failure.outcome));
    let mut response = with_metadata(respond(status, JSON, json::answer(reply.status)), &reply.metadata);
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if status == StatusCode::TOO_MANY_REQUESTS
        && let Some(delay) = retry_after(&reply.metadata)
    {
        response.headers_mut().insert(RETRY_AFTER, (delay.as_millis().div_ceil(1000) as u64).into());
    }
    response
}

/// Keeps a large body charged until it has been written, or its peer has stopped reading.
pub fn in_pieces_if_large(
    mut response: Response<ResponseBody>,
    charge: Option<Charge>,
    patience: Duration,
) -> Response<ResponseBody> {
    let body = response.body_mut();
    if body.whole.len() >= BULK {
        body.length = Some(body.whole.len() as u64);
        body.pieces =
            Some(large::pieces(std::mem::take(&mut body.whole), charge, patience).map(Frame::data).boxed());
    }
    response
}

/// A reply stream, as JSON lines.
pub fn stream(metadata: &Metadata, lines: BoxStream<'static, Bytes>) -> Response<ResponseBody> {
    let mut response = with_metadata(respond(StatusCode::OK, LINES, Bytes::new()), metadata);
    // nginx would otherwise hold lines back until its buffer is full.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response.body_mut().pieces = Some(lines.map(Frame::data).boxed());
    response
}

fn with_metadata(mut response: Response<ResponseBody>, metadata: &Metadata) -> Response<ResponseBody> {
    for (key, value) in metadata.iter() {
        let name = HeaderName::try_from(format!("{METADATA_PREFIX}{key}"));
        if let (Ok(name), Ok(value)) =
            (name, HeaderValue::try_from(Printable(value).to_string().into_bytes()))
        {
            response.headers_mut().insert(name, value);
        }
    }
    response
}

/// Statuses that invite a retry are only for calls that did not run, since proxies act on them.
fn status_of(kind: ErrorKind, outcome: Outcome) -> StatusCode {
    use ErrorKind::*;
    match (outcome, kind) {
        (Outcome::Ran, Application) => StatusCode::UNPROCESSABLE_ENTITY,
        (Outcome::Ran, _) => StatusCode::INTERNAL_SERVER_ERROR,
        (_, Timeout) => StatusCode::GATEWAY_TIMEOUT,
        (Outcome::Unknown, _) => StatusCode::INTERNAL_SERVER_ERROR,
        (_, BadRequest | Protocol | Unsupported) => StatusCode::BAD_REQUEST,
        (_, Unauthenticated) => StatusCode::UNAUTHORIZED,
        (_, PermissionDenied) => StatusCode::FORBIDDEN,
        (_, UnknownService | UnknownVersion | UnknownMethod) => StatusCode::NOT_FOUND,
        (_, TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
        (_, Application) => StatusCode::UNPROCESSABLE_ENTITY,
        (_, KeyReused) => StatusCode::CONFLICT,
        (_, RateLimited) => StatusCode::TOO_MANY_REQUESTS,
        (_, Overloaded | Unavailable | Draining | Connect) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl ResponseBody {
    pub(super) fn with_trailers(whole: Bytes, trailers: HeaderMap) -> Self {
        Self { whole, trailers: Some(trailers), ..Self::default() }
    }

    pub(super) fn of_frames(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Self {
        Self { pieces: Some(frames.boxed()), ..Self::default() }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let is_written = self.whole.is_empty();
        let frame = match &mut self.pieces {
            Some(pieces) => ready!(pieces.poll_next_unpin(cx)),
            None if is_written => self.trailers.take().map(Frame::trailers),
            None => Some(Frame::data(std::mem::take(&mut self.whole))),
        };
        if let (Some(data), Some(length)) = (frame.as_ref().and_then(Frame::data_ref), &mut self.length) {
            *length -= data.len() as u64;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_none() && self.whole.is_empty() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.pieces {
            Some(_) => self.length.map(SizeHint::with_exact).unwrap_or_default(),
            // Some proxies end a response at its declared length, and lose the trailers.
            None if self.trailers.is_some() => SizeHint::default(),
            None => SizeHint::with_exact(self.whole.len() as u64),
        }
    }
}

impl std::fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
