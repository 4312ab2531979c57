//! The option `previous`.

use stampede_cached::{Cache, bypass, invalidate_tag, refresh, stampede_cached};

use crate::support::sleep_seconds;

/// Each load returns one more than its previous value, or 1.
fn increment_version(previous_version: Option<u32>) -> u32 {
    previous_version.unwrap_or(0) + 1
}

#[tokio::test(start_paused = true)]
async fn previous_value_outlives_expiry_and_sweeps() {
    static CACHE: Cache<u32, u32> = Cache::new();
    #[stampede_cached(ttl = "10s", previous = cached, cache = CACHE)]
    async fn load(_id: u32) -> Result<Option<u32>, ()> {
        Ok(Some(increment_version(cached)))
    }
    assert_eq!(load(1).await, Ok(Some(1)));
    sleep_seconds(3_600).await;
    assert_eq!(CACHE.peek(&1), None);
    assert_eq!([load(1).await, load(2).await], [Ok(Some(2)), Ok(Some(1))]);
    CACHE.expire(&1);
    assert_eq!(load(1).await, Ok(Some(3)));
}

#[tokio::test(start_paused = true)]
async fn previous_value_is_none_after_each_kind_of_invalidation() {
    static CACHE: Cache<(), u32> = Cache::new();
    static INNER: Cache<(), ()> = Cache::new();
    #[stampede_cached(ttl = "1h", cache = INNER)]
    async fn load_inner() {}
    #[stampede_cached(ttl = "10s", previous = cached, cache = CACHE, tags = ["previous"], value_tags = |_| ["previous-value"])]
    async fn load() -> u32 {
        load_inner().await;
        increment_version(cached)
    }
    let invalidations: [fn() -> _; 5] = [
        || CACHE.invalidate(&()),
        || CACHE.invalidate_all(),
        || INNER.invalidate(&()),
        || invalidate_tag("previous"),
        || invalidate_tag("previous-value"),
    ];
    load().await;
    for (index, invalidate) in invalidations.into_iter().enumerate() {
        sleep_seconds(11).await;
        assert_eq!(load().await, 2, "invalidation {index}");
        sleep_seconds(11).await;
        invalidate();
        assert_eq!(load().await, 1, "invalidation {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn previous_value_is_none_under_refresh_and_bypass() {
    #[stampede_cached(ttl = "1h", previous = cached, inline, skip(is_live), bypass_if = is_live)]
    async fn load(is_live: bool) -> u32 {
        increment_version(cached)
    }
    load(false).await;
    assert_eq!([refresh(load(false)).await, bypass(load(false)).await, load(true).await], [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn refresh_ahead_reload_receives_previous_value() {
    #[stampede_cached(ttl = "10s", previous = cached, refresh_ahead)]
    async fn load(_name: &str) -> u32 {
        increment_version(cached)
    }
    load("key").await;
    sleep_seconds(20).await;
    assert_eq!(load("key").await, 3);
}

#[tokio::test(start_paused = true)]
async fn time_to_idle_frees_previous_value_of_synchronous_function() {
    #[stampede_cached(ttl = "10s", time_to_idle = "60s", previous = cached)]
    fn load() -> u32 {
        increment_version(cached)
    }
    load();
    sleep_seconds(50).await;
    assert_eq!(load(), 2);
    sleep_seconds(70).await;
    assert_eq!(load(), 1);
}
