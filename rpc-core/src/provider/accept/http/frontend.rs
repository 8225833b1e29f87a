//! Lets another crate answer requests on the provider's own port, as `rpc-grpc` does.
//!
//! A [`Frontend`] knows a protocol that runs over HTTP. The provider keeps the connections, TLS, credentials, admission
//! and the drain, and hands it each request as an [`Exchange`].

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::watch;

use super::call::account_of;
use super::large;
use super::read_ahead::read_ahead;
use super::response::ResponseBody;
use crate::error::BoxError;
use crate::provider::accept::auth::Caller;
use crate::provider::accept::connections::Peer;
use crate::provider::accept::dispatch::{self, Dispatched};
use crate::provider::accept::host::{Host, count_refusal};
use crate::provider::admit::{Account, Charge};
use crate::transport::{Call, Format, Hosted, Limits, Reply};
pub use crate::wire::frame::BULK;
use crate::{Error, ErrorKind, Result};

/// A protocol that shares a provider's port. Give one to [`ProviderBuilder::frontend`](crate::ProviderBuilder::frontend).
pub trait Frontend: Send + Sync + 'static {
    /// Called once, before the provider listens. An error stops the start.
    fn start(&mut self, hosted: &[Hosted], limits: Limits) -> Result<()>;

    /// Whether a request with these headers is for it.
    fn takes(&self, headers: &HeaderMap) -> bool;

    /// Whether this path is open to anyone, as health is. Its requests' credentials are not read, and they can make no call.
    fn is_public(&self, path: &str) -> bool {
        let _ = path;
        false
    }

    /// Answers a request that it [`takes`](Self::takes). The future is dropped if the caller leaves.
    fn answer(
        &self,
        request: Request<RequestBody>,
        exchange: Exchange,
    ) -> BoxFuture<'_, Response<ResponseBody>>;
}

/// The body of a request to a [`Frontend`].
pub type RequestBody = UnsyncBoxBody<Bytes, BoxError>;

/// The provider, as one request sees it.
pub struct Exchange {
    host: Arc<Host>,
    peer: Option<Arc<Peer>>,
    /// The verdict on the request's credential.
    caller: Result<(Caller, Arc<Account>)>,
    /// Counts a large reply until it has been written.
    reply: Option<Charge>,
}

/// Memory that is counted against a caller. Dropping it gives the memory back.
pub struct Reservation {
    host: Arc<Host>,
    account: Arc<Account>,
    /// Most requests never need one.
    charge: Option<Charge>,
}

impl Exchange {
    /// Takes the provider's own token out of `headers`, so that it can't reach a handler as metadata.
    pub(super) fn new(
        host: Arc<Host>,
        peer: Option<Arc<Peer>>,
        caller: Result<Caller>,
        headers: &mut HeaderMap,
    ) -> Self {
        if host.credentials.has_tokens() {
            headers.remove(AUTHORIZATION);
        }
        let caller = caller.map(|caller| {
            let account = account_of(&host, headers, &caller, peer.as_deref());
            (caller, account)
        });
        Self { host, peer, caller, reply: None }
    }

    /// Fails unless the request showed a valid credential.
    pub fn check_credential(&self) -> Result<()> {
        self.caller().map(drop)
    }

    /// Counts a request that the frontend turns away before it becomes a [`call`](Self::call), and marks it `NotRun`.
    pub fn refuse(&self, error: Error) -> Error {
        count_refusal(error)
    }

