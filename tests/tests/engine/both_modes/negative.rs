use super::prelude::*;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

#[derive(Debug, PartialEq)]
enum LookupError {
    NotFound,
    Unavailable,
}

async fn read_or_not_found(db: &Db) -> Result<u64, LookupError> {
    db.read_optional().await.map_err(|_| LookupError::Unavailable)?.ok_or(LookupError::NotFound)
}

#[tokio::test(start_paused = true)]
async fn negative_entry_replaces_stale_value_expires_and_can_be_invalidated() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "9s", swr = "1h", stale_if_error = "1h", negative = "5s", skip(db), cache = CACHE)]
    async fn get(db: &Db) -> Result<Option<u64>> {
        Ok(db.read_optional().await?)
    }
    let db = create_mock_db(0);
    let read_after = async |seconds| {
        advance(secs(seconds)).await;
        _ = get(db).await;
        run_until_idle().await;
        get(db).await.ok()
    };
    assert_eq!(read_after(0).await, Some(Some(1)));
    db.enqueue_behaviors([MockBehavior::Fail]);
    assert_eq!(read_after(10).await, Some(Some(1)), "a failed refresh keeps the value");
    db.set_value(0);
    assert_eq!(read_after(2).await, Some(None));
    db.set_value(2);
    assert_eq!(read_after(4).await, Some(None));
    advance(secs(1)).await;
    db.enqueue_behaviors([MockBehavior::Fail]);
    assert!(get(db).await.is_err(), "not found is never served stale");

    db.set_value(0);
    assert_eq!(read_after(0).await, Some(None));
    db.set_value(3);
    CACHE.invalidate(&());
    assert_eq!(get(db).await.unwrap(), Some(3));
}

