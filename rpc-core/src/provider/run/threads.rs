//! Chooses the thread on which a method's handlers, layers or streams are polled, from how long their polls have taken.
//!
//! | A poll takes | It runs |
//! |---|---|
//! | Microseconds | In place, on the task that read the call. A task of its own would cost more than the handler |
//! | Longer | On a task of its own, so that calls from one connection use every core |
//! | A millisecond or more | On a thread of the blocking pool, so that sockets and timers never wait |

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::movable::ask_to_move;

const QUICK: Duration = Duration::from_micros(8);
const HEAVY: Duration = Duration::from_millis(1);

/// One slow poll of a quick method is excused, since the system may only have run another thread meanwhile. A second
/// within this many polls is not.
const PROBATION: u32 = 32;
const LONGEST_EXCUSED: Duration = Duration::from_millis(10);

/// A poll this long has blocked its thread.
pub(super) const BLOCKING: Duration = Duration::from_millis(250);

/// Code that blocks twice within this time stays heavy until it has passed without, however many quick polls come between.
/// Once could be a pause of the whole process.
const DISTRUST: Duration = Duration::from_secs(60);

/// A longer poll counts as this long, so that one stall is forgotten within a hundred calls.
const LONGEST_SAMPLE: Duration = Duration::from_secs(1);

/// Calls that are ready to start may queue about this much work for each worker thread. The runtime's own queue is
/// blind to callers and deadlines, so the rest wait in the provider's.
const RUN_QUEUE: Duration = Duration::from_millis(4);

/// The cost of a method that has never run. It is treated as heavy until it has shown otherwise.
const UNKNOWN: u32 = u32::MAX;

/// A quick first poll says nothing about the work after an `await`. Later polls are treated as heavy until one has
/// ended a call, or this many polls have been seen.
const TRIAL_POLLS: u32 = 256;

pub struct Threads {
    /// A moving average of the time of one poll, in nanoseconds.
    cost: AtomicU32,
    /// How many polls of the [`PROBATION`] are left.
    probation: AtomicU32,
    /// How many of the [`TRIAL_POLLS`] are left.
    on_trial: AtomicU32,
    last_blocked: Mutex<Option<Instant>>,
    distrusted: AtomicBool,
    /// Made at the first call, when there is sure to be a runtime.
    heavy: OnceLock<HeavyPolls>,
}

struct HeavyPolls {
    workers: usize,
    /// As many as the runtime has workers, so that a method which burns the CPU gets no more threads than before.
    permits: Arc<Semaphore>,
}

/// A heavy poll's wait for its thread.
#[derive(Default)]
pub enum ThreadWait {
    #[default]
    None,
    ForPermit(BoxFuture<'static, Option<OwnedSemaphorePermit>>),
    ForMove(OwnedSemaphorePermit),
}

impl Threads {
    /// For code that is heavy until it has shown otherwise.
    pub(super) fn on_trial() -> Self {
        Self { cost: UNKNOWN.into(), on_trial: TRIAL_POLLS.into(), ..Self::trusted() }
    }

    /// For code that is quick until it has shown otherwise.
    pub(super) fn trusted() -> Self {
        Self {
            cost: 0.into(),
            probation: 0.into(),
            on_trial: 0.into(),
            last_blocked: Mutex::default(),
            distrusted: false.into(),
            heavy: OnceLock::new(),
        }
    }

    #[inline]
    pub fn is_quick(&self) -> bool {
        self.cost() < QUICK
    }

    /// How many calls may be on their way to their first poll.
    pub fn most_starting(&self) -> usize {
        let per_worker = RUN_QUEUE.as_nanos() / self.cost().as_nanos().max(1);
        self.heavy().workers * per_worker.max(1) as usize
    }

    /// Learns from a poll that took, or has so far taken, this long.
    #[inline]
    pub fn record(&self, took: Duration, now: Instant) {
        // Every thread reads the cost, so a quick method writes nothing, unless it is on probation.
        if self.is_quick() {
            let probation = self.probation.load(Relaxed);
            if took < QUICK {
                if probation > 0 {
                    self.probation.store(probation - 1, Relaxed);
                }
                return;
            }
            if probation == 0 && took < LONGEST_EXCUSED {
                return self.probation.store(PROBATION, Relaxed);
            }
        }
        let sample = took.min(LONGEST_SAMPLE).as_nanos() as u32;
        let cost = match self.cost.load(Relaxed) {
            UNKNOWN => sample,
            // A quick method's cost is not kept up, so its outliers must not add up.
            _ if self.is_quick() => sample / 8,
            cost => cost - cost / 8 + sample / 8,
        };
        let least = if self.is_distrusted(took > BLOCKING, now) { HEAVY.as_nanos() as u32 } else { 0 };
        self.cost.store(cost.max(least), Relaxed);
    }

