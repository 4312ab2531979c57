//! The counters and rate-limited warnings of one distributed cache.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use redis::RedisError;

use crate::stats::{LinkState, RedisStats};
use crate::time::{LogRateLimiter, clock};

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub(super) fn increment(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Counters {
    cache: &'static str,
    pub(super) hits: Counter,
    pub(super) misses: Counter,
    pub(super) lease_waits: Counter,
    pub(super) errors: Counter,
    decode_failures: Counter,
    unshared: Counter,
    error_warning: LogRateLimiter,
    decode_warning: LogRateLimiter,
    unshared_warning: LogRateLimiter,
    has_warned_not_installed: AtomicBool,
}

impl Counters {
    pub(super) fn new(cache: &'static str) -> Self {
        Self { cache, ..Self::default() }
    }

    pub(super) fn warn_not_installed(&self) {
        if !self.has_warned_not_installed.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                cache = self.cache,
                "this cache is local until `redis::install` is called"
            );
        }
    }

    pub(super) fn record_error(&self, error: &RedisError) {
        self.errors.increment();
        // The connection logs its own timeouts, once for all caches.
        if !error.is_timeout() && self.error_warning.try_acquire(clock::now()) {
            let cause = describe_error(error);
            tracing::warn!(cache = self.cache, %cause, "a Redis command failed; loading locally");
        }
    }

    pub(super) fn record_decode_failure(&self, cause: impl Display) {
        self.decode_failures.increment();
        if self.decode_warning.try_acquire(clock::now()) {
            tracing::warn!(
                cache = self.cache,
                %cause,
                "a value in Redis was not used; if its type changed, raise the cache's `version`"
            );
        }
    }

    pub(super) fn record_unshared_value(&self, cause: impl Display) {
        self.unshared.increment();
        if self.unshared_warning.try_acquire(clock::now()) {
            tracing::warn!(cache = self.cache, %cause, "a value was not written to Redis");
        }
    }

    pub(super) fn get_snapshot(&self, link: LinkState) -> RedisStats {
        RedisStats {
            hits: self.hits.get(),
            misses: self.misses.get(),
            lease_waits: self.lease_waits.get(),
            errors: self.errors.get(),
            decode_failures: self.decode_failures.get(),
            unshared: self.unshared.get(),
            link,
        }
    }
}

/// Returns the text of `error`, with the fix if its cause is the configuration.
pub(super) fn describe_error(error: &RedisError) -> String {
    let text = error.to_string();
    let is_acl_error = error.code() == Some("NOPERM")
        || ["ACL failure", "The user executing the script"].iter().any(|part| text.contains(part));
    if is_acl_error {
        format!(
            "{text}; the Redis user lacks an ACL right: `ACL LOG` names it, and docs/redis.md lists them all"
        )
    } else if matches!(error.code(), Some("CROSSSLOT" | "MOVED")) {
        format!("{text}; a Cluster needs `Config::cluster`")
    } else {
        text
    }
}
