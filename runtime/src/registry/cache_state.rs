//! A cache before and after its function's first call, which supplies the options for its engine.
//!
//! Until that call, inserted values are *pending*. The call replays them into the new engine, while
//! other calls wait and writes go on.
//!
//! # Invariants
//! - During the replay, a write removes its key's pending insert before it reaches the engine, and the
//!   replay removes a pending insert under the key lock under which it stores it. An insert therefore
//!   never overwrites a later write.
//! - The `pending` lock is a leaf lock, and no value is dropped under it.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::Registry;
use super::sharing::{EXCLUSIVE_USE_MESSAGE, FunctionRole, find_sharing_conflict};
use crate::engine::{Engine, EngineConfig, Execution, InsertedValue};
use crate::invalidation::InvalidationKind;
use crate::limiter::OriginLimiter;
use crate::policy::Policy;
use crate::remote::{
    Delivery, InvalidationListener, LocalWriteGuard, RemoteTags, RemoteTier, RemoteTierConfig,
    RemoteTiming,
};
use crate::stats::Stats;
use crate::store::EntryVTable;
use crate::support::panic::contain_panic;
use crate::support::sync::Mutex;
use crate::time::clock;
use crate::types::{ErasedKey, ErasedResult, ErasedValue, Error, Key, KeyHasher, RemovalListener};

const MAX_PENDING_INSERTS: usize = 1_000_000;

/// The options that are evaluated once for each cache.
#[allow(missing_docs)]
pub struct CacheOptions {
    pub name: String,
    pub policy: Policy,
    pub execution: Execution,
    pub role: FunctionRole,
    pub(crate) limiter: Option<Arc<OriginLimiter>>,
}

impl CacheOptions {
    /// The defaults, for a cache called `name`.
    pub fn new(name: String) -> Self {
        CacheOptions {
            name,
            policy: Policy::default(),
            execution: Execution::default(),
            role: FunctionRole::default(),
            limiter: None,
        }
    }
}

/// Identifies the function and instantiation that makes a call.
#[derive(Clone, Copy)]
pub(crate) struct FunctionId {
    /// Unique among all functions and instantiations.
    pub(crate) instantiation: TypeId,
    pub(crate) get_marker_name: fn() -> &'static str,
}

/// The path of the function that directly contains the item whose type name `get_marker_name` returns.
pub(crate) fn get_function_path(get_marker_name: fn() -> &'static str) -> String {
    let (path, _marker) = get_marker_name().rsplit_once("::").unwrap_or_default();
    path.replace("::{{closure}}", "")
}

/// What the clones of a cache share.
#[derive(Default)]
pub(crate) struct CacheState {
    /// Set once the pending inserts are replayed.
    engine: OnceLock<(FunctionId, Arc<Engine>)>,
    /// The role of the function that created the engine.
    owner_role: OnceLock<FunctionRole>,
    /// A second function: a batch function if the owner takes a single key, or the reverse.
    partner: OnceLock<TypeId>,
    hasher: KeyHasher,
    remote_tier: OnceLock<Arc<dyn RemoteTier>>,
    /// Held by the call that creates the engine, so that the options are evaluated once.
    initialization: Mutex<()>,
    pending: Mutex<PendingState>,
}

type PendingInserts = HashMap<ErasedKey, InsertedValue>;

#[derive(Default)]
struct PendingState {
    inserts: PendingInserts,
    /// Set when the replay begins. No insert is added after that.
    engine: Option<Arc<Engine>>,
}

impl CacheState {
    #[inline]
    pub(super) fn get_engine_for(&self, instantiation: TypeId) -> Option<&Arc<Engine>> {
        let (owner, engine) = self.engine.get()?;
        (owner.instantiation == instantiation || self.partner.get() == Some(&instantiation))
            .then_some(engine)
    }

    pub(super) fn get_engine(&self) -> Option<&Arc<Engine>> {
        self.engine.get().map(|(_, engine)| engine)
    }

    pub(super) fn ensure_remote_tier(self: &Arc<Self>, config: RemoteTierConfig) {
        self.remote_tier.get_or_init(|| (config.create_tier)(config, Arc::<Self>::downgrade(self)));
    }

