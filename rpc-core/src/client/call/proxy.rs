//! What a generated proxy holds.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rpc_codec::Values;
use rpc_contract::Described;

use super::options::CallOptions;
use super::path;
use super::route::Route;
use crate::boxed::pinned_with;
use crate::client::link::{Arguments, TypedArguments};
use crate::definition::{Definition, Returned};

/// A generated proxy, such as `HelloServiceClient`.
pub trait Proxy: Described + Sized + Send + Sync + 'static {
    /// A proxy to the same service whose calls use these options.
    #[must_use]
    fn with_defaults(&self, options: CallOptions) -> Self {
        let Inner { route, defaults } = &*Self::stub(self).0;
        Self::from_stub(Stub::new(route.clone(), options.over(defaults)))
    }

    #[doc(hidden)]
    fn definition() -> &'static Definition;
    #[doc(hidden)]
    fn from_stub(stub: Stub) -> Self;
    /// Not a method, so that it cannot clash with one of the service's.
    #[doc(hidden)]
    fn stub(proxy: &Self) -> &Stub;
}

/// The part of a proxy that does not depend on its trait.
#[doc(hidden)]
#[derive(Clone)]
pub struct Stub(Arc<Inner>);

struct Inner {
    route: Arc<Route>,
    defaults: CallOptions,
}

impl Stub {
    pub(in crate::client) fn new(route: Arc<Route>, defaults: CallOptions) -> Self {
        Self(Arc::new(Inner { route, defaults }))
    }

    /// Calls the method with this number. `R` is its return type.
    pub fn call<R: 'static>(&self, method: usize, mut values: Values) -> BoxFuture<'_, R> {
        let Inner { route, defaults } = &*self.0;
        let types = &route.definition.expect("a generated proxy has a definition").types[method];
        let stream =
            types.input.as_ref().and_then(|input| match (input.erase)(values.remove(input.position)) {
                Returned::Stream(source) => Some(source),
                _ => None,
            });
        pinned_with(|| {
            path::run(route, defaults, method, Arguments::Typed(TypedArguments::new(values)), stream).map(
                |returned| {
                    let mut result = None;
                    (types.join)(returned, &mut result);
                    result.expect("`join` fills its slot")
                },
            )
        })
    }

    /// Calls the one method of a JSON route.
    pub(in crate::client) async fn call_json(&self, arguments: Bytes) -> Returned {
        path::run(&self.0.route, &self.0.defaults, 0, Arguments::Json(arguments), None).await
    }
}

impl fmt::Debug for Stub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let service = &self.0.route.service;
        write!(f, "{}@{}", service.name, service.version)
    }
}
