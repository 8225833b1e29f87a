//! Consuming one queue under the supervisor, with a task for each delivery.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use lapin::Channel;
use lapin::message::Delivery;
use lapin::types::ShortString;
use rpc_core::Result;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::errors;
use crate::link::{FAREWELL, Link};
use crate::supervisor::{Supervised, supervise};
use crate::topology::Topology;
use crate::work::WorkQueue;

/// A delivery that the broker holds until it is acknowledged or its channel closes.
pub(crate) struct Received {
    pub delivery: Delivery,
    pub channel: Channel,
}

impl Received {
    pub async fn ack(&self) {
        // If the channel has closed, the broker delivers the message again, and nothing here can stop that.
        let _ = self.channel.basic_ack(self.delivery.delivery_tag, Default::default()).await;
    }

    /// Whether an ack would still count.
    pub fn is_held(&self) -> bool {
        self.channel.status().connected()
    }
}

/// What to consume, and what to do with each delivery.
#[derive(Clone)]
pub(crate) struct Source {
    queue: ShortString,
    /// Declared each time that consuming starts.
    pub topology: Topology,
    prefetch: u16,
    handle: Arc<dyn Fn(Received) -> BoxFuture<'static, ()> + Send + Sync>,
}

/// Dropping it drops the handlers that still run.
pub(crate) struct Consumer {
    stop: DropGuard,
    task: AbortOnDropHandle<Option<()>>,
}

impl Consumer {
    /// Returns once the broker has accepted the consumer.
    pub async fn start(link: &Arc<Link>, source: Source) -> Result<Self> {
        let first = link.patiently(|| source.open(link)).await?;
        Ok(Self::spawn(link, source, Some(first)))
    }

    /// Starts consuming as soon as that is possible.
    pub fn resume(link: &Arc<Link>, source: Source) -> Self {
        Self::spawn(link, source, None)
    }

    fn spawn(link: &Arc<Link>, source: Source, first: Option<Session>) -> Self {
        let mut part = Part { link: link.clone(), source, running: JoinSet::new(), last: None };
        let stop = CancellationToken::new();
        let stopping = stop.clone();
        let task = link.tasks.spawn(link.closing.clone().run_until_cancelled_owned(async move {
            supervise(&mut part, first, &stopping).await;
            part.finish().await;
        }));
        Self { stop: stop.drop_guard(), task: AbortOnDropHandle::new(task) }
    }

    /// Takes no more deliveries, and finishes all that the broker has sent. Drop the future to give up.
    pub async fn drain(self) {
        drop(self.stop);
        // An error means that the runtime is shutting down.
        let _ = self.task.await;
    }
}

struct Session {
    channel: Channel,
    deliveries: lapin::Consumer,
}

impl Source {
    pub fn new(
        queue: &WorkQueue,
        prefetch: u16,
        handle: impl Fn(Received) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            queue: queue.name.clone(),
            topology: queue.topology.clone(),
            prefetch,
            handle: Arc::new(handle),
        }
    }

    async fn open(&self, link: &Link) -> Result<Session> {
        let channel = link.channel().await?;
        self.topology.declare(&channel).await?;
        let consuming = async {
            channel.basic_qos(self.prefetch, Default::default()).await?;
            channel.basic_consume(self.queue.clone(), "".into(), Default::default(), Default::default()).await
        };
        let failed = |error| errors::cannot(format_args!("consume from {}", self.queue), &error);
        Ok(Session { deliveries: consuming.await.map_err(failed)?, channel })
    }
}

struct Part {
    link: Arc<Link>,
    source: Source,
    /// Handlers outlive the session that brought their delivery.
    running: JoinSet<()>,
    last: Option<Channel>,
}

impl Part {
    /// The prefetch is the limit already, except just after a reconnect, when earlier handlers may still run.
    async fn begin(&mut self, received: Received) {
        while self.running.try_join_next().is_some() {}
        if self.running.len() >= self.source.prefetch.into() {
            self.running.join_next().await;
        }
        if received.is_held() {
            self.running.spawn((self.source.handle)(received));
        }
    }

    async fn finish(mut self) {
        while self.running.join_next().await.is_some() {}
        if let Some(channel) = self.last {
            // Its answer shows that the broker has read every ack, so the process may exit.
            let _ = tokio::time::timeout(FAREWELL, channel.close(200, "drained".into())).await;
        }
    }
}

impl Supervised for Part {
    type Session = Session;
    const PART: &str = "consumer";

    fn name(&self) -> String {
        format!("the consumer of {}", self.source.queue)
    }

    async fn open(&mut self) -> Result<Session> {
        self.source.open(&self.link).await
    }

    async fn run(&mut self, session: Session, stop: &CancellationToken) -> Result<()> {
        let Session { channel, mut deliveries } = session;
        let mut cancelled = false;
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled(), if !cancelled => {
                    cancelled = true;
                    self.last = Some(channel.clone());
                    // The stream ends after the last delivery that was on its way, or with this failure.
                    let _ = channel.basic_cancel(deliveries.tag(), Default::default()).await;
                }
                next = deliveries.next() => match next {
                    Some(Ok(delivery)) => self.begin(Received { delivery, channel: channel.clone() }).await,
                    _ if cancelled => return Ok(()),
                    Some(Err(error)) => return Err(errors::lost(errors::cause(&error))),
                    None => return Err(errors::lost("the broker cancelled it")),
                },
            }
        }
    }
}
