use crate::prelude::*;

static CACHE: Cache<u64, u64> = Cache::new();

#[stampede_cached(ttl = "60s", swr = "1h", skip(db, _argument), cache = CACHE)]
async fn get(db: MockOrigin, _id: u64, _argument: Arc<()>) -> Result<u64> {
    Ok(db.read().await?)
}

#[stampede_cached(ttl = "60s", refresh_ahead, skip(db, _argument))]
async fn get_scheduled(db: MockOrigin, _id: u64, _argument: Arc<()>) -> Result<u64> {
    Ok(db.read().await?)
}

async fn count_tasks() -> usize {
    run_until_idle().await;
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

#[tokio::test(start_paused = true)]
async fn shutdown_stops_refresh_timers_and_drops_their_arguments() {
    let (_guard, db, argument) = (isolate(), MockOrigin::new(millis(10)), Arc::new(()));
    spawn_callers(10, |id| get_scheduled(db.clone(), id, argument.clone())).join_all_ok().await;
    assert_eq!(measure_elapsed(shutdown()).await.1, Duration::ZERO);
    assert_eq!((Arc::strong_count(&argument), count_tasks().await), (1, 0));
    sleep(secs(600)).await;
    assert_eq!(db.get_call_count(), 10);
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_awaited_and_detached_loads() {
    for is_detached in [false, true] {
        let (_guard, db, argument) = (isolate(), MockOrigin::new(secs(5)), Arc::new(()));
        let caller = spawn(get_scheduled(db.clone(), 1, argument.clone()));
        sleep(secs(1)).await;
        if is_detached {
            caller.abort();
        }
        let ((), elapsed) = measure_elapsed(async { _ = shutdown().await }).await;
        assert!((secs(4)..millis(4_100)).contains(&elapsed), "{elapsed:?}");
        assert_eq!((count_tasks().await, Arc::strong_count(&argument)), (0, 1));
        assert_eq!(measure_elapsed(get_scheduled(db, 1, argument)).await.1, Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_running_refreshes_and_drops_queued_ones() {
    let (_guard, db, argument) = (isolate(), MockOrigin::new(secs(1)), Arc::new(()));
    let call = |id| get(db.clone(), id, argument.clone());
    spawn_callers(100, call).join_all_ok().await;
    db.set_value(2);
    CACHE.expire_all();
    spawn_callers(100, call).join_all_ok().await;
    shutdown().await;
    assert_eq!((0..100).filter(|id| CACHE.peek(id) == Some(2)).count(), 64);
    assert_eq!((Arc::strong_count(&argument), count_tasks().await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_after_shutdown_are_cached_and_start_no_background_work() {
    let (_guard, db, argument) = (isolate(), MockOrigin::new(secs(1)), Arc::new(()));
    get(db.clone(), 0, argument.clone()).await.unwrap();
    shutdown().await;
    for _ in 0..2 {
        let callers = spawn_callers(3, |_| get_scheduled(db.clone(), 1, argument.clone()));
        assert_eq!((callers.join_all_ok().await, db.get_call_count()), (vec![1; 3], 2));
    }
    CACHE.expire(&0);
    get(db.clone(), 0, argument.clone()).await.unwrap();
    assert_eq!((count_tasks().await, Arc::strong_count(&argument)), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn shutdown_returns_under_continuous_traffic() {
    let (_guard, db) = (isolate(), MockOrigin::new(secs(1)));
    spawn(async move {
        for id in 0..1_000 {
            spawn(get(db.clone(), id, Arc::default()));
            sleep(millis(100)).await;
        }
    });
    sleep(secs(2)).await;
    let elapsed = measure_elapsed(timeout(secs(60), shutdown())).await.1;
    assert!(elapsed <= millis(1_100), "{elapsed:?}");
}

#[tokio::test(start_paused = true)]
async fn concurrent_and_repeated_shutdowns_all_wait() {
    let (_guard, db) = (isolate(), MockOrigin::new(secs(5)));
    spawn(get(db.clone(), 1, Arc::default()));
    run_until_idle().await;
    assert!(timeout(secs(1), shutdown()).await.is_err());
    let callers = spawn_callers(2, |_| async {
        shutdown().await;
        CACHE.peek(&1)
    });
    assert_eq!(callers.join_all().await, [Some(1); 2]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_with_isolation() {
    let guard = isolate();
    shutdown().await;
    drop(guard);
    let (_guard, db) = (isolate(), MockOrigin::new(millis(10)));
    get_scheduled(db.clone(), 1, Arc::default()).await.unwrap();
    sleep(secs(61)).await;
    assert_eq!(db.get_call_count(), 2);
}
