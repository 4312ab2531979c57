//! Stops cache stampedes in async functions, with one attribute.
//!
//! ```
//! use stampede_cached::stampede_cached;
//! # #[derive(Clone)] struct Pool;
//! # #[derive(Clone)] struct User;
//! # impl Pool { async fn find(&self, _: u64) -> anyhow::Result<Option<User>> { Ok(Some(User)) } }
//!
//! #[stampede_cached(ttl = "60s", jitter = 0.1, swr = "30s", negative = "5s", skip(db))]
//! async fn user(db: &Pool, id: u64) -> anyhow::Result<Option<User>> {
//!     db.find(id).await
//! }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() { assert!(user(&Pool, 7).await.unwrap().is_some()); }
//! ```
//!
//! The signature, the body and the call sites are unchanged. The function then has:
//!
//! - **Singleflight:** concurrent calls with the same arguments share one load, which continues if its
//!   callers are cancelled.
//! - **Early refresh (XFetch):** a hot entry is refreshed shortly before it expires, so no caller waits.
//! - **Stale-while-revalidate:** for `swr` after its `ttl`, a value is served while one refresh runs.
//! - **Negative caching:** `None` is stored for `negative`. An error is never stored as a value.
//! - **Dependency tracking:** invalidating a value also invalidates the cached values built from it.
//!
//! [`macro@stampede_cached`] lists the options. [`Cache`] names a function's entries so that they can
//! be invalidated, [`Origin`] limits the load on a backend, [`all_stats`] and [`observe`] report
//! statistics, [`get_control`] changes settings at run time, and [`isolate`] separates tests.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod api;
mod context;
mod engine;
mod invalidation;
mod limiter;
mod macro_support;
#[cfg(any(feature = "opentelemetry", feature = "prometheus"))]
mod metrics;
mod policy;
#[cfg(feature = "redis")]
pub mod redis;
mod registry;
mod remote;
mod singleflight;
mod standalone;
mod stats;
mod store;
mod support;
mod time;
mod types;

pub use api::{
    Cache, Control, Isolation, Origin, all_stats, bypass, bypass_sync, expire_tag, get_control,
    invalidate_tag, isolate, observe, observe_sync, propagate_task_local, refresh, refresh_sync,
    set_default_mode, shutdown,
};
pub use context::{Observation, Served};
#[doc(hidden)]
pub use macro_support::exports as __private;
#[cfg(feature = "opentelemetry")]
pub use metrics::opentelemetry;
#[cfg(feature = "prometheus")]
pub use metrics::prometheus;
pub use policy::Mode;
pub use remote::Delivery;
pub use standalone::CacheBuilder;
pub use stats::{BreakerState, Histogram, LoadCauses, LoadOutcomes, OriginStats, Report, Stats};
pub use types::{Description, Error, Key, RemovalCause, SettingError, ToKey, Value};

/// Caches a function, async or synchronous, with one load at a time for each key.
///
/// The signature, the body and the call sites stay as they are, and nothing is generated beside the
/// function. To reach its entries, name a [`Cache`]; to keep tests apart, see [`isolate`].
///
#[doc = include_str!("../options.md")]
pub use stampede_cached_macros::stampede_cached;