    fn is_distrusted(&self, has_just_blocked: bool, now: Instant) -> bool {
        if !has_just_blocked && !self.distrusted.load(Relaxed) {
            return false;
        }
        let mut last_blocked = self.last_blocked.lock();
        let distrusted = last_blocked.is_some_and(|then| now < then + DISTRUST);
        if has_just_blocked {
            *last_blocked = Some(now);
        }
        self.distrusted.store(distrusted, Relaxed);
        distrusted
    }

    /// Runs one poll on the right thread. It may have to wait for that thread first.
    #[inline]
    pub(super) fn poll<T>(
        &self,
        wait: &mut ThreadWait,
        first: bool,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let on_trial = self.on_trial.load(Relaxed);
        if matches!(wait, ThreadWait::None) && self.cost() < HEAVY && (first || on_trial == 0) {
            return poll(cx);
        }
        let polled = match ready!(self.poll_thread(wait, cx)) {
            // This does nothing once the call has moved. A stream, or a call that a layer has spawned, can't, so its worker moves.
            Some(_permit) => tokio::task::block_in_place(|| poll(cx)),
            None => poll(cx),
        };
        if !first && on_trial > 0 {
            self.on_trial.fetch_min(if polled.is_ready() { 0 } else { on_trial - 1 }, Relaxed);
        }
        polled
    }

    fn poll_thread(&self, wait: &mut ThreadWait, cx: &mut Context<'_>) -> Poll<Option<OwnedSemaphorePermit>> {
        let mut acquiring = match std::mem::take(wait) {
            ThreadWait::None => acquire(self.heavy().permits.clone()).boxed(),
            ThreadWait::ForPermit(acquiring) => acquiring,
            ThreadWait::ForMove(permit) => return Poll::Ready(Some(permit)),
        };
        *wait = match acquiring.poll_unpin(cx) {
            Poll::Pending => ThreadWait::ForPermit(acquiring),
            Poll::Ready(Some(permit)) if ask_to_move(cx) => ThreadWait::ForMove(permit),
            ready => return ready,
        };
        Poll::Pending
    }

    #[inline]
    fn cost(&self) -> Duration {
        match self.cost.load(Relaxed) {
            UNKNOWN => HEAVY,
            nanos => Duration::from_nanos(nanos.into()),
        }
    }

    fn heavy(&self) -> &HeavyPolls {
        self.heavy.get_or_init(|| {
            let workers = Handle::current().metrics().num_workers();
            HeavyPolls { workers, permits: Semaphore::new(workers).into() }
        })
    }
}

/// A runtime with one thread has nobody to hand its work to. It at least looks at its sockets between two polls.
async fn acquire(permits: Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        tokio::task::yield_now().await;
        return None;
    }
    permits.acquire_owned().await.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn poll_quickly(threads: &Threads, times: usize, now: Instant) {
        for _ in 0..times {
            threads.record(Duration::from_micros(1), now);
        }
    }

    #[test]
    fn a_method_is_heavy_until_it_has_run_and_soon_forgets_one_stall() {
        let (threads, now) = (Threads::on_trial(), Instant::now());
        assert!(threads.cost() >= HEAVY);
        poll_quickly(&threads, 1, now);
        assert!(threads.is_quick());
        threads.record(Duration::from_secs(14), now);
        assert!(threads.cost() >= HEAVY);
        poll_quickly(&threads, 100, now);
        assert!(threads.is_quick());
    }

    #[test]
    fn one_slow_poll_is_excused_unless_it_is_long_or_soon_follows_another() {
        let (now, slow) = (Instant::now(), Duration::from_millis(1));
        for (between, stays_quick) in [(0, false), (PROBATION - 1, false), (PROBATION, true)] {
            let threads = Threads::trusted();
            threads.record(slow, now);
            assert!(threads.is_quick());
            poll_quickly(&threads, between as usize, now);
            threads.record(slow, now);
            assert_eq!(threads.is_quick(), stays_quick, "with {between} polls between");
        }
        let threads = Threads::trusted();
        threads.record(LONGEST_EXCUSED, now);
        assert!(!threads.is_quick());
    }

    #[test]
    fn a_method_that_blocks_now_and_then_stays_heavy_until_it_has_long_stopped() {
        let (threads, now) = (Threads::trusted(), Instant::now());
        for _ in 0..2 {
            threads.record(Duration::from_secs(1), now);
            poll_quickly(&threads, 1000, now);
        }
        poll_quickly(&threads, 1000, now + DISTRUST / 2);
        assert!(threads.cost() >= HEAVY);
        poll_quickly(&threads, 100, now + DISTRUST);
        assert!(threads.is_quick());
    }
}
