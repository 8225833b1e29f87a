//! When a call makes another attempt: after a failure, as a hedge, or beside one that has stalled.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::attempt::{self, Answer, Failure};
use super::call::Call;
use super::node::Node;
use super::node_set::Reach;
use crate::context::after;
use crate::{Error, ErrorKind, Outcome, Result};

const DEFAULT_RETRIES: u32 = 2;

type Attempt<'a> = BoxFuture<'a, Result<Answer, Failure>>;

/// Makes the first attempt. Nearly every call ends here, so all that may follow lives in a box of its own.
pub async fn run(call: &Call<'_>) -> Result<Answer> {
    call.head.metadata.check()?;
    call.route.pool.budget.earn();
    let node = match call.route.pool.pick(call, Reach::Any) {
        Some(node) => node,
        None => Box::pin(call.route.pool.wait_for_node(call)).await?,
    };
    let mut first = pin!(attempt::run(call, node));
    if call.options.hedge.is_some() && call.method.idempotent {
        return Box::pin(go_on(call, first.boxed())).await;
    }
    let ended = std::future::poll_fn(|cx| match first.as_mut().poll(cx) {
        Poll::Pending if call.progress.stalled.load(Relaxed) == 0 => Poll::Pending,
        Poll::Pending => Poll::Ready(None),
        Poll::Ready(result) => Poll::Ready(Some(result)),
    });
    let first = match ended.await {
        Some(Ok(answer)) => return Ok(answer),
        Some(Err(failure)) => async { Err(failure) }.boxed(),
        None => first.boxed(),
    };
    Box::pin(go_on(call, first)).await
}

async fn go_on<'a>(call: &'a Call<'a>, first: Attempt<'a>) -> Result<Answer> {
    let pool = &call.route.pool;
    let mut out: FuturesUnordered<Attempt<'a>> = [first].into_iter().collect();
    let mut allowance =
        Allowance::new(call.options.retries.unwrap_or(DEFAULT_RETRIES), call.method.idempotent);
    let mut waits = call.options.backoff.unwrap_or_default().waits();
    let next_hedge =
        || call.options.hedge.filter(|_| call.method.idempotent).map(|delay| after(Instant::now(), delay));
    let mut hedge = next_hedge();
    let mut strongest: Option<Error> = None;

    loop {
        let (reason, node) = match next_event(call, &mut out, hedge, &allowance).await {
            Event::Ended(Ok(answer)) => return Ok(answer),
            Event::Ended(Err(failure)) => {
                let step = allowance.after(&failure);
                let error = failure.error;
                if error.outcome() == Outcome::Ran {
                    return Err(error);
                }
                call.progress.log.lock().obstacle = Some(error.clone());
                let error =
                    strongest.take().filter(|earlier| earlier.outcome() > error.outcome()).unwrap_or(error);
                strongest = Some(error.clone());
                // What is still out may yet succeed. If it has stalled, the next turn starts another beside it.
                if !out.is_empty() {
                    continue;
                }
                let Some(step) = step.filter(|_| !call.progress.is_streaming()) else { return Err(error) };
                let untried = pool.pick(call, Reach::Untried);
                if (untried.is_none() && !step.may_go_back) || (step.costs_budget && !pool.budget.spend()) {
                    return Err(error);
                }
                match untried {
                    Some(node) => ("retry", node),
                    None => ("retry", go_back(call, waits.next().unwrap_or_default()).await.ok_or(error)?),
                }
            }
            Event::Stalled(node) => ("retry", node),
            Event::HedgeDue => {
                hedge = None;
                let wanted = allowance.has_attempts() && !call.progress.is_streaming();
                match wanted.then(|| pool.pick(call, Reach::HealthyUntried)).flatten() {
                    Some(node) if pool.budget.spend() => ("hedge", node),
                    _ => continue,
                }
            }
        };
        call.method.metrics.repeated(reason);
        allowance.used += 1;
        hedge = next_hedge();
        out.push(attempt::run(call, node).boxed());
    }
}

enum Event {
    Ended(Result<Answer, Failure>),
    /// Every attempt waits on a silent connection, and this node could take the call.
    Stalled(Arc<Node>),
    HedgeDue,
}

