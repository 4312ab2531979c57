//! Committing a load: deciding, in one step under the key lock, what is stored and which waiters are
//! served.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::batch::FailedChunk;
use super::{CommittedLoad, LoadInfo, LoadOutput, LoadResult, ResultInfo, SharedOutcome};
use crate::context::CallMode;
use crate::engine::entry_builder::{EntryInput, NewEntry, WriteEffects};
use crate::engine::request::LoadRequest;
use crate::engine::{Engine, Flight};
use crate::invalidation::{Generation, ResultSources, TagHistoryGuard};
use crate::limiter::PermitOutcome;
use crate::policy::{DelayReason, Freshness};
use crate::remote::{KeyRegistration, Lease};
use crate::singleflight::{DeferredWork, LoadRecord};
use crate::stats::{LoadCause, LoadOutcome};
use crate::store::RemovalCause;
use crate::support::concurrent_map::MapValue;
use crate::time::{Timestamp, clock};
use crate::types::{CachedResult, ErasedResult, Error};

/// The right to commit one key. Dropping it uncommitted cancels the load and wakes its waiters, so
/// cancellation, a panic and a runtime's shutdown all take one path.
pub(in crate::engine) struct LoadGuard {
    request: Arc<LoadRequest>,
    info: LoadInfo,
    tag_history: Option<TagHistoryGuard>,
    remote_registration: Option<KeyRegistration>,
    lease: Option<Box<dyn Lease>>,
    result_scope: ResultScope,
    is_committed: bool,
}

/// The callers for which a load's result is valid.
pub(super) enum ResultScope {
    /// Every caller of the key.
    Key,
    /// Only the leader, so the result is neither stored nor shared.
    Leader,
    /// The result is a failure that any key of this chunk may have caused.
    FailedChunk(Arc<FailedChunk>),
}

/// Where a result comes from.
#[derive(Clone, Copy)]
pub(super) enum ResultOrigin {
    /// The load's body, which started at this time if it ran at all.
    Body(Option<Timestamp>),
    /// Another process.
    Remote { stored_at: Timestamp, ttl: Duration, load_duration: Duration },
}

/// What a valid load does to the key's entry.
enum EntryUpdate {
    /// Stores the new entry, or removes the old one if there is none.
    Replace(Option<NewEntry>),
    /// Keeps the old entry, and delays its next refresh.
    Keep,
    /// Keeps a value that can be served, and starts its backoff. Otherwise stores the negative entry.
    Fail(Option<NewEntry>),
}

/// What the step under the key lock decided.
#[derive(Default)]
struct CommitSummary {
    effects: WriteEffects,
    was_registered: bool,
    was_detached: bool,
    has_stale_fallback: bool,
    keeps_failing_unshared: bool,
}

impl LoadGuard {
    /// Call it as soon as the key lock is released, before any user code.
    pub(in crate::engine) fn new(request: Arc<LoadRequest>, info: LoadInfo) -> Self {
        let engine = &request.engine;
        let tag_history = engine.policy.value_tags.as_ref().map(|_| engine.tags.retain_history());
        LoadGuard {
            request,
            info,
            tag_history,
            remote_registration: None,
            lease: None,
            result_scope: ResultScope::Key,
            is_committed: false,
        }
    }

    pub(in crate::engine) fn get_request(&self) -> &Arc<LoadRequest> {
        &self.request
    }

    pub(in crate::engine) fn get_info(&self) -> &LoadInfo {
        &self.info
    }

    pub(super) fn set_remote_registration(&mut self, registration: KeyRegistration) {
        self.remote_registration = Some(registration);
    }

    pub(super) fn set_lease(&mut self, lease: Option<Box<dyn Lease>>) {
        self.lease = lease;
    }

    pub(super) fn set_result_scope(&mut self, scope: ResultScope) {
        self.result_scope = scope;
    }

    pub(super) fn commit<E>(
        &mut self,
        mut output: LoadOutput<E>,
        origin: ResultOrigin,
    ) -> CommittedLoad<E> {
        let (info, is_leader_removed) =
            self.commit_result(&mut output.result, origin, clock::get_time_and_detect_pause());
        CommittedLoad { output, info, is_leader_removed }
    }

