//! Routes a request to its page, once its credential has been checked.

use std::convert::Infallible;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ALLOW, CONNECTION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body;

use super::frontend::{Exchange, Frontend};
use super::paths::{Contracts, names_in};
use super::response::{self, JSON, METRICS_TEXT, ResponseBody, failure, respond};
use super::{body, call, upgrade};
use crate::error::BoxError;
use crate::once::wire::{KEY_HEADER, keyed_reply};
use crate::provider::accept::auth::Caller;
use crate::provider::accept::connections::Peer;
use crate::provider::accept::host::{Host, refuse};
use crate::wire::handshake::{IDLE_HEADER, INSTANCE_HEADER};
use crate::{Error, ErrorKind, Result};

/// Parsed once, and not at each use.
static INSTANCE: HeaderName = HeaderName::from_static(INSTANCE_HEADER);

/// A provider's `/inner` as a tower and hyper service, from [`Provider::http_service`](crate::Provider::http_service).
///
/// It takes paths with or without the `/inner` prefix, so axum's `nest_service("/inner", service)` works. With plain
/// hyper, serve connections `with_upgrades()`.
#[derive(Clone)]
pub struct HttpService(Arc<Inner>);

struct Inner {
    host: Arc<Host>,
    instance: HeaderValue,
    /// Only the bind address keeps strangers out, so a web page must not get in by giving that address a name.
    local_only: bool,
    mounted: bool,
    contracts: Contracts,
    no_upgrades: Arc<AtomicBool>,
    frontends: Vec<Box<dyn Frontend>>,
}

impl HttpService {
    pub(in crate::provider) fn new(
        host: Arc<Host>,
        local_only: bool,
        mounted: bool,
        frontends: Vec<Box<dyn Frontend>>,
    ) -> Self {
        let instance = HeaderValue::try_from(&host.instance).expect("an instance id is hexadecimal");
        Self(Arc::new(Inner {
            host,
            instance,
            local_only,
            mounted,
            contracts: Contracts::default(),
            no_upgrades: Arc::default(),
            frontends,
        }))
    }

    /// `peer` is the connection, if the provider's own listener accepted it.
    pub(in crate::provider) fn handle<B>(
        self,
        request: Request<B>,
        peer: Option<Arc<Peer>>,
    ) -> impl Future<Output = Result<Response<ResponseBody>, Infallible>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        // The body is taken out once it has been read. The request is large, so the future holds it once and lends it.
        let mut request = request.map(Some);
        async move {
            let _busy = peer.as_deref().map(Peer::busy);
            Ok(match self.0.frontends.iter().find(|frontend| frontend.takes(request.headers())) {
                Some(frontend) => self.pass_to(&**frontend, &mut request, peer.clone()).await,
                None => self.answer(&mut request, peer.clone()).await,
            })
        }
    }

    async fn pass_to<B>(
        &self,
        frontend: &dyn Frontend,
        request: &mut Request<Option<B>>,
        peer: Option<Arc<Peer>>,
    ) -> Response<ResponseBody>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let is_public = frontend.is_public(request.uri().path());
        let caller = if is_public {
            Err(Error::new(ErrorKind::Unauthenticated, "a public path takes no credential"))
        } else {
            self.authenticate(request, peer.as_deref(), false)
        };
        let exchange = Exchange::new(self.0.host.clone(), peer, caller, request.headers_mut());
        let boxed =
            |body: Option<B>| body.map(|body| body.map_err(Into::into).boxed_unsync()).unwrap_or_default();
        let mut response = frontend.answer(std::mem::take(request).map(boxed), exchange).await;
        // A client learns whom it has reached from its health check.
        if is_public {
            response.headers_mut().insert(&INSTANCE, self.0.instance.clone());
        }
        response
    }

    async fn answer<B>(
        &self,
        request: &mut Request<Option<B>>,
        peer: Option<Arc<Peer>>,
    ) -> Response<ResponseBody>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let http1 = request.version() < http::Version::HTTP_2;
        let mut response = self.route(request, peer).await.unwrap_or_else(|error| {
            response::json_reply(keyed_reply(request.headers().contains_key(KEY_HEADER), refuse(error)))
        });
        body::discard(&self.0.host, request, &mut response);
        response.headers_mut().insert(&INSTANCE, self.0.instance.clone());
        if http1 && response.status() != StatusCode::SWITCHING_PROTOCOLS && self.0.host.check_ready().is_err()
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn route<B>(
        &self,
        request: &mut Request<Option<B>>,
        peer: Option<Arc<Peer>>,
    ) -> Result<Response<ResponseBody>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let Inner { host, local_only, mounted, contracts, no_upgrades, .. } = &*self.0;
        let path = request.uri().path();
        let page = match below_inner(path, *mounted) {
            Some("") => Page::Inner,
            Some("/") if *mounted => Page::Inner,
            Some("/health") => Page::Health,
            Some("/echo") => Page::Echo,
            Some("/services") => Page::Services,
            Some("/metrics") => Page::Metrics,
            Some("/openapi.json") => Page::OpenApi,
            Some(rest) if let Some(names) = names_in(rest) => Page::Method(names),
            _ => return Ok(not_found()),
        };
        let posted = request.method() == Method::POST;
        let (allowed, methods) = match page {
            Page::Inner => (posted || request.method() == Method::GET, "GET, POST"),
            Page::Echo | Page::Method(_) => (posted, "POST"),
            _ => (matches!(*request.method(), Method::GET | Method::HEAD), "GET, HEAD"),
        };
        if !allowed {
            let error = Error::new(ErrorKind::BadRequest, format!("this path takes only {methods}"));
            let mut response = failure(StatusCode::METHOD_NOT_ALLOWED, &error);
            response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
            return Ok(response);
        }
        if let Page::Health = page {
            return Ok(self.health());
        }

        let check_host = *local_only && matches!(page, Page::Services | Page::OpenApi | Page::Metrics);
        let caller = self.authenticate(request, peer.as_deref(), check_host)?;
        match page {
            Page::Inner if posted => call::post(host, request, None, caller, peer).await,
            Page::Method(names) => {
                let method = contracts.find(host, names)?;
                call::post(host, request, Some(method), caller, peer).await
            }
            Page::Inner => upgrade::accept(host, no_upgrades, request, caller, peer),
            Page::Echo => call::echo(host, request, caller, peer).await,
            Page::Services => Ok(respond(StatusCode::OK, JSON, contracts.services_page(host))),
            Page::OpenApi => Ok(respond(StatusCode::OK, JSON, contracts.openapi_page(host))),
            Page::Metrics | Page::Health => {
                Ok(respond(StatusCode::OK, METRICS_TEXT, crate::metrics::render()))
            }
        }
    }

    fn authenticate<B>(&self, request: &Request<B>, peer: Option<&Peer>, check_host: bool) -> Result<Caller> {
        let headers = request.headers();
        refuse_browsers(request, check_host)?;
        if headers.get(&INSTANCE).is_some_and(|meant| meant != self.0.instance) {
            return Err(Error::new(ErrorKind::Connect, "another process has taken over this address"));
        }
        let caller = self.0.host.credentials.check(headers, peer)?;
        if let Some(peer) = peer {
            peer.prove()?;
        }
        Ok(caller)
    }

    fn health(&self) -> Response<ResponseBody> {
        let mut response = match self.0.host.check_ready() {
            Ok(()) => respond(StatusCode::OK, JSON, r#"{"status":"ok"}"#),
            Err(error) => failure(StatusCode::SERVICE_UNAVAILABLE, &error),
        };
        response.headers_mut().insert(IDLE_HEADER, (self.0.host.timeouts.idle.as_millis() as u64).into());
        response
    }
}

