//! The service that the call tests use, and a rig that serves it over either transport.

use std::sync::Arc;

use rpc_amqp::{Broker, DeadLetters};
use rpc_core::{
    Backoff, CallOptions, Client, ClientBuilder, Context, Error, Provider, ProviderBuilder, Registry, Result,
    ResultExt, Streaming, async_trait, rpc_service,
};
use serde::{Deserialize, Serialize};
use test_support::rabbitmq::{self, Rabbit, Shared};
use tokio::task::JoinHandle;

use crate::support::{Probe, connect, ms};

#[rpc_service(version = "1.0")]
pub trait Desk {
    async fn echo(&self, text: String) -> Result<String>;
    async fn blank(&self, size: usize) -> Result<String>;
    async fn withdraw(&self, amount: u32) -> Result<u32, Refusal>;
    /// The tenant, and the milliseconds left.
    async fn context(&self) -> Result<(Option<String>, Option<u64>)>;
    async fn count(&self) -> Result<Streaming<u32>>;

    /// These four all do what [`Clerk::act`] says.
    async fn act(&self, order: String) -> Result<()>;
    #[rpc(idempotent)]
    async fn act_safely(&self, order: String) -> Result<()>;
    #[rpc(oneway)]
    async fn post(&self, order: String) -> Result<()>;
    #[rpc(oneway, idempotent)]
    async fn post_safely(&self, order: String) -> Result<()>;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    Short { by: u32 },
    Rpc(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Rpc(error)
    }
}

#[derive(Clone, Default)]
pub struct Clerk(pub Probe<String>);

#[async_trait]
impl Desk for Clerk {
    async fn echo(&self, text: String) -> Result<String> {
        Ok(text)
    }

    async fn blank(&self, size: usize) -> Result<String> {
        self.0.note("blank".into());
        Ok(" ".repeat(size))
    }

    async fn withdraw(&self, amount: u32) -> Result<u32, Refusal> {
        10u32.checked_sub(amount).ok_or_else(|| Refusal::Short { by: amount - 10 })
    }

    async fn context(&self) -> Result<(Option<String>, Option<u64>)> {
        let context = Context::current();
        context.set_reply_metadata("clerk", "ada");
        Ok((
            context.metadata().get("tenant").map(Into::into),
            context.remaining().map(|left| left.as_millis() as u64),
        ))
    }

    async fn count(&self) -> Result<Streaming<u32>> {
        Ok(Streaming::new(futures_util::stream::iter([Ok(1)])))
    }

    /// Notes the order, and then holds, fails or succeeds as it says.
    async fn act(&self, order: String) -> Result<()> {
        if order.starts_with("hold") {
            self.0.hold(order).await;
            return Ok(());
        }
        let is_first = !self.0.seen().contains(&order);
        self.0.note(order.clone());
        match order.as_str() {
            "fail" => Err(Error::application("out of stock")),
            "fail once" if is_first => Err(Error::application("out of stock")),
            "refuse" => Err(Error::unavailable("not now")),
            "refuse once" if is_first => Err(Error::unavailable("not now")),
            "leak" => Err("the password is s3cret").internal(),
            "panic" => panic!("as ordered"),
            _ => Ok(()),
        }
    }

    async fn act_safely(&self, order: String) -> Result<()> {
        self.act(order).await
    }

    async fn post(&self, order: String) -> Result<()> {
        self.act(order).await
    }

    async fn post_safely(&self, order: String) -> Result<()> {
        self.act(order).await
    }
}

pub struct Rig<R = Shared> {
    pub rabbit: R,
    pub broker: Broker,
    /// Set if calls go over HTTP.
    registry: Option<Arc<dyn Registry>>,
    pub probe: Probe<String>,
}

impl Rig {
    pub async fn amqp() -> Self {
        Self::on(rabbitmq::shared().await).await
    }

    pub async fn http() -> Self {
        let rig = Self::amqp().await;
        let url = format!("memory://?namespace={}", rig.rabbit.namespace());
        Self { registry: Some(rpc_registry::connect(&url).await.unwrap()), ..rig }
    }
}

impl<R: std::ops::Deref<Target = Rabbit>> Rig<R> {
    pub async fn on(rabbit: R) -> Self {
        Self { broker: connect(&rabbit.url()).await, rabbit, registry: None, probe: Probe::default() }
    }

    pub fn provider(&self) -> ProviderBuilder {
        match &self.registry {
            Some(registry) => Provider::builder().registry(registry.clone()),
            None => Provider::builder().transport(self.broker.clone()),
        }
    }

    pub fn server(&self) -> DeskServer {
        DeskServer::new(Clerk(self.probe.clone()))
    }

    pub async fn serve(&self) -> Provider {
        self.provider().service(self.server()).start().await.unwrap()
    }

    pub fn client(&self) -> ClientBuilder {
        match &self.registry {
            Some(registry) => patient().registry(registry.clone()).provider_wait(ms(200)),
            None => patient().transport(self.broker.clone()),
        }
    }

    pub fn desk(&self) -> DeskClient {
        self.client().build().unwrap().proxy()
    }

    pub fn queue(&self) -> String {
        format!("rpc.{}.Desk.1.0", self.rabbit.namespace())
    }

    pub fn dead(&self) -> DeadLetters {
        self.broker.service_dead_letters("Desk", "1.0").unwrap()
    }
}

/// A client whose deadline a busy machine does not reach.
pub fn patient() -> ClientBuilder {
    Client::builder().options(CallOptions::new().backoff(Backoff::fixed(ms(10)))).timeout(ms(60_000))
}

/// Starts `act` or `act_safely` on a task.
pub fn begin(desk: &DeskClient, order: &str, safely: bool) -> JoinHandle<Result<()>> {
    let (desk, order) = (desk.clone(), order.to_owned());
    tokio::spawn(async move { if safely { desk.act_safely(order).await } else { desk.act(order).await } })
}
