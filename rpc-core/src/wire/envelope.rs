//! The fields around a payload: the same in a frame, a binary POST and a broker's message.

use std::fmt;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use rpc_codec::{Codec, Payload};
use rpc_contract::MethodSpec;

use super::errors::{foreign_error, protocol_error};
use crate::error::Verdict;
use crate::metadata::Entry;
use crate::{CallId, Error, ErrorKind, Metadata, Outcome, Result};

/// How many targets one connection may give a number.
pub const MAX_BINDINGS: usize = 1024;

/// The protocol's version, which is the first byte of a message that travels alone.
const VERSION: u8 = 1;

/// The reply metadata that holds the kind of a user's error, unless that is `application`.
const KIND_KEY: &str = "rpc-kind";

const UNBOUND: u16 = u16::MAX;
const NO_TIMEOUT: u64 = u64::MAX;

/// A method, and what the caller's build expects of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub service: String,
    pub version: String,
    pub method: String,
    pub expects: Expects,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expects {
    pub sends_stream: bool,
    pub takes_value: bool,
    pub takes_stream: bool,
    /// The codec that the caller would like the reply in.
    pub reply_codec: Codec,
    pub request_print: Option<u64>,
    pub reply_print: Option<u64>,
}

/// How a call names its target.
pub enum Address<T> {
    Bound(u16),
    Inline(T),
}

pub struct CallHead<M = Metadata> {
    pub call_id: CallId,
    pub timeout: Option<Duration>,
    /// An earlier attempt may have run.
    pub repeat: bool,
    pub metadata: M,
}

/// An answer, with its payload as it is sent or as it arrived.
#[derive(Clone)]
pub struct Reply<P> {
    pub metadata: Metadata,
    pub status: Status<P>,
}

#[derive(Clone)]
pub enum Status<P> {
    Value(P),
    UserError(P, UserFailure),
    Error(Error),
    /// Items follow.
    Stream,
    /// A one-way call was taken on.
    Accepted,
    /// The arguments were positional and the fingerprints differ. Nothing ran; send them again by name.
    Mismatch,
}

/// What the framework knows about an error of the user's own type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UserFailure {
    /// That of the [`Error`] which `From` made it from, or else `Application`.
    pub kind: ErrorKind,
    pub in_doubt: bool,
}

/// How a call failed, for its span, metrics and warnings.
#[derive(Clone, Copy)]
pub struct Failure<'a> {
    pub kind: ErrorKind,
    pub outcome: Outcome,
    pub in_doubt: bool,
    pub cause: &'a str,
}

/// A payload that has arrived.
pub struct Encoded {
    pub codec: Codec,
    pub bytes: Bytes,
}

impl Expects {
    /// A caller with no trait: it sends JSON, and takes whatever the method gives.
    pub const JSON: Self = Self {
        sends_stream: false,
        takes_value: true,
        takes_stream: true,
        reply_codec: Codec::Json,
        request_print: None,
        reply_print: None,
    };

    pub fn of(spec: &MethodSpec, reply_codec: Codec) -> Self {
        Self {
            sends_stream: spec.input.is_some(),
            takes_value: !spec.streams,
            takes_stream: spec.streams,
            reply_codec,
            request_print: spec.request_fingerprint(),
            reply_print: spec.reply_fingerprint(),
        }
    }
}

impl Target {
    pub fn write(&self, out: &mut Vec<u8>) {
        let expects = self.expects;
        for name in [&self.service, &self.version, &self.method] {
            put_text(out, name);
        }
        out.put_u8(bits([expects.sends_stream, expects.takes_value, expects.takes_stream]));
        out.put_u8(expects.reply_codec.to_byte());
        out.put_u64_le(expects.request_print.unwrap_or(0));
        out.put_u64_le(expects.reply_print.unwrap_or(0));
    }

    pub fn read(input: &mut Bytes) -> Result<Self> {
        let (service, version, method) = (name(input)?, name(input)?, name(input)?);
        let [flags, codec] = take(input)?;
        let mut print =
            || take(input).map(|bytes| Some(u64::from_le_bytes(bytes)).filter(|print| *print != 0));
        let expects = Expects {
            sends_stream: flags & 1 != 0,
            takes_value: flags & 2 != 0,
            takes_stream: flags & 4 != 0,
            reply_codec: Codec::from_byte(codec).unwrap_or(Codec::Named),
            request_print: print()?,
            reply_print: print()?,
        };
        Ok(Self { service, version, method, expects })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{} {}", self.service, self.version, self.method)
    }
}

impl CallHead<&Metadata> {
    #[inline(always)]
    pub fn write(&self, address: Address<&Target>, codec: Codec, out: &mut Vec<u8>) {
        match address {
            Address::Bound(binding) => out.put_u16_le(binding),
            Address::Inline(target) => {
                out.put_u16_le(UNBOUND);
                target.write(out);
            }
        }
        out.extend_from_slice(&self.call_id.0);
        let micros = self.timeout.and_then(|timeout| timeout.as_micros().try_into().ok());
        out.extend_from_slice(&micros.unwrap_or(NO_TIMEOUT).to_le_bytes());
        out.extend_from_slice(&[self.repeat.into(), codec.to_byte()]);
        put_metadata(out, self.metadata);
    }

