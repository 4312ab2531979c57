use super::prelude::*;

#[tokio::test(start_paused = true)]
async fn age_counts_from_load_completion() {
    #[stampede_cached(ttl = "10s", beta = 0.0, skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(5_000);
    get(db).await.unwrap();
    db.set_value(2);
    advance(millis(9_999)).await;
    assert_eq!(get(db).await.unwrap(), 1);
    advance(millis(1)).await;
    assert_eq!(get(db).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn forever_does_not_expire_in_100_years() {
    #[stampede_cached(ttl = "forever", jitter = 0.5, swr = "forever", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(100);
    get(db).await.unwrap();
    advance(secs(100 * 365 * 86_400)).await;
    get(db).await.unwrap();
    run_until_idle().await;
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn ttl_expression_is_evaluated_once() {
    static EVALUATIONS: std::sync::Mutex<u64> = std::sync::Mutex::new(0);
    fn get_configured_ttl() -> Duration {
        *EVALUATIONS.lock().unwrap() += 1;
        secs(5)
    }
    #[stampede_cached(ttl = get_configured_ttl(), skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    for _ in 0..12 {
        get(db).await.unwrap();
        advance(secs(1)).await;
    }
    assert_eq!((db.get_call_count(), *EVALUATIONS.lock().unwrap()), (3, 1));
}

/// Returns the number of keys that expire in each of the next `seconds` seconds.
async fn count_expiries_per_second(
    cache: &Cache<u64, u64>,
    key_count: u64,
    seconds: usize,
) -> Vec<u64> {
    let (mut live_keys, mut expiry_counts) = ((0..key_count).collect::<Vec<_>>(), Vec::new());
    for _ in 0..seconds {
        advance(secs(1)).await;
        let before = live_keys.len();
        live_keys.retain(|key| cache.peek(key).is_some());
        expiry_counts.push((before - live_keys.len()) as u64);
    }
    expiry_counts
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_expiry_uniformly_around_ttl() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", jitter = 0.1, skip(db), cache = CACHE)]
    async fn get(db: &Db, _key: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    spawn_callers(10_000, |key| get(db, key)).join_all_ok().await;
    advance(secs(53)).await;
    let expiry_counts = count_expiries_per_second(&CACHE, 10_000, 13).await;
    assert_eq!((expiry_counts[0], expiry_counts.iter().sum()), (0, 10_000));
    // 833 is expected each second; the bounds are seven standard deviations from it.
    assert!(
        expiry_counts[1..].iter().all(|count| (640..1_030).contains(count)),
        "{expiry_counts:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn ttl_closure_sets_ttl_per_value_and_jitter_only_shortens_it() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = |ttl_secs: &u64| secs(*ttl_secs), jitter = 0.5, skip(_db), cache = CACHE)]
    async fn get_token(_db: &Db, key: u64) -> u64 {
        if key < 500 { 4 } else { 100 }
    }
    let db = create_mock_db(0);
    spawn_callers(1_000, |key| get_token(db, key)).join_all().await;
    let expiry_counts = count_expiries_per_second(&CACHE, 1_000, 6).await;
    assert!(expiry_counts[2] > 0 && expiry_counts[3] > 0);
    assert_eq!(
        (expiry_counts[0], expiry_counts[..4].iter().sum(), expiry_counts[4], expiry_counts[5]),
        (0, 500, 0, 0)
    );
}
