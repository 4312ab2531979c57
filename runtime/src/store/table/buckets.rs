//! An open-addressing hash table of pointers, which it never dereferences. A lookup usually reads
//! one cache line.
//!
//! As in F14, each bucket counts the pointers that overflowed it, so a removal leaves no tombstone,
//! and the probe stride depends on the hash tag, so colliding keys do not delay other keys.
//! A pointer stays in its slot until it is removed, so a reader needs no lock to find a pointer that
//! is present throughout its lookup. There is one writer at a time.
#![deny(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

/// The number of low hash bits that are reserved for selecting a shard.
pub(super) const SHARD_BITS: u32 = 10;

const SLOTS_PER_BUCKET: usize = 7;

/// The most slots in use for each bucket, on average.
const MAX_LOAD_PER_BUCKET: usize = 5;

/// A one in the byte of each slot.
const LOW_BITS_MASK: u64 = 0x0001_0101_0101_0101;

/// One unit of the overflow count. A count that reaches 255 is never decremented.
const OVERFLOW_INCREMENT: u64 = 1 << 56;

pub(super) type Slot = AtomicPtr<()>;

#[repr(align(64))]
pub(super) struct Bucket {
    /// One hash tag for each slot, zero while it is empty. The top byte is the overflow count.
    control_bytes: AtomicU64,
    slots: [Slot; SLOTS_PER_BUCKET],
}

/// The buckets of one shard. Their number is a power of two.
#[derive(Clone, Copy)]
pub(super) struct Buckets<'a>(&'a [Bucket]);

#[derive(Clone, Copy)]
pub(super) struct SlotPosition {
    /// The number of buckets probed before this one.
    probe_distance: usize,
    slot: usize,
}

impl<'a> Buckets<'a> {
    #[inline(always)]
    pub(super) fn new(array: &'a [Bucket]) -> Self {
        Buckets(array)
    }

    /// Empty buckets for at least `capacity` pointers.
    pub(super) fn allocate_array(capacity: usize) -> Box<[Bucket]> {
        let empty = |_| Bucket { control_bytes: AtomicU64::new(0), slots: Default::default() };
        (0..capacity.div_ceil(MAX_LOAD_PER_BUCKET).next_power_of_two()).map(empty).collect()
    }

    pub(super) fn get_capacity(self) -> usize {
        self.0.len() * MAX_LOAD_PER_BUCKET
    }

    pub(super) fn iter_slots(self) -> impl Iterator<Item = &'a Slot> {
        self.0.iter().flat_map(|bucket| &bucket.slots)
    }

    /// Calls `try_match` on each slot that may contain `hash`, until it returns `Some`. A slot may be
    /// empty or contain another hash.
    #[inline(always)]
    pub(super) fn find<R>(
        self,
        hash: u32,
        mut try_match: impl FnMut(SlotPosition, &'a Slot) -> Option<R>,
    ) -> Option<R> {
        let mut probe_distance = 0;
        let mut bucket = self.get_bucket(hash, 0);
        loop {
            let control_bytes = bucket.control_bytes.load(Acquire);
            let mut matches = find_zero_bytes(control_bytes ^ (get_hash_tag(hash) * LOW_BITS_MASK));
            while matches != 0 {
                let slot = get_first_byte_index(matches);
                if let Some(found) =
                    try_match(SlotPosition { probe_distance, slot }, &bucket.slots[slot])
                {
                    return Some(found);
                }
                matches &= matches - 1;
            }
            probe_distance += 1;
            if control_bytes < OVERFLOW_INCREMENT || probe_distance == self.0.len() {
                return None;
            }
            std::hint::cold_path();
            bucket = self.get_bucket(hash, probe_distance);
        }
    }

    /// Whether at least 255 pointers may have overflowed the first bucket of `hash`.
    #[inline]
    pub(super) fn is_overflow_saturated(self, hash: u32) -> bool {
        self.get_bucket(hash, 0).control_bytes.load(Relaxed) >= 0xff * OVERFLOW_INCREMENT
    }

    /// The table must be within its capacity.
    pub(super) fn insert(self, hash: u32, entry: *mut ()) {
        for probe_distance in 0.. {
            let bucket = self.get_bucket(hash, probe_distance);
            let control_bytes = bucket.control_bytes.load(Relaxed);
            if find_zero_bytes(control_bytes) != 0 {
                let slot = get_first_byte_index(find_zero_bytes(control_bytes));
                bucket.slots[slot].store(entry, Release);
                return bucket
                    .control_bytes
                    .store(control_bytes | get_hash_tag(hash) << (8 * slot), Release);
            }
            bucket.control_bytes.store(
                control_bytes.checked_add(OVERFLOW_INCREMENT).unwrap_or(control_bytes),
                Release,
            );
        }
    }

    /// Frees a slot whose pointer has been set to null. Returns false if an overflow count was
    /// saturated, and so stays too high until the buckets are rebuilt.
    pub(super) fn clear_slot(
        self,
        hash: u32,
        SlotPosition { probe_distance, slot }: SlotPosition,
    ) -> bool {
        let control_bytes = &self.get_bucket(hash, probe_distance).control_bytes;
        control_bytes.store(control_bytes.load(Relaxed) & !(0xff << (8 * slot)), Release);
        let mut is_counted = true;
        for overflowed in (0..probe_distance)
            .map(|probe_distance| &self.get_bucket(hash, probe_distance).control_bytes)
        {
            let control_bytes = overflowed.load(Relaxed);
            if control_bytes < 0xff * OVERFLOW_INCREMENT {
                overflowed.store(control_bytes - OVERFLOW_INCREMENT, Release);
            } else {
                is_counted = false;
            }
        }
        is_counted
    }

    #[inline]
    fn get_bucket(self, hash: u32, probe_distance: usize) -> &'a Bucket {
        // An odd stride visits every bucket.
        let offset = probe_distance.wrapping_mul(2 * get_hash_tag(hash) as usize + 1);
        &self.0[offset.wrapping_add((hash >> SHARD_BITS) as usize) & (self.0.len() - 1)]
    }
}

#[inline]
fn get_hash_tag(hash: u32) -> u64 {
    u64::from(hash >> 24).max(1)
}

/// Sets a bit in each slot's byte that is zero, and perhaps in some above the first of those.
#[inline]
fn find_zero_bytes(control_bytes: u64) -> u64 {
    control_bytes.wrapping_sub(LOW_BITS_MASK) & !control_bytes & (LOW_BITS_MASK << 7)
}

#[inline]
fn get_first_byte_index(bits: u64) -> usize {
    bits.trailing_zeros() as usize / 8
}
