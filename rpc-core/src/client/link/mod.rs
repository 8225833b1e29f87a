//! The HTTP transport's client half: one upgraded connection to a node, or POSTs where a proxy allows no upgrade.

mod dial;
mod liveness;
mod mux;
mod pending;
mod post;
mod receive;
mod vigil;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use dial::{Dialer, Peer};
pub use liveness::TICK;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::wire::envelope::Target;

#[derive(Clone)]
pub enum Link {
    Mux(Arc<mux::Mux>),
    Post(Arc<post::Post>),
}

/// The methods whose types differ in the build behind a link, and which so go by name.
#[derive(Default)]
pub struct Mismatches {
    any: AtomicBool,
    targets: Mutex<FxHashSet<usize>>,
}

impl Link {
    pub fn takes_calls(&self) -> bool {
        !self.is_spent() && !self.is_silent()
    }

    /// Whether it will never take a call again.
    pub fn is_spent(&self) -> bool {
        match self {
            Self::Mux(mux) => mux.connection.spent.load(Relaxed),
            Self::Post(post) => post.is_old(),
        }
    }

    pub fn is_silent(&self) -> bool {
        matches!(self, Self::Mux(mux) if mux.connection.silent.load(Relaxed))
    }

    pub fn mismatches(&self) -> &Mismatches {
        match self {
            Self::Mux(mux) => &mux.mismatches,
            Self::Post(post) => &post.mismatches,
        }
    }
}

impl Mismatches {
    pub fn has(&self, target: &Arc<Target>) -> bool {
        self.any.load(Relaxed) && self.targets.lock().contains(&identity(target))
    }

    pub fn add(&self, target: &Arc<Target>) {
        if self.targets.lock().insert(identity(target)) {
            tracing::info!(
                "the provider of {target} was built with other argument types, so they go by name"
            );
        }
        self.any.store(true, Relaxed);
    }
}

/// A generated proxy's targets live as long as their client, so an address tells them apart.
fn identity(target: &Arc<Target>) -> usize {
    Arc::as_ptr(target).addr()
}
