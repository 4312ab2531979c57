//! `refresh_ahead`: a timer for each entry, in one schedule for the cache.
//!
//! An entry owns its timer, so a timer stops when its entry is replaced, invalidated or evicted. A timer
//! is *active* while it has a [`Reloader`]. An inserted or idle entry has none, and its next hit takes
//! the slow path to supply one.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::RefreshClaim;
use super::refresh_queue::PendingRefresh;
use crate::engine::load::MIN_STALL_TIMEOUT;
use crate::engine::request::LoadRequest;
use crate::engine::task_locals::TaskLocals;
use crate::engine::{Engine, FunctionCapabilities, LoaderFuture};
use crate::policy::{DelayReason, EntryTiming};
use crate::singleflight::MAX_DETACHED_LOADS;
use crate::stats::LoadCause;
use crate::store::Entry;
use crate::support::panic::contain_panic;
use crate::support::sync::Mutex;
use crate::time::{AtomicTimestamp, Timestamp, clock, saturating_mul_f64};
use crate::types::{ErasedKey, ErasedValue, TYPE_MISMATCH_MESSAGE, downcast_value};

/// Keeps a tiny ttl from making the maintenance task spin.
const MIN_TIMER_DELAY: Duration = Duration::from_millis(1);

/// The margin on the estimated time to reload every entry.
const BACKLOG_FACTOR: f64 = 1.25;

/// A call's arguments and task-locals, kept so that its body can run again. It passes from each entry
/// to the next.
pub(in crate::engine) struct Reloader {
    create_body: Box<dyn Fn() -> LoaderFuture + Send + Sync>,
    task_locals: TaskLocals,
    capabilities: FunctionCapabilities,
    last_read_at: AtomicTimestamp,
}

struct RefreshTimer {
    engine: Weak<Engine>,
    key: ErasedKey,
    reloader: Mutex<Option<Arc<Reloader>>>,
    /// Its position in the schedule. It changes only under the schedule's lock.
    due_at: AtomicTimestamp,
}

/// A timer to schedule once the locks are released, and the timing of its entry.
pub(in crate::engine) struct TimerUpdate(Arc<RefreshTimer>, EntryTiming);

/// By due time and address.
#[derive(Default)]
pub(super) struct TimerSchedule(Mutex<BTreeMap<(Timestamp, usize), Weak<RefreshTimer>>>);

impl Reloader {
    pub(in crate::engine) fn new(
        capabilities: FunctionCapabilities,
        create_body: Box<dyn Fn() -> LoaderFuture + Send + Sync>,
    ) -> Self {
        let last_read_at = AtomicTimestamp::new(clock::now());
        Reloader { create_body, task_locals: TaskLocals::capture(), capabilities, last_read_at }
    }
}

impl RefreshTimer {
    fn get_position(&self) -> (Timestamp, usize) {
        (self.due_at.load(), ptr::from_ref(self).addr())
    }

    /// Drops the arguments, outside the timer's lock.
    fn deactivate(&self) {
        let reloader = self.reloader.lock().take();
        contain_panic(|| drop(reloader));
    }
}

impl Drop for RefreshTimer {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.maintenance.timers.0.lock().remove(&self.get_position());
        }
    }
}

impl TimerSchedule {
    pub(super) fn get_first_due_time(&self) -> Timestamp {
        self.0.lock().first_key_value().map_or(Timestamp::MAX, |((due_at, _), _)| *due_at)
    }

    pub(super) fn clear(&self) {
        let timers = std::mem::take(&mut *self.0.lock());
        for timer in timers.values().filter_map(Weak::upgrade) {
            timer.deactivate();
        }
    }

    /// Moves the timer to the time that `get_due_time` returns for the number of timers. Returns whether
    /// it is now the first.
    fn schedule(
        &self,
        timer: &Arc<RefreshTimer>,
        get_due_time: impl FnOnce(usize) -> Timestamp,
    ) -> bool {
        let mut timers = self.0.lock();
        timers.remove(&timer.get_position());
        timer.due_at.store(get_due_time(timers.len() + 1));
        timers.insert(timer.get_position(), Arc::downgrade(timer));
        timers.first_key_value().is_some_and(|(first, _)| *first == timer.get_position())
    }
}

fn get_timer(entry: &Entry) -> Option<&RefreshTimer> {
    entry.get_metadata().get_refresh_timer().map(downcast_value)
}

impl Engine {
    /// A negative entry gets no timer, so that a scan of nonexistent keys does not become recurring work.
    /// Nor does an entry with a zero ttl, which would be reloaded continuously.
    #[inline]
    pub(in crate::engine) fn create_timer(
        self: &Arc<Self>,
        key: &ErasedKey,
        timing: &EntryTiming,
        reloader: Option<Arc<Reloader>>,
    ) -> Option<ErasedValue> {
        if self.policy.refresh_ahead.is_none()
            || timing.is_negative
            || timing.get_ttl().is_zero()
            || !self.settings.can_spawn_loads()
        {
            return None;
        }
        let (engine, due_at) = (Arc::downgrade(self), AtomicTimestamp::default());
        Some(Arc::new(RefreshTimer {
            engine,
            key: key.clone(),
            reloader: Mutex::new(reloader),
            due_at,
        }))
    }

