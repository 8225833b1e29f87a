//! The traits that the demo provider and consumer share.

use rpc_core::{Result, rpc_service};

/// Greets people.
#[rpc_service(version = "1.0")]
pub trait HelloService {
    /// Gives a greeting for `name`.
    #[rpc(idempotent)]
    async fn say_hello(&self, name: String) -> Result<String>;
}

/// Sees people off.
#[rpc_service(version = "1.0")]
pub trait ByeService {
    /// Gives "NAME says bye".
    #[rpc(idempotent)]
    async fn say_bye(&self, name: String) -> Result<String>;
}
