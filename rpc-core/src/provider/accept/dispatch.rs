//! The provider behind a [`Dispatcher`], for transports in other crates.

use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::watch;

use super::auth::Caller;
use super::drain::stream_must_end;
use super::host::{Host, count_refusal};
use crate::context::Origin;
use crate::once::wire::{has_bare_key, keyed, keyed_reply};
use crate::provider::admit::{Account, Binding, Charge, Completed};
use crate::provider::run::run_to_end;
use crate::transport::{
    Answer, Body, Call, Dispatch, Dispatcher, Form, Format, Formatted, Hosted, Incoming, JsonExtras, Part,
    Reply,
};
use crate::wire::envelope::{CallHead, Expects, Status, UserFailure};
use crate::{Error, Outcome, Result, Streaming, program};

/// A transport has no credentials, so the calls of each program share one account.
#[derive(Clone)]
struct Dispatching {
    host: Arc<Host>,
    account: Arc<Account>,
}

impl Host {
    pub fn dispatcher(self: &Arc<Self>) -> Dispatcher {
        Dispatcher(Arc::new(Dispatching {
            host: self.clone(),
            account: self.shared_account(None, None, None),
        }))
    }
}

impl Dispatch for Dispatching {
    fn services(&self) -> Vec<Hosted> {
        self.host.table.hosted()
    }

    fn readiness(&self) -> watch::Receiver<bool> {
        self.host.readiness()
    }

    fn for_program(&self, name: &str) -> Dispatcher {
        let account = self.host.shared_account(None, program::checked(name), None);
        Dispatcher(Arc::new(Self { host: self.host.clone(), account }))
    }

    fn open(&self, form: Form, request: Bytes, json: JsonExtras) -> Result<Incoming, Answer> {
        let has_key = has_bare_key(&json.metadata);
        let answer = move |reply| Answer::new(form, keyed_reply(has_key, reply));
        let admitted = match form {
            Form::Binary => self.host.open_binary(request, &self.account),
            Form::Json => self.host.open_json(&request, json, false, &self.account),
        };
        let mut job = admitted.map_err(answer)?;
        let idempotent = job.may_repeat();
        // The transport may keep the job a while before it runs it.
        job.hold();
        if job.method().spec.oneway {
            // Run in place, so that a transport can start stored calls in their order.
            let ready = Some(job.turn_given().boxed());
            let running = run_to_end(job.run(), false).map(move |done| answer(done.reply));
            return Ok(Incoming { idempotent, ready, running: running.boxed() });
        }
        let running = async move { answer(job.run_until_dropped().await.reply) };
        Ok(Incoming { idempotent, ready: None, running: running.boxed() })
    }

    fn call(&self, format: Arc<dyn Format>, call: Call) -> BoxFuture<'static, Result<Reply>> {
        let Self { host, account } = self.clone();
        async move { Ok(run(&host, &account, None, format, call).await?.reply) }.boxed()
    }
}

/// A reply, and what counts it if it is large.
pub struct Dispatched {
    pub reply: Reply,
    pub charge: Option<Charge>,
}

/// Admits and runs a call whose values are in `format`. `credential` is that of a request on the provider's own port.
pub async fn run(
    host: &Host,
    account: &Arc<Account>,
    credential: Option<&Caller>,
    format: Arc<dyn Format>,
    call: Call,
) -> Result<Dispatched> {
    let has_key = has_bare_key(&call.metadata);
    let dispatched = admit_and_run(host, account, credential, format, call).await;
    dispatched.map_err(|error| if has_key { keyed(error) } else { error })
}

async fn admit_and_run(
    host: &Host,
    account: &Arc<Account>,
    credential: Option<&Caller>,
    format: Arc<dyn Format>,
    call: Call,
) -> Result<Dispatched> {
    let binding = bind(host, account, &call).map_err(count_refusal)?;
    let Call { call_id, timeout, repeat, metadata, arguments, items, .. } = call;
    let formatted = Formatted { format: format.clone(), method: binding.method().spec, limits: host.limits };
    let mut job =
        binding.admit_formatted(CallHead { call_id, timeout, repeat, metadata }, arguments, format)?;
    // On a task of its own, the handler sees none of the task-local options of a caller in this process. Nor can it block
    // the timer of the trait's timeout, which a caller does not know to watch as it does its own deadline.
    if credential.is_none() || formatted.method.timeout.is_some() {
        job.hold();
    }
    let (origin, metrics) = (job.caller().clone(), job.metrics());
    let interruption = || interruption(origin.clone(), credential.cloned().unwrap_or_default());
    job.work.input = items.map(|items| {
        Box::new(formatted.clone().decode_items(Part::ArgumentItem, until(items, interruption())))
    });

    let completed =
        if formatted.method.oneway { Box::pin(job.accept()).await } else { job.run_until_dropped().await };
    let Completed { reply, stream, mut charge, .. } = completed;
    let body = match (reply.status, stream) {
        (Status::Error(error), _) => return Err(error.with_all_metadata(&reply.metadata)),
        (Status::Value(value), _) => Body::Value(value.into_bytes()),
        (Status::UserError(value, UserFailure { kind, in_doubt }), _) => {
            Body::Error { value: value.into_bytes(), kind, in_doubt }
        }
        (_, Some(items)) => {
            let items = until(formatted.encode_items(Part::Reply, || Ok(items.source)), interruption());
            let place = charge.take();
            Body::Stream(Streaming::new(items.inspect(move |item| {
                let _held_while_open = &place;
                if let Err(error) = item {
                    metrics.failed(error.kind(), Outcome::Ran);
                }
            })))
        }
        (_, None) => Body::Accepted,
    };
    Ok(Dispatched { reply: Reply { metadata: reply.metadata, body }, charge })
}

fn bind(host: &Host, account: &Arc<Account>, call: &Call) -> Result<Binding> {
    host.check_ready()?;
    call.metadata.check()?;
    let route = host.table.find(&call.service, &call.version, &call.method)?;
    Binding::new(route, account, Expects { sends_stream: call.items.is_some(), ..Expects::JSON })
}

/// Ends a stream at a drain, or when its credential is no longer valid.
fn interruption(origin: Arc<Origin>, caller: Caller) -> BoxFuture<'static, Error> {
    Box::pin(async move {
        tokio::select! {
            error = stream_must_end(&origin) => error.passed_up(),
            error = caller.revoked() => error.passed_up(),
        }
    })
}

fn until(mut items: Streaming<Bytes>, mut interruption: BoxFuture<'static, Error>) -> Streaming<Bytes> {
    Streaming::until_error(stream::poll_fn(move |cx| {
        if let Poll::Ready(error) = interruption.poll_unpin(cx) {
            return Poll::Ready(Some(Err(error)));
        }
        items.poll_next_unpin(cx)
    }))
}
