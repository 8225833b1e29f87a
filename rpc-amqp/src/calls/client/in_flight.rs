//! The calls that wait for a reply. Each belongs to a caller that is still there, which bounds their number.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use rpc_core::{Error, Result};
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, oneshot};

use crate::calls::pack::{Entry, Outgoing};
use crate::errors;

#[derive(Default)]
pub(super) struct InFlight {
    table: Mutex<Table>,
    /// Notified when there is a request to send.
    pub added: Notify,
    sent: Notify,
}

#[derive(Default)]
struct Table {
    next_id: u64,
    waiting: FxHashMap<u64, oneshot::Sender<Result<Entry>>>,
    unsent: BTreeMap<u64, Outgoing>,
}

/// One call in the table. Dropping it withdraws the request, if that has not been sent.
pub(super) struct InFlightCall<'a> {
    calls: &'a InFlight,
    id: u64,
    reply: oneshot::Receiver<Result<Entry>>,
}

impl InFlight {
    /// Queues `request` under a new id.
    pub fn add(&self, mut request: Outgoing) -> InFlightCall<'_> {
        let (sender, reply) = oneshot::channel();
        let mut table = self.table.lock();
        let id = table.next_id;
        table.next_id += 1;
        request.entry.id = id;
        table.waiting.insert(id, sender);
        table.unsent.insert(id, request);
        drop(table);
        self.added.notify_one();
        InFlightCall { calls: self, id, reply }
    }

    pub fn unsent(&self) -> usize {
        self.table.lock().unsent.len()
    }

    /// The requests that wait to be sent, oldest first. From now on they count as sent.
    pub fn take_unsent(&self) -> impl Iterator<Item = Outgoing> + use<> {
        let unsent = std::mem::take(&mut self.table.lock().unsent);
        self.sent.notify_one();
        unsent.into_values()
    }

    /// Returns at once if a call waits, and otherwise when the next is sent.
    pub async fn until_busy(&self) {
        if self.table.lock().waiting.is_empty() {
            self.sent.notified().await;
        }
    }

    pub fn resolve(&self, results: impl IntoIterator<Item = (u64, Result<Entry>)>) {
        let mut table = self.table.lock();
        for (id, result) in results {
            if let Some(caller) = table.waiting.remove(&id) {
                let _ = caller.send(result);
            }
        }
    }

    pub fn fail(&self, entries: &[Entry], error: &Error) {
        self.resolve(entries.iter().map(|entry| (entry.id, Err(error.clone()))));
    }

    /// Fails the calls whose requests have been sent. The others stay, for the next channel.
    pub fn fail_sent(&self, error: &Error) {
        let Table { waiting, unsent, .. } = &mut *self.table.lock();
        for (_, caller) in waiting.extract_if(|id, _| !unsent.contains_key(id)) {
            let _ = caller.send(Err(error.clone()));
        }
    }

    pub fn fail_all(&self, error: &Error) {
        self.table.lock().unsent.clear();
        self.fail_sent(error);
    }
}

impl InFlightCall<'_> {
    /// It is safe to cancel, and must not be called again once it has returned.
    pub async fn reply(&mut self) -> Result<Entry> {
        (&mut self.reply).await.unwrap_or_else(|_| Err(errors::lost("the call was abandoned")))
    }

    /// Withdraws the request unless it has been sent, and returns whether it did.
    pub fn withdraw(&self) -> bool {
        self.calls.table.lock().unsent.remove(&self.id).is_some()
    }
}

impl Drop for InFlightCall<'_> {
    fn drop(&mut self) {
        if !self.reply.is_terminated() {
            let mut table = self.calls.table.lock();
            table.waiting.remove(&self.id);
            table.unsent.remove(&self.id);
        }
    }
}
