//! The path that each method has, and the pages that describe the methods.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use rpc_contract::{Catalog, JsonForm, OpenApi};

use crate::provider::accept::host::{Host, count_refusal};
use crate::provider::admit::{Account, Binding, HostedMethod, Job};
use crate::transport::{JsonExtras, PathFormat};
use crate::wire::envelope::{CallHead, Expects};
use crate::{CallId, Result};

/// A provider's contracts. Making them decodes many trial values, so each part is made when it is first needed.
#[derive(Default)]
pub struct Contracts {
    catalog: OnceLock<Catalog>,
    services_page: OnceLock<Bytes>,
    openapi_page: OnceLock<Bytes>,
    format: Arc<PathFormat>,
}

/// A method that is called at its own path.
pub struct MethodPath {
    route: Arc<HostedMethod>,
    format: Arc<PathFormat>,
    pub form: Arc<JsonForm>,
}

/// The service, the version and the method in `/SERVICE/VERSION/METHOD`, still escaped.
pub fn names_in(path: &str) -> Option<[&str; 3]> {
    let mut parts = path.strip_prefix('/')?.split('/');
    let names = [parts.next()?, parts.next()?, parts.next()?];
    parts.next().is_none().then_some(names)
}

impl Contracts {
    pub fn services_page(&self, host: &Host) -> Bytes {
        self.services_page
            .get_or_init(|| serde_json::to_vec(self.catalog(host)).unwrap_or_default().into())
            .clone()
    }

    pub fn openapi_page(&self, host: &Host) -> Bytes {
        let write = || {
            let mut openapi = OpenApi::default();
            openapi.needs_token = Some(host.credentials.has_tokens());
            openapi.needs_certificate = host.credentials.needs_certificate();
            openapi.document(&self.catalog(host).services).to_string().into()
        };
        self.openapi_page.get_or_init(write).clone()
    }

    /// `names` are from [`names_in`].
    pub fn find(&self, host: &Host, names: [&str; 3]) -> Result<MethodPath> {
        let [service, version, method] = names.map(|name| percent_decode_str(name).decode_utf8_lossy());
        let route = host.table.find(&service, &version, &method)?.clone();
        // From the whole contract, as the document is: one method's schema may describe a type for the others.
        let form = self.format.form(route.method.spec, || {
            let contract =
                self.catalog(host).find(&service, &version).expect("a hosted service has a contract");
            JsonForm::new(contract, contract.method(&method).expect("a contract has every method"))
        });
        Ok(MethodPath { route, format: self.format.clone(), form })
    }

    fn catalog(&self, host: &Host) -> &Catalog {
        self.catalog.get_or_init(|| host.table.catalog())
    }
}

impl MethodPath {
    /// `body` is the object of arguments, and may be left out.
    pub fn admit(&self, body: Bytes, extras: JsonExtras, account: &Arc<Account>) -> Result<Box<Job>> {
        extras.metadata.check().map_err(|violation| count_refusal(violation.into()))?;
        let binding = Binding::new(&self.route, account, Expects::JSON).map_err(count_refusal)?;
        let arguments = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body) {
            [] => Bytes::from_static(b"{}"),
            json => body.slice_ref(json),
        };
        let timeout = extras.timeout.or(binding.method().spec.timeout);
        let head = CallHead { call_id: CallId::random(), timeout, repeat: false, metadata: extras.metadata };
        binding.admit_formatted(head, arguments, self.format.clone())
    }
}
