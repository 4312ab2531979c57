//! The Prometheus exporter.

use std::collections::HashSet;
use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use stampede_cached::{Cache, Origin, isolate, prometheus, stampede_cached};
use tokio::time::sleep;

/// Each test has its own registry, because a registry retains the counters of dropped caches.
struct Scraper(Registry);

impl Scraper {
    fn new() -> Self {
        let mut registry = Registry::default();
        prometheus::register(&mut registry);
        Scraper(registry)
    }

    fn scrape_metrics(&self) -> String {
        let mut body = String::new();
        text::encode(&mut body, &self.0).unwrap();
        let series = body.lines().filter(|line| !line.starts_with('#'));
        let mut series_names = HashSet::new();
        for (name, _) in series.filter_map(|line| line.rsplit_once(' ')) {
            assert!(series_names.insert(name), "{name} is repeated");
        }
        body
    }

    #[track_caller]
    fn assert_lines(&self, expected_lines: &[&str]) {
        let body = self.scrape_metrics();
        for line in expected_lines {
            let line = format!("stampede_cached_{line}");
            assert!(body.lines().any(|found| found == line), "{line} is not in:\n{body}");
        }
    }
}

#[stampede_cached(ttl = "60s", beta = 0.0, swr = "60s", negative = "60s", name = "users")]
async fn get_user(id: &str) -> Result<Option<u8>, ()> {
    sleep(Duration::from_millis(300)).await;
    match id {
        "broken" => Err(()),
        "missing" => Ok(None),
        _ => Ok(Some(1)),
    }
}

#[derive(Clone, Default)]
struct Tenant(Cache<u64, u64>);

impl Tenant {
    #[stampede_cached(ttl = "1h", cache = self.0, name = "tenants")]
    async fn sleep_millis(&self, millis: u64) -> u64 {
        sleep(Duration::from_millis(millis)).await;
        millis
    }
}

#[tokio::test(start_paused = true)]
async fn scrape_counts_calls_and_loads_without_key_labels() {
    let _guard = isolate();
    let scraper = Scraper::new();
    _ = tokio::join!(get_user("secret"), get_user("secret"), get_user("secret"));
    for (id, call_count) in [("secret", 4), ("missing", 6), ("broken", 1)] {
        for _ in 0..call_count {
            _ = get_user(id).await;
        }
    }
    sleep(Duration::from_secs(61)).await;
    _ = get_user("secret").await;

    scraper.assert_lines(&[
        r#"calls_total{cache="users",result="fresh_hit"} 4"#,
        r#"calls_total{cache="users",result="stale_hit"} 1"#,
        r#"calls_total{cache="users",result="negative_hit"} 5"#,
        r#"calls_total{cache="users",result="miss"} 3"#,
        r#"calls_total{cache="users",result="coalesced"} 2"#,
        r#"loads_started_total{cache="users",cause="miss"} 3"#,
        r#"loads_started_total{cache="users",cause="stale"} 1"#,
        r#"loads_ended_total{cache="users",outcome="value"} 1"#,
        r#"loads_ended_total{cache="users",outcome="not_found"} 1"#,
        r#"loads_ended_total{cache="users",outcome="error"} 1"#,
        r#"loads_running{cache="users"} 1"#,
        r#"instances{cache="users",mode="spawned"} 1"#,
    ]);
    assert!(!scraper.scrape_metrics().contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn load_duration_is_cumulative_histogram_in_seconds() {
    let _guard = isolate();
    let tenant = Tenant::default();
    for millis in [0, 250, 500, 100_000] {
        tenant.sleep_millis(millis).await;
    }
    Scraper::new().assert_lines(&[
        r#"load_duration_seconds_bucket{le="0.000256",cache="tenants"} 1"#,
        r#"load_duration_seconds_bucket{le="0.131072",cache="tenants"} 1"#,
        r#"load_duration_seconds_bucket{le="0.262144",cache="tenants"} 2"#,
        r#"load_duration_seconds_bucket{le="67.108864",cache="tenants"} 3"#,
        r#"load_duration_seconds_bucket{le="+Inf",cache="tenants"} 4"#,
        r#"load_duration_seconds_count{cache="tenants"} 4"#,
        r#"load_duration_seconds_sum{cache="tenants"} 100.75"#,
    ]);
}

#[tokio::test(start_paused = true)]
async fn caches_with_same_name_are_summed_and_drop_keeps_counters() {
    // Not isolated: isolation would keep the dropped caches alive.
    let scraper = Scraper::new();
    let (first, second) = (Tenant::default(), Tenant::default());
    tokio::join!(first.sleep_millis(1), first.sleep_millis(2), second.sleep_millis(1));
    let misses = r#"calls_total{cache="tenants",result="miss"} 3"#;
    let loads = r#"load_duration_seconds_count{cache="tenants"} 3"#;
    scraper.assert_lines(&[misses, loads, r#"entries{cache="tenants"} 3"#]);

    drop(first);
    for _ in 0..2 {
        scraper.assert_lines(&[misses, loads, r#"entries{cache="tenants"} 1"#]);
    }
    drop(second);
    assert!(!scraper.scrape_metrics().contains("tenants"));
}

#[tokio::test(start_paused = true)]
async fn scrape_reports_origin_permits_queue_and_breaker() {
    static DB: Origin = Origin::new("db").limit(2).breaker(1, Duration::from_secs(60));

    #[stampede_cached(ttl = "60s", origin = DB, name = "rows")]
    async fn get_row(id: u64) -> anyhow::Result<u64> {
        sleep(Duration::from_secs(2)).await;
        anyhow::bail!("row {id} failed")
    }

    let _guard = isolate();
    let scraper = Scraper::new();
    for id in 0..5 {
        tokio::spawn(get_row(id));
    }
    sleep(Duration::from_secs(1)).await;
    scraper.assert_lines(&[
        r#"origin_permits_in_use{origin="db"} 2"#,
        r#"origin_limit{origin="db"} 2"#,
        r#"origin_loads_queued{origin="db"} 3"#,
        r#"origin_breaker{origin="db",state="closed"} 1"#,
    ]);
    sleep(Duration::from_secs(2)).await;
    scraper.assert_lines(&[
        r#"origin_breaker{origin="db",state="closed"} 0"#,
        r#"origin_breaker{origin="db",state="open"} 1"#,
        r#"refusals_total{cache="rows"} 3"#,
    ]);
}

#[tokio::test]
async fn cache_name_with_quotes_and_newlines_is_escaped() {
    #[stampede_cached(ttl = "60s", name = "a\"} 1\nb\\")]
    async fn get_value() -> u8 {
        1
    }

    let _guard = isolate();
    get_value().await;
    Scraper::new().assert_lines(&[r#"entries{cache="a\"} 1\nb\\"} 1"#]);
}

#[tokio::test(start_paused = true)]
async fn encode_returns_complete_response_body() {
    let _guard = isolate();
    _ = get_user("a").await;
    let body = prometheus::encode();
    assert_eq!(body, Scraper::new().scrape_metrics());
    assert!(body.contains(r#"cache="users""#) && body.ends_with("# EOF\n"), "{body}");
}
