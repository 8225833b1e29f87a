//! The calls that wait for their turn at one method. It does no I/O, and is told the time.
//!
//! Callers take turns, so one with many calls delays only itself. A call waits as long as it can still be served in
//! time, so a burst is worked off. If new calls go on being too late for that, the overload is lasting, and a long
//! queue would only make every answer slow. Then the busiest callers may wait only briefly.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// Overload is lasting once calls have been refused that came this far apart...
const LASTING: Duration = Duration::from_millis(500);

/// ...and is over once none has been for this long.
const CALM: Duration = Duration::from_secs(1);

/// The longest wait under lasting overload.
const SHORT_WAIT: Duration = Duration::from_millis(250);

/// So many calls may wait even then, so that slow handlers find one ready.
const ALWAYS_READY: usize = 4;

pub struct FairQueue<T> {
    lines: HashMap<u64, Line<T>>,
    /// The callers that have a call waiting, next turn first.
    turns: VecDeque<u64>,
    len: usize,
    pace: Option<Pace>,
    overload: Option<Overload>,
    last_halving: Option<Instant>,
}

/// One caller's calls.
struct Line<T> {
    calls: VecDeque<Waiting<T>>,
    /// How many it has added lately. It halves every second.
    recent: usize,
}

pub struct Waiting<T> {
    pub call: T,
    pub received: Instant,
    /// How long its caller waits for the answer. Without one it is never refused.
    pub timeout: Option<Duration>,
}

/// A call that is refused, and how long it would have waited in all.
pub type Refused<T> = (T, Duration);

/// How fast the queue has moved since calls began to wait.
struct Pace {
    since: Instant,
    last: Instant,
    starts: f64,
    ends: f64,
}

struct Overload {
    /// When the first and the latest of the refused calls came.
    first_received: Instant,
    last_received: Instant,
    last_refusal: Instant,
}

impl<T> FairQueue<T> {
    pub fn new() -> Self {
        Self {
            lines: HashMap::new(),
            turns: VecDeque::new(),
            len: 0,
            pace: None,
            overload: None,
            last_halving: None,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether [`review`](Self::review) has nothing more to do.
    pub fn is_at_rest(&self) -> bool {
        self.len == 0 && self.overload.is_none()
    }

    pub fn push(&mut self, caller: u64, waiting: Waiting<T>, now: Instant) {
        self.pace.get_or_insert(Pace::new(now));
        let line = self.lines.entry(caller).or_insert_with(|| Line { calls: VecDeque::new(), recent: 0 });
        if line.calls.is_empty() {
            self.turns.push_back(caller);
        }
        line.calls.push_back(waiting);
        line.recent += 1;
        self.len += 1;
    }

    /// Takes the next call for which `prepare` gives something. A caller whose call can't start loses its turn.
    pub fn pop<P>(&mut self, now: Instant, mut prepare: impl FnMut(&T) -> Option<P>) -> Option<(T, P)> {
        for _ in 0..self.turns.len() {
            let caller = self.turns.pop_front()?;
            let calls = &mut self.lines.get_mut(&caller)?.calls;
            let prepared = prepare(&calls.front()?.call);
            let taken = prepared.and_then(|prepared| Some((calls.pop_front()?.call, prepared)));
            if !calls.is_empty() {
                self.turns.push_back(caller);
            }
            if taken.is_some() {
                self.len -= 1;
                self.count(now, |pace| &mut pace.starts);
                return taken;
            }
        }
        None
    }

    /// Forgets how fast the queue has moved, so that calls are judged only by how long they have waited.
    pub fn restart_pace(&mut self, now: Instant) {
        self.pace = Some(Pace::new(now));
    }

    /// A running call has ended.
    pub fn on_end(&mut self, now: Instant) {
        self.count(now, |pace| &mut pace.ends);
    }

    /// Drops the calls that have `left`, and takes out those that should not wait on. `ahead` calls must end before
    /// the next can start, and a call then `takes` this long.
    pub fn review(
        &mut self,
        now: Instant,
        ahead: usize,
        takes: Duration,
        left: impl Fn(&T) -> bool,
    ) -> Vec<Refused<T>> {
        self.forget_the_past(now);
        let interval = self.pace.as_ref().and_then(Pace::interval).unwrap_or_default();
        let lasting = self
            .overload
            .as_ref()
            .is_some_and(|overload| overload.last_received - overload.first_received >= LASTING);
        let mean_recent =
            self.lines.values().map(|line| line.recent).sum::<usize>() / self.lines.len().max(1);

        let (mut refused, callers) = (Vec::new(), self.turns.len());
        for caller in self.turns.iter().rev() {
            let Some(line) = self.lines.get_mut(caller) else { continue };
            let (others, busy) = (self.len - line.calls.len(), 2 * line.recent >= mean_recent);
            for waiting in std::mem::take(&mut line.calls) {
                // Before each of its own calls, every other caller gets a turn, for as long as they have calls.
                let own = line.calls.len() + 1;
                let place = own + others.min(own * (callers - 1));
                let wait = now - waiting.received + interval * (place + ahead) as u32;
                let must_be_short = lasting && busy && place > ALWAYS_READY;
                let too_long = |timeout: Duration| {
                    wait > timeout.saturating_sub(takes) / 4 * 3 || (must_be_short && wait > SHORT_WAIT)
                };
                if left(&waiting.call) {
                    continue;
                }
                if waiting.timeout.is_some_and(too_long) {
                    Overload::note(&mut self.overload, waiting.received, now);
                    refused.push((waiting.call, wait));
                } else {
                    line.calls.push_back(waiting);
                }
            }
            self.len = others + line.calls.len();
        }
        self.turns.retain(|caller| self.lines.get(caller).is_some_and(|line| !line.calls.is_empty()));
        if self.is_at_rest() {
            *self = Self::new();
        }
        refused
    }

    fn count(&mut self, now: Instant, counter: fn(&mut Pace) -> &mut f64) {
        if let Some(pace) = &mut self.pace {
            *counter(pace) += 1.0;
            pace.last = now;
        }
    }

    fn forget_the_past(&mut self, now: Instant) {
        self.overload.take_if(|overload| now - overload.last_refusal > CALM);
        if now - *self.last_halving.get_or_insert(now) < Duration::from_secs(1) {
            return;
        }
        self.last_halving = Some(now);
        self.lines.retain(|_, line| {
            line.recent /= 2;
            line.recent > 0 || !line.calls.is_empty()
        });
        if let Some(pace) = self.pace.as_mut().filter(|pace| pace.steps() >= 64.0) {
            pace.since += (pace.last - pace.since) / 2;
            pace.starts /= 2.0;
            pace.ends /= 2.0;
        }
    }
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self { since: now, last: now, starts: 0.0, ends: 0.0 }
    }

    /// Calls that wait for a thread move up at each start, and those that wait for a pool at each end.
    fn steps(&self) -> f64 {
        self.starts.max(self.ends)
    }

    /// The time in which the queue moves up one place, once enough has been seen to tell.
    fn interval(&self) -> Option<Duration> {
        let seen = self.last - self.since;
        (self.steps() >= 4.0 && seen >= Duration::from_millis(100)).then(|| seen.div_f64(self.steps()))
    }
}

impl Overload {
    fn note(overload: &mut Option<Self>, received: Instant, now: Instant) {
        let first = Self { first_received: received, last_received: received, last_refusal: now };
        let overload = overload.get_or_insert(first);
        // The first refusals may be of any age. Only calls that come after them show that the load goes on.
        if overload.last_refusal == now && overload.first_received == overload.last_received {
            overload.first_received = overload.first_received.max(received);
        }
        overload.last_received = overload.last_received.max(received);
        overload.last_refusal = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Debug, Default)]
    struct Tally {
        refused: usize,
        /// The milliseconds that each served call waited, shortest first.
        waits: Vec<u64>,
    }

