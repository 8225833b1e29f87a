//! Starts one method's calls while it has room for them, and has the rest wait in a [`FairQueue`].
//!
//! A method runs out of room in one of three ways: its calls keep every thread busy, they queue inside its handlers,
//! or their replies would not fit in memory. That is judged by recent replies, and for a burst by the largest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::charge::{Charge, Payer, Purpose};
use super::concurrency::ConcurrencyLimit;
use super::queue::{FairQueue, Waiting};
use super::reply_size::ReplySize;
use super::slow_start::SlowStart;
use crate::provider::run::Method;
use crate::wire::frame::BULK;
use crate::{Error, ErrorKind, Result};

/// How often waiting calls are looked at. A refusal comes at most this much later than it could.
const REVIEW: Duration = Duration::from_millis(20);

pub struct Scheduler {
    method: Arc<Method>,
    /// The narrowest limit on its bytes in flight.
    byte_limit: usize,
    pub reply_size: ReplySize,
    /// Whether nothing waits and nothing is limited, so that a quick call need not take the lock.
    open: AtomicBool,
    state: Mutex<State>,
}

struct State {
    running: usize,
    /// Those of the running calls that have yet to be polled.
    starting: usize,
    /// Those of the running calls that have computed for long enough to be holding a large reply.
    building: usize,
    /// When a call last started with room for its reply, or gave a large one. `None` once such calls have turned out only
    /// to wait, as long polls do. The next ones then need no room.
    last_large: Option<Instant>,
    /// `None` where the user has set a limit, or calls outlive their deadline by design.
    limit: Option<ConcurrencyLimit>,
    /// `None` until it has given a large reply.
    slow_start: Option<SlowStart>,
    queue: FairQueue<Waiter>,
    /// Why a call last had to wait.
    shortage: Shortage,
    reviewer_runs: bool,
}

#[derive(Clone, Copy)]
enum Shortage {
    Threads,
    Handlers,
    Memory {
        reply: usize,
    },
    /// Nothing is short yet, but it could be if all the calls made replies this large.
    SlowStart {
        reply: usize,
    },
}

/// Who wants a turn, and the memory that its reply is expected to take.
pub struct Applicant {
    pub payer: Arc<Payer>,
    /// What this caller's own replies have taken. It may differ widely from other callers'.
    pub reply_size: Arc<ReplySize>,
}

struct Waiter {
    applicant: Applicant,
    turn: oneshot::Sender<Result<Turn>>,
}

pub enum Entry {
    Started(Turn),
    Queued(oneshot::Receiver<Result<Turn>>),
}

/// One running call. Dropping it lets the next start.
pub struct Turn {
    scheduler: Arc<Scheduler>,
    began: Instant,
    /// Until its first poll has ended.
    starting: bool,
    building: bool,
    reply_room: Option<Charge>,
}

impl Scheduler {
    pub fn new(method: Arc<Method>, byte_limit: usize, finds_queues: bool) -> Arc<Self> {
        let state = State {
            running: 0,
            starting: 0,
            building: 0,
            last_large: None,
            limit: finds_queues.then(ConcurrencyLimit::default),
            slow_start: None,
            queue: FairQueue::new(),
            shortage: Shortage::Threads,
            reviewer_runs: false,
        };
        Arc::new(Self {
            method,
            byte_limit,
            reply_size: ReplySize::default(),
            open: true.into(),
            state: Mutex::new(state),
        })
    }

