//! The entries of one cache: a hash table that is read without a lock, bounded by an eviction policy.
//!
//! - `table` is the open-addressing table, with deferred reclamation of what is removed from it.
//! - `eviction` is S3-FIFO, with queue sizes that adapt as in ARC.
//! - `writer` applies each change to both, under the *store lock*.
//!
//! # Invariants
//! - The table and the eviction policy contain the same entries whenever the store lock is free.
//! - The only user code that runs under the store lock is a key's `Eq`, before any change.
//! - Keys and values are dropped with a [`RetiredBatch`] or a [`Guard`], so the caller must drop
//!   both outside every lock.

mod entry;
mod eviction;
mod idle;
mod metadata;
mod table;
#[cfg(test)]
mod tests;
mod writer;

use std::borrow::Cow;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
pub(crate) use entry::{Entry, KeyValue};
pub(crate) use eviction::EntryId;
pub(crate) use idle::IdleTimer;
pub(crate) use metadata::{EntryExtension, EntryMetadata};
pub(crate) use table::{EntryVTable, Guard, RetiredBatch};
pub(crate) use writer::StoreWriter;

pub(crate) use crate::types::RemovalCause;

use crate::support::sync::{Mutex, MutexGuard};
use crate::types::{ErasedKey, ErasedResult};
use crate::types::{Key, Value, fold_hash};
use table::{EntryTable, TableWriter};

/// The entries of one cache.
pub(crate) struct Store {
    table: Arc<EntryTable>,
    writer: CachePadded<Mutex<StoreWriter>>,
}

impl Store {
    /// An empty store for entries of the type of `vtable`, whose total weight is at most `capacity`.
    pub(crate) fn new(vtable: EntryVTable, capacity: usize) -> Self {
        let table_writer = TableWriter::new(vtable);
        Store {
            table: table_writer.get_table().clone(),
            writer: CachePadded::new(Mutex::new(StoreWriter::new(table_writer, capacity))),
        }
    }

    /// Keeps the entries that [`get`](Self::get) returns alive until the guard is dropped.
    pub(crate) fn pin(&self) -> Guard<'_> {
        self.table.pin()
    }

    /// The typed lookup of the hit path. Calls `read` with the entry that has `hash` and a key that
    /// satisfies `is_key`, even if it is invalidated or expired.
    #[inline(always)]
    pub(crate) fn read<K: Key, T: Value, R>(
        &self,
        hash: u32,
        is_key: impl Fn(&K) -> bool,
        read: impl FnOnce(Option<&Entry<KeyValue<K, T>>>, &Guard<'_>) -> R,
    ) -> R {
        self.table.read(hash, is_key, read)
    }

    /// The entry of `key`, even if it is invalidated or expired.
    pub(crate) fn get<'g>(&self, key: &ErasedKey, guard: &'g Guard<'_>) -> Option<&'g Entry> {
        self.table.get(fold_hash(key.get_hash()), |entry| entry.has_key(key), guard)
    }

    /// Allocates an entry for [`StoreWriter::insert_entry`]. It clones `key` and `result`, which is
    /// user code, so no lock may be held.
    pub(crate) fn create_entry(
        &self,
        metadata: EntryMetadata,
        key: &ErasedKey,
        result: Cow<'_, ErasedResult>,
    ) -> Box<Entry> {
        self.table.create_entry(metadata, key, result)
    }

    /// The number of bytes that `key` hashes, which approximates its size including heap data. It
    /// runs the key's `Hash`, so no lock may be held.
    pub(crate) fn estimate_key_size(&self, key: &ErasedKey) -> usize {
        self.table.estimate_key_size(key)
    }

    /// Acquires the store lock. After a change, call [`StoreWriter::take_retired`].
    pub(crate) fn lock(&self) -> MutexGuard<'_, StoreWriter> {
        self.writer.lock()
    }
}