    /// A panic in the options' closures or in the value's `Clone` replaces `result`, as one in the body would.
    fn commit_result(
        &mut self,
        result: &mut LoadResult,
        origin: ResultOrigin,
        now: Timestamp,
    ) -> (ResultInfo, bool) {
        let mut update =
            catch_unwind(AssertUnwindSafe(|| self.prepare_update(result, origin, now)))
                .unwrap_or_else(|payload| {
                    *result = LoadResult::Panicked(payload);
                    EntryUpdate::Fail(None)
                });
        self.is_committed = true;
        let (LoadRequest { engine, key, .. }, outcome) = (&*self.request, result.get_outcome());
        if let Some(permit) = self.info.context.get_permit() {
            permit.release_with_outcome(get_permit_outcome(outcome, origin));
        }
        let load_duration = origin.get_body_duration(now);
        engine.load_counters.record_load_end(outcome, load_duration);

        let timing = match &update {
            EntryUpdate::Replace(new) => new.as_ref().map(NewEntry::get_timing),
            _ => None,
        };
        let is_accepted = matches!(update, EntryUpdate::Replace(_));
        if is_accepted && let Some(lease) = &mut self.lease {
            lease.begin_store();
        }
        let sources = self.info.get_sources(&self.request);
        let mut info = ResultInfo {
            freshness: Freshness {
                loaded_at: sources.get_oldest_data_time(origin.get_stored_time(now)),
                ..Freshness::NONE
            },
            sources,
            start_generation: self.info.start_generation,
            has_nested_rejection: self.info.context.has_nested_rejection(),
        };
        let (mut lone_load, mut record, id) = (None, None, self.info.id);
        let mut summary = CommitSummary::default();
        engine.flights.with_slot(key, |slot, deferred| {
            if outcome == LoadOutcome::Cancelled {
                slot.get_flight().cancel_load(id, deferred);
            } else {
                lone_load = slot.take_lone_load(id);
                record = slot.find_flight().and_then(|flight| flight.remove_load(id));
            }
            summary.was_registered = lone_load.is_some() || record.is_some();
            summary.was_detached = record.as_ref().is_some_and(LoadRecord::is_detached);
            let generation = self.info.start_generation;
            let is_valid = summary.was_registered
                && !record.as_ref().is_some_and(LoadRecord::is_invalidated)
                && !engine.invalidation_log.is_invalidated_since(generation)
                && !info.sources.is_invalidated_since(generation);
            if is_valid {
                if let EntryUpdate::Replace(Some(new)) | EntryUpdate::Fail(Some(new)) = &update {
                    let expired_at = record.as_ref().and_then(LoadRecord::get_expiry_time);
                    info.freshness.fresh_until = self.apply_expiries(new, expired_at, now);
                }
                self.apply_update(&mut update, outcome, now, &mut summary);
            } else {
                summary.effects = self.allow_refresh();
            }
            if record.is_some() {
                let flight = slot.get_flight();
                if is_valid && is_accepted {
                    flight.supersede_older_loads(id, now, deferred);
                }
                self.notify_waiters(flight, result, &info, &mut summary, deferred);
            }
        });

        let is_background = self.info.cause != LoadCause::Miss || summary.was_detached;
        self.report_failure(outcome, is_background, &summary, now);
        if matches!(result, LoadResult::Loaded(_)) {
            self.request.expire_dependents_if_refreshed();
        }
        engine.finish_write(summary.effects, || now);
        if let (Some(lease), LoadResult::Loaded(result), true) =
            (self.lease.take(), &*result, is_accepted)
        {
            let timing = engine.get_remote_timing(timing, load_duration.unwrap_or_default());
            engine.write_to_remote(lease, key, result, timing, info.sources.dependent.clone(), now);
        }
        (info, summary.was_registered)
    }

    fn prepare_update(
        &self,
        result: &LoadResult,
        origin: ResultOrigin,
        now: Timestamp,
    ) -> EntryUpdate {
        let LoadRequest { engine, capabilities, .. } = &*self.request;
        let has_nested_rejection = self.info.context.has_nested_rejection();
        match result {
            _ if matches!(self.result_scope, ResultScope::Leader) => EntryUpdate::Keep,
            // An error that `not_found` matches may be a nested timeout in the function's own type.
            LoadResult::Loaded(CachedResult::NotFound | CachedResult::Error(_))
                if has_nested_rejection =>
            {
                EntryUpdate::Keep
            }
            LoadResult::Loaded(result) => {
                self.add_value_tags(result);
                if !engine.policy.is_cacheable(result) {
                    return EntryUpdate::Keep;
                }
                EntryUpdate::Replace(self.build_entry(result, origin, now))
            }
            LoadResult::Failed(Some(error))
                if capabilities.caches_errors && !has_nested_rejection =>
            {
                EntryUpdate::Fail(self.build_entry(
                    &CachedResult::Error(error.clone()),
                    origin,
                    now,
                ))
            }
            _ => EntryUpdate::Fail(None),
        }
    }

