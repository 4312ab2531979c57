//! The latency of cache misses, and the memory usage of entries.

use std::time::{Duration, Instant};

use rand::RngExt;
use tokio::task::JoinSet;

use super::hits::create_zipf_sampler;
use crate::adapter::{AdapterRef, Operation, create_adapter, reject_invalidation};
use crate::implementations::{self, MOKA, QUICK_CACHE, Settings};
use crate::table::{STAMPEDE_CACHED, Table};
use crate::timing::{
    ROUND_COUNT, compute_median, create_cases, create_runtime, fill_cache, run_interleaved,
    run_on_worker, to_nanos,
};
use crate::{heap, origin};

pub(super) fn measure_evicting_miss(capacity: usize) -> Table {
    Settings::bounded(capacity).install();
    let mut adapters = create_adapters_for_capacity(capacity);
    let runtime = create_runtime(1);
    let mut last_new_key = capacity as u64;
    for &adapter in &adapters {
        fill_cache(&runtime, adapter, 0..last_new_key);
    }
    let title = format!("A miss that evicts, capacity {capacity}, 1 thread");
    adapters.push(create_spawn_adapter());
    let table = run_interleaved(&title, &runtime, &create_cases(&adapters, 1), || {
        last_new_key += 1;
        Operation::Call(last_new_key)
    });
    table.compare_with_peer(MOKA, 2.0).compare_with_peer(QUICK_CACHE, None)
}

/// The minimum cost of a miss whose load is a spawned task.
pub(super) fn create_spawn_adapter() -> AdapterRef<u64> {
    let task =
        |_| async { tokio::spawn(origin::load::<u64>()).await.expect("the load does not panic") };
    create_adapter("tokio::spawn, no cache", task, reject_invalidation)
}

/// Omits some peers above a million entries, where all of them would need too much time and memory.
pub(super) fn create_adapters_for_capacity(capacity: usize) -> Vec<AdapterRef<u64>> {
    let mut adapters = implementations::create_bounded_adapters();
    adapters.retain(|adapter| {
        capacity <= 1_000_000 || [STAMPEDE_CACHED, QUICK_CACHE, MOKA].contains(&adapter.get_name())
    });
    adapters
}

pub(super) fn measure_mixed_workload() -> Table {
    const KEY_COUNT: usize = 1_000;

    Settings::bounded(10_000).install();
    let adapters = implementations::create_singleflight_adapters();
    let (mut rng, mut key, mut last_new_key) =
        (rand::rng(), create_zipf_sampler(KEY_COUNT), KEY_COUNT as u64);
    // Each invalidation causes about one miss, which raises the miss rate from 3% to 4%.
    let generate_operation = || match rng.random_range(0..100) {
        0 => Operation::Invalidate(key()),
        1..=3 => {
            last_new_key += 1;
            Operation::Call(last_new_key)
        }
        _ => Operation::Call(key()),
    };
    let title = "95% hits, 4% misses, 1% invalidations, 2 threads";
    run_interleaved(title, &create_runtime(2), &create_cases(&adapters, 2), generate_operation)
        .compare_with_best_peer(1.5)
}

pub(super) fn measure_waiter_wakeup() -> Table {
    Settings::with_spare_capacity(ROUND_COUNT).install();
    origin::reset_with_delay(Duration::from_millis(100));
    let adapters = implementations::create_singleflight_adapters();
    let runtime = create_runtime(2);
    let mut samples = vec![Vec::new(); adapters.len()];
    for key in 0..ROUND_COUNT as u64 {
        for (&adapter, samples) in adapters.iter().zip(&mut samples) {
            let return_times = run_on_worker(&runtime, async move {
                let caller = |_| async move {
                    adapter.call(key).await;
                    Instant::now()
                };
                let callers: JoinSet<_> = (0..10_000).map(caller).collect();
                // Joining the callers as they finish would compete with them for the workers.
                tokio::time::sleep(Duration::from_millis(150)).await;
                callers.join_all().await
            });
            let end =
                origin::lock_mock_origin().last_completion_time.expect("a load has completed");
            samples.push(to_nanos(return_times.into_iter().max().unwrap() - end) / 1e3);
        }
    }
    let title = "10,000 waiters on one load, 2 threads: from load completion to the last return";
    let mut table = Table::new(title, &["median us"]);
    for (adapter, samples) in adapters.iter().zip(samples) {
        table.add_row(adapter.get_name(), [compute_median(samples)]);
    }
    table.compare_with_best_peer(1.0)
}

pub(super) fn measure_entry_size() -> Table {
    const ENTRY_COUNT: u64 = 1_000_000;

    Settings::bounded(ENTRY_COUNT as usize).install();
    let runtime = create_runtime(1);
    let mut table = Table::new(
        "Heap bytes per entry, for a million u64 pairs",
        &["at capacity", "after a million evictions"],
    );
    for adapter in implementations::create_bounded_adapters() {
        let fill_bytes =
            heap::measure_usage(|| fill_cache(&runtime, adapter, 0..ENTRY_COUNT)).bytes;
        let eviction_bytes =
            heap::measure_usage(|| fill_cache(&runtime, adapter, ENTRY_COUNT..2 * ENTRY_COUNT))
                .bytes;
        let bytes_per_entry =
            [fill_bytes, fill_bytes + eviction_bytes].map(|bytes| bytes / ENTRY_COUNT as f64);
        table.add_row(adapter.get_name(), bytes_per_entry);
    }
    table.compare_with_peer(MOKA, 2.0).compare_with_best_peer(None)
}
