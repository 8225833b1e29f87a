//! Reads a request's messages within the limits of size, memory and time.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use rpc_core::frontend::{BULK, Exchange, RequestBody, Reservation};
use rpc_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use crate::wire::frames::Deframer;

/// A message is counted from the size [`BULK`], and that much of it has to arrive in each idle period. A slow link may
/// take as long as it needs, but a trickle must not hold memory for ever.
pub struct Incoming {
    body: RequestBody,
    deframer: Deframer,
    reservation: Option<Reservation>,
    patience: Duration,
}

impl Incoming {
    pub fn new(body: RequestBody, max_bytes: usize, gzip: bool, exchange: &Exchange) -> Self {
        Self {
            body,
            deframer: Deframer::new(max_bytes, gzip),
            reservation: None,
            patience: exchange.idle_timeout(),
        }
    }

    pub fn count_against(&mut self, reservation: Reservation) {
        self.reservation = Some(reservation);
    }

    /// The message of a request that is not a stream.
    pub async fn only(&mut self) -> Result<Bytes> {
        let wrong = |count| {
            Error::new(ErrorKind::Protocol, format!("the method takes one message, and {count} came"))
        };
        let message = self.read(false).await?.ok_or_else(|| wrong("none"))?;
        if self.read(false).await?.is_some() {
            return Err(wrong("more"));
        }
        // Admission counts it from here.
        self.reservation = None;
        Ok(message)
    }

    /// The first message of a stream, which the handler is waiting for.
    pub async fn first(&mut self) -> Result<Option<Bytes>> {
        self.read(false).await
    }

    /// The next message of a stream, which may be quiet for any time.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        // The last message has been decoded by now.
        self.reservation.as_mut().map(|reservation| reservation.set(0)).transpose()?;
        self.read(true).await
    }

    async fn read(&mut self, may_be_quiet: bool) -> Result<Option<Bytes>> {
        let (mut due, mut received) = (None, 0);
        loop {
            let mut reserve = |bytes| match &mut self.reservation {
                Some(reservation) if bytes >= BULK => reservation.set(bytes),
                _ => Ok(()),
            };
            if let Some(message) = self.deframer.next(&mut reserve)? {
                return Ok(Some(message));
            }
            let frame = if (may_be_quiet && !self.deframer.is_within_message()) || self.has_ended() {
                self.body.frame().await
            } else {
                let due = *due.get_or_insert_with(|| Instant::now() + self.patience);
                let late = |_| {
                    Error::new(
                        ErrorKind::Timeout,
                        format!("the request did not arrive within {:?}", self.patience),
                    )
                };
                timeout_at(due, self.body.frame()).await.map_err(late)?
            };
            let Some(frame) = frame else { return self.deframer.finish().map(|()| None) };
            let frame = frame.map_err(|error| match error.downcast::<Error>() {
                Ok(refusal) => *refusal,
                Err(error) => Error::new(ErrorKind::Cancelled, format!("the caller left: {error}")),
            })?;
            let data = frame.into_data().unwrap_or_default();
            received += data.len();
            if received >= BULK {
                (due, received) = (None, 0);
            }
            self.deframer.push(data);
        }
    }

    fn has_ended(&self) -> bool {
        http_body::Body::is_end_stream(&self.body)
    }
}
