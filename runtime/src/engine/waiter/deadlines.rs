//! A waiter's own deadlines: `soft_timeout`, `max_wait`, and the cycle check of an optional wait.

use std::task::{Context, Poll};
use std::time::Duration;

use super::{OwnLoad, Registration, Waiter, WaiterAction, WaiterState};
use crate::context::WaitKind;
use crate::time::{Timestamp, clock};
use crate::types::ErasedResult;

/// How often a nested call that could return a stale value checks whether its wait is part of a cycle.
const OPTIONAL_WAIT_CHECK_INTERVAL: Duration = Duration::from_millis(50);

impl Waiter {
    /// Applies the waiter's own deadlines, and otherwise sleeps until `wake_at` at the latest.
    pub(super) fn wait_until(
        &mut self,
        mut wake_at: Timestamp,
        cx: &mut Context<'_>,
    ) -> Poll<WaiterAction> {
        let policy = &self.request.engine.policy;
        // An inline load ends with its leader, so if the leader left, no slow load would ever finish.
        let is_inline_leader =
            matches!(self.state, WaiterState::Leader(OwnLoad { is_spawned: false, .. }));
        let get_deadline = |limit: Option<Duration>| {
            Some(self.waiting_since? + limit.filter(|_| !is_inline_leader)?)
        };
        let (soft_deadline, hard_deadline) =
            (get_deadline(policy.soft_timeout), get_deadline(policy.max_wait));
        let optional_edge =
            self.wait_edge.as_ref().filter(|edge| edge.get_kind() == WaitKind::Optional);
        if soft_deadline.is_some() || hard_deadline.is_some() || optional_edge.is_some() {
            let now = clock::now();
            let is_due =
                |deadline: Option<Timestamp>| deadline.is_some_and(|deadline| deadline <= now);
            let is_in_cycle = optional_edge.is_some_and(|edge| edge.is_in_cycle());
            let next_check = optional_edge.map(|_| now + OPTIONAL_WAIT_CHECK_INTERVAL);
            if is_due(soft_deadline) || is_due(hard_deadline) || is_in_cycle {
                if let Some(result) = self.leave_with_stale_value() {
                    return Poll::Ready(WaiterAction::Return(Ok(result)));
                }
                if is_due(hard_deadline) {
                    return Poll::Ready(WaiterAction::Return(self.resolve_busy()));
                }
                if is_in_cycle {
                    // The stale value is gone, so the cycle is a deadlock after all.
                    self.require_wait();
                }
            }
            let deadlines = [soft_deadline, hard_deadline, next_check].into_iter().flatten();
            wake_at = deadlines.filter(|deadline| *deadline > now).fold(wake_at, Ord::min);
        }
        self.timer.set_deadline(wake_at, cx);
        Poll::Pending
    }

    fn require_wait(&mut self) {
        if let Some(flight_id) = self.wait_edge.as_ref().map(|edge| edge.get_awaited()) {
            self.register_with_parent(Registration {
                flight_id,
                can_close_cycle: true,
                wait_kind: WaitKind::Required,
            });
        }
    }

    /// The load goes on as a background refresh, wherever it is in its origin's queue.
    fn leave_with_stale_value(&self) -> Option<ErasedResult> {
        let result = self.get_stale_fallback()?;
        self.request
            .engine
            .flights
            .with_key_lock(&self.request.key, |flight, _| flight.convert_to_refresh());
        Some(result)
    }
}
