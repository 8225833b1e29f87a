//! What a client knows about one service: which of its queues has providers, and how to store a one-way call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, SystemTime};

use lapin::types::ShortString;
use lapin::{BasicProperties, Channel};
use parking_lot::Mutex;
use rpc_core::transport::Attempt;
use rpc_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::pace::Paces;
use crate::calls::queues::{ONEWAY_CONTENT_TYPE, ServiceQueues};
use crate::connection::Link;
use crate::message::{Message, PERSISTENT, header};
use crate::names;
use crate::publish::{Sender, Target};
use crate::supervisor::Backoff;
use crate::topology::{Presence, inspect};

/// How long a count of consumers is trusted. A call in this time after the last provider leaves waits in the queue.
const FRESH: Duration = Duration::from_millis(250);
/// How long providers get to follow us back to a broker that was down.
const REJOIN: Duration = Duration::from_secs(3);
/// How often a call that waits for its reply checks that its queue is still up, and how long the queue gets to answer.
pub(super) const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Route {
    link: Arc<Link>,
    queues: ServiceQueues,
    pub paces: Paces,
    oneway: OnceLock<Sender>,
    priority_warning: Once,
    known: Mutex<Known>,
    /// Lets one caller count while the others wait for its answer.
    counting: tokio::sync::Mutex<Option<Channel>>,
}

#[derive(Default)]
struct Known {
    last: Option<Count>,
    ever_served: bool,
}

/// The result of counting a service's consumers.
#[derive(Clone)]
struct Count {
    began: Instant,
    /// The queue that has any.
    served: Option<Arc<ShortString>>,
    /// Whether the node that holds the usual queue is down.
    is_down: bool,
}

impl Route {
    pub fn new(link: &Arc<Link>, queues: ServiceQueues) -> Self {
        Self {
            link: link.clone(),
            queues,
            paces: Paces::default(),
            oneway: OnceLock::new(),
            priority_warning: Once::new(),
            known: Mutex::default(),
            counting: tokio::sync::Mutex::default(),
        }
    }

    pub async fn store(&self, attempt: Attempt<'_>, deadline: Instant) -> Result<()> {
        let (queue, priority) = (names::oneway(&self.queues.requests), attempt.priority.unwrap_or(0));
        if priority > 0 && !self.link.settings.oneway_priorities {
            self.priority_warning.call_once(|| {
                tracing::warn!(
                    "calls to {queue} have priorities, which need the broker's `oneway_priorities`"
                );
            });
        }
        let properties = BasicProperties::default()
            .with_content_type(ONEWAY_CONTENT_TYPE.into())
            .with_delivery_mode(PERSISTENT)
            .with_priority(priority)
            .with_app_id(attempt.program.as_ref().into())
            .with_message_id(attempt.call_id.to_string().into());
        let mut message = Message::new(queue, properties, attempt.request);
        message.set_text(header::METHOD, attempt.method);
        message.set_number(header::QUEUED_AT, queued_at());
        let start = || Sender::new(&self.link, Target::Queue(self.queues.oneway().into()));
        self.oneway.get_or_init(start).store(message.into(), deadline).await
    }

    /// The queue on which a provider was seen a moment ago.
    pub fn served_queue(&self, now: Instant) -> Option<Arc<ShortString>> {
        self.known.lock().last.as_ref().filter(|count| now < count.began + FRESH)?.served.clone()
    }

    /// The queue that has a consumer, or an error. RabbitMQ no longer has a flag that would ask this of each message.
    pub async fn find_provider(&self) -> Result<Arc<ShortString>> {
        let mut backoff = Backoff::new();
        loop {
            match self.count().await {
                Ok(Count { served: Some(queue), .. }) => return Ok(queue),
                Ok(Count { is_down, .. }) => {
                    let just_back = self.link.connected().await?.is_back_within(REJOIN);
                    // Providers that were connected to the node which failed are on their way to another.
                    if !((just_back || is_down) && self.known.lock().ever_served) {
                        return Err(unserved(&self.queues.requests));
                    }
                }
                Err(error) if error.kind() == ErrorKind::ConnectionLost => {}
                Err(error) => return Err(error),
            }
            backoff.wait().await;
        }
    }

    /// Why [`Self::find_provider`] has not returned in time.
    pub fn not_found_in_time(&self) -> Error {
        if !self.known.lock().last.as_ref().is_some_and(|count| count.is_down) {
            return self.link.not_sent();
        }
        let queue = &self.queues.requests;
        let cause =
            format!("the node that holds the queue {queue} is down, and no provider uses its standby queue");
        Error::new(ErrorKind::NoProvider, cause)
    }

    /// Returns once `queue` is known to be down. What it held is lost, and the broker tells no publisher.
    pub async fn lost(&self, queue: &ShortString) {
        let is_down =
            async || *queue == self.queues.requests && self.count().await.is_ok_and(|count| count.is_down);
        loop {
            // Twice in a row, since a queue that is only busy can be slow to answer once.
            let was_down = is_down().await;
            sleep(CHECK_EVERY).await;
            if was_down && is_down().await {
                return;
            }
        }
    }

    /// Makes the next call count again.
    pub fn forget_count(&self) {
        self.known.lock().last = None;
    }

    async fn count(&self) -> Result<Count> {
        let asked = Instant::now();
        let mut kept = self.counting.lock().await;
        // "Nobody" is never reused from before the call, or a provider that has just started would be missed.
        let is_usable =
            |last: &Count| last.began >= asked || (last.served.is_some() && last.began + FRESH > asked);
        if let Some(last) = self.known.lock().last.clone().filter(is_usable) {
            return Ok(last);
        }
        let mut channel = self.link.reuse_channel(kept.take()).await?;
        let (began, requests) = (Instant::now(), &self.queues.requests);
        let (asked_on, queue) = (channel.clone(), requests.clone());
        let look = async move { inspect(&asked_on, &queue).await };
        let amqp = self.link.connected().await?.consuming.amqp.clone();
        let presence =
            amqp.unless_stalled(requests, CHECK_EVERY, look).await.unwrap_or(Ok(Presence::Down))?;
        let mut served = (presence.consumers() > 0).then(|| requests.clone());
        if served.is_none() && !matches!(presence, Presence::Absent) {
            let standby = names::standby(requests);
            channel = match presence {
                Presence::Down => self.link.channel().await?,
                _ => channel,
            };
            let has_consumers = inspect(&channel, &standby).await.is_ok_and(|found| found.consumers() > 0);
            served = has_consumers.then_some(standby);
        }
        *kept = Some(channel);
        let count =
            Count { began, served: served.map(Arc::new), is_down: matches!(presence, Presence::Down) };
        let mut known = self.known.lock();
        known.ever_served |= count.served.is_some();
        known.last = Some(count.clone());
        Ok(count)
    }
}

/// It only grows, even if the clock is set back.
fn queued_at() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_max(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64, Relaxed);
    LAST.fetch_add(1, Relaxed)
}

pub(super) fn unserved(queue: &ShortString) -> Error {
    Error::new(ErrorKind::NoProvider, format!("no provider consumes from the queue {queue}"))
}
