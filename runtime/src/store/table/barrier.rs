//! An asymmetric memory barrier: free for readers, and a system call for the reclaiming thread.
//!
//! An [`issue_light_barrier`] on one thread and an [`issue_heavy_barrier`] on another order memory as
//! two `SeqCst` fences do, provided that the loads after the light barrier are `SeqCst`.
//!
//! The process starts in `FENCE_MODE`, where both are fences. A background thread registers for the
//! system call, which blocks for several milliseconds, and then sets `SYSTEM_CALL_MODE`. That switch
//! needs no handshake: if a heavy barrier reads the old mode and a light barrier the new one, the
//! heavy barrier's fence precedes the reader's loads in the `SeqCst` order.
//!
//! Each system call takes microseconds and interrupts every core. While heavy barriers are frequent, a
//! background thread therefore *suspends* that mode. It makes readers fence (`SUSPENDING_MODE`), issues
//! one system call for those that read the mode earlier, and only then sets `FENCE_MODE`.
//!
//! If the system call fails later, as under a new seccomp filter, the process returns to fences for
//! good. Nothing can then flush a store that a reader has issued with no fence, so heavy barriers
//! wait `STORE_DRAIN_TIME` once. This is the one step that relies on hardware and not on the memory
//! model, which only says that stores become visible in finite time.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, compiler_fence, fence};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

const FENCE_MODE: u8 = 0;
const SYSTEM_CALL_MODE: u8 = 1;
/// Readers issue fences again, but stores from `SYSTEM_CALL_MODE` may not be visible yet.
const DRAINING_MODE: u8 = 2;
/// Readers issue fences again, and heavy barriers still make the system call.
const SUSPENDING_MODE: u8 = 3;

/// A store buffer drains within microseconds, and at every interrupt. This is two timer ticks at the
/// lowest tick rate of Linux.
const STORE_DRAIN_TIME: Duration = Duration::from_millis(20);

/// System calls are suspended while there are this many heavy barriers in each `RATE_INTERVAL`. At
/// that rate they would cost every core more than the fences do.
const MAX_SYSTEM_CALL_COUNT: u64 = 256;
const RATE_INTERVAL: Duration = Duration::from_millis(10);

static MODE: AtomicU8 = AtomicU8::new(FENCE_MODE);
static STATE: BarrierState = BarrierState::new(&MODE);

struct BarrierState {
    /// A static of its own, since every hit reads it and heavy barriers write to this struct.
    mode: &'static AtomicU8,
    heavy_barrier_count: AtomicU64,
    /// Every change of mode after the first is made under this lock.
    transition: Mutex<Transition>,
}

struct Transition {
    has_failed: bool,
    is_suspended: bool,
    /// When `heavy_barrier_count` last reached a multiple of `MAX_SYSTEM_CALL_COUNT`.
    counted_at: Option<Instant>,
}

/// Starts the switch to `SYSTEM_CALL_MODE`, once for each process. It does not wait for the result.
pub(super) fn start_registration() {
    static REGISTRATION: Once = Once::new();
    if !platform::IS_SUPPORTED {
        return;
    }
    REGISTRATION.call_once(|| {
        // If no thread can be spawned, the process stays in `FENCE_MODE`.
        try_spawn_thread(|| {
            if platform::register_process() && platform::fence_all_threads() {
                MODE.store(SYSTEM_CALL_MODE, SeqCst);
            }
        });
    });
}

#[inline(always)]
pub(super) fn issue_light_barrier() {
    compiler_fence(SeqCst);
    if MODE.load(SeqCst) != SYSTEM_CALL_MODE {
        std::hint::cold_path();
        fence(SeqCst);
    }
}

pub(super) fn issue_heavy_barrier() {
    let count = STATE.heavy_barrier_count.fetch_add(1, Relaxed);
    fence(SeqCst);
    match MODE.load(SeqCst) {
        FENCE_MODE => {}
        SYSTEM_CALL_MODE | SUSPENDING_MODE if platform::fence_all_threads() => {
            if count.is_multiple_of(MAX_SYSTEM_CALL_COUNT) {
                STATE.suspend_if_frequent(Instant::now());
            }
        }
        _ => STATE.fall_back_to_fences(),
    }
}

