//! The hash table of entries: lock-free reads, and one writer at a time.
//!
//! It uses extendible hashing, so that no resize moves more than one shard: a `directory` selects a
//! shard, whose `buckets` are an open-addressing table of pointers to entries. `writer` changes and
//! resizes it, and `retired` owns what was unlinked until `reclamation` finds no reader.
//!
//! # Safety invariants
//! This module has all of the crate's unsafe code.
//!
//! 1. Every slot is null or comes from a `Box` of the entry type of the table's [`EntryVTable`]. The
//!    directory and each bucket array come from a `Box` too. None is accessed through `&mut`.
//! 2. Only the table's one [`TableWriter`] changes the table, and it retires what it unlinks exactly
//!    once. A replaced bucket array or directory is never changed again.
//! 3. What is retired is freed only after every [`Guard`] that existed when it was unlinked has been
//!    dropped. A later guard cannot reach it, nor any replaced array that points to it.
//!
//! Pointers are loaded with `SeqCst`, as `barrier` requires.
#![allow(unsafe_code)]

mod barrier;
mod buckets;
mod directory;
mod reclamation;
mod retired;
#[cfg(test)]
mod tests;
mod writer;

use std::any::TypeId;
use std::borrow::Cow;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Entry, EntryMetadata, KeyValue};
use crate::types::{ErasedKey, ErasedResult, Key, Value, count_hashed_bytes};
use buckets::{Bucket, Buckets};
use directory::{AtomicSlice, DirectoryBlock, LINKS_PER_BLOCK, get_link};
pub(crate) use reclamation::Guard;
pub(crate) use retired::RetiredBatch;
pub(super) use writer::TableWriter;

/// The operations on the one entry type of a table, which let a slot hold a thin pointer.
#[derive(Clone, Copy)]
pub(crate) struct EntryVTable {
    id: TypeId,
    to_dyn_pointer: fn(NonNull<()>) -> NonNull<Entry>,
    create_entry: fn(EntryMetadata, &ErasedKey, Cow<'_, ErasedResult>) -> Box<Entry>,
    drop_entry: unsafe fn(NonNull<()>),
    estimate_key_size: fn(&ErasedKey) -> usize,
}

impl EntryVTable {
    pub(crate) fn of<K: Key, T: Value>() -> Self {
        EntryVTable {
            id: TypeId::of::<KeyValue<K, T>>(),
            to_dyn_pointer: |thin_pointer| thin_pointer.cast::<Entry<KeyValue<K, T>>>(),
            create_entry: Entry::<KeyValue<K, T>>::create_boxed,
            drop_entry: retired::drop_entry::<K, T>,
            estimate_key_size: |key| count_hashed_bytes(key.downcast::<K>()),
        }
    }
}

pub(crate) struct EntryTable {
    /// Null while nothing is allocated.
    directory: AtomicSlice<DirectoryBlock>,
    vtable: EntryVTable,
}

impl EntryTable {
    fn new(vtable: EntryVTable) -> Self {
        barrier::start_registration();
        EntryTable { directory: AtomicSlice::default(), vtable }
    }

    /// An entry of this table's type, with a clone of `key`, and of `result` if that is shared.
    pub(crate) fn create_entry(
        &self,
        metadata: EntryMetadata,
        key: &ErasedKey,
        result: Cow<'_, ErasedResult>,
    ) -> Box<Entry> {
        (self.vtable.create_entry)(metadata, key, result)
    }

    pub(crate) fn estimate_key_size(&self, key: &ErasedKey) -> usize {
        (self.vtable.estimate_key_size)(key)
    }

    #[inline]
    pub(crate) fn pin(&self) -> Guard<'_> {
        Guard::new(self)
    }