    /// Serves a call every 5 ms for half a minute. `arrivals` gives how many calls each caller makes in a millisecond.
    fn serve<const CALLERS: usize>(arrivals: impl Fn(u64) -> [usize; CALLERS]) -> [Tally; CALLERS] {
        let (mut queue, start) = (FairQueue::new(), Instant::now());
        let mut tallies = [(); CALLERS].map(|()| Tally::default());
        for millis in 0..30_000 {
            let now = start + Duration::from_millis(millis);
            for (caller, count) in arrivals(millis).into_iter().enumerate() {
                for _ in 0..count {
                    let waiting = Waiting {
                        call: (caller, millis),
                        received: now,
                        timeout: Some(Duration::from_secs(10)),
                    };
                    queue.push(caller as u64, waiting, now);
                }
            }
            if millis % 5 == 0
                && let Some(((caller, came), ())) = queue.pop(now, |_| Some(()))
            {
                tallies[caller].waits.push(millis - came);
            }
            if millis % 20 == 0 {
                for ((caller, _), _) in queue.review(now, 0, Duration::ZERO, |_| false) {
                    tallies[caller].refused += 1;
                }
            }
        }
        for tally in &mut tallies {
            tally.waits.sort_unstable();
        }
        tallies
    }

    #[test]
    fn a_burst_is_worked_off_and_only_what_would_be_late_is_refused() {
        let [at_once] = serve(|millis| [if millis == 0 { 1400 } else { 0 }]);
        let [spread] = serve(|millis| [if millis < 700 { 2 } else { 0 }]);
        assert_eq!((at_once.refused, spread.refused), (0, 0));
        let [too_large] = serve(|millis| [if millis == 0 { 5000 } else { 0 }]);
        assert!((1450..=1510).contains(&too_large.waits.len()), "{}", too_large.waits.len());
    }

    #[test]
    fn under_lasting_overload_waits_are_short_and_a_modest_caller_loses_nothing() {
        let [greedy, modest] = serve(|millis| [2, usize::from(millis % 25 == 0)]);
        assert_eq!((greedy.waits.len() + modest.waits.len(), modest.refused), (6000, 0));
        assert!(
            greedy.waits[greedy.waits.len() * 9 / 10] <= 260 && modest.waits.iter().all(|wait| *wait <= 10)
        );
    }

    #[test]
    fn after_overload_a_burst_is_worked_off_again() {
        let overload = |millis| if millis < 5000 { 2 } else { 0 };
        let [before] = serve(|millis| [overload(millis)]);
        let [after] = serve(|millis| [overload(millis) + if millis == 8000 { 1000 } else { 0 }]);
        assert_eq!(after.refused, before.refused);
    }
}
