//! Service registries for `rpc-core`, chosen by URL.
//!
//! | URL | For |
//! |---|---|
//! | `redis://`, `redis+sentinel://`, `redis+cluster://` | production; `rediss` in place of `redis` for TLS |
//! | `local://`, `local:///dir` | processes on one machine, with no server |
//! | `static://host:port,host:port`, `dns://name:port` | fixed lists and headless services |
//! | `memory://`, `memory://name` | tests, in one process |
//!
//! `?namespace=` separates environments. `docs/registries.md` has the other options.
//! [`Config`] reads the URL, and the other settings of clients and providers, from a file or the environment.
//!
//! ```
//! use rpc_core::registry::Record;
//!
//! # #[tokio::main] async fn main() -> rpc_core::Result<()> {
//! let registry = rpc_registry::connect("memory://example").await?;
//! let registration = registry.register(vec![Record::new("HelloService", "1.0", "127.0.0.1:7000")]).await?;
//! assert_eq!(registry.list(None).await?[0].address, "127.0.0.1:7000");
//! registration.deregister().await
//! # }
//! ```

mod address;
mod config;
mod fixed;
mod format;
mod health;
#[cfg(unix)]
mod local;
mod memory;
mod redis;
mod url;
mod view;
mod watches;

use std::sync::Arc;

use rpc_core::{Error, ErrorKind, Registry, Result, async_trait};

pub use crate::config::{Balancing, Config, Secret};
use crate::url::Url;

/// Opens the registry at `url`, and fails if it cannot be reached.
///
/// Once open, it reconnects by itself. No error, log line or `Debug` output holds a password from the URL.
pub async fn connect(url: &str) -> Result<Arc<dyn Registry>> {
    let registry = open(url, Start::Checked)?;
    registry.reach().await?;
    Ok(registry)
}

/// Opens the registry at `url` without waiting for it, so that a process can start during an outage.
///
/// Registering then succeeds even while Redis is away, and the records appear when it does.
/// [`Registry::health`] tells whether it has been reached.
///
/// # Errors
///
/// If the URL is bad, or there is no tokio runtime for the background work.
pub fn connect_lazy(url: &str) -> Result<Arc<dyn Registry>> {
    Ok(open(url, Start::Lazy)?)
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    Checked,
    Lazy,
}

#[async_trait]
trait Backend: Registry {
    /// Makes the first contact, if there is anything to contact.
    async fn reach(&self) -> Result<()> {
        Ok(())
    }
}

fn open(url: &str, start: Start) -> Result<Arc<dyn Backend>> {
    let url = Url::parse(url)?;
    Ok(match url.scheme.as_str() {
        "memory" => Arc::new(memory::Memory::open(url)?),
        #[cfg(unix)]
        "local" => Arc::new(local::Local::open(url)?),
        #[cfg(not(unix))]
        "local" => return Err(Error::new(ErrorKind::Unsupported, "local:// needs a Unix system")),
        "static" => Arc::new(fixed::Fixed::open_static(url)?),
        "dns" => Arc::new(fixed::Fixed::open_dns(url)?),
        "redis" | "rediss" | "redis+sentinel" | "rediss+sentinel" | "redis+cluster" | "rediss+cluster" => {
            Arc::new(redis::Redis::open(url, start)?)
        }
        other => return Err(url::bad(format!("unknown scheme `{other}`; {}", url::SCHEMES))),
    })
}

/// The runtime that will own a registry's background tasks.
fn runtime() -> Result<tokio::runtime::Handle> {
    tokio::runtime::Handle::try_current()
        .map_err(|_| Error::new(ErrorKind::Config, "a registry must be opened inside a tokio runtime"))
}