    /// Value tags are dependencies of the load: an invalidation since its start marks it at once.
    pub(super) fn add_value_tags(&self, result: &ErasedResult) {
        if let Some(history) = &self.tag_history
            && let Some((value_tags, value)) =
                self.request.engine.policy.value_tags.as_ref().zip(result.get_value())
        {
            let sources =
                ResultSources { tags: history.intern_tags(&value_tags(value)), dependent: None };
            self.request.engine.note_tag_use(&sources.tags);
            self.info
                .context
                .get_or_create_dependent()
                .add_sources(&sources, self.info.start_generation);
        }
    }

    pub(super) fn build_entry(
        &self,
        result: &ErasedResult,
        origin: ResultOrigin,
        now: Timestamp,
    ) -> Option<NewEntry> {
        let request = &self.request;
        if request.is_private {
            return None;
        }
        let (ttl, load_duration) = match origin {
            ResultOrigin::Body(_) => (None, origin.get_body_duration(now).unwrap_or_default()),
            ResultOrigin::Remote { ttl, load_duration, .. } => (Some(ttl), load_duration),
        };
        let input = EntryInput {
            stored_at: origin.get_stored_time(now),
            ttl,
            load_duration,
            start_generation: self.info.start_generation,
            sources: self.info.get_sources(request),
            reloader: request.reloader.clone(),
            remote_registration: self.remote_registration.clone(),
            is_reloaded: request.context.mode == CallMode::Refresh,
        };
        request.engine.build_entry(&request.key, Cow::Borrowed(result), input)
    }

