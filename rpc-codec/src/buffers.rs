//! Reuses the buffers of large messages.
//!
//! An allocator gives large freed blocks back to the kernel, and faulting them in again costs more than the read that
//! fills them: calls of 1 MiB are a third slower without this. So the process keeps some while large messages keep
//! coming, and frees them all once none has come for a second.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator keeps smaller blocks well enough.
const SMALLEST: usize = 16 * 1024;
const MOST_BUFFERS: usize = 128;
const MOST_BYTES: usize = 64 * 1024 * 1024;
const KEPT_FOR: Duration = Duration::from_secs(1);

static POOL: Mutex<Pool> =
    Mutex::new(Pool { spare: VecDeque::new(), bytes: 0, is_open: false, was_used: false });

struct Pool {
    /// The most recently used is last.
    spare: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Whether a thread is waiting to free the spare buffers. Without one, none is kept.
    is_open: bool,
    /// Whether a buffer has been asked for since that thread last looked.
    was_used: bool,
}

/// A buffer for one message. If it is large, its memory is kept for the next large message.
///
/// ```
/// let mut buffer = rpc_codec::Buffer::with_capacity(1 << 20);
/// buffer.resize(1 << 20, b'x');
/// assert_eq!(buffer.freeze().len(), 1 << 20);
/// ```
#[derive(Debug, Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    is_pooled: bool,
}

impl Buffer {
    /// An empty buffer with room for `len` bytes, and not much more.
    pub fn with_capacity(len: usize) -> Self {
        if len < SMALLEST {
            return Vec::with_capacity(len).into();
        }
        let spare = POOL.lock().take(len);
        // Pages that are reserved and never written cost nothing, so a false length gains a peer nothing.
        Self { bytes: spare.unwrap_or_else(|| Vec::with_capacity(len + len / 16)), is_pooled: true }
    }

    #[inline]
    pub(crate) fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    /// Its memory leaves the pool for good.
    #[inline]
    pub(crate) fn into_vec(mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    /// Its content. Whoever gets it may keep it, so a buffer that is mostly empty is copied from and not shared.
    pub fn freeze(self) -> Bytes {
        if !self.is_pooled {
            self.into_vec().into()
        } else if self.len() < self.capacity() / 2 {
            Bytes::copy_from_slice(&self)
        } else {
            Bytes::from_owner(self)
        }
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, is_pooled: false }
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.is_pooled {
            Pool::give_back(std::mem::take(&mut self.bytes));
        }
    }
}

impl Pool {
    fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        self.was_used = true;
        if !self.is_open {
            // A plain thread, since the runtime that asks may stop first.
            self.is_open =
                std::thread::Builder::new().name("rpc-buffers".into()).spawn(free_when_unused).is_ok();
        }
        let fits =
            self.spare.iter().rposition(|buffer| (len..=len + len / 4).contains(&buffer.capacity()))?;
        self.spare.remove(fits).inspect(|buffer| self.bytes -= buffer.capacity())
    }

    fn give_back(mut buffer: Vec<u8>) {
        let mut pool = POOL.lock();
        if !pool.is_open || buffer.capacity() < SMALLEST {
            return;
        }
        buffer.clear();
        pool.bytes += buffer.capacity();
        pool.spare.push_back(buffer);
        while pool.bytes > MOST_BYTES || pool.spare.len() > MOST_BUFFERS {
            pool.bytes -= pool.spare.pop_front().map_or(0, |oldest| oldest.capacity());
        }
    }
}

fn free_when_unused() {
    let mut pool = POOL.lock();
    while std::mem::take(&mut pool.was_used) {
        drop(pool);
        std::thread::sleep(KEPT_FOR);
        pool = POOL.lock();
    }
    pool.is_open = false;
    pool.bytes = 0;
    let spare = std::mem::take(&mut pool.spare);
    drop(pool);
    drop(spare);
}
