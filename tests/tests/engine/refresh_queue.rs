//! Refreshes beyond the limit of 64 background loads, and loads that become refreshes.

use crate::prelude::*;

const MAX_BACKGROUND_LOADS: u64 = 64;

type Rows = Cache<u64, u64>;

#[stampede_cached(ttl = "60s", swr = "1h", skip(db, _argument), cache = cache)]
async fn get_with_argument(db: MockOrigin, cache: Rows, _id: u64, _argument: Arc<()>) -> u64 {
    db.read().await.unwrap()
}

struct Fixture {
    db: MockOrigin,
    cache: Rows,
    /// Counts the argument copies that the cache retains.
    argument: Arc<()>,
}

impl Fixture {
    fn new(latency: Duration) -> Self {
        Fixture { db: MockOrigin::new(latency), cache: Cache::new(), argument: Arc::default() }
    }

    fn get(&self, id: u64) -> impl Future<Output = u64> + use<> {
        get_with_argument(self.db.clone(), self.cache.clone(), id, self.argument.clone())
    }

    /// Occupies every background slot with a blocked refresh of a key from 1,000 up.
    async fn occupy_background_slots(&self) -> Vec<Latch> {
        let mut latches = Vec::new();
        for id in 1_000..1_000 + MAX_BACKGROUND_LOADS {
            let call =
                || get_with_argument(self.db.clone(), self.cache.clone(), id, Arc::default());
            self.db.enqueue_behaviors([MockBehavior::Delay(Duration::ZERO)]);
            call().await;
            self.cache.expire(&id);
            latches.push(self.db.block_next_read());
            call().await;
            run_until_idle().await;
        }
        latches
    }

    fn count_retained_arguments(&self) -> usize {
        Arc::strong_count(&self.argument) - 1
    }
}

#[tokio::test(start_paused = true)]
async fn one_scan_of_stale_keys_refreshes_all_of_them_64_at_a_time() {
    let fixture = Fixture::new(secs(1));
    spawn_callers(1_000, |id| fixture.get(id)).join_all().await;
    fixture.db.set_value(2);
    advance(secs(61)).await;
    assert_eq!(spawn_callers(1_000, |id| fixture.get(id)).join_all().await, [1; 1_000]);
    for _ in 0..15 {
        run_until_idle().await;
        assert_eq!(fixture.db.get_active_count(), 64);
        sleep(secs(1)).await;
    }
    sleep(secs(1)).await;
    assert!((0..1_000).all(|id| fixture.cache.peek(&id) == Some(2)));
    assert_eq!((fixture.db.get_call_count(), fixture.count_retained_arguments()), (2_000, 0));
}

#[tokio::test(start_paused = true)]
async fn queued_refreshes_start_in_deadline_order() {
    let fixture = Fixture::new(secs(1));
    for id in 0..5 {
        fixture.get(id).await;
    }
    advance(secs(61)).await;
    let mut latches = fixture.occupy_background_slots().await;
    fixture.db.set_value(2);
    for id in [3, 0, 4, 2, 1] {
        fixture.get(id).await;
    }
    latches.pop().unwrap().release_read().await;
    for expected_count in 1..=5 {
        sleep(millis(1_005)).await;
        let refreshed_ids = (0..5).filter(|id| fixture.cache.peek(id) == Some(2));
        assert_eq!(refreshed_ids.collect::<Vec<_>>(), Vec::from_iter(0..expected_count));
    }
}

#[tokio::test(start_paused = true)]
async fn repeated_stale_hits_queue_one_refresh() {
    let fixture = Fixture::new(Duration::ZERO);
    fixture.get(0).await;
    fixture.cache.expire(&0);
    let latches = fixture.occupy_background_slots().await;
    let call_count = fixture.db.get_call_count();
    spawn_callers(100, |_| fixture.get(0)).join_all().await;
    assert_eq!(fixture.count_retained_arguments(), 1);
    drop(latches);
    sleep(millis(10)).await;
    assert_eq!(fixture.db.get_call_count(), call_count + 1);
}

