//! One provider of one service, as a client sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use tokio::time::Instant;

use super::health::Health;
use super::load::Load;
use super::store::KnownStore;
use crate::client::link::Endpoint;
use crate::once::wire::StoreId;
use crate::throttle::Throttle;

/// No two nodes in a process have the same.
#[derive(Clone, Copy, PartialEq)]
pub struct NodeId(u64);

/// Aligned so that its reference count, which every call writes, has a cache line to itself.
#[repr(align(128))]
pub struct Node {
    pub id: NodeId,
    pub endpoint: Endpoint,
    pub load: Load,
    /// `None` until a `once` call has asked.
    pub store: ArcSwapOption<KnownStore>,
    pub(super) health: Health,
    pub(super) log: Throttle,
}

impl Node {
    pub(super) fn new(endpoint: Endpoint) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NodeId(NEXT_ID.fetch_add(1, Relaxed));
        Arc::new(Self {
            id,
            endpoint,
            load: Load::new(),
            store: ArcSwapOption::empty(),
            health: Health::new(),
            log: Throttle::default(),
        })
    }

    pub fn address(&self) -> &str {
        self.endpoint.address()
    }

    /// Notes the store that the node has announced. If that is the one that was asked for, its slots keep their numbers.
    pub fn learn_store(&self, id: StoreId, asked_for: Option<&Arc<KnownStore>>) -> Arc<KnownStore> {
        let store = asked_for.filter(|known| known.id == id).cloned().unwrap_or_else(|| KnownStore::new(id));
        self.store.store(Some(store.clone()));
        store
    }

    #[inline]
    pub(super) fn is_healthy(&self, now: Instant) -> bool {
        self.endpoint.is_up(now) && !self.health.is_ejected(now)
    }
}
