//! This framework as a contestant program.

mod balancing;
mod calls;
mod changed;
mod discovery;
mod events;
mod grpc;
mod service;

use harness::Side::{Consumer, Provider};
use harness::Work;

fn main() -> anyhow::Result<()> {
    harness::run(async |side, job| match (side, job.work) {
        (Provider, Work::SlowNode(millis)) => balancing::serve_three(millis).await,
        (Provider, _) if job.contestant.ends_with("-grpc") => grpc::serve().await,
        (Provider, _) => calls::serve(job).await,
        (Consumer, Work::SlowNode(_)) => balancing::hedge(job).await,
        (Consumer, Work::Pick(providers)) => balancing::pick(job, providers).await,
        (Consumer, Work::Rules(count)) => balancing::rules(job, count).await,
        (Consumer, Work::Register) => discovery::register(job).await,
        (Consumer, Work::Change(providers)) => discovery::change(job, providers).await,
        (Consumer, Work::Publish) => events::publish(job).await,
        (Consumer, Work::Consume(count)) => events::consume(job, count).await,
        (Consumer, _) => calls::drive(job).await,
    })
}
