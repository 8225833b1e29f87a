//! The service of `http.rs` over RabbitMQ: `.transport(broker)` takes the place of `.registry(registry)`.
//!
//! ```sh
//! cargo run -p rpc-amqp --example calls -- amqp://127.0.0.1
//! ```

use rpc_amqp::Broker;
use rpc_core::{Client, Provider, Result, async_trait, rpc_service};

#[rpc_service(version = "1.0")]
trait Greeter {
    async fn greet(&self, name: String) -> Result<String>;
}

struct Polite;

#[async_trait]
impl Greeter for Polite {
    async fn greet(&self, name: String) -> Result<String> {
        Ok(format!("Hello, {name}"))
    }
}

pub(crate) async fn run(url: &str) -> Result<String> {
    let broker = Broker::connect(url).await?;
    let provider =
        Provider::builder().transport(broker.clone()).service(GreeterServer::new(Polite)).start().await?;
    let greeter: GreeterClient = Client::builder().transport(broker).build()?.proxy();
    let greeting = greeter.greet("Ada".into()).await?;
    provider.shutdown().await?;
    Ok(greeting)
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", run(&std::env::args().nth(1).unwrap_or("amqp://127.0.0.1".into())).await?);
    Ok(())
}
