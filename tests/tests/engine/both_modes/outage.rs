//! Latency and queue bounds while the origin fails or is slow.

use super::prelude::*;

use std::io;

use anyhow::Context;

#[stampede_cached(ttl = "60s", jitter = 0.1, swr = "30s", negative = "5s", skip(db))]
async fn get_shared(db: &Db) -> Result<Option<u64>> {
    Ok(db.read_optional().await?)
}

#[stampede_cached(ttl = "60s", skip(db))]
async fn get_unshared(db: &Db) -> Result<u64, MockError> {
    db.read().await
}

/// Starts 500 calls per second for 20 s, and returns the number still pending.
async fn count_pending_calls<F>(call: impl Fn() -> F) -> usize
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut callers = Vec::new();
    for _ in 0..10_000 {
        callers.push(spawn(call()));
        sleep(millis(2)).await;
    }
    callers.iter().filter(|caller| !caller.is_finished()).count()
}

#[tokio::test(start_paused = true)]
async fn shared_failure_ends_ten_thousand_calls_after_one_load() {
    let (_guard, db) = (isolate(), create_mock_db(5_000));
    db.set_failing(true);
    let (results, elapsed) =
        measure_elapsed(spawn_callers(10_000, |_| get_shared(db)).join_all()).await;
    assert_eq!((db.get_call_count(), elapsed), (1, secs(5)));
    assert!(results.into_iter().all(|result| result.unwrap_err().to_string() == "read 1 failed"));
}

#[tokio::test(start_paused = true)]
async fn unshared_failure_ends_ten_thousand_calls_within_eight_load_durations() {
    let (_guard, db) = (isolate(), create_mock_db(5_000));
    db.set_failing(true);
    let (results, elapsed) =
        measure_elapsed(spawn_callers(10_000, |_| get_unshared(db)).join_all()).await;
    assert!(elapsed <= secs(8 * 5), "the last call returned after {elapsed:?}");
    assert!(results.iter().all(Result::is_err));
}

#[tokio::test(start_paused = true)]
async fn shared_failures_keep_no_more_calls_pending_than_no_cache() {
    let (_guard, db) = (isolate(), create_mock_db(1_000));
    db.set_failing(true);
    let pending_count = count_pending_calls(|| get_shared(db)).await;
    assert!(pending_count <= 500, "{pending_count} calls are pending");
    assert_eq!(db.get_max_concurrency(), 1);
}

#[tokio::test(start_paused = true)]
async fn unshared_failures_keep_at_most_twice_as_many_calls_pending_as_no_cache() {
    let (_guard, db) = (isolate(), create_mock_db(1_000));
    db.set_failing(true);
    let pending_count = count_pending_calls(|| get_unshared(db)).await;
    assert!(pending_count <= 2 * 500, "{pending_count} calls are pending");
}

#[tokio::test(start_paused = true)]
async fn unshared_failures_coalesce_again_after_recovery() {
    let (_guard, db) = (isolate(), create_mock_db(1_000));
    db.set_failing(true);
    spawn_callers(1_000, |_| get_unshared(db)).join_all().await;
    db.set_failing(false);
    let values = spawn_callers(1_000, |_| get_unshared(db)).join_all_ok().await;
    assert_eq!((values, db.get_call_count()), (vec![1; 1_000], 1_000 + 1));
}

#[tokio::test(start_paused = true)]
async fn load_slower_than_two_stall_timeouts_serves_callers_when_it_finishes() {
    let (_guard, db) = (isolate(), create_mock_db(100_000));
    let results = spawn_callers(10, |_| measure_elapsed(get_shared(db))).join_all().await;
    assert!(results.iter().all(|(result, _)| matches!(result, Ok(Some(1)))));
    let late_count = results.iter().filter(|(_, elapsed)| *elapsed > secs(100)).count();
    // The leader of an inline hedged load runs its own body to the end.
    assert!(late_count <= usize::from(INLINE), "{late_count} calls returned after 100 s");
    assert_eq!(results[0].1, secs(100));
}

#[stampede_cached(ttl = "60s", timeout = "1s", skip(db))]
async fn get_with_timeout(db: &Db) -> Result<u64> {
    Ok(db.read().await?)
}

/// Asserts that the call after a timed-out call loads again and succeeds.
async fn assert_timeout_is_not_cached<E>(call: impl AsyncFn(&Db) -> Result<u64, E>) {
    let (_guard, db) = (isolate(), create_mock_db(0));
    db.enqueue_behaviors([MockBehavior::Hang]);
    assert!(call(db).await.is_err());
    assert_eq!((call(db).await.ok(), db.get_call_count()), (Some(1), 2));
}

