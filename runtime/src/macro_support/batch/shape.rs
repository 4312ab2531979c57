//! Converts between a batch function's output collection and the values of its entries.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use crate::engine::{ChunkRows, KeyResult};
use crate::macro_support::return_adapter::AdapterFactory;
use crate::macro_support::return_probes::ReturnTypeProbe;
use crate::macro_support::specialization::TypeProbe;
use crate::types::{CachedResult, ErasedValue, Key, Value, downcast_value, erase_result};

/// A map that a batch function can return.
#[allow(missing_docs)]
pub trait BatchMap: IntoIterator<Item = (Self::Id, Self::Value)> {
    type Id;
    type Value;

    fn create_map(capacity: usize) -> Self;

    fn insert_value(&mut self, id: Self::Id, value: Self::Value);
}

impl<K: Hash + Eq, V, S: BuildHasher + Default> BatchMap for HashMap<K, V, S> {
    type Id = K;
    type Value = V;

    fn create_map(capacity: usize) -> Self {
        HashMap::with_capacity_and_hasher(capacity, S::default())
    }

    fn insert_value(&mut self, id: K, value: V) {
        self.insert(id, value);
    }
}

impl<K: Ord, V> BatchMap for BTreeMap<K, V> {
    type Id = K;
    type Value = V;

    fn create_map(_: usize) -> Self {
        BTreeMap::new()
    }

    fn insert_value(&mut self, id: K, value: V) {
        self.insert(id, value);
    }
}

/// How an entry represents an id that has at most one row.
#[allow(missing_docs)]
pub trait EntryKind {
    type Value<Row>;

    fn wrap_row<Row>(row: Row) -> Self::Value<Row>;

    fn unwrap_row<Row>(value: Self::Value<Row>) -> Option<Row>;

    /// The value of an id that has no row, or `None` if such an id is "not found".
    fn create_absent_value<Row>() -> Option<Self::Value<Row>>;
}

/// An entry's value is the row.
pub enum RowEntry {}

/// For `cache_none`: an entry's value is an `Option` of the row.
pub enum OptionalEntry {}

impl EntryKind for RowEntry {
    type Value<Row> = Row;

    fn wrap_row<Row>(row: Row) -> Row {
        row
    }

    fn unwrap_row<Row>(value: Row) -> Option<Row> {
        Some(value)
    }

    fn create_absent_value<Row>() -> Option<Row> {
        None
    }
}

impl EntryKind for OptionalEntry {
    type Value<Row> = Option<Row>;

    fn wrap_row<Row>(row: Row) -> Option<Row> {
        Some(row)
    }

    fn unwrap_row<Row>(value: Option<Row>) -> Option<Row> {
        value
    }

    fn create_absent_value<Row>() -> Option<Option<Row>> {
        Some(None)
    }
}

type GetIdFn<Row, Id> = fn(&Row) -> Id;

/// Passes each id and value of an output to the callback.
type SplitFn<C, Id, V, Row> = fn(C, GetIdFn<Row, Id>, &mut dyn FnMut(Id, V));

/// The operations on an output `C`, whose entries have values of type `V`.
pub struct BatchShape<C, Id, V, Row> {
    pub(super) create_output: fn(usize) -> C,
    /// Only a map evaluates the id.
    pub(super) append_value: fn(&mut C, &dyn Fn() -> Id, V),
    split_output: SplitFn<C, Id, V, Row>,
    /// `row_key` or `group_by`.
    get_id: GetIdFn<Row, Id>,
    create_absent_value: fn() -> Option<V>,
    /// Set for `group_by`.
    merge_groups: Option<fn(&mut V, V)>,
}

/// The rows of one chunk that belong to no entry.
#[derive(Clone)]
pub(super) struct ExtraRows<Id, V> {
    /// The rows of a requested id, after its first.
    pub(super) duplicate: Vec<(Id, V)>,
    pub(super) unrequested: Vec<(Id, V)>,
}

impl<C, Id, V, Row> Clone for BatchShape<C, Id, V, Row> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C, Id, V, Row> Copy for BatchShape<C, Id, V, Row> {}

/// Returns the probe of the owned form of an element of `keys`.
pub fn probe_id<'a, X: ToOwned + ?Sized + 'a>(
    _: impl Iterator<Item = &'a X>,
) -> TypeProbe<X::Owned> {
    TypeProbe::NEW
}

