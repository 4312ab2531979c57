//! An ordered map that stores its first entry inline, so that a map of one entry allocates nothing.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// `first` is the least entry, and is `None` only if the map is empty.
pub(crate) struct InlineMap<K, V> {
    first: Option<(K, V)>,
    #[expect(clippy::box_collection, reason = "an absent box is smaller, and free to drop")]
    rest: Option<Box<BTreeMap<K, V>>>,
}

impl<K, V> Default for InlineMap<K, V> {
    fn default() -> Self {
        InlineMap { first: None, rest: None }
    }
}

impl<K: Ord + Copy, V> InlineMap<K, V> {
    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    pub(crate) fn get_first_key(&self) -> Option<K> {
        self.first.as_ref().map(|(key, _)| *key)
    }

    /// Adds a key that the map does not contain.
    #[inline]
    pub(crate) fn insert(&mut self, key: K, value: V) {
        let displaced = match &self.first {
            Some((first_key, _)) if *first_key < key => Some((key, value)),
            _ => self.first.replace((key, value)),
        };
        if let Some((key, value)) = displaced {
            self.rest.get_or_insert_default().insert(key, value);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        if self.get_first_key() != Some(key) {
            return self.rest.as_mut()?.remove(&key);
        }
        let next = self.rest.as_mut().and_then(|rest| rest.pop_first());
        std::mem::replace(&mut self.first, next).map(|(_, value)| value)
    }

    pub(crate) fn get(&self, key: K) -> Option<&V> {
        match &self.first {
            Some((first_key, value)) if *first_key == key => Some(value),
            _ => self.rest.as_ref()?.get(&key),
        }
    }

    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        match &mut self.first {
            Some((first_key, value)) if *first_key == key => Some(value),
            _ => self.rest.as_mut()?.get_mut(&key),
        }
    }

    /// The values of `keys`, in key order.
    pub(crate) fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = &V> {
        let first = self.first.as_ref().filter(|(key, _)| keys.contains(key));
        let rest = self.rest.as_ref().map(|rest| rest.range(keys)).unwrap_or_default();
        first.map(|(_, value)| value).into_iter().chain(rest.map(|(_, value)| value))
    }

    pub(crate) fn range_mut(
        &mut self,
        keys: impl RangeBounds<K>,
    ) -> impl DoubleEndedIterator<Item = &mut V> {
        let first = self.first.as_mut().filter(|(key, _)| keys.contains(key));
        let rest = self.rest.as_mut().map(|rest| rest.range_mut(keys)).unwrap_or_default();
        first.map(|(_, value)| value).into_iter().chain(rest.map(|(_, value)| value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_operations_match_btree_map() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut actual, mut expected) = (InlineMap::default(), BTreeMap::new());
        for value in 0..2_000 {
            let key = rng.u8(0..6);
            assert_eq!(actual.get(key), expected.get(&key));
            assert!(actual.range(key..).eq(expected.range(key..).map(|(_, value)| value)));
            match expected.remove(&key) {
                Some(removed) => assert_eq!(actual.remove(key), Some(removed)),
                None => {
                    expected.insert(key, value);
                    actual.insert(key, value);
                }
            }
            assert_eq!(actual.len(), expected.len());
            assert_eq!(actual.get_first_key(), expected.keys().next().copied());
        }
    }
}
