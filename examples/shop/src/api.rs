//! The contracts. With a team for each service, this is the crate that they share.

use std::collections::BTreeMap;

use rpc_core::{Result, Streaming, rpc_service};
use serde::{Deserialize, Serialize};

/// The key of the metadata that holds a customer's session.
pub const SESSION: &str = "session";

/// Takes orders from the customer whose [`SESSION`] comes with the call.
#[rpc_service(name = "shop.Orders", version = "1.0")]
pub trait Orders {
    /// Reserves the goods and takes the money, or does neither.
    async fn place(&self, basket: Basket) -> Result<Order, OrderError>;

    /// The customer's orders, oldest first.
    #[rpc(idempotent)]
    async fn history(&self) -> Result<Streaming<Order>>;

    /// What the customer has paid, in cents.
    #[rpc(idempotent)]
    async fn paid(&self) -> Result<u64>;
}

/// Moves money.
#[rpc_service(name = "shop.Payments", version = "1.0")]
pub trait Payments {
    /// Charges a card. It is not `idempotent`, so it is never repeated once it may have run.
    async fn charge(&self, order: &Order, card: &str) -> Result<(), PaymentError>;

    /// Returns the money for an order, and refuses its charge if that is still on its way.
    #[rpc(idempotent)]
    async fn refund(&self, order: &str) -> Result<()>;

    /// What a customer has paid, in cents.
    #[rpc(idempotent)]
    async fn paid(&self, customer: &str) -> Result<u64>;
}

/// Keeps count of the goods.
#[rpc_service(name = "shop.Stock", version = "1.0")]
pub trait Stock {
    /// Sets goods aside, once for each order, and gives their price in cents.
    #[rpc(idempotent)]
    async fn reserve(&self, order: &str, item: &str, quantity: u32) -> Result<u64, StockError>;

    /// Puts an order's goods back, and refuses its reservation if that is still on its way.
    #[rpc(idempotent)]
    async fn release(&self, order: &str) -> Result<()>;

    /// How many of each item are left.
    #[rpc(idempotent)]
    async fn levels(&self) -> Result<BTreeMap<String, u32>>;
}

/// What a customer asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Basket {
    /// The item's name.
    pub item: String,
    /// How many.
    pub quantity: std::num::NonZeroU32,
    /// The card to charge.
    pub card: String,
}

/// An order. It is also the event that announces one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// Names it in every service.
    pub id: String,
    /// Who placed it.
    pub customer: String,
    /// The item's name.
    pub item: String,
    /// How many.
    pub quantity: u32,
    /// The whole price.
    pub cents: u64,
}

/// Why an order was not placed. With any but `Rpc`, nothing is reserved or paid.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum OrderError {
    /// The shop has no such item.
    #[error("there is no such item")]
    UnknownItem,
    /// There are too few.
    #[error("only {left} left")]
    OutOfStock {
        /// How many there are.
        left: u32,
    },
    /// The bank said no.
    #[error("the card was declined")]
    Declined,
    /// A service failed, and whatever it may have done has been undone.
    #[error("the order could not be completed, and nothing was charged")]
    CalledOff,
    /// The call to the orders service itself failed.
    #[error(transparent)]
    Rpc(#[from] rpc_core::Error),
}

/// Why a card was not charged, or may not have been.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum PaymentError {
    /// The bank said no.
    #[error("the card was declined")]
    Declined,
    /// The order's refund came first.
    #[error("the order has been refunded")]
    Refunded,
    /// The call failed.
    #[error(transparent)]
    Rpc(#[from] rpc_core::Error),
}

/// Why goods were not reserved, or may not have been.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum StockError {
    /// The shop has no such item.
    #[error("there is no such item")]
    UnknownItem,
    /// There are too few.
    #[error("only {left} left")]
    OutOfStock {
        /// How many there are.
        left: u32,
    },
    /// The order's release came first.
    #[error("the order has been released")]
    Released,
    /// The call failed.
    #[error(transparent)]
    Rpc(#[from] rpc_core::Error),
}