#[allow(missing_docs)]
impl<M: BatchMap> TypeProbe<M> {
    #[inline]
    pub fn create_map_shape<Kind: EntryKind>(
        self,
    ) -> BatchShape<M, M::Id, Kind::Value<M::Value>, Infallible> {
        BatchShape {
            create_output: M::create_map,
            append_value: |map, get_id, value| {
                if let Some(row) = Kind::unwrap_row::<M::Value>(value) {
                    map.insert_value(get_id(), row);
                }
            },
            split_output: |map, _, accept| {
                map.into_iter().for_each(|(id, row)| accept(id, Kind::wrap_row(row)))
            },
            get_id: |never| match *never {},
            create_absent_value: Kind::create_absent_value::<M::Value>,
            merge_groups: None,
        }
    }
}

#[allow(missing_docs)]
impl<Row> TypeProbe<Vec<Row>> {
    #[inline]
    pub fn create_row_key_shape<Kind: EntryKind, Id>(
        self,
        get_id: GetIdFn<Row, Id>,
    ) -> BatchShape<Vec<Row>, Id, Kind::Value<Row>, Row> {
        BatchShape {
            create_output: Vec::with_capacity,
            append_value: |rows, _, value| {
                if let Some(row) = Kind::unwrap_row::<Row>(value) {
                    rows.push(row);
                }
            },
            split_output: |rows, get_id, accept| {
                rows.into_iter().for_each(|row| accept(get_id(&row), Kind::wrap_row(row)));
            },
            get_id,
            create_absent_value: Kind::create_absent_value::<Row>,
            merge_groups: None,
        }
    }

    #[inline]
    pub fn create_group_by_shape<Id>(
        self,
        get_id: GetIdFn<Row, Id>,
    ) -> BatchShape<Vec<Row>, Id, Vec<Row>, Row> {
        BatchShape {
            create_output: Vec::with_capacity,
            append_value: |rows, _, group| rows.extend(group),
            split_output: |rows, get_id, accept| {
                rows.into_iter().for_each(|row| accept(get_id(&row), vec![row]));
            },
            get_id,
            create_absent_value: || Some(Vec::new()),
            merge_groups: Some(Extend::extend),
        }
    }
}

impl<C, Id, V, Row> BatchShape<C, Id, V, Row> {
    /// Returns the probe of the type by which the output identifies a value.
    pub fn probe_id(&self) -> TypeProbe<Id> {
        TypeProbe::NEW
    }

    /// Returns the adapter of the equivalent single-key function, for the options about values.
    pub fn get_entry_adapter(&self) -> AdapterFactory<Option<V>, V, Infallible> {
        || {
            <&TypeProbe<Option<V>> as ReturnTypeProbe>::stampede_probe_return_type(&&TypeProbe::NEW)
                .0
        }
    }
}

impl<C, Id: Key, V: Value, Row> BatchShape<C, Id, V, Row> {
    /// Matches the rows of `output` to `ids` by their keys, never by position or count.
    pub(super) fn assign_rows(&self, ids: &[ErasedValue], output: C) -> ChunkRows {
        let indices: HashMap<&Id, usize, foldhash::fast::RandomState> =
            ids.iter().map(downcast_value).zip(0..).collect();
        let mut values: Vec<(Option<V>, bool)> = ids.iter().map(|_| (None, false)).collect();
        let mut extra = ExtraRows { duplicate: Vec::new(), unrequested: Vec::new() };
        (self.split_output)(output, self.get_id, &mut |id, value| {
            let Some(&index) = indices.get(&id) else { return extra.unrequested.push((id, value)) };
            match (&mut values[index], self.merge_groups) {
                ((slot @ None, _), _) => *slot = Some(value),
                ((Some(group), _), Some(merge_groups)) => merge_groups(group, value),
                ((Some(_), has_duplicate), None) => {
                    *has_duplicate = true;
                    extra.duplicate.push((id, value));
                }
            }
        });
        // An unrequested row may be the answer for an absent id, as `bob` is for `Bob` in a
        // case-insensitive database.
        let unrequested_count = extra.unrequested.len();
        let is_absence_certain = unrequested_count == 0;
        let create_result = |(value, has_duplicate): (Option<V>, bool)| {
            let is_complete = !has_duplicate && (value.is_some() || is_absence_certain);
            let value = value.or_else(self.create_absent_value);
            let result = erase_result(value.map_or(CachedResult::None, CachedResult::Value));
            KeyResult { result, is_complete }
        };
        let has_extra_rows = !is_absence_certain || !extra.duplicate.is_empty();
        let mut results: Vec<_> = values.into_iter().map(create_result).collect();
        if indices.len() < ids.len() {
            // `indices` has only the last position of a repeated id.
            results =
                ids.iter().map(|id| results[indices[downcast_value::<Id>(id)]].clone()).collect();
        }
        let extra_rows = has_extra_rows.then(|| Arc::new(extra) as ErasedValue);
        ChunkRows { results, extra_rows, unrequested_count }
    }
}
