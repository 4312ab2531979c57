//! Removing the entries that can no longer be served, whether or not the cache has traffic.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::engine::Engine;
use crate::engine::settings::SCAN_BATCH_SIZE;
use crate::invalidation::Generation;
use crate::store::{Entry, RemovalCause, StoreWriter};
use crate::time::Timestamp;

pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// The progress of one task's sweeps.
#[derive(Default)]
pub(super) struct Sweep {
    /// Set while a sweep is in progress.
    next_slot: Option<u32>,
    /// The last invalidation that a sweep has applied. A task's first sweep is always due, because its
    /// predecessor may have been interrupted.
    swept_generation: Option<Generation>,
}

impl Sweep {
    /// Visits one batch of slots, and breaks if that ends the sweep. Even a sweep that is not due drops
    /// the last entries that were evicted.
    pub(super) fn run_batch(&mut self, engine: &Engine, now: Timestamp) -> ControlFlow<()> {
        engine.write_store(|writer| {
            let first_slot =
                self.next_slot.take().or_else(|| self.start_if_due(engine, writer, now));
            let slot_count = writer.get_slot_count();
            let slots = first_slot
                .map_or(0..0, |first| first..slot_count.min(first.saturating_add(SCAN_BATCH_SIZE)));
            self.next_slot = (!slots.is_empty() && slots.end < slot_count).then_some(slots.end);
            writer.remove_expired(slots, |entry| get_removal_time(engine, entry, now));
        });
        if self.next_slot.is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    /// Returns the first slot to visit, if any entry may have expired or been invalidated.
    fn start_if_due(
        &mut self,
        engine: &Engine,
        writer: &mut StoreWriter,
        now: Timestamp,
    ) -> Option<u32> {
        let generation = if engine.has_tags() || engine.maintenance.has_dependencies.load(Relaxed) {
            Generation::get_current()
        } else {
            engine.invalidation_log.get_last_generation()
        };
        let has_changed = self.swept_generation.replace(generation) != Some(generation);
        if !has_changed && now < writer.get_next_expiry() {
            return None;
        }
        writer.reset_next_expiry();
        Some(0)
    }
}

fn get_removal_time(
    engine: &Engine,
    entry: &Entry,
    now: Timestamp,
) -> Result<Timestamp, RemovalCause> {
    let timing = engine.get_timing_or_cause(entry)?;
    let idle_deadline = entry.get_metadata().get_idle_deadline().unwrap_or(Timestamp::MAX);
    if engine.policy.keeps_expired_values && entry.is_value() {
        return Ok(idle_deadline);
    }
    let stale_deadline = timing.get_stale_deadline(&engine.policy);
    // An entry that outlives its stale window during an outage keeps its timer, which retries.
    if now < stale_deadline || engine.has_active_timer(entry) {
        Ok(stale_deadline.min(idle_deadline))
    } else {
        Err(RemovalCause::Expired)
    }
}
