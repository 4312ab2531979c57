//! A multimap from a source to the objects that depend on it.
//!
//! It is a chained hash table whose chains are doubly linked through a slab, so that adding or removing
//! an edge takes constant time however many dependents its source has, and an edge takes about 32
//! bytes. A source is only a 64-bit hash: a collision causes an unnecessary invalidation, never a
//! missed one.

use std::ptr;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use crate::support::sync::Mutex;

const SHARD_BITS: u32 = 4;
const INDEX_BITS: u32 = u32::BITS - SHARD_BITS;

/// The least growth of a shard's slab and buckets.
const MIN_CAPACITY: usize = 32;

/// The end of a chain.
const NONE: u32 = u32::MAX;

/// How many edges at the start of a chain are checked for a duplicate. A duplicate only costs memory.
const DUPLICATE_SEARCH_LENGTH: usize = 4;

/// Something that can be invalidated: a key, a tag, a cache, or another dependent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SourceId(u64);

impl SourceId {
    /// Each cache has its own hash seed, so equal keys of two caches are different sources.
    pub(super) fn from_key_hash(hash: u64) -> Self {
        SourceId(hash.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
    }

    pub(super) fn from_address<T>(source: &T) -> Self {
        SourceId::from_key_hash(ptr::from_ref(source).addr() as u64)
    }

    /// The source that every key of the cache `self` belongs to.
    pub(super) fn to_any_key(self) -> Self {
        SourceId(!self.0)
    }

    fn get_shard_index(self) -> usize {
        self.0 as usize % (1 << SHARD_BITS)
    }
}

/// The shard and the slab index of an edge.
#[derive(Clone, Copy)]
pub(super) struct EdgeId(u32);

pub(super) struct EdgeTable<D>([CachePadded<Mutex<Shard<D>>>; 1 << SHARD_BITS]);

struct Shard<D> {
    /// The first edge of each chain. The length is zero or a power of two, and at least `len`.
    buckets: Vec<u32>,
    edges: Vec<Edge<D>>,
    free_list_head: u32,
    len: usize,
}

struct Edge<D> {
    source: SourceId,
    /// `None` while the slot is in the free list.
    dependent: Option<Weak<D>>,
    prev: u32,
    next: u32,
}

impl<D> EdgeTable<D> {
    pub(super) const fn new() -> Self {
        EdgeTable([const { CachePadded::new(Mutex::new(Shard::new())) }; 1 << SHARD_BITS])
    }

    /// Adds an edge, unless it is found to exist. `dependent` must remove it before it is freed.
    pub(super) fn add_edge(&self, source: SourceId, dependent: &Arc<D>) -> Option<EdgeId> {
        let shard_index = source.get_shard_index();
        let mut shard = self.0[shard_index].lock();
        let is_duplicate = |edge: &Edge<D>| {
            edge.source == source
                && edge.dependent.as_ref().map(Weak::as_ptr) == Some(Arc::as_ptr(dependent))
        };
        if shard.list_chain(source).take(DUPLICATE_SEARCH_LENGTH).any(is_duplicate) {
            return None;
        }
        let index = shard.insert(source, Arc::downgrade(dependent));
        Some(EdgeId((shard_index as u32) << INDEX_BITS | index))
    }

    pub(super) fn remove_edge(&self, EdgeId(id): EdgeId) {
        self.0[(id >> INDEX_BITS) as usize].lock().remove(id % (1 << INDEX_BITS));
    }

    /// Appends the live dependents of `source` to `dependents`.
    pub(super) fn collect_dependents(&self, source: SourceId, dependents: &mut Vec<Arc<D>>) {
        let shard = self.0[source.get_shard_index()].lock();
        let edges = shard.list_chain(source).filter(|edge| edge.source == source);
        dependents.extend(edges.filter_map(|edge| edge.dependent.as_ref()?.upgrade()));
    }
}

impl<D> Shard<D> {
    const fn new() -> Self {
        Shard { buckets: Vec::new(), edges: Vec::new(), free_list_head: NONE, len: 0 }
    }

