use super::prelude::*;

type Invalidation = fn(&Cache<u64, u64>, u64);

/// Every invalidation operation. Even indexes invalidate and odd indexes expire.
const INVALIDATIONS: [Invalidation; 6] = [
    |cache, key| _ = cache.invalidate(&key),
    |cache, key| _ = cache.expire(&key),
    |cache, _| _ = cache.invalidate_all(),
    |cache, _| _ = cache.expire_all(),
    |_, key| _ = invalidate_tag(format!("key {key}")),
    |_, key| _ = expire_tag(format!("key {key}")),
];

#[stampede_cached(ttl = "60s", skip(db), cache = cache, tags = [format!("key {key}")])]
async fn get_fresh(db: &Db, cache: &Cache<u64, u64>, key: u64) -> Result<u64> {
    Ok(db.read().await?)
}

#[stampede_cached(
    ttl = "60s",
    swr = "60s",
    stale_if_error = "1h",
    skip(db),
    cache = cache,
    tags = [format!("key {key}")]
)]
async fn get_or_stale(db: &Db, cache: &Cache<u64, u64>, key: u64) -> Result<u64> {
    Ok(db.read().await?)
}

fn create_cache() -> &'static Cache<u64, u64> {
    Box::leak(Box::default())
}

#[tokio::test(start_paused = true)]
async fn load_started_before_invalidation_is_neither_joined_nor_stored() {
    let _guard = isolate();
    for invalidate in INVALIDATIONS {
        let (db, cache) = (create_mock_db(10), create_cache());
        let latch = db.block_next_read();
        let before = spawn_callers(3, |_| get_fresh(db, cache, 7));
        run_until_idle().await;
        db.set_value(2);
        invalidate(cache, 7);
        assert_eq!(timeout(secs(1), get_fresh(db, cache, 7)).await.unwrap().unwrap(), 2);
        latch.release_read().await;
        assert!(before.join_all_ok().await.iter().all(|value| [1, 2].contains(value)));
        assert_eq!((get_fresh(db, cache, 7).await.unwrap(), db.get_call_count()), (2, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn refresh_is_discarded_after_invalidation_and_stored_stale_after_expiry() {
    let _guard = isolate();
    for (index, invalidate) in INVALIDATIONS.into_iter().enumerate() {
        let (db, cache) = (create_mock_db(0), create_cache());
        get_or_stale(db, cache, 7).await.unwrap();
        advance(secs(61)).await;
        db.set_value(2);
        let latch = db.block_next_read();
        let refresher = spawn(get_or_stale(db, cache, 7));
        run_until_idle().await;
        invalidate(cache, 7);
        latch.release_read().await;
        refresher.await.unwrap().unwrap();
        let is_expiry = index % 2 == 1;
        assert_eq!((cache.peek(&7), db.get_call_count()), (is_expiry.then_some(2), 2));
        db.set_value(3);
        get_or_stale(db, cache, 7).await.unwrap();
        run_until_idle().await;
        assert_eq!(cache.peek(&7), Some(3));
    }
}

#[tokio::test(start_paused = true)]
async fn insert_supersedes_running_load() {
    let _guard = isolate();
    let (db, cache) = (create_mock_db(0), create_cache());
    let latch = db.block_next_read();
    let first = spawn(get_fresh(db, cache, 7));
    run_until_idle().await;
    let joined = spawn_callers(5, |_| get_fresh(db, cache, 7));
    run_until_idle().await;
    cache.insert(7, 9);
    assert_eq!(timeout(secs(1), joined.join_all_ok()).await.unwrap(), [9; 5]);
    latch.release_read().await;
    assert_eq!(
        (first.await.unwrap().unwrap(), cache.peek(&7), db.get_call_count()),
        (1, Some(9), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn replacement_load_stays_joinable_after_invalidated_load_ends() {
    let _guard = isolate();
    let (db, cache) = (create_mock_db(0), create_cache());
    let (first_latch, second_latch) = (db.block_next_read(), db.block_next_read());
    let first = spawn(get_fresh(db, cache, 7));
    run_until_idle().await;
    db.set_value(2);
    cache.invalidate(&7);
    let second = spawn(get_fresh(db, cache, 7));
    run_until_idle().await;
    first_latch.release_read().await;
    let third = spawn(get_fresh(db, cache, 7));
    run_until_idle().await;
    second_latch.release_read().await;
    assert_eq!(CallerSet(vec![first, second, third]).join_all_ok().await, [1, 2, 2]);
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn repeated_invalidation_runs_at_most_two_loads_and_serves_current_values() {
    let _guard = isolate();
    for invalidate in INVALIDATIONS {
        let (db, cache) = (create_mock_db(200), create_cache());
        let mut callers = Vec::new();
        for version in 1..=400 {
            db.set_value(version);
            invalidate(cache, 7);
            callers.push(spawn(measure_elapsed(get_fresh(db, cache, 7))));
            sleep(millis(5)).await;
        }
        for (version, (value, elapsed)) in (1..).zip(CallerSet(callers).join_all().await) {
            assert!(value.unwrap() >= version);
            assert!(elapsed <= millis(400), "{elapsed:?}");
        }
        assert_eq!(db.get_max_concurrency(), 2);
        assert!(db.get_call_count() <= 24, "{}", db.get_call_count());
    }
}

#[tokio::test(start_paused = true)]
async fn failure_falls_back_on_expired_but_not_invalidated_value() {
    let _guard = isolate();
    for (index, invalidate) in INVALIDATIONS.into_iter().enumerate() {
        let (db, cache) = (create_mock_db(10), create_cache());
        get_or_stale(db, cache, 7).await.unwrap();
        advance(secs(200)).await;
        db.set_failing(true);
        invalidate(cache, 7);
        let is_expiry = index % 2 == 1;
        assert_eq!(get_or_stale(db, cache, 7).await.ok(), is_expiry.then_some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn stale_windows_count_from_first_expiry() {
    let _guard = isolate();
    for invalidate in INVALIDATIONS.into_iter().skip(1).step_by(2) {
        let (db, cache) = (create_mock_db(0), create_cache());
        get_or_stale(db, cache, 7).await.unwrap();
        for _ in 0..5 {
            invalidate(cache, 7);
            advance(secs(11)).await;
        }
        assert_eq!(cache.peek(&7), Some(1));
        advance(secs(6)).await;
        assert_eq!(cache.peek(&7), None);
    }
}

#[tokio::test(start_paused = true)]
async fn expiry_serves_stale_value_during_one_refresh() {
    let _guard = isolate();
    for invalidate in INVALIDATIONS.into_iter().skip(1).step_by(2) {
        let (db, cache) = (create_mock_db(100), create_cache());
        get_or_stale(db, cache, 7).await.unwrap();
        db.set_value(2);
        invalidate(cache, 7);
        let values = spawn_callers(20, |_| get_or_stale(db, cache, 7)).join_all_ok().await;
        assert_eq!(values.iter().filter(|value| **value == 1).count(), 20 - usize::from(INLINE));
        sleep(millis(101)).await;
        assert_eq!((cache.peek(&7), db.get_call_count()), (Some(2), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn key_expiry_does_not_restart_window_of_unobserved_expire_all() {
    let (_guard, db, cache) = (isolate(), create_mock_db(0), create_cache());
    get_or_stale(db, cache, 7).await.unwrap();
    cache.expire_all();
    advance(secs(40)).await;
    cache.expire(&7);
    advance(secs(21)).await;
    assert_eq!(cache.peek(&7), None);
}

#[tokio::test(start_paused = true)]
async fn leader_of_stalled_invalidated_load_gets_replacement_value() {
    let (_guard, db, cache) = (isolate(), create_mock_db(10), create_cache());
    db.enqueue_behaviors([MockBehavior::Hang]);
    let first = spawn(measure_elapsed(get_fresh(db, cache, 7)));
    run_until_idle().await;
    cache.invalidate(&7);
    get_fresh(db, cache, 7).await.unwrap();
    let (value, elapsed) = timeout(secs(60), first).await.unwrap().unwrap();
    assert_eq!((value.unwrap(), elapsed), (1, if INLINE { secs(30) } else { millis(11) }));
}

#[tokio::test(start_paused = true)]
async fn waiters_before_and_after_invalidation_get_their_own_load() {
    let _guard = isolate();
    for invalidate in INVALIDATIONS {
        let (db, cache) = (create_mock_db(0), create_cache());
        let (first_latch, second_latch) = (db.block_next_read(), db.block_next_read());
        let before = spawn_callers(3, |_| get_fresh(db, cache, 7));
        run_until_idle().await;
        db.set_value(2);
        invalidate(cache, 7);
        let after = spawn_callers(3, |_| get_fresh(db, cache, 7));
        run_until_idle().await;
        first_latch.release_read().await;
        assert_eq!(before.join_all_ok().await, [1; 3]);
        second_latch.release_read().await;
        assert_eq!(after.join_all_ok().await, [2; 3]);
    }
}
