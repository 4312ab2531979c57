//! Monotonic timestamps with saturating arithmetic.

use std::ops::{Add, Sub};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::support::sync::atomic::AtomicU64;

/// A monotonic time in nanoseconds. All arithmetic saturates, because `"forever"` is a valid duration
/// and the paused clocks of two runtimes can disagree about the order of two events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(u64);

impl Timestamp {
    pub(crate) const ZERO: Timestamp = Timestamp(0);
    pub(crate) const MAX: Timestamp = Timestamp(u64::MAX);

    #[inline]
    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Timestamp(nanos)
    }

    #[inline]
    pub(crate) const fn as_nanos(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn saturating_duration_since(self, earlier: Timestamp) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Timestamp;

    #[inline]
    fn add(self, duration: Duration) -> Timestamp {
        Timestamp(self.0.saturating_add(to_nanos(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Timestamp;

    #[inline]
    fn sub(self, duration: Duration) -> Timestamp {
        Timestamp(self.0.saturating_sub(to_nanos(duration)))
    }
}

#[inline]
pub(crate) fn to_nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

/// `Duration::mul_f64`, saturating at the range of a [`Timestamp`].
#[inline]
pub(crate) fn saturating_mul_f64(duration: Duration, factor: f64) -> Duration {
    Duration::from_nanos((to_nanos(duration) as f64 * factor + 0.5) as u64)
}

/// A [`Timestamp`] with relaxed atomic access.
#[derive(Default)]
pub(crate) struct AtomicTimestamp(AtomicU64);

impl AtomicTimestamp {
    pub(crate) fn new(time: Timestamp) -> Self {
        Self(AtomicU64::new(time.0))
    }

    #[inline]
    pub(crate) fn load(&self) -> Timestamp {
        Timestamp(self.0.load(Relaxed))
    }

    pub(crate) fn store(&self, time: Timestamp) {
        self.0.store(time.0, Relaxed);
    }

    pub(crate) fn fetch_min(&self, time: Timestamp) {
        // Most calls change nothing, and a load is cheaper than a locked instruction.
        if time < self.load() {
            self.0.fetch_min(time.0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_saturates_at_both_ends() {
        let time = Timestamp(1_000);
        assert_eq!(time + Duration::MAX, Timestamp::MAX);
        assert_eq!(time + saturating_mul_f64(Duration::MAX, 1.1), Timestamp::MAX);
        assert_eq!(Timestamp::ZERO.saturating_duration_since(time), Duration::ZERO);
    }
}
