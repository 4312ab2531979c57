//! Statistics: counters that are always enabled, and the snapshots that are read from them.
//!
//! This module holds plain data and reads no cache. Each component adds its own counters to a
//! [`Stats`] snapshot.

mod display;
mod histogram;
mod hits;
mod load_counters;
#[cfg(any(feature = "opentelemetry", feature = "prometheus"))]
mod merge;
mod snapshot;

pub use histogram::Histogram;
pub(crate) use hits::{HitCounters, HitKind};
pub(crate) use load_counters::{LoadCause, LoadCounters, LoadOutcome};
pub use snapshot::{BreakerState, LoadCauses, LoadOutcomes, OriginStats, Report, Stats};
#[cfg(feature = "redis")]
pub use snapshot::{LinkState, RedisStats};
