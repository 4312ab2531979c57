//! The signal through which a flight controls a running load.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::task::Waker;

use atomic_waker::AtomicWaker;

const IDLE: u8 = 0;
const POLLING: u8 = 1;
/// The load was woken by a probe, and has not been polled since.
const PROBED: u8 = 2;

/// What a flight tells a running load, which reads it without the key lock.
#[derive(Default)]
pub(crate) struct LoadSignal {
    is_cancelled: AtomicBool,
    is_detached: AtomicBool,
    activity: AtomicU8,
    waker: AtomicWaker,
}

impl LoadSignal {
    pub(crate) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(SeqCst)
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.is_detached.load(SeqCst)
    }

    /// Call it at the start of each poll of the load.
    pub(crate) fn begin_poll(&self) {
        self.activity.store(POLLING, Relaxed);
    }

    /// Call it before the load returns `Pending`, and then read the signal again. A load that completes
    /// in one poll therefore registers no waker.
    pub(crate) fn end_poll(&self, waker: &Waker) {
        self.waker.register(waker);
        self.activity.store(IDLE, Relaxed);
    }

    /// Returns the load's waker, which the caller wakes outside its locks. So do the next two methods.
    pub(crate) fn cancel(&self) -> Option<Waker> {
        self.is_cancelled.store(true, SeqCst);
        self.waker.take()
    }

    pub(crate) fn set_detached(&self, is_detached: bool) -> Option<Waker> {
        self.is_detached.store(is_detached, SeqCst);
        self.waker.take()
    }

    /// Also returns whether the load has been polled since the previous probe.
    pub(crate) fn probe(&self) -> (Option<Waker>, bool) {
        let previous = self.activity.compare_exchange(IDLE, PROBED, Relaxed, Relaxed);
        (self.waker.take(), previous != Err(PROBED))
    }
}
