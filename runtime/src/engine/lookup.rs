//! Serving a call from the store, without a lock.
//!
//! The fast path serves a call that has no context, if the coarse clock leaves no doubt. It allocates
//! nothing and writes nothing that another thread reads. The slow path serves any other call, by the
//! precise clock.

use std::sync::Arc;

use super::load::ResultInfo;
use super::request::{LoadRequest, MissKind};
use super::{Engine, Miss};
use crate::context::{CallContext, CallMode, Served};
use crate::invalidation::Dependent;
use crate::policy::{
    DelayReason, EntryTiming, Freshness, LookupDecision, Mode, NO_EARLY_REFRESH_SAMPLE,
};
use crate::stats::HitKind;
use crate::store::{Entry, Guard, KeyValue};
use crate::support::task::try_consume_budget;
use crate::time::{Timestamp, clock};
use crate::types::{CachedResult, ErasedKey, ErasedResult, KeyRef, Value, fold_hash};

/// What the store has for a call.
pub enum Lookup<T> {
    /// The result.
    Hit(CachedResult<T>),
    /// The call needs the executor, usually to start a load or a refresh.
    Miss(Miss),
}

enum SlowPathAction {
    Serve,
    Miss { kind: MissKind, random_sample: u32 },
}

impl Engine {
    #[inline(always)]
    pub(crate) fn lookup_fast_path<Q: KeyRef, T: Value>(&self, key: &Q) -> Option<CachedResult<T>> {
        // Reading the clock is a call, so it comes before anything that would have to be saved across it.
        let time_upper_bound = clock::get_time_upper_bound();
        self.store.read(
            fold_hash(self.hasher.hash_borrowed_key(key)),
            |stored| key.equals_key(stored),
            #[inline(always)]
            |entry: Option<&Entry<KeyValue<_, T>>>, guard| {
                let entry = entry?;
                let metadata = entry.get_metadata();
                let count_hit = |kind| {
                    metadata.get_access_bits().record_access();
                    self.record_hit(guard, kind);
                };
                let is_fresh =
                    metadata.is_fresh_by_coarse_clock(&self.invalidation_log, time_upper_bound);
                if is_fresh && let CachedResult::Value(value) = entry.get_result() {
                    count_hit(HitKind::Fresh);
                    return Some(CachedResult::Value(value.clone()));
                }
                std::hint::cold_path();
                count_hit(if is_fresh {
                    HitKind::Negative
                } else {
                    self.classify_delayed_hit(entry)?
                });
                Some(entry.get_result().clone())
            },
        )
    }

    /// Serves an entry whose refresh is running, queued or in backoff, unless the coarse clock cannot
    /// tell whether it is stale. An entry that would be served at a later time is also served now.
    #[inline(never)]
    fn classify_delayed_hit(&self, entry: &Entry) -> Option<HitKind> {
        let timing = entry.get_timing(&self.invalidation_log)?;
        // An entry that was stored as stale would look fresh at a time from before its commit.
        let time_upper_bound = clock::get_time_upper_bound();
        let is_near_expiry = (timing.fresh_until
            ..timing.fresh_until + clock::MAX_UPPER_BOUND_ERROR)
            .contains(&time_upper_bound);
        let is_served = timing.refresh_delay.is_active(time_upper_bound)
            && !is_near_expiry
            && timing.decide_lookup(&self.policy, time_upper_bound, NO_EARLY_REFRESH_SAMPLE)
                == LookupDecision::Hit
            && !must_yield(&timing);
        is_served.then(|| self.classify_hit(&timing, time_upper_bound).0)
    }

    #[inline(never)]
    pub(crate) fn lookup_slow_path<Q: KeyRef, T: Value>(self: &Arc<Self>, key: &Q) -> Lookup<T> {
        let hash = self.hasher.hash_borrowed_key(key);
        CallContext::with_current(|context| {
            if let Some(dependent) = self.get_dependent(context)
                && let Some(edge) = dependent.add_key(&self.invalidation_log, hash)
            {
                self.add_remote_dependency(dependent, edge, &|| ErasedKey::new(hash, key.to_key()));
            }
            self.store.read(
                fold_hash(hash),
                |stored| key.equals_key(stored),
                |entry: Option<&Entry<KeyValue<_, T>>>, guard| {
                    let action =
                        self.decide_slow_path(entry.map(|entry| entry as &Entry), context, guard);
                    match (action, entry) {
                        (SlowPathAction::Miss { kind, random_sample }, _) => {
                            let key = ErasedKey::new(hash, key.to_key());
                            Lookup::Miss(self.create_miss(key, context, kind, random_sample))
                        }
                        (SlowPathAction::Serve, Some(entry)) => {
                            Lookup::Hit(entry.get_result().clone())
                        }
                        (_, None) => unreachable!("only an entry is served"),
                    }
                },
            )
        })
    }

