//! The timers of a flight's followers. However many followers there are, each runtime that has one
//! runs a single watchdog task for them all.
//!
//! A watchdog acts at three deadlines:
//! - a load's *stall deadline*, after which a follower starts a hedged load;
//! - the *escalation* of an election, when the elected followers have not been polled;
//! - the *probe* of a load that has no leader and whose runtime may be idle.

use std::task::Waker;
use std::time::Duration;

use super::DeferredWork;
use crate::support::task::RuntimeId;
use crate::time::Timestamp;

const ESCALATION_INTERVAL: Duration = Duration::from_millis(1);

/// A runtime that does not poll a woken load within this time is presumed to be idle.
const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// What a flight currently needs its watchdogs for.
#[derive(Clone, Copy)]
pub(super) struct TimerDemand {
    pub(super) stall_deadline: Timestamp,
    pub(super) needs_escalation: bool,
    /// The runtime of the load to probe. That runtime's own watchdog does not probe it.
    pub(super) probed_runtime: Option<RuntimeId>,
}

pub(super) struct Watchdog {
    id: u64,
    runtime: RuntimeId,
    waker: Option<Waker>,
    stall_deadline: Timestamp,
    escalation_deadline: Option<Timestamp>,
    probe_deadline: Option<Timestamp>,
}

impl Watchdog {
    pub(super) fn new(id: u64, runtime: RuntimeId) -> Self {
        let (escalation_deadline, probe_deadline) = (None, None);
        Watchdog {
            id,
            runtime,
            waker: None,
            stall_deadline: Timestamp::MAX,
            escalation_deadline,
            probe_deadline,
        }
    }

    pub(super) fn get_id(&self) -> u64 {
        self.id
    }

    pub(super) fn get_runtime(&self) -> RuntimeId {
        self.runtime
    }

    pub(super) fn take_due_escalation(&mut self, now: Timestamp) -> bool {
        self.escalation_deadline.take_if(|deadline| *deadline <= now).is_some()
    }

    /// The first probe of a load is due at once.
    pub(super) fn take_due_probe(&mut self, demand: TimerDemand, now: Timestamp) -> bool {
        self.probe_deadline.take_if(|deadline| *deadline <= now);
        self.needs_probe(demand) && self.probe_deadline.is_none()
    }

    /// Schedules what `demand` asks for, and returns the earliest deadline. `waker` receives the
    /// previous waker.
    pub(super) fn schedule(
        &mut self,
        demand: TimerDemand,
        now: Timestamp,
        waker: &mut Option<Waker>,
    ) -> Timestamp {
        std::mem::swap(&mut self.waker, waker);
        self.stall_deadline = demand.stall_deadline;
        if demand.needs_escalation {
            self.escalation_deadline.get_or_insert(now + ESCALATION_INTERVAL);
        }
        if self.needs_probe(demand) {
            self.probe_deadline.get_or_insert(now + PROBE_INTERVAL);
        }
        [self.escalation_deadline, self.probe_deadline]
            .into_iter()
            .flatten()
            .fold(self.stall_deadline, Ord::min)
    }

    /// Wakes the task if its timer does not cover `demand`.
    pub(super) fn wake_if_unscheduled(&mut self, demand: TimerDemand, deferred: &mut DeferredWork) {
        if demand.stall_deadline < self.stall_deadline
            || demand.needs_escalation && self.escalation_deadline.is_none()
            || self.needs_probe(demand) && self.probe_deadline.is_none()
        {
            self.wake(deferred);
        }
    }

    pub(super) fn wake(&mut self, deferred: &mut DeferredWork) {
        deferred.wake(self.waker.take());
    }

    fn needs_probe(&self, demand: TimerDemand) -> bool {
        demand.probed_runtime.is_some_and(|runtime| runtime != self.runtime)
    }
}
