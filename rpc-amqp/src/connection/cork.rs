//! Lets a run of messages share a write.
//!
//! lapin wakes its I/O thread for each message. That thread often takes the publisher's core, writes the one message, and
//! sleeps again. While it waits for a cork instead, the messages gather and wake nobody.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::io::AsyncWrite;
use tokio_util::io::InspectWriter;

/// The longest pause after one write. The thread has the whole connection to serve, and a publisher may lose its core.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
pub(crate) struct Cork(Arc<State>);

/// A plain lock would not do: waiting for one yields the core, and the thread then gets it back late.
#[derive(Default)]
struct State {
    is_held: Mutex<bool>,
    pulled: Condvar,
}

impl Cork {
    /// Runs `publish`, during which lapin's thread pauses after a write. If runs overlap, the first to end frees it.
    pub fn during<T>(&self, publish: impl FnOnce() -> T) -> T {
        *self.0.is_held.lock() = true;
        let published = publish();
        *self.0.is_held.lock() = false;
        self.0.pulled.notify_one();
        published
    }

    /// The socket to give to lapin. A write to it may block, so no task may use it.
    pub(super) fn fit<S: AsyncWrite>(&self, socket: S) -> InspectWriter<S, impl FnMut(&[u8]) + use<S>> {
        let state = self.0.clone();
        InspectWriter::new(socket, move |_| {
            let mut is_held = state.is_held.lock();
            if *is_held {
                state.pulled.wait_for(&mut is_held, LONGEST_WAIT);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use futures_util::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[test]
    fn a_run_that_does_not_end_only_slows_the_writes() {
        let (cork, start) = (Cork::default(), Instant::now());
        let mut socket = cork.fit(Vec::new());
        cork.during(|| {
            for bytes in [b"one", b"two"] {
                socket.write_all(bytes).now_or_never().unwrap().unwrap();
            }
        });
        assert!(start.elapsed() >= 2 * LONGEST_WAIT);
        assert_eq!(socket.into_inner(), b"onetwo");
    }
}
