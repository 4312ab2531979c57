//! Sums statistics by name, and evaluates metrics over the sums.
//!
//! A collection must not repeat a series, but the caches of a generic function or of a method's
//! instances share a name.
//!
//! # Invariants
//!
//! - A name's counters never decrease while the name has a cache. A backend would interpret a
//!   decrease as a restart, and count the whole remaining total as new. Each snapshot therefore
//!   inherits the last observed counters of dropped caches from the previous snapshot.
//! - A name is removed with its last cache, which bounds the retained state.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::definitions::{CACHE_LABEL, Metric, MetricKind, ORIGIN_LABEL, Series, Source};
use crate::registry::Registry;
use crate::stats::{Histogram, OriginStats, Stats};

/// The exported buckets' upper bounds, as powers of two of microseconds: 256 µs to 67 s.
const BUCKET_EXPONENTS: RangeInclusive<u32> = 8..=26;

/// Produces one exporter's sequence of snapshots.
#[derive(Debug, Default)]
pub(super) struct Aggregator {
    last_snapshot: Mutex<Arc<Snapshot>>,
}

impl Aggregator {
    /// Reads the statistics of every cache and origin.
    ///
    /// Reading can drop the last reference to a cache, and so run its values' destructors, which must
    /// not run under the lock. A snapshot is instead discarded and retaken if another was published
    /// concurrently, because the two would have no defined order.
    pub(super) fn take_snapshot(&self) -> Arc<Snapshot> {
        let world = Registry::get_current();
        let lock_last_snapshot =
            || self.last_snapshot.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let previous = lock_last_snapshot().clone();
            let snapshot =
                Snapshot::new(&previous, world.get_cache_stats(), world.get_origin_stats());
            let mut last_snapshot = lock_last_snapshot();
            if Arc::ptr_eq(&last_snapshot, &previous) {
                *last_snapshot = Arc::new(snapshot);
                return last_snapshot.clone();
            }
        }
    }
}

/// The statistics of every cache and origin, grouped by name.
#[derive(Debug, Default)]
pub(super) struct Snapshot {
    version: u64,
    caches: BTreeMap<String, CacheGroup>,
    origins: BTreeMap<String, Vec<OriginStats>>,
}

/// The caches that share a name.
#[derive(Debug, Default)]
struct CacheGroup {
    /// Indexed by cache id.
    live_caches: BTreeMap<u64, Stats>,
    /// The last observed counters of the caches that have been dropped.
    dropped_totals: Stats,
    /// The counters of `live_caches` and `dropped_totals` together.
    totals: Stats,
}

/// The value of one series.
pub(super) struct Sample<'a> {
    /// Label names and unescaped label values.
    pub(super) labels: Vec<(&'static str, &'a str)>,
    pub(super) value: u64,
}

/// The load durations of the caches that share a name.
pub(super) struct HistogramSample<'a> {
    pub(super) cache_name: &'a str,
    /// Inclusive upper bounds in seconds, with non-cumulative counts. The last bound is infinite.
    pub(super) buckets: Vec<(f64, u64)>,
    pub(super) count: u64,
    pub(super) sum_seconds: f64,
}

impl Snapshot {
    fn new(previous: &Snapshot, caches: Vec<(u64, Stats)>, origins: Vec<OriginStats>) -> Self {
        let mut snapshot = Snapshot { version: previous.version + 1, ..Snapshot::default() };
        for stats in origins {
            snapshot.origins.entry(stats.name.clone()).or_default().push(stats);
        }
        for (cache_id, stats) in caches {
            let group = snapshot.caches.entry(stats.name.clone()).or_default();
            group.totals.merge(&stats);
            group.live_caches.insert(cache_id, stats);
        }
        for (name, group) in &mut snapshot.caches {
            let Some(previous_group) = previous.caches.get(name) else { continue };
            group.dropped_totals.merge(&previous_group.dropped_totals);
            for (cache_id, stats) in &previous_group.live_caches {
                if !group.live_caches.contains_key(cache_id) {
                    group.dropped_totals.merge(stats);
                }
            }
            group.totals.merge(&group.dropped_totals);
        }
        snapshot
    }