    /// Returns the engine, which the first call creates.
    ///
    /// # Panics
    ///
    /// If the cache serves a function with which `caller` cannot share it.
    pub(crate) fn bind_function(
        &self,
        caller: FunctionId,
        vtable: EntryVTable,
        create_options: &dyn Fn() -> CacheOptions,
    ) -> &Arc<Engine> {
        let (owner, engine) = self.engine.get().unwrap_or_else(|| {
            // The replay can evict values, and their listener can call the function, which needs this lock.
            let mut _deferred_removals = None;
            let _initialization = self.initialization.lock();
            self.engine.get_or_init(|| {
                let mut options = create_options();
                _deferred_removals =
                    options.policy.on_removal.as_mut().map(RemovalListener::defer_calls);
                (caller, self.create_engine(vtable, options))
            })
        });
        if self.get_engine_for(caller.instantiation).is_none() {
            self.bind_partner(*owner, engine, caller, create_options);
        }
        engine
    }

    #[cold]
    fn bind_partner(
        &self,
        owner: FunctionId,
        engine: &Engine,
        caller: FunctionId,
        create_options: &dyn Fn() -> CacheOptions,
    ) {
        let _initialization = self.initialization.lock();
        let owner_role = self.owner_role.get().copied().unwrap_or_default();
        let conflict = match self.partner.get() {
            Some(partner) if *partner == caller.instantiation => return,
            Some(_) => Some(EXCLUSIVE_USE_MESSAGE.to_owned()),
            None => find_sharing_conflict((owner, owner_role), engine, caller, &create_options()),
        };
        if let Some(conflict) = conflict {
            panic!(
                "stampede_cached: {} names a cache that already serves {}, {conflict}",
                get_function_path(caller.get_marker_name),
                get_function_path(owner.get_marker_name),
            );
        }
        self.partner.get_or_init(|| caller.instantiation);
    }

    fn create_engine(&self, vtable: EntryVTable, options: CacheOptions) -> Arc<Engine> {
        let (registry, CacheOptions { name, policy, execution, role, limiter }) =
            (Registry::get_current(), options);
        self.owner_role.get_or_init(|| role);
        let (hasher, remote_tier, tags) =
            (self.hasher.clone(), self.remote_tier.get().cloned(), registry.tags.clone());
        let engine = Arc::new(Engine::new(EngineConfig {
            name,
            policy,
            execution,
            hasher,
            vtable,
            limiter,
            remote_tier,
            tags,
        }));
        let invalidated_at = registry.add_engine(&engine);

        let mut pending = self.pending.lock();
        pending.engine = Some(engine.clone());
        let inserts = pending.inserts.clone();
        drop(pending);
        for (key, inserted) in inserts {
            // A panic in one value's `Clone`, `Drop` or option closure loses only that value.
            contain_panic(|| {
                if inserted.generation >= invalidated_at {
                    let claim_insert = || self.pending.lock().inserts.remove(&key).is_some();
                    engine.replay_insert(&key, &inserted, claim_insert);
                }
                drop((key, inserted));
            });
        }
        self.clear_pending_inserts();
        engine
    }

    pub(crate) fn erase_key<K: Key>(&self, key: K) -> ErasedKey {
        self.hasher.erase_key(key)
    }

    pub(crate) fn insert(&self, key: &ErasedKey, result: ErasedResult) -> Delivery {
        let inserted = InsertedValue::new(result);
        if let Some(engine) = self.get_engine() {
            return engine.insert(key, inserted);
        }
        let publish = |tier: &Arc<dyn RemoteTier>| {
            tier.publish_insert(
                key,
                RemoteTags::default(),
                None,
                &inserted.result,
                RemoteTiming::PENDING_INSERT,
            )
        };
        let delivery = self.remote_tier.get().map_or_else(Delivery::local, publish);
        let _replaced;
        let mut pending = self.pending.lock();
        _replaced = pending.inserts.remove_entry(key);
        if let Some(engine) = pending.engine.clone() {
            drop(pending);
            engine.replay_insert(key, &inserted, || true);
        } else if pending.inserts.len() < MAX_PENDING_INSERTS {
            pending.inserts.insert(key.clone(), inserted);
        } else {
            drop(pending);
            return Delivery::from_acknowledgement(async {
                Err(Error::TooManyInserts { limit: MAX_PENDING_INSERTS })
            });
        }
        delivery
    }

