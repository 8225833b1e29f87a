//! What becomes of an event or a one-way call after an attempt: an ack, a later attempt or a dead letter.
//!
//! A message is moved by publishing a copy, waiting for the confirm and then acknowledging the original. A crash
//! in between leaves two of it, never none.
//!
//! A queue that is full refuses the copy, and only consuming can make room. So a message that cannot be moved has its
//! next attempt where it is.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lapin::types::{AMQPValue, ShortString};
use rpc_core::metrics::prometheus::IntCounter;
use rpc_core::{Outcome, Printable};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::received::Received;
use crate::connection::Link;
use crate::declare::Declarer;
use crate::message::{self, Message, count_of, header, interruptions};
use crate::metrics::CONSUMED;
use crate::names;
use crate::publish::{Confirm, Sender, Target};
use crate::settings::MAX_INTERRUPTIONS;
use crate::supervisor::Backoff;
use crate::topology::{Arguments, QueueDeclaration, Topology};
use crate::verdict::Verdict;

const LONGEST_HOLD: Duration = Duration::from_secs(1);
const LONGEST_CAUSE: usize = 4096;

/// Whether the consumer has finished with a message.
#[derive(PartialEq)]
#[must_use]
pub(crate) enum Settled {
    Yes,
    /// It could not be moved, or it lost a conflict, and its next attempt is due.
    TryAgain,
}

pub(crate) struct WorkQueue {
    link: Arc<Link>,
    pub name: ShortString,
    own: Destination,
    dead: Destination,
    retries: Vec<(Duration, Destination)>,
    setting_aside: TaskTracker,
    /// The commonest result, which is worth not looking up each time.
    done: IntCounter,
}

/// A queue that copies go to.
struct Destination {
    name: ShortString,
    sender: Sender,
}

impl Destination {
    fn new(link: &Arc<Link>, topology: Topology) -> Self {
        let declarer = Arc::new(Declarer::new(link, topology));
        Self { name: declarer.queue().clone(), sender: Sender::new(link, Target::Queue(declarer)) }
    }
}

impl WorkQueue {
    /// `topology` declares the queue and then its dead letters.
    pub fn new(link: &Arc<Link>, topology: &Topology, delays: &[Duration]) -> Self {
        let name = topology.queues[0].name.clone();
        let retry = |&delay: &Duration| {
            let queue = QueueDeclaration::new(names::retry(&name, delay), Arguments::retries(&name, delay));
            (delay, Destination::new(link, Topology::of(queue)))
        };
        let setting_aside = TaskTracker::new();
        setting_aside.close();
        Self {
            link: link.clone(),
            own: Destination::new(link, topology.clone()),
            dead: Destination::new(link, Topology::of(topology.queues[1].clone())),
            retries: delays.iter().map(retry).collect(),
            setting_aside,
            done: CONSUMED.with_label_values(&[name.as_str(), "done"]),
            name,
        }
    }

    /// Whether the message has been dealt with, and must not be handled now.
    ///
    /// A classic queue does not count redeliveries, so a message that kills its consumers would do so for ever. One
    /// that it redelivers is therefore queued anew, with a count.
    pub async fn set_aside(&self, received: &Received) -> bool {
        let count = interruptions(&received.delivery);
        if !received.delivery.redelivered {
            // A copy can arrive before its confirm. If it killed this process then, the original would come back too.
            if count > 0 {
                self.setting_aside.wait().await;
            }
            return false;
        }
        if message::returns(&received.delivery).is_some() {
            return false;
        }
        let _counted = self.setting_aside.token();
        if count > MAX_INTERRUPTIONS {
            self.bury(received, &format!("its consumer went away {count} times before finishing it")).await;
            return true;
        }
        let moved = tokio::select! {
            biased;
            // Only consuming can end a shortage of memory, so it goes on without the count.
            Ok(_) = self.link.blocked() => false,
            moved = self.requeue(received) => moved,
        };
        if moved {
            self.finish(received, "interrupted").await;
        }
        moved
    }

    pub async fn settle(&self, received: &mut Received, verdict: Verdict) -> Settled {
        let (result, moved) = match verdict {
            Verdict::Done => {
                self.done.inc();
                received.ack().await;
                return Settled::Yes;
            }
            Verdict::Duplicate => ("duplicate", true),
            // The broker has it back already, and a copy would make two.
            _ if !received.is_held() => ("interrupted", true),
            Verdict::Deferred => ("deferred", Box::pin(self.requeue(received)).await),
            Verdict::Failed(cause) | Verdict::Conflict(cause)
                if let Some((delay, queue)) = self.retries.get(failures(received) as usize) =>
            {
                ("retried", Box::pin(self.retry(received, &cause, *delay, queue)).await)
            }
            Verdict::Refused(cause) if let Some(hold) = self.next_hold(received) => {
                sleep(hold).await;
                record_failure(received, &self.name, &cause);
                ("retried", Box::pin(self.requeue(received)).await)
            }
            Verdict::Failed(cause)
            | Verdict::Conflict(cause)
            | Verdict::Refused(cause)
            | Verdict::Dead(cause) => {
                Box::pin(self.bury(received, &cause)).await;
                return Settled::Yes;
            }
        };
        if !moved {
            CONSUMED.with_label_values(&[self.name.as_str(), result]).inc();
            return Settled::TryAgain;
        }
        self.finish(received, result).await;
        Settled::Yes
    }

