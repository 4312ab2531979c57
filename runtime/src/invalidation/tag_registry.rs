//! The live tags of a process.
//!
//! A tag has a record only while an entry or a load holds it. A load with `value_tags` learns its tags
//! only at its end, so while one runs, the records of invalidated tags are retained for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::tag::TagRecord;
use super::{
    Generation, InvalidationKind, InvalidationLog, TagId, TagSet, compute_tag_id, invalidate_group,
};
use crate::support::interner::Interner;
use crate::support::sync::Mutex;
use crate::support::sync::atomic::AtomicBool;

/// A load that outlasts this many tag invalidations has to assume that they reached its `value_tags`.
const MAX_RETAINED_TAGS: usize = 65_536;

#[derive(Default)]
pub(crate) struct TagRegistry {
    live_tags: Interner<Option<TagId>, InvalidationLog>,
    /// Every tag's invalidation reaches this record too.
    wildcard: Arc<TagRecord>,
    history: Mutex<TagHistory>,
    has_history_readers: AtomicBool,
}

#[derive(Default)]
struct TagHistory {
    /// The number of [`TagHistoryGuard`]s that started in each generation.
    reader_counts: BTreeMap<Generation, usize>,
    /// Invalidated tags, oldest first, each with a generation that is not before its invalidation.
    retained: VecDeque<(Generation, Arc<TagRecord>)>,
    /// The generation of the last tag that was removed from `retained` for lack of capacity.
    truncated_at: Generation,
}

/// Keeps the record of every tag that is invalidated while this exists.
pub(crate) struct TagHistoryGuard {
    registry: Arc<TagRegistry>,
    start_generation: Generation,
}

impl TagRegistry {
    pub(crate) fn intern_tags(&self, names: impl IntoIterator<Item: AsRef<str>>) -> TagSet {
        TagSet::new(names.into_iter().map(|name| self.intern_tag(compute_tag_id(name.as_ref()))))
    }

    /// The tags of a value whose real tags cannot be computed. Any tag's invalidation reaches it.
    pub(crate) fn get_wildcard_set(&self) -> TagSet {
        TagSet::new([self.wildcard.clone()].into_iter())
    }

    pub(crate) fn invalidate_tag(&self, id: TagId, kind: InvalidationKind) {
        // The replay of a pending insert interns its tags and then reads the wildcard. In this order,
        // either it sees the change or its record is found below.
        invalidate_group(self.wildcard.get_value(), kind);
        if self.has_history_readers.load(SeqCst) {
            let record = self.intern_tag(id);
            invalidate_group(record.get_value(), kind);
            let mut history = self.history.lock();
            history.retained.push_back((Generation::get_current(), record));
            history.prune();
        } else if let Some(record) = self.live_tags.get(&Some(id)) {
            invalidate_group(record.get_value(), kind);
        }
    }

    /// Returns the live tags that a cache with no remote tier has used. `None` is the wildcard.
    #[cfg(feature = "redis")]
    pub(crate) fn list_locally_used_tags(&self) -> Vec<Option<TagId>> {
        let live_tags =
            self.live_tags.list_keys().into_iter().filter_map(|id| self.live_tags.get(&id));
        let records = live_tags.chain([self.wildcard.clone()]);
        records
            .filter(|record| record.get_value().is_used_locally())
            .map(|record| *record.get_key())
            .collect()
    }

    /// Invalidates or expires the entries whose tags are unknown.
    #[cfg(feature = "redis")]
    pub(crate) fn invalidate_wildcard(&self, kind: InvalidationKind) {
        invalidate_group(self.wildcard.get_value(), kind);
    }

    #[cfg(feature = "redis")]
    pub(crate) fn invalidate_every_tag(&self, kind: InvalidationKind) {
        for id in self.live_tags.list_keys().into_iter().flatten() {
            self.invalidate_tag(id, kind);
        }
        self.invalidate_wildcard(kind);
    }

    pub(crate) fn retain_history(self: &Arc<Self>) -> TagHistoryGuard {
        let mut history = self.history.lock();
        self.has_history_readers.store(true, SeqCst);
        let start_generation = Generation::get_current();
        *history.reader_counts.entry(start_generation).or_default() += 1;
        TagHistoryGuard { registry: self.clone(), start_generation }
    }

    fn intern_tag(&self, id: TagId) -> Arc<TagRecord> {
        self.live_tags.intern(Some(id), InvalidationLog::default)
    }
}

impl TagHistory {
    fn prune(&mut self) {
        let Some(oldest_reader) = self.reader_counts.keys().next() else {
            self.retained = VecDeque::new();
            return;
        };
        while self.retained.pop_front_if(|(generation, _)| *generation <= *oldest_reader).is_some()
        {
        }
        if self.retained.len() > MAX_RETAINED_TAGS
            && let Some((generation, _)) = self.retained.pop_front()
        {
            self.truncated_at = generation;
        }
    }
}

impl TagHistoryGuard {
    /// The tags named `names`, whose records show every invalidation since this guard was created.
    pub(crate) fn intern_tags(&self, names: &[String]) -> TagSet {
        let tags = self.registry.intern_tags(names);
        if self.registry.history.lock().truncated_at > self.start_generation {
            return self.registry.get_wildcard_set();
        }
        tags
    }
}

impl Drop for TagHistoryGuard {
    fn drop(&mut self) {
        let mut history = self.registry.history.lock();
        let count = history.reader_counts.entry(self.start_generation).or_default();
        *count -= 1;
        if *count == 0 {
            history.reader_counts.remove(&self.start_generation);
            history.prune();
        }
        self.registry.has_history_readers.store(!history.reader_counts.is_empty(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_invalidated_since(tags: &TagSet, generation: Generation) -> bool {
        tags.list_logs().any(|log| log.is_invalidated_since(generation))
    }

    #[test]
    fn only_live_tags_have_records() {
        let registry = TagRegistry::default();
        let kept = registry.intern_tags(["kept"]);
        for number in 0..1_000 {
            drop(registry.intern_tags(["kept", &format!("dropped {number}")]));
            registry.invalidate_tag(
                compute_tag_id(&format!("unused {number}")),
                InvalidationKind::Invalidate,
            );
        }
        assert_eq!(registry.live_tags.list_keys().len(), 1);
        assert!(!is_invalidated_since(&kept, Generation::default()));
    }

    #[test]
    fn history_shows_earlier_invalidation_until_guard_is_dropped() {
        let registry = Arc::<TagRegistry>::default();
        let guard = registry.retain_history();
        registry.invalidate_tag(compute_tag_id("changed"), InvalidationKind::Invalidate);
        let is_invalidated = |name: &str| {
            is_invalidated_since(&guard.intern_tags(&[name.into()]), guard.start_generation)
        };
        assert_eq!((is_invalidated("changed"), is_invalidated("other")), (true, false));
        drop(guard);
        assert_eq!(registry.live_tags.list_keys().len(), 0);
    }

    #[test]
    fn truncated_history_reports_every_tag_as_invalidated() {
        let registry = Arc::<TagRegistry>::default();
        let guard = registry.retain_history();
        for number in 0..=MAX_RETAINED_TAGS {
            registry
                .invalidate_tag(compute_tag_id(&number.to_string()), InvalidationKind::Invalidate);
        }
        assert_eq!(registry.live_tags.list_keys().len(), MAX_RETAINED_TAGS);
        assert!(is_invalidated_since(&guard.intern_tags(&["0".into()]), guard.start_generation));
    }
}
