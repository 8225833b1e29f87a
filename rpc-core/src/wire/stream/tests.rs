//! Which grants of credit share a write.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncWrite;

use super::{RecvStream, StreamTable};
use crate::wire::frame::Kind::{Call, Credit};
use crate::wire::frame::{HEADER, Header, Kind};
use crate::wire::handshake::Options;
use crate::wire::outbox::{Flush, Outbox};

/// A socket that keeps each write apart.
#[derive(Clone, Default)]
struct Writes(Arc<Mutex<Vec<Vec<u8>>>>);

impl AsyncWrite for Writes {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.lock().push(bytes.to_vec());
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

struct Connection {
    writes: Writes,
    outbox: Arc<Outbox>,
    streams: StreamTable,
}

impl Connection {
    /// Its writer task waits to be woken, and runs only when the test awaits.
    async fn new() -> Self {
        let writes = Writes::default();
        let outbox = Arc::new(Outbox::new(Box::new(writes.clone()), Options::default()));
        let writer = outbox.clone();
        tokio::spawn(async move { writer.run().await });
        let connection = Self { writes, streams: StreamTable::new(outbox.clone()), outbox };
        assert!(connection.written_by_the_task().await.is_empty());
        connection
    }

    /// The kinds of the frames in each write since the last look.
    fn written(&self) -> Vec<Vec<Kind>> {
        let kinds = |write: Vec<u8>| {
            let mut rest = &write[..];
            std::iter::from_fn(|| {
                let header = Header::parse(*rest.first_chunk()?).unwrap();
                rest = &rest[HEADER + header.len..];
                Some(header.kind)
            })
            .collect()
        };
        self.writes.0.lock().drain(..).map(kinds).collect()
    }

    async fn written_by_the_task(&self) -> Vec<Vec<Kind>> {
        // A paused clock moves only when every task waits.
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.written()
    }

    fn call(&self, id: u32) -> Arc<RecvStream> {
        let replies = self.streams.receive(id, 0);
        replies.open_reply(Flush::Now, |flush| self.outbox.signal(Call, id, &[], flush));
        replies
    }
}

fn starve(stream: &RecvStream) {
    assert!(stream.poll_batch(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test(start_paused = true)]
async fn a_call_is_written_with_its_first_credit_or_alone_if_it_gets_none() {
    let connection = Connection::new().await;
    let _first = connection.call(1);
    assert_eq!(connection.written(), [[Call, Credit]]);
    connection.streams.set_scarce(true);
    let _second = connection.call(2);
    assert_eq!(connection.written(), [[Call]]);
}

#[tokio::test(start_paused = true)]
async fn a_starved_reader_asks_at_once_if_it_is_alone_and_else_together_with_the_others() {
    let connection = Connection::new().await;
    starve(&connection.streams.receive(1, 0));
    assert_eq!(connection.written(), [[Credit]]);
    for id in [2, 3] {
        starve(&connection.streams.receive(id, 0));
    }
    assert_eq!(connection.written_by_the_task().await, [[Credit, Credit]]);
}
