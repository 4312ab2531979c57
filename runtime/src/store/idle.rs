//! `time_to_idle`, with no write on the fast path.
//!
//! A read on the slow path opens a *read window*, a fraction of `time_to_idle`, and the fast path serves
//! the entry only within that window. The end of the window is therefore an upper bound on the time of
//! the last read: an entry never expires early, and is at most one window late.

use std::time::Duration;

use crate::time::{AtomicTimestamp, Timestamp};

const WINDOWS_PER_TIMEOUT: u32 = 16;

pub(crate) struct IdleTimer {
    timeout: Duration,
    window_end: AtomicTimestamp,
}

impl IdleTimer {
    pub(crate) fn new(timeout: Duration, now: Timestamp) -> Self {
        IdleTimer { timeout, window_end: AtomicTimestamp::new(now + timeout / WINDOWS_PER_TIMEOUT) }
    }

    pub(crate) fn get_window_end(&self) -> Timestamp {
        self.window_end.load()
    }

    /// Opens a new window if less than half of the current one remains, and returns the window's end.
    pub(super) fn record_read(&self, now: Timestamp) -> Timestamp {
        let window = self.timeout / WINDOWS_PER_TIMEOUT;
        if self.window_end.load() < now + window / 2 {
            self.window_end.store(now + window);
        }
        self.window_end.load()
    }

    /// The time at which the entry is idle, if hits may also have been served until `served_until`.
    pub(super) fn get_deadline(&self, served_until: Timestamp) -> Timestamp {
        self.window_end.load().max(served_until) + self.timeout
    }
}
