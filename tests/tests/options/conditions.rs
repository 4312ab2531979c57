//! `bypass_if`, `cache_none`, optional mutable key parts, and a `ttl` closure that returns zero.

use std::io;
use std::time::Duration;

use stampede_cached::{Cache, Origin, Served, observe, stampede_cached};
use tokio::time::Instant;

use crate::support::{LoadCounter, sleep_seconds};

#[tokio::test(start_paused = true)]
async fn bypassed_call_neither_reads_nor_writes_nor_shares() {
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "1h", skip(is_live), bypass_if = is_live)]
    async fn load(_id: u32, is_live: bool) -> u32 {
        let load_number = LOADS.record_load();
        sleep_seconds(1).await;
        load_number
    }
    assert_eq!(tokio::join!(load(7, true), load(7, true), load(7, false)), (1, 2, 3));
    let (value, observation) = observe(load(7, true)).await;
    assert_eq!((value, observation.served()), (4, Some(Served::Bypass)));
    assert_eq!(load(7, false).await, 3);
}

#[tokio::test(start_paused = true)]
async fn bypassed_call_times_out_without_stale_fallback() {
    static CACHE: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "1h", stale_if_error = "1h", timeout = "2s", key = (), bypass_if = delay > 0, cache = CACHE)]
    async fn load(delay: u64) -> io::Result<u64> {
        sleep_seconds(delay).await;
        Ok(delay)
    }
    load(0).await.unwrap();
    assert_eq!(load(5).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert_eq!(load(1).await.unwrap(), 1);
    assert_eq!((CACHE.peek(&()), CACHE.stats().entries), (Some(0), 1));
}

#[tokio::test(start_paused = true)]
async fn bypassed_calls_queue_for_origin() {
    static DATABASE: Origin = Origin::new("bypassed").limit(1);
    #[stampede_cached(ttl = "1h", origin = DATABASE, bypass_if = is_live)]
    async fn load(is_live: bool) -> io::Result<()> {
        sleep_seconds(1).await;
        Ok(())
    }
    let started_at = Instant::now();
    tokio::try_join!(load(true), load(true), load(true)).unwrap();
    assert_eq!(started_at.elapsed().as_secs(), 3);
}

#[test]
fn bypass_if_applies_to_synchronous_function() {
    #[stampede_cached(ttl = "1h", key = (), bypass_if = source > 10)]
    fn load(source: u32) -> u32 {
        source
    }
    assert_eq!([11, 1, 12, 2].map(load), [11, 1, 12, 1]);
}

#[tokio::test(start_paused = true)]
async fn cache_none_stores_none_with_ttl_and_stale_window() {
    static CACHE: Cache<(), Option<u32>> = Cache::new();
    #[stampede_cached(ttl = "10s", stale_if_error = "1h", cache_none, skip(result), cache = CACHE)]
    async fn load(result: Result<Option<u32>, ()>) -> Result<Option<u32>, ()> {
        result
    }
    assert_eq!((load(Ok(None)).await, load(Ok(Some(1))).await), (Ok(None), Ok(None)));
    assert_eq!(CACHE.peek(&()), Some(None));
    sleep_seconds(11).await;
    assert_eq!(load(Err(())).await, Ok(None));
}

#[test]
fn cache_none_applies_to_plain_option() {
    #[stampede_cached(ttl = "1h", cache_none, skip(source))]
    fn load(source: Option<u32>) -> Option<u32> {
        source
    }
    assert_eq!([None, Some(1)].map(load), [None, None]);
}

#[tokio::test(start_paused = true)]
async fn optional_mutable_reference_is_key_part() {
    static CACHE: Cache<Option<String>, usize> = Cache::new();
    #[stampede_cached(ttl = "1h", cache = CACHE)]
    async fn load(text: Option<&mut String>) -> usize {
        text.map_or(0, |text| std::mem::take(text).len())
    }
    assert_eq!((load(Some(&mut "tea".to_owned())).await, load(None).await), (3, 0));
    assert_eq!(CACHE.peek(&Some("tea")), Some(3));
}

#[tokio::test(start_paused = true)]
async fn zero_ttl_from_closure_keeps_stale_if_error_window() {
    #[stampede_cached(ttl = |_| Duration::ZERO, stale_if_error = "10s", skip(result))]
    async fn load(result: Result<u32, ()>) -> Result<u32, ()> {
        result
    }
    assert_eq!([load(Ok(1)).await, load(Ok(2)).await, load(Err(())).await], [Ok(1), Ok(2), Ok(2)]);
    sleep_seconds(11).await;
    assert_eq!(load(Err(())).await, Err(()));
}

#[tokio::test(start_paused = true)]
async fn zero_ttl_from_closure_keeps_swr_window_and_starts_no_timer() {
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = |_| Duration::ZERO, swr = "10s", refresh_ahead)]
    async fn load() -> u32 {
        LOADS.record_load()
    }
    assert_eq!([load().await, load().await], [1, 1]);
    sleep_seconds(5).await;
    assert_eq!((LOADS.get_count(), load().await), (2, 2));
}
