//! The registries against real servers, files and processes.

mod conformance;
mod fixtures;
