//! One implementation of a service, with the settings that apply to it alone.

use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::admission::Admission;
use crate::Proxy;
use crate::generated::{Definition, Invocation, Returned, ServedBy};
use crate::middleware::{Layers, Middleware};

/// An implementation of a service, ready for [`ProviderBuilder::service`](crate::ProviderBuilder::service).
///
/// `#[rpc_service]` names it for each trait: `HelloServiceServer` is `Server<HelloServiceClient>`.
#[must_use]
pub struct Server<P> {
    pub(super) hosting: Hosting,
    proxy: PhantomData<fn() -> P>,
}

pub(super) struct Hosting {
    pub definition: &'static Definition,
    pub version: String,
    pub handler: Arc<dyn Handler>,
    pub layers: Layers,
    pub admission: Option<Admission>,
    pub method_admission: Vec<(String, Admission)>,
    pub callers: Option<Vec<String>>,
    pub method_callers: Vec<(String, Vec<String>)>,
}

pub trait Handler: Send + Sync {
    fn call(&self, call: Invocation) -> BoxFuture<'_, Returned>;
}

struct Implementation<P, T: ?Sized>(Arc<T>, PhantomData<fn() -> P>);

impl<P: ServedBy<T>, T: Send + Sync + ?Sized> Handler for Implementation<P, T> {
    fn call(&self, call: Invocation) -> BoxFuture<'_, Returned> {
        P::dispatch(&self.0, call)
    }
}

impl<P: Proxy> Server<P> {
    /// Serves `implementation` under the version that the trait declares.
    pub fn new<T: Send + Sync + 'static>(implementation: T) -> Self
    where
        P: ServedBy<T>,
    {
        Self::from_arc(Arc::new(implementation))
    }

    /// Serves an implementation that is shared, or an `Arc<dyn Trait>`.
    pub fn from_arc<T: Send + Sync + ?Sized + 'static>(implementation: Arc<T>) -> Self
    where
        P: ServedBy<T>,
    {
        let hosting = Hosting {
            definition: P::definition(),
            version: P::definition().spec.version.to_owned(),
            handler: Arc::new(Implementation::<P, T>(implementation, PhantomData)),
            layers: Layers::default(),
            admission: None,
            method_admission: Vec::new(),
            callers: None,
            method_callers: Vec::new(),
        };
        Self { hosting, proxy: PhantomData }
    }

    /// Serves it under another version.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.hosting.version = version.into();
        self
    }

    /// Adds a layer around this service's calls, inside the provider's own layers.
    pub fn layer(mut self, layer: impl Middleware) -> Self {
        self.hosting.layers.push(layer);
        self
    }

    /// Limits what this service has in flight, within the provider's limit.
    pub fn admission(mut self, admission: Admission) -> Self {
        self.hosting.admission = Some(admission);
        self
    }

    /// Limits what one method, by its wire name, has in flight.
    pub fn method_admission(mut self, method: impl Into<String>, admission: Admission) -> Self {
        self.hosting.method_admission.push((method.into(), admission));
        self
    }

    /// Lets only these callers in, by the name of their token or certificate. A call through a broker has no name.
    pub fn allow(mut self, callers: impl IntoIterator<Item: Into<String>>) -> Self {
        self.hosting.callers.get_or_insert_default().extend(callers.into_iter().map(Into::into));
        self
    }

    /// Lets only these callers use one method, by its wire name. For that method it replaces [`allow`](Self::allow).
    pub fn allow_method(
        mut self,
        method: impl Into<String>,
        callers: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.hosting.method_callers.push((method.into(), callers.into_iter().map(Into::into).collect()));
        self
    }

    pub(crate) fn hosted_version(&self) -> &str {
        &self.hosting.version
    }
}
