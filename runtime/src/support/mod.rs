//! Synchronization primitives and small containers.

pub(crate) mod blocking;
pub(crate) mod concurrent_map;
pub(crate) mod inline_map;
pub(crate) mod interner;
pub(crate) mod load_signal;
pub(crate) mod once_list;
pub(crate) mod panic;
pub(crate) mod poll_set;
pub(crate) mod sync;
pub(crate) mod task;
pub(crate) mod wake_list;
pub(crate) mod weak_list;
