//! Running a synchronous call from its miss to its result.
//!
//! The call is an inline waiter whose thread blocks between polls, and whose body completes in one
//! poll. A wait that closes a cycle is not an error here: a work-stealing pool can run an unrelated
//! call of a key on the stack of that key's own load.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::executor::lead_load;
use super::waiter::{Waiter, WaiterAction};
use super::{CallResult, FunctionCapabilities, LoadOutput, Miss};
use crate::support::blocking::block_on;

/// Follows another caller's load, or runs `body` as a load on this thread.
///
/// Returns `None`, without running `body`, if the load to follow transitively waits for this call.
pub(crate) fn handle_blocking_miss<E>(
    miss: Miss,
    capabilities: FunctionCapabilities,
    body: &mut dyn FnMut() -> LoadOutput<E>,
) -> Option<Result<CallResult, E>> {
    let capabilities = FunctionCapabilities { is_synchronous: true, ..capabilities };
    let mut waiter = Waiter::new(miss.into_request(capabilities));
    let action = block_on(poll_fn(|cx| match waiter.poll(cx) {
        Poll::Pending if waiter.is_deadlocked() => Poll::Ready(None),
        poll => poll.map(Some),
    }))?;
    let driver = match action {
        WaiterAction::Return(result) => return Some(Ok(result)),
        WaiterAction::Lead(guard) => waiter.create_driver(guard),
        WaiterAction::Refresh(..) => {
            unreachable!("only a spawned function refreshes in the background")
        }
    };
    let own_load = driver.run(poll_fn(|_| Poll::Ready(body())));
    Some(block_on(lead_load(&mut waiter, pin!(own_load))))
}
