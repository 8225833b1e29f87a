//! The task that empties an outbox onto a channel.
//!
//! The broker answers a missing exchange, a missing right or an oversized body by closing the channel. So each sender has
//! a channel of its own, and a body that may be oversized is sent while nothing else is unconfirmed.

use std::sync::Arc;
use std::time::Duration;

use rpc_core::{Error, ErrorKind, Outcome, Result};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::confirms::{Confirm, Unconfirmed};
use super::outbox::{Job, Outbox};
use crate::connection::{Cork, Link};
use crate::declare::Declarer;
use crate::message::LARGE;
use crate::settings::UNCONFIRMED_BYTES;
use crate::supervisor::Backoff;

/// What the smallest message counts as, which bounds the number of unconfirmed ones too.
const LEAST_COST: usize = 16 << 10;
const _: () = assert!(LEAST_COST <= LARGE, "a small message is never over the broker's limit");

/// The most messages that are held back for one write.
const LONGEST_RUN: usize = 32;

/// While a quorum queue elects a leader, it refuses messages from channels that have not used it before, just as a full
/// queue would. They are sent again for this long, which is enough for one vote.
const ELECTION: Duration = Duration::from_secs(3);
/// A vote that fails is repeated only after 5 to 6 s. A lost connection is a sign that waiting for that is worthwhile.
const SLOW_ELECTION: Duration = Duration::from_secs(15);

/// Where a sender's messages go.
#[derive(Clone)]
pub(crate) enum Target {
    /// Wherever each message says. Nothing is declared.
    Anywhere,
    /// An exchange, which is declared whenever a channel is opened.
    Exchange(Arc<Declarer>),
    /// A queue, which is also declared when a message finds it missing.
    Queue(Arc<Declarer>),
}

/// The size of the oldest message, which may now be sent, and its share of the link's budget.
type Turn = (usize, OwnedSemaphorePermit);

/// A message keeps its share of the link's budget until the broker answers, even if its caller has left, since it is in
/// memory until then.
type Channel = Unconfirmed<(Job, OwnedSemaphorePermit)>;

pub(super) struct Writer {
    link: Arc<Link>,
    outbox: Arc<Outbox>,
    target: Target,
    /// Whether a message is sent again if the channel closes before its confirm.
    resend: bool,
    /// Why the target queue could not be declared, though it may exist.
    declare_error: Option<Error>,
    /// Set from the opening of a channel until its first final answer.
    resend_refused_until: Option<Instant>,
    backoff: Backoff,
}