#[tokio::test(start_paused = true)]
async fn negative_skips_nested_timeout() {
    #[stampede_cached(ttl = "60s", negative = "30s", skip(db))]
    async fn get_outer(db: &Db) -> Result<u64> {
        get_with_timeout(db).await
    }
    assert_timeout_is_not_cached(get_outer).await;
}

#[tokio::test(start_paused = true)]
async fn negative_skips_nested_timeout_wrapped_in_context_at_two_levels() {
    #[stampede_cached(ttl = "60s", negative = "30s", skip(db))]
    async fn get_middle(db: &Db) -> Result<u64> {
        get_with_timeout(db).await.context("in the middle function")
    }
    #[stampede_cached(ttl = "60s", negative = "30s", skip(db))]
    async fn get_outer(db: &Db) -> Result<u64> {
        get_middle(db).await.context("in the outer function")
    }
    assert_timeout_is_not_cached(get_outer).await;
}

#[tokio::test(start_paused = true)]
async fn negative_skips_nested_timeout_converted_to_io_error() {
    #[stampede_cached(ttl = "60s", timeout = "1s", skip(db))]
    async fn get_inner(db: &Db) -> io::Result<u64> {
        db.read().await.map_err(io::Error::other)
    }
    #[stampede_cached(ttl = "60s", negative = "30s", skip(db))]
    async fn get_outer(db: &Db) -> io::Result<u64> {
        get_inner(db).await
    }
    assert_timeout_is_not_cached(get_outer).await;
}

#[tokio::test(start_paused = true)]
async fn negative_skips_nested_timeout_converted_by_map_error() {
    #[stampede_cached(ttl = "60s", timeout = "1s", map_error = |error| error.to_string(), skip(db))]
    async fn get_inner(db: &Db) -> Result<u64, String> {
        db.read().await.map_err(|error| error.to_string())
    }
    #[stampede_cached(ttl = "60s", negative = "30s", skip(db))]
    async fn get_outer(db: &Db) -> Result<u64, String> {
        get_inner(db).await
    }
    assert_timeout_is_not_cached(get_outer).await;
}

#[stampede_cached(ttl = "60s", origin = origin, cache = cache, skip(db, origin))]
async fn get_limited(db: &Db, origin: &Origin, cache: &Cache<u64, u64>, _id: u64) -> Result<u64> {
    Ok(db.read().await?)
}

#[stampede_cached(ttl = "60s", negative = "30s", skip(db, origin, cache))]
async fn get_limited_outer(db: &Db, origin: &Origin, cache: &Cache<u64, u64>) -> Result<u64> {
    get_limited(db, origin, cache, 0).await
}

#[tokio::test(start_paused = true)]
async fn negative_skips_nested_busy_error() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    let (origin, cache) = (Origin::new("db").limit(1).queue(0), Cache::new());
    let (_, rejected) = tokio::join!(get_limited(db, &origin, &cache, 1), async {
        run_until_idle().await;
        get_limited_outer(db, &origin, &cache).await
    });
    assert!(matches!(unwrap_cache_error(rejected), Error::Busy { .. }));
    assert_eq!(get_limited_outer(db, &origin, &cache).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn negative_skips_nested_circuit_open_error() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    let (origin, cache) = (Origin::new("db").breaker(1, secs(1)), Cache::new());
    db.enqueue_behaviors([MockBehavior::Fail]);
    get_limited(db, &origin, &cache, 1).await.unwrap_err();
    let rejected = get_limited_outer(db, &origin, &cache).await;
    assert!(matches!(unwrap_cache_error(rejected), Error::CircuitOpen { .. }));
    sleep(secs(2)).await;
    assert_eq!(get_limited_outer(db, &origin, &cache).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn negative_stores_origin_error_from_nested_call() {
    #[stampede_cached(ttl = "60s", negative = "30s", skip(db))]
    async fn get_outer(db: &Db) -> Result<u64> {
        get_with_timeout(db).await
    }
    let (_guard, db) = (isolate(), create_mock_db(0));
    db.enqueue_behaviors([MockBehavior::Fail]);
    for _ in 0..2 {
        assert_eq!(get_outer(db).await.unwrap_err().to_string(), "read 1 failed");
    }
}
