//! The client's session: one channel that publishes requests and consumes their replies.
//!
//! Replies need no acks, so they may share the publishing connection even while it is blocked. Requests get no
//! confirms, since the reply is the only proof that counts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel};
use parking_lot::Mutex;
use rpc_core::{Error, ErrorKind, Result};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::pack::{self, Entry, Pack, Parcel};
use super::route::unserved;
use crate::errors;
use crate::lane::{Lane, MANDATORY, Routing};
use crate::link::Link;
use crate::message::Message;
use crate::supervisor::Supervised;
use crate::topology::classic;

/// Without confirms lapin only collects returned messages, so they are fetched this often while calls wait.
const RETURNS_EVERY: Duration = Duration::from_millis(50);

/// The calls that wait for a reply. Each belongs to a caller that is still there, which bounds them.
#[derive(Default)]
pub(super) struct Calls {
    table: Mutex<Table>,
    to_send: Notify,
    sent: Notify,
}

#[derive(Default)]
struct Table {
    next_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Result<Entry>>>,
    unsent: BTreeMap<u64, Parcel>,
}

/// One call in the table. Dropping it withdraws the request, if that has not been sent.
pub(super) struct Pending<'a> {
    calls: &'a Calls,
    id: u64,
    pub reply: oneshot::Receiver<Result<Entry>>,
}

impl Calls {
    /// Queues `parcel` under a new id.
    pub fn add(&self, mut parcel: Parcel) -> Pending<'_> {
        let (sender, reply) = oneshot::channel();
        let mut table = self.table.lock();
        let id = table.next_id;
        table.next_id += 1;
        parcel.entry.id = id;
        table.waiting.insert(id, sender);
        table.unsent.insert(id, parcel);
        drop(table);
        self.to_send.notify_one();
        Pending { calls: self, id, reply }
    }

    fn resolve(&self, results: impl IntoIterator<Item = (u64, Result<Entry>)>) {
        let mut table = self.table.lock();
        for (id, result) in results {
            if let Some(caller) = table.waiting.remove(&id) {
                let _ = caller.send(result);
            }
        }
    }

    fn fail(&self, entries: &[Entry], error: &Error) {
        self.resolve(entries.iter().map(|entry| (entry.id, Err(error.clone()))));
    }

    /// Fails the calls that `doomed` gives an error for, told whether each has been sent.
    pub fn fail_all(&self, doomed: impl Fn(bool) -> Option<Error>) {
        let mut table = self.table.lock();
        let judge = |id: &u64| Some((*id, Err(doomed(!table.unsent.contains_key(id))?)));
        let failed: Vec<_> = table.waiting.keys().filter_map(judge).collect();
        failed.iter().for_each(|(id, _)| drop(table.unsent.remove(id)));
        drop(table);
        self.resolve(failed);
    }
}

impl Pending<'_> {
    /// Whether the request was still unsent, as it now stays.
    pub fn withdraw(&self) -> bool {
        self.calls.table.lock().unsent.remove(&self.id).is_some()
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if !self.reply.is_terminated() {
            let mut table = self.calls.table.lock();
            table.waiting.remove(&self.id);
            table.unsent.remove(&self.id);
        }
    }
}

pub(super) struct Callback {
    pub link: Arc<Link>,
    pub calls: Arc<Calls>,
}

pub(super) struct Session {
    channel: Channel,
    queue: ShortString,
    replies: lapin::Consumer,
}

impl Supervised for Callback {
    type Session = Session;
    const PART: &str = "callback";

    fn name(&self) -> String {
        format!("the callback queue on {}", self.link.address)
    }

