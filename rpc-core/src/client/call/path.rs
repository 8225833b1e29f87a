//! The path of a call, the same for every transport:
//!
//! ```text
//! proxy -> deadline -> user layers -> retry and hedge -> pick a node -> encode -> link
//! ```
//!
//! The deadline is outermost, so that time spent waiting in a layer counts. Layers are above the retries, so that
//! they see a call once and can never repeat it. Arguments are encoded below the pick, because the codec depends on
//! the node.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use rpc_codec::{Codec, Limits};
use tokio::runtime;
use tokio::time::Instant;

use super::deadline::{Deadline, deadline_of};
use super::layers::LayeredCall;
use super::options::CallOptions;
use super::progress::Progress;
use super::retry;
use super::route::{Method, Route};
use super::scope::{KeyScopes, Scope};
use super::state::Call;
use crate::boxed::pinned_with;
use crate::client::link::{ArgumentStream, Arguments, Body, RemoteMethod};
use crate::context::Head;
use crate::definition::Returned;
use crate::warnings::About;
use crate::wire::envelope::{Encoded, Failure};
use crate::wire::errors::{foreign_error, protocol_error};
use crate::wire::stream::{Decoder, ItemSource, ReceivedItems};
use crate::{CallId, Context, Outcome, Result, Streaming, trace};

/// Calls the route's method with this number. `defaults` are the proxy's options.
#[inline(always)]
pub fn run(
    route: &Arc<Route>,
    defaults: &CallOptions,
    number: usize,
    arguments: Arguments,
    stream: Option<ItemSource>,
) -> impl Future<Output = Returned> {
    let key_depth = KeyScopes::depth();
    async move {
        let (method, start) = (route.method(number), Instant::now());
        let mut measured = method.metrics.of(None).measure(start);

        let Scope { options, info, keys, .. } = Scope::current();
        let merged = options.map(|options| merge(&options, defaults, keys, key_depth, method));
        let options = merged.as_deref().unwrap_or(defaults);
        let call_id = if method.once { CallId::time_ordered() } else { CallId::random() };
        let context = Context::current();
        let deadline = deadline_of(start, options, method.timeout(route), &context);
        let mut head = Head { call_id: Some(call_id), deadline: Some(deadline), ..Head::default() };
        head.metadata.merge(context.metadata().propagated());
        head.metadata.merge(options.metadata.entries());
        let span = trace::call(method.remote.target(), call_id, &context);
        let stream = stream.map(ArgumentStream::new);

        // Without layers nothing outlives this future, so the call borrows all that it needs.
        let (borrowed, shared);
        let (progress, result, end): (&Progress, _, _) = if route.settings.layers.is_empty() {
            borrowed = Progress::new();
            let (runtime, stream, progress) = (runtime::Handle::current().id(), stream.as_ref(), &borrowed);
            let (head, arguments, span) = (&head, &arguments, &span);
            let call = Call {
                route,
                method,
                options,
                head,
                arguments,
                stream,
                span,
                progress,
                runtime,
                began: start,
                deadline,
            };
            // glibc is quick only for blocks of up to 1 KiB, and a larger one slows the small ones that follow. In two boxes,
            // a call stays below that.
            let limit = Deadline { runtime, start, stream, progress };
            let result = limit.enforce(move || deadline, pinned_with(|| retry::run(&call)).as_mut()).await;
            match result {
                Ok(success) => (progress, Ok(success.response), success.at),
                Err(error) => {
                    let verdict = progress.conclude();
                    let doubt = verdict.in_doubt && verdict.outcome != Outcome::Unknown;
                    let error = options.with_doubt(error.with_outcome(verdict.outcome).with_doubt(doubt));
                    (progress, Err(error), Instant::now())
                }
            }
        } else {
            shared = Arc::new(LayeredCall {
                route: route.clone(),
                number,
                options: options.clone(),
                arguments,
                stream,
                span: span.clone(),
                progress: Progress::new(),
                start,
                deadline: deadline.into(),
                context,
            });
            let (progress, result) = (&shared.progress, pinned_with(|| shared.run(head)).await);
            let result = result.map_err(|error| options.with_doubt(error.out_of_layers(progress.conclude())));
            (progress, result, Instant::now())
        };

        if let Some(info) = info {
            *info.lock() = progress.info(result.as_ref());
        }
        let user_error = result.as_ref().ok().and_then(|response| response.body.failure());
        let limits = route.settings.limits;
        let returned = result
            .and_then(|response| decode(response.body, &method.remote, limits, progress))
            .unwrap_or_else(|error| {
                Returned::Error(error.in_call(progress.describe(method.remote.target())))
            });
        let failure = match (&returned, user_error.map(Failure::from)) {
            // This build could not read the user's error, so its text may quote that value.
            (Returned::Error(error), Some(Failure { cause, .. })) => Some(Failure { cause, ..error.into() }),
            (Returned::Error(error), None) => Some(error.into()),
            (_, user_error) => user_error,
        };
        if let Some(failure) = failure {
            trace::record_failure(&span, failure);
        }
        let took = end - start;
        if method.warnings.may_apply(took, failure) {
            let node = progress.deciding_node();
            let about = About {
                call_id: Some(call_id),
                caller: None,
                node: node.as_ref().map(|node| node.address()),
            };
            method.warnings.ended(about, took, failure);
        }
        measured.end(took, failure.map(|failure| (failure.kind, failure.outcome)));
        returned
    }
}

