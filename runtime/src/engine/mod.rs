//! The engine of one cache: lookup, load, commit and invalidation.
//!
//! [`lookup`] serves a call from the store without a lock. Otherwise the [`executor`] makes it a
//! [`waiter`], which follows a running load or leads a new one. The [`load`] stages run the body and
//! commit its result, which wakes the followers. [`maintenance`] runs the queued refreshes and removes
//! expired entries.
//!
//! # Invariants
//! - The lock order is the key lock, then the store lock, then leaf locks.
//! - Every write for a key holds that key's lock across its store write, so checking that a load is
//!   still valid and storing its result are one step.
//! - Under a lock nothing is awaited, woken or spawned, and the only user code is a key's `Eq`.

mod batch;
mod blocking;
mod entry_builder;
mod executor;
mod key_check;
mod load;
mod lookup;
mod maintenance;
mod previous;
mod private_load;
mod removal;
mod request;
mod settings;
mod task_locals;
mod waiter;
mod write;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use batch::{
    BatchError, BatchRequest, BatchResults, SpawnableBody, WindowOptions, handle_batch_miss,
};
pub(crate) use blocking::handle_blocking_miss;
use crossbeam_utils::CachePadded;
pub(crate) use executor::{
    LoaderFuture, handle_inline_miss, handle_spawned_miss, yield_to_parent_load,
};
pub use key_check::move_load_to_caller;
pub(crate) use key_check::{ExpectedKey, take_expected_key};
pub(crate) use load::batch::{ChunkRows, KeyResult};
pub(crate) use load::{CallResult, LoadOutput, LoadResult};
pub use lookup::Lookup;
pub use previous::PreviousValue;
pub(crate) use request::FunctionCapabilities;
pub use request::Miss;
pub use settings::Execution;
pub(crate) use settings::Overrides;
pub(crate) use task_locals::register_task_local;
pub(crate) use write::InsertedValue;

use self::batch::WindowTable;
use self::load::{LoadData, LoadLog, SharedOutcome};
use self::maintenance::Maintenance;
use self::settings::Settings;
use crate::invalidation::{InvalidationLog, TagRegistry};
use crate::limiter::OriginLimiter;
use crate::policy::{EntryTiming, Policy};
use crate::remote::RemoteTier;
use crate::singleflight::{self, FlightTable};
use crate::stats::{HitCounters, HitKind, LoadCounters, Stats};
use crate::store::{Entry, EntryVTable, Guard, Store};
use crate::time::Timestamp;
use crate::types::{ErasedKey, KeyHasher};

type Flight = singleflight::Flight<LoadData, SharedOutcome>;
type FlightSlot = singleflight::FlightSlot<LoadData, SharedOutcome>;

pub(crate) struct EngineConfig {
    pub(crate) name: String,
    pub(crate) policy: Policy,
    pub(crate) execution: Execution,
    pub(crate) hasher: KeyHasher,
    pub(crate) vtable: EntryVTable,
    pub(crate) limiter: Option<Arc<OriginLimiter>>,
    pub(crate) remote_tier: Option<Arc<dyn RemoteTier>>,
    pub(crate) tags: Arc<TagRegistry>,
}

/// An immutable aggregate of components, each of which owns its synchronisation.
pub(crate) struct Engine {
    id: u64,
    name: String,
    policy: Policy,
    settings: Settings,
    hasher: KeyHasher,
    store: Store,
    invalidation_log: InvalidationLog,
    hit_counters: HitCounters,
    limiter: Option<Arc<OriginLimiter>>,
    remote_tier: Option<Arc<dyn RemoteTier>>,
    tags: Arc<TagRegistry>,
    maintenance: Maintenance,
    load_log: LoadLog,
    batch_windows: WindowTable,
    /// Misses write these two, so they are kept off the cache lines that hits read.
    flights: CachePadded<FlightTable<LoadData, SharedOutcome>>,
    load_counters: CachePadded<LoadCounters>,
}

impl Engine {
    pub(crate) fn new(config: EngineConfig) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let EngineConfig { name, policy, execution, hasher, vtable, limiter, remote_tier, tags } =
            config;
        policy.validate(&name);
        let invalidation_log = match remote_tier {
            Some(_) => InvalidationLog::default(),
            None => InvalidationLog::create_unpublished(),
        };
        Engine {
            id: NEXT_ID.fetch_add(1, Relaxed),
            settings: Settings::new(&name, &policy, execution),
            store: Store::new(vtable, policy.capacity),
            invalidation_log,
            hit_counters: HitCounters::default(),
            maintenance: Maintenance::default(),
            load_log: LoadLog::default(),
            batch_windows: WindowTable::default(),
            flights: CachePadded::default(),
            load_counters: CachePadded::default(),
            name,
            policy,
            hasher,
            limiter,
            remote_tier,
            tags,
        }
    }

    pub(crate) fn get_name(&self) -> &str {
        &self.name
    }

    pub(crate) fn get_policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn get_execution(&self) -> Execution {
        self.settings.get_execution()
    }

    pub(crate) fn get_limiter(&self) -> Option<&Arc<OriginLimiter>> {
        self.limiter.as_ref()
    }

    /// Whether any entry can have a tag.
    pub(crate) fn has_tags(&self) -> bool {
        self.policy.has_tags || self.policy.value_tags.is_some()
    }

    pub(crate) fn get_stats(&self) -> Stats {
        let mut stats = Stats {
            name: self.name.clone(),
            inline: self.settings.is_inline(),
            fresh_hits: self.hit_counters.get_total(HitKind::Fresh),
            negative_hits: self.hit_counters.get_total(HitKind::Negative),
            stale_hits: self.hit_counters.get_total(HitKind::Stale),
            ..Stats::default()
        };
        self.load_counters.add_to(&mut stats);
        if let Some(tier) = &self.remote_tier {
            tier.add_stats(&mut stats);
        }
        let writer = self.store.lock();
        stats.evictions = writer.get_eviction_count();
        stats.entries = writer.get_entry_count() as u64;
        stats.weight = writer.get_weight();
        stats
    }

    /// Returns a function that tells whether any of the loads that are running now is still running.
    pub(crate) fn watch_running_loads(self: Arc<Self>) -> impl Fn() -> bool + Send + Sync {
        let next_id = self.flights.allocate_id();
        move || self.flights.has_load_before(next_id)
    }

    /// The key's entry and its timing, unless it has been invalidated.
    fn get_valid_entry<'g>(
        &self,
        key: &ErasedKey,
        guard: &'g Guard<'_>,
    ) -> Option<(&'g Entry, EntryTiming)> {
        let entry = self.store.get(key, guard)?;
        Some((entry, entry.get_timing(&self.invalidation_log)?))
    }

    /// The timing of an entry that can still be served, if only as a stale fallback.
    fn get_timing_if_servable(&self, entry: &Entry, now: Timestamp) -> Option<EntryTiming> {
        let timing = entry.get_timing(&self.invalidation_log)?;
        (now < timing.get_stale_deadline(&self.policy)).then_some(timing)
    }
}
