//! A cache without a function.

use std::sync::mpsc;
use std::time::Duration;

use stampede_cached::{
    Cache, Error, Origin, RemovalCause, invalidate_tag, isolate, stampede_cached,
};

use crate::support::{LoadCounter, sleep_seconds};

const TEN_SECONDS: Duration = Duration::from_secs(10);

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_one_load_until_ttl() {
    let cache = Cache::<String, u32>::builder().ttl(TEN_SECONDS).build();
    let loads = LoadCounter::new();
    let call = || {
        cache.get_or_load("key", || async {
            sleep_seconds(1).await;
            Ok::<_, ()>(loads.record_load())
        })
    };
    assert_eq!(tokio::join!(call(), call(), call()), (Ok(1), Ok(1), Ok(1)));
    sleep_seconds(11).await;
    assert_eq!((cache.peek("key"), call().await), (None, Ok(2)));
}

#[tokio::test(start_paused = true)]
async fn follower_with_another_error_type_runs_its_own_load() {
    let cache = Cache::<u32, u32>::builder().build();
    let leader = cache.get_or_load(&1, || async {
        sleep_seconds(1).await;
        Err("failed")
    });
    let follower = cache.get_or_load(&1, || async { Err(5) });
    assert_eq!(tokio::join!(leader, follower), (Err("failed"), Err(5)));
    assert_eq!(cache.stats().entries, 0);
}

#[tokio::test(start_paused = true)]
async fn stale_value_is_served_in_spawned_task_after_failure() {
    let cache = Cache::<u32, u32>::builder()
        .ttl_with(|_| Duration::ZERO)
        .stale_if_error(TEN_SECONDS)
        .build();
    cache.insert(1, 7);
    let task = tokio::spawn(async move { cache.get_or_load(&1, || async { Err(()) }).await });
    assert_eq!(task.await.unwrap(), Ok(7));
}

#[test]
fn writes_apply_before_any_load_and_without_runtime() {
    let (sender, receiver) = mpsc::channel();
    let cache = Cache::<u32, String>::builder()
        .capacity(10)
        .weight(String::len)
        .cache_if(|value| !value.is_empty())
        .value_tags(|value| [format!("builder:{value}")])
        .on_removal(move |key, _, cause| _ = sender.send((*key, cause)))
        .build();
    for (key, value) in [(1, "tea"), (2, "milk"), (3, "")] {
        cache.clone().insert(key, value.to_owned());
    }
    assert_eq!((cache.peek(&1).as_deref(), cache.stats().weight), (Some("tea"), 7));
    invalidate_tag("builder:tea");
    cache.invalidate(&2);
    assert_eq!([1, 2, 3].map(|key| cache.peek(&key)), [None, None, None]);
    assert_eq!(receiver.try_recv(), Ok((2, RemovalCause::Invalidated)));
}

