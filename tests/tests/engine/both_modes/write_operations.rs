use super::prelude::*;

#[tokio::test(start_paused = true)]
async fn write_operations_apply_before_first_call() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", stale_if_error = "1h", skip(db), cache = CACHE)]
    async fn get(db: &Db, key: u64) -> Result<u64> {
        Ok(db.read().await? * key)
    }
    CACHE.insert(9, 90);
    CACHE.expire_all();
    CACHE.invalidate_all();
    (1..=4).for_each(|key| _ = CACHE.insert(key, key * 10));
    CACHE.invalidate(&2).await.unwrap();
    CACHE.expire(&3);
    assert_eq!([1, 2, 3, 9].map(|key| CACHE.peek(&key)), [None; 4], "the ttl is not known yet");
    assert_eq!(CACHE.stats().entries, 3);
    advance(secs(50)).await;

    let db = create_mock_db(0);
    assert_eq!(
        (get(db, 1).await.unwrap(), get(db, 2).await.unwrap(), db.get_call_count()),
        (10, 2, 1)
    );
    db.enqueue_behaviors([MockBehavior::Fail]);
    assert_eq!((get(db, 3).await.unwrap(), db.get_call_count()), (30, 2));
    advance(secs(11)).await;
    assert_eq!(get(db, 4).await.unwrap(), 4, "the entry's age counts from the insert");
}

#[tokio::test(start_paused = true)]
async fn peek_neither_loads_nor_counts() {
    static CACHE: Cache<String, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", swr = "10s", stale_if_error = "1h", skip(db), cache = CACHE)]
    async fn get(db: &Db, _name: &str) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    get(db, "a").await.unwrap();
    assert_eq!((CACHE.peek("a"), CACHE.peek("b")), (Some(1), None));
    advance(secs(65)).await;
    assert_eq!(CACHE.peek("a"), Some(1));
    sleep(secs(5)).await;
    assert_eq!((CACHE.peek("a"), CACHE.stats().hits(), db.get_call_count()), (None, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn invalidation_from_plain_thread_is_synchronous() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "60s", skip(db), cache = CACHE)]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    get(db).await.unwrap();
    db.set_value(2);
    let clone = CACHE.clone();
    std::thread::spawn(move || _ = clone.invalidate(&())).join().unwrap();
    assert_eq!(get(db).await.unwrap(), 2);
}
