//! The body of every cached function. By default it yields once.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

static IS_DELAY_ENABLED: AtomicBool = AtomicBool::new(false);
static IS_YIELD_ENABLED: AtomicBool = AtomicBool::new(true);
static MOCK_ORIGIN: Mutex<MockOrigin> = Mutex::new(MockOrigin::with_delay(Duration::ZERO));

/// An origin that sleeps for `delay` and records its calls.
pub(crate) struct MockOrigin {
    delay: Duration,
    /// The result of a load that starts now.
    pub(crate) result: Result<u64, OriginError>,
    pub(crate) call_count: u32,
    pub(crate) last_completion_time: Option<Instant>,
}

impl MockOrigin {
    const fn with_delay(delay: Duration) -> Self {
        Self { delay, result: Ok(1), call_count: 0, last_completion_time: None }
    }
}

/// Makes later loads take `delay`, and resets the recorded calls.
pub(crate) fn reset_with_delay(delay: Duration) {
    *lock_mock_origin() = MockOrigin::with_delay(delay);
    IS_DELAY_ENABLED.store(true, Relaxed);
}

/// Makes later loads complete at their first poll.
pub(crate) fn disable_yield() {
    IS_YIELD_ENABLED.store(false, Relaxed);
}

pub(crate) fn lock_mock_origin() -> MutexGuard<'static, MockOrigin> {
    MOCK_ORIGIN.lock().unwrap()
}

pub(crate) async fn load<V: Value>() -> Result<V, OriginError> {
    if IS_DELAY_ENABLED.load(Relaxed) {
        // The future is boxed so that its timer does not enlarge the futures of the timed
        // benchmarks.
        return Box::pin(load_with_delay()).await.map(V::new);
    }
    if IS_YIELD_ENABLED.load(Relaxed) {
        tokio::task::yield_now().await;
    }
    Ok(V::new(1))
}

async fn load_with_delay() -> Result<u64, OriginError> {
    let (delay, result) = {
        let mut origin = lock_mock_origin();
        origin.call_count += 1;
        (origin.delay, origin.result.clone())
    };
    tokio::time::sleep(delay).await;
    lock_mock_origin().last_completion_time = Some(Instant::now());
    result
}

#[derive(Clone, Debug)]
pub(crate) struct OriginError;

impl fmt::Display for OriginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the origin failed")
    }
}

impl std::error::Error for OriginError {}

/// A mock connection pool: an argument that is not part of the key.
#[derive(Clone, Default)]
pub(crate) struct Pool(#[expect(dead_code, reason = "only cloned")] Arc<()>);

/// A cached value, which contains the number that the origin returned.
pub(crate) trait Value: Clone + Send + Sync + 'static {
    fn new(number: u64) -> Self;
    fn get_number(&self) -> u64;
}

impl Value for u64 {
    fn new(number: u64) -> Self {
        number
    }

    fn get_number(&self) -> u64 {
        *self
    }
}

impl Value for Arc<u64> {
    fn new(number: u64) -> Self {
        Arc::new(number)
    }

    fn get_number(&self) -> u64 {
        **self
    }
}

impl Value for String {
    fn new(number: u64) -> Self {
        format!("{number:0100}")
    }

    fn get_number(&self) -> u64 {
        self.parse().expect("`Value::new` formats a number")
    }
}
