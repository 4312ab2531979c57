//! Runs a scenario with and without `swr`, and counts its loads.

use std::cell::Cell;
use std::fmt::Debug;
use std::time::Duration;

use stampede_cached::{all_stats, isolate};
use tokio::time::{Instant, sleep};

pub(crate) use ExecutionMode::{Inline, Spawned};

const LOAD_DURATION: Duration = Duration::from_millis(10);

thread_local! {
    static SWR: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static LOAD_COUNT: Cell<u32> = const { Cell::new(0) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ExecutionMode {
    Spawned,
    Inline,
}

/// Returns the `swr` of the current run. Zero disables the option.
pub(crate) fn get_swr() -> Duration {
    SWR.get()
}

/// Counts a load, and returns `value` after `LOAD_DURATION`.
pub(crate) async fn simulate_load<T>(value: T) -> T {
    LOAD_COUNT.set(LOAD_COUNT.get() + 1);
    sleep(LOAD_DURATION).await;
    value
}

pub(crate) fn get_load_count() -> u32 {
    LOAD_COUNT.get()
}

/// Runs `scenario` on empty caches and a paused clock, once with `swr` and once without.
pub(crate) fn run_scenario(scenario: impl AsyncFn()) {
    for window in [0, 30] {
        SWR.set(Duration::from_secs(window));
        LOAD_COUNT.set(0);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let _guard = isolate();
            scenario().await;
        });
    }
}

/// Asserts the result of a function whose `ttl` is 60 s on a shared miss, a hit and after expiry.
/// The function's future must be `Send`.
pub(crate) fn assert_caches_result<F>(
    mode: ExecutionMode,
    expected: F::Output,
    call: impl Fn() -> F,
) where
    F: Future<Output: Debug + PartialEq> + Send,
{
    assert_caches_local_result(mode, expected, call);
}

/// Like `assert_caches_result`, for a future that need not be `Send`.
pub(crate) fn assert_caches_local_result<F>(
    mode: ExecutionMode,
    expected: F::Output,
    call: impl Fn() -> F,
) where
    F: Future<Output: Debug + PartialEq>,
{
    run_scenario(async || {
        let call = async || assert_eq!(call().await, expected);
        tokio::join!(call(), call());
        call().await;
        assert_eq!(get_load_count(), 1, "two concurrent callers and a later one share a load");
        assert_eq!(get_execution_mode(), mode);

        sleep(Duration::from_secs(61)).await;
        let start = Instant::now();
        call().await;
        assert_eq!(
            start.elapsed().is_zero(),
            mode == Spawned && !get_swr().is_zero(),
            "served without waiting"
        );
        sleep(LOAD_DURATION * 2).await;
        call().await;
        assert_eq!(get_load_count(), 2, "an expired value is loaded again, once");
    });
}

/// Asserts that `calls` returns `expected` twice, with `count` loads in total.
pub(crate) fn assert_load_count<T: Debug + PartialEq>(
    count: u32,
    expected: T,
    calls: impl AsyncFn() -> T,
) {
    run_scenario(async || {
        assert_eq!(calls().await, expected);
        assert_eq!(calls().await, expected);
        assert_eq!(get_load_count(), count);
    });
}

/// Returns the mode of the only cache that has been used.
pub(crate) fn get_execution_mode() -> ExecutionMode {
    let caches = all_stats().caches;
    assert_eq!(caches.len(), 1);
    if caches[0].inline { Inline } else { Spawned }
}
