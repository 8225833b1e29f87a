//! The task that reads a connection, and polls its quick calls in place.
//!
//! A quick handler may still block one day. So the task lets go of the connection's state during each poll, and the
//! [`Watchdog`](crate::provider::run::Watchdog) can start another task that carries on from there. The first finds
//! that it has been replaced when the poll returns, and ends.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use super::calls::Calls;
use super::inbound::Inbound;
use super::liveness::Traffic;
use crate::Result;
use crate::provider::admit::Terms;
use crate::provider::run::Stuck;

pub struct Reading {
    calls: Arc<Calls>,
    runtime: Handle,
    state: Mutex<State>,
    /// The peer has closed the connection, or broken the protocol.
    pub ended: CancellationToken,
}

struct State {
    /// `None` once the connection is closed.
    inbound: Option<Inbound>,
    /// The number of the one task that may read.
    reader: u64,
    task: Option<AbortHandle>,
    /// Whose call that task polled last.
    polled: Option<Arc<Terms>>,
    /// How many calls are being polled in place, by that task and by those that it has replaced.
    polling: usize,
}

impl Reading {
    pub fn start(calls: Arc<Calls>, inbound: Inbound) -> Arc<Self> {
        let state =
            Mutex::new(State { inbound: Some(inbound), reader: 0, task: None, polled: None, polling: 0 });
        let reading =
            Arc::new(Self { calls, runtime: Handle::current(), state, ended: CancellationToken::new() });
        reading.spawn_reader();
        reading
    }

    pub fn tick(&self) -> Traffic {
        self.state.lock().inbound.as_mut().map(Inbound::tick).unwrap_or_default()
    }

    pub fn is_polling(&self) -> bool {
        self.state.lock().polling > 0
    }

    /// Drops the socket's read half. Handlers that have started go on.
    pub fn close(&self) {
        let mut state = self.state.lock();
        let (inbound, task) = (state.inbound.take(), state.task.take());
        drop(state);
        for call in inbound.into_iter().flat_map(|inbound| inbound.to_spawn) {
            let _entered = self.runtime.enter();
            self.calls.spawn(call);
        }
        if let Some(task) = task {
            task.abort();
        }
    }

    /// The drain waits for this task, and so for a quick call that it is polling.
    fn spawn_reader(self: &Arc<Self>) {
        let number = {
            let mut state = self.state.lock();
            state.reader += 1;
            state.reader
        };
        let reading = self.clone();
        let task = self.calls.host.tasks.spawn_on(
            std::future::poll_fn(move |cx| {
                reading.poll_batch(number, cx).map(|ended| {
                    if let Err(error) = ended {
                        tracing::debug!("a connection ended: {error}");
                        reading.ended.cancel();
                    }
                })
            }),
            &self.runtime,
        );
        let mut state = self.state.lock();
        let task = task.abort_handle();
        let unwanted = if state.inbound_of(number).is_some() { state.task.replace(task) } else { Some(task) };
        drop(state);
        // A replaced task may just have ended its batch, and the socket will never wake it again. One that is still in
        // a poll finishes that first.
        if let Some(unwanted) = unwanted {
            unwanted.abort();
        }
    }

    /// Reads and handles one batch. Gives `Ok` if this task is no longer the reader.
    fn poll_batch(self: &Arc<Self>, number: u64, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut state = self.state.lock();
        let Some(inbound) = state.inbound_of(number) else { return Poll::Ready(Ok(())) };
        // A task that takes over finds the rest of a batch waiting.
        let read = if inbound.has_batch() { Poll::Ready(Ok(())) } else { inbound.poll_read(cx) };
        if let Poll::Ready(Err(error)) = read {
            // Whoever sent the calls in the batch has gone, so they don't start.
            return Poll::Ready(Err(error));
        }

        let Some(mut state) = self.run_batch(number, state)? else { return Poll::Ready(Ok(())) };
        if let Some(inbound) = state.inbound_of(number) {
            for call in inbound.to_spawn.drain(..) {
                self.calls.spawn(call);
            }
        }
        drop(state);
        self.calls.outbox.flush();
        if read.is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Gives the lock back, unless this task has been replaced meanwhile.
    fn run_batch<'a>(
        self: &'a Arc<Self>,
        number: u64,
        mut state: MutexGuard<'a, State>,
    ) -> Result<Option<MutexGuard<'a, State>>> {
        let (mut watch, mut now) = (None, None);
        loop {
            let Some(inbound) = state.inbound_of(number) else { return Ok(None) };
            let began = now.unwrap_or(inbound.read_at());
            let Some((id, job)) = inbound.next_quick_call(began)? else { return Ok(Some(state)) };
            let calls = inbound.calls_to_answer();
            if !state.polled.as_ref().is_some_and(|last| Arc::ptr_eq(last, job.terms())) {
                state.polled = Some(job.terms().clone());
            }
            state.polling += 1;
            drop(state);

            watch.get_or_insert_with(|| self.calls.host.table.watchdog.watch(|| self.clone()));
            let (ended, waiting) = self.calls.poll_quick(id, job, calls);
            now = Some(ended);

            state = self.state.lock();
            state.polling -= 1;
            match state.inbound_of(number) {
                Some(inbound) => {
                    if let Some(call) = waiting {
                        inbound.to_spawn.push(call)
                    }
                }
                None => {
                    drop(state);
                    self.calls.outbox.flush();
                    if let Some(call) = waiting {
                        self.calls.spawn(call);
                    }
                    return Ok(None);
                }
            }
        }
    }
}

impl State {
    #[inline]
    fn inbound_of(&mut self, reader: u64) -> Option<&mut Inbound> {
        self.inbound.as_mut().filter(|_| self.reader == reader)
    }
}

impl Stuck for Reading {
    fn on_stuck(self: Arc<Self>, stuck_for: Duration) -> Option<Arc<dyn Stuck>> {
        let polled = self.state.lock().polled.take();
        // The method's next calls must not take the new reader's thread too.
        if let Some(terms) = &polled {
            terms.route.method.on_stuck(stuck_for);
        }
        self.spawn_reader();
        Some(polled?)
    }
}
