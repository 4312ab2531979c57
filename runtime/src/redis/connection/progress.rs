//! Timeouts that measure a server's silence, and not the time spent behind this process's own queue.

use std::io;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::RedisResult;

/// Silence is counted in ticks, so a stall of this thread counts as one tick however long it is.
const TICKS_PER_TIMEOUT: u32 = 4;

/// Counts the replies of all servers, and each completed step of connecting.
pub(in crate::redis) static TOTAL_PROGRESS: ProgressCounter = ProgressCounter::new();

/// Counts what has arrived on a connection.
pub(in crate::redis) struct ProgressCounter(AtomicU64);

impl ProgressCounter {
    pub(in crate::redis) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub(in crate::redis) fn record_progress(&self) {
        self.0.fetch_add(1, Relaxed);
        TOTAL_PROGRESS.0.fetch_add(1, Relaxed);
    }

    /// Runs `operation` until it completes, or until there has been no progress for `timeout`.
    pub(in crate::redis) async fn run_until_silent<T>(
        &self,
        timeout: Duration,
        operation: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let mut operation = pin!(operation);
        let (mut last_count, mut silent_tick_count) = (self.0.load(Relaxed), 0);
        while silent_tick_count < TICKS_PER_TIMEOUT {
            let tick = tokio::time::timeout(timeout / TICKS_PER_TIMEOUT, &mut operation);
            if let Ok(result) = tick.await {
                return result;
            }
            let count = self.0.load(Relaxed);
            silent_tick_count = if count == last_count { silent_tick_count + 1 } else { 0 };
            last_count = count;
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no reply within {timeout:?}")).into())
    }

    /// Like [`Self::run_until_silent`], and counts the success of `request` as progress.
    pub(in crate::redis) async fn wait_for_reply<T>(
        &self,
        timeout: Duration,
        request: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let reply = self.run_until_silent(timeout, request).await?;
        self.record_progress();
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn timeout_counts_from_last_progress() {
        let (counter, started_at) = (ProgressCounter::new(), Instant::now());
        let operation = async {
            for _ in 0..5 {
                sleep(Duration::from_millis(90)).await;
                counter.record_progress();
            }
            std::future::pending::<RedisResult<()>>().await
        };
        let error = counter.run_until_silent(Duration::from_millis(100), operation).await;
        assert!(error.unwrap_err().is_timeout());
        assert!((550..=575).contains(&started_at.elapsed().as_millis()));
    }
}
