//! What a Redis URL says.

use std::time::Duration;

use rpc_core::Result;

use crate::address::{self, Address};
use crate::url::{self, Login, Url};

const DEFAULT_LEASE: Duration = Duration::from_secs(15);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Settings {
    /// The URL without secrets.
    pub name: String,
    pub topology: Topology,
    /// The server, the sentinels, or some nodes of the cluster.
    pub seeds: Vec<Address>,
    pub login: Login,
    pub database: u16,
    pub namespace: String,
    pub lease: Duration,
    /// The period of renewals, of a watcher's revision checks, and of pings on an idle connection.
    pub renew: Duration,
    /// How long Redis may take to accept a connection, or stay silent while it owes an answer.
    pub timeout: Duration,
    #[cfg(feature = "tls")]
    pub tls: Option<super::tls::Tls>,
}

pub(super) enum Topology {
    Single,
    Sentinel { primary: String, login: Login },
    Cluster,
}

impl Settings {
    pub fn from_url(mut url: Url) -> Result<Self> {
        let scheme = url.scheme.clone();
        let (security, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let login = url.login()?;
        let seeds = url.hosts(Some(if kind == "sentinel" { 26379 } else { 6379 }))?;
        let namespace = url.namespace()?;
        let (lease, renew) = lease_and_renewal(&mut url)?;
        let timeout = url.duration("timeout")?.unwrap_or(DEFAULT_TIMEOUT);
        let path = url.path();
        let path = path.trim_matches('/');
        let (topology, database) = match kind {
            "sentinel" => sentinel(path, &mut url)?,
            "cluster" if database(path)? != 0 => return Err(url::bad("a cluster has only database 0")),
            "cluster" => (Topology::Cluster, 0),
            _ if seeds.len() > 1 => {
                return Err(url::bad(format!(
                    "several hosts need {scheme}+sentinel:// or {scheme}+cluster://"
                )));
            }
            _ => (Topology::Single, database(path)?),
        };
        #[cfg(feature = "tls")]
        let tls = (security == "rediss").then(|| super::tls::Tls::from_url(&mut url)).transpose()?;
        if security == "rediss" && !cfg!(feature = "tls") {
            return Err(url::bad(format!("{scheme}:// needs the `tls` feature of rpc-registry")));
        }
        url.finish()?;
        let slash = if path.is_empty() { "" } else { "/" };
        let (hosts, suffix) = (address::joined(&seeds), url::namespace_suffix(&namespace));
        Ok(Self {
            name: format!("{scheme}://{hosts}{slash}{path}{suffix}"),
            topology,
            seeds,
            login,
            database,
            namespace,
            lease,
            renew,
            timeout,
            #[cfg(feature = "tls")]
            tls,
        })
    }

    /// The time to the next renewal or check: a little early, at random, so that a crowd of processes spreads out.
    pub fn next_round(&self) -> Duration {
        self.renew.mul_f64(rand::random_range(0.9..0.99))
    }

    /// The wait before trying again what Redis refused.
    pub fn retry(&self) -> Duration {
        self.renew / 5
    }
}

fn lease_and_renewal(url: &mut Url) -> Result<(Duration, Duration)> {
    let (lease, renew) = (url.duration("lease")?, url.duration("renew")?);
    let lease = lease.unwrap_or(DEFAULT_LEASE);
    let renew = renew.unwrap_or(lease / 3);
    if renew * 2 > lease {
        return Err(url::bad(format!("option `renew` must be at most half of `lease`, which is {lease:?}")));
    }
    Ok((lease, renew))
}

fn sentinel(path: &str, url: &mut Url) -> Result<(Topology, u16)> {
    let (primary, rest) = path.split_once('/').unwrap_or((path, ""));
    let primary = url::word("the primary's name, as in redis+sentinel://host/NAME,", primary.to_owned())?;
    let login = Login { user: url.option("sentinel_user")?, password: url.option("sentinel_password")? };
    Ok((Topology::Sentinel { primary, login }, database(rest)?))
}

fn database(text: &str) -> Result<u16> {
    if text.is_empty() {
        return Ok(0);
    }
    text.parse().map_err(|_| url::bad("the path must end in a database number, such as /0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(url: &str) -> Settings {
        Settings::from_url(Url::parse(url).unwrap()).unwrap()
    }

    #[test]
    fn leases_last_15_seconds_and_are_renewed_every_5() {
        let settings = settings("redis://cache");
        assert_eq!((settings.lease.as_secs(), settings.renew.as_secs()), (15, 5));
        assert_eq!(settings.name, "redis://cache:6379");
    }

    #[test]
    fn every_part_of_a_sentinel_url_is_read() {
        let settings = settings(
            "redis+sentinel://app:p%2Fa@s+s#@one,[::1]:7/main/3?namespace=eu&sentinel_password=a%26b&lease=3s",
        );
        assert_eq!(settings.name, "redis+sentinel://one:26379,[::1]:7/main/3?namespace=eu");
        assert_eq!(settings.login.user.as_deref(), Some("app"));
        assert_eq!(settings.login.password.as_deref(), Some("p/a@s+s#"));
        assert_eq!((settings.database, settings.renew.as_secs()), (3, 1));
        let Topology::Sentinel { primary, login } = settings.topology else { panic!("not Sentinel") };
        assert_eq!((primary.as_str(), login.password.as_deref()), ("main", Some("a&b")));
    }
}
