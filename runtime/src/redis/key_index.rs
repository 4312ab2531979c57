//! Finds a key by its digest, which is all that an invalidation message contains.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::protocol::keyspace::{Digest, Token};
use crate::support::interner::{Interned, Interner};
use crate::support::sync::Mutex;
use crate::types::ErasedKey;

/// The keys that have an entry, a running load or a dependent.
pub(super) type KeyIndex = Interner<Digest, IndexedKey>;

pub(super) type RegisteredKey = Interned<Digest, IndexedKey>;

pub(super) struct IndexedKey {
    pub(super) cache_name: &'static str,
    pub(super) key: ErasedKey,
    /// False if the key's encoding does not identify it. It is then indexed under a random digest.
    pub(super) has_stable_digest: bool,
    /// The token of the stored value that memory last copied. An outdated token costs one more read.
    local_value_token: Mutex<Option<Token>>,
    /// The id of this process's latest store of the key, or 0. A read must not overtake that store.
    last_store_id: AtomicU64,
}

impl IndexedKey {
    pub(super) fn new(cache_name: &'static str, key: ErasedKey, has_stable_digest: bool) -> Self {
        Self {
            cache_name,
            key,
            has_stable_digest,
            local_value_token: Mutex::default(),
            last_store_id: AtomicU64::new(0),
        }
    }

    pub(super) fn get_last_store_id(&self) -> u64 {
        self.last_store_id.load(SeqCst)
    }

    pub(super) fn set_last_store_id(&self, store_id: u64) {
        self.last_store_id.fetch_max(store_id, SeqCst);
    }

    pub(super) fn get_local_value_token(&self) -> Option<Token> {
        *self.local_value_token.lock()
    }

    pub(super) fn set_local_value_token(&self, token: Token) {
        *self.local_value_token.lock() = Some(token);
    }
}
