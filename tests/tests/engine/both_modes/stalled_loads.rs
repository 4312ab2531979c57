use super::prelude::*;

#[stampede_cached(ttl = "60s", skip(db), share_errors = false)]
async fn get(db: &Db) -> Result<u64> {
    Ok(db.read().await?)
}

#[tokio::test(start_paused = true)]
async fn hedged_load_serves_all_callers_after_stall() {
    let (_guard, db) = (isolate(), create_mock_db(100));
    db.enqueue_behaviors([MockBehavior::Hang]);
    let served = measure_elapsed(spawn_callers(10, |_| get(db)).join_all_ok()).await;
    assert_eq!(served, (vec![1; 10], millis(30_100)));
    run_until_idle().await;
    assert_eq!((db.get_call_count(), db.get_active_count()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn stall_timeout_doubles_and_at_most_two_loads_run() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    db.enqueue_behaviors([MockBehavior::Hang, MockBehavior::Hang, MockBehavior::Hang]);
    let start = Instant::now();
    let callers = spawn_callers(10, |_| get(db));
    sleep(secs(100)).await;
    assert_eq!((db.get_call_count(), db.get_active_count()), (3, 2));
    assert_eq!(callers.join_all_ok().await, [1; 10]);
    let start_times: Vec<_> =
        db.get_start_times().iter().map(|start_time| (*start_time - start).as_secs()).collect();
    assert_eq!(start_times, [0, 30, 90, 210]);
}

#[tokio::test(start_paused = true)]
async fn slow_load_serves_callers_if_it_finishes_before_hedged_load() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    db.enqueue_behaviors([MockBehavior::Delay(secs(40)), MockBehavior::Delay(secs(40))]);
    let callers = spawn_callers(3, |_| measure_elapsed(get(db))).join_all().await;
    let elapsed_secs: Vec<_> = callers.iter().map(|(_, elapsed)| elapsed.as_secs()).collect();
    assert_eq!(
        elapsed_secs,
        [40, if INLINE { 70 } else { 40 }, 40],
        "an inline body is not cancelled"
    );
}

#[tokio::test(start_paused = true)]
async fn stall_timeout_scales_with_last_load_duration() {
    let (_guard, db) = (isolate(), create_mock_db(20_000));
    get(db).await.unwrap();
    advance(secs(60)).await;
    db.enqueue_behaviors([MockBehavior::Delay(secs(79))]);
    spawn_callers(3, |_| get(db)).join_all_ok().await;
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn stalled_refresh_does_not_extend_stale_window() {
    #[stampede_cached(ttl = "10s", swr = "10s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    get(db).await.unwrap();
    db.set_value(2);
    db.enqueue_behaviors([MockBehavior::Hang]);
    advance(secs(11)).await;
    spawn(get(db));
    sleep(secs(8)).await;
    assert_eq!(get(db).await.unwrap(), 1);
    sleep(secs(1)).await;
    assert_eq!(get(db).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn stalled_refresh_is_replaced_by_later_hit() {
    #[stampede_cached(ttl = "10s", swr = "1h", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(0);
    get(db).await.unwrap();
    db.set_value(2);
    db.enqueue_behaviors([MockBehavior::Hang]);
    advance(secs(11)).await;
    spawn(get(db));
    sleep(secs(31)).await;
    get(db).await.unwrap();
    run_until_idle().await;
    assert_eq!((get(db).await.unwrap(), db.get_call_count(), db.get_active_count()), (2, 3, 0));
}

#[tokio::test(start_paused = true)]
async fn leader_of_cancelled_load_gets_abandoned_if_no_load_succeeds() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    db.enqueue_behaviors([MockBehavior::Hang, MockBehavior::Hang, MockBehavior::Fail]);
    let mut callers = spawn_callers(3, |_| get(db)).0.into_iter();
    let (first, second) = (callers.next().unwrap(), callers.next().unwrap());
    sleep(secs(91)).await;
    first.abort();
    let result = timeout(secs(3_600), second).await;
    // A spawned load outlives its caller and can still succeed. An inline load is cancelled with
    // it.
    if INLINE {
        assert!(matches!(unwrap_cache_error(result.unwrap().unwrap()), Error::Abandoned));
    } else {
        assert!(result.is_err() && db.get_active_count() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_load_is_retained_when_leader_requires_own_result() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64, MockError> {
        db.read().await
    }
    let db = create_mock_db(0);
    db.enqueue_behaviors([
        MockBehavior::Delay(secs(500)),
        MockBehavior::Delay(secs(500)),
        MockBehavior::Fail,
    ]);
    assert_eq!(spawn_callers(3, |_| get(db)).join_all().await, [Ok(1), Ok(1), Err(MockError(3))]);
}

#[tokio::test(start_paused = true)]
async fn retained_load_is_cancelled_with_its_leader() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64, MockError> {
        db.read().await
    }
    let db = create_mock_db(0);
    db.enqueue_behaviors([MockBehavior::Hang, MockBehavior::Hang, MockBehavior::Hang]);
    let callers = spawn_callers(3, |_| get(db));
    sleep(secs(91)).await;
    assert_eq!(db.get_active_count(), 3);
    callers.0[1].abort();
    run_until_idle().await;
    assert_eq!(db.get_active_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn leader_of_cancelled_load_waits_while_another_caller_can_load() {
    for is_last_cancelled in [false, true] {
        let (_guard, db) = (isolate(), create_mock_db(0));
        // The second load is cancelled at 90 s, and the other two both end at 100 s.
        let (first, third) = (MockBehavior::PanicAfter(secs(100)), MockBehavior::PanicAfter(secs(10)));
        db.enqueue_behaviors([first, MockBehavior::Hang, third]);
        let orphan = spawn_callers(3, |_| get(db)).0.remove(1);
        sleep(secs(95)).await;
        let mut last = Box::pin(get(db));
        assert!(poll_once(last.as_mut()).await.is_pending());
        sleep(secs(10)).await;
        assert!(!orphan.is_finished());
        if is_last_cancelled {
            drop(last);
        } else {
            last.await.unwrap();
        }
        let result = timeout(secs(1), orphan).await.unwrap().unwrap();
        assert_eq!(result.is_err(), is_last_cancelled);
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_load_is_retained_only_if_replacement_may_not_serve_leader() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get_infallible(db: &Db) -> u64 {
        db.read().await.unwrap()
    }
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get_shared(db: &Db) -> Result<u64, usize> {
        db.read().await.map_err(|error| error.0)
    }
    let db = create_mock_db(0);
    db.enqueue_behaviors((0..6).map(|_| MockBehavior::Hang));
    let _callers = (spawn_callers(3, |_| get_infallible(db)), spawn_callers(3, |_| get_shared(db)));
    sleep(secs(91)).await;
    assert_eq!(
        db.get_active_count(),
        if INLINE { 6 } else { 4 },
        "an inline replacement load can be cancelled"
    );
}

#[tokio::test(start_paused = true)]
async fn stall_is_detected_despite_unpolled_and_cancelled_waiters() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    db.enqueue_behaviors([MockBehavior::Hang]);
    spawn(get(db));
    run_until_idle().await;
    let (mut cancelled, mut earlier, mut later) = (Box::pin(get(db)), pin!(get(db)), pin!(get(db)));
    assert!(poll_once(cancelled.as_mut()).await.is_pending());
    assert!(poll_once(earlier.as_mut()).await.is_pending());
    let waiter = spawn(get(db));
    run_until_idle().await;
    assert!(poll_once(later.as_mut()).await.is_pending());
    drop(cancelled);
    assert_eq!(timeout(secs(30), waiter).await.unwrap().unwrap().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn stall_deadline_is_per_load() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    // The second load stalls at 90 s, and the eight loads that start at 50 s stall at 80 s.
    db.enqueue_behaviors([MockBehavior::PanicAfter(secs(40)), MockBehavior::PanicAfter(secs(20))]);
    db.enqueue_behaviors((0..8).map(|_| MockBehavior::Hang));
    let _callers = spawn_callers(12, |_| get(db));
    sleep(secs(79)).await;
    assert_eq!(db.get_call_count(), 10);
    sleep(secs(2)).await;
    assert!(db.get_call_count() > 10);
}

#[tokio::test(start_paused = true)]
async fn waiter_moved_to_other_task_is_woken() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    let latch = db.block_next_read();
    let mut callers = [Box::pin(get(db)), Box::pin(get(db))];
    for caller in &mut callers {
        assert!(poll_once(caller.as_mut()).await.is_pending());
    }
    let moved = CallerSet(callers.map(spawn).into());
    run_until_idle().await;
    latch.release_read().await;
    assert_eq!(measure_elapsed(moved.join_all_ok()).await, (vec![1; 2], Duration::ZERO));
}
