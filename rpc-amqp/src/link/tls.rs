//! `amqps://`.

use std::path::Path;
use std::sync::Arc;

use rpc_core::{Error, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::address::{Address, TlsFiles};
use crate::errors::config;

/// What secures one connection. The files are read anew for each, so renewed certificates need no restart.
pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub fn load(address: &Address) -> Result<Self> {
        let TlsFiles { roots, cert, key } = &address.files;
        let mut trusted = RootCertStore::empty();
        trusted.add_parsable_certificates(match roots {
            Some(file) => certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(Arc::new(crypto()))
            .with_safe_default_protocol_versions()
            .map_err(|error| config(format!("cannot set up TLS: {error}")))?
            .with_root_certificates(trusted);
        let settings = match (cert, key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(file)) => {
                let key = PrivateKeyDer::from_pem_slice(read(file)?.as_bytes())
                    .map_err(|_| unusable(file, "it holds no private key in PEM form"))?;
                builder
                    .with_client_auth_cert(certificates(cert)?, key)
                    .map_err(|error| unusable(file, error))?
            }
            _ => return Err(config("the broker URL needs both `certfile` and `keyfile`, or neither")),
        };
        let host = address.uri.authority.host.clone();
        let name = host.try_into().map_err(|error| config(format!("bad host in {address}: {error}")))?;
        Ok(Self { connector: Arc::new(settings).into(), name })
    }

    pub async fn secure(self, stream: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
        self.connector.connect(self.name, stream).await
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes minutes to build")]
pub(crate) fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(read(file)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(unusable(file, "it holds no certificate in PEM form")),
    }
}

fn read(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file).map_err(|error| unusable(file, error))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn unusable(file: &Path, cause: impl std::fmt::Display) -> Error {
    config(format!("cannot use {}: {cause}", file.display()))
}
