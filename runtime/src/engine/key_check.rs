//! Detecting a `key` expression that reads a task-local.
//!
//! A spawned body sees none of its caller's task-locals, so it could load one tenant's value under
//! another's key. The body of such a function therefore starts by evaluating the key again:
//!
//! ```text
//! if let Some(expected) = take_expected_key()
//!     && !/* evaluates the key, with a panic as false */ expected.equals(&key)
//! {
//!     move_load_to_caller().await;
//! }
//! ```

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Engine;
use crate::context::{CallContext, KeyCheck};
use crate::support::task::yield_once;
use crate::types::{ErasedKey, KeyRef};

/// The key that the caller of a spawned load computed.
pub(crate) struct ExpectedKey(ErasedKey);

impl ExpectedKey {
    /// Whether `key`, as evaluated in the task, is the same key.
    pub(crate) fn equals(&self, key: &impl KeyRef) -> bool {
        key.equals_key(self.0.downcast())
    }
}

/// Returns the caller's key, if this is the start of a spawned load that has to verify it.
pub(crate) fn take_expected_key() -> Option<ExpectedKey> {
    match replace_key_check(KeyCheck::NotRequired)? {
        KeyCheck::Pending(key) => Some(ExpectedKey(key)),
        _ => None,
    }
}

/// Completes inside the load's leader. A load with no leader is cancelled instead.
pub fn move_load_to_caller() -> impl Future<Output = ()> + Send + Sync {
    replace_key_check(KeyCheck::Failed);
    yield_once()
}

fn replace_key_check(key_check: KeyCheck) -> Option<KeyCheck> {
    CallContext::with_current(|context| Some(context.load.as_ref()?.replace_key_check(key_check)))
}

/// Makes the function inline, or returns the payload of a panic if it has `inline = false`.
pub(super) fn handle_key_mismatch(engine: &Engine) -> std::thread::Result<()> {
    let cache = &engine.name;
    catch_unwind(AssertUnwindSafe(|| {
        assert!(
            !engine.settings.get_execution().forbids_inline,
            "stampede_cached: the `key` of {cache} evaluates differently in a spawned task, and the \
             function has `inline = false`; call `propagate_task_local` at startup for each task-local \
             that the key reads"
        );
        if engine.settings.force_inline() {
            tracing::warn!(
                cache,
                "the `key` expression evaluates differently in a spawned task, so this function's loads \
                 now run inside their callers; to keep them spawned, call `propagate_task_local` at \
                 startup for each task-local that the key reads"
            );
        }
    }))
}
