//! Cuts a byte stream into messages. Small ones share a buffer; a large one is read straight into its own.

use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use rpc_codec::Buffer;
use tokio_util::io::poll_read_buf;

use super::errors::protocol_error;
use super::frame::{BULK, CHUNK, HEADER, Header, Kind};
use super::io::ReadHalf;
use crate::{Error, ErrorKind, Result};

/// The shared buffer grows from the first size to the second while reads fill it.
const READ_SIZES: (usize, usize) = (2 * 1024, 64 * 1024);

/// A read into a large body may run this far past it, so that the next header needs no read of its own.
const SPILL: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Event {
    Message(Header, Bytes),
    /// A message of several chunks begins. It is kept unless [`Reader::discard`] is called now.
    Large(Header),
    /// The sender has given up the message of several chunks that was under way.
    Aborted,
}

pub struct Reader {
    io: ReadHalf,
    buffer: BytesMut,
    read_size: usize,
    /// The message that the next bytes belong to, and how many of them do.
    filling: Option<(Partial, usize)>,
    /// The one message that may be between two of its chunks.
    paused: Option<Partial>,
    received: u64,
}

struct Partial {
    header: Header,
    missing: usize,
    /// `None` when discarded.
    body: Option<Buffer>,
}

impl Reader {
    pub fn new(io: ReadHalf, unread: &[u8]) -> Self {
        Self { io, buffer: unread.into(), read_size: READ_SIZES.0, filling: None, paused: None, received: 0 }
    }

    /// The next event. An error, the end of the stream included, ends the connection.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        loop {
            if let Some(event) = self.parse()? {
                return Poll::Ready(Ok(event));
            }
            let cause = match ready!(self.poll_read(cx)) {
                Ok(0) => "the peer closed the connection".to_owned(),
                Ok(count) => {
                    self.received += count as u64;
                    continue;
                }
                Err(error) => format!("the connection failed: {error}"),
            };
            return Poll::Ready(Err(Error::new(ErrorKind::ConnectionLost, cause)));
        }
    }

    /// Skips the message that [`Event::Large`] has just announced.
    pub fn discard(&mut self) {
        if let Some((partial, _)) = &mut self.filling {
            partial.body = None;
        }
    }

    /// How many bytes have ever been read.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Gives back the memory that a burst left behind.
    pub fn shrink(&mut self) {
        self.buffer = self.buffer[..].into();
        self.read_size = READ_SIZES.0;
    }

    /// Consumes the buffer until it holds an event or more bytes are needed.
    fn parse(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some((mut partial, wanted)) = self.filling.take() {
                let count = wanted.min(self.buffer.len());
                if let Some(body) = &mut partial.body {
                    if body.capacity() == 0 {
                        *body = Buffer::with_capacity(partial.missing + SPILL);
                    }
                    body.extend_from_slice(&self.buffer[..count]);
                }
                self.buffer.advance(count);
                partial.missing -= count;
                match partial {
                    _ if count < wanted => {
                        self.filling = Some((partial, wanted - count));
                        return Ok(None);
                    }
                    Partial { missing: 1.., .. } => self.paused = Some(partial),
                    Partial { header, body: Some(body), .. } => {
                        return Ok(Some(Event::Message(header, body.freeze())));
                    }
                    Partial { body: None, .. } => {}
                }
            }

            let Some(header) = self.buffer.first_chunk() else { return Ok(None) };
            let header = Header::parse(*header)?;
            if header.kind == Kind::More {
                let fits =
                    |partial: &Partial| partial.header.id == header.id && header.len <= partial.missing;
                let partial =
                    self.paused.take().filter(fits).ok_or_else(|| protocol_error("a stray chunk"))?;
                self.buffer.advance(HEADER);
                self.filling = Some((partial, header.len));
            } else if header.kind == Kind::Abort {
                let aborted =
                    self.paused.take().filter(|partial| partial.header.id == header.id && header.len == 0);
                aborted.ok_or_else(|| protocol_error("a stray abort"))?;
                self.buffer.advance(HEADER);
                return Ok(Some(Event::Aborted));
            } else if header.len < BULK {
                if self.buffer.len() < HEADER + header.len {
                    return Ok(None);
                }
                let mut frame = self.buffer.split_to(HEADER + header.len).freeze();
                frame.advance(HEADER);
                return Ok(Some(Event::Message(header, frame)));
            } else {
                self.buffer.advance(HEADER);
                // Large bodies tend to come in runs, and what lands in the shared buffer must be copied.
                self.read_size = READ_SIZES.0;
                let partial = Partial { header, missing: header.len, body: Some(Buffer::default()) };
                self.filling = Some((partial, header.len.min(CHUNK)));
                if header.len > CHUNK {
                    return match self.paused {
                        None => Ok(Some(Event::Large(header))),
                        Some(_) => Err(protocol_error("two chunked messages at once")),
                    };
                }
            }
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<usize>> {
        let io = std::pin::Pin::new(&mut self.io);
        if let Some((Partial { body: Some(body), missing, .. }, wanted)) = &mut self.filling {
            let end = body.len() + *wanted;
            let read = ready!(poll_read_buf(io, cx, &mut (&mut **body).limit(*wanted + SPILL)))?;
            let kept = read.min(*wanted);
            if let Some(spill) = body.get(end..) {
                self.buffer.extend_from_slice(spill);
                body.truncate(end);
            }
            *missing -= kept;
            *wanted -= kept;
            return Poll::Ready(Ok(read));
        }
        if self.buffer.capacity() - self.buffer.len() < self.read_size / 2 {
            self.buffer.reserve(self.read_size);
        }
        let read = ready!(poll_read_buf(io, cx, &mut (&mut self.buffer).limit(self.read_size)))?;
        if read >= self.read_size / 2 {
            self.read_size = (self.read_size * 2).min(READ_SIZES.1);
        }
        Poll::Ready(Ok(read))
    }
}
