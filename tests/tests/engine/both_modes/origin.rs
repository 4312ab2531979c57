use super::prelude::*;

/// A service with an origin and a cache of its own.
#[derive(Clone)]
struct Service {
    origin: Origin,
    cache: Cache<u64, u64>,
}

fn create_service(origin: Origin) -> &'static Service {
    Box::leak(Box::new(Service { origin, cache: Cache::new() }))
}

impl Service {
    #[stampede_cached(ttl = "60s", stale_if_error = "1h", origin = self.origin, cache = self.cache, skip(db))]
    async fn get(&self, db: &Db, _key: u64) -> Result<Option<u64>> {
        Ok(db.read_optional().await?)
    }
}

#[tokio::test(start_paused = true)]
async fn cold_start_saturates_limit_across_functions() {
    static SHARED: Origin = Origin::new("shared").limit(16);
    #[stampede_cached(ttl = "1h", origin = SHARED, skip(db))]
    async fn get_even(db: &Db, _key: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "1h", origin = SHARED, timeout = "1s", skip(db))]
    async fn get_odd(db: &Db, _key: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(100);
    let call = |key| async move {
        if key % 2 == 0 { get_even(db, key).await } else { get_odd(db, key).await }
    };
    let (_, elapsed) = measure_elapsed(spawn_callers(10_000, call).join_all_ok()).await;
    assert_eq!(
        (db.get_call_count(), db.get_max_concurrency(), elapsed),
        (10_000, 16, millis(10_000 / 16 * 100))
    );
}

