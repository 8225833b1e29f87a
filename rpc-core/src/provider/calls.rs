//! The calls of one upgraded connection. Each has a task of its own, so a busy handler holds up no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::job::{Finished, Job};
use crate::codec::Payload;
use crate::wire::arrivals::{Arrivals, Reading};
use crate::wire::envelope::Reply;
use crate::wire::frame::{BULK, Kind};
use crate::wire::lane::{Lane, WINDOW};
use crate::wire::outbox::{Message, Outbox, Pace};
use crate::wire::protocol_error;
use crate::{Error, ErrorKind, Outcome};

pub struct Calls {
    pub outbox: Arc<Outbox>,
    /// Only the calls that later frames can affect: those with streams, and `cancellable` ones.
    lanes: Mutex<HashMap<u32, Arc<Lane>>>,
    /// Calls that have not replied yet.
    running: AtomicUsize,
}

/// Tells the caller to stop sending when the handler drops its argument stream.
struct RefuseOnDrop(Arc<Lane>);

impl Calls {
    pub fn new(outbox: Arc<Outbox>) -> Arc<Self> {
        Arc::new(Self { outbox, lanes: Mutex::default(), running: AtomicUsize::new(0) })
    }

    pub fn start(self: &Arc<Self>, id: u32, job: Job) {
        let (calls, spec) = (self.clone(), job.route().spec);
        let needs_lane = spec.cancellable || spec.streams || spec.input.is_some();
        if needs_lane && self.lanes.lock().contains_key(&id) {
            let error = protocol_error("a call id that is still in use").with_outcome(Outcome::NotRun);
            return self.refuse(id, error.into());
        }
        // These tasks hold their call's permit, which a drain waits for, and end when the provider halts.
        self.running.fetch_add(1, Relaxed);
        if needs_lane {
            let lane = Lane::new(id, self.outbox.clone(), WINDOW, 0);
            self.lanes.lock().insert(id, lane.clone());
            tokio::spawn(calls.run_with_lane(id, job, lane));
        } else if spec.oneway {
            tokio::spawn(async move { calls.reply(id, job.accept().await) });
        } else {
            tokio::spawn(async move { calls.reply(id, job.run().await) });
        }
    }

    pub fn refuse(&self, id: u32, refusal: Reply<Payload>) {
        let (head, payload) = refusal.into_parts();
        self.outbox.send(Message { kind: Kind::Reply, id, head, payload, pace: Pace::Later, hold: None });
    }

    pub fn lane(&self, id: u32) -> Option<Arc<Lane>> {
        self.lanes.lock().get(&id).cloned()
    }

    pub fn cancel(&self, id: u32) {
        self.lane(id)
            .into_iter()
            .for_each(|lane| lane.fail(Error::new(ErrorKind::Cancelled, "the caller left")));
    }

    pub fn close(&self) {
        self.outbox.close();
        let lost = Error::new(ErrorKind::ConnectionLost, "the connection to the caller was lost");
        self.lanes.lock().values().for_each(|lane| lane.fail(lost.clone()));
    }

    fn reply(&self, id: u32, Finished { reply, mut permit, ended, .. }: Finished) {
        let pace = Pace::Among(self.running.fetch_sub(1, Relaxed), ended.unwrap_or_else(Instant::now));
        let (head, payload) = reply.into_parts();
        // A small reply is copied and gone. A large one counts against admission until it has been written.
        let large = payload.as_ref().map(Payload::len).filter(|len| *len >= BULK);

        let hold = large.and_then(|len| {
            let mut permit = permit.take()?;
            permit.grow(len);
            Some(Box::new(permit) as _)
        });
        self.outbox.send(Message { kind: Kind::Reply, id, head, payload, pace, hold });
    }

    async fn run_with_lane(self: Arc<Self>, id: u32, mut job: Job, lane: Arc<Lane>) {
        let (spec, limits) = (job.route().spec, job.route().common.limits);
        if let Some((_, ty)) = &spec.input {
            let mut arrivals = Arrivals::new(lane.clone(), RefuseOnDrop(lane.clone()));
            arrivals.reading =
                Reading { ty: Some(ty), agreed: job.work().arguments.codec.is_positional(), limits };
            job.work().input = Some(arrivals);
            let lane = lane.clone();
            job.work().on_start = Some(Box::new(move || lane.grant(WINDOW)));
        }
        let mut finished = match spec.cancellable {
            true => lane.stopped.run_until_cancelled(job.run()).await,
            false => Some(job.run().await),
        }
        .unwrap_or_else(|| Error::new(ErrorKind::Cancelled, "the caller left").into());

        match finished.stream.take() {
            None => self.reply(id, finished),
            Some(stream) => {
                let permit = finished.permit.take();
                self.reply(id, finished);
                if let (Err(error), Some(permit)) = (lane.send_all(*stream).await, permit) {
                    permit.route.metrics.failed(error.kind(), Outcome::Ran);
                }
            }
        }
        lane.end(Err(Error::new(ErrorKind::Cancelled, "the call ended before its argument stream")));
        self.lanes.lock().remove(&id);
    }
}

impl Drop for RefuseOnDrop {
    fn drop(&mut self) {
        self.0.refuse_more();
    }
}
