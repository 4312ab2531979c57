use std::cell::Cell;
use std::time::Duration;

use super::*;
use crate::invalidation::Generation;
use crate::policy::EntryTiming;
use crate::time::Timestamp;
use crate::types::CachedResult;
use crate::types::erase_result;

fn create_store(capacity: usize) -> Store {
    Store::new(EntryVTable::of::<u32, u32>(), capacity)
}

fn insert_key(store: &Store, hash: u32, key: u32, weight: u64) {
    let timing = EntryTiming::new(Timestamp::ZERO, Duration::MAX, Duration::ZERO, false);
    let metadata =
        EntryMetadata::new(hash, &timing, Generation::default(), EntryExtension::default());
    let erased_key = ErasedKey::new(hash.into(), key);
    let entry = store.create_entry(
        metadata,
        &erased_key,
        Cow::Owned(erase_result(CachedResult::Value(key))),
    );
    let mut writer = store.lock();
    let old_id = writer.find(&erased_key);
    writer.insert_entry(old_id, entry, weight);
}

fn insert_keys(store: &Store, keys: std::ops::Range<u32>) {
    for key in keys {
        insert_key(store, key.wrapping_mul(0x9e37_79b1), key, 1);
    }
}

#[test]
fn lower_capacity_is_reached_in_bounded_batches() {
    let store = create_store(2_000);
    insert_keys(&store, 0..2_000);
    store.lock().set_capacity(100);
    insert_keys(&store, 2_000..2_001);

    let mut writer = store.lock();
    assert_eq!(writer.get_entry_count(), 2_000);
    assert!(writer.evict_batch());
    assert_eq!(writer.get_entry_count(), 2_000 - 256);
    while writer.evict_batch() {}
    assert_eq!((writer.get_entry_count(), writer.get_eviction_count()), (100, 1_901));
    assert_eq!(writer.iter_slots(0..writer.get_slot_count()).count(), 100);

    writer.set_capacity(0);
    while writer.evict_batch() {}
    assert_eq!(writer.get_entry_count(), 0);
}

#[test]
fn higher_capacity_admits_more_entries() {
    let store = create_store(10);
    insert_keys(&store, 0..100);
    store.lock().set_capacity(20_000);
    insert_keys(&store, 100..30_000);
    assert_eq!(store.lock().get_entry_count(), 20_000);
}

#[test]
fn entry_heavier_than_capacity_evicts_only_itself() {
    let store = create_store(10);
    insert_keys(&store, 0..5);
    insert_key(&store, 7, 7, 11);
    let writer = store.lock();
    assert_eq!((writer.get_weight(), writer.find(&ErasedKey::new(7, 7_u32))), (5, None));
}

#[test]
fn lookup_compares_bounded_key_count_when_all_hashes_collide() {
    let store = create_store(10_000);
    for key in 0..2_000 {
        insert_key(&store, 7, key, 1);
    }
    let comparison_count = Cell::new(0);
    let is_key = |_: &u32| {
        comparison_count.set(comparison_count.get() + 1);
        false
    };
    store.read::<u32, u32, _>(7, is_key, |_, _| ());
    assert_eq!((comparison_count.get(), store.lock().get_entry_count()), (1_024, 1_024));
    assert!(store.get(&ErasedKey::new(7, 1_999_u32), &store.pin()).is_some());
}
