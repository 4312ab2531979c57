use super::prelude::*;

#[tokio::test(start_paused = true)]
async fn swr_serves_stale_value_during_one_refresh() {
    #[stampede_cached(ttl = "60s", swr = "30s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(100);
    get(db).await.unwrap();
    db.set_value(2);
    advance(secs(89)).await;
    let results = spawn_callers(100, |_| measure_elapsed(get(db))).join_all().await;
    let immediate_hits =
        results.iter().filter(|(value, elapsed)| matches!(value, Ok(1)) && elapsed.is_zero());
    assert_eq!(immediate_hits.count(), 100 - usize::from(INLINE));
    sleep(millis(101)).await;
    assert_eq!((get(db).await.unwrap(), db.get_call_count()), (2, 2));

    db.set_value(3);
    advance(secs(90)).await;
    assert_eq!(get(db).await.unwrap(), 3, "past the window callers wait");
}

#[tokio::test(start_paused = true)]
async fn refresh_is_retried_after_error_or_panic() {
    #[stampede_cached(ttl = "10s", swr = "1h", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    get(db).await.unwrap();
    for (old_value, behavior) in (1..).zip([MockBehavior::Fail, MockBehavior::Panic]) {
        let panics_in_caller = INLINE && matches!(behavior, MockBehavior::Panic);
        db.enqueue_behaviors([behavior]);
        db.set_value(old_value + 1);
        sleep(secs(11)).await;
        let served = spawn(get(db)).await.ok().map(Result::unwrap);
        assert_eq!(served, (!panics_in_caller).then_some(old_value));
        sleep(secs(2)).await;
        get(db).await.unwrap();
        sleep(millis(11)).await;
        assert_eq!(get(db).await.unwrap(), old_value + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn failing_refreshes_back_off_and_recover() {
    #[stampede_cached(ttl = "5s", swr = "1h", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    get(db).await.unwrap();
    advance(secs(5)).await;
    db.set_failing(true);
    for _ in 0..10_000 {
        assert_eq!(get(db).await.unwrap(), 1);
        run_until_idle().await;
    }
    assert_eq!(db.get_call_count(), 1 + 4, "at 0 s, and after backoffs of up to 1, 2 and 4 s");
    db.set_failing(false);
    db.set_value(2);
    let recovery = async {
        while get(db).await.unwrap() == 1 {
            run_until_idle().await;
        }
    };
    timeout(secs(8), recovery).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_serves_value_until_window_ends() {
    #[stampede_cached(ttl = "5s", stale_if_error = "10s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    get(db).await.unwrap();
    db.set_failing(true);
    for second in 1..=16 {
        advance(secs(1)).await;
        assert_eq!(get(db).await.is_ok(), second < 15, "at {second} s");
    }
    let call_count = db.get_call_count();
    get(db).await.unwrap_err();
    assert_eq!(
        db.get_call_count(),
        call_count + 1,
        "the backoff does not apply without a stale value"
    );
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_is_unused_while_origin_is_healthy() {
    #[stampede_cached(ttl = "5s", stale_if_error = "1h", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    get(db).await.unwrap();
    db.set_value(2);
    advance(secs(6)).await;
    assert_eq!(spawn_callers(10, |_| get(db)).join_all_ok().await, [2; 10]);
}

#[tokio::test(start_paused = true)]
async fn two_minute_outage_returns_no_error_and_costs_about_ten_loads() {
    #[stampede_cached(ttl = "10s", stale_if_error = "10m", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(50);
    get(db).await.unwrap();
    advance(secs(10)).await;
    db.set_failing(true);
    db.set_value(2);
    let read_at = |tick: u64| async move {
        sleep(millis(tick * 10)).await;
        get(db).await
    };
    assert_eq!(spawn_callers(12_000, read_at).join_all_ok().await, [1; 12_000]);
    assert!((8..=10).contains(&(db.get_call_count() - 1)), "{}", db.get_call_count());
    db.set_failing(false);
    sleep(secs(30)).await;
    assert_eq!(get(db).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn waiters_get_stale_value_instead_of_shared_error() {
    #[stampede_cached(ttl = "5s", stale_if_error = "1h", share_errors, timeout = "1s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    get(db).await.unwrap();
    for behavior in [MockBehavior::Fail, MockBehavior::Hang] {
        advance(secs(60)).await;
        db.enqueue_behaviors([behavior]);
        assert_eq!(spawn_callers(10, |_| get(db)).join_all_ok().await, [1; 10]);
    }
    assert_eq!(db.get_call_count(), 3);
}

#[tokio::test(start_paused = true)]
async fn waiter_serves_stale_entry_without_starting_load() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "10s", swr = "1h", skip(db), cache = CACHE)]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    db.enqueue_behaviors([MockBehavior::Hang]);
    let _leader = tokio::spawn(get(db));
    let waiter = tokio::spawn(observe(get(db)));
    run_until_idle().await;
    CACHE.insert((), 9);
    CACHE.expire(&());
    let (value, observation) = waiter.await.unwrap();
    run_until_idle().await;
    assert_eq!(
        (value.unwrap(), observation.served(), db.get_call_count()),
        (9, Some(Served::Stale), 1)
    );
}
