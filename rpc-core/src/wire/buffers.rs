//! Reuses the buffers that large messages are read into.
//!
//! An allocator gives large freed blocks back to the kernel, and faulting them in again costs twice as much as the
//! read that fills them. So the process keeps a few while large messages keep coming.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

const MOST_BUFFERS: usize = 128;
const MOST_BYTES: usize = 64 * 1024 * 1024;
/// Spare buffers go once no large message has come for this long.
const KEPT_FOR: Duration = Duration::from_secs(1);

static SPARE: Mutex<Spare> = Mutex::new(Spare { buffers: VecDeque::new(), bytes: 0, users: 0, wanted: None });

struct Spare {
    /// The most recently used is last.
    buffers: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Only they trim, so with none nothing is kept.
    users: usize,
    wanted: Option<Instant>,
}

/// One connection's use of the spare buffers.
pub struct Buffers(());

/// Goes back among the spares when the last `Bytes` that shares it is dropped.
struct Lent(Vec<u8>);

impl Buffers {
    pub fn new() -> Self {
        SPARE.lock().users += 1;
        Self(())
    }

    /// An empty buffer for `len` bytes. A user may keep it, so it is never much larger than that.
    pub fn take(&self, len: usize) -> Vec<u8> {
        let mut spare = SPARE.lock();
        spare.wanted = Some(Instant::now());
        let fits =
            spare.buffers.iter().rposition(|buffer| (len..=len + len / 4).contains(&buffer.capacity()));
        let buffer = fits.and_then(|index| spare.buffers.remove(index));
        spare.bytes -= buffer.as_ref().map_or(0, Vec::capacity);
        drop(spare);
        // Pages that are reserved and never written cost nothing, so a false length gains a peer nothing.
        buffer.unwrap_or_else(|| Vec::with_capacity(len + len / 16))
    }

    pub fn lend(&self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Lent(buffer))
    }

    pub fn trim(&self) {
        let mut spare = SPARE.lock();
        if spare.users == 0 || spare.wanted.is_some_and(|wanted| wanted.elapsed() > KEPT_FOR) {
            (spare.bytes, spare.wanted) = (0, None);
            let buffers = std::mem::take(&mut spare.buffers);
            drop((spare, buffers));
        }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        SPARE.lock().users -= 1;
        self.trim();
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spare = SPARE.lock();
        if spare.wanted.is_some() && spare.users > 0 {
            self.0.clear();
            spare.bytes += self.0.capacity();
            spare.buffers.push_back(std::mem::take(&mut self.0));
            while spare.bytes > MOST_BYTES || spare.buffers.len() > MOST_BUFFERS {
                spare.bytes -= spare.buffers.pop_front().map_or(0, |oldest| oldest.capacity());
            }
        }
    }
}
