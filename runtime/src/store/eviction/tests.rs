use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// A minimal cache built on the policy.
struct Model {
    eviction: EvictionPolicy,
    ids: HashMap<u64, EntryId>,
    entries: HashMap<u32, Entry>,
}

struct Entry {
    key: u64,
    weight: u64,
    access_bits: AccessBits,
}

impl Model {
    fn new(capacity: u64) -> Self {
        Self {
            eviction: EvictionPolicy::new(capacity),
            ids: HashMap::new(),
            entries: HashMap::new(),
        }
    }

    /// Returns the number of access-bit lookups that eviction made.
    fn store_key(&mut self, key: u64, weight: u64, is_negative: bool) -> u32 {
        if let Some(&id) = self.ids.get(&key) {
            self.eviction.update_entry(id, weight, is_negative);
            self.entries.get_mut(&id.slab_index).unwrap().weight = weight;
        } else {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key) as u32;
            let id = self.eviction.admit_entry(hash, weight, is_negative);
            let access_bits = AccessBits::default();
            self.ids.insert(key, id);
            self.entries.insert(id.slab_index, Entry { key, weight, access_bits });
        }
        let lookup_count = std::cell::Cell::new(0);
        let capacity = self.eviction.get_capacity();
        while let Some((victim, _)) = self.eviction.evict_entry(capacity, &|id| {
            lookup_count.set(lookup_count.get() + 1);
            &self.entries[&id.slab_index].access_bits
        }) {
            let entry = self.entries.remove(&victim.slab_index).unwrap();
            assert_eq!(self.ids.remove(&entry.key), Some(victim));
        }
        lookup_count.get()
    }

    fn read_key(&mut self, key: u64) -> bool {
        let id = self.ids.get(&key).copied();
        match id {
            Some(id) => self.entries[&id.slab_index].access_bits.record_access(),
            None => _ = self.store_key(key, 1, false),
        }
        id.is_some()
    }

    fn count_hits(&mut self, keys: impl IntoIterator<Item = u64>) -> usize {
        keys.into_iter().filter(|&key| self.read_key(key)).count()
    }

    fn count_cached(&self, keys: Range<u64>) -> usize {
        keys.filter(|key| self.ids.contains_key(key)).count()
    }
}

fn repeat_keys(keys: Range<u64>, iteration_count: usize) -> impl Iterator<Item = u64> {
    std::iter::repeat_n(keys, iteration_count).flatten()
}

#[test]
fn random_operations_preserve_counts_and_never_evict_newest_entry() {
    let mut rng = StdRng::seed_from_u64(1);
    for (capacity, max_weight) in [(1, 1), (2, 2), (50, 1), (1 << 20, 1 << 17), (!0, !0)] {
        let mut model = Model::new(capacity);
        for _ in 0..3_000 {
            let key = rng.random_range(0..100);
            match rng.random_range(0..4) {
                0 => _ = model.read_key(key),
                1 => {
                    if let Some(id) = model.ids.remove(&key) {
                        model.entries.remove(&id.slab_index);
                        model.eviction.remove_entry(id);
                    }
                }
                _ => {
                    model.store_key(key, rng.random_range(1..=max_weight), rng.random_bool(0.2));
                    assert!(model.ids.contains_key(&key));
                }
            }
            let eviction = &model.eviction;
            let weight: u64 = model.entries.values().map(|entry| entry.weight).sum();
            assert!(weight <= capacity);
            assert_eq!(eviction.get_weight(), weight);
            assert_eq!(eviction.len(), model.entries.len());
            for slab_index in 0..=eviction.get_slot_count() {
                let entry = model.entries.get(&slab_index);
                assert_eq!(
                    eviction.get_id_at(slab_index),
                    entry.map(|entry| model.ids[&entry.key])
                );
            }
        }
    }
}

#[test]
fn scan_does_not_evict_hot_entries() {
    let mut model = Model::new(1_000);
    model.count_hits(repeat_keys(0..800, 3));
    model.count_hits(10_000..30_000);
    assert_eq!(model.count_cached(0..800), 800);
}

#[test]
fn loop_longer_than_capacity_hits_most_cached_entries() {
    for length in [1_050, 1_150, 1_300, 2_000, 3_000, 5_000] {
        let mut model = Model::new(1_000);
        model.count_hits(repeat_keys(0..length, 20));
        let hits = model.count_hits(0..length);
        assert!(hits > 900, "{hits} hits in a loop of {length}");
    }
}

#[test]
fn new_working_set_replaces_old_working_set() {
    let mut model = Model::new(1_000);
    model.count_hits(repeat_keys(0..1_000, 5));
    model.count_hits(repeat_keys(5_000..5_800, 10));
    assert!(model.count_cached(5_000..5_800) > 760);
}

#[test]
fn successive_loops_within_capacity_miss_only_in_first_iteration() {
    for length in [600, 750, 900] {
        let mut model = Model::new(1_000);
        let mut hits = |loop_index: u64| {
            model.count_hits(repeat_keys(loop_index * length..(loop_index + 1) * length, 8)) as u64
        };
        let misses: Vec<_> = (0..10).map(|loop_index| 8 * length - hits(loop_index)).collect();
        assert!(misses[4..].iter().all(|&misses| misses < length + 20), "{misses:?}");
    }
}

#[test]
fn probation_grows_for_recent_keys_and_shrinks_for_loop() {
    for length in [1_050, 1_100, 1_150, 1_300, 2_000] {
        let mut model = Model::new(1_000);
        let mut rng = StdRng::seed_from_u64(1);
        // Each new key is followed by one of the last 700, which LRU would always hold.
        let mut create_key_pair = |key: u64| [key, key - rng.random_range(0..700)];
        model.count_hits((3_000..30_000).flat_map(&mut create_key_pair));
        let hits = model.count_hits((30_000..31_000).flat_map(&mut create_key_pair));
        assert!(hits > 950, "{hits} hits on recent keys");

        model.count_hits(repeat_keys(0..length, 15));
        let hits = model.count_hits(0..length);
        assert!(hits > 900, "{hits} hits in a loop of {length}");
    }
}

#[test]
fn negative_entries_are_limited_to_one_sixteenth_of_full_cache() {
    let mut model = Model::new(1_600);
    model.count_hits(repeat_keys(0..1_600, 2));
    for key in 10_000..20_000 {
        model.store_key(key, 1, true);
        model.read_key(key);
    }
    assert_eq!(model.count_cached(0..1_600), 1_500);
}

#[test]
fn negative_entries_use_free_capacity_until_values_need_it() {
    let mut model = Model::new(1_600);
    for key in 10_000..11_600 {
        model.store_key(key, 1, true);
    }
    assert_eq!(model.count_cached(10_000..11_600), 1_600);
    model.count_hits(0..1_500);
    assert_eq!(model.count_cached(0..1_500), 1_500);
}

#[test]
fn eviction_inspects_bounded_entry_count_when_all_are_hot() {
    let mut model = Model::new(10_000);
    model.count_hits(repeat_keys(0..10_000, 4));
    assert!(model.store_key(10_000, 1, false) <= MAX_SECOND_CHANCES + 1);
}

#[test]
fn decrement_preserves_accessed_flag() {
    let access_bits = AccessBits::default();
    access_bits.record_access();
    assert!(access_bits.try_decrement() && !access_bits.try_decrement());
    assert!(access_bits.clone().take_accessed_flag());
    assert!(access_bits.take_accessed_flag() && !access_bits.take_accessed_flag());
}
