//! The hit ratio of each eviction policy, starting from an empty cache.

mod workloads;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use stampede_cached::{Cache, stampede_cached};

use crate::implementations::{MOKA, QUICK_CACHE};
use crate::table::{STAMPEDE_CACHED, Table, format_target_status};
use crate::timing::{create_runtime, run_on_worker};
use workloads::Workload;

static LOAD_COUNT: AtomicU64 = AtomicU64::new(0);

async fn load() {
    LOAD_COUNT.fetch_add(1, Relaxed);
}

#[derive(Clone)]
struct CachedService {
    cache: Cache<u64, ()>,
    capacity: usize,
}

impl CachedService {
    #[stampede_cached(ttl = "1h", cache = self.cache, capacity = self.capacity as _)]
    async fn get(&self, _key: u64) {
        load().await;
    }
}

pub(super) fn measure_hit_ratios(traces: Option<&Path>) -> Result<Table> {
    let mut workloads = traces.map_or(Ok(Vec::new()), workloads::load_traces)?;
    workloads.extend(workloads::generate_workloads());
    let columns = [STAMPEDE_CACHED, "LRU", QUICK_CACHE, MOKA, "difference from the best peer"];
    let mut table = Table::new("Hit ratio in percent (workload, capacity)", &columns);
    let runtime = create_runtime(1);
    let mut differences = Vec::new();
    for workload in workloads {
        let name = format!("{}, {}", workload.name, workload.capacity);
        let [stampede_cached, lru, quick_cache, moka] =
            run_on_worker(&runtime, replay_workload(workload));
        let difference = stampede_cached - lru.max(quick_cache).max(moka);
        table.add_row(name, [stampede_cached, lru, quick_cache, moka, difference]);
        differences.push(difference);
    }
    let min_difference = differences.iter().copied().fold(f64::MAX, f64::min);
    let mean = differences.iter().sum::<f64>() / differences.len() as f64;
    let (min_status, mean_status) =
        (format_target_status(min_difference > -2.0), format_target_status(mean > 0.0));
    Ok(table
        .with_note(format!(
            "minimum difference {min_difference:.2} (target above -2: {min_status})"
        ))
        .with_note(format!("mean difference {mean:.2} (target above 0: {mean_status})")))
}

async fn replay_workload(Workload { capacity, keys, .. }: Workload) -> [f64; 4] {
    let take_ratio = || 100.0 - 100.0 * LOAD_COUNT.swap(0, Relaxed) as f64 / keys.len() as f64;

    let cache = Cache::new();
    let stampede_cached = CachedService { cache, capacity };
    for &key in &keys {
        stampede_cached.get(key).await;
    }
    let stampede_cached = take_ratio();

    let mut lru = lru::LruCache::new(NonZeroUsize::new(capacity).unwrap());
    for &key in &keys {
        if lru.put(key, ()).is_none() {
            load().await;
        }
    }
    let lru = take_ratio();

    let quick_cache = quick_cache::sync::Cache::new(capacity);
    for key in &keys {
        if quick_cache.get(key).is_none() {
            load().await;
            quick_cache.insert(*key, ());
        }
    }
    let quick_cache = take_ratio();

    let moka = moka::future::Cache::new(capacity as u64);
    for &key in &keys {
        moka.get_with(key, load()).await;
        // Without this call, moka exceeds its capacity between maintenance runs.
        moka.run_pending_tasks().await;
    }
    [stampede_cached, lru, quick_cache, take_ratio()]
}
