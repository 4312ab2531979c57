//! The number of wakeups, and wakers that panic or call the cache.

use super::prelude::*;

use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake, Waker};

const WAITER_COUNT: u64 = 1_000;

/// The bound on the mean number of polls per waiter. Quadratic work exceeds it many times over.
const MAX_POLLS_PER_WAITER: u64 = 20;

static CACHE: Cache<(), u64> = Cache::new();

#[stampede_cached(ttl = "1h", skip(db), cache = CACHE)]
async fn get(db: &Db) -> Result<u64, MockError> {
    db.read().await
}

#[derive(Clone, Default)]
struct PollCounter(Arc<AtomicU64>);

impl PollCounter {
    async fn count_polls<F: Future>(self, call: F) -> F::Output {
        let mut call = pin!(call);
        poll_fn(|cx| {
            self.0.fetch_add(1, SeqCst);
            call.as_mut().poll(cx)
        })
        .await
    }

    #[track_caller]
    fn assert_linear(&self) {
        let poll_count = self.0.load(SeqCst);
        assert!(
            poll_count <= MAX_POLLS_PER_WAITER * WAITER_COUNT,
            "{poll_count} polls for {WAITER_COUNT} waiters"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn repeated_leader_cancellation_costs_constant_polls_per_waiter() {
    let (_guard, db, counter) = (isolate(), create_mock_db(20_000), PollCounter::default());
    let callers = spawn_callers(WAITER_COUNT, |_| counter.clone().count_polls(get(db)));
    let (last, others) = callers.0.split_last().unwrap();
    for caller in others {
        sleep(millis(2)).await;
        caller.abort();
    }
    sleep(secs(21)).await;
    assert!(last.is_finished());
    counter.assert_linear();
}

#[tokio::test(start_paused = true)]
async fn unshared_failures_cost_constant_polls_per_waiter() {
    let (_guard, db, counter) = (isolate(), create_mock_db(0), PollCounter::default());
    // Distinct delays make each load end in a separate scheduler tick.
    let delays = (0..WAITER_COUNT).map(|index| millis(10 + index));
    db.enqueue_behaviors(delays.map(MockBehavior::FailAfter));
    let callers = spawn_callers(WAITER_COUNT, |_| counter.clone().count_polls(get(db)));
    assert!(callers.join_all().await.iter().all(Result::is_err));
    counter.assert_linear();
}

#[tokio::test(start_paused = true)]
async fn repeated_invalidation_costs_constant_polls_per_waiter() {
    let (_guard, db, counter) = (isolate(), create_mock_db(5_000), PollCounter::default());
    let mut callers = Vec::new();
    for _ in 0..WAITER_COUNT {
        callers.push(spawn(counter.clone().count_polls(get(db))));
        run_until_idle().await;
        CACHE.invalidate(&());
    }
    CallerSet(callers).join_all_ok().await;
    counter.assert_linear();
}

#[tokio::test(start_paused = true)]
async fn takeover_passes_thousand_unpolled_waiters_within_milliseconds() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    db.enqueue_behaviors([MockBehavior::PanicAfter(secs(1))]);
    spawn(get(db));
    run_until_idle().await;
    let mut unpolled_calls: Vec<_> = (0..WAITER_COUNT).map(|_| Box::pin(get(db))).collect();
    for call in &mut unpolled_calls {
        let call = tokio::task::unconstrained(call);
        assert!(pin!(call).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    let (value, elapsed) = measure_elapsed(get(db)).await;
    assert!(value == Ok(1) && elapsed < millis(1_050), "{value:?} after {elapsed:?}");
}

/// A waker that runs user code when it is woken and when it is dropped.
struct CallbackWaker {
    on_wake: fn(),
    on_drop: fn(),
}

impl Wake for CallbackWaker {
    fn wake(self: Arc<Self>) {
        (self.on_wake)();
    }
}

impl Drop for CallbackWaker {
    fn drop(&mut self) {
        (self.on_drop)();
    }
}

impl CallbackWaker {
    /// Polls `call` once, so that the cache owns every remaining reference to this waker.
    fn register(self, call: &mut BoxFuture<'_, Result<u64, MockError>>) {
        let waker = Waker::from(Arc::new(self));
        assert!(call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    }
}

fn call_cache() {
    _ = (CACHE.stats(), CACHE.peek(&()));
    CACHE.expire(&());
}

#[test]
fn waker_can_call_cache_when_woken_replaced_or_dropped() {
    for behavior in [MockBehavior::Delay(millis(10)), MockBehavior::FailAfter(millis(10))] {
        run_with_watchdog(async || {
            let (_guard, db) = (isolate(), create_mock_db(10));
            db.enqueue_behaviors([behavior]);
            let leader = spawn(get(db));
            run_until_idle().await;
            let mut calls: [BoxFuture<_>; 2] = [Box::pin(get(db)), Box::pin(get(db))];
            for index in [0, 0, 1] {
                CallbackWaker { on_wake: call_cache, on_drop: call_cache }
                    .register(&mut calls[index]);
            }
            let [waiter, cancelled_waiter] = calls;
            drop(cancelled_waiter);
            _ = leader.await.unwrap();
            assert_eq!(waiter.await, Ok(1));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn waker_panic_does_not_fail_or_block_other_callers() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    let leader = spawn(get(db));
    run_until_idle().await;
    let mut faulty_calls: [BoxFuture<_>; 2] = [Box::pin(get(db)), Box::pin(get(db))];
    for call in &mut faulty_calls {
        CallbackWaker { on_wake: || panic!("in a waker"), on_drop: || () }.register(call);
    }
    let waiters = spawn_callers(5, |_| get(db));
    assert_eq!(timeout(secs(1), waiters.join_all_ok()).await.unwrap(), [1; 5]);
    assert_eq!((leader.await.unwrap(), db.get_call_count()), (Ok(1), 1));
}
