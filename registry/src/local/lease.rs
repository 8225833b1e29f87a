//! A provider's locked file.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rpc_core::registry::{Record, Registration};
use rpc_core::{Result, async_trait};
use tokio_util::task::AbortOnDropHandle;

use super::Shared;
use super::folder::{ADJUSTMENT, LEASE, WITHDRAWN, at, unique_name, unless_missing};
use crate::format;
use crate::health::{Event, Reporter};

pub(super) struct Lease {
    claim: Arc<Claim>,
    _renewing: AbortOnDropHandle<()>,
}

struct Claim {
    shared: Arc<Shared>,
    name: String,
    records: Vec<Record>,
    /// Holds the lock. `None` once the lease has ended, which a renewal still under way must not undo.
    file: Mutex<Option<File>>,
    reporter: Reporter,
}

impl Lease {
    pub async fn take(shared: Arc<Shared>, records: Vec<Record>) -> Result<Self> {
        let reporter = shared.health.reporter();
        let claim =
            Claim { shared: shared.clone(), name: unique_name(), records, file: Mutex::default(), reporter };
        let write = move |shared: &Shared| {
            *claim.file.lock() = Some(claim.write(LEASE)?);
            // Clears away what earlier providers left, even if nobody ever watches.
            if shared.scanner.lock().is_overdue() {
                let _ = shared.scan();
            }
            Ok(Arc::new(claim))
        };
        let claim = shared.blocking(write).await?;
        let renewing = tokio::spawn(claim.clone().keep());
        Ok(Self { claim, _renewing: AbortOnDropHandle::new(renewing) })
    }
}

#[async_trait]
impl Registration for Lease {
    async fn deregister(self: Box<Self>) -> Result<()> {
        let claim = self.claim.clone();
        // The lease goes only after this, when `self` drops, so no watcher takes the provider for crashed.
        self.claim.shared.blocking(move |_| claim.write(WITHDRAWN).map(drop)).await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let folder = &self.claim.shared.folder;
        let mut file = self.claim.file.lock();
        // If this fails, the next scan removes the file, which is unlocked by then.
        let _ = fs::remove_file(folder.file(&self.claim.name, LEASE));
        *file = None;
        folder.change_mark();
    }
}

impl Claim {
    fn write(&self, ending: &str) -> io::Result<File> {
        let text: String = self.records.iter().map(|record| format::encode(record) + "\n").collect();
        self.shared.folder.publish(&self.shared.folder.file(&self.name, ending), &text)
    }

    async fn keep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.shared.renew).await;
            let claim = self.clone();
            let _ = self.shared.blocking(move |_| Ok(claim.reporter.observe(claim.renew()))).await;
        }
    }

    /// Writes the file again if it was removed, and keeps the provider's adjustments from growing old.
    fn renew(&self) -> io::Result<()> {
        let mut held = self.file.lock();
        let Some(file) = &mut *held else { return Ok(()) };
        let folder = &self.shared.folder;
        if folder.file(&self.name, LEASE).exists() {
            file.set_modified(SystemTime::now())?;
        } else {
            *file = self.write(LEASE)?;
        }
        for instance in self.records.iter().filter_map(|record| record.instance.as_deref()) {
            let path = folder.file(instance, ADJUSTMENT);
            let touched = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            unless_missing(touched).map_err(at(&path))?;
        }
        self.shared.health.count(Event::Renewal);
        Ok(())
    }
}
