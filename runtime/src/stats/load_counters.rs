//! Counters for the calls that wait, and for the loads that serve them.
//!
//! Every counter is a relaxed atomic that only increases, so a snapshot is not a consistent cut but
//! each of its counters is monotonic. Two values are derived, to save atomic operations:
//!
//! - `loads_running` is the number of starts minus the number of ends.
//! - A timed load that returns a value is counted only by its bucket in `value_durations`.
//!
//! A miss that loads a value therefore costs four read-modify-write operations: the miss, the load
//! start, the bucket and the duration sum.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::histogram::AtomicHistogram;
use super::snapshot::Stats;
use crate::time::to_nanos;

/// Why a load runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoadCause {
    /// A caller found no servable entry.
    Miss,
    /// XFetch selected a fresh entry for refresh.
    EarlyRefresh,
    /// A caller was served a stale entry.
    Stale,
    /// The `refresh_ahead` schedule is due.
    RefreshAhead,
}

/// How a load ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoadOutcome {
    Value,
    NotFound,
    Error,
    Panicked,
    TimedOut,
    /// The origin limiter did not admit the load.
    Rejected,
    Cancelled,
}

/// One cache's counters, other than its hits and its store's size.
#[derive(Default)]
pub(crate) struct LoadCounters {
    miss_count: AtomicU64,
    coalesced_count: AtomicU64,
    fallback_count: AtomicU64,
    rejection_count: AtomicU64,
    background_failure_count: AtomicU64,
    unrequested_row_count: AtomicU64,
    /// Indexed by [`LoadCause`].
    start_counts: [AtomicU64; LoadCause::RefreshAhead as usize + 1],
    /// Indexed by [`LoadOutcome`]. Excludes the loads in `value_durations`.
    end_counts: [AtomicU64; LoadOutcome::Cancelled as usize + 1],
    value_durations: AtomicHistogram,
    other_durations: AtomicHistogram,
    last_load_nanos: AtomicU64,
}

impl LoadCounters {
    /// Counts a call that started a load on arrival.
    pub(crate) fn record_miss(&self) {
        self.miss_count.fetch_add(1, Relaxed);
    }

    /// Counts a call that waited for another call's load on arrival.
    pub(crate) fn record_coalesced(&self) {
        self.coalesced_count.fetch_add(1, Relaxed);
    }

    /// Counts a call that waited and was then served a stale value.
    pub(crate) fn record_fallback(&self) {
        self.fallback_count.fetch_add(1, Relaxed);
    }

    /// Counts a call that returned one of the library's own errors.
    pub(crate) fn record_rejection(&self) {
        self.rejection_count.fetch_add(1, Relaxed);
    }

    /// Counts a load that failed with no caller waiting for it.
    pub(crate) fn record_background_failure(&self) {
        self.background_failure_count.fetch_add(1, Relaxed);
    }

    /// Counts the rows that a batch function's body returned for ids that it was not given.
    pub(crate) fn record_unrequested_rows(&self, row_count: usize) {
        self.unrequested_row_count.fetch_add(row_count as u64, Relaxed);
    }

    /// Counts a load's start. Each call must be paired with one call to `record_load_end`.
    pub(crate) fn record_load_start(&self, cause: LoadCause) {
        self.start_counts[cause as usize].fetch_add(1, Relaxed);
    }

    /// Counts a load's end. `duration` is how long the body ran, or `None` if it did not run. The
    /// duration of a cancelled load is ignored.
    pub(crate) fn record_load_end(&self, outcome: LoadOutcome, duration: Option<Duration>) {
        let Some(duration) = duration.filter(|_| outcome != LoadOutcome::Cancelled) else {
            self.end_counts[outcome as usize].fetch_add(1, Relaxed);
            return;
        };
        if outcome == LoadOutcome::Value {
            self.value_durations.record_duration(duration);
        } else {
            self.end_counts[outcome as usize].fetch_add(1, Relaxed);
            self.other_durations.record_duration(duration);
        }
        if matches!(outcome, LoadOutcome::Value | LoadOutcome::NotFound) {
            self.last_load_nanos.store(to_nanos(duration), Relaxed);
        }
    }

