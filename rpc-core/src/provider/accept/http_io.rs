//! A connection's socket while it speaks HTTP. It notes a peer that takes its responses, and keeps hyper's buffer small.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connections::Peer;
use crate::wire::frame::BULK;
use crate::wire::io::{Io, ReadHalf, WriteHalf};

/// hyper's read buffer doubles whenever a read fills it, and stays that size while the connection idles. This never fills
/// one of 16 KiB.
const SHORT_READ: usize = 15 * 1024;

/// After a read this long, the request's task gets a turn to take the bytes and free their buffer. HTTP/2 would otherwise
/// read ahead into new memory for each frame, and faulting that in costs more than the read.
const LONG_READ: usize = 64 * 1024;

pub struct HttpIo {
    io: Box<dyn Io>,
    peer: Arc<Peer>,
    reads_short: bool,
    has_read_much: bool,
    /// What has been written since the last progress. Less than [`BULK`] could be answers to pings.
    written: usize,
}

impl HttpIo {
    pub fn new(io: Box<dyn Io>, peer: Arc<Peer>, reads_short: bool) -> Self {
        Self { io, peer, reads_short, has_read_much: false, written: 0 }
    }

    fn count(&mut self, bytes: usize) -> usize {
        self.written += bytes;
        if self.written >= BULK {
            self.written = 0;
            self.peer.note_progress();
        }
        bytes
    }
}

impl Io for HttpIo {
    /// An upgraded connection counts its own buffers, and judges its own peer.
    fn halves(self: Box<Self>) -> (ReadHalf, WriteHalf) {
        self.io.halves()
    }
}

impl AsyncRead for HttpIo {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        if std::mem::take(&mut self.has_read_much) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if !self.reads_short {
            let before = buf.filled().len();
            ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
            self.has_read_much = buf.filled().len() - before >= LONG_READ;
            return Poll::Ready(Ok(()));
        }
        let mut short = ReadBuf::new(buf.initialize_unfilled_to(buf.remaining().min(SHORT_READ)));
        ready!(Pin::new(&mut self.io).poll_read(cx, &mut short))?;
        let read = short.filled().len();
        buf.advance(read);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for HttpIo {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf).map_ok(|bytes| self.count(bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs).map_ok(|bytes| self.count(bytes))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
