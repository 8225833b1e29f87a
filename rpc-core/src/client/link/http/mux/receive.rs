//! The task behind an upgraded connection: it hands frames to their calls, and watches for silence.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use rpc_codec::Limits;
use smallvec::SmallVec;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{CHECK, Connection};
use super::liveness::{LinkState, Liveness, TICK};
use crate::wire::errors::{protocol_error, too_large};
use crate::wire::frame::{BULK, ENVELOPE_ALLOWANCE, Header, Kind};
use crate::wire::outbox::{Flush, MARK};
use crate::wire::reader::{self, Reader};
use crate::{Error, ErrorKind, Result};

/// The most bytes that a connection's streams may leave unread. Credit keeps them well below this, except with a
/// provider that lacks the `credit` option. It also bounds the pongs that a provider may leave unread.
const MOST_UNREAD: usize = 256 * 1024 * 1024;

/// Replies are handed over in groups of this many, which share one lock of the table of calls.
const GROUP: usize = 32;

/// Is told when a connection's health changes.
pub trait Observer: Send + Sync {
    fn observe(self: Arc<Self>, event: Event);
}

pub enum Event {
    /// A ping has gone unanswered.
    Silent,
    /// A silent connection has answered after all.
    Answering,
    /// The provider wants no more calls.
    GoingAway,
    /// The connection takes no more calls.
    Spent,
}

struct Receiver {
    connection: Arc<Connection>,
    reader: Reader,
    observer: Weak<dyn Observer>,
    limits: Limits,
    liveness: Liveness,
    /// What the reader had received at the last tick.
    received: u64,
    replies: Vec<(u32, Bytes)>,
    /// Whether replies have been delivered since the socket was last empty.
    delivering: bool,
    /// What the calls are told when this is dropped, which a runtime that stops also does.
    end: Error,
}

pub fn run(
    connection: Arc<Connection>,
    reader: Reader,
    observer: Weak<dyn Observer>,
    limits: Limits,
) -> impl Future<Output = ()> {
    let outbox = connection.outbox.clone();
    let mut writer = AbortOnDropHandle::new(tokio::spawn(async move { outbox.run().await }));
    let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let end = Error::new(ErrorKind::ConnectionLost, "the connection's runtime stopped");
    let (liveness, replies) = (Liveness::default(), Vec::new());
    let mut receiver = Receiver {
        connection,
        reader,
        observer,
        limits,
        liveness,
        received: 0,
        replies,
        delivering: false,
        end,
    };

    std::future::poll_fn(move |cx| {
        let mut step = || -> Poll<Result<()>> {
            // The tick comes first, or a flood of frames would use up the task's turn every time.
            while ticks.poll_tick(cx).is_ready() {
                receiver.tick()?;
            }
            let frames = receiver.poll_frames(cx);
            receiver.deliver_replies();
            receiver.delivering = false;
            let _pending = frames?;
            writer.poll_unpin(cx).map(|ended| Err(ended.unwrap_or_else(|_| receiver.end.clone())))
        };
        if let Err(error) = ready!(step()) {
            receiver.end = error;
        }
        Poll::Ready(())
    })
}