    /// Returns the duration of the last body that returned a value or "not found", or zero if none has.
    pub(crate) fn get_last_load_duration(&self) -> Duration {
        Duration::from_nanos(self.last_load_nanos.load(Relaxed))
    }

    /// Adds these counters to the corresponding fields of `stats`.
    pub(crate) fn add_to(&self, stats: &mut Stats) {
        // Ends are read before starts, so a concurrent load cannot hide one that is still running.
        let value_durations = self.value_durations.take_snapshot();
        let mut ends = self.end_counts.each_ref().map(|count| count.load(Relaxed));
        ends[LoadOutcome::Value as usize] += value_durations.count();
        let starts = self.start_counts.each_ref().map(|count| count.load(Relaxed));
        // Relaxed loads may still observe an end without its start.
        stats.loads_running += starts.iter().sum::<u64>().saturating_sub(ends.iter().sum());

        stats.misses += self.miss_count.load(Relaxed);
        stats.coalesced += self.coalesced_count.load(Relaxed);
        stats.fallbacks += self.fallback_count.load(Relaxed);
        stats.refusals += self.rejection_count.load(Relaxed);
        stats.background_failures += self.background_failure_count.load(Relaxed);
        stats.unrequested_rows += self.unrequested_row_count.load(Relaxed);

        stats.loads.miss += starts[LoadCause::Miss as usize];
        stats.loads.early += starts[LoadCause::EarlyRefresh as usize];
        stats.loads.stale += starts[LoadCause::Stale as usize];
        stats.loads.timer += starts[LoadCause::RefreshAhead as usize];

        stats.outcomes.value += ends[LoadOutcome::Value as usize];
        stats.outcomes.not_found += ends[LoadOutcome::NotFound as usize];
        stats.outcomes.error += ends[LoadOutcome::Error as usize];
        stats.outcomes.panic += ends[LoadOutcome::Panicked as usize];
        stats.outcomes.timeout += ends[LoadOutcome::TimedOut as usize];
        stats.outcomes.refused += ends[LoadOutcome::Rejected as usize];
        stats.outcomes.dropped += ends[LoadOutcome::Cancelled as usize];

        stats.load_time.merge(&value_durations);
        stats.load_time.merge(&self.other_durations.take_snapshot());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn get_stats(counters: &LoadCounters) -> Stats {
        let mut stats = Stats::default();
        counters.add_to(&mut stats);
        stats
    }

    #[test]
    fn values_are_counted_once_with_or_without_duration() {
        let counters = LoadCounters::default();
        for _ in 0..3 {
            counters.record_load_start(LoadCause::Miss);
        }
        counters.record_load_end(LoadOutcome::Value, Some(SECOND));
        counters.record_load_end(LoadOutcome::Value, None);
        let stats = get_stats(&counters);
        assert_eq!((stats.outcomes.value, stats.load_time.count(), stats.loads_running), (2, 1, 1));
    }

    #[test]
    fn loads_running_is_zero_when_end_is_observed_before_start() {
        let counters = LoadCounters::default();
        counters.record_load_end(LoadOutcome::Error, None);
        assert_eq!(get_stats(&counters).loads_running, 0);
    }

    #[test]
    fn last_load_duration_ignores_failures_and_histogram_ignores_cancellations() {
        let counters = LoadCounters::default();
        counters.record_load_end(LoadOutcome::NotFound, Some(SECOND));
        counters.record_load_end(LoadOutcome::Error, Some(2 * SECOND));
        counters.record_load_end(LoadOutcome::Cancelled, Some(4 * SECOND));
        counters.record_load_end(LoadOutcome::Value, None);
        assert_eq!(counters.get_last_load_duration(), SECOND);
        assert_eq!(get_stats(&counters).load_time.sum(), 3 * SECOND);
    }
}
