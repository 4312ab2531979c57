//! A cache without its types, in a form that can be a `static`.

use std::any::{Any, TypeId};
use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use super::Registry;
use super::cache_state::CacheState;
use crate::context::CallContext;
use crate::engine::Engine;
use crate::remote::RemoteTierConfig;

type CacheInitializer = Arc<dyn Fn(&CacheState) + Send + Sync>;

/// A named or implicit cache. It allocates nothing until it is used.
pub(crate) struct CacheCell {
    state: OnceLock<Arc<CacheState>>,
    pub(crate) remote_config: Option<RemoteTierConfig>,
    /// Set for a cache that has no function. It creates the engine of each instance at its first use.
    pub(crate) initializer: Option<CacheInitializer>,
    /// The builder's options that depend on the error type of its loads.
    pub(crate) error_options: Option<Arc<dyn Any + Send + Sync>>,
}

impl CacheCell {
    pub(crate) const fn new() -> Self {
        CacheCell {
            state: OnceLock::new(),
            remote_config: None,
            initializer: None,
            error_options: None,
        }
    }

    /// The engine, if it serves `instantiation` and the call can take the fast path.
    #[inline]
    pub(crate) fn get_fast_path_engine(&self, instantiation: TypeId) -> Option<&Engine> {
        self.get_bound_engine(instantiation)
            .filter(|_| !CallContext::requires_slow_path())
            .map(Arc::as_ref)
    }

    /// The engine, if it serves `instantiation` and no runtime is isolated.
    #[inline]
    pub(crate) fn get_bound_engine(&self, instantiation: TypeId) -> Option<&Arc<Engine>> {
        self.state.get()?.get_engine_for(instantiation).filter(|_| !Registry::is_isolation_active())
    }

    pub(crate) fn get_name(&self) -> Option<&str> {
        Some(self.state.get()?.get_engine()?.get_name())
    }

    /// The cache's state, or its isolated instance under [`isolate`](crate::isolate).
    pub(crate) fn get_state(&self) -> Cow<'_, Arc<CacheState>> {
        let state = self.get_instance();
        if let Some(initialize) = &self.initializer {
            initialize(&state);
        }
        state
    }

    fn get_instance(&self) -> Cow<'_, Arc<CacheState>> {
        let state = self.state.get_or_init(Arc::default);
        if let Some(registry) = Registry::get_isolated() {
            return Cow::Owned(registry.get_isolated_instance(state, Arc::default));
        }
        // A distributed name is reserved only outside `isolate`, so that tests can share one.
        if let Some(config) = self.remote_config {
            state.ensure_remote_tier(config);
        }
        Cow::Borrowed(state)
    }
}

impl Clone for CacheCell {
    fn clone(&self) -> Self {
        let state = self.state.get_or_init(Arc::default).clone();
        CacheCell {
            state: state.into(),
            remote_config: self.remote_config,
            initializer: self.initializer.clone(),
            error_options: self.error_options.clone(),
        }
    }
}
