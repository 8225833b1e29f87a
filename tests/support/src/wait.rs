//! Waiting on conditions rather than on time.

use std::time::Duration;

/// Far longer than any healthy wait, so that a busy machine fails no test.
const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits `future`, and panics with `what` if it hangs.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("timed out waiting for: {what}"))
}

/// Polls `condition` until it holds, and panics with `what` if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await
}
