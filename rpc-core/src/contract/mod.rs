//! What a service promises its callers.

mod spec;

use serde::{Deserialize, Serialize};
pub(crate) use spec::MethodSpec;
pub use spec::{Described, ServiceSpec};

/// One version of one service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contract {
    /// The service's name on the wire.
    pub name: String,
    /// The service's version.
    pub version: String,
    /// The trait's doc comment.
    pub doc: String,
    /// The methods, in the trait's order.
    pub methods: Vec<Method>,
}

/// One method of a [`Contract`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Method {
    /// The method's name on the wire.
    pub name: String,
    /// The method's doc comment.
    pub doc: String,
}

impl Contract {
    /// The contract of a generated proxy.
    pub fn of<P: Described>() -> Self {
        Self::from_spec(P::spec(), P::spec().version)
    }

    pub(crate) fn from_spec(spec: &ServiceSpec, version: &str) -> Self {
        let methods =
            spec.methods.iter().map(|m: &MethodSpec| Method { name: m.name.into(), doc: m.doc.into() });
        Self {
            name: spec.name.into(),
            version: version.into(),
            doc: spec.doc.into(),
            methods: methods.collect(),
        }
    }
}

/// The body of `GET /inner/services`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    format: u32,
    /// One entry for each version of each service.
    pub services: Vec<Contract>,
}

impl Catalog {
    /// A catalog in the current format.
    pub fn new(services: Vec<Contract>) -> Self {
        Self { format: 1, services }
    }
}
