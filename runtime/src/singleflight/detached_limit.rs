//! The limit on a cache's detached loads: those that no caller waits for.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use atomic_waker::AtomicWaker;

pub(crate) const MAX_DETACHED_LOADS: usize = 64;

#[derive(Default)]
pub(crate) struct DetachedLoadLimit {
    count: AtomicUsize,
    on_release: AtomicWaker,
}

/// Counts one detached load until it is dropped, which must happen outside the key lock.
pub(crate) struct DetachedPermit(Option<Arc<DetachedLoadLimit>>);

impl DetachedPermit {
    /// For one key of a batch, whose body holds the permit that is counted.
    pub(crate) const UNCOUNTED: Self = DetachedPermit(None);
}

impl DetachedLoadLimit {
    pub(crate) fn try_acquire(self: &Arc<Self>) -> Option<DetachedPermit> {
        let increment = |count| (count < MAX_DETACHED_LOADS).then_some(count + 1);
        self.count.try_update(SeqCst, SeqCst, increment).ok()?;
        Some(DetachedPermit(Some(self.clone())))
    }

    /// Counts a refresh that is already running, even above the limit. Cancelling it would waste the
    /// origin's work, and the cache's capacity bounds the number of refreshes.
    pub(super) fn force_acquire(self: &Arc<Self>) -> DetachedPermit {
        self.count.fetch_add(1, SeqCst);
        DetachedPermit(Some(self.clone()))
    }

    /// Wakes `waker` at the next release. Only the last waker that was registered is kept.
    pub(crate) fn register_waker(&self, waker: &Waker) {
        self.on_release.register(waker);
    }
}

impl Drop for DetachedPermit {
    fn drop(&mut self) {
        if let Some(limit) = &self.0 {
            limit.count.fetch_sub(1, SeqCst);
            limit.on_release.wake();
        }
    }
}
