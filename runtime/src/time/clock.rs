//! The precise clock, which is tokio's, and a cheaper upper bound on it for hits.
//!
//! The upper bound is the kernel's coarse clock plus a margin. That clock does not follow a paused
//! tokio clock, so once a pause is detected the precise clock serves as the bound too. A program that
//! is built without tokio's `test-util` cannot pause it, and pays nothing for that detection.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle};

use super::Timestamp;

/// The range before the first reading, for a clock that was paused earlier and for the age of a
/// value from another process.
const EPOCH_OFFSET_NANOS: u64 = 1 << 60;

/// Far more than the kernel's tick (1 to 10 ms), by which the coarse clock lags the precise clock.
const MAX_COARSE_LAG_NANOS: u64 = 100_000_000;

/// The most by which [`get_time_upper_bound`] exceeds [`now`].
pub(crate) const MAX_UPPER_BOUND_ERROR: Duration = Duration::from_nanos(2 * MAX_COARSE_LAG_NANOS);

/// About the duration of one read of the precise clock.
const CLOCK_READ_TOLERANCE: Duration = Duration::from_nanos(100);

/// Whether tokio has its `test-util` feature. That feature adds the inherent method `start_paused`, which
/// takes precedence over this trait's and returns a reference.
const CAN_BE_PAUSED: bool = {
    #[allow(dead_code)]
    trait WithoutTestUtil {
        fn start_paused(&mut self, _: bool) {}
    }
    impl WithoutTestUtil for Builder {}
    const fn has_result<R>(_: fn(&'static mut Builder) -> R) -> bool {
        size_of::<R>() != 0
    }
    has_result(|builder| builder.start_paused(true))
};

/// The coarse clock is read first, so `now()` never exceeds the clock that the coarse one lags.
static EPOCH: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| {
    let nanos = EPOCH_OFFSET_NANOS + read_coarse_clock().unwrap_or(0);
    (Timestamp::from_nanos(nanos), Instant::now())
});

/// Set permanently once any runtime's clock is found to be paused.
static IS_PAUSED_CLOCK_DETECTED: AtomicBool = AtomicBool::new(false);

fn from_instant(instant: Instant) -> Timestamp {
    let (timestamp, epoch) = *EPOCH;
    match instant.checked_duration_since(epoch) {
        Some(elapsed) => timestamp + elapsed,
        None => timestamp - (epoch - instant),
    }
}

/// Once any runtime has paused its clock, tokio's clock panics on a thread whose tokio context is
/// destroyed, and a panic in a thread-local's destructor aborts the process. The check for that writes
/// to the runtime's reference count, so a release build makes it only after it has detected a pause.
fn read_precise_clock() -> Instant {
    let may_be_paused = cfg!(debug_assertions) || IS_PAUSED_CLOCK_DETECTED.load(Relaxed);
    if may_be_paused && Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
    {
        return Instant::now();
    }
    tokio::time::Instant::now().into_std()
}

#[inline]
pub(crate) fn now() -> Timestamp {
    read_unpausable_clock().unwrap_or_else(|| from_instant(read_precise_clock()))
}

/// The precise clock, if it is known to be the kernel's, without the conversions of `Instant`.
#[inline]
fn read_unpausable_clock() -> Option<Timestamp> {
    cfg_select! {
        target_os = "linux" => (!CAN_BE_PAUSED).then(|| {
            Timestamp::from_nanos(EPOCH_OFFSET_NANOS + read_kernel_clock(rustix::time::ClockId::Monotonic))
        }),
        _ => None,
    }
}

/// [`now`], for a timestamp that will be stored in an entry.
///
/// Tokio does not expose whether its clock is paused, but only a running clock reads between two
/// readings of the system clock, or just after the first.
#[inline]
pub(crate) fn get_time_and_detect_pause() -> Timestamp {
    if !CAN_BE_PAUSED {
        return now();
    }
    let before = Instant::now();
    let reading = read_precise_clock();
    let is_running = reading >= before
        && (reading <= before + CLOCK_READ_TOLERANCE || reading <= Instant::now());
    if !is_running && !IS_PAUSED_CLOCK_DETECTED.load(Relaxed) {
        IS_PAUSED_CLOCK_DETECTED.store(true, Relaxed);
    }
    from_instant(reading)
}

/// [`get_time_and_detect_pause`], for code that can run in a thread-local's destructor. Tokio's test
/// clock panics there once tokio's own thread-local is destroyed, and that panic aborts the process.
#[inline]
pub(crate) fn get_time_in_any_context() -> Timestamp {
    if !CAN_BE_PAUSED {
        return now();
    }
    match Handle::try_current() {
        Ok(_) => get_time_and_detect_pause(),
        Err(_) => from_instant(Instant::now()),
    }
}

/// A time that [`now`] has not passed, at a fifth of the cost where there is a coarse clock.
#[inline]
pub(crate) fn get_time_upper_bound() -> Timestamp {
    get_coarse_time(MAX_COARSE_LAG_NANOS)
}

/// A time that lags [`now`] by at most the kernel's tick, at the cost of [`get_time_upper_bound`].
#[inline]
pub(crate) fn get_approximate_time() -> Timestamp {
    get_coarse_time(0)
}

#[inline]
fn get_coarse_time(margin_nanos: u64) -> Timestamp {
    match read_coarse_clock() {
        Some(nanos) if !(CAN_BE_PAUSED && IS_PAUSED_CLOCK_DETECTED.load(Relaxed)) => {
            Timestamp::from_nanos(EPOCH_OFFSET_NANOS + margin_nanos + nanos)
        }
        _ => now(),
    }
}

/// Debug builds have no coarse clock, so that a test can pause tokio's clock at any time.
#[inline]
fn read_coarse_clock() -> Option<u64> {
    cfg_select! {
        target_os = "linux" => {
            (!cfg!(debug_assertions)).then(|| read_kernel_clock(rustix::time::ClockId::MonotonicCoarse))
        }
        _ => None,
    }
}

#[cfg(target_os = "linux")]
#[inline]
fn read_kernel_clock(id: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(id);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_util_is_detected() {
        const { assert!(CAN_BE_PAUSED) };
    }

    #[test]
    fn upper_bound_is_never_before_precise_time() {
        for _ in 0..100_000 {
            let precise = now();
            assert!(get_time_upper_bound() >= precise);
        }
    }
}
