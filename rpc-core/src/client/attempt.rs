//! One attempt on one node: choose the codec, encode, send, and tell the node how it went.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tokio::time::Instant;

use super::call::{Arguments, Call};
use super::link::Link;
use super::node::{Node, Way};
use crate::codec::Payload;
use crate::transport::{self, Transport};
use crate::wire::arrivals::Arrivals;
use crate::wire::envelope::{CallHead, Encoded, Reply, Status, Target, open_standalone};
use crate::wire::{codec_error, protocol_error, too_large};
use crate::{CallId, Codec, Error, ErrorKind, Metadata, Outcome, Result, trace};

/// What a handler gave, not yet decoded.
pub struct Answer {
    pub metadata: Metadata,
    pub body: Body,
    /// When it came.
    pub at: Instant,
}

pub enum Body {
    Value(Encoded),
    UserError(Encoded),
    Stream(Box<Arrivals>),
    Accepted,
}

pub struct Failure {
    pub error: Error,
    /// The node had not been tried before, or is only slow to answer, so finding it unable costs no attempt.
    pub fresh: bool,
}

/// An attempt as a link sees it.
pub struct Outgoing<'a> {
    pub call: &'a Call<'a>,
    pub target: &'a Arc<Target>,
    pub codec: Codec,
    metadata: &'a Metadata,
    sent: bool,
}

/// Counts an attempt as in flight on its node. One that is dropped unanswered tells how slow the node is at least.
struct Load<'a> {
    node: &'a Arc<Node>,
    start: Instant,
    deadline: Option<Instant>,
    ended: bool,
}

pub async fn run(call: &Call<'_>, node: Arc<Node>) -> Result<Answer, Failure> {
    let (index, untried) = {
        let mut log = call.progress.log.lock();
        let untried = !log.tried.iter().any(|tried| Arc::ptr_eq(tried, &node));
        log.tried.push(node.clone());
        call.progress.attempted.store(true, Relaxed);
        (log.tried.len() - 1, untried)
    };
    let span = trace::attempt(call.span, index as u32 + 1, node.address());
    let traced = trace::with_trace(&span, &call.head.metadata);
    let mut load = Load::new(&node, call.progress.now(), call.head.deadline);

    let wanted = match call.arguments {
        Arguments::Json(_) => Codec::Json,
        Arguments::Typed(_) => call.options.codec.unwrap_or(Codec::Compact),
    };
    let metadata = traced.as_ref().unwrap_or(&call.head.metadata);
    let mut outgoing =
        Outgoing { call, target: call.method.target(wanted), codec: wanted, metadata, sent: false };
    let result = match &node.way {
        Way::Transport(transport) => Box::pin(over_transport(&**transport, &mut outgoing)).await,
        Way::Http(http) => match http.ready_link() {
            Some(link) => over_link(&link, &mut outgoing).await,
            None => {
                let connected = async { over_link(&node.connect().await?, &mut outgoing).await };
                Box::pin(connected).await
            }
        },
    };

    load.end(&result);
    match result.as_ref().map_or_else(Error::outcome, |_| Outcome::Ran) {
        Outcome::NotRun => outgoing.refused(),
        Outcome::Unknown => {}
        Outcome::Ran => call.progress.answered.store(index as u32 + 1, Relaxed),
    }
    result.map_err(|error| {
        trace::record_failure(&span, &error);
        Failure { fresh: untried || (error.kind() == ErrorKind::Connect && node.is_silent()), error }
    })
}

async fn over_link(link: &Link, outgoing: &mut Outgoing<'_>) -> Result<Answer> {
    let positional =
        outgoing.target.expects.request_print.is_some() && !link.mismatches().has(outgoing.target);
    if outgoing.codec.is_positional() && !positional {
        outgoing.codec = Codec::Named;
    }
    loop {
        let (reply, stream) = match link {
            Link::Mux(mux) => mux.exchange(outgoing).await?,
            Link::Post(post) => (Box::pin(post.exchange(outgoing)).await?, None),
        };
        if !matches!(reply.status, Status::Mismatch) || !outgoing.codec.is_positional() {
            return answer(reply, stream);
        }
        outgoing.refused();
        link.mismatches().add(outgoing.target);
        outgoing.codec = Codec::Named;
    }
}

