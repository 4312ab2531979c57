//! An invalidation reaches every dependent, whatever happened to the edges between them earlier.

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn invalidation_reaches_load_that_inserted_another_transitive_dependency() {
    static SETTINGS: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "1h", skip(db), cache = SETTINGS)]
    async fn get_setting(db: MockOrigin, _key: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_section(db: MockOrigin) -> Result<u64> {
        get_setting(db.clone(), 1).await?;
        get_setting(db, 2).await
    }
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_page(db: MockOrigin) -> Result<u64> {
        let section = get_section(db).await?;
        SETTINGS.insert(1, 0);
        Ok(section)
    }
    let db = MockOrigin::new(millis(10));
    db.set_value(1);
    assert_eq!(get_page(db.clone()).await.unwrap(), 1);
    db.set_value(2);
    assert_eq!(get_page(db.clone()).await.unwrap(), 1);
    SETTINGS.invalidate(&2);
    assert_eq!(get_page(db).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn invalidation_reaches_load_that_dropped_other_caches() {
    #[stampede_cached(ttl = "1h", cache = cache, inline)]
    async fn get_inner(cache: &Cache<(), u64>) -> u64 {
        0
    }
    /// The last cache's engine can have the address of a temporary one's.
    #[stampede_cached(ttl = "1h", skip(inner), cache = outer, inline)]
    async fn get_outer(outer: &Cache<u64, u64>, inner: &Cache<(), u64>, cache_count: u64) -> u64 {
        for _ in 0..cache_count {
            get_inner(&Cache::new()).await;
            run_until_idle().await;
        }
        get_inner(inner).await
    }
    for cache_count in 0..64 {
        let (outer, inner) = (Cache::new(), Cache::new());
        get_outer(&outer, &inner, cache_count).await;
        assert_eq!(outer.peek(&cache_count), Some(0));
        inner.invalidate(&());
        assert_eq!(outer.peek(&cache_count), None, "after {cache_count} temporary caches");
    }
}

#[tokio::test(start_paused = true)]
async fn refresh_expires_dependents_after_its_caller_is_cancelled() {
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_price(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_page(db: MockOrigin) -> Result<u64> {
        get_price(db).await
    }
    let db = MockOrigin::new(millis(10));
    assert_eq!(get_page(db.clone()).await.unwrap(), 1);
    db.set_value(2);
    timeout(millis(5), refresh(get_price(db.clone()))).await.unwrap_err();
    sleep(millis(10)).await;
    assert_eq!(get_page(db).await.unwrap(), 2);
}
