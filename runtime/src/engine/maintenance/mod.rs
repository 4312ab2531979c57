//! A cache's one background task. It starts queued refreshes and due `refresh_ahead` timers as the
//! limit on detached loads allows, and sweeps entries that can no longer be served.
//!
//! The task runs while the cache has entries, and holds a *lease* that lasts until just after its next
//! wakeup. If its runtime is idle or has shut down, the next call that needs maintenance finds the
//! lease expired, and starts another task on its own runtime.

mod refresh_queue;
mod refresh_timer;
mod sweep;

use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use tokio::task::AbortHandle;

pub(super) use refresh_queue::RefreshClaim;
pub(super) use refresh_timer::{Reloader, TimerUpdate};

use self::refresh_queue::RefreshQueue;
use self::refresh_timer::TimerSchedule;
use self::sweep::{SWEEP_INTERVAL, Sweep};
use super::Engine;
use crate::support::blocking::enter_background_runtime;
use crate::support::panic::contain_panic;
use crate::support::sync::Mutex;
use crate::support::task::{RuntimeId, try_spawn_task};
use crate::time::{AtomicTimestamp, DeadlineTimer, Timestamp, clock};

/// How late the task can be before another replaces it.
const LEASE_GRACE: Duration = Duration::from_secs(1);

/// The most refreshes and timers that the task handles before it yields.
const MAX_STEPS_PER_POLL: usize = 128;

#[derive(Default)]
pub(super) struct Maintenance {
    lease_expires_at: AtomicTimestamp,
    lease: Mutex<MaintenanceLease>,
    waker: AtomicWaker,
    refresh_queue: RefreshQueue,
    timers: TimerSchedule,
    /// Whether any entry has had a dependency, through which another cache's invalidation reaches it.
    has_dependencies: AtomicBool,
}

#[derive(Default)]
struct MaintenanceLease {
    task_id: u64,
    task: Option<AbortHandle>,
    /// It passes from a task to its replacement, so that replacements cannot postpone the sweep.
    next_sweep_at: Option<Timestamp>,
}

struct MaintenanceTask {
    engine: Weak<Engine>,
    id: u64,
    sweep: Sweep,
    timer: DeadlineTimer,
}

impl Maintenance {
    pub(super) fn set_has_dependencies(&self) {
        if !self.has_dependencies.load(Relaxed) {
            self.has_dependencies.store(true, Relaxed);
        }
    }

    /// Tells the task that it has work before its next wakeup.
    fn notify(&self, now: Timestamp) {
        self.lease_expires_at.fetch_min(now + LEASE_GRACE);
        self.waker.wake();
    }

    /// Ends the lease, unless it has passed to a task other than `task_id`. Returns whether it did.
    fn release_lease(&self, task_id: u64) -> bool {
        let mut lease = self.lease.lock();
        let is_holder = lease.task_id == task_id;
        if is_holder {
            *lease = MaintenanceLease { task_id: task_id + 1, task: None, next_sweep_at: None };
            self.lease_expires_at.store(Timestamp::ZERO);
        }
        is_holder
    }

    fn abort_task(&self) {
        let task = self.lease.lock().task.take();
        if let Some(task) = task {
            task.abort();
        }
    }
}

impl Drop for Maintenance {
    fn drop(&mut self) {
        self.abort_task();
    }
}

impl Engine {
    /// Starts the maintenance task on the current runtime, unless one holds the lease.
    pub(super) fn ensure_maintenance(self: &Arc<Self>, now: Timestamp) {
        let maintenance = &self.maintenance;
        let is_leased = || now < maintenance.lease_expires_at.load();
        if is_leased() || self.settings.is_shut_down() {
            return;
        }
        let _runtime =
            self.settings.get_execution().uses_background_runtime.then(enter_background_runtime);
        if RuntimeId::get_current().is_none() {
            return;
        }
        let mut lease = maintenance.lease.lock();
        if is_leased() {
            return;
        }
        maintenance.lease_expires_at.store(now + LEASE_GRACE);
        lease.task_id += 1;
        lease.next_sweep_at.get_or_insert(now + SWEEP_INTERVAL);
        let (engine, id) = (Arc::downgrade(self), lease.task_id);
        drop(lease);
        maintenance.abort_task();

        let mut task = MaintenanceTask {
            engine,
            id,
            sweep: Sweep::default(),
            timer: DeadlineTimer::default(),
        };
        let handle = try_spawn_task(Box::pin(poll_fn(move |cx| task.poll(cx))));
        let mut lease = maintenance.lease.lock();
        if lease.task_id == id {
            lease.task = handle;
        }
    }

