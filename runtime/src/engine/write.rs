//! The write operations of [`Cache`](crate::Cache): insert, invalidate and expire.
//!
//! Each one is published to the remote tier, then applied to the key's loads and entry under the key
//! lock, and then propagated to the key's dependents.

use std::borrow::Cow;
use std::ptr;
use std::sync::Arc;

use super::Engine;
use super::entry_builder::{EntryInput, NewEntry};
use crate::context::CallContext;
use crate::invalidation::{
    Dependent, Generation, InvalidationKind, ResultSources, TagSet, invalidate_group,
    invalidate_key_dependents,
};
use crate::remote::{Delivery, LocalWriteGuard};
use crate::singleflight::Supersession;
use crate::store::{Entry, Guard, RemovalCause};
use crate::time::{Timestamp, clock};
use crate::types::{ErasedKey, ErasedResult, ErasedValue};

/// A value that was given to `insert`, perhaps before the function's first call.
#[derive(Clone)]
pub(crate) struct InsertedValue {
    pub(crate) result: ErasedResult,
    pub(crate) generation: Generation,
    pub(crate) inserted_at: Timestamp,
    pub(crate) expired_at: Option<Timestamp>,
}

impl InsertedValue {
    pub(crate) fn new(result: ErasedResult) -> Self {
        let (generation, inserted_at) =
            (Generation::get_current(), clock::get_time_in_any_context());
        InsertedValue { result, generation, inserted_at, expired_at: None }
    }
}

impl Engine {
    pub(crate) fn insert(
        self: &Arc<Self>,
        key: &ErasedKey,
        mut inserted: InsertedValue,
    ) -> Delivery {
        let value_tags = self.intern_value_tags(&inserted.result);
        // The insert takes effect after its tags have records, so it misses no invalidation.
        inserted.generation = Generation::get_current();
        let inserted_at = inserted.inserted_at;
        // Without a remote tier the value has one owner, and moves into its entry.
        let published = self.remote_tier.as_ref().map(|_| inserted.result.clone());
        let new = self.build_inserted_entry(key, inserted, value_tags);
        let _write = published.as_ref().map(|_| LocalWriteGuard::begin_write());
        let delivery = published
            .as_ref()
            .map_or_else(Delivery::local, |result| self.publish_insert(key, result, new.as_ref()));
        self.store_inserted_entry(key, new, inserted_at, || true);
        delivery
    }

    /// Applies an insert that was made before the function's first call, which the remote tier already
    /// has. `claim_insert` runs under the key lock, and returns false if a later write superseded it.
    pub(crate) fn replay_insert(
        self: &Arc<Self>,
        key: &ErasedKey,
        inserted: &InsertedValue,
        claim_insert: impl FnOnce() -> bool,
    ) {
        let mut value_tags = self.intern_value_tags(&inserted.result);
        let wildcard = self.tags.get_wildcard_set();
        // Its tags had no records since the insert, so any invalidation may have been theirs.
        if !value_tags.is_empty() && wildcard.has_changed_since(inserted.generation) {
            value_tags = wildcard;
        }
        let new = self.build_inserted_entry(key, inserted.clone(), value_tags);
        self.store_inserted_entry(key, new, clock::get_time_in_any_context(), claim_insert);
    }

    pub(crate) fn publish_invalidation(
        &self,
        kind: InvalidationKind,
        key: Option<&ErasedKey>,
    ) -> Delivery {
        self.remote_tier
            .as_ref()
            .map_or_else(Delivery::local, |tier| tier.publish_invalidation(kind, key))
    }

    /// Removes the key's entry if `predicate` accepts its value. Running loads are not affected.
    pub(crate) fn invalidate_if(
        &self,
        key: &ErasedKey,
        predicate: &mut dyn FnMut(&ErasedValue) -> bool,
    ) -> Delivery {
        let mut delivery = Delivery::local();
        // `predicate` is user code, so it runs without a lock, and again if the entry has been replaced.
        loop {
            let guard = self.store.pin();
            let Some((entry, _)) = self.get_valid_entry(key, &guard) else { return delivery };
            if !entry.clone_result().get_value().is_some_and(&mut *predicate) {
                return delivery;
            }
            let _write = self.remote_tier.as_ref().map(|_| LocalWriteGuard::begin_write());
            delivery = self.publish_invalidation(InvalidationKind::Invalidate, Some(key));
            if self.remove_entry_if_current(key, entry, &guard) {
                return delivery;
            }
        }
    }

