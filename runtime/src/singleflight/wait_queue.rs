//! The callers that wait for a key without a running load of their own.
//!
//! A *follower* still has its body, so it can be elected to start a load. An *orphan* is a leader whose
//! load was cancelled, so only another caller's load can serve it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::{DeferredWork, LoadId};

/// Identifies a waiter. `min_load_id` never decreases as `sequence` increases.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WaiterId {
    pub(crate) sequence: u64,
    /// Loads before this one were superseded before the waiter arrived, and cannot serve it.
    pub(crate) min_load_id: LoadId,
}

/// The outcome for followers that arrived together. It is set once under the key lock, and read
/// without it.
pub(crate) type OutcomeSlot<O> = Arc<OnceLock<O>>;

/// A caller that has started a load.
pub(super) struct Leader<O> {
    min_load_id: LoadId,
    waker: Option<Waker>,
    /// The outcome of another load, which the leader takes in place of its own load's result.
    outcome: Option<Box<O>>,
}

impl<O: Clone> Leader<O> {
    pub(super) fn new(waiter: WaiterId, waker: Option<Waker>) -> Self {
        Leader { min_load_id: waiter.min_load_id, waker, outcome: None }
    }

    pub(super) fn get_outcome(&self) -> Option<O> {
        self.outcome.as_deref().cloned()
    }

    /// Exchanges the leader's waker with `waker`, which its caller drops after the lock is released.
    pub(super) fn swap_waker(&mut self, waker: &mut Option<Waker>) {
        std::mem::swap(&mut self.waker, waker);
    }

    /// Returns false if load `id` cannot serve this leader.
    pub(super) fn offer_outcome(
        &mut self,
        id: LoadId,
        outcome: &O,
        deferred: &mut DeferredWork,
    ) -> bool {
        let can_serve = self.min_load_id <= id;
        if can_serve && self.outcome.is_none() {
            self.outcome = Some(Box::new(outcome.clone()));
            deferred.wake(self.waker.take());
        }
        can_serve
    }

    pub(super) fn clear_outcome(&mut self, min_load_id: LoadId, deferred: &mut DeferredWork)
    where
        O: 'static,
    {
        self.min_load_id = min_load_id;
        deferred.drop_later(self.outcome.take());
    }
}

pub(super) struct Follower<O> {
    min_load_id: LoadId,
    /// Never the last reference, since the waiter leaves the queue before it drops its own.
    slot: OutcomeSlot<O>,
    /// `None` from when the follower is woken until it is polled.
    waker: Option<Waker>,
}

pub(super) struct WaitQueue<O> {
    /// By `sequence`.
    followers: BTreeMap<u64, Follower<O>>,
    /// By the id of the cancelled load.
    orphans: BTreeMap<LoadId, Leader<O>>,
    /// The number of followers with no waker.
    woken_count: usize,
    /// No follower before this `sequence` has a waker.
    first_sleeping: u64,
}

impl<O> Default for WaitQueue<O> {
    fn default() -> Self {
        WaitQueue {
            followers: BTreeMap::new(),
            orphans: BTreeMap::new(),
            woken_count: 0,
            first_sleeping: 0,
        }
    }
}

