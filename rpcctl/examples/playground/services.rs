//! Two small services with a bit of everything: docs, types, errors, streams and one-way calls.

use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use rpc_core::{Context, Error, Result, Streaming, async_trait, rpc_service};
use serde::{Deserialize, Serialize};

/// Greets people.
#[rpc_service(version = "1.0")]
pub trait HelloService {
    /// Gives a greeting for `name`.
    #[rpc(idempotent)]
    async fn say_hello(&self, name: String) -> Result<String>;

    /// Counts from 1 to `to`, with a pause after each number.
    async fn count(&self, to: u64, #[serde(default)] pause_ms: u64) -> Result<Streaming<u64>>;
}

/// Takes orders.
#[rpc_service(version = "2.1")]
pub trait Shop {
    /// Charges for an order and gives its receipt.
    /// More than 10 of an item is more than the shop has.
    #[rpc(timeout = "30s")]
    async fn place(&self, order: Order) -> Result<Receipt, ShopError>;

    /// Says how many of an item are in stock, after `delay_ms`.
    #[rpc(idempotent, cancellable)]
    async fn stock(&self, item: String, #[serde(default)] delay_ms: u64) -> Result<u32>;

    /// Mails a receipt again. It fails for an address with no `@`.
    #[rpc(oneway)]
    async fn remind(&self, address: String) -> Result<()>;
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub id: u128,
    pub item: String,
    pub quantity: u32,
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub order: u128,
    pub cents: u64,
    /// From the call's metadata.
    pub tenant: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum ShopError {
    OutOfStock { left: u32 },
    Rpc(Error),
}

impl From<Error> for ShopError {
    fn from(error: Error) -> Self {
        Self::Rpc(error)
    }
}

pub struct Playground;

const STOCK: u32 = 10;

#[async_trait]
impl HelloService for Playground {
    async fn say_hello(&self, name: String) -> Result<String> {
        Ok(format!("Hello, {name}"))
    }

    async fn count(&self, to: u64, pause_ms: u64) -> Result<Streaming<u64>> {
        let numbers = stream::iter(1..=to).then(move |number| async move {
            if number > 1 && pause_ms > 0 {
                tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            }
            Ok(number)
        });
        Ok(Streaming::new(numbers))
    }
}

#[async_trait]
impl Shop for Playground {
    async fn place(&self, order: Order) -> Result<Receipt, ShopError> {
        if order.quantity > STOCK {
            return Err(ShopError::OutOfStock { left: STOCK });
        }
        let tenant = Context::current().metadata().get("tenant").map(Into::into);
        Ok(Receipt { order: order.id, cents: u64::from(order.quantity) * 250, tenant })
    }

    async fn stock(&self, _item: String, delay_ms: u64) -> Result<u32> {
        tokio::time::sleep(Duration::from_millis(delay_ms)).await;
        Ok(STOCK)
    }

    async fn remind(&self, address: String) -> Result<()> {
        if address.contains('@') {
            Ok(())
        } else {
            Err(Error::application(format!("no mailbox for {address}")))
        }
    }
}
