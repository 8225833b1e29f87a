//! What a service promises its callers.
