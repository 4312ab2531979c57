//! Every load and refresh that is needed completes, and no task runs without work to do.

use tokio::runtime::Handle;

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn superseded_load_does_not_cancel_stalled_load_that_replaces_it() {
    #[stampede_cached(ttl = "1h", skip(db), cache = cache)]
    async fn get(db: MockOrigin, cache: Cache<(), u64>) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (db, cache) = (MockOrigin::new(secs(40)), Cache::new());
    db.set_value(1);
    let first_caller = spawn(get(db.clone(), cache.clone()));
    sleep(secs(1)).await;
    db.set_value(2);
    assert_eq!(refresh(get(db.clone(), cache.clone())).await.unwrap(), 2);
    assert_eq!((first_caller.await.unwrap().unwrap(), cache.peek(&())), (1, Some(2)));
}

#[tokio::test(start_paused = true)]
async fn watchdog_sleeps_once_every_follower_is_woken() {
    #[stampede_cached(ttl = "1h", skip(db), inline)]
    async fn get(db: &MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(secs(1));
    let (mut leader, mut follower) = (Box::pin(get(&db)), pin!(get(&db)));
    assert!(poll_once(leader.as_mut()).await.is_pending());
    assert!(poll_once(follower.as_mut()).await.is_pending());
    drop(leader);
    sleep(secs(10)).await;
    let park_count = Handle::current().metrics().worker_park_count(0);
    assert!(park_count < 100, "the runtime parked {park_count} times");
    follower.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn refresh_queue_starves_no_key_with_unlimited_swr() {
    const KEY_COUNT: u64 = 640;
    #[stampede_cached(ttl = "1s", swr = "forever", skip(db))]
    async fn get(db: MockOrigin, _key: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(secs(1));
    let scan_keys =
        async || spawn_callers(KEY_COUNT, |key| get(db.clone(), key)).join_all_ok().await;
    db.set_value(1);
    scan_keys().await;
    db.set_value(2);
    // 64 refreshes a second reach every key in 10 s.
    for _ in 0..20 {
        sleep(secs(1)).await;
        scan_keys().await;
    }
    let stale_count = scan_keys().await.into_iter().filter(|value| *value == 1).count();
    assert_eq!(stale_count, 0);
}

#[tokio::test(start_paused = true)]
async fn timer_of_invalidated_entry_does_not_prevent_negative_entry() {
    #[stampede_cached(
        ttl = "1h",
        refresh_ahead(idle = "1h"),
        negative = "10s",
        skip(db),
        cache = cache
    )]
    async fn get(db: MockOrigin, cache: Cache<(), u64>) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (db, cache) = (MockOrigin::new(millis(10)), Cache::new());
    get(db.clone(), cache.clone()).await.unwrap();
    cache.invalidate_all();
    db.set_failing(true);
    for _ in 0..5 {
        get(db.clone(), cache.clone()).await.unwrap_err();
    }
    assert_eq!(db.get_call_count(), 2);
}
