//! Stale hits and the hit counters. No test here may use `isolate`, because while any test is isolated
//! no hit takes the fast path.

use std::sync::Barrier;
use std::time::Duration;

use futures_executor::block_on;
use stampede_cached::{Cache, stampede_cached};
use stampede_cached_tests::{MockBehavior, MockError, MockOrigin, millis, run_until_idle, secs};
use tokio::time::advance;

#[stampede_cached(ttl = "60s", swr = "10s", stale_if_error = "20s", skip(db), cache = cache)]
async fn get(db: &MockOrigin, cache: &Cache<(), u64>) -> Result<u64, MockError> {
    db.read().await
}

/// Returns an origin with value 2, and a cache whose value 1 became stale one second ago.
async fn create_stale_cache() -> (MockOrigin, Cache<(), u64>) {
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    get(&db, &cache).await.unwrap();
    db.set_value(2);
    advance(secs(61)).await;
    (db, cache)
}

#[tokio::test(start_paused = true)]
async fn stale_hit_starts_one_refresh_and_is_served_until_swr_ends() {
    let (db, cache) = create_stale_cache().await;
    db.enqueue_behaviors([MockBehavior::Delay(secs(15))]);
    assert_eq!((get(&db, &cache).await, get(&db, &cache).await), (Ok(1), Ok(1)));
    run_until_idle().await;
    assert_eq!(
        (db.get_call_count(), cache.stats().stale_hits, cache.stats().fresh_hits),
        (2, 2, 0)
    );
    advance(secs(9)).await;
    assert_eq!(get(&db, &cache).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn stale_value_is_not_served_after_invalidation_during_refresh() {
    let (db, cache) = create_stale_cache().await;
    db.enqueue_behaviors([MockBehavior::Hang]);
    assert_eq!(get(&db, &cache).await, Ok(1));
    run_until_idle().await;
    cache.invalidate_all();
    assert_eq!(get(&db, &cache).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn backoff_serves_stale_value_until_stale_if_error_ends() {
    let (db, cache) = create_stale_cache().await;
    db.set_failing(true);
    advance(millis(18_900)).await;
    assert_eq!(
        (get(&db, &cache).await, get(&db, &cache).await, db.get_call_count()),
        (Ok(1), Ok(1), 2)
    );
    advance(millis(100)).await;
    assert_eq!(get(&db, &cache).await, Err(MockError(3)));
}

#[tokio::test(start_paused = true)]
async fn hit_near_expiry_is_fresh_and_starts_early_refresh() {
    let (db, cache) = (MockOrigin::new(secs(2)), Cache::new());
    get(&db, &cache).await.unwrap();
    advance(secs(59)).await;
    for _ in 0..100 {
        get(&db, &cache).await.unwrap();
    }
    let stats = cache.stats();
    assert_eq!((stats.fresh_hits, stats.stale_hits, stats.loads.early), (100, 0, 1));
}

#[test]
fn hits_are_counted_on_concurrent_and_later_threads() {
    const THREADS: usize = 70;
    const HITS: usize = 5_000;
    #[stampede_cached(ttl = "forever", cache = cache)]
    async fn get(cache: &Cache<(), ()>) {}

    let (cache, barrier) = (Cache::new(), Barrier::new(THREADS));
    block_on(get(&cache));
    let read = || {
        block_on(get(&cache));
        barrier.wait();
        (1..HITS).for_each(|_| block_on(get(&cache)));
    };
    for _ in 0..2 {
        std::thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(read)));
    }
    assert_eq!(cache.stats().fresh_hits, (2 * THREADS * HITS) as u64);
}

#[tokio::test(start_paused = true)]
#[should_panic = "names a cache that already serves"]
async fn second_function_on_same_cache_panics() {
    #[stampede_cached(ttl = "60s", cache = cache)]
    async fn get_other(cache: &Cache<(), u64>) -> u64 {
        2
    }

    let cache = Cache::new();
    get(&MockOrigin::new(Duration::ZERO), &cache).await.unwrap();
    get_other(&cache).await;
}
