//! Concurrency tests, explored by shuttle. Run them with `scripts/interleavings`.
//!
//! There is no tokio runtime here, so loads run inline and no timer can hide a lost wakeup: shuttle
//! reports it as a deadlock.
#![cfg(shuttle)]

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};

use shuttle::future::{block_on, yield_now};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};
use stampede_cached::{Cache, Origin, expire_tag, invalidate_tag, refresh, stampede_cached};

fn explore_schedules(scenario: impl Fn() + Copy + Send + Sync + 'static) {
    let schedules = std::env::var("STAMPEDE_SCHEDULES").map_or(1_000, |text| text.parse().unwrap());
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    Runner::new(RandomScheduler::new(schedules), config.clone()).run(scenario);
    // PCT lets one thread run far ahead of the others, which the random scheduler seldom does.
    Runner::new(PctScheduler::new(3, schedules), config).run(scenario);
}

/// The key, and the origin's version when the load started.
type Value = (u64, u64);

/// A failed load, with its sequence number. The type is not `Clone`.
#[derive(Debug, PartialEq)]
struct MockError(u64);

struct Service {
    cache: Cache<u64, Value>,
    outer_cache: Cache<u64, Value>,
    origin: Origin,
    capacity: usize,
    version: AtomicU64,
    /// The number of initial loads that fail.
    failure_count: u64,
    load_count: AtomicU64,
    active_count: AtomicU64,
    max_concurrency: AtomicU64,
}

struct ActiveRead<'a>(&'a Service);

impl Drop for ActiveRead<'_> {
    fn drop(&mut self) {
        self.0.active_count.fetch_sub(1, SeqCst);
    }
}

impl Service {
    fn new() -> Self {
        let (cache, load_count, active_count, max_concurrency) = Default::default();
        let (origin, version) = (Origin::new("db").limit(1), AtomicU64::new(1));
        Service {
            cache,
            outer_cache: Cache::new(),
            origin,
            capacity: 100,
            version,
            failure_count: 0,
            load_count,
            active_count,
            max_concurrency,
        }
    }

    async fn read(&self, key: u64) -> Result<Value, MockError> {
        let (version, number) = (self.version.load(SeqCst), self.load_count.fetch_add(1, SeqCst));
        self.max_concurrency.fetch_max(self.active_count.fetch_add(1, SeqCst) + 1, SeqCst);
        let _active_read = ActiveRead(self);
        yield_now().await;
        if number < self.failure_count { Err(MockError(number)) } else { Ok((key, version)) }
    }

    #[stampede_cached(ttl = "1h", cache = self.cache, capacity = self.capacity, tags = ["tag"])]
    async fn get(&self, key: u64) -> Result<Value, MockError> {
        self.read(key).await
    }

    #[stampede_cached(ttl = "1h", swr = "1h", cache = self.cache, tags = ["tag"])]
    async fn get_or_stale(&self, key: u64) -> Result<Value, MockError> {
        self.read(key).await
    }

    /// Each key above zero makes a nested call for the previous key.
    #[stampede_cached(ttl = "1h", cache = self.cache, origin = self.origin)]
    async fn get_limited(&self, key: u64) -> anyhow::Result<Value> {
        if key > 0 {
            Box::pin(self.get_limited(key - 1)).await?;
        }
        Ok(self.read(key).await.unwrap())
    }

    #[stampede_cached(ttl = "1h", cache = self.cache, tags = ["tag"], untracked)]
    async fn get_untracked(&self, key: u64) -> Value {
        self.read(key).await.unwrap()
    }

    /// Only the shared tag links this entry to the inner one.
    #[stampede_cached(ttl = "1h", cache = self.outer_cache, tags = ["tag"])]
    async fn get_outer_of_untracked(&self, key: u64) -> Value {
        self.get_untracked(key).await
    }

    /// Key 0 calls `get(7)`, and each higher key calls the previous one.
    #[stampede_cached(ttl = "1h", cache = self.outer_cache, tags = [outer_tag], key = key)]
    async fn get_outer(&self, key: u64, outer_tag: &'static str) -> Value {
        match key {
            0 => self.get(7).await.unwrap(),
            _ => Box::pin(self.get_outer(key - 1, outer_tag)).await,
        }
    }

    fn get_blocking(&self, key: u64) -> Value {
        block_on(self.get(key)).unwrap()
    }

    fn get_load_count_and_max_concurrency(&self) -> (u64, u64) {
        assert_eq!(self.cache.stats().loads_running, 0);
        (self.load_count.load(SeqCst), self.max_concurrency.load(SeqCst))
    }
}

