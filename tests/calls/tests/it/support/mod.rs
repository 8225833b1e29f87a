//! A provider and a client for it, over either kind of connection.

pub mod curl;
pub mod feed;
pub mod work;

use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::Duration;

use rpc_core::{Client, ClientBuilder, ErrorKind, Outcome, Provider, ProviderBuilder, Proxy, Result, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// Longer than any healthy wait on a busy machine.
pub const LONG: Duration = Duration::from_secs(60);

/// A deadline that is meant to pass, yet leaves a busy machine the time to start the handler.
pub const SHORT: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Upgraded,
    /// Through a proxy that lets no upgrade through.
    Posted,
}

pub const WAYS: [Way; 2] = [Way::Upgraded, Way::Posted];

pub struct Rig {
    pub provider: Provider,
    pub address: SocketAddr,
    _front: Option<AbortOnDropHandle<()>>,
}

impl Rig {
    pub async fn start(way: Way, builder: ProviderBuilder) -> Self {
        let provider = builder.start().await.unwrap();
        if way == Way::Upgraded {
            return Self { address: provider.local_addr(), provider, _front: None };
        }
        let (listener, address) = listen().await;
        Self { _front: Some(without_upgrades(listener, provider.local_addr())), address, provider }
    }

    pub async fn of<P>(server: Server<P>) -> Self {
        Self::start(Way::Upgraded, Provider::builder().service(server)).await
    }

    pub fn proxy<P: Proxy>(&self) -> P {
        proxy(&[self.address])
    }
}

pub fn client(addresses: &[SocketAddr]) -> ClientBuilder {
    let list: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    let registry = rpc_registry::connect_lazy(&format!("static://{}", list.join(","))).unwrap();
    Client::builder().registry(registry).connect_timeout(LONG).provider_wait(LONG).timeout(LONG)
}

pub fn proxy<P: Proxy>(addresses: &[SocketAddr]) -> P {
    client(addresses).build().unwrap().proxy()
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Passes bytes on as they are, but spoils the offer of an upgrade. So the provider's own listener sees every POST.
fn without_upgrades(listener: TcpListener, provider: SocketAddr) -> AbortOnDropHandle<()> {
    async fn forward(mut client: TcpStream, provider: SocketAddr) -> std::io::Result<()> {
        const OFFER: &[u8] = b"upgrade: rpc/1";
        let mut provider = TcpStream::connect(provider).await?;
        client.set_nodelay(true)?;
        provider.set_nodelay(true)?;
        let ((mut from_client, mut to_client), (mut from_provider, mut to_provider)) =
            (client.split(), provider.split());
        let requests = async {
            let mut buffer = vec![0; 64 * 1024];
            while let read @ 1.. = from_client.read(&mut buffer).await? {
                if let Some(at) = buffer[..read.min(256)].windows(OFFER.len()).position(|part| part == OFFER)
                {
                    buffer[at] = b'x';
                }
                to_provider.write_all(&buffer[..read]).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = requests => ended,
            ended = tokio::io::copy(&mut from_provider, &mut to_client) => ended.map(drop),
        }
    }
    AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(forward(client, provider));
        }
    }))
}

/// Checks the kind, the outcome and a part of the text, and gives the error.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, outcome: Outcome, text: &str) -> rpc_core::Error {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (kind, outcome), "{error}");
    assert!(error.to_string().contains(text), "{text:?} is not in: {error}");
    error
}
