//! The state under the limiter's lock: permit holders, the priority queue and the circuit breaker.
//!
//! ```text
//! Registered -> Queued -> Acquired -> Revoked     (held for `stall_timeout`)
//!     |          |  ^        |
//!     v          v  |        v
//!     +-> Rejected  +--- Suspended                (during a nested cached call)
//! ```
//!
//! Each transition takes O(log n) time in the number of registered loads.
//!
//! # Invariants
//!
//! - `queued` lists exactly the `Queued` records, and `holders` exactly the `Acquired` records.
//!   `set_state` is the only function that modifies either set.
//! - There are at most `max_concurrency` holders. After `finish_update`, a load is queued only if
//!   there are exactly that many.
//! - Only a `Queued` record has a waker.
//! - No waker is cloned, woken or dropped here. Wakers leave through return values.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::task::Waker;
use std::time::Duration;

use super::circuit_breaker::{BreakerConfig, CircuitBreaker};
use crate::stats::{BreakerState, OriginStats};
use crate::support::wake_list::WakeList;
use crate::time::Timestamp;
use crate::types::Error;

const QUEUE_FULL_ERROR: Error = Error::Busy { retry_after: Duration::from_secs(1) };

/// `check_invariants` visits at most this many records, so that debug builds are not quadratic.
const MAX_CHECKED_RECORDS: usize = 64;

/// The limits of one origin. `None` disables a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LimiterConfig {
    pub(crate) name: &'static str,
    pub(crate) max_concurrency: Option<usize>,
    pub(crate) max_queue_length: Option<usize>,
    pub(crate) breaker: Option<BreakerConfig>,
}

/// The order in which queued loads acquire permits. Ties are broken by registration order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// The load's body has started and its permit was suspended. The limiter assigns this priority
    /// itself, and never rejects such a load.
    Resuming,
    /// A caller is waiting for the load.
    Foreground,
    /// No caller is waiting for the load.
    Background,
}

/// What a finished load reports to the circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PermitOutcome {
    /// The origin returned a value or "not found".
    Success,
    /// The body returned an error, panicked or timed out.
    Failure,
    /// The origin produced no result: the load was cancelled, rejected or served by a remote tier.
    Cancelled,
}

/// The result of polling a permit.
#[derive(Clone, Debug)]
#[must_use]
pub(crate) enum PermitPoll {
    /// The load's body may be polled.
    Ready,
    /// The load is queued, and its waker is registered. The caller must also poll again at
    /// `retry_at`, because the limiter has no timer with which to detect stalled holders.
    Pending { retry_at: Timestamp },
    /// The queue is full or the circuit breaker is open.
    Rejected(Error),
}

/// The side effects of an update, which run after the lock is released.
#[derive(Default)]
pub(super) struct DeferredEffects {
    pub(super) wakers: WakeList,
    /// The state that the circuit breaker entered, if it opened or closed.
    pub(super) breaker_transition: Option<BreakerState>,
}

pub(super) struct PermitQueue {
    config: LimiterConfig,
    records: BTreeMap<u64, PermitRecord>,
    /// Load ids, in the order in which they acquire permits.
    queued: BTreeSet<(Priority, u64)>,
    /// Load ids, ordered by stall deadline.
    holders: BTreeSet<(Timestamp, u64)>,
    last_load_id: u64,
    breaker: Option<CircuitBreaker>,
    /// The time of the update in progress.
    now: Timestamp,
    effects: DeferredEffects,
}

struct PermitRecord {
    state: PermitState,
    root_load_id: u64,
    stall_timeout: Duration,
    /// The number of cached calls that the load's body is waiting for.
    nested_call_count: usize,
    waker: Option<Waker>,
    /// The `retry_at` of the load's last pending poll.
    retry_at: Timestamp,
}

#[derive(Clone)]
enum PermitState {
    /// The load has not requested a permit yet.
    Registered,
    Queued(Priority),
    Acquired {
        stall_deadline: Timestamp,
    },
    /// The load released its permit for a nested call, and queues again when that call ends.
    Suspended,
    /// The load stalled. It has been counted as a failure, and continues without a permit.
    Revoked,
    Rejected(Error),
}

impl PermitQueue {
    pub(super) fn new(config: LimiterConfig) -> Self {
        PermitQueue {
            config,
            records: BTreeMap::new(),
            queued: BTreeSet::new(),
            holders: BTreeSet::new(),
            last_load_id: 0,
            breaker: config.breaker.map(CircuitBreaker::new),
            now: Timestamp::ZERO,
            effects: DeferredEffects::default(),
        }
    }