    /// Makes the message a dead letter. It is held for as long as that takes.
    pub async fn bury(&self, received: &Received, cause: &str) {
        let (queue, dead) = (&self.name, &self.dead.name);
        let id = message::id(&received.delivery).map(Printable).map(tracing::field::display);
        tracing::error!(%queue, id, "a message goes to {dead}: {}", Printable(cause));
        let mut copy = Message::copy_of(&received.delivery, dead.clone(), |_| true);
        for (name, value) in failure_headers(received, queue, cause) {
            copy.headers.insert(name.into(), value);
        }
        self.forward(received, copy, &self.dead, None).await;
        self.finish(received, "dead").await;
    }

    async fn finish(&self, received: &Received, result: &str) {
        CONSUMED.with_label_values(&[self.name.as_str(), result]).inc();
        received.ack().await;
    }

    async fn retry(&self, received: &mut Received, cause: &str, delay: Duration, to: &Destination) -> bool {
        let queue = &self.name;
        let id = message::id(&received.delivery).map(Printable).map(tracing::field::display);
        tracing::warn!(%queue, id, "a message failed, and is tried again in {delay:?}: {}", Printable(cause));
        record_failure(received, queue, cause);
        let mut copy = Message::copy_of(&received.delivery, to.name.clone(), |_| true);
        // RabbitMQ 3.10 gives no expiry to a message that arrives while another client is still creating the queue, and
        // that one would hold up all behind it.
        copy.edit_properties(|properties| properties.with_expiration(delay.as_millis().to_string().into()));
        self.forward(received, copy, to, Some(Instant::now() + delay)).await
    }

    /// How long a refused message waits before it is offered again. That goes on for as long as the retry delays add up to.
    fn next_hold(&self, received: &Received) -> Option<Duration> {
        let hold = self.retries.first()?.0.min(LONGEST_HOLD);
        let total: Duration = self.retries.iter().map(|(delay, _)| delay).sum();
        (hold * failures(received) < total).then_some(hold)
    }

    async fn requeue(&self, received: &Received) -> bool {
        let copy = Message::copy_of(&received.delivery, self.name.clone(), |_| true);
        self.forward(received, copy, &self.own, Some(Instant::now())).await
    }

    /// Returns true once the copy is safe, or the broker has taken the original back. Returns false at `give_up`, but only
    /// if no copy can have been stored.
    async fn forward(
        &self,
        received: &Received,
        mut copy: Message,
        to: &Destination,
        mut give_up: Option<Instant>,
    ) -> bool {
        let mut backoff = Backoff::new();
        let mut reported = false;
        // Closing the broker ends the channel and so this loop. Leaving any sooner would ack with no copy stored.
        while received.is_held() {
            let deadline = Instant::now() + self.link.settings.timeout;
            let cause = match to.sender.send(copy.clone().into(), deadline).await {
                Ok(Confirm::Stored) => break,
                Ok(Confirm::Returned) => "that queue is missing".into(),
                Ok(Confirm::Refused) => "that queue is full or has failed".into(),
                Err(error) if error.outcome() == Outcome::NotRun => error.to_string(),
                Err(error) => {
                    // That copy may have been stored, so the next says that it could be a repeat.
                    copy.set_number(header::INTERRUPTIONS, u64::from(interruptions(&received.delivery)) + 1);
                    give_up = None;
                    error.to_string()
                }
            };
            if !reported {
                reported = true;
                tracing::warn!("a message cannot be moved to {}, and is held: {cause}", to.name);
            }
            backoff.wait().await;
            if give_up.is_some_and(|at| at <= Instant::now()) {
                return !received.is_held();
            }
        }
        true
    }
}

fn failures(received: &Received) -> u32 {
    count_of(&received.delivery, header::FAILURES)
}

/// Notes a failed attempt on the delivery, for its copy or for its next attempt here.
fn record_failure(received: &mut Received, queue: &ShortString, cause: &str) {
    for (name, value) in failure_headers(received, queue, cause) {
        message::set_header(&mut received.delivery, name, value);
    }
}

fn failure_headers(received: &Received, queue: &ShortString, cause: &str) -> [(&'static str, AMQPValue); 4] {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    [
        (header::FAILURES, message::number(u64::from(failures(received)) + 1)),
        (header::CAUSE, message::text(&cause[..cause.floor_char_boundary(LONGEST_CAUSE)])),
        (header::FAILED_AT, message::number(now.as_secs())),
        (header::QUEUE, message::text(queue.as_str())),
    ]
}
