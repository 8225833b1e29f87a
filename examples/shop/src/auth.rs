//! Middleware that turns a session into a customer, or refuses the call.

use rpc_core::middleware::{Middleware, Next, Request, from_fn};
use rpc_core::{Context, Error, ErrorKind, Result};

use crate::api::SESSION;

/// Stands in for a session store.
const SESSIONS: [(&str, &str); 2] = [("ada-session", "ada"), ("bob-session", "bob")];

#[derive(Clone)]
struct Customer(&'static str);

/// Lets a call through only with a known session.
pub fn sign_in() -> impl Middleware {
    from_fn(|mut request: Request, next: Next| async move {
        let shown = request.metadata().get(SESSION);
        let (_, name) =
            SESSIONS.iter().find(|(session, _)| Some(*session) == shown).ok_or_else(not_signed_in)?;
        request.insert(Customer(name));
        next.run(request).await
    })
}

/// The customer of the call that is being handled. Without the layer there is none, so a handler fails closed.
pub fn customer() -> Result<&'static str> {
    Context::current().get::<Customer>().map(|customer| customer.0).ok_or_else(not_signed_in)
}

fn not_signed_in() -> Error {
    Error::new(ErrorKind::Unauthenticated, "sign in first")
}
