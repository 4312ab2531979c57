//! Counters and waits that the tests share.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Counts the executions of a body.
pub(crate) struct LoadCounter(AtomicU32);

impl LoadCounter {
    pub(crate) const fn new() -> Self {
        LoadCounter(AtomicU32::new(0))
    }

    /// Returns the number of this load, starting at 1.
    pub(crate) fn record_load(&self) -> u32 {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub(crate) fn get_count(&self) -> u32 {
        self.0.load(SeqCst)
    }
}

/// Blocks until another thread makes `condition` true.
#[track_caller]
pub(crate) fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition was still false after 90 s");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) async fn sleep_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