#[tokio::test(start_paused = true)]
async fn queued_refresh_of_removed_or_replaced_entry_is_dropped() {
    let writes: [fn(&Rows); 3] = [
        |cache| _ = cache.invalidate(&0),
        |cache| _ = cache.insert(0, 9),
        |cache| _ = cache.invalidate_all(),
    ];
    for write in writes {
        let fixture = Fixture::new(Duration::ZERO);
        fixture.get(0).await;
        fixture.cache.expire(&0);
        let latches = fixture.occupy_background_slots().await;
        let call_count = fixture.db.get_call_count();
        fixture.get(0).await;
        write(&fixture.cache);
        drop(latches);
        sleep(secs(31)).await;
        let remaining = (fixture.db.get_call_count(), fixture.count_retained_arguments());
        assert_eq!(remaining, (call_count, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn foreground_loads_do_not_wait_for_background_slot() {
    #[stampede_cached(ttl = "1h", skip(fixture))]
    async fn get_outer(fixture: &Fixture) -> u64 {
        fixture.get(0).await
    }
    let fixture = Fixture::new(millis(10));
    spawn_callers(3, |id| fixture.get(id)).join_all().await;
    fixture.cache.expire_all();
    let _latches = fixture.occupy_background_slots().await;
    fixture.db.set_value(2);
    assert_eq!(spawn_callers(3, |id| fixture.get(id)).join_all().await, [1; 3]);
    fixture.cache.invalidate(&2);
    let calls =
        async { tokio::join!(get_outer(&fixture), refresh(fixture.get(1)), fixture.get(2)) };
    assert_eq!(measure_elapsed(calls).await, ((2, 2, 2), millis(10)));
}

#[tokio::test(start_paused = true)]
async fn continuously_stale_hot_keys_do_not_starve_cold_key() {
    let fixture = Fixture::new(secs(1));
    spawn_callers(201, |id| fixture.get(id)).join_all().await;
    fixture.db.set_value(2);
    for round in 0..20 {
        fixture.cache.expire_all();
        spawn_callers(200, |id| fixture.get(id)).join_all().await;
        if round == 0 {
            fixture.get(200).await;
        }
        sleep(millis(500)).await;
    }
    assert!((0..=200).all(|id| fixture.cache.peek(&id) == Some(2)));
}

#[tokio::test(start_paused = true)]
async fn queue_advances_after_failed_panicked_and_hung_refreshes() {
    let behaviors: [fn() -> MockBehavior; 2] = [|| MockBehavior::Panic, || MockBehavior::Hang];
    for create_behavior in behaviors {
        let fixture = Fixture::new(millis(10));
        spawn_callers(65, |id| fixture.get(id)).join_all().await;
        fixture.cache.expire_all();
        fixture.db.set_value(2);
        fixture.db.enqueue_behaviors((0..64).map(|_| create_behavior()));
        spawn_callers(65, |id| fixture.get(id)).join_all().await;
        sleep(secs(601)).await;
        assert_eq!(fixture.cache.peek(&64), Some(2));
    }
}

#[stampede_cached(ttl = "0s", origin = origin, skip(origin), cache = cache)]
async fn run_query(origin: Origin, cache: Cache<u64, ()>, _id: u64) -> Result<()> {
    sleep(millis(300)).await;
    Ok(())
}

#[stampede_cached(
    ttl = "1s", stale_if_error = "1h", soft_timeout = "100ms", origin = origin,
    skip(db, origin), cache = cache,
)]
async fn get_with_soft_timeout(
    db: MockOrigin,
    origin: Origin,
    cache: Rows,
    _id: u64,
) -> Result<u64> {
    Ok(db.read().await?)
}

#[stampede_cached(
    ttl = "1s", stale_if_error = "1h", max_wait = "100ms", origin = origin,
    skip(db, origin), cache = cache,
)]
async fn get_with_max_wait(db: MockOrigin, origin: Origin, cache: Rows, _id: u64) -> Result<u64> {
    Ok(db.read().await?)
}

