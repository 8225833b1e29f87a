//! A provider's replies on their way out.
//!
//! They get no confirms. If the connection breaks under one, its request is delivered again, and the caller hears
//! from that.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::join_all;
use lapin::{BasicProperties, Channel};
use rpc_core::{ErrorKind, Result};
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::time::Instant;

use crate::batching::while_it_grows;
use crate::calls::pack::{self, Outgoing, Pack};
use crate::connection::{CLOSE_TIMEOUT, Link};
use crate::message::{LARGE, Message};
use crate::publish::{Sender, Target};

const WAITING: usize = 1024;

pub(super) enum Reply {
    Packed(Outgoing),
    Alone(Box<Message>),
}

/// Kept beside each reply until it has been written.
#[derive(Clone)]
pub(super) struct Receipt {
    _open: mpsc::Sender<Infallible>,
}

impl Receipt {
    /// A receipt, and a future that ends when it and all its clones are gone.
    pub fn new() -> (Self, impl Future<Output = ()>) {
        let (open, mut closed) = mpsc::channel(1);
        (Self { _open: open }, async move { _ = closed.recv().await })
    }
}

#[derive(Clone)]
pub(super) struct Replies {
    link: Arc<Link>,
    waiting: mpsc::Sender<(Reply, Receipt)>,
}

impl Replies {
    /// The handle, and the writer to run. That ends after the last handle.
    pub fn new(link: &Arc<Link>) -> (Self, impl Future<Output = ()> + use<>) {
        let (waiting, queued) = mpsc::channel(WAITING);
        (Self { link: link.clone(), waiting }, write(link.clone(), queued))
    }

    /// Whether the writer was stopped, with whatever it had not written.
    pub fn is_stopped(&self) -> bool {
        self.waiting.is_closed()
    }

    /// Fails only if the broker refuses the reply for its size.
    pub async fn send(&self, reply: Reply, receipt: &Receipt) -> Result<()> {
        let timeout = self.link.settings.timeout;
        let large = match reply {
            Reply::Packed(outgoing) if outgoing.entry.envelope.len() > LARGE => packed(&Pack::of(outgoing)),
            Reply::Alone(message) if message.body.len() > LARGE => *message,
            small => {
                // Only a full channel is worth a timer.
                if let Err(TrySendError::Full(waiting)) = self.waiting.try_send((small, receipt.clone())) {
                    let _ = Box::pin(self.waiting.send_timeout(waiting, timeout)).await;
                }
                return Ok(());
            }
        };
        let sender = Sender::new(&self.link, Target::Anywhere);
        match Box::pin(sender.send(large.into(), Instant::now() + timeout)).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => Err(error),
            _ => Ok(()),
        }
    }
}

fn packed(pack: &Pack) -> Message {
    let properties = BasicProperties::default()
        .with_content_type(pack::CONTENT_TYPE.into())
        .with_correlation_id(pack.entries[0].id.to_string().into());
    Message::bare((*pack.queue).clone(), properties, pack.encode())
}

async fn write(link: Arc<Link>, mut queued: mpsc::Receiver<(Reply, Receipt)>) {
    let mut open: Option<Channel> = None;
    let mut batch = Vec::new();
    while queued.recv_many(&mut batch, WAITING).await > 0 {
        while_it_grows(|| queued.len()).await;
        batch.extend(std::iter::from_fn(|| queued.try_recv().ok()).take(WAITING));
        let Ok(connections) = link.writable().await else { return };
        let channel = match open.take().filter(|channel| channel.status().connected()) {
            Some(channel) => Ok(channel),
            None => connections.publishing.channel().await,
        };
        let (replies, _receipts): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        match channel {
            Ok(channel) => publish(open.insert(channel), replies).await,
            Err(error) => tracing::warn!("{} replies are lost: {error}", replies.len()),
        }
    }
    if let Some(channel) = open.filter(|_| !link.is_blocked()) {
        // Its answer shows that the broker has read every reply, so the process may exit.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, channel.close(200, "drained".into())).await;
    }
}

async fn publish(channel: &Channel, replies: Vec<Reply>) {
    let (mut packable, mut messages) = (Vec::new(), Vec::new());
    for reply in replies {
        match reply {
            Reply::Packed(outgoing) => packable.push(outgoing),
            Reply::Alone(message) => messages.push(*message),
        }
    }
    messages.extend(Pack::gather(packable).iter().map(packed));
    // A reply to a caller that has gone is dropped by the broker.
    join_all(messages.iter().map(|message| message.publish(channel, Default::default()))).await;
}
