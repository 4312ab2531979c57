use super::prelude::*;

#[tokio::test(start_paused = true)]
async fn ten_thousand_callers_share_one_load() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "60s", skip(db), cache = CACHE)]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(300);
    assert_eq!(
        measure_elapsed(spawn_callers(10_000, |_| get(db)).join_all_ok()).await,
        (vec![1; 10_000], millis(300))
    );
    assert_eq!(db.get_call_count(), 1);
    assert_eq!(CACHE.stats().inline, INLINE);
}

#[tokio::test(start_paused = true)]
async fn distinct_keys_load_concurrently() {
    #[stampede_cached(ttl = "60s", skip(_db, barrier))]
    async fn get(_db: &Db, barrier: Arc<tokio::sync::Barrier>, key: u64) -> u64 {
        barrier.wait().await;
        key
    }
    let (db, barrier) = (create_mock_db(0), Arc::new(tokio::sync::Barrier::new(1_000)));
    let callers = spawn_callers(1_000, |key| get(db, barrier.clone(), key)).join_all();
    assert_eq!(timeout(secs(1), callers).await.unwrap(), (0..1_000).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn zero_ttl_coalesces_without_storing() {
    #[stampede_cached(ttl = "0s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    assert_eq!(spawn_callers(50, |_| get(db)).join_all_ok().await, [1; 50]);
    db.set_value(2);
    assert_eq!((get(db).await.unwrap(), db.get_call_count()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn caller_delayed_after_miss_finds_stored_value() {
    // `exists` is evaluated between the lookup and the join.
    #[stampede_cached(ttl = "60s", skip(db, delay), exists = { sleep(delay).await; true })]
    async fn get(db: &Db, delay: Duration) -> Result<Option<u64>> {
        Ok(db.read_optional().await?)
    }
    let db = create_mock_db(100);
    let (first, late) = tokio::join!(get(db, Duration::ZERO), get(db, millis(500)));
    assert_eq!((first.unwrap(), late.unwrap(), db.get_call_count()), (Some(1), Some(1), 1));
}

#[tokio::test(start_paused = true)]
async fn colliding_keys_keep_distinct_values() {
    #[derive(Clone, PartialEq, Eq)]
    struct CollidingKey(u64);
    impl std::hash::Hash for CollidingKey {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }
    static CACHE: Cache<CollidingKey, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", skip(db), cache = CACHE)]
    async fn get(db: &Db, key: CollidingKey) -> Result<u64> {
        Ok(db.read().await? * key.0)
    }
    let db = create_mock_db(10);
    let read_all =
        async || spawn_callers(500, |key| get(db, CollidingKey(key))).join_all_ok().await;
    assert_eq!(read_all().await, (0..500).collect::<Vec<_>>());
    CACHE.invalidate(&CollidingKey(3));
    assert_eq!(read_all().await, (0..500).collect::<Vec<_>>());
    assert_eq!(db.get_call_count(), 501);
}

#[tokio::test(start_paused = true)]
async fn mixed_operations_on_one_task_do_not_deadlock() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "7ms", swr = "3ms", capacity = 2, skip(db), cache = CACHE)]
    async fn get(db: &Db, key: u64) -> Result<u64> {
        Ok(db.read().await? * key)
    }
    let db = create_mock_db(2);
    let reader = async |stride: u64| {
        for step in 0..500 {
            assert_eq!(get(db, step * stride % 3).await.unwrap(), step * stride % 3);
            sleep(millis(step % 4)).await;
        }
    };
    let writer = async {
        for step in 0..300 {
            CACHE.invalidate(&(step % 3));
            sleep(millis(5)).await;
        }
    };
    let all = async { tokio::join!(reader(1), reader(2), reader(3), writer) };
    timeout(secs(20), all).await.unwrap();
}
