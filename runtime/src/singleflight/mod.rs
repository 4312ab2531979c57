//! Singleflight: for each key, the loads that are running and the callers that wait for them.
//!
//! This module is a state machine. It reads no clock, spawns no task and knows nothing of the store:
//! the engine supplies the time, and the type parameters `L` (its data for a load) and `O` (the outcome
//! that a load shares).

mod detached_limit;
mod flight;
mod load_record;
mod load_set;
mod slot;
mod table;
#[cfg(test)]
mod tests;
mod wait_queue;
mod watchdog;

pub(crate) use detached_limit::{DetachedLoadLimit, DetachedPermit, MAX_DETACHED_LOADS};
pub(crate) use flight::{Admission, Flight};
pub(crate) use load_record::{LoadId, LoadRecord, NewLoad, Supersession};
pub(crate) use slot::FlightSlot;
pub(crate) use table::{DeferredWork, FlightTable};
pub(crate) use wait_queue::{OutcomeSlot, WaiterId};
