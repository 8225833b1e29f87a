//! How much credit a stream's receiver gives. It does no I/O.
//!
//! Credit is a promise to buffer, so it comes out of a budget for the whole connection. A stream gets as much as its
//! reader's pace and the link's round trip need. When the budget is spent, a stream still moves: its reader asks for
//! a little each time it has nothing left to read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// The window that keeps a stream busy on a short link. Without the `credit` option, every reply stream starts with it.
pub const DEFAULT_WINDOW: usize = 512 * 1024;

/// What a reader with nothing to read always gets.
const ON_DEMAND: usize = 16 * 1024;

const LARGEST_WINDOW: usize = 32 * 1024 * 1024;
const BUDGET: usize = 128 * 1024 * 1024;

/// Streams get a window before anyone reads them only while less than this much of the budget is taken. It saves them
/// a round trip, but they may never be read, and a single item can be far larger than the window.
const BUDGET_FOR_UNREAD: usize = 32 * DEFAULT_WINDOW;

/// Below this round trip, the default window carries half a gigabyte a second.
const LONG_LINK: Duration = Duration::from_millis(1);

/// The memory that one connection's incoming streams have been promised, and what they hold.
#[derive(Default)]
pub struct Budget {
    promised: AtomicUsize,
    pub buffered: AtomicUsize,
    /// The process is short of memory, so no stream gets credit ahead of its reader.
    pub scarce: AtomicBool,
}

/// One stream's share of a [`Budget`].
pub struct RecvWindow {
    budget: Arc<Budget>,
    /// The most credit and unread bytes that the stream may have together.
    size: usize,
    /// What it has taken from the budget: `size`, and room for the batch that may overshoot it.
    share: usize,
    largest_batch: usize,
    /// What the peer may still send. The last batch may take it below zero.
    credit: i64,
    buffered: usize,
    /// What the reader has taken since `pace_since`.
    taken: usize,
    pace_since: Instant,
}

impl RecvWindow {
    /// `credit` is what the peer has without being told.
    pub fn new(budget: Arc<Budget>, credit: usize, now: Instant) -> Self {
        let credit = credit as i64;
        Self { budget, size: 0, share: 0, largest_batch: 0, credit, buffered: 0, taken: 0, pace_since: now }
    }

    pub fn buffered(&self) -> usize {
        self.buffered
    }

    /// Whether no other stream shares the budget. The connection's table of streams holds it too.
    pub fn is_alone(&self) -> bool {
        Arc::strong_count(&self.budget) <= 2
    }

    /// The credit to give before the reader has asked for anything.
    pub fn open(&mut self) -> usize {
        if self.budget.promised.load(Relaxed) < BUDGET_FOR_UNREAD {
            self.resize(DEFAULT_WINDOW);
        }
        self.top_up(self.size)
    }

    /// The least credit that lets the peer send, for one that would otherwise not know that it may start.
    pub fn open_with_some(&mut self) -> usize {
        self.open() + self.top_up(1)
    }

    /// Counts a batch that has arrived. Gives whether the peer had credit for it.
    pub fn on_arrival(&mut self, bytes: usize) -> bool {
        if self.credit <= 0 {
            return false;
        }
        self.credit -= bytes as i64;
        self.buffered += bytes;
        self.budget.buffered.fetch_add(bytes, Relaxed);
        self.largest_batch = self.largest_batch.max(bytes);
        true
    }

    /// Counts a batch that the reader has taken. Gives whether it is time to [`renew`](Self::renew).
    pub fn on_taken(&mut self, bytes: usize) -> bool {
        self.buffered -= bytes;
        self.budget.buffered.fetch_sub(bytes, Relaxed);
        self.taken += bytes;
        self.outstanding() <= (self.size.max(ON_DEMAND) * 3 / 4) as i64
    }

