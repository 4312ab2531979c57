//! The origin limiter: a semaphore with priorities, a bounded queue, revocation and a circuit breaker.
//!
//! A load registers with the limiter, polls its [`Permit`] before each poll of its body, and releases
//! the permit with an outcome. A tokio `Semaphore` has neither priorities nor revocation.
//!
//! The limiter has no task or timer. A stalled holder may never be polled again, so every update
//! first revokes the permits whose stall deadline has passed, and a queued load is told when to poll.
//!
//! # Locking
//!
//! The limiter's mutex is a leaf lock. Wakers are cloned before it is acquired. They are woken or
//! dropped, and events are logged, after it is released.

mod circuit_breaker;
mod queue;
#[cfg(all(test, not(shuttle)))]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Duration;

pub(crate) use self::circuit_breaker::BreakerConfig;
use self::queue::PermitQueue;
pub(crate) use self::queue::{LimiterConfig, PermitOutcome, PermitPoll, Priority};
use crate::stats::{BreakerState, OriginStats};
use crate::support::sync::Mutex;
use crate::time::{LogRateLimiter, Timestamp, clock};

/// The shared state of one [`Origin`](crate::Origin).
pub(crate) struct OriginLimiter {
    config: LimiterConfig,
    queue: Mutex<PermitQueue>,
    /// Opening and closing are rate-limited separately, so that neither event suppresses the other.
    open_log_limiter: LogRateLimiter,
    close_log_limiter: LogRateLimiter,
}

impl OriginLimiter {
    pub(crate) fn new(config: LimiterConfig) -> Self {
        OriginLimiter {
            config,
            queue: Mutex::new(PermitQueue::new(config)),
            open_log_limiter: LogRateLimiter::default(),
            close_log_limiter: LogRateLimiter::default(),
        }
    }

    pub(crate) fn get_config(&self) -> &LimiterConfig {
        &self.config
    }

    /// Registers a load, which requests its permit at the first [`Permit::poll_acquire`]. The permit
    /// is revoked once the load has held it for `stall_timeout`.
    ///
    /// `root_load_id` is the [`Permit::get_root_load_id`] of the nearest enclosing load that uses this
    /// limiter, if there is one.
    pub(crate) fn register_load(
        self: &Arc<Self>,
        stall_timeout: Duration,
        root_load_id: Option<u64>,
    ) -> Permit {
        let (load_id, root_load_id) = self.queue.lock().register_load(stall_timeout, root_load_id);
        Permit { limiter: self.clone(), load_id, root_load_id, is_released: AtomicBool::new(false) }
    }

    pub(crate) fn get_stats(&self) -> OriginStats {
        self.update_queue(|queue| queue.get_stats())
    }

    /// Runs `update` under the lock, then runs its side effects outside the lock.
    fn update_queue<R>(&self, update: impl FnOnce(&mut PermitQueue) -> R) -> R {
        let now = clock::now();
        let mut queue = self.queue.lock();
        queue.start_update(now);
        let result = update(&mut queue);
        let effects = queue.finish_update();
        drop(queue);

        drop(effects.wakers);
        if let Some(state) = effects.breaker_transition {
            self.log_breaker_transition(state, now);
        }
        result
    }

    fn log_breaker_transition(&self, state: BreakerState, now: Timestamp) {
        let log_limiter = match state {
            BreakerState::Closed => &self.close_log_limiter,
            BreakerState::Open | BreakerState::HalfOpen => &self.open_log_limiter,
        };
        if log_limiter.try_acquire(now) {
            tracing::warn!(origin = self.config.name, "the circuit breaker is now {state}");
        }
    }
}

/// One load's registration with an [`OriginLimiter`].
///
/// Dropping an unreleased permit releases it with [`PermitOutcome::Cancelled`].
pub(crate) struct Permit {
    limiter: Arc<OriginLimiter>,
    load_id: u64,
    root_load_id: u64,
    /// Lets a repeated release, such as the one in `drop`, return without acquiring the lock.
    is_released: AtomicBool,
}

impl Permit {
    /// Returns the id of the outermost load on this limiter that waits for this load, or this load's
    /// own id if there is none.
    pub(crate) fn get_root_load_id(&self) -> u64 {
        self.root_load_id
    }

    /// Returns whether the load's body may be polled, and queues the load if it needs a permit.
    ///
    /// A queued load is promoted if `priority` precedes its current priority, and is never demoted.
    pub(crate) fn poll_acquire(&self, waker: &Waker, priority: Priority) -> PermitPoll {
        // The waker that remains in this variable is dropped after the lock is released.
        let mut waker = Some(waker.clone());
        self.limiter.update_queue(|queue| queue.poll_permit(self.load_id, priority, &mut waker))
    }

    /// Frees the permit while the load's body waits for a nested cached call, which could otherwise
    /// deadlock on the same limiter. Each call must be paired with [`Permit::resume_permit`].
    pub(crate) fn suspend_permit(&self) {
        self.limiter.update_queue(|queue| queue.suspend_permit(self.load_id));
    }

    /// Records the end of a nested call. After the last one, the next poll requests a permit again.
    pub(crate) fn resume_permit(&self) {
        self.limiter.queue.lock().resume_permit(self.load_id);
    }

    /// Unregisters the load and reports `outcome` to the circuit breaker. Later calls have no effect.
    pub(crate) fn release_with_outcome(&self, outcome: PermitOutcome) {
        if !self.is_released.swap(true, Ordering::Relaxed) {
            self.limiter.update_queue(|queue| queue.release_permit(self.load_id, outcome));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.release_with_outcome(PermitOutcome::Cancelled);
    }
}
