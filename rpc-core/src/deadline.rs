//! The timer that ends a wait at a call's deadline.
//!
//! Setting and clearing a tokio timer takes a lock that all of a runtime's threads share, and nearly every call ends
//! long before its deadline. So a timer is not cleared: it stays set, and its thread lends it to the next call. A
//! borrowed timer may fire too early for that call, and is only then set to the right time.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::runtime;
use tokio::task::coop::has_budget_remaining;
use tokio::time::{Instant, Sleep, sleep_until};

/// Enough for the calls that one thread ends in a row, before it starts the next ones.
const MOST_SPARES: usize = 512;

/// `now + wait`, where a wait too long for the clock is as good as for ever.
pub fn after(now: Instant, wait: Duration) -> Instant {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
    now + wait.min(TEN_YEARS)
}

/// Waits for one deadline. It takes no timer until it is first polled.
pub struct DeadlineTimer {
    runtime: runtime::Id,
    timer: Option<Timer>,
}

struct Timer {
    sleep: Pin<Box<Sleep>>,
    /// What `sleep` will wake. A task that makes one call after another gets the same timer, and need not poll it again.
    waker: Option<WakerId>,
}

/// Tells a waker from others while a clone of it lives, as one does in a timer until that fires. It keeps no task alive.
#[derive(PartialEq)]
struct WakerId([usize; 2]);

impl WakerId {
    #[inline]
    fn of(waker: &Waker) -> Self {
        Self([waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()])
    }

    /// `None` for a waker whose clones are other objects, since they would not keep its address from being used again.
    fn of_clones(waker: &Waker) -> Option<Self> {
        waker.clone().will_wake(waker).then(|| Self::of(waker))
    }
}

/// A timer fires only while its own runtime runs, so spares are never lent to another.
struct Spares {
    runtime: Option<runtime::Id>,
    timers: Vec<Timer>,
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { runtime: None, timers: Vec::new() }) };
}

impl DeadlineTimer {
    /// `runtime` is the one that will poll it.
    pub fn new(runtime: runtime::Id) -> Self {
        Self { runtime, timer: None }
    }

    /// Ready once `deadline` has passed. The deadline may differ from one poll to the next.
    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let runtime = self.runtime;
        let Timer { sleep, waker } = self.timer.get_or_insert_with(|| {
            let spare = SPARES.with_borrow_mut(|spares| spares.of(runtime).pop());
            spare.unwrap_or_else(|| Timer { sleep: Box::pin(sleep_until(deadline)), waker: None })
        });
        if sleep.deadline() > deadline {
            sleep.as_mut().reset(deadline);
        } else if *waker == Some(WakerId::of(cx.waker())) && !sleep.is_elapsed() {
            return Poll::Pending;
        }
        loop {
            // A task that has used up its turn is told to wait without the timer being asked.
            *waker = WakerId::of_clones(cx.waker()).filter(|_| has_budget_remaining());
            ready!(sleep.as_mut().poll(cx));
            if sleep.deadline() >= deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}

impl Drop for DeadlineTimer {
    fn drop(&mut self) {
        let Some(timer) = self.timer.take() else { return };
        // A runtime that has shut down marks its timers as elapsed, and polling one then panics.
        if timer.sleep.is_elapsed() {
            return;
        }
        // Until it is lent again or fires, it keeps this task's waker. One needless wake-up costs less than removing that.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.runtime == Some(self.runtime) && spares.timers.len() < MOST_SPARES {
                spares.timers.push(timer);
            }
        });
    }
}

impl Spares {
    fn of(&mut self, runtime: runtime::Id) -> &mut Vec<Timer> {
        if self.runtime.replace(runtime) != Some(runtime) {
            self.timers.clear();
        }
        &mut self.timers
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::task::Wake;

    use futures_util::FutureExt;

    use super::*;

    /// Notes that it was woken.
    struct Task(AtomicBool);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_timer_that_another_call_has_set_fires_at_this_calls_deadline() {
        let runtime = runtime::Handle::current().id();
        for earlier_call in [1, 5, 9].map(Duration::from_secs) {
            let (start, mut timer) = (Instant::now(), DeadlineTimer::new(runtime));
            assert!(poll_fn(|cx| timer.poll(cx, start + earlier_call)).now_or_never().is_none());
            drop(timer);

            let mut timer = DeadlineTimer::new(runtime);
            poll_fn(|cx| timer.poll(cx, start + Duration::from_secs(5))).await;
            assert_eq!(start.elapsed(), Duration::from_secs(5));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_spare_timer_that_has_fired_keeps_no_task_alive() {
        let (task, wait) = (Arc::new(Task(AtomicBool::new(false))), Duration::from_secs(1));
        let mut timer = DeadlineTimer::new(runtime::Handle::current().id());
        assert!(
            timer.poll(&mut Context::from_waker(&task.clone().into()), Instant::now() + wait).is_pending()
        );
        drop(timer);
        tokio::time::sleep(2 * wait).await;
        assert_eq!((task.0.load(Relaxed), Arc::strong_count(&task)), (true, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_timer_wakes_the_task_that_polled_it_last_even_if_that_had_used_up_its_turn() {
        let runtime = runtime::Handle::current().id();
        for uses_up_its_turn in [false, true] {
            let deadline = Instant::now() + Duration::from_secs(5);
            let mut timer = DeadlineTimer::new(runtime);
            assert!(poll_fn(|cx| timer.poll(cx, deadline)).now_or_never().is_none());
            let waiting = tokio::spawn(async move {
                while uses_up_its_turn && has_budget_remaining() {
                    tokio::task::coop::consume_budget().await;
                }
                poll_fn(|cx| timer.poll(cx, deadline)).await;
            });
            tokio::time::timeout(Duration::from_secs(60), waiting).await.unwrap().unwrap();
            assert_eq!(Instant::now(), deadline);
        }
    }
}
