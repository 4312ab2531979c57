//! What a cached call inherits from the futures that poll it: the mode of [`refresh`](crate::refresh) or
//! [`bypass`](crate::bypass), the observer of [`observe`](crate::observe), and the enclosing load.
//!
//! The context is a thread-local that those futures set for the duration of each poll, so it follows
//! `join!` and `FuturesUnordered`, but not `tokio::spawn`.

mod load_context;
mod observer;
mod wait_graph;

use std::cell::Cell;
use std::future::poll_fn;
use std::mem::{DropGuard, ManuallyDrop};
use std::pin::pin;
use std::sync::Arc;

pub(crate) use load_context::{FlightId, KeyCheck, LoadContext};
pub(crate) use observer::Observer;
pub use observer::{Observation, Served};
pub(crate) use wait_graph::{WaitEdge, WaitKind};

use crate::invalidation::Generation;
use crate::policy::Freshness;
use crate::support::sync::thread_local;

/// Ordered by precedence.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CallMode {
    #[default]
    Cached,
    Refresh,
    Bypass,
}

#[derive(Clone, Default)]
pub(crate) struct CallContext {
    pub(crate) mode: CallMode,
    /// Set if `mode` was inherited through an enclosing cached call, to the generation in which that
    /// call began. A key that was reloaded since then is not reloaded again.
    pub(crate) inherited_since: Option<Generation>,
    pub(crate) observer: Option<Arc<Observer>>,
    pub(crate) load: Option<Arc<LoadContext>>,
}

const EMPTY: CallContext =
    CallContext { mode: CallMode::Cached, inherited_since: None, observer: None, load: None };

// Neither has a destructor, so both are accessible in the destructors of other thread-locals.
// `CURRENT` owns nothing outside a poll.
thread_local! {
    static CURRENT: Cell<ManuallyDrop<CallContext>> = const { Cell::new(ManuallyDrop::new(EMPTY)) };
    static REQUIRES_SLOW_PATH: Cell<bool> = const { Cell::new(false) };
}

impl CallContext {
    /// Whether the current context affects a hit.
    #[inline]
    pub(crate) fn requires_slow_path() -> bool {
        REQUIRES_SLOW_PATH.with(Cell::get)
    }

    /// Lends the current context to `read`, during which the current context is empty.
    #[inline]
    pub(crate) fn with_current<R>(read: impl FnOnce(&CallContext) -> R) -> R {
        let taken = CallContext::requires_slow_path().then(take_current);
        let taken = DropGuard::new(taken, |taken| {
            if let Some(context) = taken {
                restore_current(context);
            }
        });
        read(taken.as_ref().unwrap_or(const { &EMPTY }))
    }

    pub(crate) fn get_current() -> CallContext {
        CallContext::with_current(Clone::clone)
    }

    /// Makes this the current context while `poll` runs.
    pub(crate) fn enter<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        swap_current(self);
        let _restore = DropGuard::new(self, swap_current);
        poll()
    }

    /// Makes this the current context during each poll of `future`.
    pub(crate) async fn run<F: Future>(mut self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| self.enter(|| future.as_mut().poll(cx))).await
    }

    #[inline]
    pub(crate) fn record_served(&self, served: Served, freshness: impl FnOnce() -> Freshness) {
        if let Some(observer) = &self.observer {
            observer.record(served, freshness());
        }
    }
}

/// Leaves the current context empty.
#[inline(never)]
fn take_current() -> CallContext {
    REQUIRES_SLOW_PATH.with(|requires_slow_path| requires_slow_path.set(false));
    ManuallyDrop::into_inner(CURRENT.with(|current| current.replace(ManuallyDrop::new(EMPTY))))
}

/// Reverts `take_current`. The context that it overwrites is empty, and so owns nothing.
#[inline(never)]
fn restore_current(context: CallContext) {
    REQUIRES_SLOW_PATH.with(|requires_slow_path| requires_slow_path.set(true));
    CURRENT.with(|current| current.set(ManuallyDrop::new(context)));
}

#[inline(never)]
fn swap_current(context: &mut CallContext) {
    let is_plain =
        context.mode == CallMode::Cached && context.observer.is_none() && context.load.is_none();
    REQUIRES_SLOW_PATH.with(|requires_slow_path| requires_slow_path.set(!is_plain));
    let new = ManuallyDrop::new(std::mem::take(context));
    let old = ManuallyDrop::into_inner(CURRENT.with(|current| current.replace(new)));
    std::mem::forget(std::mem::replace(context, old));
}
