//! Events through RabbitMQ.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use harness::payload::{Note, note};
use harness::{Figures, Job, Metric, answer_rounds, check, repeat};
use rpc_amqp::{Broker, Event, Publisher, Queue};
use tokio::sync::mpsc;

async fn open(job: &Job) -> Result<(Broker, Queue, Publisher<Note>)> {
    let (broker, queue) = (Broker::connect(job.server()?).await?, Queue::new("notes"));
    let publisher = broker.queue_publisher(&queue).await?;
    Ok((broker, queue, publisher))
}

pub async fn publish(job: &Job) -> Result<()> {
    let ((_broker, _, publisher), note) = (open(job).await?, note());
    repeat!([Arc::new(publisher)], note, |publisher| publisher.publish(note.clone()).await?).drive(job).await
}

/// Fills the queue, and times only its draining.
pub async fn consume(job: &Job, count: usize) -> Result<()> {
    let (broker, queue, publisher) = open(job).await?;
    let expected = note();
    answer_rounds(async |_| {
        let publish = |_| publisher.publish(note()).into_future();
        stream::iter(0..count).map(Ok).try_for_each_concurrent(256, publish).await?;
        let (sender, mut handled) = mpsc::channel(count);
        let handler = move |event: Event<Note>| std::future::ready(sender.try_send(event.body));
        let start = Instant::now();
        let subscription = broker.subscribe(&queue, handler).await?;
        for _ in 0..count {
            check(&handled.recv().await.context("the subscription has ended")?, &expected)?;
        }
        let seconds = start.elapsed().as_secs_f64();
        subscription.shutdown().await;
        Ok(Figures::from([(Metric::PerSecond, count as f64 / seconds)]))
    })
    .await
}
