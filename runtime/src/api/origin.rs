//! [`Origin`]: the concurrency limit, queue bound and circuit breaker of one backend.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::limiter::{BreakerConfig, LimiterConfig, OriginLimiter};
use crate::registry::Registry;
use crate::stats::OriginStats;

/// A concurrency limit, a bounded queue and a circuit breaker, shared by every function that names it
/// with `origin = ..`.
///
/// Each of the three is optional. Clones share their state.
///
/// - A rejected call returns a servable stale value if there is one, and otherwise an
///   [`Error`](crate::Error). A rejection is never cached.
/// - Loads that a caller is waiting for acquire permits before background refreshes.
/// - A load releases its permit while it awaits another cached call, and loses it if it stalls.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use stampede_cached::{Origin, stampede_cached};
///
/// static DB: Origin = Origin::new("db").limit(16).queue(1_000).breaker(5, Duration::from_secs(10));
///
/// #[stampede_cached(ttl = "60s", stale_if_error = "1h", origin = DB)]
/// async fn get_price(id: u64) -> anyhow::Result<u32> {
///     Ok(5)
/// }
/// ```
///
/// To read the limits from configuration, store the origin in a `LazyLock` or in a field:
///
/// ```
/// # use std::sync::LazyLock;
/// # use stampede_cached::Origin;
/// # fn get_pool_size() -> usize { 16 }
/// static DB: LazyLock<Origin> = LazyLock::new(|| Origin::new("db").limit(get_pool_size()));
/// ```
///
/// # Panics
///
/// Using an origin panics if its limits were changed after it was first cloned or used.
#[doc(alias = "bulkhead", alias = "limiter", alias = "semaphore")]
pub struct Origin {
    config: LimiterConfig,
    limiter: OnceLock<Arc<OriginLimiter>>,
}

impl Origin {
    /// Creates an origin with no limits. `name` identifies it in statistics and logs.
    pub const fn new(name: &'static str) -> Self {
        let config =
            LimiterConfig { name, max_concurrency: None, max_queue_length: None, breaker: None };
        Origin { config, limiter: OnceLock::new() }
    }

    /// Runs at most `max_concurrency` loads concurrently. Further loads wait in a queue.
    ///
    /// # Panics
    ///
    /// Panics if `max_concurrency` is 0.
    #[must_use]
    #[doc(alias = "max_concurrency")]
    pub const fn limit(mut self, max_concurrency: usize) -> Self {
        assert!(max_concurrency > 0, "Origin::limit: `max_concurrency` is 0; pass at least 1");
        self.config.max_concurrency = Some(max_concurrency);
        self
    }

    /// Rejects loads with [`Error::Busy`](crate::Error::Busy) while `max_queue_length` loads are queued.
    #[must_use]
    #[doc(alias = "max_queue_length", alias = "load_shedding")]
    pub const fn queue(mut self, max_queue_length: usize) -> Self {
        self.config.max_queue_length = Some(max_queue_length);
        self
    }

    /// Adds a circuit breaker that opens after `failure_threshold` consecutive failed or stalled loads.
    ///
    /// An open breaker rejects loads with [`Error::CircuitOpen`](crate::Error::CircuitOpen) for
    /// `open_duration`, then admits one load as a probe. "Not found" counts as a success.
    ///
    /// # Panics
    ///
    /// Panics if `failure_threshold` is 0.
    #[must_use]
    #[doc(alias = "circuit_breaker")]
    pub const fn breaker(mut self, failure_threshold: u32, open_duration: Duration) -> Self {
        assert!(
            failure_threshold > 0,
            "Origin::breaker: `failure_threshold` is 0; pass at least 1"
        );
        self.config.breaker = Some(BreakerConfig { failure_threshold, open_duration });
        self
    }

    /// Returns the number of permits in use, the queue length and the circuit breaker's state.
    ///
    /// # Examples
    ///
    /// ```
    /// use stampede_cached::{BreakerState, Origin};
    ///
    /// static DB: Origin = Origin::new("db").limit(16);
    ///
    /// let stats = DB.stats();
    /// assert_eq!((stats.permits_in_use, stats.breaker), (0, BreakerState::Closed));
    /// ```
    pub fn stats(&self) -> OriginStats {
        self.get_limiter().get_stats()
    }

    /// Returns the limiter, or its isolated instance under [`isolate`](crate::isolate).
    pub(crate) fn get_limiter(&self) -> Arc<OriginLimiter> {
        let global_limiter = self.get_global_limiter();
        match Registry::get_isolated() {
            Some(registry) => {
                registry.get_isolated_instance(global_limiter, || self.create_limiter(&registry))
            }
            None => global_limiter.clone(),
        }
    }

    fn get_global_limiter(&self) -> &Arc<OriginLimiter> {
        let limiter = self.limiter.get_or_init(|| self.create_limiter(Registry::get_global()));
        assert!(
            *limiter.get_config() == self.config,
            "stampede_cached: origin {:?} was reconfigured after it was cloned or used, from {:?} to \
             {:?}; call `limit`, `queue` and `breaker` first",
            self.config.name,
            limiter.get_config(),
            self.config
        );
        limiter
    }

    fn create_limiter(&self, registry: &Registry) -> Arc<OriginLimiter> {
        let limiter = Arc::new(OriginLimiter::new(self.config));
        registry.add_limiter(&limiter);
        limiter
    }
}

impl Clone for Origin {
    fn clone(&self) -> Self {
        Origin { config: self.config, limiter: self.get_global_limiter().clone().into() }
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Origin").field(&self.config).finish()
    }
}
