//! The representations of a key that let each library look it up without allocating.

use core::fmt::NumBuffer;
use std::hash::Hash;

use arrayvec::ArrayString;

pub(crate) trait Key: Copy + Hash + Send + Sync + 'static {
    /// The type that a cache stores. Its hash equals that of `Self`.
    type Owned: Clone + Eq + Hash + Send + Sync + 'static;

    fn to_owned_key(self) -> Self::Owned;
    fn equals_key(self, owned: &Self::Owned) -> bool;
    /// Formats the key for amalgam, whose keys are strings.
    fn format_key(self) -> impl AsRef<str> + Send + Unpin;
}

impl Key for u64 {
    type Owned = u64;

    fn to_owned_key(self) -> u64 {
        self
    }

    fn equals_key(self, owned: &u64) -> bool {
        self == *owned
    }

    fn format_key(self) -> impl AsRef<str> + Send + Unpin {
        ArrayString::<20>::from(self.format_into(&mut NumBuffer::new())).unwrap()
    }
}

impl Key for &'static str {
    type Owned = String;

    fn to_owned_key(self) -> String {
        self.to_owned()
    }

    fn equals_key(self, owned: &String) -> bool {
        self == owned
    }

    fn format_key(self) -> impl AsRef<str> + Send + Unpin {
        self
    }
}

impl Key for (&'static str, u32) {
    type Owned = (String, u32);

    fn to_owned_key(self) -> Self::Owned {
        (self.0.to_owned(), self.1)
    }

    fn equals_key(self, owned: &Self::Owned) -> bool {
        self == (&owned.0, owned.1)
    }

    fn format_key(self) -> impl AsRef<str> + Send + Unpin {
        let mut text = ArrayString::<40>::from(self.0).unwrap();
        text.push(':');
        text.push_str(self.1.format_into(&mut NumBuffer::new()));
        text
    }
}

/// The borrowed form by which a `StoredKey` is looked up.
#[derive(Hash)]
pub(super) struct BorrowedKey<K>(pub(super) K);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct StoredKey<O>(pub(super) O);

// moka and quick_cache share this trait.
impl<K: Key> quick_cache::Equivalent<StoredKey<K::Owned>> for BorrowedKey<K> {
    fn equivalent(&self, stored: &StoredKey<K::Owned>) -> bool {
        self.0.equals_key(&stored.0)
    }
}
