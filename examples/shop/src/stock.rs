//! The stock service.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use rpc_core::{Result, async_trait};

use crate::api::{Stock, StockError};

/// Name, price in cents, and how many there are at first.
const GOODS: [(&str, u64, u32); 2] = [("kettle", 2500, 3), ("tea", 450, 100)];

/// Keeps the stock in memory.
#[derive(Default)]
pub struct Warehouse(Mutex<State>);

#[derive(Default)]
struct State {
    /// By item.
    taken: HashMap<&'static str, u32>,
    /// By order.
    reservations: HashMap<String, Reservation>,
}

enum Reservation {
    Held { item: &'static str, quantity: u32, cents: u64 },
    Released,
}

#[async_trait]
impl Stock for Warehouse {
    async fn reserve(&self, order: &str, item: &str, quantity: u32) -> Result<u64, StockError> {
        let mut state = self.0.lock();
        match state.reservations.get(order) {
            // A repeat gets the first answer, which is what makes the method idempotent.
            Some(Reservation::Held { cents, .. }) => return Ok(*cents),
            Some(Reservation::Released) => return Err(StockError::Released),
            None => {}
        }
        let (item, price, all) =
            GOODS.into_iter().find(|good| good.0 == item).ok_or(StockError::UnknownItem)?;
        let taken = state.taken.entry(item).or_default();
        if quantity > all - *taken {
            return Err(StockError::OutOfStock { left: all - *taken });
        }
        *taken += quantity;
        let cents = price * u64::from(quantity);
        state.reservations.insert(order.to_owned(), Reservation::Held { item, quantity, cents });
        Ok(cents)
    }

    async fn release(&self, order: &str) -> Result<()> {
        let mut state = self.0.lock();
        let before = state.reservations.insert(order.to_owned(), Reservation::Released);
        if let Some(Reservation::Held { item, quantity, .. }) = before {
            *state.taken.entry(item).or_default() -= quantity;
        }
        Ok(())
    }

    async fn levels(&self) -> Result<BTreeMap<String, u32>> {
        let taken = &self.0.lock().taken;
        Ok(GOODS.map(|(item, _, all)| (item.to_owned(), all - taken.get(item).unwrap_or(&0))).into())
    }
}