    /// The lookup of the hit path, which is monomorphized so that it makes no indirect call.
    #[inline(always)]
    pub(crate) fn read<K: Key, T: Value, R>(
        &self,
        hash: u32,
        is_key: impl Fn(&K) -> bool,
        read: impl FnOnce(Option<&Entry<KeyValue<K, T>>>, &Guard<'_>) -> R,
    ) -> R {
        assert!(self.vtable.id == TypeId::of::<KeyValue<K, T>>());
        let guard = Guard::new(self);
        // SAFETY: invariant 3; neither the buckets nor the entry outlive the guard.
        let entry = unsafe { self.get_buckets(hash) }.and_then(|buckets| {
            buckets.find(hash, |_, slot| {
                let thin_pointer = NonNull::new(slot.load(SeqCst))?;
                // SAFETY: invariants 1 and 3; the assertion has checked the type.
                let entry = unsafe { thin_pointer.cast::<Entry<KeyValue<K, T>>>().as_ref() };
                is_key(entry.get_key()).then_some(entry)
            })
        });
        read(entry, &guard)
    }

    /// An entry that has `hash` and satisfies `predicate`.
    pub(crate) fn get<'g>(
        &self,
        hash: u32,
        predicate: impl Fn(&Entry) -> bool,
        guard: &'g Guard<'_>,
    ) -> Option<&'g Entry> {
        assert!(guard.protects_table(self));
        // SAFETY: invariant 3; the guard borrows this table, which therefore outlives it.
        unsafe { self.find(hash, predicate) }
    }

    /// # Safety
    ///
    /// Nothing that is reachable from the table during this call is freed during `'a`.
    unsafe fn find<'a>(&self, hash: u32, predicate: impl Fn(&Entry) -> bool) -> Option<&'a Entry> {
        // SAFETY: the caller's contract.
        unsafe { self.get_buckets(hash) }?.find(hash, |_, slot| {
            // SAFETY: the caller's contract.
            let entry = unsafe { self.dereference_entry(NonNull::new(slot.load(SeqCst))?) };
            (entry.get_metadata().get_id().hash == hash && predicate(entry)).then_some(entry)
        })
    }

    /// # Safety
    ///
    /// As for `find`.
    #[inline(always)]
    unsafe fn get_buckets<'a>(&self, hash: u32) -> Option<Buckets<'a>> {
        // SAFETY: invariant 1, and the caller's contract.
        let directory = unsafe { self.directory.load()?.as_ref() };
        // SAFETY: likewise.
        Some(Buckets::new(unsafe { get_link(directory, hash as usize).load()?.as_ref() }))
    }

    /// # Safety
    ///
    /// `thin_pointer` comes from a slot of this table, and is not freed during `'a`.
    unsafe fn dereference_entry<'a>(&self, thin_pointer: NonNull<()>) -> &'a Entry {
        // SAFETY: invariant 1, and the caller's contract.
        unsafe { (self.vtable.to_dyn_pointer)(thin_pointer).as_ref() }
    }
}

/// The bucket array of each shard of `directory`, once.
fn list_shards(directory: &[DirectoryBlock]) -> Vec<NonNull<[Bucket]>> {
    let links = (0..directory.len() * LINKS_PER_BLOCK).map(|index| get_link(directory, index));
    let mut shards: Vec<_> = links.filter_map(AtomicSlice::load).collect();
    shards.sort_unstable_by_key(|shard| shard.addr());
    shards.dedup_by_key(|shard| shard.addr());
    shards
}

impl Drop for EntryTable {
    fn drop(&mut self) {
        let Some(directory) = self.directory.load() else { return };
        // SAFETY: invariant 1. Every guard borrows the table, so none exists.
        let directory = unsafe { Box::from_raw(directory.as_ptr()) };
        for shard in list_shards(&directory) {
            // SAFETY: likewise, and each shard is listed once.
            let shard = unsafe { Box::from_raw(shard.as_ptr()) };
            let slots = Buckets::new(&shard).iter_slots();
            for entry in slots.filter_map(|slot| NonNull::new(slot.load(Relaxed))) {
                // SAFETY: likewise, and an entry is in one slot.
                unsafe { (self.vtable.drop_entry)(entry) };
            }
        }
    }
}
