//! One caller's use of one method: what their builds agree on, and whether a call may come in.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rpc_codec::{Codec, Payload};
use tokio::time::Instant;

use super::charge::{Account, Payer};
use super::gate::Amount;
use super::job::Job;
use super::permit::{Permit, Terms};
use super::quota::QuotaCounter;
use super::scheduler::{Applicant, Entry};
use super::table::HostedMethod;
use crate::context::Head;
use crate::deadline::after;
use crate::once::wire::{StoreId, needs_once};
use crate::provider::run::{Encoding, Method, Work, too_late};
use crate::transport::{Format, Formatted};
use crate::wire::envelope::{CallHead, Encoded, Expects, Reply, Status};
use crate::wire::frame::BULK;
use crate::{CallId, Error, ErrorKind, Result};

/// How long a caller that names no deadline is taken to wait.
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Binding {
    terms: Arc<Terms>,
    positional_arguments: bool,
    reply_codec: Codec,
    /// Whether its calls need nothing but a poll: no stream or early answer, and no exact count.
    plain: bool,
}

/// When a call was read, and the time now. Its deadline counts from the first.
#[derive(Clone, Copy)]
pub struct Received {
    pub at: Instant,
    pub now: Instant,
}

impl Received {
    pub fn now() -> Self {
        let now = Instant::now();
        Self { at: now, now }
    }
}

impl Binding {
    pub fn new(route: &Arc<HostedMethod>, account: &Arc<Account>, theirs: Expects) -> Result<Self> {
        let Method { target, spec, .. } = &*route.method;
        let ours = target.expects;
        if let Some(problem) = shape_mismatch(ours, theirs) {
            return Err(Error::new(ErrorKind::Unsupported, format!("{target} {problem}")));
        }
        let same = |ours: Option<u64>, theirs| ours.is_some() && ours == theirs;
        let readable = same(ours.reply_print, theirs.reply_print) && theirs.reply_codec.is_built_in();
        let special = spec.oneway || spec.streams || spec.input.is_some();
        Ok(Self {
            terms: Arc::new(Terms {
                route: route.clone(),
                payer: Payer::new(&route.meter, account),
                reply_size: Arc::default(),
            }),
            positional_arguments: same(ours.request_print, theirs.request_print),
            reply_codec: if theirs.reply_codec.is_positional() && !readable {
                Codec::Named
            } else {
                theirs.reply_codec
            },
            plain: !special && !route.meter.gates.iter().any(|gate| gate.is_exact()),
        })
    }

    pub fn method(&self) -> &Arc<Method> {
        &self.terms.route.method
    }

    #[inline(always)]
    pub fn admit(
        &self,
        head: CallHead,
        arguments: Encoded,
        received: Received,
    ) -> Result<Box<Job>, Reply<Payload>> {
        if arguments.codec.is_positional() && !(self.positional_arguments && arguments.codec.is_built_in()) {
            return Err(Status::Mismatch.into());
        }
        let encoding = Encoding::Codecs { arguments: arguments.codec, reply: self.reply_codec };
        Ok(self.admit_encoded(head, arguments.bytes, encoding, received)?)
    }

    /// For a transport that has a format of its own.
    pub fn admit_formatted(
        &self,
        head: CallHead,
        arguments: Bytes,
        format: Arc<dyn Format>,
    ) -> Result<Box<Job>> {
        let encoding =
            Encoding::Format(Formatted { format, method: self.method().spec, limits: self.method().limits });
        self.admit_encoded(head, arguments, encoding, Received::now())
    }

    #[inline(always)]
    fn admit_encoded(
        &self,
        mut head: CallHead,
        arguments: Bytes,
        encoding: Encoding,
        received: Received,
    ) -> Result<Box<Job>> {
        let origin = &self.terms.payer.account.origin;
        let quick = self.is_quick(arguments.len());
        let permit = Permit::new(self.terms.clone(), arguments.len(), received.at);
        let deadline = head.timeout.map(|timeout| after(received.at, timeout));
        let call_id = head.call_id;
        let refused = |error: &Error| self.report_refusal(call_id, &permit, error);
        let ticket = match &self.terms.route.store {
            Some(store) => store.ticket(&mut head, &origin.name).inspect_err(refused)?,
            None => None,
        };
        let entry = self.enter(&head, deadline, &permit, quick, received).inspect_err(refused)?;
        let head = Head {
            call_id: Some(head.call_id),
            deadline,
            metadata: head.metadata,
            origin: Some(origin.clone()),
            extensions: http::Extensions::new(),
        };
        let in_place_at = quick.then_some(received.now);
        let work = Work { arguments, encoding, input: None, on_start: None, left: None, in_place_at, ticket };
        Ok(Job::new(permit, entry, head, work))
    }

