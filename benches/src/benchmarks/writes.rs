//! The latency of inserts and invalidations.

use std::time::{Duration, Instant};

use stampede_cached::{Cache, invalidate_tag, stampede_cached};

use crate::adapter::{AdapterRef, Operation, create_adapter, leak, reject_invalidation};
use crate::implementations::{MOKA, QUICK_CACHE};
use crate::origin::OriginError;
use crate::table::{STAMPEDE_CACHED, Table};
use crate::timing::{create_cases, create_runtime, fill_cache, run_interleaved, run_on_worker};

const CAPACITY: u64 = 10_000;
const TTL: Duration = Duration::from_hours(1);

static CACHE: Cache<u64, u64> = Cache::new();

#[stampede_cached(ttl = TTL, capacity = CAPACITY as usize, cache = CACHE)]
async fn get_number(id: u64) -> u64 {
    id
}

pub(super) fn measure_evicting_insert() -> Table {
    let runtime = create_runtime(2);
    // The first call gives `CACHE` its policy. Earlier inserts would only be buffered.
    run_on_worker(&runtime, get_number(0));

    let quick_cache = leak(quick_cache::sync::Cache::new(CAPACITY as usize));
    let builder = moka::future::Cache::builder().max_capacity(CAPACITY).time_to_live(TTL);
    let moka = leak(builder.build_with_hasher(foldhash::fast::RandomState::default()));
    let adapters = [
        create_operation_adapter(STAMPEDE_CACHED, |key| async move { _ = CACHE.insert(key, key) }),
        create_operation_adapter(QUICK_CACHE, move |key| async move {
            quick_cache.insert(key, (key, Instant::now() + TTL));
        }),
        create_operation_adapter(MOKA, move |key| moka.insert(key, key)),
    ];
    for adapter in adapters {
        fill_cache(&runtime, adapter, 0..CAPACITY);
    }

    let title = format!("An insert that evicts, capacity {CAPACITY}, 1 thread");
    let mut last_new_key = CAPACITY;
    let table = run_interleaved(&title, &runtime, &create_cases(&adapters, 1), || {
        last_new_key += 1;
        Operation::Call(last_new_key)
    });
    table.compare_with_peer(QUICK_CACHE, 1.0)
}

/// Each operation writes a value of `value_size` bytes over an existing one, or after invalidating it.
pub(super) fn measure_replacement(value_size: usize, invalidates: bool) -> Table {
    let create_value = move || "x".repeat(value_size);
    let cache = leak(Cache::<u64, String>::builder().ttl(TTL).capacity(CAPACITY as usize).build());
    let quick_cache = leak(quick_cache::sync::Cache::new(CAPACITY as usize));
    let builder = moka::future::Cache::builder().max_capacity(CAPACITY).time_to_live(TTL);
    let moka = leak(builder.build_with_hasher(foldhash::fast::RandomState::default()));
    let adapters = [
        create_operation_adapter(STAMPEDE_CACHED, move |key| async move {
            if invalidates {
                cache.invalidate(&key);
            }
            cache.insert(key, create_value());
        }),
        create_operation_adapter(QUICK_CACHE, move |key| async move {
            if invalidates {
                quick_cache.remove(&key);
            }
            quick_cache.insert(key, (create_value(), Instant::now() + TTL));
        }),
        create_operation_adapter(MOKA, move |key| async move {
            if invalidates {
                moka.invalidate(&key).await;
            }
            moka.insert(key, create_value()).await;
        }),
    ];
    let operation =
        if invalidates { "An invalidation and an insert" } else { "An insert that replaces" };
    let title = format!("{operation}: a String of {value_size} bytes, 2 threads");
    measure_cyclic_keys(&title, &adapters, 2).compare_with_best_peer(None)
}

pub(super) fn measure_group_invalidation() -> Table {
    static TAGGED: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = TTL, capacity = 1_000_000, cache = TAGGED, tags = ["all", format!("key {id}")], inline)]
    async fn get_tagged(id: u64) -> u64 {
        id
    }
    run_on_worker(&create_runtime(1), async {
        for id in 0..1_000_000 {
            get_tagged(id).await;
        }
    });
    let adapters = [
        create_operation_adapter("invalidate_tag, unused", |_| async {
            _ = invalidate_tag("unused")
        }),
        create_operation_adapter("invalidate_tag, 1 entry", |_| async {
            _ = invalidate_tag("key 7")
        }),
        create_operation_adapter("invalidate_tag, every entry", |_| async {
            _ = invalidate_tag("all")
        }),
        create_operation_adapter("invalidate_all", |_| async { _ = TAGGED.invalidate_all() }),
        create_operation_adapter("expire_all", |_| async { _ = TAGGED.expire_all() }),
        create_operation_adapter("invalidate, absent key", |key| async move {
            _ = TAGGED.invalidate(&!key)
        }),
        create_operation_adapter("stats", |_| async { _ = std::hint::black_box(TAGGED.stats()) }),
    ];
    measure_cyclic_keys("Operations on a cache of a million tagged entries, 1 thread", &adapters, 1)
}

fn measure_cyclic_keys(title: &str, adapters: &[AdapterRef<u64>], thread_count: usize) -> Table {
    let mut keys = (0..CAPACITY / 10).cycle();
    let cases = create_cases(adapters, thread_count);
    run_interleaved(title, &create_runtime(2), &cases, || Operation::Call(keys.next().unwrap()))
}

/// Returns an adapter for which `Operation::Call` runs `run_operation`.
pub(super) fn create_operation_adapter<F: Future<Output = ()> + Send>(
    name: &'static str,
    run_operation: impl Fn(u64) -> F + Copy + Send + Sync + 'static,
) -> AdapterRef<u64> {
    let call = move |key| async move {
        run_operation(key).await;
        Ok::<_, OriginError>(key)
    };
    create_adapter(name, call, reject_invalidation)
}
