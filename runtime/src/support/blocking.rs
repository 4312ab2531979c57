//! Running futures for callers that have no async runtime.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::runtime::{Builder, EnterGuard, Handle};
use tokio::task::unconstrained;

/// How often a blocked thread polls its future without a wakeup. This replaces the runtime's timers,
/// which may not exist, or may be driven by the blocked thread.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks the current thread until `future` is ready. Unlike other executors, it can be nested, and
/// it allocates nothing if the first poll is ready.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    // An enclosing task cannot yield here, so its cooperative budget would never be replenished.
    let mut future = pin!(unconstrained(future));
    let mut waker = None;
    loop {
        let mut cx = Context::from_waker(waker.as_ref().unwrap_or(Waker::noop()));
        if let Poll::Ready(output) = future.as_mut().poll(&mut cx) {
            return output;
        }
        match waker {
            Some(_) => thread::park_timeout(POLL_INTERVAL),
            None => waker = Some(Waker::from(Arc::new(ThreadWaker(thread::current())))),
        }
    }
}

/// If the current thread has no runtime, enters one that a process-wide background thread drives.
/// That thread starts at the first such call.
pub(crate) fn enter_background_runtime() -> Option<EnterGuard<'static>> {
    static RUNTIME: LazyLock<Option<Handle>> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_time().build().ok()?;
        let handle = runtime.handle().clone();
        let thread = thread::Builder::new().name("stampede-cached".to_owned());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>())).ok()?;
        Some(handle)
    });
    // Entering a runtime panics once tokio's thread-local is destroyed.
    Handle::try_current().err().filter(|error| error.is_missing_context())?;
    RUNTIME.as_ref().map(Handle::enter)
}