    /// Invalidates or expires `key`, or every key if it is `None`.
    pub(crate) fn invalidate(&self, kind: InvalidationKind, key: Option<&ErasedKey>) -> Delivery {
        let _write = self.remote_tier.get().map(|_| LocalWriteGuard::begin_write());
        let delivery = self.publish_invalidation(kind, key);
        self.apply_invalidation(kind, key);
        delivery
    }

    pub(crate) fn invalidate_if(
        &self,
        key: &ErasedKey,
        predicate: &mut dyn FnMut(&ErasedValue) -> bool,
    ) -> Delivery {
        let get_pending_value =
            |pending: &PendingState| pending.inserts.get(key)?.result.get_value().cloned();
        loop {
            let pending = self.pending.lock();
            let Some(value) = get_pending_value(&pending) else {
                let engine = pending.engine.clone();
                drop(pending);
                return engine
                    .map_or_else(Delivery::local, |engine| engine.invalidate_if(key, predicate));
            };
            drop(pending);
            if !predicate(&value) {
                return Delivery::local();
            }
            let delivery = self.publish_invalidation(InvalidationKind::Invalidate, Some(key));
            let _removed;
            let mut pending = self.pending.lock();
            if pending
                .inserts
                .get(key)
                .and_then(|inserted| inserted.result.get_value())
                .is_some_and(|current| Arc::ptr_eq(current, &value))
            {
                _removed = pending.inserts.remove_entry(key);
                return delivery;
            }
        }
    }

    /// Returns `None` for a pending insert, whose ttl and tags are not known yet.
    pub(crate) fn peek(&self, key: &ErasedKey) -> Option<ErasedResult> {
        self.get_engine()?.peek(key)
    }

    pub(crate) fn get_stats(&self) -> Stats {
        if let Some(engine) = self.get_engine() {
            return engine.get_stats();
        }
        let entries = self.pending.lock().inserts.len() as u64;
        let mut stats = Stats { entries, weight: entries, ..Stats::default() };
        if let Some(tier) = self.remote_tier.get() {
            tier.add_stats(&mut stats);
        }
        stats
    }

    fn publish_invalidation(&self, kind: InvalidationKind, key: Option<&ErasedKey>) -> Delivery {
        self.remote_tier
            .get()
            .map_or_else(Delivery::local, |tier| tier.publish_invalidation(kind, key))
    }
}

impl InvalidationListener for CacheState {
    fn apply_invalidation(&self, kind: InvalidationKind, key: Option<&ErasedKey>) {
        if let Some(engine) = self.get_engine() {
            return engine.apply_invalidation(kind, key);
        }
        let (_removed_insert, _removed_inserts);
        let mut pending = self.pending.lock();
        let engine = pending.engine.clone();
        // The replay has copied the inserts, so it would not see their expiry.
        match (if engine.is_some() { InvalidationKind::Invalidate } else { kind }, key) {
            (InvalidationKind::Invalidate, Some(key)) => {
                _removed_insert = pending.inserts.remove_entry(key)
            }
            (InvalidationKind::Invalidate, None) => {
                _removed_inserts = std::mem::take(&mut pending.inserts)
            }
            (InvalidationKind::Expire, key) => {
                let now = clock::get_time_in_any_context();
                let expire =
                    |inserted: &mut InsertedValue| _ = inserted.expired_at.get_or_insert(now);
                match key {
                    Some(key) => pending.inserts.get_mut(key).into_iter().for_each(expire),
                    None => pending.inserts.values_mut().for_each(expire),
                }
            }
        }
        drop(pending);
        if let Some(engine) = engine {
            engine.apply_invalidation(kind, key);
        }
    }

    fn clear_pending_inserts(&self) {
        if self.get_engine().is_none() {
            let inserts = std::mem::take(&mut self.pending.lock().inserts);
            for insert in inserts {
                contain_panic(|| drop(insert));
            }
        }
    }

    fn may_have_tags(&self) -> bool {
        self.get_engine().is_none_or(|engine| engine.has_tags())
    }
}
