//! Limits how many bytes of large messages are on their way to the peer.
//!
//! Sockets and proxies buffer megabytes. On a slow link a small reply would wait behind all of them, and no sender
//! can see or reorder what is in there. So the sender follows its large messages with pings, called marks. A pong
//! proves that the peer has read everything before that mark, and its delay shows how much is queued on the way. The
//! window grows while that delay stays low, and shrinks when it rises.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::wire::frame::CHUNK;

const SMALLEST: usize = 8 * 1024;
const LARGEST: usize = 64 * 1024 * 1024;

/// The delay that large messages may add to a round trip. It is well above what a busy peer's scheduling adds.
const QUEUE_DELAY: Duration = Duration::from_millis(200);

/// On a link with a shorter round trip than this, the peer's own pace is the limit and not the link's. A small window
/// then costs large messages little, and saves small calls most of their wait.
const SHORT_LINK: Duration = Duration::from_millis(1);
const BESIDE_SMALL_CALLS: usize = 2 * CHUNK;

/// A sample costs each side a write, so a quick stream must not ask for one with every grant of credit.
const BETWEEN_SAMPLES: Duration = Duration::from_millis(20);

/// Small calls are taken to have stopped once this many bytes have been sent without one.
const SMALL_CALLS_LAST: u64 = 16 * CHUNK as u64;

pub struct SendWindow {
    size: usize,
    /// Running totals of bytes: handed to the socket, followed by a mark, and known to have been read.
    sent: u64,
    marked: u64,
    acknowledged: u64,
    /// Those that have no pong yet.
    marks: VecDeque<Mark>,
    round_trip: Option<Duration>,
    wants_sample: bool,
    last_marked: Option<Instant>,
    /// The running total up to which the connection counts as shared with small calls.
    shared_until: u64,
}

struct Mark {
    /// The running total that it follows, and how much of that was unread then.
    total: u64,
    in_flight: usize,
    sent_at: Instant,
}

impl SendWindow {
    pub fn new() -> Self {
        Self {
            size: CHUNK,
            sent: 0,
            marked: 0,
            acknowledged: 0,
            marks: VecDeque::new(),
            round_trip: None,
            wants_sample: false,
            last_marked: None,
            shared_until: 0,
        }
    }

    /// How many more bytes may be sent now.
    pub fn allowance(&self) -> usize {
        self.limit().saturating_sub(self.in_flight())
    }

    /// The length to which the next chunk is best cut. With several marks under way, the link stays busy while the
    /// first pong comes back.
    pub fn chunk_length(&self) -> usize {
        (self.size / 4).min(CHUNK)
    }

    /// The shortest round trip seen.
    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trip
    }

    /// Asks for a mark just to measure the round trip, unless one is under way or has just been sent.
    pub fn sample(&mut self, now: Instant) {
        self.wants_sample =
            self.marks.is_empty() && self.last_marked.is_none_or(|then| now >= then + BETWEEN_SAMPLES);
    }

    /// A small call or reply has been queued.
    #[inline]
    pub fn on_small_call(&mut self) {
        self.shared_until = self.sent + SMALL_CALLS_LAST;
    }

    pub fn on_sent(&mut self, bytes: usize) {
        self.sent += bytes as u64;
    }

    /// With a mark after each quarter of the window, a full window always has a pong to wait for.
    pub fn wants_mark(&self) -> bool {
        self.wants_sample || (self.sent - self.marked) as usize >= (self.size / 4).min(self.limit() / 2)
    }

    pub fn on_mark(&mut self, now: Instant) {
        self.wants_sample = false;
        self.last_marked = Some(now);
        self.marked = self.sent;
        self.marks.push_back(Mark { total: self.sent, in_flight: self.in_flight(), sent_at: now });
    }

    /// Pongs come in the order of their marks.
    pub fn on_pong(&mut self, now: Instant) {
        let Some(Mark { total, in_flight, sent_at }) = self.marks.pop_front() else { return };
        let newly_read = (total - self.acknowledged) as usize;
        self.acknowledged = total;

        let delay = now - sent_at;
        let round_trip = self.round_trip.map_or(delay, |shortest| shortest.min(delay));
        self.round_trip = Some(round_trip);
        let queued = delay - round_trip;
        if queued <= QUEUE_DELAY + round_trip / 2 {
            // The window doubles in the time that a delay takes to show, so it stops growing at half the limit.
            if queued <= QUEUE_DELAY / 2 && in_flight >= self.size / 2 {
                self.size = (self.size + newly_read).min(LARGEST);
            }
        } else if self.size > SMALLEST {
            self.size = self.size.saturating_sub(newly_read / 2).max(SMALLEST);
        } else if in_flight <= SMALLEST + self.chunk_length() {
            // So little was on its way that the delay is the link's own: its route has changed.
            self.round_trip = Some(delay / 2);
        }
    }

    fn limit(&self) -> usize {
        let shared = self.sent < self.shared_until && self.round_trip.is_some_and(|time| time < SHORT_LINK);
        if shared { self.size.min(BESIDE_SMALL_CALLS) } else { self.size }
    }

    fn in_flight(&self) -> usize {
        (self.sent - self.acknowledged) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends without pause for a minute, over a link with this rate and round trip. Gives the rate that it reached in
    /// the last half, and the longest that a small message would then have waited in the link's buffer.
    fn saturate(bytes_a_second: u64, round_trip: Duration) -> (f64, Duration) {
        let (mut window, start) = (SendWindow::new(), Instant::now());
        let (mut now, mut link_free) = (start, start);
        let (mut pongs, mut half_way, mut longest) = (VecDeque::new(), None, Duration::ZERO);
        window.sample(now);
        while now < start + Duration::from_secs(60) {
            while window.wants_mark() || window.allowance() > 0 {
                if window.wants_mark() {
                    window.on_mark(now);
                    pongs.push_back(link_free.max(now) + round_trip);
                }
                let bytes = if window.allowance() > 0 { window.chunk_length() } else { 0 };
                window.on_sent(bytes);
                link_free =
                    link_free.max(now) + Duration::from_secs_f64(bytes as f64 / bytes_a_second as f64);
            }
            if now > start + Duration::from_secs(30) {
                half_way.get_or_insert(window.acknowledged);
                longest = longest.max(link_free - now);
            }
            now = pongs.pop_front().expect("a full window has a mark under way");
            window.on_pong(now);
        }
        ((window.acknowledged - half_way.unwrap()) as f64 / 30.0, longest)
    }

    #[test]
    fn the_round_trip_is_sampled_only_now_and_then() {
        let (mut window, start) = (SendWindow::new(), Instant::now());
        let is_sampled = |now| {
            window.sample(now);
            let wanted = window.wants_mark();
            if wanted {
                window.on_mark(now);
                window.on_pong(now);
            }
            wanted
        };
        let times = [0, 1, 19, 20, 21, 45].map(|millis| start + Duration::from_millis(millis));
        assert_eq!(times.map(is_sampled), [true, false, false, true, false, true]);
    }

    #[test]
    fn any_link_is_kept_full_and_its_buffer_short() {
        for (rate, millis) in [(100_000, 1), (100_000, 300), (10_000_000, 20), (500_000_000, 20)] {
            let round_trip = Duration::from_millis(millis);
            let (reached, wait) = saturate(rate, round_trip);
            assert!(reached > 0.95 * rate as f64, "{reached} of {rate}");
            assert!(wait < 2 * round_trip + 3 * QUEUE_DELAY, "{wait:?} at {rate}");
        }
    }
}
