//! One AMQP connection on a socket that we own.
//!
//! lapin could dial by itself, but then nothing could end a connection that the broker has blocked or that has gone
//! silent, and its TLS would bring a second certificate stack.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::Stream;
use lapin::{AsyncTcpStream, Channel, ConnectionProperties};
use parking_lot::Mutex;
use rpc_core::{Error, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use super::address::Address;
use super::cork::Cork;
use super::escape::Escaping;
use crate::errors::{self, ACCESS_REFUSED};
use crate::topology::Amqp;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the broker gets to answer a close.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Connection {
    pub amqp: Arc<Amqp>,
    pub cork: Cork,
    socket: Socket,
}

/// A second handle on the socket, which ends it when dropped.
struct Socket(std::net::TcpStream);

impl Socket {
    fn sever(&self) {
        // This fails only if it has ended already.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.sever();
    }
}

impl Connection {
    /// Connects to the first host of `address` and logs in. `role` names the connection in the broker's management tools.
    pub(super) async fn dial(address: &Address, role: &str) -> Result<Self> {
        let patience = address.uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
        let dialled = tokio::time::timeout(patience, async {
            let (io, socket) = open_socket(address).await?;
            let cork = Cork::default();
            Ok(Self { amqp: Amqp::new(log_in(address, Box::new(cork.fit(io)), role).await?), cork, socket })
        });
        dialled.await.unwrap_or_else(|_| Err(unreachable(address, format!("no answer in {patience:?}"))))
    }

    pub async fn channel(&self) -> Result<Channel> {
        self.amqp.channel().await
    }

    pub fn is_open(&self) -> bool {
        self.amqp.connection.status().connected()
    }

    /// Ends the connection at once. Whatever waits on it fails.
    pub(super) fn sever(&self) {
        self.socket.sever();
    }

    pub async fn close(&self) {
        if !self.amqp.connection.status().blocked() {
            // The socket ends next whether or not the broker agrees.
            let _ =
                tokio::time::timeout(CLOSE_TIMEOUT, self.amqp.connection.close(200, "closed".into())).await;
        }
        self.sever();
    }
}

fn unreachable(address: &Address, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Connect, format!("cannot connect to {address}: {cause}"))
}

async fn open_socket(address: &Address) -> Result<(Box<dyn Io>, Socket)> {
    let failed = |error| unreachable(address, error);
    let plain = async {
        let authority = &address.uri.authority;
        let stream = TcpStream::connect((authority.host.as_str(), authority.port)).await?.into_std()?;
        stream.set_nodelay(true)?;
        io::Result::Ok((TcpStream::from_std(stream.try_clone()?)?, Socket(stream)))
    };
    if !address.is_tls() {
        let (stream, socket) = plain.await.map_err(failed)?;
        return Ok((Box::new(Escaping::new(stream)), socket));
    }
    #[cfg(feature = "tls")]
    {
        let tls = super::tls::Tls::load(address)?;
        let (stream, socket) = plain.await.map_err(failed)?;
        Ok((
            Box::new(Escaping::new(tls.secure(stream).await.map_err(|cause| unreachable(address, cause))?)),
            socket,
        ))
    }
    #[cfg(not(feature = "tls"))]
    Err(errors::config("amqps:// needs the `tls` feature of rpc-amqp"))
}

async fn log_in(address: &Address, io: Box<dyn Io>, role: &str) -> Result<lapin::Connection> {
    let io = Mutex::new(Some(io));
    let hand_over = async move |_, _| {
        let io = io.lock().take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected))?;
        Ok(AsyncTcpStream::Plain(io.compat()))
    };
    let runtime = Runtime::new(RuntimeParts::new(Tokio::current(), Timers(Tokio::current())));
    let name = format!("rpc-amqp {role} {}", address.namespace.as_str());
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    lapin::Connection::connector(address.uri.clone(), runtime, hand_over, properties).await.map_err(|error| {
        let refusal = errors::cannot(format_args!("connect to {address}"), &error);
        match refusal.kind() {
            ErrorKind::Config => refusal,
            _ if errors::code(&error) == Some(ACCESS_REFUSED) => {
                Error::new(ErrorKind::Unauthenticated, format!("{address} refused the user name or password"))
            }
            _ => unreachable(address, errors::cause(&error)),
        }
    })
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Gives lapin tokio's timers and our stream type. It opens no sockets.
#[derive(Clone, Debug)]
struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Compat<Box<dyn Io>>;
    type Sleep = tokio::time::Sleep;

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl futures_util::AsyncRead + futures_util::AsyncWrite + Send + Unpin + 'static> {
        Err::<Self::TcpStream, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Self::TcpStream>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
