//! The payments service.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use rpc_core::{Context, Result, async_trait};

use crate::api::{Order, PaymentError, Payments};

/// Keeps the payments in memory, by order.
#[derive(Default)]
pub struct Ledger(Mutex<HashMap<String, Payment>>);

enum Payment {
    Charged { customer: String, cents: u64 },
    Refunded,
}

#[async_trait]
impl Payments for Ledger {
    async fn charge(&self, order: &Order, card: &str) -> Result<(), PaymentError> {
        authorize(card).await?;
        // The caller may have given up meanwhile and asked for a refund. Looking for that and taking the money must be
        // one step: in a database, an insert with the order as its primary key.
        let charged = Payment::Charged { customer: order.customer.clone(), cents: order.cents };
        match self.0.lock().entry(order.id.clone()).or_insert(charged) {
            Payment::Charged { .. } => Ok(()),
            Payment::Refunded => Err(PaymentError::Refunded),
        }
    }

    async fn refund(&self, order: &str) -> Result<()> {
        // Written down even if there is no charge yet, because a refund can overtake its charge.
        self.0.lock().insert(order.to_owned(), Payment::Refunded);
        Ok(())
    }

    async fn paid(&self, name: &str) -> Result<u64> {
        let cents = |payment: &Payment| match payment {
            Payment::Charged { customer, cents } if customer == name => *cents,
            _ => 0,
        };
        Ok(self.0.lock().values().map(cents).sum())
    }
}

/// Stands in for a bank. It takes the card `good`, and takes the card `slow` only after the caller has given up.
async fn authorize(card: &str) -> Result<(), PaymentError> {
    match card {
        "good" => Ok(()),
        "slow" => {
            let late = Context::current().remaining().unwrap_or_default() + Duration::from_millis(500);
            tokio::time::sleep(late).await;
            Ok(())
        }
        _ => Err(PaymentError::Declined),
    }
}
