//! Invariants of a quiescent cache: calls are coalesced, every waiter has a load, and limits hold.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::history::{
    Call, CallId, CheckResult, History, Key, Load, LoadOutcome, LoadSource, Mode, require,
};
use crate::result_checks::{MIN_STALL_TIMEOUT, get_min_stall_timeout};
use crate::system::{BURST_KEYS, Function, Options, SystemUnderTest};

const MAX_DETACHED_LOADS: usize = 64;
const DETACHED_LOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// Timers round up to a millisecond, and reaching quiescence takes another.
const TIME_TOLERANCE: Duration = Duration::from_millis(3);

pub(crate) struct QuiescentState<'a> {
    system: &'a SystemUnderTest,
    options: &'a Options,
    history: &'a History,
}

impl<'a> QuiescentState<'a> {
    pub(crate) fn new(system: &'a SystemUnderTest, history: &'a History) -> Self {
        QuiescentState { system, options: &system.options, history }
    }

    pub(crate) fn check_invariants(&self) -> CheckResult {
        let entries = self.system.cache.stats().entries;
        require(
            entries <= self.options.capacity as u64,
            format!("{entries} entries exceed `capacity`"),
        )?;
        for key in self.get_running_loads().map(|load| load.key).collect::<BTreeSet<_>>() {
            self.check_coalescing(key).map_err(|violation| format!("key {key}: {violation}"))?;
        }
        for id in self.history.waiting.difference(&self.history.suspended) {
            let call = &self.history.calls[*id];
            self.check_waiter_has_load(call)
                .and_then(|()| self.check_failure_is_shared(call))
                .and_then(|()| self.check_oldest_load_is_kept(*id))
                .map_err(|violation| format!("call {id} {violation}"))?;
        }
        let has_rerun = self.history.calls.iter().any(|call| call.load_count > 1);
        require(!has_rerun || self.options.function == Function::RefreshAhead, "a body ran twice")?;
        self.check_detached_loads()?;
        self.check_origin_limit()
    }

    /// Returns whether the last load of `key` must be cached, so that a cache that stores nothing
    /// fails.
    pub(crate) fn must_be_cached(&self, key: Key) -> bool {
        let Some((id, last)) = self.history.get_loads_of(key).last() else { return false };
        let Some(ended) = last.get_end_time_if(&[LoadOutcome::Value]) else { return false };
        let mut others = self.history.get_loads_of(key).filter(|(other, _)| *other != id);
        last.source != LoadSource::Insert
            && self.options.capacity > 100
            && ended.time.elapsed() < self.options.ttl.mul_f64(1.0 - self.options.jitter)
            && self.is_known_current(last)
            && others.all(|(_, other)| {
                other.ended.is_some_and(|(at, _)| at.sequence < last.started.sequence)
            })
    }

    fn get_running_loads(&self) -> impl Iterator<Item = &Load> {
        let running = self.history.running.iter().map(|id| &self.history.loads[*id]);
        running.filter(|load| load.mode != Mode::Bypass)
    }

    fn get_waiting_calls(&self) -> impl Iterator<Item = &Call> {
        let waiting = self.history.waiting.iter().map(|id| &self.history.calls[*id]);
        waiting.filter(|call| call.mode != Mode::Bypass)
    }

    /// An inline load is suspended while its caller, or the caller of an enclosing load, is
    /// suspended.
    fn may_be_suspended(&self) -> bool {
        let has_suspended = !self.history.suspended.is_empty();
        let is_bypassing = |id: &usize| self.history.calls[*id].mode == Mode::Bypass;
        has_suspended
            && (self.options.function.is_inline()
                || self.history.suspended.iter().any(is_bypassing))
    }

    fn may_be_stalled(&self, load: &Load) -> bool {
        load.requested.time.elapsed() >= get_min_stall_timeout(self.options)
    }

    fn is_known_current(&self, load: &Load) -> bool {
        // A timer's load takes its entry's tags, and every tag applies to an inserted entry.
        let may_have_every_tag = self.options.function == Function::RefreshAhead
            && self
                .history
                .get_loads_of(load.key)
                .any(|(_, other)| other.source == LoadSource::Insert);
        !load.has_dependencies
            && !may_have_every_tag
            && self.history.get_writes_since(load.key, load.requested).next().is_none()
    }

    /// Checks that no follower still waits after a load that it joined failed with a shared error.
    fn check_failure_is_shared(&self, call: &Call) -> CheckResult {
        let function = self.options.function;
        // A leader that is queued for an origin's permit has not started its load yet.
        let is_follower =
            call.mode == Mode::Cached && call.load_count == 0 && !function.has_origin();
        if !is_follower || !function.shares_errors() || self.may_be_suspended() {
            return Ok(());
        }
        let has_joined_failed_load = self.history.get_loads_of(call.key).any(|(_, load)| {
            let failed = load.get_end_time_if(&[LoadOutcome::Error]);
            failed.is_some_and(|at| at.sequence > call.started.sequence)
                && self.is_known_current(load)
        });
        require(!has_joined_failed_load, "still waits after its load failed")
    }

