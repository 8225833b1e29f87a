//! `POST /inner` in JSON and in binary, a POST to a method's own path, and `POST /inner/echo`.

use std::sync::Arc;

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::Body;

use super::body;
use super::headers::{extras, is_compressed};
use super::lines::Lines;
use super::paths::MethodPath;
use super::response::{self, JSON, ResponseBody, failure, respond};
use crate::error::BoxError;
use crate::once::wire::{has_bare_key, keyed_reply};
use crate::provider::accept::auth::Caller;
use crate::provider::accept::connections::Peer;
use crate::provider::accept::host::Host;
use crate::provider::admit::{Account, Completed, Job};
use crate::wire::handshake::BINARY_TYPE;
use crate::wire::json::has_type;
use crate::{Error, ErrorKind, Result, program};

const NO_STREAMS: &str =
    "over HTTP/1.0 a broken stream would look complete: use HTTP/1.1, also from any proxy";

/// `path` is `None` for `/inner`, where the body names the method.
pub async fn post<B>(
    host: &Arc<Host>,
    request: &mut Request<Option<B>>,
    path: Option<MethodPath>,
    caller: Caller,
    peer: Option<Arc<Peer>>,
) -> Result<Response<ResponseBody>>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let needs_no_type = path.is_some() && request.body().as_ref().is_none_or(Body::is_end_stream);
    let extras = match request.headers() {
        headers if is_compressed(headers) => {
            let error =
                Error::new(ErrorKind::BadRequest, "send the body uncompressed, with no `content-encoding`");
            let mut response = failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, &error);
            response.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            return Ok(response);
        }
        headers if has_type(headers, JSON) || needs_no_type => Some(extras(headers)?),
        headers if has_type(headers, BINARY_TYPE) && path.is_none() => None,
        _ => {
            let error = Error::new(ErrorKind::BadRequest, "send the header `content-type: application/json`");
            return Ok(failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, &error));
        }
    };
    let (binary, timeout) = (extras.is_none(), extras.as_ref().and_then(|extras| extras.timeout));
    let has_key = extras.as_ref().is_some_and(|extras| has_bare_key(&extras.metadata));
    let version = request.version();
    let account = account_of(host, request.headers(), &caller, peer.as_deref());
    let admitted = {
        let body = body::read(host, &account, request.body_mut()).await?;
        // The drain may have begun, or the token been revoked, while the body was arriving.
        host.check_ready()?;
        caller.check()?;
        match (extras, &path) {
            (Some(extras), Some(path)) => path.admit(body, extras, &account).map_err(Into::into),
            (Some(extras), None) => host.open_json(&body, extras, true, &account),
            (None, _) => host.open_binary(body, &account),
        }
    };
    let metrics = admitted.as_deref().ok().map(Job::metrics);
    let completed = match admitted {
        Ok(job) if job.method().spec.oneway => Box::pin(job.accept()).await,
        Ok(job) if job.method().spec.streams && version < Version::HTTP_11 => {
            job.metrics().refused(ErrorKind::Unsupported);
            Error::new(ErrorKind::Unsupported, NO_STREAMS).into()
        }
        // A Rust client watches its own deadline.
        Ok(mut job) => match timeout.or(job.method().spec.timeout).filter(|_| !binary) {
            None => job.run_until_dropped().await,
            Some(timeout) => {
                // A handler that blocked on this task would stop its timer too.
                job.hold();
                Box::pin(tokio::time::timeout(timeout, job.run_until_dropped())).await.unwrap_or_else(|_| {
                    Error::new(ErrorKind::Timeout, format!("no answer within {timeout:?}")).into()
                })
            }
        },
        Err(refusal) => refusal.into(),
    };

    let Completed { reply, stream, charge, .. } = completed;
    let response = match stream {
        Some(items) => {
            let form = path.map(|path| path.form);
            let lines = Lines::new(*items, form, charge, metrics, caller, account.origin.clone(), peer);
            return Ok(response::stream(&reply.metadata, lines.into_stream()));
        }
        None if binary => respond(StatusCode::OK, BINARY_TYPE, reply.standalone()),
        None if path.is_some() => response::bare_reply(keyed_reply(has_key, reply)),
        None => response::json_reply(keyed_reply(has_key, reply)),
    };
    Ok(response::in_pieces_if_large(response, charge, host.timeouts.idle))
}

pub async fn echo<B>(
    host: &Arc<Host>,
    request: &mut Request<Option<B>>,
    caller: Caller,
    peer: Option<Arc<Peer>>,
) -> Result<Response<ResponseBody>>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    // The caller's own type is never sent back, or a body could become a page.
    let content_type = if has_type(request.headers(), JSON) { JSON } else { "application/octet-stream" };
    let account = account_of(host, request.headers(), &caller, peer.as_deref());
    let body = body::read(host, &account, request.body_mut()).await?;
    let mut charge = host.buffer_charge(&account);
    charge.set_bytes(body.len());
    Ok(response::in_pieces_if_large(
        respond(StatusCode::OK, content_type, body),
        Some(charge),
        host.timeouts.idle,
    ))
}

pub fn account_of(host: &Host, headers: &HeaderMap, caller: &Caller, peer: Option<&Peer>) -> Arc<Account> {
    let program = program::named_in(headers);
    let Some(peer) = peer else { return host.shared_account(caller.name.clone(), program, None) };
    let mut last = peer.account.lock();
    last.take_if(|account| account.origin.name != caller.name || !account.origin.labels.is_program(program));
    last.get_or_insert_with(|| host.shared_account(caller.name.clone(), program, peer.address)).clone()
}
