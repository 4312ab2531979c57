//! The state under the store lock: applies each change to the table and to the eviction policy, and
//! decides when the removed entries are reclaimed.
//!
//! Reclamation costs a process-wide memory barrier. An entry that owns resources is reclaimed at
//! once when it is replaced, invalidated or expired; all other entries are reclaimed in batches.

use std::ops::Range;

use super::eviction::EvictionPolicy;
use super::table::TableWriter;
use super::{Entry, EntryId, RetiredBatch};
use crate::time::Timestamp;
use crate::types::{ErasedKey, RemovalCause, RemovalNotice, fold_hash};

/// Evicted entries that await reclamation weigh at most the capacity divided by this.
const RETIRED_WEIGHT_DIVISOR: u64 = 64;

/// The most retired entries in a batch in which some entry owns resources.
const BATCH_SIZE: usize = 64;

/// The most retired entries in a batch in which no entry owns resources.
const NO_DROP_BATCH_SIZE: usize = 256;

/// The most entries that one call of [`StoreWriter::evict_batch`] evicts.
const EVICTION_BATCH_SIZE: usize = 256;

/// Exclusive write access to a [`Store`](super::Store).
///
/// An [`EntryId`] is valid until the next removal, and so only while the store lock is held.
pub(crate) struct StoreWriter {
    table: TableWriter,
    eviction: EvictionPolicy,
    /// The weight of the evicted entries that own resources and await reclamation.
    retired_weight: u64,
    /// Whether the next `take_retired` returns a batch however small it is.
    should_reclaim: bool,
    next_expiry: Timestamp,
    eviction_count: u64,
    notices: Vec<RemovalNotice>,
}

impl StoreWriter {
    pub(super) fn new(table: TableWriter, capacity: usize) -> Self {
        StoreWriter {
            table,
            eviction: EvictionPolicy::new(capacity as u64),
            retired_weight: 0,
            should_reclaim: false,
            next_expiry: Timestamp::MAX,
            eviction_count: 0,
            notices: Vec::new(),
        }
    }

    /// The id of the entry of `key`, even if it is invalidated or expired.
    pub(crate) fn find(&self, key: &ErasedKey) -> Option<EntryId> {
        Some(
            self.table
                .get(fold_hash(key.get_hash()), |entry| entry.has_key(key))?
                .get_metadata()
                .get_id(),
        )
    }

    pub(crate) fn get_by_id(&self, id: EntryId) -> &Entry {
        self.table.get_by_id(id)
    }

    /// The entries in `slots`. An entry stays in its slot until it is removed, so a scan in several
    /// ranges visits every entry that is present throughout.
    pub(crate) fn iter_slots(&self, slots: Range<u32>) -> impl Iterator<Item = (EntryId, &Entry)> {
        slots.filter_map(|slot| self.eviction.get_id_at(slot)).map(|id| (id, self.get_by_id(id)))
    }

    /// The exclusive upper bound of the occupied slots.
    pub(crate) fn get_slot_count(&self) -> u32 {
        self.eviction.get_slot_count()
    }

    pub(crate) fn get_entry_count(&self) -> usize {
        self.eviction.len()
    }

    pub(crate) fn get_weight(&self) -> u64 {
        self.eviction.get_weight()
    }

    /// The number of entries removed with [`RemovalCause::Evicted`].
    pub(crate) fn get_eviction_count(&self) -> u64 {
        self.eviction_count
    }

    /// The earliest time passed to `record_expiry` since `reset_next_expiry`.
    pub(crate) fn get_next_expiry(&self) -> Timestamp {
        self.next_expiry
    }

    /// Records that an entry becomes removable at `expiry`.
    pub(crate) fn record_expiry(&mut self, expiry: Timestamp) {
        self.next_expiry = self.next_expiry.min(expiry);
    }

    /// Starts a sweep, in which `remove_expired` records the expiry of each remaining entry.
    pub(crate) fn reset_next_expiry(&mut self) {
        self.next_expiry = Timestamp::MAX;
    }

