//! One caller, from its miss to its result.
//!
//! ```text
//!            ┌─ the store can serve it ───────────────────────────────▶ result
//!  Arriving ─┼─ a load can serve it ─▶ Follower ── that load's outcome ▶ result
//!            │                            │ a vacancy
//!            └─ a vacancy ─────────────▶ Elected ─▶ Leader ── own load ▶ result
//!                                                     │ its load is cancelled
//!                                                   Orphan ── another load, or `Abandoned`
//! ```

mod deadlines;
mod resolution;
mod watchdog_task;

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::load::batch::ChunkRetry;
use super::load::{LoadDriver, LoadGuard, LoadInfo, LoadSpan, LoadStart, SharedOutcome};
use super::maintenance::RefreshClaim;
use super::request::LoadRequest;
use super::{CallResult, FlightSlot};
use crate::context::{CallMode, FlightId, WaitEdge, WaitKind};
use crate::invalidation::Generation;
use crate::limiter::Permit;
use crate::policy::{DelayReason, EntryTiming, LookupDecision};
use crate::singleflight::{Admission, DeferredWork, LoadId, OutcomeSlot, WaiterId};
use crate::stats::LoadCause;
use crate::store::{Entry, Guard};
use crate::support::concurrent_map::MapValue;
use crate::support::task::RuntimeId;
use crate::time::{DeadlineTimer, Timestamp, clock};
use crate::types::{ErasedResult, Error};

pub(super) struct Waiter {
    request: Arc<LoadRequest>,
    state: WaiterState,
    arrival_generation: Generation,
    /// Under `refresh`, the generation in which the outermost cached call began.
    reloaded_since: Option<Generation>,
    waiting_since: Option<Timestamp>,
    has_led: bool,
    chunk_retry: ChunkRetry,
    /// Set while an enclosing load waits for this call. That load has suspended its origin's permit.
    wait_edge: Option<Box<WaitEdge>>,
    /// For the waiter's own deadlines. Those of the flight belong to its watchdog.
    timer: DeadlineTimer,
}

enum WaiterState {
    /// It is not registered in a flight.
    Arriving,
    Follower(WaiterId, OutcomeSlot<SharedOutcome>),
    /// It became the leader in this poll, so its flight has nothing new for it.
    Elected(OwnLoad),
    Leader(OwnLoad),
    /// Its load was cancelled.
    Orphan(OwnLoad),
}

#[derive(Clone, Copy)]
struct OwnLoad {
    id: LoadId,
    is_spawned: bool,
}

pub(super) enum WaiterAction {
    Return(CallResult),
    /// Run this load, and poll the waiter beside it.
    Lead(LoadGuard),
    /// Submit a background refresh, and return the result without waiting for it.
    Refresh(RefreshClaim, ErasedResult),
}

/// What is decided under the key lock, to be carried out after it.
enum LockedDecision<'g> {
    Serve(&'g Entry, EntryTiming, Option<LoadCause>),
    Take(SharedOutcome),
    Lead(LoadInfo, Registration),
    Follow(Registration, Option<u64>),
    WaitUntil(Timestamp),
    /// The waiter's slot has an outcome.
    CheckSlot,
    Abandon,
}

/// The flight that a waiter has joined.
struct Registration {
    flight_id: FlightId,
    /// A flight that was empty waits for nothing, so joining it closes no cycle.
    can_close_cycle: bool,
    wait_kind: WaitKind,
}

/// The inputs of one step under the key lock.
struct LockedStep<'a> {
    slot: &'a mut FlightSlot,
    deferred: &'a mut DeferredWork,
    /// A clone that was made outside the lock. It receives the waker that it replaces.
    waker: &'a mut Option<Waker>,
    runtime: Option<RuntimeId>,
    now: Timestamp,
}

impl Waiter {
    pub(super) fn new(request: Arc<LoadRequest>) -> Self {
        let context = &request.context;
        let is_refresh = context.mode == CallMode::Refresh;
        let reloaded_since =
            is_refresh.then(|| context.inherited_since.unwrap_or_else(Generation::advance));
        Waiter {
            request,
            state: WaiterState::Arriving,
            arrival_generation: Generation::get_current(),
            reloaded_since,
            waiting_since: None,
            has_led: false,
            chunk_retry: ChunkRetry::default(),
            wait_edge: None,
            timer: DeadlineTimer::default(),
        }
    }

