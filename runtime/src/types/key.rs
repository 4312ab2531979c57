//! Keys: borrowed in a lookup, owned in the store, and type-erased after a miss.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;

use super::{ErasedValue, downcast_value};

/// A type that can be the `K` of a [`Cache`](crate::Cache).
pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key for K {}

/// A key that borrows a call's arguments.
pub trait KeyRef {
    /// The owned key.
    type Key: Key;

    /// Writes exactly what the key's `Hash` would.
    fn hash_key<H: Hasher>(&self, hasher: &mut H);

    /// Whether `to_key` would equal `key`.
    fn equals_key(&self, key: &Self::Key) -> bool;

    /// Clones the arguments into an owned key.
    fn to_key(&self) -> Self::Key;
}

macro_rules! tuple_key_refs {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: KeyRef),*> KeyRef for ($($part,)*) {
            type Key = ($($part::Key,)*);

            #[inline]
            fn hash_key<State: Hasher>(&self, hasher: &mut State) {
                $(self.$index.hash_key(hasher);)*
            }

            #[inline]
            fn equals_key(&self, key: &Self::Key) -> bool {
                $(self.$index.equals_key(&key.$index))&&*
            }

            fn to_key(&self) -> Self::Key {
                ($(self.$index.to_key(),)*)
            }
        }
    )*};
}

tuple_key_refs! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10, L 11)
}

/// A single argument is the key itself, not a tuple of one.
impl<A: KeyRef> KeyRef for (A,) {
    type Key = A::Key;

    #[inline]
    fn hash_key<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash_key(hasher);
    }

    #[inline]
    fn equals_key(&self, key: &A::Key) -> bool {
        self.0.equals_key(key)
    }

    fn to_key(&self) -> A::Key {
        self.0.to_key()
    }
}

impl KeyRef for () {
    type Key = ();

    fn hash_key<H: Hasher>(&self, _: &mut H) {}

    fn equals_key(&self, _: &()) -> bool {
        true
    }

    fn to_key(&self) {}
}

/// Hashes one cache's keys. Keys come from requests, so every cache has seeds of its own: collisions
/// that are found against one cache say nothing about another.
#[derive(Clone)]
pub(crate) struct KeyHasher {
    seed: u64,
    shared_seed: SharedSeed,
}

impl Default for KeyHasher {
    fn default() -> Self {
        // SipHash under the operating system's random key makes the seeds independent of each other.
        let random = RandomState::new();
        KeyHasher {
            seed: random.hash_one(0),
            shared_seed: SharedSeed::from_u64(random.hash_one(1)),
        }
    }
}

impl KeyHasher {
    pub(crate) fn erase_key<K: Key>(&self, key: K) -> ErasedKey {
        ErasedKey::new(self.compute_hash(|hasher| key.hash(hasher)), key)
    }

    #[inline]
    pub(crate) fn hash_borrowed_key(&self, key: &impl KeyRef) -> u64 {
        self.compute_hash(|hasher| key.hash_key(hasher))
    }

    #[inline]
    fn compute_hash(&self, write_key: impl FnOnce(&mut FoldHasher<'_>)) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.seed, &self.shared_seed);
        write_key(&mut hasher);
        hasher.finish()
    }
}

/// The store's form of a hash. 32 bits keep entries small, and keys are always compared in full.
#[inline]
pub(crate) fn fold_hash(hash: u64) -> u32 {
    (hash ^ (hash >> 32)) as u32
}

/// The number of bytes that the `Hash` of `key` writes.
pub(crate) fn count_hashed_bytes(key: &impl Hash) -> usize {
    struct ByteCounter(usize);

    impl Hasher for ByteCounter {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = self.0.saturating_add(bytes.len());
        }

        fn finish(&self) -> u64 {
            self.0 as u64
        }
    }

    let mut counter = ByteCounter(0);
    key.hash(&mut counter);
    counter.0
}

/// An owned key with its type erased, and its hash under its cache's [`KeyHasher`].
#[derive(Clone)]
pub(crate) struct ErasedKey {
    hash: u64,
    key: ErasedValue,
    equals: fn(&ErasedKey, &ErasedKey) -> bool,
}

impl ErasedKey {
    pub(crate) fn new<K: Key>(hash: u64, key: K) -> Self {
        let equals = |left: &ErasedKey, right: &ErasedKey| {
            left.try_downcast::<K>() == right.try_downcast::<K>()
        };
        ErasedKey { hash, key: Arc::new(key), equals }
    }

    pub(crate) fn get_hash(&self) -> u64 {
        self.hash
    }

    /// Returns `None` for the key of a private load, which has a type of its own.
    pub(crate) fn try_downcast<K: Key>(&self) -> Option<&K> {
        self.key.downcast_ref()
    }

    pub(crate) fn downcast<K: Key>(&self) -> &K {
        downcast_value(&self.key)
    }
}

impl PartialEq for ErasedKey {
    fn eq(&self, other: &Self) -> bool {
        // A load finds its flight again by a clone of the same key, without running the user's `Eq`.
        Arc::ptr_eq(&self.key, &other.key) || self.hash == other.hash && (self.equals)(self, other)
    }
}

impl Eq for ErasedKey {}

impl Hash for ErasedKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}