    /// Removes `entry` and invalidates the key's dependents, unless the key no longer has that entry.
    pub(super) fn remove_entry_if_current(
        &self,
        key: &ErasedKey,
        entry: &Entry,
        guard: &Guard<'_>,
    ) -> bool {
        let effects = self.flights.with_slot(key, |_, _| {
            let is_current =
                self.store.get(key, guard).is_some_and(|current| ptr::addr_eq(current, entry));
            is_current.then(|| self.replace_entry(key, None, RemovalCause::Invalidated))
        });
        if effects.is_some() {
            invalidate_key_dependents(
                &self.invalidation_log,
                key.get_hash(),
                InvalidationKind::Invalidate,
                || None,
            );
        }
        effects.is_some()
    }

    /// Invalidates or expires `key`, or every key if it is `None`, in this process only.
    pub(crate) fn apply_invalidation(
        self: &Arc<Self>,
        kind: InvalidationKind,
        key: Option<&ErasedKey>,
    ) {
        let Some(key) = key else { return invalidate_group(&self.invalidation_log, kind) };
        let effects = self.flights.with_slot(key, |slot, _| match kind {
            InvalidationKind::Invalidate => {
                if let Some(flight) = slot.find_flight() {
                    flight.supersede_loads(Supersession::Invalidated);
                }
                self.replace_entry(key, None, RemovalCause::Invalidated)
            }
            InvalidationKind::Expire => {
                let now = clock::get_time_in_any_context();
                if let Some(flight) = slot.find_flight() {
                    flight.supersede_loads(Supersession::Expired(now));
                }
                self.store.lock().record_expiry(now);
                self.update_entry(key, |entry| {
                    // Reading the timing applies any earlier expiry of a tag or of the cache first.
                    if entry.get_timing(&self.invalidation_log).is_some() {
                        entry.get_metadata().expire(now);
                    }
                })
            }
        });
        invalidate_key_dependents(&self.invalidation_log, key.get_hash(), kind, || None);
        self.finish_write(effects, clock::get_time_in_any_context);
    }

    fn intern_value_tags(&self, result: &ErasedResult) -> TagSet {
        let names = self.policy.value_tags.as_ref().zip(result.get_value());
        names.map_or(TagSet::EMPTY, |(value_tags, value)| self.tags.intern_tags(value_tags(value)))
    }

    /// Returns `None` if the cache does not keep the value. The insert then only removes the older one.
    fn build_inserted_entry(
        self: &Arc<Self>,
        key: &ErasedKey,
        inserted: InsertedValue,
        value_tags: TagSet,
    ) -> Option<NewEntry> {
        if !self.policy.is_cacheable(&inserted.result) {
            return None;
        }
        let guard = self.store.pin();
        // `tags` and reloads need a call's arguments, so only an older entry can supply them.
        let old = self.store.get(key, &guard);
        let tags = match old {
            Some(old) => old.get_metadata().get_sources().tags.clone(),
            None if self.policy.has_tags => self.tags.get_wildcard_set(),
            None => TagSet::EMPTY,
        };
        self.note_tag_use(&tags);
        self.note_tag_use(&value_tags);
        let dependent = (!value_tags.is_empty()).then(Arc::<Dependent>::default);
        if let Some(dependent) = &dependent {
            dependent.add_sources(
                &ResultSources { tags: value_tags, dependent: None },
                inserted.generation,
            );
        }
        let old_duration = old
            .map(|old| old.get_metadata().get_load_duration())
            .filter(|duration| !duration.is_zero());
        let input = EntryInput {
            stored_at: inserted.inserted_at,
            ttl: None,
            load_duration: old_duration
                .unwrap_or_else(|| self.load_counters.get_last_load_duration()),
            start_generation: inserted.generation,
            sources: ResultSources { tags, dependent },
            reloader: old.and_then(|old| self.get_reloader(old)),
            remote_registration: self.remote_tier.as_ref().map(|tier| tier.register_key(key)),
            is_reloaded: false,
        };
        let new = self.build_entry(key, Cow::Owned(inserted.result), input)?;
        if let Some(expired_at) = inserted.expired_at {
            new.get_entry().get_metadata().expire(expired_at);
        }
        Some(new)
    }

    fn store_inserted_entry(
        self: &Arc<Self>,
        key: &ErasedKey,
        mut new: Option<NewEntry>,
        now: Timestamp,
        claim_insert: impl FnOnce() -> bool,
    ) {
        let effects = self.flights.with_slot(key, |slot, deferred| {
            claim_insert().then(|| {
                if let Some(flight) = slot.find_flight() {
                    flight.notify_inserted(deferred);
                }
                self.replace_entry(key, new.take(), RemovalCause::Replaced)
            })
        });
        let Some(effects) = effects else { return };
        // A load that inserts a value has that value, so its own result stays valid.
        let get_writer =
            || CallContext::with_current(|context| context.load.as_ref()?.get_dependent().cloned());
        invalidate_key_dependents(
            &self.invalidation_log,
            key.get_hash(),
            InvalidationKind::Invalidate,
            get_writer,
        );
        self.finish_write(effects, || now);
    }
}
