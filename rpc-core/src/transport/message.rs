//! For messages that are not calls, such as events: their trace, their metadata and their JSON.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{CodecError, Input, Limits, Payload, Value, ValueType};
use crate::wire::codec_error;
use crate::{Codec, Context, Error, ErrorKind, Metadata, Result, trace};

/// The pairs that a message sent now should carry on: the trace, and metadata that is marked to travel.
pub fn outgoing_metadata() -> Metadata {
    let context = Context::current();
    let mut metadata = Metadata::new();
    metadata.merge(context.metadata().entries().iter().filter(|entry| entry.travels));
    let span = context.span().filter(|_| tracing::Span::current().is_disabled()).cloned();
    trace::with_trace(&span.unwrap_or_else(tracing::Span::none), &metadata).unwrap_or(metadata)
}

/// The context in which to handle a message that came with these pairs. `span` joins their trace.
pub fn incoming_context(metadata: Metadata, span: &tracing::Span) -> Context {
    trace::adopt(span, &metadata);
    Context::of(crate::context::Head { metadata, ..Default::default() }, span.clone())
}

/// Writes the body of a message as JSON, under the same rules as a call's: a value that would not read back, such
/// as NaN or one nested too deeply, is refused.
pub fn to_json<T>(value: T, max_bytes: usize) -> Result<Bytes>
where
    T: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let limits = Limits { max_bytes, ..Limits::default() };
    let written = ValueType::of::<T>().encode(&Value::new(value), Codec::Json, limits);
    written.map(Payload::into_bytes).map_err(|error| body_error::<T>("encode", &error))
}

/// Reads what [`to_json`] wrote. An error names the field at fault.
pub fn from_json<T>(body: &[u8], max_bytes: usize) -> Result<T>
where
    T: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let limits = Limits { max_bytes, ..Limits::default() };
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let read = ValueType::of::<T>().decode(Codec::Json, Input::Borrowed(body), limits);
    let value = read.map_err(|error| body_error::<T>("decode", &error))?;
    Ok(value.take().expect("a decoded value has the type that was asked for"))
}

fn body_error<T>(verb: &str, error: &CodecError) -> Error {
    codec_error(ErrorKind::BadRequest, &format!("cannot {verb} a {}", std::any::type_name::<T>()), error)
}
