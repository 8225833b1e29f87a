//! One attempt on one node: hand it to the link, and report how it went.

use rpc_codec::Codec;
use tokio::time::Instant;
use tracing::Span;

use super::state::Call;
use crate::client::link::{Arguments, Request, Response};
use crate::client::routing::{Ending, Node};
use crate::error::Verdict;
use crate::{CallId, Error, ErrorKind, Metadata, Result, trace};

pub struct Success {
    pub response: Response,
    /// When it came.
    pub at: Instant,
}

pub struct Failure {
    pub error: Error,
    /// The node had not been tried before, or is only slow to answer, so finding it unable costs no attempt.
    pub fresh: bool,
}

/// An attempt on its node. Dropping it before [`end`](Self::end) reports that it got no answer.
pub struct Attempt<'a> {
    call: &'a Call<'a>,
    pub node: &'a Node,
    call_id: CallId,
    number: u32,
    span: Span,
    /// The call's metadata with this attempt's trace, if it has one.
    traced: Option<Metadata>,
    start: Instant,
    ended: bool,
}

/// `number` counts from 0, and `untried` is whether this is the call's first attempt on `node`.
pub async fn run(
    call: &Call<'_>,
    node: &Node,
    number: u32,
    untried: bool,
    now: Instant,
) -> Result<Success, Failure> {
    let mut attempt = Attempt::begin(call, node, number, now);
    let result = node.endpoint.send(&mut attempt.request()).await;
    attempt.end(result, untried)
}

impl<'a> Attempt<'a> {
    #[inline]
    pub fn begin(call: &'a Call<'a>, node: &'a Node, number: u32, start: Instant) -> Self {
        let call_id = call.head.call_id.unwrap_or_else(CallId::random);
        let span = if call.span.is_disabled() {
            Span::none()
        } else {
            trace::attempt(
                call.span,
                call.method.remote.target(),
                call_id,
                number + 1,
                node.address(),
                node.endpoint.system(),
            )
        };
        let traced = trace::with_trace(&span, &call.head.metadata);
        if call.route.service.tracks_load {
            node.load.begin();
        }
        Self { call, node, call_id, number, span, traced, start, ended: false }
    }

    #[inline]
    pub fn request(&self) -> Request<'_> {
        let call = self.call;
        Request {
            method: &call.method.remote,
            call_id: self.call_id,
            program: &call.route.settings.program,
            deadline: call.deadline,
            metadata: self.traced.as_ref().unwrap_or(&call.head.metadata),
            arguments: call.arguments,
            keep_values: call.route.service.may_need_values(),
            stream: call.stream,
            priority: call.options.priority,
            limits: call.route.settings.limits,
            delivery: &call.progress.delivery,
            codec: match call.arguments {
                Arguments::Json(_) => Codec::Json,
                Arguments::Typed(_) => call.options.codec.unwrap_or(Codec::Compact),
            },
            now: self.start,
            sent: false,
        }
    }

    #[inline]
    pub fn end(&mut self, result: Result<Response>, untried: bool) -> Result<Success, Failure> {
        let (at, progress) = (Instant::now(), self.call.progress);
        self.ended = true;
        match result {
            Ok(response) => {
                progress.attempt_ended(self.number, response.body.verdict());
                match response.body.failure() {
                    None => self.report(Ending::Answered, at, ""),
                    Some(failure) => {
                        self.report(Ending::of_handler(failure.kind), at, failure.kind.as_str());
                        trace::record_failure(&self.span, failure.into());
                    }
                }
                Ok(Success { response, at })
            }
            Err(error) => {
                progress.attempt_ended(self.number, Verdict::of(&error));
                self.report(Ending::of_error(&error), at, error.message());
                trace::record_failure(&self.span, (&error).into());
                let fresh = untried || (error.kind() == ErrorKind::Connect && self.node.endpoint.is_silent());
                Err(Failure { error, fresh })
            }
        }
    }

    #[inline]
    fn report(&self, ending: Ending, now: Instant, cause: &str) {
        let Call { route, method, runtime, .. } = self.call;
        let cause = || format!("{}: {cause}", method.remote.target());
        route.service.report(*runtime, self.node, ending, (self.start, now), cause);
    }
}

impl Drop for Attempt<'_> {
    #[inline]
    fn drop(&mut self) {
        let tracks_load = self.call.route.service.tracks_load;
        if tracks_load {
            self.node.load.end();
        }
        if self.ended {
            return;
        }
        let now = Instant::now();
        if now >= self.call.deadline && !self.call.is_streaming() {
            let error = Error::new(ErrorKind::Timeout, "the deadline passed");
            trace::record_failure(&self.span, (&error).into());
            self.report(Ending::Unanswered, now, error.message());
        } else if tracks_load {
            self.node.load.at_least(now - self.start, now);
        }
    }
}
