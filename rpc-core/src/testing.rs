//! A proxy wired to an implementation in the same process, for your tests.
//!
//! Calls take the real path, through the real codec, with no socket. It works on a paused clock.
//!
//! ```
//! use rpc_core::{Outcome, Result, rpc_service, testing};
//!
//! #[rpc_service(version = "1.0")]
//! trait Doubler {
//!     async fn double(&self, number: u32) -> Result<u32>;
//! }
//!
//! struct Twice;
//!
//! #[rpc_core::async_trait]
//! impl Doubler for Twice {
//!     async fn double(&self, number: u32) -> Result<u32> {
//!         Ok(2 * number)
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let doubler = testing::proxy(DoublerServer::new(Twice));
//! assert_eq!(doubler.double(21).await?, 42);
//!
//! let (doubler, faults) = testing::proxy_with_faults(DoublerServer::new(Twice));
//! faults.fail_next(Outcome::Unknown);
//! assert!(doubler.double(21).await.unwrap_err().in_doubt());
//! # Ok(()) }
//! ```

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::middleware::{Next, Request, Response, from_fn};
use crate::{Client, Error, ErrorKind, Outcome, Provider, Proxy, Result, Server};

/// Makes the calls of one test proxy slow, or fail.
///
/// A `oneway` call is answered as its handler starts, so its delay comes first, and after a fault it does not run.
#[derive(Clone, Debug, Default)]
pub struct Faults(Arc<Mutex<Plan>>);

#[derive(Debug, Default)]
struct Plan {
    delay: Duration,
    /// For the next calls: the outcome, and whether the handler runs.
    failures: VecDeque<(Outcome, bool)>,
}

/// A proxy whose calls go to `server`.
///
/// # Panics
///
/// If a setting of `server` is bad.
pub fn proxy<P: Proxy>(server: Server<P>) -> P {
    connect(server, None)
}

/// As [`proxy`], with a handle that injects faults. It never retries, so each fault reaches the caller.
pub fn proxy_with_faults<P: Proxy>(server: Server<P>) -> (P, Faults) {
    let faults = Faults::default();
    (connect(server, Some(faults.clone())), faults)
}

fn connect<P: Proxy>(server: Server<P>, faults: Option<Faults>) -> P {
    let version = server.hosted_version().to_owned();
    let (mut provider, mut client) = (Provider::builder().service(server), Client::builder());
    if let Some(faults) = faults {
        provider = provider.layer(from_fn(move |request: Request, next| {
            let mut methods = P::definition().spec.methods.iter();
            let oneway = methods.any(|method| method.oneway && method.name == request.method());
            faults.clone().inject(request, next, oneway)
        }));
        client = client.retries(0);
    }
    let client = provider.in_process().and_then(|provider| client.in_process(Arc::new(provider)).build());
    client.unwrap_or_else(|error| panic!("{error}")).proxy_version(version)
}

impl Faults {
    /// Holds every later reply for this long, after its handler has run.
    pub fn delay(&self, delay: Duration) {
        self.0.lock().delay = delay;
    }

    /// Fails the next call that has no fault yet. For `NotRun` the handler does not run. For the others it does, and
    /// its reply is lost or replaced.
    pub fn fail_next(&self, outcome: Outcome) {
        self.0.lock().failures.push_back((outcome, outcome != Outcome::NotRun));
    }

    /// Loses the next request on its way: the outcome is `Unknown`, and the handler does not run.
    pub fn lose_next_request(&self) {
        self.0.lock().failures.push_back((Outcome::Unknown, false));
    }

    async fn inject(self, request: Request, next: Next, oneway: bool) -> Result<Response> {
        let (delay, failure) = {
            let mut plan = self.0.lock();
            (plan.delay, plan.failures.pop_front())
        };
        let fault = |outcome| {
            let kind = match outcome {
                Outcome::NotRun => ErrorKind::Unavailable,
                Outcome::Unknown => ErrorKind::ConnectionLost,
                Outcome::Ran => ErrorKind::Internal,
            };
            Err(Error::new(kind, "a fault that the test asked for").injected())
        };
        let wait = async |now: bool| {
            if now && !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        };
        wait(oneway).await;
        let result = match failure {
            None => next.run(request).await,
            Some((outcome, true)) if !oneway => (next.run(request).await, fault(outcome)).1,
            Some((outcome, _)) => fault(outcome),
        };
        wait(!oneway).await;
        result
    }
}
