//! Pushing an invalidation or an expiry to every transitive dependent, in time linear in their number.
//!
//! # Invariants
//! - When a function here returns, every dependent that had a path from the source is marked. A
//!   dependent that a concurrent invalidation has marked is therefore still traversed, until that
//!   invalidation has finished.
//! - The generation then advances. A caller that arrives later has a greater generation than any load
//!   that could have read the old data, even one whose edge to the source does not exist yet.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::edge_table::SourceId;
use super::{Dependent, Generation, InvalidationKind, InvalidationLog};

/// Invalidates or expires every entry of a cache or a tag, and their dependents.
pub(crate) fn invalidate_group(log: &InvalidationLog, kind: InvalidationKind) {
    log.record(kind);
    if log.has_dependents() {
        propagate(&[SourceId::from_address(log)], Some(log), kind, None);
    }
}

/// Invalidates or expires the dependents of a key whose entry has just changed. `writer` is the load
/// that made the change, if that load is to stay valid.
pub(crate) fn invalidate_key_dependents(
    cache_log: &InvalidationLog,
    key_hash: u64,
    kind: InvalidationKind,
    writer: impl FnOnce() -> Option<Arc<Dependent>>,
) {
    if cache_log.has_dependents() {
        let any_key = SourceId::from_address(cache_log).to_any_key();
        propagate(&[SourceId::from_key_hash(key_hash), any_key], Some(cache_log), kind, writer());
    }
}

/// Invalidates or expires the dependents that have a remote edge from one of `source_hashes`.
#[cfg(feature = "redis")]
pub(crate) fn invalidate_remote_dependents(source_hashes: &[u64], kind: InvalidationKind) {
    for source_hash in source_hashes {
        propagate(&[SourceId::from_key_hash(*source_hash)], None, kind, None);
    }
}

fn propagate(
    sources: &[SourceId],
    log: Option<&InvalidationLog>,
    kind: InvalidationKind,
    writer: Option<Arc<Dependent>>,
) {
    let mut pending = Vec::new();
    for source in sources {
        Dependent::collect_dependents(*source, &mut pending);
    }
    if pending.is_empty() {
        return;
    }
    let mut visited = HashSet::with_hasher(FixedState::default());
    let is_unpublished =
        cfg!(feature = "redis") && log.is_some_and(InvalidationLog::is_unpublished);
    let (mut marked, mut has_skipped_writer) = (Vec::new(), false);
    while let Some(dependent) = pending.pop() {
        if writer.as_ref().is_some_and(|writer| Arc::ptr_eq(writer, &dependent)) {
            has_skipped_writer = true;
        } else if !dependent.is_propagated(kind) && visited.insert(Arc::as_ptr(&dependent)) {
            // The listener runs first, so that no reload finds the remote copy. One that is being set
            // concurrently runs later.
            let is_notified = !is_unpublished || dependent.notify_local_change(kind);
            dependent.mark_changed(kind);
            if !is_notified {
                dependent.notify_local_change(kind);
            }
            Dependent::collect_dependents(SourceId::from_address(&*dependent), &mut pending);
            marked.push(dependent);
        }
    }
    // The writer is not marked, so later invalidations still have to reach it through its sources.
    if !has_skipped_writer {
        for dependent in marked {
            dependent.mark_propagated(kind);
        }
    }
    Generation::advance();
}

#[cfg(test)]
mod tests {
    use super::InvalidationKind::Invalidate;
    use super::*;
    use crate::invalidation::ResultSources;

    #[test]
    fn deep_chain_is_invalidated_and_dropped_without_recursion() {
        let (log, key_hash) = (InvalidationLog::default(), fastrand::u64(..));
        let mut outermost = Arc::<Dependent>::default();
        outermost.add_key(&log, key_hash);
        let innermost = Arc::downgrade(&outermost);
        for _ in 0..100_000 {
            let sources = ResultSources { dependent: Some(outermost), ..ResultSources::default() };
            outermost = Arc::default();
            outermost.add_sources(&sources, Generation::get_current());
        }
        invalidate_key_dependents(&log, !key_hash, Invalidate, || None);
        assert!(!outermost.has_changed());
        invalidate_key_dependents(&log, key_hash, Invalidate, || None);
        assert!(outermost.has_changed());
        drop(outermost);
        assert_eq!(innermost.strong_count(), 0);
    }
}
