//! The loads of several keys that share executions of one body.
//!
//! Each key has its own [`LoadGuard`], remote stage and commit. A [`BatchLoad`] runs the remote stages
//! concurrently, and splits the keys that still need the body into chunks of at most `max_size`.
//!
//! # Invariants
//! - A key whose lease another process holds never delays a chunk, so two processes that each hold a
//!   part of the same leases do not wait for each other.
//! - A leader receives exactly one [`Reply::Committed`] for each of its keys, even if the load is dropped.

mod chunk;
mod failure;
mod reply;

use std::sync::Arc;
use std::task::{Context, Poll};

use chunk::ChunkDriver;
pub(crate) use chunk::{ChunkRows, KeyResult};
pub(in crate::engine) use failure::{ChunkRetry, FailedChunk, RequestedKeys};
pub(in crate::engine) use reply::{Reply, ReplyChannel, ReplySlot};

use super::remote::run_remote_stage;
use super::{CommittedLoad, LoadGuard, LoadOutput, LoadSpan};
use crate::context::{CallContext, LoadContext};
use crate::invalidation::Generation;
use crate::support::poll_set::PollSet;
use crate::support::task::BoxFuture;
use crate::types::ErasedValue;

/// One key of a batch load.
pub(in crate::engine) struct Member {
    /// Declared before `reply`, so that a dropped load is cancelled before its leader is told.
    pub(in crate::engine) guard: LoadGuard,
    /// The element of the function's `keys` argument.
    pub(in crate::engine) id: ErasedValue,
    /// `None` for a refresh that has no leader.
    pub(in crate::engine) reply: Option<ReplySlot>,
}

pub(in crate::engine) struct BatchLoad<F> {
    max_size: usize,
    /// The context of the call that started the load.
    caller_context: CallContext,
    span: LoadSpan,
    remote_stages: PollSet<RemoteStage>,
    /// The number of remote stages for which `delays_dispatch` is true.
    delaying_count: usize,
    /// The members that need the body and are in no chunk yet, with their positions in the request.
    undispatched: Vec<(usize, Member)>,
    chunks: PollSet<ChunkDriver<F>>,
}

struct RemoteStage {
    future: BoxFuture<'static, (Member, Option<CommittedLoad<!>>)>,
    context: Arc<LoadContext>,
    /// Whether it awaits a reply from the remote tier, after which its key may join the next chunk.
    delays_dispatch: bool,
}

impl<F> BatchLoad<F> {
    /// `members` is not empty. `reloaded_since` is set if the load runs under `refresh`.
    pub(in crate::engine) fn new(
        members: Vec<Member>,
        max_size: usize,
        span: LoadSpan,
        reloaded_since: Option<Generation>,
    ) -> Self {
        let request = members[0].guard.get_request().clone();
        let mut load = BatchLoad {
            max_size,
            caller_context: CallContext {
                inherited_since: reloaded_since,
                observer: None,
                ..request.context.clone()
            },
            span,
            remote_stages: PollSet::default(),
            delaying_count: 0,
            undispatched: Vec::new(),
            chunks: PollSet::default(),
        };
        if request.is_private || request.engine.get_readable_remote_tier().is_none() {
            load.undispatched.extend(members.into_iter().enumerate());
            return load;
        }
        load.delaying_count = members.len();
        for mut member in members {
            let context = member.guard.get_info().context.clone();
            let future = Box::pin(async move {
                let committed = run_remote_stage(&mut member.guard).await;
                (member, committed)
            });
            load.remote_stages.push(RemoteStage { future, context, delays_dispatch: true });
        }
        load
    }

    /// `create_body` runs the function's body for the given ids. `deliver_error` receives a chunk's own
    /// error before its leader is told of the failure, so the load never holds an `E`.
    pub(in crate::engine) fn poll<E>(
        &mut self,
        cx: &Context<'_>,
        create_body: &mut dyn FnMut(Vec<ErasedValue>) -> F,
        deliver_error: &mut dyn FnMut(&ReplyChannel, E),
    ) -> Poll<()>
    where
        F: Future<Output = LoadOutput<E>> + Unpin,
    {
        self.poll_remote_stages(cx);
        if self.delaying_count == 0 {
            self.dispatch_chunks();
        }
        self.span.enter(|| {
            self.chunks.poll_woken(cx, |_, chunk, cx| chunk.poll(cx, create_body, deliver_error));
        });
        let is_finished = self.remote_stages.is_empty() && self.chunks.is_empty();
        if is_finished { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_remote_stages(&mut self, cx: &Context<'_>) {
        // A read that starts while keys await dispatch does not delay them, which bounds their wait.
        let can_delay = self.undispatched.is_empty();
        self.remote_stages.poll_woken(cx, |index, stage, cx| {
            let poll = stage.future.as_mut().poll(cx);
            let delays_dispatch = poll.is_pending()
                && !stage.context.is_waiting_for_lease()
                && (stage.delays_dispatch || can_delay);
            self.delaying_count += usize::from(delays_dispatch);
            self.delaying_count -= usize::from(stage.delays_dispatch);
            stage.delays_dispatch = delays_dispatch;
            poll.map(|(member, committed)| match (committed, member) {
                (None, member) => self.undispatched.push((index, member)),
                (Some(committed), Member { reply: Some(reply), .. }) => {
                    reply.send_result(committed.with_error_type());
                }
                (Some(_), _) => {}
            })
        });
    }

    fn dispatch_chunks(&mut self) {
        let mut members = std::mem::take(&mut self.undispatched);
        members.sort_unstable_by_key(|(index, _)| *index);
        let mut members = members.into_iter().map(|(_, member)| member);
        while members.len() > 0 {
            let chunk = members.by_ref().take(self.max_size).collect();
            self.chunks.push(ChunkDriver::new(chunk, &self.caller_context));
        }
    }
}
