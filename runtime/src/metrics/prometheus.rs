//! Exports statistics to Prometheus, through [`prometheus_client`]. Requires the cargo feature
//! `prometheus`.
//!
//! Statistics are read at scrape time, so the feature adds no work to a cached call. Series are
//! labelled by cache or origin name, never by key. Caches that share a name are summed.

use std::fmt;
use std::sync::LazyLock;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::{Registry, Unit};

use super::aggregate::{Aggregator, Snapshot};
use super::definitions::{
    CACHE_LABEL, LOAD_DURATION_DESCRIPTION, LOAD_DURATION_NAME, METRICS, Metric, MetricKind,
    NAMESPACE,
};

/// The `Content-Type` of the text that [`encode`] returns.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns the statistics of every cache and origin as the complete body of a `/metrics` response.
///
/// # Examples
///
/// ```
/// use stampede_cached::{prometheus, stampede_cached};
///
/// #[stampede_cached(ttl = "60s", name = "squares")]
/// async fn compute_square(n: u64) -> u64 {
///     n * n
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// compute_square(3).await;
/// let body = prometheus::encode();
/// assert!(body.contains(r#"stampede_cached_calls_total{cache="squares",result="miss"} 1"#));
/// # }
/// ```
pub fn encode() -> String {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
        let mut registry = Registry::default();
        register(&mut registry);
        registry
    });
    let mut body = String::new();
    text::encode(&mut body, &REGISTRY).expect("writing to a String does not fail");
    body
}

/// Adds the statistics of every current and future cache and origin to `registry`.
///
/// Call this function once per registry. The registry's prefix and labels apply.
///
/// # Examples
///
/// ```
/// use prometheus_client::registry::Registry;
///
/// let mut registry = Registry::default();
/// stampede_cached::prometheus::register(&mut registry);
/// ```
pub fn register(registry: &mut Registry) {
    registry.register_collector(Box::<StatsCollector>::default());
}

#[derive(Debug, Default)]
struct StatsCollector(Aggregator);

impl Collector for StatsCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let snapshot = self.0.take_snapshot();
        for metric in METRICS {
            encode_metric(&mut encoder, metric, &snapshot)?;
        }
        encode_load_durations(&mut encoder, &snapshot)
    }
}

fn encode_metric(
    encoder: &mut DescriptorEncoder<'_>,
    metric: &Metric,
    snapshot: &Snapshot,
) -> fmt::Result {
    let name = format!("{NAMESPACE}_{}", metric.name);
    let metric_type = match metric.kind {
        MetricKind::Counter => MetricType::Counter,
        MetricKind::Gauge => MetricType::Gauge,
    };
    let mut family = encoder.encode_descriptor(&name, metric.description, None, metric_type)?;
    for sample in snapshot.get_samples(metric) {
        // The encoder escapes the label values.
        let mut series = family.encode_family(&sample.labels)?;
        match metric.kind {
            MetricKind::Counter => {
                series.encode_counter::<NoLabelSet, _, u64>(&sample.value, None)?;
            }
            MetricKind::Gauge => series.encode_gauge(&sample.value)?,
        }
    }
    Ok(())
}

fn encode_load_durations(encoder: &mut DescriptorEncoder<'_>, snapshot: &Snapshot) -> fmt::Result {
    let name = format!("{NAMESPACE}_{LOAD_DURATION_NAME}");
    let mut family = encoder.encode_descriptor(
        &name,
        LOAD_DURATION_DESCRIPTION,
        Some(&Unit::Seconds),
        MetricType::Histogram,
    )?;
    for sample in snapshot.get_load_durations() {
        let labels = [(CACHE_LABEL, sample.cache_name)];
        let mut series = family.encode_family(&labels)?;
        series.encode_histogram::<NoLabelSet>(
            sample.sum_seconds,
            sample.count,
            &sample.buckets,
            None,
        )?;
    }
    Ok(())
}
