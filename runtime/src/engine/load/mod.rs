//! One load, from its admission to its commit.
//!
//! A [`LoadGuard`] is the right to commit one key. A [`LoadDriver`] runs one body for it, through the
//! remote stage, the origin's permit and the timeout.

pub(super) mod batch;
mod driver;
mod guard;
mod log;
mod remote;
mod result;

use std::sync::Arc;
use std::time::Duration;

pub(super) use driver::{LoadDriver, TaskOutput};
pub(super) use guard::LoadGuard;
pub(super) use log::{LoadLog, LoadSpan};
pub(crate) use result::{CallResult, LoadOutput, LoadResult};
pub(super) use result::{CommittedLoad, ResultInfo, SharedOutcome};

use super::request::LoadRequest;
use super::{Engine, Flight};
use crate::context::{CallMode, FlightId, LoadContext};
use crate::invalidation::{Generation, ResultSources, TagSet};
use crate::policy::DelayReason;
use crate::singleflight::{LoadId, NewLoad, WaiterId};
use crate::stats::LoadCause;
use crate::store::Entry;
use crate::support::load_signal::LoadSignal;
use crate::support::task::RuntimeId;
use crate::time::Timestamp;

pub(super) const MIN_STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A load with a `timeout` ends itself. It stalls only if it is not polled within this time after that.
const TIMEOUT_GRACE: Duration = Duration::from_secs(1);

/// What the flight keeps of a load, to tell whether it may serve a new caller.
pub(super) struct LoadData {
    context: Arc<LoadContext>,
    tags: TagSet,
    start_generation: Generation,
    mode: CallMode,
}

impl AsRef<LoadSignal> for LoadData {
    fn as_ref(&self) -> &LoadSignal {
        self.context.get_signal()
    }
}

/// A load that is registered in its flight.
pub(super) struct LoadInfo {
    pub(super) id: LoadId,
    pub(super) cause: LoadCause,
    pub(super) is_spawned: bool,
    pub(super) start_generation: Generation,
    pub(super) started_at: Timestamp,
    pub(super) stall_timeout: Duration,
    pub(super) context: Arc<LoadContext>,
}

/// The circumstances of a load that a flight has admitted.
pub(super) struct LoadStart<'a> {
    pub(super) cause: LoadCause,
    /// The entry that the load would replace.
    pub(super) entry: Option<&'a Entry>,
    pub(super) min_stall_timeout: Duration,
    /// The runtime on which the load is spawned, or `None` if it runs in its leader.
    pub(super) runtime: Option<RuntimeId>,
    pub(super) now: Timestamp,
}

impl Engine {
    /// Identifies a caller that arrives now. Under `refresh`, only loads that were reloaded since
    /// `reloaded_since` can serve it.
    pub(super) fn create_waiter_id(
        &self,
        flight: &mut Flight,
        reloaded_since: Option<Generation>,
    ) -> WaiterId {
        flight.create_waiter_id(self.flights.allocate_id(), |load| {
            let is_reloaded =
                |since| load.mode == CallMode::Refresh && load.start_generation >= since;
            self.is_current(load) && reloaded_since.is_none_or(is_reloaded)
        })
    }

    /// Whether the load's cache, tags and dependencies are unchanged since it started.
    fn is_current(&self, load: &LoadData) -> bool {
        !self.invalidation_log.has_changed_since(load.start_generation)
            && !load.tags.has_changed_since(load.start_generation)
            && !load.context.get_dependent().is_some_and(|dependent| dependent.has_changed())
    }

    pub(super) fn get_flight_id(&self, flight: &Flight) -> FlightId {
        FlightId { cache_id: self.id, sequence: flight.get_id() }
    }

    /// Describes and counts a new load, under the key lock. The caller adds it to `flight`, or
    /// starts it as a lone load if there is none, and then creates its [`LoadGuard`].
    pub(super) fn create_load(
        &self,
        flight: Option<&Flight>,
        request: &LoadRequest,
        start: LoadStart<'_>,
    ) -> (NewLoad<LoadData>, LoadInfo) {
        let LoadStart { cause, entry, min_stall_timeout, runtime, now } = start;
        let metadata = entry.map(Entry::get_metadata);
        let stall_timeout = match self.policy.timeout {
            Some(timeout) => timeout.saturating_add(TIMEOUT_GRACE),
            None => {
                let last_duration = metadata.map_or_else(
                    || self.load_counters.get_last_load_duration(),
                    |metadata| metadata.get_load_duration(),
                );
                MIN_STALL_TIMEOUT.max(last_duration.saturating_mul(4)).max(min_stall_timeout)
            }
        };
        if let Some(metadata) = metadata {
            metadata.set_refresh_delay(now + stall_timeout, DelayReason::InProgress);
        }
        self.load_counters.record_load_start(cause);

        let id = self.flights.allocate_id();
        let flight_id = FlightId { cache_id: self.id, sequence: flight.map_or(id, Flight::get_id) };
        let info = LoadInfo {
            id,
            cause,
            is_spawned: runtime.is_some(),
            start_generation: Generation::get_current(),
            started_at: now,
            stall_timeout,
            context: Arc::new(LoadContext::new(flight_id)),
        };
        let capabilities = request.capabilities;
        let load = NewLoad {
            id: info.id,
            data: LoadData {
                context: info.context.clone(),
                tags: request.tags.clone(),
                start_generation: info.start_generation,
                mode: request.context.mode,
            },
            stall_timeout,
            started_at: now,
            runtime,
            is_queued: self.limiter.is_some(),
            is_refresh: cause != LoadCause::Miss,
            is_batch_member: capabilities.is_batch,
            // The load that replaces this one may be cancelled, or fail for its own leader only.
            is_required_by_leader: !capabilities.converts_errors
                && (capabilities.has_unshared_errors || runtime.is_none()),
        };
        (load, info)
    }
}

impl LoadInfo {
    fn get_sources(&self, request: &LoadRequest) -> ResultSources {
        ResultSources {
            tags: request.tags.clone(),
            dependent: self.context.get_dependent().cloned(),
        }
    }
}
