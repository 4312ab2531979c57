use super::prelude::*;

#[tokio::test(start_paused = true)]
async fn calls_and_loads_are_counted_once() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(
        ttl = "60s",
        swr = "60s",
        negative = "1h",
        beta = 0.0,
        timeout = "5s",
        capacity = 2,
        name = "counted",
        skip(db),
        cache = CACHE
    )]
    async fn get(db: &Db, _key: u64) -> Result<Option<u64>> {
        Ok(db.read_optional().await?)
    }
    let db = create_mock_db(100);
    let callers = spawn_callers(4, |_| get(db, 1));
    run_until_idle().await;
    assert_eq!(CACHE.stats().loads_running, 1);
    callers.join_all_ok().await;
    get(db, 1).await.unwrap();
    advance(secs(61)).await;
    spawn_callers(3, |_| get(db, 1)).join_all_ok().await;
    sleep(secs(1)).await;
    db.enqueue_behaviors([MockBehavior::Fail, MockBehavior::Panic, MockBehavior::Hang]);
    for _ in 0..3 {
        _ = spawn(get(db, 2)).await;
    }
    db.set_value(0);
    for key in [3, 3, 4] {
        get(db, key).await.unwrap();
    }

    let stats = CACHE.stats();
    let inline = u64::from(INLINE);
    assert_eq!((stats.fresh_hits, stats.stale_hits, stats.negative_hits), (1, 3 - inline, 1));
    assert_eq!((stats.misses, stats.coalesced, stats.refusals), (6 + inline, 3, 1));
    assert_eq!(stats.hit_ratio(), (5 - inline) as f64 / 14.0);
    assert_eq!((stats.loads.miss, stats.loads.stale, stats.loads.total()), (6, 1, 7));
    let outcomes = stats.outcomes;
    assert_eq!((outcomes.value, outcomes.not_found), (2, 2));
    assert_eq!(
        (outcomes.error, outcomes.panic, outcomes.timeout, outcomes.failures()),
        (1, 1, 1, 3)
    );
    assert_eq!((stats.entries, stats.weight, stats.evictions, stats.loads_running), (2, 2, 1, 0));
    assert_eq!((stats.load_time.count(), stats.load_time.sum()), (7, millis(5_600)));
    assert!((millis(100)..millis(125)).contains(&stats.load_time.p50()));
    assert!((secs(5)..secs(7)).contains(&stats.load_time.p99()));
}

#[tokio::test(start_paused = true)]
async fn background_failure_is_counted() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "1s", swr = "9s", stale_if_error = "1h", skip(db), cache = CACHE)]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    get(db).await.unwrap();
    db.set_failing(true);
    for delay_secs in [2, 60] {
        sleep(secs(delay_secs)).await;
        get(db).await.unwrap();
    }
    let stats = CACHE.stats();
    assert_eq!((stats.background_failures, stats.fallbacks), (1, 1 + u64::from(INLINE)));
}

#[tokio::test(start_paused = true)]
async fn all_stats_prints_implicit_caches_and_origins_as_tables() {
    static LIMITED: Origin = Origin::new("limited").limit(3);
    #[stampede_cached(ttl = "60s", origin = LIMITED, skip(db))]
    async fn get_implicit(db: &Db, _secret: &str) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (_guard, db) = (isolate(), create_mock_db(0));
    for _ in 0..4 {
        get_implicit(db, "a secret").await.unwrap();
    }
    let table = all_stats().to_string();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(
        rows[1][0].starts_with(module_path!()) && rows[1][0].ends_with("tables::get_implicit"),
        "{table}"
    );
    assert_eq!(rows[1][1..6], ["75.0%", "3", "0", "0", "1"]);
    assert_eq!(rows[4], ["limited", "0", "3", "0", "closed"]);
    assert!(!table.contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn debug_output_has_name_and_no_entries() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", name = "prices", cache = CACHE)]
    async fn get(key: u64) -> u64 {
        key
    }
    CACHE.insert(7, 499);
    assert_eq!(CACHE.stats().weight, 1);
    get(7).await;
    assert_eq!(format!("{CACHE:?}"), r#"Cache { name: Some("prices"), .. }"#);
}
