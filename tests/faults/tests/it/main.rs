//! Clients and providers under faults, on real sockets.

mod admin;
mod admission;
mod balancing;
mod deadlines;
mod discovery;
mod drain;
mod exposure;
mod health;
mod hedging;
mod raw;
mod redis;
#[cfg(target_os = "linux")]
mod resources;
mod slow_peers;
mod support;
mod tls;
mod tokens;
