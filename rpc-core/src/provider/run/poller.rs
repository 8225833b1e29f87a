//! Polls the user's code, whether a handler, its layers or its stream: on the right thread, timed, and watched.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::method::Method;
use super::threads::{BLOCKING, ThreadWait, Threads};
use super::watchdog::{Stuck, Watchdog};
use crate::CallId;
use crate::context::Origin;
use crate::warnings::About;
use crate::wire::stream::SourcePoller;

thread_local! {
    /// The time of all the polls that this thread has ended. It tells a layer's own time from its handler's.
    static POLLED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// A method and one of its callers.
pub trait Parties: Stuck + 'static {
    fn method(&self) -> &Method;
    fn caller(&self) -> &Arc<Origin>;
    fn watchdog(&self) -> &Watchdog;
}

/// The polls of one future or stream.
#[derive(Default)]
pub struct Poller {
    call_id: Option<CallId>,
    wait: ThreadWait,
    has_polled: bool,
    /// The time of all its polls.
    pub computed: Duration,
    /// When the last poll ended.
    pub ended: Option<Instant>,
}

/// The polls of a reply stream, which outlives its call.
pub struct StreamPoller<P> {
    pub parties: Arc<P>,
    pub poller: Poller,
}

impl Poller {
    #[inline]
    pub fn new(call_id: Option<CallId>) -> Self {
        Self { call_id, ..Self::default() }
    }

    /// Runs `poll`, which is told the time, once `threads` has a thread for it.
    #[inline]
    pub fn poll<P: Parties, T>(
        &mut self,
        parties: &Arc<P>,
        threads: &Threads,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>, Instant) -> Poll<T>,
    ) -> Poll<T> {
        let mut wait = std::mem::take(&mut self.wait);
        let polled = threads.poll(&mut wait, !self.has_polled, cx, |cx| {
            let _watch = parties.watchdog().watch(|| parties.clone());
            self.poll_here(&**parties, threads, Instant::now(), |began| poll(cx, began))
        });
        self.wait = wait;
        polled
    }

    /// Gives up any thread that it has been waiting for, since no poll follows for now.
    pub fn pause(&mut self) {
        self.wait = ThreadWait::None;
    }

    /// Runs `poll` on this thread, at the time `began`.
    #[inline]
    pub fn poll_here<T>(
        &mut self,
        parties: &impl Parties,
        threads: &Threads,
        began: Instant,
        poll: impl FnOnce(Instant) -> T,
    ) -> T {
        let before = POLLED.get();
        let polled = poll(began);
        let now = Instant::now();
        let took = now - began;
        let own_time = took.saturating_sub(POLLED.replace(before + took).saturating_sub(before));
        threads.record(own_time, now);
        if own_time > BLOCKING {
            let about = About::served(self.call_id, parties.caller());
            parties.method().log_blocking(about, own_time);
        }
        self.has_polled = true;
        self.computed += own_time;
        self.ended = Some(now);
        polled
    }
}

impl<P: Parties> SourcePoller for StreamPoller<P> {
    fn poll(&mut self, cx: &mut Context<'_>, poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>) -> Poll<()> {
        self.poller.poll(&self.parties, &self.parties.method().stream_threads, cx, |cx, _| poll(cx))
    }

    fn pause(&mut self) {
        self.poller.pause();
    }
}
