//! Ids that are recorded in the handler's own transaction.

use std::time::Duration;

use rpc_core::Outcome;
use rpc_core::once::{Handled, Store, handle_message};

use crate::verdict::Verdict;

/// How long an event is held when the store cannot be reached, before it goes to the back of its queue.
const OUTAGE_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn once(
    store: &dyn Store,
    queue: &str,
    id: Option<&str>,
    attempt: impl Future<Output = Verdict>,
) -> Verdict {
    let handler = async {
        match attempt.await {
            Verdict::Done => Ok(()),
            failed => Err(failed),
        }
    };
    match handle_message(store, queue, id, handler).await {
        Ok(Handled::Now) => Verdict::Done,
        Ok(Handled::Before) => Verdict::Duplicate,
        Ok(Handled::Failed(verdict)) => verdict,
        Ok(Handled::Conflict) => Verdict::Conflict(
            "its transaction lost to another, in a deadlock or a serialization failure".into(),
        ),
        // An outage is not the event's fault, so it costs no attempt.
        Err(error) if error.outcome() == Outcome::NotRun => {
            tokio::time::sleep(OUTAGE_WAIT).await;
            Verdict::Deferred
        }
        Err(error) => Verdict::Failed(error.to_string()),
    }
}
