//! What becomes of an event or a one-way call after its turn: an ack, a later attempt or a dead letter.
//!
//! A message is moved by publishing a copy, waiting for the confirm and then acknowledging the original. A crash
//! in between leaves two of it, never none.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lapin::types::ShortString;
use rpc_core::{Outcome, Printable, Result};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::consumer::Received;
use crate::errors::config;
use crate::lane::Lane;
use crate::link::Link;
use crate::message::{self, Message, count_of, header, interruptions};
use crate::metrics::CONSUMED;
use crate::names;
use crate::supervisor::Pause;
use crate::topology::Topology;

pub(crate) const LONGEST_DELAY: Duration = Duration::from_secs(7 * 86_400);
/// A message that kills its consumers is stopped after this many. All that a consumer had prefetched counts, so
/// the number is generous.
pub(crate) const MAX_INTERRUPTIONS: u32 = 20;
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const LONGEST_CAUSE: usize = 4096;

pub(crate) enum Verdict {
    Done,
    /// It was done before.
    Duplicate,
    /// It failed, and may be tried again.
    Failed(String),
    /// It did not run, and may be tried again, but must not run twice. A crash can make a retry queue deliver a
    /// message twice, so this one waits here, briefly, and goes to the back of its queue.
    Refused(String),
    /// There is no room for it now. It goes to the back of its queue, at no cost to its attempts.
    Deferred,
    /// Trying again would be useless or unsafe.
    Dead(String),
}

pub(crate) struct WorkQueue {
    link: Arc<Link>,
    pub name: ShortString,
    pub topology: Topology,
    dead: ShortString,
    delays: Vec<Duration>,
    lane: Lane,
    setting_aside: TaskTracker,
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
        let (lane, setting_aside) = (Lane::new(link), TaskTracker::new());
        setting_aside.close();
        Self { link: link.clone(), name, topology, dead, delays: delays.into(), lane, setting_aside }
    }

    /// Whether the message has been dealt with, and must not be handled now.
    ///
    /// A classic queue does not count redeliveries, so a message that kills its consumers would do so for ever. One
    /// that is redelivered is therefore queued anew, with a count.
    pub async fn set_aside(&self, received: &Received) -> bool {
        let count = interruptions(&received.delivery);
        if !received.delivery.redelivered {
            // A copy can arrive before its confirm. If it killed this process then, the original would come back too.
            if count > 0 {
                self.setting_aside.wait().await;
            }
            return false;
        }
        let _counted = self.setting_aside.token();
        if count > MAX_INTERRUPTIONS {
            let cause = format!("its consumer went away {count} times before finishing it");
            self.settle(received, Verdict::Dead(cause)).await;
            return true;
        }
        tokio::select! {
            biased;
            // Only consuming can end a shortage of memory, so it goes on without the count.
            Ok(_) = self.link.blocked() => return false,
            () = self.requeue(received) => {}
        }
        self.finish(received, "interrupted").await;
        true
    }

    pub async fn settle(&self, received: &Received, verdict: Verdict) {
        let result = match verdict {
            Verdict::Done => "done",
            Verdict::Duplicate => "duplicate",
            // The broker has it back already, and a copy would make two.
            _ if !received.is_held() => "interrupted",
            Verdict::Failed(cause) => self.retry(received, &cause).await,
            Verdict::Refused(cause) => self.offer_again(received, &cause).await,
            Verdict::Deferred => {
                self.requeue(received).await;
                "deferred"
            }
            Verdict::Dead(cause) => self.bury(received, &cause).await,
        };
        self.finish(received, result).await;
    }

    async fn finish(&self, received: &Received, result: &str) {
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

    /// Goes on for as long as the retry delays add up to.
    async fn offer_again(&self, received: &Received, cause: &str) -> &'static str {
        let hold = self.delays.first().map_or(LONGEST_HOLD, |&first| first.min(LONGEST_HOLD));
        if hold * count_of(&received.delivery, header::FAILURES) >= self.delays.iter().sum() {
            return self.bury(received, cause).await;
        }
        tokio::time::sleep(hold).await;
        self.forward(received, self.failed_copy(received, self.name.clone(), cause), &self.topology).await;
        "retried"
    }

    async fn bury(&self, received: &Received, cause: &str) -> &'static str {
        let id = message::id(&received.delivery).map(Printable).map(tracing::field::display);
        tracing::error!(queue = %self.name, id, "a message goes to {}: {}", self.dead, Printable(cause));
        let copy = self.failed_copy(received, self.dead.clone(), cause);
        self.forward(received, copy, &Topology::plain_queue(&self.dead, None)).await;
        "dead"
    }

    async fn requeue(&self, received: &Received) {
        self.forward(received, self.copy(received, self.name.clone()), &self.topology).await;
    }

    fn copy(&self, received: &Received, queue: ShortString) -> Message {
        let mut copy = Message::copy_of(&received.delivery, queue, |_| true);
        if received.delivery.redelivered {
            copy.set_number(header::INTERRUPTIONS, interruptions(&received.delivery).into());
        }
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
    async fn forward(&self, received: &Received, mut copy: Message, topology: &Topology) {
        let mut pause = Pause::new();
        let mut reported = false;
        // Closing the broker ends the channel and so this loop. Leaving any sooner would ack with no copy stored.
        while received.is_held() {
            let deadline = Instant::now() + self.link.settings.timeout;
            let Err(error) = self.lane.store(copy.clone(), topology, deadline).await else { return };
            // The first copy may have been stored, so a second says that it could be a repeat.
            if error.outcome() != Outcome::NotRun {
                copy.set_number(header::INTERRUPTIONS, u64::from(interruptions(&received.delivery)) + 1);
            }
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!("a message cannot be moved to {} yet, and is held: {error}", copy.key);
            }
            pause.wait().await;
        }
    }
}
