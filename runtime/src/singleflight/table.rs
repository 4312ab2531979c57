//! The table of keys that have a running load or a waiting caller.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::{DetachedLoadLimit, Flight, FlightSlot};
use crate::support::concurrent_map::ConcurrentMap;
use crate::support::load_signal::LoadSignal;
use crate::support::wake_list::WakeList;
use crate::types::ErasedKey;

pub(crate) struct FlightTable<L, O> {
    flights: ConcurrentMap<ErasedKey, FlightSlot<L, O>>,
    last_id: AtomicU64,
    detached_limit: Arc<DetachedLoadLimit>,
}

/// Wakeups and drops that wait until the key lock is released, because they can run user code.
///
/// Most updates have none, so this is one word until they do.
#[derive(Default)]
pub(crate) struct DeferredWork(Option<Box<DeferredLists>>);

#[derive(Default)]
struct DeferredLists {
    wakers: WakeList,
    dropped: Vec<Box<dyn Any>>,
}

impl DeferredWork {
    pub(super) fn wake(&mut self, wakers: impl IntoIterator<Item = Waker>) {
        for waker in wakers {
            self.0.get_or_insert_default().wakers.extend([waker]);
        }
    }

    pub(super) fn drop_later(&mut self, value: Option<impl Any>) {
        if let Some(value) = value {
            self.0.get_or_insert_default().dropped.push(Box::new(value));
        }
    }
}

impl<L, O> Default for FlightTable<L, O> {
    fn default() -> Self {
        FlightTable {
            flights: ConcurrentMap::default(),
            last_id: AtomicU64::new(0),
            detached_limit: Arc::default(),
        }
    }
}

impl<L: AsRef<LoadSignal> + 'static, O: Clone + 'static> FlightTable<L, O> {
    /// Runs `update` under the key's lock, on an empty flight if the key has none.
    ///
    /// `update` must not run user code other than a key's `Eq`, and must not take another key's lock.
    pub(crate) fn with_key_lock<R>(
        &self,
        key: &ErasedKey,
        update: impl FnOnce(&mut Flight<L, O>, &mut DeferredWork) -> R,
    ) -> R {
        self.with_slot(key, |slot, deferred| update(slot.get_flight(), deferred))
    }

    /// As `with_key_lock`, for an operation that usually needs no flight.
    pub(crate) fn with_slot<R>(
        &self,
        key: &ErasedKey,
        update: impl FnOnce(&mut FlightSlot<L, O>, &mut DeferredWork) -> R,
    ) -> R {
        let mut deferred = DeferredWork::default();
        self.flights.update(key, |slot| {
            let result = update(slot, &mut deferred);
            if let Some(flight) = slot.get_inflated_flight() {
                flight.rebalance(&self.detached_limit, &mut deferred);
                if cfg!(debug_assertions) {
                    flight.check_invariants();
                }
            }
            result
        })
    }

    /// An id for a waiter or a load. Ids that are taken under one key's lock increase.
    pub(crate) fn allocate_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn get_detached_limit(&self) -> &Arc<DetachedLoadLimit> {
        &self.detached_limit
    }

    /// Whether any load that started before `id` was allocated is still running.
    pub(crate) fn has_load_before(&self, id: u64) -> bool {
        let mut has_load = false;
        self.flights.for_each(|_, slot| has_load |= slot.has_load_before(id));
        has_load
    }
}
