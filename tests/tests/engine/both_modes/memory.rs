use super::prelude::*;

/// The documented maximum delay before an expired entry is freed.
const MAX_SWEEP_DELAY: Duration = secs(31);

/// Each value is a clone of `drop_tracker`, whose strong count gives the number of live values.
#[stampede_cached(ttl = "60s", swr = "60s", skip(_db, drop_tracker), cache = cache, tags = ["tracked"])]
async fn get_tracked(
    _db: &Db,
    cache: &Cache<u64, Arc<()>>,
    drop_tracker: &Arc<()>,
    _key: u64,
) -> Arc<()> {
    drop_tracker.clone()
}

async fn create_filled_cache(key_count: u64) -> (Cache<u64, Arc<()>>, impl Fn() -> usize) {
    let (cache, drop_tracker, db) = (Cache::new(), Arc::new(()), create_mock_db(0));
    for key in 0..key_count {
        get_tracked(db, &cache, &drop_tracker, key).await;
    }
    (cache, move || Arc::strong_count(&drop_tracker) - 1)
}

#[tokio::test(start_paused = true)]
async fn expired_values_are_freed_without_traffic() {
    let _guard = isolate();
    let (cache, count_live_values) = create_filled_cache(5_000).await;
    sleep(secs(119)).await;
    assert_eq!(count_live_values(), 5_000);
    sleep(MAX_SWEEP_DELAY).await;
    assert_eq!((count_live_values(), cache.stats().entries), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn invalidated_replaced_or_evicted_value_is_freed() {
    let _guard = isolate();
    let (cache, count_live_values) = create_filled_cache(10).await;
    cache.invalidate(&1);
    cache.insert(2, Arc::new(()));
    assert_eq!(count_live_values(), 8);
    let (_cache, count_live_values) = create_filled_cache(12_000).await;
    sleep(MAX_SWEEP_DELAY).await;
    assert_eq!(count_live_values(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn bulk_invalidated_values_are_freed_by_next_sweep() {
    let _guard = isolate();
    let invalidations: [fn(&Cache<_, _>); 2] =
        [|cache| _ = cache.invalidate_all(), |_| _ = invalidate_tag("tracked")];
    for invalidate in invalidations {
        let (cache, count_live_values) = create_filled_cache(1_000).await;
        sleep(MAX_SWEEP_DELAY).await;
        invalidate(&cache);
        sleep(MAX_SWEEP_DELAY).await;
        assert_eq!(count_live_values(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_cache_frees_values() {
    let (cache, count_live_values) = create_filled_cache(100).await;
    drop(cache);
    assert_eq!(count_live_values(), 0);
}

#[tokio::test(start_paused = true)]
async fn value_removed_during_reads_is_freed_after_last_reader() {
    /// Blocks a reader inside the cache lookup until the test passes the barrier twice.
    struct BlockingClone(Arc<std::sync::Barrier>);
    impl Clone for BlockingClone {
        fn clone(&self) -> Self {
            if std::thread::current().name() == Some("reader") {
                self.0.wait();
                self.0.wait();
            }
            BlockingClone(self.0.clone())
        }
    }
    static CACHE: Cache<(), BlockingClone> = Cache::new();
    #[stampede_cached(ttl = "forever", skip(_db, barrier), cache = CACHE)]
    async fn get(_db: &Db, barrier: Arc<std::sync::Barrier>) -> BlockingClone {
        BlockingClone(barrier)
    }
    let barrier = Arc::new(std::sync::Barrier::new(5));
    get(create_mock_db(0), barrier.clone()).await;
    let reader =
        |_| std::thread::Builder::new().name("reader".into()).spawn(|| drop(CACHE.peek(&())));
    let readers: Vec<_> = (0..4).map(reader).map(Result::unwrap).collect();
    barrier.wait();
    CACHE.invalidate(&());
    barrier.wait();
    readers.into_iter().for_each(|reader| reader.join().unwrap());
    assert_eq!(Arc::strong_count(&barrier), 1);
}

#[tokio::test(start_paused = true)]
async fn weight_bounds_total_and_oversized_value_is_not_stored() {
    static CACHE: Cache<usize, String> = Cache::new();
    #[stampede_cached(ttl = "60s", capacity = 100, weight = String::len, skip(_db), cache = CACHE)]
    async fn get_text(_db: &Db, length: usize) -> String {
        "x".repeat(length)
    }
    let db = create_mock_db(0);
    for length in (0..=100).rev() {
        get_text(db, length).await;
        assert!(CACHE.peek(&length).is_some() && CACHE.stats().weight <= 100);
    }
    let entries = CACHE.stats().entries;
    assert_eq!(get_text(db, 101).await.len(), 101);
    assert_eq!((CACHE.peek(&101), CACHE.stats().entries), (None, entries));
}

#[tokio::test(start_paused = true)]
async fn scan_does_not_evict_hot_keys() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "1h", capacity = 1_000, skip(_db), cache = CACHE)]
    async fn get(_db: &Db, key: u64) -> u64 {
        key
    }
    let db = create_mock_db(0);
    for key in (0..500).cycle().take(2_000).chain(1_000..21_000) {
        get(db, key).await;
    }
    assert!((0..500).all(|key| CACHE.peek(&key).is_some()));
}

#[tokio::test(start_paused = true)]
async fn explicitly_expired_value_is_freed_after_stale_window() {
    #[stampede_cached(ttl = "forever", swr = "10s", skip(_db, drop_tracker), cache = cache)]
    async fn get(_db: &Db, cache: &Cache<(), Arc<()>>, drop_tracker: &Arc<()>) -> Arc<()> {
        drop_tracker.clone()
    }
    let (cache, drop_tracker) = (Cache::new(), Arc::new(()));
    get(create_mock_db(0), &cache, &drop_tracker).await;
    sleep(MAX_SWEEP_DELAY).await;
    cache.expire(&());
    sleep(MAX_SWEEP_DELAY + secs(10)).await;
    assert_eq!(Arc::strong_count(&drop_tracker), 1);
}

#[tokio::test(start_paused = true)]
async fn key_copies_are_freed_with_entry_and_loads() {
    static CACHE: Cache<Arc<u8>, u64> = Cache::new();
    #[stampede_cached(ttl = "10s", swr = "1h", skip(db), cache = CACHE)]
    async fn get(db: &Db, _key: Arc<u8>) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (db, key) = (create_mock_db(10), Arc::new(0));
    for _ in 0..2 {
        spawn_callers(3, |_| get(db, key.clone())).join_all_ok().await;
        sleep(secs(11)).await;
    }
    CACHE.invalidate(&key);
    assert_eq!((db.get_call_count(), Arc::strong_count(&key)), (2, 1));
    assert_eq!(CACHE.stats().background_failures, 0);
}

#[tokio::test(start_paused = true)]
async fn short_ttl_value_is_swept_and_zero_ttl_value_is_not_stored() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = |ttl_secs: &u64| secs(*ttl_secs), skip(_db), cache = CACHE)]
    async fn get(_db: &Db, ttl_secs: u64) -> u64 {
        ttl_secs
    }
    get(create_mock_db(0), 9_999).await;
    sleep(MAX_SWEEP_DELAY).await;
    get(create_mock_db(0), 0).await;
    get(create_mock_db(0), 1).await;
    assert_eq!(CACHE.stats().entries, 2);
    sleep(MAX_SWEEP_DELAY).await;
    assert_eq!(CACHE.stats().entries, 1);
}

#[tokio::test(start_paused = true)]
async fn replacement_is_reweighed_and_heavy_evicted_values_are_freed_immediately() {
    static CACHE: Cache<u64, Arc<usize>> = Cache::new();
    #[stampede_cached(ttl = "60s", capacity = 1_000, weight = |v| **v, skip(_db), cache = CACHE)]
    async fn get(_db: &Db, _key: u64) -> Arc<usize> {
        Arc::new(10)
    }
    get(create_mock_db(0), 0).await;
    let heavy = Arc::new(400);
    CACHE.insert(0, heavy.clone());
    assert_eq!(CACHE.stats().weight, 400);
    (1..10).for_each(|key| _ = CACHE.insert(key, heavy.clone()));
    assert_eq!(Arc::strong_count(&heavy) - 1, 2);
}
