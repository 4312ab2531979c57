//! What a load read from other cached functions.
//!
//! A load that makes a nested call gets a [`Dependent`], which passes to its entry. The dependent has
//! an edge from each source that it read: the inner key, the inner cache, the inner result's tags and
//! the inner result's own dependent. It owns that last one, so a dependency outlives the inner entry
//! while keeping no value alive.
//!
//! # Invariants
//! - An invalidation changes its source first, and then follows the source's edges.
//! - A nested call adds the edges from a key and its cache *before* it reads the entry. It adds the
//!   other edges after that read, and then checks those sources again.
//!
//! So for each source, either the invalidation finds the edge or the nested call sees the change.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::edge_table::{EdgeId, EdgeTable, SourceId};
use super::tag::TagRecord;
use super::{Generation, InvalidationKind, InvalidationLog, TagId, TagSet};
use crate::support::inline_map::InlineMap;
use crate::support::sync::Mutex;
use crate::support::sync::atomic::AtomicU8;
use crate::time::{AtomicTimestamp, Timestamp, clock};
use crate::types::ErasedValue;

/// A dependent that reads more keys of one cache than this depends on every key of that cache.
const MAX_KEYS_PER_CACHE: u32 = 4_096;

const INVALIDATED: u8 = 1;
const EXPIRED: u8 = 1 << 1;
/// Set once every transitive dependent has the corresponding flag above.
const INVALIDATION_PROPAGATED: u8 = 1 << 2;
const EXPIRY_PROPAGATED: u8 = 1 << 3;
/// The load was served an expired value, because that value's refresh failed.
const HAS_EXPIRED_SOURCE: u8 = 1 << 4;

static EDGES: EdgeTable<Dependent> = EdgeTable::new();

/// The dependencies of one load and of its entry, and whether any of them has changed.
pub(crate) struct Dependent {
    flags: AtomicU8,
    expired_at: AtomicTimestamp,
    oldest_data_at: AtomicTimestamp,
    sources: Mutex<Sources>,
}

/// A source that is identified by its address is owned here, so that the address is not reused.
#[derive(Default)]
struct Sources {
    edges: Vec<EdgeId>,
    key_counts: InlineMap<SourceId, u32>,
    tags: Vec<Arc<TagRecord>>,
    dependents: Vec<Arc<Dependent>>,
    remote: Option<Box<RemoteLinks>>,
}

type LocalChangeListener = Arc<dyn Fn(InvalidationKind) + Send + Sync>;

/// What connects a dependent to other processes. Only the remote tier interprets a handle.
#[derive(Default)]
struct RemoteLinks {
    handles: Vec<ErasedValue>,
    /// True if some distributed keys have no handle, because there were too many.
    is_incomplete: bool,
    local_change_listener: Option<LocalChangeListener>,
}

/// The transitive sources of a dependent that other processes can invalidate.
#[derive(Default)]
pub(crate) struct RemoteSources {
    /// `None` is the wildcard.
    pub(crate) tag_ids: Vec<Option<TagId>>,
    pub(crate) handles: Vec<ErasedValue>,
}

/// The edge that [`Dependent::add_key`] added.
pub(crate) enum AddedEdge {
    Key,
    /// The dependent has read too many keys, and now depends on every key of the cache.
    AnyKey,
}

/// Everything besides its key and its cache through which a result can be invalidated.
#[derive(Clone, Default)]
pub(crate) struct ResultSources {
    pub(crate) tags: TagSet,
    pub(crate) dependent: Option<Arc<Dependent>>,
}

impl ResultSources {
    pub(crate) const EMPTY: &ResultSources =
        &ResultSources { tags: TagSet::EMPTY, dependent: None };

    pub(crate) fn is_empty(&self) -> bool {
        self.tags.is_empty() && self.dependent.is_none()
    }

    #[inline]
    pub(crate) fn has_changed_since(&self, generation: Generation) -> bool {
        self.dependent.as_deref().is_some_and(Dependent::has_changed)
            || self.tags.has_changed_since(generation)
    }

    pub(crate) fn is_invalidated_since(&self, generation: Generation) -> bool {
        self.dependent.as_ref().is_some_and(|dependent| dependent.has_flag(INVALIDATED))
            || self.tags.list_logs().any(|log| log.is_invalidated_since(generation))
    }

