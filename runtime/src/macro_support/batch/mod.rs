//! The typed side of a batch function. An *id* is the owned form of an element of its `keys` argument.
//!
//! [`BatchLookup`] looks up each id and builds the output, which completes a fully cached call.
//! Otherwise the [`BatchMiss`] goes to the engine, and [`BatchShape`] converts each chunk's output to
//! one result for each id.

mod execution;
mod id_set;
mod lookup;
mod shape;

pub use lookup::{BatchLookup, BatchMiss};
pub use shape::{BatchShape, OptionalEntry, RowEntry, probe_id};

use super::specialization::{False, True, TypeProbe, specialize};

specialize! {
    /// Tests whether a batch function's output is a map.
    BatchMapProbe::stampede_probe_batch_map;
    [M: shape::BatchMap] &TypeProbe<M> => True = True;
    [C] TypeProbe<C> => False = False;
}

specialize! {
    /// Tests whether a batch function's output is a `Vec`.
    BatchRowsProbe::stampede_probe_batch_rows;
    [Row] &TypeProbe<Vec<Row>> => True = True;
    [C] TypeProbe<C> => False = False;
}

specialize! {
    /// Tests that a batch function's output is not inside an `Option`.
    BatchOptionProbe::stampede_probe_batch_option;
    [C] &TypeProbe<Option<C>> => False = False;
    [C, E] &TypeProbe<Result<Option<C>, E>> => False = False;
    [R] TypeProbe<R> => True = True;
}

specialize! {
    /// Tests whether an argument can be cloned for each chunk.
    BatchArgumentProbe::stampede_probe_batch_argument;
    [V: Clone] &TypeProbe<V> => True = True;
    [V] TypeProbe<V> => False = False;
}
