//! The task behind an upgraded connection: it hands frames to their calls, and watches for silence.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::liveness::{Liveness, TICK, Verdict};
use super::mux::Connection;
use crate::client::node::Node;
use crate::codec::Limits;
use crate::wire::frame::{Header, Kind};
use crate::wire::reader::{Event, Reader};
use crate::wire::{ENVELOPE_ALLOWANCE, protocol_error, too_large};
use crate::{Error, ErrorKind, Outcome, Result};

struct Receiver {
    connection: Arc<Connection>,
    reader: Reader,
    node: Weak<Node>,
    limits: Limits,
    liveness: Liveness,
    /// What the calls are told when this is dropped, which a runtime that stops also does.
    end: Error,
}

pub fn run(
    connection: Arc<Connection>,
    reader: Reader,
    node: Weak<Node>,
    limits: Limits,
) -> impl Future<Output = ()> {
    let outbox = connection.outbox.clone();
    let mut writer = AbortOnDropHandle::new(tokio::spawn(async move { outbox.run().await }));
    let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let end = Error::new(ErrorKind::ConnectionLost, "the connection's runtime stopped");
    let mut receiver = Receiver { connection, reader, node, limits, liveness: Liveness::default(), end };

    std::future::poll_fn(move |cx| {
        // The tick comes first, or a flood of frames would use up the task's turn every time.
        let mut step = || -> Poll<Result<()>> {
            while ticks.poll_tick(cx).is_ready() {
                receiver.tick()?;
            }
            let _pending = receiver.poll_frames(cx)?;
            writer.poll_unpin(cx).map(|ended| Err(ended.unwrap_or_else(|_| receiver.end.clone())))
        };
        step().map(|ended| ended.unwrap_or_else(|error| receiver.end = error))
    })
}

impl Receiver {
    fn poll_frames(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            match ready!(self.reader.poll_next(cx))? {
                Event::Large(header) if header.len > self.limits.max_bytes + ENVELOPE_ALLOWANCE => {
                    self.refuse(header)?;
                }
                Event::Large(_) => {}
                Event::Message(Header { kind: Kind::Reply, id, .. }, body) => {
                    let waker = self.connection.pending.lock().complete(id, Ok(body));
                    waker.into_iter().for_each(Waker::wake);
                }
                Event::Message(Header { kind, id, .. }, body) => match kind {
                    Kind::Items | Kind::End | Kind::Credit | Kind::Cancel => {
                        let lane = self.connection.pending.lock().lane(id);
                        lane.map_or(Ok(()), |lane| lane.receive(kind, body))?;
                    }
                    Kind::Ping if self.connection.outbox.is_full() => {}
                    Kind::Ping => self.connection.outbox.signal(Kind::Pong, 0, &[]),
                    Kind::Pong => {}
                    Kind::GoAway => {
                        self.retire();
                        self.node.upgrade().into_iter().for_each(|node| node.eject("it is shutting down"));
                    }
                    _ => {
                        return Poll::Ready(Err(protocol_error(format_args!(
                            "a {kind:?} frame from a provider"
                        ))));
                    }
                },
            }
        }
    }

    /// Skips a message that is over the limit, and fails its call alone.
    fn refuse(&mut self, header: Header) -> Result<()> {
        self.reader.discard();
        let error = too_large("a reply", header.len, self.limits.max_bytes).with_outcome(Outcome::Ran);
        let mut pending = self.connection.pending.lock();
        match header.kind {
            Kind::Reply => pending.complete(header.id, Err(error)).into_iter().for_each(Waker::wake),
            Kind::Items => pending.lane(header.id).into_iter().for_each(|lane| lane.abort(error.clone())),
            kind => return Err(protocol_error(format_args!("a {kind:?} frame of {} bytes", header.len))),
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        let connection = &self.connection;
        let verdict = self.liveness.tick(self.reader.take_heard());
        let silent = verdict == Verdict::Silent;
        match (verdict, connection.silent.swap(silent, Relaxed), self.node.upgrade()) {
            (Verdict::Dead, ..) => {
                return Err(Error::new(ErrorKind::ConnectionLost, "the provider stopped answering"));
            }
            (Verdict::Silent, false, Some(node)) => node.eject("it does not answer pings"),
            (Verdict::Alive, true, Some(node)) if !connection.spent.load(Relaxed) => node.recovered(),
            (Verdict::Quiet, ..) => {
                connection.outbox.signal(Kind::Ping, 0, &[]);
                if std::mem::take(&mut connection.pending.lock().used) {
                    self.reader.shrink();
                    connection.outbox.shrink();
                    connection.pending.lock().shrink();
                }
            }
            _ => {}
        }
        connection.pending.lock().nudge(silent);
        Ok(())
    }

    fn retire(&self) {
        self.connection.spent.store(true, Relaxed);
        self.node.upgrade().into_iter().for_each(|node| node.drop_spent_link());
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        // The outbox closes first, so that a woken call can ask it whether its request was ever written.
        self.retire();
        self.connection.outbox.close();
        self.connection.pending.lock().close(self.end.clone());
    }
}