impl Writer {
    pub fn new(link: &Arc<Link>, outbox: &Arc<Outbox>, target: Target, resend: bool) -> Self {
        let (link, outbox) = (link.clone(), outbox.clone());
        Self {
            link,
            outbox,
            target,
            resend,
            declare_error: None,
            resend_refused_until: None,
            backoff: Backoff::new(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        loop {
            self.outbox.next_size().await;
            let result = match self.open().await {
                Ok((channel, cork)) => self.write(channel, &cork).await,
                Err(error) => Err(error),
            };
            match result {
                Err(error) if error.kind() != ErrorKind::ConnectionLost => self.outbox.fail_all(&error),
                _ => self.backoff.wait().await,
            }
        }
    }

    async fn open(&mut self) -> Result<(Channel, Cork)> {
        let just_back = self.link.writable().await?.is_back_within(SLOW_ELECTION);
        self.declare_error = None;
        let may_resend_refused = match &self.target {
            Target::Anywhere => false,
            // Each try gives the exchange's other queues a duplicate, so it takes a sign that a node has failed.
            Target::Exchange(declarer) => declarer.declare().await.map(|_| just_back)?,
            // A quorum queue has not stored what it refuses. A classic queue that fails may have.
            Target::Queue(declarer) => match declarer.declare().await {
                // A program may have the right to publish to a queue that it may not declare.
                Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Config) => {
                    self.declare_error = Some(error);
                    false
                }
                is_replicated => is_replicated?,
            },
        };
        if may_resend_refused {
            let patience = if just_back { SLOW_ELECTION } else { ELECTION };
            self.resend_refused_until.get_or_insert(Instant::now() + patience);
        }
        let connection = &self.link.writable().await?.publishing;
        Ok((Channel::open(connection.channel().await?).await?, connection.cork.clone()))
    }

    /// Publishes until the channel has to be replaced, and every message on it has been answered.
    async fn write(&mut self, mut channel: Channel, cork: &Cork) -> Result<()> {
        // The largest body that is known to be within the broker's limit.
        let mut safe_size = LARGE;
        let mut ended = None;
        let mut wait_for_confirms = false;
        loop {
            wait_for_confirms &= !channel.is_empty();
            tokio::select! {
                biased;
                Some(((job, _budget), confirm)) = channel.next() => {
                    if confirm.is_ok() {
                        safe_size = safe_size.max(job.message.body.len());
                    }
                    if !self.settle(job, confirm) {
                        ended.get_or_insert(Ok(()));
                    }
                }
                next = self.next_to_send(), if ended.is_none() && !wait_for_confirms => match next {
                    Err(error) => ended = Some(Err(error)),
                    Ok(_) if !channel.is_open() => ended = Some(Ok(())),
                    Ok(turn @ (..=LEAST_COST, _)) => cork.during(|| self.send_run(&mut channel, turn)),
                    Ok((size, budget)) => {
                        wait_for_confirms = size > safe_size;
                        if size <= safe_size || channel.is_empty() {
                            self.send(&mut channel, (size, budget));
                        }
                    }
                },
                else => return ended.unwrap_or(Ok(())),
            }
        }
    }

    /// Sends a small message, and those behind it that are small too and have room. One look at the link serves them all.
    fn send_run(&self, channel: &mut Channel, first: Turn) {
        self.send(channel, first);
        for _ in 1..LONGEST_RUN {
            let Some(size @ ..=LEAST_COST) = self.outbox.peek_size() else { return };
            match self.link.unconfirmed.clone().try_acquire_many_owned(LEAST_COST as u32) {
                Ok(budget) if channel.is_open() => self.send(channel, (size, budget)),
                _ => return,
            }
        }
    }

    fn send(&self, channel: &mut Channel, (size, budget): Turn) {
        if let Some(job) = self.outbox.take(size) {
            channel.publish(job.message.clone(), (job, budget));
        }
    }

    /// Waits until the oldest message may be sent.
    async fn next_to_send(&self) -> Result<Turn> {
        let size = self.outbox.next_size().await;
        let cost = size.clamp(LEAST_COST, UNCONFIRMED_BYTES) as u32;
        let budget = self.link.unconfirmed.clone().acquire_many_owned(cost).await;
        let budget = budget.map_err(|_| self.link.not_sent())?;
        if self.link.is_blocked() {
            self.link.writable().await?;
        }
        if let Target::Queue(declarer) = &self.target {
            declarer.wait_for_migration().await?;
        }
        Ok((size, budget))
    }

    /// Answers the caller, or queues the job again. Returns whether the channel may be kept.
    fn settle(&mut self, mut job: Job, confirm: Result<Confirm>) -> bool {
        match confirm {
            Ok(Confirm::Returned) if matches!(self.target, Target::Queue(_)) && !job.was_returned => {
                job.was_returned = true;
                self.outbox.put_back(job);
                false
            }
            Ok(Confirm::Returned) if let Some(error) = &self.declare_error => {
                job.finish(Err(error.clone()));
                true
            }
            Ok(Confirm::Refused) if self.resend_refused_until.is_some_and(|end| Instant::now() < end) => {
                if let Target::Exchange(_) = self.target {
                    job.outcome = Outcome::Unknown;
                }
                job.was_refused = true;
                self.outbox.put_back(job);
                false
            }
            Ok(confirm) => {
                self.backoff = Backoff::new();
                self.resend_refused_until = None;
                job.finish(Ok(confirm));
                true
            }
            Err(error) if self.resend && error.kind() == ErrorKind::ConnectionLost => {
                job.outcome = Outcome::Unknown;
                self.outbox.put_back(job);
                false
            }
            Err(error) => {
                job.finish(Err(error));
                false
            }
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.outbox.close(self.link.not_sent());
    }
}
