use crate::prelude::*;

#[stampede_cached(ttl = "60s", refresh_ahead(idle = "forever"), capacity = 1_000, skip(db), cache = cache)]
async fn get(db: &MockOrigin, cache: &Cache<u64, u64>, _key: u64) -> Result<Option<u64>> {
    Ok(db.read_optional().await?)
}

#[tokio::test(start_paused = true)]
async fn rarely_read_key_never_blocks_reader() {
    let (db, cache) = (MockOrigin::new(millis(300)), Cache::new());
    get(&db, &cache, 1).await.unwrap();
    for version in 2..12 {
        db.set_value(version);
        sleep(secs(371)).await;
        let (value, elapsed) = measure_elapsed(get(&db, &cache, 1)).await;
        assert_eq!((value.unwrap(), elapsed), (Some(version), Duration::ZERO));
    }
    assert!((3_710 / 60..=3_710 / 47).contains(&cache.stats().loads.timer));
}

#[tokio::test(start_paused = true)]
async fn idle_stops_refreshes_only_for_unread_entry() {
    #[stampede_cached(ttl = "60s", refresh_ahead(idle = "10m"), skip(db))]
    async fn get(db: &MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(millis(300));
    get(&db).await.unwrap();
    for _ in 0..5 {
        sleep(secs(590)).await;
        assert_eq!(measure_elapsed(get(&db)).await.1, Duration::ZERO);
    }
    sleep(secs(700)).await;
    let call_count = db.get_call_count();
    sleep(secs(3_600)).await;
    assert_eq!(db.get_call_count(), call_count);
}

#[tokio::test(start_paused = true)]
async fn refreshes_stop_after_invalidation_or_not_found() {
    type StopRefresh = fn(&MockOrigin, &Cache<u64, u64>);
    let stop_operations: [StopRefresh; 3] = [
        |_, cache| _ = cache.invalidate(&1),
        |_, cache| _ = cache.invalidate_all(),
        |db, _| db.set_value(0),
    ];
    for (stop, call_count) in stop_operations.into_iter().zip([1, 1, 2]) {
        let (db, cache) = (MockOrigin::new(millis(300)), Cache::new());
        get(&db, &cache, 1).await.unwrap();
        stop(&db, &cache);
        sleep(secs(600)).await;
        assert_eq!(db.get_call_count(), call_count);
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn evicted_entries_are_not_refreshed_and_concurrency_is_bounded() {
    let (db, cache) = (MockOrigin::new(millis(100)), Cache::new());
    for key in 0..3_000 {
        db.enqueue_behaviors([MockBehavior::Delay(Duration::ZERO)]);
        get(&db, &cache, key).await.unwrap();
    }
    run_until_idle().await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 1);
    sleep(secs(61)).await;
    assert_eq!((cache.stats().loads.timer, db.get_max_concurrency()), (1_000, 64));
}

#[tokio::test(start_paused = true)]
async fn failed_refresh_backs_off_and_recovers_before_expiry() {
    let (db, cache) = (MockOrigin::new(millis(10)), Cache::new());
    get(&db, &cache, 1).await.unwrap();
    db.enqueue_behaviors([MockBehavior::Fail, MockBehavior::Fail, MockBehavior::Fail]);
    db.set_value(2);
    sleep(secs(59)).await;
    assert_eq!((cache.peek(&1), db.get_call_count()), (Some(2), 5));
    let start_times = db.get_start_times();
    assert!(start_times[4] - start_times[3] >= secs(3));
}

#[tokio::test(start_paused = true)]
async fn insert_keeps_refresh_schedule_of_replaced_entry() {
    let (db, cache) = (MockOrigin::new(millis(10)), Cache::new());
    get(&db, &cache, 1).await.unwrap();
    cache.insert(1, 9);
    sleep(secs(61)).await;
    assert_eq!((cache.peek(&1), db.get_call_count()), (Some(1), 2));
}

#[tokio::test(start_paused = true)]
async fn idle_entry_is_unscheduled_when_stale() {
    #[stampede_cached(ttl = "60s", stale_if_error = "7d", refresh_ahead(idle = "10s"))]
    async fn get(id: u64) -> Result<u64> {
        Ok(id)
    }
    spawn_callers(100, get).join_all_ok().await;
    sleep(secs(62)).await;
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    assert_eq!(tasks, 1, "only the maintenance task remains");
}

#[tokio::test(start_paused = true)]
async fn negative_entry_is_not_refreshed() {
    #[stampede_cached(ttl = "60s", negative = "60s", refresh_ahead, skip(db))]
    async fn get(db: &MockOrigin) -> Result<Option<u64>> {
        Ok(db.read_optional().await?)
    }
    let db = MockOrigin::new(millis(10));
    db.set_value(0);
    get(&db).await.unwrap();
    sleep(secs(600)).await;
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn dropped_instance_is_freed_once_entries_are_idle() {
    #[derive(Clone, Default)]
    struct Tenant {
        rates: Cache<(), u64>,
        drop_tracker: Arc<()>,
    }
    impl Tenant {
        #[stampede_cached(ttl = "60s", refresh_ahead(idle = "10m"), cache = self.rates)]
        async fn get_rate(&self) -> u64 {
            1
        }
    }
    let tenant = Tenant::default();
    tenant.get_rate().await;
    let drop_tracker = Arc::downgrade(&tenant.drop_tracker);
    drop(tenant);
    sleep(secs(800)).await;
    assert_eq!(drop_tracker.strong_count(), 0);
}
