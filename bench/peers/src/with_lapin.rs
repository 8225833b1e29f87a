//! Plain lapin: request and reply as in RabbitMQ's tutorial, and events in a quorum queue.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use harness::payload::{self, Note, SMALL};
use harness::{Figures, Job, Metric, Work, answer_rounds, check, echo, repeat};
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection, Consumer};
use tokio::sync::oneshot;

const CALL_PREFETCH: u16 = 256;
/// The default of `rpc_amqp::Queue`.
const EVENT_PREFETCH: u16 = 32;

/// Opens a channel, and declares a durable queue that no other contestant or row uses.
async fn open(job: &Job) -> Result<(Connection, Channel, ShortString)> {
    let connection = Connection::connect(job.server()?, Default::default()).await?;
    let channel = connection.create_channel().await?;
    let mut arguments = FieldTable::default();
    if job.work == Work::BrokerCall {
        channel.basic_qos(CALL_PREFETCH, Default::default()).await?;
    } else {
        channel.basic_qos(EVENT_PREFETCH, Default::default()).await?;
        // The queue is declared as `rpc_amqp::Queue` declares its own.
        for (name, value) in [
            ("x-queue-type", "quorum"),
            ("x-overflow", "reject-publish"),
            ("x-dead-letter-exchange", ""),
            ("x-dead-letter-routing-key", "dead"),
            ("x-dead-letter-strategy", "at-least-once"),
        ] {
            arguments.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        arguments.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(20));
    }
    let queue = ShortString::from(format!("{}.{:?}", job.contestant, job.work));
    channel.queue_declare(queue.clone(), QueueDeclareOptions::durable(), arguments).await?;
    Ok((connection, channel, queue))
}

async fn consume(channel: &Channel, queue: &ShortString, no_ack: bool) -> Result<Consumer> {
    let options = BasicConsumeOptions { no_ack, ..Default::default() };
    Ok(channel.basic_consume(queue.clone(), "".into(), options, Default::default()).await?)
}

/// Answers requests one after another, or each on a task of its own.
pub async fn serve(job: &Job, tasks: bool) -> Result<()> {
    let (_connection, channel, queue) = open(job).await?;
    let mut requests = consume(&channel, &queue, false).await?;
    let server = async move {
        while let Some(request) = requests.try_next().await? {
            let answer = answer(channel.clone(), request);
            if tasks {
                tokio::spawn(answer);
            } else {
                answer.await?;
            }
        }
        Ok(())
    };
    crate::serve_at(queue, server).await
}

async fn answer(channel: Channel, request: Delivery) -> Result<()> {
    let reply_to = request.properties.reply_to().clone().context("no reply_to")?;
    let id = request.properties.correlation_id().clone().context("no correlation_id")?;
    let properties = BasicProperties::default().with_correlation_id(id);
    channel.basic_publish("".into(), reply_to, Default::default(), &request.data, properties).await?;
    request.ack(Default::default()).await?;
    Ok(())
}

pub async fn drive(job: &Job) -> Result<()> {
    let (_connection, channel, queue) = open(job).await?;
    if job.work == Work::BrokerCall {
        let callers = [Caller::start(channel, queue).await?];
        return echo!(callers, payload::byte_vec(SMALL), |caller, body| caller.call(&body).await?)
            .drive(job)
            .await;
    }
    channel.confirm_select(Default::default()).await?;
    let (events, note) = (Arc::new(Events { channel, queue, next_id: AtomicU64::new(0) }), payload::note());
    match job.work {
        Work::Publish => repeat!([events], note, |events| events.publish(&note).await?).drive(job).await,
        Work::Consume(count) => answer_rounds(async |_| events.fill_and_drain(&note, count).await).await,
        _ => Err(job.unsupported()),
    }
}

struct Caller {
    channel: Channel,
    requests: ShortString,
    replies: ShortString,
    next_id: AtomicU64,
    waiting: Mutex<HashMap<ShortString, oneshot::Sender<Vec<u8>>>>,
}

impl Caller {
    async fn start(channel: Channel, requests: ShortString) -> Result<Arc<Self>> {
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let replies = channel.queue_declare("".into(), exclusive, Default::default()).await?.name().clone();
        let mut consumer = consume(&channel, &replies, true).await?;
        let caller =
            Arc::new(Self { channel, requests, replies, next_id: 0.into(), waiting: Mutex::default() });
        let reader = caller.clone();
        tokio::spawn(async move {
            while let Some(Ok(reply)) = consumer.next().await {
                let id = reply.properties.correlation_id().as_ref();
                if let Some(waiting) = id.and_then(|id| reader.waiting.lock().expect("no panic").remove(id)) {
                    let _ = waiting.send(reply.data);
                }
            }
        });
        Ok(caller)
    }

    async fn call(&self, body: &[u8]) -> Result<Vec<u8>> {
        let id = ShortString::from(self.next_id.fetch_add(1, Ordering::Relaxed).to_string());
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().expect("no panic").insert(id.clone(), sender);
        let properties =
            BasicProperties::default().with_correlation_id(id).with_reply_to(self.replies.clone());
        self.channel
            .basic_publish("".into(), self.requests.clone(), Default::default(), body, properties)
            .await?;
        Ok(reply.await?)
    }
}

struct Events {
    channel: Channel,
    queue: ShortString,
    next_id: AtomicU64,
}

impl Events {
    async fn publish(&self, note: &Note) -> Result<()> {
        let properties = BasicProperties::default()
            .with_delivery_mode(2)
            .with_content_type("application/json".into())
            .with_message_id(format!("{:032x}", self.next_id.fetch_add(1, Ordering::Relaxed)).into());
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let body = serde_json::to_vec(note)?;
        let sent =
            self.channel.basic_publish("".into(), self.queue.clone(), options, &body, properties).await?;
        ensure!(matches!(sent.await?, Confirmation::Ack(None)), "the broker did not take an event");
        Ok(())
    }

    /// Times only the draining.
    async fn fill_and_drain(&self, note: &Note, count: usize) -> Result<Figures> {
        stream::iter(0..count).map(Ok).try_for_each_concurrent(256, |_| self.publish(note)).await?;
        let start = Instant::now();
        let consumer = consume(&self.channel, &self.queue, false).await?;
        let tag = consumer.tag();
        let handle = async |event: Delivery| {
            check(&serde_json::from_slice(&event.data)?, note)?;
            event.ack(Default::default()).await?;
            anyhow::Ok(())
        };
        let mut events = consumer.err_into().take(count);
        events.by_ref().try_for_each_concurrent(None, handle).await?;
        let seconds = start.elapsed().as_secs_f64();
        self.channel.basic_cancel(tag, Default::default()).await?;
        Ok(Figures::from([(Metric::PerSecond, count as f64 / seconds)]))
    }
}
