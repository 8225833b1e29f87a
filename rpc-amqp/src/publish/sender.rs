//! The handle that publishes with confirms.

use std::sync::Arc;

use rpc_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::confirms::{Confirm, refused};
use super::outbox::Outbox;
use super::writer::{Target, Writer};
use crate::connection::Link;
use crate::errors;
use crate::message::Message;

/// Publishes on a channel of its own, which opens with the first message.
pub(crate) struct Sender {
    link: Arc<Link>,
    target: Target,
    outbox: Arc<Outbox>,
    _writer: AbortOnDropHandle<Option<()>>,
}

impl Sender {
    /// A sender that publishes each message at most once.
    pub fn new(link: &Arc<Link>, target: Target) -> Self {
        Self::start(link, target, false)
    }

    /// A sender that publishes a message again, in its old order, if the channel closes before its confirm.
    pub fn resending(link: &Arc<Link>, target: Target) -> Self {
        Self::start(link, target, true)
    }

    fn start(link: &Arc<Link>, target: Target, resend: bool) -> Self {
        let outbox = Arc::default();
        let writer = Writer::new(link, &outbox, target.clone(), resend);
        Self { link: link.clone(), target, outbox, _writer: AbortOnDropHandle::new(link.spawn(writer.run())) }
    }

    /// Messages are sent in the order in which these futures are first polled. An error's outcome is `NotRun` only if no
    /// queue can have the message.
    pub async fn send(&self, message: Arc<Message>, deadline: Instant) -> Result<Confirm> {
        let mut pending = self.outbox.add(message)?;
        if let Ok(Ok(result)) = timeout_at(deadline, &mut pending.confirm).await {
            return result;
        }
        let cause = match &self.target {
            Target::Queue(declarer) if declarer.is_migrating() => declarer.migrating(),
            _ => self.link.not_sent(),
        };
        Err(match pending.withdraw() {
            Some(job) if job.was_refused => refused().with_outcome(job.outcome),
            Some(job) => cause.with_outcome(job.outcome),
            None => Error::new(ErrorKind::Timeout, format!("sent, but not confirmed: {}", cause.message())),
        })
    }

    /// Sends to the queue that the message's key names.
    pub async fn store(&self, message: Arc<Message>, deadline: Instant) -> Result<()> {
        self.send(message.clone(), deadline).await?.stored_or(|| {
            errors::unavailable(format!("the queue {} was deleted just after it was declared", message.key))
        })
    }
}