    fn get_bucket_index(&self, source: SourceId) -> usize {
        (source.0 >> SHARD_BITS) as usize & self.buckets.len().wrapping_sub(1)
    }

    fn list_chain(&self, source: SourceId) -> impl Iterator<Item = &Edge<D>> {
        let head = self.buckets.get(self.get_bucket_index(source)).copied().unwrap_or(NONE);
        std::iter::successors(self.edges.get(head as usize), |edge| {
            self.edges.get(edge.next as usize)
        })
    }

    fn insert(&mut self, source: SourceId, dependent: Weak<D>) -> u32 {
        if self.len == self.buckets.len() {
            self.grow_buckets();
        }
        let edge = Edge { source, dependent: Some(dependent), prev: NONE, next: NONE };
        let mut index = self.free_list_head;
        if index == NONE {
            assert!(
                self.edges.len() < 1 << INDEX_BITS,
                "a process has fewer than 2^28 dependencies"
            );
            index = self.edges.len() as u32;
            // Doubling would leave up to half of the slab unused.
            if self.edges.len() == self.edges.capacity() {
                self.edges.reserve_exact(self.edges.len() / 4 + MIN_CAPACITY);
            }
            self.edges.push(edge);
        } else {
            self.free_list_head = std::mem::replace(&mut self.edges[index as usize], edge).next;
        }
        self.link(index);
        self.len += 1;
        index
    }

    fn remove(&mut self, index: u32) {
        self.len -= 1;
        if self.len == 0 {
            *self = Shard::new();
            return;
        }
        let Edge { source, prev, next, .. } = self.edges[index as usize];
        let bucket_index = self.get_bucket_index(source);
        match self.edges.get_mut(prev as usize) {
            Some(previous_edge) => previous_edge.next = next,
            None => self.buckets[bucket_index] = next,
        }
        if let Some(next_edge) = self.edges.get_mut(next as usize) {
            next_edge.prev = prev;
        }
        let next = std::mem::replace(&mut self.free_list_head, index);
        self.edges[index as usize] = Edge { source, dependent: None, prev: NONE, next };
    }

    fn link(&mut self, index: u32) {
        let bucket_index = self.get_bucket_index(self.edges[index as usize].source);
        let next = std::mem::replace(&mut self.buckets[bucket_index], index);
        if let Some(next_edge) = self.edges.get_mut(next as usize) {
            next_edge.prev = index;
        }
        let edge = &mut self.edges[index as usize];
        (edge.prev, edge.next) = (NONE, next);
    }

    /// Runs when `len` is at its maximum so far, so every slot of the slab is in use.
    fn grow_buckets(&mut self) {
        self.buckets = vec![NONE; (2 * self.buckets.len()).max(MIN_CAPACITY)];
        for index in 0..self.edges.len() as u32 {
            self.link(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn random_operations_match_list_of_edges_and_free_all_memory() {
        let (table, mut rng) = (EdgeTable::new(), fastrand::Rng::with_seed(1));
        let dependents: Vec<_> = (0..50).map(Arc::new).collect();
        let mut edges = Vec::new();
        for step in 0..20_000 {
            let source = SourceId::from_key_hash(rng.u64(0..200));
            // The table grows and shrinks in alternate phases.
            if rng.u8(0..10) < if step / 2_500 % 2 == 0 { 8 } else { 2 } {
                let dependent = rng.usize(0..50);
                let id = table.add_edge(source, &dependents[dependent]);
                edges.extend(id.map(|id| (source, dependent, id)));
            } else if !edges.is_empty() {
                table.remove_edge(edges.swap_remove(rng.usize(0..edges.len())).2);
            }
            let mut actual = Vec::new();
            table.collect_dependents(source, &mut actual);
            let expected = edges.iter().filter(|edge| edge.0 == source).map(|edge| edge.1);
            assert_eq!(BTreeSet::from_iter(actual.iter().map(|found| **found)), expected.collect());
        }
        for (.., id) in edges {
            table.remove_edge(id);
        }
        assert!(table.0.iter().all(|shard| shard.lock().edges.capacity() == 0));
    }
}
