//! Hits and misses of synchronous functions, compared with the peers' synchronous interfaces.

use std::hint::black_box;
use std::time::Instant;

use cached::macros::{cached, concurrent_cached};
use stampede_cached::stampede_cached;

use crate::adapter::{AdapterRef, Operation, create_adapter, leak, reject_invalidation};
use crate::implementations::{MOKA, QUICK_CACHE, Settings, get_settings};
use crate::origin::OriginError;
use crate::table::{STAMPEDE_CACHED, Table};
use crate::timing::{create_cases, create_runtime, fill_cache, run_interleaved};

const HOT_KEY: u64 = 7;
const CAPACITY: u64 = 10_000;

#[stampede_cached(ttl = get_settings().ttl, capacity = get_settings().capacity)]
fn get_with_stampede_cached(id: u64) -> u64 {
    black_box(id)
}

#[cached(ttl = "get_settings().ttl")]
fn get_with_cached(id: u64) -> u64 {
    black_box(id)
}

#[concurrent_cached(ttl = "get_settings().ttl")]
fn get_with_concurrent_cached(id: u64) -> u64 {
    black_box(id)
}

pub(super) fn measure_hot_key(thread_count: usize, target: f64) -> Table {
    Settings::with_spare_capacity(1).install();
    let mut adapters = create_bounded_adapters();
    adapters.push(create_synchronous_adapter("cached, default", get_with_cached));
    adapters.push(create_synchronous_adapter("concurrent_cached", get_with_concurrent_cached));
    let runtime = create_runtime(thread_count);
    for &adapter in &adapters {
        fill_cache(&runtime, adapter, [HOT_KEY]);
    }
    let title = format!("A synchronous hit on one hot key, threads: {thread_count}");
    run_interleaved(&title, &runtime, &create_cases(&adapters, thread_count), || {
        Operation::Call(HOT_KEY)
    })
    .compare_with_best_peer(target)
}

pub(super) fn measure_evicting_miss() -> Table {
    Settings::bounded(CAPACITY as usize).install();
    let (adapters, runtime) = (create_bounded_adapters(), create_runtime(1));
    for &adapter in &adapters {
        fill_cache(&runtime, adapter, 0..CAPACITY);
    }
    let title = format!("A synchronous miss that evicts, capacity {CAPACITY}, 1 thread");
    let mut last_new_key = CAPACITY;
    let table = run_interleaved(&title, &runtime, &create_cases(&adapters, 1), || {
        last_new_key += 1;
        Operation::Call(last_new_key)
    });
    table.compare_with_peer(QUICK_CACHE, 1.0).compare_with_peer(MOKA, 2.0)
}

fn create_bounded_adapters() -> Vec<AdapterRef<u64>> {
    vec![
        create_synchronous_adapter(STAMPEDE_CACHED, get_with_stampede_cached),
        create_quick_cache_adapter(),
        create_moka_adapter(),
    ]
}

/// The future is ready at its first poll, so it adds the same small cost to every row.
fn create_synchronous_adapter(
    name: &'static str,
    call: impl Fn(u64) -> u64 + Sync + 'static,
) -> AdapterRef<u64> {
    create_adapter(
        name,
        move |id| std::future::ready(Ok::<_, OriginError>(call(id))),
        reject_invalidation,
    )
}

/// quick_cache has no expiry, so a deadline is stored with each value. No entry expires in a benchmark.
fn create_quick_cache_adapter() -> AdapterRef<u64> {
    let cache = leak(quick_cache::sync::Cache::<u64, (u64, Instant)>::new(get_settings().capacity));
    create_synchronous_adapter(QUICK_CACHE, move |id| {
        let now = Instant::now();
        let load = || Ok::<_, std::convert::Infallible>((black_box(id), now + get_settings().ttl));
        let Ok((value, deadline)) = cache.get_or_insert_with(&id, load);
        assert!(now < deadline, "the ttl is longer than any benchmark");
        value
    })
}

fn create_moka_adapter() -> AdapterRef<u64> {
    let mut builder = moka::sync::Cache::<u64, u64>::builder().time_to_live(get_settings().ttl);
    if get_settings().has_evictions {
        builder = builder.max_capacity(get_settings().capacity as u64);
    }
    let cache = leak(builder.build_with_hasher(foldhash::fast::RandomState::default()));
    create_synchronous_adapter(MOKA, move |id| cache.get_with(id, || black_box(id)))
}
