//! One event, and two groups that each get it: one as it comes, and one when it asks.
//!
//! ```sh
//! cargo run -p rpc-amqp --example events -- amqp://127.0.0.1
//! ```

use rpc_amqp::{Broker, Event, Exchange};
use rpc_core::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

#[derive(Serialize, Deserialize)]
struct OrderPlaced {
    order: u64,
}

pub(crate) async fn run(url: &str) -> Result<String> {
    let broker = Broker::connect(url).await?;
    let orders = Exchange::fanout("orders");
    let (log, mut lines) = mpsc::channel(16);

    let billing_log = log.clone();
    let bill = move |event: Event<OrderPlaced>| {
        let log = billing_log.clone();
        async move { log.send(format!("billed order {}", event.order)).await }
    };
    let billing = broker.subscribe(&orders.group("billing"), bill).await?;
    let shipping = broker.puller(&orders.group("shipping")).await?;

    broker.publisher(&orders).await?.publish(OrderPlaced { order: 7 }).await?;

    let billed = lines.recv().await.unwrap_or_default();
    shipping.pull(|event: Event<OrderPlaced>| log.send(format!("shipped order {}", event.order))).await?;
    billing.shutdown().await;
    Ok(format!("{billed}, {}", lines.try_recv().unwrap_or_default()))
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", run(&std::env::args().nth(1).unwrap_or("amqp://127.0.0.1".into())).await?);
    Ok(())
}
