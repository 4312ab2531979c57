//! Which waiters share the failure of a chunk.
//!
//! Any key of a chunk may have caused its failure. So a waiter shares the failure only if its call
//! requested every key of the chunk, or if it has already retried once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::engine::load::SharedOutcome;
use crate::singleflight::LoadId;
use crate::support::sync::Mutex;
use crate::types::CachedResult;

pub(in crate::engine) struct FailedChunk {
    /// The id of the load of the chunk's first key.
    pub(super) id: LoadId,
    pub(super) key_hashes: Vec<u64>,
}

/// The keys that one batch call waits for.
pub(in crate::engine) struct RequestedKeys {
    key_hashes: HashSet<u64>,
    /// The result of `contains_chunk` for each chunk, so that the cost stays linear in its size.
    results: Mutex<HashMap<LoadId, bool>>,
}

impl RequestedKeys {
    pub(in crate::engine) fn new(key_hashes: HashSet<u64>) -> Self {
        RequestedKeys { key_hashes, results: Mutex::default() }
    }

    fn contains_chunk(&self, chunk: &FailedChunk) -> bool {
        if let Some(result) = self.results.lock().get(&chunk.id) {
            return *result;
        }
        let result = chunk.key_hashes.iter().all(|hash| self.key_hashes.contains(hash));
        self.results.lock().insert(chunk.id, result);
        result
    }
}

/// One waiter's state for this decision.
#[derive(Default)]
pub(in crate::engine) struct ChunkRetry {
    /// `None` for a call of a single-key function.
    requested_keys: Option<Arc<RequestedKeys>>,
    has_retried: bool,
}

impl ChunkRetry {
    pub(in crate::engine) fn for_batch(requested_keys: Arc<RequestedKeys>) -> Self {
        ChunkRetry { requested_keys: Some(requested_keys), has_retried: false }
    }

    /// Whether `outcome` is an error of the other function that shares the cache, whose error type may
    /// differ from that of the waiter's function.
    pub(in crate::engine) fn is_foreign_error(&self, outcome: &SharedOutcome) -> bool {
        matches!(outcome.result, Ok(CachedResult::Error(_)))
            && outcome.failed_chunk.is_some() != self.requested_keys.is_some()
    }

    /// Whether the waiter discards `outcome` and arrives again.
    pub(in crate::engine) fn take_retry(&mut self, outcome: &SharedOutcome) -> bool {
        if self.is_foreign_error(outcome) {
            return true;
        }
        let Some(chunk) = &outcome.failed_chunk else { return false };
        let has_every_key = match &self.requested_keys {
            Some(requested_keys) => requested_keys.contains_chunk(chunk),
            None => chunk.key_hashes.len() == 1,
        };
        !has_every_key && !std::mem::replace(&mut self.has_retried, true)
    }
}