    pub(crate) fn find_first_expiry_after(&self, generation: Generation) -> Option<Timestamp> {
        let dependent = self.dependent.as_ref().filter(|dependent| dependent.has_flag(EXPIRED));
        let tag_expiries =
            self.tags.list_logs().filter_map(|log| log.find_first_expiry_after(generation));
        tag_expiries.chain(dependent.map(|dependent| dependent.expired_at.load())).min()
    }

    /// Whether the result was built from an expired value whose refresh had failed.
    pub(crate) fn has_expired_source(&self) -> bool {
        self.dependent.as_ref().is_some_and(|dependent| dependent.has_flag(HAS_EXPIRED_SOURCE))
    }

    /// When the oldest data in a result that was stored at `stored_at` was loaded.
    pub(crate) fn get_oldest_data_time(&self, stored_at: Timestamp) -> Timestamp {
        self.dependent
            .as_ref()
            .map_or(stored_at, |dependent| dependent.oldest_data_at.load().min(stored_at))
    }
}

impl Default for Dependent {
    fn default() -> Self {
        Dependent {
            flags: AtomicU8::new(0),
            expired_at: AtomicTimestamp::new(Timestamp::MAX),
            oldest_data_at: AtomicTimestamp::new(Timestamp::MAX),
            sources: Mutex::default(),
        }
    }
}

impl Dependent {
    /// Records a dependency on a key of the cache that has `cache_log`. Call it before reading the key.
    pub(crate) fn add_key(
        self: &Arc<Self>,
        cache_log: &InvalidationLog,
        key_hash: u64,
    ) -> Option<AddedEdge> {
        let cache = SourceId::from_address(cache_log);
        let Sources { edges, key_counts, .. } = &mut *self.sources.lock();
        // A cache is not owned here, so `key_counts` may describe a dropped one that had this address.
        cache_log.set_has_dependents();
        if key_counts.get(cache).is_none() {
            edges.extend(EDGES.add_edge(cache, self));
            key_counts.insert(cache, 0);
        }
        let key_count = key_counts.get_mut(cache).filter(|count| **count <= MAX_KEYS_PER_CACHE)?;
        let is_at_limit = *key_count == MAX_KEYS_PER_CACHE;
        let source =
            if is_at_limit { cache.to_any_key() } else { SourceId::from_key_hash(key_hash) };
        edges.push(EDGES.add_edge(source, self)?);
        *key_count += 1;
        Some(if is_at_limit { AddedEdge::AnyKey } else { AddedEdge::Key })
    }

    /// Records dependencies on the sources of a result whose load started in `start_generation`.
    #[inline]
    pub(crate) fn add_sources(
        self: &Arc<Self>,
        added: &ResultSources,
        start_generation: Generation,
    ) {
        if !added.is_empty() {
            self.add_source_edges(added, start_generation);
        }
    }

    fn add_source_edges(self: &Arc<Self>, added: &ResultSources, start_generation: Generation) {
        let mut sources = self.sources.lock();
        for tag in added.tags.get_records() {
            tag.get_value().set_has_dependents();
            if let Some(edge) = EDGES.add_edge(SourceId::from_address(tag.get_value()), self) {
                sources.edges.push(edge);
                sources.tags.push(tag.clone());
            }
        }
        if let Some(inner) = &added.dependent
            && let Some(edge) = EDGES.add_edge(SourceId::from_address(&**inner), self)
        {
            sources.edges.push(edge);
            sources.dependents.push(inner.clone());
        }
        drop(sources);

        if added.is_invalidated_since(start_generation) {
            self.mark_changed(InvalidationKind::Invalidate);
        } else if added.has_expired_source() {
            self.mark_expired_source();
        } else if added.find_first_expiry_after(start_generation).is_some() {
            self.mark_changed(InvalidationKind::Expire);
        }
    }

    pub(crate) fn record_data_time(&self, loaded_at: Timestamp) {
        self.oldest_data_at.fetch_min(loaded_at);
    }

    /// Makes the load's own result stale, because it was served a value that `expire*` made stale.
    pub(crate) fn mark_expired_source(&self) {
        self.mark_changed(InvalidationKind::Expire);
        self.flags.fetch_or(HAS_EXPIRED_SOURCE, SeqCst);
    }

    #[inline]
    pub(crate) fn has_changed(&self) -> bool {
        self.has_flag(INVALIDATED | EXPIRED)
    }

