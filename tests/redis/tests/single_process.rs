//! Options with a real server. A cache that is dropped and created again stands in for a second process.

use std::pin::pin;
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use stampede_cached::{Cache, RemovalCause, redis, stampede_cached};
use stampede_cached_redis_tests::{Server, wait_until};

/// `install` runs once in a process, so one test runs every check.
#[test]
fn options_work_with_distributed_cache() {
    let server = Server::start();
    redis::install(redis::Config::new(server.get_url(), "test").deadline(Duration::from_secs(10)))
        .unwrap();
    check_synchronous_load_is_shared(&server);
    check_built_cache_shares_value_with_zero_ttl(&server);
    check_cached_none_is_shared_and_bypassed(&server);
    check_previous_value_is_read_from_redis(&server);
    check_idle_entry_is_removed_only_locally(&server);
    check_bypassed_batch_call_ignores_redis(&server);
    check_shutdown_waits_for_store_of_committed_load(&server);
}

fn wait_for_stored_value(server: &Server, cache_name: &str) {
    wait_until("Redis has the value", || has_stored_value(server, cache_name));
}

fn has_stored_value(server: &Server, cache_name: &str) -> bool {
    let keys: Vec<String> = server.run_command(&format!("KEYS *{cache_name}*"));
    let has_value = |key: &String| server.run_command(&format!("HEXISTS {key} value:1"));
    keys.iter().filter(|key| !key.ends_with(":all") && !key.contains('{')).any(has_value)
}

fn check_synchronous_load_is_shared(server: &Server) {
    #[stampede_cached(ttl = "1h", cache = cache, skip(source))]
    fn load(cache: &Cache<(), u32>, source: u32) -> u32 {
        source
    }
    assert_eq!(load(&Cache::distributed("synchronous"), 1), 1);
    wait_for_stored_value(server, "synchronous");
    // The caller blocks its runtime's only thread, with its cooperative budget exhausted.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        while tokio::task::coop::has_budget_remaining() {
            tokio::task::coop::consume_budget().await;
        }
        assert_eq!(load(&Cache::distributed("synchronous"), 2), 1);
    });
}

fn check_built_cache_shares_value_with_zero_ttl(server: &Server) {
    let load = |result: Result<u32, ()>| {
        let builder = Cache::<(), u32>::builder().distributed("built", 1);
        let cache =
            builder.ttl_with(|_| Duration::ZERO).stale_if_error(Duration::from_hours(1)).build();
        cache.get_or_load_sync(&(), || result)
    };
    assert_eq!(load(Ok(1)), Ok(1));
    wait_for_stored_value(server, "built");
    assert_eq!(load(Err(())), Ok(1));
}

fn check_cached_none_is_shared_and_bypassed(server: &Server) {
    #[stampede_cached(ttl = "1h", time_to_idle = "1h", cache = cache, key = (), cache_none, bypass_if = source == Some(0))]
    fn load(cache: &Cache<(), Option<u32>>, source: Option<u32>) -> Option<u32> {
        source
    }
    assert_eq!(load(&Cache::distributed("optional"), None), None);
    wait_for_stored_value(server, "optional");
    let cache = Cache::distributed("optional");
    assert_eq!([load(&cache, Some(0)), load(&cache, Some(1))], [Some(0), None]);
}

fn check_previous_value_is_read_from_redis(server: &Server) {
    #[stampede_cached(ttl = |_| Duration::ZERO, stale_if_error = "1h", cache = cache, previous = revision)]
    fn load(cache: &Cache<(), u32>) -> u32 {
        revision.map_or(1, |revision| revision + 1)
    }
    assert_eq!(load(&Cache::distributed("revisions")), 1);
    wait_for_stored_value(server, "revisions");
    assert_eq!(load(&Cache::distributed("revisions")), 2);
}

fn check_idle_entry_is_removed_only_locally(server: &Server) {
    static CAUSES: Mutex<Vec<RemovalCause>> = Mutex::new(Vec::new());
    #[stampede_cached(
        ttl = "1h", time_to_idle = "50ms", cache = cache, skip(source),
        on_removal = |_, _, cause| CAUSES.lock().unwrap().push(cause),
    )]
    fn load(cache: &Cache<(), u32>, source: u32) -> u32 {
        source
    }
    let cache = Cache::distributed("idle");
    assert_eq!(load(&cache, 1), 1);
    wait_for_stored_value(server, "idle");
    wait_until("the entry is idle", || cache.peek(&()).is_none());
    assert_eq!((load(&cache, 2), cache.stats().redis.unwrap().hits), (1, 1));
    assert_eq!(*CAUSES.lock().unwrap(), [RemovalCause::Expired]);
}

fn check_bypassed_batch_call_ignores_redis(server: &Server) {
    #[stampede_cached(ttl = "1h", cache = cache, skip(source), bypass_if = source == 0, batch(keys = ids, row_key = |row| row.0))]
    async fn load(cache: &Cache<u32, (u32, u32)>, ids: &[u32], source: u32) -> Vec<(u32, u32)> {
        ids.iter().map(|id| (*id, source)).collect()
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let cache = Cache::distributed("bypassed");
    assert_eq!(runtime.block_on(load(&cache, &[1], 1)), [(1, 1)]);
    wait_for_stored_value(server, "bypassed");
    let initial_stats = cache.stats().redis;
    assert_eq!(runtime.block_on(load(&cache, &[1, 2], 0)), [(1, 0), (2, 0)]);
    assert_eq!(cache.stats().redis, initial_stats);
}

/// Blocks the thread that wakes it from one meeting at the barrier to the next.
struct BlockingWaker(Barrier);

impl Wake for BlockingWaker {
    fn wake(self: Arc<Self>) {
        self.0.wait();
        self.0.wait();
    }
}

/// `shutdown` is permanent, so this check is the last.
fn check_shutdown_waits_for_store_of_committed_load(server: &Server) {
    static CACHE: Cache<(), u32> = Cache::distributed("shutdown");
    static BODY_LATCH: tokio::sync::Notify = tokio::sync::Notify::const_new();
    #[stampede_cached(ttl = "1h", cache = CACHE)]
    async fn load() -> u32 {
        BODY_LATCH.notified().await;
        1
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _runtime_guard = runtime.enter();
    let blocker = Arc::new(BlockingWaker(Barrier::new(2)));
    let (mut leader, mut follower) = (pin!(load()), pin!(load()));
    assert!(leader.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let follower_waker = Waker::from(blocker.clone());
    assert!(follower.as_mut().poll(&mut Context::from_waker(&follower_waker)).is_pending());
    BODY_LATCH.notify_one();

    // The load has committed, and is blocked in the follower's wakeup.
    blocker.0.wait();
    let mut shutdown = pin!(stampede_cached::shutdown());
    let early_result =
        runtime.block_on(tokio::time::timeout(Duration::from_millis(500), &mut shutdown));
    blocker.0.wait();
    assert!(early_result.is_err(), "`shutdown` returned before the store was sent");
    runtime.block_on(shutdown);
    assert!(has_stored_value(server, "shutdown"));
}
