//! One attempt through a [`Transport`].

use rpc_codec::Codec;

use super::request::{Request, Response};
use crate::Result;
use crate::transport::{Attempt, Transport};
use crate::wire::envelope::{CallHead, Reply, Status, open_standalone};

pub async fn send(transport: &dyn Transport, name: &str, request: &mut Request<'_>) -> Result<Response> {
    request.refuse_streams(name)?;
    // A message may wait for a provider of any build.
    if request.codec.is_positional() {
        request.codec = Codec::Named;
    }
    let (target, oneway) = (request.target(), request.method.oneway);
    let payload = request.encode(request.codec)?;
    let head = request.begin()?;
    let attempt = Attempt {
        service: &target.service,
        version: &target.version,
        method: &target.method,
        call_id: head.call_id,
        program: request.program,
        oneway,
        priority: request.priority,
        remaining: head.timeout.unwrap_or_default(),
        request: CallHead { timeout: head.timeout.filter(|_| !oneway), ..head }.standalone(target, &payload),
    };
    drop(payload);
    match transport.call(attempt).await? {
        Some(reply) => Response::new(Reply::read(open_standalone(reply)?)?, None),
        None => Response::new(Status::Accepted.into(), None),
    }
}
