//! `refresh_ahead` under a backlog, an outage, a change of runtime and faulty arguments.

use crate::prelude::*;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::runtime::Handle;

#[stampede_cached(
    name = "rows", ttl = "60s", refresh_ahead(idle = "1d"), capacity = 100_000, skip(db),
    cache = cache,
)]
async fn get(db: MockOrigin, cache: Cache<u64, u64>, _id: u64) -> Result<u64> {
    Ok(db.read().await?)
}

/// Loads `key_count` keys at once, so that they share one deadline, and checks once per second
/// that a sample of them is fresh. The sample includes the first and last keys.
async fn assert_keys_stay_fresh(key_count: u64, latency: Duration, period_count: u64) {
    let (db, cache) = (MockOrigin::new(latency), Cache::new());
    let call = |id| get(db.clone(), cache.clone(), id);
    spawn_callers(key_count, call).join_all_ok().await;
    for second in 0..60 * period_count {
        sleep(secs(1)).await;
        for id in (0..key_count).step_by(key_count as usize / 100).chain([key_count - 1]) {
            let served = observe(call(id)).await.1.served();
            assert_eq!(served, Some(Served::Hit), "key {id} after {second} s");
        }
    }
    assert!((0..key_count).all(|id| cache.peek(&id).is_some()));
    let load_count = db.get_call_count() as u64;
    assert!(load_count <= key_count * (2 * period_count + 2), "{load_count} loads");
}

#[tokio::test(start_paused = true)]
async fn backlog_of_five_thousand_slow_keys_stays_fresh() {
    assert_keys_stay_fresh(5_000, millis(300), 5).await;
}

#[tokio::test(start_paused = true)]
#[cfg_attr(debug_assertions, ignore = "a million loads; CI runs it in a release build")]
async fn hundred_thousand_keys_stay_fresh_for_ten_ttl_periods() {
    assert_keys_stay_fresh(100_000, millis(10), 10).await;
}

#[tokio::test(start_paused = true)]
async fn refreshes_resume_after_outage_that_outlasts_entry() {
    for outage_duration in [secs(20), secs(1_000)] {
        let (db, cache) = (MockOrigin::new(secs(1)), Cache::new());
        get(db.clone(), cache.clone(), 1).await.unwrap();
        sleep(secs(45)).await;
        db.set_failing(true);
        sleep(outage_duration).await;
        assert_eq!(cache.peek(&1), None);
        assert!(db.get_call_count() <= 60, "{} loads", db.get_call_count());
        db.set_failing(false);
        for version in 2..5 {
            db.set_value(version);
            sleep(secs(62)).await;
            assert_eq!(cache.peek(&1), Some(version), "after an outage of {outage_duration:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn refreshes_continue_after_panicked_or_hung_refresh() {
    for behavior in [MockBehavior::Panic, MockBehavior::Hang] {
        let (db, cache) = (MockOrigin::new(millis(10)), Cache::new());
        get(db.clone(), cache.clone(), 1).await.unwrap();
        db.enqueue_behaviors([behavior]);
        db.set_value(2);
        sleep(secs(800)).await;
        assert_eq!(cache.peek(&1), Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn refreshes_continue_after_expiry() {
    let expiries: [fn(&Cache<u64, u64>); 2] =
        [|cache| _ = cache.expire(&1), |cache| _ = cache.expire_all()];
    for expire in expiries {
        let (db, cache) = (MockOrigin::new(millis(10)), Cache::new());
        get(db.clone(), cache.clone(), 1).await.unwrap();
        db.set_value(2);
        expire(&cache);
        sleep(secs(61)).await;
        assert_eq!(cache.peek(&1), Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn inserted_entry_is_scheduled_with_next_caller_arguments() {
    let (db, cache) = (MockOrigin::new(millis(10)), Cache::new());
    let caller_db = MockOrigin::new(millis(10));
    caller_db.set_value(2);
    get(db, cache.clone(), 0).await.unwrap();
    cache.insert(1, 9);
    assert_eq!(get(caller_db, cache.clone(), 1).await.unwrap(), 9);
    sleep(secs(300)).await;
    assert_eq!(cache.peek(&1), Some(2));
}

#[tokio::test(start_paused = true)]
async fn shorter_ttl_reschedules_existing_entries() {
    let (_guard, db, cache) = (isolate(), MockOrigin::new(millis(10)), Cache::new());
    get(db.clone(), cache.clone(), 1).await.unwrap();
    get_control("rows").set_ttl(secs(5)).unwrap();
    for second in 0..20 {
        sleep(secs(1)).await;
        assert_eq!(cache.peek(&1), Some(1), "after {second} s");
    }
}

#[test]
fn hit_on_next_runtime_resumes_refreshes_of_every_key() {
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    let call = |id| get(db.clone(), cache.clone(), id);
    create_paused_runtime().block_on(async { spawn_callers(3, call).join_all_ok().await });
    create_paused_runtime().block_on(async {
        assert_eq!(observe(call(0)).await.1.served(), Some(Served::Hit));
        db.set_value(2);
        sleep(secs(150)).await;
        assert_eq!([0, 1, 2].map(|id| cache.peek(&id)), [Some(2); 3]);
    });
}

#[tokio::test(start_paused = true)]
async fn idle_keys_cost_no_wakeups() {
    #[stampede_cached(ttl = "1h", refresh_ahead(idle = "1s"))]
    async fn get(id: u64) -> u64 {
        id
    }
    for id in 0..1_000 {
        get(id).await;
        run_until_idle().await;
    }
    sleep(secs(10)).await;
    let metrics = Handle::current().metrics();
    let initial_park_count = metrics.worker_park_count(0);
    sleep(secs(600)).await;
    // The sweep runs every 30 s, and tokio parks once per level of its timer wheel.
    let park_count = metrics.worker_park_count(0) - initial_park_count;
    assert!(park_count <= 100, "{park_count} wakeups");
    assert_eq!(metrics.num_alive_tasks(), 1);
}

#[tokio::test(start_paused = true)]
async fn argument_panic_does_not_stop_refreshes_of_other_keys() {
    static SHOULD_PANIC: AtomicBool = AtomicBool::new(false);
    static CACHE: Cache<u64, u64> = Cache::new();
    #[derive(Clone, Copy, PartialEq)]
    enum Fault {
        None,
        Clone,
        Drop,
    }
    struct Argument(Fault);
    impl Argument {
        fn panic_on(&self, fault: Fault) {
            assert!(self.0 != fault || !SHOULD_PANIC.load(SeqCst) || std::thread::panicking());
        }
    }
    impl Clone for Argument {
        fn clone(&self) -> Self {
            self.panic_on(Fault::Clone);
            Argument(self.0)
        }
    }
    impl Drop for Argument {
        fn drop(&mut self) {
            self.panic_on(Fault::Drop);
        }
    }
    #[stampede_cached(ttl = "60s", refresh_ahead, skip(_argument), cache = CACHE)]
    async fn get(id: u64, _argument: Argument) -> u64 {
        id
    }
    for (id, fault) in (0..).zip([Fault::Clone, Fault::Drop, Fault::None]) {
        get(id, Argument(fault)).await;
    }
    SHOULD_PANIC.store(true, SeqCst);
    sleep(secs(300)).await;
    SHOULD_PANIC.store(false, SeqCst);
    assert_eq!(CACHE.peek(&2), Some(2));
}
