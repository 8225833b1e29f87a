//! A one-way call, made before any provider has started. The broker keeps it until one does.
//!
//! ```sh
//! cargo run -p rpc-amqp --example oneway -- amqp://127.0.0.1
//! ```

use rpc_amqp::Broker;
use rpc_core::{Client, Provider, Result, ResultExt, async_trait, rpc_service};
use tokio::sync::mpsc;

#[rpc_service(version = "1.0")]
trait Mailer {
    #[rpc(oneway)]
    async fn welcome(&self, name: String) -> Result<()>;
}

struct Outbox(mpsc::Sender<String>);

#[async_trait]
impl Mailer for Outbox {
    async fn welcome(&self, name: String) -> Result<()> {
        self.0.send(format!("Welcome, {name}")).await.internal()
    }
}

pub(crate) async fn run(url: &str) -> Result<String> {
    let broker = Broker::connect(url).await?;
    let mailer: MailerClient = Client::builder().transport(broker.clone()).build()?.proxy();
    mailer.welcome("Ada".into()).await?;

    let (outbox, mut sent) = mpsc::channel(16);
    let provider =
        Provider::builder().transport(broker).service(MailerServer::new(Outbox(outbox))).start().await?;
    let mail = sent.recv().await.unwrap_or_default();
    provider.shutdown().await?;
    Ok(mail)
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", run(&std::env::args().nth(1).unwrap_or("amqp://127.0.0.1".into())).await?);
    Ok(())
}