#[tokio::test(start_paused = true)]
async fn uncached_not_found_is_shared_and_removes_value() {
    #[stampede_cached(ttl = "9s", stale_if_error = "1h", skip(db))]
    async fn get(db: &Db) -> Result<Option<u64>> {
        Ok(db.read_optional().await?)
    }
    let db = create_mock_db(10);
    get(db).await.unwrap();
    advance(secs(10)).await;
    db.set_value(0);
    assert_eq!(
        (spawn_callers(10, |_| get(db)).join_all_ok().await, db.get_call_count()),
        (vec![None; 10], 2)
    );
    db.set_failing(true);
    get(db).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn not_found_variant_is_rebuilt_per_caller_and_other_errors_are_not_cached() {
    #[stampede_cached(ttl = "60s", negative = "5s", not_found = LookupError::NotFound, skip(db))]
    async fn get(db: &Db) -> Result<u64, LookupError> {
        read_or_not_found(db).await
    }
    let db = create_mock_db(10);
    db.enqueue_behaviors([MockBehavior::Fail]);
    db.set_value(0);
    assert_eq!(get(db).await, Err(LookupError::Unavailable));
    let results = spawn_callers(10, |_| get(db)).join_all().await;
    assert!(results.iter().all(|result| *result == Err(LookupError::NotFound)));
    assert_eq!((get(db).await, db.get_call_count()), (Err(LookupError::NotFound), 2));
}

#[tokio::test(start_paused = true)]
async fn none_and_not_found_variant_are_cached_distinctly() {
    #[stampede_cached(ttl = "60s", negative = "5s", not_found = LookupError::NotFound, skip(db))]
    async fn get(db: &Db, as_error: bool) -> Result<Option<u64>, LookupError> {
        _ = db.read().await;
        if as_error { Err(LookupError::NotFound) } else { Ok(None) }
    }
    let db = create_mock_db(0);
    for _ in 0..2 {
        assert_eq!(
            (get(db, true).await, get(db, false).await),
            (Err(LookupError::NotFound), Ok(None))
        );
    }
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn not_found_closure_caches_matching_error() {
    #[stampede_cached(ttl = "60s", negative = "5s", not_found = |e| *e == 404, skip(db))]
    async fn get(db: &Db, status: u16) -> Result<u64, u16> {
        _ = db.read().await;
        Err(status)
    }
    let db = create_mock_db(0);
    for _ in 0..3 {
        assert_eq!((get(db, 404).await, get(db, 500).await), (Err(404), Err(500)));
    }
    assert_eq!(db.get_call_count(), 1 + 3);
}

#[tokio::test(start_paused = true)]
async fn negative_without_not_found_caches_errors_after_stale_window() {
    #[stampede_cached(ttl = "10s", stale_if_error = "10s", negative = "5s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    get(db).await.unwrap();
    db.set_failing(true);
    advance(secs(15)).await;
    assert_eq!((get(db).await.unwrap(), get(db).await.unwrap(), db.get_call_count()), (1, 1, 2));
    advance(secs(5)).await;
    assert!(get(db).await.unwrap_err().is::<MockError>());
    db.set_failing(false);
    assert_eq!(get(db).await.unwrap_err().to_string(), "read 3 failed");
    advance(secs(5)).await;
    assert_eq!((get(db).await.unwrap(), db.get_call_count()), (1, 4));
}

#[tokio::test(start_paused = true)]
async fn rejection_is_not_cached() {
    #[stampede_cached(ttl = "10s", negative = "1h", timeout = "1s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    db.enqueue_behaviors([MockBehavior::Hang]);
    assert!(matches!(unwrap_cache_error(get(db).await), Error::Timeout));
    assert_eq!(get(db).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn exists_runs_only_on_miss_and_false_skips_load() {
    static EXISTS_CALL_COUNT: AtomicU64 = AtomicU64::new(0);
    static CACHE: Cache<u64, u64> = Cache::new();
    fn is_known(id: u64) -> bool {
        EXISTS_CALL_COUNT.fetch_add(1, SeqCst);
        id < 10
    }
    #[stampede_cached(
        ttl = "60s",
        negative = "5s",
        not_found = LookupError::NotFound,
        exists = is_known(id),
        skip(db),
        cache = CACHE
    )]
    async fn get(db: &Db, id: u64) -> Result<u64, LookupError> {
        read_or_not_found(db).await
    }
    let db = create_mock_db(0);
    assert_eq!(get(db, 10).await, Err(LookupError::NotFound));
    assert_eq!((db.get_call_count(), CACHE.stats().entries), (0, 0));
    assert_eq!(
        (get(db, 1).await, get(db, 1).await, EXISTS_CALL_COUNT.load(SeqCst)),
        (Ok(1), Ok(1), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn negative_entries_do_not_evict_hot_values() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "1h", negative = "1h", capacity = 1_000, skip(_db), cache = CACHE)]
    async fn get(_db: &Db, id: u64) -> Option<u64> {
        (id < 900).then_some(id)
    }
    let db = create_mock_db(0);
    for id in (0..900).chain(0..900).chain((1_000..51_000).flat_map(|id| [id, id])) {
        get(db, id).await;
    }
    assert!((0..900).all(|id| CACHE.peek(&id).is_some()));
    let stats = CACHE.stats();
    assert_eq!((stats.negative_hits, stats.entries), (50_000, 1_000));
}

#[tokio::test(start_paused = true)]
async fn exists_ignores_stale_hit_and_bypass_and_counts_as_negative_hit() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "9s", swr = "1h", exists = is_known, skip(db, is_known), cache = CACHE)]
    async fn get(db: &Db, is_known: bool) -> Result<Option<u64>> {
        Ok(db.read_optional().await?)
    }
    let db = create_mock_db(0);
    let (value, observation) = observe(get(db, false)).await;
    assert_eq!((value.unwrap(), observation.served()), (None, Some(Served::Negative)));
    assert_eq!(CACHE.stats().negative_hits, 1);
    assert_eq!(bypass(get(db, false)).await.unwrap(), Some(1));
    get(db, true).await.unwrap();
    advance(secs(10)).await;
    assert_eq!(get(db, false).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn failed_refresh_keeps_negative_entry() {
    #[stampede_cached(ttl = "9s", negative = "5s", not_found = LookupError::NotFound, skip(db))]
    async fn get(db: &Db) -> Result<u64, LookupError> {
        read_or_not_found(db).await
    }
    let db = create_mock_db(0);
    db.set_value(0);
    let (result, observation) = observe(get(db)).await;
    assert_eq!((result, observation.fresh_for()), (Err(LookupError::NotFound), Some(secs(5))));
    db.set_failing(true);
    assert_eq!(refresh(get(db)).await, Err(LookupError::Unavailable));
    assert_eq!((get(db).await, db.get_call_count()), (Err(LookupError::NotFound), 2));
}

#[tokio::test(start_paused = true)]
async fn invalidated_error_is_not_cached() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "10s", negative = "1h", skip(db), cache = CACHE)]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(100);
    db.enqueue_behaviors([MockBehavior::Fail]);
    let (failed, _) = tokio::join!(get(db), async { CACHE.invalidate(&()).await });
    assert!(failed.is_err());
    assert_eq!(get(db).await.unwrap(), 1);
}
