//! The provider's half of the transport: a consumer for each queue of each service, while the provider is ready.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rpc_core::transport::{Dispatcher, Hosted, Serving};
use rpc_core::{Result, async_trait};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::pack::MOST_ENTRIES;
use super::replies::Replies;
use super::{oneway, requests, service_queue};
use crate::consumer::{Consumer, Source};
use crate::link::Link;
use crate::work::WorkQueue;
use crate::{Broker, names};

pub(super) struct Server {
    stop: CancellationToken,
    consuming: AbortOnDropHandle<()>,
    replying: AbortOnDropHandle<()>,
    _broker: Broker,
}

/// What the deliveries of one service share.
pub(super) struct Service {
    pub dispatcher: Dispatcher,
    /// The prefetch keeps within the service's capacity, unless one-way calls and requests meet, or a client packs
    /// for a roomier provider. Then calls wait here rather than being refused.
    pub slots: Semaphore,
    /// The slots for each prefetched message.
    pub room: u8,
    pub replies: Replies,
    pub patience: Duration,
    /// Takes requests that nobody can be told about.
    pub unanswerable: WorkQueue,
}

impl Server {
    pub async fn start(broker: &Broker, dispatcher: Dispatcher) -> Result<Self> {
        let link = &broker.link;
        let (replies, writer) = Replies::new(link);
        let replying = AbortOnDropHandle::new(tokio::spawn(writer));
        let mut sources = Vec::new();
        for hosted in dispatcher.services() {
            sources.extend(sources_of(link, &hosted, &dispatcher, &replies)?);
        }
        // A clash is found before any request is taken, since a failed start would drop it half way.
        for source in &sources {
            link.declare(&source.topology).await?;
        }
        let mut readiness = dispatcher.readiness();
        let mut consumers = Vec::new();
        if *readiness.borrow_and_update() {
            for source in &sources {
                consumers.push(Consumer::start(link, source.clone()).await?);
            }
        }
        let stop = CancellationToken::new();
        let following = follow(link.clone(), sources, consumers, readiness, stop.clone());
        let consuming = AbortOnDropHandle::new(tokio::spawn(following));
        Ok(Self { stop, consuming, replying, _broker: broker.clone() })
    }
}

#[async_trait]
impl Serving for Server {
    async fn drain(self: Box<Self>) {
        self.stop.cancel();
        // An error means that the runtime is shutting down.
        let _ = self.consuming.await;
        let _ = self.replying.await;
    }
}

fn sources_of(
    link: &Arc<Link>,
    hosted: &Hosted,
    dispatcher: &Dispatcher,
    replies: &Replies,
) -> Result<Vec<Source>> {
    let name = link.address.namespace.requests(&hosted.service, &hosted.version)?;
    let capacity = hosted.capacity.max(1);
    let prefetch = link.settings.prefetch.min(capacity.try_into().unwrap_or(u16::MAX));
    let work_queue = |queue: &_| {
        let delays = &link.settings.retry_delays;
        WorkQueue::new(link, Clone::clone(queue), service_queue(queue, &name), names::dead(&name), delays)
    };
    let service = Arc::new(Service {
        dispatcher: dispatcher.clone(),
        slots: Semaphore::new(capacity),
        room: (capacity / usize::from(prefetch)).min(MOST_ENTRIES.into()) as u8,
        replies: replies.clone(),
        patience: link.settings.timeout,
        unanswerable: work_queue(&name),
    });

    let serving = service.clone();
    let handle = move |received| requests::handle(serving.clone(), received).boxed();
    let mut sources = vec![Source::new(&service.unanswerable, prefetch, handle)];
    // Otherwise a newer client's one-way calls wait for a provider that has the method.
    if hosted.has_oneway {
        let work = Arc::new(work_queue(&names::oneway(&name)));
        let queue = work.clone();
        let handle = move |received| oneway::handle(service.clone(), work.clone(), received).boxed();
        sources.push(Source::new(&queue, prefetch, handle));
    }
    Ok(sources)
}

/// Drains the consumers when the provider stops being ready, and starts new ones when it is ready again.
async fn follow(
    link: Arc<Link>,
    sources: Vec<Source>,
    mut consumers: Vec<Consumer>,
    mut readiness: watch::Receiver<bool>,
    stop: CancellationToken,
) {
    let mut draining = JoinSet::new();
    while let Some(Ok(())) = stop.run_until_cancelled(readiness.changed()).await {
        while draining.try_join_next().is_some() {}
        if !*readiness.borrow_and_update() {
            draining.extend(consumers.drain(..).map(Consumer::drain));
        } else if consumers.is_empty() {
            consumers.extend(sources.iter().map(|source| Consumer::resume(&link, source.clone())));
        }
    }
    join_all(consumers.into_iter().map(Consumer::drain)).await;
    while draining.join_next().await.is_some() {}
}
