//! What a caller returns once its wait is over: a load's result, an entry, or an error.

use std::ops::ControlFlow;
use std::panic::resume_unwind;

use super::{Waiter, WaiterState};
use crate::context::{CallMode, Served};
use crate::engine::load::{CommittedLoad, ResultInfo, SharedOutcome};
use crate::engine::request::LoadRequest;
use crate::engine::{CallResult, LoadOutput, LoadResult};
use crate::policy::{EntryTiming, Freshness};
use crate::store::{Entry, Guard};
use crate::time::{Timestamp, clock};
use crate::types::{ErasedResult, Error};

impl Waiter {
    /// Continues if the load was cancelled, and the waiter has to wait for another.
    pub(in crate::engine) fn resolve_own_load<E>(
        &mut self,
        committed: CommittedLoad<E>,
    ) -> ControlFlow<Result<CallResult, E>> {
        let CommittedLoad { output: LoadOutput { result, own_error }, info, is_leader_removed } =
            committed;
        self.state = match self.state {
            WaiterState::Elected(load) | WaiterState::Leader(load) if !is_leader_removed => {
                WaiterState::Orphan(load)
            }
            _ => WaiterState::Arriving,
        };
        let error = match result {
            LoadResult::Cancelled => return ControlFlow::Continue(()),
            LoadResult::Panicked(payload) => resume_unwind(payload),
            LoadResult::Loaded(result) => {
                self.record_result(&info, info.freshness);
                return ControlFlow::Break(own_error.map_or(Ok(Ok(result)), Err));
            }
            LoadResult::Failed(_) => {
                let own_error = own_error.expect("a failed body returns its error");
                return ControlFlow::Break(self.resolve_failure(&info).map(Ok).ok_or(own_error));
            }
            LoadResult::TimedOut => Error::Timeout,
            LoadResult::Rejected(error) => error,
        };
        ControlFlow::Break(Ok(self.resolve_shared_failure(Err(error), &info)))
    }

    pub(super) fn resolve_outcome(&self, outcome: SharedOutcome) -> CallResult {
        if outcome.is_failure {
            return self.resolve_shared_failure(outcome.result, &outcome.info);
        }
        // A load does this for its own leader when it commits, even if that leader has been cancelled.
        self.request.expire_dependents_if_refreshed();
        self.record_result(&outcome.info, outcome.info.freshness);
        outcome.result
    }

    /// For a caller that has waited for `max_wait`.
    pub(super) fn resolve_busy(&self) -> CallResult {
        let engine = &self.request.engine;
        let retry_after = engine
            .load_counters
            .get_last_load_duration()
            .max(engine.policy.max_wait.unwrap_or_default());
        self.resolve_rejection(Error::Busy { retry_after })
    }

    pub(super) fn resolve_rejection(&self, error: Error) -> CallResult {
        self.resolve_shared_failure(Err(error), &ResultInfo::create_empty())
    }

    fn resolve_shared_failure(&self, failure: CallResult, info: &ResultInfo) -> CallResult {
        if let Some(stale_value) = self.resolve_failure(info) {
            return Ok(stale_value);
        }
        if failure.is_err() {
            self.request.engine.load_counters.record_rejection();
            self.record_nested_rejection();
        }
        failure
    }

    /// Returns a stale fallback, or `None` if the call ends with its error.
    fn resolve_failure(&self, info: &ResultInfo) -> Option<ErasedResult> {
        let stale_value = self.get_stale_fallback();
        if stale_value.is_none() {
            self.record_result(info, Freshness::NONE);
        }
        stale_value
    }

    pub(super) fn get_stale_fallback(&self) -> Option<ErasedResult> {
        let LoadRequest { engine, key, context, .. } = &*self.request;
        let (guard, now) = (engine.store.pin(), clock::now());
        // A negative entry is no better than the caller's own error.
        let entry = engine
            .store
            .get(key, &guard)
            .filter(|entry| entry.is_value() && context.mode == CallMode::Cached)?;
        let timing = engine.get_timing_if_servable(entry, now)?;
        Some(self.serve_entry_after_wait(entry, &timing, now, Served::Fallback))
    }

    pub(super) fn serve_entry(
        &self,
        entry: &Entry,
        timing: &EntryTiming,
        now: Timestamp,
        guard: &Guard<'_>,
    ) -> ErasedResult {
        let LoadRequest { engine, context, reloader, .. } = &*self.request;
        if let Some(reloader) = reloader {
            engine.attach_reloader(entry, reloader, now);
        }
        let (kind, served) = engine.classify_hit(timing, now);
        if self.waiting_since.is_some() {
            return self.serve_entry_after_wait(entry, timing, now, served);
        }
        engine.record_hit(guard, kind);
        engine.record_entry_read(entry, context, served);
        entry.clone_result()
    }

    fn serve_entry_after_wait(
        &self,
        entry: &Entry,
        timing: &EntryTiming,
        now: Timestamp,
        served_if_stale: Served,
    ) -> ErasedResult {
        let LoadRequest { engine, context, .. } = &*self.request;
        let is_stale = now >= timing.fresh_until;
        if is_stale {
            engine.load_counters.record_fallback();
        }
        engine.record_entry_read(
            entry,
            context,
            if is_stale { served_if_stale } else { self.get_served_by_load() },
        );
        entry.clone_result()
    }

    /// Tells the observer and the enclosing load about the result of a load.
    fn record_result(&self, info: &ResultInfo, freshness: Freshness) {
        let LoadRequest { engine, context, .. } = &*self.request;
        context.record_served(self.get_served_by_load(), || freshness);
        if let Some(dependent) = engine.get_dependent(context) {
            dependent.add_sources(&info.sources, info.start_generation);
            dependent.record_data_time(info.freshness.loaded_at);
        }
        if info.has_nested_rejection {
            self.record_nested_rejection();
        }
    }

    fn record_nested_rejection(&self) {
        if let Some(parent) = &self.request.context.load {
            parent.record_nested_rejection();
        }
    }

    fn get_served_by_load(&self) -> Served {
        if self.request.is_private {
            return Served::Bypass;
        }
        if self.has_led { Served::Miss } else { Served::Coalesced }
    }
}
