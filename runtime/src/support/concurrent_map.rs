//! A sharded map whose values are changed under their shard's lock.
//!
//! It is a `DashMap` that releases its tables after a burst. Shuttle cannot see dashmap's locks, so
//! under `cfg(shuttle)` the shards are shuttle's mutexes.

use std::borrow::Borrow;
use std::hash::Hash;

pub(crate) use backend::ConcurrentMap;

/// A cache can be a field of each instance of a type, so its maps have few shards.
const SHARD_COUNT: usize = 8;

/// A value that the map stores only while it is in use.
pub(crate) trait MapValue: Default {
    fn is_in_use(&self) -> bool;
}

#[cfg(not(shuttle))]
mod backend {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use dashmap::{DashMap, Entry};
    use foldhash::fast::RandomState;

    use super::*;

    /// A map that has held more entries than this shrinks once seven eighths of them are removed.
    const SHRINK_THRESHOLD: usize = 1_024;

    pub(crate) struct ConcurrentMap<K, V> {
        map: DashMap<K, V, RandomState>,
        len: AtomicUsize,
        /// The greatest `len` since the map last shrank.
        peak_len: AtomicUsize,
        /// The removals since then, counted only above `SHRINK_THRESHOLD`.
        removal_count: AtomicUsize,
    }

    impl<K: Hash + Eq, V> Default for ConcurrentMap<K, V> {
        fn default() -> Self {
            let map = DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARD_COUNT);
            ConcurrentMap {
                map,
                len: AtomicUsize::new(0),
                peak_len: AtomicUsize::new(0),
                removal_count: AtomicUsize::new(0),
            }
        }
    }

    impl<K: Hash + Eq + Clone, V: MapValue> ConcurrentMap<K, V> {
        /// Runs `update` under the key's lock, on a default value if the key is absent. A value that
        /// is then not in use is removed, and dropped after the lock is released.
        pub(crate) fn update<R>(&self, key: &K, update: impl FnOnce(&mut V) -> R) -> R {
            match self.map.entry(key.clone()) {
                Entry::Occupied(mut entry) => {
                    let result = update(entry.get_mut());
                    if !entry.get().is_in_use() {
                        let _removed = entry.remove_entry();
                        self.record_removal();
                    }
                    result
                }
                Entry::Vacant(entry) => {
                    let mut value = V::default();
                    let result = update(&mut value);
                    if value.is_in_use() {
                        let len = self.len.fetch_add(1, Relaxed) + 1;
                        if len > self.peak_len.load(Relaxed) {
                            self.peak_len.store(len, Relaxed);
                        }
                        entry.insert(value);
                    } else {
                        drop(entry);
                    }
                    result
                }
            }
        }

        pub(crate) fn read<Q, R>(&self, key: &Q, read: impl FnOnce(&V) -> R) -> Option<R>
        where
            K: Borrow<Q>,
            Q: Hash + Eq + ?Sized,
        {
            self.map.get(key).map(|value| read(&value))
        }

        /// Visits every entry under its shard's lock.
        pub(crate) fn for_each(&self, mut visit: impl FnMut(&K, &V)) {
            for entry in &self.map {
                visit(entry.key(), entry.value());
            }
        }

        fn record_removal(&self) {
            let len = self.len.fetch_sub(1, Relaxed) - 1;
            let peak_len = self.peak_len.load(Relaxed);
            // A table also doubles, without more entries, once removals have filled it with tombstones.
            if peak_len > SHRINK_THRESHOLD
                && (len < peak_len / 8 || self.removal_count.fetch_add(1, Relaxed) >= peak_len / 4)
            {
                self.removal_count.store(0, Relaxed);
                self.peak_len.store(len, Relaxed);
                self.map.shrink_to_fit();
            }
        }
    }
}

#[cfg(shuttle)]
mod backend {
    use std::collections::HashMap;
    use std::hash::BuildHasher;

    use foldhash::fast::FixedState;

    use super::*;
    use crate::support::sync::Mutex;

    pub(crate) struct ConcurrentMap<K, V>([Mutex<HashMap<K, V>>; SHARD_COUNT]);

    impl<K, V> Default for ConcurrentMap<K, V> {
        fn default() -> Self {
            ConcurrentMap(Default::default())
        }
    }

    impl<K: Hash + Eq + Clone, V: MapValue> ConcurrentMap<K, V> {
        pub(crate) fn update<R>(&self, key: &K, update: impl FnOnce(&mut V) -> R) -> R {
            let _removed;
            let mut shard = self.get_shard(key).lock();
            let value = shard.entry(key.clone()).or_default();
            let result = update(value);
            if !value.is_in_use() {
                _removed = shard.remove_entry(key);
            }
            result
        }

        pub(crate) fn read<Q, R>(&self, key: &Q, read: impl FnOnce(&V) -> R) -> Option<R>
        where
            K: Borrow<Q>,
            Q: Hash + Eq + ?Sized,
        {
            self.get_shard(key).lock().get(key).map(read)
        }

        pub(crate) fn for_each(&self, mut visit: impl FnMut(&K, &V)) {
            for shard in &self.0 {
                for (key, value) in shard.lock().iter() {
                    visit(key, value);
                }
            }
        }

        fn get_shard(&self, key: &(impl Hash + ?Sized)) -> &Mutex<HashMap<K, V>> {
            &self.0[FixedState::default().hash_one(key) as usize % SHARD_COUNT]
        }
    }
}
