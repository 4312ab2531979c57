use super::prelude::*;

#[tokio::test(start_paused = true)]
async fn recursion_loads_each_key_once_with_single_permit() {
    static SINGLE_PERMIT: Origin = Origin::new("one").limit(1);
    #[stampede_cached(ttl = "60s", origin = SINGLE_PERMIT, skip(db))]
    fn fib(db: &Db, n: u64) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async move {
            let sum = if n < 2 { n } else { fib(db, n - 1).await? + fib(db, n - 2).await? };
            Ok(sum * db.read().await?)
        })
    }
    let db = create_mock_db(10);
    assert_eq!(timeout(secs(1), fib(db, 40)).await.unwrap().unwrap(), 102_334_155);
    assert_eq!(
        (db.get_call_count(), db.get_max_concurrency(), SINGLE_PERMIT.stats().permits_in_use),
        (41, 1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn recursive_call_for_same_key_panics_immediately() {
    #[stampede_cached(ttl = "60s", name = "ping", skip(db))]
    fn ping(db: &Db, key: u64, is_direct: bool) -> BoxFuture<'_, u64> {
        Box::pin(
            async move { if is_direct { ping(db, key, true).await } else { pong(db, key).await } },
        )
    }
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn pong(db: &Db, key: u64) -> u64 {
        ping(db, key, false).await
    }
    for is_direct in [true, false] {
        let (joined, elapsed) = measure_elapsed(spawn(ping(create_mock_db(0), 1, is_direct))).await;
        let payload = joined.unwrap_err().into_panic();
        assert!(payload.downcast_ref::<String>().unwrap().contains("ping called itself"));
        assert_eq!(elapsed, Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn load_can_invalidate_own_key() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "60s", skip(db), cache = CACHE)]
    async fn get(db: &Db) -> Result<u64> {
        CACHE.invalidate(&());
        Ok(db.read().await?)
    }
    assert_eq!((get(create_mock_db(10)).await.unwrap(), CACHE.peek(&())), (1, None));
}

#[tokio::test(start_paused = true)]
async fn outer_loads_holding_all_permits_join_queued_inner_load() {
    static TWO_PERMITS: Origin = Origin::new("two").limit(2);
    #[stampede_cached(ttl = "60s", origin = TWO_PERMITS, skip(db))]
    async fn inner(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "60s", origin = TWO_PERMITS, skip(db))]
    async fn outer(db: &Db, _key: u64) -> Result<u64> {
        Ok(db.read().await? + inner(db).await? + db.read().await?)
    }
    let db = create_mock_db(10);
    let outers = spawn_callers(6, |key| outer(db, key));
    run_until_idle().await;
    let queued = spawn(inner(db));
    assert_eq!(timeout(secs(1), outers.join_all_ok()).await.unwrap(), [3; 6]);
    assert_eq!(
        (queued.await.unwrap().unwrap(), db.get_call_count(), db.get_max_concurrency()),
        (1, 13, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn breaker_probe_can_make_nested_loads() {
    static UNRELIABLE: Origin = Origin::new("unreliable").breaker(1, secs(10));
    #[stampede_cached(ttl = "60s", origin = UNRELIABLE, skip(db))]
    async fn inner(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "60s", origin = UNRELIABLE, skip(db))]
    async fn outer(db: &Db) -> Result<u64> {
        inner(db).await
    }
    let db = create_mock_db(10);
    db.enqueue_behaviors([MockBehavior::Fail]);
    outer(db).await.unwrap_err();
    advance(secs(10)).await;
    assert_eq!((outer(db).await.unwrap(), UNRELIABLE.stats().breaker), (1, BreakerState::Closed));
}

#[tokio::test(start_paused = true)]
async fn load_can_join_other_key_of_same_function() {
    #[stampede_cached(ttl = "60s", skip(db))]
    fn get_depth(db: &Db, n: u64) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async move {
            Ok(db.read().await? + if n > 0 { get_depth(db, n - 1).await? } else { 0 })
        })
    }
    let db = create_mock_db(10);
    db.enqueue_behaviors([MockBehavior::Delay(secs(1))]);
    assert_eq!(
        (spawn_callers(3, |n| get_depth(db, n)).join_all_ok().await, db.get_call_count()),
        (vec![1, 2, 3], 3)
    );
}
