//! The values of calls as protobuf messages.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rpc_codec::{Codec, CodecError, Input, Root};
use rpc_core::transport::{Format, Grant, Limits, MethodSpec, Part, Value, Values};
use rpc_core::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::bind::{Arguments, BoundMethod, BoundService};
use crate::proto::config;
use crate::wire::code::Code;
use crate::wire::frames;
use crate::wire::status;

/// Gives the code and the message for a typed error, if it is of the type that it knows.
pub type Classifier = Arc<dyn Fn(&Value) -> Option<(Code, String)> + Send + Sync>;

/// The bound services.
///
/// What it encodes is ready to send: a message has gRPC's prefix, so that no copy is made to add one, and a typed error
/// is a [`TypedError`]. What it decodes is a bare message.
#[derive(Clone, Default)]
pub struct Protobuf {
    pub services: Vec<Arc<BoundService>>,
    pub classifiers: Vec<Classifier>,
    /// The positions of a method's service and of the method, by the address of its spec.
    positions: FxHashMap<usize, (usize, usize)>,
}

impl Protobuf {
    pub fn add(&mut self, service: BoundService) {
        for (position, method) in service.methods.iter().enumerate() {
            self.positions.insert(std::ptr::from_ref(method.spec).addr(), (self.services.len(), position));
        }
        self.services.push(Arc::new(service));
    }

    pub fn find(&self, method: &MethodSpec) -> Result<(&Arc<BoundService>, &BoundMethod)> {
        let unbound = || config("its trait has no `.proto` file: give it one with `Grpc::service`");
        let (service, position) =
            self.positions.get(&std::ptr::from_ref(method).addr()).ok_or_else(unbound)?;
        Ok((&self.services[*service], &self.services[*service].methods[*position]))
    }

    /// With no classifier the code is left to the error's kind, and the message is the error's JSON.
    fn status(&self, method: &BoundMethod, error: &Value, details: Vec<u8>, limits: Limits) -> TypedError {
        let json = method.spec.error.as_ref().and_then(|ty| ty.encode(error, Codec::Json, limits).ok());
        let json =
            json.map(|json| String::from_utf8_lossy(&json.into_bytes()).into_owned()).unwrap_or_default();
        let wrapped = serde_json::from_str(&json).ok().and_then(wrapped_message);
        let (code, display) = self.classifiers.iter().find_map(|classify| classify(error)).unzip();
        TypedError {
            code: code.map_or(0, |code| code as i32),
            is_wrapper: wrapped.is_some(),
            message: wrapped.or(display).unwrap_or(json),
            details: method.error.as_ref().map(|(name, _)| status::pack(name, details)),
        }
    }
}

/// What the format makes of a typed error. It never leaves the provider in this form.
#[derive(Message)]
pub struct TypedError {
    /// 0 if none was chosen.
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, optional, tag = "3")]
    pub details: Option<prost_types::Any>,
    /// Whether it holds an [`Error`] and nothing else. The message is then that error's.
    #[prost(bool, tag = "4")]
    pub is_wrapper: bool,
}

fn wrapped_message(json: serde_json::Value) -> Option<String> {
    let serde_json::Value::Object(mut object) = json else { return None };
    match object.len() {
        1 => wrapped_message(object.into_values().next()?),
        3 if object.contains_key("kind") && object.contains_key("in_doubt") => {
            object.remove("message")?.as_str().map(String::from)
        }
        _ => None,
    }
}

impl Format for Protobuf {
    fn encode(&self, method: &MethodSpec, part: Part, values: &[Value], limits: Limits) -> Result<Bytes> {
        let (service, method) = self.find(method)?;
        if let (Part::Error, [error]) = (part, values) {
            let mut bytes = Vec::new();
            service.mapping.encode(root(method, part)?, values, &mut bytes, limits).map_err(failed)?;
            return Ok(self.status(method, error, bytes, limits).encode_to_vec().into());
        }
        let root = root(method, part)?;
        let mut bytes = root.buffer();
        frames::append(&mut bytes, |bytes| {
            service.mapping.encode(root, values, bytes, limits).map_err(failed)
        })?;
        Ok(bytes.freeze())
    }

    fn system(&self) -> &'static str {
        "grpc"
    }

    fn append(
        &self,
        method: &MethodSpec,
        part: Part,
        item: Value,
        limits: Limits,
        chunk: &mut Vec<u8>,
    ) -> Result<bool> {
        let (service, method) = self.find(method)?;
        let root = root(method, part)?;
        frames::append(chunk, |chunk| service.mapping.encode(root, &[item], chunk, limits).map_err(failed))?;
        Ok(true)
    }

    fn decode(
        &self,
        method: &MethodSpec,
        part: Part,
        bytes: Bytes,
        limits: Limits,
        grant: Grant<'_>,
    ) -> Result<Values> {
        let (service, method) = self.find(method)?;
        service.mapping.decode(root(method, part)?, Input::Shared(&bytes), limits, grant).map_err(failed)
    }
}

fn root(method: &BoundMethod, part: Part) -> Result<Root<'_>> {
    let spec = method.spec;
    let (ty, kind) = match (part, &method.arguments) {
        (Part::Arguments, Arguments::Fields(message)) => return Ok(Root::Arguments(&spec.args, *message)),
        (Part::Arguments, Arguments::Whole(kind)) => {
            (spec.args.iter().next().map(|only| only.ty()), Some(kind))
        }
        (Part::ArgumentItem, _) => (part.type_in(spec), method.item.as_ref()),
        (Part::Reply, _) => (part.type_in(spec), Some(&method.reply)),
        (Part::Error, _) => (part.type_in(spec), method.error.as_ref().map(|(_, kind)| kind)),
    };
    let (ty, kind) = ty.zip(kind).ok_or_else(|| config(format!("{} has no such value", spec.name)))?;
    Ok(Root::Whole(ty, kind))
}

fn failed(error: CodecError) -> Error {
    Error::new(
        if error.over_limit() { ErrorKind::TooLarge } else { ErrorKind::BadRequest },
        error.to_string(),
    )
}
