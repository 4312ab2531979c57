use super::prelude::*;

#[stampede_cached(ttl = "60s", swr = "30s", stale_if_error = "1h", negative = "5s", skip(db))]
async fn inner(db: &Db, _key: u64) -> Result<Option<u64>> {
    Ok(db.read_optional().await?)
}

#[stampede_cached(ttl = "10s", skip(db))]
async fn outer(db: &Db) -> Result<Option<u64>> {
    inner(db, 0).await
}

#[tokio::test(start_paused = true)]
async fn refresh_reloads_and_stores_nested_calls() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    outer(db).await.unwrap();
    db.set_value(2);
    assert_eq!(refresh(outer(db)).await.unwrap(), Some(2));
    assert_eq!((outer(db).await.unwrap(), inner(db, 0).await.unwrap()), (Some(2), Some(2)));
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn refresh_supersedes_earlier_load() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    let latch = db.block_next_read();
    let earlier = spawn(inner(db, 0));
    run_until_idle().await;
    db.set_value(2);
    assert_eq!(timeout(secs(1), refresh(inner(db, 0))).await.unwrap().unwrap(), Some(2));
    latch.release_read().await;
    earlier.await.unwrap().unwrap();
    assert_eq!(inner(db, 0).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn failed_refresh_returns_error_and_keeps_value() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    inner(db, 0).await.unwrap();
    db.set_failing(true);
    let (refreshed, other) = tokio::join!(refresh(inner(db, 0)), measure_elapsed(inner(db, 0)));
    assert!(refreshed.unwrap_err().is::<MockError>());
    assert_eq!((other.0.unwrap(), other.1), (Some(1), Duration::ZERO));
    assert_eq!(inner(db, 0).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn bypass_skips_read_write_and_coalescing_and_overrides_refresh() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    outer(db).await.unwrap();
    db.set_value(2);
    assert_eq!(bypass(outer(db)).await.unwrap(), Some(2));
    assert_eq!(bypass(refresh(outer(db))).await.unwrap(), Some(2));
    assert_eq!((outer(db).await.unwrap(), inner(db, 0).await.unwrap()), (Some(1), Some(1)));

    let uncommitted = spawn(bypass(inner(db, 5)));
    run_until_idle().await;
    db.set_value(3);
    assert_eq!(inner(db, 5).await.unwrap(), Some(3));
    assert_eq!(uncommitted.await.unwrap().unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn observe_reports_each_served_variant() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    let get_served = async |key| observe(inner(db, key)).await.1.served().unwrap();
    assert_eq!(tokio::join!(get_served(0), get_served(0)), (Served::Miss, Served::Coalesced));
    assert_eq!(get_served(0).await, Served::Hit);
    assert_eq!(bypass(get_served(0)).await, Served::Bypass);
    db.set_value(0);
    assert_eq!((get_served(1).await, get_served(1).await), (Served::Miss, Served::Negative));
    db.set_failing(true);
    // An inline caller leads the refresh itself, and so is served after its failure.
    let within_swr = if INLINE { Served::Fallback } else { Served::Stale };
    for (delay_secs, expected) in [(61, within_swr), (60, Served::Fallback)] {
        advance(secs(delay_secs)).await;
        assert_eq!(get_served(0).await, expected);
    }
    assert_eq!(observe(async {}).await.1.served(), None);
}

#[tokio::test(start_paused = true)]
async fn observe_reports_max_age_and_min_freshness() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    let (_, miss) = observe(inner(db, 1)).await;
    assert_eq!((miss.age(), miss.fresh_for()), (Duration::ZERO, Some(secs(60))));
    advance(secs(20)).await;

    let calls = async { (inner(db, 1).await, observe(outer(db)).await) };
    let (_, both) = observe(calls).await;
    assert_eq!((both.age(), both.fresh_for()), (secs(20), Some(secs(10))));
    assert_eq!((both.count(Served::Hit), both.count(Served::Miss)), (1, 1));

    advance(secs(120)).await;
    db.set_failing(true);
    let (_, stale) = observe(inner(db, 1)).await;
    assert_eq!((stale.age(), stale.fresh_for()), (secs(140), Some(Duration::ZERO)));
}

#[tokio::test(start_paused = true)]
async fn result_invalidated_in_flight_reports_zero_freshness() {
    static CACHE: Cache<(), ()> = Cache::new();
    #[stampede_cached(ttl = "60s", skip(_db), cache = CACHE)]
    async fn get(_db: &Db) {
        CACHE.invalidate_all();
    }
    assert_eq!(observe(get(create_mock_db(0))).await.1.fresh_for(), Some(Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn observe_counts_failed_call_and_call_served_by_insert() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "60s", skip(db), cache = CACHE)]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    db.enqueue_behaviors([MockBehavior::Fail, MockBehavior::Hang]);
    let (_, failed) = observe(get(db)).await;
    assert_eq!((failed.served(), failed.fresh_for()), (Some(Served::Miss), Some(Duration::ZERO)));

    let callers = spawn_callers(2, |_| observe(get(db)));
    run_until_idle().await;
    CACHE.insert((), 9);
    let (_, joined) = callers.0.into_iter().nth(1).unwrap().await.unwrap();
    assert_eq!((joined.served(), joined.fresh_for()), (Some(Served::Coalesced), Some(secs(60))));
}