fn try_spawn_thread(run: impl FnOnce() + Send + 'static) -> bool {
    std::thread::Builder::new().name("stampede-fence".into()).spawn(run).is_ok()
}

impl BarrierState {
    const fn new(mode: &'static AtomicU8) -> Self {
        let transition = Transition { has_failed: false, is_suspended: false, counted_at: None };
        BarrierState {
            mode,
            heavy_barrier_count: AtomicU64::new(0),
            transition: Mutex::new(transition),
        }
    }

    fn lock_transition(&self) -> MutexGuard<'_, Transition> {
        self.transition.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Called after each `MAX_SYSTEM_CALL_COUNT` heavy barriers.
    fn suspend_if_frequent(&'static self, now: Instant) {
        let mut transition = self.lock_transition();
        let is_frequent =
            transition.counted_at.replace(now).is_some_and(|then| now - then < RATE_INTERVAL);
        if is_frequent && !transition.is_suspended && !transition.has_failed {
            transition.is_suspended = try_spawn_thread(|| {
                self.suspend_system_calls(platform::fence_all_threads);
                self.wait_for_low_rate();
                self.resume_system_calls();
            });
        }
    }

    fn suspend_system_calls(&self, fence_all_threads: impl FnOnce() -> bool) {
        let transition = self.lock_transition();
        if !transition.has_failed {
            self.mode.store(SUSPENDING_MODE, SeqCst);
            if fence_all_threads() {
                self.mode.store(FENCE_MODE, SeqCst);
            }
        }
    }

    fn wait_for_low_rate(&self) {
        loop {
            let count = self.heavy_barrier_count.load(Relaxed);
            std::thread::sleep(RATE_INTERVAL);
            if self.heavy_barrier_count.load(Relaxed) - count < MAX_SYSTEM_CALL_COUNT {
                return;
            }
        }
    }

    fn resume_system_calls(&self) {
        let mut transition = self.lock_transition();
        transition.is_suspended = false;
        if !transition.has_failed {
            self.mode.store(SYSTEM_CALL_MODE, SeqCst);
        }
    }

    /// Returns only once the earlier stores are visible, whichever thread has waited for that.
    fn fall_back_to_fences(&self) {
        let mut transition = self.lock_transition();
        if !std::mem::replace(&mut transition.has_failed, true) {
            self.mode.store(DRAINING_MODE, SeqCst);
            std::thread::sleep(STORE_DRAIN_TIME);
            self.mode.store(FENCE_MODE, SeqCst);
        }
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
mod platform {
    use rustix::thread::{MembarrierCommand, membarrier};

    pub(super) const IS_SUPPORTED: bool = true;

    pub(super) fn register_process() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
    }

    pub(super) fn fence_all_threads() -> bool {
        membarrier(MembarrierCommand::PrivateExpedited).is_ok()
    }
}

#[cfg(all(windows, not(miri)))]
mod platform {
    // SAFETY: the function has no parameters, no result and no preconditions.
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn FlushProcessWriteBuffers();
    }

    pub(super) const IS_SUPPORTED: bool = true;

    pub(super) fn register_process() -> bool {
        true
    }

    pub(super) fn fence_all_threads() -> bool {
        FlushProcessWriteBuffers();
        true
    }
}

#[cfg(any(miri, not(any(target_os = "linux", windows))))]
mod platform {
    pub(super) const IS_SUPPORTED: bool = false;

    pub(super) fn register_process() -> bool {
        false
    }

    pub(super) fn fence_all_threads() -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suspension_sets_fence_mode_only_after_system_call_and_never_undoes_fallback() {
        static MODE: AtomicU8 = AtomicU8::new(SYSTEM_CALL_MODE);
        let state = BarrierState::new(&MODE);
        for (succeeds, expected) in [(true, FENCE_MODE), (false, SUSPENDING_MODE)] {
            state.suspend_system_calls(|| {
                assert_eq!(MODE.load(SeqCst), SUSPENDING_MODE);
                succeeds
            });
            assert_eq!(MODE.load(SeqCst), expected);
            state.resume_system_calls();
            assert_eq!(MODE.load(SeqCst), SYSTEM_CALL_MODE);
        }
        state.fall_back_to_fences();
        state.suspend_system_calls(|| false);
        state.resume_system_calls();
        assert_eq!(MODE.load(SeqCst), FENCE_MODE);
    }
}
