//! Turns one `GET /inner` into a multiplexed connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;

use super::response::{ResponseBody, failure};
use crate::provider::auth::Caller;
use crate::provider::host::Host;
use crate::provider::listener::Peer;
use crate::provider::session;
use crate::wire::UPGRADE_TOKEN;
use crate::wire::io::{Io, Upgraded};
use crate::{Error, ErrorKind, Result};

/// `impossible` is set once the server around this service has shown that it does not hand connections over.
pub fn accept<B>(
    host: &Arc<Host>,
    impossible: &Arc<AtomicBool>,
    request: &mut Request<B>,
    caller: Caller,
    peer: Option<Arc<Peer>>,
) -> Result<Response<ResponseBody>> {
    let offers = request.headers().get_all(UPGRADE).iter().filter_map(|value| value.to_str().ok());
    let offered =
        offers.flat_map(|list| list.split(',')).any(|token| token.trim().eq_ignore_ascii_case(UPGRADE_TOKEN));
    let possible = offered && !impossible.load(Relaxed);
    let Some(upgrade) = request.extensions_mut().remove::<OnUpgrade>().filter(|_| possible) else {
        let error =
            Error::new(ErrorKind::Unsupported, format!("POST a call here, or upgrade to {UPGRADE_TOKEN}"));
        return Ok(failure(StatusCode::BAD_REQUEST, &error));
    };
    host.check_ready()?;
    // In another server's listener, only upgraded connections are the provider's to count.
    let full = || Error::new(ErrorKind::Overloaded, "the provider is at its limit of connections");
    let peer = peer.or_else(|| Peer::admit(host).map(Arc::new)).ok_or_else(full)?;

    let (session_host, impossible) = (host.clone(), impossible.clone());
    // The upgrade completes only after the response below has been sent, so it needs a task of its own.
    host.tasks.spawn(async move {
        let upgrade = tokio::time::timeout(session_host.idle_timeout, upgrade);
        match session_host.common.halted.run_until_cancelled(upgrade).await {
            Some(Ok(Ok(upgraded))) => {
                let upgraded = match auto::upgrade::downcast::<TokioIo<Box<dyn Io>>>(upgraded) {
                    Ok(parts) => Upgraded { io: parts.io.into_inner(), unread: parts.read_buf },
                    Err(foreign) => {
                        Upgraded { io: Box::new(TokioIo::new(foreign)), unread: Default::default() }
                    }
                };
                session::serve(session_host, upgraded, caller).await;
            }
            Some(Ok(Err(error))) if error.is_user() && !impossible.swap(true, Relaxed) => {
                tracing::error!(
                    "serve connections `with_upgrades()`: until then calls are POSTs, and streams fail"
                );
            }
            _ => {}
        }
        drop(peer);
    });

    let mut response = Response::new(ResponseBody::default());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
    response.headers_mut().insert(UPGRADE, HeaderValue::from_static(UPGRADE_TOKEN));
    Ok(response)
}
