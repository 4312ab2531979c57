//! Restoring a flight's invariants after each change: electing followers for its vacancies, scheduling
//! its watchdogs, and detaching the loads that no caller waits for.

use std::sync::Arc;
use std::task::Waker;

use super::{Flight, Waiters};
use crate::singleflight::watchdog::{TimerDemand, Watchdog};
use crate::singleflight::{DeferredWork, DetachedLoadLimit, DetachedPermit, LoadRecord, NewLoad};
use crate::support::load_signal::LoadSignal;
use crate::support::task::RuntimeId;
use crate::time::Timestamp;

impl<L: AsRef<LoadSignal> + 'static, O: Clone + 'static> Flight<L, O> {
    /// Registers a watchdog for a follower on `runtime`, unless there is one. Returns the id of a
    /// new watchdog, whose task the caller has to spawn.
    pub(crate) fn add_watchdog(
        &mut self,
        runtime: Option<RuntimeId>,
        allocate_id: impl FnOnce() -> u64,
    ) -> Option<u64> {
        let waiters = self.get_waiters();
        let Some(runtime) = runtime else {
            waiters.has_unwatched_follower = true;
            return None;
        };
        if waiters.watchdogs.iter().any(|watchdog| watchdog.get_runtime() == runtime) {
            return None;
        }
        let id = allocate_id();
        waiters.watchdogs.push(Watchdog::new(id, runtime));
        Some(id)
    }

    /// A watchdog's task was dropped with its runtime. The followers are woken, so that any that have
    /// moved to another runtime start a watchdog there.
    pub(crate) fn report_lost_watchdog(&mut self, id: u64, deferred: &mut DeferredWork) {
        if self.find_watchdog(id).is_some() {
            self.get_waiters().has_unwatched_follower = true;
            self.wake_waiters(deferred);
        }
    }

    /// Does what is due at `now`, and returns the watchdog's next deadline, or `None` if its task ends.
    pub(crate) fn poll_watchdog(
        &mut self,
        id: u64,
        now: Timestamp,
        waker: &mut Option<Waker>,
        deferred: &mut DeferredWork,
    ) -> Option<Timestamp> {
        self.loads.mark_stalled_loads(now);
        let demand = self.get_timer_demand();
        let watchdog = self.find_watchdog(id)?;
        let (is_escalation_due, is_probe_due) =
            (watchdog.take_due_escalation(now), watchdog.take_due_probe(demand, now));
        if is_probe_due && let Some(load) = self.get_probed_load() {
            let (waker, is_responsive) = load.data.as_ref().probe();
            deferred.wake(waker);
            if !is_responsive {
                self.loads.mark_next_stalled();
            }
        }
        if is_escalation_due {
            let Waiters { queue, escalation_count, .. } = self.get_waiters();
            queue.wake_followers(*escalation_count, deferred);
            *escalation_count = escalation_count.saturating_mul(2);
        }
        self.elect_leaders(deferred);
        let demand = self.get_timer_demand();
        Some(self.find_watchdog(id)?.schedule(demand, now, waker))
    }

    fn find_watchdog(&mut self, id: u64) -> Option<&mut Watchdog> {
        self.waiters.as_mut()?.watchdogs.iter_mut().find(|watchdog| watchdog.get_id() == id)
    }

    fn get_probed_load(&self) -> Option<&NewLoad<L>> {
        let record = self.loads.get(self.loads.get_next_stall()?.1)?;
        let can_be_idle = record.get_load().runtime.is_some_and(RuntimeId::can_be_idle);
        (can_be_idle && !record.has_leader()).then(|| record.get_load())
    }

    fn get_timer_demand(&self) -> TimerDemand {
        TimerDemand {
            stall_deadline: self.get_next_stall_deadline(),
            needs_escalation: self.waiters.as_ref().is_some_and(|waiters| {
                waiters.escalation_count > 0 && waiters.queue.has_sleeping_follower()
            }),
            probed_runtime: self.get_probed_load().and_then(|load| load.runtime),
        }
    }

