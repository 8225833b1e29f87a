//! The caller's half of the transport.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;
use rpc_core::transport::Attempt;
use rpc_core::{ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use super::callback::{Callback, Calls};
use super::oneway;
use super::pack::{Entry, Parcel, Report};
use super::route::Route;
use crate::errors;
use crate::link::Link;
use crate::supervisor::supervise;

/// At the deadline a call is dropped, with outcome unknown. One that is still unsent stops this much sooner, so that
/// it can say so.
const LAST_WORD: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Client {
    /// By service, and then by version.
    routes: RwLock<HashMap<String, HashMap<String, Arc<Route>>>>,
    /// The first request starts the callback queue.
    calls: OnceLock<Arc<Calls>>,
}

impl Client {
    pub async fn call(&self, link: &Arc<Link>, attempt: Attempt<'_>) -> Result<Option<Bytes>> {
        if link.closing.is_cancelled() {
            return Err(link.obstacle());
        }
        let deadline = Instant::now() + attempt.remaining;
        let send_by = deadline - LAST_WORD.min(attempt.remaining / 10);
        let route = self.route(link, attempt.service, attempt.version)?;
        if attempt.oneway {
            return Box::pin(oneway::send(&route, attempt, send_by)).await.map(|()| None);
        }
        if !route.is_served() {
            Box::pin(timeout_at(send_by, route.find_provider(link))).await.map_err(|_| link.obstacle())??;
        }

        let mut pending = self.calls(link).add(Parcel {
            queue: route.requests.clone(),
            priority: attempt.priority.unwrap_or(0),
            deadline: Some(deadline),
            company: route.company(attempt.method),
            entry: Entry { id: 0, report: Report::default(), envelope: attempt.request },
        });
        let reply = match timeout_at(send_by, &mut pending.reply).await {
            Ok(reply) => reply,
            Err(_) if pending.withdraw() => return Err(link.obstacle()),
            Err(_) => (&mut pending.reply).await,
        };
        match reply.unwrap_or_else(|_| Err(errors::lost("the call was abandoned"))) {
            Ok(entry) => {
                route.learn(attempt.method, entry.report);
                Ok(Some(entry.envelope))
            }
            Err(error) => {
                if matches!(error.kind(), ErrorKind::NoProvider | ErrorKind::ConnectionLost) {
                    route.doubt();
                }
                Err(error)
            }
        }
    }

    fn route(&self, link: &Arc<Link>, service: &str, version: &str) -> Result<Arc<Route>> {
        if let Some(route) = self.routes.read().get(service).and_then(|versions| versions.get(version)) {
            return Ok(route.clone());
        }
        let requests = link.address.namespace.requests(service, version)?;
        let mut routes = self.routes.write();
        let slot = routes.entry(service.into()).or_default().entry(version.into());
        Ok(slot.or_insert_with(|| Arc::new(Route::new(link, requests))).clone())
    }

    fn calls(&self, link: &Arc<Link>) -> &Calls {
        self.calls.get_or_init(|| {
            let calls = Arc::<Calls>::default();
            let mut callback = Callback { link: link.clone(), calls: calls.clone() };
            link.tasks.spawn(async move {
                let link = callback.link.clone();
                supervise(&mut callback, None, &link.closing).await;
                callback.calls.fail_all(|_| Some(link.obstacle()));
            });
            calls
        })
    }
}
