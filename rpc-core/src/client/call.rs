//! The path of a call, the same for every transport:
//!
//! ```text
//! proxy -> deadline -> user layers -> retry and hedge -> pick a node -> transport
//! ```
//!
//! The deadline is outermost, so that time spent waiting in a layer counts. Layers are above the retries, so that
//! they see a call once and can never repeat it. Arguments are encoded below the pick, because the codec depends on
//! the node.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use parking_lot::Mutex;

use tokio::time::{Instant, Sleep};
use tracing::Span;

use super::attempt::{Answer, Body};
use super::link::TICK;
use super::options::Scope;
use super::progress::Progress;
use super::proxy::{Method, Route, Stub};
use super::{CallInfo, CallOptions, Shared, retry};
use crate::codec::{Limits, Values};
use crate::context::{Head, after};
use crate::generated::Returned;
use crate::middleware::{Next, Request, Response};
use crate::streaming::Items;
use crate::wire::arrivals::Reading;
use crate::wire::envelope::Encoded;
use crate::wire::{foreign_error, protocol_error};
use crate::{CallId, Codec, Context, Error, ErrorKind, Outcome, Result, trace};

pub enum Arguments {
    Typed(Values),
    Json(Bytes),
}

/// A call below the layers.
pub struct Call<'a> {
    pub client: &'a Shared,
    pub route: &'a Route,
    pub method: &'a Method,
    pub options: &'a CallOptions,
    pub head: &'a Head,
    pub arguments: &'a Arguments,
    pub input: &'a Mutex<Option<Items>>,
    pub span: &'a Span,
    pub progress: &'a Progress,
}

pub async fn run(stub: &Stub, number: usize, arguments: Arguments, input: Option<Items>) -> Returned {
    let (client, route) = (&*stub.0.client, &*stub.0.route);
    let method = route.method(number);
    let target = method.target(Codec::Named);
    let start = Instant::now();
    let mut measured = method.metrics.measure(start);

    let Scope { options, info } = Scope::current();
    let merged = options.map(|options| Box::new(options.over(&stub.0.options)));
    let options = merged.as_deref().unwrap_or(&stub.0.options);
    let timeout = options.timeout.or(method.spec.and_then(|spec| spec.timeout)).unwrap_or(client.timeout);
    let mut deadline = after(start, timeout);
    let call_id = CallId::random();
    let mut head = Head { call_id: Some(call_id), ..Head::default() };
    let span = {
        let context = Context::current();
        deadline =
            context.deadline().filter(|_| !options.detached).map_or(deadline, |outer| outer.min(deadline));
        head.metadata.merge(context.metadata().entries().iter().filter(|entry| entry.travels));
        trace::call(target, call_id, &context)
    };
    head.metadata.merge(options.metadata.entries());
    head.deadline = Some(deadline);

    let (own, shared);
    let progress: &Progress;
    let answer = if route.layers.is_empty() {
        own = Progress::new(start);
        progress = &own;
        let input = &Mutex::new(input);
        let call = Call {
            client,
            route,
            method,
            options,
            head: &head,
            arguments: &arguments,
            input,
            span: &span,
            progress,
        };
        within(deadline, progress, pin!(retry::run(&call))).await
    } else {
        shared = Arc::new(Progress::new(start));
        progress = &shared;
        let mut layered = layered(stub, number, options, head, (arguments, input), &span, &shared);
        within(deadline, progress, layered.as_mut()).await
    };

    if let Some(info) = info {
        *info.lock() = report(progress, &answer);
    }
    measured.end = answer.as_ref().ok().map(|answer| answer.at);
    match answer.and_then(|answer| decode(answer.body, method, client.limits, progress)) {
        Ok(returned) => {
            let failed = matches!(returned, Returned::UserError(_));
            measured.failure = failed.then_some((ErrorKind::Application, Outcome::Ran));
            if failed {
                trace::record_failure(&span, &Error::application(""));
            }
            returned
        }
        Err(error) => {
            let error = error.with_outcome(progress.outcome()).in_call(progress.describe(target));
            measured.failure = Some((error.kind(), error.outcome()));
            trace::record_failure(&span, &error);
            Returned::Error(error)
        }
    }
}

