//! The rules for an entry's lifetime, as pure functions of the attribute's options.

mod backoff;
mod freshness;
mod mode;

use std::time::Duration;

pub(crate) use backoff::compute_backoff;
pub(crate) use freshness::{
    DelayReason, EntryTiming, Freshness, LookupDecision, NO_EARLY_REFRESH_SAMPLE, RefreshDelay,
};
pub use mode::Mode;

use crate::time::saturating_mul_f64;
use crate::types::{CachedResult, ErasedResult, ErasedValue, RemovalListener};

const DEFAULT_CAPACITY: usize = 10_000;

/// The bounds on how many weightless entries fill a cache whose capacity is a weight.
const MIN_WEIGHTLESS_ENTRY_COUNT: usize = 4_096;
const MAX_WEIGHTLESS_ENTRY_COUNT: usize = 100_000;

/// About the bytes that an entry occupies apart from the contents of its key and its value.
const ENTRY_OVERHEAD_BYTES: usize = 160;

/// An option's closure over the value.
pub(crate) type ValueFn<R> = Box<dyn Fn(&ErasedValue) -> R + Send + Sync>;

/// One cache's options, each in the field of its name. A window of zero is disabled.
#[allow(missing_docs)]
pub struct Policy {
    pub ttl: Duration,
    /// `ttl`, if it is a closure. The field `ttl` is then an upper bound on its result.
    pub ttl_fn: Option<ValueFn<Duration>>,
    pub jitter: f64,
    pub beta: f64,
    pub swr: Duration,
    pub stale_if_error: Duration,
    pub negative: Duration,
    /// The `idle` period of `refresh_ahead`.
    pub refresh_ahead: Option<Duration>,
    pub capacity: usize,
    /// `weight`.
    pub weigher: Option<ValueFn<usize>>,
    /// `cache_if`, or the default that rejects an `Err` inside the value.
    pub cache_if: Option<ValueFn<bool>>,
    pub value_tags: Option<ValueFn<Vec<String>>>,
    pub timeout: Option<Duration>,
    pub soft_timeout: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub time_to_idle: Option<Duration>,
    pub on_removal: Option<RemovalListener>,
    /// Whether the function has `previous`, for which a value is kept past its stale windows.
    pub keeps_expired_values: bool,
    /// Whether the function has `tags`.
    pub has_tags: bool,
    pub untracked: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Policy {
            ttl: Duration::MAX,
            ttl_fn: None,
            jitter: 0.0,
            beta: 1.0,
            swr: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            negative: Duration::ZERO,
            refresh_ahead: None,
            capacity: DEFAULT_CAPACITY,
            weigher: None,
            cache_if: None,
            value_tags: None,
            timeout: None,
            soft_timeout: None,
            max_wait: None,
            time_to_idle: None,
            on_removal: None,
            keeps_expired_values: false,
            has_tags: false,
            untracked: false,
        }
    }
}

impl Policy {
    /// Checks the options that are expressions. The macro has checked those that are literals.
    pub(crate) fn validate(&self, cache_name: &str) {
        let Policy { jitter, beta, .. } = self;
        assert!(
            (0.0..=1.0).contains(jitter),
            "stampede_cached: `jitter` of {cache_name} is {jitter}; give a fraction from 0.0 to 1.0"
        );
        assert!(
            beta.is_finite() && *beta >= 0.0,
            "stampede_cached: `beta` of {cache_name} is {beta}; give a finite number, 0.0 or more"
        );
    }

    /// How long `result` stays fresh, including jitter. See also `keeps_stale_value`.
    ///
    /// `ttl_setting` is the cache's current `ttl`, which an operator may have changed.
    pub(crate) fn compute_ttl(&self, result: &ErasedResult, ttl_setting: Duration) -> Duration {
        match (result, &self.ttl_fn) {
            (CachedResult::Value(value), Some(ttl_fn)) => {
                self.apply_ttl_jitter(ttl_fn(value).min(ttl_setting))
            }
            (CachedResult::Value(_), None) => self.apply_ttl_jitter(ttl_setting),
            _ => self.apply_jitter(self.negative, self.jitter),
        }
    }

    /// Whether `result` is stored for the stale windows although its ttl is zero. Only a closure's zero
    /// means that; a setting of zero stores nothing.
    pub(crate) fn keeps_stale_value(&self, result: &ErasedResult, ttl_setting: Duration) -> bool {
        self.ttl_fn.is_some()
            && result.get_value().is_some()
            && !ttl_setting.is_zero()
            && !self.get_stale_window().is_zero()
    }

    /// A closure's ttl can be a token's expiry, so jitter only shortens it.
    pub(crate) fn apply_ttl_jitter(&self, ttl: Duration) -> Duration {
        self.apply_jitter(ttl, if self.ttl_fn.is_some() { 0.0 } else { self.jitter })
    }

    fn apply_jitter(&self, ttl: Duration, max_increase: f64) -> Duration {
        if self.jitter == 0.0 || ttl == Duration::MAX {
            return ttl;
        }
        saturating_mul_f64(ttl, 1.0 - self.jitter + fastrand::f64() * (self.jitter + max_increase))
    }

    /// Never zero, so that the number of entries stays bounded.
    ///
    /// A weightless entry (a negative entry, or a value of weight zero) is charged its size in bytes.
    /// The unit of `capacity` may not be bytes, so that charge is clamped to fractions of `capacity`.
    pub(crate) fn compute_weight(
        &self,
        result: &ErasedResult,
        capacity: usize,
        estimate_key_size: impl FnOnce() -> usize,
    ) -> u64 {
        let Some(weigher) = &self.weigher else { return 1 };
        let weight = result.get_value().map_or(0, weigher);
        if weight > 0 {
            return weight as u64;
        }
        let min_weight = capacity.div_ceil(MAX_WEIGHTLESS_ENTRY_COUNT).max(1);
        let max_weight = (capacity / MIN_WEIGHTLESS_ENTRY_COUNT).max(min_weight);
        ENTRY_OVERHEAD_BYTES.saturating_add(estimate_key_size()).clamp(min_weight, max_weight)
            as u64
    }

    /// Whether `cache_if` accepts `result`. It does not apply to "not found".
    pub(crate) fn is_cacheable(&self, result: &ErasedResult) -> bool {
        self.cache_if
            .as_ref()
            .zip(result.get_value())
            .is_none_or(|(cache_if, value)| cache_if(value))
    }

    /// How long after its ttl a value can still be served.
    pub(crate) fn get_stale_window(&self) -> Duration {
        self.swr.max(self.stale_if_error)
    }
}