impl Receiver {
    fn poll_frames(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            match ready!(self.reader.poll_next(cx))? {
                reader::Event::Message(Header { kind: Kind::Reply, id, len }, body) => {
                    self.replies.push((id, body));
                    if self.replies.len() == GROUP || len >= BULK {
                        self.deliver_replies();
                    }
                }
                reader::Event::Message(header, body) => self.on_frame(header, body)?,
                reader::Event::Large(header) if header.len > self.limits.max_bytes + ENVELOPE_ALLOWANCE => {
                    self.refuse(header)?;
                }
                reader::Event::Large(_) | reader::Event::Aborted => {}
            }
        }
    }

    fn deliver_replies(&mut self) {
        if self.replies.is_empty() {
            return;
        }
        let mut calls = self.connection.calls.lock();
        if !std::mem::replace(&mut self.delivering, true) {
            calls.expect_replies();
        }
        let mut wakers = SmallVec::<[_; GROUP]>::new();
        for (id, reply) in self.replies.drain(..) {
            wakers.extend(calls.complete(id, Ok(reply)));
        }
        drop(calls);
        wake_all(wakers.drain(..));
    }

    fn on_frame(&mut self, Header { kind, id, .. }: Header, body: Bytes) -> Result<()> {
        let Connection { outbox, streams, options, heard, .. } = &*self.connection;
        match kind {
            Kind::Items | Kind::End | Kind::Credit => {
                streams.on_frame(kind, id, body)?;
                self.limit_unread();
            }
            Kind::Cancel => {
                if let Some(arguments) = streams.sending(id) {
                    arguments.stop();
                }
            }
            // A provider that pings and never reads must not fill our memory with pongs.
            Kind::Ping if outbox.is_full(false) && id != MARK => {}
            Kind::Ping if outbox.is_full(false) && outbox.small_bytes() > MOST_UNREAD => {
                return Err(protocol_error("pings from a provider that does not read"));
            }
            Kind::Ping => outbox.signal(Kind::Pong, id, &[], Flush::Now),
            Kind::Pong if options.window && id == MARK => outbox.acknowledge(),
            Kind::Pong if id == CHECK || !options.window => heard.notify_waiters(),
            Kind::Pong => {}
            Kind::GoAway => {
                self.retire();
                self.tell(Event::GoingAway);
            }
            _ => return Err(protocol_error(format_args!("a {kind:?} frame from a provider"))),
        }
        Ok(())
    }

    fn limit_unread(&self) {
        let (streams, limit) = (&self.connection.streams, MOST_UNREAD.max(2 * self.limits.max_bytes));
        while streams.buffered() > limit {
            let cause =
                format!("this connection's streams left over {limit} bytes unread, and this one the most");
            if !streams.discard_fullest(Error::new(ErrorKind::Overloaded, cause).answer_lost()) {
                return;
            }
        }
    }

    /// Skips a message that is over the limit, and fails its call alone.
    fn refuse(&mut self, Header { kind, id, len }: Header) -> Result<()> {
        self.reader.discard();
        let error = too_large("a reply", len, self.limits.max_bytes).answer_lost();
        match kind {
            Kind::Reply => {
                let waker = self.connection.calls.lock().complete(id, Err(error));
                wake_all(waker);
            }
            Kind::Items => {
                if let Some(replies) = self.connection.streams.receiving(id) {
                    replies.abort(error);
                }
            }
            _ => return Err(protocol_error(format_args!("a {kind:?} frame of {len} bytes"))),
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        let connection = &self.connection;
        connection.note_tick();
        let before = std::mem::replace(&mut self.received, self.reader.received());
        let state = self.liveness.tick(self.received > before);
        let was_silent = connection.silent.swap(state == LinkState::Silent, Relaxed);
        match state {
            LinkState::Alive if was_silent && !connection.spent.load(Relaxed) => self.tell(Event::Answering),
            LinkState::Alive => {}
            LinkState::Quiet => {
                connection.outbox.signal(Kind::Ping, 0, &[], Flush::Now);
                self.reader.shrink();
                connection.outbox.shrink();
                connection.streams.shrink();
                connection.calls.lock().shrink();
            }
            LinkState::Silent => {
                if !was_silent {
                    self.tell(Event::Silent);
                }
                // At every tick, so that a call which can move notices a node that has appeared since.
                let wakers = connection.calls.lock().wakers();
                wake_all(wakers);
            }
            LinkState::Dead => {
                return Err(Error::new(ErrorKind::ConnectionLost, "the provider stopped answering"));
            }
        }
        // The writer task may be stuck behind a task that blocks its thread.
        connection.outbox.flush();
        Ok(())
    }

    fn retire(&self) {
        self.connection.spent.store(true, Relaxed);
        self.tell(Event::Spent);
        self.connection.heard.notify_waiters();
    }

    fn tell(&self, event: Event) {
        if let Some(observer) = self.observer.upgrade() {
            observer.observe(event);
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.retire();
        // The outbox closes first, so that a woken call can ask it whether its request was ever written.
        self.connection.outbox.close();
        self.connection.streams.close(&self.end);
        let wakers = self.connection.calls.lock().close(self.end.clone());
        wake_all(wakers);
    }
}

fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    for waker in wakers {
        waker.wake();
    }
}
