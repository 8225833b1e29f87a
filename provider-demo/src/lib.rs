//! Serves the demo services.
