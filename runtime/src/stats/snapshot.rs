//! The public snapshots of cache, origin and Redis statistics.

use std::fmt;

use super::Histogram;

/// The result of [`all_stats`](crate::all_stats). `Display` formats it as tables.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// One element per cache. The caches of one generic function, or of one method's instances, share a name.
    pub caches: Vec<Stats>,
    /// One element per origin.
    pub origins: Vec<OriginStats>,
}

/// A snapshot of one cache's statistics. `Display` formats it as a table.
///
/// Each call is counted once, by the result of its initial lookup: as a fresh, stale or negative hit,
/// as a miss, or as coalesced. Calls under [`bypass`](crate::bypass) are not counted. Counters are read
/// one at a time, so a snapshot can include only part of the counts of a concurrent call.
///
/// # Examples
///
/// ```
/// use stampede_cached::{Cache, stampede_cached};
///
/// static SQUARES: Cache<u64, u64> = Cache::new();
///
/// #[stampede_cached(ttl = "60s", cache = SQUARES)]
/// async fn compute_square(n: u64) -> u64 {
///     n * n
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// compute_square(3).await;
/// compute_square(3).await;
/// let stats = SQUARES.stats();
/// assert_eq!((stats.misses, stats.fresh_hits, stats.hit_ratio()), (1, 1, 0.5));
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The `name` option, or the function's path. Empty until the function's first call.
    pub name: String,
    /// Whether loads run in the caller's task instead of a spawned task.
    pub inline: bool,
    /// Calls served a fresh value.
    pub fresh_hits: u64,
    /// Calls served a stale value without waiting.
    pub stale_hits: u64,
    /// Calls served a negative entry, or rejected by `exists`.
    pub negative_hits: u64,
    /// Calls that started a load and waited for it.
    pub misses: u64,
    /// Calls that waited for another call's load.
    pub coalesced: u64,
    /// Calls that waited and were then served a stale value, after a failure, a rejection or a timeout.
    pub fallbacks: u64,
    /// Calls rejected by a timeout, a busy origin or an open circuit breaker.
    pub refusals: u64,
    /// Loads started, by cause.
    pub loads: LoadCauses,
    /// Loads ended, by outcome.
    pub outcomes: LoadOutcomes,
    /// Loads that failed with no caller waiting for them.
    pub background_failures: u64,
    /// Rows that a batch function's body returned for ids that it was not given. They are not stored.
    pub unrequested_rows: u64,
    /// The execution time of the function's body.
    pub load_time: Histogram,
    /// Loads that are running or queued.
    pub loads_running: u64,
    /// Entries evicted to stay within `capacity`.
    pub evictions: u64,
    /// Stored entries, including expired or invalidated ones that the sweep has not removed yet.
    pub entries: u64,
    /// The total weight of the stored entries. Equals `entries` if there is no `weight` option.
    pub weight: u64,
    /// The Redis statistics of a distributed cache. A load served from Redis is counted in `loads` and
    /// `outcomes`, but not in `load_time`.
    #[cfg(feature = "redis")]
    pub redis: Option<RedisStats>,
}

impl Stats {
    /// Returns the number of calls that were served without waiting.
    pub fn hits(&self) -> u64 {
        self.fresh_hits + self.stale_hits + self.negative_hits
    }

    /// Returns the fraction of calls that were served without waiting, from 0.0 to 1.0.
    pub fn hit_ratio(&self) -> f64 {
        self.hits() as f64 / (self.hits() + self.misses + self.coalesced).max(1) as f64
    }
}

/// Loads started, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadCauses {
    /// A caller found no servable entry.
    pub miss: u64,
    /// XFetch refreshed an entry before its expiry.
    pub early: u64,
    /// A stale hit triggered revalidation.
    pub stale: u64,
    /// The `refresh_ahead` schedule was due.
    pub timer: u64,
}

impl LoadCauses {
    /// Returns the number of loads started for any cause.
    pub fn total(&self) -> u64 {
        self.miss + self.early + self.stale + self.timer
    }
}

/// Loads ended, by outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadOutcomes {
    /// The body returned a value.
    pub value: u64,
    /// The body returned "not found".
    pub not_found: u64,
    /// The body returned any other error.
    pub error: u64,
    /// The body panicked.
    pub panic: u64,
    /// The load timed out.
    pub timeout: u64,
    /// The origin rejected the load before its body started.
    pub refused: u64,
    /// The load was cancelled, abandoned or replaced before it ended.
    pub dropped: u64,
}

impl LoadOutcomes {
    /// Returns the number of errors, panics and timeouts.
    pub fn failures(&self) -> u64 {
        self.error + self.panic + self.timeout
    }
}

/// A snapshot of one [`Origin`](crate::Origin). `Display` formats it as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OriginStats {
    /// The origin's name.
    pub name: String,
    /// The maximum number of concurrent loads, or `None` for no limit.
    pub limit: Option<usize>,
    /// Loads that hold a permit.
    pub permits_in_use: usize,
    /// Loads that are waiting for a permit.
    pub queued: usize,
    /// The circuit breaker's state; `Closed` if the origin has no breaker.
    pub breaker: BreakerState,
}

/// The state of an [`Origin`](crate::Origin)'s circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    /// Loads are admitted.
    Closed,
    /// Loads are rejected.
    Open,
    /// One load is admitted as a probe, to test whether the backend has recovered.
    HalfOpen,
}

impl fmt::Display for BreakerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            BreakerState::Closed => "closed",
            BreakerState::Open => "open",
            BreakerState::HalfOpen => "half-open",
        })
    }
}

/// The state of this process's Redis connection.
#[cfg(feature = "redis")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ConnectionState")]
pub enum LinkState {
    /// [`install`](crate::redis::install) has not been called. Distributed caches are local.
    #[default]
    NotInstalled,
    /// The first connection is being established. A call waits for it for at most the `deadline`.
    Connecting,
    /// Loads and write operations are shared through Redis.
    Up,
    /// A command exceeded the `deadline`. Calls load locally until a heartbeat completes within it.
    Slow,
    /// There is no connection. Calls load locally, and write operations are queued for replay.
    Down,
}

/// A distributed cache's Redis statistics, since the process started.
#[cfg(feature = "redis")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RedisStats {
    /// Loads served from Redis, immediately or after a lease wait, without running the body.
    pub hits: u64,
    /// Loads that acquired the lease and ran the body.
    pub misses: u64,
    /// Loads that waited for another process's lease.
    pub lease_waits: u64,
    /// Commands that failed or exceeded the `deadline`.
    pub errors: u64,
    /// Stored values that could not be decoded, and were loaded again.
    pub decode_failures: u64,
    /// Values not written to Redis, because they are too large or they or their key cannot be encoded.
    pub unshared: u64,
    /// The state of the connection, which all caches share.
    pub link: LinkState,
}
