//! Reads one connection's frames a batch at a time, and turns its calls into jobs.
//!
//! A batch is all that the socket has. Reading ahead shows which of its calls were cancelled after they were sent, as
//! they all are when a provider has been frozen. Those never start.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rpc_codec::Payload;
use rustc_hash::FxHashSet;
use tokio::time::Instant;

use super::calls::{Calls, OpenCall};
use super::liveness::Traffic;
use crate::Result;
use crate::provider::accept::auth::Caller;
use crate::provider::accept::host::refuse;
use crate::provider::admit::{Binding, Charge, Job, Received};
use crate::provider::run::abandoned;
use crate::wire::envelope::{Address, CallHead, MAX_BINDINGS, Reply, Target};
use crate::wire::errors::{protocol_error, too_large};
use crate::wire::frame::{BULK, CHUNK, ENVELOPE_ALLOWANCE, HEADER, Header, Kind};
use crate::wire::outbox::{Flush, MARK};
use crate::wire::reader::{Event, Reader};

/// A batch ends at this many bytes, even if the socket has more.
const BATCH_BYTES: usize = 2 * 1024 * 1024;

/// A large message counts this many times its size, so that it is used while it is still in the processor's cache.
const LARGE_WEIGHT: usize = 16;

pub struct Inbound {
    calls: Arc<Calls>,
    caller: Caller,
    reader: Reader,
    bindings: Vec<Result<Binding>>,
    batch: VecDeque<(Header, Bytes)>,
    read_at: Instant,
    /// The calls that the batch cancels.
    cancelled: FxHashSet<u32>,
    /// Calls whose tasks are spawned at the end of the batch. A task that was spawned just before a handler blocks
    /// would be stuck behind it.
    pub to_spawn: Vec<OpenCall>,
    /// For the request of several chunks that is arriving.
    arriving: Option<Charge>,
    /// For unread stream items and unsent small replies.
    buffers: Charge,
    /// Set while reading is paused because the peer does not read.
    room: Option<BoxFuture<'static, ()>>,
    /// Whether anything but a ping has come since the last tick.
    busy: bool,
}

impl Inbound {
    pub fn new(calls: Arc<Calls>, caller: Caller, reader: Reader) -> Self {
        Self {
            buffers: calls.host.buffer_charge(&calls.account),
            calls,
            caller,
            reader,
            bindings: Vec::new(),
            batch: VecDeque::new(),
            read_at: Instant::now(),
            cancelled: FxHashSet::default(),
            to_spawn: Vec::new(),
            arriving: None,
            room: None,
            busy: false,
        }
    }

