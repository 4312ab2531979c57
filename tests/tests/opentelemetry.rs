//! The OpenTelemetry exporter, against the SDK's in-memory exporter.
//!
//! The SDK collects on its own thread, which `isolate` does not cover, so each test uses distinct names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{
    InMemoryMetricExporter, InMemoryMetricExporterBuilder, SdkMeterProvider, Temporality,
};
use stampede_cached::{Cache, Origin, prometheus, stampede_cached};
use tokio::time::sleep;

struct Collector {
    provider: SdkMeterProvider,
    exporter: InMemoryMetricExporter,
}

/// A series, as its Prometheus name and its sorted labels.
type SeriesId = (String, BTreeSet<String>);

impl Collector {
    fn new(temporality: Temporality) -> Self {
        let exporter = InMemoryMetricExporterBuilder::new().with_temporality(temporality).build();
        let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
        stampede_cached::opentelemetry::register(&provider.meter("test"));
        Collector { provider, exporter }
    }

    /// Runs a collection, and returns the series of the cache or origin named `name`.
    fn collect_series(&self, name: &str) -> BTreeMap<SeriesId, f64> {
        self.exporter.reset();
        self.provider.force_flush().unwrap();
        let exports = self.exporter.get_finished_metrics().unwrap();
        let scopes = exports.iter().flat_map(|export| export.scope_metrics());
        let mut series = BTreeMap::new();
        for metric in scopes.flat_map(|scope| scope.metrics()) {
            let base_name = metric.name().replace('.', "_");
            let counter_name = match base_name.split_once("load_duration") {
                Some((prefix, suffix)) => format!("{prefix}load_duration_seconds{suffix}"),
                None => format!("{base_name}_total"),
            };
            match metric.data() {
                AggregatedMetrics::U64(MetricData::Sum(sum)) if sum.is_monotonic() => {
                    for point in sum.data_points() {
                        let id = create_series_id(&counter_name, point.attributes());
                        series.insert(id, point.value() as f64);
                    }
                }
                AggregatedMetrics::F64(MetricData::Sum(sum)) if sum.is_monotonic() => {
                    assert_eq!(metric.unit(), "s");
                    for point in sum.data_points() {
                        let id = create_series_id(&counter_name, point.attributes());
                        series.insert(id, point.value());
                    }
                }
                AggregatedMetrics::U64(MetricData::Gauge(gauge)) => {
                    for point in gauge.data_points() {
                        let id = create_series_id(&base_name, point.attributes());
                        series.insert(id, point.value() as f64);
                    }
                }
                data => panic!("unexpected data for {}: {data:?}", metric.name()),
            }
        }
        series.retain(|id, _| has_name(id, name));
        series
    }

    #[track_caller]
    fn assert_values(&self, name: &str, expected_lines: &[&str]) {
        let series = self.collect_series(name);
        for line in expected_lines {
            let (id, expected) = parse_sample(&format!("stampede_cached_{line}"));
            assert_eq!(series.get(&id), Some(&expected), "{line}");
        }
    }
}

fn create_series_id<'a>(name: &str, attributes: impl Iterator<Item = &'a KeyValue>) -> SeriesId {
    let labels = attributes.map(|attribute| format!("{}=\"{}\"", attribute.key, attribute.value));
    (name.to_owned(), labels.collect())
}

/// Parses one line of the Prometheus text format.
fn parse_sample(line: &str) -> (SeriesId, f64) {
    let (name, remainder) = line.split_once('{').unwrap();
    let (labels, value) = remainder.split_once("} ").unwrap();
    ((name.to_owned(), labels.split(',').map(str::to_owned).collect()), value.parse().unwrap())
}

fn has_name((_, labels): &SeriesId, name: &str) -> bool {
    labels.iter().any(|label| label.ends_with(&format!("=\"{name}\"")))
}

#[tokio::test(start_paused = true)]
async fn every_series_equals_its_prometheus_series() {
    static DB: Origin = Origin::new("parity").limit(2);

    #[stampede_cached(ttl = "1h", beta = 0.0, origin = DB, name = "parity")]
    async fn sleep_millis(millis: u64) -> anyhow::Result<u64> {
        sleep(Duration::from_millis(millis)).await;
        Ok(millis)
    }

    let collector = Collector::new(Temporality::Cumulative);
    for millis in [0, 250, 250, 100_000] {
        sleep_millis(millis).await.unwrap();
    }
    collector.assert_values(
        "parity",
        &[
            r#"calls_total{cache="parity",result="fresh_hit"} 1"#,
            r#"load_duration_seconds_bucket{cache="parity",le="0.262144"} 2"#,
            r#"load_duration_seconds_sum{cache="parity"} 100.25"#,
            r#"origin_limit{origin="parity"} 2"#,
        ],
    );

    let body = prometheus::encode();
    let samples = body.lines().filter(|line| !line.starts_with('#')).map(parse_sample);
    let expected: BTreeMap<_, _> = samples.filter(|(id, _)| has_name(id, "parity")).collect();
    assert_eq!(collector.collect_series("parity"), expected);
}

#[tokio::test]
async fn dropping_cache_keeps_counters_until_last_cache_of_name_is_dropped() {
    #[derive(Clone, Default)]
    struct Tenant(Cache<u64, u64>);

    impl Tenant {
        #[stampede_cached(ttl = "1h", cache = self.0, name = "tenants")]
        async fn get_value(&self, key: u64) -> u64 {
            key
        }
    }

    let collector = Collector::new(Temporality::Cumulative);
    let (first, second) = (Tenant::default(), Tenant::default());
    tokio::join!(first.get_value(1), first.get_value(2), second.get_value(1));
    let misses = r#"calls_total{cache="tenants",result="miss"} 3"#;
    collector.assert_values("tenants", &[misses, r#"entries{cache="tenants"} 3"#]);

    drop(first);
    collector.assert_values("tenants", &[misses, r#"entries{cache="tenants"} 1"#]);
    drop(second);
    assert_eq!(collector.collect_series("tenants"), BTreeMap::new());
}

#[tokio::test]
async fn delta_temporality_reports_increase_since_last_collection() {
    #[stampede_cached(ttl = "1h", name = "delta")]
    async fn get_value(key: u64) -> u64 {
        key
    }

    let collector = Collector::new(Temporality::Delta);
    tokio::join!(get_value(1), get_value(2));
    collector.assert_values("delta", &[r#"calls_total{cache="delta",result="miss"} 2"#]);
    get_value(3).await;
    collector.assert_values(
        "delta",
        &[r#"calls_total{cache="delta",result="miss"} 1"#, r#"entries{cache="delta"} 3"#],
    );
}
