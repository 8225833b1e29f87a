//! The demos, `scripts/demo` and a short chaos run, as real processes.

mod chaos;
mod demos;
mod programs;
mod script;
