use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

/// A boxed future. A recursive cached function returns one so that it can be spawned.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A duration in seconds.
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A duration in milliseconds.
pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Runs every task until it is idle. A paused clock advances only when all tasks are idle.
pub async fn run_until_idle() {
    sleep(millis(1)).await;
}

/// Returns the output of `future` and the time that it took.
pub async fn measure_elapsed<F: Future>(future: F) -> (F::Output, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}

/// Polls a future once, with the current task's waker.
pub async fn poll_once<F: Future>(mut future: Pin<&mut F>) -> Poll<F::Output> {
    poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await
}

/// Concurrent callers, each in its own task.
pub struct CallerSet<T>(pub Vec<JoinHandle<T>>);

/// Spawns `caller_count` tasks, passing each task's index to `call`.
pub fn spawn_callers<F>(caller_count: u64, call: impl Fn(u64) -> F) -> CallerSet<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    CallerSet((0..caller_count).map(|index| tokio::spawn(call(index))).collect())
}

impl<T> CallerSet<T> {
    /// Returns every caller's result, in spawn order.
    pub async fn join_all(self) -> Vec<T> {
        let mut results = Vec::new();
        for caller in self.0 {
            results.push(caller.await.expect("a caller panicked"));
        }
        results
    }

    /// Cancels every caller.
    pub async fn abort_all(self) {
        self.0.iter().for_each(JoinHandle::abort);
        run_until_idle().await;
    }
}

impl<T, E: std::fmt::Debug> CallerSet<Result<T, E>> {
    /// Returns every caller's value, and panics if any caller failed.
    pub async fn join_all_ok(self) -> Vec<T> {
        self.join_all().await.into_iter().map(Result::unwrap).collect()
    }
}