    /// Whether the provider takes calls.
    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.host.readiness()
    }

    /// Ends when the provider begins to drain.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        self.host.draining.clone().cancelled_owned()
    }

    /// How long the peer may stall in a request.
    pub fn idle_timeout(&self) -> Duration {
        self.host.timeouts.idle
    }

    /// An empty reservation, for bytes that the frontend buffers.
    pub fn reservation(&self) -> Result<Reservation> {
        Ok(Reservation { host: self.host.clone(), account: self.caller()?.1.clone(), charge: None })
    }

    /// For a body that is read only as fast as a handler wants it. What may pile up unread is counted against the caller,
    /// and if there is no room for that, the body ends in an [`Error`].
    pub fn read_ahead(&self, body: RequestBody) -> Result<RequestBody> {
        let pieces = read_ahead(body, self.host.buffer_charge(&self.caller()?.1));
        Ok(StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync())
    }

    /// As [`Dispatcher::call`](crate::transport::Dispatcher::call), for this request's caller. The handler may be
    /// first polled in place. Streams end when the caller's credential does.
    pub async fn call(&mut self, format: Arc<dyn Format>, call: Call) -> Result<Reply> {
        let (caller, account) = self.caller().map_err(count_refusal)?;
        let Dispatched { reply, charge } =
            dispatch::run(&self.host, account, Some(caller), format, call).await?;
        self.reply = charge;
        Ok(reply)
    }

    /// A response's body. A large one is counted while it is written. If the peer stops reading, it is cut short, and ends
    /// in the trailers that `cut_short` makes of that error.
    ///
    /// The exception is 32 MiB of bodies in the process, which are never cut, and count for at most the idle timeout.
    pub fn body(
        mut self,
        data: Bytes,
        trailers: HeaderMap,
        cut_short: impl Fn(Error) -> HeaderMap + Send + 'static,
    ) -> ResponseBody {
        if data.len() < BULK {
            return ResponseBody::with_trailers(data, trailers);
        }
        let patience = self.host.timeouts.idle;
        if let Some(whole) = large::whole(&data, &mut self.reply, patience) {
            return ResponseBody::with_trailers(whole, trailers);
        }
        let mut unsent = data.len();
        let mut pieces = large::pieces(data, self.reply, patience);
        let mut trailers = Some(trailers);
        ResponseBody::of_frames(stream::poll_fn(move |cx| {
            pieces.poll_next_unpin(cx).map(|piece| match piece {
                Some(piece) => {
                    unsent -= piece.len();
                    Some(Frame::data(piece))
                }
                None => trailers
                    .take()
                    .map(|trailers| if unsent == 0 { trailers } else { cut_short(unread(patience)) })
                    .map(Frame::trailers),
            })
        }))
    }

    /// A response's body that is made as it is sent. Each large frame is counted until it has been written.
    pub fn streamed_body(self, frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> ResponseBody {
        ResponseBody::of_frames(stream::unfold(
            (self, StreamExt::boxed(frames)),
            async |(exchange, mut frames)| {
                // Waiting for the handler's next item is not the peer's silence.
                let busy = exchange.peer.as_deref().map(Peer::busy);
                let frame = frames.next().await?.map_data(|data| exchange.counted(data));
                drop(busy);
                Some((frame, (exchange, frames)))
            },
        ))
    }

    fn counted(&self, data: Bytes) -> Bytes {
        struct Counted {
            data: Bytes,
            _charge: Charge,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.data
            }
        }
        match &self.caller {
            Ok((_, account)) if data.len() >= BULK => {
                let mut charge = self.host.buffer_charge(account);
                charge.set_bytes(data.len());
                Bytes::from_owner(Counted { data, _charge: charge })
            }
            _ => data,
        }
    }

    fn caller(&self) -> Result<&(Caller, Arc<Account>)> {
        let known = self.caller.as_ref().map_err(Clone::clone)?;
        known.0.check()?;
        Ok(known)
    }
}

impl Reservation {
    /// Changes how many bytes are counted. An increase is refused as `Overloaded` when there is no room.
    pub fn set(&mut self, bytes: usize) -> Result<()> {
        self.charge.get_or_insert_with(|| self.host.buffer_charge(&self.account)).try_set_bytes(bytes)
    }
}

fn unread(patience: Duration) -> Error {
    let message = format!("the reply was dropped, since the caller read none of it for {patience:?}");
    Error::new(ErrorKind::Timeout, message).answer_lost()
}