    /// Makes the entry stale if an expiry superseded its load, and returns the end of its freshness.
    fn apply_expiries(
        &self,
        new: &NewEntry,
        key_expired_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Timestamp {
        let (engine, metadata) = (&self.request.engine, new.get_entry().get_metadata());
        if !metadata.is_unchanged(&engine.invalidation_log) {
            // Reading the timing applies the expiries of the cache, the tags and the dependencies.
            new.get_entry().get_timing(&engine.invalidation_log);
        }
        if let Some(expired_at) = key_expired_at {
            metadata.expire(expired_at);
        }
        // An immediate refresh would only meet the same expired value.
        if metadata.get_sources().has_expired_source() {
            metadata.apply_backoff(engine.settings.get_ttl(), now, DelayReason::NoFreshValue, 0);
        }
        metadata.get_fresh_deadline()
    }

    /// An entry that is not stored stays in `update`, to be dropped outside the key lock.
    fn apply_update(
        &self,
        update: &mut EntryUpdate,
        outcome: LoadOutcome,
        now: Timestamp,
        summary: &mut CommitSummary,
    ) {
        let LoadRequest { engine, key, .. } = &*self.request;
        let (reason, negative_entry) = match update {
            EntryUpdate::Replace(new) => {
                summary.effects = engine.replace_entry(key, new.take(), RemovalCause::Replaced);
                return;
            }
            EntryUpdate::Keep => (DelayReason::NoFreshValue, &mut None),
            EntryUpdate::Fail(negative_entry) => (DelayReason::Backoff, negative_entry),
        };
        let mut has_timer = false;
        summary.effects = engine.update_entry(key, |entry| {
            // A backoff counts as a read, and would make an idle entry valid again.
            if entry.get_metadata().is_idle() {
                return;
            }
            summary.has_stale_fallback =
                entry.is_value() && engine.get_timing_if_servable(entry, now).is_some();
            // The timer of an invalidated entry stops when it fires, so it retries nothing.
            has_timer = engine.has_active_timer(entry)
                && entry.get_timing(&engine.invalidation_log).is_some();
            let metadata = entry.get_metadata();
            // A rejection by the origin says nothing about this key, so its backoff does not grow.
            let failure_count =
                if outcome == LoadOutcome::Rejected { 0 } else { metadata.record_failure() };
            metadata.apply_backoff(engine.settings.get_ttl(), now, reason, failure_count);
        });
        // A negative entry has no timer, so it must not replace an entry that is still being retried.
        if negative_entry.is_some() && !summary.has_stale_fallback && !has_timer {
            summary.effects =
                engine.replace_entry(key, negative_entry.take(), RemovalCause::Replaced);
        }
    }

    /// For a load that leaves the key's entry as it is.
    fn allow_refresh(&self) -> WriteEffects {
        let LoadRequest { engine, key, .. } = &*self.request;
        engine.update_entry(key, |entry| {
            entry.get_metadata().clear_refresh_delay(DelayReason::InProgress)
        })
    }

    fn notify_waiters(
        &self,
        flight: &mut Flight,
        result: &LoadResult,
        info: &ResultInfo,
        summary: &mut CommitSummary,
        deferred: &mut DeferredWork,
    ) {
        if !flight.is_in_use() {
            return;
        }
        let (engine, id) = (&self.request.engine, self.info.id);
        let is_shared = !matches!(self.result_scope, ResultScope::Leader);
        let Some(shared_result) = is_shared.then(|| engine.get_shared_result(result)).flatten()
        else {
            let Some(round) = flight.record_unshared_failure(id, engine.flights.allocate_id())
            else {
                return;
            };
            summary.keeps_failing_unshared =
                round > 1 && flight.has_followers() && matches!(result, LoadResult::Failed(_));
            if summary.has_stale_fallback {
                flight.wake_waiters(deferred);
            }
            return;
        };
        let has_changed_dependency =
            info.sources.dependent.as_ref().is_some_and(|dependent| dependent.has_changed());
        let outcome = SharedOutcome {
            result: shared_result,
            is_failure: !matches!(result, LoadResult::Loaded(_)),
            info: info.clone(),
            max_arrival_generation: if has_changed_dependency {
                info.start_generation
            } else {
                Generation::MAX
            },
            failed_chunk: match &self.result_scope {
                ResultScope::FailedChunk(chunk) => Some(chunk.clone()),
                ResultScope::Key | ResultScope::Leader => None,
            },
        };
        if outcome.is_failure {
            flight.publish_failure(id, &outcome, deferred);
        } else {
            flight.publish_success(id, &outcome, deferred);
        }
    }

    fn report_failure(
        &self,
        outcome: LoadOutcome,
        is_background: bool,
        summary: &CommitSummary,
        now: Timestamp,
    ) {
        let engine = &self.request.engine;
        if matches!(outcome, LoadOutcome::Value | LoadOutcome::NotFound | LoadOutcome::Cancelled) {
            return;
        }
        if is_background {
            engine.load_counters.record_background_failure();
        }
        if is_background || summary.has_stale_fallback {
            engine.load_log.report_hidden_failure(&engine.name, outcome, now);
        }
        if summary.keeps_failing_unshared {
            engine.load_log.report_unshared_errors(&engine.name);
        }
    }
}

impl Drop for LoadGuard {
    fn drop(&mut self) {
        if !self.is_committed {
            self.commit_result(
                &mut LoadResult::Cancelled,
                ResultOrigin::Body(None),
                clock::get_time_in_any_context(),
            );
        }
    }
}

impl Engine {
    /// What every caller of a load can be given, if anything.
    pub(in crate::engine) fn get_shared_result(
        &self,
        result: &LoadResult,
    ) -> Option<super::CallResult> {
        match result {
            LoadResult::Loaded(result) => Some(Ok(result.clone())),
            LoadResult::Failed(error) => error.clone().map(|error| Ok(CachedResult::Error(error))),
            LoadResult::Rejected(error) => Some(Err(error.clone())),
            // Without `timeout` only a detached load times out, and the function may have no way to
            // return that error.
            LoadResult::TimedOut => self.policy.timeout.map(|_| Err(Error::Timeout)),
            LoadResult::Panicked(_) | LoadResult::Cancelled => None,
        }
    }
}

impl ResultOrigin {
    fn get_body_duration(self, now: Timestamp) -> Option<Duration> {
        match self {
            ResultOrigin::Body(started_at) => {
                started_at.map(|started_at| now.saturating_duration_since(started_at))
            }
            ResultOrigin::Remote { .. } => None,
        }
    }

    fn get_stored_time(self, now: Timestamp) -> Timestamp {
        match self {
            ResultOrigin::Body(_) => now,
            ResultOrigin::Remote { stored_at, .. } => stored_at,
        }
    }
}

/// The circuit breaker hears only of loads that reached the origin.
pub(super) fn get_permit_outcome(outcome: LoadOutcome, origin: ResultOrigin) -> PermitOutcome {
    match (outcome, origin) {
        (LoadOutcome::Rejected | LoadOutcome::Cancelled, _) | (_, ResultOrigin::Remote { .. }) => {
            PermitOutcome::Cancelled
        }
        (LoadOutcome::Value | LoadOutcome::NotFound, _) => PermitOutcome::Success,
        _ => PermitOutcome::Failure,
    }
}
