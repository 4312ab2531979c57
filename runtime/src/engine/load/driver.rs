//! Running one body: the remote stage, the origin's permit, the body itself and its timeout.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use sync_wrapper::SyncFuture;

use super::guard::ResultOrigin;
use super::remote::run_remote_stage;
use super::{CommittedLoad, LoadGuard, LoadOutput, LoadResult, LoadSpan};
use crate::context::{CallContext, KeyCheck};
use crate::engine::LoaderFuture;
use crate::engine::key_check::handle_key_mismatch;
use crate::invalidation::Generation;
use crate::limiter::{PermitPoll, Priority};
use crate::time::{DeadlineTimer, Timestamp, clock};
use crate::types::ErasedError;

/// How long a detached load can run, if the function has no `timeout`.
pub(super) const DETACHED_LOAD_TIMEOUT: Duration = Duration::from_mins(10);

/// How often a queued load shows that it is still polled, and checks for stalled holders of permits.
pub(super) const QUEUE_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

pub(in crate::engine) struct LoadDriver {
    guard: LoadGuard,
    /// What the cached calls in the body inherit.
    call_context: CallContext,
    span: LoadSpan,
    /// Time in the remote stage or in the origin's queue counts towards neither `timeout` nor the load
    /// duration.
    body_started_at: Option<Timestamp>,
    is_remote_stage_pending: bool,
    is_verifying_key: bool,
    timer: DeadlineTimer,
}

/// How a spawned load's task ends.
pub(in crate::engine) enum TaskOutput {
    Committed(CommittedLoad<ErasedError>),
    /// The key differs in the task, so the leader has to run the load. Its body has not started.
    Returned(Box<LoadDriver>, LoaderFuture),
}

/// Why polling a body stops.
enum Interruption {
    Ended(LoadResult),
    KeyMismatch,
}

impl LoadDriver {
    /// `reloaded_since` is set if the load runs under `refresh`.
    pub(in crate::engine) fn new(
        guard: LoadGuard,
        span: LoadSpan,
        reloaded_since: Option<Generation>,
    ) -> Self {
        let (request, info) = (guard.get_request(), guard.get_info());
        let engine = &request.engine;
        info.context.register_origin(
            engine.limiter.as_ref(),
            info.stall_timeout,
            request.context.load.as_deref(),
        );
        let is_remote_stage_pending =
            engine.get_readable_remote_tier().is_some() && !request.is_private;
        LoadDriver {
            call_context: CallContext {
                mode: request.context.mode,
                inherited_since: reloaded_since,
                observer: None,
                load: Some(info.context.clone()),
            },
            body_started_at: (engine.limiter.is_none() && !is_remote_stage_pending)
                .then_some(info.started_at),
            is_remote_stage_pending,
            is_verifying_key: false,
            timer: DeadlineTimer::default(),
            span,
            guard,
        }
    }

    /// Runs the load in its leader. `E` is never held across an await, so it need not be `Send`.
    /// It is not an `async fn`, which would store `self` twice.
    pub(in crate::engine) fn run<E>(
        self,
        body: impl Future<Output = LoadOutput<E>> + Unpin,
    ) -> impl Future<Output = CommittedLoad<E>> {
        // One capture fixes the drop order: a cancelled body is dropped before the driver releases
        // its key and its permit.
        let mut load = (body, self);
        async move {
            let (body, driver) = &mut load;
            if std::mem::take(&mut driver.is_remote_stage_pending)
                && let Some(committed) = SyncFuture::new(run_remote_stage(&mut driver.guard)).await
            {
                return committed.with_error_type();
            }
            let output = poll_fn(|cx| driver.poll_output(cx, body)).await;
            load.1.commit(load.0, output.expect("only a spawned load verifies its key"))
        }
    }

    /// Runs the load in a task of its own. Spawning moves a future several times, hence the box.
    pub(in crate::engine) async fn run_in_task(
        mut self: Box<Self>,
        mut body: LoaderFuture,
    ) -> TaskOutput {
        if std::mem::take(&mut self.is_remote_stage_pending)
            && let Some(committed) = run_remote_stage(&mut self.guard).await
        {
            return TaskOutput::Committed(committed.with_error_type());
        }
        let (request, info) = (self.guard.get_request(), self.guard.get_info());
        if request.engine.settings.get_execution().verifies_key {
            info.context.replace_key_check(KeyCheck::Pending(request.key.clone()));
            self.is_verifying_key = true;
        }
        let output = match poll_fn(|cx| self.poll_output(cx, &mut body)).await {
            Some(output) => output,
            None => {
                match self.span.enter(|| handle_key_mismatch(&self.guard.get_request().engine)) {
                    Ok(()) => return TaskOutput::Returned(self, body),
                    Err(payload) => LoadResult::Panicked(payload).into(),
                }
            }
        };
        TaskOutput::Committed(self.commit(body, output))
    }

