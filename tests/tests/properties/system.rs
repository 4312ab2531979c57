//! The cached functions under test. They share one body, which executes the simulation's commands.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use stampede_cached::{Cache, Error, Origin, bypass, refresh, stampede_cached};
use stampede_cached_tests::BoxFuture;

use crate::history::{
    CallId, CallResult, History, Key, LoadCommand, LoadId, LoadOutcome, LoadSource, Mode, Value,
};

pub(crate) const BREAKER_OPEN_FOR: Duration = Duration::from_secs(5);

/// More keys than the limit on detached loads.
pub(crate) const BURST_KEYS: Range<Key> = 100..180;

/// Selects a cached function. Options that are enabled by their presence need one function each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Plain,
    Shared,
    Anyhow,
    Limited,
    Timeout,
    MaxWait,
    RefreshAhead,
    InlinePlain,
    InlineAnyhow,
    InlineLimited,
    InlineTimeout,
}

impl Function {
    pub(crate) fn is_inline(self) -> bool {
        matches!(
            self,
            Self::InlinePlain | Self::InlineAnyhow | Self::InlineLimited | Self::InlineTimeout
        )
    }

    pub(crate) fn has_origin(self) -> bool {
        matches!(self, Self::Limited | Self::Timeout | Self::InlineLimited | Self::InlineTimeout)
    }

    pub(crate) fn has_timeout(self) -> bool {
        matches!(self, Self::Timeout | Self::InlineTimeout)
    }

    /// Returns false if the error type is neither `Clone` nor convertible from the library's error.
    pub(crate) fn shares_errors(self) -> bool {
        !matches!(self, Self::Plain | Self::InlinePlain)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) function: Function,
    /// Whether each call is a batch of one key, which has to behave as a single-key call does.
    is_batch: bool,
    pub(crate) ttl: Duration,
    pub(crate) jitter: f64,
    beta: f64,
    pub(crate) swr: Duration,
    pub(crate) stale_if_error: Duration,
    pub(crate) negative: Duration,
    pub(crate) capacity: usize,
    pub(crate) timeout: Duration,
    soft_timeout: Duration,
    pub(crate) max_wait: Duration,
    idle: Duration,
    pub(crate) limit: usize,
    queue: usize,
    breaker: u32,
}

impl Options {
    pub(crate) fn random(rng: &mut StdRng) -> Self {
        use Function::*;
        let functions = [
            Plain,
            Shared,
            Anyhow,
            Limited,
            Timeout,
            MaxWait,
            RefreshAhead,
            InlinePlain,
            InlineAnyhow,
            InlineLimited,
            InlineTimeout,
        ];
        let mut millis = |choices: &[u64]| Duration::from_millis(*choices.choose(rng).unwrap());
        Options {
            ttl: millis(&[0, 200, 2_000, 2_000, 20_000, 100_000]),
            swr: millis(&[0, 1_000, 50_000]),
            stale_if_error: millis(&[0, 3_000, 100_000]),
            negative: millis(&[0, 1_000, 40_000]),
            timeout: millis(&[50, 2_000, 60_000]),
            soft_timeout: millis(&[10, 1_000]),
            max_wait: millis(&[20, 3_000, 100_000]),
            idle: millis(&[5_000, 200_000]),
            function: *functions.choose(rng).unwrap(),
            jitter: *[0.0, 0.0, 0.3].choose(rng).unwrap(),
            beta: *[0.0, 1.0, 50.0].choose(rng).unwrap(),
            capacity: *[1, 3, 1_000, 1_000].choose(rng).unwrap(),
            limit: rng.random_range(1..=3),
            queue: *[0, 2, 1_000].choose(rng).unwrap(),
            breaker: *[1, 3, 1_000].choose(rng).unwrap(),
            is_batch: rng.random_bool(0.3),
        }
    }
}

pub(crate) struct SystemUnderTest {
    pub(crate) options: Options,
    pub(crate) cache: Cache<Key, Value>,
    pub(crate) origin: Origin,
    /// Tags are global, so each simulation prefixes them with its seed.
    seed: u64,
    history: Mutex<History>,
}

/// The body's error. It is not `Clone`, so it is shared only after conversion to another type.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct LoadError(LoadId);

#[derive(Clone)]
enum SharedError {
    Failed(LoadId),
    Rejected(Error),
}

impl From<Error> for SharedError {
    fn from(error: Error) -> Self {
        SharedError::Rejected(error)
    }
}

impl From<LoadError> for SharedError {
    fn from(LoadError(load): LoadError) -> Self {
        SharedError::Failed(load)
    }
}

impl From<LoadError> for CallResult {
    fn from(LoadError(load): LoadError) -> Self {
        CallResult::Failed(load)
    }
}

impl From<SharedError> for CallResult {
    fn from(error: SharedError) -> Self {
        match error {
            SharedError::Failed(load) => CallResult::Failed(load),
            SharedError::Rejected(error) => CallResult::Rejected(error),
        }
    }
}

impl From<anyhow::Error> for CallResult {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref() {
            None | Some(Error::Shared(_)) => CallResult::Failed(error.to_string().parse().unwrap()),
            Some(rejection) => CallResult::Rejected(rejection.clone()),
        }
    }
}

macro_rules! define_batch_function {
    ($s:ident; ($($option:tt)*) -> $error:ty) => {};
    ($s:ident; $name:ident($($option:tt)*) -> $error:ty) => {
        #[stampede_cached(
            cache = $s.cache, key = keys, batch(keys = keys), tags = [$s.get_tag(key)],
            ttl = $s.options.ttl, jitter = $s.options.jitter, beta = $s.options.beta,
            swr = $s.options.swr, stale_if_error = $s.options.stale_if_error,
            negative = $s.options.negative, capacity = $s.options.capacity, $($option)*
        )]
        async fn $name($s: Arc<SystemUnderTest>, keys: &[Key], key: Key, call: CallId) -> Result<BTreeMap<Key, Value>, $error> {
            Ok($s.execute_commands(key, call).await?.map(|value| (key, value)).into_iter().collect())
        }
    };
}

