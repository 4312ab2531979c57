//! The remote stage of a load: it uses another process's result in place of running the body, or
//! acquires the lease under which its own result is shared.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::guard::ResultOrigin;
use super::{CommittedLoad, LoadGuard, LoadResult, ResultInfo, SharedOutcome, TIMEOUT_GRACE};
use crate::context::CallMode;
use crate::engine::Engine;
use crate::engine::entry_builder::NewEntry;
use crate::engine::request::LoadRequest;
use crate::invalidation::{
    AddedEdge, Dependent, Generation, InvalidationKind, ResultSources, TagSet,
};
use crate::policy::{DelayReason, EntryTiming, LookupDecision, Mode, NO_EARLY_REFRESH_SAMPLE};
use crate::remote::{
    Delivery, KeyRegistration, LEASE_POLL_INTERVAL, Lease, ReadMode, RemoteEntry, RemoteReply,
    RemoteRequest, RemoteTags, RemoteTier, RemoteTiming,
};
use crate::stats::LoadCause;
use crate::store::RemovalCause;
use crate::support::task::BoxFuture;
use crate::time::{Timestamp, clock, saturating_mul_f64};
use crate::types::{ErasedKey, ErasedResult};

enum RemoteDecision {
    /// Run the body, with the lease or without.
    RunLoader(Option<Box<dyn Lease>>),
    /// End the load with this result.
    Commit(LoadResult, ResultOrigin),
    /// Leave the refresh to another process, and serve the local entry.
    ServeLocalValue(ErasedResult, ResultInfo),
}

/// Returns `None` if the load goes on to run its body.
pub(super) fn run_remote_stage(guard: &mut LoadGuard) -> BoxFuture<'_, Option<CommittedLoad<!>>> {
    Box::pin(async move {
        let request = guard.get_request().clone();
        let LoadRequest { engine, key, .. } = &*request;
        let tier = engine.remote_tier.as_deref()?;
        let registration = tier.register_key(key);
        guard.set_remote_registration(registration.clone());
        let no_body = ResultOrigin::Body(None);
        match poll_until_cancelled(guard, resolve_remote(guard, tier, &registration)).await {
            RemoteDecision::RunLoader(lease) => {
                guard.set_lease(lease);
                None
            }
            RemoteDecision::Commit(result, origin) => Some(guard.commit(result.into(), origin)),
            RemoteDecision::ServeLocalValue(result, info) => {
                let cancelled = guard.commit::<!>(LoadResult::Cancelled.into(), no_body);
                if let Some(entry) = engine.store.get(key, &engine.store.pin()) {
                    entry.get_metadata().set_refresh_delay(
                        clock::now() + LEASE_POLL_INTERVAL,
                        DelayReason::InProgress,
                    );
                }
                Some(CommittedLoad { output: LoadResult::Loaded(result).into(), info, ..cancelled })
            }
        }
    })
}

/// A panic in an option's closure fails the load, as one in the body does.
async fn poll_until_cancelled(
    guard: &LoadGuard,
    stage: impl Future<Output = RemoteDecision>,
) -> RemoteDecision {
    let (signal, mut stage) = (guard.get_info().context.get_signal(), pin!(stage));
    let end_load = |result| Poll::Ready(RemoteDecision::Commit(result, ResultOrigin::Body(None)));
    poll_fn(|cx| {
        signal.end_poll(cx.waker());
        if signal.is_cancelled() {
            return end_load(LoadResult::Cancelled);
        }
        catch_unwind(AssertUnwindSafe(|| stage.as_mut().poll(cx)))
            .unwrap_or_else(|payload| end_load(LoadResult::Panicked(payload)))
    })
    .await
}

async fn resolve_remote(
    guard: &LoadGuard,
    tier: &dyn RemoteTier,
    registration: &KeyRegistration,
) -> RemoteDecision {
    let (request, info) = (guard.get_request(), guard.get_info());
    let LoadRequest { engine, key, tags, capabilities, .. } = &**request;
    let read = with_remote_tags(tags, |tags| {
        tier.start_read(RemoteRequest {
            registration,
            tags,
            mode: get_read_mode(request),
            accepts_none: capabilities.returns_option,
            accepts_not_found: capabilities.has_not_found_variant,
        })
    });
    let Some(mut read) = read else { return RemoteDecision::RunLoader(None) };
    loop {
        match read.get_or_acquire_lease().await {
            RemoteReply::Unavailable => return RemoteDecision::RunLoader(None),
            RemoteReply::LeaseAcquired(lease) => return RemoteDecision::RunLoader(Some(lease)),
            RemoteReply::Hit(entry) => {
                if let Some(decision) = evaluate_remote_entry(guard, entry) {
                    read.record_hit();
                    return decision;
                }
            }
            RemoteReply::LeaseHeld => {
                // An inline caller that could be served does not wait for another process.
                if !info.is_spawned
                    && (info.cause != LoadCause::Miss || request.context.load.is_none())
                    && let Some((result, result_info)) = engine.peek_with_info(key)
                {
                    return RemoteDecision::ServeLocalValue(result, result_info);
                }
                // The wait ends just before the load counts as stalled, which avoids a hedged load.
                let max_wait = info.stall_timeout.saturating_sub(TIMEOUT_GRACE);
                let _lease_wait = info.context.begin_lease_wait();
                if has_older_valid_load(guard) || !read.wait_for_release(max_wait).await {
                    return RemoteDecision::RunLoader(None);
                }
            }
        }
    }
}

