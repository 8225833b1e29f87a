//! One member's view of a subscriber group: an attempt at an event, from decoding it to settling it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rpc_core::once::{note_conflict, wait_after_conflict};
use rpc_core::transport::incoming_context;
use rpc_core::{Result, with_causes};
use tracing::Instrument;

use super::event::{Event, EventBody};
use crate::broker::Broker;
use crate::consume::{Received, Settled, Turn, WorkQueue};
use crate::declare::Declarer;
use crate::dedup::Dedup;
use crate::errors::BoxError;
use crate::message;
use crate::settings::check_delays;
use crate::topology::{Queue, Topology};
use crate::verdict::Verdict;

pub(super) struct Group {
    pub broker: Broker,
    pub declarer: Arc<Declarer>,
    pub work: WorkQueue,
    dedup: Option<Dedup>,
}

impl Group {
    pub fn new(broker: &Broker, queue: &Queue) -> Result<Self> {
        let declarer = declarer_of(broker, queue)?;
        let work = WorkQueue::new(&broker.link, declarer.topology(), retry_delays(broker, queue)?);
        Ok(Self { broker: broker.clone(), declarer, work, dedup: queue.dedup.clone() })
    }

    /// `reruns` is how often this delivery has been tried again, or `None` if the caller can't try again.
    pub async fn handle<T, F, E>(
        &self,
        received: &mut Received,
        turn: Turn,
        reruns: Option<usize>,
        handler: impl FnOnce(Event<T>) -> F,
    ) -> Settled
    where
        T: EventBody,
        F: Future<Output = Result<(), E>>,
        E: Into<BoxError>,
    {
        let (link, delivery) = (&self.broker.link, &received.delivery);
        // An event that took the database's lock or last connection out of turn would hold up the earlier ones.
        if self.dedup.as_ref().is_some_and(Dedup::has_transactions) {
            turn.wait().await;
        }
        let attempt = AssertUnwindSafe(async {
            let event = match turn.decode(|| Event::read(delivery, link.settings.max_message_size)) {
                Ok(event) => event,
                Err(error) => return Verdict::Dead(error.message().into()),
            };
            turn.start(async {
                match handler(event).await {
                    Ok(()) => Verdict::Done,
                    Err(error) => failed(&*error.into()),
                }
            })
            .await
        });
        let attempt = async { attempt.catch_unwind().await.unwrap_or_else(|panic| panicked(&*panic)) };
        let (queue, id) = (self.work.name.as_str(), message::id(delivery));
        let span = tracing::info_span!(parent: None, "rpc.event", otel.kind = "consumer", queue, id);
        let attempt = async {
            match &self.dedup {
                Some(dedup) => Box::pin(dedup.once(&link.address.uri.vhost, queue, id, attempt)).await,
                None => attempt.await,
            }
        };
        let context = incoming_context(message::metadata(delivery, true), &span);
        let verdict = context.scope(attempt.instrument(span)).await;
        if matches!(verdict, Verdict::Conflict(_))
            && received.is_held()
            && let Some(wait) = reruns.and_then(wait_after_conflict)
        {
            Box::pin(tokio::time::sleep(wait)).await;
            return Settled::TryAgain;
        }
        self.work.settle(received, verdict).await
    }
}

pub(super) fn declarer_of(broker: &Broker, queue: &Queue) -> Result<Arc<Declarer>> {
    let namespace = &broker.link.address.namespace;
    let declarer = Declarer::new(&broker.link, Topology::of_queue(queue, namespace)?);
    let name = declarer.queue().clone();
    Ok(Arc::new(declarer.watching(queue.name.clone(), &name, retry_delays(broker, queue)?)))
}

fn retry_delays<'a>(broker: &'a Broker, queue: &'a Queue) -> Result<&'a [Duration]> {
    let delays = queue.retry_delays.as_ref().unwrap_or(&broker.link.settings.retry_delays);
    check_delays(delays)?;
    Ok(delays)
}

fn failed(error: &(dyn std::error::Error + 'static)) -> Verdict {
    note_conflict(error);
    Verdict::Failed(with_causes(error))
}

fn panicked(panic: &(dyn Any + Send)) -> Verdict {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Verdict::Failed(format!("the handler panicked: {}", text.unwrap_or("no message")))
}