    /// Stores `entry`, replacing `old_id`, which is the result of `find` for its key. Then evicts
    /// until the total weight is within the capacity, or is no greater than it was before.
    pub(crate) fn insert_entry(
        &mut self,
        old_id: Option<EntryId>,
        mut entry: Box<Entry>,
        weight: u64,
    ) {
        let is_negative = !entry.is_value();
        // The excess that `set_capacity` leaves is for `evict_batch`, so that this call is short.
        let max_weight = self.get_weight().max(self.eviction.get_capacity());
        let id = match old_id {
            Some(id) => {
                entry.get_metadata_mut().set_id(id);
                entry.get_metadata_mut().inherit_access_bits(self.get_by_id(id).get_metadata());
                self.eviction.update_entry(id, weight, is_negative);
                self.retire_entry(id, Some(entry), RemovalCause::Replaced, 0);
                id
            }
            None => {
                let (hash, rotation) =
                    (entry.get_metadata().get_id().hash, self.eviction_count as usize);
                if let Some(victim) = self.table.find_collision_victim(hash, rotation) {
                    self.remove_entry(victim, RemovalCause::Evicted);
                }
                let id = self.eviction.admit_entry(hash, weight, is_negative);
                entry.get_metadata_mut().set_id(id);
                self.table.insert(entry);
                id
            }
        };
        if weight > self.eviction.get_capacity() {
            self.remove_entry(id, RemovalCause::Evicted);
        }
        while self.evict_entry_above(max_weight) {}
    }

    /// Removes an entry, which is dropped as soon as no reader holds it.
    pub(crate) fn remove_entry(&mut self, id: EntryId, cause: RemovalCause) {
        let weight = self.eviction.remove_entry(id);
        self.retire_entry(id, None, cause, weight);
    }

    /// Sweeps `slots`. `get_expiry` returns the time at which an entry becomes removable, or the
    /// cause with which to remove it now. Even an empty range makes all retired entries reclaimable.
    pub(crate) fn remove_expired(
        &mut self,
        slots: Range<u32>,
        mut get_expiry: impl FnMut(&Entry) -> Result<Timestamp, RemovalCause>,
    ) {
        for slot in slots {
            let Some(id) = self.eviction.get_id_at(slot) else { continue };
            match get_expiry(self.get_by_id(id)) {
                Ok(expiry) => self.record_expiry(expiry),
                Err(cause) => self.remove_entry(id, cause),
            }
        }
        self.should_reclaim = true;
    }

    /// Sets the most total weight. It evicts nothing: call `evict_batch` until that returns false.
    pub(crate) fn set_capacity(&mut self, capacity: usize) {
        self.eviction.set_capacity(capacity as u64);
    }

    /// Evicts at most `EVICTION_BATCH_SIZE` entries. Returns whether more may exceed the capacity,
    /// in which case the caller releases the store lock and calls this again.
    pub(crate) fn evict_batch(&mut self) -> bool {
        self.should_reclaim = true;
        (0..EVICTION_BATCH_SIZE).all(|_| self.evict_entry_above(self.eviction.get_capacity()))
    }

    /// The retired entries, if their reclamation is due. Drop the batch outside every lock.
    #[inline]
    pub(crate) fn take_retired(&mut self) -> Option<RetiredBatch> {
        let (entry_count, has_arrays) = self.table.get_retired_counts();
        let batch_size = if self.retired_weight > 0 { BATCH_SIZE } else { NO_DROP_BATCH_SIZE };
        let is_full = entry_count >= batch_size
            || self.retired_weight > self.eviction.get_capacity() / RETIRED_WEIGHT_DIVISOR;
        let is_requested = std::mem::take(&mut self.should_reclaim) && entry_count > 0;
        if !(is_requested || has_arrays || is_full) {
            return None;
        }
        self.retired_weight = 0;
        Some(self.table.take_retired())
    }

    /// The removals to report to `on_removal`. Drop them outside every lock.
    #[inline]
    pub(crate) fn take_notices(&mut self) -> Vec<RemovalNotice> {
        std::mem::take(&mut self.notices)
    }

    /// Evicts one entry if the total weight exceeds `max_weight`, and returns whether it did.
    fn evict_entry_above(&mut self, max_weight: u64) -> bool {
        let get_access_bits = |id| self.table.get_by_id(id).get_metadata().get_access_bits();
        let Some((id, weight)) = self.eviction.evict_entry(max_weight, &get_access_bits) else {
            return false;
        };
        self.retire_entry(id, None, RemovalCause::Evicted, weight);
        true
    }

    /// The one path by which an entry leaves the table. `weight` is the weight that this frees.
    fn retire_entry(
        &mut self,
        id: EntryId,
        replacement: Option<Box<Entry>>,
        cause: RemovalCause,
        weight: u64,
    ) {
        let entry = self.table.replace(id, replacement);
        if let Some(record) = entry.get_metadata().get_removal_record() {
            self.notices.push(record.create_notice(cause));
        }
        if cause != RemovalCause::Evicted {
            self.should_reclaim |= entry.owns_resources();
            return;
        }
        self.eviction_count += 1;
        if entry.owns_resources() {
            self.retired_weight = self.retired_weight.saturating_add(weight);
        }
        self.should_reclaim |= entry.get_metadata().get_refresh_timer().is_some();
    }
}