    pub(super) fn set_chunk_retry(&mut self, chunk_retry: ChunkRetry) {
        self.chunk_retry = chunk_retry;
    }

    pub(super) fn get_reloaded_since(&self) -> Option<Generation> {
        self.reloaded_since
    }

    pub(super) fn create_driver(&self, guard: LoadGuard) -> LoadDriver {
        let span = LoadSpan::for_leader(&self.request.engine.name, guard.get_info().cause);
        LoadDriver::new(guard, span, self.reloaded_since)
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<WaiterAction> {
        if let WaiterState::Elected(own_load) = self.state {
            self.state = WaiterState::Leader(own_load);
            return self.wait_until(Timestamp::MAX, cx);
        }
        loop {
            if let Some(outcome) = self.take_slot_outcome() {
                return Poll::Ready(WaiterAction::Return(self.resolve_outcome(outcome)));
            }
            if let Some(poll) = self.poll_flight(cx) {
                return poll;
            }
        }
    }

    /// A follower whose slot has an outcome has left the flight. If it cannot use that outcome, it
    /// arrives again.
    fn take_slot_outcome(&mut self) -> Option<SharedOutcome> {
        let WaiterState::Follower(_, slot) = &self.state else { return None };
        let outcome = slot.get()?.clone();
        self.state = WaiterState::Arriving;
        let is_current = self.arrival_generation <= outcome.max_arrival_generation;
        (is_current && !self.chunk_retry.take_retry(&outcome)).then_some(outcome)
    }

    /// Returns `None` if the waiter has to check its slot again.
    fn poll_flight(&mut self, cx: &mut Context<'_>) -> Option<Poll<WaiterAction>> {
        let request = self.request.clone();
        let LoadRequest { engine, key, .. } = &*request;
        let (mut waker, runtime) = (Some(cx.waker().clone()), RuntimeId::get_current());
        let guard = engine.store.pin();
        let (decision, now) = engine.flights.with_slot(key, |slot, deferred| {
            // An entry that is stored as stale would look fresh at a time from before its commit.
            let now = clock::now();
            let mut step = LockedStep { slot, deferred, waker: &mut waker, runtime, now };
            (self.decide(&mut step, &guard), now)
        });
        let action = match decision {
            LockedDecision::CheckSlot => return None,
            LockedDecision::WaitUntil(deadline) => return Some(self.wait_until(deadline, cx)),
            LockedDecision::Follow(registration, watchdog_id) => {
                if let Some(id) = watchdog_id {
                    watchdog_task::spawn_watchdog(engine, key, id);
                }
                self.register_with_parent(registration);
                return Some(self.wait_until(Timestamp::MAX, cx));
            }
            LockedDecision::Lead(info, registration) => {
                let load_guard = LoadGuard::new(request.clone(), info);
                self.register_with_parent(registration);
                WaiterAction::Lead(load_guard)
            }
            LockedDecision::Take(outcome) => WaiterAction::Return(self.resolve_outcome(outcome)),
            LockedDecision::Abandon => {
                WaiterAction::Return(self.resolve_rejection(Error::Abandoned))
            }
            LockedDecision::Serve(entry, timing, cause) => {
                let claim = cause.map(|cause| {
                    RefreshClaim::new(request.to_background_request(), cause, &timing)
                });
                let result = self.serve_entry(entry, &timing, now, &guard);
                match claim {
                    Some(claim) => WaiterAction::Refresh(claim, result),
                    None => WaiterAction::Return(Ok(result)),
                }
            }
        };
        Some(Poll::Ready(action))
    }

    fn decide<'g>(
        &mut self,
        step: &mut LockedStep<'_>,
        guard: &'g Guard<'_>,
    ) -> LockedDecision<'g> {
        if let Some(decision) = self.check_registration(step) {
            return decision;
        }
        let LoadRequest { engine, key, context, random_sample, .. } = &*self.request;
        let Some((entry, timing)) = engine.get_valid_entry(key, guard) else {
            return self.follow_or_lead(step, None, WaitKind::Required);
        };
        match engine.decide_lookup(entry, &timing, context, step.now, *random_sample) {
            LookupDecision::Miss => {
                let is_optional = context.mode == CallMode::Cached
                    && engine.is_waiting_for_expired_entry(&timing, context, step.now);
                self.follow_or_lead(
                    step,
                    Some(entry),
                    if is_optional { WaitKind::Optional } else { WaitKind::Required },
                )
            }
            LookupDecision::HitAndRefresh(cause) if self.waiting_since.is_none() => {
                self.start_refresh(step, entry, timing, cause)
            }
            _ => LockedDecision::Serve(entry, timing, None),
        }
    }

    /// What follows from the flight alone, whatever the store contains.
    fn check_registration<'g>(&self, step: &mut LockedStep<'_>) -> Option<LockedDecision<'g>> {
        let own_load = match &self.state {
            WaiterState::Arriving => return None,
            WaiterState::Follower(_, slot) => return slot.get().map(|_| LockedDecision::CheckSlot),
            WaiterState::Elected(load) | WaiterState::Leader(load) | WaiterState::Orphan(load) => {
                *load
            }
        };
        let mut status = step.slot.get_flight().poll_leader(own_load.id, step.waker);
        if status
            .outcome
            .take_if(|outcome| {
                self.arrival_generation > outcome.max_arrival_generation
                    || self.chunk_retry.is_foreign_error(outcome)
            })
            .is_some()
        {
            step.slot.get_flight().reject_outcome(own_load.id, step.deferred);
        }
        match (status.outcome, status.stall_deadline) {
            // Leaving an inline load would cut its body short, so its leader does that only if it stalls.
            (Some(_), Some(deadline)) if !own_load.is_spawned && step.now < deadline => {
                Some(LockedDecision::WaitUntil(deadline))
            }
            (Some(outcome), _) => Some(LockedDecision::Take(outcome)),
            (None, _) if matches!(self.state, WaiterState::Orphan(_)) => None,
            (None, _) => Some(LockedDecision::WaitUntil(Timestamp::MAX)),
        }
    }

    fn follow_or_lead<'g>(
        &mut self,
        step: &mut LockedStep<'_>,
        entry: Option<&Entry>,
        wait_kind: WaitKind,
    ) -> LockedDecision<'g> {
        let engine = &self.request.engine;
        if step.slot.is_vacant() && matches!(self.state, WaiterState::Arriving) {
            let info = self.lead_load(step, None, LoadCause::Miss, entry, Duration::ZERO);
            let flight_id = info.context.get_flight_id();
            return LockedDecision::Lead(
                info,
                Registration { flight_id, can_close_cycle: false, wait_kind },
            );
        }
        let can_close_cycle = step.slot.is_in_use();
        let id = match self.state {
            WaiterState::Arriving => {
                engine.create_waiter_id(step.slot.get_flight(), self.reloaded_since)
            }
            WaiterState::Follower(id, _) => id,
            _ if step.slot.get_flight().can_make_progress() => {
                return LockedDecision::WaitUntil(Timestamp::MAX);
            }
            _ => return LockedDecision::Abandon,
        };
        let registration = Registration {
            flight_id: engine.get_flight_id(step.slot.get_flight()),
            can_close_cycle,
            wait_kind,
        };
        if let Admission::Start(min_stall_timeout) =
            step.slot.get_flight().admit_load(id, step.now, step.deferred)
        {
            return LockedDecision::Lead(
                self.lead_load(step, Some(id), LoadCause::Miss, entry, min_stall_timeout),
                registration,
            );
        }
        if self.waiting_since.is_none() {
            self.waiting_since = Some(step.now);
            engine.load_counters.record_coalesced();
        }
        self.state =
            WaiterState::Follower(id, step.slot.get_flight().register_follower(id, step.waker));
        let watchdog_id =
            step.slot.get_flight().add_watchdog(step.runtime, || engine.flights.allocate_id());
        LockedDecision::Follow(registration, watchdog_id)
    }

    /// A spawned function's refresh goes to the background. An inline one is led by this caller, while
    /// the others are served the entry.
    fn start_refresh<'g>(
        &mut self,
        step: &mut LockedStep<'_>,
        entry: &'g Entry,
        timing: EntryTiming,
        cause: LoadCause,
    ) -> LockedDecision<'g> {
        let engine = &self.request.engine;
        if self.get_spawn_runtime(step).is_some() {
            RefreshClaim::delay_other_hits(entry, step.now);
            return LockedDecision::Serve(entry, timing, Some(cause));
        }
        let id = engine.create_waiter_id(step.slot.get_flight(), None);
        match step.slot.get_flight().admit_refresh(id, step.now, step.deferred) {
            Admission::Start(min_stall_timeout) => {
                let flight_id = engine.get_flight_id(step.slot.get_flight());
                let registration = Registration {
                    flight_id,
                    can_close_cycle: false,
                    wait_kind: WaitKind::Optional,
                };
                LockedDecision::Lead(
                    self.lead_load(step, Some(id), cause, Some(entry), min_stall_timeout),
                    registration,
                )
            }
            Admission::Wait(stall_deadline) => {
                entry.get_metadata().set_refresh_delay(stall_deadline, DelayReason::InProgress);
                LockedDecision::Serve(entry, timing, None)
            }
        }
    }

    /// A waiter that has found no flight has no `id`, and its load is a lone one.
    fn lead_load(
        &mut self,
        step: &mut LockedStep<'_>,
        id: Option<WaiterId>,
        cause: LoadCause,
        entry: Option<&Entry>,
        min_stall_timeout: Duration,
    ) -> LoadInfo {
        let engine = &self.request.engine;
        let start = LoadStart {
            cause,
            entry,
            min_stall_timeout,
            runtime: self.get_spawn_runtime(step),
            now: step.now,
        };
        let (load, info) =
            engine.create_load(id.map(|_| &*step.slot.get_flight()), &self.request, start);
        match id {
            Some(id) => step.slot.get_flight().add_load(load, id, step.waker, step.deferred),
            None => step.slot.start_lone_load(load, step.waker.take()),
        }
        if self.waiting_since.is_none() {
            self.waiting_since = Some(step.now);
            engine.load_counters.record_miss();
        }
        self.state = WaiterState::Elected(OwnLoad { id: info.id, is_spawned: info.is_spawned });
        self.has_led = true;
        info
    }

    fn get_spawn_runtime(&self, step: &LockedStep<'_>) -> Option<RuntimeId> {
        step.runtime.filter(|_| {
            self.request.capabilities.can_spawn && self.request.engine.settings.can_spawn_loads()
        })
    }

    /// Makes the enclosing load, if there is one, wait for the flight.
    ///
    /// # Panics
    ///
    /// If that flight transitively waits for the enclosing load.
    fn register_with_parent(&mut self, registration: Registration) {
        let Some(parent) = &self.request.context.load else { return };
        let edge =
            WaitEdge::new(parent.get_flight_id(), registration.flight_id, registration.wait_kind);
        assert!(
            !(registration.can_close_cycle
                && !self.request.capabilities.is_synchronous
                && edge.get_kind() == WaitKind::Required
                && edge.is_in_cycle()),
            "stampede_cached: {} called itself with a key that it is loading, directly or through other \
             cached functions, and would wait for itself forever; give the inner call another key, or \
             wrap it in `bypass`",
            self.request.engine.name
        );
        // Keeping the permit could deadlock, if the inner load needs the same origin.
        if self.wait_edge.replace(Box::new(edge)).is_none()
            && let Some(permit) = self.get_permit_to_suspend()
        {
            permit.suspend_permit();
        }
    }

    /// The enclosing load's permit. A synchronous call does not suspend it, because it cannot return
    /// to that load's driver to reacquire it.
    fn get_permit_to_suspend(&self) -> Option<&Permit> {
        let LoadRequest { context, capabilities, .. } = &*self.request;
        context.load.as_ref().filter(|_| !capabilities.is_synchronous)?.get_permit()
    }

    /// Whether the waiter follows a load that transitively waits for the enclosing load.
    pub(super) fn is_deadlocked(&self) -> bool {
        matches!(self.state, WaiterState::Follower(..))
            && self
                .wait_edge
                .as_ref()
                .is_some_and(|edge| edge.get_kind() == WaitKind::Required && edge.is_in_cycle())
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let LoadRequest { engine, key, .. } = &*self.request;
        match self.state {
            WaiterState::Arriving => {}
            WaiterState::Follower(id, _) => {
                engine
                    .flights
                    .with_key_lock(key, |flight, deferred| flight.remove_follower(id, deferred));
            }
            WaiterState::Elected(load) | WaiterState::Leader(load) | WaiterState::Orphan(load) => {
                engine
                    .flights
                    .with_key_lock(key, |flight, deferred| flight.remove_leader(load.id, deferred));
            }
        }
        if self.wait_edge.is_some()
            && let Some(permit) = self.get_permit_to_suspend()
        {
            permit.resume_permit();
        }
    }
}
