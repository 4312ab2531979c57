//! Batch functions: a fully cached call, and a call whose keys are all missing.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_graphql::dataloader::{DataLoader, HashMapCache, Loader};
use stampede_cached::{Cache, stampede_cached};

use crate::heap::measure_usage;
use crate::table::{STAMPEDE_CACHED, Table};
use crate::timing::{compute_median, create_runtime, run_on_worker, to_nanos};

const KEY_COUNT: u64 = 100;
const ROUND_COUNT: usize = 15;
const CALLS_PER_ROUND: u32 = 2_000;

const SINGLE_HITS: &str = "100 single hits";
const RESULT_ONLY: &str = "the result alone";

#[stampede_cached(ttl = "1h", capacity = 200_000, cache = *cache)]
async fn get_one(cache: &Cache<u64, u64>, id: u64) -> u64 {
    id
}

#[stampede_cached(ttl = "1h", capacity = 200_000, cache = *cache, batch(keys = ids))]
async fn get_many(cache: &Cache<u64, u64>, ids: &[u64]) -> HashMap<u64, u64> {
    create_rows(ids)
}

fn create_rows(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|id| (*id, *id)).collect()
}

struct RowLoader;

impl Loader<u64> for RowLoader {
    type Value = u64;
    type Error = Infallible;

    async fn load(&self, ids: &[u64]) -> Result<HashMap<u64, u64>, Infallible> {
        Ok(create_rows(ids))
    }
}

/// Returns the mean time of a call in nanoseconds. One earlier call fills the cache.
async fn time_round<F: Future<Output = HashMap<u64, u64>>>(call: impl Fn() -> F) -> f64 {
    assert_eq!(call().await.len() as u64, KEY_COUNT);
    let start = Instant::now();
    for _ in 0..CALLS_PER_ROUND {
        black_box(call().await);
    }
    to_nanos(start.elapsed()) / f64::from(CALLS_PER_ROUND)
}

async fn look_up_each<F: Future<Output = u64>>(
    ids: &[u64],
    get: impl Fn(u64) -> F,
) -> HashMap<u64, u64> {
    let mut rows = HashMap::with_capacity(ids.len());
    for &id in ids {
        rows.insert(id, get(id).await);
    }
    rows
}

pub(super) fn measure_cached_call() -> Table {
    let rounds = run_on_worker(&create_runtime(1), async {
        let (ids, cache) = (Vec::from_iter(0..KEY_COUNT), Cache::new());
        let single_key_cache = Cache::new();
        let moka = moka::future::Cache::<u64, u64>::builder()
            .max_capacity(200_000)
            .time_to_live(Duration::from_hours(1))
            .build();
        for &id in &ids {
            moka.insert(id, id).await;
        }
        let loader = DataLoader::with_cache(RowLoader, tokio::spawn, HashMapCache::default());
        let (ids, moka, loader) = (&ids, &moka, &loader);
        let get_from_moka = |id| async move { moka.get(&id).await.expect("every key is cached") };
        let load_many = || async move {
            let Ok(rows) = loader.load_many(ids.iter().copied()).await;
            rows
        };
        let mut rounds = Vec::new();
        for _ in 0..ROUND_COUNT {
            rounds.push([
                time_round(|| get_many(&cache, ids)).await,
                time_round(|| look_up_each(ids, |id| get_one(&single_key_cache, id))).await,
                time_round(|| look_up_each(ids, get_from_moka)).await,
                time_round(load_many).await,
                time_round(|| look_up_each(ids, std::future::ready)).await,
            ]);
        }
        rounds
    });
    let mut table = Table::new("A fully cached call of 100 keys into a HashMap", &["ns per call"]);
    for (index, name) in
        [STAMPEDE_CACHED, SINGLE_HITS, "moka", "DataLoader", RESULT_ONLY].into_iter().enumerate()
    {
        table.add_row(name, [compute_median(rounds.iter().map(|round| round[index]).collect())]);
    }
    let max_speedup = table.get_value("DataLoader", 0) / table.get_value(RESULT_ONLY, 0);
    table
        .check_ratio(0, STAMPEDE_CACHED, SINGLE_HITS, 1.3)
        .compare_with_peer("moka", 3.0)
        .compare_with_peer("DataLoader", 3.0)
        .with_note(format!(
            "DataLoader / {RESULT_ONLY} = {max_speedup:.2}, the upper bound for any cache. DataLoader's cache has no ttl and no capacity."
        ))
}

/// Returns the longest `insert` that another thread makes during `run_call`, in microseconds. It is an
/// upper bound on the time for which the call holds a lock, and includes any preemption.
fn measure_longest_write(cache: &Cache<u64, u64>, run_call: impl FnOnce()) -> f64 {
    let is_finished = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            // These keys are not in the call, and are enough to reach every shard of the key lock.
            let keys = (u64::MAX - 1_024..u64::MAX).cycle();
            let time_write = |key| {
                let start = Instant::now();
                cache.insert(key, key);
                start.elapsed()
            };
            keys.take_while(|_| !is_finished.load(Relaxed)).map(time_write).max()
        });
        run_call();
        is_finished.store(true, Relaxed);
        to_nanos(writer.join().unwrap().unwrap_or_default()) / 1e3
    })
}

/// The cost is linear if the figures for each key stay constant as the call grows.
pub(super) fn measure_missing_keys() -> Table {
    let runtime = create_runtime(1);
    let columns = [
        "ns per key",
        "allocations per key",
        "retained bytes per key",
        "longest concurrent write, µs",
    ];
    let mut table = Table::new("One call whose keys are all missing", &columns);
    for key_count in [1_000, 10_000, 100_000_u32] {
        let run_call = || {
            run_on_worker(&runtime, async move {
                let (ids, cache) = (Vec::from_iter(0..u64::from(key_count)), Cache::new());
                let start = Instant::now();
                black_box(get_many(&cache, &ids).await);
                (to_nanos(start.elapsed()), cache)
            })
        };
        let nanos = compute_median((0..5).map(|_| run_call().0).collect());
        let mut retained_cache = None;
        let usage = measure_usage(|| retained_cache = Some(run_call().1));
        let write_during_call = |_| {
            let (ids, cache) = (Vec::from_iter(0..u64::from(key_count)), Cache::new());
            // The first call creates the engine, before which an insert is only retained.
            runtime.block_on(get_many(&cache, &[u64::MAX]));
            measure_longest_write(&cache, || drop(runtime.block_on(get_many(&cache, &ids))))
        };
        // Every run takes the same locks, so the minimum has the least preemption.
        let longest_write = (0..ROUND_COUNT).map(write_during_call).fold(f64::INFINITY, f64::min);
        let mut values = [nanos, usage.allocations, usage.bytes]
            .map(|total| total / f64::from(key_count))
            .to_vec();
        values.push(longest_write);
        table.add_row(format!("{key_count} keys"), values);
    }
    let longest_write = table.get_value("100000 keys", 3);
    table
        .check_ratio(0, "100000 keys", "10000 keys", 2.0)
        .check_ratio(1, "100000 keys", "10000 keys", 1.1)
        .check_limit("longest write during a call of 100000 keys, in µs", longest_write, 100.0)
}
