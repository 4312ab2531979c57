//! Bounds on allocation counts and sizes. These performance tests do not depend on timing.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use allocation_counter::{AllocationInfo, measure};
use stampede_cached::{Cache, stampede_cached};
use stampede_cached_tests::{
    create_paused_runtime, poll_once, run_until_idle, secs, spawn_callers,
};
use tokio::runtime::Runtime;

#[derive(Clone, Default)]
struct Pool(#[expect(dead_code, reason = "cloning it allocates")] Box<u8>);

/// Measures the allocations of `future`, including its loads, which run on the same thread.
fn measure_heap_usage(runtime: &Runtime, future: impl Future) -> AllocationInfo {
    measure(|| drop(runtime.block_on(future)))
}

#[track_caller]
fn assert_hits_do_not_allocate<F: Future>(call: impl Fn() -> F) {
    let runtime = create_paused_runtime();
    // The first hit allocates this thread's counters.
    let calls = async |call_count| {
        for _ in 0..call_count {
            call().await;
        }
    };
    assert!(measure_heap_usage(&runtime, calls(2)).count_total > 0);
    assert_eq!(measure_heap_usage(&runtime, calls(100)).count_total, 0);
}

#[test]
fn hit_does_not_allocate() {
    #[stampede_cached(ttl = "60s", jitter = 0.1, swr = "30s")]
    async fn get(id: u64) -> anyhow::Result<Arc<str>> {
        Ok(id.to_string().into())
    }

    assert_hits_do_not_allocate(|| get(1));
}

#[test]
fn stale_hit_does_not_allocate_during_refresh() {
    #[stampede_cached(ttl = "1s", swr = "1h", skip(should_hang))]
    async fn get(should_hang: bool) -> u64 {
        if should_hang { std::future::pending().await } else { 1 }
    }

    let runtime = create_paused_runtime();
    runtime.block_on(async {
        get(false).await;
        tokio::time::advance(Duration::from_secs(1)).await;
        get(true).await;
        tokio::task::yield_now().await;
    });
    let hits = async {
        for _ in 0..100 {
            get(true).await;
        }
    };
    assert_eq!(measure_heap_usage(&runtime, hits).count_total, 0);
}

#[test]
fn hit_does_not_clone_borrowed_key_or_skipped_argument() {
    #[stampede_cached(ttl = "60s", skip(_pool))]
    async fn get(_pool: &Pool, name: &str, id: u32) -> anyhow::Result<usize> {
        Ok(name.len() + id as usize)
    }

    let pool = Pool::default();
    assert_hits_do_not_allocate(|| get(&pool, "name", 1));
}

#[test]
fn hit_does_not_evaluate_tags() {
    #[stampede_cached(ttl = "60s", tags = [format!("user:{id}")])]
    async fn get(id: u64) -> u64 {
        id
    }

    assert_hits_do_not_allocate(|| get(1));
}

#[test]
fn negative_hit_does_not_allocate() {
    #[stampede_cached(ttl = "60s", negative = "5s")]
    async fn get(_name: Option<&str>) -> Option<String> {
        None
    }

    assert_hits_do_not_allocate(|| get(Some("name")));
}

#[test]
fn inline_method_hit_does_not_allocate() {
    #[derive(Default)]
    struct Service(Cache<u64, u64>);

    impl Service {
        #[stampede_cached(ttl = "60s", cache = self.0, inline)]
        async fn get(&self, id: u64) -> u64 {
            id
        }
    }

    let service = Service::default();
    assert_hits_do_not_allocate(|| service.get(1));
}

#[test]
fn integer_entry_uses_half_the_heap_of_moka() {
    const ENTRIES: u64 = 16_000;
    // moka uses 264 bytes per entry once it evicts.
    const MAX_BYTES_PER_ENTRY: i64 = 132;

    #[stampede_cached(ttl = "60s", capacity = 16_000)]
    async fn get(id: u64) -> u64 {
        id
    }

    let runtime = create_paused_runtime();
    runtime.block_on(get(0));
    let usage = measure_heap_usage(&runtime, async {
        // Twice the capacity, so that the measurement includes the eviction tables.
        for id in 0..2 * ENTRIES {
            get(id).await;
        }
    });
    let bytes_per_entry = usage.bytes_current / ENTRIES as i64;
    assert!(
        (16..=MAX_BYTES_PER_ENTRY).contains(&bytes_per_entry),
        "{bytes_per_entry} bytes per entry"
    );
}

#[test]
fn evicted_entries_are_reclaimed_between_sweeps() {
    #[stampede_cached(ttl = "60s", capacity = 100)]
    async fn get(id: u64) -> u64 {
        id
    }

    let misses = async {
        for id in 0..20_000 {
            get(id).await;
        }
    };
    assert!(measure_heap_usage(&create_paused_runtime(), misses).bytes_max < 100_000);
}

#[test]
fn waiters_share_timer_and_outcome_allocations() {
    #[stampede_cached(ttl = "60s")]
    async fn get(id: u64) -> u64 {
        std::future::pending::<()>().await;
        id
    }

    async fn start_calls(calls: &mut [Pin<Box<impl Future>>]) {
        for call in calls {
            assert!(poll_once(call.as_mut()).await.is_pending());
        }
    }

    let mut calls: Vec<_> = (0..1_002).map(|_| Box::pin(get(1))).collect();
    let runtime = create_paused_runtime();
    runtime.block_on(start_calls(&mut calls[..2]));
    // Each waiter allocates a key, a request, a body, a future and part of a wait queue node.
    let allocations = measure_heap_usage(&runtime, start_calls(&mut calls[2..])).count_total;
    assert!(allocations < 4_500, "{allocations} allocations for 1,000 waiters");
}

#[test]
fn flight_table_shrinks_after_burst() {
    #[stampede_cached(ttl = "0s")]
    async fn get(id: u64) -> u64 {
        tokio::time::sleep(Duration::from_secs(1)).await;
        id
    }

    let burst = async { spawn_callers(20_000, get).join_all().await.len() };
    let bytes = measure_heap_usage(&create_paused_runtime(), burst).bytes_current;
    assert!(bytes < 1_000_000, "{bytes} bytes");
}

#[test]
fn large_capacity_is_not_preallocated() {
    #[stampede_cached(ttl = "60s", capacity = 100_000_000)]
    async fn get(id: u64) -> u64 {
        id
    }

    // The collector has a few cache lines for each core.
    let per_core = 1_024 * std::thread::available_parallelism().unwrap().get() as u64;
    let bytes = measure_heap_usage(&create_paused_runtime(), get(1)).bytes_max;
    assert!(bytes < 64 * 1_024 + per_core, "{bytes} bytes");
}

#[test]
fn call_future_size_is_independent_of_body_size() {
    async fn run_large_body() -> anyhow::Result<u64> {
        let buffer = [0u8; 4_096];
        tokio::task::yield_now().await;
        Ok(black_box(&buffer).len() as u64)
    }

    #[stampede_cached(ttl = "60s", skip(_pool))]
    async fn spawned(_pool: &Pool, _name: &str, _id: u32) -> anyhow::Result<u64> {
        run_large_body().await
    }

    #[stampede_cached(ttl = "60s", skip(_pool), inline)]
    async fn inline(_pool: &Pool, _name: &str, _id: u32) -> anyhow::Result<u64> {
        run_large_body().await
    }

    let pool = Pool::default();
    let sizes = [size_of_val(&spawned(&pool, "", 1)), size_of_val(&inline(&pool, "", 1))];
    assert!(sizes.iter().all(|&size| size <= 96), "{sizes:?} bytes");
}

#[test]
fn stale_hit_does_not_allocate_while_its_refresh_is_queued() {
    #[stampede_cached(ttl = "1s", swr = "1h", skip(should_hang))]
    async fn get(_id: u64, should_hang: bool) -> u64 {
        if should_hang { std::future::pending().await } else { 1 }
    }

    let runtime = create_paused_runtime();
    let scan_keys = async |should_hang| {
        for id in 0..100 {
            get(id, should_hang).await;
        }
    };
    runtime.block_on(async {
        scan_keys(false).await;
        tokio::time::advance(secs(1)).await;
        scan_keys(true).await;
        run_until_idle().await;
        // The hits exhaust tokio's cooperative budget, and the first yield allocates.
        scan_keys(true).await;
        scan_keys(true).await;
    });
    assert_eq!(measure_heap_usage(&runtime, scan_keys(true)).count_total, 0);
}

static PRICES: Cache<u64, u64> = Cache::new();

#[stampede_cached(ttl = "1d", cache = PRICES)]
async fn get_price(id: u64) -> u64 {
    id
}

#[stampede_cached(ttl = "60s")]
async fn sum_thousand_prices(_id: u64) -> u64 {
    let mut sum = 0;
    for id in 0..1_000 {
        sum += get_price(id).await;
    }
    sum
}

#[test]
fn dependency_uses_at_most_48_bytes_and_is_freed_with_dependent() {
    let runtime = create_paused_runtime();
    let _guard = runtime.block_on(async { stampede_cached::isolate() });
    runtime.block_on(sum_thousand_prices(0));
    let retained = measure_heap_usage(&runtime, async {
        for id in 1..=20 {
            sum_thousand_prices(id).await;
        }
    });
    let bytes_per_dependency = retained.bytes_current / 20_000;
    assert!(bytes_per_dependency <= 48, "{bytes_per_dependency} bytes per dependency");
    let freed = measure_heap_usage(&runtime, async { tokio::time::sleep(secs(120)).await });
    let remaining_bytes = retained.bytes_current + freed.bytes_current;
    assert!(remaining_bytes <= 0, "{remaining_bytes} bytes remain");
}
