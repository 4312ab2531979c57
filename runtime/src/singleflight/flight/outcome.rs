//! Registering a flight's waiters, and giving them the outcomes of its loads.

use std::task::Waker;

use super::{Flight, LeaderStatus, Waiters};
use crate::singleflight::wait_queue::{Leader, WaitQueue};
use crate::singleflight::{DeferredWork, LoadId, LoadRecord, OutcomeSlot, Supersession, WaiterId};
use crate::support::load_signal::LoadSignal;

impl<L: AsRef<LoadSignal> + 'static, O: Clone + 'static> Flight<L, O> {
    /// Adds a follower, or replaces its waker. `waker` receives the previous one.
    pub(crate) fn register_follower(
        &mut self,
        id: WaiterId,
        waker: &mut Option<Waker>,
    ) -> OutcomeSlot<O> {
        self.get_waiters().queue.register_follower(id, waker)
    }

    pub(crate) fn remove_follower(&mut self, id: WaiterId, deferred: &mut DeferredWork) {
        if let Some(waiters) = &mut self.waiters {
            waiters.queue.remove_follower(id, deferred);
        }
    }

    /// Replaces the waker of the leader of load `id`. `waker` receives the previous one.
    pub(crate) fn poll_leader(&mut self, id: LoadId, waker: &mut Option<Waker>) -> LeaderStatus<O> {
        let stall_deadline = self.loads.get(id).map(LoadRecord::get_stall_deadline);
        let outcome = self.get_leader_mut(id).and_then(|leader| {
            leader.swap_waker(waker);
            leader.get_outcome()
        });
        LeaderStatus { outcome, stall_deadline }
    }

    /// Discards the outcome that the leader of load `id` was offered, which it cannot use.
    pub(crate) fn reject_outcome(&mut self, id: LoadId, deferred: &mut DeferredWork) {
        if let Some(leader) = self.get_leader_mut(id) {
            leader.clear_outcome(id, deferred);
        }
    }

    fn get_leader_mut(&mut self, id: LoadId) -> Option<&mut Leader<O>> {
        match self.loads.get_mut(id) {
            Some(record) => record.get_leader_mut(),
            None => self.waiters.as_mut()?.queue.get_orphan_mut(id),
        }
    }

    pub(crate) fn remove_leader(&mut self, id: LoadId, deferred: &mut DeferredWork) {
        let orphan = self.waiters.as_mut().and_then(|waiters| waiters.queue.remove_orphan(id));
        deferred.drop_later(orphan.or_else(|| self.loads.take_leader(id)));
        if self.loads.is_excluded(id) {
            self.cancel_load(id, deferred);
        }
    }

    /// Whether a load is running, or a follower can start one.
    pub(crate) fn can_make_progress(&self) -> bool {
        self.loads.len() > 0 || self.has_followers()
    }

    /// Gives the result of load `id` to every waiter that it can serve, including other leaders.
    pub(crate) fn publish_success(&mut self, id: LoadId, outcome: &O, deferred: &mut DeferredWork) {
        self.publish_failure(id, outcome, deferred);
        let mut is_prefix_offered = true;
        for record in self.loads.range_mut(self.first_unoffered_id..) {
            let next_id = record.get_load().id + 1;
            is_prefix_offered &= record
                .get_leader_mut()
                .is_none_or(|leader| leader.offer_outcome(id, outcome, deferred));
            if is_prefix_offered {
                self.first_unoffered_id = next_id;
            }
        }
    }

    /// Gives the outcome of load `id` to every waiter that it can serve and that has no running load.
    pub(crate) fn publish_failure(&mut self, id: LoadId, outcome: &O, deferred: &mut DeferredWork) {
        self.retry_round = 0;
        if let Some(waiters) = &mut self.waiters {
            waiters.queue.publish_outcome(id, outcome, deferred);
        }
    }

    /// Load `id` failed with an error that only its leader can have. `next_id` is greater than the id
    /// of every load so far. Returns the retry round that this failure starts, if any.
    pub(crate) fn record_unshared_failure(&mut self, id: LoadId, next_id: LoadId) -> Option<u32> {
        // While the limit is 1, every failure ends a round, including that of a hedged load.
        if id < self.round_start_id && self.retry_round > 1 {
            return None;
        }
        self.round_start_id = next_id;
        self.retry_round = self.retry_round.saturating_add(1);
        Some(self.retry_round)
    }

    pub(crate) fn has_followers(&self) -> bool {
        self.waiters.as_ref().is_some_and(|waiters| waiters.queue.has_followers())
    }

    /// Supersedes every load with a value that was inserted, which the waiters can be served.
    pub(crate) fn notify_inserted(&mut self, deferred: &mut DeferredWork) {
        self.supersede_loads(Supersession::Invalidated);
        self.retry_round = 0;
        self.wake_waiters(deferred);
    }

    /// Wakes every follower and orphan, because the store has an entry that they can be served.
    pub(crate) fn wake_waiters(&mut self, deferred: &mut DeferredWork) {
        if let Some(waiters) = &mut self.waiters {
            waiters.queue.wake_followers(usize::MAX, deferred);
            waiters.queue.wake_orphans(deferred);
        }
    }

    pub(super) fn get_waiters(&mut self) -> &mut Waiters<O> {
        self.waiters.get_or_insert_with(|| {
            let (queue, watchdogs) = (WaitQueue::default(), Vec::new());
            Box::new(Waiters {
                queue,
                watchdogs,
                has_unwatched_follower: false,
                escalation_count: 0,
            })
        })
    }
}