    /// Returns this snapshot's position in its aggregator's sequence, starting at 1.
    #[cfg(feature = "opentelemetry")]
    pub(super) fn get_version(&self) -> u64 {
        self.version
    }

    /// Returns every series of `metric`, ordered by cache or origin name.
    pub(super) fn get_samples(&self, metric: &Metric) -> Vec<Sample<'_>> {
        let mut samples = Vec::new();
        match &metric.source {
            Source::Cache(series) => {
                for (name, group) in &self.caches {
                    let inputs = group.get_inputs(metric.kind);
                    samples.extend(evaluate_series(series, (CACHE_LABEL, name), inputs));
                }
            }
            #[cfg(feature = "redis")]
            Source::Redis(series) => {
                for (name, group) in &self.caches {
                    let inputs = group.get_inputs(metric.kind).into_iter();
                    let inputs = inputs.filter_map(|stats| stats.redis.as_ref()).collect();
                    samples.extend(evaluate_series(series, (CACHE_LABEL, name), inputs));
                }
            }
            Source::Origin(series) => {
                for (name, origins) in &self.origins {
                    let inputs = origins.iter().collect();
                    samples.extend(evaluate_series(series, (ORIGIN_LABEL, name), inputs));
                }
            }
        }
        samples
    }

    /// Returns the load durations of each cache name, ordered by name.
    pub(super) fn get_load_durations(&self) -> impl Iterator<Item = HistogramSample<'_>> {
        self.caches.iter().map(|(cache_name, group)| {
            let histogram = &group.totals.load_time;
            HistogramSample {
                cache_name,
                buckets: downsample_buckets(histogram),
                count: histogram.count(),
                sum_seconds: histogram.sum().as_secs_f64(),
            }
        })
    }
}

impl CacheGroup {
    /// Returns the statistics to sum for a metric: a gauge excludes dropped caches.
    fn get_inputs(&self, kind: MetricKind) -> Vec<&Stats> {
        match kind {
            MetricKind::Counter => vec![&self.totals],
            MetricKind::Gauge => self.live_caches.values().collect(),
        }
    }
}

/// Sums each of `series` over `inputs`. Returns no samples if `inputs` is empty.
fn evaluate_series<'a, S>(
    series: &Series<S>,
    name_label: (&'static str, &'a str),
    inputs: Vec<&S>,
) -> Vec<Sample<'a>> {
    if inputs.is_empty() {
        return Vec::new();
    }
    let create_sample = |labels, get_value: fn(&S) -> u64| {
        let value = inputs.iter().copied().map(get_value).fold(0, u64::saturating_add);
        Sample { labels, value }
    };
    match *series {
        Series::Single(get_value) => vec![create_sample(vec![name_label], get_value)],
        Series::Labeled(label_name, getters) => getters
            .iter()
            .map(|&(label_value, get_value)| {
                create_sample(vec![name_label, (label_name, label_value)], get_value)
            })
            .collect(),
    }
}

/// Combines the buckets of `histogram` into the exported ones. Each exported bound is also one of
/// `histogram`'s bounds, so the counts are exact.
fn downsample_buckets(histogram: &Histogram) -> Vec<(f64, u64)> {
    let mut source_buckets = histogram.buckets().peekable();
    let mut buckets = Vec::new();
    for exponent in BUCKET_EXPONENTS {
        let upper_bound = Duration::from_micros(1 << exponent);
        let mut total = 0;
        while let Some((_, count)) = source_buckets.next_if(|&(bound, _)| bound <= upper_bound) {
            total += count;
        }
        // `as_secs_f64` rounds twice, which would lengthen some `le` labels.
        buckets.push((upper_bound.as_micros() as f64 / 1e6, total));
    }
    buckets.push((f64::INFINITY, source_buckets.map(|(_, count)| count).sum()));
    buckets
}
