//! Background loads on a runtime that exists but is not being driven. These tests use the real
//! clock, because each paused runtime has a separate one.

use crate::prelude::*;

use tokio::runtime::{Builder, Runtime};

/// Well below the stall timeout of 30 s, and far above scheduling delays.
const MAX_WAIT: Duration = secs(10);

#[stampede_cached(ttl = "1h", swr = "1h", skip(db), cache = cache)]
async fn get(db: MockOrigin, cache: Cache<(), u64>) -> Result<u64> {
    Ok(db.read().await?)
}

/// A nested call waits for the refresh of an expired value.
#[stampede_cached(ttl = "0s", skip(db, cache), cache = outer_cache)]
async fn get_outer(db: MockOrigin, cache: Cache<(), u64>, outer_cache: Cache<(), u64>) -> u64 {
    get(db, cache).await.unwrap()
}

fn create_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

#[test]
fn caller_does_not_wait_for_refresh_on_idle_runtime() {
    for is_refresh_polled in [false, true] {
        let (db, cache, idle_runtime) =
            (MockOrigin::new(millis(1)), Cache::new(), create_runtime());
        idle_runtime.block_on(async {
            get(db.clone(), cache.clone()).await.unwrap();
            cache.expire(&());
            get(db.clone(), cache.clone()).await.unwrap();
            if is_refresh_polled {
                db.enqueue_behaviors([MockBehavior::Delay(secs(1))]);
                run_until_idle().await;
            }
        });
        db.set_value(2);
        let call = get_outer(db, cache, Cache::new());
        assert_eq!(create_runtime().block_on(async { timeout(MAX_WAIT, call).await }), Ok(2));
    }
}

#[test]
fn caller_does_not_wait_for_detached_load_on_idle_runtime() {
    let (db, cache, idle_runtime) = (MockOrigin::new(millis(1)), Cache::new(), create_runtime());
    db.enqueue_behaviors([MockBehavior::Delay(secs(3_600))]);
    idle_runtime.block_on(async {
        timeout(millis(5), get(db.clone(), cache.clone())).await.unwrap_err();
    });
    let result = create_runtime().block_on(async { timeout(MAX_WAIT, get(db, cache)).await });
    assert_eq!(result.unwrap().unwrap(), 1);
}

#[test]
fn caller_joins_slow_detached_load_on_multi_thread_runtime() {
    let (db, cache) = (MockOrigin::new(millis(500)), Cache::new());
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    runtime.block_on(async {
        assert!(poll_once(pin!(get(db.clone(), cache.clone()))).await.is_pending());
    });
    assert_eq!(create_runtime().block_on(get(db.clone(), cache)).unwrap(), 1);
    assert_eq!(db.get_call_count(), 1);
}
