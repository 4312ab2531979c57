//! One execution of a batch function's body: one permit, one timeout, and a commit for each key.
//!
//! The nested calls in the body see the chunk's own [`LoadContext`]. Each key's flight has a wait edge
//! to that context, for detecting cycles, and each key's entry depends on what the body read.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{FailedChunk, Member, Reply, ReplyChannel};
use crate::context::{CallContext, FlightId, LoadContext, WaitEdge, WaitKind};
use crate::engine::Engine;
use crate::engine::load::driver::{DETACHED_LOAD_TIMEOUT, QUEUE_HEARTBEAT_INTERVAL};
use crate::engine::load::guard::{ResultOrigin, ResultScope, get_permit_outcome};
use crate::engine::load::{LoadOutput, LoadResult};
use crate::invalidation::{ResultSources, TagSet};
use crate::limiter::{PermitPoll, Priority};
use crate::singleflight::DetachedPermit;
use crate::support::poll_set::PollSet;
use crate::time::{DeadlineTimer, Timestamp, clock};
use crate::types::{CachedResult, ErasedResult, ErasedValue, downcast_result};

/// The value that the body of a chunk returns.
#[derive(Clone)]
pub(crate) struct ChunkRows {
    /// One for each id, in the same order.
    pub(crate) results: Vec<KeyResult>,
    /// The rows that belong to no entry, which only the leader receives.
    pub(crate) extra_rows: Option<ErasedValue>,
    /// The number of `extra_rows` whose ids are not in the chunk.
    pub(crate) unrequested_count: usize,
}

#[derive(Clone)]
pub(crate) struct KeyResult {
    pub(crate) result: ErasedResult,
    /// False if the key's result is complete only together with `extra_rows`.
    pub(crate) is_complete: bool,
}

impl ChunkRows {
    pub(in crate::engine) fn from_result(result: ErasedResult) -> Self {
        let CachedResult::Value(rows) = downcast_result(result) else {
            unreachable!("a batch function has no \"not found\" result of its own")
        };
        rows
    }
}

pub(super) struct ChunkDriver<F> {
    /// Declared first, so that a dropped body releases its connection before the permit is released.
    body: Option<F>,
    state: ChunkState,
}

/// The part of a chunk that does not depend on the body's type.
struct ChunkState {
    engine: Arc<Engine>,
    members: Vec<Member>,
    context: Arc<LoadContext>,
    call_context: CallContext,
    wait_edges: Vec<WaitEdge>,
    /// One item, whose waker is registered with every member's signal. A poll that only the body
    /// requested therefore does not visit the members.
    signal_watch: PollSet<()>,
    is_cancelled: bool,
    is_detached: bool,
    /// A chunk counts as one detached load, whatever its size.
    detached_permit: Option<DetachedPermit>,
    has_linked_dependencies: bool,
    next_heartbeat_at: Timestamp,
    body_started_at: Option<Timestamp>,
    timer: DeadlineTimer,
}

impl<F> ChunkDriver<F> {
    pub(super) fn new(members: Vec<Member>, caller_context: &CallContext) -> Self {
        ChunkDriver { body: None, state: ChunkState::new(members, caller_context) }
    }

    pub(super) fn poll<E>(
        &mut self,
        cx: &mut Context<'_>,
        create_body: &mut dyn FnMut(Vec<ErasedValue>) -> F,
        deliver_error: &mut dyn FnMut(&ReplyChannel, E),
    ) -> Poll<()>
    where
        F: Future<Output = LoadOutput<E>> + Unpin,
    {
        let mut own_error = None;
        let result = ready!(self.state.poll_stages(cx, &mut |members, cx| {
            let list_ids = || members.iter().map(|member| member.id.clone()).collect();
            let body = self.body.get_or_insert_with(|| create_body(list_ids()));
            Pin::new(body).poll(cx).map(|output| {
                own_error = output.own_error;
                output.result
            })
        }));
        self.body = None;
        let channel = self.state.find_sole_caller();
        if let (Some(channel), Some(own_error)) = (&channel, own_error) {
            deliver_error(channel, own_error);
        }
        self.state.commit_members(result, channel.as_deref());
        Poll::Ready(())
    }
}