#[derive(Clone, Copy)]
enum Page<'a> {
    Inner,
    Health,
    Echo,
    Services,
    OpenApi,
    Metrics,
    /// By its service, version and name.
    Method([&'a str; 3]),
}

/// The path without `/inner`, which the router that mounts the service may have taken off already.
fn below_inner(path: &str, mounted: bool) -> Option<&str> {
    // A service's own name may start with "inner".
    if mounted && names_in(path).is_some() {
        return Some(path);
    }
    path.strip_prefix("/inner").or(mounted.then_some(path))
}

fn not_found() -> Response<ResponseBody> {
    let paths = "/inner, /inner/SERVICE/VERSION/METHOD, /inner/health, /inner/echo, /inner/services, \
                 /inner/openapi.json and /inner/metrics";
    failure(
        StatusCode::NOT_FOUND,
        &Error::new(ErrorKind::BadRequest, format!("no such path; there are {paths}")),
    )
}

/// A browser names the page behind every POST in `Origin`, and can set no `Upgrade` of ours. That leaves a GET by a
/// page whose own name has been pointed at this machine, which `check_host` catches.
pub fn refuse_browsers<B>(request: &Request<B>, check_host: bool) -> Result<()> {
    let refuse = |why: &str| Err(Error::new(ErrorKind::PermissionDenied, why));
    if request.headers().contains_key(ORIGIN) {
        return refuse("a web page may not call a provider; the request has an `Origin` header");
    }
    let named = || authority(request.headers()).or_else(|| request.uri().authority().cloned());
    if check_host && named().is_some_and(|authority| !is_local(authority.host())) {
        return refuse("a provider with no credential shows this only at `localhost` or an IP address");
    }
    Ok(())
}

fn authority(headers: &HeaderMap) -> Option<Authority> {
    headers.get(HOST)?.as_bytes().try_into().ok()
}

fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

impl<B> hyper::service::Service<Request<B>> for HttpService
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<B>) -> Self::Future {
        Box::pin(self.clone().handle(request.map(Box::pin), None))
    }
}

impl<B> tower::Service<Request<B>> for HttpService
where
    Self: hyper::service::Service<Request<B>>,
{
    type Response = <Self as hyper::service::Service<Request<B>>>::Response;
    type Error = <Self as hyper::service::Service<Request<B>>>::Error;
    type Future = <Self as hyper::service::Service<Request<B>>>::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        hyper::service::Service::call(self, request)
    }
}

impl fmt::Debug for HttpService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService").finish_non_exhaustive()
    }
}