    /// Whether a call may start without a [`Turn`]. If it then has to wait for anything, it must [`join`](Self::join).
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.load(Relaxed) && self.reply_size.get() == 0
    }

    pub fn join(self: &Arc<Self>, began: Instant) -> Turn {
        let mut state = self.state.lock();
        state.running += 1;
        self.publish(&state);
        Turn { scheduler: self.clone(), began, starting: false, building: false, reply_room: None }
    }

    /// A handler that ran for `took` has given a reply of this many bytes.
    #[inline]
    pub fn on_reply(&self, bytes: usize, took: impl FnOnce() -> Duration) {
        self.reply_size.record(bytes);
        if bytes < BULK {
            return;
        }
        let (now, State { slow_start, running, last_large, .. }) = (Instant::now(), &mut *self.state.lock());
        *last_large = Some(now);
        // A new slow start shrinks the window, so it takes a reply that is over a quarter larger.
        if slow_start.as_ref().is_none_or(|known| bytes > known.largest + known.largest / 4) {
            *slow_start =
                Some(SlowStart::new(bytes, took(), self.byte_limit, running.saturating_sub(1), now));
        }
    }

    /// A call with no `timeout` waits for as long as it takes.
    pub fn enter(
        self: &Arc<Self>,
        applicant: Applicant,
        received: Instant,
        timeout: Option<Duration>,
        now: Instant,
    ) -> Entry {
        let mut state = self.state.lock();
        if state.queue.len() == 0
            && self.has_room(&mut state, now)
            && let Some(reply_room) =
                self.reserve_reply(&applicant, state.last_large.is_some(), &mut state.shortage)
        {
            let turn = self.start(&mut state, reply_room, now);
            self.publish(&state);
            return Entry::Started(turn);
        }
        let (caller, (turn, receiver)) = (applicant.payer.account.id, oneshot::channel());
        state.queue.push(caller, Waiting { call: Waiter { applicant, turn }, received, timeout }, now);
        let needs_reviewer = !std::mem::replace(&mut state.reviewer_runs, true);
        // Those who wait may be short of memory that this caller is not.
        self.start_waiting(state, now);
        if needs_reviewer {
            tokio::spawn(self.clone().review());
        }
        Entry::Queued(receiver)
    }

    /// Refuses the calls that would wait too long, and starts those for which memory has become free.
    async fn review(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REVIEW).await;
            let (now, mut state) = (Instant::now(), self.state.lock());
            let limit = state.limit.as_ref().and_then(ConcurrencyLimit::get);
            let ahead = limit.map_or(0, |limit| state.running.saturating_sub(limit));
            let takes = state.limit.as_ref().and_then(ConcurrencyLimit::target).unwrap_or_default();
            if state.only_waits(self.byte_limit, now) {
                state.last_large = None;
            }
            if matches!(state.shortage, Shortage::SlowStart { .. }) {
                // The window doubles, so the pace so far says nothing about the wait.
                state.queue.restart_pace(now);
            }
            let refused = state.queue.review(now, ahead, takes, |waiter| waiter.turn.is_closed());
            let (shortage, at_rest) = (state.shortage, state.queue.is_at_rest());
            state.reviewer_runs = !at_rest;
            self.start_waiting(state, now);
            for (waiter, wait) in refused {
                let _ = waiter.turn.send(Err(shortage.refusal(self.byte_limit, wait)));
            }
            if at_rest {
                return;
            }
        }
    }

    fn start_waiting(self: &Arc<Self>, mut state: MutexGuard<'_, State>, now: Instant) {
        let mut started = Vec::new();
        while state.queue.len() > 0 && self.has_room(&mut state, now) {
            let State { queue, shortage, last_large, .. } = &mut *state;
            let Some((waiter, reply_room)) = queue
                .pop(now, |waiter| self.reserve_reply(&waiter.applicant, last_large.is_some(), shortage))
            else {
                break;
            };
            if !waiter.turn.is_closed() {
                started.push((waiter.turn, self.start(&mut state, reply_room, now)));
            }
        }
        self.publish(&state);
        // A turn that nobody takes is dropped by `send`, and that takes the lock.
        drop(state);
        for (waiter, turn) in started {
            let _ = waiter.send(Ok(turn));
        }
    }

    fn has_room(&self, state: &mut State, now: Instant) -> bool {
        let running = state.running;
        if !state.limit.as_mut().is_none_or(|limit| limit.allows(running, now)) {
            state.shortage = Shortage::Handlers;
            return false;
        }
        if state.starting >= self.method.threads.most_starting() {
            state.shortage = Shortage::Threads;
            return false;
        }
        // While replies are expected at their largest, each call reserves its own room.
        if let Some(slow_start) = &mut state.slow_start
            && (state.last_large.is_none() || self.reply_size.get() < slow_start.largest)
            && !slow_start.allows(running, now)
        {
            state.shortage = Shortage::SlowStart { reply: slow_start.largest };
            return false;
        }
        true
    }

    /// `None` if the reply would not fit. A small one needs no charge.
    fn reserve_reply(
        &self,
        applicant: &Applicant,
        expects_large: bool,
        shortage: &mut Shortage,
    ) -> Option<Option<Charge>> {
        let (reply, meter) = (self.reply_size.get().max(applicant.reply_size.get()), &applicant.payer.meter);
        if reply == 0 || !expects_large {
            return Some(None);
        }
        let mut room = applicant.payer.charge_for(Purpose::ExpectedReply);
        if !meter.has_replies() {
            // The requests that wait may hold all the memory themselves, so one call can always run.
            room.set_bytes(reply);
        } else if room.try_set_bytes(reply).is_err() {
            *shortage = Shortage::Memory { reply };
            return None;
        }
        Some(Some(room))
    }

    fn start(self: &Arc<Self>, state: &mut State, reply_room: Option<Charge>, now: Instant) -> Turn {
        state.running += 1;
        state.starting += 1;
        if reply_room.is_some() {
            state.last_large = Some(now);
        }
        Turn { scheduler: self.clone(), began: now, starting: true, building: false, reply_room }
    }

    fn publish(&self, state: &State) {
        let open = state.queue.len() == 0
            && state.limit.as_ref().and_then(ConcurrencyLimit::get).is_none()
            && state.slow_start.as_ref().is_none_or(|slow_start| slow_start.is_open(state.running));
        if open != self.open.load(Relaxed) {
            self.open.store(open, Relaxed);
        }
    }
}

