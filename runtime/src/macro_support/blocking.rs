//! The execution mode of a synchronous function.

use super::return_adapter::ReturnAdapter;
use crate::engine::{Miss, handle_blocking_miss};
use crate::types::Value;

/// The mode of a plain `fn`: a load runs on its leader's thread, and its followers block.
#[derive(Clone, Copy)]
pub struct Blocking;

#[allow(missing_docs)]
impl Blocking {
    pub fn is_inline(self) -> bool {
        true
    }

    /// It is never inlined, so that the body does not enlarge the stack frame of a hit.
    #[inline(never)]
    pub fn call<T: Value, E, R>(
        self,
        mut miss: Miss,
        create_adapter: impl Fn() -> ReturnAdapter<R, T, E>,
        body: impl FnOnce() -> R,
    ) -> R {
        if let Some(mut context) = miss.take_bypass_context() {
            return context.enter(body);
        }
        let (adapter, mut body) = (create_adapter(), Some(body));
        let mut run_body = || body.take().expect("a body runs once")();
        let mut load = || adapter.classify_result(run_body());
        match handle_blocking_miss(miss, adapter.get_capabilities(false), &mut load) {
            Some(result) => adapter.convert_call_result(result),
            None => run_body(),
        }
    }
}
