//! A call's arguments, which every attempt encodes for its own node.

use bytes::Bytes;
use parking_lot::Mutex;
use rpc_codec::{Codec, Input, Limits, Parameters, Payload, Value, Values};

use crate::wire::errors::codec_error;
use crate::wire::frame::BULK;
use crate::{ErrorKind, Result};

/// Below this many bytes, the values cost no more to keep than their encoding.
const WORTH_RELEASING: usize = 256;

pub enum Arguments {
    Typed(TypedArguments),
    Json(Bytes),
}

/// Once the values are encoded, only their bytes are kept for another attempt. That frees their many small allocations
/// on the thread that made them, while they are still in its cache, which is cheaper than after the reply.
pub struct TypedArguments(Mutex<Kept>);

enum Kept {
    Values(Values),
    Encoded(Payload),
}

impl TypedArguments {
    pub fn new(values: Values) -> Self {
        Self(Mutex::new(Kept::Values(values)))
    }

    /// The payload is in the named codec if a positional one can't be used.
    #[inline]
    pub(super) fn encode(
        &self,
        parameters: &Parameters,
        codec: Codec,
        limits: Limits,
        keep_values: bool,
    ) -> Result<Payload> {
        let mut kept = self.0.lock();
        if let Kept::Encoded(payload) = &*kept
            && (payload.codec() == codec || (payload.codec() == Codec::Named && codec.is_positional()))
        {
            return Ok(payload.clone());
        }
        let payload = kept.with_values(parameters, limits, |values| {
            let encoded = parameters.encode(values, codec, limits);
            encoded.map_err(|error| codec_error(ErrorKind::BadRequest, "cannot encode the arguments", &error))
        })?;
        // JSON says less than the other codecs, so the values could not always be had back from it.
        let keep_values = keep_values || codec == Codec::Json;
        if keep_values || payload.len() < WORTH_RELEASING || matches!(*kept, Kept::Encoded(_)) {
            return Ok(payload);
        }
        let payload = if payload.len() < BULK { payload } else { payload.into_shared() };
        *kept = Kept::Encoded(payload.clone());
        Ok(payload)
    }

    /// For a protocol that has an encoding of its own.
    pub(super) fn with_values<T>(
        &self,
        parameters: &Parameters,
        limits: Limits,
        write: impl FnOnce(&[Value]) -> Result<T>,
    ) -> Result<T> {
        self.0.lock().with_values(parameters, limits, write)
    }
}

impl Kept {
    #[inline]
    fn with_values<T>(
        &self,
        parameters: &Parameters,
        limits: Limits,
        write: impl FnOnce(&[Value]) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Values(values) => write(values),
            Self::Encoded(payload) => {
                let bytes = payload.clone().into_bytes();
                let decoded = parameters.decode(payload.codec(), Input::Shared(&bytes), limits);
                let problem = "cannot convert the arguments for another node";
                write(&decoded.map_err(|error| codec_error(ErrorKind::BadRequest, problem, &error))?)
            }
        }
    }
}
