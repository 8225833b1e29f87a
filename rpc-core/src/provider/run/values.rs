//! Decodes a handler's arguments, and encodes what it returns.

use bytes::Bytes;
use rpc_codec::{Codec, Input, Payload, Value, Values};

use super::method::Method;
use crate::definition::Returned;
use crate::error::find_nested;
use crate::transport::{Formatted, Part};
use crate::wire::envelope::{Encoded, Status, UserFailure};
use crate::wire::errors::codec_error;
use crate::wire::stream::OutgoingItems;
use crate::{Context, Error, ErrorKind, Result, trace};

/// How one call's values are written.
#[derive(Clone)]
pub enum Encoding {
    Codecs {
        arguments: Codec,
        reply: Codec,
    },
    /// A transport's own.
    Format(Formatted),
}

impl Encoding {
    /// The call's `rpc.system`, for its span.
    #[inline]
    pub fn system(&self) -> &'static str {
        match self {
            Self::Codecs { .. } => trace::SYSTEM,
            Self::Format(formatted) => formatted.format.system(),
        }
    }

    /// `make_room` is asked before the arguments take more memory, with their size so far.
    #[inline]
    pub(super) fn decode(
        &self,
        method: &Method,
        bytes: Bytes,
        make_room: impl Fn(usize) -> Result<()>,
    ) -> Result<Values> {
        let mut refusal = None;
        let mut grant = |size| {
            refusal = make_room(size).err();
            refusal.is_none()
        };
        let codec = match self {
            Self::Codecs { arguments, .. } => *arguments,
            Self::Format(format) => {
                let decoded = format.decode(Part::Arguments, bytes, &mut grant);
                return decoded.map_err(|error| refusal.unwrap_or(error));
            }
        };
        let decoded =
            method.spec.args.decode_metered(codec, Input::Shared(&bytes), method.limits, &mut grant);
        decoded.map_err(|cause| {
            let error =
                refusal.unwrap_or_else(|| codec_error(ErrorKind::BadRequest, "bad arguments", &cause));
            // A broker keeps a one-way call's error in its dead letter and its log, where no value belongs.
            if method.spec.oneway && error.kind() == ErrorKind::BadRequest {
                return Error::new(ErrorKind::BadRequest, format!("bad arguments: {}", cause.redacted()));
            }
            error
        })
    }

    /// Gives the reply's status, and the stream that follows it if there is one.
    #[inline]
    pub(super) fn encode(
        &self,
        method: &Method,
        returned: Returned,
        context: &Context,
    ) -> Result<(Status<Payload>, Option<Box<OutgoingItems>>)> {
        match returned {
            Returned::Value(value) => {
                Ok((Status::Value(self.encode_value(method, Part::Reply, &value)?), None))
            }
            Returned::Stream(mut source) => {
                source.context = context.changed(|head| head.deadline = None);
                let items = OutgoingItems {
                    source,
                    ty: &method.spec.output,
                    codec: self.reply_codec(),
                    limits: method.limits,
                };
                Ok((Status::Stream, Some(Box::new(items))))
            }
            Returned::Error(error) if error.is_refusal() => Err(error),
            Returned::Error(error) => Err(error.passed_up()),
            Returned::UserError(error) => Ok((self.encode_user_error(method, error, context)?, None)),
            Returned::Received(_) => unreachable!("a handler's stream is one to send"),
        }
    }

    /// An [`Error`] inside the user's error speaks for the whole only if `From` made the whole from it. Anywhere else
    /// it is data, such as the cause in "charged, but not shipped". The only way to tell is to make that error again,
    /// and compare.
    fn encode_user_error(&self, method: &Method, error: Value, context: &Context) -> Result<Status<Payload>> {
        let (payload, nested) = find_nested(|| self.encode_value(method, Part::Error, &error));
        let payload = payload?;
        let is_whole = |cause: &&Error| {
            let remade = (method.types.remake_error)(error, Error::clone(cause));
            let remade = remade.and_then(|remade| self.encode_value(method, Part::Error, &remade).ok());
            remade.is_some_and(|remade| remade.into_bytes() == payload.clone().into_bytes())
        };
        let kind = match nested.first().filter(is_whole) {
            Some(cause) if cause.is_refusal() => return Err(cause.clone()),
            Some(cause) => {
                for (key, value) in cause.passed_up().metadata().iter() {
                    context.set_reply_metadata(key, value);
                }
                cause.kind()
            }
            None => ErrorKind::Application,
        };
        let in_doubt = nested.iter().any(|nested| nested.passed_up().in_doubt());
        Ok(Status::UserError(payload, UserFailure { kind, in_doubt }))
    }

    /// A value that a store has kept by name. If the caller can read it as it is, it keeps even the fields that this
    /// build does not know.
    pub(super) fn encode_stored(&self, method: &Method, part: Part, stored: Encoded) -> Result<Payload> {
        if matches!(self, Self::Codecs { reply, .. } if *reply == stored.codec) {
            return Ok(Payload::from_bytes(stored.codec, stored.bytes));
        }
        let ty = part.type_in(method.spec).expect("the method has this part");
        let value = ty
            .decode(stored.codec, Input::Shared(&stored.bytes), method.limits)
            .map_err(|cause| codec_error(ErrorKind::BadReply, "cannot read the stored answer", &cause))?;
        self.encode_value(method, part, &value)
    }

    #[inline]
    fn encode_value(&self, method: &Method, part: Part, value: &Value) -> Result<Payload> {
        let codec = match self {
            // A fingerprint covers no error type.
            Self::Codecs { reply, .. } if part == Part::Error && reply.is_positional() => Codec::Named,
            Self::Codecs { reply, .. } => *reply,
            Self::Format(format) => {
                return Ok(Payload::from_bytes(
                    self.reply_codec(),
                    format.encode(part, std::slice::from_ref(value))?,
                ));
            }
        };
        let ty = part.type_in(method.spec).expect("a handler gives its method's types");
        ty.encode(value, codec, method.limits)
            .map_err(|cause| codec_error(ErrorKind::BadReply, "cannot encode the reply", &cause))
    }

    /// A transport with its own format never looks at this.
    fn reply_codec(&self) -> Codec {
        match self {
            Self::Codecs { reply, .. } => *reply,
            Self::Format(_) => Codec::Named,
        }
    }
}
