//! What [`observe`](crate::observe) collects.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::policy::Freshness;
use crate::time::clock;

/// How one cached call got its result, from the cheapest way to the most expensive.
#[doc(alias = "CacheStatus")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Served {
    /// From a fresh value.
    Hit,
    /// From a negative entry, or by `exists`.
    Negative,
    /// From a value past its ttl, under `swr` (stale-while-revalidate).
    Stale,
    /// From a value past its ttl, because a load failed, was rejected or was too slow (stale-if-error).
    Fallback,
    /// By waiting for another caller's load.
    Coalesced,
    /// By a load of its own.
    Miss,
    /// By running the body under [`bypass`](crate::bypass) or `bypass_if`, or in [`Mode::Disabled`](crate::Mode::Disabled).
    Bypass,
}

const SERVED_VARIANTS: [Served; 7] = {
    use Served::*;
    [Hit, Negative, Stale, Fallback, Coalesced, Miss, Bypass]
};

/// How the cached calls under [`observe`](crate::observe) were served.
///
/// The durations of hits are accurate to the kernel's tick, which is at most 10 ms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observation {
    counts: [u64; SERVED_VARIANTS.len()],
    age: Duration,
    fresh_for: Option<Duration>,
    stale_for: Duration,
}

impl Observation {
    /// How many calls were served in this way.
    pub fn count(&self, served: Served) -> u64 {
        self.counts[served as usize]
    }

    /// The most expensive way in which any call was served, or `None` if there were no calls.
    pub fn served(&self) -> Option<Served> {
        SERVED_VARIANTS.into_iter().rfind(|served| self.count(*served) > 0)
    }

    /// The age of the oldest data in any result, including data from nested cached calls: the value
    /// for an `Age` header.
    pub fn age(&self) -> Duration {
        self.age
    }

    /// The least remaining ttl of any result, or `None` if there were no calls.
    ///
    /// It is zero if a result was stale, failed or was not stored.
    pub fn fresh_for(&self) -> Option<Duration> {
        self.fresh_for
    }

    /// The longest time for which any result had been stale, or zero if none was: the negated `ttl` of
    /// a `Cache-Status` header.
    pub fn stale_for(&self) -> Duration {
        self.stale_for
    }
}

/// Only the task that polls the observed future writes to this, so it needs no read-modify-write.
#[derive(Default)]
pub(crate) struct Observer {
    counts: [AtomicU64; SERVED_VARIANTS.len()],
    max_age_nanos: AtomicU64,
    /// Inverted, so that zero is the initial value of a minimum.
    inverted_min_fresh_nanos: AtomicU64,
    max_stale_nanos: AtomicU64,
    parent: Option<Arc<Observer>>,
}

impl Observer {
    pub(crate) fn with_parent(parent: Option<Arc<Observer>>) -> Self {
        Observer { parent, ..Observer::default() }
    }

    #[inline]
    pub(crate) fn get_observation(&self) -> Observation {
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        let fresh_for = Duration::from_nanos(!self.inverted_min_fresh_nanos.load(Relaxed));
        Observation {
            counts,
            age: Duration::from_nanos(self.max_age_nanos.load(Relaxed)),
            fresh_for: counts.iter().any(|count| *count > 0).then_some(fresh_for),
            stale_for: Duration::from_nanos(self.max_stale_nanos.load(Relaxed)),
        }
    }

    pub(super) fn record(&self, served: Served, freshness: Freshness) {
        // A hit is not worth a reading of the precise clock. The coarse one can be before the load.
        let now = match served {
            Served::Hit => clock::get_approximate_time().max(freshness.loaded_at),
            _ => clock::now(),
        };
        let (now, fresh_until) = (now.as_nanos(), freshness.fresh_until.as_nanos());
        let is_stale = matches!(served, Served::Stale | Served::Fallback);
        let raise = |maximum: &AtomicU64, value: u64| {
            maximum.store(maximum.load(Relaxed).max(value), Relaxed)
        };
        for observer in std::iter::successors(Some(self), |observer| observer.parent.as_deref()) {
            let count = &observer.counts[served as usize];
            count.store(count.load(Relaxed) + 1, Relaxed);
            raise(&observer.max_age_nanos, now.saturating_sub(freshness.loaded_at.as_nanos()));
            raise(&observer.inverted_min_fresh_nanos, !fresh_until.saturating_sub(now));
            if is_stale {
                raise(&observer.max_stale_nanos, now.saturating_sub(fresh_until));
            }
        }
    }
}
