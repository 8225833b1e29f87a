//! gRPC's messages: each has a flag for compression and a length before it. This does no I/O.

use std::io::{Read, Write};

use bytes::{Buf, Bytes};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use rpc_core::transport::Buffer;
use rpc_core::{Error, ErrorKind, Result};

/// The flag and the length, before the length is known.
pub const PREFIX: [u8; 5] = [0; 5];

/// gzip's own header would outweigh what it saves on less.
const WORTH_COMPRESSING: usize = 256;

/// A compressed message grows by this much at a time, so that memory is asked for before it is taken.
const STEP: usize = 64 * 1024;

/// Is told how many bytes are about to be buffered in all, and may refuse.
pub type Reserve<'a> = &'a mut dyn FnMut(usize) -> Result<()>;

/// Cuts a body into messages.
pub struct Deframer {
    max_bytes: usize,
    /// Whether the peer has announced gzip.
    gzip: bool,
    unread: Bytes,
    /// The start of a prefix or of a message that is not all here.
    partial: Buffer,
    /// Whether the message that is being read is compressed, and its length.
    expected: Option<(bool, usize)>,
}

/// Adds what `write` writes as one message with its prefix, or after an error nothing.
pub fn append(framed: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = framed.len();
    // Room for a small message saves growing the buffer at once.
    framed.reserve(128);
    framed.extend_from_slice(&PREFIX);
    let length = write(framed).and_then(|()| {
        let length = framed.len() - start - PREFIX.len();
        u32::try_from(length).map_err(|_| too_large(length, u32::MAX as usize))
    });
    let length = length.inspect_err(|_| framed.truncate(start))?;
    framed[start + 1..][..4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// One of gRPC's own small messages, framed.
pub fn frame(message: &impl prost::Message) -> Bytes {
    let message = message.encode_to_vec();
    [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat().into()
}

/// The framed messages, each in gzip unless that is no smaller.
pub fn compress(framed: Bytes) -> Bytes {
    let (mut output, mut rest) = (Vec::new(), &framed[..]);
    while let Some((mut prefix, after)) = rest.split_at_checked(PREFIX.len()) {
        prefix.advance(1);
        let message;
        (message, rest) = after.split_at(prefix.get_u32() as usize);
        let smaller = gzip(message).filter(|compressed| compressed.len() < message.len());
        output.push(smaller.is_some().into());
        let message = smaller.as_deref().unwrap_or(message);
        output.extend_from_slice(&(message.len() as u32).to_be_bytes());
        output.extend_from_slice(message);
    }
    output.into()
}

fn gzip(message: &[u8]) -> Option<Vec<u8>> {
    if message.len() < WORTH_COMPRESSING {
        return None;
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message).and_then(|()| encoder.finish()).ok()
}

impl Deframer {
    pub fn new(max_bytes: usize, gzip: bool) -> Self {
        Self { max_bytes, gzip, unread: Bytes::new(), partial: Buffer::default(), expected: None }
    }

    /// Call it only once [`next`](Self::next) has given `None`.
    pub fn push(&mut self, data: Bytes) {
        self.unread = data;
    }

    /// The next message, without its prefix and uncompressed, or `None` if more bytes are needed.
    pub fn next(&mut self, reserve: Reserve<'_>) -> Result<Option<Bytes>> {
        let (compressed, length) = match self.expected {
            Some(expected) => expected,
            None => {
                let Some(mut prefix) = self.take(PREFIX.len()) else { return Ok(None) };
                let (flag, length) = (prefix.get_u8(), prefix.get_u32() as usize);
                if flag > u8::from(self.gzip) {
                    let message = format!(
                        "a message has the compression flag {flag}, which its `grpc-encoding` rules out"
                    );
                    return Err(Error::new(ErrorKind::Protocol, message));
                }
                if length > self.max_bytes {
                    return Err(too_large(length, self.max_bytes));
                }
                reserve(length)?;
                *self.expected.insert((flag == 1, length))
            }
        };
        let Some(message) = self.take(length) else { return Ok(None) };
        self.expected = None;
        if compressed { self.decompress(&message, reserve).map(Some) } else { Ok(Some(message)) }
    }

    /// Whether the bytes so far end within a message.
    pub fn is_within_message(&self) -> bool {
        self.expected.is_some() || !self.partial.is_empty()
    }

    /// Call it at the end of the body.
    pub fn finish(&self) -> Result<()> {
        if self.is_within_message() {
            return Err(Error::new(ErrorKind::Protocol, "the body ends in the middle of a message"));
        }
        Ok(())
    }

    fn take(&mut self, length: usize) -> Option<Bytes> {
        if self.partial.is_empty() && self.unread.len() >= length {
            return Some(self.unread.split_to(length));
        }
        if self.unread.is_empty() {
            return None;
        }
        if self.partial.is_empty() {
            self.partial = Buffer::with_capacity(length);
        }
        let missing = length - self.partial.len();
        self.partial.extend_from_slice(&self.unread.split_to(missing.min(self.unread.len())));
        (self.partial.len() == length).then(|| std::mem::take(&mut self.partial).freeze())
    }

    fn decompress(&self, compressed: &[u8], reserve: Reserve<'_>) -> Result<Bytes> {
        let (mut decoder, mut plain) = (MultiGzDecoder::new(compressed), Vec::new());
        loop {
            let read = decoder.by_ref().take(STEP as u64).read_to_end(&mut plain);
            let read = read.map_err(|error| {
                Error::new(ErrorKind::Protocol, format!("a message is not valid gzip: {error}"))
            })?;
            if plain.len() > self.max_bytes {
                let message =
                    format!("uncompressed, a message is over the limit of {} bytes", self.max_bytes);
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            if read < STEP {
                return Ok(plain.into());
            }
            reserve(compressed.len() + plain.len() + STEP)?;
        }
    }
}

fn too_large(length: usize, limit: usize) -> Error {
    Error::new(ErrorKind::TooLarge, format!("a message of {length} bytes is over the limit of {limit} bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_out_whole_however_the_body_is_cut() {
        let messages = [&b""[..], b"one", &[7; 3000], b"", b"last"];
        let mut framed = Vec::new();
        for message in messages {
            append(&mut framed, |framed| framed.write_all(message).map_err(|_| unreachable!())).unwrap();
        }
        let body = compress(framed.into());
        assert!(body.len() < 200, "the long message was not compressed");
        for size in 1..=body.len() {
            let (mut deframer, mut read) = (Deframer::new(3000, true), Vec::new());
            for piece in body.chunks(size) {
                deframer.push(Bytes::copy_from_slice(piece));
                read.extend(std::iter::from_fn(|| deframer.next(&mut |_| Ok(())).unwrap()));
            }
            deframer.finish().unwrap();
            assert_eq!(read, messages);
        }
    }
}
