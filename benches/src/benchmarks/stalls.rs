//! The maximum time for which table growth and maintenance block a caller or a worker.

use std::time::{Duration, Instant};

use stampede_cached::{Cache, stampede_cached};

use super::misses::create_adapters_for_capacity;
use crate::adapter::Operation;
use crate::implementations::Settings;
use crate::table::Table;
use crate::timing::{compute_quantile, create_runtime, run_on_worker, to_millis};

const COLUMNS: &[&str] = &["max ms", "p99.9 us", "over 1 ms"];

fn summarize_durations(times: Vec<Duration>) -> [f64; 3] {
    let times: Vec<_> = times.into_iter().map(to_millis).collect();
    let max_millis = times.iter().copied().fold(0.0, f64::max);
    let slow_count = times.iter().filter(|&&time| time > 1.0).count();
    [max_millis, compute_quantile(times, 0.999) * 1e3, slow_count as f64]
}

pub(super) fn measure_growth() -> Table {
    const CAPACITY: usize = 10_000_000;

    Settings::bounded(CAPACITY).install();
    let runtime = create_runtime(1);
    let title = "Single calls, from an empty cache through ten million entries into eviction";
    let mut table = Table::new(title, COLUMNS);
    for adapter in create_adapters_for_capacity(CAPACITY) {
        let operations: Vec<_> = (0..CAPACITY as u64 * 11 / 10).map(Operation::Call).collect();
        let times =
            run_on_worker(&runtime, async move { adapter.time_operations(&operations).await });
        table.add_row(adapter.get_name(), summarize_durations(times));
    }
    table
}

const ENTRY_COUNT: u64 = 1_000_000;
const TTL: Duration = Duration::from_secs(5);

static CACHE: Cache<u64, u64> = Cache::new();

#[stampede_cached(ttl = TTL, capacity = 1_000_000, cache = CACHE)]
async fn get_number(id: u64) -> u64 {
    id
}

pub(super) fn measure_maintenance() -> Table {
    let title = "Gaps between polls of a busy task on the only worker, with a million entries";
    run_on_worker(&create_runtime(1), async move {
        let mut table = Table::new(title, COLUMNS);
        let start = Instant::now();
        let idle = measure_poll_gaps_until(|| start.elapsed() > TTL).await;
        table.add_row("no cache (baseline)", summarize_durations(idle));

        populate_cache().await;
        let is_empty = || CACHE.stats().entries == 0;
        table.add_row("all expire", summarize_durations(measure_poll_gaps_until(is_empty).await));

        populate_cache().await;
        let start = Instant::now();
        _ = CACHE.invalidate_all();
        let call = start.elapsed();
        let mut gaps = measure_poll_gaps_until(|| start.elapsed() > TTL && is_empty()).await;
        gaps.push(call);
        table.add_row("invalidate_all", summarize_durations(gaps));
        table
    })
}

async fn populate_cache() {
    for id in 0..ENTRY_COUNT {
        get_number(id).await;
    }
}

async fn measure_poll_gaps_until(is_done: impl Fn() -> bool) -> Vec<Duration> {
    let mut gaps = Vec::new();
    while !is_done() {
        let start = Instant::now();
        tokio::task::yield_now().await;
        gaps.push(start.elapsed());
        // Spinning between polls bounds the length of `gaps`.
        while start.elapsed() < Duration::from_micros(20) {}
    }
    gaps
}
