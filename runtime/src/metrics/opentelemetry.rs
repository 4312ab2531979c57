//! Exports statistics through an OpenTelemetry [`Meter`]. Requires the cargo feature `opentelemetry`.
//!
//! The instruments are observable: statistics are read at collection time, so the feature adds no
//! work to a cached call. Attributes hold cache and origin names, never keys. Caches that share a
//! name are summed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, AsyncInstrumentBuilder, Meter};

use super::aggregate::{Aggregator, HistogramSample, Snapshot};
use super::definitions::{
    CACHE_LABEL, LOAD_DURATION_DESCRIPTION, LOAD_DURATION_NAME, METRICS, Metric, MetricKind,
    NAMESPACE,
};

/// The age at which a snapshot is no longer shared between callbacks.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_secs(1);

/// Registers instruments for the statistics of every current and future cache and origin.
///
/// Call this function once per meter provider. If `meter` comes from the global provider, set that
/// provider first: a meter that is obtained earlier discards every measurement.
///
/// The metrics are those of the Prometheus exporter, named `stampede_cached.calls`,
/// `stampede_cached.entries` and so on. OpenTelemetry has no observable histogram, so load durations
/// are three counters: `stampede_cached.load_duration.count`, `.sum` and `.bucket`, which is
/// cumulative over its `le` attribute.
///
/// # Examples
///
/// ```
/// let meter = opentelemetry::global::meter("stampede-cached");
/// stampede_cached::opentelemetry::register(&meter);
/// ```
pub fn register(meter: &Meter) {
    let snapshots = Arc::<SnapshotCache>::default();
    for metric in METRICS {
        register_metric(meter, metric, &snapshots);
    }
    register_load_durations(meter, &snapshots);
}

fn register_metric(meter: &Meter, metric: &'static Metric, snapshots: &Arc<SnapshotCache>) {
    let name = format!("{NAMESPACE}.{}", metric.name);
    let observe_samples = |snapshot: &Snapshot, instrument: &dyn AsyncInstrument<u64>| {
        for sample in snapshot.get_samples(metric) {
            let labels = sample.labels.into_iter();
            let attributes: Vec<_> =
                labels.map(|(key, value)| KeyValue::new(key, value.to_owned())).collect();
            instrument.observe(sample.value, &attributes);
        }
    };
    match metric.kind {
        MetricKind::Counter => {
            let builder = meter.u64_observable_counter(name).with_description(metric.description);
            add_callback(builder, snapshots, observe_samples).build();
        }
        MetricKind::Gauge => {
            let builder = meter.u64_observable_gauge(name).with_description(metric.description);
            add_callback(builder, snapshots, observe_samples).build();
        }
    }
}

fn register_load_durations(meter: &Meter, snapshots: &Arc<SnapshotCache>) {
    let format_name = |suffix| format!("{NAMESPACE}.{LOAD_DURATION_NAME}.{suffix}");
    let format_description = |detail| format!("{LOAD_DURATION_DESCRIPTION} {detail}");

    let builder = meter
        .u64_observable_counter(format_name("count"))
        .with_description(format_description("Number of loads."));
    add_callback(builder, snapshots, |snapshot, instrument| {
        for sample in snapshot.get_load_durations() {
            instrument.observe(sample.count, &[create_cache_attribute(&sample)]);
        }
    })
    .build();

    let builder = meter
        .f64_observable_counter(format_name("sum"))
        .with_description(format_description("Total over all loads."))
        .with_unit("s");
    add_callback(builder, snapshots, |snapshot, instrument| {
        for sample in snapshot.get_load_durations() {
            instrument.observe(sample.sum_seconds, &[create_cache_attribute(&sample)]);
        }
    })
    .build();

    let builder = meter
        .u64_observable_counter(format_name("bucket"))
        .with_description(format_description("Number of loads that took at most `le` seconds."));
    add_callback(builder, snapshots, observe_buckets).build();
}

fn observe_buckets(snapshot: &Snapshot, instrument: &dyn AsyncInstrument<u64>) {
    for sample in snapshot.get_load_durations() {
        let mut cumulative_count = 0;
        for &(upper_bound, count) in &sample.buckets {
            cumulative_count += count;
            let bound_label =
                if upper_bound.is_finite() { upper_bound.to_string() } else { "+Inf".to_owned() };
            let attributes = [create_cache_attribute(&sample), KeyValue::new("le", bound_label)];
            instrument.observe(cumulative_count, &attributes);
        }
    }
}

fn create_cache_attribute(sample: &HistogramSample<'_>) -> KeyValue {
    KeyValue::new(CACHE_LABEL, sample.cache_name.to_owned())
}

/// Makes the instrument call `observe` with the snapshot of each collection.
fn add_callback<'a, I, T>(
    builder: AsyncInstrumentBuilder<'a, I, T>,
    snapshots: &Arc<SnapshotCache>,
    observe: impl Fn(&Snapshot, &dyn AsyncInstrument<T>) + Send + Sync + 'static,
) -> AsyncInstrumentBuilder<'a, I, T> {
    let snapshots = snapshots.clone();
    let last_read_version = AtomicU64::new(0);
    builder.with_callback(move |instrument| {
        observe(&snapshots.get_or_refresh(&last_read_version), instrument);
    })
}

/// Shares one snapshot between the callbacks of a collection, so that the caches are read once.
///
/// The API has one callback per instrument and does not signal the start of a collection. A callback
/// that has already read the cached snapshot must belong to a later collection, so it refreshes it.
/// Concurrent readers can defeat that test, so [`MAX_SNAPSHOT_AGE`] also bounds the reuse.
#[derive(Default)]
struct SnapshotCache {
    aggregator: Aggregator,
    cached: Mutex<Option<(Instant, Arc<Snapshot>)>>,
}

impl SnapshotCache {
    fn get_or_refresh(&self, last_read_version: &AtomicU64) -> Arc<Snapshot> {
        let lock_cached = || self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = lock_cached().clone();
        let snapshot = match cached {
            Some((created_at, snapshot))
                if snapshot.get_version() > last_read_version.load(Ordering::Relaxed)
                    && created_at.elapsed() < MAX_SNAPSHOT_AGE =>
            {
                snapshot
            }
            _ => {
                let snapshot = self.aggregator.take_snapshot();
                *lock_cached() = Some((Instant::now(), snapshot.clone()));
                snapshot
            }
        };
        last_read_version.fetch_max(snapshot.get_version(), Ordering::Relaxed);
        snapshot
    }
}
