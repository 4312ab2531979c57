//! Ownership of what has been unlinked from a table, until no reader can hold it.

use std::ptr::NonNull;
use std::sync::Arc;

use super::reclamation::drop_after_readers;
use super::{Entry, EntryTable, KeyValue};
use crate::support::panic::contain_panic;
use crate::types::{Key, Value};

/// Entries and arrays that have been unlinked from one table. Dropping this drops them as soon as no
/// reader holds them. That interrupts the other cores and runs user code, so no lock may be held.
pub(crate) struct RetiredBatch {
    table: Arc<EntryTable>,
    garbage: Garbage,
}

/// Allocations that readers may still hold, which a `Box` would not allow. Dropping it frees them.
struct Garbage {
    entries: Vec<NonNull<()>>,
    drop_entry: unsafe fn(NonNull<()>),
    arrays: Vec<Box<dyn Send>>,
}

// SAFETY: it owns entries, which are `Send`, and a shared reference gives no access to them.
unsafe impl Send for Garbage {}
// SAFETY: as for `Send`.
unsafe impl Sync for Garbage {}

/// A bucket array or a directory in a [`Garbage`].
struct RetiredArray<T>(NonNull<[T]>);

// SAFETY: it owns its elements as a `Box` would.
unsafe impl<T: Send> Send for RetiredArray<T> {}

impl RetiredBatch {
    pub(super) fn new(table: Arc<EntryTable>) -> Self {
        RetiredBatch { garbage: Garbage::new(&table), table }
    }

    pub(super) fn get_table(&self) -> &Arc<EntryTable> {
        &self.table
    }

    pub(super) fn get_entry_count(&self) -> usize {
        self.garbage.entries.len()
    }

    pub(super) fn has_arrays(&self) -> bool {
        !self.garbage.arrays.is_empty()
    }

    /// # Safety
    ///
    /// `entry` was in this batch's table, is unlinked, and is retired only once.
    pub(super) unsafe fn add_entry(&mut self, entry: NonNull<()>) {
        self.garbage.entries.push(entry);
    }

    /// # Safety
    ///
    /// As for `add_entry`, and `array` comes from a `Box`.
    pub(super) unsafe fn add_array<T: Send + 'static>(&mut self, array: NonNull<[T]>) {
        self.garbage.arrays.push(Box::new(RetiredArray(array)));
    }
}

impl Drop for RetiredBatch {
    fn drop(&mut self) {
        // A guard borrows the table, so a table with no other owner has no readers.
        let is_empty = self.get_entry_count() == 0 && !self.has_arrays();
        if is_empty || Arc::get_mut(&mut self.table).is_some() {
            return;
        }
        let garbage = std::mem::replace(&mut self.garbage, Garbage::new(&self.table));
        drop_after_readers(&self.table, garbage);
    }
}

impl Garbage {
    fn new(table: &EntryTable) -> Self {
        Garbage { entries: Vec::new(), drop_entry: table.vtable.drop_entry, arrays: Vec::new() }
    }
}

impl Drop for Garbage {
    fn drop(&mut self) {
        for &entry in &self.entries {
            // SAFETY: invariants 1 and 3, and the contract of `add_entry`.
            unsafe { (self.drop_entry)(entry) };
        }
    }
}

impl<T> Drop for RetiredArray<T> {
    fn drop(&mut self) {
        // SAFETY: invariant 3, and the contract of `add_array`.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// Drops and frees an entry. It never unwinds: the thread that runs it may be serving any key.
///
/// # Safety
///
/// `entry` comes from a `Box<Entry<KeyValue<K, T>>>`, and nothing else refers to it.
pub(super) unsafe fn drop_entry<K: Key, T: Value>(entry: NonNull<()>) {
    // SAFETY: the caller's contract.
    let entry = unsafe { Box::from_raw(entry.cast::<Entry<KeyValue<K, T>>>().as_ptr()) };
    // The parts are dropped separately, since a second panic in one destructor aborts the process.
    let (metadata, key, result) = entry.into_parts();
    contain_panic(|| drop(metadata));
    contain_panic(|| drop(key));
    contain_panic(|| drop(result));
}
