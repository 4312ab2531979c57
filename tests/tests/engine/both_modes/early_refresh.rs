use super::prelude::*;

/// Makes 5,000 calls per second to a cached key, and returns the number that blocked.
async fn count_blocked_callers<F>(seconds: u64, call: impl Fn() -> F) -> usize
where
    F: Future<Output = Result<u64>> + Send + 'static,
{
    call().await.unwrap();
    let mut waiting = Vec::new();
    for _ in 0..seconds * 1_000 {
        for _ in 0..5 {
            let mut call = Box::pin(call());
            if poll_once(call.as_mut()).await.is_pending() {
                waiting.push(spawn(call));
            }
        }
        run_until_idle().await;
    }
    CallerSet(waiting).join_all_ok().await.len()
}

#[tokio::test(start_paused = true)]
async fn hot_key_reloads_once_per_ttl_without_blocking() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(300);
    let blocked_count = count_blocked_callers(125, || get(db)).await;
    assert_eq!(db.get_call_count(), 3);
    assert_eq!(blocked_count, if INLINE { 2 } else { 0 }, "only an inline refresh has a caller");
}

#[tokio::test(start_paused = true)]
async fn ttl_of_ten_load_durations_does_not_block_callers() {
    #[stampede_cached(ttl = "3s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(300);
    let blocked_count = count_blocked_callers(10, || get(db)).await;
    assert!((4..=6).contains(&db.get_call_count()), "{}", db.get_call_count());
    assert_eq!(blocked_count, if INLINE { db.get_call_count() - 1 } else { 0 });
    assert!(db.get_start_times().windows(2).all(|pair| pair[1] - pair[0] >= millis(300 + 1_500)));
}

#[tokio::test(start_paused = true)]
async fn zero_beta_disables_early_refresh() {
    #[stampede_cached(ttl = "3s", beta = 0.0, skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(300);
    assert!(count_blocked_callers(4, || get(db)).await >= 1_495);
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn refresh_probability_follows_load_duration() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", skip(_db, load_duration), cache = CACHE)]
    async fn get(_db: &Db, load_duration: Duration, key: u64) -> u64 {
        advance(load_duration).await;
        key
    }
    let db = create_mock_db(0);
    for load_duration in [Duration::from_micros(200), millis(50), secs(2)] {
        let before = CACHE.stats().loads.early;
        for key in 0..1_000 {
            get(db, load_duration, key).await;
            advance(secs(60) - load_duration).await;
            get(db, Duration::ZERO, key).await;
            run_until_idle().await;
        }
        // One load duration before expiry the probability is 1/e. The bounds are six standard
        // deviations from the mean.
        let refreshes = CACHE.stats().loads.early - before;
        assert!((276..460).contains(&refreshes), "{refreshes} at {load_duration:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn failed_early_refresh_backs_off() {
    #[stampede_cached(ttl = "60s", beta = 1e9, skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    get(db).await.unwrap();
    db.set_failing(true);
    advance(secs(30)).await;
    for _ in 0..500 {
        assert_eq!(get(db).await.unwrap(), 1);
        run_until_idle().await;
    }
    assert_eq!(db.get_call_count(), 2);
}