fn get_read_mode(request: &LoadRequest) -> ReadMode {
    let LoadRequest { engine, key, context, .. } = request;
    let guard = engine.store.pin();
    match engine
        .store
        .get(key, &guard)
        .and_then(|entry| engine.get_timing_if_servable(entry, clock::now()))
    {
        _ if context.mode == CallMode::Refresh => ReadMode::ForceLease,
        Some(_) => ReadMode::NewerThanLocal,
        None => ReadMode::AnyValue,
    }
}

/// Whether this load runs beside a valid older one. That load has stalled or keeps failing, and may
/// hold the lease.
fn has_older_valid_load(guard: &LoadGuard) -> bool {
    let LoadRequest { engine, key, .. } = &**guard.get_request();
    engine.flights.with_key_lock(key, |flight, _| {
        let oldest = flight.get_oldest_current_load();
        oldest.is_some_and(|oldest| {
            oldest.id < guard.get_info().id && engine.is_current(&oldest.data)
        })
    })
}

/// Uses a fresh value. A stale one is stored locally, and the load goes on as its refresh.
fn evaluate_remote_entry(guard: &LoadGuard, remote: RemoteEntry) -> Option<RemoteDecision> {
    let (engine, now) = (&guard.get_request().engine, clock::get_time_and_detect_pause());
    if remote.dependent.is_some() {
        let sources = ResultSources { tags: TagSet::EMPTY, dependent: remote.dependent.clone() };
        let info = guard.get_info();
        info.context.get_or_create_dependent().add_sources(&sources, info.start_generation);
    } else if let Some((value_tags, value)) =
        engine.policy.value_tags.as_ref().zip(remote.result.get_value())
        && !value_tags(value).is_empty()
    {
        // The writer did not know the value's tags, so their invalidations have not reached the entry.
        return None;
    }
    let ttl = engine.compute_remote_ttl(&remote);
    let origin = ResultOrigin::Remote {
        stored_at: now - remote.age,
        ttl,
        load_duration: remote.load_duration,
    };
    if remote.age < ttl || remote.was_awaited {
        return Some(RemoteDecision::Commit(LoadResult::Loaded(remote.result), origin));
    }
    guard.add_value_tags(&remote.result);
    let new = guard.build_entry(&remote.result, origin, now)?;
    if now < new.get_timing().get_stale_deadline(&engine.policy) {
        insert_stale_entry(guard, new, remote.result, now);
    }
    None
}

/// Stores a stale entry unless the key has one that can be served. Within `swr`, the followers are
/// served that entry.
fn insert_stale_entry(guard: &LoadGuard, new: NewEntry, result: ErasedResult, now: Timestamp) {
    let (LoadRequest { engine, key, .. }, info) = (&**guard.get_request(), guard.get_info());
    let is_served = new.get_timing().decide_lookup(&engine.policy, now, NO_EARLY_REFRESH_SAMPLE)
        != LookupDecision::Miss;
    let outcome = SharedOutcome {
        result: Ok(result),
        is_failure: false,
        info: ResultInfo::from_entry(new.get_entry()),
        max_arrival_generation: Generation::MAX,
        failed_chunk: None,
    };
    new.get_entry()
        .get_metadata()
        .set_refresh_delay(info.started_at + info.stall_timeout, DelayReason::InProgress);
    let (mut new, store_guard) = (Some(new), engine.store.pin());
    let effects = engine.flights.with_key_lock(key, |flight, deferred| {
        let record = flight.get_load(info.id)?;
        let is_current = !record.is_invalidated()
            && record.get_expiry_time().is_none()
            && engine.is_current(&record.get_load().data);
        let old = engine
            .store
            .get(key, &store_guard)
            .and_then(|old| engine.get_timing_if_servable(old, now));
        if !is_current || old.is_some() {
            return None;
        }
        if is_served {
            flight.convert_to_refresh();
            flight.publish_success(info.id, &outcome, deferred);
        }
        Some(engine.replace_entry(key, new.take(), RemovalCause::Replaced))
    });
    engine.finish_write(effects.unwrap_or_default(), || now);
}

