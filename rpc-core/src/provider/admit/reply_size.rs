//! How large a method's next reply is expected to be.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::wire::frame::BULK;

/// The size of recent replies. It rises at once, and falls by a quarter with each smaller reply.
#[derive(Default)]
pub struct ReplySize(AtomicUsize);

impl ReplySize {
    /// 0 if replies are too small to matter.
    #[inline]
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn record(&self, bytes: usize) {
        let before = self.get();
        let size = Some(bytes.max(before - before / 4)).filter(|size| *size >= BULK).unwrap_or(0);
        if size != before {
            self.0.store(size, Relaxed);
        }
    }
}