    /// Releases spare capacity, once the load has made its last nested call.
    pub(crate) fn shrink_to_fit(&self) {
        let mut sources = self.sources.lock();
        sources.edges.shrink_to_fit();
        sources.tags.shrink_to_fit();
        sources.dependents.shrink_to_fit();
    }

    pub(super) fn collect_dependents(source: SourceId, dependents: &mut Vec<Arc<Dependent>>) {
        EDGES.collect_dependents(source, dependents);
    }

    pub(super) fn mark_changed(&self, kind: InvalidationKind) {
        let flag = match kind {
            InvalidationKind::Invalidate => INVALIDATED,
            InvalidationKind::Expire => {
                self.expired_at.fetch_min(clock::get_time_in_any_context());
                EXPIRED
            }
        };
        self.flags.fetch_or(flag, SeqCst);
    }

    pub(super) fn mark_propagated(&self, kind: InvalidationKind) {
        self.flags.fetch_or(get_propagated_flag(kind), SeqCst);
    }

    /// An invalidation makes a later expiry redundant.
    pub(super) fn is_propagated(&self, kind: InvalidationKind) -> bool {
        self.has_flag(get_propagated_flag(kind) | INVALIDATION_PROPAGATED)
    }

    #[inline]
    fn has_flag(&self, flags: u8) -> bool {
        self.flags.load(SeqCst) & flags != 0
    }
}

#[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "Redis is the only remote tier"))]
impl Dependent {
    /// Records a dependency on a source that the remote tier identifies by `source_hash`.
    pub(crate) fn add_remote_edge(self: &Arc<Self>, source_hash: u64) {
        self.sources
            .lock()
            .edges
            .extend(EDGES.add_edge(SourceId::from_key_hash(source_hash), self));
    }

    pub(crate) fn add_remote_handle(&self, handle: ErasedValue) {
        self.sources.lock().remote.get_or_insert_default().handles.push(handle);
    }

    pub(crate) fn mark_remote_handles_incomplete(&self) {
        self.sources.lock().remote.get_or_insert_default().is_incomplete = true;
    }

    /// Returns `None` if the list is incomplete, or if it takes more than `limit` steps to make.
    pub(crate) fn list_remote_sources(self: &Arc<Self>, limit: usize) -> Option<RemoteSources> {
        let (mut listed, mut visited, mut pending) =
            (RemoteSources::default(), HashSet::new(), vec![self.clone()]);
        while let Some(dependent) = pending.pop() {
            if !visited.insert(Arc::as_ptr(&dependent)) {
                continue;
            }
            let sources = dependent.sources.lock();
            listed.tag_ids.extend(sources.tags.iter().map(|tag| tag.get_key()).cloned());
            listed
                .handles
                .extend(sources.remote.iter().flat_map(|remote| &remote.handles).cloned());
            pending.extend(sources.dependents.iter().cloned());
            if visited.len() > limit
                || sources.remote.as_ref().is_some_and(|remote| remote.is_incomplete)
            {
                return None;
            }
        }
        Some(listed)
    }

    /// Sets what runs when a cache that other processes cannot see invalidates this dependent.
    pub(crate) fn set_local_change_listener(&self, listener: LocalChangeListener) {
        self.sources.lock().remote.get_or_insert_default().local_change_listener = Some(listener);
    }

    /// Returns false if there is no listener.
    pub(super) fn notify_local_change(&self, kind: InvalidationKind) -> bool {
        let listener = self
            .sources
            .lock()
            .remote
            .as_ref()
            .and_then(|remote| remote.local_change_listener.clone());
        listener.map(|listener| listener(kind)).is_some()
    }
}

fn get_propagated_flag(kind: InvalidationKind) -> u8 {
    match kind {
        InvalidationKind::Invalidate => INVALIDATION_PROPAGATED,
        InvalidationKind::Expire => EXPIRY_PROPAGATED,
    }
}

impl Drop for Dependent {
    fn drop(&mut self) {
        // A chain of dependents can be deeper than the stack, so each one that this drop frees is
        // emptied here first.
        let mut pending = Vec::new();
        let mut sources = std::mem::take(self.sources.get_mut());
        loop {
            for edge in sources.edges {
                EDGES.remove_edge(edge);
            }
            pending.extend(sources.dependents.into_iter().filter_map(Arc::into_inner));
            let Some(mut inner) = pending.pop() else { return };
            sources = std::mem::take(inner.sources.get_mut());
        }
    }
}
