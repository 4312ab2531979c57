//! Refresh liveness: while the origin is healthy and has the capacity, every key that is read is
//! refreshed within a bound.
//!
//! The stale windows outlast the simulation, so a foreground load never hides a lost refresh. A
//! first phase injects failures, to leave backoffs and queued work behind. Expiries, refreshes and
//! inserts continue in both phases.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stampede_cached::{Cache, Origin, refresh, stampede_cached};
use stampede_cached_tests::{create_paused_runtime, millis, secs, spawn_callers};
use tokio::time::{Instant, sleep};

const MAX_BACKGROUND_LOADS: u64 = 64;
const MAX_BACKOFF: Duration = secs(30);
const STEP_DURATION: Duration = millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Swr,
    InlineSwr,
    SoftTimeout,
    RefreshAhead,
}

#[derive(Clone, Copy, Debug)]
struct Options {
    function: Function,
    key_count: u64,
    ttl: Duration,
    latency: Duration,
    origin_limit: u64,
}

impl Options {
    fn create_random(rng: &mut StdRng) -> Self {
        use Function::*;
        Options {
            function: *[Swr, InlineSwr, SoftTimeout, RefreshAhead].choose(rng).unwrap(),
            key_count: *[1, 10, 150].choose(rng).unwrap(),
            ttl: secs(rng.random_range(10..20)),
            latency: millis(*[5, 100, 400].choose(rng).unwrap()),
            origin_limit: *[16, 1_000].choose(rng).unwrap(),
        }
    }

    /// Returns the time to finish the running loads and then load every key once.
    fn get_max_refresh_delay(&self) -> Duration {
        let round_count = self.key_count.div_ceil(self.origin_limit.min(MAX_BACKGROUND_LOADS));
        self.latency * (round_count as u32 + 2) + STEP_DURATION
    }
}

struct Service {
    options: Options,
    /// Each value is the time at which its load ended.
    cache: Cache<u64, Instant>,
    origin: Origin,
    is_failing: AtomicBool,
}

macro_rules! define_functions {
    ($($name:ident($($option:tt)*);)*) => {$(
        #[stampede_cached(
            cache = service.cache, key = key, ttl = service.options.ttl, origin = service.origin,
            $($option)*
        )]
        async fn $name(service: Arc<Service>, key: u64) -> Result<Instant> {
            service.load(key).await
        }
    )*};
}

define_functions! {
    get_swr(swr = "1d");
    get_inline_swr(swr = "1d", inline);
    get_soft_timeout(stale_if_error = "1d", soft_timeout = "2ms");
    get_refresh_ahead(swr = "1d", refresh_ahead(idle = "1d"));
}

impl Service {
    async fn load(&self, key: u64) -> Result<Instant> {
        sleep(self.options.latency).await;
        match (self.is_failing.load(SeqCst), key % 8) {
            (false, _) => Ok(Instant::now()),
            (true, 7) => resume_unwind(Box::new("an injected panic")),
            (true, _) => anyhow::bail!("an injected failure"),
        }
    }

    async fn call(self: Arc<Self>, key: u64) -> Result<Instant> {
        match self.options.function {
            Function::Swr => get_swr(self, key).await,
            Function::InlineSwr => get_inline_swr(self, key).await,
            Function::SoftTimeout => get_soft_timeout(self, key).await,
            Function::RefreshAhead => get_refresh_ahead(self, key).await,
        }
    }
}

struct Simulation {
    rng: StdRng,
    service: Arc<Service>,
    /// The time at which each key was first due and read, until its value is replaced.
    due_times: BTreeMap<u64, Instant>,
    /// The time of each key's latest expiry.
    expiry_times: BTreeMap<u64, Instant>,
}

impl Simulation {
    /// Returns the time of the key's value. `peek` omits a value that is only a stale fallback.
    fn get_value_time(&self, key: u64) -> Option<Instant> {
        self.service.cache.peek(&key)
    }

    fn is_due(&self, key: u64) -> bool {
        self.get_value_time(key).is_none_or(|value_time| {
            value_time.elapsed() > self.service.options.ttl
                || self.expiry_times.get(&key).is_some_and(|expiry_time| *expiry_time > value_time)
        })
    }

    fn apply_random_write(&mut self) {
        let (service, now) = (self.service.clone(), Instant::now());
        let keys = 0..service.options.key_count;
        let key = self.rng.random_range(keys.clone());
        // `soft_timeout` has no `swr`, so `peek` cannot show a refresh that is stored as stale.
        let can_expire = service.options.function != Function::SoftTimeout;
        match self.rng.random_range(0..20) {
            0..6 if can_expire => {
                service.cache.expire(&key);
                self.expiry_times.insert(key, now);
            }
            6 if can_expire => {
                service.cache.expire_all();
                self.expiry_times.extend(keys.map(|key| (key, now)));
            }
            7..10 => _ = tokio::spawn(refresh(service.call(key))),
            10 => _ = service.cache.insert(key, now),
            _ => {}
        }
    }

    /// Reads the first half of the keys often and the second half rarely.
    fn read_random_keys(&mut self) {
        let Options { key_count, ttl, function, .. } = self.service.options;
        for key in 0..key_count {
            let is_read = self.rng.random_bool(if key <= key_count / 2 { 0.3 } else { 0.02 });
            let is_timer_due = function == Function::RefreshAhead
                && self.get_value_time(key).is_none_or(|value_time| value_time.elapsed() > ttl);
            if is_timer_due || is_read && self.is_due(key) {
                self.due_times.entry(key).or_insert_with(Instant::now);
            }
            if is_read {
                tokio::spawn(self.service.clone().call(key));
            }
        }
    }

    fn check_due_keys(&mut self) {
        let options = self.service.options;
        for (key, due_time) in std::mem::take(&mut self.due_times) {
            if self.get_value_time(key).is_some_and(|value_time| value_time >= due_time) {
                continue;
            }
            let delay = due_time.elapsed();
            assert!(
                delay <= options.get_max_refresh_delay(),
                "key {key} has been due for {delay:?}\n{options:?}\n{}",
                self.service.cache.stats()
            );
            self.due_times.insert(key, due_time);
        }
    }

    async fn run(&mut self) {
        let service = self.service.clone();
        spawn_callers(service.options.key_count, |key| service.clone().call(key))
            .join_all_ok()
            .await;
        for _ in 0..80 {
            if self.rng.random_bool(0.1) {
                service.is_failing.fetch_not(SeqCst);
            }
            self.apply_random_write();
            self.read_random_keys();
            sleep(STEP_DURATION).await;
        }
        service.is_failing.store(false, SeqCst);
        sleep(MAX_BACKOFF + service.options.get_max_refresh_delay()).await;
        self.due_times.clear();
        for _ in 0..160 {
            self.apply_random_write();
            self.read_random_keys();
            sleep(STEP_DURATION).await;
            self.check_due_keys();
        }
    }
}

pub(crate) fn run_simulation(seed: u64) {
    create_paused_runtime().block_on(async {
        let mut rng = StdRng::seed_from_u64(seed);
        let options = Options::create_random(&mut rng);
        let origin = Origin::new("liveness").limit(options.origin_limit as usize).queue(1_000);
        let service = Service { options, cache: Cache::new(), origin, is_failing: false.into() };
        let (service, due_times, expiry_times) = (service.into(), BTreeMap::new(), BTreeMap::new());
        Simulation { rng, service, due_times, expiry_times }.run().await;
    });
}
