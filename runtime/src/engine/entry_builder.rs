//! Building an entry, which runs user code, and then storing it, which runs none.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::maintenance::{Reloader, TimerUpdate};
use crate::invalidation::{Generation, ResultSources};
use crate::policy::{DelayReason, EntryTiming, Mode, RefreshDelay};
use crate::remote::KeyRegistration;
use crate::store::{
    Entry, EntryExtension, EntryMetadata, IdleTimer, RemovalCause, RetiredBatch, StoreWriter,
};
use crate::time::{Timestamp, clock};
use crate::types::{ErasedKey, ErasedResult, RemovalNotice, fold_hash};

/// Everything about an entry besides its key and its result.
pub(super) struct EntryInput {
    pub(super) stored_at: Timestamp,
    /// Set if another process chose the ttl.
    pub(super) ttl: Option<Duration>,
    pub(super) load_duration: Duration,
    pub(super) start_generation: Generation,
    pub(super) sources: ResultSources,
    pub(super) reloader: Option<Arc<Reloader>>,
    pub(super) remote_registration: Option<KeyRegistration>,
    /// Whether the load ran under `refresh`.
    pub(super) is_reloaded: bool,
}

pub(super) struct NewEntry {
    entry: Box<Entry>,
    weight: u64,
    timing: EntryTiming,
    ttl_setting: Duration,
}

impl NewEntry {
    pub(super) fn get_timing(&self) -> EntryTiming {
        self.timing
    }

    pub(super) fn get_entry(&self) -> &Entry {
        &self.entry
    }
}

/// What a store write removed. Dropping it frees the entries, and reports them to `on_removal`.
pub(super) type RemovedEntries = Option<Box<(Option<RetiredBatch>, Vec<RemovalNotice>)>>;

/// What remains of a store write after every lock is released. See [`Engine::finish_write`].
#[derive(Default)]
pub(super) struct WriteEffects {
    retired: RemovedEntries,
    timer: Option<Box<TimerUpdate>>,
    has_new_entry: bool,
}

impl Engine {
    /// The entry for `result`, or `None` if the cache does not keep it.
    pub(super) fn build_entry(
        self: &Arc<Self>,
        key: &ErasedKey,
        owned_or_borrowed: Cow<'_, ErasedResult>,
        input: EntryInput,
    ) -> Option<NewEntry> {
        let result = &*owned_or_borrowed;
        if self.settings.get_mode() != Mode::Enabled {
            return None;
        }
        let (policy, ttl_setting, capacity) =
            (&self.policy, self.settings.get_ttl(), self.settings.get_capacity());
        let ttl = input.ttl.unwrap_or_else(|| policy.compute_ttl(result, ttl_setting));
        let weight = policy.compute_weight(result, capacity, || self.store.estimate_key_size(key));
        if ttl.is_zero() && !policy.keeps_stale_value(result, ttl_setting)
            || weight > capacity as u64
        {
            return None;
        }
        let mut timing = EntryTiming::new(
            input.stored_at,
            ttl,
            input.load_duration,
            result.get_value().is_none(),
        );
        let refresh_timer = self.create_timer(key, &timing, input.reloader.clone());
        let idle_timer = policy
            .time_to_idle
            .map(|timeout| Box::new(IdleTimer::new(timeout, clock::get_time_in_any_context())));
        // An entry whose timer has no arguments gets them from its first hit, on the slow path.
        if refresh_timer.is_none() || input.reloader.is_some() {
            let read_window_end =
                idle_timer.as_deref().map_or(Timestamp::MAX, IdleTimer::get_window_end);
            let not_before = timing.get_earliest_refresh_time(policy.beta).min(read_window_end);
            timing.refresh_delay = RefreshDelay { not_before, reason: DelayReason::NotDue };
        }
        if let Some(dependent) = &input.sources.dependent {
            dependent.shrink_to_fit();
            self.maintenance.set_has_dependencies();
        }
        let extension = EntryExtension {
            sources: input.sources,
            refresh_timer,
            remote_registration: input.remote_registration,
            idle_timer,
            removal_record: self.create_removal_record(key, result),
        };
        let mut metadata = EntryMetadata::new(
            fold_hash(key.get_hash()),
            &timing,
            input.start_generation,
            extension,
        );
        if input.is_reloaded {
            metadata.mark_reloaded();
        }
        Some(NewEntry {
            entry: self.store.create_entry(metadata, key, owned_or_borrowed),
            weight,
            timing,
            ttl_setting,
        })
    }

    /// Replaces the key's entry with `new`, or removes it. The caller holds the key lock.
    pub(super) fn replace_entry(
        &self,
        key: &ErasedKey,
        new: Option<NewEntry>,
        cause: RemovalCause,
    ) -> WriteEffects {
        let (effects, retired) = self.write_store(|writer| {
            let old_id = writer.find(key);
            if let Some(old_id) = old_id.filter(|_| self.policy.on_removal.is_some()) {
                self.record_earlier_removal_cause(writer.get_by_id(old_id));
            }
            let Some(NewEntry { entry, weight, timing, ttl_setting }) = new else {
                if let Some(old_id) = old_id {
                    writer.remove_entry(old_id, cause);
                }
                return WriteEffects::default();
            };
            let mut stale_deadline = timing.get_stale_deadline(&self.policy);
            // `enforce_ttl` takes the store lock after it changes the setting, so it misses no entry.
            if ttl_setting != self.settings.get_ttl() && self.limit_ttl(&entry)
                || entry.get_metadata().is_expired_explicitly()
            {
                stale_deadline = Timestamp::ZERO;
            }
            let timer = self.prepare_timer(&entry).map(Box::new);
            writer.record_expiry(
                stale_deadline
                    .min(entry.get_metadata().get_idle_deadline().unwrap_or(Timestamp::MAX)),
            );
            writer.insert_entry(old_id, entry, weight);
            WriteEffects { timer, has_new_entry: true, ..WriteEffects::default() }
        });
        WriteEffects { retired, ..effects }
    }

    /// Changes the metadata of the key's entry, if it has one, and reschedules its timer.
    pub(super) fn update_entry(
        &self,
        key: &ErasedKey,
        update: impl FnOnce(&Entry),
    ) -> WriteEffects {
        let writer = self.store.lock();
        let timer = writer.find(key).map(|id| writer.get_by_id(id)).and_then(|entry| {
            update(entry);
            self.prepare_timer(entry).map(Box::new)
        });
        WriteEffects { timer, ..WriteEffects::default() }
    }

    /// Runs `write` under the store lock. The caller drops the batch outside every lock.
    #[inline]
    pub(super) fn write_store<R>(
        &self,
        write: impl FnOnce(&mut StoreWriter) -> R,
    ) -> (R, RemovedEntries) {
        let mut writer = self.store.lock();
        let result = write(&mut writer);
        let (retired, notices) = (writer.take_retired(), writer.take_notices());
        (result, (retired.is_some() || !notices.is_empty()).then(|| Box::new((retired, notices))))
    }

    pub(super) fn finish_write(
        self: &Arc<Self>,
        effects: WriteEffects,
        now: impl Fn() -> Timestamp,
    ) {
        if let Some(timer) = effects.timer {
            self.arm_timer(*timer, now());
        }
        if effects.has_new_entry {
            self.ensure_maintenance(now());
        }
        drop(effects.retired);
    }
}
