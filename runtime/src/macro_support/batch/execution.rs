//! Runs a batch call that missed, in either execution mode.

use std::collections::HashSet;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use foldhash::fast::RandomState;
use sync_wrapper::SyncFuture;

use super::{BatchMiss, BatchShape};
use crate::engine::{
    BatchError, BatchResults, FunctionCapabilities, LoadOutput, LoadResult, SpawnableBody,
    handle_batch_miss, yield_to_parent_load,
};
use crate::macro_support::execution::{Inline, Spawned};
use crate::macro_support::return_adapter::{AdapterFactory, ReturnAdapter};
use crate::support::task::BoxFuture;
use crate::types::{CachedResult, ErasedValue, Key, TYPE_MISMATCH_MESSAGE, Value, downcast_value};

impl Spawned {
    /// Runs `body` for each chunk, on a clone of the arguments.
    pub fn call_batch<C: Value, Id: Key, V: Value, Row: 'static, E, R, A, F>(
        self,
        mut miss: BatchMiss<C, Id, V, Row>,
        create_adapter: AdapterFactory<R, C, E>,
        max_size: usize,
        arguments: impl FnOnce() -> A,
        body: impl Fn(A, Vec<Id>) -> F + Send + 'static,
    ) -> SyncFuture<BoxFuture<'static, R>>
    where
        E: Send + 'static,
        R: Send + 'static,
        A: Clone + Send + 'static,
        F: Future<Output = R> + Send + 'static, // If the body is not `Send`, add the option `inline`.
    {
        let capabilities = check_batch(&create_adapter(), max_size, true);
        let (shape, arguments) = (miss.get_shape(), arguments());
        let body = SpawnableBody::new(Box::new(move |ids| {
            let chunk = body(arguments.clone(), clone_distinct_ids(&ids));
            let chunk = classify_chunk(chunk, ids, shape, create_adapter);
            Box::pin(async move {
                let LoadOutput { result, own_error } = chunk.await;
                LoadOutput { result, own_error: own_error.map(|error| Box::new(error) as _) }
            })
        }));
        SyncFuture::new(Box::pin(async move {
            let request = miss.take_request();
            let spawnable_body = Some(body.clone());
            let create_body = move |ids| body.create_body(ids);
            let result =
                handle_batch_miss(request, max_size, capabilities, spawnable_body, create_body)
                    .await;
            yield_to_parent_load().await;
            create_adapter().convert_call_result(match result {
                Ok(results) => return convert_results(miss, results, create_adapter),
                Err(BatchError::Shared(failure)) => Ok(failure),
                Err(BatchError::Own(error) | BatchError::Spawned(error)) => {
                    Err(*error.downcast().expect(TYPE_MISMATCH_MESSAGE))
                }
            })
        }))
    }
}

impl Inline {
    /// The future is `Send` if the body's future and the arguments are.
    pub fn call_batch<C: Value, Id: Key, V: Value, Row, E, R, A: Clone, F: Future<Output = R>>(
        self,
        mut miss: BatchMiss<C, Id, V, Row>,
        create_adapter: AdapterFactory<R, C, E>,
        max_size: usize,
        arguments: impl FnOnce() -> A,
        body: impl Fn(A, Vec<Id>) -> F,
    ) -> SyncFuture<Pin<Box<impl Future<Output = R>>>> {
        let capabilities = check_batch(&create_adapter(), max_size, false);
        let (shape, arguments) = (miss.get_shape(), arguments());
        let create_body = move |ids: Vec<ErasedValue>| {
            classify_chunk(
                body(arguments.clone(), clone_distinct_ids(&ids)),
                ids,
                shape,
                create_adapter,
            )
        };
        SyncFuture::new(Box::pin(async move {
            let request = miss.take_request();
            // An error may not be `Send`, so it is returned immediately, and the enclosing load resumes later.
            let result =
                match handle_batch_miss(request, max_size, capabilities, None, create_body).await {
                    Ok(results) => Ok(results),
                    Err(BatchError::Shared(failure)) => Err(failure),
                    Err(BatchError::Own(error)) => {
                        return create_adapter().convert_call_result(Err(error));
                    }
                    Err(BatchError::Spawned(_)) => unreachable!("an inline call spawns no load"),
                };
            yield_to_parent_load().await;
            match result {
                Ok(results) => convert_results(miss, results, create_adapter),
                Err(failure) => create_adapter().convert_call_result(Ok(failure)),
            }
        }))
    }
}

/// Checks a `max_size` that is an expression, and returns the function's capabilities.
fn check_batch<R, C, E>(
    adapter: &ReturnAdapter<R, C, E>,
    max_size: usize,
    can_spawn: bool,
) -> FunctionCapabilities {
    assert!(max_size > 0, "stampede_cached: `max_size` of a batch function is 0; give 1 or more");
    FunctionCapabilities {
        is_batch: true,
        returns_option: true,
        has_not_found_variant: true,
        ..adapter.get_capabilities(can_spawn)
    }
}

/// An id repeats in a merged chunk if its key was invalidated between two of the calls.
fn clone_distinct_ids<Id: Key>(ids: &[ErasedValue]) -> Vec<Id> {
    let mut seen_ids = HashSet::with_capacity_and_hasher(ids.len(), RandomState::default());
    ids.iter().map(downcast_value::<Id>).filter(|id| seen_ids.insert(*id)).cloned().collect()
}

/// Converts the output of the body for `ids` to the engine's load result.
fn classify_chunk<C: Value, Id: Key, V: Value, Row, E, R>(
    body: impl Future<Output = R>,
    ids: Vec<ErasedValue>,
    shape: BatchShape<C, Id, V, Row>,
    create_adapter: AdapterFactory<R, C, E>,
) -> impl Future<Output = LoadOutput<E>> + Unpin {
    let mut body = Box::pin(body);
    poll_fn(move |cx| {
        body.as_mut().poll(cx).map(|result| {
            let adapter = create_adapter();
            match (adapter.to_result)(result) {
                Ok(output) => {
                    let output = output.expect("the output of a batch function is not optional");
                    let rows = Arc::new(shape.assign_rows(&ids, output));
                    LoadResult::Loaded(CachedResult::Value(rows)).into()
                }
                Err(error) => adapter.classify_result((adapter.from_result)(Err(error))),
            }
        })
    })
}

fn convert_results<C, Id: Key, V: Value, Row, E, R>(
    miss: BatchMiss<C, Id, V, Row>,
    results: BatchResults,
    create_adapter: AdapterFactory<R, C, E>,
) -> R {
    (create_adapter().from_result)(Ok(Some(miss.build_output(results))))
}
