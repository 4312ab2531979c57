//! Background refreshes, and the queue of those that exceed the limit on detached loads.
//!
//! The queue is ordered by the time at which a caller would have to wait, so no key starves. It has at
//! most one refresh for each entry, and further hits on that entry take no lock.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as MapEntry;
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::engine::LoaderFuture;
use crate::engine::load::{LoadDriver, LoadGuard, LoadSpan, LoadStart, MIN_STALL_TIMEOUT};
use crate::engine::request::LoadRequest;
use crate::policy::{DelayReason, EntryTiming};
use crate::singleflight::{Admission, DetachedPermit, MAX_DETACHED_LOADS};
use crate::stats::LoadCause;
use crate::store::{Entry, Guard};
use crate::support::panic::contain_panic;
use crate::support::sync::Mutex;
use crate::support::task::RuntimeId;
use crate::time::{Timestamp, clock};

/// The duty to refresh one entry. Dropping it unfulfilled lets the next hit claim that duty.
pub(in crate::engine) struct RefreshClaim {
    request: Arc<LoadRequest>,
    cause: LoadCause,
    /// Identifies the entry.
    stored_at: Timestamp,
    deadline: Timestamp,
    is_fulfilled: bool,
}

/// A refresh that has its arguments, and has not started.
pub(super) struct PendingRefresh {
    claim: RefreshClaim,
    load: RefreshLoad,
}

enum RefreshLoad {
    Single(LoaderFuture, LoadSpan),
    /// Spawns one load for the claim's key and for other keys of the same batch call.
    Batch(Box<dyn FnOnce(RefreshClaim, DetachedPermit) + Send>),
}

/// By deadline, then the time at which the entry was stored, then key hash. With an unlimited `swr`, all
/// deadlines are equal.
#[derive(Default)]
pub(super) struct RefreshQueue(Mutex<BTreeMap<(Timestamp, Timestamp, u64), PendingRefresh>>);

impl RefreshClaim {
    /// Keeps other hits from claiming the entry's refresh. If the claim is on a runtime that nobody
    /// drives, they can again after the same time as for a stalled load.
    pub(in crate::engine) fn delay_other_hits(entry: &Entry, now: Timestamp) {
        entry.get_metadata().set_refresh_delay(now + MIN_STALL_TIMEOUT, DelayReason::InProgress);
    }

    pub(in crate::engine) fn new(
        request: LoadRequest,
        cause: LoadCause,
        timing: &EntryTiming,
    ) -> Self {
        let deadline = timing.fresh_until + request.engine.policy.swr;
        RefreshClaim {
            request: Arc::new(request),
            cause,
            stored_at: timing.stored_at,
            deadline,
            is_fulfilled: false,
        }
    }

    /// The time from which a caller has to wait for the key.
    pub(in crate::engine) fn get_deadline(&self) -> Timestamp {
        self.deadline
    }

    pub(in crate::engine) fn get_cause(&self) -> LoadCause {
        self.cause
    }

    /// Starts the refresh, or queues it.
    pub(in crate::engine) fn submit(self, body: LoaderFuture) {
        Self::start_or_queue(self.with_body(body));
    }

    /// As `submit`, for a batch refresh. This claim determines its position in the queue.
    pub(in crate::engine) fn submit_batch(
        self,
        spawn_load: impl FnOnce(RefreshClaim, DetachedPermit) + Send + 'static,
    ) {
        Self::start_or_queue(PendingRefresh {
            claim: self,
            load: RefreshLoad::Batch(Box::new(spawn_load)),
        });
    }

    fn start_or_queue(refresh: PendingRefresh) {
        let engine = refresh.claim.request.engine.clone();
        let queue = &engine.maintenance.refresh_queue;
        if queue.get_first_deadline().is_none()
            && let Some(permit) = engine.flights.get_detached_limit().try_acquire()
        {
            return refresh.start(permit);
        }
        let (entry_count, now) = (engine.store.lock().get_entry_count(), clock::now());
        if queue.push(refresh) > 2 * entry_count + MAX_DETACHED_LOADS {
            queue.remove_obsolete();
        }
        engine.ensure_maintenance(now);
        engine.maintenance.notify(now);
        // A concurrent `shutdown` may have emptied the queue just before this refresh entered it.
        if engine.settings.is_shut_down() {
            queue.clear();
        }
    }

    pub(super) fn with_body(self, body: LoaderFuture) -> PendingRefresh {
        let span = LoadSpan::for_background(&self.request.engine.name, self.cause);
        PendingRefresh { claim: self, load: RefreshLoad::Single(body, span) }
    }