    /// Restores the invariants after any change to the loads or the waiters.
    pub(in crate::singleflight) fn rebalance(
        &mut self,
        detached_limit: &Arc<DetachedLoadLimit>,
        deferred: &mut DeferredWork,
    ) {
        if self.waiters.is_some() {
            self.elect_leaders(deferred);
            self.update_waiters(deferred);
        }
        let is_awaited = self.waiters.is_some() || self.loads.has_leader();
        if self.loads.get_detached_count() != if is_awaited { 0 } else { self.loads.len() } {
            self.update_detached_loads(is_awaited, detached_limit, deferred);
        }
    }

    /// Wakes one follower for each vacancy. A woken follower may never be polled, so while a vacancy
    /// remains, the watchdog wakes exponentially more of them.
    fn elect_leaders(&mut self, deferred: &mut DeferredWork) {
        let limit = self.get_concurrency_limit();
        let vacancy_count = limit.saturating_sub(self.loads.get_active_count());
        let last_min_load_id = self.get_waiters().queue.get_last_min_load_id();
        let has_vacancy = last_min_load_id.is_some_and(|id| self.has_vacancy(id, limit));
        let Waiters { queue, has_unwatched_follower, escalation_count, .. } = self.get_waiters();
        if !has_vacancy {
            *escalation_count = 0;
            return;
        }
        if *has_unwatched_follower && (*escalation_count == 0 || queue.get_woken_count() == 0) {
            queue.wake_followers(usize::MAX, deferred);
        } else if vacancy_count > 0 {
            queue.wake_followers(vacancy_count.saturating_sub(queue.get_woken_count()), deferred);
        } else if queue.get_woken_count() == 0 {
            // The vacancy is only for followers that a superseded load cannot serve.
            queue.wake_last_follower(deferred);
        }
        *escalation_count = (*escalation_count).max(2);
    }

    fn update_waiters(&mut self, deferred: &mut DeferredWork) {
        let (demand, can_make_progress) = (self.get_timer_demand(), self.can_make_progress());
        let Waiters { queue, watchdogs, .. } = self.get_waiters();
        if queue.has_followers() {
            for watchdog in watchdogs {
                watchdog.wake_if_unscheduled(demand, deferred);
            }
            return;
        }
        for mut watchdog in watchdogs.drain(..) {
            watchdog.wake(deferred);
        }
        if !can_make_progress {
            queue.wake_orphans(deferred);
        }
        self.waiters.take_if(|waiters| waiters.queue.is_empty());
    }

    /// A load that no caller waits for continues while the cache is below its limit of such loads.
    fn update_detached_loads(
        &mut self,
        is_awaited: bool,
        limit: &Arc<DetachedLoadLimit>,
        deferred: &mut DeferredWork,
    ) {
        let changed = self.loads.range(..).filter(|record| record.is_detached() == is_awaited);
        let changed: Vec<_> = changed
            .map(LoadRecord::get_load)
            .map(|load| (load.id, load.is_batch_member, load.is_refresh, load.is_queued))
            .collect();
        for (id, is_batch_member, is_refresh, is_queued) in changed {
            if is_awaited {
                self.loads.set_detached(id, None, deferred);
            } else if is_batch_member {
                self.loads.set_detached(id, Some(DetachedPermit::UNCOUNTED), deferred);
            } else if is_refresh {
                self.loads.set_detached(id, Some(limit.force_acquire()), deferred);
            } else if !is_queued && let Some(permit) = limit.try_acquire() {
                self.loads.set_detached(id, Some(permit), deferred);
            } else {
                self.cancel_load(id, deferred);
            }
        }
    }

    pub(in crate::singleflight) fn check_invariants(&self) {
        self.loads.check_invariants();
        let is_awaited = self.waiters.is_some() || self.loads.has_leader();
        assert_eq!(self.loads.get_detached_count(), if is_awaited { 0 } else { self.loads.len() });
        let Some(Waiters { queue, .. }) = self.waiters.as_deref() else { return };
        queue.check_invariants();
        let limit = self.get_concurrency_limit();
        let has_vacancy =
            queue.get_last_min_load_id().is_some_and(|id| self.has_vacancy(id, limit));
        assert!(!queue.is_empty() && (!has_vacancy || queue.get_woken_count() > 0));
    }
}
