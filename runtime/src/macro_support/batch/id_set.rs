//! The set that removes the repeated ids of one call.
//!
//! It is a linear-probing table that never grows and is at most a quarter full. An insert is therefore
//! one hash and usually one probe, which takes a fraction of the instructions of a `HashSet`'s.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

pub(super) struct IdSet<'a, X: ?Sized> {
    /// Its length is a power of two.
    slots: Vec<Option<&'a X>>,
    hasher: RandomState,
}

impl<'a, X: Hash + Eq + ?Sized> IdSet<'a, X> {
    /// The set must be given at most `max_id_count` distinct ids.
    #[inline]
    pub(super) fn new(max_id_count: usize) -> Self {
        let slots = vec![None; (4 * max_id_count).next_power_of_two()];
        IdSet { slots, hasher: RandomState::default() }
    }

    /// Returns whether `id` is new.
    #[inline(always)]
    pub(super) fn insert_id(&mut self, id: &'a X) -> bool {
        let mut index = self.hasher.hash_one(id) as usize;
        loop {
            index &= self.slots.len() - 1;
            match self.slots[index] {
                Some(other) if other == id => return false,
                Some(_) => index += 1,
                None => {
                    self.slots[index] = Some(id);
                    return true;
                }
            }
        }
    }

    pub(super) fn into_ids(self) -> impl Iterator<Item = &'a X> {
        self.slots.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use std::hash::Hasher;

    use super::*;

    #[derive(PartialEq, Eq)]
    struct CollidingId(usize);

    impl Hash for CollidingId {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }

    /// Each set has its own seed, so some of the probe sequences wrap around.
    #[test]
    fn ids_with_equal_hashes_are_each_inserted_once() {
        for id_count in 0..100 {
            let ids = Vec::from_iter((0..id_count).map(CollidingId));
            let mut set = IdSet::new(id_count);
            assert!(ids.iter().all(|id| set.insert_id(id)));
            assert!(!ids.iter().any(|id| set.insert_id(id)));
            assert_eq!(set.into_ids().count(), id_count);
        }
    }
}
