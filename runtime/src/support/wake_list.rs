//! Wakers that are collected under a lock and woken after it is released.

use std::task::Waker;

use super::panic::contain_panic;

/// Wakes its wakers when it is dropped. Declare it before the lock's guard.
#[derive(Default)]
pub(crate) struct WakeList(Vec<Waker>);

impl WakeList {
    pub(crate) fn extend(&mut self, wakers: impl IntoIterator<Item = Waker>) {
        self.0.extend(wakers);
    }
}

impl Drop for WakeList {
    fn drop(&mut self) {
        // A waker belongs to another caller's executor, so its panic must not skip the remaining ones.
        for waker in self.0.drain(..) {
            contain_panic(|| waker.wake());
        }
    }
}