    fn commit<E>(&mut self, body: impl Sized, output: LoadOutput<E>) -> CommittedLoad<E> {
        // The body releases its connection before the next load gets the permit.
        drop(body);
        self.span.enter(|| self.guard.commit(output, ResultOrigin::Body(self.body_started_at)))
    }

    /// Returns `None` if the key differs in the task.
    fn poll_output<E>(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut (impl Future<Output = LoadOutput<E>> + Unpin),
    ) -> Poll<Option<LoadOutput<E>>> {
        let mut output = None;
        let mut poll_body =
            |cx: &mut Context<'_>| Pin::new(&mut *body).poll(cx).map(|ready| output = Some(ready));
        Poll::Ready(match ready!(self.poll_stages(cx, &mut poll_body)) {
            Ok(()) => output,
            Err(Interruption::Ended(result)) => Some(result.into()),
            Err(Interruption::KeyMismatch) => None,
        })
    }

    /// The part of a poll that does not depend on the body's type.
    fn poll_stages(
        &mut self,
        cx: &mut Context<'_>,
        poll_body: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<Result<(), Interruption>> {
        let signal = self.guard.get_info().context.get_signal();
        signal.begin_poll();
        if signal.is_cancelled() {
            return Poll::Ready(Err(Interruption::Ended(LoadResult::Cancelled)));
        }
        let was_detached = signal.is_detached();
        let retry_at = self.poll_permit(cx, was_detached).map_err(Interruption::Ended)?;
        if retry_at.is_none() {
            let poll = || self.span.enter(|| self.call_context.enter(|| poll_body(cx)));
            let poll = catch_unwind(AssertUnwindSafe(poll));
            if poll
                .map_err(|payload| Interruption::Ended(LoadResult::Panicked(payload)))?
                .is_ready()
            {
                return Poll::Ready(Ok(()));
            }
            let context = &self.guard.get_info().context;
            if self.is_verifying_key
                && matches!(context.replace_key_check(KeyCheck::NotRequired), KeyCheck::Failed)
            {
                self.is_verifying_key = false;
                return Poll::Ready(Err(Interruption::KeyMismatch));
            }
        }

        let signal = self.guard.get_info().context.get_signal();
        signal.end_poll(cx.waker());
        if signal.is_cancelled() || signal.is_detached() != was_detached {
            cx.waker().wake_by_ref();
        }
        let timeout = self
            .guard
            .get_request()
            .engine
            .policy
            .timeout
            .or(was_detached.then_some(DETACHED_LOAD_TIMEOUT));
        let deadline = self
            .body_started_at
            .zip(timeout)
            .map_or(Timestamp::MAX, |(start, timeout)| start + timeout);
        if deadline != Timestamp::MAX && clock::now() >= deadline {
            return Poll::Ready(Err(Interruption::Ended(LoadResult::TimedOut)));
        }
        self.timer.set_deadline(retry_at.map_or(deadline, |retry_at| retry_at.min(deadline)), cx);
        Poll::Pending
    }

    /// Returns `None` if the body can be polled, or else when to ask for the permit again.
    fn poll_permit(
        &mut self,
        cx: &mut Context<'_>,
        is_detached: bool,
    ) -> Result<Option<Timestamp>, LoadResult> {
        let (request, info) = (self.guard.get_request(), self.guard.get_info());
        let priority = if is_detached { Priority::Background } else { Priority::Foreground };
        let mut retry_at =
            match info.context.get_permit().map(|permit| permit.poll_acquire(cx.waker(), priority))
            {
                None | Some(PermitPoll::Ready) => None,
                Some(PermitPoll::Pending { retry_at }) => Some(retry_at),
                Some(PermitPoll::Rejected(error)) => return Err(LoadResult::Rejected(error)),
            };
        if self.body_started_at.is_none() {
            // The time before its body starts does not make a load stalled.
            let now = clock::now();
            let is_registered = request.engine.flights.with_key_lock(&request.key, |flight, _| {
                flight.reset_stall_deadline(info.id, now, retry_at.is_some())
            });
            if !is_registered {
                return Err(LoadResult::Cancelled);
            }
            match &mut retry_at {
                Some(retry_at) => {
                    *retry_at =
                        (*retry_at).min(now + QUEUE_HEARTBEAT_INTERVAL.min(info.stall_timeout / 2))
                }
                None => self.body_started_at = Some(now),
            }
        }
        Ok(retry_at)
    }
}
