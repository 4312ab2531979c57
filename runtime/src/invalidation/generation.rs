//! Invalidating or expiring a group of entries in constant time.
//!
//! Each such operation takes the next [`Generation`] and writes it to the group's
//! [`InvalidationLog`]. A load reads the current generation before it starts, and its entry keeps that
//! as `start_generation`. The entry is affected by every operation with a greater generation.
//!
//! # Invariants
//! - A log reports an operation before that operation's generation becomes current. Otherwise a load
//!   could start in the new generation and still read an entry that the operation invalidates.

use std::sync::atomic::Ordering::SeqCst;

use crate::support::sync::Mutex;
use crate::support::sync::atomic::{AtomicBool, AtomicU64};
use crate::time::{Timestamp, clock};

const MAX_EXPIRY_RECORDS: usize = 32;

static GENERATION: AtomicU64 = AtomicU64::new(0);

/// A position in the process-wide order of invalidations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(u64);

impl Generation {
    pub(crate) const MAX: Generation = Generation(u64::MAX);

    pub(crate) fn get_current() -> Self {
        Generation(GENERATION.load(SeqCst))
    }

    /// Starts a new generation, and returns it.
    pub(crate) fn advance() -> Self {
        Generation(GENERATION.fetch_add(1, SeqCst) + 1)
    }
}

/// What a write operation does to the entries that it reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InvalidationKind {
    /// They are removed.
    Invalidate,
    /// They become stale.
    Expire,
}

/// The invalidations and expiries of one group of entries: a whole cache, or a tag.
#[derive(Default)]
pub(crate) struct InvalidationLog {
    last_generation: AtomicU64,
    last_invalidation: AtomicU64,
    /// Oldest first. An entry's stale windows count from the first expiry after its load started.
    expiries: Mutex<Vec<(Generation, Timestamp)>>,
    /// Whether a nested call has ever depended on this group. Invalidations skip the edge table until then.
    has_dependents: AtomicBool,
    /// For a cache: it has no remote tier, so other processes do not see its invalidations.
    is_unpublished: bool,
    /// For a tag: a cache with no remote tier has used it, so only the tag can resynchronise those entries.
    is_used_locally: AtomicBool,
}

impl InvalidationLog {
    /// Returns the log of a cache that has no remote tier.
    pub(crate) fn create_unpublished() -> Self {
        InvalidationLog { is_unpublished: true, ..InvalidationLog::default() }
    }

    pub(super) fn is_unpublished(&self) -> bool {
        self.is_unpublished
    }

    pub(super) fn is_used_locally(&self) -> bool {
        self.is_used_locally.load(SeqCst)
    }

    pub(super) fn set_used_locally(&self) {
        if !self.is_used_locally() {
            self.is_used_locally.store(true, SeqCst);
        }
    }

    pub(super) fn record(&self, kind: InvalidationKind) {
        let mut expiries = self.expiries.lock();
        // Until the generation is known, the operation affects every entry.
        if kind == InvalidationKind::Invalidate {
            self.last_invalidation.store(u64::MAX, SeqCst);
        }
        self.last_generation.store(u64::MAX, SeqCst);
        let generation = Generation::advance();
        match kind {
            InvalidationKind::Invalidate => self.last_invalidation.store(generation.0, SeqCst),
            InvalidationKind::Expire => {
                let now = clock::get_time_in_any_context();
                expiries.push((generation, now));
                compact_expiries(&mut expiries, now);
            }
        }
        self.last_generation.store(generation.0, SeqCst);
    }

    pub(crate) fn get_last_generation(&self) -> Generation {
        Generation(self.last_generation.load(SeqCst))
    }

    #[inline]
    pub(crate) fn has_changed_since(&self, generation: Generation) -> bool {
        self.last_generation.load(SeqCst) > generation.0
    }

    pub(crate) fn is_invalidated_since(&self, generation: Generation) -> bool {
        self.last_invalidation.load(SeqCst) > generation.0
    }

    pub(crate) fn find_first_expiry_after(&self, generation: Generation) -> Option<Timestamp> {
        if !self.has_changed_since(generation) {
            return None;
        }
        let expiries = self.expiries.lock();
        expiries.iter().find(|(expiry, _)| *expiry > generation).map(|(_, time)| *time)
    }

    pub(super) fn has_dependents(&self) -> bool {
        self.has_dependents.load(SeqCst)
    }

    pub(super) fn set_has_dependents(&self) {
        // Hits read this cache line, so it is written only once.
        if !self.has_dependents() {
            self.has_dependents.store(true, SeqCst);
        }
    }
}

/// Merges the two records that are closest relative to their age. The earlier time is kept, so a stale
/// window can end slightly early but never late.
fn compact_expiries(expiries: &mut Vec<(Generation, Timestamp)>, now: Timestamp) {
    if expiries.len() <= MAX_EXPIRY_RECORDS {
        return;
    }
    let get_relative_error = |index: &usize| {
        let (earlier, later) = (expiries[*index].1, expiries[index + 1].1);
        let age = now.saturating_duration_since(earlier).as_nanos() + 1;
        later.saturating_duration_since(earlier).as_nanos() * 1_024 / age
    };
    if let Some(index) = (0..expiries.len() - 1).min_by_key(get_relative_error) {
        expiries[index].0 = expiries.remove(index + 1).0;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn compacted_expiry_times_are_early_by_less_than_their_age() {
        let log = InvalidationLog::default();
        let mut expiries = Vec::new();
        for _ in 0..5_000 {
            expiries.push((Generation::get_current(), clock::now()));
            log.record(InvalidationKind::Expire);
            tokio::time::advance(Duration::from_millis(5)).await;
        }
        assert_eq!(log.expiries.lock().len(), MAX_EXPIRY_RECORDS);
        for (start_generation, expired_at) in expiries {
            let recorded = log.find_first_expiry_after(start_generation).unwrap();
            assert!(recorded <= expired_at);
            let age = clock::now().saturating_duration_since(expired_at);
            assert!(expired_at.saturating_duration_since(recorded) <= age);
        }
    }
}