#[tokio::test(start_paused = true)]
async fn full_queue_rejects_immediately_and_rejection_is_not_cached() {
    let (db, service) = (create_mock_db(100), create_service(Origin::new("db").limit(2).queue(3)));
    let admitted = spawn_callers(5, |key| service.get(db, key));
    run_until_idle().await;
    let stats = service.origin.stats();
    assert_eq!((stats.permits_in_use, stats.queued), (2, 3));
    let (rejected, elapsed) = measure_elapsed(service.get(db, 9)).await;
    assert!(
        matches!(unwrap_cache_error(rejected), Error::Busy { retry_after } if !retry_after.is_zero())
    );
    assert_eq!((elapsed, service.cache.stats().refusals), (Duration::ZERO, 1));
    admitted.join_all_ok().await;
    assert_eq!(service.get(db, 9).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn queued_load_without_callers_never_runs() {
    let (db, service) = (create_mock_db(100), create_service(Origin::new("db").limit(1)));
    let holder = spawn(service.get(db, 99));
    let queued = spawn_callers(5, |key| service.get(db, key));
    run_until_idle().await;
    queued.abort_all().await;
    assert_eq!(service.origin.stats().queued, 0);
    holder.await.unwrap().unwrap();
    sleep(secs(1)).await;
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn breaker_opens_rejects_and_closes_after_probe() {
    let (db, service) =
        (create_mock_db(10), create_service(Origin::new("db").breaker(3, secs(10))));
    service.get(db, 100).await.unwrap();
    advance(secs(60)).await;
    db.set_failing(true);
    for key in 0..3 {
        assert!(service.get(db, key).await.unwrap_err().is::<MockError>());
    }
    advance(secs(4)).await;
    let rejected = unwrap_cache_error(service.get(db, 3).await);
    assert!(matches!(rejected, Error::CircuitOpen { .. }));
    assert_eq!(rejected.retry_after(), Some(secs(6)));
    assert_eq!(
        service.get(db, 100).await.unwrap(),
        Some(1),
        "a stale value takes precedence over the rejection"
    );
    assert_eq!((service.origin.stats().breaker, db.get_call_count()), (BreakerState::Open, 4));

    for (is_failing, expected_call_count, expected_state) in
        [(true, 5, BreakerState::Open), (false, 6, BreakerState::Closed)]
    {
        advance(secs(10)).await;
        assert_eq!(service.origin.stats().breaker, BreakerState::HalfOpen);
        db.set_failing(is_failing);
        spawn_callers(10, |key| service.get(db, key)).join_all().await;
        assert_eq!(
            (db.get_call_count(), service.origin.stats().breaker),
            (expected_call_count, expected_state)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn breaker_counts_only_consecutive_failures_and_ignores_not_found() {
    let (db, service) = (create_mock_db(0), create_service(Origin::new("db").breaker(2, secs(10))));
    db.set_value(0);
    for key in 0..5 {
        db.enqueue_behaviors([MockBehavior::Fail]);
        assert!(service.get(db, key).await.unwrap_err().is::<MockError>());
        assert_eq!(service.get(db, key).await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn opening_breaker_rejects_queued_loads() {
    let (db, service) =
        (create_mock_db(10), create_service(Origin::new("db").limit(1).breaker(2, secs(10))));
    db.set_failing(true);
    let (_, elapsed) =
        measure_elapsed(spawn_callers(50, |key| service.get(db, key)).join_all()).await;
    assert_eq!((db.get_call_count(), elapsed), (2, millis(20)));
}

#[tokio::test(start_paused = true)]
async fn stalled_load_loses_permit() {
    let (db, service) = (create_mock_db(10), create_service(Origin::new("db").limit(1)));
    db.enqueue_behaviors([MockBehavior::Hang]);
    let mut unpolled = pin!(service.get(db, 1));
    assert!(poll_once(unpolled.as_mut()).await.is_pending());
    run_until_idle().await;
    let (value, elapsed) = measure_elapsed(service.get(db, 2)).await;
    assert_eq!((value.unwrap(), elapsed.as_secs()), (Some(1), 30));
}

#[tokio::test(start_paused = true)]
async fn stalled_load_counts_as_failure_and_stalled_probe_is_replaced() {
    let (db, service) =
        (create_mock_db(10), create_service(Origin::new("db").breaker(1, secs(10))));
    for key in 0..2 {
        db.enqueue_behaviors([MockBehavior::Hang]);
        spawn(service.get(db, key));
        sleep(secs(31)).await;
        assert!(matches!(unwrap_cache_error(service.get(db, 9).await), Error::CircuitOpen { .. }));
        sleep(secs(10)).await;
    }
    assert_eq!(service.get(db, 9).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn cancelled_probe_allows_next_probe() {
    let (db, service) =
        (create_mock_db(10), create_service(Origin::new("db").breaker(1, secs(10))));
    db.enqueue_behaviors([MockBehavior::Fail]);
    service.get(db, 1).await.unwrap_err();
    advance(secs(10)).await;
    timeout(millis(5), service.get(db, 1)).await.unwrap_err();
    sleep(millis(10)).await;
    assert_eq!(service.get(db, 2).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn stall_timeout_excludes_queue_time() {
    let (db, service) = (create_mock_db(0), create_service(Origin::new("db").limit(1)));
    db.enqueue_behaviors(
        (0..10)
            .map(|_| MockBehavior::Delay(secs(5)))
            .chain([MockBehavior::Hang, MockBehavior::Delay(secs(1))]),
    );
    let _ahead = spawn_callers(10, |key| service.get(db, key));
    run_until_idle().await;
    let callers = spawn(measure_elapsed(spawn_callers(2, |_| service.get(db, 99)).join_all_ok()));
    sleep(secs(79)).await;
    assert_eq!(service.cache.stats().loads.total(), 11);
    let (_, elapsed) = callers.await.unwrap();
    assert_eq!((elapsed.as_secs(), service.cache.stats().loads.total()), (80, 12));
}

#[tokio::test(start_paused = true)]
async fn timeout_counts_from_permit() {
    static SINGLE_PERMIT: Origin = Origin::new("one").limit(1);
    #[stampede_cached(ttl = "60s", origin = SINGLE_PERMIT, timeout = "2s", skip(db))]
    async fn get(db: &Db, _key: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    db.enqueue_behaviors([MockBehavior::Hang, MockBehavior::Hang]);
    let results =
        timeout(secs(9), spawn_callers(2, |key| measure_elapsed(get(db, key))).join_all())
            .await
            .unwrap();
    for ((result, elapsed), expected) in results.into_iter().zip([2, 4]) {
        assert!(matches!(unwrap_cache_error(result), Error::Timeout) && elapsed == secs(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_permits_are_revoked_at_their_own_deadlines() {
    let (db, service) = (create_mock_db(0), create_service(Origin::new("db").limit(2)));
    db.enqueue_behaviors([MockBehavior::Hang, MockBehavior::Hang, MockBehavior::Hang]);
    for key in 0..3 {
        spawn(service.get(db, key));
        sleep(secs(10)).await;
    }
    assert_eq!(measure_elapsed(service.get(db, 9)).await.1, secs(10));
}

#[tokio::test(start_paused = true)]
async fn stalled_load_success_resets_failure_count() {
    let (db, service) = (create_mock_db(0), create_service(Origin::new("db").breaker(2, secs(10))));
    db.enqueue_behaviors([MockBehavior::Delay(secs(40)), MockBehavior::Fail]);
    service.get(db, 1).await.unwrap();
    service.get(db, 2).await.unwrap_err();
    assert_eq!(service.origin.stats().breaker, BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn rejections_do_not_extend_backoff() {
    let (db, service) =
        (create_mock_db(0), create_service(Origin::new("db").breaker(1, secs(100))));
    service.get(db, 1).await.unwrap();
    advance(secs(60)).await;
    db.enqueue_behaviors([MockBehavior::Fail]);
    db.set_value(2);
    for _ in 0..100 {
        assert_eq!(service.get(db, 1).await.unwrap(), Some(1));
        advance(secs(1)).await;
    }
    assert_eq!(service.get(db, 1).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn load_queued_beyond_timeout_is_not_hedged() {
    static DB: Origin = Origin::new("db").limit(1);
    #[stampede_cached(ttl = "60s", timeout = "2s", origin = DB, skip(db))]
    async fn get(db: &Db, key: u64) -> Result<u64> {
        Ok(db.read().await? * key)
    }
    let db = create_mock_db(1_000);
    let callers = spawn_callers(40, |caller| get(db, caller / 2));
    sleep(secs(10)).await;
    assert!(DB.stats().queued <= 10, "{}", DB.stats());
    callers.join_all_ok().await;
    assert_eq!(db.get_call_count(), 20);
}
