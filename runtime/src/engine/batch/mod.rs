//! One call of a batch function, from its misses to its results.
//!
//! Each missed key has its own [`Waiter`]. A poll first polls the woken waiters, which claims the keys
//! that have a vacancy, and then starts one [`BatchLoad`] for all of those keys.
//!
//! # Invariants
//! - A call starts the load of its claimed keys in the poll that claims them, and that load never waits
//!   for another key of the call. Overlapping calls therefore cannot deadlock.
//! - The body's own error is returned in the poll that produces it, so it need not be `Send`.

mod refresh;
mod spawn;
mod window;

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::task::{Context, Poll, ready};

pub(crate) use spawn::SpawnableBody;
pub(crate) use window::WindowOptions;
pub(super) use window::WindowTable;

use super::load::LoadSpan;
use super::load::batch::{
    BatchLoad, ChunkRetry, ChunkRows, Member, Reply, ReplyChannel, ReplySlot, RequestedKeys,
};
use super::maintenance::RefreshClaim;
use super::request::LoadRequest;
use super::waiter::{Waiter, WaiterAction};
use super::{CallResult, FunctionCapabilities, LoadOutput, LoadResult, Miss};
use crate::context::CallContext;
use crate::invalidation::Generation;
use crate::stats::LoadCause;
use crate::support::poll_set::PollSet;
use crate::support::task::yield_once;
use crate::types::{CachedResult, ErasedError, ErasedKey, ErasedResult, ErasedValue};

/// The keys of a call that the store could not serve at once. An *id* is an element of the function's
/// `keys` argument.
#[derive(Default)]
pub(crate) struct BatchRequest {
    pub(crate) misses: Vec<(Miss, ErasedValue)>,
    /// The call's keys that are past half of their ttl. They are loaded only if another key is due.
    pub(crate) refresh_candidates: Vec<(ErasedKey, ErasedValue)>,
    pub(crate) window: Option<WindowOptions>,
}

#[derive(Default)]
pub(crate) struct BatchResults {
    /// One for each miss, in the same order.
    pub(crate) results: Vec<ErasedResult>,
    /// The `extra_rows` of each chunk that the call led.
    pub(crate) extra_rows: Vec<ErasedValue>,
}

/// The failure of a key that has no stale fallback.
pub(crate) enum BatchError<E> {
    /// The error of a body that ran in the caller.
    Own(E),
    /// The error of a body that ran in a task.
    Spawned(ErasedError),
    Shared(CallResult),
}

/// Runs a batch call. Its loads are tasks if it has a `spawnable_body`, and otherwise run inside this
/// future. `request` has at least one miss.
///
/// # Cancel safety
///
/// As for a single key: a spawned load continues, and an inline load is cancelled.
pub(crate) async fn handle_batch_miss<E, F: Future<Output = LoadOutput<E>> + Unpin>(
    mut request: BatchRequest,
    max_size: usize,
    capabilities: FunctionCapabilities,
    spawnable_body: Option<SpawnableBody>,
    mut create_body: impl FnMut(Vec<ErasedValue>) -> F,
) -> Result<BatchResults, BatchError<E>> {
    let contexts = request.misses.iter_mut().filter_map(|(miss, _)| miss.take_bypass_context());
    if let Some(context) = contexts.reduce(|first, _| first) {
        let ids: Vec<_> = request.misses.into_iter().map(|(_, id)| id).collect();
        return bypass_cache(context, ids, max_size, create_body).await;
    }
    if request.misses.iter().any(|(miss, _)| miss.requires_yield()) {
        yield_once().await;
    }
    let mut call = BatchCall::new(request, max_size, capabilities, spawnable_body);
    let mut inline_loads: Vec<BatchLoad<F>> = Vec::new();
    poll_fn(move |cx| {
        inline_loads.extend(call.poll_waiters(cx));
        let mut own_error = None;
        inline_loads.retain_mut(|load| {
            load.poll(cx, &mut create_body, &mut |_, error| own_error = Some(error)).is_pending()
        });
        call.poll_replies(cx, own_error)
    })
    .await
}

/// Runs the body directly, for one chunk at a time.
async fn bypass_cache<E, F: Future<Output = LoadOutput<E>>>(
    context: CallContext,
    mut ids: Vec<ErasedValue>,
    max_size: usize,
    mut create_body: impl FnMut(Vec<ErasedValue>) -> F,
) -> Result<BatchResults, BatchError<E>> {
    let mut output = BatchResults::default();
    ids.reverse();
    while !ids.is_empty() {
        let chunk = ids.drain(ids.len().saturating_sub(max_size)..).rev().collect();
        let rows = match context.clone().run(create_body(chunk)).await {
            LoadOutput { own_error: Some(error), .. } => return Err(BatchError::Own(error)),
            LoadOutput { result: LoadResult::Loaded(rows), .. } => ChunkRows::from_result(rows),
            _ => unreachable!("a body returns rows or its own error"),
        };
        output.results.extend(rows.results.into_iter().map(|key| key.result));
        output.extra_rows.extend(rows.extra_rows);
    }
    Ok(output)
}