    /// The part of the slow path that does not depend on the key and value types. It counts a hit.
    fn decide_slow_path(
        self: &Arc<Self>,
        entry: Option<&Entry>,
        context: &CallContext,
        guard: &Guard<'_>,
    ) -> SlowPathAction {
        let create_miss =
            |kind| SlowPathAction::Miss { kind, random_sample: NO_EARLY_REFRESH_SAMPLE };
        let mode = self.get_call_mode(context);
        if mode == CallMode::Bypass || self.settings.get_mode() == Mode::Disabled {
            return create_miss(MissKind::Bypass);
        }
        if let Some(entry) = entry.filter(|_| mode == CallMode::Cached)
            && entry
                .get_metadata()
                .is_fresh_by_coarse_clock(&self.invalidation_log, clock::get_time_upper_bound())
        {
            let (kind, served) = if entry.is_value() {
                (HitKind::Fresh, Served::Hit)
            } else {
                (HitKind::Negative, Served::Negative)
            };
            self.record_hit(guard, kind);
            self.record_entry_read(entry, context, served);
            return SlowPathAction::Serve;
        }

        if self.policy.refresh_ahead.is_some() {
            self.ensure_maintenance(clock::now());
        }
        let Some((entry, timing)) =
            entry.and_then(|entry| Some((entry, entry.get_timing(&self.invalidation_log)?)))
        else {
            return create_miss(MissKind::Load);
        };
        let now = clock::now();
        let read_window_end = entry.get_metadata().record_read(now);
        let random_sample =
            if now < timing.fresh_until { fastrand::u32(..) } else { NO_EARLY_REFRESH_SAMPLE };
        match self.decide_lookup(entry, &timing, context, now, random_sample) {
            LookupDecision::Miss if self.is_waiting_for_expired_entry(&timing, context, now) => {
                create_miss(MissKind::Refresh)
            }
            LookupDecision::Miss => create_miss(MissKind::Load),
            LookupDecision::Hit if must_yield(&timing) => create_miss(MissKind::Yield),
            LookupDecision::Hit if !self.needs_reloader(entry) => {
                let earliest_refresh =
                    timing.get_earliest_refresh_time(self.policy.beta).min(read_window_end);
                if now < earliest_refresh && !timing.refresh_delay.is_active(now) {
                    entry.get_metadata().restore_fast_path(timing.refresh_delay, earliest_refresh);
                }
                let (kind, served) = self.classify_hit(&timing, now);
                self.record_hit(guard, kind);
                self.record_entry_read(entry, context, served);
                SlowPathAction::Serve
            }
            _ => SlowPathAction::Miss { kind: MissKind::Refresh, random_sample },
        }
    }

    /// For `bypass_if`. Under `bypass` or in a disabled cache, the body runs directly.
    pub(super) fn create_bypassing_miss(
        self: &Arc<Self>,
        key: ErasedKey,
        context: &CallContext,
    ) -> Miss {
        let is_direct = self.get_call_mode(context) == CallMode::Bypass
            || self.settings.get_mode() == Mode::Disabled;
        let kind = if is_direct { MissKind::Bypass } else { MissKind::Private };
        self.create_miss(key, context, kind, NO_EARLY_REFRESH_SAMPLE)
    }

    fn create_miss(
        self: &Arc<Self>,
        key: ErasedKey,
        context: &CallContext,
        kind: MissKind,
        random_sample: u32,
    ) -> Miss {
        let mode = self.get_call_mode(context);
        let inherited_since = context.inherited_since.filter(|_| mode == context.mode);
        let context = CallContext { mode, inherited_since, ..context.clone() };
        Miss::new(
            LoadRequest { context, random_sample, ..LoadRequest::new(self.clone(), key) },
            kind,
        )
    }

