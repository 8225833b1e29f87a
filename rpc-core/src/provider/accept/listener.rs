//! The provider's own port: accepts connections, and closes those that are idle or too slow.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use super::auth::until;
use super::connections::{Connections, Peer};
use super::host::Host;
use super::http::{HttpService, STREAM_WINDOW};
use super::http_io::HttpIo;
use crate::ErrorKind;
use crate::throttle::Throttle;
use crate::wire::io::{Io, Secure};

/// How long an idle HTTP connection stays open into a drain. A client that is about to reuse it gets a refusal,
/// which is safe to retry, and not a closed socket, which is not.
const LINGER: Duration = Duration::from_millis(250);

/// So many connections may keep large HTTP buffers, which admission does not count. Further ones are a little slower.
const WITH_LARGE_BUFFERS: usize = 256;

/// Bytes that a handler has not read count against this too. If it were no larger than a stream's window, one stalled
/// upload would stop every other call on its connection.
const CONNECTION_WINDOW: u32 = 256 * STREAM_WINDOW;

/// An HTTP/2 peer that has sent nothing for this long is pinged, and has as long again to answer. Nothing else would
/// end a quiet stream whose caller has vanished.
const PING_PERIOD: Duration = Duration::from_secs(60);

/// A gRPC client puts all its calls on one connection, long streams included, and queues those over this number.
const MAX_STREAMS: u32 = 4096;

/// The next connection. If descriptors have run out, one of `connections` that has shown nothing gives up its own.
pub async fn accept(listener: &TcpListener, connections: &Connections) -> (TcpStream, SocketAddr) {
    static LOG: LazyLock<Throttle> = LazyLock::new(Throttle::default);
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if let Some(suppressed) = LOG.allow() {
                    tracing::warn!(suppressed, "cannot accept a connection, and will keep trying: {error}");
                }
                sleep(Duration::from_millis(if connections.evict() { 1 } else { 50 })).await;
            }
        }
    }
}

/// Accepts until the drain begins, and then frees the port.
pub async fn run(
    listener: TcpListener,
    host: Arc<Host>,
    service: HttpService,
    secure: Option<Arc<dyn Secure>>,
) {
    while let Some((socket, from)) =
        host.draining.run_until_cancelled(accept(&listener, &host.connections)).await
    {
        // With no room the socket is simply closed. A client has sent no call yet, and goes elsewhere.
        let Some(mut peer) = host.connections.admit(Some(from.ip().to_canonical())) else { continue };
        if socket.set_nodelay(true).is_err() {
            continue;
        }
        let (owner, service, secure) = (host.clone(), service.clone(), secure.clone());
        host.tasks.spawn(async move {
            let mut io: Box<dyn Io> = Box::new(socket);
            if let Some(secure) = secure {
                let handshake = tokio::select! {
                    handshake = secure.handshake(io, "", None) => handshake,
                    () = sleep(owner.timeouts.idle) => return,
                    () = owner.draining.cancelled() => return,
                    () = peer.evicted.cancelled() => return,
                };
                match handshake {
                    Ok((secured, certified)) => {
                        io = secured;
                        peer.certified = certified;
                    }
                    Err(error) if error.kind() == ErrorKind::Unauthenticated => {
                        return owner.credentials.log_refusal(peer.address, None, &error);
                    }
                    Err(error) => return tracing::debug!("{error}"),
                }
            }
            serve(io, peer, &owner, service).await;
        });
    }
}

/// Serves HTTP on one connection, until it closes or is upgraded.
pub async fn serve(io: Box<dyn Io>, peer: Peer, host: &Host, service: HttpService) {
    let peer = Arc::new(peer);
    let handler = hyper::service::service_fn({
        let peer = peer.clone();
        move |request| service.clone().handle(request, Some(peer.clone()))
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    let crowded = host.connections.count() > WITH_LARGE_BUFFERS;
    let io: Box<dyn Io> = Box::new(HttpIo::new(io, peer.clone(), crowded));
    // Copying a small body behind its headers costs less than a vectored write, but the buffer stays.
    builder.http1().writev(crowded).header_read_timeout(None).max_buf_size(128 * 1024);
    builder
        .http2()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(if crowded { 16 * 1024 } else { 256 * 1024 })
        .max_concurrent_streams(MAX_STREAMS)
        // A client whose deadlines pass cancels many requests at once, which must not close its connection.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(64 * 1024)
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_PERIOD)
        .keep_alive_timeout(PING_PERIOD);
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(io), handler));

    // The rare events wait on a task of their own, so that each request polls one flag and not all their locks. It
    // gives how long the peer then has to finish.
    let (draining, watched, timeouts) = (host.draining.clone(), peer.clone(), host.timeouts);
    let watch = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::select! {
            () = draining.cancelled().then(|()| sleep(LINGER)) => Some(timeouts.idle),
            () = until(watched.certified.as_ref().map(|certified| certified.expires)) => Some(timeouts.idle),
            () = watched.idle(timeouts.idle, timeouts.keep_alive) => Some(LINGER),
            () = watched.evicted.cancelled() => None,
        }
    }));
    let patience = tokio::select! {
        biased;
        _ = &mut connection => None,
        patience = watch => patience.ok().flatten(),
    };
    let Some(patience) = patience else { return };
    connection.as_mut().graceful_shutdown();
    // Half a request, or a response that nobody reads, would hold a graceful shutdown for ever.
    tokio::select! {
        _ = connection => {}
        () = peer.idle(patience, patience) => {}
        () = host.halted.cancelled() => {}
    }
}