    pub(in crate::engine) fn get_reloader(&self, entry: &Entry) -> Option<Arc<Reloader>> {
        get_timer(entry)?.reloader.lock().clone()
    }

    pub(in crate::engine) fn has_active_timer(&self, entry: &Entry) -> bool {
        get_timer(entry).is_some_and(|timer| timer.reloader.lock().is_some())
    }

    pub(in crate::engine) fn needs_reloader(&self, entry: &Entry) -> bool {
        get_timer(entry).is_some()
            && !self.has_active_timer(entry)
            && self.settings.can_spawn_loads()
    }

    /// Activates the entry's timer with a caller's arguments, unless it is active.
    pub(in crate::engine) fn attach_reloader(
        &self,
        entry: &Entry,
        reloader: &Arc<Reloader>,
        now: Timestamp,
    ) {
        if let Some(timer) = get_timer(entry).filter(|_| self.needs_reloader(entry)) {
            timer.reloader.lock().get_or_insert_with(|| reloader.clone());
            if let Some(update) = self.prepare_timer(entry) {
                self.arm_timer(update, now);
            }
        }
    }

    /// Runs no user code and drops nothing, so the caller may hold the store lock.
    #[inline]
    pub(in crate::engine) fn prepare_timer(&self, entry: &Entry) -> Option<TimerUpdate> {
        let timer =
            entry.get_metadata().get_refresh_timer().filter(|_| self.has_active_timer(entry))?;
        let timing = entry.get_timing(&self.invalidation_log)?;
        Some(TimerUpdate(timer.clone().downcast().expect(TYPE_MISMATCH_MESSAGE), timing))
    }

    /// Schedules the entry's next refresh. Of entries that were loaded together, each later one is
    /// scheduled earlier, so that all of them are reloaded before they expire.
    pub(in crate::engine) fn arm_timer(
        &self,
        TimerUpdate(timer, timing): TimerUpdate,
        now: Timestamp,
    ) {
        let load_duration = timing.load_duration.max(self.load_counters.get_last_load_duration());
        let delay = timing.refresh_delay;
        let earliest = if delay.is_active(now) { delay.not_before } else { now + MIN_TIMER_DELAY };
        let is_first = self.maintenance.timers.schedule(&timer, |timer_count| {
            let round_count = timer_count as f64 / MAX_DETACHED_LOADS as f64;
            timing
                .get_refresh_ahead_time(saturating_mul_f64(
                    load_duration,
                    round_count * BACKLOG_FACTOR,
                ))
                .max(earliest)
        });
        if !self.settings.can_spawn_loads() {
            timer.deactivate();
        } else if is_first {
            self.maintenance.notify(now);
        }
    }

    /// Handles the first timer, which is due. Returns the refresh that it starts, if any.
    pub(super) fn fire_next_timer(self: &Arc<Self>, now: Timestamp) -> Option<PendingRefresh> {
        let timers = &self.maintenance.timers;
        let first = timers.0.lock().first_entry().filter(|first| first.key().0 <= now)?.remove();
        let (timer, guard) = (first.upgrade()?, self.store.pin());
        let is_owner = |entry: &Entry| get_timer(entry).is_some_and(|own| ptr::eq(own, &*timer));
        let Some((entry, timing)) =
            self.get_valid_entry(&timer.key, &guard).filter(|(entry, _)| is_owner(entry))
        else {
            timer.deactivate();
            return None;
        };
        let (metadata, reloader) = (entry.get_metadata(), self.get_reloader(entry)?);
        // Hits do not read the precise clock, so a read is dated at the first timer after it.
        if metadata.get_access_bits().take_accessed_flag() {
            reloader.last_read_at.store(now);
        }
        if now >= reloader.last_read_at.load() + self.policy.refresh_ahead?
            || !self.settings.can_spawn_loads()
        {
            timer.deactivate();
            metadata.clear_refresh_delay(DelayReason::NotDue);
            return None;
        }
        if timing.refresh_delay.is_active(now) {
            timers.schedule(&timer, |_| timing.refresh_delay.not_before);
            return None;
        }
        // The end of the load schedules the timer again. This covers a load that stalls or never starts.
        timers.schedule(&timer, |_| now + MIN_STALL_TIMEOUT);
        let body = reloader.task_locals.wrap_body((reloader.create_body)());
        let request = LoadRequest {
            tags: metadata.get_sources().tags.clone(),
            capabilities: reloader.capabilities,
            reloader: Some(reloader),
            ..LoadRequest::new(self.clone(), timer.key.clone())
        };
        Some(RefreshClaim::new(request, LoadCause::RefreshAhead, &timing).with_body(body))
    }

    /// For when no task runs the timers. The slow path starts one.
    pub(super) fn send_timer_hits_to_slow_path(&self) {
        let timers: Vec<_> = self.maintenance.timers.0.lock().values().cloned().collect();
        for timer in timers.iter().filter_map(Weak::upgrade) {
            if let Some(entry) = self.store.get(&timer.key, &self.store.pin()) {
                entry.get_metadata().clear_refresh_delay(DelayReason::NotDue);
            }
        }
    }
}
