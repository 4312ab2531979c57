//! Singleflight state for one key.
//!
//! The first caller becomes a *leader* and starts a load. Later callers become *followers*, and share
//! that load's outcome. A follower is elected to start another load when the flight has a vacancy: the
//! load was cancelled, stalled, superseded, or failed with an error that cannot be shared.
//!
//! The concurrency limit is 1. Each round of failures that cannot be shared, after the first,
//! multiplies it by 8, so `n` callers that each need their own error wait for `O(log n)` loads. One load
//! above the limit is allowed, to replace one that is superseded or stalled.
//!
//! # Invariants
//! - Every method runs under the key lock, and defers wakeups and drops to [`DeferredWork`].
//! - A waiter receives the outcome of load `id` only if `id >= min_load_id`.
//! - A flight is in the table exactly while it has a load or a waiter.
//! - While there is a vacancy and a follower, some follower is woken.

mod election;
mod outcome;

use std::task::Waker;
use std::time::Duration;

use super::load_set::LoadSet;
use super::wait_queue::{Leader, WaitQueue};
use super::watchdog::Watchdog;
use super::{DeferredWork, DetachedPermit, LoadId, LoadRecord, NewLoad, Supersession, WaiterId};
use crate::support::concurrent_map::MapValue;
use crate::support::load_signal::LoadSignal;
use crate::time::Timestamp;

const RETRY_GROWTH_FACTOR: usize = 8;

pub(crate) struct Flight<L, O> {
    /// The first id that was used in this flight.
    id: u64,
    loads: LoadSet<L, O>,
    /// Loads before this one are superseded.
    min_load_id: LoadId,
    /// Most flights have one caller, so this is allocated when a second one arrives.
    waiters: Option<Box<Waiters<O>>>,
    retry_round: u32,
    /// Loads before this one belong to earlier rounds.
    round_start_id: LoadId,
    /// The leaders of loads before this one have been offered a success.
    first_unoffered_id: LoadId,
}

struct Waiters<O> {
    queue: WaitQueue<O>,
    watchdogs: Vec<Watchdog>,
    /// Whether some follower has had no running watchdog. An election then wakes every follower.
    has_unwatched_follower: bool,
    /// How many more followers the next escalation wakes, or zero if no election is open.
    escalation_count: usize,
}

pub(crate) enum Admission {
    /// Start a load, with at least this stall timeout.
    Start(Duration),
    /// Wait. An active load stalls at this time.
    Wait(Timestamp),
}

/// What a leader finds when it is polled.
pub(crate) struct LeaderStatus<O> {
    pub(crate) outcome: Option<O>,
    /// Its load's stall deadline, or `None` if that load was cancelled.
    pub(crate) stall_deadline: Option<Timestamp>,
}

impl<L, O> Default for Flight<L, O> {
    fn default() -> Self {
        Flight {
            id: 0,
            loads: LoadSet::default(),
            min_load_id: 0,
            waiters: None,
            retry_round: 0,
            round_start_id: 0,
            first_unoffered_id: 0,
        }
    }
}

impl<L: AsRef<LoadSignal>, O> MapValue for Flight<L, O> {
    fn is_in_use(&self) -> bool {
        self.loads.len() > 0 || self.waiters.is_some()
    }
}

impl<L: AsRef<LoadSignal> + 'static, O: Clone + 'static> Flight<L, O> {
    pub(super) fn from_lone_load(load: NewLoad<L>, leader_waker: Option<Waker>) -> Self {
        let mut flight = Flight { id: load.id, ..Flight::default() };
        let leader = Leader::new(WaiterId { sequence: load.id, min_load_id: 0 }, leader_waker);
        flight.loads.insert(LoadRecord::new(load, Some(leader)));
        flight
    }

    pub(crate) fn get_id(&self) -> u64 {
        self.id
    }

    pub(crate) fn get_load(&self, id: LoadId) -> Option<&LoadRecord<L, O>> {
        self.loads.get(id)
    }

    pub(super) fn list_load_ids(&self) -> impl Iterator<Item = LoadId> {
        self.loads.range(..).map(|record| record.get_load().id)
    }

    /// The oldest load that is not superseded.
    pub(crate) fn get_oldest_current_load(&self) -> Option<&NewLoad<L>> {
        self.loads.range(self.min_load_id..).next().map(LoadRecord::get_load)
    }

    /// Identifies a caller that arrives now. `is_current` tells whether a load may still serve it;
    /// the oldest loads that may not are superseded.
    pub(crate) fn create_waiter_id(
        &mut self,
        sequence: u64,
        is_current: impl Fn(&L) -> bool,
    ) -> WaiterId {
        if !self.is_in_use() {
            self.id = sequence;
        }
        while let Some(oldest) = self.get_oldest_current_load()
            && !is_current(&oldest.data)
        {
            self.min_load_id = oldest.id + 1;
        }
        WaiterId { sequence, min_load_id: self.min_load_id }
    }

    /// Supersedes every running load.
    pub(crate) fn supersede_loads(&mut self, supersession: Supersession) {
        let newest_id = self.loads.range(..).next_back().map(|newest| newest.get_load().id);
        if let Some(newest_id) = newest_id {
            self.supersede_loads_before(newest_id + 1, supersession);
        }
    }

    fn supersede_loads_before(&mut self, id: LoadId, supersession: Supersession) {
        self.min_load_id = self.min_load_id.max(id);
        // Each supersession covers a prefix of the loads, so the older ones already have it.
        for record in self.loads.range_mut(..id).rev() {
            if !record.supersede(supersession) {
                break;
            }
        }
    }

