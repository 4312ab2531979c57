//! The metrics exporters.
//!
//! `definitions` is the table of metrics, and `aggregate` evaluates it over the statistics of all
//! caches and origins. Each exporter only translates the resulting samples for its client library.
//! Statistics are read at collection time, so an exporter adds no work to a cached call.

mod aggregate;
mod definitions;
#[cfg(feature = "opentelemetry")]
pub mod opentelemetry;
#[cfg(feature = "prometheus")]
pub mod prometheus;
