//! Checks the result of each call and `peek` against the history that precedes it.

use std::time::Duration;

use stampede_cached::Error;
use tokio::time::Instant;

use crate::history::{
    Call, CallId, CallResult, CheckResult, EventTime, History, Key, Load, LoadId, LoadOutcome,
    LoadSource, Mode, WriteKind, require,
};
use crate::system::{Function, Options};

/// The minimum stall timeout of a function with no `timeout`.
pub(crate) const MIN_STALL_TIMEOUT: Duration = Duration::from_secs(30);

impl History {
    pub(crate) fn check_call_result(
        &self,
        options: &Options,
        id: CallId,
        result: &CallResult,
    ) -> CheckResult {
        let call = &self.calls[id];
        let is_own = |load: LoadId| self.loads[load].source == LoadSource::Call(id);
        match *result {
            CallResult::Value(load) => self.check_freshness(options, id, &self.loads[load]),
            CallResult::NotFound => {
                let mut not_found_loads = self
                    .loads
                    .iter()
                    .filter(|load| load.get_end_time_if(&[LoadOutcome::NotFound]).is_some());
                let has_valid_source =
                    not_found_loads.any(|load| self.check_freshness(options, id, load).is_ok());
                require(has_valid_source, "no load that is valid for this call returned not found")
            }
            CallResult::Failed(load) => {
                require(
                    options.function.shares_errors() || is_own(load),
                    "the error belongs to another call",
                )?;
                let ended = self.check_source(id, &self.loads[load])?;
                require(!self.is_superseded(&self.loads[load], call), "the load was superseded")?;
                require(ended.sequence > call.started.sequence, "an error was cached")
            }
            CallResult::Panicked(load) => {
                require(load.is_some_and(is_own), "the panic belongs to another call")
            }
            CallResult::Rejected(ref error) => {
                let function = options.function;
                let has_cause = match error {
                    Error::Timeout => function.has_timeout(),
                    Error::Busy { .. } if function == Function::MaxWait => {
                        call.started.time.elapsed() >= options.max_wait
                    }
                    Error::Busy { .. } | Error::CircuitOpen { .. } => function.has_origin(),
                    Error::Abandoned => {
                        call.started.time.elapsed() >= get_min_stall_timeout(options)
                    }
                    _ => false,
                };
                require(has_cause && call.mode != Mode::Bypass, "no option permits this rejection")
            }
        }
    }

    pub(crate) fn check_peek(&self, options: &Options, key: Key, load: LoadId) -> CheckResult {
        let (load, now) = (&self.loads[load], self.get_event_time());
        let now = EventTime { sequence: now.sequence + 1, ..now };
        require(
            load.key == key && load.mode != Mode::Bypass,
            "the load has another key or is a bypass",
        )?;
        self.check_validity(load, now)?;
        require(
            now.time < self.get_stale_deadline(options, load, now),
            "the value is past its stale deadline",
        )
    }

    /// Checks that call `id` may receive the outcome of `load`, and returns the load's end time.
    fn check_source(&self, id: CallId, load: &Load) -> Result<EventTime, String> {
        let call = &self.calls[id];
        require(load.key == call.key, "the load has another key")?;
        if call.mode == Mode::Bypass || load.mode == Mode::Bypass {
            require(load.source == LoadSource::Call(id), "a bypass was shared")?;
        }
        if call.mode == Mode::Refresh {
            // A nested call reuses what its top-level call has already loaded.
            require(
                load.started.sequence > self.calls[call.root].started.sequence,
                "`refresh` did not start a new load",
            )?;
        }
        self.check_validity(load, call.started)?;
        Ok(load.ended.ok_or("the load has not ended")?.0)
    }

    fn check_validity(&self, load: &Load, requested: EventTime) -> CheckResult {
        let mut writes = self
            .get_writes_since(load.key, load.started)
            .filter(|write| write.at.sequence < requested.sequence);
        let is_invalidated = writes.any(|write| write.kind == WriteKind::Invalidate);
        require(!is_invalidated, "the load started before an invalidation that preceded the call")
    }

    /// Returns whether a write came between the starts of `load` and `call`. The call must not join
    /// such a load, but may be served the entry that it stores.
    fn is_superseded(&self, load: &Load, call: &Call) -> bool {
        self.get_writes_since(load.key, load.started).any(|write| {
            write.at.sequence < call.started.sequence && write.kind != WriteKind::NestedRefresh
        })
    }

    fn check_freshness(&self, options: &Options, id: CallId, load: &Load) -> CheckResult {
        let call = &self.calls[id];
        let ended = self.check_source(id, load)?;
        let is_joinable = load.source != LoadSource::Insert && !self.is_superseded(load, call);
        if ended.sequence > call.started.sequence && is_joinable {
            return Ok(());
        }
        // A nested call may wait for its load's permit between being served and returning.
        let served = if call.is_nested { call.started.time } else { Instant::now() };
        require(
            served < self.get_stale_deadline(options, load, call.started),
            "the value is past its stale deadline",
        )?;

        let function = options.function;
        let may_be_rejected = function.has_origin() || function == Function::MaxWait;
        // The library's own deadline for a load that nobody awaits shows here as a drop.
        let has_failed = self.get_loads_of(call.key).any(|(_, other)| {
            let failed = other.get_end_time_if(&[
                LoadOutcome::Error,
                LoadOutcome::Panic,
                LoadOutcome::Dropped,
            ]);
            failed.is_some_and(|at| at.sequence > ended.sequence.min(call.started.sequence))
        });
        let is_within_swr =
            served < self.get_fresh_deadline(options, load, call.started) + options.swr;
        require(
            is_within_swr || has_failed || may_be_rejected,
            "the value is past `swr` and no load failed",
        )
    }

    fn get_fresh_deadline(&self, options: &Options, load: &Load, requested: EventTime) -> Instant {
        let (ended, outcome) = load.ended.expect("only a load that has ended is served");
        let ttl = if outcome == LoadOutcome::Value { options.ttl } else { options.negative };
        let expiries = self.get_writes_since(load.key, load.started);
        let expiries = expiries.filter(|write| {
            write.kind == WriteKind::Expire && write.at.sequence < requested.sequence
        });
        expiries
            .map(|write| write.at.time.max(ended.time))
            .fold(ended.time + ttl.mul_f64(1.0 + options.jitter), Ord::min)
    }

    fn get_stale_deadline(&self, options: &Options, load: &Load, requested: EventTime) -> Instant {
        let may_be_stale =
            load.get_end_time_if(&[LoadOutcome::Value]).is_some() && !options.ttl.is_zero();
        let window = options.swr.max(options.stale_if_error) * u32::from(may_be_stale);
        self.get_fresh_deadline(options, load, requested) + window
    }
}

pub(crate) fn get_min_stall_timeout(options: &Options) -> Duration {
    if options.function.has_timeout() { options.timeout } else { MIN_STALL_TIMEOUT }
}
