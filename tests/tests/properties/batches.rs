//! Simulates batch calls of several keys, mixed with single-key calls on the same cache.

use std::collections::BTreeSet;
use std::mem::DropGuard;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stampede_cached::{Cache, Origin, stampede_cached};
use tokio::runtime::{Builder, Handle};
use tokio::time::{sleep, timeout};

const KEY_COUNT: usize = 12;

/// The origin has no row for this key.
const ABSENT_KEY: usize = 5;

/// A key and its version.
type Row = (usize, u64);

#[derive(Clone, Copy, Debug)]
enum Function {
    Spawned,
    Windowed,
    Inline,
}

struct System {
    function: Function,
    ttl: Duration,
    swr: Duration,
    /// Without writes, no two loads of one key may overlap.
    has_writes: bool,
    cache: Cache<usize, Row>,
    origin: Origin,
    state: Mutex<State>,
}

struct State {
    rng: StdRng,
    versions: [u64; KEY_COUNT],
    running_counts: [usize; KEY_COUNT],
    failure_count: usize,
    /// Recorded instead of asserted, because the library contains a background load's panic.
    violations: Vec<String>,
}

const MAX_SIZE: usize = 4;

macro_rules! define_functions {
    ($($variant:ident: $single:ident, $batch:ident, [$($batch_option:tt)*], [$($option:tt)*];)*) => {
        $(
            #[stampede_cached(
                cache = system.cache, ttl = system.ttl, swr = system.swr, negative = "100ms",
                jitter = 0.2, origin = system.origin, $($option)*
            )]
            async fn $single(system: Arc<System>, key: usize) -> anyhow::Result<Option<Row>> {
                Ok(system.query_rows(&[key]).await?.pop())
            }

            #[stampede_cached(
                cache = system.cache, ttl = system.ttl, swr = system.swr, negative = "100ms",
                jitter = 0.2, origin = system.origin,
                batch(keys = keys, row_key = |row| row.0, max_size = MAX_SIZE, $($batch_option)*),
                $($option)*
            )]
            async fn $batch(system: Arc<System>, keys: &[usize]) -> anyhow::Result<Vec<Row>> {
                system.query_rows(keys).await
            }
        )*

        async fn dispatch_call(system: Arc<System>, keys: &[usize]) -> anyhow::Result<Vec<Row>> {
            match (system.function, keys) {
                $(
                    (Function::$variant, [key]) => $single(system, *key).await.map(Vec::from_iter),
                    (Function::$variant, _) => $batch(system, keys).await,
                )*
            }
        }
    };
}

define_functions! {
    Spawned: get_spawned, get_all_spawned, [], [];
    Windowed: get_windowed, get_all_windowed, [window = "10ms"], [];
    Inline: get_inline, get_all_inline, [], [inline];
}

impl System {
    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn start_query(&self, keys: &[usize]) -> (Vec<Row>, Duration, bool) {
        let mut state = self.lock_state();
        let is_distinct = BTreeSet::from_iter(keys).len() == keys.len();
        if !is_distinct || !(1..=MAX_SIZE).contains(&keys.len()) {
            state.violations.push(format!("the body received {keys:?}"));
        }
        for &key in keys {
            state.running_counts[key] += 1;
            if state.running_counts[key] > 1 && !self.has_writes {
                state.violations.push(format!("key {key} has two running loads"));
            }
        }
        let present_keys = keys.iter().rev().filter(|key| **key != ABSENT_KEY);
        let rows = present_keys.map(|&key| (key, state.versions[key])).collect();
        (rows, Duration::from_millis(state.rng.random_range(0..40)), state.rng.random_bool(0.15))
    }

    async fn query_rows(&self, keys: &[usize]) -> anyhow::Result<Vec<Row>> {
        let (rows, latency, is_failure) = self.start_query(keys);
        let _running = DropGuard::new(keys, |keys| {
            keys.iter().for_each(|key| self.lock_state().running_counts[*key] -= 1);
        });
        sleep(latency).await;
        self.lock_state().failure_count += usize::from(is_failure);
        anyhow::ensure!(!is_failure, "the query failed");
        Ok(rows)
    }

    async fn check_call(self: Arc<Self>, keys: Vec<usize>) {
        let min_versions = self.lock_state().versions;
        let failure_count = self.lock_state().failure_count;
        let Ok(rows) = dispatch_call(self.clone(), &keys).await else {
            let has_failure = self.lock_state().failure_count > failure_count;
            return assert!(has_failure, "{keys:?} failed, but no query failed during the call");
        };
        let mut seen_keys = BTreeSet::from([ABSENT_KEY]);
        let expected_keys = keys.iter().copied().filter(|key| seen_keys.insert(*key));
        assert!(rows.iter().map(|row| row.0).eq(expected_keys), "{keys:?} returned {rows:?}");
        for (key, version) in rows {
            assert!(version >= min_versions[key], "key {key} has an invalidated version");
        }
    }
}

fn create_system(rng: &mut StdRng) -> Arc<System> {
    let mut choose_millis = |choices: &[u64]| Duration::from_millis(*choices.choose(rng).unwrap());
    Arc::new(System {
        ttl: choose_millis(&[0, 50, 300]),
        swr: choose_millis(&[0, 500]),
        function: *[Function::Spawned, Function::Windowed, Function::Inline].choose(rng).unwrap(),
        has_writes: rng.random_bool(0.7),
        cache: Cache::new(),
        origin: Origin::new("batches").limit(rng.random_range(1..=8)).queue(10_000),
        state: Mutex::new(State {
            rng: StdRng::seed_from_u64(rng.random()),
            versions: [0; KEY_COUNT],
            running_counts: [0; KEY_COUNT],
            failure_count: 0,
            violations: Vec::new(),
        }),
    })
}

pub(crate) fn run_simulation(seed: u64) {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut rng = StdRng::seed_from_u64(seed);
        let (system, mut callers) = (create_system(&mut rng), Vec::new());
        for _ in 0..100 {
            let key = rng.random_range(0..KEY_COUNT);
            match rng.random_range(0..10) {
                0..2 => callers.push(tokio::spawn(system.clone().check_call(vec![key]))),
                2..5 => {
                    let key_count = rng.random_range(0..10);
                    let keys = (0..key_count).map(|_| rng.random_range(0..KEY_COUNT)).collect();
                    callers.push(tokio::spawn(system.clone().check_call(keys)));
                }
                5 => callers.iter().rev().nth(key % 4).into_iter().for_each(|task| task.abort()),
                6 if system.has_writes => {
                    system.lock_state().versions[key] += 1;
                    system.cache.invalidate(&key);
                }
                7 if system.has_writes => _ = system.cache.expire(&key),
                _ => sleep(Duration::from_millis(rng.random_range(0..30))).await,
            }
        }
        for caller in callers {
            // This is less than the stall timeout, so a hedged load cannot hide a lost wakeup.
            let result = timeout(Duration::from_secs(20), caller).await.expect("a call is blocked");
            assert!(result.is_ok() || result.is_err_and(|error| error.is_cancelled()));
        }
        sleep(Duration::from_secs(1_800)).await;
        assert_eq!(system.lock_state().violations, [""; 0]);
        let (stats, task_count) =
            (system.cache.stats(), Handle::current().metrics().num_alive_tasks());
        assert_eq!((stats.loads_running, stats.entries, task_count), (0, 0, 0));
        assert_eq!(system.origin.stats().permits_in_use, 0);
    });
}
