//! Options and reports that apply to every call made while some future is polled.

use std::any::type_name;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::futures::TaskLocalFuture;

use super::options::{CallInfo, CallOptions};

tokio::task_local! {
    static SCOPE: Scope;
}

/// Adds options to a call, which is any future. They apply to every call made while it is polled.
pub trait CallExt: Future + Sized {
    /// Makes the call with these options. In a layer, around [`Next::run`](crate::middleware::Next::run), they replace
    /// the call's own. An [idempotency key](CallOptions::idempotency_key) reaches only a call that exists already.
    fn with_options(self, options: CallOptions) -> impl Future<Output = Self::Output> {
        async move {
            let (outer, options) = (Scope::current(), Arc::new(options));
            let over = |base: &Option<Arc<CallOptions>>| match base {
                Some(base) => Some(Arc::new(options.over(base))),
                None => Some(options.clone()),
            };
            let from_layers = outer.from_layers.as_ref().map(over);
            let keys =
                if options.idempotency_key.is_some() { outer.keys.around::<Self>() } else { outer.keys };
            SCOPE
                .scope(Scope { options: over(&outer.options), from_layers, info: outer.info, keys }, self)
                .await
        }
    }

    /// Also gives the reply's metadata, the node that answered and the number of attempts.
    fn with_info(self) -> impl Future<Output = (Self::Output, CallInfo)> {
        async move {
            let info = Arc::<Mutex<CallInfo>>::default();
            let output = SCOPE.scope(Scope { info: Some(info.clone()), ..Scope::current() }, self).await;
            (output, std::mem::take(&mut *info.lock()))
        }
    }
}

impl<F: Future> CallExt for F {}

#[derive(Clone, Default)]
pub struct Scope {
    pub options: Option<Arc<CallOptions>>,
    /// `Some` inside a client's layers: those of `options` that the layers have added, if any.
    from_layers: Option<Option<Arc<CallOptions>>>,
    pub info: Option<Arc<Mutex<CallInfo>>>,
    pub keys: KeyScopes,
}

/// The scopes around some code that have set an idempotency key.
///
/// A key names one call. In `proxy.pay().with_options(key)` that call is made outside the key's scope and polled inside
/// it, whereas a local implementation both makes and polls its calls inside. So a call has the innermost key only if it
/// is polled deeper than it was made.
#[derive(Clone, Copy, Default)]
pub struct KeyScopes {
    pub depth: u32,
    /// Whether the innermost is around plain code, such as an `async` block, and not a method of a service's trait.
    pub around_plain_code: bool,
}

impl KeyScopes {
    #[inline]
    pub fn depth() -> u32 {
        SCOPE.try_with(|scope| scope.keys.depth).unwrap_or_default()
    }

    /// Only a service's methods, proxied or local, are known to return a `dyn Future`, and wrappers keep that in their name.
    fn around<F>(self) -> Self {
        let (dyn_future, _) = type_name::<dyn Future<Output = ()>>().split_once('<').unwrap_or_default();
        let around_plain_code = !type_name::<F>().contains(dyn_future);
        Self { depth: self.depth + 1, around_plain_code }
    }
}

impl Scope {
    #[inline]
    pub fn current() -> Self {
        SCOPE.try_with(Clone::clone).unwrap_or_default()
    }

    /// Runs a client's layers, and keeps what they add apart from what the call came with.
    pub fn around_layers<F: Future>(start: impl FnOnce() -> F) -> TaskLocalFuture<Self, F> {
        let scope = Self { from_layers: Some(None), info: None, ..Self::current() };
        SCOPE.scope(scope.clone(), SCOPE.sync_scope(scope, start))
    }

    /// The options that layers have added. On a task that a layer has spawned, that is all of them.
    pub fn added_by_layers(&self) -> Option<&CallOptions> {
        self.from_layers.as_ref().unwrap_or(&self.options).as_deref()
    }
}
