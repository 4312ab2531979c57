//! An entry's times, sources and eviction state. Hits read them without a lock, so every field that
//! changes is atomic.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::IdleTimer;
use super::eviction::{AccessBits, EntryId};
use crate::invalidation::{Generation, InvalidationLog, ResultSources};
use crate::policy::{DelayReason, EntryTiming, RefreshDelay, compute_backoff};
use crate::support::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use crate::time::{AtomicTimestamp, Timestamp, clock};
use crate::types::{ErasedValue, RemovalRecord};

/// The low bits of a packed [`RefreshDelay`], which contain its reason.
const REASON_MASK: u64 = 0b11;

/// The entry has tags or dependencies.
const HAS_SOURCES: u8 = 1;
/// The entry was loaded under `refresh`.
const IS_RELOADED: u8 = 1 << 1;

/// In this order, the fields that a hit reads are adjacent to the key and the value.
#[repr(C)]
pub(crate) struct EntryMetadata {
    id: EntryId,
    stored_at: Timestamp,
    extension: Option<Box<EntryExtension>>,
    fresh_until: AtomicTimestamp,
    start_generation: Generation,
    /// A delay whose reason is `NotDue` ends by `fresh_until`, so the fast path reads only this.
    refresh_delay: AtomicU64,
    load_micros: f32,
    access_bits: AccessBits,
    flags: u8,
    failure_count: AtomicU8,
    /// Set once `fresh_until` reflects an explicit expiry. Later expiries cannot lower it further.
    is_expired: AtomicBool,
}

/// The fields that most entries lack, boxed so that they cost those entries one word.
#[derive(Default)]
pub(crate) struct EntryExtension {
    pub(crate) sources: ResultSources,
    /// The engine's `refresh_ahead` timer, which stops when it is dropped.
    pub(crate) refresh_timer: Option<ErasedValue>,
    /// Lets invalidations from other processes find this entry's key.
    pub(crate) remote_registration: Option<ErasedValue>,
    pub(crate) idle_timer: Option<Box<IdleTimer>>,
    pub(crate) removal_record: Option<Arc<RemovalRecord>>,
}