    /// Fits the window to the reader's pace, and gives the credit that fills it.
    pub fn renew(&mut self, now: Instant, round_trip: Option<Duration>) -> usize {
        let (elapsed, round_trip) = (now - self.pace_since, round_trip.unwrap_or_default());
        // Items come in a burst at each round trip, so the pace over a shorter time means nothing.
        if elapsed >= round_trip {
            let pace = self.taken as f64 / elapsed.as_secs_f64().max(1e-6);
            let bytes_in = |time: Duration| (pace * time.as_secs_f64()) as usize;
            let mut wanted = bytes_in(Duration::from_millis(100)).clamp(ON_DEMAND, DEFAULT_WINDOW);
            if round_trip > LONG_LINK {
                // While the window is what limits the pace, this multiplies it by four at each round trip.
                wanted = wanted.max(bytes_in(4 * round_trip)).min(LARGEST_WINDOW);
            }
            self.resize(wanted);
            self.taken = 0;
            self.pace_since = now;
        }
        self.top_up(self.size)
    }

    /// The credit for a reader that has nothing to read.
    pub fn on_starved(&mut self) -> usize {
        if self.credit > 0 { 0 } else { self.top_up(self.size.max(ON_DEMAND)) }
    }

    /// Forgets the unread batches, and gives the stream's share back.
    pub fn release(&mut self) {
        self.budget.buffered.fetch_sub(std::mem::take(&mut self.buffered), Relaxed);
        self.budget.promised.fetch_sub(std::mem::take(&mut self.share), Relaxed);
        self.size = 0;
    }

    fn outstanding(&self) -> i64 {
        self.credit + self.buffered as i64
    }

    fn top_up(&mut self, to: usize) -> usize {
        let grant = (to as i64 - self.outstanding()).max(0);
        self.credit += grant;
        grant as usize
    }

    /// A stream takes at most half of what is free, so that some is always left for the next.
    fn resize(&mut self, wanted: usize) {
        let others = self.budget.promised.load(Relaxed) - self.share;
        let free = if self.budget.scarce.load(Relaxed) { 0 } else { BUDGET.saturating_sub(others) };
        self.size = wanted.min((free / 2).saturating_sub(self.largest_batch));
        // Credit that has been given can't be taken back.
        let share = match self.size.max(self.outstanding().max(0) as usize) {
            0 => 0,
            promised => promised + self.largest_batch,
        };
        self.budget.promised.fetch_add(share, Relaxed);
        self.budget.promised.fetch_sub(std::mem::replace(&mut self.share, share), Relaxed);
    }
}

impl Drop for RecvWindow {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window after a second in which the reader takes at once whatever its credit lets come.
    fn window_of_a_quick_reader(round_trip: Duration) -> usize {
        let mut now = Instant::now();
        let mut window = RecvWindow::new(Arc::default(), 0, now);
        window.open();
        for _ in 0..20 {
            now += round_trip;
            for _ in 0..window.credit as usize / ON_DEMAND {
                assert!(window.on_arrival(ON_DEMAND));
                if window.on_taken(ON_DEMAND) {
                    window.renew(now, Some(round_trip));
                }
            }
        }
        window.size
    }

    #[test]
    fn a_window_grows_only_on_a_long_link() {
        assert_eq!(window_of_a_quick_reader(Duration::from_micros(100)), DEFAULT_WINDOW);
        assert_eq!(window_of_a_quick_reader(Duration::from_millis(20)), LARGEST_WINDOW);
    }

    #[test]
    fn streams_that_are_abandoned_stay_within_the_budget_and_stop_no_other() {
        const ITEM: usize = 1024 * 1024;
        let (budget, now) = (Arc::<Budget>::default(), Instant::now());
        let abandon = |items_read: usize| {
            let mut window = RecvWindow::new(budget.clone(), 0, now);
            window.open();
            for _ in 0..items_read {
                window.on_starved();
                assert!(window.on_arrival(ITEM) && window.on_taken(ITEM));
                window.renew(now, None);
            }
            while window.on_arrival(ITEM) {}
            window
        };
        let windows: Vec<_> = (0..5000).map(|number| abandon(number % 3)).collect();
        assert!(budget.buffered.load(Relaxed) <= BUDGET);
        drop(windows);
        assert_eq!((budget.promised.load(Relaxed), budget.buffered.load(Relaxed)), (0, 0));
    }
}