    async fn open(&mut self) -> Result<Session> {
        let channel = self.link.writable().await?.publishing.channel().await?;
        // The broker may not have noticed that the last connection is gone, and would keep its name locked.
        let queue = self.link.address.namespace.callback();
        let consuming = async {
            let private = QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() };
            channel.queue_declare(queue.clone(), private, classic(None)).await?;
            let unacknowledged = BasicConsumeOptions { no_ack: true, ..Default::default() };
            channel.basic_consume(queue.clone(), "".into(), unacknowledged, Default::default()).await
        };
        match consuming.await {
            Ok(replies) => Ok(Session { channel, queue, replies }),
            Err(error) => {
                let error = errors::cannot(format_args!("open the callback queue {queue}"), &error);
                if error.kind() != ErrorKind::ConnectionLost {
                    self.calls.fail_all(|_| Some(error.clone()));
                }
                Err(error)
            }
        }
    }

    async fn run(&mut self, session: Session, stop: &CancellationToken) -> Result<()> {
        let Session { channel, queue, replies } = session;
        let closed = || "it was closed".to_owned();
        let cause = tokio::select! {
            biased;
            cause = self.read(replies) => cause,
            ended = self.write(&channel, &queue) => ended.map_or_else(|e| errors::cause(&e), |()| closed()),
            Err(error) = self.fetch_returns(&channel) => errors::cause(&error),
            () = stop.cancelled() => closed(),
        };
        let error = errors::lost(format!("the channel to the broker ended before the reply came: {cause}"));
        self.calls.fail_all(|sent| sent.then(|| error.clone()));
        Err(errors::lost(cause))
    }
}

impl Callback {
    async fn read(&self, mut replies: lapin::Consumer) -> String {
        loop {
            match replies.next().await {
                Some(Ok(delivery)) => {
                    self.calls.resolve(entries(delivery).into_iter().map(|entry| (entry.id, Ok(entry))));
                }
                Some(Err(error)) => return errors::cause(&error),
                None => return "the broker cancelled the consumer".into(),
            }
        }
    }

    async fn write(&self, channel: &Channel, reply_to: &ShortString) -> lapin::Result<()> {
        loop {
            // Callers that are ready now get to add their requests first.
            tokio::task::yield_now().await;
            if self.link.writable().await.is_err() || !channel.status().connected() {
                return Ok(());
            }
            let parcels = std::mem::take(&mut self.calls.table.lock().unsent);
            self.calls.sent.notify_one();
            let packs = Pack::gather(parcels.into_values());
            try_join_all(packs.into_iter().map(|pack| self.publish(channel, reply_to, pack))).await?;
            self.calls.to_send.notified().await;
        }
    }

    async fn publish(&self, channel: &Channel, reply_to: &ShortString, pack: Pack) -> lapin::Result<()> {
        let properties = BasicProperties::default()
            .with_content_type(pack::CONTENT_TYPE.into())
            .with_reply_to(reply_to.clone())
            .with_correlation_id(pack.entries[0].id.to_string().into())
            .with_priority(pack.priority);
        let message = Message::bare(pack.queue.clone(), properties, pack.encode());
        let message = Message { expires: pack.deadline(), ..message };
        if !pack.is_large() {
            return message.publish(channel, MANDATORY).await.map(drop);
        }
        let deadline = pack.deadline().unwrap_or_else(|| Instant::now() + self.link.settings.timeout);
        let (lane, calls) = (Lane::new(&self.link), self.calls.clone());
        self.link.spawn(async move {
            match lane.send(message, deadline).await {
                Ok(Routing::Stored) => {}
                Ok(Routing::Returned) => calls.fail(&pack.entries, &unserved(&pack.queue)),
                Err(error) => calls.fail(&pack.entries, &error),
            }
        });
        Ok(())
    }

    async fn fetch_returns(&self, channel: &Channel) -> lapin::Result<()> {
        loop {
            if self.calls.table.lock().waiting.is_empty() {
                self.calls.sent.notified().await;
            }
            tokio::time::sleep(RETURNS_EVERY).await;
            for returned in channel.wait_for_confirms().await? {
                let error = unserved(&returned.routing_key);
                self.calls.fail(&entries(returned.delivery), &error);
            }
        }
    }
}

fn entries(delivery: Delivery) -> Vec<Entry> {
    pack::decode(delivery.data.into()).unwrap_or_else(|error| {
        tracing::warn!("a message on the callback queue is dropped: {error}");
        Vec::new()
    })
}
