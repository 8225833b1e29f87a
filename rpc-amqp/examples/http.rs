//! A call over HTTP, for comparison: it needs no broker, and it is the fastest.
//!
//! ```sh
//! cargo run -p rpc-amqp --example http
//! ```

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

pub(crate) async fn run() -> Result<String> {
    let registry = rpc_registry::connect("memory://").await?;
    let provider =
        Provider::builder().registry(registry.clone()).service(GreeterServer::new(Polite)).start().await?;
    let greeter: GreeterClient = Client::builder().registry(registry).build()?.proxy();
    let greeting = greeter.greet("Ada".into()).await?;
    provider.shutdown().await?;
    Ok(greeting)
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", run().await?);
    Ok(())
}