    pub fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Reads the next batch. `Pending` means that the socket has no more, and not that the batch is empty.
    pub fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.cancelled.clear();
        let polled = self.poll_room(cx).map(Ok);
        let polled = if polled.is_ready() { self.poll_frames(cx) } else { polled };
        self.read_at = Instant::now();
        self.busy |= self.has_batch();
        polled
    }

    /// When the batch was read.
    pub fn read_at(&self) -> Instant {
        self.read_at
    }

    /// Handles the batch's frames up to its next quick call, which must be polled at once.
    #[inline]
    pub fn next_quick_call(&mut self, now: Instant) -> Result<Option<(u32, Box<Job>)>> {
        while let Some((Header { kind, id, .. }, mut body)) = self.batch.pop_front() {
            match kind {
                Kind::Call => match self.admit(id, body, Received { at: self.read_at, now }) {
                    Ok(job) if job.is_quick() => return Ok(Some((id, job))),
                    Ok(job) => match self.calls.open(id, job) {
                        Ok(call) => self.to_spawn.push(call),
                        Err(error) => self.calls.refuse(id, error.into(), self.flush(now)),
                    },
                    Err(refusal) => self.calls.refuse(id, refusal, self.flush(now)),
                },
                Kind::Bind if self.bindings.len() < MAX_BINDINGS => {
                    let Calls { host, account, .. } = &*self.calls;
                    self.bindings
                        .push(Target::read(&mut body).and_then(|target| host.bind(&target, account)));
                }
                Kind::Cancel => self.calls.cancel(id),
                Kind::Credit | Kind::End => self.calls.streams.on_frame(kind, id, body)?,
                Kind::Items => {
                    self.calls.streams.on_frame(kind, id, body)?;
                    self.charge_buffers();
                }
                _ => return Err(protocol_error(format_args!("an unexpected {kind:?} frame"))),
            }
        }
        Ok(None)
    }

    /// About how many calls wait for their reply, with the one in hand.
    #[inline]
    pub fn calls_to_answer(&self) -> usize {
        1 + self.batch.len() + self.calls.unanswered()
    }

    /// For a refusal. The batch's end writes whatever is left.
    fn flush(&self, now: Instant) -> Flush {
        Flush::Held { calls: self.calls_to_answer(), now }
    }

    /// Brings the connection's memory up to date, and says what it has done so far.
    pub fn tick(&mut self) -> Traffic {
        if !std::mem::take(&mut self.busy) {
            self.reader.shrink();
            self.batch.shrink_to_fit();
            self.cancelled.shrink_to_fit();
            self.to_spawn.shrink_to_fit();
            self.calls.shrink();
        }
        self.buffers.set_bytes(self.buffered());
        self.calls.streams.set_scarce(self.calls.host.gate.is_short_of_memory());
        let (written, unsent) = self.calls.outbox.progress();
        let (arriving, paused) = (self.arriving.is_some(), self.room.is_some());
        Traffic { received: self.reader.received(), written, unsent, arriving, paused }
    }

    /// A peer that doesn't read is not read either. With a window, large replies wait for its pongs, so then only
    /// small ones can stop the reading.
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let large = !self.calls.options.window;
        if self.room.is_none() && self.calls.outbox.is_full(large) {
            let outbox = self.calls.outbox.clone();
            self.room = Some(async move { outbox.room(large).await }.boxed());
        }
        if let Some(room) = &mut self.room {
            ready!(room.poll_unpin(cx));
            self.room = None;
        }
        Poll::Ready(())
    }

    fn poll_frames(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut weight = 0;
        while weight < BATCH_BYTES {
            match ready!(self.reader.poll_next(cx))? {
                Event::Large(header) => self.begin_large(header)?,
                Event::Aborted => self.arriving = None,
                Event::Message(header, body) => {
                    weight += HEADER + body.len() * if body.len() < BULK { 1 } else { LARGE_WEIGHT };
                    self.on_message(header, body);
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn on_message(&mut self, header: Header, body: Bytes) {
        let Calls { outbox, options, .. } = &*self.calls;
        match header.kind {
            Kind::Ping => {
                return outbox.signal(
                    Kind::Pong,
                    header.id,
                    &[],
                    Flush::Held { calls: usize::MAX, now: self.read_at },
                );
            }
            Kind::Pong if options.window && header.id == MARK => return outbox.acknowledge(),
            Kind::Pong => return,
            Kind::Cancel => drop(self.cancelled.insert(header.id)),
            // The batch ends with this message, and admission then counts it again.
            _ if header.len > CHUNK => self.arriving = None,
            _ => {}
        }
        self.batch.push_back((header, body));
    }

    /// Judges a message of several chunks by its length, before any of it is kept.
    fn begin_large(&mut self, Header { kind, id, len }: Header) -> Result<()> {
        let Calls { host, account, .. } = &*self.calls;
        if !matches!(kind, Kind::Call | Kind::Items) {
            return Err(protocol_error(format_args!("a {kind:?} frame of {len} bytes")));
        }
        let mut charge = host.buffer_charge(account);
        let admitted = if len > host.limits.max_bytes + ENVELOPE_ALLOWANCE {
            Err(too_large("a request", len, host.limits.max_bytes))
        } else {
            charge.try_set_bytes(len)
        };
        let Err(error) = admitted else {
            self.arriving = Some(charge);
            return Ok(());
        };
        self.reader.discard();
        host.log_refused_bytes(account, &error);
        if kind == Kind::Call {
            self.calls.refuse(id, refuse(error), Flush::Later);
        } else if let Some(arguments) = self.calls.streams.receiving(id) {
            // The batch may hold earlier items. The error takes their place, so nothing is lost unnoticed.
            arguments.abort(error);
        }
        Ok(())
    }

    #[inline]
    fn admit(&self, id: u32, body: Bytes, received: Received) -> Result<Box<Job>, Reply<Payload>> {
        let Calls { host, account, .. } = &*self.calls;
        if !self.cancelled.is_empty() && self.cancelled.contains(&id) {
            return Err(refuse(abandoned()));
        }
        host.check_ready().and_then(|()| self.caller.check_certificate(received.now)).map_err(refuse)?;
        let (address, head, arguments) = CallHead::read(body).map_err(refuse)?;
        match address {
            Address::Inline(target) => {
                host.bind(&target, account).map_err(refuse)?.admit(head, arguments, received)
            }
            Address::Bound(number) => match self.bindings.get(usize::from(number)) {
                Some(Ok(binding)) => binding.admit(head, arguments, received),
                Some(Err(error)) => Err(refuse(error.clone())),
                None => Err(refuse(protocol_error("a call to a number that was never bound"))),
            },
        }
    }

    /// Items have arrived. If there is no memory for them, the stream that holds the most fails.
    fn charge_buffers(&mut self) {
        let Calls { host, account, streams, .. } = &*self.calls;
        streams.set_scarce(host.gate.is_short_of_memory());
        while let Err(error) = self.buffers.try_set_bytes(self.buffered()) {
            host.log_refused_bytes(account, &error);
            if !streams.discard_fullest(error) {
                return;
            }
        }
    }

    fn buffered(&self) -> usize {
        self.calls.streams.buffered() + self.calls.outbox.small_bytes()
    }
}