type TimedFunction = fn(MockOrigin, Origin, Rows, u64) -> BoxFuture<'static, Result<u64>>;

const TIMED_FUNCTIONS: [TimedFunction; 2] = [
    |db, origin, cache, id| Box::pin(get_with_soft_timeout(db, origin, cache, id)),
    |db, origin, cache, id| Box::pin(get_with_max_wait(db, origin, cache, id)),
];

#[tokio::test(start_paused = true)]
async fn load_keeps_origin_queue_position_after_caller_leaves_with_stale_value() {
    for get in TIMED_FUNCTIONS {
        let (db, origin) = (MockOrigin::new(Duration::ZERO), Origin::new("db").limit(1));
        let (cache, queries) = (Cache::new(), Cache::new());
        let call = || get(db.clone(), origin.clone(), cache.clone(), 0);
        let query = |id| run_query(origin.clone(), queries.clone(), id);
        call().await.unwrap();
        db.set_value(2);
        sleep(secs(2)).await;
        spawn_callers(2, query);
        run_until_idle().await;
        let caller = spawn(observe(call()));
        run_until_idle().await;
        spawn_callers(10, |index| query(2 + index));
        let (value, observation) = caller.await.unwrap();
        assert_eq!((value.unwrap(), observation.served()), (1, Some(Served::Fallback)));
        sleep(millis(510)).await;
        assert_eq!((cache.peek(&0), db.get_call_count()), (Some(2), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn loads_continue_beyond_background_limit_after_callers_leave_with_stale_values() {
    for get in TIMED_FUNCTIONS {
        let (db, origin, cache) =
            (MockOrigin::new(Duration::ZERO), Origin::new("db"), Cache::new());
        let call = |id| get(db.clone(), origin.clone(), cache.clone(), id);
        spawn_callers(200, call).join_all_ok().await;
        db.set_value(2);
        db.enqueue_behaviors((0..200).map(|_| MockBehavior::Delay(millis(500))));
        sleep(secs(2)).await;
        assert_eq!(spawn_callers(200, call).join_all_ok().await, [1; 200]);
        sleep(millis(410)).await;
        assert!((0..200).all(|id| cache.peek(&id) == Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn inserted_hot_entry_is_refreshed_early() {
    static CACHE: Rows = Cache::new();
    #[stampede_cached(ttl = "60s", skip(db), cache = CACHE)]
    async fn get(db: &MockOrigin, _id: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(secs(1));
    get(&db, 0).await.unwrap();
    CACHE.insert(1, 9);
    for _ in 0..7_000 {
        assert_eq!(measure_elapsed(get(&db, 1)).await.1, Duration::ZERO);
        sleep(millis(10)).await;
    }
    assert_eq!(CACHE.peek(&1), Some(1));
}

/// Hits a stale entry in a loop with no other await, until its refresh is stored.
async fn assert_hit_loop_lets_refresh_run() {
    let fixture = Fixture::new(Duration::ZERO);
    let reader = spawn(async move {
        fixture.get(0).await;
        fixture.db.set_value(2);
        fixture.cache.expire(&0);
        for _ in 0..10_000 {
            if fixture.get(0).await == 2 {
                return true;
            }
        }
        false
    });
    assert!(reader.await.unwrap(), "the refresh did not run during 10,000 hits");
}

#[tokio::test]
async fn hit_loop_does_not_starve_refresh_on_current_thread_runtime() {
    assert_hit_loop_lets_refresh_run().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn hit_loop_does_not_starve_refresh_in_lifo_slot() {
    assert_hit_loop_lets_refresh_run().await;
}
