//! Insertion, removal and resizing. The safety invariants are those of the parent module.
//!
//! A shard is resized by copying its pointers to a new bucket array. A full shard doubles up to
//! `MAX_SHARD_CAPACITY` and is then split in two, a sparse shard shrinks, and an empty table that
//! was split frees everything. Memory therefore follows the entry count and not the capacity.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::buckets::{Buckets, SHARD_BITS};
use super::directory::{DirectoryBlock, LINKS_PER_BLOCK, get_link};
use super::{Entry, EntryTable, EntryVTable, RetiredBatch, list_shards};
use crate::store::EntryId;

/// A full shard of this capacity is split. It bounds the time for which a resize holds the lock.
const MAX_SHARD_CAPACITY: usize = 5_120;

/// A shard of at most this capacity never shrinks, so a nearly empty table is not resized repeatedly.
const MIN_SHRINK_CAPACITY: usize = 40;

/// A shard shrinks when its entry count falls below its capacity divided by this.
const SHRINK_DIVISOR: usize = 8;

/// The most entries with one hash tag in one probe sequence, which bounds the keys that a lookup
/// compares.
const MAX_COLLISION_COUNT: usize = 1_024;

/// A shard is rebuilt after this many removals that could not decrement a saturated overflow count.
const MAX_UNCOUNTED_REMOVALS: u16 = 256;

/// Exclusive write access to one table. It needs no guard, since only it can unlink anything.
pub(crate) struct TableWriter {
    /// One element for each link of the directory.
    shards: Vec<ShardState>,
    entry_count: usize,
    retired: RetiredBatch,
}

/// `depth` is valid at every index of a shard, and the counts at its lowest index.
#[derive(Clone, Copy, Default)]
struct ShardState {
    entry_count: u32,
    uncounted_removal_count: u16,
    /// The number of low hash bits that the shard's entries have in common.
    depth: u8,
}

impl TableWriter {
    pub(crate) fn new(vtable: EntryVTable) -> Self {
        let retired = RetiredBatch::new(Arc::new(EntryTable::new(vtable)));
        TableWriter { shards: Vec::new(), entry_count: 0, retired }
    }

    pub(crate) fn get_table(&self) -> &Arc<EntryTable> {
        self.retired.get_table()
    }

    /// An entry that has `hash` and satisfies `predicate`.
    pub(crate) fn get(&self, hash: u32, predicate: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        // SAFETY: invariant 2, and the writer is borrowed.
        unsafe { self.get_table().find(hash, predicate) }
    }

    pub(crate) fn get_by_id(&self, id: EntryId) -> &Entry {
        self.get(id.hash, |entry| entry.get_metadata().get_id() == id)
            .expect("`id` is in the table")
    }

    /// The entry to remove before `hash` is inserted, if its probe sequence is at the collision
    /// limit. `rotation` selects among the colliding entries.
    #[inline]
    pub(crate) fn find_collision_victim(&self, hash: u32, rotation: usize) -> Option<EntryId> {
        let mut collision_count = 0;
        let mut victim = None;
        let buckets =
            self.get_buckets(hash).filter(|buckets| buckets.is_overflow_saturated(hash))?;
        let victim = buckets.find(hash, |_, slot| {
            let thin_pointer = NonNull::new(slot.load(Relaxed))?;
            if collision_count == rotation % MAX_COLLISION_COUNT {
                victim = Some(thin_pointer);
            }
            collision_count += 1;
            victim.filter(|_| collision_count == MAX_COLLISION_COUNT)
        })?;
        // SAFETY: invariant 2, and the writer is borrowed.
        Some(unsafe { self.get_table().dereference_entry(victim) }.get_metadata().get_id())
    }

    /// Adds an entry whose key is not in the table.
    pub(crate) fn insert(&mut self, entry: Box<Entry>) {
        let hash = entry.get_metadata().get_id().hash;
        let thin_pointer = self.leak_entry(entry);
        loop {
            if let Some(buckets) = self.get_buckets(hash) {
                let index = self.get_shard_index(hash);
                if (self.shards[index].entry_count as usize) < buckets.get_capacity() {
                    buckets.insert(hash, thin_pointer);
                    self.shards[index].entry_count += 1;
                    self.entry_count += 1;
                    return;
                }
            }
            self.grow_shard(hash);
        }
    }

