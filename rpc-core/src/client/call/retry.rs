//! When a call makes another attempt: after a failure, as a hedge, or beside one that has stalled.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::attempt::{self, Failure, Success};
use super::next_node::next_node;
use super::once;
use super::retry_rule::Allowance;
use super::state::Call;
use crate::boxed::pinned_with;
use crate::client::routing::{Node, Reach};
use crate::deadline::after;
use crate::{Error, Outcome, Result};

type Attempt<'a> = BoxFuture<'a, Result<Success, Failure>>;

/// Makes the first attempt. Nearly every call ends here, so all that may follow lives in a box of its own.
pub async fn run(call: &Call<'_>) -> Result<Success> {
    call.head.metadata.check()?;
    let service = &call.route.service;
    service.budget.earn();
    let (node, now) = match service.pick(call.runtime, &call.needs(&[], call.began), Reach::Any) {
        Some(node) => (node, call.began),
        None => (Box::pin(call.wait_for_node()).await?, Instant::now()),
    };
    let node = call.progress.add_first(node);
    if call.is_once() {
        return pinned_with(|| once::run(call, node, now)).await;
    }
    let mut first = pin!(attempt::run(call, node, 0, true, now));
    if call.options.hedge.is_some() && call.method.remote.idempotent {
        return Box::pin(go_on(call, first.boxed())).await;
    }
    let ended_unless_stalled = std::future::poll_fn(|cx| match first.as_mut().poll(cx) {
        Poll::Pending if call.progress.delivery.stalled() == 0 => Poll::Pending,
        Poll::Pending => Poll::Ready(None),
        Poll::Ready(result) => Poll::Ready(Some(result)),
    });
    let first = match ended_unless_stalled.await {
        Some(Ok(success)) => return Ok(success),
        Some(Err(failure)) => async { Err(failure) }.boxed(),
        None => first.boxed(),
    };
    Box::pin(go_on(call, first)).await
}

async fn go_on<'a>(call: &'a Call<'a>, first: Attempt<'a>) -> Result<Success> {
    let (budget, idempotent) = (&call.route.service.budget, call.method.remote.idempotent);
    let mut in_flight: FuturesUnordered<Attempt<'a>> = [first].into_iter().collect();
    let mut allowance = Allowance::new(call.options.retry_count(), idempotent);
    let mut waits = call.options.backoff.unwrap_or_default().waits();
    let next_hedge = || call.options.hedge.filter(|_| idempotent).map(|delay| after(Instant::now(), delay));
    let mut hedge = next_hedge();
    let mut strongest: Option<Error> = None;

    loop {
        let (reason, node) = match next_event(call, &mut in_flight, hedge, &allowance).await {
            Event::Ended(Ok(success)) => return Ok(success),
            Event::Ended(Err(failure)) => {
                let step = allowance.after(&failure);
                let error = failure.error;
                if error.outcome() == Outcome::Ran {
                    return Err(error);
                }
                call.progress.set_obstacle(Some(error.clone()));
                let error =
                    strongest.take().filter(|earlier| earlier.outcome() > error.outcome()).unwrap_or(error);
                strongest = Some(error.clone());
                // An attempt in flight may yet succeed. If it has stalled, the next turn starts another beside it.
                if !in_flight.is_empty() {
                    continue;
                }
                let Some(step) = step.filter(|_| !call.is_streaming()) else { return Err(error) };
                ("retry", next_node(call, step, &mut waits).await.ok_or(error)?)
            }
            Event::Stalled(node) => ("retry", node),
            Event::HedgeDue => {
                hedge = None;
                let wanted = allowance.has_attempts() && !call.is_streaming();
                match wanted.then(|| call.pick(Reach::HealthyUntried)).flatten() {
                    Some(node) if budget.spend() => ("hedge", node),
                    _ => continue,
                }
            }
        };
        call.method.metrics.repeated(reason);
        allowance.used += 1;
        hedge = next_hedge();
        let (number, untried) = call.progress.add_later(node.clone());
        in_flight
            .push(async move { attempt::run(call, &node, number, untried, Instant::now()).await }.boxed());
    }
}

enum Event {
    Ended(Result<Success, Failure>),
    /// Every attempt waits on a silent connection, and this node could take the call.
    Stalled(Arc<Node>),
    HedgeDue,
}

async fn next_event(
    call: &Call<'_>,
    in_flight: &mut FuturesUnordered<Attempt<'_>>,
    hedge: Option<Instant>,
    allowance: &Allowance,
) -> Event {
    let mut hedge = pin!(hedge.map(sleep_until));
    // A silent connection wakes its calls at every tick, so a node that appears later is noticed.
    std::future::poll_fn(|cx| {
        if let Poll::Ready(Some(result)) = in_flight.poll_next_unpin(cx) {
            return Poll::Ready(Event::Ended(result));
        }
        if call.progress.delivery.stalled() == in_flight.len()
            && allowance.has_attempts()
            && !call.is_streaming()
            && let Some(node) = call.pick(Reach::HealthyUntried)
        {
            return Poll::Ready(Event::Stalled(node));
        }
        hedge.as_mut().as_pin_mut().map_or(Poll::Pending, |hedge| hedge.poll(cx).map(|()| Event::HedgeDue))
    })
    .await
}