fn layered(
    stub: &Stub,
    number: usize,
    options: &CallOptions,
    head: Head,
    (arguments, input): (Arguments, Option<Items>),
    span: &Span,
    progress: &Arc<Progress>,
) -> Pin<Box<impl Future<Output = Result<Answer>> + Send + use<>>> {
    let route = stub.0.route.clone();
    let target = route.method(number).target(Codec::Named).clone();
    let (stub, options, span, progress) = (stub.clone(), options.clone(), span.clone(), progress.clone());
    let request = Request::new(target, head, async move |head| {
        let (client, route) = (&*stub.0.client, &*stub.0.route);
        let (method, input) = (route.method(number), &Mutex::new(input));
        let (options, head, arguments, span, progress) = (&options, &head, &arguments, &span, &*progress);
        let answer =
            retry::run(&Call { client, route, method, options, head, arguments, input, span, progress })
                .await?;
        Ok(Response::new(answer.metadata, matches!(answer.body, Body::UserError(_)), answer.body))
    });
    Box::pin(async move {
        let (metadata, body) = Next::run_all(&route.layers, request).await?.open()?;
        Ok(Answer { metadata, body, at: Instant::now() })
    })
}

/// Ends `work` at the deadline.
///
/// Setting and clearing a timer would cost a quick call a tenth of its time. So no timer is set while a connection
/// has promised to wake the call well before the deadline, and most calls have ended by then.
fn within<'a>(
    deadline: Instant,
    progress: &'a Progress,
    mut work: Pin<&'a mut (impl Future<Output = Result<Answer>> + Send)>,
) -> impl Future<Output = Result<Answer>> + Send + 'a {
    let allowed = deadline.saturating_duration_since(progress.start);
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    std::future::poll_fn(move |cx| {
        if allowed.is_zero() {
            return Poll::Ready(Err(Error::new(
                ErrorKind::Timeout,
                "the deadline had passed before the call began",
            )));
        }
        if let Poll::Ready(answer) = work.as_mut().poll(cx) {
            return Poll::Ready(answer);
        }
        let covered = progress.covered.load(Relaxed) && allowed > 2 * TICK && timer.is_none();
        progress.covered.store(false, Relaxed);
        progress.waited.store(true, Relaxed);
        if covered || progress.is_streaming() {
            return Poll::Pending;
        }
        let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        timer.as_mut().poll(cx).map(|()| Err(timed_out(allowed, progress)))
    })
}

fn timed_out(allowed: Duration, progress: &Progress) -> Error {
    let obstacle = progress.log.lock().obstacle.as_ref().map(|error| format!("; {}", error.message()));
    Error::new(ErrorKind::Timeout, format!("no answer within {allowed:.0?}{}", obstacle.unwrap_or_default()))
}

fn report(progress: &Progress, answer: &Result<Answer>) -> CallInfo {
    let log = progress.log.lock();
    let node = log.tried.get((progress.answered.load(Relaxed) as usize).wrapping_sub(1)).or(log.tried.last());
    CallInfo {
        node: node.map(|node| node.address().to_owned()),
        attempts: log.tried.len() as u32,
        metadata: answer.as_ref().map_or_else(Error::metadata, |answer| &answer.metadata).clone(),
        request_codec: Codec::from_byte(progress.request_codec.load(Relaxed)),
        reply_codec: match answer {
            Ok(Answer { body: Body::Value(value) | Body::UserError(value), .. }) => Some(value.codec),
            _ => None,
        },
    }
}

fn decode(body: Body, method: &Method, limits: Limits, progress: &Progress) -> Result<Returned> {
    let target = method.target(Codec::Named);
    let ty = method.spec.map(|spec| &spec.output);
    let reading = Reading { ty, agreed: target.expects.reply_print.is_some(), limits };
    match body {
        Body::Value(value) if target.expects.takes_value => {
            reading.value("the reply", &value).map(Returned::Value)
        }
        Body::UserError(error) => match method.spec {
            Some(spec) if spec.error.is_none() => Err(foreign_error(error.codec, &error.bytes)),
            spec => {
                let reading =
                    Reading { ty: spec.and_then(|spec| spec.error.as_ref()), agreed: false, limits };
                reading.value("the method's error", &error).map(Returned::UserError)
            }
        },
        Body::Stream(mut arrivals) if target.expects.takes_stream => {
            (arrivals.reading, arrivals.call) = (reading, Some(progress.describe(target)));
            Ok(Returned::Arrived(arrivals))
        }
        Body::Accepted if target.expects.takes_value => {
            let nothing = Encoded { codec: Codec::Json, bytes: Bytes::from_static(b"null") };
            reading.value("the empty reply of a one-way method", &nothing).map(Returned::Value)
        }
        _ => Err(protocol_error("a stream in place of a value, or the reverse")),
    }
}
