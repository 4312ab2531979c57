//! The record of one running load.

use std::time::Duration;

use super::wait_queue::Leader;
use super::{DeferredWork, DetachedPermit};
use crate::support::load_signal::LoadSignal;
use crate::support::task::RuntimeId;
use crate::time::Timestamp;

/// Orders the loads of one key by their start.
pub(crate) type LoadId = u64;

/// Why a load may serve only the callers that were already waiting for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Supersession {
    /// The key was expired at this time. The result is stored as stale.
    Expired(Timestamp),
    /// The key was invalidated, or has a newer value. The result is not stored.
    Invalidated,
}

/// The description of a load that a flight has admitted.
pub(crate) struct NewLoad<L> {
    pub(crate) id: LoadId,
    pub(crate) data: L,
    /// The time after which the load is presumed to have hung.
    pub(crate) stall_timeout: Duration,
    pub(crate) started_at: Timestamp,
    /// The runtime that polls the load, if it is a task of its own.
    pub(crate) runtime: Option<RuntimeId>,
    /// Whether its body has not started, because it waits for a permit from its origin.
    pub(crate) is_queued: bool,
    /// Whether it replaces a value that callers are still served.
    pub(crate) is_refresh: bool,
    /// Whether it shares a body with other keys. That body is counted as the detached load.
    pub(crate) is_batch_member: bool,
    /// Whether its leader could have nothing to return if the load were cancelled.
    pub(crate) is_required_by_leader: bool,
}

/// A running load. Removing the record from its flight cancels the load, and dropping the load removes
/// the record.
pub(crate) struct LoadRecord<L, O> {
    load: NewLoad<L>,
    /// The caller that waits for this load's own result.
    leader: Option<Leader<O>>,
    /// Present exactly while no caller waits for the key.
    detached_permit: Option<DetachedPermit>,
    expired_at: Option<Timestamp>,
    is_invalidated: bool,
}

impl<L: AsRef<LoadSignal>, O> LoadRecord<L, O> {
    pub(super) fn new(load: NewLoad<L>, leader: Option<Leader<O>>) -> Self {
        LoadRecord { load, leader, detached_permit: None, expired_at: None, is_invalidated: false }
    }

    pub(crate) fn get_load(&self) -> &NewLoad<L> {
        &self.load
    }

    pub(super) fn get_load_mut(&mut self) -> &mut NewLoad<L> {
        &mut self.load
    }

    pub(super) fn get_stall_deadline(&self) -> Timestamp {
        self.load.started_at + self.load.stall_timeout
    }

    pub(crate) fn has_leader(&self) -> bool {
        self.leader.is_some()
    }

    pub(super) fn get_leader_mut(&mut self) -> Option<&mut Leader<O>> {
        self.leader.as_mut()
    }

    pub(super) fn take_leader(&mut self) -> Option<Leader<O>> {
        self.leader.take()
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.detached_permit.is_some()
    }

    pub(crate) fn is_invalidated(&self) -> bool {
        self.is_invalidated
    }

    /// When the key was first expired while this load ran.
    pub(crate) fn get_expiry_time(&self) -> Option<Timestamp> {
        self.expired_at
    }

    /// Returns whether the record changed.
    pub(super) fn supersede(&mut self, supersession: Supersession) -> bool {
        match supersession {
            Supersession::Expired(_) if self.expired_at.is_some() => false,
            Supersession::Expired(time) => {
                self.expired_at = Some(time);
                true
            }
            Supersession::Invalidated => !std::mem::replace(&mut self.is_invalidated, true),
        }
    }

    pub(super) fn set_detached(
        &mut self,
        permit: Option<DetachedPermit>,
        deferred: &mut DeferredWork,
    ) {
        deferred.wake(self.load.data.as_ref().set_detached(permit.is_some()));
        deferred.drop_later(std::mem::replace(&mut self.detached_permit, permit));
    }

    pub(super) fn cancel(&self, deferred: &mut DeferredWork) {
        deferred.wake(self.load.data.as_ref().cancel());
    }
}
