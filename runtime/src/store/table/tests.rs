use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::invalidation::Generation;
use crate::policy::EntryTiming;
use crate::store::{EntryExtension, EntryId};
use crate::time::Timestamp;
use crate::types::CachedResult;
use crate::types::{downcast_result, erase_result};

struct Item {
    hash: u32,
    key: u32,
    /// Counts the items alive, and is on the heap so that a sanitizer sees a late read.
    token: Arc<u32>,
}

fn create_writer() -> TableWriter {
    TableWriter::new(EntryVTable::of::<u32, Arc<u32>>())
}

fn mix_hash(key: u32) -> u32 {
    key.wrapping_mul(0x9e37_79b1).rotate_left(13).wrapping_mul(0x85eb_ca6b)
}

fn get_entry<'p>(
    table: &EntryTable,
    hash: u32,
    key: u32,
    guard: &'p Guard<'_>,
) -> Option<&'p Entry> {
    let key = ErasedKey::new(hash.into(), key);
    table.get(hash, |entry| entry.has_key(&key), guard)
}

fn read_token(table: &EntryTable, hash: u32, key: u32) -> Option<u32> {
    let token = |entry: &Entry<KeyValue<u32, Arc<u32>>>| **entry.get_result().get_value().unwrap();
    table.read(hash, |stored_key| *stored_key == key, |entry, _| entry.map(token))
}

fn create_entry(table: &EntryTable, Item { hash, key, token }: Item) -> Box<Entry> {
    let timing = EntryTiming::new(Timestamp::ZERO, Duration::MAX, Duration::ZERO, false);
    let metadata =
        EntryMetadata::new(hash, &timing, Generation::default(), EntryExtension::default());
    table.create_entry(
        metadata,
        &ErasedKey::new(hash.into(), key),
        Cow::Owned(erase_result(CachedResult::Value(token))),
    )
}

fn put_item(writer: &mut TableWriter, item: Item) {
    let (key, mut new) = (item.key, create_entry(writer.get_table(), item));
    let id = EntryId { slab_index: key, ..new.get_metadata().get_id() };
    new.get_metadata_mut().set_id(id);
    match writer.get(id.hash, |entry| entry.get_metadata().get_id() == id) {
        Some(_) => _ = writer.replace(id, Some(new)),
        None => writer.insert(new),
    }
}

fn remove_key(writer: &mut TableWriter, hash: u32, key: u32) {
    writer.replace(EntryId { hash, slab_index: key }, None);
}

#[test]
#[should_panic = "get_contents_type"]
fn insert_panics_on_entry_of_another_type() {
    let foreign_entry =
        create_entry(create_writer().get_table(), Item { hash: 1, key: 1, token: Arc::new(1) });
    TableWriter::new(EntryVTable::of::<u32, u8>()).insert(foreign_entry);
}

#[test]
#[should_panic = "TypeId::of"]
fn read_panics_on_another_type() {
    read_token(&EntryTable::new(EntryVTable::of::<u32, u8>()), 1, 1);
}

#[test]
fn table_matches_hash_map_for_any_hash_function() {
    let hashes: [fn(u32) -> u32; 4] = [mix_hash, |_| 0, |key| key, |key| (key % 3) << 24];
    for hash in hashes {
        let (mut writer, mut model) = (create_writer(), HashMap::new());
        let mut rng = StdRng::seed_from_u64(1);
        for step in 0..10_000 {
            let key = rng.random_range(0..600);
            assert_eq!(read_token(writer.get_table(), hash(key), key), model.get(&key).copied());
            // The table fills and empties in turns.
            if rng.random_bool(if step / 2_500 % 2 == 0 { 0.9 } else { 0.1 }) {
                model.insert(key, step);
                put_item(&mut writer, Item { hash: hash(key), key, token: Arc::new(step) });
            } else if model.remove(&key).is_some() {
                remove_key(&mut writer, hash(key), key);
            }
        }
    }
}

