//! Starting handlers in queue order.
//!
//! tokio runs tasks in no particular order. So each delivery gets a [`Turn`], and a handler is first polled once the one
//! before it has reached its first `await`. Handlers that compute or block before that would then never run side by
//! side, so while first polls are slow, a turn ends as its handler begins.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// A turn that lasts this long is passed over: its handler blocks, or its message waits for something else.
const LONGEST_TURN: Duration = Duration::from_millis(100);
const SLOW_POLL: Duration = Duration::from_micros(500);
/// A slow poll adds this to the score and a quick one takes 1 off, so a thread that is preempted now and then changes
/// nothing.
const SLOW_POLL_SCORE: u32 = 8;
/// From this score on, handlers overlap.
const OVERLAP_SCORE: u32 = 32;

#[derive(Default)]
pub(super) struct StartOrder {
    state: Mutex<State>,
    /// Notified when the last turn ends.
    emptied: Notify,
}

#[derive(Default)]
struct State {
    next: u64,
    /// The turns that have not ended. The first is the current one.
    turns: BTreeMap<u64, Arc<Notify>>,
    score: u32,
    /// How many bodies are being decoded, and how long all the earlier ones took.
    decoding: usize,
    decoded_for: Duration,
}

/// A delivery's place in the order. Dropping it gives the place up. The default has no place, and never waits.
#[derive(Default)]
pub(crate) struct Turn(Option<Place>);

struct Place {
    order: Arc<StartOrder>,
    number: u64,
    called: Arc<Notify>,
}

/// Counts a body as being decoded, even if that ends in a panic.
struct Decoding<'a> {
    order: &'a StartOrder,
    began: Instant,
}

impl StartOrder {
    pub fn next_turn(self: &Arc<Self>) -> Turn {
        let (mut state, called) = (self.state.lock(), Arc::<Notify>::default());
        let number = state.next;
        state.next += 1;
        state.turns.insert(number, called.clone());
        Turn(Some(Place { order: self.clone(), number, called }))
    }

    /// Waits until every turn has ended.
    pub async fn all_started(&self) {
        while self.current().is_some() {
            self.emptied.notified().await;
        }
    }

    fn current(&self) -> Option<u64> {
        self.state.lock().turns.first_key_value().map(|(&number, _)| number)
    }

    /// Whether decoding has taken much of the time since `decoded_for` was `before`. Any body's may have kept the current
    /// turn from its thread.
    fn was_decoding(&self, before: Duration) -> bool {
        let state = self.state.lock();
        state.decoding > 0 || state.decoded_for - before > LONGEST_TURN / 4
    }

    fn end(&self, number: u64) {
        let mut state = self.state.lock();
        state.turns.remove(&number);
        match state.turns.first_key_value() {
            Some((&next, called)) if next > number => called.notify_one(),
            Some(_) => {}
            None => self.emptied.notify_one(),
        }
    }

    fn score(&self, change: i32) {
        let mut state = self.state.lock();
        state.score = state.score.saturating_add_signed(change).min(2 * OVERLAP_SCORE);
    }
}

impl Turn {
    /// Waits until every earlier delivery has started, or has been passed over.
    pub async fn wait(&self) {
        let Some(Place { order, number, called }) = &self.0 else { return };
        while let Some(current) = order.current().filter(|current| current < number) {
            let before = order.state.lock().decoded_for;
            let is_late = timeout(LONGEST_TURN, called.notified()).await.is_err();
            if is_late && order.current() == Some(current) && !order.was_decoding(before) {
                order.end(current);
            }
        }
    }

    /// Runs `decode`. However long that takes, no turn is passed over for it.
    pub fn decode<T>(&self, decode: impl FnOnce() -> T) -> T {
        let _decoding = self.0.as_ref().map(|Place { order, .. }| {
            order.state.lock().decoding += 1;
            Decoding { order, began: Instant::now() }
        });
        decode()
    }

    /// Waits for the turn, and runs `handler`.
    pub async fn start<F: Future>(mut self, handler: F) -> F::Output {
        self.wait().await;
        let Some(order) = self.0.as_ref().map(|place| place.order.clone()) else { return handler.await };
        if order.state.lock().score >= OVERLAP_SCORE {
            self.0 = None;
            // tokio keeps the task that was just woken for this busy thread, until a newer one takes its slot.
            tokio::spawn(async {});
        }
        let (mut handler, began) = (pin!(handler), Instant::now());
        let first_poll = std::future::poll_fn(|cx| Poll::Ready(handler.as_mut().poll(cx))).await;
        order.score(match began.elapsed() {
            time if time >= LONGEST_TURN => OVERLAP_SCORE as i32,
            time if time >= SLOW_POLL => SLOW_POLL_SCORE as i32,
            _ => -1,
        });
        drop(self);
        match first_poll {
            Poll::Ready(output) => output,
            Poll::Pending => handler.await,
        }
    }
}

impl Drop for Decoding<'_> {
    fn drop(&mut self) {
        let (took, mut state) = (self.began.elapsed(), self.order.state.lock());
        state.decoding -= 1;
        state.decoded_for += took;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.order.end(self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_go_in_order_past_those_that_are_dropped_or_never_taken() {
        let (order, started) = (Arc::<StartOrder>::default(), Mutex::new(Vec::new()));
        let mut turns = Vec::from_iter((0..8).map(|number| (number, order.next_turn())));
        drop(turns.remove(5));
        let _never_taken = [turns.remove(2), turns.remove(2)];
        let start = |(number, turn): (u32, Turn)| {
            let started = &started;
            turn.start(async move { started.lock().push(number) })
        };
        join_all(turns.into_iter().rev().map(start)).await;
        assert_eq!(*started.lock(), [0, 1, 4, 6, 7]);
        order.all_started().await;
    }
}
