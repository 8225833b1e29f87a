//! Who may use the console. It calls providers with the operator's token, so that is only the operator's own page.
//!
//! | Against | Check |
//! |---|---|
//! | A site whose name has been pointed at this machine | `Host` is a loopback name |
//! | A site's script or form | `Origin`, if any, is this host |
//! | Another user of this machine | The key, which only the terminal has shown |
//! | A frame, or text that turns into markup | The content security policy |

use std::fmt;
use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

/// A header and not a cookie, since a browser would send a cookie to every other port of this host too.
const KEY_HEADER: &str = "x-console-key";

const RESPONSE_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, some browsers would send the page's own requests with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// New at each start.
#[derive(Clone, Copy)]
pub struct Key(u128);

impl Key {
    pub fn random() -> Self {
        Self(rand::random())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

pub async fn refuse_other_sites(request: Request, next: Next) -> Response {
    let mut response = match is_own(request.headers()) {
        true => next.run(request).await,
        false => {
            (StatusCode::FORBIDDEN, "the console answers only its own page, on loopback\n").into_response()
        }
    };
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn require_key(State(key): State<Key>, request: Request, next: Next) -> Response {
    let shown = request.headers().get(KEY_HEADER).map_or(&[][..], HeaderValue::as_bytes);
    match shown.ct_eq(key.to_string().as_bytes()).into() {
        true => next.run(request).await,
        false => {
            (StatusCode::UNAUTHORIZED, "open the address that `rpcctl console` printed\n").into_response()
        }
    }
}

/// Any port will do, since a tunnel may change it.
fn is_own(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok()) else {
        return false;
    };
    let name = host.host().trim_matches(['[', ']']);
    let loopback =
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    loopback && headers.get(ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}