async fn next_event(
    call: &Call<'_>,
    out: &mut FuturesUnordered<Attempt<'_>>,
    hedge: Option<Instant>,
    allowance: &Allowance,
) -> Event {
    let mut hedge = pin!(hedge.map(sleep_until));
    // A silent connection wakes its calls at every tick, so a node that appears later is noticed.
    std::future::poll_fn(|cx| {
        if let Poll::Ready(Some(result)) = out.poll_next_unpin(cx) {
            return Poll::Ready(Event::Ended(result));
        }
        if call.progress.stalled.load(Relaxed) as usize == out.len()
            && allowance.has_attempts()
            && !call.progress.is_streaming()
            && let Some(node) = call.route.pool.pick(call, Reach::HealthyUntried)
        {
            return Poll::Ready(Event::Stalled(node));
        }
        hedge.as_mut().as_pin_mut().map_or(Poll::Pending, |hedge| hedge.poll(cx).map(|()| Event::HedgeDue))
    })
    .await
}

/// Waits, and then picks among all nodes. Gives `None` if that would be too late, or none is left.
async fn go_back(call: &Call<'_>, wait: Duration) -> Option<Arc<Node>> {
    let then = after(Instant::now(), wait);
    if call.head.deadline.is_some_and(|deadline| then >= deadline) {
        return None;
    }
    sleep_until(then).await;
    call.route.pool.wait_for_node(call).await.ok()
}

/// The retry rule, and the count of attempts.
struct Allowance {
    retries: u32,
    idempotent: bool,
    used: u32,
    lost_a_connection: bool,
}

#[derive(Debug, PartialEq)]
struct Step {
    costs_budget: bool,
    may_go_back: bool,
}

impl Allowance {
    fn new(retries: u32, idempotent: bool) -> Self {
        Self { retries, idempotent, used: 1, lost_a_connection: false }
    }

    fn has_attempts(&self) -> bool {
        self.retries > 0 && self.used <= self.retries
    }

    /// What may follow a failure.
    fn after(&mut self, failure: &Failure) -> Option<Step> {
        use ErrorKind::*;
        let kind = failure.error.kind();
        let not_hosted = matches!(kind, UnknownService | UnknownVersion | UnknownMethod);
        let mut costs_budget = true;
        match failure.error.outcome() {
            Outcome::NotRun if not_hosted || matches!(kind, Connect | ConnectionLost | Draining) => {
                if failure.fresh {
                    self.used -= 1;
                    costs_budget = false;
                }
            }
            Outcome::NotRun if matches!(kind, Unavailable | Overloaded) => {}
            Outcome::Unknown if self.idempotent => {}
            _ => return None,
        }
        if kind == ConnectionLost && !std::mem::replace(&mut self.lost_a_connection, true) {
            costs_budget = false;
        }
        self.has_attempts().then_some(Step { costs_budget, may_go_back: !not_hosted })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(kind: ErrorKind, outcome: Outcome, fresh: bool) -> Failure {
        Failure { error: Error::new(kind, "").with_outcome(outcome), fresh }
    }

    /// How many attempts a call makes if every one fails like this, up to a hundred.
    fn attempts(retries: u32, idempotent: bool, failure: &Failure) -> u32 {
        let mut allowance = Allowance::new(retries, idempotent);
        let last = (1..100).find(|_| allowance.after(failure).inspect(|_| allowance.used += 1).is_none());
        last.unwrap_or(100)
    }

    #[test]
    fn the_outcome_decides_whether_a_call_repeats() {
        let lost = failure(ErrorKind::ConnectionLost, Outcome::Unknown, true);
        assert_eq!((attempts(2, false, &lost), attempts(2, true, &lost)), (1, 3));
        assert_eq!(attempts(2, false, &failure(ErrorKind::Overloaded, Outcome::NotRun, true)), 3);
        assert_eq!(attempts(2, true, &failure(ErrorKind::Overloaded, Outcome::Ran, true)), 1);
        assert_eq!(attempts(2, true, &failure(ErrorKind::BadRequest, Outcome::NotRun, true)), 1);
    }

    #[test]
    fn a_refused_connection_is_free_only_on_an_untried_node() {
        assert_eq!(attempts(2, false, &failure(ErrorKind::Connect, Outcome::NotRun, true)), 100);
        assert_eq!(attempts(2, false, &failure(ErrorKind::Connect, Outcome::NotRun, false)), 3);
        assert_eq!(attempts(0, false, &failure(ErrorKind::Connect, Outcome::NotRun, true)), 1);
    }

    #[test]
    fn only_the_first_lost_connection_spares_the_budget() {
        let (mut allowance, lost) =
            (Allowance::new(5, true), failure(ErrorKind::ConnectionLost, Outcome::Unknown, true));
        assert_eq!(allowance.after(&lost), Some(Step { costs_budget: false, may_go_back: true }));
        assert_eq!(allowance.after(&lost), Some(Step { costs_budget: true, may_go_back: true }));
    }
}
