//! The end of a provider's path: decode the arguments, run the handler, and encode what it gives.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tracing::Span;

use super::job::Finished;
use super::table::Route;
use crate::codec::Input;
use crate::context::Head;
use crate::error::find_nested;
use crate::generated::{Invocation, Returned};
use crate::wire::arrivals::Arrivals;
use crate::wire::codec_error;
use crate::wire::envelope::{Encoded, Reply, Status};
use crate::wire::lane::Outflow;
use crate::{Codec, Context, Error, ErrorKind, Outcome, Result};

/// What the handler needs, beside the head that layers may change.
pub struct Work {
    pub arguments: Encoded,
    pub reply_codec: Codec,
    pub input: Option<Box<Arrivals>>,
    /// Called once the handler is sure to start.
    pub on_start: Option<Box<dyn FnOnce() + Send>>,
}

/// A handler that has its arguments. It is small, because every call's task holds one and is copied as it starts.
pub struct Running<'a> {
    route: &'a Route,
    span: &'a Span,
    context: Context,
    handler: BoxFuture<'a, Returned>,
    reply_codec: Codec,
    /// Most handlers end at their first poll, and never pay for watching anything else.
    interruption: Option<BoxFuture<'a, Error>>,
}

impl<'a> Running<'a> {
    pub fn new(route: &'a Route, mut head: Head, work: Work, span: &'a Span) -> Result<Self> {
        let Work { arguments, reply_codec, input, on_start } = work;
        // Nobody waits for a one-way call, and an open stream has no deadline.
        head.deadline.take_if(|_| route.spec.oneway || input.is_some());
        let handler = guarded(|| decode(route, arguments, input).map(|call| route.handler.call(call)));
        let handler = handler.map_err(|error| error.with_outcome(Outcome::NotRun))?;
        on_start.into_iter().for_each(|started| started());
        let context = Context::of(head, span.clone());
        Ok(Self { route, span, context, handler, reply_codec, interruption: None })
    }

    fn poll_handler(&mut self, cx: &mut std::task::Context<'_>) -> Poll<Result<Finished>> {
        let Self { route, span, context, handler, reply_codec, interruption } = self;
        let _entered = span.enter();
        let finished = guarded(|| match context.clone().enter(|| handler.as_mut().poll(cx)) {
            Poll::Ready(returned) => encode(route, returned, *reply_codec, context).map(Some),
            Poll::Pending => Ok(None),
        });
        if let Some(finished) = finished.transpose() {
            return Poll::Ready(finished);
        }
        let deadline = context.deadline().filter(|_| route.spec.cancellable);
        interruption.get_or_insert_with(|| interrupted(route, deadline).boxed()).as_mut().poll(cx).map(Err)
    }
}

impl Future for Running<'_> {
    type Output = Finished;

    fn poll(mut self: Pin<&mut Self>, cx: &mut std::task::Context<'_>) -> Poll<Finished> {
        let mut finished = ready!(self.poll_handler(cx)).unwrap_or_else(Finished::from);
        finished.add_metadata(&self.context);
        Poll::Ready(finished)
    }
}

pub fn halted() -> Error {
    Error::new(ErrorKind::ConnectionLost, "the provider stopped before the call ended")
}

async fn interrupted(route: &Route, deadline: Option<Instant>) -> Error {
    let halt = route.common.halted.cancelled().map(|()| halted());
    let late = |_| Error::new(ErrorKind::Timeout, "the deadline passed, and the handler was cancelled");
    match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, halt).await.unwrap_or_else(late),
        None => halt.await,
    }
}

/// Runs the user's code. A panic's text goes to the panic hook, never to the caller.
#[inline]
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Panic, "the handler panicked; the provider's log has the cause"))
    })
}

#[inline]
fn decode(route: &Route, arguments: Encoded, input: Option<Box<Arrivals>>) -> Result<Invocation> {
    let values =
        route.spec.args.decode(arguments.codec, Input::Shared(&arguments.bytes), route.common.limits);
    let mut values = values.map_err(|error| codec_error(ErrorKind::BadRequest, "bad arguments", &error))?;
    if let (Some(argument), Some(items)) = (&route.glue.input, input) {
        values.insert(argument.position, (argument.restore)(items));
    }
    values.reverse();
    Ok(Invocation { method: route.number, glue: route.glue, reversed: values })
}

#[inline]
fn encode(route: &Route, returned: Returned, codec: Codec, context: &Context) -> Result<Finished> {
    let (spec, limits) = (route.spec, route.common.limits);
    let unencodable = |error| codec_error(ErrorKind::BadReply, "cannot encode the reply", &error);
    let status = match (returned, &spec.error) {
        (Returned::Value(value), _) => {
            Status::Value(spec.output.encode(&value, codec, limits).map_err(unencodable)?)
        }
        (Returned::Stream(mut items), _) => {
            items.context = context.changed(|head| head.deadline = None);
            let stream = Some(Box::new(Outflow { items, ty: &spec.output, codec, limits }));
            return Ok(Finished { stream, ..Reply::from(Status::Stream).into() });
        }
        (Returned::Error(error), _) if error.is_refusal() => return Err(error),
        (Returned::Error(error), _) => return Err(error.passed_up()),
        (Returned::UserError(error), Some(ty)) => {
            let codec = if codec.is_positional() { Codec::Named } else { codec };
            let (payload, nested) = find_nested(|| ty.encode(&error, codec, limits));
            if let [error] = &nested[..]
                && error.is_refusal()
            {
                return Err(error.clone());
            }
            Status::UserError {
                payload: payload.map_err(unencodable)?,
                in_doubt: nested.iter().any(Error::in_doubt),
            }
        }
        (Returned::UserError(_) | Returned::Arrived(_), _) => {
            unreachable!("a handler gives its method's types")
        }
    };
    Ok(Reply::from(status).into())
}