    #[cold]
    fn report_refusal(&self, call_id: CallId, permit: &Permit, error: &Error) {
        // A client that is told which store there is sends its call again, so nothing has failed.
        if StoreId::announced_in(error).is_none() {
            permit.metrics().refused(error.kind());
            self.method().log_ending(
                call_id,
                &self.terms.payer.account.origin,
                Duration::ZERO,
                Some(error.into()),
            );
        }
    }

    /// A quick call is polled at once and nearly always ends then, so it is counted only if it doesn't. That way it
    /// writes to nothing that other connections use. There are never more such calls than threads.
    #[inline]
    fn is_quick(&self, bytes: usize) -> bool {
        let Terms { route, reply_size, .. } = &*self.terms;
        self.plain
            && bytes < BULK
            && route.method.is_quick()
            && route.scheduler.is_open()
            && reply_size.get() == 0
            && route.meter.gates.iter().all(|gate| gate.has_plenty())
    }

    /// The quota comes after the gates, so that a call which is refused for want of room uses none of it.
    #[inline(always)]
    fn enter(
        &self,
        head: &CallHead,
        deadline: Option<Instant>,
        permit: &Permit,
        quick: bool,
        received: Received,
    ) -> Result<Option<Entry>> {
        let Terms { route, payer, reply_size } = &*self.terms;
        self.check_caller(head)?;
        if deadline.is_some_and(|deadline| deadline <= received.now) {
            return Err(too_late());
        }
        if !quick {
            permit.try_charge(Amount::new(1, permit.request_bytes()))?;
        }
        if !route.quotas.is_empty() {
            QuotaCounter::spend_all(&route.quotas, &payer.account.origin, &head.metadata, received.now)?;
        }
        if quick {
            return Ok(None);
        }
        // A broker has stored a one-way call that has no deadline, and nobody is waiting for it.
        let timeout = head.timeout.or((!route.method.spec.oneway).then_some(USUAL_TIMEOUT));
        let applicant = Applicant { payer: payer.clone(), reply_size: reply_size.clone() };
        Ok(Some(route.scheduler.enter(applicant, received.at, timeout, received.now)))
    }

    #[inline]
    fn check_caller(&self, head: &CallHead) -> Result<()> {
        let (Method { target, spec, .. }, name) =
            (&**self.method(), self.terms.payer.account.origin.name.as_deref());
        if let Some(allowed) = &self.terms.route.callers
            && !allowed.iter().any(|allowed| Some(allowed.as_str()) == name)
        {
            let who = name.map_or("a caller with no name".to_owned(), |name| format!("{name:?}"));
            return Err(Error::new(ErrorKind::PermissionDenied, format!("{who} may not call {target}")));
        }
        if !spec.idempotent && (head.repeat || needs_once(&head.metadata)) {
            let problem = if needs_once(&head.metadata) {
                "is not `once` in this provider's build, so it takes no idempotency key and no repeat"
            } else {
                "is not idempotent in this provider's build, and may already have run"
            };
            return Err(Error::new(ErrorKind::BadRequest, format!("{target} {problem}")));
        }
        Ok(())
    }
}

fn shape_mismatch(ours: Expects, theirs: Expects) -> Option<&'static str> {
    if ours.sends_stream && !theirs.sends_stream {
        Some("takes a stream, and this caller sends none")
    } else if !ours.sends_stream && theirs.sends_stream {
        Some("takes no stream, and this caller sends one")
    } else if ours.takes_stream && !theirs.takes_stream {
        Some("returns a stream, and this caller cannot take one")
    } else if ours.takes_value && !theirs.takes_value {
        Some("returns one value, and this caller expects a stream")
    } else {
        None
    }
}
