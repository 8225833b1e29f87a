//! The floor for JSON over HTTP: hyper, sending each body back unparsed.

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

pub async fn serve() -> Result<()> {
    crate::accept(|socket| http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(echo)))
        .await
}

async fn echo(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    Ok(Response::new(Full::new(request.into_body().collect().await?.to_bytes())))
}
