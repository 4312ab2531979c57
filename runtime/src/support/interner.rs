//! A weak-valued interner: it lists a record only while something else owns it, which bounds its size.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use super::concurrent_map::{ConcurrentMap, MapValue};

type Records<K, V> = ConcurrentMap<K, Weak<Interned<K, V>>>;

pub(crate) struct Interner<K: Hash + Eq + Clone, V>(Arc<Records<K, V>>);

/// A record, which removes itself from its interner when it is dropped. The default record belongs
/// to no interner.
#[derive(Default)]
pub(crate) struct Interned<K: Hash + Eq + Clone, V> {
    key: K,
    value: V,
    records: Weak<Records<K, V>>,
}

impl<T> MapValue for Weak<T> {
    fn is_in_use(&self) -> bool {
        self.strong_count() > 0
    }
}

impl<K: Hash + Eq + Clone, V> Default for Interner<K, V> {
    fn default() -> Self {
        Interner(Arc::default())
    }
}

impl<K: Hash + Eq + Clone, V> Interner<K, V> {
    /// Returns the record for `key`. `create_value` runs under the key's lock if the record is new.
    pub(crate) fn intern(&self, key: K, create_value: impl FnOnce() -> V) -> Arc<Interned<K, V>> {
        self.0.update(&key, |slot| {
            slot.upgrade().unwrap_or_else(|| {
                let records = Arc::downgrade(&self.0);
                let record =
                    Arc::new(Interned { key: key.clone(), value: create_value(), records });
                *slot = Arc::downgrade(&record);
                record
            })
        })
    }

    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<Interned<K, V>>>
    where
        K: Borrow<Q>,
    {
        self.0.read(key, Weak::upgrade)?
    }

    #[cfg(any(test, feature = "redis"))]
    pub(crate) fn list_keys(&self) -> Vec<K> {
        let mut keys = Vec::new();
        self.0.for_each(|key, _| keys.push(key.clone()));
        keys
    }
}

impl<K: Hash + Eq + Clone, V> Interned<K, V> {
    pub(crate) fn get_key(&self) -> &K {
        &self.key
    }

    #[inline]
    pub(crate) fn get_value(&self) -> &V {
        &self.value
    }
}

impl<K: Hash + Eq + Clone, V> Drop for Interned<K, V> {
    fn drop(&mut self) {
        // The update removes the slot, unless a newer record has taken it.
        if let Some(records) = self.records.upgrade() {
            records.update(&self.key, |_| ());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_is_listed_until_last_owner_drops_it() {
        let interner = Interner::default();
        let [first, second] = ["first", "second"].map(|value| interner.intern(7, || value));
        drop(interner.intern(8, || "dropped"));
        drop(first);
        assert_eq!(interner.list_keys(), [7]);
        assert_eq!(*interner.get(&7).unwrap().get_value(), "first");
        drop(second);
        assert_eq!(interner.list_keys(), [0; 0]);
    }
}