/// The options of a call that was made inside `made_at` scopes with a key, and is polled inside `keys`.
fn merge(
    scoped: &CallOptions,
    defaults: &CallOptions,
    keys: KeyScopes,
    made_at: u32,
    method: &Method,
) -> Box<CallOptions> {
    let mut options = Box::new(scoped.over(defaults));
    // A call in JSON is only made once it is polled, and is no service's method.
    let is_meant = keys.depth > made_at || (keys.around_plain_code && method.remote.spec.is_none());
    if scoped.idempotency_key.is_some() && !is_meant {
        options.idempotency_key = defaults.idempotency_key.clone();
        options.misplaced_key = keys.around_plain_code;
    }
    options
}

/// Every error here is that of a call which ran.
#[inline(always)]
fn decode(body: Body, method: &RemoteMethod, limits: Limits, progress: &Progress) -> Result<Returned> {
    let (target, spec) = (method.target(), method.spec);
    let decoder = Decoder {
        ty: spec.map(|spec| &spec.output),
        positional: target.expects.reply_print.is_some(),
        limits,
    };
    let decoded = match body {
        Body::Value(value) if target.expects.takes_value => {
            decoder.value("the reply", &value).map(Returned::Value)
        }
        Body::UserError(error, failure) if spec.is_some_and(|spec| spec.error.is_none()) => {
            return Err(foreign_error(failure.kind, error.codec, &error.bytes).with_doubt(failure.in_doubt));
        }
        Body::UserError(error, _) => {
            let decoder =
                Decoder { ty: spec.and_then(|spec| spec.error.as_ref()), positional: false, limits };
            decoder.value("the method's error", &error).map(Returned::UserError)
        }
        Body::Stream(mut items) if target.expects.takes_stream => {
            items.decoder = decoder;
            items.call = Some(progress.describe(target));
            Ok(Returned::Received(ReceivedItems::Frames(items)))
        }
        Body::Accepted if target.expects.takes_value => {
            let nothing = Encoded { codec: Codec::Json, bytes: Bytes::from_static(b"null") };
            decoder.value("the empty reply of a one-way method", &nothing).map(Returned::Value)
        }
        Body::Decoded(returned, _) => Ok(match *returned {
            Returned::Received(ReceivedItems::Values(items)) => {
                let call = progress.describe(target);
                let items = Streaming::new(items.map_err(move |error| error.in_call(call.clone())));
                Returned::Received(ReceivedItems::Values(items))
            }
            returned => returned,
        }),
        _ => Err(protocol_error("a stream in place of a value, or the reverse")),
    };
    decoded.map_err(crate::Error::answer_lost)
}