    /// Retires and returns the entry `id`. A concurrent reader finds either it or `replacement`,
    /// which has the same id.
    pub(crate) fn replace(&mut self, id: EntryId, replacement: Option<Box<Entry>>) -> &Entry {
        let buckets = self.get_buckets(id.hash).expect("`id` is in the table");
        let found = buckets.find(id.hash, |position, slot| {
            let thin_pointer = NonNull::new(slot.load(Relaxed))?;
            // SAFETY: invariant 2. The result borrows the writer, which keeps what it retires.
            let entry = unsafe { self.get_table().dereference_entry(thin_pointer) };
            (entry.get_metadata().get_id() == id).then_some((position, slot, thin_pointer, entry))
        });
        let (position, slot, thin_pointer, entry) = found.expect("`id` is in the table");
        if let Some(replacement) = replacement {
            slot.store(self.leak_entry(replacement), SeqCst);
        } else {
            slot.store(ptr::null_mut(), SeqCst);
            let is_counted = buckets.clear_slot(id.hash, position);
            self.record_removal(id.hash, buckets.get_capacity(), is_counted);
        }
        // SAFETY: its only slot has just been overwritten.
        unsafe { self.retired.add_entry(thin_pointer) };
        entry
    }

    /// The number of entries retired since `take_retired`, and whether any array was.
    pub(crate) fn get_retired_counts(&self) -> (usize, bool) {
        (self.retired.get_entry_count(), self.retired.has_arrays())
    }

    pub(crate) fn take_retired(&mut self) -> RetiredBatch {
        let empty = RetiredBatch::new(self.get_table().clone());
        std::mem::replace(&mut self.retired, empty)
    }

