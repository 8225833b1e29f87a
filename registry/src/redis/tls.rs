//! TLS to Redis.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use rpc_core::Result;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::url::{self, Url};

/// The files are read for each connection, so renewed certificates need no restart.
#[derive(Clone)]
pub(super) struct Tls {
    roots: Roots,
    /// The files of the certificate chain and of its key.
    identity: Option<(String, String)>,
    server_name: Option<ServerName<'static>>,
}

#[derive(Clone)]
enum Roots {
    File(String),
    System(Arc<RootCertStore>),
}

impl Tls {
    pub fn from_url(url: &mut Url) -> Result<Self> {
        let roots = url.option("tls_ca")?.map_or_else(system_roots, |file| Ok(Roots::File(file)))?;
        let identity = match (url.option("tls_cert")?, url.option("tls_key")?) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => return Err(url::bad("options `tls_cert` and `tls_key` go together")),
        };
        let server_name = url.option("tls_server_name")?.map(ServerName::try_from).transpose();
        let server_name = server_name.map_err(|_| url::bad("option `tls_server_name` is not a host name"))?;
        let tls = Self { roots, identity, server_name };
        tls.config().map_err(url::bad)?;
        Ok(tls)
    }

    pub async fn secure(&self, host: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = self.server_name.clone().map_or_else(|| ServerName::try_from(host.to_owned()), Ok);
        let tls = self.clone();
        let config = tokio::task::spawn_blocking(move || tls.config()).await?.map_err(io::Error::other)?;
        let secured = TlsConnector::from(Arc::new(config)).connect(name.map_err(io::Error::other)?, stream);
        secured.await.map_err(|cause| io::Error::other(format!("the TLS handshake failed: {cause}")))
    }

    fn config(&self) -> Result<ClientConfig, String> {
        let roots = match &self.roots {
            Roots::System(roots) => roots.clone(),
            Roots::File(file) => {
                let mut roots = RootCertStore::empty();
                for certificate in read_pem::<CertificateDer>("tls_ca", "certificate", file)? {
                    roots.add(certificate).map_err(fault("tls_ca"))?;
                }
                Arc::new(roots)
            }
        };
        // Naming the provider keeps rustls from panicking when other crates' features select a second one.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| cause.to_string())?
            .with_root_certificates(roots);
        let Some((cert, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let chain = read_pem("tls_cert", "certificate", cert)?;
        let key = read_pem::<PrivateKeyDer>("tls_key", "private key", key)?.swap_remove(0);
        builder.with_client_auth_cert(chain, key).map_err(fault("tls_key"))
    }
}

fn system_roots() -> Result<Roots> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(url::bad("this system has no root certificates; name a file with option `tls_ca`"));
    }
    Ok(Roots::System(Arc::new(roots)))
}

/// At least one item. A parser's own error is left out, since it may quote a line of a key.
fn read_pem<T: PemObject>(option: &str, what: &str, file: &str) -> Result<Vec<T>, String> {
    let text = std::fs::read_to_string(file).map_err(fault(option))?;
    let items: Result<Vec<T>, pem::Error> =
        T::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes()).collect();
    items
        .ok()
        .filter(|items| !items.is_empty())
        .ok_or_else(|| fault(option)(format!("it holds no PEM {what}")))
}

fn fault<E: Display>(option: &str) -> impl Fn(E) -> String {
    move |cause| format!("cannot use the file in option `{option}`: {cause}")
}