    /// Returns the new load's id and its root load id. A root that has already been released is
    /// ignored, so the new load is then its own root.
    pub(super) fn register_load(
        &mut self,
        stall_timeout: Duration,
        root_load_id: Option<u64>,
    ) -> (u64, u64) {
        self.last_load_id += 1;
        let load_id = self.last_load_id;
        let root_load_id =
            root_load_id.filter(|id| self.records.contains_key(id)).unwrap_or(load_id);
        let record = PermitRecord {
            state: PermitState::Registered,
            root_load_id,
            stall_timeout,
            nested_call_count: 0,
            waker: None,
            retry_at: Timestamp::MAX,
        };
        self.records.insert(load_id, record);
        (load_id, root_load_id)
    }

    /// Advances the time to `now`, revokes the permits of stalled holders and reassigns them.
    pub(super) fn start_update(&mut self, now: Timestamp) {
        self.now = now;
        while let Some(&(stall_deadline, load_id)) = self.holders.first()
            && stall_deadline <= now
        {
            self.set_state(load_id, PermitState::Revoked);
            let root_load_id = self.get_record(load_id).root_load_id;
            self.record_failure(root_load_id);
        }
        self.grant_permits();
    }

    /// Assigns the permits that the update released, and returns the update's side effects.
    pub(super) fn finish_update(&mut self) -> DeferredEffects {
        self.grant_permits();
        // A load that has moved to the front of the queue may need an earlier `retry_at`.
        if let Some(&(_, load_id)) = self.queued.first() {
            let retry_at = self.get_retry_time(load_id);
            let record = self.get_record(load_id);
            if retry_at < record.retry_at {
                let waker = record.waker.take();
                self.effects.wakers.extend(waker);
            }
        }
        if cfg!(debug_assertions) {
            self.check_invariants();
        }
        mem::take(&mut self.effects)
    }

    /// Requests a permit if the load needs one. If the load is queued, `waker` is exchanged with its
    /// previously registered waker.
    pub(super) fn poll_permit(
        &mut self,
        load_id: u64,
        priority: Priority,
        waker: &mut Option<Waker>,
    ) -> PermitPoll {
        let Some(record) = self.records.get(&load_id) else { return PermitPoll::Ready };
        match record.state {
            PermitState::Registered => self.request_permit(load_id, priority),
            PermitState::Suspended if record.nested_call_count == 0 => {
                self.enqueue_load(load_id, Priority::Resuming);
            }
            PermitState::Queued(queued_priority) if priority < queued_priority => {
                self.enqueue_load(load_id, priority);
            }
            _ => {}
        }
        match &self.get_record(load_id).state {
            PermitState::Rejected(error) => PermitPoll::Rejected(error.clone()),
            PermitState::Queued(_) => {
                let retry_at = self.get_retry_time(load_id);
                let record = self.get_record(load_id);
                record.retry_at = retry_at;
                mem::swap(&mut record.waker, waker);
                PermitPoll::Pending { retry_at }
            }
            _ => PermitPoll::Ready,
        }
    }

    pub(super) fn suspend_permit(&mut self, load_id: u64) {
        let Some(record) = self.records.get_mut(&load_id) else { return };
        record.nested_call_count += 1;
        if let PermitState::Acquired { .. } = record.state {
            self.set_state(load_id, PermitState::Suspended);
        }
    }

    pub(super) fn resume_permit(&mut self, load_id: u64) {
        if let Some(record) = self.records.get_mut(&load_id) {
            record.nested_call_count -= 1;
        }
    }

    /// Removes the load's record, and reports `outcome` to the circuit breaker.
    pub(super) fn release_permit(&mut self, load_id: u64, outcome: PermitOutcome) {
        let Some(record) = self.records.get(&load_id) else { return };
        let root_load_id = record.root_load_id;
        let was_revoked = matches!(record.state, PermitState::Revoked);
        self.set_state(load_id, PermitState::Revoked);
        self.records.remove(&load_id);

        let Some(breaker) = &mut self.breaker else { return };
        match outcome {
            PermitOutcome::Success => {
                if let Some(state) = breaker.record_success(root_load_id) {
                    self.effects.breaker_transition = Some(state);
                }
            }
            // A revoked load was counted as a failure when it stalled.
            PermitOutcome::Failure if !was_revoked => self.record_failure(root_load_id),
            PermitOutcome::Failure | PermitOutcome::Cancelled => breaker.cancel_probe(load_id),
        }
    }

    pub(super) fn get_stats(&self) -> OriginStats {
        let breaker = self.breaker.as_ref();
        OriginStats {
            name: self.config.name.to_owned(),
            limit: self.config.max_concurrency,
            permits_in_use: self.holders.len(),
            queued: self.queued.len(),
            breaker: breaker.map_or(BreakerState::Closed, |breaker| breaker.get_state(self.now)),
        }
    }

    fn get_record(&mut self, load_id: u64) -> &mut PermitRecord {
        self.records.get_mut(&load_id).expect("`load_id` must have an entry in `records`")
    }

