//! How requests reach a provider: its port, HTTP, upgraded sessions, and other transports.

mod auth;
mod connections;
mod dispatch;
mod drain;
mod host;
pub mod http;
mod http_io;
pub mod listener;
mod session;

pub use auth::Credentials;
pub use connections::Connections;
pub use host::{Host, Timeouts};
pub use http::{HttpService, ResponseBody};