    /// The call as a message that travels alone.
    pub fn standalone(&self, target: &Target, payload: &Payload) -> Bytes {
        standalone(Some(payload), |out| self.write(Address::Inline(target), payload.codec(), out))
    }
}

impl CallHead {
    /// Reads a whole call: its target, its head and its arguments.
    #[inline(always)]
    pub fn read(mut message: Bytes) -> Result<(Address<Target>, Self, Encoded)> {
        let input = &mut message;
        let address = match u16::from_le_bytes(take(input)?) {
            UNBOUND => Address::Inline(Target::read(input)?),
            binding => Address::Bound(binding),
        };
        let call_id = CallId(take(input)?);
        let [micros @ .., flags, codec_byte, pairs] = take::<11>(input)?;
        let (micros, codec) = (u64::from_le_bytes(micros), codec(codec_byte)?);
        let timeout = (micros != NO_TIMEOUT).then(|| Duration::from_micros(micros));
        let head = Self { call_id, timeout, repeat: flags & 1 != 0, metadata: metadata(input, pairs)? };
        Ok((address, head, Encoded { codec, bytes: message }))
    }
}

impl<P> From<Error> for Reply<P> {
    fn from(mut error: Error) -> Self {
        Self { metadata: error.take_metadata(), status: Status::Error(error) }
    }
}

impl<P> From<Status<P>> for Reply<P> {
    fn from(status: Status<P>) -> Self {
        Self { metadata: Metadata::new(), status }
    }
}

impl<'a> From<&'a Error> for Failure<'a> {
    fn from(error: &'a Error) -> Self {
        Self {
            kind: error.kind(),
            outcome: error.outcome(),
            in_doubt: error.in_doubt(),
            cause: error.message(),
        }
    }
}

/// An error of the user's own type is a value, so it is not shown.
impl From<UserFailure> for Failure<'_> {
    fn from(UserFailure { kind, in_doubt }: UserFailure) -> Self {
        Self { kind, outcome: Outcome::Ran, in_doubt, cause: "an error of the method's own type" }
    }
}

impl<P> Status<P> {
    #[inline]
    pub fn failure(&self) -> Option<Failure<'_>> {
        match self {
            Self::Error(error) => Some(error.into()),
            Self::UserError(_, failure) => Some((*failure).into()),
            _ => None,
        }
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Error(error) => Verdict::of(error),
            Self::UserError(_, failure) => Verdict { outcome: Outcome::Ran, in_doubt: failure.in_doubt },
            Self::Value(_) | Self::Stream | Self::Accepted => Verdict::SUCCEEDED,
            Self::Mismatch => Verdict::NOT_RUN,
        }
    }
}

impl Reply<Payload> {
    /// Why the call failed, for a reader that does not have the user's error type.
    pub fn error(&self) -> Option<Error> {
        match &self.status {
            Status::Error(error) => Some(error.clone().with_all_metadata(&self.metadata)),
            Status::UserError(payload, failure) => {
                let mut detail = Vec::new();
                payload.append_to(&mut detail);
                Some(foreign_error(failure.kind, payload.codec(), &detail).with_doubt(failure.in_doubt))
            }
            _ => None,
        }
    }

    /// How many bytes its value has.
    pub fn payload_len(&self) -> usize {
        match &self.status {
            Status::Value(payload) | Status::UserError(payload, _) => payload.len(),
            _ => 0,
        }
    }

    /// Splits into a writer of the head, and the payload that follows it.
    #[inline(always)]
    pub fn into_parts(self) -> (impl FnOnce(&mut Vec<u8>), Option<Payload>) {
        let Self { mut metadata, status } = self;
        let (code, in_doubt, payload, error) = match status {
            Status::Value(payload) => (0, false, Some(payload), None),
            Status::UserError(payload, UserFailure { kind, in_doubt }) => {
                if kind != ErrorKind::Application && metadata.has_room(KIND_KEY.len() + kind.as_str().len()) {
                    metadata.insert(KIND_KEY, kind.as_str());
                }
                (1, in_doubt, Some(payload), None)
            }
            Status::Error(error) => (2, false, None, Some(error)),
            Status::Stream => (3, false, None, None),
            Status::Accepted => (4, false, None, None),
            Status::Mismatch => (5, false, None, None),
        };
        let codec = payload.as_ref().map_or(Codec::Named, Payload::codec);
        let head = move |out: &mut Vec<u8>| {
            out.extend_from_slice(&[code, in_doubt.into(), codec.to_byte()]);
            put_metadata(out, &metadata);
            if let Some(error) = &error {
                put_error(out, error);
            }
        };
        (head, payload)
    }

