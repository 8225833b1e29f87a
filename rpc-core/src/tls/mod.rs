//! TLS and mutual TLS, from PEM files.
//!
//! The files are read again for each new connection, so a renewed certificate is used without a restart. While they
//! do not make sense together, as halfway through a renewal, the last good ones stay in use.

#[doc(hidden)]
#[allow(missing_docs)]
pub mod pem;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::wire::io::{Io, Secure};
use crate::{Error, ErrorKind, Result};

/// A provider's certificate.
///
/// ```
/// let tls = rpc_core::tls::ServerTls::new("tls/cert.pem", "tls/key.pem").client_ca("tls/ca.pem");
/// let builder = rpc_core::Provider::builder().tls(tls);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerTls(Files);

/// Whom a client trusts, and its own certificate if providers ask for one.
///
/// ```
/// let tls = rpc_core::tls::ClientTls::new("tls/ca.pem").server_name("orders.internal");
/// let builder = rpc_core::Client::builder().tls(tls);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientTls {
    files: Files,
    server_name: Option<String>,
}

#[derive(Clone, Debug)]
struct Files {
    identity: Option<(PathBuf, PathBuf)>,
    authority: Option<PathBuf>,
}

struct Parsed {
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    roots: Option<RootCertStore>,
}

/// A configuration, and the contents of the files that it was last tried with.
struct Reloading<C> {
    files: Files,
    build: fn(Parsed) -> Result<C, rustls::Error>,
    current: Mutex<(Vec<Vec<u8>>, Arc<C>)>,
}

struct Connector {
    config: Reloading<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

impl ServerTls {
    /// The certificate chain, leaf first, and its private key.
    pub fn new(cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self(Files { identity: Some((cert.into(), key.into())), authority: None })
    }

    /// Requires a client certificate from this authority for everything but health. The certificate's first DNS
    /// name, or else its first URI, is the caller's name.
    pub fn client_ca(self, ca: impl Into<PathBuf>) -> Self {
        Self(Files { authority: Some(ca.into()), ..self.0 })
    }

    /// Also gives whether a client certificate is required.
    pub(crate) fn load(self) -> Result<(Arc<dyn Secure>, bool)> {
        let mutual = self.0.authority.is_some();
        Ok((Arc::new(Reloading::new(self.0, server_config)?), mutual))
    }
}

impl ClientTls {
    /// Trusts providers whose certificates come from the authorities in this file.
    pub fn new(ca: impl Into<PathBuf>) -> Self {
        Self { files: Files { identity: None, authority: Some(ca.into()) }, server_name: None }
    }

    /// Shows this certificate chain to providers.
    pub fn identity(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.files.identity = Some((cert.into(), key.into()));
        self
    }

    /// The name that a provider's certificate must have. By default it is the host in the provider's address, which
    /// is usually an IP address.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    pub(crate) fn load(self) -> Result<Arc<dyn Secure>> {
        let server_name = self.server_name.as_deref().map(server_name).transpose()?;
        Ok(Arc::new(Connector { config: Reloading::new(self.files, client_config)?, server_name }))
    }
}

impl Files {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.identity.iter().flat_map(|(cert, key)| [cert, key]).chain(&self.authority)
    }

    /// A few small local files, read in place: far cheaper than the handshake that follows.
    fn read(&self) -> Result<Vec<Vec<u8>>> {
        self.paths().map(|path| std::fs::read(path).map_err(|error| bad_file(path, error))).collect()
    }

    fn parse(&self, contents: &[Vec<u8>]) -> Result<Parsed> {
        type File<'a> = (&'a PathBuf, &'a Vec<u8>);
        fn part<T>((path, contents): File<'_>, parse: fn(&[u8]) -> Result<T, String>) -> Result<T> {
            parse(contents).map_err(|cause| bad_file(path, cause))
        }
        let mut files = self.paths().zip(contents);
        let identity = match self.identity.as_ref().and_then(|_| files.next().zip(files.next())) {
            Some((cert, key)) => Some((part(cert, pem::chain)?, part(key, pem::key)?)),
            None => None,
        };
        Ok(Parsed { identity, roots: files.next().map(|file| part(file, pem::roots)).transpose()? })
    }

    fn build<C>(
        &self,
        contents: &[Vec<u8>],
        build: fn(Parsed) -> Result<C, rustls::Error>,
    ) -> Result<Arc<C>> {
        build(self.parse(contents)?).map(Arc::new).map_err(|error| {
            let paths: Vec<_> = self.paths().map(|path| path.display().to_string()).collect();
            Error::config(format!("the `tls` files {} do not work together: {error}", paths.join(", ")))
        })
    }
}

