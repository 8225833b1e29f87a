//! Serving one message of requests. It is acknowledged once each of its calls has been answered.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lapin::BasicProperties;
use lapin::types::ShortString;
use rpc_core::transport::{Answer, Dispatcher, Form, JsonExtras};
use rpc_core::{Error, ErrorKind, Outcome};
use tokio::time::Instant;

use super::replies::{Receipt, Reply};
use super::service::{Service, json_extras};
use crate::calls::pack::{self, Entry, MOST_ENTRIES, Outgoing, Report};
use crate::consume::Received;
use crate::errors;
use crate::message::{self, JSON, Message};

/// What the calls of one message have in common.
struct Batch {
    service: Arc<Service>,
    dispatcher: Dispatcher,
    reply_to: Arc<ShortString>,
    redelivered: bool,
    /// By now every caller has given up.
    stale: Option<Instant>,
    receipt: Receipt,
}

pub(super) async fn handle(service: Arc<Service>, mut received: Received) {
    let delivery = &received.delivery;
    let Some(reply_to) = delivery.properties.reply_to().clone().filter(|queue| !queue.is_empty()) else {
        return service.unanswerable.bury(&received, "it has no `reply_to`").await;
    };
    let (receipt, written) = Receipt::new();
    let stale = message::expiry(delivery).map(|left| Instant::now() + left);
    let dispatcher = service.dispatcher_for(delivery);
    let batch = Batch {
        service: service.clone(),
        dispatcher,
        reply_to: Arc::new(reply_to),
        redelivered: delivery.redelivered,
        stale,
        receipt,
    };
    let unreadable = match message::content_type(delivery) {
        pack::CONTENT_TYPE => batch.serve_pack(&mut received).await,
        _ => batch.serve_json(&mut received).await,
    };
    // Replies that the broker will not take must not hold the queue, or a drain, for ever.
    let _ = tokio::time::timeout(service.reply_timeout, written).await;
    match unreadable {
        Some(error) => service.unanswerable.bury(&received, error.message()).await,
        // Without an ack the request is delivered again, and the next provider tells the caller.
        None if service.replies.is_stopped() => {}
        None => received.ack().await,
    }
}

impl Batch {
    /// Returns why the message cannot be read, if it cannot.
    async fn serve_pack(self, received: &mut Received) -> Option<Error> {
        let body = Bytes::from(std::mem::take(&mut received.delivery.data));
        let entries = match pack::decode(body.clone()) {
            Ok(entries) => entries,
            Err(error) => {
                received.delivery.data = body.into();
                return Some(error);
            }
        };
        // The provider gives each handler that owes a reply a task of its own, so a slow call delays no other's.
        let serving: FuturesUnordered<_> = entries.into_iter().map(|entry| self.serve_entry(entry)).collect();
        serving.collect::<()>().await;
        None
    }

    async fn serve_entry(&self, Entry { id, envelope, .. }: Entry) {
        let (answer, report) = self.run(Form::Binary, envelope, JsonExtras::default()).await;
        self.reply(Form::Binary, answer, |answer| {
            let (queue, entry) = (self.reply_to.clone(), Entry { id, report, envelope: answer.bytes });
            Reply::Packed(Outgoing {
                queue,
                priority: 0,
                program: None,
                deadline: None,
                most_entries: MOST_ENTRIES,
                entry,
            })
        })
        .await;
    }

    /// Returns why the message cannot be read, if it is not meant as JSON. Its sender hears that too.
    async fn serve_json(self, received: &mut Received) -> Option<Error> {
        let delivery = &mut received.delivery;
        let not_json = message::check_json(delivery).err();
        let answer = match &not_json {
            Some(error) => Answer::failure(Form::Json, error.clone()),
            None => {
                self.run(Form::Json, std::mem::take(&mut delivery.data).into(), json_extras(delivery)).await.0
            }
        };
        let mut properties = BasicProperties::default().with_content_type(JSON.into());
        if let Some(id) = delivery.properties.correlation_id() {
            properties = properties.with_correlation_id(id.clone());
        }
        self.reply(Form::Json, answer, |answer| {
            let mut message = Message::new((*self.reply_to).clone(), properties.clone(), answer.bytes);
            // The provider has checked the keys.
            let _ = message.set_metadata(&answer.metadata);
            Reply::Alone(Box::new(message))
        })
        .await;
        not_json
    }

    async fn run(&self, form: Form, request: Bytes, extras: JsonExtras) -> (Answer, Report) {
        let service = &self.service;
        let fail = |error| (Answer::failure(form, error), Report::default());
        let _slot = match service.slots.try_acquire() {
            Ok(slot) => Ok(slot),
            Err(_) => {
                let slot = service.slots.acquire().await;
                if self.stale.is_some_and(|stale| stale <= Instant::now()) {
                    return fail(Error::new(
                        ErrorKind::Timeout,
                        "the deadline passed while it waited for a slot",
                    ));
                }
                slot
            }
        };
        let (answer, report) = match self.dispatcher.open(form, request, extras) {
            Ok(incoming) if self.redelivered && !incoming.idempotent() => {
                return fail(errors::lost("a provider went away with the request; it may have run"));
            }
            Ok(incoming) => {
                let start = Instant::now();
                let answer = incoming.run().await;
                let micros = start.elapsed().as_micros().try_into().unwrap_or(u32::MAX);
                (answer, Report { micros, room: service.room })
            }
            Err(refusal) => (refusal, Report::default()),
        };
        match answer.error {
            // That it did not run here says nothing of the provider that had it before.
            Some(error) if self.redelivered && error.outcome() == Outcome::NotRun => {
                fail(error.with_outcome(Outcome::Unknown))
            }
            _ => (answer, report),
        }
    }

    async fn reply(&self, form: Form, answer: Answer, wrap: impl Fn(Answer) -> Reply) {
        let replies = &self.service.replies;
        if let Err(error) = replies.send(wrap(answer), &self.receipt).await {
            let error = Error::new(error.kind(), format!("cannot send the reply: {}", error.message()));
            let answer = Answer::failure(form, error.with_outcome(Outcome::Ran));
            let _ = replies.send(wrap(answer), &self.receipt).await;
        }
    }
}