impl EntryMetadata {
    pub(crate) fn new(
        hash: u32,
        timing: &EntryTiming,
        start_generation: Generation,
        extension: EntryExtension,
    ) -> Self {
        let has_sources = !extension.sources.is_empty();
        let has_extension = has_sources
            || extension.refresh_timer.is_some()
            || extension.idle_timer.is_some()
            || extension.removal_record.is_some()
            || extension.remote_registration.is_some();
        EntryMetadata {
            id: EntryId { hash, slab_index: 0 },
            stored_at: timing.stored_at,
            extension: has_extension.then(|| Box::new(extension)),
            start_generation,
            fresh_until: AtomicTimestamp::new(timing.fresh_until),
            refresh_delay: AtomicU64::new(pack_delay(timing.refresh_delay)),
            load_micros: timing.load_duration.as_secs_f32() * 1e6,
            access_bits: AccessBits::default(),
            flags: if has_sources { HAS_SOURCES } else { 0 },
            failure_count: AtomicU8::new(0),
            is_expired: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn get_id(&self) -> EntryId {
        self.id
    }

    pub(super) fn set_id(&mut self, id: EntryId) {
        self.id = id;
    }

    #[inline]
    pub(crate) fn get_access_bits(&self) -> &AccessBits {
        &self.access_bits
    }

    pub(super) fn inherit_access_bits(&mut self, replaced: &EntryMetadata) {
        self.access_bits = replaced.access_bits.clone();
    }

    pub(super) fn has_extension(&self) -> bool {
        self.extension.is_some()
    }

    #[inline]
    pub(crate) fn get_sources(&self) -> &ResultSources {
        self.extension.as_ref().map_or(ResultSources::EMPTY, |extension| &extension.sources)
    }

    pub(crate) fn get_refresh_timer(&self) -> Option<&ErasedValue> {
        self.extension.as_ref()?.refresh_timer.as_ref()
    }

    pub(crate) fn get_removal_record(&self) -> Option<&Arc<RemovalRecord>> {
        self.extension.as_ref()?.removal_record.as_ref()
    }

    fn get_idle_timer(&self) -> Option<&IdleTimer> {
        self.extension.as_ref()?.idle_timer.as_deref()
    }

    /// Restarts `time_to_idle`, and returns the time until which the fast path may serve the entry.
    pub(crate) fn record_read(&self, now: Timestamp) -> Timestamp {
        self.get_idle_timer().map_or(Timestamp::MAX, |timer| timer.record_read(now))
    }

    /// The time at which `time_to_idle` removes the entry. The fast path also serves an entry during a
    /// refresh delay, so that counts as a read.
    pub(crate) fn get_idle_deadline(&self) -> Option<Timestamp> {
        let timer = self.get_idle_timer()?;
        Some(timer.get_deadline(unpack_delay(self.refresh_delay.load(Relaxed)).not_before))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.get_idle_deadline()
            .is_some_and(|deadline| deadline <= clock::get_time_in_any_context())
    }

    pub(crate) fn get_stored_time(&self) -> Timestamp {
        self.stored_at
    }

    pub(crate) fn get_fresh_deadline(&self) -> Timestamp {
        self.fresh_until.load()
    }

    /// Reflects an expiry of the cache, a tag or a dependency only after a call to `get_timing`.
    pub(crate) fn is_expired_explicitly(&self) -> bool {
        self.is_expired.load(SeqCst)
    }

    pub(crate) fn get_start_generation(&self) -> Generation {
        self.start_generation
    }

    pub(crate) fn get_load_duration(&self) -> Duration {
        Duration::from_micros(self.load_micros as u64)
    }

    pub(crate) fn mark_reloaded(&mut self) {
        self.flags |= IS_RELOADED;
    }

    /// Whether the entry is from a load under `refresh` that started in `generation` or later.
    pub(crate) fn is_reloaded_since(&self, generation: Generation) -> bool {
        self.flags & IS_RELOADED != 0 && self.start_generation >= generation
    }

    /// The whole test of the fast path: the entry is valid and fresh, and no refresh is due or running.
    #[inline]
    pub(crate) fn is_fresh_by_coarse_clock(
        &self,
        cache_log: &InvalidationLog,
        time_upper_bound: Timestamp,
    ) -> bool {
        let delay = self.refresh_delay.load(SeqCst);
        time_upper_bound.as_nanos() < delay
            && delay & REASON_MASK == DelayReason::NotDue as u64
            && self.is_unchanged(cache_log)
    }

    /// Whether no invalidation or expiry has reached the entry through its cache or its sources.
    #[inline]
    pub(crate) fn is_unchanged(&self, cache_log: &InvalidationLog) -> bool {
        !cache_log.has_changed_since(self.start_generation)
            && !(self.flags & HAS_SOURCES != 0
                && self.get_sources().has_changed_since(self.start_generation))
    }

    /// Returns `None` if the entry has been invalidated, or is idle.
    pub(super) fn get_timing(
        &self,
        cache_log: &InvalidationLog,
        is_negative: bool,
    ) -> Option<EntryTiming> {
        if self.is_idle() {
            return None;
        }
        let (sources, generation) = (self.get_sources(), self.start_generation);
        if !self.is_unchanged(cache_log) {
            if cache_log.is_invalidated_since(generation)
                || sources.is_invalidated_since(generation)
            {
                return None;
            }
            if !self.is_expired.load(SeqCst) {
                let expiries = [
                    cache_log.find_first_expiry_after(generation),
                    sources.find_first_expiry_after(generation),
                ];
                if let Some(expired_at) = expiries.into_iter().flatten().min() {
                    self.expire(expired_at);
                }
            }
        }
        // `restore_fast_path` relies on this being read before `fresh_until`.
        let refresh_delay = unpack_delay(self.refresh_delay.load(SeqCst));
        Some(EntryTiming {
            is_expired_explicitly: self.is_expired.load(SeqCst),
            stored_at: self.stored_at,
            fresh_until: self.fresh_until.load(),
            load_duration: self.get_load_duration(),
            refresh_delay,
            is_negative,
        })
    }

    /// Makes the entry stale from `expired_at`. A refresh that is running is superseded, so another
    /// may start.
    pub(crate) fn expire(&self, expired_at: Timestamp) {
        self.shorten_ttl(expired_at);
        self.clear_refresh_delay(DelayReason::InProgress);
        self.is_expired.store(true, SeqCst);
    }

    pub(crate) fn shorten_ttl(&self, fresh_until: Timestamp) {
        self.fresh_until.fetch_min(fresh_until);
        // Any change to the delay fails the exchange of a `restore_fast_path` that read the longer ttl.
        let change = |delay: u64| match unpack_delay(delay).reason {
            DelayReason::NotDue => Some(create_past_delay()),
            _ => delay.checked_sub(REASON_MASK + 1),
        };
        _ = self.refresh_delay.try_update(SeqCst, SeqCst, change);
    }

    pub(crate) fn set_refresh_delay(&self, not_before: Timestamp, reason: DelayReason) {
        self.refresh_delay.store(pack_delay(RefreshDelay { not_before, reason }), Relaxed);
    }

    /// Removes the delay if it has this reason. The next hit takes the slow path.
    pub(crate) fn clear_refresh_delay(&self, reason: DelayReason) {
        let clear = |delay| (unpack_delay(delay).reason == reason).then(create_past_delay);
        _ = self.refresh_delay.try_update(SeqCst, SeqCst, clear);
    }

    /// Returns hits to the fast path until `not_before`, unless the delay is no longer `expected`.
    pub(crate) fn restore_fast_path(&self, expected: RefreshDelay, not_before: Timestamp) {
        let (expected, restored) = (
            pack_delay(expected),
            pack_delay(RefreshDelay { not_before, reason: DelayReason::NotDue }),
        );
        if expected != restored {
            _ = self.refresh_delay.compare_exchange(expected, restored, SeqCst, SeqCst);
        }
    }

    /// Delays the next refresh by the backoff that follows `earlier_failure_count` failures.
    pub(crate) fn apply_backoff(
        &self,
        ttl_setting: Duration,
        now: Timestamp,
        reason: DelayReason,
        earlier_failure_count: u8,
    ) {
        let has_own_ttl = ttl_setting == Duration::MAX && !self.is_expired.load(Relaxed);
        let ttl = if has_own_ttl {
            self.fresh_until.load().saturating_duration_since(self.stored_at)
        } else {
            ttl_setting
        };
        let backoff = compute_backoff(ttl, earlier_failure_count, fastrand::u32(..));
        self.set_refresh_delay(now + backoff, reason);
    }

    /// Counts a failed refresh, under the key lock. Returns the number of earlier ones.
    pub(crate) fn record_failure(&self) -> u8 {
        let earlier_count = self.failure_count.load(Relaxed);
        self.failure_count.store(earlier_count.saturating_add(1), Relaxed);
        earlier_count
    }
}

/// A packed delay that ended long ago, and that no entry has had before.
fn create_past_delay() -> u64 {
    static NEXT_SEQUENCE: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT_SEQUENCE.fetch_add(1, Relaxed) * (REASON_MASK + 1)
}

fn pack_delay(delay: RefreshDelay) -> u64 {
    delay.not_before.as_nanos() & !REASON_MASK | delay.reason as u64
}

fn unpack_delay(packed: u64) -> RefreshDelay {
    use DelayReason::{Backoff, InProgress, NoFreshValue, NotDue};
    let reason = [NotDue, Backoff, NoFreshValue, InProgress][(packed & REASON_MASK) as usize];
    RefreshDelay { not_before: Timestamp::from_nanos(packed & !REASON_MASK), reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fast_path_is_restored_after_refresh_until_next_one_can_be_due() {
        let timing =
            EntryTiming::new(Timestamp::ZERO, Duration::from_nanos(600), Duration::ZERO, false);
        let metadata =
            EntryMetadata::new(0, &timing, Generation::default(), EntryExtension::default());
        let is_fast = |nanos| {
            metadata
                .is_fresh_by_coarse_clock(&InvalidationLog::default(), Timestamp::from_nanos(nanos))
        };
        metadata.set_refresh_delay(Timestamp::MAX, DelayReason::InProgress);
        assert!(!is_fast(499));
        metadata.clear_refresh_delay(DelayReason::InProgress);
        metadata.restore_fast_path(get_delay(&metadata), Timestamp::from_nanos(500));
        assert_eq!((is_fast(499), is_fast(500)), (true, false));
    }

    #[test]
    fn fast_path_is_not_restored_from_timing_read_before_expiry() {
        let timing = EntryTiming::new(Timestamp::ZERO, Duration::MAX, Duration::ZERO, false);
        let metadata =
            EntryMetadata::new(0, &timing, Generation::default(), EntryExtension::default());
        let now = clock::now();
        for reason in [DelayReason::NotDue, DelayReason::Backoff] {
            metadata.set_refresh_delay(now, reason);
            let earlier_delay = get_delay(&metadata);
            metadata.expire(now);
            metadata.restore_fast_path(earlier_delay, Timestamp::MAX);
            assert!(!metadata.is_fresh_by_coarse_clock(&InvalidationLog::default(), now));
        }
    }

    fn get_delay(metadata: &EntryMetadata) -> RefreshDelay {
        unpack_delay(metadata.refresh_delay.load(SeqCst))
    }
}
