//! Service registries for `rpc-core`.