#[tokio::test(start_paused = true)]
async fn synchronous_reads_restart_time_to_idle() {
    let cache = Cache::<(), u32>::builder().time_to_idle(TEN_SECONDS).build();
    for (interval, expected) in [(0, 0), (9, 0), (8, 0), (11, 11)] {
        sleep_seconds(interval.into()).await;
        assert_eq!(cache.get_or_load_sync(&(), || Ok::<_, ()>(interval)), Ok(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn get_restarts_time_to_idle_and_serves_value_within_swr() {
    let builder = Cache::<u32, u32>::builder().ttl(TEN_SECONDS).swr(TEN_SECONDS * 2);
    let cache = builder.time_to_idle(TEN_SECONDS).build();
    cache.insert(1, 10);
    cache.insert(2, 20);
    for _ in 0..3 {
        sleep_seconds(9).await;
        assert_eq!(cache.get(&1), Some(10));
    }
    assert_eq!((cache.get(&2), stampede_cached::bypass_sync(|| cache.get(&1))), (None, None));
    sleep_seconds(4).await;
    assert_eq!((cache.get(&1), cache.stats().stale_hits), (None, 2));
}

#[test]
fn invalidation_reaches_function_that_read_built_cache() {
    #[stampede_cached(ttl = "1h", key = ())]
    fn load_outer(inner: &Cache<(), u32>, source: u32) -> Result<u32, ()> {
        inner.get_or_load_sync(&(), || Ok(source))
    }
    let inner = Cache::builder().build();
    assert_eq!([load_outer(&inner, 1), load_outer(&inner, 2)], [Ok(1), Ok(1)]);
    inner.invalidate(&());
    assert_eq!(load_outer(&inner, 3), Ok(3));
}

#[tokio::test(start_paused = true)]
async fn isolated_instance_has_same_options_and_own_entries() {
    let cache = Cache::<u32, u32>::builder().ttl(TEN_SECONDS).build();
    cache.insert(1, 1);
    let _isolation = isolate();
    cache.insert(2, 2);
    assert_eq!((cache.peek(&1), cache.peek(&2)), (None, Some(2)));
    sleep_seconds(11).await;
    assert_eq!(cache.peek(&2), None);
}

#[test]
#[should_panic = "create the cache with `Cache::builder()`"]
fn get_or_load_panics_without_builder() {
    _ = Cache::<(), ()>::new().get_or_load_sync(&(), || Ok::<_, ()>(()));
}

#[test]
#[should_panic = "already serves Cache::get_or_load"]
fn attribute_panics_on_built_cache() {
    #[stampede_cached(ttl = "1h", cache = cache)]
    fn load(cache: &Cache<(), ()>) {}
    load(&Cache::builder().build());
}

#[test]
#[should_panic = "`weight` requires `capacity`"]
fn build_panics_on_weight_without_capacity() {
    Cache::<(), String>::builder().weight(String::len).build();
}

#[tokio::test(start_paused = true)]
async fn share_errors_gives_one_failure_to_every_caller_and_stores_nothing() {
    let cache = Cache::<(), u32>::builder().share_errors(u32::clone).build();
    let loads = LoadCounter::new();
    let call = || {
        cache.get_or_load(&(), || async {
            sleep_seconds(1).await;
            Err(loads.record_load())
        })
    };
    assert_eq!(tokio::join!(call(), call(), call()), (Err(1), Err(1), Err(1)));
    assert_eq!(call().await, Err(2));
}

#[test]
fn share_errors_applies_to_synchronous_followers() {
    let cache = Cache::<(), ()>::builder().share_errors(u32::clone).build();
    let loads = LoadCounter::new();
    let call = || {
        cache.get_or_load_sync(&(), || {
            crate::support::wait_until(|| cache.stats().coalesced == 3);
            Err(loads.record_load())
        })
    };
    let results = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(call)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(results, [Err(1); 4]);
}

#[tokio::test(start_paused = true)]
async fn negative_stores_not_found_error_or_else_every_error() {
    let create_builder =
        || Cache::<u32, u32>::builder().negative(TEN_SECONDS).share_errors(u32::clone);
    let selective = create_builder().not_found(|status: &u32| *status == 404).build();
    for (cache, expected) in [(selective, Ok(1)), (create_builder().build(), Err(500))] {
        let call = |key, result: Result<u32, u32>| cache.get_or_load_sync(&key, || result);
        assert_eq!([call(1, Err(404)), call(1, Ok(1))], [Err(404); 2]);
        assert_eq!([call(2, Err(500)), call(2, Ok(1))], [Err(500), expected]);
        assert_eq!(cache.get(&1), None);
        sleep_seconds(11).await;
        assert_eq!(call(1, Ok(1)), Ok(1));
    }
}

#[tokio::test(start_paused = true)]
async fn timeout_fails_every_caller_of_one_load() {
    let cache = Cache::<(), ()>::builder().timeout(TEN_SECONDS).map_error(|error| error).build();
    let call = || cache.get_or_load(&(), std::future::pending);
    assert!(matches!(tokio::join!(call(), call()), (Err(Error::Timeout), Err(Error::Timeout))));
    assert_eq!(cache.stats().outcomes.timeout, 1);
}

#[tokio::test(start_paused = true)]
async fn origin_queues_and_rejects_loads() {
    let origin = Origin::new("built").limit(1).queue(1);
    let cache = Cache::<u32, u64>::builder().origin(&origin).map_error(|error| error).build();
    let started_at = tokio::time::Instant::now();
    let load = async || {
        sleep_seconds(1).await;
        Ok(started_at.elapsed().as_secs())
    };
    let call = |key| cache.get_or_load(key, load);
    let results = tokio::join!(biased; call(&1), call(&2), call(&3));
    assert!(matches!(results, (Ok(1), Ok(2), Err(Error::Busy { .. }))), "{results:?}");
}

#[test]
#[should_panic = "`timeout` requires `map_error`"]
fn build_panics_on_timeout_without_map_error() {
    Cache::<(), ()>::builder().timeout(TEN_SECONDS).build();
}

#[test]
#[should_panic = "`negative` requires `share_errors`"]
fn build_panics_on_negative_without_share_errors() {
    Cache::<(), ()>::builder().negative(TEN_SECONDS).build();
}

#[test]
#[should_panic = "`load` has the error type `u8`, but the cache's options have `u32`"]
fn load_with_another_error_type_panics() {
    let cache = Cache::<(), ()>::builder().share_errors(u32::clone).build();
    _ = cache.get_or_load_sync(&(), || Ok::<_, u8>(()));
}

#[test]
#[should_panic = "has `timeout`, which needs an async load"]
fn synchronous_load_panics_on_timeout() {
    let cache = Cache::<(), ()>::builder().timeout(TEN_SECONDS).map_error(|_| ()).build();
    _ = cache.get_or_load_sync(&(), || Ok::<_, ()>(()));
}
