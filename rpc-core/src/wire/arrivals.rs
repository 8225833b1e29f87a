//! The receiving end of a stream: cuts batches into items and decodes each on the reader's own task.

use std::any::Any;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use serde_json::value::RawValue;

use super::envelope::Encoded;
use super::lane::Lane;
use super::{codec_error, protocol_error};
use crate::codec::{Codec, Input, Limits, Value, ValueType};
use crate::{Error, ErrorKind, Result, Streaming};

#[doc(hidden)]
pub struct Arrivals {
    lane: Arc<Lane>,
    batch: Bytes,
    /// Where the next item begins in `batch`.
    at: usize,
    /// Keeps the call open. It is dropped when the stream ends.
    guard: Option<Box<dyn Any + Send>>,
    pub(crate) reading: Reading,
    /// Names the call in errors.
    pub(crate) call: Option<String>,
}

/// How to read a value whose sender has already done its work.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    /// `None` for a caller that takes the JSON as it is.
    pub ty: Option<&'static ValueType>,
    /// Whether a fingerprint was offered, without which a positional value means nothing.
    pub agreed: bool,
    pub limits: Limits,
}

impl Arrivals {
    pub(crate) fn new(lane: Arc<Lane>, guard: impl Any + Send) -> Box<Self> {
        let guard = Some(Box::new(guard) as _);
        Box::new(Self { lane, batch: Bytes::new(), at: 0, guard, reading: Reading::default(), call: None })
    }

    /// The items, as the type that `reading` describes. The first error ends the stream.
    pub(crate) fn typed<T: 'static>(mut self: Box<Self>) -> Streaming<T> {
        Streaming::new(futures_util::stream::poll_fn(move |cx| {
            if self.at == self.batch.len() {
                match ready!(self.poll_batch(cx)) {
                    Ok(true) => {}
                    Ok(false) => return Poll::Ready(None),
                    Err(error) => return Poll::Ready(Some(Err(self.fail(error)))),
                }
            }
            Poll::Ready(Some(self.item().map_err(|error| self.fail(error))))
        }))
    }

    /// Whether there is another batch.
    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        (self.batch, self.at) = (Bytes::new(), 0);
        if self.guard.is_some() {
            match ready!(self.lane.poll_batch(cx))? {
                Some(batch) => self.batch = batch,
                None => self.guard = None,
            }
        }
        Poll::Ready(Ok(self.guard.is_some()))
    }

    #[inline]
    fn item<T: 'static>(&mut self) -> Result<T> {
        let (codec, item) = self.batch[self.at..]
            .split_first_chunk()
            .and_then(|([codec, len @ ..], rest): (&[u8; 5], _)| {
                Some((Codec::from_byte(*codec)?, rest.get(..u32::from_le_bytes(*len) as usize)?))
            })
            .ok_or_else(|| protocol_error("a broken batch of items"))?;
        self.at += 5 + item.len();
        let Reading { ty, agreed, limits } = self.reading;
        if let Some(value) = ty.filter(|_| agreed).and_then(|ty| ty.decode_blob(codec, item, limits)) {
            return Ok(value);
        }
        let value = self.reading.decode("a stream item", codec, Input::Part(&self.batch, item))?;
        Ok(value.take().expect("a stream has the type that its method declared"))
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        (self.batch, self.at, self.guard) = (Bytes::new(), 0, None);
        match self.call.take() {
            Some(call) => error.in_call(call),
            None => error,
        }
    }
}

impl Reading {
    #[inline]
    pub fn value(&self, what: &str, value: &Encoded) -> Result<Value> {
        self.decode(what, value.codec, Input::Shared(&value.bytes))
    }

    #[inline]
    fn decode(&self, what: &str, codec: Codec, input: Input<'_>) -> Result<Value> {
        match self.ty {
            _ if codec.is_positional() && !self.agreed => {
                Err(protocol_error("a positional value without a fingerprint"))
            }
            Some(ty) => ty
                .decode(codec, input, self.limits)
                .map_err(|error| codec_error(ErrorKind::BadReply, &format!("cannot decode {what}"), &error)),
            None => serde_json::from_slice::<Box<RawValue>>(input.bytes())
                .map(Value::new)
                .map_err(|error| Error::new(ErrorKind::BadReply, format!("{what} is not JSON: {error}"))),
        }
    }
}
