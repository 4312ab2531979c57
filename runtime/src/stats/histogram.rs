//! A log-linear histogram of load durations, with a fixed number of buckets.
//!
//! Each power of two of microseconds is divided into four buckets of equal width. The bucket bounds
//! are public through [`Histogram::buckets`], which is why this is not a third-party histogram.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::time::to_nanos;

/// The base-2 logarithm of the number of buckets per power of two.
const PRECISION_BITS: u32 = 2;

/// Covers durations from 1 µs to 2^32 µs (71 minutes).
const BUCKET_COUNT: usize = 124;

/// The distribution of a cache's load durations.
///
/// # Examples
///
/// ```
/// # use stampede_cached::Cache;
/// static USERS: Cache<u64, String> = Cache::new();
///
/// let load_time = USERS.stats().load_time;
/// println!("{} loads, p99 {:?}", load_time.count(), load_time.p99());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// Empty if no load is recorded; otherwise `BUCKET_COUNT` elements.
    counts: Vec<u64>,
    sum: Duration,
}

impl Histogram {
    /// Returns the number of recorded loads.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Returns the total duration of the recorded loads.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Returns each bucket's inclusive upper bound and its non-cumulative count.
    ///
    /// The bounds are the same for every histogram, and include each power of two of microseconds.
    /// The last bucket also counts every longer load.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> + '_ {
        (0..BUCKET_COUNT)
            .map(|index| (get_upper_bound(index), self.counts.get(index).copied().unwrap_or(0)))
    }

    /// Returns an upper bound on the `q`-quantile, for `q` from 0.0 to 1.0, or zero if no load is
    /// recorded. Above 4 µs, the bound exceeds the exact quantile by at most 25%.
    pub fn quantile(&self, q: f64) -> Duration {
        let rank = (q.clamp(0.0, 1.0) * self.count() as f64).ceil().max(1.0) as u64;
        let mut cumulative_count = 0;
        for (upper_bound, count) in self.buckets() {
            cumulative_count += count;
            if cumulative_count >= rank {
                return upper_bound;
            }
        }
        Duration::ZERO
    }

    /// Returns the median, as [`quantile(0.5)`](Self::quantile) does.
    pub fn p50(&self) -> Duration {
        self.quantile(0.5)
    }

    /// Returns the 99th percentile, as [`quantile(0.99)`](Self::quantile) does.
    pub fn p99(&self) -> Duration {
        self.quantile(0.99)
    }

    /// Adds the loads recorded in `other`.
    pub(super) fn merge(&mut self, other: &Histogram) {
        self.counts.resize(self.counts.len().max(other.counts.len()), 0);
        for (count, other_count) in self.counts.iter_mut().zip(&other.counts) {
            *count += other_count;
        }
        self.sum = self.sum.saturating_add(other.sum);
    }
}

/// The concurrently writable form of a [`Histogram`].
#[derive(Default)]
pub(super) struct AtomicHistogram {
    /// Allocated by the first recorded load.
    counts: OnceLock<Box<[AtomicU64; BUCKET_COUNT]>>,
    /// The low 64 bits of the sum, which 10,000 continuously running loads overflow in three weeks.
    sum_nanos: AtomicU64,
    /// The high bits of the sum. A snapshot concurrent with an overflow may miss that one carry.
    sum_overflow_count: AtomicU64,
}

impl AtomicHistogram {
    pub(super) fn record_duration(&self, duration: Duration) {
        let nanos = to_nanos(duration);
        let counts = self.counts.get_or_init(|| Box::new([const { AtomicU64::new(0) }; _]));
        counts[get_bucket_index(nanos)].fetch_add(1, Relaxed);
        if self.sum_nanos.fetch_add(nanos, Relaxed).checked_add(nanos).is_none() {
            self.sum_overflow_count.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn take_snapshot(&self) -> Histogram {
        let Some(counts) = self.counts.get() else { return Histogram::default() };
        let high_bits = u128::from(self.sum_overflow_count.load(Relaxed)) << u64::BITS;
        let sum_nanos = high_bits | u128::from(self.sum_nanos.load(Relaxed));
        Histogram {
            counts: counts.iter().map(|count| count.load(Relaxed)).collect(),
            sum: Duration::from_nanos_u128(sum_nanos.min(Duration::MAX.as_nanos())),
        }
    }
}

fn get_bucket_index(nanos: u64) -> usize {
    // Subtracting one nanosecond puts a duration equal to an upper bound in that bound's bucket.
    let micros = nanos.saturating_sub(1) / 1_000;
    let shift = micros.checked_ilog2().unwrap_or(0).saturating_sub(PRECISION_BITS);
    let index = ((shift as usize) << PRECISION_BITS) + (micros >> shift) as usize;
    index.min(BUCKET_COUNT - 1)
}

fn get_upper_bound(index: usize) -> Duration {
    let shift = (index >> PRECISION_BITS).saturating_sub(1);
    Duration::from_micros(((index - (shift << PRECISION_BITS)) as u64 + 1) << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_histogram(durations: &[Duration]) -> Histogram {
        let histogram = AtomicHistogram::default();
        for &duration in durations {
            histogram.record_duration(duration);
        }
        histogram.take_snapshot()
    }

    #[test]
    fn quantile_overestimates_by_at_most_25_percent() {
        for micros in (4..5_000).chain([299_999, 1 << 20, 3_600_000_000]) {
            let duration = Duration::from_micros(micros);
            let median = create_histogram(&[duration]).p50();
            assert!((duration..=duration * 5 / 4).contains(&median), "{duration:?}");
        }
    }

    #[test]
    fn outlier_in_fifty_loads_affects_p99_but_not_p50() {
        let mut durations = [Duration::from_millis(1); 50];
        durations[49] = Duration::MAX;
        let histogram = create_histogram(&durations);
        assert!(histogram.p50() < Duration::from_millis(2));
        assert!(histogram.p99() > Duration::from_secs(3_600));
    }

    #[test]
    fn sum_carries_past_64_bits_of_nanoseconds() {
        let duration = Duration::from_nanos(u64::MAX / 2);
        assert_eq!(create_histogram(&[duration; 5]).sum(), duration * 5);
    }
}
