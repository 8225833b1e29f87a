//! `local://`: processes on one machine that meet in a private folder.
//!
//! A provider is alive while it holds the lock on its lease file. The kernel frees that lock however the process
//! ends, so no clock is involved.

mod folder;
mod lease;
mod scan;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use rpc_core::registry::{Adjustment, Membership, Record, Registration};
use rpc_core::{Registry, Result, async_trait};
use tokio::sync::watch;
use tokio::time::Instant;

use self::folder::Folder;
use self::scan::{Listing, Scanner};
use crate::health::{Health, Reporter};
use crate::url::{self, Url};
use crate::view::{MAX_WITHDRAWN, View};
use crate::watches::{ServiceWatches, Watches, until_closed};
use crate::{Backend, format};

/// How often a watching process reads the small file that every writer changes.
const POLL: Duration = Duration::from_millis(25);

/// How often it tries every lock, since a killed provider changes no file.
const SCAN: Duration = Duration::from_millis(250);

const DEFAULT_RENEW: Duration = Duration::from_secs(5);

pub(crate) struct Local {
    shared: Arc<Shared>,
    /// One scan serves all services.
    listings: Watches<(), Listing>,
    services: ServiceWatches,
}

struct Shared {
    folder: Folder,
    scanner: Mutex<Scanner>,
    renew: Duration,
    health: Arc<Health>,
    scans: Reporter,
}

impl Local {
    pub fn open(mut url: Url) -> Result<Self> {
        if !url.name().is_empty() {
            return Err(url::bad(
                "local:// takes an absolute path, with three slashes: local:///some/folder",
            ));
        }
        let root = Some(url.path()).filter(|path| !matches!(path.as_str(), "" | "/"));
        let namespace = url.namespace()?;
        let renew = url.duration("renew")?.unwrap_or(DEFAULT_RENEW);
        url.finish()?;
        let path = root.as_deref().unwrap_or_default();
        let health = Health::new(format!("local://{path}{}", url::namespace_suffix(&namespace)));
        let folder = Folder::new(root.map(PathBuf::from), &namespace);
        // No outage makes a folder unfit, so even a lazy start refuses one.
        folder.prepare().map_err(|cause| health.error(cause))?;
        let shared = Shared { folder, scanner: Mutex::default(), renew, scans: health.reporter(), health };
        Ok(Self { shared: Arc::new(shared), listings: Watches::new()?, services: Watches::new()? })
    }
}

impl Backend for Local {}

#[async_trait]
impl Registry for Local {
    async fn register(&self, records: Vec<Record>) -> Result<Box<dyn Registration>> {
        format::check_all(&records)?;
        Ok(Box::new(lease::Lease::take(self.shared.clone(), records).await?))
    }

    fn watch(&self, service: &str, version: &str) -> watch::Receiver<Option<Membership>> {
        let shared = self.shared.clone();
        let listings =
            self.listings.join((), move |sender| until_closed(sender.clone(), shared.clone().poll(sender)));
        self.services.derived(service, version, listings, show)
    }

    async fn list(&self, service: Option<&str>) -> Result<Vec<Record>> {
        let mut records = self.shared.blocking(Shared::scan).await?.live;
        records.retain(|record| service.is_none_or(|name| name == record.service));
        Ok(records)
    }

    fn health(&self) -> Result<()> {
        self.shared.health.check()
    }

    async fn adjust(&self, instance: &str, change: Adjustment) -> Result<()> {
        // This also proves that the id is safe as a file name, since every live record was checked.
        if !self.list(None).await?.iter().any(|record| record.instance.as_deref() == Some(instance)) {
            return Err(self.shared.health.unknown_instance(instance));
        }
        let instance = instance.to_owned();
        self.shared.blocking(move |shared| shared.folder.adjust(&instance, change)).await
    }
}

impl fmt::Debug for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", rpc_core::Printable(&self.shared.health.name))
    }
}

impl Shared {
    /// Runs file operations off the runtime's threads.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.clone();
        let result = tokio::task::spawn_blocking(move || work(&shared)).await;
        result.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| self.health.error(cause))
    }

    fn scan(&self) -> io::Result<Listing> {
        let listing = self.scanner.lock().scan(&self.folder, &self.health);
        self.scans.observe(listing.as_ref());
        listing
    }

    async fn poll(self: Arc<Self>, sender: watch::Sender<Option<Listing>>) {
        let (mut seen, mut due) = (Vec::new(), Instant::now());
        loop {
            // The mark is read first, so a change during the scan leads to another.
            let mark = self.blocking(|shared| Ok(shared.folder.mark())).await.unwrap_or_default();
            if mark != seen || Instant::now() >= due {
                if let Ok(listing) = self.blocking(Self::scan).await
                    && sender.borrow().as_ref() != Some(&listing)
                {
                    sender.send_replace(Some(listing));
                }
                (seen, due) = (mark, Instant::now() + SCAN);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn show(view: &mut View, listing: &Listing, service: &str, version: &str) {
    let wanted = |record: &&Record| record.service == service && record.version == version;
    view.replace(listing.live.iter().filter(wanted).cloned());
    let gone: Vec<&str> =
        listing.withdrawn.iter().filter(wanted).map(format::id).filter(|id| !view.contains(id)).collect();
    gone[gone.len().saturating_sub(MAX_WITHDRAWN)..].iter().for_each(|id| view.withdraw(id));
}