impl<C> Reloading<C> {
    fn new(files: Files, build: fn(Parsed) -> Result<C, rustls::Error>) -> Result<Self> {
        let contents = files.read()?;
        let config = files.build(&contents, build)?;
        Ok(Self { files, build, current: Mutex::new((contents, config)) })
    }

    fn get(&self) -> Arc<C> {
        let contents = self.files.read();
        let (tried, config) = &mut *self.current.lock();
        if contents.as_deref().unwrap_or_default() != tried {
            *tried = contents.clone().unwrap_or_default();
            match contents.and_then(|contents| self.files.build(&contents, self.build)) {
                Ok(renewed) => *config = renewed,
                Err(error) => tracing::warn!("keeping the last good certificates: {error}"),
            }
        }
        config.clone()
    }
}

fn server_config(parsed: Parsed) -> Result<ServerConfig, rustls::Error> {
    let builder =
        ServerConfig::builder_with_provider(pem::provider().into()).with_safe_default_protocol_versions()?;
    let builder = match parsed.roots {
        None => builder.with_no_client_auth(),
        // A client with no certificate is turned away per request, so that it can see health, and why.
        Some(roots) => {
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), pem::provider().into())
                .allow_unauthenticated();
            builder.with_client_cert_verifier(
                verifier.build().map_err(|error| rustls::Error::General(error.to_string()))?,
            )
        }
    };
    let (chain, key) = parsed.identity.ok_or(rustls::Error::NoCertificatesPresented)?;
    let mut config = builder.with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

fn client_config(parsed: Parsed) -> Result<ClientConfig, rustls::Error> {
    pem::client_config(parsed.roots.unwrap_or_else(RootCertStore::empty).into(), parsed.identity)
}

fn server_name(name: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(name.trim().to_owned())
        .map_err(|_| Error::config(format!("bad TLS `server_name` {name:?}")))
}

fn bad_file(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::config(format!("cannot use the `tls` file {}: {cause}", path.display()))
}

fn failed(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Connect, format!("the TLS handshake failed: {error}"))
}

fn certified_name(certificate: &CertificateDer<'_>) -> String {
    let name = |parsed: webpki::EndEntityCert<'_>| {
        parsed.valid_dns_names().chain(parsed.valid_uri_names()).next().map(str::to_owned)
    };
    webpki::EndEntityCert::try_from(certificate).ok().and_then(name).unwrap_or_default()
}

#[async_trait::async_trait]
impl Secure for Reloading<ServerConfig> {
    async fn handshake(&self, socket: TcpStream, _: &str) -> Result<(Box<dyn Io>, Option<String>)> {
        let stream = TlsAcceptor::from(self.get()).accept(socket).await.map_err(failed)?;
        let name = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(certified_name);
        Ok((Box::new(stream), name))
    }
}

#[async_trait::async_trait]
impl Secure for Connector {
    async fn handshake(&self, socket: TcpStream, host: &str) -> Result<(Box<dyn Io>, Option<String>)> {
        let name = self.server_name.clone().map_or_else(|| server_name(host), Ok)?;
        Ok((
            Box::new(TlsConnector::from(self.config.get()).connect(name, socket).await.map_err(failed)?),
            None,
        ))
    }
}

impl Io for client::TlsStream<TcpStream> {}
impl Io for server::TlsStream<TcpStream> {}
