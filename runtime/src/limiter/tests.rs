use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Wake;

use tokio::time::advance;

use super::PermitOutcome::{Cancelled, Failure, Success};
use super::Priority::{Background, Foreground};
use super::*;
use crate::types::Error;

const SECOND: Duration = Duration::from_secs(1);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const OPEN_DURATION: Duration = Duration::from_secs(10);

const ONE_PERMIT: LimiterConfig =
    LimiterConfig { name: "db", max_concurrency: Some(1), max_queue_length: None, breaker: None };

fn create_limiter(config: LimiterConfig) -> Arc<OriginLimiter> {
    Arc::new(OriginLimiter::new(config))
}

fn create_limiter_with_breaker(failure_threshold: u32) -> Arc<OriginLimiter> {
    let breaker = Some(BreakerConfig { failure_threshold, open_duration: OPEN_DURATION });
    create_limiter(LimiterConfig { breaker, ..ONE_PERMIT })
}

/// Registers a load and polls its permit once.
fn start_load(limiter: &Arc<OriginLimiter>, priority: Priority) -> Permit {
    let permit = limiter.register_load(STALL_TIMEOUT, None);
    _ = permit.poll_acquire(Waker::noop(), priority);
    permit
}

/// Polls with the lowest priority, which does not promote a queued load.
fn poll_permit(permit: &Permit) -> PermitPoll {
    permit.poll_acquire(Waker::noop(), Background)
}

fn is_ready(permit: &Permit) -> bool {
    matches!(poll_permit(permit), PermitPoll::Ready)
}

#[track_caller]
fn get_retry_time(permit: &Permit) -> Timestamp {
    match poll_permit(permit) {
        PermitPoll::Pending { retry_at } => retry_at,
        poll => panic!("expected `Pending`, found {poll:?}"),
    }
}

#[track_caller]
fn get_rejection(permit: &Permit) -> Error {
    match poll_permit(permit) {
        PermitPoll::Rejected(error) => error,
        poll => panic!("expected `Rejected`, found {poll:?}"),
    }
}

async fn create_half_open_limiter() -> Arc<OriginLimiter> {
    let limiter = create_limiter_with_breaker(1);
    start_load(&limiter, Foreground).release_with_outcome(Failure);
    advance(OPEN_DURATION).await;
    limiter
}

/// A waker that counts its wakeups, and panics if it is woken or dropped under the limiter's lock.
struct CheckedWaker {
    limiter: Arc<OriginLimiter>,
    wake_count: Arc<AtomicUsize>,
}

impl Wake for CheckedWaker {
    fn wake(self: Arc<Self>) {
        assert!(self.limiter.queue.try_lock().is_ok(), "waker woken under the lock");
        self.wake_count.fetch_add(1, Relaxed);
    }
}

impl Drop for CheckedWaker {
    fn drop(&mut self) {
        assert!(self.limiter.queue.try_lock().is_ok(), "waker dropped under the lock");
    }
}

/// Polls a queued permit with a waker that only the limiter retains. Returns its wakeup count.
fn register_waker(permit: &Permit) -> Arc<AtomicUsize> {
    let wake_count = Arc::<AtomicUsize>::default();
    let waker = CheckedWaker { limiter: permit.limiter.clone(), wake_count: wake_count.clone() };
    let poll = permit.poll_acquire(&Arc::new(waker).into(), Background);
    assert!(matches!(poll, PermitPoll::Pending { .. }), "{poll:?}");
    wake_count
}

#[tokio::test(start_paused = true)]
async fn release_wakes_latest_waker_outside_lock() {
    let limiter = create_limiter(ONE_PERMIT);
    let [holder, queued] = [Foreground; 2].map(|priority| start_load(&limiter, priority));
    let replaced_count = register_waker(&queued);
    let latest_count = register_waker(&queued);

    holder.release_with_outcome(Success);
    assert_eq!((replaced_count.load(Relaxed), latest_count.load(Relaxed)), (0, 1));
    assert!(is_ready(&queued));
}

#[tokio::test(start_paused = true)]
async fn drop_releases_permit_and_queue_position() {
    let limiter = create_limiter(ONE_PERMIT);
    let [holder, first, second] = [Foreground; 3].map(|priority| start_load(&limiter, priority));
    drop(first);
    drop(holder);
    assert!(is_ready(&second));
    assert_eq!(limiter.get_stats().queued, 0);
}

#[tokio::test(start_paused = true)]
async fn permits_are_granted_by_priority_then_registration_order() {
    let limiter = create_limiter(ONE_PERMIT);
    let [mut holder, background, promoted, foreground] =
        [Foreground, Background, Background, Foreground]
            .map(|priority| start_load(&limiter, priority));
    _ = promoted.poll_acquire(Waker::noop(), Foreground);

    for next in [promoted, foreground, background] {
        assert!(!is_ready(&next));
        holder.release_with_outcome(Success);
        assert!(is_ready(&next));
        holder = next;
    }
}

#[tokio::test(start_paused = true)]
async fn full_queue_rejects_background_load_before_foreground_load() {
    let limiter = create_limiter(LimiterConfig { max_queue_length: Some(1), ..ONE_PERMIT });
    let [_holder, background, foreground, overflow] =
        [Foreground, Background, Foreground, Foreground]
            .map(|priority| start_load(&limiter, priority));
    assert!(matches!(get_rejection(&background), Error::Busy { .. }));
    assert!(matches!(get_rejection(&overflow), Error::Busy { .. }));
    assert!(matches!(poll_permit(&foreground), PermitPoll::Pending { .. }));
}