    /// Checks that a waiting leader's load was cancelled only in favour of an older load.
    fn check_oldest_load_is_kept(&self, id: CallId) -> CheckResult {
        let (call, function) = (&self.history.calls[id], self.options.function);
        let loads = || self.history.get_loads_of(call.key).map(|(_, load)| load);
        let Some(own) = loads().find(|load| load.source == LoadSource::Call(id)) else {
            return Ok(());
        };
        let Some(dropped) = own.get_end_time_if(&[LoadOutcome::Dropped]) else { return Ok(()) };
        if function.has_timeout() || call.is_nested || !self.is_known_current(own) {
            return Ok(());
        }
        let has_older_load = loads().any(|other| {
            other.source != own.source
                && other.requested.sequence < own.started.sequence
                && other.ended.is_none_or(|(at, _)| at.time >= dropped.time)
        });
        require(has_older_load, "led the oldest load, which was cancelled")
    }

    fn check_coalescing(&self, key: Key) -> CheckResult {
        let function = self.options.function;
        let unshared: &[LoadOutcome] = match function.shares_errors() {
            true => &[LoadOutcome::Panic, LoadOutcome::Dropped],
            false => &[LoadOutcome::Panic, LoadOutcome::Dropped, LoadOutcome::Error],
        };
        let running = || self.get_running_loads().filter(|load| load.key == key);
        // Retries run concurrently after two unshared failures since the key was last idle.
        let since = self.history.last_idle_sequence.get(&key).copied().unwrap_or(0);
        let failures =
            self.history.get_loads_of(key).filter_map(|(_, load)| load.get_end_time_if(unshared));
        if failures.filter(|at| at.sequence > since).count() >= 2 {
            return Ok(());
        }

        let is_current = |load: &&Load| self.is_known_current(load);
        let current =
            running().filter(|load| !self.may_be_stalled(load)).filter(is_current).count();
        require(current <= 1, format!("{current} valid loads run, expected at most 1"))?;
        // A stalled load is retained if its leader requires its result, or if it is not polled.
        let are_stalled_loads_retained = !function.shares_errors() || self.may_be_suspended();
        let counted = running()
            .filter(|load| !(are_stalled_loads_retained && self.may_be_stalled(load)))
            .count();
        require(counted <= 2, format!("{counted} loads run concurrently, expected at most 2"))
    }

    fn check_waiter_has_load(&self, call: &Call) -> CheckResult {
        let function = self.options.function;
        let origin = self.system.origin.stats();
        let is_full = origin.permits_in_use == self.options.limit && origin.queued > 0;
        if call.mode == Mode::Bypass || self.may_be_suspended() || is_full {
            return Ok(());
        }
        if function == Function::MaxWait {
            let waited = call.started.time.elapsed();
            require(waited <= self.options.max_wait + TIME_TOLERANCE, "waits past `max_wait`")?;
        }
        let Some(min_duration) = self
            .get_running_loads()
            .filter(|load| load.key == call.key)
            .map(Load::get_duration)
            .min()
        else {
            // A leader whose load was cancelled waits for any suspended caller that can still load.
            let is_leader_without_load = call.load_count > 0 && !self.history.suspended.is_empty();
            return require(is_leader_without_load, "waits, and no load runs for it");
        };
        let could_load = call.load_count == 0 && !function.has_timeout();
        require(
            !could_load || min_duration <= self.get_max_stall_timeout(call.key),
            "waits past the stall timeout",
        )
    }

    fn get_max_stall_timeout(&self, key: Key) -> Duration {
        let succeeded = |load: &&Load| {
            load.get_end_time_if(&[LoadOutcome::Value, LoadOutcome::NotFound]).is_some()
        };
        let max_duration =
            self.history.loads.iter().filter(succeeded).map(Load::get_duration).max();
        let stalled_count = self
            .history
            .get_loads_of(key)
            .filter(|(_, load)| load.get_duration() >= MIN_STALL_TIMEOUT)
            .count();
        let doublings = stalled_count.saturating_sub(1).min(16);
        MIN_STALL_TIMEOUT.max(max_duration.unwrap_or_default() * 4) * (1 << doublings)
            + TIME_TOLERANCE
    }

    fn check_detached_loads(&self) -> CheckResult {
        let awaited: BTreeSet<Key> = self.get_waiting_calls().map(|call| call.key).collect();
        let detached = || self.get_running_loads().filter(|load| !awaited.contains(&load.key));
        // A refresh continues beyond the limit once its callers leave. Burst keys are never refreshed.
        let count = detached().filter(|load| BURST_KEYS.contains(&load.key)).count();
        require(count <= MAX_DETACHED_LOADS, format!("{count} detached loads exceed the limit"))?;
        let has_detached_load = detached().next().is_some();
        require(
            !has_detached_load || !self.options.function.is_inline(),
            "an inline load has no caller",
        )?;
        let exceeds =
            |limit: Duration| move |load: &Load| load.get_duration() > limit + TIME_TOLERANCE;
        require(
            !detached().any(exceeds(DETACHED_LOAD_TIMEOUT)),
            "a detached load runs past its timeout",
        )?;
        let is_timed = self.options.function.has_timeout() && !self.may_be_suspended();
        require(
            !is_timed || !self.get_running_loads().any(exceeds(self.options.timeout)),
            "a load runs past `timeout`",
        )
    }

    fn check_origin_limit(&self) -> CheckResult {
        let permits = self.system.origin.stats().permits_in_use;
        let unnested = || self.get_running_loads().filter(|load| !load.is_in_nested_call);
        let are_used = permits <= unnested().count() || self.may_be_suspended();
        require(are_used, "a permit is held without an active load")?;
        let active_count =
            unnested().filter(|load| !self.may_be_stalled(load)).count().max(permits);
        let is_within = active_count <= self.options.limit || !self.options.function.has_origin();
        require(is_within, format!("{active_count} loads use the origin"))
    }
}
