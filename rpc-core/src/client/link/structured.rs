//! One node that is called through a [`Protocol`].

use std::sync::Arc;

use futures_util::StreamExt;
use rpc_codec::{Codec, Value};
use tokio::time::Instant;

use super::arguments::Arguments;
use super::ejection::{Ejection, count_ejection};
use super::request::{Body, Request, Response};
use crate::definition::Returned;
use crate::transport::{self, Call, Formatted, Node, Part, Protocol};
use crate::wire::envelope::{Encoded, UserFailure};
use crate::wire::errors::protocol_error;
use crate::wire::stream::{Decoder, ReceivedItems};
use crate::{Error, ErrorKind, Outcome, Printable, Result, Streaming};

pub struct StructuredEndpoint {
    pub protocol: Arc<dyn Protocol>,
    pub node: Node,
    /// There is no connection of ours to probe, so the next call after each ejection is the probe.
    pub ejection: Ejection,
}

impl StructuredEndpoint {
    pub fn new(protocol: Arc<dyn Protocol>, node: Node) -> Self {
        Self { protocol, node, ejection: Ejection::new() }
    }

    pub async fn send(&self, request: &mut Request<'_>) -> Result<Response> {
        let format = self.protocol.format();
        let is_json = format.is_json();
        let formatted =
            request.method.spec.map(|method| Formatted { format, method, limits: request.limits });
        let arguments = match (&formatted, request.arguments) {
            (Some(formatted), Arguments::Typed(values)) => {
                let encode = |values: &[Value]| formatted.encode(Part::Arguments, values);
                values.with_values(&formatted.method.args, request.limits, encode)?
            }
            _ if is_json => request.encode(Codec::Json)?.into_bytes(),
            _ => return Err(Error::new(ErrorKind::Unsupported, "this protocol needs the service's trait")),
        };
        let items = formatted.clone().zip(request.stream.cloned());
        let items = items
            .map(|(formatted, stream)| formatted.encode_items(Part::ArgumentItem, move || stream.take()));
        let target = request.target();
        self.protocol.prepare(&self.node).await.inspect_err(|error| self.failed(error))?;
        request.now = Instant::now();
        let head = request.begin()?;
        let call = Call {
            spec: request.method.spec,
            call_id: head.call_id,
            timeout: head.timeout,
            repeat: head.repeat,
            metadata: head.metadata.clone(),
            items,
            ..Call::new(&target.service, &target.version, &target.method, arguments)
        };
        let reply = self.protocol.call(&self.node, call).await.inspect_err(|error| self.failed(error))?;
        self.ejection.forgive();
        // A caller with no type for an error is shown its JSON, as it is by our own providers.
        let is_error = matches!(reply.body, transport::Body::Error { .. });
        let body = match formatted.filter(|typed| !(is_json && is_error && typed.method.error.is_none())) {
            Some(formatted) => decode(formatted, reply.body)?,
            None => left_as_json(reply.body),
        };
        Ok(Response { metadata: reply.metadata, body })
    }

    fn failed(&self, error: &Error) {
        let unreachable = matches!(error.kind(), ErrorKind::Connect | ErrorKind::Draining)
            && error.outcome() == Outcome::NotRun
            && !error.is_relayed();
        if unreachable && self.ejection.eject(Instant::now()) {
            count_ejection();
            tracing::warn!(node = %Printable(self.node.address()), "avoiding a node: {}", Printable(error.message()));
        }
    }
}

fn left_as_json(body: transport::Body) -> Body {
    let json = |bytes| Encoded { codec: Codec::Json, bytes };
    match body {
        transport::Body::Accepted => Body::Accepted,
        transport::Body::Value(value) => Body::Value(json(value)),
        transport::Body::Error { value, kind, in_doubt } => {
            Body::UserError(json(value), UserFailure { kind, in_doubt })
        }
        transport::Body::Stream(items) => {
            let values = items.map(move |item| Decoder::default().value("a stream item", &json(item?)));
            let items = ReceivedItems::Values(Streaming::until_error(values));
            Body::Decoded(Box::new(Returned::Received(items)), None)
        }
    }
}

fn decode(formatted: Formatted, body: transport::Body) -> Result<Body> {
    let method = formatted.method;
    let (returned, failure) = match body {
        transport::Body::Accepted => return Ok(Body::Accepted),
        transport::Body::Value(value) if !method.streams => {
            (Returned::Value(formatted.decode_one(Part::Reply, value)?), None)
        }
        transport::Body::Stream(items) if method.streams => {
            (Returned::Received(formatted.decode_items(Part::Reply, items)), None)
        }
        transport::Body::Error { value, kind, in_doubt } if method.error.is_some() => (
            Returned::UserError(formatted.decode_one(Part::Error, value)?),
            Some(UserFailure { kind, in_doubt }),
        ),
        other => {
            let found = match other {
                transport::Body::Value(_) => {
                    "one value where the method has a stream (in JSON, `application/x-ndjson`)"
                }
                transport::Body::Stream(_) => "a stream where the method has one value",
                _ => "a typed error where the method has none",
            };
            return Err(protocol_error(found).answer_lost());
        }
    };
    Ok(Body::Decoded(Box::new(returned), failure))
}
