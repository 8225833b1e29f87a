//! What becomes of an event or a one-way call after its turn: an ack, a later attempt or a dead letter.
//!
//! A message is moved by publishing a copy, waiting for the confirm and then acknowledging the original. A crash
//! in between leaves two of it, never none.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lapin::types::ShortString;
use rpc_core::{Printable, Result};
use tokio::time::Instant;

use crate::consumer::Received;
use crate::errors::config;
use crate::lane::Lane;
use crate::link::Link;
use crate::message::{self, Message, count_of, header};
use crate::metrics::CONSUMED;
use crate::names;
use crate::supervisor::Pause;
use crate::topology::Topology;

pub(crate) const LONGEST_DELAY: Duration = Duration::from_secs(7 * 86_400);
/// A message that kills its consumers is stopped after this many. All that a consumer had prefetched counts, so
/// the number is generous.
pub(crate) const MAX_INTERRUPTIONS: u32 = 20;
const LONGEST_CAUSE: usize = 4096;

pub(crate) enum Verdict {
    Done,
    /// It was done before.
    Duplicate,
    /// It failed, and may be tried again.
    Failed(String),
    /// Trying again would be useless or unsafe.
    Dead(String),
    /// A consumer went away with it. A classic queue keeps no count of that, so it is queued anew with one.
    Interrupted,
}

pub(crate) struct WorkQueue {
    link: Arc<Link>,
    pub name: ShortString,
    pub topology: Topology,
    dead: ShortString,
    delays: Vec<Duration>,
    lane: Lane,
}

pub(crate) fn check_delays(delays: &[Duration]) -> Result<()> {
    match delays.iter().find(|delay| !(Duration::from_millis(1)..=LONGEST_DELAY).contains(delay)) {
        Some(delay) => Err(config(format!("bad retry delay {delay:?}: it must be from 1 ms to 7 days"))),
        None => Ok(()),
    }
}

impl WorkQueue {
    /// `topology` declares the queue `name`. Dead letters go to the queue `dead`.
    pub fn new(
        link: &Arc<Link>,
        name: ShortString,
        topology: Topology,
        dead: ShortString,
        delays: &[Duration],
    ) -> Self {
        Self { link: link.clone(), name, topology, dead, delays: delays.into(), lane: Lane::new(link) }
    }

    pub async fn settle(&self, received: &Received, verdict: Verdict) {
        let result = match verdict {
            Verdict::Done => "done",
            Verdict::Duplicate => "duplicate",
            // The broker has it back already, and a copy would make two.
            _ if !received.is_held() => "interrupted",
            Verdict::Failed(cause) => self.retry(received, &cause).await,
            Verdict::Dead(cause) => self.bury(received, &cause).await,
            Verdict::Interrupted => self.requeue(received).await,
        };
        CONSUMED.with_label_values(&[self.name.as_str(), result]).inc();
        received.ack().await;
    }

    async fn retry(&self, received: &Received, cause: &str) -> &'static str {
        let failures = count_of(&received.delivery, header::FAILURES);
        let Some(&delay) = self.delays.get(failures as usize) else {
            return self.bury(received, cause).await;
        };
        let (queue, id) = (&self.name, message::id(&received.delivery).map(Printable));
        let id = id.map(tracing::field::display);
        tracing::warn!(%queue, id, "a message failed, and is tried again in {delay:?}: {}", Printable(cause));
        let copy = self.failed_copy(received, names::retry(queue, delay), cause);
        self.forward(received, copy, &Topology::retry_queue(queue, delay)).await;
        "retried"
    }

    async fn bury(&self, received: &Received, cause: &str) -> &'static str {
        let id = message::id(&received.delivery).map(Printable).map(tracing::field::display);
        tracing::error!(queue = %self.name, id, "a message goes to {}: {}", self.dead, Printable(cause));
        let copy = self.failed_copy(received, self.dead.clone(), cause);
        self.forward(received, copy, &Topology::plain_queue(&self.dead, None)).await;
        "dead"
    }

    async fn requeue(&self, received: &Received) -> &'static str {
        let interruptions = count_of(&received.delivery, header::INTERRUPTIONS).saturating_add(1);
        if interruptions > MAX_INTERRUPTIONS {
            let cause = format!("its consumer went away {interruptions} times before finishing it");
            return self.bury(received, &cause).await;
        }
        let mut copy = self.copy(received, self.name.clone());
        copy.set_number(header::INTERRUPTIONS, interruptions.into());
        self.forward(received, copy, &self.topology).await;
        "interrupted"
    }

    fn copy(&self, received: &Received, queue: ShortString) -> Message {
        let mut copy = Message::copy_of(&received.delivery, queue, |_| true);
        let key = message::routing_key(&received.delivery);
        copy.set_text(header::ROUTING_KEY, &key[..key.floor_char_boundary(255)]);
        copy
    }

    fn failed_copy(&self, received: &Received, queue: ShortString, cause: &str) -> Message {
        let mut copy = self.copy(received, queue);
        copy.set_number(header::FAILURES, u64::from(count_of(&received.delivery, header::FAILURES)) + 1);
        copy.set_text(header::CAUSE, &cause[..cause.floor_char_boundary(LONGEST_CAUSE)]);
        copy.set_number(header::FAILED_AT, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        copy.set_text(header::QUEUE, self.name.as_str());
        copy
    }

    /// Returns once the copy is safe, or the broker has taken the original back.
    async fn forward(&self, received: &Received, copy: Message, topology: &Topology) {
        let mut pause = Pause::new();
        let mut reported = false;
        while received.is_held() && !self.link.closing.is_cancelled() {
            let deadline = Instant::now() + self.link.settings.timeout;
            let Err(error) = self.lane.store(copy.clone(), topology, deadline).await else { return };
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!("a message cannot be moved to {} yet, and is held: {error}", copy.key);
            }
            pause.wait().await;
        }
    }
}
