use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

/// A mock backend that stores one number, counts its reads and injects faults. Clones share state.
#[derive(Clone)]
pub struct MockOrigin(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    value: u64,
    latency: Duration,
    is_failing: bool,
    behaviors: VecDeque<MockBehavior>,
    start_times: Vec<Instant>,
    active_count: usize,
    max_concurrency: usize,
}

/// Overrides the default behaviour of one read.
pub enum MockBehavior {
    /// Returns a [`MockError`].
    Fail,
    /// Returns a [`MockError`] after this delay.
    FailAfter(Duration),
    /// Panics.
    Panic,
    /// Panics after this delay.
    PanicAfter(Duration),
    /// Never completes.
    Hang,
    /// Succeeds after this delay, which replaces the origin's latency.
    Delay(Duration),
    /// Succeeds when its [`Latch`] is released.
    WaitForSignal(oneshot::Receiver<()>),
}

/// Blocks one read, after that read has sampled the value.
pub struct Latch(oneshot::Sender<()>);

impl Latch {
    /// Unblocks the read and runs every task until it is idle.
    pub async fn release_read(self) {
        _ = self.0.send(());
        crate::run_until_idle().await;
    }
}

/// A failed read, with its sequence number counted from one. The type is not `Clone`.
#[derive(Debug, PartialEq)]
pub struct MockError(pub usize);

impl fmt::Display for MockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read {} failed", self.0)
    }
}

impl std::error::Error for MockError {}

struct ActiveRead<'a>(&'a MockOrigin);

impl Drop for ActiveRead<'_> {
    fn drop(&mut self) {
        self.0.lock_state().active_count -= 1;
    }
}

impl MockOrigin {
    /// Creates an origin whose value is 1 and whose reads take `latency`.
    pub fn new(latency: Duration) -> Self {
        MockOrigin(Arc::new(Mutex::new(State { value: 1, latency, ..State::default() })))
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Returns the value that was current when the read started.
    pub async fn read(&self) -> Result<u64, MockError> {
        let (value, read_number, latency, behavior) = {
            let mut state = self.lock_state();
            state.start_times.push(Instant::now());
            state.active_count += 1;
            state.max_concurrency = state.max_concurrency.max(state.active_count);
            let behavior =
                state.behaviors.pop_front().or(state.is_failing.then_some(MockBehavior::Fail));
            (state.value, state.start_times.len(), state.latency, behavior)
        };
        let _active_read = ActiveRead(self);
        if !latency.is_zero()
            && !matches!(behavior, Some(MockBehavior::Delay(_) | MockBehavior::WaitForSignal(_)))
        {
            sleep(latency).await;
        }
        match behavior {
            None => {}
            Some(MockBehavior::Fail) => return Err(MockError(read_number)),
            Some(MockBehavior::FailAfter(delay)) => {
                sleep(delay).await;
                return Err(MockError(read_number));
            }
            Some(MockBehavior::Panic) => panic!("the mock origin panicked"),
            Some(MockBehavior::PanicAfter(delay)) => {
                sleep(delay).await;
                panic!("the mock origin panicked")
            }
            Some(MockBehavior::Hang) => std::future::pending().await,
            Some(MockBehavior::Delay(delay)) => sleep(delay).await,
            Some(MockBehavior::WaitForSignal(latch)) => _ = latch.await,
        }
        Ok(value)
    }

    /// Calls [`read`](Self::read) and maps a value of zero to `None`.
    pub async fn read_optional(&self) -> Result<Option<u64>, MockError> {
        Ok(Some(self.read().await?).filter(|value| *value != 0))
    }

    /// Sets the value that later reads return.
    pub fn set_value(&self, value: u64) {
        self.lock_state().value = value;
    }

    /// Sets whether reads with no enqueued behaviour fail.
    pub fn set_failing(&self, is_failing: bool) {
        self.lock_state().is_failing = is_failing;
    }

    /// Enqueues one behaviour for each of the next reads.
    pub fn enqueue_behaviors(&self, behaviors: impl IntoIterator<Item = MockBehavior>) {
        self.lock_state().behaviors.extend(behaviors);
    }

    /// Blocks the next read that has no enqueued behaviour.
    pub fn block_next_read(&self) -> Latch {
        let (sender, receiver) = oneshot::channel();
        self.enqueue_behaviors([MockBehavior::WaitForSignal(receiver)]);
        Latch(sender)
    }

    /// Returns the number of reads that have started.
    pub fn get_call_count(&self) -> usize {
        self.lock_state().start_times.len()
    }

    /// Returns the start time of each read.
    pub fn get_start_times(&self) -> Vec<Instant> {
        self.lock_state().start_times.clone()
    }

    /// Returns the number of reads in progress.
    pub fn get_active_count(&self) -> usize {
        self.lock_state().active_count
    }

    /// Returns the maximum number of concurrent reads so far.
    pub fn get_max_concurrency(&self) -> usize {
        self.lock_state().max_concurrency
    }
}