    /// The reply as a message that travels alone.
    pub fn standalone(self) -> Bytes {
        let (head, payload) = self.into_parts();
        standalone(payload.as_ref(), head)
    }
}

impl Reply<Encoded> {
    #[inline(always)]
    pub fn read(mut input: Bytes) -> Result<Self> {
        let [code, flags, codec_byte, pairs] = take(&mut input)?;
        let (codec, mut metadata) = (codec(codec_byte)?, metadata(&mut input, pairs)?);
        let status = match code {
            0 => Status::Value(Encoded { codec, bytes: input }),
            1 => {
                let kind = metadata
                    .remove(KIND_KEY)
                    .map_or(ErrorKind::Application, |name| ErrorKind::from_name(&name));
                Status::UserError(
                    Encoded { codec, bytes: input },
                    UserFailure { kind, in_doubt: flags & 1 != 0 },
                )
            }
            2 => Status::Error(read_error(input)?),
            3 => Status::Stream,
            4 => Status::Accepted,
            5 => Status::Mismatch,
            _ => return Err(protocol_error(format_args!("unknown reply status {code}"))),
        };
        Ok(Self { metadata, status })
    }
}

/// Checks and removes the version of a message that travelled alone.
pub fn open_standalone(mut message: Bytes) -> Result<Bytes> {
    match take(&mut message)? {
        [VERSION] => Ok(message),
        [other] => Err(protocol_error(format_args!(
            "a message of version {other}, where this build reads {VERSION}"
        ))),
    }
}

pub fn put_error(out: &mut Vec<u8>, error: &Error) {
    put_text(out, error.kind().as_str());
    out.extend_from_slice(&[error.outcome() as u8, bits([error.in_doubt(), error.is_relayed()])]);
    out.extend_from_slice(error.message().as_bytes());
}

pub fn read_error(mut input: Bytes) -> Result<Error> {
    let kind = ErrorKind::from_name(&name(&mut input)?);
    let [outcome, flags] = take(&mut input)?;
    let outcome = Outcome::ALL.get(usize::from(outcome)).copied().unwrap_or(Outcome::Unknown);
    let error = Error::new(kind, String::from_utf8_lossy(&input)).with_outcome(outcome);
    Ok(error.with_doubt(flags & 1 != 0 && outcome != Outcome::Unknown).with_relayed(flags & 2 != 0))
}

#[inline]
fn codec(byte: u8) -> Result<Codec> {
    Codec::from_byte(byte).ok_or_else(|| protocol_error(format_args!("unknown codec {byte}")))
}

#[inline]
pub fn take<const N: usize>(input: &mut Bytes) -> Result<[u8; N]> {
    let bytes = *input.first_chunk().ok_or_else(cut_short)?;
    input.advance(N);
    Ok(bytes)
}

fn split(input: &mut Bytes, len: usize) -> Result<Bytes> {
    if len <= input.len() { Ok(input.split_to(len)) } else { Err(cut_short()) }
}

fn cut_short() -> Error {
    protocol_error("a message ends too early")
}

fn standalone(payload: Option<&Payload>, head: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut out = Vec::with_capacity(128 + payload.map_or(0, Payload::len));
    out.push(VERSION);
    head(&mut out);
    if let Some(payload) = payload {
        payload.append_to(&mut out);
    }
    out.into()
}

fn bits<const N: usize>(flags: [bool; N]) -> u8 {
    flags.into_iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(flag))
}

/// Names and metadata are checked before they get here, so every length fits.
fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_u16_le(text.len() as u16);
    out.extend_from_slice(text.as_bytes());
}

fn text(input: &mut Bytes, limit: usize) -> Result<String> {
    let len = usize::from(u16::from_le_bytes(take(input)?));
    if len > limit {
        return Err(protocol_error(format_args!("a text of {len} bytes, where {limit} is the most")));
    }
    str::from_utf8(&split(input, len)?).map(str::to_owned).map_err(|_| protocol_error("a text is not UTF-8"))
}

fn name(input: &mut Bytes) -> Result<String> {
    text(input, 255)
}

#[inline]
fn put_metadata(out: &mut Vec<u8>, metadata: &Metadata) {
    out.push(metadata.entries().len() as u8);
    for entry in metadata.entries() {
        out.push(entry.travels.into());
        put_text(out, &entry.key);
        put_text(out, &entry.value);
    }
}

#[inline]
fn metadata(input: &mut Bytes, count: u8) -> Result<Metadata> {
    if count == 0 { Ok(Metadata::new()) } else { pairs(input, count) }
}

fn pairs(input: &mut Bytes, count: u8) -> Result<Metadata> {
    let mut metadata = Metadata::new();
    for _ in 0..count {
        let [flags] = take(input)?;
        metadata.put(Entry {
            travels: flags & 1 != 0,
            key: name(input)?,
            value: text(input, Metadata::MAX_BYTES)?,
        });
    }
    metadata.check().map_err(protocol_error)?;
    Ok(metadata)
}
