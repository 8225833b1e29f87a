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

/// Replaces the clock with one that moves a millisecond whenever the test's thread has nothing to do.
///
/// So long waits are quick, and a busy machine changes no measured time. A clock that was only paused would leap to
/// the next timeout while bytes were still in a socket. Every peer must run on the test's own thread.
pub fn simulate_time() {
    tokio::time::pause();
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
}
