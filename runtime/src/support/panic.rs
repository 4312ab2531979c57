//! Containing panics in user code that the cache runs on its own behalf.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `user_code`, and returns `None` if it panics. The panic hook has already reported the panic.
pub(crate) fn contain_panic<R>(user_code: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(user_code)).map_err(drop_panic_payload).ok()
}

#[cold]
fn drop_panic_payload(payload: Box<dyn Any + Send>) {
    // The payload's own destructor may panic. That second payload is leaked, to end the recursion.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
}
