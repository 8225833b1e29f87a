//! Encoded bytes, and the buffer that they are written into.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, io};

use bytes::Bytes;

use super::buffers::Buffer;
use super::error::{CodecError, Result};
use super::value::Blob;
use super::{Codec, LARGE, Limits};

/// Less than this is not worth giving back: the next payload would have to fault it in again.
const MOST_UNUSED: usize = 1024 * 1024;

thread_local! {
    /// Most payloads are copied to a connection as soon as they are written, so one buffer can serve them all.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Encoded bytes, tagged with their codec.
#[derive(Clone)]
pub struct Payload {
    codec: Codec,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Written(Vec<u8>),
    Shared(Bytes),
    /// Encoded parts, between buffers that are shared with the values they came from.
    Chunks(Vec<Bytes>),
}

impl Payload {
    /// Bytes that are already encoded.
    pub fn from_bytes(codec: Codec, bytes: Bytes) -> Self {
        Self { codec, body: Body::Shared(bytes) }
    }

    /// The codec that the bytes are in.
    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// How many bytes there are.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.body {
            Body::Written(bytes) => bytes.len(),
            Body::Shared(bytes) => bytes.len(),
            Body::Chunks(chunks) => chunks.iter().map(Bytes::len).sum(),
        }
    }

    /// Whether there are no bytes, as for `()` in the compact codec.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies the bytes to the end of `buffer`.
    #[inline]
    pub fn append_to(&self, buffer: &mut Vec<u8>) {
        match &self.body {
            Body::Written(bytes) => buffer.extend_from_slice(bytes),
            Body::Shared(bytes) => buffer.extend_from_slice(bytes),
            Body::Chunks(chunks) => {
                for chunk in chunks {
                    buffer.extend_from_slice(chunk);
                }
            }
        }
    }

    /// Copies the bytes to the end of `buffer`, and leaves its own buffer to this thread's next payload.
    #[inline]
    pub fn move_to(self, buffer: &mut Vec<u8>) {
        self.append_to(buffer);
        if let Body::Written(spare) = self.body
            && spare.capacity() <= 2 * LARGE
        {
            let _ = SPARE.try_with(|slot| slot.set(spare));
        }
    }

    /// The bytes in order, without copying a shared buffer. No chunk is empty.
    pub fn into_chunks(self) -> impl Iterator<Item = Bytes> + Send + use<> {
        let (whole, chunks) = match self.body {
            Body::Chunks(chunks) => (None, chunks),
            _ => (Some(self.into_bytes()), Vec::new()),
        };
        whole.into_iter().chain(chunks).filter(|chunk| !chunk.is_empty())
    }

    /// The same payload, in a form whose clones share its bytes.
    #[inline]
    #[must_use]
    pub fn into_shared(self) -> Self {
        match self.body {
            Body::Written(bytes) => Self::from_bytes(self.codec, bytes.into()),
            _ => self,
        }
    }

    /// The bytes in one buffer.
    pub fn into_bytes(self) -> Bytes {
        match self.body {
            Body::Written(bytes) => bytes.into(),
            Body::Shared(bytes) => bytes,
            Body::Chunks(chunks) => chunks.concat().into(),
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({:?}, {} bytes)", self.codec, self.len())
    }
}

/// The capacity that the last payload of one type needed, so that the next is allocated once and doesn't regrow.
#[derive(Debug, Default)]
pub(crate) struct SizeHint(AtomicUsize);

impl SizeHint {
    /// From this size a payload is written into a reused [`Buffer`].
    pub(crate) const REUSED: usize = 128 * 1024;
    /// Past this, growing the buffer costs little beside filling it.
    const MAX: usize = 32 * 1024 * 1024;

    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// A reused buffer, if the last payload was large.
    #[inline]
    pub(crate) fn large_buffer(&self) -> Option<Buffer> {
        Some(self.get()).filter(|hint| *hint >= Self::REUSED).map(Buffer::with_capacity)
    }

    /// Every thread reads the hint, so it is written only when it is too small or far too large, or for a
    /// payload beside which that costs nothing.
    #[inline]
    pub(crate) fn learn(&self, len: usize) {
        let (len, hint) = (len.min(Self::MAX), self.get());
        // The extra 16 bytes are for writers that put down a whole word and then cut it to length.
        if len >= Self::REUSED {
            self.0.store(len + 16, Ordering::Relaxed);
        } else if len > hint || hint > Self::REUSED.min(4 * len + 256) {
            self.0.store(len + len / 4 + 16, Ordering::Relaxed);
        }
    }
}

