//! Running a call from its miss to its result. Spawned and inline functions differ only in who polls
//! the load.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::task::Poll;

use tokio::runtime::Handle;

use super::load::{CommittedLoad, LoadDriver, ResultInfo, TaskOutput};
use super::task_locals::TaskLocals;
use super::waiter::{Waiter, WaiterAction};
use super::{CallResult, FunctionCapabilities, LoadOutput, LoadResult, Miss};
use crate::context::CallContext;
use crate::support::task::{BoxFuture, yield_once};
use crate::types::ErasedError;

/// The body of a function that can be spawned, with its types erased.
pub(crate) type LoaderFuture = BoxFuture<'static, LoadOutput<ErasedError>>;

/// Follows another caller's load, or runs `body` as a load inside this future.
///
/// `Err` is the body's own error. It is never held across an await, so it need not be `Send`.
///
/// # Cancel safety
///
/// Dropping the future cancels its load, and a follower starts another.
pub(crate) async fn handle_inline_miss<E>(
    miss: Miss,
    capabilities: FunctionCapabilities,
    body: impl Future<Output = LoadOutput<E>> + Unpin,
) -> Result<CallResult, E> {
    if miss.requires_yield() {
        yield_once().await;
    }
    let mut waiter = Waiter::new(miss.into_request(capabilities));
    let own_load = pin!(match poll_fn(|cx| waiter.poll(cx)).await {
        WaiterAction::Return(result) => return Ok(result),
        WaiterAction::Lead(guard) => waiter.create_driver(guard).run(body),
        WaiterAction::Refresh(..) => {
            unreachable!("only a spawned function refreshes in the background")
        }
    });
    lead_load(&mut waiter, own_load).await
}

/// As [`handle_inline_miss`], but the load is a task of its own. This is compiled once for all functions.
///
/// # Cancel safety
///
/// The load continues when the future is dropped, and its result is stored.
pub(crate) async fn handle_spawned_miss(
    miss: Miss,
    capabilities: FunctionCapabilities,
    create_body: &mut (dyn FnMut() -> LoaderFuture + Send),
) -> Result<CallResult, ErasedError> {
    if miss.requires_yield() {
        yield_once().await;
    }
    let mut waiter = Waiter::new(miss.into_request(capabilities));
    let own_load = pin!(match poll_fn(|cx| waiter.poll(cx)).await {
        WaiterAction::Return(result) => return Ok(result),
        WaiterAction::Refresh(claim, result) => {
            claim.submit(TaskLocals::capture().wrap_body(create_body()));
            return Ok(Ok(result));
        }
        WaiterAction::Lead(guard) => {
            let is_spawned = guard.get_info().is_spawned;
            start_load(Box::new(waiter.create_driver(guard)), create_body(), is_spawned)
        }
    });
    lead_load(&mut waiter, own_load).await
}

/// Spawns the load, or else leaves it to the returned future.
fn start_load(
    driver: Box<LoadDriver>,
    body: LoaderFuture,
    is_spawned: bool,
) -> impl Future<Output = CommittedLoad<ErasedError>> {
    let task = match Handle::try_current() {
        Ok(runtime) if is_spawned => {
            Ok(runtime.spawn(driver.run_in_task(TaskLocals::capture().wrap_body(body))))
        }
        _ => Err((driver, body)),
    };
    async move {
        let (driver, body) = match task {
            Err(inline_load) => inline_load,
            Ok(task) => match task.await {
                Ok(TaskOutput::Committed(committed)) => return committed,
                Ok(TaskOutput::Returned(driver, body)) => (driver, body),
                Err(error) => {
                    let result =
                        error.try_into_panic().map_or(LoadResult::Cancelled, LoadResult::Panicked);
                    return CommittedLoad {
                        output: result.into(),
                        info: ResultInfo::create_empty(),
                        is_leader_removed: false,
                    };
                }
            },
        };
        // Boxing keeps the driver out of every follower's future.
        Box::pin(driver.run(body)).await
    }
}

/// Waits for the leader's own load, or for another that serves it first.
pub(super) fn lead_load<E>(
    waiter: &mut Waiter,
    own_load: Pin<&mut impl Future<Output = CommittedLoad<E>>>,
) -> impl Future<Output = Result<CallResult, E>> {
    let mut own_load = Some(own_load);
    poll_fn(move |cx| {
        if let Some(Poll::Ready(committed)) = own_load.as_mut().map(|load| load.as_mut().poll(cx)) {
            own_load = None;
            if let ControlFlow::Break(result) = waiter.resolve_own_load(committed) {
                return Poll::Ready(result);
            }
        }
        waiter.poll(cx).map(|action| match action {
            WaiterAction::Return(result) => Ok(result),
            _ => unreachable!("a waiter starts at most one load"),
        })
    })
}

/// A load that suspended its origin's permit for a nested call requests one again when it is next
/// polled, so that call has to return to the load's driver once before the body continues.
pub(crate) async fn yield_to_parent_load() {
    if CallContext::with_current(|context| {
        context.load.as_ref().is_some_and(|load| load.get_permit().is_some())
    }) {
        yield_once().await;
    }
}
