//! One-way calls: stored by the broker, and run by whichever provider comes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lapin::BasicProperties;
use rpc_core::transport::{Attempt, Form, Incoming, JsonExtras};
use rpc_core::{Error, ErrorKind, Outcome, Result};
use tokio::time::Instant;

use super::route::Route;
use super::server::Service;
use super::{json_extras, service_queue};
use crate::consumer::Received;
use crate::message::{self, Message, PERSISTENT, header};
use crate::names;
use crate::supervisor::Pause;
use crate::work::{Verdict, WorkQueue};

const CONTENT_TYPE: &str = "application/x-rpc";
/// How long a call waits for room in this provider before it goes back to the queue.
const ADMISSION_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn send(route: &Route, attempt: Attempt<'_>, deadline: Instant) -> Result<()> {
    let queue = names::oneway(&route.requests);
    let properties = BasicProperties::default()
        .with_content_type(CONTENT_TYPE.into())
        .with_delivery_mode(PERSISTENT)
        .with_priority(attempt.priority.unwrap_or(0))
        .with_message_id(attempt.call_id.to_string().into());
    let mut message = Message::new(queue.clone(), properties, attempt.request);
    message.set_text(header::METHOD, attempt.method);
    route.lane.store(message, &service_queue(&queue, &route.requests), deadline).await
}

pub(super) async fn handle(service: Arc<Service>, work: Arc<WorkQueue>, received: Received) {
    if !work.set_aside(&received).await {
        work.settle(&received, run(&service, &received).await).await;
    }
}

async fn run(service: &Service, received: &Received) -> Verdict {
    let _slot = service.slots.acquire().await;
    let incoming = match admit(service, received).await {
        Ok(incoming) => incoming,
        Err(error) if error.kind() == ErrorKind::Overloaded => return Verdict::Deferred,
        Err(error) => return judge(&error, false),
    };
    let idempotent = incoming.idempotent();
    if !idempotent && message::interruptions(&received.delivery) > 0 {
        return Verdict::Dead("a provider went away with it; it may have run, and is not idempotent".into());
    }
    // The broker has given it to another provider by now.
    if !received.is_held() {
        return Verdict::Deferred;
    }
    incoming.run().await.error.map_or(Verdict::Done, |error| judge(&error, idempotent))
}

async fn admit(service: &Service, received: &Received) -> Result<Incoming> {
    let delivery = &received.delivery;
    message::check_format(delivery)?;
    let form = match message::content_type(delivery) {
        CONTENT_TYPE => Form::Binary,
        _ => message::check_json(delivery).map(|()| Form::Json)?,
    };
    let (body, patience) = (Bytes::copy_from_slice(&delivery.data), Instant::now() + ADMISSION_WAIT);
    let mut pause = Pause::new();
    loop {
        let extras = JsonExtras { timeout: None, ..json_extras(delivery) };
        let error = match service.dispatcher.open(form, body.clone(), extras) {
            Ok(incoming) => return Ok(incoming),
            Err(refusal) => refusal
                .error
                .unwrap_or_else(|| Error::new(ErrorKind::BadRequest, "its arguments have no names")),
        };
        if error.kind() != ErrorKind::Overloaded || Instant::now() > patience {
            return Err(error);
        }
        pause.wait().await;
    }
}

fn judge(error: &Error, idempotent: bool) -> Verdict {
    use ErrorKind::{BadRequest, PermissionDenied, Protocol, TooLarge, Unsupported};
    let cause = format!("{} ({}, {})", error.message(), error.kind(), error.outcome());
    match (error.outcome(), error.kind()) {
        (Outcome::NotRun, BadRequest | PermissionDenied | Protocol | TooLarge | Unsupported) => {
            Verdict::Dead(cause)
        }
        _ if idempotent => Verdict::Failed(cause),
        (Outcome::NotRun, _) => Verdict::Refused(cause),
        _ => Verdict::Dead(cause),
    }
}