/// A payload being written.
pub(crate) struct Output {
    pub head: Buffer,
    /// Each shared buffer, with the offset in `head` at which it belongs.
    segments: Vec<(usize, Bytes)>,
    /// How long `head` may get.
    room: usize,
    max_bytes: usize,
    /// How many bytes `segments` hold.
    shared: usize,
    /// How much of `head` belongs to whole items, in a batch.
    kept: usize,
}

impl Output {
    #[inline]
    pub(crate) fn new(capacity: usize, Limits { max_bytes, .. }: Limits) -> Self {
        Self {
            head: empty_buffer(capacity).into(),
            segments: Vec::new(),
            room: max_bytes,
            max_bytes,
            shared: 0,
            kept: 0,
        }
    }

    /// With the room that the last such payload needed.
    #[inline]
    pub(crate) fn like_the_last(size: &SizeHint, limits: Limits) -> Self {
        let Some(head) = size.large_buffer() else { return Self::new(size.get(), limits) };
        Self { head, ..Self::new(0, limits) }
    }

    /// Fails if `more` bytes would pass the limit. Writers ask once per element and before each copy.
    #[inline]
    pub(crate) fn check_room(&self, more: usize) -> Result<()> {
        if self.head.len() + more > self.room { Err(CodecError::too_large(self.max_bytes)) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn extend(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_room(bytes.len())?;
        self.head.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    pub(crate) fn blob(&mut self, blob: Blob<'_>) -> Result<()> {
        let Some(shared) = blob.shared.filter(|shared| shared.len() >= LARGE) else {
            return self.extend(blob.bytes);
        };
        self.check_room(shared.len())?;
        self.room -= shared.len();
        self.share(shared.clone());
        Ok(())
    }

    /// Adds bytes that have already been checked against the limit. Large ones are not copied.
    pub(crate) fn share(&mut self, bytes: Bytes) {
        if bytes.len() < LARGE {
            return self.head.extend_from_slice(&bytes);
        }
        self.shared += bytes.len();
        self.segments.push((self.head.len(), bytes));
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.head.len() + self.shared
    }

    /// Applies the size limit to what follows alone: in a batch it holds for each item.
    #[inline]
    pub(crate) fn restart_limit(&mut self) {
        self.room = self.head.len() + self.max_bytes;
    }

    #[inline]
    pub(crate) fn keep(&mut self) {
        self.kept = self.head.len();
    }

    /// Gives back much room that is left over. A buffer grows by doubling, and a payload is counted by its length.
    #[inline]
    pub(crate) fn trim(&mut self) {
        if self.head.capacity() - self.head.len() > MOST_UNUSED.max(self.head.len() / 8) {
            self.head.shrink_to_fit();
        }
    }

    /// What had been written at the last [`keep`](Self::keep).
    pub(crate) fn into_kept(mut self, codec: Codec) -> Payload {
        self.head.truncate(self.kept);
        self.into_payload(codec)
    }

    #[inline]
    pub(crate) fn finish(self, codec: Codec) -> Result<Payload> {
        self.check_room(0)?;
        Ok(self.into_payload(codec))
    }

    #[inline]
    fn into_payload(mut self, codec: Codec) -> Payload {
        self.trim();
        let body = if !self.segments.is_empty() {
            Body::Chunks(self.into_chunks())
        } else if self.head.is_pooled() {
            Body::Shared(self.head.freeze())
        } else {
            Body::Written(self.head.into_vec())
        };
        Payload { codec, body }
    }

    fn into_chunks(self) -> Vec<Bytes> {
        let head = self.head.freeze();
        let (mut chunks, mut start) = (Vec::with_capacity(2 * self.segments.len() + 1), 0);
        for (offset, segment) in self.segments {
            chunks.extend([head.slice(start..offset), segment]);
            start = offset;
        }
        chunks.push(head.slice(start..));
        chunks
    }
}

/// A payload may be kept, so the spare buffer is used only if it is not much larger than is needed.
#[inline]
fn empty_buffer(capacity: usize) -> Vec<u8> {
    if capacity == 0 {
        return Vec::new();
    }
    let mut spare = SPARE.try_with(Cell::take).unwrap_or_default();
    if !(capacity..=capacity + 256).contains(&spare.capacity()) {
        return Vec::with_capacity(capacity);
    }
    spare.clear();
    spare
}

/// For serde_json. The only error is the size limit.
impl io::Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.extend(bytes).map_err(|_| {
            // From here on `check_room` fails, however serde reports this error.
            self.head.push(0);
            self.room = 0;
            io::ErrorKind::FileTooLarge.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
