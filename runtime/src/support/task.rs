//! Boxed futures, and access to the current tokio runtime.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::task::{AbortHandle, coop};

pub(crate) type BoxFuture<'a, R> = Pin<Box<dyn Future<Output = R> + Send + 'a>>;

/// Identifies an async runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RuntimeId {
    id: runtime::Id,
    is_current_thread: bool,
}

impl RuntimeId {
    pub(crate) fn get_current() -> Option<Self> {
        let handle = Handle::try_current().ok()?;
        let is_current_thread = handle.runtime_flavor() == RuntimeFlavor::CurrentThread;
        Some(RuntimeId { id: handle.id(), is_current_thread })
    }

    /// Whether the runtime polls its tasks only while some thread is inside its `block_on`.
    pub(crate) fn can_be_idle(self) -> bool {
        self.is_current_thread
    }
}

/// Spawns `task` on the current runtime, or drops it if there is none.
///
/// A runtime that is shutting down also drops `task` inside this call, so no lock may be held.
pub(crate) fn try_spawn_task(task: BoxFuture<'static, ()>) -> Option<AbortHandle> {
    Some(Handle::try_current().ok()?.spawn(task).abort_handle())
}

/// Takes one unit of the current task's cooperative budget. Returns false if the task has to yield.
pub(crate) fn try_consume_budget() -> bool {
    if !coop::has_budget_remaining() {
        return false;
    }
    if let Poll::Ready(budget) = coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        budget.made_progress();
    }
    true
}

/// Returns to the executor once. Unlike tokio's `yield_now`, it also resumes under another
/// executor's `block_on` inside a tokio task.
pub(crate) fn yield_once() -> impl Future<Output = ()> + Send + Sync {
    let mut has_yielded = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}
