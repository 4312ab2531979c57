//! Tags: names for groups of entries, across caches.

use std::sync::Arc;

use super::{Generation, InvalidationLog};
use crate::support::interner::Interned;

cfg_select! {
    feature = "redis" => {
        /// The SHA-256 of a tag's name. Messages from other processes identify a tag only by this.
        pub(crate) type TagId = [u8; 32];

        pub(crate) fn compute_tag_id(name: &str) -> TagId {
            <sha2::Sha256 as sha2::Digest>::digest(name).into()
        }
    }
    _ => {
        /// A tag's name.
        pub(crate) type TagId = Arc<str>;

        pub(crate) fn compute_tag_id(name: &str) -> TagId {
            name.into()
        }
    }
}

/// A tag and its invalidations. The wildcard's record has no id.
pub(super) type TagRecord = Interned<Option<TagId>, InvalidationLog>;

/// The tags of one entry or load.
#[derive(Clone, Default)]
pub(crate) struct TagSet(Option<Arc<[Arc<TagRecord>]>>);

impl TagSet {
    pub(crate) const EMPTY: TagSet = TagSet(None);

    pub(super) fn new(records: impl Iterator<Item = Arc<TagRecord>>) -> Self {
        TagSet(Some(records.collect()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.get_records().is_empty()
    }

    /// Records that a cache with no remote tier has an entry or a load with these tags.
    pub(crate) fn mark_used_locally(&self) {
        self.list_logs().for_each(InvalidationLog::set_used_locally);
    }

    /// The id of each tag, or `None` for the wildcard.
    pub(crate) fn list_ids(&self) -> impl Iterator<Item = &Option<TagId>> {
        self.get_records().iter().map(|record| record.get_key())
    }

    #[inline]
    pub(crate) fn has_changed_since(&self, generation: Generation) -> bool {
        self.list_logs().any(|log| log.has_changed_since(generation))
    }

    #[inline]
    pub(super) fn get_records(&self) -> &[Arc<TagRecord>] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub(super) fn list_logs(&self) -> impl Iterator<Item = &InvalidationLog> {
        self.get_records().iter().map(|record| record.get_value())
    }
}