    fn get_buckets(&self, hash: u32) -> Option<Buckets<'_>> {
        // SAFETY: invariant 2, and the writer is borrowed.
        unsafe { self.get_table().get_buckets(hash) }
    }

    fn get_directory(&self) -> Option<&[DirectoryBlock]> {
        // SAFETY: invariants 1 and 2, and the writer is borrowed.
        Some(unsafe { self.get_table().directory.load()?.as_ref() })
    }

    /// The lowest directory index of the shard of `hash`. The directory must exist.
    fn get_shard_index(&self, hash: u32) -> usize {
        let depth = self.shards[hash as usize & (self.shards.len() - 1)].depth;
        hash as usize & ((1 << depth) - 1)
    }

    fn leak_entry(&self, entry: Box<Entry>) -> *mut () {
        assert!(entry.get_contents_type() == self.get_table().vtable.id);
        Box::into_raw(entry).cast()
    }

    /// Updates the counts, and shrinks or rebuilds the shard of `hash` if they require it.
    fn record_removal(&mut self, hash: u32, capacity: usize, is_counted: bool) {
        self.entry_count -= 1;
        let index = self.get_shard_index(hash);
        let shard = &mut self.shards[index];
        shard.entry_count -= 1;
        shard.uncounted_removal_count += u16::from(!is_counted);
        let ShardState { entry_count, uncounted_removal_count, depth } = *shard;
        let entry_count = entry_count as usize;
        if self.entry_count == 0 && depth > 0 {
            self.retire_all_arrays();
        } else if capacity > MIN_SHRINK_CAPACITY && entry_count < capacity / SHRINK_DIVISOR {
            self.rebuild_shard(index, depth, entry_count * 2);
        } else if uncounted_removal_count == MAX_UNCOUNTED_REMOVALS {
            self.rebuild_shard(index, depth, capacity);
        }
    }

    /// Doubles or splits the shard of `hash`. After a split, that shard may still be full.
    #[cold]
    fn grow_shard(&mut self, hash: u32) {
        if self.shards.is_empty() {
            self.grow_directory();
        }
        let index = self.get_shard_index(hash);
        let depth = self.shards[index].depth;
        let capacity = self.get_buckets(hash).map_or(0, Buckets::get_capacity);
        if capacity < MAX_SHARD_CAPACITY || u32::from(depth) == SHARD_BITS {
            return self.rebuild_shard(index, depth, capacity + 1);
        }
        if self.shards.len() == 1 << depth {
            self.grow_directory();
        }
        self.rebuild_shard(index, depth + 1, capacity);
    }

    /// Creates the directory, or doubles it so that each shard has twice as many links.
    fn grow_directory(&mut self) {
        let old_directory = self.get_directory();
        let block_count = old_directory.map_or(1, |directory| directory.len() * 2);
        let directory: Box<[_]> = (0..block_count).map(|_| DirectoryBlock::default()).collect();
        if let Some(old_directory) = old_directory {
            for index in 0..block_count * LINKS_PER_BLOCK {
                get_link(&directory, index).store(get_link(old_directory, index).load());
            }
            self.shards.extend_from_within(..);
        } else {
            self.shards = vec![ShardState::default(); LINKS_PER_BLOCK];
        }
        self.replace_directory(Some(directory));
    }

    fn replace_directory(&mut self, directory: Option<Box<[DirectoryBlock]>>) {
        let link = &self.get_table().directory;
        let old_directory = link.load();
        link.store(directory.map(|directory| NonNull::from(Box::leak(directory))));
        if let Some(old_directory) = old_directory {
            // SAFETY: invariant 1, and its only link has just been overwritten.
            unsafe { self.retired.add_array(old_directory) };
        }
    }

    /// Replaces the shard at `index` by shards of `new_depth`: one, or two if that is greater than
    /// its depth. Each has room for at least `capacity` entries, which must suffice.
    #[cold]
    fn rebuild_shard(&mut self, index: usize, new_depth: u8, capacity: usize) {
        let entries = self.list_entries(index);
        let old_array = get_link(self.get_directory().expect("a shard exists"), index).load();
        let (old_stride, new_stride) = (1 << self.shards[index].depth, 1 << new_depth);
        for new_index in (index..new_stride).step_by(old_stride) {
            let array = Buckets::allocate_array(capacity);
            let mut state = ShardState { depth: new_depth, ..ShardState::default() };
            for &(hash, thin_pointer) in &entries {
                if hash as usize & (new_stride - 1) == new_index {
                    Buckets::new(&array).insert(hash, thin_pointer.as_ptr());
                    state.entry_count += 1;
                }
            }
            let array = NonNull::from(Box::leak(array));
            for link_index in (new_index..self.shards.len()).step_by(new_stride) {
                self.shards[link_index] = state;
                let directory = self.get_directory().expect("a shard exists");
                get_link(directory, link_index).store(Some(array));
            }
        }
        if let Some(old_array) = old_array {
            // SAFETY: invariant 1, and all of its links have just been overwritten.
            unsafe { self.retired.add_array(old_array) };
        }
    }

    /// The hash and the pointer of each entry of the shard at `index`.
    fn list_entries(&self, index: usize) -> Vec<(u32, NonNull<()>)> {
        let mut entries = Vec::with_capacity(self.shards[index].entry_count as usize);
        let slots = self.get_buckets(index as u32).into_iter().flat_map(Buckets::iter_slots);
        for thin_pointer in slots.filter_map(|slot| NonNull::new(slot.load(Relaxed))) {
            // SAFETY: invariant 2, and the writer is borrowed.
            let entry = unsafe { self.get_table().dereference_entry(thin_pointer) };
            entries.push((entry.get_metadata().get_id().hash, thin_pointer));
        }
        entries
    }

    /// Returns a table with no entries to its initial state.
    #[cold]
    fn retire_all_arrays(&mut self) {
        let arrays = self.get_directory().map(list_shards).unwrap_or_default();
        self.replace_directory(None);
        self.shards = Vec::new();
        for array in arrays {
            // SAFETY: invariant 1. It is listed once, and its directory has just been unlinked.
            unsafe { self.retired.add_array(array) };
        }
    }
}
