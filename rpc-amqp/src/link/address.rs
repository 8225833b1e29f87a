//! A broker's URL.

use std::fmt;
use std::path::PathBuf;

use lapin::uri::{AMQPScheme, AMQPUri};
use rpc_core::Result;

use crate::errors::config;
use crate::names::Namespace;

/// A silent broker is given up after twice this many seconds. RabbitMQ's own offer is 60.
const HEARTBEAT: u16 = 10;
const OPTIONS: &str =
    "namespace, heartbeat, connection_timeout, channel_max, auth_mechanism, cacertfile, certfile and keyfile";

/// Displays without the credentials.
pub(crate) struct Address {
    pub uri: AMQPUri,
    pub namespace: Namespace,
    pub files: TlsFiles,
}

#[derive(Default, PartialEq)]
pub(crate) struct TlsFiles {
    pub roots: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let url = url.trim();
        // An unescaped `/`, `?` or `#` in a password would turn the rest of it into a name that errors quote.
        let after_scheme = url.split_once("://").map_or("", |(_, rest)| rest);
        if after_scheme.split_once(['/', '?', '#']).is_some_and(|(_, tail)| tail.contains('@')) {
            return Err(config(
                "bad broker URL: percent-encode `/`, `?`, `#` and `@` in a password or a name",
            ));
        }
        let mut uri: AMQPUri = url.parse().map_err(|cause| config(format!("bad broker URL: {cause}")))?;
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT);

        let mut address = Self { uri, namespace: Namespace::default(), files: TlsFiles::default() };
        let query = url.split_once('?').map_or("", |(_, query)| query);
        for (option, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*option {
                "namespace" => address.namespace = Namespace::new(&value)?,
                "cacertfile" => address.files.roots = Some((*value).into()),
                "certfile" => address.files.cert = Some((*value).into()),
                "keyfile" => address.files.key = Some((*value).into()),
                "heartbeat" | "connection_timeout" | "channel_max" | "auth_mechanism" => {}
                _ => return Err(config(format!("the broker URL has no option {option:?}, only {OPTIONS}"))),
            }
        }
        if !address.is_tls() && address.files != TlsFiles::default() {
            return Err(config("the broker URL names certificate files, so it must start with amqps://"));
        }
        Ok(address)
    }

    pub fn is_tls(&self) -> bool {
        self.uri.scheme == AMQPScheme::AMQPS
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri { scheme, authority, vhost, .. } = &self.uri;
        match authority.host.contains(':') {
            true => write!(f, "{scheme}://[{}]:{}", authority.host, authority.port)?,
            false => write!(f, "{scheme}://{}:{}", authority.host, authority.port)?,
        }
        if vhost == "/" { Ok(()) } else { write!(f, "/{vhost}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_means_the_default_virtual_host() {
        for url in ["amqp://mq", "amqp://mq/", "amqp://mq/%2f", "amqp://mq/?namespace=a", " amqp://mq\r\n"] {
            assert_eq!(Address::parse(url).unwrap().uri.vhost, "/", "{url}");
        }
    }

    #[test]
    fn a_password_is_never_shown() {
        let address = Address::parse("amqp://ada:s3cret@[::1]/shop").unwrap();
        assert_eq!(address.to_string(), "amqp://[::1]:5672/shop");
        for url in
            ["amqp://ada:12/s3cret@mq", "amqp://ada:1?s3cret@mq", "ada:s3cret@mq", "amqp://a:s3cret@mq:x"]
        {
            let error = Address::parse(url).err().unwrap();
            assert!(!format!("{error:?}").contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn a_mistyped_option_is_named() {
        let error = Address::parse("amqp://mq?namspace=a").err().unwrap();
        assert!(error.message().contains(r#"no option "namspace""#), "{error}");
        let error = Address::parse("amqp://mq?cacertfile=ca.pem").err().unwrap();
        assert!(error.message().contains("amqps://"), "{error}");
    }
}
