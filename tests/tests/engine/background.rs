use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn load_survives_cancelled_callers() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(millis(300));
    let call = |index: u64| {
        let db = db.clone();
        async move {
            sleep(millis(index * 10)).await;
            timeout(millis(195), get(db)).await.is_ok()
        }
    };
    let served =
        spawn_callers(200, call).join_all().await.into_iter().filter(|served| *served).count();
    assert_eq!((db.get_call_count(), served), (1, 189));
}

#[tokio::test(start_paused = true)]
async fn detached_load_stores_its_value() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &MockOrigin, name: &str) -> Result<String> {
        Ok(format!("{name} {}", db.read().await?))
    }
    let db = MockOrigin::new(millis(300));
    timeout(millis(100), get(&db, &String::from("gone"))).await.unwrap_err();
    sleep(secs(1)).await;
    assert_eq!((get(&db, "gone").await.unwrap(), db.get_call_count()), ("gone 1".to_owned(), 1));
}

#[stampede_cached(ttl = "60s", swr = "1h", skip(db), cache = cache)]
async fn get(db: MockOrigin, cache: Cache<u64, u64>, _key: u64) -> Result<u64> {
    Ok(db.read().await?)
}

#[tokio::test(start_paused = true)]
async fn cancelled_calls_leave_at_most_64_detached_loads() {
    let (db, cache) = (MockOrigin::new(secs(5)), Cache::new());
    let callers = spawn_callers(10_000, |key| get(db.clone(), cache.clone(), key));
    run_until_idle().await;
    assert_eq!(db.get_active_count(), 10_000);
    callers.abort_all().await;
    assert_eq!((db.get_active_count(), cache.stats().loads_running), (64, 64));
    sleep(secs(5)).await;
    assert_eq!((cache.stats().entries, cache.stats().outcomes.dropped), (64, 10_000 - 64));
}

