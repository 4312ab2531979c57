//! The options `time_to_idle` and `on_removal`.

use std::sync::Mutex;

use stampede_cached::RemovalCause::{self, Evicted, Expired, Invalidated, Replaced};
use stampede_cached::{Cache, invalidate_tag, stampede_cached};

use crate::support::{LoadCounter, sleep_seconds};

struct RemovalLog(Mutex<Vec<(u32, u32, RemovalCause)>>);

impl RemovalLog {
    const fn new() -> Self {
        RemovalLog(Mutex::new(Vec::new()))
    }

    fn record_removal(&self, key: u32, value: u32, cause: RemovalCause) {
        self.0.lock().unwrap().push((key, value, cause));
    }

    fn take_removals(&self) -> Vec<(u32, u32, RemovalCause)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn reads_keep_entry_until_it_is_idle() {
    static CACHE: Cache<(), u32> = Cache::new();
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "forever", time_to_idle = "160s", cache = CACHE)]
    async fn load() -> u32 {
        LOADS.record_load()
    }
    // The short intervals end within a read window, so those reads take the fast path.
    for interval in [0, 159, 159, 9, 159, 4, 4, 4, 159] {
        sleep_seconds(interval).await;
        assert_eq!(load().await, 1);
    }
    sleep_seconds(171).await;
    assert_eq!((CACHE.peek(&()), load().await), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn failed_load_does_not_restore_idle_entry() {
    #[stampede_cached(ttl = "1h", stale_if_error = "1h", time_to_idle = "5s", skip(result))]
    async fn load(result: Result<u32, ()>) -> Result<u32, ()> {
        result
    }
    load(Ok(1)).await.unwrap();
    sleep_seconds(6).await;
    assert_eq!([load(Err(())).await, load(Ok(2)).await], [Err(()), Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn hot_key_is_reloaded_at_ttl_despite_time_to_idle() {
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "30s", time_to_idle = "10s")]
    async fn load() -> u32 {
        LOADS.record_load()
    }
    for second in 0..100 {
        assert_eq!(load().await, second / 30 + 1);
        sleep_seconds(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn listener_reports_expiry_idleness_and_tag_invalidation_without_traffic() {
    static LOG: RemovalLog = RemovalLog::new();
    #[stampede_cached(
        ttl = |seconds: &u32| std::time::Duration::from_secs((*seconds).into()),
        time_to_idle = "100s",
        tags = [format!("removal:{id}")],
        skip(seconds),
        on_removal = |key, value, cause| LOG.record_removal(*key, *value, cause),
    )]
    async fn load(id: u32, seconds: u32) -> u32 {
        seconds
    }
    tokio::join!(load(1, 1_000), load(2, 50), load(3, 1_000));
    invalidate_tag("removal:1");
    sleep_seconds(1_000).await;
    assert_eq!(
        LOG.take_removals(),
        [(1, 1_000, Invalidated), (2, 50, Expired), (3, 1_000, Expired)]
    );
}

#[tokio::test(start_paused = true)]
async fn listener_reports_cause_of_each_write_once() {
    static CACHE: Cache<u32, u32> = Cache::new();
    static LOG: RemovalLog = RemovalLog::new();
    #[stampede_cached(
        ttl = "10s", negative = "10s", capacity = 1, cache = CACHE, skip(value),
        on_removal = |key, value, cause| LOG.record_removal(*key, *value, cause),
    )]
    async fn load(_id: u32, value: Option<u32>) -> Option<u32> {
        value
    }
    load(1, Some(10)).await;
    CACHE.insert(1, 11);
    CACHE.invalidate(&1);
    load(1, Some(12)).await;
    CACHE.invalidate_all();
    load(1, Some(13)).await;
    sleep_seconds(11).await;
    load(1, Some(14)).await;
    load(2, None).await;
    let expected = [
        (1, 10, Replaced),
        (1, 11, Invalidated),
        (1, 12, Invalidated),
        (1, 13, Expired),
        (1, 14, Evicted),
    ];
    assert_eq!(LOG.take_removals(), expected);
    sleep_seconds(100).await;
    assert_eq!(LOG.take_removals(), []);
}

#[test]
fn listener_reports_each_value_once_under_concurrent_writes() {
    static CACHE: Cache<u32, u32> = Cache::new();
    static LOG: RemovalLog = RemovalLog::new();
    #[stampede_cached(
        ttl = "1h", capacity = 8, cache = CACHE,
        on_removal = |key, value, cause| LOG.record_removal(*key, *value, cause),
    )]
    fn load(_id: u32) -> Option<u32> {
        None
    }
    load(0);
    std::thread::scope(|scope| {
        for first_value in [0, 1_000, 2_000, 3_000] {
            scope.spawn(move || {
                for value in first_value..first_value + 1_000 {
                    CACHE.insert(value % 16, value);
                    CACHE.invalidate(&(value % 37));
                }
            });
        }
    });
    for key in 0..16 {
        CACHE.invalidate(&key);
    }
    let mut values: Vec<_> = LOG.take_removals().into_iter().map(|(_, value, _)| value).collect();
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(0..4_000));
}

#[tokio::test(start_paused = true)]
async fn listener_can_write_to_its_cache_and_panic() {
    static CACHE: Cache<u32, u32> = Cache::new();
    static CALLS: LoadCounter = LoadCounter::new();
    fn invalidate_and_panic(key: &u32, _: &u32, _: RemovalCause) {
        CACHE.invalidate(&(key + 100));
        CACHE.invalidate_if(key, |value| *value == 0);
        CALLS.record_load();
        panic!("the listener panics");
    }
    #[stampede_cached(ttl = "10s", cache = CACHE, on_removal = invalidate_and_panic)]
    async fn load(id: u32) -> u32 {
        id
    }
    tokio::join!(load(1), load(2));
    CACHE.insert(1, 5);
    assert_eq!(load(1).await, 5);
    sleep_seconds(100).await;
    assert_eq!((CALLS.get_count(), CACHE.stats().entries, load(1).await), (3, 0, 1));
}

#[test]
fn listener_can_call_its_function_when_first_call_evicts_early_inserts() {
    static CACHE: Cache<u32, u32> = Cache::new();
    static LOG: RemovalLog = RemovalLog::new();
    fn load_and_record(key: &u32, _: &u32, cause: RemovalCause) {
        if *key < 100 {
            LOG.record_removal(*key, load(100), cause);
        }
    }
    #[stampede_cached(ttl = "1h", capacity = 1, cache = CACHE, on_removal = load_and_record)]
    fn load(id: u32) -> u32 {
        id
    }
    CACHE.insert(1, 1);
    CACHE.insert(2, 2);
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(load(100)));
    assert_eq!(receiver.recv_timeout(std::time::Duration::from_secs(20)), Ok(100));
    let mut removals = LOG.take_removals();
    removals.sort_by_key(|(key, ..)| *key);
    assert_eq!(removals, [(1, 100, Evicted), (2, 100, Evicted)]);
}
