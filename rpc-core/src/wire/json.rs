//! The JSON form of calls and answers, for `POST /inner` and for brokers.

use std::borrow::Cow;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use rpc_codec::Payload;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::envelope::{Status, UserFailure};
use super::frame::BULK;
use crate::{Error, ErrorKind, Outcome, Result};

/// The content type of a call and of its answer.
pub const JSON: &str = "application/json";
/// The content type of a reply stream.
pub const LINES: &str = "application/x-ndjson";
/// The header that has a call's deadline.
pub const TIMEOUT_HEADER: &str = "rpc-timeout-ms";
/// Metadata travels in headers whose names start with this.
pub const METADATA_PREFIX: &str = "rpc-meta-";

/// How far into a large request its `args` may begin, for the rest to be left unread.
const LONGEST_HEAD: usize = 1024;

const SPACE: [char; 4] = [' ', '\t', '\n', '\r'];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `service`, `version`, `method` and `args`")]
pub struct Call<'a> {
    #[serde(borrow)]
    pub service: Cow<'a, str>,
    #[serde(borrow)]
    pub version: Cow<'a, str>,
    #[serde(borrow)]
    pub method: Cow<'a, str>,
    /// The text of the arguments, which is empty if there are none. It may not be JSON.
    #[serde(borrow, default, deserialize_with = "text_of_value")]
    pub args: &'a str,
}

#[derive(Serialize, Deserialize)]
struct Failure<'a> {
    #[serde(borrow)]
    error: Cause<'a>,
}

#[derive(Serialize, Deserialize)]
struct Cause<'a> {
    kind: &'a str,
    outcome: &'a str,
    message: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    in_doubt: bool,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    detail: Option<&'a RawValue>,
}

impl<'a> Call<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let bad = |problem| Error::new(ErrorKind::BadRequest, problem);
        let text =
            str::from_utf8(body).map_err(|error| bad(format!("the request must be UTF-8: {error}")))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        if text.len() >= BULK
            && let Some(call) = Self::ending_in_arguments(text)
        {
            return Ok(call);
        }
        serde_json::from_str(text).map_err(|error| bad(format!("the request is not a call in JSON: {error}")))
    }

    /// Finding the end of large arguments takes a fifth as long as the whole call. If the other three members come before
    /// them, they can only end where the request does, and decoding them shows whether that is so.
    fn ending_in_arguments(text: &'a str) -> Option<Self> {
        const KEY: &str = r#""args""#;
        let head = &text[..text[..text.floor_char_boundary(LONGEST_HEAD)].find(KEY)? + KEY.len()];
        let args =
            text[head.len()..].trim_matches(SPACE).strip_prefix(':')?.strip_suffix('}')?.trim_matches(SPACE);
        let without_args = format!("{head}:null}}");
        let Call { service, version, method, .. } = serde_json::from_str(&without_args).ok()?;
        let [service, version, method] = [service, version, method].map(|name| name.into_owned().into());
        (!args.is_empty()).then_some(Self { service, version, method, args })
    }
}

fn text_of_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'de str, D::Error> {
    Ok(<Option<&RawValue>>::deserialize(deserializer)?.map_or("", RawValue::get))
}

pub fn has_type(headers: &HeaderMap, wanted: &str) -> bool {
    let essence =
        headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    essence.is_some_and(|essence| essence.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes()))
}

/// The body that answers a call.
pub fn answer(status: Status<Payload>) -> Vec<u8> {
    match status {
        Status::Value(payload) => result(&payload),
        Status::UserError(payload, UserFailure { kind, in_doubt }) => {
            let error = Error::new(kind, "the method returned an error; see `detail`");
            let error = error.with_outcome(Outcome::Ran).with_doubt(in_doubt);
            failure(&error, serde_json::from_slice(&payload.into_bytes()).ok())
        }
        Status::Error(error) => failure(&error, None),
        // JSON is never positional, and a stream is written line by line.
        Status::Accepted | Status::Stream | Status::Mismatch => br#"{"result":null}"#.to_vec(),
    }
}

fn result(payload: &Payload) -> Vec<u8> {
    const START: &[u8] = br#"{"result":"#;
    // An exact fit becomes `Bytes` without another allocation.
    let mut body = Vec::with_capacity(START.len() + payload.len() + 1);
    body.extend_from_slice(START);
    payload.append_to(&mut body);
    body.push(b'}');
    body
}

pub fn failure(error: &Error, detail: Option<&RawValue>) -> Vec<u8> {
    let (kind, outcome, message) = (error.kind().as_str(), error.outcome().as_str(), error.message().into());
    let error = Cause { kind, outcome, message, in_doubt: error.in_doubt(), detail };
    serde_json::to_vec(&Failure { error }).unwrap_or_default()
}

/// Reads what [`failure`] wrote: the error and its `detail`.
pub fn read_failure(body: &[u8]) -> Option<(Error, Option<&RawValue>)> {
    let Failure { error } = serde_json::from_slice(body).ok()?;
    let outcome = Outcome::ALL.into_iter().find(|outcome| outcome.as_str() == error.outcome)?;
    let read = Error::new(ErrorKind::from_name(error.kind), error.message);
    Some((read.with_outcome(outcome).with_doubt(error.in_doubt), error.detail))
}