fn with_remote_tags<R>(tags: &TagSet, run: impl FnOnce(RemoteTags<'_>) -> R) -> R {
    let ids: Vec<_> = tags.list_ids().flatten().cloned().collect();
    run(RemoteTags { ids: &ids, has_wildcard: tags.list_ids().any(Option::is_none) })
}

impl Engine {
    /// The remote tier, unless the cache's mode forbids reading and storing values.
    pub(super) fn get_readable_remote_tier(&self) -> Option<&Arc<dyn RemoteTier>> {
        self.remote_tier.as_ref().filter(|_| self.settings.get_mode() == Mode::Enabled)
    }

    /// Publishes an inserted value with the timing of its local entry. A value that the cache does not
    /// keep only invalidates the key.
    pub(in crate::engine) fn publish_insert(
        &self,
        key: &ErasedKey,
        result: &ErasedResult,
        new: Option<&NewEntry>,
    ) -> Delivery {
        let Some((tier, new)) = self.remote_tier.as_ref().zip(new) else {
            return self.publish_invalidation(InvalidationKind::Invalidate, Some(key));
        };
        let timing = self.get_remote_timing(Some(new.get_timing()), new.get_timing().load_duration);
        let ResultSources { tags, dependent } = new.get_entry().get_metadata().get_sources();
        with_remote_tags(tags, |tags| {
            tier.publish_insert(key, tags, dependent.as_ref(), result, timing)
        })
    }

    /// Lets other processes' invalidations of a key reach `dependent`, also after the key's entry is gone.
    pub(in crate::engine) fn add_remote_dependency(
        &self,
        dependent: &Arc<Dependent>,
        edge: AddedEdge,
        create_key: &dyn Fn() -> ErasedKey,
    ) {
        let Some(tier) = &self.remote_tier else { return };
        match edge {
            AddedEdge::Key => dependent.add_remote_handle(tier.register_key(&create_key())),
            AddedEdge::AnyKey => {
                dependent.add_remote_edge(tier.get_any_key_source());
                dependent.mark_remote_handles_incomplete();
            }
        }
    }

    /// Lets a resynchronisation find this cache's tagged entries. A distributed cache's are found by key.
    pub(in crate::engine) fn note_tag_use(&self, tags: &TagSet) {
        if cfg!(feature = "redis") && self.remote_tier.is_none() {
            tags.mark_used_locally();
        }
    }

    /// Shares a result even if the local store did not keep it: only the lease decides whether it is
    /// valid for other processes.
    pub(super) fn write_to_remote(
        self: &Arc<Self>,
        lease: Box<dyn Lease>,
        key: &ErasedKey,
        result: &ErasedResult,
        timing: RemoteTiming,
        dependent: Option<Arc<Dependent>>,
        stored_at: Timestamp,
    ) {
        let (engine, key) = (self.clone(), key.clone());
        let on_rejected = Box::new(move || engine.remove_rejected_entry(&key, stored_at));
        lease.store_entry(result, timing, dependent, on_rejected);
    }

    pub(super) fn get_remote_timing(
        &self,
        timing: Option<EntryTiming>,
        load_duration: Duration,
    ) -> RemoteTiming {
        let (ttl, stale_window) = match timing {
            None => (Duration::ZERO, Duration::ZERO),
            Some(timing) if timing.fresh_until == Timestamp::MAX => (Duration::MAX, Duration::ZERO),
            Some(timing) if timing.is_negative => (timing.get_ttl(), Duration::ZERO),
            Some(timing) => (timing.get_ttl(), self.policy.get_stale_window()),
        };
        RemoteTiming { ttl, load_duration, key_ttl: ttl.saturating_add(stale_window) }
    }

    /// The writer's ttl, limited to the longest that this process could have chosen.
    fn compute_remote_ttl(&self, remote: &RemoteEntry) -> Duration {
        let (policy, ttl_setting) = (&self.policy, self.settings.get_ttl());
        let add_max_jitter = |ttl| saturating_mul_f64(ttl, 1.0 + policy.jitter);
        remote.ttl.min(match (remote.result.get_value(), &policy.ttl_fn) {
            _ if remote.ttl == Duration::MAX => policy.compute_ttl(&remote.result, ttl_setting),
            // A closure can count from now, as one for a token's expiry does.
            (Some(value), Some(ttl_fn)) => {
                ttl_fn(value).saturating_add(remote.age).min(ttl_setting)
            }
            (Some(_), None) => add_max_jitter(ttl_setting),
            (None, _) => add_max_jitter(policy.negative),
        })
    }

    /// Removes the entry that was stored at `stored_at`, and invalidates what was built from it. A later
    /// entry and running loads are not affected.
    fn remove_rejected_entry(&self, key: &ErasedKey, stored_at: Timestamp) {
        let guard = self.store.pin();
        if let Some(entry) = self
            .store
            .get(key, &guard)
            .filter(|entry| entry.get_metadata().get_stored_time() == stored_at)
        {
            self.remove_entry_if_current(key, entry, &guard);
        }
    }
}
