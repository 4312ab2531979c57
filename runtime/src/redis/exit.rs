//! Flushes pending writes when the process exits normally.
//!
//! The hook runs after the main thread's thread-locals are destroyed, so it polls shared state and
//! uses neither tokio nor `tracing` on that thread.

use std::ffi::c_int;
use std::thread;
use std::time::{Duration, Instant};

use super::connection::state::SharedConnection;

const FLUSH_TIMEOUT: Duration = Duration::from_millis(900);
const LOG_TIMEOUT: Duration = Duration::from_millis(100);

// SAFETY: this is the C standard's signature. Registering a function that never unwinds has no
// precondition.
#[expect(unsafe_code, reason = "std has no exit hook")]
unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> c_int;
}

pub(super) fn register_exit_hook() {
    if atexit(flush_at_exit) != 0 {
        tracing::warn!("`atexit` failed; await each invalidation before the process exits");
    }
}

extern "C" fn flush_at_exit() {
    let Some(connection) = SharedConnection::get() else { return };
    let (expires_at, point) = (Instant::now() + FLUSH_TIMEOUT, connection.get_flush_point());
    poll_until(expires_at, || connection.has_finished_stores(point));
    // A finished store may have queued an invalidation.
    let point = connection.get_flush_point();
    poll_until(expires_at, || connection.count_unacknowledged_writes(point) == 0);
    let write_count = connection.count_unacknowledged_writes(point);
    if write_count == 0 {
        return;
    }
    let logger = thread::Builder::new().spawn(move || {
        tracing::error!(
            write_count,
            "the process exits with invalidations that Redis has not confirmed; other processes \
             may serve the old values until they expire"
        );
    });
    if let Ok(logger) = logger {
        poll_until(Instant::now() + LOG_TIMEOUT, || logger.is_finished());
    }
}

fn poll_until(expires_at: Instant, is_done: impl Fn() -> bool) {
    while !is_done() && Instant::now() < expires_at {
        thread::sleep(Duration::from_millis(1));
    }
}
