//! Looks up the ids of one batch call, and assembles its output in the order of the request.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::id_set::IdSet;
use super::shape::{BatchShape, ExtraRows};
use crate::engine::{BatchRequest, BatchResults, Lookup, Miss, WindowOptions};
use crate::types::{CachedResult, Key, KeyRef, Value, downcast_result, downcast_value};

/// The synchronous part of a call. The expansion visits each element of `keys` in each pass: the first
/// pass looks it up, and a second one, only if a refresh is due, finds the keys to refresh with it.
pub struct BatchLookup<'a, X: ?Sized, C, Id, V, Row> {
    distinct_ids: IdSet<'a, X>,
    pass_count: u8,
    state: BatchMiss<C, Id, V, Row>,
}

/// A call that has to wait, or to start a refresh.
pub struct BatchMiss<C, Id, V, Row> {
    shape: BatchShape<C, Id, V, Row>,
    /// The values that precede the first miss.
    output: C,
    /// The ids from the first miss on, each with its value, or with `None` if it is a miss.
    remaining: Vec<(Id, Option<V>)>,
    /// Every id of the call.
    requested_ids: Vec<Id>,
    request: BatchRequest,
}

impl<'a, X, C, Id, V, Row> BatchLookup<'a, X, C, Id, V, Row>
where
    X: Hash + Eq + ToOwned<Owned = Id> + ?Sized,
    Id: Key,
    V: Value,
{
    /// `id_count` includes repeated ids.
    #[inline]
    pub fn new(shape: BatchShape<C, Id, V, Row>, id_count: usize) -> Self {
        let state = BatchMiss {
            shape,
            output: (shape.create_output)(id_count),
            remaining: Vec::new(),
            requested_ids: Vec::new(),
            request: BatchRequest::default(),
        };
        BatchLookup { distinct_ids: IdSet::new(id_count), pass_count: 0, state }
    }

    /// Returns whether the expansion has to visit the ids, for the first time or again.
    #[inline]
    pub fn start_pass(&mut self) -> bool {
        self.pass_count += 1;
        let misses = &self.state.request.misses;
        self.pass_count == 1
            || self.pass_count == 2 && misses.iter().any(|(miss, _)| miss.is_refresh())
    }

    /// `look_up` looks up `key`, which is the cache key of `id`. `shape` is passed again, because as a
    /// constant argument its functions are inlined.
    #[inline(always)]
    pub fn visit_id(
        &mut self,
        shape: BatchShape<C, Id, V, Row>,
        id: &'a X,
        key: &impl KeyRef,
        look_up: impl FnOnce() -> Lookup<V>,
    ) {
        if self.pass_count > 1 {
            return self.add_refresh_candidate(id, key);
        }
        if !self.distinct_ids.insert_id(id) {
            return;
        }
        let state = &mut self.state;
        match look_up() {
            Lookup::Hit(CachedResult::Value(value)) if state.remaining.is_empty() => {
                (shape.append_value)(&mut state.output, &|| id.to_owned(), value);
            }
            Lookup::Hit(CachedResult::None | CachedResult::NotFound) => {}
            lookup => state.add_lookup(id.to_owned(), lookup),
        }
    }

    #[cold]
    fn add_refresh_candidate(&mut self, id: &X, key: &impl KeyRef) {
        let BatchRequest { misses, refresh_candidates, .. } = &mut self.state.request;
        let key = misses[0].0.erase_key(key);
        if misses[0].0.is_refresh_candidate(&key) {
            refresh_candidates.push((key, Arc::new(id.to_owned())));
        }
    }

    /// Returns the output if every id was a hit.
    #[inline]
    #[allow(clippy::result_large_err, reason = "boxing would add an allocation to each miss")]
    pub fn finish(self) -> Result<CachedResult<C>, BatchMiss<C, Id, V, Row>> {
        let BatchLookup { distinct_ids, mut state, .. } = self;
        if state.remaining.is_empty() {
            return Ok(CachedResult::Value(state.output));
        }
        state.requested_ids = distinct_ids.into_ids().map(X::to_owned).collect();
        Err(state)
    }
}

impl<C, Id: Key, V: Value, Row> BatchMiss<C, Id, V, Row> {
    #[inline(never)]
    fn add_lookup(&mut self, id: Id, lookup: Lookup<V>) {
        match lookup {
            Lookup::Hit(result) => {
                if let CachedResult::Value(value) = result {
                    self.remaining.push((id, Some(value)));
                }
            }
            Lookup::Miss(miss) => {
                self.request.misses.push((miss, Arc::new(id.clone())));
                self.remaining.push((id, None));
            }
        }
    }

    /// Gives each missed key the call's `tags`.
    #[must_use]
    pub fn with_tags(mut self, names: &[&str]) -> Self {
        let add_tags = |(miss, id): (Miss, _)| (miss.with_tags(names), id);
        self.request.misses = self.request.misses.into_iter().map(add_tags).collect();
        self
    }

    /// Applies `window`. Calls are merged only if they have the same `group_key`.
    #[must_use]
    pub fn with_window(mut self, duration: Duration, group_key: &impl KeyRef) -> Self {
        let create_options = |(miss, _): &(Miss, _)| WindowOptions {
            duration,
            group_key: miss.erase_key(group_key),
        };
        self.request.window = self.request.misses.first().map(create_options);
        self
    }

    pub(super) fn get_shape(&self) -> BatchShape<C, Id, V, Row> {
        self.shape
    }

    pub(super) fn take_request(&mut self) -> BatchRequest {
        std::mem::take(&mut self.request)
    }

    /// Extra rows follow the others. One is omitted if the call has its id from another source.
    pub(super) fn build_output(self, loaded: BatchResults) -> C {
        let BatchMiss { shape, mut output, remaining, requested_ids, .. } = self;
        let mut append =
            |id: &Id, value: V| (shape.append_value)(&mut output, &|| id.clone(), value);
        let mut results = loaded.results.into_iter();
        for (id, value) in remaining {
            let result =
                value.map(CachedResult::Value).or_else(|| results.next().map(downcast_result::<V>));
            if let Some(CachedResult::Value(value)) = result {
                append(&id, value);
            }
        }
        if loaded.extra_rows.is_empty() {
            return output;
        }
        let mut known_ids: HashSet<&Id> = requested_ids.iter().collect();
        for ExtraRows { duplicate, unrequested } in loaded.extra_rows.iter().map(downcast_value) {
            let new_rows = unrequested.iter().filter(|(id, _)| !known_ids.contains(id));
            for (id, value) in duplicate.iter().chain(new_rows) {
                append(id, V::clone(value));
            }
            known_ids.extend(unrequested.iter().map(|(id, _)| id));
        }
        output
    }
}