async fn over_transport(transport: &dyn Transport, outgoing: &mut Outgoing<'_>) -> Result<Answer> {
    let call = outgoing.call;
    outgoing.refuse_streams(&transport.name())?;
    // A message may wait for a provider of any build.
    if outgoing.codec.is_positional() {
        outgoing.codec = Codec::Named;
        outgoing.target = call.method.target(Codec::Named);
    }
    let payload = outgoing.encode()?;
    let head = outgoing.send()?;
    let remaining = head.timeout.unwrap_or_default();
    let head = CallHead { timeout: head.timeout.filter(|_| !call.method.oneway), ..head };
    let attempt = transport::Attempt {
        service: &outgoing.target.service,
        version: &outgoing.target.version,
        method: &outgoing.target.method,
        call_id: head.call_id,

        oneway: call.method.oneway,
        priority: call.options.priority,
        remaining,
        request: head.standalone(outgoing.target, &payload),
    };
    drop(payload);
    match transport.call(attempt).await? {
        Some(reply) => answer(Reply::read(open_standalone(reply)?)?, None),
        None => answer(Status::Accepted.into(), None),
    }
}

fn answer(reply: Reply<Encoded>, stream: Option<Box<Arrivals>>) -> Result<Answer> {
    let body = match (reply.status, stream) {
        (Status::Value(value), _) => Body::Value(value),
        (Status::UserError { payload, .. }, _) => Body::UserError(payload),
        (Status::Accepted, _) => Body::Accepted,
        (Status::Stream, Some(stream)) => Body::Stream(stream),
        (Status::Error(error), _) => return Err(error.with_all_metadata(&reply.metadata)),
        (Status::Stream | Status::Mismatch, _) => {
            return Err(protocol_error("a reply that does not fit the call"));
        }
    };
    Ok(Answer { metadata: reply.metadata, body, at: Instant::now() })
}

impl<'a> Outgoing<'a> {
    pub fn encode(&self) -> Result<Payload> {
        let limits = self.call.client.limits;
        let payload = match (self.call.arguments, self.call.method.spec) {
            (Arguments::Typed(values), Some(spec)) => spec
                .args
                .encode(values, self.codec, limits)
                .map_err(|error| codec_error(ErrorKind::BadRequest, "cannot encode the arguments", &error))?,
            (Arguments::Json(json), _) if json.len() > limits.max_bytes => {
                return Err(too_large("a request", json.len(), limits.max_bytes));
            }
            (Arguments::Json(json), _) => Payload::from_bytes(Codec::Json, json.clone()),
            (Arguments::Typed(_), None) => unreachable!("only a generated proxy has typed arguments"),
        };
        self.call.progress.request_codec.store(payload.codec().to_byte(), Relaxed);
        Ok(payload)
    }

    /// The head to write, just before writing it. From here the call may have run.
    pub fn send(&mut self) -> Result<CallHead<&'a Metadata>> {
        let (head, progress) = (self.call.head, self.call.progress);
        let timeout = head.deadline.map(|deadline| deadline.saturating_duration_since(progress.now()));
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            let error = Error::new(ErrorKind::Timeout, "the deadline passed before the call was sent");
            return Err(error.with_outcome(Outcome::NotRun));
        }
        self.sent = true;
        Ok(CallHead {
            call_id: head.call_id.unwrap_or_else(CallId::random),
            timeout,
            repeat: progress.unsettled.fetch_add(1, SeqCst) > 0,
            metadata: self.metadata,
        })
    }

    /// What was sent is now known not to have run.
    pub fn refused(&mut self) {
        if std::mem::take(&mut self.sent) {
            self.call.progress.unsettled.fetch_sub(1, SeqCst);
        }
    }

    pub fn refuse_streams(&self, carrier: &str) -> Result<()> {
        if self.target.expects.sends_stream || !self.target.expects.takes_value {
            let message = format!("{carrier} cannot carry a stream; that needs an upgraded HTTP connection");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }
}

impl<'a> Load<'a> {
    fn new(node: &'a Arc<Node>, start: Instant, deadline: Option<Instant>) -> Self {
        node.load.begin();
        Self { node, start, deadline, ended: false }
    }

    fn end(&mut self, result: &Result<Answer>) {
        self.ended = true;
        match result.as_ref().err().filter(|error| error.outcome() != Outcome::Ran) {
            None => {
                self.node
                    .load
                    .sample(self.start, result.as_ref().map_or_else(|_| Instant::now(), |answer| answer.at));
                self.node.succeeded();
            }
            Some(error) => self.node.failed(error),
        }
    }
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        self.node.load.end();
        if !self.ended {
            let now = Instant::now();
            self.node.load.at_least(self.start, now);
            if self.deadline.is_some_and(|deadline| deadline <= now) {
                self.node.failed(&Error::new(ErrorKind::Timeout, "calls time out"));
            }
        }
    }
}