    /// Decides a lookup for a call in `context`. The waiter repeats this under the key lock.
    pub(super) fn decide_lookup(
        &self,
        entry: &Entry,
        timing: &EntryTiming,
        context: &CallContext,
        now: Timestamp,
        random_sample: u32,
    ) -> LookupDecision {
        match (self.get_call_mode(context), context.inherited_since) {
            (CallMode::Cached, _) if self.is_waiting_for_expired_entry(timing, context, now) => {
                LookupDecision::Miss
            }
            (CallMode::Cached, _) => timing.decide_lookup(&self.policy, now, random_sample),
            (CallMode::Refresh, Some(generation))
                if now < timing.fresh_until
                    && entry.get_metadata().is_reloaded_since(generation) =>
            {
                LookupDecision::Hit
            }
            _ => LookupDecision::Miss,
        }
    }

    /// Whether a nested call waits for the refresh of an entry that other calls are served under `swr`.
    /// A value that `expire*` made stale must not become part of a fresh one. Once its refresh has
    /// failed it is served, and makes the enclosing load's result stale.
    pub(super) fn is_waiting_for_expired_entry(
        &self,
        timing: &EntryTiming,
        context: &CallContext,
        now: Timestamp,
    ) -> bool {
        let delay = timing.refresh_delay;
        timing.is_expired_explicitly
            && timing.is_within_swr(&self.policy, now)
            && !(delay.is_active(now) && delay.reason != DelayReason::InProgress)
            && self.get_dependent(context).is_some()
    }

    pub(super) fn classify_hit(&self, timing: &EntryTiming, now: Timestamp) -> (HitKind, Served) {
        if timing.is_negative {
            (HitKind::Negative, Served::Negative)
        } else if now < timing.fresh_until {
            (HitKind::Fresh, Served::Hit)
        } else if timing.is_within_swr(&self.policy, now) {
            (HitKind::Stale, Served::Stale)
        } else {
            (HitKind::Stale, Served::Fallback)
        }
    }

    #[inline]
    pub(super) fn record_hit(&self, guard: &Guard<'_>, kind: HitKind) {
        self.hit_counters.record_hit(guard.get_thread_index(), kind);
    }

    /// Tells the eviction policy, the observer and the enclosing load that `entry` serves a call.
    pub(super) fn record_entry_read(&self, entry: &Entry, context: &CallContext, served: Served) {
        let metadata = entry.get_metadata();
        let sources = metadata.get_sources();
        let loaded_at = sources.get_oldest_data_time(metadata.get_stored_time());
        metadata.get_access_bits().record_access();
        context.record_served(served, || Freshness {
            loaded_at,
            fresh_until: metadata.get_fresh_deadline(),
        });
        if let Some(dependent) = self.get_dependent(context) {
            dependent.add_sources(sources, metadata.get_start_generation());
            dependent.record_data_time(loaded_at);
            if metadata.is_expired_explicitly() {
                dependent.mark_expired_source();
            }
        }
    }

    /// An `untracked` function ignores a `refresh` or `bypass` that was meant for an enclosing call.
    fn get_call_mode(&self, context: &CallContext) -> CallMode {
        if self.policy.untracked && context.inherited_since.is_some() {
            CallMode::Cached
        } else {
            context.mode
        }
    }

    /// Where a call in `context` records its dependencies, if it is nested and tracked.
    pub(super) fn get_dependent<'c>(&self, context: &'c CallContext) -> Option<&'c Arc<Dependent>> {
        let load = context.load.as_ref().filter(|_| !self.policy.untracked)?;
        Some(load.get_or_create_dependent())
    }

    /// What a call would be served now without waiting.
    pub(crate) fn peek(&self, key: &ErasedKey) -> Option<ErasedResult> {
        self.peek_with_info(key).map(|(result, _)| result)
    }

    pub(super) fn peek_with_info(&self, key: &ErasedKey) -> Option<(ErasedResult, ResultInfo)> {
        let (guard, now) = (self.store.pin(), clock::get_time_in_any_context());
        let (entry, timing) = self.get_valid_entry(key, &guard)?;
        let is_served = timing.decide_lookup(&self.policy, now, NO_EARLY_REFRESH_SAMPLE)
            != LookupDecision::Miss;
        is_served.then(|| (entry.clone_result(), ResultInfo::from_entry(entry)))
    }
}

/// A refresh runs on the worker thread that spawned it, so a task that never yields could starve it.
/// Hits on its entry therefore count against tokio's cooperative budget.
fn must_yield(timing: &EntryTiming) -> bool {
    timing.refresh_delay.reason == DelayReason::InProgress && !try_consume_budget()
}
