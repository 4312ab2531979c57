//! Synchronous functions, caches without a function, and the options for conditions and removal.

mod builder;
mod conditions;
mod previous;
mod removal;
mod support;
mod synchronous;
