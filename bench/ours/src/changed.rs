//! `Echo` as a later build of the shared crate has it: the fields have moved, and one is new.

use harness::payload;
use rpc_core::{Result, rpc_service};
use serde::{Deserialize, Serialize};

#[rpc_service(version = "1.0")]
pub trait Echo {
    async fn order(&self, value: Order) -> Result<Order>;
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    customer: String,
    id: u64,
    coupon: Option<String>,
    lines: Vec<Line>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Line {
    sku: String,
    product: u64,
    price: f64,
    quantity: u32,
    gift: bool,
}

pub fn order(lines: usize) -> Order {
    let payload::Order { id, customer, lines } = payload::order(lines);
    let line =
        |payload::Line { product, sku, quantity, price, gift }| Line { sku, product, price, quantity, gift };
    Order { customer, id, coupon: None, lines: lines.into_iter().map(line).collect() }
}
