//! The options that can change while a cache is in use. None of them is read by a hit: each change is
//! applied to the entries instead.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::Engine;
use crate::invalidation::{InvalidationKind, invalidate_group};
use crate::policy::{Mode, Policy};
use crate::store::Entry;
use crate::time::{clock, saturating_mul_f64, to_nanos};

/// The number of slots that are visited under the store lock at a time.
pub(super) const SCAN_BATCH_SIZE: u32 = 256;

/// Where a function's loads run, as far as the attribute can tell.
#[derive(Clone, Copy, Default)]
pub struct Execution {
    /// Whether they run inside their callers.
    pub is_inline: bool,
    /// Whether a spawned body first evaluates the `key` expression again. See `key_check`.
    pub verifies_key: bool,
    /// `inline = false`: a key that differs in the task is a panic.
    pub forbids_inline: bool,
    /// Whether maintenance runs on a background thread if the caller has no runtime.
    pub uses_background_runtime: bool,
}

/// An operator's settings for one cache.
#[derive(Clone, Copy)]
pub(crate) struct Overrides {
    pub(crate) mode: Mode,
    pub(crate) ttl: Option<Duration>,
    pub(crate) capacity: Option<usize>,
    pub(crate) is_shut_down: bool,
}

pub(super) struct Settings {
    execution: Execution,
    is_inline: AtomicBool,
    is_shut_down: AtomicBool,
    mode: AtomicU8,
    ttl_nanos: AtomicU64,
    capacity: AtomicUsize,
}

impl Settings {
    pub(super) fn new(cache: &str, policy: &Policy, execution: Execution) -> Self {
        // Evaluating the key without its task-local can panic, which here would abort the process.
        let cannot_verify_key =
            cfg!(panic = "abort") && execution.verifies_key && !execution.forbids_inline;
        if cannot_verify_key
            && policy.refresh_ahead.or(policy.soft_timeout).or(policy.max_wait).is_some()
        {
            tracing::warn!(
                cache,
                "under `panic = \"abort\"` this function's `key` expression makes it inline, which disables \
                 `refresh_ahead`, and `soft_timeout` and `max_wait` for the caller that loads; add \
                 `inline = false`, and call `propagate_task_local` for each task-local that the key reads"
            );
        }
        Settings {
            execution,
            is_inline: AtomicBool::new(execution.is_inline || cannot_verify_key),
            is_shut_down: AtomicBool::new(false),
            mode: AtomicU8::new(Mode::Enabled as u8),
            ttl_nanos: AtomicU64::new(to_nanos(policy.ttl)),
            capacity: AtomicUsize::new(policy.capacity),
        }
    }

    pub(super) fn get_execution(&self) -> Execution {
        self.execution
    }

    pub(super) fn is_inline(&self) -> bool {
        self.is_inline.load(SeqCst)
    }

    /// Returns whether the function was spawned until now.
    pub(super) fn force_inline(&self) -> bool {
        !self.is_inline.swap(true, SeqCst)
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.is_shut_down.load(SeqCst)
    }

    pub(super) fn can_spawn_loads(&self) -> bool {
        !self.is_inline() && !self.is_shut_down()
    }

    pub(super) fn get_mode(&self) -> Mode {
        Mode::VARIANTS[usize::from(self.mode.load(SeqCst))]
    }

    pub(super) fn get_ttl(&self) -> Duration {
        match self.ttl_nanos.load(SeqCst) {
            u64::MAX => Duration::MAX,
            nanos => Duration::from_nanos(nanos),
        }
    }

    pub(super) fn get_capacity(&self) -> usize {
        self.capacity.load(SeqCst)
    }
}

impl Engine {
    /// Makes `overrides` apply to later loads. It runs no user code, so the caller may hold a lock.
    /// A change of mode invalidates every entry.
    pub(crate) fn set_overrides(&self, overrides: Overrides) {
        let settings = &self.settings;
        settings.ttl_nanos.store(to_nanos(overrides.ttl.unwrap_or(self.policy.ttl)), SeqCst);
        settings.capacity.store(overrides.capacity.unwrap_or(self.policy.capacity), SeqCst);
        settings.is_shut_down.store(overrides.is_shut_down, SeqCst);
        self.store.lock().set_capacity(settings.get_capacity());
        if settings.get_mode() == overrides.mode {
            return;
        }
        // The remote tier's values are also from before the change, and are about to be read again.
        if overrides.mode == Mode::Enabled {
            self.publish_invalidation(InvalidationKind::Invalidate, None);
        }
        settings.mode.store(overrides.mode as u8, SeqCst);
        invalidate_group(&self.invalidation_log, InvalidationKind::Invalidate);
    }

    /// Evicts the entries that exceed the current capacity.
    pub(crate) fn enforce_capacity(&self) {
        while self.write_store(|writer| writer.evict_batch()).0 {}
    }

    /// Shortens the ttl of the entries that have a longer one than the current setting.
    pub(crate) fn enforce_ttl(self: &Arc<Self>) {
        let now = clock::get_time_in_any_context();
        let slot_count = self.store.lock().get_slot_count();
        for first_slot in (0..slot_count).step_by(SCAN_BATCH_SIZE as usize) {
            let mut writer = self.store.lock();
            let slots =
                first_slot..writer.get_slot_count().min(first_slot.saturating_add(SCAN_BATCH_SIZE));
            let shortened = writer.iter_slots(slots).filter(|(_, entry)| self.limit_ttl(entry));
            let timers: Vec<_> =
                shortened.filter_map(|(_, entry)| self.prepare_timer(entry)).collect();
            writer.record_expiry(now);
            drop(writer);
            for timer in timers {
                self.arm_timer(timer, now);
            }
        }
    }

    /// Applies the current ttl setting to an entry that was built under another. Returns whether the
    /// entry changed.
    pub(super) fn limit_ttl(&self, entry: &Entry) -> bool {
        let ttl = self.settings.get_ttl();
        let Some(timing) = entry.get_timing(&self.invalidation_log) else { return false };
        let max_factor = if self.policy.ttl_fn.is_some() { 1.0 } else { 1.0 + self.policy.jitter };
        let is_too_long =
            !timing.is_negative && timing.get_ttl() > saturating_mul_f64(ttl, max_factor);
        if is_too_long {
            entry.get_metadata().shorten_ttl(timing.stored_at + self.policy.apply_ttl_jitter(ttl));
        }
        is_too_long
    }
}
