//! Publishing with confirms.
//!
//! The broker answers a missing exchange, a missing right or an oversized body by closing the channel. So each
//! publisher has a channel of its own, its lane, and a large message travels in a lane by itself.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use lapin::{Channel, Confirmation};
use rpc_core::{Error, ErrorKind, Outcome, Result};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;

use crate::errors;
use crate::link::Link;
use crate::message::{Message, header, number_of};
use crate::topology::Topology;

/// What one broker handle may have sent and not had confirmed. It bounds memory when the broker stops reading.
pub(crate) const UNCONFIRMED_BYTES: usize = 64 << 20;
/// What the smallest message counts as, which bounds their number too.
const LEAST_COST: usize = 16 << 10;
/// No sane broker's limit is below this.
pub(crate) const LARGE: usize = 256 << 10;
pub(crate) const MANDATORY: BasicPublishOptions = BasicPublishOptions { mandatory: true, immediate: false };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Routing {
    /// Every queue that it matched has it.
    Stored,
    /// It matched no queue.
    Returned,
}

/// Settles, once, the race between sending a message and giving up on it.
#[derive(Clone, Default)]
pub(crate) struct Ticket(Arc<AtomicBool>);

impl Ticket {
    /// True for the first caller alone.
    pub fn take(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }
}

pub(crate) struct Lane {
    link: Arc<Link>,
    topology: Arc<Topology>,
    jobs: mpsc::Sender<Job>,
}

struct Job {
    message: Message,
    ticket: Ticket,
    result: oneshot::Sender<Result<Routing>>,
    budget: OwnedSemaphorePermit,
}

struct Flight {
    sequence: u64,
    size: usize,
    confirmation: BoxFuture<'static, lapin::Result<Confirmation>>,
    result: oneshot::Sender<Result<Routing>>,
    _budget: OwnedSemaphorePermit,
}

impl Lane {
    /// A lane that needs nothing declared. Its channel opens with its first message.
    pub fn new(link: &Arc<Link>) -> Self {
        Self::declaring(link, Arc::default())
    }

    /// A lane that declares `topology` again whenever its channel has been closed.
    pub fn declaring(link: &Arc<Link>, topology: Arc<Topology>) -> Self {
        let (jobs, waiting) = mpsc::channel(UNCONFIRMED_BYTES / LEAST_COST);
        link.spawn(drive(link.clone(), topology.clone(), waiting));
        Self { link: link.clone(), topology, jobs }
    }

    /// Publishes at most once. An error's outcome is `NotRun` only if no queue can have the message.
    pub async fn send(&self, message: Message, deadline: Instant) -> Result<Routing> {
        let ticket = Ticket::default();
        match tokio::time::timeout_at(deadline, self.submit(message, ticket.clone())).await {
            Ok(Some(result)) => result,
            _ if ticket.take() => Err(self.link.obstacle()),
            _ => {
                let cause = self.link.obstacle();
                Err(Error::new(ErrorKind::Timeout, format!("sent, but not confirmed: {}", cause.message())))
            }
        }
    }

    /// Sends to the queue that the message's key names, and declares it with `topology` if it is missing.
    pub async fn store(&self, message: Message, topology: &Topology, deadline: Instant) -> Result<()> {
        if self.send(message.clone(), deadline).await? == Routing::Stored {
            return Ok(());
        }
        let declared = async { topology.declare(&self.link.channel().await?).await };
        tokio::time::timeout_at(deadline, declared).await.map_err(|_| self.link.obstacle())??;
        let queue = message.key.clone();
        match self.send(message, deadline).await? {
            Routing::Stored => Ok(()),
            Routing::Returned => Err(missing(&queue)),
        }
    }

    /// `None` if the link closed first.
    async fn submit(&self, message: Message, ticket: Ticket) -> Option<Result<Routing>> {
        let size = message.body.len();
        let cost = size.clamp(LEAST_COST, UNCONFIRMED_BYTES) as u32;
        let budget = self.link.unconfirmed.clone().acquire_many_owned(cost).await.ok()?;
        self.link.writable().await.ok()?;
        let alone = (size > LARGE).then(|| Self::declaring(&self.link, self.topology.clone()));
        let (result, outcome) = oneshot::channel();
        alone.as_ref().unwrap_or(self).jobs.send(Job { message, ticket, result, budget }).await.ok()?;
        outcome.await.ok()
    }
}