    /// Returns when the queued load `load_id` must poll again to detect stalled holders.
    ///
    /// Only the first queued load polls at the earliest stall deadline; otherwise every stall would
    /// wake the whole queue. The others poll at the latest one, in case the first is never polled.
    fn get_retry_time(&self, load_id: u64) -> Timestamp {
        let is_first = self.queued.first().is_some_and(|&(_, first_id)| first_id == load_id);
        let holder = if is_first { self.holders.first() } else { self.holders.last() };
        holder.map_or(Timestamp::MAX, |&(stall_deadline, _)| stall_deadline)
    }

    fn set_state(&mut self, load_id: u64, state: PermitState) {
        let record = self.get_record(load_id);
        let previous_state = mem::replace(&mut record.state, state.clone());
        let waker = record.waker.take();
        self.effects.wakers.extend(waker);
        match previous_state {
            PermitState::Queued(priority) => _ = self.queued.remove(&(priority, load_id)),
            PermitState::Acquired { stall_deadline } => {
                self.holders.remove(&(stall_deadline, load_id));
            }
            _ => {}
        }
        match state {
            PermitState::Queued(priority) => _ = self.queued.insert((priority, load_id)),
            PermitState::Acquired { stall_deadline } => {
                self.holders.insert((stall_deadline, load_id));
            }
            _ => {}
        }
    }

    fn request_permit(&mut self, load_id: u64, priority: Priority) {
        let PermitRecord { root_load_id, stall_timeout, .. } = *self.get_record(load_id);
        if let Some(breaker) = &mut self.breaker
            && let Err(error) = breaker.admit_load(root_load_id, stall_timeout, self.now)
        {
            self.set_state(load_id, PermitState::Rejected(error));
            return;
        }
        self.enqueue_load(load_id, priority);
        // An overflow rejects the last load in the queue, which is a background load if any is queued.
        if self.config.max_queue_length.is_some_and(|max_length| self.queued.len() > max_length)
            && let Some(last_id) = self.get_last_rejectable_load()
        {
            self.set_state(last_id, PermitState::Rejected(QUEUE_FULL_ERROR));
        }
    }

    fn enqueue_load(&mut self, load_id: u64, priority: Priority) {
        self.set_state(load_id, PermitState::Queued(priority));
        self.grant_permits();
    }

    fn get_last_rejectable_load(&self) -> Option<u64> {
        let &(priority, load_id) = self.queued.last()?;
        (priority != Priority::Resuming).then_some(load_id)
    }

    fn has_free_permit(&self) -> bool {
        self.config.max_concurrency.is_none_or(|limit| self.holders.len() < limit)
    }

    fn grant_permits(&mut self) {
        while self.has_free_permit()
            && let Some(&(_, load_id)) = self.queued.first()
        {
            let stall_deadline = self.now + self.get_record(load_id).stall_timeout;
            self.set_state(load_id, PermitState::Acquired { stall_deadline });
        }
    }

    /// Reports a failure to the circuit breaker. If the breaker opens, rejects the queued loads.
    fn record_failure(&mut self, root_load_id: u64) {
        let Some(breaker) = &mut self.breaker else { return };
        let Some(state) = breaker.record_failure(root_load_id, self.now) else { return };
        let error = breaker.create_open_error();
        self.effects.breaker_transition = Some(state);
        while let Some(load_id) = self.get_last_rejectable_load() {
            self.set_state(load_id, PermitState::Rejected(error.clone()));
        }
    }

    /// Panics if an invariant in the module documentation does not hold.
    fn check_invariants(&self) {
        let (holder_count, queue_length) = (self.holders.len(), self.queued.len());
        assert!(
            self.config.max_concurrency.is_none_or(|limit| holder_count <= limit),
            "{holder_count} holders exceed `max_concurrency` in {:?}",
            self.config
        );
        assert!(
            queue_length == 0 || !self.has_free_permit(),
            "{queue_length} loads are queued while a permit is free"
        );
        if self.records.len() > MAX_CHECKED_RECORDS {
            return;
        }
        let mut indexed_count = 0;
        for (&load_id, record) in &self.records {
            let is_queued = matches!(record.state, PermitState::Queued(_));
            assert!(is_queued || record.waker.is_none(), "unqueued load {load_id} has a waker");
            let is_indexed = match record.state {
                PermitState::Queued(priority) => self.queued.contains(&(priority, load_id)),
                PermitState::Acquired { stall_deadline } => {
                    self.holders.contains(&(stall_deadline, load_id))
                }
                _ => continue,
            };
            assert!(is_indexed, "load {load_id} is missing from `queued` or `holders`");
            indexed_count += 1;
        }
        assert_eq!(
            holder_count + queue_length,
            indexed_count,
            "`queued` or `holders` lists a load that is in another state"
        );
    }
}
