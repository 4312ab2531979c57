//! Real Redis servers and child processes on loopback, for the tests, the example and the benchmark.
#![cfg_attr(not(feature = "redis"), allow(missing_docs))]
#![cfg(feature = "redis")]

mod cluster;
mod process;
mod proxy;
mod sentinel;
mod server;

use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use process::Process;
pub use proxy::{Fault, Proxy};
pub use sentinel::SentinelGroup;
pub use server::{Server, find_free_port};

/// The timeout for an event that is expected immediately. It allows for an overloaded machine.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(30);

/// The timeout for a burst of writes, which takes a debug build tens of seconds of CPU time.
pub const BURST_TIMEOUT: Duration = Duration::from_mins(15);

/// Polls until `condition` returns true, and returns the elapsed time.
///
/// # Panics
///
/// If `condition` is still false after [`TEST_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TEST_TIMEOUT, "timed out waiting until {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
    start.elapsed()
}
