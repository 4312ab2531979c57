//! The directory of extendible hashing: maps the low bits of a hash to the buckets of a shard.
//!
//! A shard of depth `d` has the hashes that agree in their low `d` bits, and every link whose index
//! has those bits points to it. This module stores pointers and never dereferences them.
#![deny(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use super::buckets::Bucket;

/// The alignment that leaves room in a pointer for the logarithm of any length.
const SLICE_ALIGNMENT: usize = 64;

pub(super) const LINKS_PER_BLOCK: usize = 8;

/// An optional pointer to a slice whose length is a power of two, in one word. The logarithm of the
/// length is in the low bits, so a lookup needs no dependent load for it.
pub(super) struct AtomicSlice<T>(AtomicPtr<T>);

/// A directory is a slice of these.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct DirectoryBlock([AtomicSlice<Bucket>; LINKS_PER_BLOCK]);

/// The link for `hash`, whose bits above the directory's size are ignored.
#[inline(always)]
pub(super) fn get_link(directory: &[DirectoryBlock], hash: usize) -> &AtomicSlice<Bucket> {
    &directory[(hash / LINKS_PER_BLOCK) & (directory.len() - 1)].0[hash % LINKS_PER_BLOCK]
}

impl<T> AtomicSlice<T> {
    #[inline(always)]
    pub(super) fn load(&self) -> Option<NonNull<[T]>> {
        let tagged = self.0.load(SeqCst);
        let start = NonNull::new(tagged.map_addr(|address| address & !(SLICE_ALIGNMENT - 1)))?;
        Some(NonNull::slice_from_raw_parts(start, 1 << (tagged.addr() % SLICE_ALIGNMENT)))
    }

    pub(super) fn store(&self, slice: Option<NonNull<[T]>>) {
        const { assert!(align_of::<T>() >= SLICE_ALIGNMENT) };
        let tagged = slice.map_or(ptr::null_mut(), |slice| {
            assert!(slice.len().is_power_of_two());
            slice.cast::<T>().as_ptr().map_addr(|address| address | slice.len().ilog2() as usize)
        });
        self.0.store(tagged, SeqCst);
    }
}

impl<T> Default for AtomicSlice<T> {
    fn default() -> Self {
        AtomicSlice(AtomicPtr::default())
    }
}
