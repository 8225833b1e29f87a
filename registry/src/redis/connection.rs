//! One connection to one server, which carries both commands and pushed messages.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, ProtocolVersion, PushInfo, RedisConnectionInfo,
    RedisError, RedisResult,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::settings::Settings;
use crate::address::Address;
use crate::url::Login;

/// How many timeouts a command may take while bytes keep arriving, as they do behind a large snapshot.
const PATIENCE: u32 = 5;

/// Takes what the server pushes. It runs on the connection's task, so it must not wait.
pub(super) type OnPush = Arc<dyn Fn(PushInfo) + Send + Sync>;

pub(super) struct Connection {
    pub address: Address,
    pub local_ip: IpAddr,
    commands: MultiplexedConnection,
    timeout: Duration,
    heard: Arc<Mutex<Instant>>,
    end: Arc<End>,
    _driver: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct End {
    cause: OnceLock<Fault>,
    reached: CancellationToken,
}

/// Why a command failed. The text holds no password.
#[derive(Clone, Debug)]
pub(super) enum Fault {
    /// The connection is of no more use: closed, silent, or not to the primary.
    Lost(String),
    /// Another node of the cluster has the keys. Its host is empty if it is the same as this one's.
    Moved(Address),
    /// Redis refused this command, and would on a new connection too.
    Refused(String),
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection {
    pub async fn open(
        settings: &Settings,
        address: &Address,
        (login, database): (&Login, u16),
        on_push: OnPush,
    ) -> Result<Self, Fault> {
        let mut info = RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name()
            .set_db(database.into());
        if let Some(user) = &login.user {
            info = info.set_username(user).set_password("");
        }
        if let Some(password) = &login.password {
            info = info.set_password(password);
        }
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(move |push| {
            on_push(push);
            Ok::<(), ()>(())
        });
        let heard = Arc::new(Mutex::new(Instant::now()));
        let hearing = heard.clone();
        let handshake = async {
            let (stream, local_ip) = dial(settings, address).await?;
            let stream = InspectReader::new(stream, move |_: &[u8]| *hearing.lock() = Instant::now());
            RedisResult::Ok((MultiplexedConnection::new_with_config(&info, stream, config).await?, local_ip))
        };
        let timeout = settings.timeout;
        let ((commands, driver), local_ip) =
            tokio::time::timeout(timeout, handshake).await.map_err(|_| Fault::silent(timeout))??;
        let end = Arc::new(End::default());
        let ending = end.clone();
        let driver = tokio::spawn(async move {
            ending.reached.run_until_cancelled(driver).await;
            ending.set(Fault::Lost("the connection was closed".into()));
        });
        let (address, _driver) = (address.clone(), AbortOnDropHandle::new(driver));
        Ok(Self { address, local_ip, commands, timeout, heard, end, _driver })
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Fault> {
        self.run(|mut commands| async move { command.query_async(&mut commands).await }).await
    }

    /// Runs commands, and closes the connection if they show it to be useless.
    pub async fn run<T, F>(&self, commands: impl FnOnce(MultiplexedConnection) -> F) -> Result<T, Fault>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let result = tokio::select! {
            biased;
            result = commands(self.commands.clone()) => result.map_err(Fault::from),
            fault = self.closed() => Err(fault),
            fault = self.silence() => Err(fault),
        };
        result.map_err(|fault| if fault.is_refusal() { fault } else { self.close(fault) })
    }

    /// Closes it, and returns the first cause that was given.
    pub fn close(&self, cause: Fault) -> Fault {
        self.end.set(cause)
    }

    pub fn is_closed(&self) -> bool {
        self.end.reached.is_cancelled()
    }

    pub async fn closed(&self) -> Fault {
        self.end.reached.cancelled().await;
        self.end.cause.get().cloned().expect("the cause is set before the end is announced")
    }

    async fn silence(&self) -> Fault {
        let asked = Instant::now();
        loop {
            let deadline =
                (asked.max(*self.heard.lock()) + self.timeout).min(asked + self.timeout * PATIENCE);
            if deadline <= Instant::now() {
                return Fault::silent(self.timeout);
            }
            tokio::time::sleep_until(deadline).await;
        }
    }
}

impl End {
    fn set(&self, cause: Fault) -> Fault {
        let first = self.cause.get_or_init(|| cause).clone();
        self.reached.cancel();
        first
    }
}

async fn dial(settings: &Settings, address: &Address) -> io::Result<(Box<dyn Stream>, IpAddr)> {
    let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
    stream.set_nodelay(true)?;
    let local_ip = stream.local_addr()?.ip();
    match settings {
        #[cfg(feature = "tls")]
        Settings { tls: Some(tls), .. } => Ok((Box::new(tls.secure(&address.host, stream).await?), local_ip)),
        _ => Ok((Box::new(stream), local_ip)),
    }
}

impl Fault {
    pub fn silent(timeout: Duration) -> Self {
        Self::Lost(format!("no answer within {timeout:?}"))
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        // A pipeline reports an error for each command.
        let first = error.clone().into_server_errors().and_then(|errors| Some(errors.first()?.1.clone()));
        let error = first.map_or(error, RedisError::from);
        if error.kind() == ErrorKind::Parse {
            return Self::Lost("the answer is not in Redis's protocol".into());
        }
        let mut text = match error.code() {
            Some(code) => format!("{code} {}", error.detail().unwrap_or_default()),
            None => error.to_string(),
        };
        // A server that doesn't know a command quotes its arguments, which for a login include the password.
        text.truncate(text.find(", with args").unwrap_or(text.len()));
        match error.code() {
            Some("MOVED") => match error.redirect_node() {
                Some((node, _)) => node_address(node).map_or(Self::Lost(text), Self::Moved),
                None => Self::Lost(text),
            },
            Some("READONLY") => {
                Self::Lost("the server is a replica, and the registry needs the primary".into())
            }
            Some("NOAUTH") => Self::Lost("the server wants a password, and the URL has none".into()),
            Some("MASTERDOWN" | "CLUSTERDOWN" | "LOADING") | None => Self::Lost(text),
            Some(_) => Self::Refused(text),
        }
    }
}

/// Redis writes an IPv6 address without brackets.
fn node_address(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    Some(Address { host: host.to_owned(), port: port.parse().ok()? })
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost(cause) | Self::Refused(cause) => f.write_str(cause),
            Self::Moved(node) => write!(f, "the cluster keeps the registry's keys on {node}"),
        }
    }
}
