//! `redis://` and its Sentinel, Cluster and TLS forms.

mod change;
mod connection;
mod follow;
mod lease;
mod link;
mod locate;
mod settings;
mod store;
#[cfg(feature = "tls")]
mod tls;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::{fmt, io};

use futures_util::{StreamExt, TryStreamExt, stream};
use rpc_core::registry::{Adjustment, Membership, Record, Registration, check_name};
use rpc_core::{Error, ErrorKind, Registry, Result, async_trait};
use tokio::net::{UdpSocket, lookup_host};
use tokio::sync::watch;

use self::connection::{Connection, Fault};
use self::link::Link;
use self::settings::Settings;
use self::store::Service;
use crate::address::Address;
use crate::url::Url;
use crate::watches::ServiceWatches;
use crate::{Backend, Start, format};

/// How many services `list` reads at a time.
const LIST_WIDTH: usize = 32;

pub(crate) struct Redis {
    link: Arc<Link>,
    services: ServiceWatches,
    start: Start,
}

impl Redis {
    pub fn open(url: Url, start: Start) -> Result<Self> {
        let link = Arc::new(Link::start(Settings::from_url(url)?)?);
        Ok(Self { link, services: ServiceWatches::new()?, start })
    }

    async fn read(&self, connection: Arc<Connection>, only: Option<&str>) -> Result<Vec<Record>, Fault> {
        let (link, connection) = (&self.link, &connection);
        let mut services = link.store.services(connection).await?;
        services.retain(|service| only.is_none_or(|name| name == service.name));
        let reads = stream::iter(services).map(|service| async move {
            let (_, values) = link.store.snapshot(connection, &service).await?;
            Ok(values.iter().filter_map(|value| change::decode(value, &service, &link.health)).collect())
        });
        reads.buffer_unordered(LIST_WIDTH).try_concat().await.map(format::sorted)
    }
}

#[async_trait]
impl Backend for Redis {
    async fn reach(&self) -> Result<()> {
        self.link.attempted().await.map(drop).map_err(|fault| self.link.health.error(fault))
    }
}

#[async_trait]
impl Registry for Redis {
    async fn register(&self, records: Vec<Record>) -> Result<Box<dyn Registration>> {
        format::check_all(&records)?;
        Ok(Box::new(lease::Lease::take(self.link.clone(), records, self.start).await?))
    }

    fn watch(&self, service: &str, version: &str) -> watch::Receiver<Option<Membership>> {
        let (link, followed) = (self.link.clone(), Service::new(service, version));
        self.services
            .service(service, version, move |sender| follow::follow(link.clone(), followed.clone(), sender))
    }

    async fn list(&self, service: Option<&str>) -> Result<Vec<Record>> {
        self.link.request(|connection| self.read(connection, service)).await
    }

    fn health(&self) -> Result<()> {
        self.link.health.check()
    }

    async fn adjust(&self, instance: &str, change: Adjustment) -> Result<()> {
        let (field, value) = match change {
            Adjustment::Drain => ("drained", "true".to_owned()),
            Adjustment::Resume => ("drained", "false".to_owned()),
            Adjustment::Weight(weight) => {
                ("weight", weight.map(|weight| weight.to_string()).unwrap_or_default())
            }
            other => return Err(Error::new(ErrorKind::Unsupported, format!("cannot store {other:?}"))),
        };
        let (store, value) = (&self.link.store, &value);
        let adjust = |connection: Arc<Connection>| async move {
            store.adjust(&connection, instance, field, value).await
        };
        if check_name("instance id", instance).is_ok() && self.link.request(adjust).await? {
            return Ok(());
        }
        Err(self.link.health.unknown_instance(instance))
    }

    async fn local_ip(&self) -> Result<Option<IpAddr>> {
        if let Some(connection) = self.link.current() {
            return Ok(Some(connection.local_ip));
        }
        let mut faults = Vec::new();
        for seed in &self.link.settings().seeds {
            match route_to(seed).await {
                Ok(ip) => return Ok(Some(ip)),
                Err(cause) => faults.push(format!("no route to {seed}: {cause}")),
            }
        }
        Err(self.link.health.error(faults.join("; ")))
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.link.health.name)
    }
}

/// The address that this machine would send from. Connecting a UDP socket picks a route and sends nothing.
async fn route_to(server: &Address) -> io::Result<IpAddr> {
    let mut targets: Vec<SocketAddr> = lookup_host((server.host.as_str(), server.port)).await?.collect();
    // Nothing has shown that IPv6 works, and a provider's usual wildcard is 0.0.0.0.
    targets.sort_by_key(SocketAddr::is_ipv6);
    let mut route = Err(io::Error::other("the name has no address"));
    for target in targets {
        let any: IpAddr =
            if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let probe = async {
            let socket = UdpSocket::bind((any, 0)).await?;
            socket.connect(target).await?;
            Ok(socket.local_addr()?.ip())
        };
        route = probe.await;
        if route.is_ok() {
            break;
        }
    }
    route
}
