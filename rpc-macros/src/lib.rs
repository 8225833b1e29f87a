//! The `#[rpc_service]` attribute. Use it through `rpc-core`.
