//! A rate limit for warnings.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Timestamp;

const MIN_INTERVAL: Duration = Duration::from_secs(10);

/// Allows one log line in each [`MIN_INTERVAL`].
#[derive(Default)]
pub(crate) struct LogRateLimiter {
    next_allowed_nanos: AtomicU64,
}

impl LogRateLimiter {
    pub(crate) fn try_acquire(&self, now: Timestamp) -> bool {
        let advance =
            |allowed| (now.as_nanos() >= allowed).then(|| (now + MIN_INTERVAL).as_nanos());
        self.next_allowed_nanos.try_update(Relaxed, Relaxed, advance).is_ok()
    }
}