    /// Decides whether `waiter` starts a load. It may cancel a stalled load to make room.
    pub(crate) fn admit_load(
        &mut self,
        waiter: WaiterId,
        now: Timestamp,
        deferred: &mut DeferredWork,
    ) -> Admission {
        self.admit(waiter, self.get_concurrency_limit(), now, deferred)
    }

    /// As `admit_load`, for a caller that has a value to return and so never needs its own error.
    pub(crate) fn admit_refresh(
        &mut self,
        waiter: WaiterId,
        now: Timestamp,
        deferred: &mut DeferredWork,
    ) -> Admission {
        self.admit(waiter, 1, now, deferred)
    }

    fn admit(
        &mut self,
        waiter: WaiterId,
        limit: usize,
        now: Timestamp,
        deferred: &mut DeferredWork,
    ) -> Admission {
        self.loads.mark_stalled_loads(now);
        if !self.has_vacancy(waiter.min_load_id, limit) {
            return Admission::Wait(self.get_next_stall_deadline());
        }
        let stalled = self.loads.get_stalled();
        let Some((&oldest, &newest)) = stalled.first().zip(stalled.last()) else {
            return Admission::Start(Duration::ZERO);
        };
        let stall_timeout = self.loads.get(newest).map(|record| record.get_load().stall_timeout);
        if self.loads.get_active_count() + stalled.len() > limit {
            // A load that is merely slow finishes before its hedged loads, so the oldest one is kept
            // unless it cannot serve this waiter.
            self.evict_stalled_load(
                if oldest < waiter.min_load_id { oldest } else { newest },
                deferred,
            );
        }
        Admission::Start(stall_timeout.unwrap_or_default().saturating_mul(2))
    }

    fn has_vacancy(&self, min_load_id: LoadId, limit: usize) -> bool {
        let active_count = self.loads.get_active_count();
        active_count < limit
            || active_count == limit
                && self.loads.range(..min_load_id).rev().any(|record| self.loads.is_active(record))
    }

    fn get_concurrency_limit(&self) -> usize {
        RETRY_GROWTH_FACTOR.saturating_pow(self.retry_round.saturating_sub(1))
    }

    fn get_next_stall_deadline(&self) -> Timestamp {
        self.loads.get_next_stall().map_or(Timestamp::MAX, |(deadline, _)| deadline)
    }

    fn evict_stalled_load(&mut self, id: LoadId, deferred: &mut DeferredWork) {
        match self.loads.get(id) {
            Some(record) if record.has_leader() && record.get_load().is_required_by_leader => {
                self.loads.exclude_from_limit(id);
            }
            _ => self.cancel_load(id, deferred),
        }
    }

    /// Registers an admitted load that `leader` waits for.
    pub(crate) fn add_load(
        &mut self,
        load: NewLoad<L>,
        leader: WaiterId,
        waker: &mut Option<Waker>,
        deferred: &mut DeferredWork,
    ) {
        self.remove_follower(leader, deferred);
        self.loads.insert(LoadRecord::new(load, Some(Leader::new(leader, waker.take()))));
    }

    /// Registers an admitted load that has no leader.
    pub(crate) fn add_background_load(
        &mut self,
        load: NewLoad<L>,
        permit: DetachedPermit,
        deferred: &mut DeferredWork,
    ) {
        let id = load.id;
        self.loads.insert(LoadRecord::new(load, None));
        self.loads.set_detached(id, Some(permit), deferred);
    }

    /// Restarts a load's stall timeout at `now`. Returns false if the load was cancelled.
    pub(crate) fn reset_stall_deadline(
        &mut self,
        id: LoadId,
        now: Timestamp,
        is_queued: bool,
    ) -> bool {
        let Some(mut record) = self.loads.remove(id) else { return false };
        let load = record.get_load_mut();
        (load.started_at, load.is_queued) = (now, is_queued);
        self.loads.insert(record);
        true
    }

    /// Lets the newest load run on without callers, which have been served an older value.
    pub(crate) fn convert_to_refresh(&mut self) {
        if let Some(newest) = self.loads.range_mut(..).next_back() {
            newest.get_load_mut().is_refresh = true;
        }
    }

    /// Removes the record of a load that has a result for its leader, unless it was cancelled. The
    /// caller drops the record after the lock is released.
    pub(crate) fn remove_load(&mut self, id: LoadId) -> Option<LoadRecord<L, O>> {
        self.loads.remove(id)
    }

    /// Removes a load that has no result for its leader, which becomes an orphan.
    pub(crate) fn cancel_load(&mut self, id: LoadId, deferred: &mut DeferredWork) {
        if let Some(leader) = self.loads.take_leader(id) {
            self.get_waiters().queue.add_orphan(id, leader);
        }
        let record = self.loads.remove(id);
        if let Some(record) = &record {
            record.cancel(deferred);
        }
        deferred.drop_later(record);
    }

    /// Load `id` has stored its result. Older loads must not overwrite it, and stalled loads have no
    /// caller left to serve, unless they are newer and load `id` is itself superseded.
    pub(crate) fn supersede_older_loads(
        &mut self,
        id: LoadId,
        now: Timestamp,
        deferred: &mut DeferredWork,
    ) {
        if self.loads.len() == 0 {
            return;
        }
        self.supersede_loads_before(id, Supersession::Invalidated);
        self.loads.mark_stalled_loads(now);
        let end_id = if id < self.min_load_id { id } else { LoadId::MAX };
        while let Some(&stalled_id) = self.loads.get_stalled().range(..end_id).next() {
            self.cancel_load(stalled_id, deferred);
        }
    }
}