/// Runs `thread_body` on `thread_count` threads, and returns the results in order.
fn run_threads<R: Send + 'static>(
    service: &Arc<Service>,
    thread_count: u64,
    thread_body: impl Fn(&Service, u64) -> R + Copy + Send + 'static,
) -> Vec<R> {
    let start = |index| {
        let service = service.clone();
        thread::spawn(move || thread_body(&service, index))
    };
    let threads: Vec<_> = (0..thread_count).map(start).collect();
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

/// Polls `call` once, yields to other threads, then drops it even if it was woken.
fn poll_once_and_cancel(call: impl Future) {
    let mut call = pin!(call);
    _ = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    thread::yield_now();
}

const EXPIRIES: [fn(&Service); 3] = [
    |service| _ = service.cache.expire(&7),
    |service| _ = service.cache.expire_all(),
    |_| _ = expire_tag("tag"),
];

const REPLACEMENTS: [fn(&Service); 5] = [
    |service| _ = service.cache.invalidate(&7),
    |service| _ = service.cache.invalidate_all(),
    |_| _ = invalidate_tag("tag"),
    |service| _ = service.cache.insert(7, (7, 2)),
    |service| _ = block_on(refresh(service.get(7))),
];

#[test]
fn callers_joining_during_commit_share_load() {
    explore_schedules(|| {
        let service = Arc::new(Service::new());
        assert_eq!(run_threads(&service, 3, |service, _| service.get_blocking(7)), [(7, 1); 3]);
        assert_eq!(service.get_load_count_and_max_concurrency(), (1, 1));
    });
}

#[test]
fn waiter_takes_over_from_cancelled_callers() {
    explore_schedules(|| {
        let service = Arc::new(Service::new());
        run_threads(&service, 4, |service, index| match index {
            0 | 1 => poll_once_and_cancel(service.get(7)),
            _ => assert_eq!(service.get_blocking(7), (7, 1)),
        });
        assert_eq!(service.get_load_count_and_max_concurrency().1, 1);
    });
}

#[test]
fn unshared_failure_reaches_one_caller_and_blocks_no_other() {
    explore_schedules(|| {
        let service = Arc::new(Service { failure_count: 3, ..Service::new() });
        let results = run_threads(&service, 5, |service, index| match index {
            0 => (poll_once_and_cancel(service.get(7)), None).1,
            _ => block_on(service.get(7)).err().map(|MockError(number)| number),
        });
        let failures: Vec<_> = results.into_iter().flatten().collect();
        let count_occurrences =
            |number| failures.iter().filter(|failure| **failure == number).count();
        assert!(
            failures.len() >= 2 && (0..3).all(|number| count_occurrences(number) <= 1),
            "{failures:?}"
        );
        service.get_load_count_and_max_concurrency();
    });
}

#[test]
fn call_after_invalidation_never_gets_older_value() {
    for invalidate in REPLACEMENTS.into_iter().chain(EXPIRIES) {
        explore_schedules(move || {
            let service = Arc::new(Service::new());
            run_threads(&service, 3, move |service, index| {
                if index == 0 {
                    service.version.store(2, SeqCst);
                    invalidate(service);
                }
                let value = service.get_blocking(7);
                assert!(index > 0 || value == (7, 2), "{value:?}");
            });
            assert_eq!(service.get_blocking(7), (7, 2));
            assert!(service.get_load_count_and_max_concurrency().1 <= 2);
        });
    }
}

#[test]
fn hit_after_invalidation_never_gets_concurrently_read_entry() {
    for invalidate in REPLACEMENTS.into_iter().chain(EXPIRIES) {
        explore_schedules(move || {
            let service = Arc::new(Service::new());
            service.get_blocking(7);
            run_threads(&service, 2, move |service, index| {
                if index == 0 {
                    service.version.store(2, SeqCst);
                    invalidate(service);
                }
                let value = service.cache.peek(&7);
                assert!(index > 0 || value != Some((7, 1)));
            });
        });
    }
}

#[test]
fn concurrent_invalidations_run_at_most_two_loads_and_store_newest_value() {
    explore_schedules(|| {
        let service = Arc::new(Service::new());
        run_threads(&service, 4, |service, index| {
            let version = service.version.fetch_add(1, SeqCst) + 1;
            REPLACEMENTS[index as usize % 3](service);
            assert!(service.get_blocking(7).1 >= version);
        });
        assert_eq!(service.get_blocking(7), (7, 5));
        assert!(service.get_load_count_and_max_concurrency().1 <= 2);
    });
}

#[test]
fn expiry_racing_refresh_leaves_key_refreshable() {
    for expire in EXPIRIES {
        explore_schedules(move || {
            let service = Arc::new(Service::new());
            block_on(service.get_or_stale(7)).unwrap();
            run_threads(&service, 3, move |service, index| {
                if index < 2 {
                    service.version.fetch_add(1, SeqCst);
                    expire(service);
                }
                match index {
                    0 => poll_once_and_cancel(service.get_or_stale(7)),
                    _ => assert_eq!(block_on(service.get_or_stale(7)).unwrap().0, 7),
                }
            });
            assert_eq!(block_on(service.get_or_stale(7)), Ok((7, 3)));
        });
    }
}

#[test]
fn eviction_racing_hits_and_invalidations_preserves_values_and_capacity() {
    explore_schedules(|| {
        let service = Arc::new(Service { capacity: 2, ..Service::new() });
        run_threads(&service, 3, |service, index| {
            for key in [index, index + 1, index] {
                assert_eq!(service.get_blocking(key), (key, 1));
                assert!(service.cache.stats().entries <= 2);
            }
            service.cache.invalidate(&(index + 1));
        });
        let cached_count = (0..4).filter_map(|key| service.cache.peek(&key)).count();
        assert_eq!(service.cache.stats().entries, cached_count as u64);
    });
}

#[test]
fn nested_loads_share_and_release_one_permit() {
    explore_schedules(|| {
        let service = Arc::new(Service::new());
        run_threads(&service, 4, |service, index| match index {
            3 => poll_once_and_cancel(service.get_limited(1)),
            key => assert_eq!(block_on(service.get_limited(key)).unwrap(), (key, 1)),
        });
        let origin = service.origin.stats();
        assert_eq!(
            (service.get_load_count_and_max_concurrency().1, origin.permits_in_use, origin.queued),
            (1, 0, 0)
        );
    });
}

#[test]
fn each_of_several_keys_gets_one_load() {
    explore_schedules(|| {
        let service = Arc::new(Service::new());
        run_threads(&service, 3, |service, index| {
            for key in [index, (index + 1) % 3] {
                assert_eq!(service.get_blocking(key), (key, 1));
            }
        });
        assert_eq!(service.get_load_count_and_max_concurrency().0, 3);
        assert_eq!(service.cache.stats().entries, 3);
    });
}

#[test]
fn bulk_invalidation_supersedes_loads_of_several_keys() {
    for invalidate in [REPLACEMENTS[1], REPLACEMENTS[2], EXPIRIES[1], EXPIRIES[2]] {
        explore_schedules(move || {
            let service = Arc::new(Service::new());
            run_threads(&service, 4, move |service, index| {
                if index < 3 {
                    assert_eq!(service.get_blocking(index).0, index);
                    return;
                }
                service.version.store(2, SeqCst);
                invalidate(service);
                assert_eq!(service.get_blocking(0), (0, 2));
            });
            assert_eq!([0, 1, 2].map(|key| service.get_blocking(key).1), [2; 3]);
        });
    }
}

/// Races a load of two outer levels against a write to the inner key, which is cached or loading.
fn explore_nested_load_racing_write(write: fn(&Service), outer_tag: &'static str) {
    for is_inner_cached in [true, false] {
        explore_schedules(move || {
            let service = Arc::new(Service::new());
            if is_inner_cached {
                service.get_blocking(7);
            }
            run_threads(&service, 2, move |service, index| {
                if index == 0 {
                    service.version.store(2, SeqCst);
                    write(service);
                }
                let value = block_on(service.get_outer(1, outer_tag));
                assert!(index > 0 || value == (7, 2), "{value:?}");
            });
            assert_eq!(block_on(service.get_outer(1, outer_tag)), (7, 2));
        });
    }
}

/// The write may land between the inner read and the recording of the dependency.
#[test]
fn write_racing_dependency_recording_reaches_outer_entries() {
    for write in REPLACEMENTS.into_iter().chain(EXPIRIES) {
        explore_nested_load_racing_write(write, "other tag");
    }
}

/// The outer load may start after the write has taken its generation and before it has published
/// it, and then read the old inner value.
#[test]
fn unpublished_generation_of_shared_tag_reaches_outer_entries() {
    explore_nested_load_racing_write(|_| _ = invalidate_tag("tag"), "tag");
    explore_nested_load_racing_write(|_| _ = expire_tag("tag"), "tag");
}

/// The same race with no dependency record, so that only the generation protects the outer entry.
#[test]
fn unpublished_generation_of_shared_tag_reaches_caller_of_untracked_function() {
    explore_schedules(|| {
        let service = Arc::new(Service::new());
        block_on(service.get_untracked(7));
        run_threads(&service, 2, |service, index| {
            if index == 0 {
                service.version.store(2, SeqCst);
                invalidate_tag("tag");
            } else {
                block_on(service.get_outer_of_untracked(7));
            }
        });
        assert_eq!(block_on(service.get_outer_of_untracked(7)), (7, 2));
    });
}

/// The second write must not return while the first is still propagating to the dependents.
#[test]
fn each_concurrent_invalidation_reaches_dependents_before_it_returns() {
    for invalidate in REPLACEMENTS[..3].iter().copied().chain(EXPIRIES) {
        explore_schedules(move || {
            let service = Arc::new(Service::new());
            block_on(service.get_outer(1, "other tag"));
            run_threads(&service, 2, move |service, _| {
                let version = service.version.fetch_add(1, SeqCst) + 1;
                invalidate(service);
                assert!(block_on(service.get_outer(1, "other tag")).1 >= version);
            });
        });
    }
}

#[test]
fn concurrent_conditional_invalidations_cause_one_load() {
    explore_schedules(|| {
        let service = Arc::new(Service::new());
        service.get_blocking(7);
        service.version.store(2, SeqCst);
        run_threads(&service, 3, |service, _| {
            service.cache.invalidate_if(&7, |value| *value == (7, 1));
            assert_eq!(service.get_blocking(7), (7, 2));
        });
        assert_eq!(service.get_load_count_and_max_concurrency().0, 2);
    });
}
