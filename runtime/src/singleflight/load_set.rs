//! The loads of one key, indexed so that no operation scans them all. A key can have thousands while
//! its callers retry a failure that cannot be shared.
//!
//! Each load is in exactly one state:
//! - *active*: it is in `active`, under its stall deadline;
//! - *stalled*: it is past that deadline, and is in `stalled`;
//! - *excluded*: it has stalled but cannot be cancelled, and counts towards no limit.

use std::collections::BTreeSet;
use std::ops::RangeBounds;

use super::wait_queue::Leader;
use super::{DeferredWork, DetachedPermit, LoadId, LoadRecord};
use crate::support::inline_map::InlineMap;
use crate::support::load_signal::LoadSignal;
use crate::time::Timestamp;

pub(super) struct LoadSet<L, O> {
    records: InlineMap<LoadId, LoadRecord<L, O>>,
    active: InlineMap<(Timestamp, LoadId), ()>,
    stalled: BTreeSet<LoadId>,
    leader_count: u32,
    detached_count: u32,
}

impl<L, O> Default for LoadSet<L, O> {
    fn default() -> Self {
        LoadSet {
            records: InlineMap::default(),
            active: InlineMap::default(),
            stalled: BTreeSet::new(),
            leader_count: 0,
            detached_count: 0,
        }
    }
}

impl<L: AsRef<LoadSignal>, O> LoadSet<L, O> {
    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub(super) fn get_active_count(&self) -> usize {
        self.active.len()
    }

    pub(super) fn get_detached_count(&self) -> usize {
        self.detached_count as usize
    }

    pub(super) fn has_leader(&self) -> bool {
        self.leader_count > 0
    }

    pub(super) fn get_stalled(&self) -> &BTreeSet<LoadId> {
        &self.stalled
    }

    /// The active load that stalls first, and its deadline.
    pub(super) fn get_next_stall(&self) -> Option<(Timestamp, LoadId)> {
        self.active.get_first_key()
    }

    pub(super) fn is_active(&self, record: &LoadRecord<L, O>) -> bool {
        self.active.get(get_active_key(record)).is_some()
    }

    pub(super) fn is_excluded(&self, id: LoadId) -> bool {
        self.get(id).is_some_and(|record| !self.is_active(record) && !self.stalled.contains(&id))
    }

    pub(super) fn get(&self, id: LoadId) -> Option<&LoadRecord<L, O>> {
        self.records.get(id)
    }

    /// The caller must not change the record's leader, permit or stall deadline.
    pub(super) fn get_mut(&mut self, id: LoadId) -> Option<&mut LoadRecord<L, O>> {
        self.records.get_mut(id)
    }

    pub(super) fn range(
        &self,
        ids: impl RangeBounds<LoadId>,
    ) -> impl DoubleEndedIterator<Item = &LoadRecord<L, O>> {
        self.records.range(ids)
    }

    /// As for `get_mut`.
    pub(super) fn range_mut(
        &mut self,
        ids: impl RangeBounds<LoadId>,
    ) -> impl DoubleEndedIterator<Item = &mut LoadRecord<L, O>> {
        self.records.range_mut(ids)
    }

    /// Adds a load as active.
    pub(super) fn insert(&mut self, record: LoadRecord<L, O>) {
        self.leader_count += u32::from(record.has_leader());
        self.detached_count += u32::from(record.is_detached());
        self.active.insert(get_active_key(&record), ());
        self.records.insert(record.get_load().id, record);
    }

    pub(super) fn remove(&mut self, id: LoadId) -> Option<LoadRecord<L, O>> {
        let record = self.records.remove(id)?;
        self.leader_count -= u32::from(record.has_leader());
        self.detached_count -= u32::from(record.is_detached());
        if self.active.remove(get_active_key(&record)).is_none() {
            self.stalled.remove(&id);
        }
        Some(record)
    }

    pub(super) fn take_leader(&mut self, id: LoadId) -> Option<Leader<O>> {
        let leader = self.records.get_mut(id)?.take_leader()?;
        self.leader_count -= 1;
        Some(leader)
    }

    pub(super) fn set_detached(
        &mut self,
        id: LoadId,
        permit: Option<DetachedPermit>,
        deferred: &mut DeferredWork,
    ) {
        let Some(record) = self.records.get_mut(id) else { return };
        self.detached_count += u32::from(permit.is_some());
        self.detached_count -= u32::from(record.is_detached());
        record.set_detached(permit, deferred);
    }

    /// Moves every active load whose deadline is not after `now` to the stalled state.
    pub(super) fn mark_stalled_loads(&mut self, now: Timestamp) {
        while self.get_next_stall().is_some_and(|(deadline, _)| deadline <= now) {
            self.mark_next_stalled();
        }
    }

    pub(super) fn mark_next_stalled(&mut self) {
        if let Some((deadline, id)) = self.get_next_stall() {
            self.active.remove((deadline, id));
            self.stalled.insert(id);
        }
    }

    pub(super) fn exclude_from_limit(&mut self, id: LoadId) {
        self.stalled.remove(&id);
    }

    /// Checks a set that is small enough for the check not to make debug builds quadratic.
    pub(super) fn check_invariants(&self) {
        if self.len() > 16 {
            return;
        }
        let count = |test: &dyn Fn(&LoadRecord<L, O>) -> bool| {
            self.range(..).filter(|record| test(record)).count()
        };
        assert_eq!(count(&LoadRecord::has_leader), self.leader_count as usize);
        assert_eq!(count(&LoadRecord::is_detached), self.get_detached_count());
        assert_eq!(count(&|record| self.is_active(record)), self.active.len());
        assert!(
            self.stalled
                .iter()
                .all(|id| self.get(*id).is_some_and(|record| !self.is_active(record)))
        );
    }
}

fn get_active_key<L: AsRef<LoadSignal>, O>(record: &LoadRecord<L, O>) -> (Timestamp, LoadId) {
    (record.get_stall_deadline(), record.get_load().id)
}
