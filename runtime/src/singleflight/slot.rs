//! What the table has for one key.
//!
//! Nearly every load ends before anything else concerns its key. Such a *lone* load is only described
//! here, and the first operation that needs more *inflates* it to a [`Flight`], as with a thin lock.

use std::task::Waker;

use super::{Flight, LoadId, NewLoad};
use crate::support::concurrent_map::MapValue;
use crate::support::load_signal::LoadSignal;

pub(crate) struct FlightSlot<L, O>(SlotState<L, O>);

enum SlotState<L, O> {
    Vacant,
    Lone(LoneLoad<L>),
    Inflated(Box<Flight<L, O>>),
}

/// A load that has its leader, no follower and no supersession. Its id is also its flight's.
pub(crate) struct LoneLoad<L> {
    load: NewLoad<L>,
    leader_waker: Option<Waker>,
}

impl<L, O> Default for FlightSlot<L, O> {
    fn default() -> Self {
        FlightSlot(SlotState::Vacant)
    }
}

impl<L: AsRef<LoadSignal>, O> MapValue for FlightSlot<L, O> {
    fn is_in_use(&self) -> bool {
        match &self.0 {
            SlotState::Vacant => false,
            SlotState::Lone(_) => true,
            SlotState::Inflated(flight) => flight.is_in_use(),
        }
    }
}

impl<L: AsRef<LoadSignal> + 'static, O: Clone + 'static> FlightSlot<L, O> {
    pub(crate) fn is_vacant(&self) -> bool {
        matches!(self.0, SlotState::Vacant)
    }

    /// Registers the load of a leader that has found the slot vacant.
    pub(crate) fn start_lone_load(&mut self, load: NewLoad<L>, leader_waker: Option<Waker>) {
        debug_assert!(self.is_vacant());
        self.0 = SlotState::Lone(LoneLoad { load, leader_waker });
    }

    /// Removes load `id` if it is still alone. The caller drops it after the lock is released.
    pub(crate) fn take_lone_load(&mut self, id: LoadId) -> Option<LoneLoad<L>> {
        match std::mem::replace(&mut self.0, SlotState::Vacant) {
            SlotState::Lone(lone) if lone.load.id == id => Some(lone),
            other => {
                self.0 = other;
                None
            }
        }
    }

    /// The key's flight, which is empty if the slot was vacant.
    pub(crate) fn get_flight(&mut self) -> &mut Flight<L, O> {
        if !matches!(self.0, SlotState::Inflated(_)) {
            let flight = match std::mem::replace(&mut self.0, SlotState::Vacant) {
                SlotState::Lone(lone) => Flight::from_lone_load(lone.load, lone.leader_waker),
                _ => Flight::default(),
            };
            self.0 = SlotState::Inflated(Box::new(flight));
        }
        self.get_inflated_flight().expect("the slot is inflated")
    }

    /// The key's flight, unless it has no load and no waiter.
    pub(crate) fn find_flight(&mut self) -> Option<&mut Flight<L, O>> {
        (!self.is_vacant()).then(|| self.get_flight())
    }

    pub(super) fn get_inflated_flight(&mut self) -> Option<&mut Flight<L, O>> {
        match &mut self.0 {
            SlotState::Inflated(flight) => Some(flight),
            _ => None,
        }
    }

    pub(super) fn has_load_before(&self, id: LoadId) -> bool {
        match &self.0 {
            SlotState::Vacant => false,
            SlotState::Lone(lone) => lone.load.id < id,
            SlotState::Inflated(flight) => flight.list_load_ids().any(|other| other < id),
        }
    }
}