#[tokio::test(start_paused = true)]
async fn suspended_load_requeues_first_after_its_last_nested_call() {
    let limiter = create_limiter(ONE_PERMIT);
    let [older, parent] = [(); 2].map(|()| limiter.register_load(STALL_TIMEOUT, None));
    assert!(is_ready(&parent));
    parent.suspend_permit();
    parent.suspend_permit();
    let holder = start_load(&limiter, Foreground);
    _ = older.poll_acquire(Waker::noop(), Foreground);

    parent.resume_permit();
    assert!(is_ready(&parent), "the body must be polled to drive its remaining nested call");
    parent.resume_permit();
    assert!(!is_ready(&parent));
    holder.release_with_outcome(Success);
    assert!(is_ready(&parent) && !is_ready(&older));
}

#[tokio::test(start_paused = true)]
async fn stalled_holder_loses_permit_and_counts_as_one_failure() {
    let limiter = create_limiter_with_breaker(2);
    let [stalled, queued] = [Foreground; 2].map(|priority| start_load(&limiter, priority));
    assert_eq!(get_retry_time(&queued), clock::now() + STALL_TIMEOUT);

    advance(STALL_TIMEOUT).await;
    assert!(is_ready(&queued) && is_ready(&stalled));
    stalled.release_with_outcome(Failure);
    assert_eq!(limiter.get_stats().breaker, BreakerState::Closed);
    queued.release_with_outcome(Failure);
    assert_eq!(limiter.get_stats().breaker, BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn only_first_queued_load_retries_at_earliest_stall_deadline() {
    let limiter = create_limiter(LimiterConfig { max_concurrency: Some(2), ..ONE_PERMIT });
    let earliest_deadline = clock::now() + STALL_TIMEOUT;
    let _older_holder = start_load(&limiter, Foreground);
    advance(SECOND).await;
    let [_newer_holder, first, second, third] =
        [Foreground; 4].map(|priority| start_load(&limiter, priority));
    assert_eq!(get_retry_time(&first), earliest_deadline);
    assert_eq!(get_retry_time(&second), earliest_deadline + SECOND);

    let wake_counts = [&second, &third].map(register_waker);
    drop(first);
    assert_eq!(wake_counts.map(|count| count.load(Relaxed)), [1, 0]);
    assert_eq!(get_retry_time(&second), earliest_deadline);
}

#[tokio::test(start_paused = true)]
async fn success_resets_failure_count_and_cancellation_does_not() {
    let limiter = create_limiter_with_breaker(2);
    for outcome in [Failure, Success, Failure, Cancelled] {
        start_load(&limiter, Foreground).release_with_outcome(outcome);
        assert_eq!(limiter.get_stats().breaker, BreakerState::Closed);
    }
    start_load(&limiter, Foreground).release_with_outcome(Failure);
    assert_eq!(limiter.get_stats().breaker, BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn opening_breaker_rejects_queued_loads_except_resuming_loads() {
    let limiter = create_limiter_with_breaker(1);
    let resuming = start_load(&limiter, Foreground);
    resuming.suspend_permit();
    let [holder, queued] = [Foreground; 2].map(|priority| start_load(&limiter, priority));
    resuming.resume_permit();
    assert!(!is_ready(&resuming));

    holder.release_with_outcome(Failure);
    assert!(is_ready(&resuming));
    assert_eq!(get_rejection(&queued).retry_after(), Some(OPEN_DURATION));

    // This load started before the breaker opened, so its success does not close the breaker.
    resuming.release_with_outcome(Success);
    advance(SECOND).await;
    let error = get_rejection(&start_load(&limiter, Foreground));
    assert_eq!(error.retry_after(), Some(OPEN_DURATION - SECOND));
}

#[tokio::test(start_paused = true)]
async fn probe_outcome_determines_breaker_state() {
    for (outcome, expected_state) in [
        (Success, BreakerState::Closed),
        (Failure, BreakerState::Open),
        (Cancelled, BreakerState::HalfOpen),
    ] {
        let limiter = create_half_open_limiter().await;
        let [probe, other] = [Foreground; 2].map(|priority| start_load(&limiter, priority));
        assert!(matches!(get_rejection(&other), Error::CircuitOpen { .. }));
        probe.release_with_outcome(outcome);
        assert_eq!(limiter.get_stats().breaker, expected_state);
        assert_eq!(is_ready(&start_load(&limiter, Foreground)), outcome != Failure);
    }
}

#[tokio::test(start_paused = true)]
async fn half_open_breaker_admits_nested_loads_of_probe() {
    let limiter = create_half_open_limiter().await;
    let probe = start_load(&limiter, Foreground);
    probe.suspend_permit();
    let nested = limiter.register_load(STALL_TIMEOUT, Some(probe.get_root_load_id()));
    assert_eq!(nested.get_root_load_id(), probe.get_root_load_id());
    assert!(is_ready(&nested));
}

#[tokio::test(start_paused = true)]
async fn suspended_probe_is_replaced_after_stall_timeout() {
    let limiter = create_half_open_limiter().await;
    let probe = start_load(&limiter, Foreground);
    probe.suspend_permit();
    advance(STALL_TIMEOUT - SECOND).await;
    assert!(!is_ready(&start_load(&limiter, Foreground)));
    advance(SECOND).await;
    assert!(is_ready(&start_load(&limiter, Foreground)));
}

#[tokio::test(start_paused = true)]
async fn register_load_ignores_released_root() {
    let limiter = create_limiter(ONE_PERMIT);
    let released_root_id = start_load(&limiter, Foreground).get_root_load_id();
    let permit = limiter.register_load(STALL_TIMEOUT, Some(released_root_id));
    assert_ne!(permit.get_root_load_id(), released_root_id);
}
