//! One simulation: random operations with a check after each, then checks of recovery and cleanup.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use stampede_cached::{BreakerState, expire_tag, invalidate_tag};
use stampede_cached_tests::create_paused_runtime;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, advance, sleep};

use crate::history::{
    CallId, CheckResult, InvalidationTarget, Key, LoadCommand, LoadId, LoadOutcome, LoadSource,
    Mode, WriteKind, require,
};
use crate::invariants::QuiescentState;
use crate::system::{BREAKER_OPEN_FOR, BURST_KEYS, Options, SystemUnderTest};

const OPERATION_COUNT: usize = 150;

pub(crate) fn run_simulation(seed: u64) {
    create_paused_runtime().block_on(async {
        let mut rng = StdRng::seed_from_u64(seed);
        let system = SystemUnderTest::new(Options::random(&mut rng), seed);
        let keys = 0..rng.random_range(1..=5);
        let (callers, last_peeked_loads) = Default::default();
        let mut simulation = Simulation { rng, system, keys, callers, last_peeked_loads };
        let started = Instant::now();
        if let Err(violation) = simulation.run().await {
            for (at, event) in &simulation.system.lock_history().log {
                println!("{:>10.3}  {event}", (*at - started).as_secs_f64());
            }
            panic!("{violation}\n{:?}", simulation.system.options);
        }
    });
}

struct Simulation {
    rng: StdRng,
    system: Arc<SystemUnderTest>,
    keys: Range<Key>,
    /// Each caller's task, and the channel that suspends it.
    callers: BTreeMap<CallId, (AbortHandle, watch::Sender<bool>)>,
    /// The load whose value `peek` last returned for each key.
    last_peeked_loads: BTreeMap<Key, LoadId>,
}

impl Simulation {
    async fn run(&mut self) -> CheckResult {
        // A cache receives its options at its first call.
        self.call(0, Mode::Cached);
        self.check_quiescent_state().await?;
        for _ in 0..OPERATION_COUNT {
            self.apply_random_operation().await;
            match self.rng.random_range(0..10) {
                0 => {}
                1 => tokio::task::yield_now().await,
                _ => self.check_quiescent_state().await?,
            }
        }
        self.drain_calls().await?;
        self.check_recovery().await?;
        self.check_cleanup().await
    }

    async fn apply_random_operation(&mut self) {
        let key = self.rng.random_range(self.keys.clone());
        match self.rng.random_range(0..400) {
            0..120 => self.call(key, Mode::Cached),
            120..128 => self.call(key, Mode::Refresh),
            128..132 => self.call(key, Mode::Bypass),
            132..138 => (0..12).for_each(|_| self.call(key, Mode::Cached)),
            138 => self.start_and_cancel_burst().await,
            139..250 => self.send_load_command(),
            250..310 => self.advance_clock().await,
            310..350 => self.cancel_or_suspend_caller(),
            350..390 => self.invalidate_or_expire(key),
            _ => self.insert(key),
        }
    }

    fn call(&mut self, key: Key, mode: Mode) {
        let id = self.system.lock_history().register_call(key, mode, false);
        let mut call = self.system.clone().call(id);
        let (suspend_sender, mut is_suspended) = watch::channel(false);
        let task = tokio::spawn(async move {
            loop {
                is_suspended.wait_for(|is_suspended| !is_suspended).await.unwrap();
                let poll_unless_suspended = poll_fn(|cx| match *is_suspended.borrow() {
                    true => Poll::Ready(false),
                    false => call.as_mut().poll(cx).map(|()| true),
                });
                if poll_unless_suspended.await {
                    return;
                }
            }
        });
        self.callers.insert(id, (task.abort_handle(), suspend_sender));
    }

    async fn start_and_cancel_burst(&mut self) {
        let first = self.system.lock_history().calls.len();
        BURST_KEYS.for_each(|key| self.call(key, Mode::Cached));
        sleep(Duration::from_millis(1)).await;
        self.callers.range(first..).for_each(|(_, (task, _))| task.abort());
    }

    fn send_load_command(&mut self) {
        let history = self.system.lock_history();
        let running = history.running.iter().map(|id| &history.loads[*id]);
        let Some(load) = running.filter(|load| self.keys.contains(&load.key)).choose(&mut self.rng)
        else {
            return;
        };
        let command = match self.rng.random_range(0..20) {
            // Nested calls use smaller keys, so the call graph has no cycle.
            0..4 if load.key > 0 => LoadCommand::Call(self.rng.random_range(0..load.key)),
            0..12 => LoadCommand::Finish(LoadOutcome::Value),
            12..14 => LoadCommand::Finish(LoadOutcome::NotFound),
            14..19 => LoadCommand::Finish(LoadOutcome::Error),
            _ => LoadCommand::Finish(LoadOutcome::Panic),
        };
        load.commands.send(command).unwrap();
    }

    async fn advance_clock(&mut self) {
        let scales = [20, 20, 500, 500, 500, 3_000, 3_000, 40_000, 40_000, 700_000];
        let max_millis = *scales.choose(&mut self.rng).unwrap();
        let step = Duration::from_millis(self.rng.random_range(max_millis / 2..max_millis));
        // `advance` makes timers fire late and together, as they do after a process is suspended.
        if self.rng.random_bool(0.2) { advance(step).await } else { sleep(step).await }
    }