impl State {
    /// Whether the calls that hold the room for replies have outlasted a large reply's time, with nothing to show for it.
    fn only_waits(&self, byte_limit: usize, now: Instant) -> bool {
        let (Shortage::Memory { reply }, Some(slow_start), Some(last_large)) =
            (self.shortage, &self.slow_start, self.last_large)
        else {
            return false;
        };
        self.running * reply > byte_limit / 2
            && self.building < self.running / 4
            && now - last_large >= slow_start.round
    }
}

impl Shortage {
    fn refusal(self, byte_limit: usize, wait: Duration) -> Error {
        let what = match self {
            Self::Threads => "for a free thread".to_owned(),
            Self::Handlers => "behind the calls that queue inside this method's handler".to_owned(),
            Self::SlowStart { reply } => {
                format!(
                    "while this method takes on calls gradually, since its replies can take {reply} bytes"
                )
            }
            Self::Memory { reply } => {
                format!(
                    "for memory: this method's replies take {reply} bytes, under a limit of {byte_limit} bytes in flight"
                )
            }
        };
        Error::new(ErrorKind::Overloaded, format!("the call would wait {wait:.0?} {what}"))
    }
}

impl Turn {
    pub fn began(&self) -> Instant {
        self.began
    }

    /// A call that started before large replies were expected has none.
    pub fn has_reply_room(&self) -> bool {
        self.reply_room.is_some()
    }

    pub fn on_building(&mut self) {
        if !std::mem::replace(&mut self.building, true) {
            self.scheduler.state.lock().building += 1;
        }
    }

    /// The call's first poll has ended without an answer, so it no longer keeps a thread.
    pub fn on_waiting(&mut self) {
        if std::mem::take(&mut self.starting) {
            let mut state = self.scheduler.state.lock();
            state.starting -= 1;
            if state.queue.len() > 0 {
                self.scheduler.start_waiting(state, Instant::now());
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.reply_room = None;
        let (now, mut state) = (Instant::now(), self.scheduler.state.lock());
        state.running -= 1;
        state.building -= usize::from(self.building);
        let running = state.running;
        if self.starting {
            state.starting -= 1;
        } else if let Some(limit) = &mut state.limit {
            limit.on_end(now - self.began, running, now);
        }
        state.queue.on_end(now);
        self.scheduler.start_waiting(state, now);
    }
}