#[tokio::test(start_paused = true)]
async fn scan_of_stale_keys_runs_at_most_64_refreshes() {
    let (db, cache) = (MockOrigin::new(secs(1)), Cache::new());
    let scan_keys = async || {
        spawn_callers(10_000, |key| get(db.clone(), cache.clone(), key)).join_all_ok().await
    };
    scan_keys().await;
    advance(secs(61)).await;
    for round in 1..=2 {
        assert_eq!(measure_elapsed(scan_keys()).await.1, Duration::ZERO);
        run_until_idle().await;
        assert_eq!((db.get_active_count(), db.get_call_count()), (64, 10_000 + 64 * round));
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn joining_detached_load_frees_its_slot() {
    let (db, cache) = (MockOrigin::new(secs(5)), Cache::new());
    let start_and_cancel = async |keys: std::ops::Range<u64>| {
        let callers = spawn_callers(keys.end - keys.start, |key| {
            get(db.clone(), cache.clone(), keys.start + key)
        });
        run_until_idle().await;
        callers.abort_all().await;
    };
    start_and_cancel(0..64).await;
    let _joined = spawn_callers(10, |key| get(db.clone(), cache.clone(), key));
    start_and_cancel(100..200).await;
    assert_eq!(db.get_active_count(), 64 + 10);
}

#[tokio::test(start_paused = true)]
async fn detached_load_is_cancelled_after_ten_minutes_or_timeout() {
    #[stampede_cached(ttl = "60s", timeout = "1h", skip(db))]
    async fn get_with_timeout(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (db, cache) = (MockOrigin::new(secs(7_200)), Cache::new());
    timeout(secs(1), get(db.clone(), cache.clone(), 1)).await.unwrap_err();
    timeout(secs(1), get_with_timeout(db.clone())).await.unwrap_err();
    for (delay_secs, expected_active_count) in [(597, 2), (2, 1), (3_001, 0)] {
        sleep(secs(delay_secs)).await;
        assert_eq!(db.get_active_count(), expected_active_count);
    }
    assert_eq!(cache.stats().background_failures, 1);
}

#[tokio::test(start_paused = true)]
async fn awaited_load_has_no_deadline() {
    let (db, cache) = (MockOrigin::new(secs(7_200)), Cache::new());
    assert_eq!(get(db, cache, 1).await.unwrap(), 1);
}

#[stampede_cached(ttl = "60s", swr = "1h", skip(db, origin), origin = origin, cache = cache)]
async fn get_limited(
    db: MockOrigin,
    origin: Origin,
    cache: Cache<u64, u64>,
    _key: u64,
) -> Result<u64> {
    Ok(db.read().await?)
}

#[tokio::test(start_paused = true)]
async fn foreground_loads_precede_and_displace_queued_refreshes() {
    let (db, cache) = (MockOrigin::new(millis(100)), Cache::new());
    let origin = Origin::new("db").limit(1).queue(9);
    let call = |key| get_limited(db.clone(), origin.clone(), cache.clone(), key);
    spawn_callers(10, call).join_all_ok().await;
    advance(secs(61)).await;
    spawn_callers(10, call).join_all_ok().await;
    run_until_idle().await;
    assert_eq!(origin.stats().queued, 9);
    let (value, elapsed) = measure_elapsed(call(99)).await;
    assert_eq!((value.unwrap(), elapsed, cache.stats().outcomes.refused), (1, millis(199), 1));
}

#[tokio::test(start_paused = true)]
async fn queued_refresh_is_promoted_when_caller_joins() {
    let (db, cache, origin) = (MockOrigin::new(secs(1)), Cache::new(), Origin::new("db").limit(1));
    let call = |key| get_limited(db.clone(), origin.clone(), cache.clone(), key);
    spawn_callers(1, |_| call(9)).join_all_ok().await;
    advance(secs(100)).await;
    spawn_callers(9, call).join_all_ok().await;
    advance(secs(3_660 - 109) - millis(10)).await;
    spawn_callers(10, call).join_all_ok().await;
    sleep(millis(20)).await;
    assert!(measure_elapsed(call(9)).await.1 < secs(2));
}

#[tokio::test(start_paused = true)]
async fn refresh_calling_its_parent_load_is_not_a_cycle() {
    type BoxFuture<T> = std::pin::Pin<Box<dyn Future<Output = T> + Send>>;
    static INNER: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "60s")]
    fn outer() -> BoxFuture<u64> {
        Box::pin(async move {
            let value = inner().await;
            sleep(secs(1)).await;
            value
        })
    }
    #[stampede_cached(ttl = "60s", swr = "1h", cache = INNER)]
    async fn inner() -> u64 {
        outer().await + 1
    }
    INNER.insert((), 1);
    INNER.expire(&());
    assert_eq!(outer().await, 1);
    run_until_idle().await;
    assert_eq!(INNER.peek(&()), Some(2));
}

#[tokio::test(start_paused = true)]
async fn queued_refresh_survives_cancelled_caller() {
    let (db, cache, origin) = (MockOrigin::new(secs(5)), Cache::new(), Origin::new("db").limit(1));
    let call = |key| get_limited(db.clone(), origin.clone(), cache.clone(), key);
    call(1).await.unwrap();
    advance(secs(3_660) - millis(10)).await;
    spawn(call(2));
    run_until_idle().await;
    call(1).await.unwrap();
    sleep(millis(20)).await;
    timeout(millis(10), call(1)).await.unwrap_err();
    sleep(secs(10)).await;
    assert_eq!((cache.peek(&1), db.get_call_count()), (Some(1), 3));
}

#[tokio::test(start_paused = true)]
async fn replacing_stalled_refreshes_does_not_leak_slots() {
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    for key in 0..70 {
        get(db.clone(), cache.clone(), key).await.unwrap();
        cache.expire(&key);
        db.enqueue_behaviors([MockBehavior::Hang]);
        for _ in 0..2 {
            get(db.clone(), cache.clone(), key).await.unwrap();
            sleep(secs(31)).await;
        }
    }
    assert_eq!((db.get_call_count(), db.get_active_count()), (3 * 70, 0));
}