    fn cancel_or_suspend_caller(&mut self) {
        let mut history = self.system.lock_history();
        let callers = history.waiting.iter().filter_map(|id| self.callers.get_key_value(id));
        let Some((id, (task, suspend_sender))) = callers.choose(&mut self.rng) else { return };
        if self.rng.random_bool(0.5) {
            return task.abort();
        }
        let should_suspend = !history.suspended.remove(id) && history.suspended.insert(*id);
        history.record_event(format!(
            "call {id} is {}",
            if should_suspend { "suspended" } else { "resumed" }
        ));
        suspend_sender.send_replace(should_suspend);
    }

    fn invalidate_or_expire(&mut self, key: Key) {
        let target =
            *[InvalidationTarget::Key(key), InvalidationTarget::Tag(key), InvalidationTarget::All]
                .choose(&mut self.rng)
                .unwrap();
        let is_expiry = self.rng.random_bool(0.5);
        let cache = &self.system.cache;
        _ = match (target, is_expiry) {
            (InvalidationTarget::Key(key), false) => cache.invalidate(&key),
            (InvalidationTarget::Key(key), true) => cache.expire(&key),
            (InvalidationTarget::Tag(key), false) => invalidate_tag(self.system.get_tag(key)),
            (InvalidationTarget::Tag(key), true) => expire_tag(self.system.get_tag(key)),
            (InvalidationTarget::All, false) => cache.invalidate_all(),
            (InvalidationTarget::All, true) => cache.expire_all(),
        };
        let kind = if is_expiry { WriteKind::Expire } else { WriteKind::Invalidate };
        self.system.lock_history().record_write(target, kind);
    }

    fn insert(&mut self, key: Key) {
        let mut history = self.system.lock_history();
        history.record_write(InvalidationTarget::Key(key), WriteKind::Invalidate);
        let (id, _) = history.start_load(key, LoadSource::Insert);
        history.end_load(id, LoadOutcome::Value);
        self.system.cache.insert(key, history.create_value(id));
    }

    /// Runs every task until it is idle, then checks the invariants.
    async fn check_quiescent_state(&mut self) -> CheckResult {
        sleep(Duration::from_millis(1)).await;
        // A timer that fired with this one may have started more work.
        for _ in 0..8 {
            tokio::task::yield_now().await;
        }
        let mut history = self.system.lock_history();
        history.violations.first().cloned().map_or(Ok(()), Err)?;
        let state = QuiescentState::new(&self.system, &history);
        state.check_invariants()?;
        for key in self.keys.clone() {
            let Some(value) = self.system.cache.peek(&key) else {
                require(!state.must_be_cached(key), format!("key {key} was not stored"))?;
                continue;
            };
            let check_result = history.check_peek(&self.system.options, key, value.load);
            check_result.map_err(|violation| {
                format!("key {key} contains load {}: {violation}", value.load)
            })?;
            let before = self.last_peeked_loads.insert(key, value.load);
            // An origin's queue can start a key's loads out of order.
            let requested = |load: LoadId| history.loads[load].requested.sequence;
            let started = history.loads[value.load].started.sequence;
            require(
                before.is_none_or(|previous| requested(previous) <= started),
                format!("key {key} reverted to an older load"),
            )?;
        }
        self.keys.clone().for_each(|key| history.record_if_idle(key));
        Ok(())
    }

    /// Checks that all calls finish without a timer once every caller is polled and every load
    /// succeeds.
    async fn drain_calls(&mut self) -> CheckResult {
        self.system.lock_history().record_event("every load succeeds from now on".to_owned());
        for id in std::mem::take(&mut self.system.lock_history().suspended) {
            self.callers[&id].1.send_replace(false);
        }
        loop {
            self.check_quiescent_state().await?;
            let history = self.system.lock_history();
            if history.running.is_empty() {
                return require(history.waiting.is_empty(), "calls wait with no load running");
            }
            for id in &history.running {
                history.loads[*id].commands.send(LoadCommand::Finish(LoadOutcome::Value)).unwrap();
            }
        }
    }

    async fn check_recovery(&mut self) -> CheckResult {
        self.system.cache.invalidate_all();
        self.system.lock_history().record_write(InvalidationTarget::All, WriteKind::Invalidate);
        sleep(BREAKER_OPEN_FOR).await;
        self.drain_calls().await?;
        self.call(0, Mode::Refresh);
        self.drain_calls().await?;
        let origin = self.system.origin.stats();
        let origin_state = (origin.permits_in_use, origin.queued, origin.breaker);
        require(
            origin_state == (0, 0, BreakerState::Closed),
            format!("the final origin state is {origin:?}"),
        )
    }

    /// Checks that every entry is freed and every task ends when there is no traffic.
    async fn check_cleanup(&mut self) -> CheckResult {
        sleep(Duration::from_secs(1_800)).await;
        let stats = self.system.cache.stats();
        let tasks = Handle::current().metrics().num_alive_tasks();
        let remaining = (
            stats.entries,
            stats.loads_running,
            self.system.lock_history().count_live_values(),
            tasks,
        );
        require(
            remaining == (0, 0, 0, 0),
            format!("(entries, loads, values, tasks) are finally {remaining:?}"),
        )
    }
}
