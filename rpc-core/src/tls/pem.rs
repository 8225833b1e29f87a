//! From PEM files to rustls, for calls, Redis and RabbitMQ alike. An error is the cause alone, for its caller to name
//! the file or the setting.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

pub type Chain = Vec<CertificateDer<'static>>;

/// Named here, because rustls panics when an application's features select two providers or none.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes minutes to build")]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Reads a file with one of the parsers below.
pub fn read<T>(file: impl AsRef<Path>, parse: fn(&[u8]) -> Result<T, String>) -> Result<T, String> {
    parse(&std::fs::read(file).map_err(|error| error.to_string())?)
}

pub fn chain(pem: &[u8]) -> Result<Chain, String> {
    items(pem, "certificate")
}

pub fn key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    Ok(items(pem, "unencrypted private key")?.swap_remove(0))
}

pub fn roots(pem: &[u8]) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    chain(pem)?.into_iter().try_for_each(|root| roots.add(root)).map_err(|error| error.to_string())?;
    Ok(roots)
}

/// The usable ones among the system's own roots.
pub fn system_roots(found: Chain) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found);
    if roots.is_empty() { Err("this system has no root certificates".into()) } else { Ok(roots) }
}

pub fn client_config(
    roots: Arc<RootCertStore>,
    identity: Option<(Chain, PrivateKeyDer<'static>)>,
) -> Result<ClientConfig, rustls::Error> {
    let builder =
        ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
    match identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key),
        None => Ok(builder.with_no_client_auth()),
    }
}

/// At least one item. The parser's own error is left out, since it may quote a line of a key.
fn items<T: PemObject>(pem: &[u8], what: &str) -> Result<Vec<T>, String> {
    let items: Result<Vec<T>, _> =
        T::pem_slice_iter(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)).collect();
    items.ok().filter(|items| !items.is_empty()).ok_or_else(|| format!("it holds no {what} in PEM form"))
}
