//! The wait-for graph between the loads of different keys, for detecting cycles.
//!
//! While a load's nested call waits for a key, there is an edge from the load's flight to that key's
//! flight. A call adds its edge before it searches, so of the calls that close a cycle concurrently, at
//! least one finds it.
//!
//! A cycle through an *optional* wait is no deadlock, because that call can return a stale value
//! instead. Only such calls search through optional edges.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;
use std::sync::LazyLock;

use super::FlightId;
use crate::support::concurrent_map::{ConcurrentMap, MapValue};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    WaitsFor,
    AwaitedBy,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WaitKind {
    Required,
    Optional,
}

/// The number of edges of each kind to each neighbour.
type Neighbors = BTreeMap<(WaitKind, FlightId), usize>;

impl MapValue for Neighbors {
    fn is_in_use(&self) -> bool {
        !self.is_empty()
    }
}

static GRAPH: LazyLock<ConcurrentMap<(FlightId, Direction), Neighbors>> =
    LazyLock::new(ConcurrentMap::default);

/// An edge, which is in the graph until this is dropped.
pub(crate) struct WaitEdge {
    waiter: FlightId,
    awaited: FlightId,
    kind: WaitKind,
}

impl WaitEdge {
    pub(crate) fn new(waiter: FlightId, awaited: FlightId, kind: WaitKind) -> Self {
        let edge = WaitEdge { waiter, awaited, kind };
        for (node, neighbor) in edge.list_ends() {
            GRAPH.update(&node, |neighbors| *neighbors.entry(neighbor).or_default() += 1);
        }
        edge
    }

    pub(crate) fn get_awaited(&self) -> FlightId {
        self.awaited
    }

    pub(crate) fn get_kind(&self) -> WaitKind {
        self.kind
    }

    /// Whether `awaited` transitively waits for `waiter`.
    ///
    /// It searches from both ends in turn and stops when either search ends, so neither a deep
    /// recursion nor a load with many nested calls makes each check expensive.
    pub(crate) fn is_in_cycle(&self) -> bool {
        let mut searches = [
            Search::new(self.awaited, Direction::WaitsFor, self.waiter, self.kind),
            Search::new(self.waiter, Direction::AwaitedBy, self.awaited, self.kind),
        ];
        loop {
            if let Some(is_found) = searches.iter_mut().find_map(Search::follow_next_edge) {
                return is_found;
            }
        }
    }

    fn list_ends(&self) -> [((FlightId, Direction), (WaitKind, FlightId)); 2] {
        let WaitEdge { waiter, awaited, kind } = *self;
        [
            ((waiter, Direction::WaitsFor), (kind, awaited)),
            ((awaited, Direction::AwaitedBy), (kind, waiter)),
        ]
    }
}

impl Drop for WaitEdge {
    fn drop(&mut self) {
        for (node, neighbor) in self.list_ends() {
            GRAPH.update(&node, |neighbors| match neighbors.get_mut(&neighbor) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = neighbors.remove(&neighbor),
            });
        }
    }
}

/// A depth-first search that follows one edge at a time.
struct Search {
    direction: Direction,
    target: FlightId,
    max_kind: WaitKind,
    /// The current path: each node, and the bound after which its unvisited neighbours lie.
    path: Vec<(FlightId, Bound<(WaitKind, FlightId)>)>,
    visited: HashSet<FlightId>,
}

impl Search {
    fn new(start: FlightId, direction: Direction, target: FlightId, max_kind: WaitKind) -> Self {
        Search {
            direction,
            target,
            max_kind,
            path: vec![(start, Bound::Unbounded)],
            visited: HashSet::new(),
        }
    }

    /// Returns whether the target is reachable, once that is known.
    fn follow_next_edge(&mut self) -> Option<bool> {
        let Some((node, bound)) = self.path.last_mut() else { return Some(false) };
        if *node == self.target {
            return Some(true);
        }
        let get_next = |neighbors: &Neighbors| {
            neighbors.range((*bound, Bound::Unbounded)).next().map(|(id, _)| *id)
        };
        match GRAPH.read(&(*node, self.direction), get_next).flatten() {
            Some((kind, neighbor)) if kind <= self.max_kind => {
                *bound = Bound::Excluded((kind, neighbor));
                if self.visited.insert(neighbor) {
                    self.path.push((neighbor, Bound::Unbounded));
                }
            }
            _ => _ = self.path.pop(),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_edge(waiter: u64, awaited: u64, kind: WaitKind) -> WaitEdge {
        let [waiter, awaited] =
            [waiter, awaited].map(|sequence| FlightId { cache_id: u64::MAX, sequence });
        WaitEdge::new(waiter, awaited, kind)
    }

    #[test]
    fn cycle_is_found_only_while_every_edge_exists() {
        let connect = |waiter, awaited| create_edge(waiter, awaited, WaitKind::Required);
        let diamond = [connect(1, 2), connect(1, 3), connect(2, 4), connect(3, 4)];
        assert!(!diamond.iter().any(WaitEdge::is_in_cycle));
        let (first, second) = (connect(4, 5), connect(5, 1));
        assert!(second.is_in_cycle() && connect(6, 6).is_in_cycle());
        drop(first);
        assert!(!second.is_in_cycle());
    }

    #[test]
    fn cycle_through_optional_edge_is_reported_only_to_that_edge() {
        let optional = create_edge(10, 11, WaitKind::Optional);
        let required = create_edge(11, 10, WaitKind::Required);
        assert_eq!((optional.is_in_cycle(), required.is_in_cycle()), (true, false));
    }
}
