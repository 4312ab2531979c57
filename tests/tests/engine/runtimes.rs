use crate::prelude::*;

use std::pin::Pin;

use tokio::runtime::Runtime;

#[stampede_cached(ttl = "60s", swr = "1h", skip(db), cache = cache)]
async fn get(db: MockOrigin, cache: Cache<u64, u64>, _key: u64) -> Result<u64> {
    Ok(db.read().await?)
}

#[test]
fn runtime_shutdown_releases_loads_and_refreshes() {
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    let call = |key| get(db.clone(), cache.clone(), key);
    create_paused_runtime().block_on(async {
        spawn_callers(2, call).join_all_ok().await;
        cache.expire_all();
        db.enqueue_behaviors([MockBehavior::Hang, MockBehavior::Hang]);
        spawn(call(2));
        call(0).await.unwrap();
        run_until_idle().await;
        // This refresh is dropped before its first poll.
        call(1).await.unwrap();
    });
    assert_eq!((cache.stats().loads_running, db.get_call_count()), (0, 4));

    db.set_value(2);
    create_paused_runtime().block_on(async {
        assert_eq!(
            measure_elapsed(spawn_callers(3, call).join_all_ok()).await,
            (vec![1, 1, 2], Duration::ZERO)
        );
        run_until_idle().await;
        assert_eq!(spawn_callers(3, call).join_all_ok().await, [2; 3]);
        sleep(secs(3_700)).await;
        assert_eq!(cache.stats().entries, 0, "the second runtime takes over the sweep");
    });
}

#[test]
fn waiter_on_other_runtime_joins_load_or_takes_over_after_shutdown() {
    for (is_shut_down, expected_call_count) in [(false, 1), (true, 2)] {
        let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
        let (first, second, latch) =
            (create_paused_runtime(), create_paused_runtime(), db.block_next_read());
        first.spawn(get(db.clone(), cache.clone(), 1));
        first.block_on(async { run_until_idle().await });
        let waiter = second.spawn(get(db.clone(), cache.clone(), 1));
        second.block_on(async { run_until_idle().await });
        if is_shut_down {
            drop(first);
        } else {
            first.block_on(latch.release_read());
        }
        let (value, elapsed) = second.block_on(measure_elapsed(waiter));
        assert_eq!(
            (value.unwrap().unwrap(), elapsed, db.get_call_count()),
            (1, Duration::ZERO, expected_call_count)
        );
    }
}