#[test]
fn retired_entry_is_dropped_with_last_guard() {
    let (mut writer, token) = (create_writer(), Arc::new(0));
    let table = writer.get_table().clone();
    put_item(&mut writer, Item { hash: 1, key: 1, token: token.clone() });
    let guard = table.pin();
    let item = get_entry(&table, 1, 1, &guard).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            remove_key(&mut writer, 1, 1);
            drop(writer.take_retired());
        });
    });
    assert_eq!(Arc::strong_count(&token), 2);
    assert_eq!(downcast_result(item.clone_result()).get_value(), Some(&token));
    drop(guard);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn dropping_table_drops_every_entry_once() {
    let (mut writer, token) = (create_writer(), Arc::new(0));
    for key in (0..12_000).chain(0..100) {
        put_item(&mut writer, Item { hash: mix_hash(key), key, token: token.clone() });
    }
    assert_eq!(Arc::strong_count(&token), 12_101);
    drop(writer);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn readers_find_key_during_replacement_and_resize() {
    let item = |key| Item { hash: mix_hash(key), key, token: Arc::new(key) };
    for _ in 0..20 {
        let (mut writer, done) = (create_writer(), AtomicBool::new(false));
        let table = writer.get_table().clone();
        (0..8).for_each(|key| put_item(&mut writer, item(key)));
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for key in (0..8).cycle().take_while(|_| !done.load(Relaxed)) {
                        assert_eq!(read_token(&table, mix_hash(key), key), Some(key));
                    }
                });
            }
            let writing = scope.spawn(|| {
                for key in 8..1_000 {
                    put_item(&mut writer, item(key));
                    put_item(&mut writer, item(key % 8));
                    if key % 3 == 0 {
                        remove_key(&mut writer, mix_hash(key - 1), key - 1);
                        drop(writer.take_retired());
                    }
                }
            });
            let written = writing.join();
            done.store(true, Relaxed);
            assert!(written.is_ok());
        });
    }
}

#[test]
fn readers_find_keys_while_shards_split_and_shrink() {
    // The second function fixes the low bits, so that a split leaves one half empty.
    for hash in [mix_hash, |key| mix_hash(key) << 5] {
        let create_item = |key| Item { hash: hash(key), key, token: Arc::new(key) };
        let mut writer = create_writer();
        let table = writer.get_table().clone();
        for key in 0..64 {
            put_item(&mut writer, create_item(key));
        }
        std::thread::scope(|scope| {
            let writer_thread = scope.spawn(|| {
                for key in 64..50_000 {
                    put_item(&mut writer, create_item(key));
                }
                for key in 64..50_000 {
                    remove_key(&mut writer, hash(key), key);
                    if key % 500 == 0 {
                        drop(writer.take_retired());
                    }
                }
            });
            for key in (0..64).cycle().take_while(|_| !writer_thread.is_finished()) {
                assert_eq!(read_token(&table, hash(key), key), Some(key));
            }
        });
        for key in 0..64 {
            remove_key(&mut writer, hash(key), key);
        }
        assert!(table.directory.load().is_none());
        put_item(&mut writer, create_item(1));
        assert_eq!(read_token(&table, hash(1), 1), Some(1));
    }
}

#[test]
fn nested_guards_protect_only_their_own_tables() {
    let (mut writers, token) = ([create_writer(), create_writer()], Arc::new(0));
    let tables = writers.each_ref().map(|writer| writer.get_table().clone());
    let [outer_guard, inner_guard] = tables.each_ref().map(|table| table.pin());
    for writer in &mut writers {
        put_item(writer, Item { hash: 1, key: 1, token: token.clone() });
        remove_key(writer, 1, 1);
        drop(writer.take_retired());
    }
    assert_eq!(Arc::strong_count(&token), 3);
    drop(outer_guard);
    assert_eq!(Arc::strong_count(&token), 2);
    drop(inner_guard);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn retired_entry_is_dropped_when_concurrent_reader_becomes_idle() {
    const ROUND_COUNT: u32 = 2_000;
    let (mut writer, barrier) = (create_writer(), std::sync::Barrier::new(2));
    let table = writer.get_table().clone();
    let mut leaked_count = 0;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..ROUND_COUNT {
                barrier.wait();
                // The last read races with the reclamation, and no later one can clean up for it.
                while read_token(&table, 1, 1).is_some() {}
                barrier.wait();
            }
        });
        for round in 0..ROUND_COUNT {
            let token = Arc::new(round);
            put_item(&mut writer, Item { hash: 1, key: 1, token: token.clone() });
            barrier.wait();
            remove_key(&mut writer, 1, 1);
            drop(writer.take_retired());
            barrier.wait();
            leaked_count += Arc::strong_count(&token) - 1;
        }
    });
    assert_eq!(leaked_count, 0);
}
