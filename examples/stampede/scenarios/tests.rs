//! Checks the expected result of each scenario, on the simulated clock.

use std::time::Duration;

use super::penetration::{
    RANDOM_IDS, REPEATED_IDS, count_queries_for_ids, get_existing_id_hit_ratio,
};
use super::{cold_start, outage};
use crate::report::Report;
use crate::traffic::Run;
use crate::{chart, flags};

fn simulate_scenario(line: &str) -> Report {
    let (scenario, settings) =
        flags::tests::parse_command_line(&format!("{line} --clock simulated")).unwrap();
    scenario.run(settings).unwrap()
}

fn get_runs<const N: usize>(report: &Report) -> &[Run; N] {
    report.runs.as_slice().try_into().unwrap()
}

#[test]
fn hot_key_runs_one_query_at_a_time_and_early_refresh_avoids_waits() {
    let report = simulate_scenario("hot-key");
    let [plain, singleflight, xfetch, swr] = get_runs(&report);
    assert!(plain.queries.get_peak_concurrency() >= 1_500, "{report}");
    assert!(plain.get_latency_quantile(1.0) > 2 * report.settings.load_time, "{report}");
    assert!(singleflight.waits.len() >= 4_400, "{report}");
    for run in [singleflight, xfetch, swr] {
        assert_eq!(run.queries.get_peak_concurrency(), 1, "{report}");
        assert!((3..=6).contains(&run.queries.len()), "{report}");
    }
    assert_eq!((xfetch.waits.len(), swr.waits.len()), (0, 0), "{report}");
}

#[test]
fn stale_if_error_returns_no_error_and_backs_off_during_outage() {
    let report = simulate_scenario("outage --rate 100");
    let [ttl_only, stale_if_error] = get_runs(&report);
    assert!(ttl_only.error_count > 10_000, "{report}");
    assert_eq!(stale_if_error.error_count, 0, "{report}");
    let query_count = outage::count_outage_queries(stale_if_error, report.settings);
    assert!((5..=15).contains(&query_count), "{report}");
    let recovery = outage::get_recovery_time(stale_if_error, report.settings).unwrap();
    assert!(recovery < Duration::from_secs(40), "{report}");
}

#[test]
fn burst_during_outage_shares_one_failure_or_waits_at_most_eight_load_times() {
    let report = simulate_scenario("outage-burst");
    let [uncached, shared, unshared] = get_runs(&report);
    let load_time = report.settings.load_time;
    for run in &report.runs {
        assert_eq!(run.error_count, 10_000, "{report}");
    }
    assert_eq!((uncached.queries.len(), shared.queries.len()), (10_000, 1), "{report}");
    assert!(shared.get_end_time() <= uncached.get_end_time(), "{report}");
    assert_eq!(unshared.queries.len(), 10_000, "{report}");
    assert!(unshared.get_end_time() <= 8 * load_time, "{report}");
}

#[test]
fn steady_traffic_during_outage_keeps_pending_callers_bounded() {
    let report = simulate_scenario("outage-steady --duration 30s");
    let [uncached_peak, shared_peak, unshared_peak] =
        get_runs(&report).each_ref().map(|run| run.waits.get_peak_concurrency());
    assert_eq!(uncached_peak, 500, "{report}");
    assert!(shared_peak <= uncached_peak + 1, "{report}");
    // Retry concurrency grows as 1, 8, 64, 512, 4096, so callers accumulate for five load times.
    assert!(unshared_peak <= 5 * uncached_peak, "{report}");
    let [_, shared, unshared] = get_runs(&report);
    let peak_per_third = unshared.waits.build_timeline(report.settings.duration, 3);
    assert!(peak_per_third[1..].iter().all(|&peak| peak <= 2 * uncached_peak), "{report}");
    assert!(shared.queries.len() <= 31, "{report}");
}

#[test]
fn origin_limit_completes_cold_start_in_near_ideal_time() {
    let report = simulate_scenario("cold-start");
    let [unlimited, limited] = get_runs(&report);
    assert!(unlimited.error_count > 1_000, "{report}");
    assert_eq!((limited.queries.get_peak_concurrency(), limited.error_count), (16, 0), "{report}");
    let max_duration = cold_start::get_ideal_duration(report.settings).mul_f64(1.1);
    assert!(limited.get_end_time() < max_duration, "{report}");
}

#[test]
fn negative_blocks_repeated_ids_and_exists_blocks_random_ids() {
    let report = simulate_scenario("penetration --duration 6s");
    let [ttl_only, negative, filtered] = get_runs(&report);
    let calls_per_id_range = report.settings.get_call_count() as usize / 4;
    assert!(count_queries_for_ids(ttl_only, REPEATED_IDS) > calls_per_id_range / 2, "{report}");
    assert!(count_queries_for_ids(negative, REPEATED_IDS) < calls_per_id_range / 10, "{report}");
    assert_eq!(count_queries_for_ids(negative, RANDOM_IDS), calls_per_id_range, "{report}");
    assert!(count_queries_for_ids(filtered, RANDOM_IDS) < calls_per_id_range / 50, "{report}");
    for run in &report.runs {
        assert_eq!(get_existing_id_hit_ratio(run, report.settings), 1.0, "{report}");
    }
}

#[test]
fn jitter_reduces_peak_load_rate_fivefold() {
    // At a fifth of the default rate, five times the TTL keeps the ratio of jitter to read
    // interval.
    let report = simulate_scenario("expiry-wave --rate 2000 --ttl 300s --duration 340s");
    let [unjittered, jittered] =
        get_runs(&report).each_ref().map(|run| run.queries.get_peak_start_rate());
    assert!(unjittered >= 5 * jittered && jittered > 0, "{report}");
}

#[test]
fn batch_makes_ten_times_fewer_queries_for_lists() {
    let report = simulate_scenario("n-plus-one --duration 12s");
    let [by_id, by_batch] = get_runs(&report);
    assert!(by_id.queries.len() >= 10 * by_batch.queries.len(), "{report}");
    assert_eq!((by_id.error_count, by_batch.error_count), (0, 0), "{report}");
}

#[test]
fn text_and_chart_include_runs_without_queries() {
    let report = simulate_scenario("hot-key --rate 1 --duration 1s");
    let (text, svg) = (report.to_string(), chart::draw_chart(&report).unwrap());
    for run in &report.runs {
        assert_eq!(text.matches(run.name).count(), 2, "{text}");
        assert_eq!(svg.matches(run.name).count(), 2, "{svg}");
    }
    assert!(svg.trim_end().ends_with("</svg>"));
}
