//! A running load, as the cached calls in its body see it.
//!
//! It does not refer to the load that encloses it, so a deep recursion makes no chain to drop.

use std::mem::DropGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::invalidation::Dependent;
use crate::limiter::{OriginLimiter, Permit};
use crate::support::load_signal::LoadSignal;
use crate::support::sync::Mutex;
use crate::types::ErasedKey;

/// Identifies the loads of one key, across caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FlightId {
    pub(crate) cache_id: u64,
    pub(crate) sequence: u64,
}

pub(crate) struct LoadContext {
    flight_id: FlightId,
    signal: LoadSignal,
    origins: OnceLock<Box<OriginState>>,
    /// Created by the first nested call.
    dependent: OnceLock<Arc<Dependent>>,
    has_nested_rejection: AtomicBool,
    is_waiting_for_lease: AtomicBool,
    key_check: Mutex<KeyCheck>,
}

struct OriginState {
    permit: Option<Permit>,
    /// For each origin of this load or of one that encloses it: the limiter's address, and the id of
    /// the outermost load on that origin. A half-open breaker admits the nested loads of its probe.
    root_load_ids: Vec<(usize, u64)>,
}

/// The progress of evaluating a `key` expression again inside a spawned load.
#[derive(Default)]
pub(crate) enum KeyCheck {
    #[default]
    NotRequired,
    /// The expression has to produce this key.
    Pending(ErasedKey),
    /// The expression produced another key or panicked, so the body has not started.
    Failed,
}

impl LoadContext {
    pub(crate) fn new(flight_id: FlightId) -> Self {
        LoadContext {
            flight_id,
            signal: LoadSignal::default(),
            origins: OnceLock::new(),
            dependent: OnceLock::new(),
            has_nested_rejection: AtomicBool::new(false),
            is_waiting_for_lease: AtomicBool::new(false),
            key_check: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn get_signal(&self) -> &LoadSignal {
        &self.signal
    }

    pub(crate) fn get_flight_id(&self) -> FlightId {
        self.flight_id
    }

    /// Registers the load with its origin, if it has one. Call it once, outside the key lock.
    pub(crate) fn register_origin(
        &self,
        limiter: Option<&Arc<OriginLimiter>>,
        stall_timeout: Duration,
        parent: Option<&LoadContext>,
    ) {
        let parent_origins = parent.and_then(|parent| parent.origins.get());
        if limiter.is_none() && parent_origins.is_none() {
            return;
        }
        let mut root_load_ids =
            parent_origins.map_or_else(Vec::new, |origins| origins.root_load_ids.clone());
        let permit = limiter.map(|limiter| {
            let address = Arc::as_ptr(limiter).addr();
            let root_load_id =
                root_load_ids.iter().find(|(other, _)| *other == address).map(|(_, id)| *id);
            let permit = limiter.register_load(stall_timeout, root_load_id);
            if root_load_id.is_none() {
                root_load_ids.push((address, permit.get_root_load_id()));
            }
            permit
        });
        self.origins.get_or_init(|| Box::new(OriginState { permit, root_load_ids }));
    }

    pub(crate) fn get_permit(&self) -> Option<&Permit> {
        self.origins.get()?.permit.as_ref()
    }

    pub(crate) fn get_dependent(&self) -> Option<&Arc<Dependent>> {
        self.dependent.get()
    }

    pub(crate) fn get_or_create_dependent(&self) -> &Arc<Dependent> {
        self.dependent.get_or_init(Arc::default)
    }

    /// Records that a nested call failed with an error from this library. The load's own error may be
    /// that one in another type, so it is not negatively cached.
    pub(crate) fn record_nested_rejection(&self) {
        self.has_nested_rejection.store(true, Relaxed);
    }

    pub(crate) fn has_nested_rejection(&self) -> bool {
        self.has_nested_rejection.load(Relaxed)
    }

    /// Marks the load as waiting for another process, until the result is dropped.
    pub(crate) fn begin_lease_wait(&self) -> impl Sized {
        self.is_waiting_for_lease.store(true, Relaxed);
        DropGuard::new(&self.is_waiting_for_lease, |flag| flag.store(false, Relaxed))
    }

    pub(crate) fn is_waiting_for_lease(&self) -> bool {
        self.is_waiting_for_lease.load(Relaxed)
    }

    pub(crate) fn replace_key_check(&self, key_check: KeyCheck) -> KeyCheck {
        std::mem::replace(&mut self.key_check.lock(), key_check)
    }
}
