use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn soft_timeout_serves_stale_value_and_load_continues() {
    #[stampede_cached(ttl = "10s", stale_if_error = "1h", soft_timeout = "100ms", skip(db))]
    async fn get(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(secs(1));
    assert_eq!(
        measure_elapsed(get(db.clone())).await.1,
        secs(1),
        "a call with no stale value waits for the load"
    );
    db.set_value(2);
    advance(secs(11)).await;
    assert_eq!(
        measure_elapsed(spawn_callers(5, |_| get(db.clone())).join_all_ok()).await,
        (vec![1; 5], millis(100))
    );
    sleep(secs(1)).await;
    assert_eq!((get(db.clone()).await.unwrap(), db.get_call_count()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn max_wait_returns_busy_or_stale_value_and_load_continues() {
    #[stampede_cached(ttl = "10s", stale_if_error = "1h", max_wait = "100ms", skip(db))]
    async fn get(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(secs(1));
    let (results, elapsed) =
        measure_elapsed(spawn_callers(5, |_| get(db.clone())).join_all()).await;
    let is_busy = |result| matches!(unwrap_cache_error(result), Error::Busy { retry_after } if retry_after >= elapsed);
    assert!(results.into_iter().all(is_busy) && elapsed == millis(100));
    sleep(secs(1)).await;
    assert_eq!((get(db.clone()).await.unwrap(), db.get_call_count()), (1, 1));
    db.set_value(2);
    advance(secs(11)).await;
    assert_eq!(
        measure_elapsed(spawn_callers(5, |_| get(db.clone())).join_all_ok()).await,
        (vec![1; 5], millis(100))
    );
}

#[tokio::test(start_paused = true)]
async fn panic_in_argument_clone_releases_key() {
    struct PanicOnClone;
    impl Clone for PanicOnClone {
        fn clone(&self) -> Self {
            panic!("in an argument's clone")
        }
    }
    #[stampede_cached(ttl = "10s", skip(_argument))]
    async fn get(_argument: Option<&PanicOnClone>) -> u64 {
        1
    }
    assert!(spawn(get(Some(&PanicOnClone))).await.unwrap_err().is_panic());
    assert_eq!(measure_elapsed(get(None)).await, (1, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn inline_option_keeps_task_locals() {
    tokio::task_local!(static TENANT: u64);
    #[stampede_cached(ttl = "10s", inline)]
    async fn get() -> u64 {
        let not_send = std::rc::Rc::new(TENANT.get());
        sleep(millis(1)).await;
        *not_send
    }
    assert_eq!(TENANT.scope(7, get()).await, 7);
}

#[tokio::test(start_paused = true)]
async fn isolated_caches_are_freed_with_guard() {
    #[stampede_cached(ttl = "forever", skip(value))]
    async fn get(value: Arc<()>) -> Arc<()> {
        value
    }
    let (guard, value) = (isolate(), Arc::new(()));
    get(value.clone()).await;
    drop(guard);
    run_until_idle().await;
    assert_eq!(Arc::strong_count(&value), 1);
}