impl<O: Clone + 'static> WaitQueue<O> {
    pub(super) fn is_empty(&self) -> bool {
        self.followers.is_empty() && self.orphans.is_empty()
    }

    pub(super) fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    pub(super) fn has_sleeping_follower(&self) -> bool {
        self.woken_count < self.followers.len()
    }

    pub(super) fn get_woken_count(&self) -> usize {
        self.woken_count
    }

    pub(super) fn get_last_min_load_id(&self) -> Option<LoadId> {
        self.followers.last_key_value().map(|(_, follower)| follower.min_load_id)
    }

    /// Adds a follower, or replaces the waker of one that is in the queue. `waker` receives the
    /// previous one.
    pub(super) fn register_follower(
        &mut self,
        id: WaiterId,
        waker: &mut Option<Waker>,
    ) -> OutcomeSlot<O> {
        self.first_sleeping = self.first_sleeping.min(id.sequence);
        let last = self.followers.last_key_value();
        if last.is_some_and(|(sequence, _)| id.sequence <= *sequence)
            && let Some(follower) = self.followers.get_mut(&id.sequence)
        {
            std::mem::swap(&mut follower.waker, waker);
            self.woken_count -= usize::from(waker.is_none());
            return follower.slot.clone();
        }
        let last =
            self.followers.values().next_back().filter(|last| last.min_load_id == id.min_load_id);
        let slot = last.map_or_else(OutcomeSlot::default, |last| last.slot.clone());
        let follower =
            Follower { min_load_id: id.min_load_id, slot: slot.clone(), waker: waker.take() };
        self.followers.insert(id.sequence, follower);
        slot
    }

    pub(super) fn remove_follower(&mut self, id: WaiterId, deferred: &mut DeferredWork) {
        if let Some(follower) = self.followers.remove(&id.sequence) {
            self.woken_count -= usize::from(follower.waker.is_none());
            deferred.drop_later(follower.waker);
        }
    }

    pub(super) fn add_orphan(&mut self, load_id: LoadId, orphan: Leader<O>) {
        self.orphans.insert(load_id, orphan);
    }

    pub(super) fn get_orphan_mut(&mut self, load_id: LoadId) -> Option<&mut Leader<O>> {
        self.orphans.get_mut(&load_id)
    }

    pub(super) fn remove_orphan(&mut self, load_id: LoadId) -> Option<Leader<O>> {
        self.orphans.remove(&load_id)
    }

    /// Gives the outcome of load `id` to every waiter that it can serve. Followers leave the queue.
    pub(super) fn publish_outcome(&mut self, id: LoadId, outcome: &O, deferred: &mut DeferredWork) {
        // The load usually serves every follower, and consuming the map is cheaper than removing each.
        let served = if self.get_last_min_load_id().is_some_and(|min_load_id| min_load_id <= id) {
            std::mem::take(&mut self.followers)
        } else {
            let pop_served = || {
                self.followers
                    .first_entry()
                    .filter(|first| first.get().min_load_id <= id)
                    .map(|first| first.remove_entry())
            };
            std::iter::from_fn(pop_served).collect()
        };
        for follower in served.into_values() {
            follower.slot.get_or_init(|| outcome.clone());
            self.woken_count -= usize::from(follower.waker.is_none());
            deferred.wake(follower.waker);
        }
        for orphan in self.orphans.values_mut() {
            orphan.offer_outcome(id, outcome, deferred);
        }
    }

    /// Wakes the first `count` followers that are not already woken.
    pub(super) fn wake_followers(&mut self, count: usize, deferred: &mut DeferredWork) {
        let target_count = self.woken_count.saturating_add(count);
        for (sequence, follower) in self.followers.range_mut(self.first_sleeping..) {
            self.first_sleeping = *sequence;
            if self.woken_count == target_count {
                return;
            }
            self.woken_count += usize::from(follower.waker.is_some());
            deferred.wake(follower.waker.take());
        }
    }

    pub(super) fn wake_last_follower(&mut self, deferred: &mut DeferredWork) {
        if let Some(waker) =
            self.followers.values_mut().next_back().and_then(|last| last.waker.take())
        {
            self.woken_count += 1;
            deferred.wake([waker]);
        }
    }

    pub(super) fn wake_orphans(&mut self, deferred: &mut DeferredWork) {
        deferred.wake(self.orphans.values_mut().filter_map(|orphan| orphan.waker.take()));
    }

    /// Checks a queue that is short enough for the check not to make debug builds quadratic.
    pub(super) fn check_invariants(&self) {
        if self.followers.len() > 16 {
            return;
        }
        let woken = self.followers.values().filter(|follower| follower.waker.is_none());
        assert_eq!(woken.count(), self.woken_count);
        assert!(
            self.followers
                .range(..self.first_sleeping)
                .all(|(_, follower)| follower.waker.is_none())
        );
        assert!(self.followers.values().is_sorted_by_key(|follower| follower.min_load_id));
        assert!(self.followers.values().all(|follower| follower.slot.get().is_none()));
    }
}
