//! An approximate set of the keys that one queue evicted recently.
//!
//! A ghost is four bytes in the bucket of its hash, where it overwrites a pseudorandom slot. A
//! false positive affects only the hit ratio.

/// With a single slot, two keys of one loop would overwrite each other in every iteration.
const SLOTS_PER_BUCKET: usize = 4;

/// A table is freed when it has this many times the buckets that it needs.
const OVERSIZE_FACTOR: usize = 16;

pub(super) struct Ghost {
    /// The number of ghosts recorded after this one.
    pub(super) age: u64,
    /// Whether the evicted entry was itself a ghost hit.
    pub(super) is_repeat_eviction: bool,
}

#[derive(Default)]
pub(super) struct GhostTable {
    /// Each slot packs a fingerprint, `is_repeat_eviction` and a 16-bit logical time. Zero is an
    /// empty slot, so the allocator can provide a large table without writing to it.
    buckets: Vec<[u32; SLOTS_PER_BUCKET]>,
    recorded_count: u64,
    /// Logical time is `recorded_count >> time_shift`, so it wraps long after a slot is overwritten.
    time_shift: u32,
}

impl GhostTable {
    /// Records an eviction, in a table of about `ghost_count` ghosts.
    pub(super) fn record(&mut self, hash: u32, is_repeat_eviction: bool, ghost_count: usize) {
        let bucket_count = get_bucket_count(ghost_count);
        // The number of entries in a full cache changes only with their weights.
        if self.buckets.len() <= bucket_count / 2 {
            self.buckets = vec![[0; SLOTS_PER_BUCKET]; bucket_count];
            self.time_shift = bucket_count.ilog2().saturating_sub(9);
        }
        self.recorded_count += 1;
        // Squaring decorrelates the slots of two ghosts recorded a fixed distance apart.
        let scrambled =
            (self.recorded_count.wrapping_pow(2)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60;
        let index = self.get_bucket_index(hash);
        self.buckets[index][scrambled as usize % SLOTS_PER_BUCKET] = get_fingerprint(hash) << 17
            | u32::from(is_repeat_eviction) << 16
            | u32::from(self.get_logical_time());
    }

    /// Frees the table, with its ghosts, if it is far larger than `ghost_count` requires.
    pub(super) fn release_if_oversized(&mut self, ghost_count: usize) {
        if self.buckets.len() / OVERSIZE_FACTOR > get_bucket_count(ghost_count) {
            self.buckets = Vec::new();
        }
    }

    /// Removes and returns the ghost of `hash`.
    pub(super) fn take(&mut self, hash: u32) -> Option<Ghost> {
        let (index, now) = (self.get_bucket_index(hash), self.get_logical_time());
        let mut slots = self.buckets.get_mut(index)?.iter_mut();
        let bits = std::mem::take(slots.find(|slot| **slot >> 17 == get_fingerprint(hash))?);
        let age = u64::from(now.wrapping_sub(bits as u16)) << self.time_shift;
        Some(Ghost { age, is_repeat_eviction: bits >> 16 & 1 == 1 })
    }

    fn get_logical_time(&self) -> u16 {
        (self.recorded_count >> self.time_shift) as u16
    }

    /// Uses the high bits of the hash; the fingerprint has the low ones.
    fn get_bucket_index(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.buckets.len() as u64) >> 32) as usize
    }
}

fn get_bucket_count(ghost_count: usize) -> usize {
    ghost_count / SLOTS_PER_BUCKET + 1
}

/// Never zero, so that an empty slot matches nothing.
fn get_fingerprint(hash: u32) -> u32 {
    (hash & 0x7fff).max(1)
}
