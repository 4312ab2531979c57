//! The state that caches share: their tags, the list of caches and origins, and an operator's settings.
//!
//! A process has one global registry. [`isolate`](crate::isolate) gives a runtime another, which has an
//! *isolated instance* of each cache and origin that the runtime uses.

mod cache_cell;
mod cache_state;
mod controls;
mod sharing;

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock, PoisonError};

pub(crate) use cache_cell::CacheCell;
pub use cache_state::CacheOptions;
pub(crate) use cache_state::{FunctionId, get_function_path};
pub(crate) use controls::ControlChange;
pub use sharing::FunctionRole;
use tokio::runtime::{self, Handle};

use self::controls::ControlTable;
use crate::engine::Engine;
use crate::invalidation::TagRegistry;
use crate::limiter::OriginLimiter;
use crate::remote::TagPublisher;
use crate::stats::{OriginStats, Stats};
use crate::support::sync::Mutex;
use crate::support::weak_list::WeakList;
use crate::types::ErasedValue;

#[derive(Default)]
pub(crate) struct Registry {
    tags: Arc<TagRegistry>,
    /// Set by `redis::install` or by an earlier tag invalidation, and only in the global registry.
    tag_publisher: OnceLock<&'static dyn TagPublisher>,
    engines: WeakList<Engine>,
    limiters: WeakList<OriginLimiter>,
    controls: Mutex<ControlTable>,
    /// By the address of the global instance, which is retained so that its address stays unique.
    isolated_instances: Mutex<HashMap<usize, (ErasedValue, ErasedValue)>>,
}

type IsolatedRegistries = Vec<(runtime::Id, Arc<Registry>)>;

static GLOBAL: LazyLock<Arc<Registry>> = LazyLock::new(|| {
    Arc::new(Registry {
        controls: Mutex::new(ControlTable::from_environment()),
        ..Registry::default()
    })
});
static ISOLATED: std::sync::Mutex<IsolatedRegistries> = std::sync::Mutex::new(Vec::new());
static IS_ISOLATION_ACTIVE: AtomicBool = AtomicBool::new(false);

impl Registry {
    pub(crate) fn get_current() -> Arc<Registry> {
        Registry::get_isolated().unwrap_or_else(|| GLOBAL.clone())
    }

    pub(crate) fn get_global() -> &'static Registry {
        &GLOBAL
    }

    /// Whether any runtime is isolated.
    #[inline]
    pub(crate) fn is_isolation_active() -> bool {
        IS_ISOLATION_ACTIVE.load(Relaxed)
    }

    /// The current runtime's own registry, if it has one.
    pub(crate) fn get_isolated() -> Option<Arc<Registry>> {
        if !Registry::is_isolation_active() {
            return None;
        }
        let id = Handle::try_current().ok()?.id();
        let isolated = ISOLATED.lock().unwrap_or_else(PoisonError::into_inner);
        isolated.iter().rfind(|(runtime, _)| *runtime == id).map(|(_, registry)| registry.clone())
    }

    /// Gives `runtime` a new registry, until that is passed to [`Registry::end_isolation`].
    pub(crate) fn begin_isolation(runtime: runtime::Id) -> Arc<Registry> {
        let registry = Arc::<Registry>::default();
        update_isolated(|isolated| isolated.push((runtime, registry.clone())));
        registry
    }

    pub(crate) fn end_isolation(self: &Arc<Self>) {
        update_isolated(|isolated| isolated.retain(|(_, other)| !Arc::ptr_eq(other, self)));
    }

    /// What this registry uses in place of `global`.
    pub(crate) fn get_isolated_instance<S: Any + Send + Sync>(
        &self,
        global: &Arc<S>,
        create_instance: impl FnOnce() -> Arc<S>,
    ) -> Arc<S> {
        let mut instances = self.isolated_instances.lock();
        let slot = instances.entry(Arc::as_ptr(global).addr());
        let (_, instance) = slot.or_insert_with(|| (global.clone(), create_instance()));
        instance.clone().downcast().expect("one address has one type")
    }

    pub(crate) fn get_tags(&self) -> &TagRegistry {
        &self.tags
    }

    pub(crate) fn get_tag_publisher(&self) -> Option<&'static dyn TagPublisher> {
        self.tag_publisher.get().copied()
    }

    #[cfg(feature = "redis")]
    pub(crate) fn set_tag_publisher(&self, publisher: &'static dyn TagPublisher) {
        self.tag_publisher.get_or_init(|| publisher);
    }

    pub(crate) fn add_limiter(&self, limiter: &Arc<OriginLimiter>) {
        self.limiters.push(Arc::downgrade(limiter));
    }

    /// Returns the id and statistics of each cache. Ids are never reused within the process.
    ///
    /// This can drop the last reference to a cache, so the caller must hold no lock.
    pub(crate) fn get_cache_stats(&self) -> Vec<(u64, Stats)> {
        self.engines
            .upgrade_all()
            .into_iter()
            .map(|(id, engine)| (id, engine.get_stats()))
            .collect()
    }

    pub(crate) fn get_origin_stats(&self) -> Vec<OriginStats> {
        self.limiters.upgrade_all().into_iter().map(|(_, limiter)| limiter.get_stats()).collect()
    }
}

fn update_isolated(update: impl FnOnce(&mut IsolatedRegistries)) {
    let mut isolated = ISOLATED.lock().unwrap_or_else(PoisonError::into_inner);
    update(&mut isolated);
    IS_ISOLATION_ACTIVE.store(!isolated.is_empty(), Relaxed);
}