    /// Stops the task and the timers, and drops the arguments that they and the queue keep.
    pub(crate) fn stop_maintenance(&self) {
        self.maintenance.abort_task();
        self.maintenance.refresh_queue.clear();
        self.maintenance.timers.clear();
    }

    /// Starts the refresh that has the earliest deadline. Returns when to call this again.
    fn start_next_refresh(self: &Arc<Self>, cx: &mut Context<'_>, now: Timestamp) -> Timestamp {
        let Maintenance { refresh_queue, timers, .. } = &self.maintenance;
        let (queue_deadline, timer_deadline) =
            (refresh_queue.get_first_deadline(), timers.get_first_due_time());
        if queue_deadline.is_none() && now < timer_deadline {
            return timer_deadline;
        }
        let limit = self.flights.get_detached_limit();
        limit.register_waker(cx.waker());
        let Some(permit) = limit.try_acquire() else { return Timestamp::MAX };
        // Cloning or dropping one key's arguments must not stop the refreshes of the others.
        contain_panic(|| {
            let is_timer_first =
                timer_deadline <= queue_deadline.map_or(now, |deadline| deadline.min(now));
            let refresh =
                if is_timer_first { self.fire_next_timer(now) } else { refresh_queue.pop_first() };
            if let Some(refresh) = refresh {
                refresh.start(permit);
            }
        });
        now
    }
}

impl MaintenanceTask {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(engine) = self.engine.upgrade() else { return Poll::Ready(()) };
        let (maintenance, now) = (&engine.maintenance, clock::now());
        let lease = maintenance.lease.lock();
        let Some(mut next_sweep_at) = lease.next_sweep_at.filter(|_| lease.task_id == self.id)
        else {
            return Poll::Ready(());
        };
        maintenance.waker.register(cx.waker());
        drop(lease);

        let mut refresh_times = (0..MAX_STEPS_PER_POLL).map(|_| engine.start_next_refresh(cx, now));
        let next_refresh_at = refresh_times.find(|time| *time > now).unwrap_or(now);
        if next_sweep_at <= now && self.sweep.run_batch(&engine, now).is_break() {
            if self.try_finish(&engine, now) {
                return Poll::Ready(());
            }
            next_sweep_at = now + SWEEP_INTERVAL;
        }

        let wake_at = next_refresh_at.min(next_sweep_at);
        let mut lease = maintenance.lease.lock();
        if lease.task_id == self.id {
            lease.next_sweep_at = Some(next_sweep_at);
            maintenance.lease_expires_at.store(wake_at.max(now) + LEASE_GRACE);
        }
        drop(lease);
        if wake_at <= now {
            cx.waker().wake_by_ref();
        } else {
            self.timer.set_deadline(wake_at, cx);
        }
        Poll::Pending
    }

    /// Ends the task if the cache is empty.
    fn try_finish(&self, engine: &Arc<Engine>, now: Timestamp) -> bool {
        let has_entries = || engine.store.lock().get_entry_count() > 0;
        if has_entries() {
            return false;
        }
        self.release_lease(engine);
        // An entry that was stored before the release did not start a task of its own.
        if has_entries() {
            engine.ensure_maintenance(now);
        }
        true
    }

    /// Leaves the queued refreshes and the timers to the next hits, which take the slow path and start
    /// another task.
    fn release_lease(&self, engine: &Engine) {
        if engine.maintenance.release_lease(self.id) {
            engine.maintenance.refresh_queue.clear();
            engine.send_timer_hits_to_slow_path();
        }
    }
}

impl Drop for MaintenanceTask {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade() {
            self.release_lease(&engine);
        }
    }
}
