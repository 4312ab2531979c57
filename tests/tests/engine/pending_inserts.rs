//! Inserts made before the function's first call, when the cache has no policy.

use crate::prelude::*;

#[stampede_cached(ttl = "60s", capacity = 100_000, cache = cache, tags = ["rows"])]
async fn get(cache: &Cache<u64, u64>, _id: u64) -> u64 {
    0
}

#[tokio::test(start_paused = true)]
async fn fifty_thousand_pending_inserts_are_kept() {
    let (_guard, cache) = (isolate(), Cache::new());
    for id in 0..50_000 {
        cache.insert(id, 1).await.unwrap();
    }
    assert_eq!((get(&cache, 49_999).await, cache.stats().entries), (1, 50_000));
}

#[tokio::test(start_paused = true)]
async fn pending_inserts_are_trimmed_to_capacity() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", capacity = 10, cache = CACHE)]
    async fn get(_id: u64) -> u64 {
        0
    }
    for id in 0..100 {
        CACHE.insert(id, 1);
    }
    get(0).await;
    assert_eq!(CACHE.stats().entries, 10);
}

#[tokio::test(start_paused = true)]
async fn peek_returns_none_until_first_call() {
    let (_guard, cache) = (isolate(), Cache::new());
    cache.insert(1, 1);
    assert_eq!(cache.peek(&1), None);
    get(&cache, 2).await;
    assert_eq!(cache.peek(&1), Some(1));
}

#[tokio::test(start_paused = true)]
async fn pending_insert_is_subject_to_earlier_tag_invalidation_and_ttl() {
    let (_guard, cache) = (isolate(), Cache::new());
    cache.insert(1, 1);
    invalidate_tag("rows");
    assert_eq!(get(&cache, 1).await, 0);

    let cache = Cache::new();
    cache.insert(1, 1);
    sleep(secs(60)).await;
    assert_eq!(get(&cache, 1).await, 0);
}

#[tokio::test(start_paused = true)]
async fn ttl_closure_panic_discards_only_its_pending_insert() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = |value: &u64| secs(600 / value), cache = CACHE)]
    async fn get(_id: u64) -> u64 {
        1
    }
    for id in 0..10 {
        CACHE.insert(id, id);
    }
    assert_eq!(get(5).await, 5);
    assert!((0..10).all(|id| CACHE.peek(&id) == Some(id).filter(|id| *id != 0)));
}

#[tokio::test(start_paused = true)]
async fn pending_insert_beyond_one_million_fails_unless_it_replaces_one() {
    let cache = Cache::<u32, u8>::new();
    for id in 0..1_000_000 {
        cache.insert(id, 1).await.unwrap();
    }
    let error = cache.insert(1_000_000, 1).await.unwrap_err();
    assert!(matches!(error, Error::TooManyInserts { limit: 1_000_000 }), "{error}");
    cache.insert(0, 2).await.unwrap();
}
