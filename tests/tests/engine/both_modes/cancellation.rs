use super::prelude::*;

#[tokio::test(start_paused = true)]
async fn waiters_get_value_when_leader_is_dropped_at_any_poll() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", skip(db), cache = CACHE)]
    async fn get(db: &Db, key: u64) -> Result<u64> {
        tokio::task::yield_now().await;
        db.read().await?;
        db.read().await?;
        Ok(key)
    }
    let db = create_mock_db(10);
    for (key, poll_count) in (0..).zip(0..5) {
        let mut first = Box::pin(get(db, key));
        let mut is_finished = poll_count > 0 && poll_once(first.as_mut()).await.is_ready();
        let waiters = spawn_callers(10, |_| get(db, key));
        for _ in 1..poll_count {
            sleep(millis(10)).await;
            is_finished = is_finished || poll_once(first.as_mut()).await.is_ready();
        }
        drop(first);
        assert_eq!(timeout(secs(1), waiters.join_all_ok()).await.unwrap(), [key; 10]);
        assert_eq!((CACHE.stats().loads_running, db.get_active_count()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn unpolled_leader_does_not_block_waiters() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(100);
    let mut unpolled = pin!(get(db));
    assert!(poll_once(unpolled.as_mut()).await.is_pending());
    let (value, elapsed) = measure_elapsed(get(db)).await;
    assert_eq!((value.unwrap(), elapsed), (1, millis(if INLINE { 30_100 } else { 100 })));
    assert_eq!(unpolled.await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn unpolled_waiter_does_not_delay_retry() {
    #[stampede_cached(ttl = "60s", skip(db), share_errors = false)]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(100);
    db.enqueue_behaviors([MockBehavior::Fail]);
    let first = spawn(get(db));
    run_until_idle().await;
    let mut unpolled = pin!(get(db));
    assert!(poll_once(unpolled.as_mut()).await.is_pending());
    assert_eq!(timeout(secs(1), spawn(get(db))).await.unwrap().unwrap().unwrap(), 1);
    assert!(first.await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn cancelled_waiter_does_not_prevent_later_join() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(100);
    let first = spawn(get(db));
    run_until_idle().await;
    timeout(millis(10), get(db)).await.unwrap_err();
    assert_eq!(
        (get(db).await.unwrap(), first.await.unwrap().unwrap(), db.get_call_count()),
        (1, 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn timeout_cancels_load_and_fails_all_callers() {
    #[stampede_cached(ttl = "60s", timeout = "2s", skip(db))]
    async fn get(db: &Db) -> std::io::Result<u64> {
        db.read().await.map_err(std::io::Error::other)
    }
    let db = create_mock_db(10);
    db.enqueue_behaviors([MockBehavior::Hang]);
    let (results, elapsed) = measure_elapsed(spawn_callers(10, |_| get(db)).join_all()).await;
    assert!(
        results
            .into_iter()
            .all(|result| result.unwrap_err().kind() == std::io::ErrorKind::TimedOut)
    );
    assert_eq!((elapsed, db.get_call_count(), db.get_active_count()), (secs(2), 1, 0));
    assert_eq!(get(db).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn unpolled_waiters_do_not_delay_concurrent_retries() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64, MockError> {
        db.read().await
    }
    let db = create_mock_db(10);
    db.set_failing(true);
    db.enqueue_behaviors([MockBehavior::Fail, MockBehavior::Fail, MockBehavior::Delay(secs(20))]);
    spawn(get(db));
    run_until_idle().await;
    let mut unpolled: Vec<_> = (0..64).map(|_| Box::pin(get(db))).collect();
    for call in &mut unpolled {
        assert!(poll_once(call.as_mut()).await.is_pending());
    }
    let callers = spawn_callers(100, |_| get(db));
    sleep(secs(1)).await;
    assert_eq!(callers.0.iter().filter(|caller| !caller.is_finished()).count(), 1);
}
