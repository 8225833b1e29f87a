//! Turns an answer into headers, messages and trailers.

use bytes::Bytes;
use futures_util::{Stream, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};
use http_body::Frame;
use rpc_core::frontend::Exchange;
use rpc_core::{Context, Error, Metadata, ResponseBody, Streaming};

use crate::wire::frames::compress;
use crate::wire::headers::{ACCEPT_ENCODING, ENCODING, GRPC, GZIP, TRAILER_PREFIX, write_metadata};
use crate::wire::status::{self, Failure};

/// How to write for one client.
#[derive(Clone, Copy)]
pub struct Client {
    pub gzip: bool,
    /// How many bytes a status may take.
    pub status_room: usize,
}

pub struct Answer {
    pub metadata: Metadata,
    pub content: Content,
}

/// Messages are framed already.
pub enum Content {
    Message(Bytes),
    Messages(Streaming<Bytes>),
    Failure(Failure),
}

/// Sends a pair in the trailers of the current call's gRPC reply. Call it before the handler returns.
///
/// [`Context::set_reply_metadata`] sends a pair in the reply's headers.
pub fn set_trailer(key: &str, value: impl Into<String>) {
    Context::current().set_reply_metadata(format!("{TRAILER_PREFIX}{key}"), value);
}

pub fn respond(
    Answer { metadata, content }: Answer,
    exchange: Exchange,
    client: Client,
) -> Response<ResponseBody> {
    let (mut headers, mut trailers) = (HeaderMap::with_capacity(4), status::ok());
    headers.insert(CONTENT_TYPE, GRPC.clone());
    let body = match content {
        // With no message, the headers are the trailers.
        Content::Failure(failure) => {
            headers.insert(&ACCEPT_ENCODING, GZIP.clone());
            write_failure(failure, &metadata, client, &mut headers);
            ResponseBody::default()
        }
        Content::Message(message) => {
            split_metadata(&metadata, &mut headers, &mut trailers);
            exchange.body(if client.gzip { compress(message) } else { message }, trailers, move |error| {
                let mut trailers = HeaderMap::new();
                write_failure(Failure::of(&error), error.metadata(), client, &mut trailers);
                trailers
            })
        }
        Content::Messages(messages) => {
            split_metadata(&metadata, &mut headers, &mut trailers);
            exchange.streamed_body(frames(messages, trailers, client))
        }
    };
    if client.gzip {
        headers.insert(&ENCODING, GZIP.clone());
    }
    let mut response = Response::new(body);
    *response.headers_mut() = headers;
    response
}

fn split_metadata(metadata: &Metadata, headers: &mut HeaderMap, trailers: &mut HeaderMap) {
    write_metadata(metadata.iter().filter(|(key, _)| !key.starts_with(TRAILER_PREFIX)), headers);
    write_metadata(
        metadata.iter().filter_map(|(key, value)| Some((key.strip_prefix(TRAILER_PREFIX)?, value))),
        trailers,
    );
}

fn write_failure(failure: Failure, metadata: &Metadata, client: Client, trailers: &mut HeaderMap) {
    let pairs = metadata.iter().map(|(key, value)| (key.strip_prefix(TRAILER_PREFIX).unwrap_or(key), value));
    write_metadata(pairs, trailers);
    failure.write(client.status_room, trailers);
}

fn frames(
    messages: Streaming<Bytes>,
    trailers: HeaderMap,
    client: Client,
) -> impl Stream<Item = Frame<Bytes>> + Send {
    stream::unfold(Some((messages, trailers)), move |open| async move {
        let (mut messages, mut trailers) = open?;
        match messages.next().await {
            Some(Ok(chunk)) => {
                return Some((
                    Frame::data(if client.gzip { compress(chunk) } else { chunk }),
                    Some((messages, trailers)),
                ));
            }
            Some(Err(error)) => write_failure(Failure::of(&error), error.metadata(), client, &mut trailers),
            None => {}
        }
        Some((Frame::trailers(trailers), None))
    })
}

impl From<Content> for Answer {
    fn from(content: Content) -> Self {
        Self { metadata: Metadata::new(), content }
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self { metadata: error.metadata().clone(), content: Content::Failure(Failure::of(&error)) }
    }
}