macro_rules! functions {
    ($s:ident; $($variant:ident => $name:ident($($option:tt)*) -> $error:ty $(, $batch:ident)?;)*) => {
        $(
            #[stampede_cached(
                cache = $s.cache, key = key, tags = [$s.get_tag(key)], ttl = $s.options.ttl,
                jitter = $s.options.jitter, beta = $s.options.beta, swr = $s.options.swr,
                stale_if_error = $s.options.stale_if_error, negative = $s.options.negative,
                capacity = $s.options.capacity, $($option)*
            )]
            async fn $name($s: Arc<SystemUnderTest>, key: Key, call: CallId) -> Result<Option<Value>, $error> {
                $s.execute_commands(key, call).await.map_err(<$error>::from)
            }

            define_batch_function!($s; $($batch)?($($option)*) -> $error);
        )*

        async fn dispatch($s: Arc<SystemUnderTest>, key: Key, call: CallId) -> CallResult {
            match $s.options.function {
                $($(Function::$variant if $s.options.is_batch => match $batch($s, &[key], key, call).await {
                    Ok(values) => values.get(&key).map_or(CallResult::NotFound, |value| CallResult::Value(value.load)),
                    Err(error) => error.into(),
                },)?)*
                $(Function::$variant => match $name($s, key, call).await {
                    Ok(value) => value.map_or(CallResult::NotFound, |value| CallResult::Value(value.load)),
                    Err(error) => error.into(),
                },)*
            }
        }
    };
}

functions! { s;
    Plain => get_plain() -> LoadError, get_plain_batch;
    Shared => get_shared() -> SharedError;
    Anyhow => get_anyhow() -> anyhow::Error;
    Limited => get_limited(origin = s.origin) -> SharedError;
    Timeout => get_timeout(origin = s.origin, timeout = s.options.timeout) -> SharedError, get_timeout_batch;
    MaxWait =>
        get_max_wait(max_wait = s.options.max_wait, soft_timeout = s.options.soft_timeout) -> SharedError, get_max_wait_batch;
    RefreshAhead => get_refresh_ahead(refresh_ahead(idle = s.options.idle)) -> SharedError;
    InlinePlain => get_inline_plain(inline) -> LoadError;
    InlineAnyhow => get_inline_anyhow(inline) -> anyhow::Error;
    InlineLimited => get_inline_limited(inline, origin = s.origin) -> SharedError, get_inline_limited_batch;
    InlineTimeout => get_inline_timeout(inline, origin = s.origin, timeout = s.options.timeout) -> SharedError;
}

impl SystemUnderTest {
    pub(crate) fn new(options: Options, seed: u64) -> Arc<Self> {
        let origin = Origin::new("simulation").limit(options.limit).queue(options.queue);
        Arc::new(SystemUnderTest {
            options,
            cache: Cache::new(),
            origin: origin.breaker(options.breaker, BREAKER_OPEN_FOR),
            seed,
            history: Mutex::default(),
        })
    }

    pub(crate) fn lock_history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    pub(crate) fn get_tag(&self, key: Key) -> String {
        format!("{}:{}", self.seed, key % 2)
    }

    /// Executes the registered call `id` and checks its result.
    pub(crate) fn call(self: Arc<Self>, id: CallId) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (key, mode, is_nested) = self.lock_history().start_call(id);
            let _cancel_guard = DropGuard(|| self.lock_history().cancel_call(id));
            let call = dispatch(self.clone(), key, id);
            let mut call: BoxFuture<CallResult> = match mode {
                Mode::Refresh if !is_nested => Box::pin(refresh(call)),
                Mode::Bypass if !is_nested => Box::pin(bypass(call)),
                _ => Box::pin(call),
            };
            let result = poll_fn(|cx| {
                catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(cx))).unwrap_or_else(
                    |payload| Poll::Ready(CallResult::Panicked(payload.downcast_ref().copied())),
                )
            });
            let result = result.await;
            self.lock_history().finish_call(&self.options, id, result);
        })
    }

    async fn execute_commands(
        self: &Arc<Self>,
        key: Key,
        call: CallId,
    ) -> Result<Option<Value>, LoadError> {
        let (id, mut commands) = self.lock_history().start_load(key, LoadSource::Call(call));
        let _drop_guard = DropGuard(|| self.lock_history().end_load(id, LoadOutcome::Dropped));
        let outcome = loop {
            match commands.recv().await.expect("the history keeps the sender") {
                LoadCommand::Finish(outcome) => break outcome,
                LoadCommand::Call(inner) => {
                    let nested = self.lock_history().register_nested_call(id, inner);
                    self.clone().call(nested).await;
                    // After an inline call fails, the parent load resumes its permit at the next
                    // await.
                    tokio::task::yield_now().await;
                    self.lock_history().resume_load(id);
                }
            }
        };
        self.lock_history().end_load(id, outcome);
        match outcome {
            LoadOutcome::Value => Ok(Some(self.lock_history().create_value(id))),
            LoadOutcome::NotFound => Ok(None),
            LoadOutcome::Error => Err(LoadError(id)),
            LoadOutcome::Panic | LoadOutcome::Dropped => resume_unwind(Box::new(id)),
        }
    }
}

struct DropGuard<F: FnMut()>(F);

impl<F: FnMut()> Drop for DropGuard<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
