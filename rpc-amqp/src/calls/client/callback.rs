//! The client's session: one channel that publishes requests and consumes their replies.
//!
//! Replies need no acks, so they may share the publishing connection even while it is blocked. Requests get no
//! confirms, since the reply is the only proof that counts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel};
use rpc_core::{ErrorKind, Result};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::in_flight::InFlight;
use super::route::unserved;
use crate::batching::while_it_grows;
use crate::calls::pack::{self, Entry, Pack};
use crate::connection::Link;
use crate::errors;
use crate::message::{MANDATORY, Message};
use crate::publish::{Sender, Target};
use crate::supervisor::Supervised;
use crate::topology::Arguments;

/// Without confirms lapin only collects returned messages, so they are fetched this often while calls wait.
const RETURNS_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Callback {
    pub link: Arc<Link>,
    pub calls: Arc<InFlight>,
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
            channel.queue_declare(queue.clone(), private, Arguments::classic(None).table()).await?;
            let unacknowledged = BasicConsumeOptions { no_ack: true, ..Default::default() };
            channel.basic_consume(queue.clone(), "".into(), unacknowledged, Default::default()).await
        };
        match consuming.await {
            Ok(replies) => Ok(Session { channel, queue, replies }),
            Err(error) => {
                let error = errors::cannot(format_args!("open the callback queue {queue}"), &error);
                if error.kind() != ErrorKind::ConnectionLost {
                    self.calls.fail_all(&error);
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
        self.calls.fail_sent(&error);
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
            while_it_grows(|| self.calls.unsent()).await;
            if self.link.writable().await.is_err() || !channel.status().connected() {
                return Ok(());
            }
            let packs = Pack::gather(self.calls.take_unsent());
            try_join_all(packs.into_iter().map(|pack| self.publish(channel, reply_to, pack))).await?;
            self.calls.added.notified().await;
        }
    }

    async fn publish(&self, channel: &Channel, reply_to: &ShortString, pack: Pack) -> lapin::Result<()> {
        let properties = BasicProperties::default()
            .with_content_type(pack::CONTENT_TYPE.into())
            .with_reply_to(reply_to.clone())
            .with_correlation_id(pack.entries[0].id.to_string().into())
            .with_app_id(pack.program.as_deref().unwrap_or_default().into())
            .with_priority(pack.priority);
        let mut message = Message::bare((*pack.queue).clone(), properties, pack.encode());
        message.expires = pack.deadline();
        if !pack.is_large() {
            return message.publish(channel, MANDATORY).await.map(drop);
        }
        let deadline = pack.deadline().unwrap_or_else(|| Instant::now() + self.link.settings.timeout);
        let (sender, calls) = (Sender::new(&self.link, Target::Anywhere), self.calls.clone());
        self.link.spawn(async move {
            let confirm = sender.send(message.into(), deadline).await;
            if let Err(error) = confirm.and_then(|confirm| confirm.stored_or(|| unserved(&pack.queue))) {
                calls.fail(&pack.entries, &error);
            }
        });
        Ok(())
    }

    async fn fetch_returns(&self, channel: &Channel) -> lapin::Result<()> {
        loop {
            self.calls.until_busy().await;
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