fn missing(queue: &ShortString) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the queue {queue} was deleted just after it was declared"))
}

/// Publishes jobs in order. A flight keeps its share of the budget until the broker answers, even if its caller
/// has left, since the message is in memory until then.
async fn drive(link: Arc<Link>, topology: Arc<Topology>, mut jobs: mpsc::Receiver<Job>) {
    let mut open: Option<Channel> = None;
    let mut flights = VecDeque::<Flight>::new();
    let mut returned = HashSet::new();
    for sequence in 0.. {
        let job = tokio::select! {
            biased;
            Some(confirmation) = async { Some(flights.front_mut()?.confirmation.as_mut().await) } => {
                if let Some(flight) = flights.pop_front() {
                    let result = judge(&flight, confirmation, &mut returned);
                    let _ = flight.result.send(result);
                }
                continue;
            }
            Some(job) = jobs.recv() => job,
            else => return,
        };
        if job.result.is_closed() {
            continue;
        }
        let channel = match &open {
            Some(channel) if channel.status().connected() => channel,
            _ => match open_channel(&link, &topology, open.is_some()).await {
                Ok(channel) => open.insert(channel),
                Err(error) => {
                    let _ = job.result.send(Err(error));
                    continue;
                }
            },
        };
        if !job.result.is_closed() && job.ticket.take() {
            flights.push_back(launch(channel.clone(), job, sequence));
        }
    }
}

async fn open_channel(link: &Link, topology: &Topology, again: bool) -> Result<Channel> {
    let channel = link.writable().await?.publishing.channel().await?;
    if again {
        topology.declare(&channel).await?;
    }
    let selected = channel.confirm_select(Default::default()).await;
    selected.map_err(|error| errors::cannot("turn on publisher confirms", &error))?;
    Ok(channel)
}

fn launch(channel: Channel, job: Job, sequence: u64) -> Flight {
    let Job { mut message, result, budget, .. } = job;
    message.set_number(header::SEQUENCE, sequence);
    let size = message.body.len();
    let mut confirmation = async move { message.publish(&channel, MANDATORY).await?.await }.boxed();
    // The first poll queues the frames, so it fixes the order.
    if let Some(early) = confirmation.as_mut().now_or_never() {
        confirmation = future::ready(early).boxed();
    }
    Flight { sequence, size, confirmation, result, _budget: budget }
}

/// lapin hands a returned message to whichever confirm comes next, which may be that of an earlier publish, though
/// never of a later one. Flights are judged in order, so each return is known by the time its own flight comes up.
fn judge(
    flight: &Flight,
    confirmation: lapin::Result<Confirmation>,
    returned: &mut HashSet<u64>,
) -> Result<Routing> {
    let accepted = confirmation.map(|confirmation| {
        let accepted = confirmation.is_ack();
        returned.extend(confirmation.take_message().and_then(|back| number_of(&back, header::SEQUENCE)));
        accepted
    });
    if returned.remove(&flight.sequence) {
        return Ok(Routing::Returned);
    }
    match accepted {
        Ok(true) => Ok(Routing::Stored),
        // Other queues may have taken it.
        Ok(false) => {
            Err(Error::new(ErrorKind::Unavailable, "a queue refused the message: it is full or has failed")
                .with_outcome(Outcome::Unknown))
        }
        Err(error) => {
            let cause = errors::cause(&error);
            Err(if cause.contains(&format!("message size {} is larger", flight.size)) {
                Error::new(ErrorKind::TooLarge, format!("the message is over the broker's limit: {cause}"))
            } else if errors::code(&error) == Some(errors::ACCESS_REFUSED) {
                errors::cannot("publish", &error).with_outcome(Outcome::Unknown)
            } else {
                errors::lost(format!("the channel closed before the broker confirmed the message: {cause}"))
            })
        }
    }
}
