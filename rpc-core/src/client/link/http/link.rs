//! A way to one provider that has been dialled, and the choice of codec on it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rpc_codec::Codec;
use rustc_hash::FxHashSet;
use tokio::time::Instant;

use super::dial::{Dialer, Peer};
use super::mux::{Mux, Observer};
use super::post::Post;
use crate::Result;
use crate::client::link::request::{RemoteMethod, Request, Response};
use crate::wire::envelope::Status;

/// The endpoint and every open call hold it. When the last lets go, the connection closes.
///
/// Aligned so that its reference count, which every call writes, has a cache line to itself.
#[repr(align(128))]
pub struct Link {
    carrier: Carrier,
    /// The ids of the methods whose argument types differ in the provider's build, and which so go by name.
    mismatches: Mutex<FxHashSet<u64>>,
    has_mismatches: AtomicBool,
}

enum Carrier {
    Mux(Mux),
    Post(Post),
}

impl Link {
    pub async fn dial(dialer: Arc<Dialer>, peer: Peer, observer: Weak<dyn Observer>) -> Result<Arc<Self>> {
        let carrier = match dialer.upgrade(&peer).await? {
            Some(upgraded) => Carrier::Mux(Mux::start(upgraded, observer, dialer.limits)),
            None => Carrier::Post(Post::new(dialer, peer)),
        };
        Ok(Arc::new(Self { carrier, mismatches: Mutex::default(), has_mismatches: false.into() }))
    }

    #[inline]
    pub fn mux(&self) -> Option<&Mux> {
        match &self.carrier {
            Carrier::Mux(mux) => Some(mux),
            Carrier::Post(_) => None,
        }
    }

    #[inline]
    pub fn takes_calls(&self) -> bool {
        !self.is_spent() && !self.mux().is_some_and(Mux::is_silent)
    }

    /// Whether it will never take a call again.
    #[inline]
    pub fn is_spent(&self) -> bool {
        match &self.carrier {
            Carrier::Mux(mux) => mux.is_spent(),
            Carrier::Post(post) => post.is_old(),
        }
    }

    /// Sends positional arguments in the hope that both builds agree, and again by name if they don't.
    pub async fn send(self: &Arc<Self>, request: &mut Request<'_>) -> Result<Response> {
        let mut codec = request.codec;
        if codec.is_positional() && !self.may_be_positional(request.method) {
            codec = Codec::Named;
        }
        loop {
            let (reply, mut items) = match &self.carrier {
                Carrier::Mux(mux) => mux.exchange(request, codec).await?,
                Carrier::Post(post) => (Box::pin(post.exchange(request, codec)).await?, None),
            };
            if !matches!(reply.status, Status::Mismatch) || !codec.is_positional() {
                if let Some(items) = &mut items {
                    items.keep(self.clone());
                }
                return Response::new(reply, items);
            }
            request.refused();
            request.now = Instant::now();
            self.note_mismatch(request.method);
            codec = Codec::Named;
        }
    }

    #[inline]
    fn may_be_positional(&self, method: &RemoteMethod) -> bool {
        method.target().expects.request_print.is_some()
            && !(self.has_mismatches.load(Relaxed) && self.mismatches.lock().contains(&method.id()))
    }

    fn note_mismatch(&self, method: &RemoteMethod) {
        if self.mismatches.lock().insert(method.id()) {
            let target = method.target();
            tracing::info!(
                "the provider of {target} was built with other argument types, so they go by name"
            );
        }
        self.has_mismatches.store(true, Relaxed);
    }
}
