//! Three FIFO queues: doubly linked lists through one slab of 16-byte nodes.
//!
//! Every node is in exactly one queue, and its index is constant until it is removed. Each list's
//! `weight` is the sum of its nodes' weights.

use std::collections::BTreeMap;

use super::EntryId;
use super::slab::Slab;

/// The end of a list.
const NULL_INDEX: u32 = u32::MAX;

/// The value of `Node::weight` when the weight is in `Queues::overflow_weights`.
const OVERFLOW_WEIGHT: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    Probation,
    Protected,
    Negative,
}

struct Node {
    hash: u32,
    prev: u32,
    next: u32,
    weight: u16,
    queue: Queue,
    evicted_from: Option<Queue>,
}

#[derive(Clone, Copy)]
struct List {
    head: u32,
    tail: u32,
    /// Wider than a weight, since a cache is briefly over a capacity that may be `u64::MAX`.
    weight: u128,
}

pub(super) struct Queues {
    nodes: Slab<Node>,
    lists: [List; 3],
    /// The weights too large for a node.
    overflow_weights: BTreeMap<u32, u64>,
}

impl Default for Queues {
    fn default() -> Self {
        let empty = List { head: NULL_INDEX, tail: NULL_INDEX, weight: 0 };
        Self { nodes: Slab::new(), lists: [empty; 3], overflow_weights: BTreeMap::new() }
    }
}

impl Queues {
    /// Appends a new node to `queue`, and returns its index.
    pub(super) fn insert(
        &mut self,
        queue: Queue,
        hash: u32,
        weight: u64,
        evicted_from: Option<Queue>,
    ) -> u32 {
        let index = self.nodes.insert(Node {
            hash,
            prev: self.lists[queue as usize].tail,
            next: NULL_INDEX,
            weight: narrow_weight(weight),
            queue,
            evicted_from: evicted_from.filter(|_| queue == Queue::Probation),
        });
        self.insert_overflow_weight(index, weight);
        self.append_node(index, queue, weight);
        index
    }

    /// Frees a node, and returns its weight.
    pub(super) fn remove(&mut self, index: u32) -> u64 {
        let weight = self.unlink_node(index);
        self.remove_overflow_weight(index, weight);
        self.nodes.remove(index);
        weight
    }

    /// Moves a node to the tail of `queue`.
    pub(super) fn requeue(&mut self, index: u32, queue: Queue) {
        let weight = self.unlink_node(index);
        let node = &mut self.nodes[index];
        let prev = self.lists[queue as usize].tail;
        *node = Node { prev, next: NULL_INDEX, queue, evicted_from: None, ..*node };
        self.append_node(index, queue, weight);
    }

    pub(super) fn set_weight(&mut self, index: u32, weight: u64) {
        let node = &mut self.nodes[index];
        let (queue, old_field) = (node.queue, node.weight);
        node.weight = narrow_weight(weight);
        let old_weight = self.widen_weight(index, old_field);
        self.remove_overflow_weight(index, old_weight);
        self.insert_overflow_weight(index, weight);
        let list = &mut self.lists[queue as usize];
        list.weight = list.weight - u128::from(old_weight) + u128::from(weight);
    }

    /// The oldest node of `queue` other than `excluded_index`.
    pub(super) fn get_oldest(&self, queue: Queue, excluded_index: Option<u32>) -> Option<EntryId> {
        let mut index = self.lists[queue as usize].head;
        if Some(index) == excluded_index {
            index = self.nodes[index].next;
        }
        self.get_id(index)
    }

    /// The id of the node at `index`, if there is one.
    pub(super) fn get_id(&self, index: u32) -> Option<EntryId> {
        Some(EntryId { hash: self.nodes.get(index)?.hash, slab_index: index })
    }

    pub(super) fn get_queue(&self, index: u32) -> Queue {
        self.nodes[index].queue
    }

    /// For a ghost hit in the probation queue, the queue that evicted its key.
    pub(super) fn get_evicted_from(&self, index: u32) -> Option<Queue> {
        self.nodes[index].evicted_from
    }

    pub(super) fn get_weight(&self, queue: Queue) -> u128 {
        self.lists[queue as usize].weight
    }

    pub(super) fn get_total_weight(&self) -> u128 {
        self.lists.iter().map(|list| list.weight).sum()
    }

    pub(super) fn get_slot_count(&self) -> u32 {
        self.nodes.get_slot_count()
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Makes a node the tail of `queue`. Its `prev` is already the current tail.
    fn append_node(&mut self, index: u32, queue: Queue, weight: u64) {
        let list = &mut self.lists[queue as usize];
        list.weight += u128::from(weight);
        match std::mem::replace(&mut list.tail, index) {
            NULL_INDEX => list.head = index,
            prev => self.nodes[prev].next = index,
        }
    }

    /// Removes a node from its list, and returns its weight.
    fn unlink_node(&mut self, index: u32) -> u64 {
        let Node { prev, next, queue, weight, .. } = self.nodes[index];
        let weight = self.widen_weight(index, weight);
        let list = &mut self.lists[queue as usize];
        list.weight -= u128::from(weight);
        match prev {
            NULL_INDEX => list.head = next,
            _ => self.nodes[prev].next = next,
        }
        match next {
            NULL_INDEX => list.tail = prev,
            _ => self.nodes[next].prev = prev,
        }
        weight
    }

    /// The weight of the node at `index`, whose `Node::weight` is `field`.
    fn widen_weight(&self, index: u32, field: u16) -> u64 {
        if field == OVERFLOW_WEIGHT { self.overflow_weights[&index] } else { field.into() }
    }

    fn insert_overflow_weight(&mut self, index: u32, weight: u64) {
        if narrow_weight(weight) == OVERFLOW_WEIGHT {
            self.overflow_weights.insert(index, weight);
        }
    }

    fn remove_overflow_weight(&mut self, index: u32, weight: u64) {
        if narrow_weight(weight) == OVERFLOW_WEIGHT {
            self.overflow_weights.remove(&index);
        }
    }
}

/// The value of `Node::weight` for `weight`.
fn narrow_weight(weight: u64) -> u16 {
    u16::try_from(weight).unwrap_or(OVERFLOW_WEIGHT)
}
