use std::panic::resume_unwind;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

const WATCHDOG_TIMEOUT: Duration = Duration::from_secs(60);

/// Creates a current-thread runtime whose clock is paused.
pub fn create_paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Runs `test` on a paused runtime in a new thread, so that a deadlock fails the test.
pub fn run_with_watchdog(test: impl AsyncFnOnce() + Send + 'static) {
    let (sender, receiver) = channel::<()>();
    let thread = std::thread::spawn(move || {
        let _disconnect_on_exit = sender;
        create_paused_runtime().block_on(test());
    });
    let is_blocked = receiver.recv_timeout(WATCHDOG_TIMEOUT) == Err(RecvTimeoutError::Timeout);
    assert!(!is_blocked, "the test thread is still blocked after {WATCHDOG_TIMEOUT:?}");
    if let Err(payload) = thread.join() {
        resume_unwind(payload);
    }
}
