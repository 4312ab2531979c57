//! The attribute on a plain `fn`.

use std::rc::Rc;
use std::sync::{Barrier, mpsc};
use std::thread;

use stampede_cached::{Cache, Served, bypass_sync, observe_sync, refresh_sync, stampede_cached};

use crate::support::{LoadCounter, sleep_seconds, wait_until};

#[test]
fn concurrent_threads_share_one_load() {
    static CACHE: Cache<String, u32> = Cache::new();
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "1h", cache = CACHE)]
    fn load(_name: &str) -> u32 {
        wait_until(|| CACHE.stats().coalesced == 7);
        LOADS.record_load()
    }
    let threads = [(); 8].map(|()| thread::spawn(|| load("key")));
    assert_eq!(threads.map(|thread| thread.join().unwrap()), [1; 8]);
    assert_eq!(load("key"), 1);
}

#[test]
fn recursion_on_other_keys_loads_each_key_once() {
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "forever")]
    fn compute_fibonacci(index: u64) -> u64 {
        LOADS.record_load();
        if index < 2 {
            return index;
        }
        compute_fibonacci(index - 1) + compute_fibonacci(index - 2)
    }
    assert_eq!((compute_fibonacci(80), LOADS.get_count()), (23_416_728_348_467_685, 81));
}

#[test]
fn body_can_write_to_its_own_cache() {
    static CACHE: Cache<u32, u32> = Cache::new();
    #[stampede_cached(ttl = "1h", cache = CACHE)]
    fn load(id: u32) -> u32 {
        CACHE.insert(id + 1, 20);
        CACHE.invalidate(&id);
        10
    }
    assert_eq!((load(1), CACHE.peek(&1), CACHE.peek(&2)), (10, None, Some(20)));
}

#[test]
fn running_load_blocks_no_other_key() {
    #[stampede_cached(ttl = "1h", skip(run))]
    fn load(id: u32, run: impl FnOnce()) -> u32 {
        run();
        id
    }
    fn call(id: u32, run: &dyn Fn()) -> u32 {
        load(id, run)
    }
    let load_other_keys = || {
        let sum = thread::spawn(|| (1..=1_000).map(|id| call(id, &|| ())).sum::<u32>());
        assert_eq!(sum.join().unwrap(), 500_500);
    };
    assert_eq!(call(0, &load_other_keys), 0);
}

#[test]
fn threads_whose_loads_wait_for_each_other_both_return() {
    static BARRIER: Barrier = Barrier::new(2);
    #[stampede_cached(ttl = "1h", skip(other_id))]
    fn load(id: u32, other_id: Option<u32>) -> u32 {
        if let Some(other_id) = other_id {
            BARRIER.wait();
            assert_eq!(load(other_id, None), other_id);
        }
        id
    }
    let (sender, receiver) = mpsc::channel();
    for (id, other_id) in [(1, 2), (2, 1)] {
        let sender = sender.clone();
        thread::spawn(move || sender.send(load(id, Some(other_id))));
    }
    // The limit is below the stall timeout, which would also end the deadlock.
    let receive = || receiver.recv_timeout(std::time::Duration::from_secs(20)).unwrap();
    assert_eq!(receive() + receive(), 3);
}

#[test]
fn rayon_job_stolen_by_load_of_its_key_runs_body_directly() {
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "1h")]
    fn load() -> u32 {
        let load_number = LOADS.record_load();
        rayon::yield_now();
        load_number
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    assert_eq!(pool.install(|| rayon::join(load, load)), (1, 2));
    assert_eq!(load(), 1);
}

#[test]
fn follower_loads_after_leader_panics() {
    static CACHE: Cache<(), u32> = Cache::new();
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "1h", cache = CACHE)]
    fn load() -> u32 {
        wait_until(|| CACHE.stats().coalesced == 1);
        let load_number = LOADS.record_load();
        assert!(load_number > 1, "the first load panics");
        load_number
    }
    let mut results = [(); 2].map(|()| thread::spawn(load)).map(|thread| thread.join().ok());
    results.sort_unstable();
    assert_eq!(results, [None, Some(2)]);
}

#[test]
fn method_accepts_mutable_receiver_and_error_that_is_not_send() {
    struct Parser(Rc<str>, u32);
    impl Parser {
        #[stampede_cached(ttl = "1h", skip(self))]
        fn parse(&mut self, mut text: String) -> Result<u32, Box<dyn std::error::Error>> {
            self.1 += 1;
            text.push_str(&self.0);
            Ok(text.parse()?)
        }
    }
    let mut parser = Parser("0".into(), 0);
    let results = ["4", "4", "x", "x"].map(|text| parser.parse(text.to_owned()).ok());
    assert_eq!((results, parser.1), ([Some(40), Some(40), None, None], 3));
}

#[test]
fn scope_functions_refresh_bypass_and_observe() {
    #[stampede_cached(ttl = "1h", skip(source))]
    fn load(source: u32) -> u32 {
        source
    }
    assert_eq!([load(1), bypass_sync(|| load(2)), load(3)], [1, 2, 1]);
    assert_eq!(refresh_sync(|| load(4)), 4);
    let (value, observation) = observe_sync(|| load(5));
    assert_eq!((value, observation.served()), (4, Some(Served::Hit)));
}

#[tokio::test(start_paused = true)]
async fn refresh_runs_in_one_caller_while_others_get_stale_value() {
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "10s", swr = "1h")]
    fn load() -> u32 {
        let load_number = LOADS.record_load();
        if load_number == 2 {
            assert_eq!(load(), 1);
        }
        load_number
    }
    load();
    sleep_seconds(11).await;
    assert_eq!((load(), LOADS.get_count()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn invalidation_of_synchronous_entry_reaches_async_caller() {
    static INNER: Cache<(), u32> = Cache::new();
    static LOADS: LoadCounter = LoadCounter::new();
    #[stampede_cached(ttl = "1h", cache = INNER)]
    fn load_inner() -> u32 {
        LOADS.record_load()
    }
    #[stampede_cached(ttl = "1h")]
    async fn load_outer() -> u32 {
        load_inner()
    }
    assert_eq!(load_outer().await, 1);
    INNER.invalidate(&());
    assert_eq!(load_outer().await, 2);
}

/// This waits for one real sweep interval, because the background thread's clock cannot be paused.
#[test]
fn expired_entry_is_freed_without_runtime_or_traffic() {
    static CACHE: Cache<(), u32> = Cache::new();
    #[stampede_cached(ttl = "1s", cache = CACHE)]
    fn load() -> u32 {
        1
    }
    load();
    assert_eq!(CACHE.stats().entries, 1);
    wait_until(|| CACHE.stats().entries == 0);
}
