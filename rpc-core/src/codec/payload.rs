//! Encoded bytes, and the buffer that they are written into.

use std::cell::Cell;
use std::{fmt, io, mem};

use bytes::Bytes;

use super::error::{CodecError, Result};
use super::value::Blob;
use super::{Codec, LARGE, Limits};

/// A payload up to this size needs no allocation.
const INLINE: usize = 94;
/// A thread keeps its scratch buffer up to this size; a larger one becomes the payload.
const MAX_SCRATCH: usize = 32 * 1024;

/// Encoded bytes, tagged with their codec.
#[derive(Clone)]
pub(crate) struct Payload {
    codec: Codec,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Inline(u8, [u8; INLINE]),
    Whole(Bytes),
    /// Encoded parts, between buffers that are shared with the values they came from.
    Chunks(Vec<Bytes>),
}

impl Payload {
    pub(crate) fn from_bytes(codec: Codec, bytes: Bytes) -> Self {
        Self { codec, body: Body::Whole(bytes) }
    }

    pub(crate) fn codec(&self) -> Codec {
        self.codec
    }

    pub(crate) fn len(&self) -> usize {
        match &self.body {
            Body::Inline(len, _) => usize::from(*len),
            Body::Whole(bytes) => bytes.len(),
            Body::Chunks(chunks) => chunks.iter().map(Bytes::len).sum(),
        }
    }

    pub(crate) fn append_to(&self, buffer: &mut Vec<u8>) {
        match &self.body {
            Body::Inline(len, bytes) => buffer.extend_from_slice(&bytes[..usize::from(*len)]),
            Body::Whole(bytes) => buffer.extend_from_slice(bytes),
            Body::Chunks(chunks) => chunks.iter().for_each(|chunk| buffer.extend_from_slice(chunk)),
        }
    }

    /// The bytes in order, without copying a shared buffer. No chunk is empty.
    pub(crate) fn into_chunks(self) -> impl Iterator<Item = Bytes> + Send + use<> {
        let (whole, chunks) = match self.body {
            Body::Chunks(chunks) => (None, chunks),
            _ => (Some(self.into_bytes()), Vec::new()),
        };
        whole.into_iter().chain(chunks).filter(|chunk| !chunk.is_empty())
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        match self.body {
            Body::Inline(len, bytes) => Bytes::copy_from_slice(&bytes[..usize::from(len)]),
            Body::Whole(bytes) => bytes,
            Body::Chunks(chunks) => chunks.concat().into(),
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({:?}, {} bytes)", self.codec, self.len())
    }
}

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A payload being written. It borrows the thread's scratch buffer, so that nothing regrows on a warm thread.
pub(super) struct Output {
    pub head: Vec<u8>,
    /// Each shared buffer, with the offset in `head` at which it belongs.
    segments: Vec<(usize, Bytes)>,
    /// How long `head` may get.
    room: usize,
    max_bytes: usize,
}

impl Output {
    #[inline]
    pub(super) fn new(Limits { max_bytes, .. }: Limits) -> Self {
        let head = SCRATCH.try_with(Cell::take).unwrap_or_default();
        Self { head, segments: Vec::new(), room: max_bytes, max_bytes }
    }

    /// Fails if `more` bytes would pass the limit. Writers ask once per element and before each copy.
    #[inline]
    pub(super) fn check_room(&self, more: usize) -> Result<()> {
        if self.head.len() + more > self.room { Err(CodecError::too_large(self.max_bytes)) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn extend(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_room(bytes.len())?;
        self.head.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    pub(super) fn blob(&mut self, blob: Blob<'_>) -> Result<()> {
        let Some(shared) = blob.shared.filter(|shared| shared.len() >= LARGE) else {
            return self.extend(blob.bytes);
        };
        self.check_room(shared.len())?;
        self.room -= shared.len();
        self.segments.push((self.head.len(), shared.clone()));
        Ok(())
    }

    #[inline]
    pub(super) fn finish(&mut self, codec: Codec) -> Result<Payload> {
        self.check_room(0)?;
        let len = self.head.len();
        let body = if len <= INLINE && self.segments.is_empty() {
            let mut bytes = [0; INLINE];
            bytes[..len].copy_from_slice(&self.head);
            Body::Inline(len as u8, bytes)
        } else {
            self.allocated_body()
        };
        Ok(Payload { codec, body })
    }

    fn allocated_body(&mut self) -> Body {
        let head = if self.head.capacity() > MAX_SCRATCH {
            Bytes::from(mem::take(&mut self.head))
        } else {
            Bytes::copy_from_slice(&self.head)
        };
        if self.segments.is_empty() {
            return Body::Whole(head);
        }
        let (mut chunks, mut start) = (Vec::with_capacity(2 * self.segments.len() + 1), 0);
        for (offset, segment) in self.segments.drain(..) {
            chunks.extend([head.slice(start..offset), segment]);
            start = offset;
        }
        chunks.push(head.slice(start..));
        Body::Chunks(chunks)
    }
}

impl Drop for Output {
    #[inline]
    fn drop(&mut self) {
        if self.head.capacity() <= MAX_SCRATCH {
            self.head.clear();
            // This fails only while the thread is ending.
            let _ = SCRATCH.try_with(|scratch| scratch.set(mem::take(&mut self.head)));
        }
    }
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