struct BatchCall {
    /// The request of the first miss. The others differ only in their keys.
    first_request: Arc<LoadRequest>,
    max_size: usize,
    reloaded_since: Option<Generation>,
    spawnable_body: Option<SpawnableBody>,
    /// Only the first load of a call uses the window, so a retry is never merged with another call.
    window: Option<WindowOptions>,
    refresh_candidates: Vec<(ErasedKey, ErasedValue)>,
    waiters: PollSet<(Waiter, ErasedValue)>,
    channel: Arc<ReplyChannel>,
    replies: Receiver<Reply>,
    output: BatchResults,
    spawned_error: Option<ErasedError>,
    failure: Option<CallResult>,
}

impl BatchCall {
    fn new(
        request: BatchRequest,
        max_size: usize,
        capabilities: FunctionCapabilities,
        spawnable_body: Option<SpawnableBody>,
    ) -> Self {
        let BatchRequest { misses, refresh_candidates, window } = request;
        let requests: Vec<_> =
            misses.into_iter().map(|(miss, id)| (miss.into_request(capabilities), id)).collect();
        let key_hashes = requests.iter().map(|(request, _)| request.key.get_hash()).collect();
        let requested_keys = Arc::new(RequestedKeys::new(key_hashes));
        let (first_request, results) =
            (requests[0].0.clone(), vec![CachedResult::None; requests.len()]);
        let (mut waiters, mut reloaded_since) = (PollSet::default(), None);
        for (request, id) in requests {
            let mut waiter = Waiter::new(request);
            waiter.set_chunk_retry(ChunkRetry::for_batch(requested_keys.clone()));
            reloaded_since = reloaded_since.or(waiter.get_reloaded_since());
            waiters.push((waiter, id));
        }
        let (channel, replies) = ReplyChannel::new();
        BatchCall {
            first_request,
            max_size,
            reloaded_since,
            spawnable_body,
            window,
            refresh_candidates,
            waiters,
            channel,
            replies,
            output: BatchResults { results, extra_rows: Vec::new() },
            spawned_error: None,
            failure: None,
        }
    }

    /// Polls the woken waiters, and starts the spawned loads of the keys that they claim. Returns the
    /// load that has to run in the caller, if there is one.
    fn poll_waiters<F>(&mut self, cx: &Context<'_>) -> Option<BatchLoad<F>> {
        let mut members = Vec::new();
        let mut claims: Vec<(RefreshClaim, ErasedValue)> = Vec::new();
        self.waiters.poll_woken(cx, |index, (waiter, id), cx| {
            let result = loop {
                match ready!(waiter.poll(cx)) {
                    WaiterAction::Return(result) => break result,
                    WaiterAction::Refresh(claim, result) => {
                        claims.push((claim, id.clone()));
                        break Ok(result);
                    }
                    WaiterAction::Lead(guard) => {
                        let reply = Some(ReplySlot::new(self.channel.clone(), index));
                        members.push(Member { guard, id: id.clone(), reply });
                    }
                }
            };
            record_result(result, &mut self.output.results[index], &mut self.failure);
            Poll::Ready(())
        });
        let window = self.window.take();
        if !claims.is_empty() {
            self.submit_refresh(claims, window.clone());
        }
        let (spawned, mut inline): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| member.guard.get_info().is_spawned);
        if !spawned.is_empty() {
            self.spawn_misses(spawned, window);
        }
        let cause = inline.first()?.guard.get_info().cause;
        if inline.iter().any(|member| member.guard.get_info().cause != LoadCause::Miss) {
            self.add_inline_candidates(&mut inline);
        }
        let span = LoadSpan::for_leader(&self.first_request.engine.name, cause);
        Some(BatchLoad::new(inline, self.max_size, span, self.reloaded_since))
    }

    /// Resolves the keys whose own loads have ended. `own_error` is that of an inline chunk which failed
    /// in this poll.
    fn poll_replies<E>(
        &mut self,
        cx: &Context<'_>,
        own_error: Option<E>,
    ) -> Poll<Result<BatchResults, BatchError<E>>> {
        self.channel.register_waker(cx.waker());
        while self.failure.is_none()
            && let Ok(reply) = self.replies.try_recv()
        {
            match reply {
                Reply::Error(error) => self.spawned_error = Some(error),
                Reply::ExtraRows(rows) => self.output.extra_rows.push(rows),
                Reply::Committed(index, committed) => {
                    let Some((waiter, _)) = self.waiters.get_mut(index) else { continue };
                    match waiter.resolve_own_load(committed) {
                        ControlFlow::Continue(()) => self.waiters.wake(index),
                        ControlFlow::Break(Ok(result)) => {
                            self.waiters.remove(index);
                            let slot = &mut self.output.results[index];
                            record_result(result, slot, &mut self.failure);
                        }
                        ControlFlow::Break(Err(())) => {
                            let spawned_error = self.spawned_error.take().map(BatchError::Spawned);
                            let error = own_error.map(BatchError::Own).or(spawned_error);
                            return Poll::Ready(Err(error.expect("an error precedes its results")));
                        }
                    }
                }
            }
        }
        match self.failure.take() {
            Some(failure) => Poll::Ready(Err(BatchError::Shared(failure))),
            None if self.waiters.is_empty() => Poll::Ready(Ok(std::mem::take(&mut self.output))),
            None => Poll::Pending,
        }
    }
}

/// Stores one key's result in `slot`, or else in `failure` if it is the call's first failure.
fn record_result(result: CallResult, slot: &mut ErasedResult, failure: &mut Option<CallResult>) {
    match result {
        Ok(CachedResult::Error(_)) | Err(_) => _ = failure.get_or_insert(result),
        Ok(result) => *slot = result,
    }
}
