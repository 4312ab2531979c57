//! Origin calls and caller latency under expiry, failure, cancellation and invalidation, in real
//! time.

use std::time::{Duration, Instant};

use stampede_cached::stampede_cached;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use crate::adapter::{AdapterRef, Operation, create_adapter, reject_invalidation};
use crate::implementations::{self, Settings, attributes};
use crate::origin::{self, OriginError, load};
use crate::table::Table;
use crate::timing::{create_runtime, run_on_worker, to_millis};

const KEY: u64 = 7;
const LOAD_DURATION: Duration = Duration::from_millis(300);

/// The adapters for scenarios in which no entry expires.
fn create_adapters() -> Vec<AdapterRef<u64>> {
    create_adapters_with_ttl(Duration::from_secs(60))
}

fn create_adapters_with_ttl(ttl: Duration) -> Vec<AdapterRef<u64>> {
    let settings = Settings { ttl, ..Settings::with_spare_capacity(200) };
    settings.install();
    let mut adapters = implementations::create_singleflight_adapters();
    adapters.insert(1, attributes::create_default_cached_adapter());
    adapters
}

/// Runs `scenario` on each adapter sequentially, with an origin that takes `delay`.
fn run_scenario<const N: usize, F: Future<Output = [f64; N]> + Send + 'static>(
    title: &str,
    columns: [&str; N],
    adapters: Vec<AdapterRef<u64>>,
    delay: Duration,
    scenario: impl Fn(AdapterRef<u64>) -> F,
) -> Table {
    let runtime = create_runtime(2);
    let mut table = Table::new(title, &columns);
    for adapter in adapters {
        // The first call of a process does one-time initialisation, which `stall/growth` measures.
        origin::reset_with_delay(Duration::ZERO);
        run_on_worker(&runtime, async move { _ = adapter.call(u64::MAX).await });
        origin::reset_with_delay(delay);
        table.add_row(adapter.get_name(), run_on_worker(&runtime, scenario(adapter)));
    }
    table
}

fn get_origin_call_count() -> f64 {
    origin::lock_mock_origin().call_count.into()
}

/// Starts `callers_per_tick` callers at every tick, regardless of the latency of earlier callers.
async fn spawn_callers_periodically<F: Future<Output: Send> + Send + 'static>(
    tick_count: u32,
    period: Duration,
    callers_per_tick: u32,
    caller: impl Fn() -> F,
) -> Vec<F::Output> {
    let (mut ticker, mut callers) = (interval(period), JoinSet::new());
    for _ in 0..tick_count {
        ticker.tick().await;
        for _ in 0..callers_per_tick {
            callers.spawn(caller());
        }
    }
    callers.join_all().await
}

async fn measure_wait(adapter: AdapterRef<u64>, key: u64) -> Duration {
    let start = Instant::now();
    adapter.call(key).await;
    start.elapsed()
}

async fn measure_max_wait(adapter: AdapterRef<u64>, keys: impl Iterator<Item = u64>) -> f64 {
    let callers: JoinSet<_> = keys.map(|key| measure_wait(adapter, key)).collect();
    to_millis(callers.join_all().await.into_iter().max().unwrap())
}

pub(super) fn measure_expiry() -> Table {
    let title = "5,000 calls per second on one warm key for 10 s; a 300 ms load, a 3 s ttl";
    let columns = ["origin calls", "callers that waited over 5 ms"];
    run_scenario(
        title,
        columns,
        create_adapters_with_ttl(Duration::from_secs(3)),
        LOAD_DURATION,
        |adapter| async move {
            adapter.call(KEY).await;
            origin::reset_with_delay(LOAD_DURATION);
            let waits = spawn_callers_periodically(10_000, Duration::from_millis(1), 5, || {
                measure_wait(adapter, KEY)
            })
            .await;
            let waiter_count = waits.into_iter().filter(|&wait| to_millis(wait) > 5.0).count();
            [get_origin_call_count(), waiter_count as f64]
        },
    )
}

pub(super) fn measure_failure() -> Table {
    #[stampede_cached(ttl = "60s")]
    async fn get_with_anyhow_error(_id: u64) -> anyhow::Result<u64> {
        Ok(load().await?)
    }

    struct UnshareableError;

    #[stampede_cached(ttl = "60s")]
    async fn get_with_unshareable_error(_id: u64) -> Result<u64, UnshareableError> {
        load().await.map_err(|_| UnshareableError)
    }

    let mut adapters = create_adapters();
    let error_variants = [
        create_adapter(
            "stampede-cached, anyhow::Error",
            get_with_anyhow_error,
            reject_invalidation,
        ),
        create_adapter(
            "stampede-cached, unshareable error",
            get_with_unshareable_error,
            reject_invalidation,
        ),
    ];
    adapters.splice(1..1, error_variants);
    let title = "500 callers; the origin fails after 10 ms";
    let columns = ["origin calls", "max wait ms"];
    let delay = Duration::from_millis(10);
    run_scenario(title, columns, adapters, delay, |adapter| async move {
        origin::lock_mock_origin().result = Err(OriginError);
        let max_wait = measure_max_wait(adapter, std::iter::repeat_n(KEY, 500)).await;
        [get_origin_call_count(), max_wait]
    })
}

pub(super) fn measure_cancellation() -> Table {
    let title = "200 callers over 2 s, each cancelled after 200 ms; a 300 ms load";
    let columns = ["origin calls", "callers served"];
    run_scenario(title, columns, create_adapters(), LOAD_DURATION, |adapter| async move {
        let caller = || timeout(Duration::from_millis(200), adapter.call(KEY));
        let results = spawn_callers_periodically(200, Duration::from_millis(10), 1, caller).await;
        [get_origin_call_count(), results.iter().flatten().count() as f64]
    })
}

pub(super) fn measure_invalidation() -> Table {
    let title = "During a load of version 1, write version 2 and invalidate; then read";
    let columns = ["version read"];
    run_scenario(title, columns, create_adapters(), LOAD_DURATION, |adapter| async move {
        let first = tokio::spawn(adapter.call(KEY));
        sleep(LOAD_DURATION / 3).await;
        origin::lock_mock_origin().result = Ok(2);
        adapter.run_operations(&[Operation::Invalidate(KEY)]).await;
        first.await.unwrap();
        [adapter.call(KEY).await.unwrap() as f64]
    })
}

pub(super) fn measure_cold_keys() -> Table {
    let title = "200 distinct cold keys at once; a 300 ms load";
    let columns = ["max wait ms"];
    run_scenario(title, columns, create_adapters(), LOAD_DURATION, |adapter| async move {
        [measure_max_wait(adapter, 0..200).await]
    })
}
