//! `bypass_if`: a load that only its own caller can reach.
//!
//! The load runs under a key that equals no other. It therefore finds no entry and has no followers,
//! but passes through the origin's queue and the timeout as any load does.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Engine, Miss};
use crate::context::CallContext;
use crate::types::{ErasedKey, KeyRef};

#[derive(Clone, PartialEq, Eq, Hash)]
struct PrivateKey(u64);

impl Engine {
    pub(crate) fn create_private_miss(self: &Arc<Self>, key: &impl KeyRef) -> Miss {
        let hash = self.hasher.hash_borrowed_key(key);
        CallContext::with_current(|context| {
            // An invalidation of the key still reaches the entries that are built from this result.
            if let Some(dependent) = self.get_dependent(context) {
                dependent.add_key(&self.invalidation_log, hash);
            }
            self.create_bypassing_miss(self.create_private_key(), context)
        })
    }

    fn create_private_key(&self) -> ErasedKey {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        self.hasher.erase_key(PrivateKey(NEXT_ID.fetch_add(1, Relaxed)))
    }
}
