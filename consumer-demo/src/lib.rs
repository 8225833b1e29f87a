//! Calls the demo services.
