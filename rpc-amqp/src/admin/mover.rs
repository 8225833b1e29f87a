//! Moving messages from one queue to another, in order. Each is acknowledged only once its copy is confirmed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::ReadyChunks;
use lapin::Channel;
use lapin::options::BasicAckOptions;
use lapin::types::ShortString;
use rpc_core::Result;
use tokio::time::{Instant, timeout};

use crate::connection::Link;
use crate::errors;
use crate::message::{Message, record_death};
use crate::names;
use crate::publish::{Sender, Target};
use crate::topology::{consume, inspect};

/// If the mover dies, this many messages count as redelivered.
const BATCH: u16 = 64;
/// A queue that delivers nothing for this long, and says that it is empty, has nothing on its way to it.
const QUIET: Duration = Duration::from_millis(300);

pub(super) struct Mover {
    link: Arc<Link>,
    from: ShortString,
    to: ShortString,
    channel: Channel,
    deliveries: ReadyChunks<lapin::Consumer>,
    sender: Sender,
    pub moved: usize,
}

impl Mover {
    pub async fn start(link: &Arc<Link>, from: &ShortString, to: &ShortString) -> Result<Self> {
        let channel = link.channel().await?;
        let deliveries = consume(&channel, from, BATCH).await?.ready_chunks(BATCH.into());
        let sender = Sender::new(link, Target::Anywhere);
        Ok(Self {
            link: link.clone(),
            from: from.clone(),
            to: to.clone(),
            channel,
            deliveries,
            sender,
            moved: 0,
        })
    }

    /// Moves what waits in each of `sources`. Those that don't exist are passed over.
    pub async fn move_waiting(link: &Arc<Link>, sources: &[ShortString], to: &ShortString) -> Result<()> {
        for from in sources {
            let waiting = inspect(&link.channel().await?, from).await?.messages() as usize;
            if waiting > 0 {
                let mut mover = Self::start(link, from, to).await?;
                while mover.moved < waiting && mover.step().await? {}
                mover.close().await?;
            }
        }
        Ok(())
    }

    /// How many messages wait behind those that the mover holds.
    pub async fn waiting(&self) -> Result<usize> {
        Ok(inspect(&self.channel, &self.from).await?.messages() as usize)
    }

    /// Moves what has arrived. Returns false if the queue is empty and quiet.
    pub async fn step(&mut self) -> Result<bool> {
        let Ok(batch) = timeout(QUIET, self.deliveries.next()).await else {
            return Ok(self.waiting().await? > 0);
        };
        let batch = batch.ok_or_else(|| errors::lost(format!("the queue {} has gone", self.from)))?;
        let deadline = Instant::now() + self.link.settings.timeout;
        let (mut copies, mut last_tag) = (Vec::new(), 0);
        for delivery in batch {
            let mut delivery = delivery.map_err(|error| self.failed(&error))?;
            if names::is_dead(self.from.as_str()) {
                record_death(&mut delivery);
            }
            last_tag = delivery.delivery_tag;
            copies.push(
                self.sender.store(Message::copy_of(&delivery, self.to.clone(), |_| true).into(), deadline),
            );
        }
        for stored in join_all(copies).await {
            stored?;
            self.moved += 1;
        }
        let acked = self.channel.basic_ack(last_tag, BasicAckOptions { multiple: true }).await;
        acked.map_err(|error| self.failed(&error))?;
        Ok(true)
    }

    pub async fn close(self) -> Result<()> {
        self.channel.close(200, "moved".into()).await.map_err(|error| self.failed(&error))
    }

    fn failed(&self, error: &lapin::Error) -> rpc_core::Error {
        errors::cannot(format_args!("move messages from {} to {}", self.from, self.to), error)
    }
}