impl ChunkState {
    fn new(members: Vec<Member>, caller_context: &CallContext) -> Self {
        let (request, info) = (members[0].guard.get_request(), members[0].guard.get_info());
        let engine = request.engine.clone();
        let flight_id = FlightId { cache_id: engine.id, sequence: engine.flights.allocate_id() };
        let context = Arc::new(LoadContext::new(flight_id));
        let parent = caller_context.load.as_deref();
        context.register_origin(engine.limiter.as_ref(), info.stall_timeout, parent);
        let create_edge = |member: &Member| {
            let key_flight_id = member.guard.get_info().context.get_flight_id();
            WaitEdge::new(key_flight_id, flight_id, WaitKind::Required)
        };
        let mut signal_watch = PollSet::default();
        signal_watch.push(());
        ChunkState {
            call_context: CallContext { load: Some(context.clone()), ..caller_context.clone() },
            wait_edges: members.iter().map(create_edge).collect(),
            engine,
            members,
            context,
            signal_watch,
            is_cancelled: false,
            is_detached: false,
            detached_permit: None,
            has_linked_dependencies: false,
            next_heartbeat_at: Timestamp::ZERO,
            body_started_at: None,
            timer: DeadlineTimer::default(),
        }
    }

    fn poll_stages(
        &mut self,
        cx: &mut Context<'_>,
        poll_body: &mut dyn FnMut(&[Member], &mut Context<'_>) -> Poll<LoadResult>,
    ) -> Poll<LoadResult> {
        self.read_signals(cx);
        if self.is_cancelled {
            return Poll::Ready(LoadResult::Cancelled);
        }
        let retry_at = match self.poll_permit(cx) {
            Ok(retry_at) => retry_at,
            Err(result) => return Poll::Ready(result),
        };
        if retry_at.is_none() {
            let poll = || self.call_context.enter(|| poll_body(&self.members, cx));
            let poll = catch_unwind(AssertUnwindSafe(poll))
                .unwrap_or_else(|payload| Poll::Ready(LoadResult::Panicked(payload)));
            if poll.is_ready() {
                return poll;
            }
            if !self.has_linked_dependencies {
                self.link_dependencies();
            }
        }
        let timeout =
            self.engine.policy.timeout.or(self.is_detached.then_some(DETACHED_LOAD_TIMEOUT));
        let deadline = self
            .body_started_at
            .zip(timeout)
            .map_or(Timestamp::MAX, |(start, timeout)| start + timeout);
        if deadline != Timestamp::MAX && clock::now() >= deadline {
            return Poll::Ready(LoadResult::TimedOut);
        }
        self.timer.set_deadline(retry_at.map_or(deadline, |retry_at| retry_at.min(deadline)), cx);
        Poll::Pending
    }

    /// A chunk is cancelled or detached once all of its keys are.
    fn read_signals(&mut self, cx: &Context<'_>) {
        let mut is_woken = false;
        self.signal_watch.poll_woken(cx, |_, (), cx| {
            (is_woken, self.is_cancelled, self.is_detached) = (true, true, true);
            for member in &self.members {
                let signal = member.guard.get_info().context.get_signal();
                signal.end_poll(cx.waker());
                self.is_cancelled &= signal.is_cancelled();
                self.is_detached &= signal.is_cancelled() || signal.is_detached();
            }
            Poll::Pending
        });
        if !self.is_detached {
            self.detached_permit = None;
        } else if is_woken && self.detached_permit.is_none() && !self.is_refresh() {
            let is_queued = self.engine.limiter.is_some() && self.body_started_at.is_none();
            let limit = self.engine.flights.get_detached_limit();
            self.detached_permit = if is_queued { None } else { limit.try_acquire() };
            self.is_cancelled |= self.detached_permit.is_none();
        }
    }

    /// Whether the chunk replaces a value that callers are still served.
    fn is_refresh(&self) -> bool {
        self.members.iter().any(|Member { guard, .. }| {
            self.engine.flights.with_key_lock(&guard.get_request().key, |flight, _| {
                let record = flight.get_load(guard.get_info().id);
                record.is_some_and(|record| record.get_load().is_refresh)
            })
        })
    }

    /// Returns `None` if the body can be polled, or else when to ask for the permit again.
    fn poll_permit(&mut self, cx: &Context<'_>) -> Result<Option<Timestamp>, LoadResult> {
        let priority = if self.is_detached { Priority::Background } else { Priority::Foreground };
        let permit = self.context.get_permit();
        let retry_at = match permit.map(|permit| permit.poll_acquire(cx.waker(), priority)) {
            None | Some(PermitPoll::Ready) => None,
            Some(PermitPoll::Pending { retry_at }) => Some(retry_at),
            Some(PermitPoll::Rejected(error)) => return Err(LoadResult::Rejected(error)),
        };
        if self.body_started_at.is_some() {
            return Ok(retry_at);
        }
        // The time before the body starts does not make the keys' loads stalled.
        let now = clock::now();
        if retry_at.is_none() || now >= self.next_heartbeat_at {
            let mut interval = QUEUE_HEARTBEAT_INTERVAL;
            for Member { guard, .. } in &self.members {
                let info = guard.get_info();
                interval = interval.min(info.stall_timeout / 2);
                self.engine.flights.with_key_lock(&guard.get_request().key, |flight, _| {
                    flight.reset_stall_deadline(info.id, now, retry_at.is_some())
                });
            }
            self.next_heartbeat_at = now + interval;
        }
        self.body_started_at = retry_at.is_none().then_some(now);
        Ok(retry_at.map(|retry_at| retry_at.min(self.next_heartbeat_at)))
    }

    /// Makes each key depend on what the body has read from other cached functions, if anything.
    fn link_dependencies(&mut self) {
        let Some(dependent) = self.context.get_dependent() else { return };
        let sources = ResultSources { tags: TagSet::EMPTY, dependent: Some(dependent.clone()) };
        for member in &self.members {
            let info = member.guard.get_info();
            let key_dependent = info.context.get_or_create_dependent();
            key_dependent.add_sources(&sources, info.start_generation);
            key_dependent.record_data_time(sources.get_oldest_data_time(Timestamp::MAX));
        }
        self.has_linked_dependencies = true;
    }

    /// The channel of the call that leads the chunk, unless `window` merged other calls or refreshes
    /// into it.
    fn find_sole_caller(&self) -> Option<Arc<ReplyChannel>> {
        let is_background_refresh =
            |member: &Member| member.reply.is_none() && member.guard.get_info().is_spawned;
        if self.members.iter().any(is_background_refresh) {
            return None;
        }
        let replies = self.members.iter().filter_map(|member| member.reply.as_ref());
        let mut channels = replies.map(|reply| reply.get_channel());
        let first = channels.next()?;
        channels.all(|other| Arc::ptr_eq(first, other)).then(|| first.clone())
    }

    fn commit_members(&mut self, mut result: LoadResult, sole_caller: Option<&ReplyChannel>) {
        let origin = ResultOrigin::Body(self.body_started_at);
        if let Some(permit) = self.context.get_permit() {
            permit.release_with_outcome(get_permit_outcome(result.get_outcome(), origin));
        }
        self.wait_edges.clear();
        self.link_dependencies();
        let members = std::mem::take(&mut self.members);
        if let LoadResult::Loaded(rows) = result {
            let ChunkRows { results, extra_rows, unrequested_count } = ChunkRows::from_result(rows);
            self.engine.load_counters.record_unrequested_rows(unrequested_count);
            if let (Some(channel), Some(extra_rows)) = (sole_caller, extra_rows) {
                channel.send(Reply::ExtraRows(extra_rows));
            }
            for (member, KeyResult { result, is_complete }) in members.into_iter().zip(results) {
                let scope = if is_complete { ResultScope::Key } else { ResultScope::Leader };
                self.commit_member(
                    member,
                    LoadResult::Loaded(result),
                    scope,
                    sole_caller.is_some(),
                );
            }
            return;
        }
        let chunk = Arc::new(FailedChunk {
            id: members[0].guard.get_info().id,
            key_hashes: members.iter().map(|one| one.guard.get_request().key.get_hash()).collect(),
        });
        for member in members {
            let scope = ResultScope::FailedChunk(chunk.clone());
            self.commit_member(member, copy_failure(&mut result), scope, sole_caller.is_some());
        }
    }

    fn commit_member(
        &self,
        mut member: Member,
        result: LoadResult,
        scope: ResultScope,
        has_sole_caller: bool,
    ) {
        if self.context.has_nested_rejection() {
            member.guard.get_info().context.record_nested_rejection();
        }
        // In a merged chunk, a failure or an extra row may be due to another call's key.
        let must_retry = !has_sole_caller && !matches!(scope, ResultScope::Key);
        let own_error = matches!(result, LoadResult::Failed(_)).then_some(());
        member.guard.set_result_scope(scope);
        let origin = ResultOrigin::Body(self.body_started_at);
        let mut committed = member.guard.commit(LoadOutput { result, own_error }, origin);
        if must_retry {
            committed.output = LoadResult::Cancelled.into();
        }
        if let Some(reply) = member.reply {
            reply.send_result(committed);
        }
    }
}

/// The first copy of a panic has its payload.
fn copy_failure(failure: &mut LoadResult) -> LoadResult {
    match failure {
        LoadResult::Failed(error) => LoadResult::Failed(error.clone()),
        LoadResult::Panicked(payload) => {
            let message = "stampede_cached: the body of a batch function panicked";
            LoadResult::Panicked(std::mem::replace(payload, Box::new(message)))
        }
        LoadResult::TimedOut => LoadResult::TimedOut,
        LoadResult::Rejected(error) => LoadResult::Rejected(error.clone()),
        LoadResult::Cancelled => LoadResult::Cancelled,
        LoadResult::Loaded(_) => unreachable!("a chunk that has rows did not fail"),
    }
}