#[test]
fn refresh_ahead_allows_shutdown_and_resumes_on_next_runtime() {
    #[stampede_cached(ttl = "60s", refresh_ahead, skip(db))]
    async fn get(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(Duration::ZERO);
    create_paused_runtime().block_on(get(db.clone())).unwrap();
    create_paused_runtime().block_on(async {
        sleep(secs(61)).await;
        get(db.clone()).await.unwrap();
        sleep(secs(61)).await;
    });
    assert_eq!(db.get_call_count(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn callers_on_many_threads_share_one_load_per_key() {
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    spawn_callers(20_000, |index| get(db.clone(), cache.clone(), index / 20)).join_all_ok().await;
    let stats = cache.stats();
    assert_eq!(
        (db.get_call_count(), stats.hits() + stats.misses + stats.coalesced),
        (1_000, 20_000)
    );
}

/// Polls `call` once in `runtime`, so that it starts or joins a load, and returns it pending.
fn start_call_in<F: Future>(runtime: &Runtime, call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    runtime.block_on(async {
        assert!(poll_once(call.as_mut()).await.is_pending());
        run_until_idle().await;
    });
    call
}

#[test]
fn stall_is_detected_when_earlier_waiter_runtime_is_idle() {
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    let call = || get(db.clone(), cache.clone(), 1);
    db.enqueue_behaviors([MockBehavior::Hang]);
    let idle = create_paused_runtime();
    let _callers = [start_call_in(&idle, call()), start_call_in(&idle, call())];
    let (value, elapsed) = create_paused_runtime()
        .block_on(async { measure_elapsed(timeout(secs(60), call())).await });
    assert_eq!(value.unwrap().unwrap(), 1);
    assert!(elapsed < secs(31), "{elapsed:?}");
}

#[test]
fn stall_is_detected_by_waiter_moved_to_other_runtime() {
    for is_first_shut_down in [true, false] {
        let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
        let call = || get(db.clone(), cache.clone(), 1);
        db.enqueue_behaviors([MockBehavior::Hang]);
        let (first, second) = (create_paused_runtime(), create_paused_runtime());
        let _leader = start_call_in(&second, call());
        let waiter = start_call_in(&first, call());
        let _idle = (!is_first_shut_down).then_some(first);
        let (value, elapsed) =
            second.block_on(async { measure_elapsed(timeout(secs(60), waiter)).await });
        assert_eq!(value.unwrap().unwrap(), 1);
        assert!(elapsed < secs(31), "{elapsed:?}");
    }
}

#[test]
fn moving_waiter_keeps_stall_timer_of_remaining_waiters() {
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    let call = || get(db.clone(), cache.clone(), 1);
    db.enqueue_behaviors([MockBehavior::Hang, MockBehavior::Hang]);
    let (original_runtime, other_runtime) = (create_paused_runtime(), create_paused_runtime());
    let _first = start_call_in(&original_runtime, call());
    let (remaining_waiter, moved_waiter) =
        (start_call_in(&original_runtime, call()), start_call_in(&original_runtime, call()));
    for runtime in [&original_runtime, &other_runtime] {
        runtime.block_on(async { sleep(secs(31)).await });
    }
    let _second = start_call_in(&original_runtime, call());
    drop(start_call_in(&other_runtime, moved_waiter));
    drop(other_runtime);
    let value = original_runtime.block_on(async { timeout(secs(600), remaining_waiter).await });
    assert_eq!(value.unwrap().unwrap(), 1);
}

#[test]
fn max_wait_applies_after_original_runtime_shuts_down() {
    #[stampede_cached(ttl = "60s", max_wait = "5s", skip(db))]
    async fn get(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (db, second) = (MockOrigin::new(secs(10)), create_paused_runtime());
    let _leader = start_call_in(&second, get(db.clone()));
    let waiter = start_call_in(&create_paused_runtime(), get(db));
    assert!(matches!(unwrap_cache_error(second.block_on(waiter)), Error::Busy { .. }));
}

#[test]
fn waiter_without_runtime_takes_over_load() {
    let (db, cache, first) =
        (MockOrigin::new(Duration::ZERO), Cache::new(), create_paused_runtime());
    let call = || get(db.clone(), cache.clone(), 1);
    db.enqueue_behaviors([MockBehavior::Hang]);
    let (leader, waiter) = (start_call_in(&first, call()), start_call_in(&first, call()));
    drop((leader, first));
    assert_eq!(futures_executor::block_on(waiter).unwrap(), 1);
}

#[test]
fn runtime_dropped_by_thread_local_destructor_releases_load() {
    thread_local! {
        static RUNTIME: Runtime = create_paused_runtime();
    }
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    db.enqueue_behaviors([MockBehavior::Hang]);
    let call = get(db.clone(), cache.clone(), 1);
    let thread = std::thread::spawn(|| {
        // Tokio's test clock needs tokio's thread-local, which outlives those initialised after it.
        _ = tokio::runtime::Handle::try_current();
        RUNTIME.with(|runtime| drop(start_call_in(runtime, call)));
    });
    thread.join().unwrap();
    assert_eq!((db.get_active_count(), cache.stats().loads_running), (0, 0));
    let (value, elapsed) =
        create_paused_runtime().block_on(async { measure_elapsed(get(db, cache, 1)).await });
    assert_eq!((value.unwrap(), elapsed), (1, Duration::ZERO));
}

#[test]
fn leader_outliving_runtime_gets_replacement_value_or_abandoned() {
    for has_replacement in [true, false] {
        let (db, cache, first) =
            (MockOrigin::new(Duration::ZERO), Cache::new(), create_paused_runtime());
        let call = || get(db.clone(), cache.clone(), 1);
        db.enqueue_behaviors([MockBehavior::Hang]);
        let leader = start_call_in(&first, call());
        drop(first);
        create_paused_runtime().block_on(async {
            if has_replacement {
                let (next, first) = tokio::join!(call(), timeout(secs(1), leader));
                assert_eq!((next.unwrap(), first.unwrap().unwrap()), (1, 1));
            } else {
                assert!(matches!(unwrap_cache_error(leader.await), Error::Abandoned));
            }
        });
    }
}

#[test]
fn late_caller_does_not_get_outcome_held_for_unpolled_leader() {
    let (db, cache, first) =
        (MockOrigin::new(Duration::ZERO), Cache::new(), create_paused_runtime());
    let call = || get(db.clone(), cache.clone(), 1);
    db.enqueue_behaviors([MockBehavior::Hang]);
    let _unpolled = start_call_in(&first, call());
    first.block_on(refresh(call())).unwrap();
    drop(first);

    db.set_value(2);
    cache.invalidate(&1);
    let latch = db.block_next_read();
    let (leader, late_caller, ()) =
        futures_executor::block_on(async { tokio::join!(call(), call(), async { drop(latch) }) });
    assert_eq!((leader.unwrap(), late_caller.unwrap()), (2, 2));
}