    /// Adds a load with no leader to the key's flight, unless the entry is gone or another load of its
    /// key is running. `runtime` is the one on which the load will be spawned, if any.
    pub(in crate::engine) fn register_load(
        mut self,
        permit: DetachedPermit,
        runtime: Option<RuntimeId>,
    ) -> Option<LoadGuard> {
        let request = self.request.clone();
        let LoadRequest { engine, key, .. } = &*request;
        let (guard, mut permit) = (engine.store.pin(), Some(permit));
        let now = clock::now();
        let info = engine.flights.with_key_lock(key, |flight, deferred| {
            let entry = self.get_entry(&guard)?;
            self.is_fulfilled = true;
            let id = engine.create_waiter_id(flight, None);
            match flight.admit_refresh(id, now, deferred) {
                Admission::Wait(stall_deadline) => {
                    entry.get_metadata().set_refresh_delay(stall_deadline, DelayReason::InProgress);
                    None
                }
                Admission::Start(min_stall_timeout) => {
                    let start = LoadStart {
                        cause: self.cause,
                        entry: Some(entry),
                        min_stall_timeout,
                        runtime,
                        now,
                    };
                    let (load, info) = engine.create_load(Some(flight), &request, start);
                    flight.add_background_load(load, permit.take()?, deferred);
                    Some(info)
                }
            }
        });
        Some(LoadGuard::new(request.clone(), info?))
    }

    /// The entry to refresh, unless it has been replaced, invalidated or evicted.
    fn get_entry<'g>(&self, guard: &'g Guard<'_>) -> Option<&'g Entry> {
        let (entry, timing) = self.request.engine.get_valid_entry(&self.request.key, guard)?;
        (timing.stored_at == self.stored_at).then_some(entry)
    }
}

impl Drop for RefreshClaim {
    fn drop(&mut self) {
        if !self.is_fulfilled
            && let Some(entry) = self.get_entry(&self.request.engine.store.pin())
        {
            entry.get_metadata().clear_refresh_delay(DelayReason::InProgress);
        }
    }
}

impl PendingRefresh {
    /// Spawns the load, unless its entry is gone or another load of its key is running.
    pub(super) fn start(self, permit: DetachedPermit) {
        let PendingRefresh { claim, load } = self;
        let engine = &claim.request.engine;
        let Some(handle) = Handle::try_current().ok().filter(|_| engine.settings.can_spawn_loads())
        else {
            return;
        };
        let (body, span) = match load {
            RefreshLoad::Single(body, span) => (body, span),
            RefreshLoad::Batch(spawn_load) => return spawn_load(claim, permit),
        };
        if let Some(guard) = claim.register_load(permit, RuntimeId::get_current()) {
            handle.spawn(Box::new(LoadDriver::new(guard, span, None)).run_in_task(body));
        }
    }
}

impl RefreshQueue {
    pub(super) fn get_first_deadline(&self) -> Option<Timestamp> {
        self.0.lock().first_key_value().map(|((deadline, ..), _)| *deadline)
    }

    pub(super) fn pop_first(&self) -> Option<PendingRefresh> {
        self.0.lock().pop_first().map(|(_, refresh)| refresh)
    }

    pub(super) fn clear(&self) {
        let refreshes = std::mem::take(&mut *self.0.lock());
        for refresh in refreshes.into_values() {
            contain_panic(|| drop(refresh));
        }
    }

    /// Returns the length of the queue. A refresh that is already queued keeps its position.
    fn push(&self, mut refresh: PendingRefresh) -> usize {
        let mut refreshes = self.0.lock();
        let claim = &refresh.claim;
        match refreshes.entry((claim.deadline, claim.stored_at, claim.request.key.get_hash())) {
            MapEntry::Vacant(vacant) => _ = vacant.insert(refresh),
            MapEntry::Occupied(_) => refresh.claim.is_fulfilled = true,
        }
        refreshes.len()
    }

    /// Drops the refreshes whose entries are gone, which bounds the queue by the number of entries.
    fn remove_obsolete(&self) {
        let refreshes = std::mem::take(&mut *self.0.lock());
        for refresh in refreshes.into_values() {
            contain_panic(|| {
                let has_entry =
                    refresh.claim.get_entry(&refresh.claim.request.engine.store.pin()).is_some();
                if has_entry {
                    self.push(refresh);
                }
            });
        }
    }
}
