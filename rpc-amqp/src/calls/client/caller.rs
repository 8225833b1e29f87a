//! One attempt at a call, from the caller's side.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use lapin::types::ShortString;
use parking_lot::RwLock;
use rpc_core::transport::Attempt;
use rpc_core::{ErrorKind, Outcome, Result};
use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::callback::Callback;
use super::in_flight::{InFlight, InFlightCall};
use super::route::{CHECK_EVERY, Route};
use crate::calls::pack::{Entry, Outgoing, Report};
use crate::calls::queues::ServiceQueues;
use crate::connection::Link;
use crate::errors;
use crate::supervisor::supervise;

/// At the deadline a call is dropped, with outcome unknown. One that is still unsent stops this much sooner, so that
/// it can say so.
const DEADLINE_MARGIN: Duration = Duration::from_millis(20);

pub(crate) struct Caller {
    link: Arc<Link>,
    /// By service, and then by version.
    routes: RwLock<FxHashMap<String, FxHashMap<String, Arc<Route>>>>,
    /// The first request starts the callback queue.
    in_flight: OnceLock<Arc<InFlight>>,
}

impl Caller {
    pub fn new(link: &Arc<Link>) -> Self {
        Self { link: link.clone(), routes: RwLock::default(), in_flight: OnceLock::new() }
    }

    pub async fn call(&self, attempt: Attempt<'_>) -> Result<Option<Bytes>> {
        if self.link.closing.is_cancelled() {
            return Err(self.link.not_sent());
        }
        let now = Instant::now();
        let deadline = now + attempt.remaining;
        let send_by = deadline - DEADLINE_MARGIN.min(attempt.remaining / 10);
        let route = self.route(attempt.service, attempt.version)?;
        if attempt.oneway {
            return Box::pin(route.store(attempt, send_by)).await.map(|()| None);
        }
        let queue = match route.served_queue(now) {
            Some(queue) => queue,
            None => Box::pin(timeout_at(send_by, route.find_provider()))
                .await
                .map_err(|_| route.not_found_in_time())??,
        };

        let mut call = self.in_flight().add(Outgoing {
            queue: queue.clone(),
            priority: attempt.priority.unwrap_or(0),
            program: Some(attempt.program.clone()),
            deadline: Some(deadline),
            most_entries: route.paces.pack_size(attempt.method),
            entry: Entry { id: 0, report: Report::default(), envelope: attempt.request },
        });
        let reply = match timeout_at(send_by.min(now + CHECK_EVERY), call.reply()).await {
            Ok(reply) => reply,
            Err(_) => Box::pin(self.slow_reply(call, &route, &queue, send_by)).await,
        };
        match reply {
            Ok(entry) => {
                route.paces.learn(attempt.method, entry.report);
                Ok(Some(entry.envelope))
            }
            Err(error) => {
                if matches!(error.kind(), ErrorKind::NoProvider | ErrorKind::ConnectionLost) {
                    route.forget_count();
                }
                Err(error)
            }
        }
    }

    /// Goes on waiting for a reply, and for the reasons why none will come.
    async fn slow_reply(
        &self,
        mut call: InFlightCall<'_>,
        route: &Route,
        queue: &ShortString,
        send_by: Instant,
    ) -> Result<Entry> {
        tokio::select! {
            biased;
            reply = call.reply() => reply,
            () = sleep_until(send_by) => {
                if call.withdraw() { Err(self.link.not_sent()) } else { call.reply().await }
            }
            () = route.lost(queue) => {
                let outcome = if call.withdraw() { Outcome::NotRun } else { Outcome::Unknown };
                Err(errors::lost(format!("the node that holds the queue {queue} went down")).with_outcome(outcome))
            }
        }
    }

    fn route(&self, service: &str, version: &str) -> Result<Arc<Route>> {
        if let Some(route) = self.routes.read().get(service).and_then(|versions| versions.get(version)) {
            return Ok(route.clone());
        }
        let queues = ServiceQueues::new(&self.link, service, version)?;
        let mut routes = self.routes.write();
        let slot = routes.entry(service.into()).or_default().entry(version.into());
        Ok(slot.or_insert_with(|| Arc::new(Route::new(&self.link, queues))).clone())
    }

    fn in_flight(&self) -> &InFlight {
        self.in_flight.get_or_init(|| {
            let (link, calls) = (self.link.clone(), Arc::<InFlight>::default());
            let mut callback = Callback { link: link.clone(), calls: calls.clone() };
            self.link.tasks.spawn(async move {
                supervise(&mut callback, None, &link.closing).await;
                callback.calls.fail_all(&link.not_sent());
            });
            calls
        })
    }
}
