//! The mutex, atomics and thread-locals that decide what a call is served.
//!
//! Under `cfg(shuttle)` they are the model checker's, which switches threads at each use.

use std::sync::PoisonError;

cfg_select! {
    shuttle => {
        use shuttle::sync as backend;
        pub(crate) use shuttle::thread_local;
    }
    _ => {
        use std::sync as backend;
        pub(crate) use std::thread_local;
    }
}

pub(crate) use backend::{MutexGuard, atomic};

/// A mutex that ignores poisoning. The only user code that runs under one of this crate's locks is
/// a key's `Eq`, which runs before any state changes.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(backend::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Mutex(backend::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(test)]
    pub(crate) fn try_lock(&self) -> std::sync::TryLockResult<MutexGuard<'_, T>> {
        self.0.try_lock()
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}
