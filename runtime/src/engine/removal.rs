//! The causes that `on_removal` reports.

use std::sync::Arc;

use super::Engine;
use crate::policy::EntryTiming;
use crate::store::Entry;
use crate::time::clock;
use crate::types::{ErasedKey, ErasedResult, RemovalCause, RemovalRecord};

impl Engine {
    /// A negative entry has no value to report, and so no record.
    pub(super) fn create_removal_record(
        &self,
        key: &ErasedKey,
        result: &ErasedResult,
    ) -> Option<Arc<RemovalRecord>> {
        Some(self.policy.on_removal.as_ref()?.create_record(key, result.get_value()?))
    }

    /// The entry's timing, or the cause for which it is no longer valid.
    pub(super) fn get_timing_or_cause(&self, entry: &Entry) -> Result<EntryTiming, RemovalCause> {
        entry.get_timing(&self.invalidation_log).ok_or_else(|| {
            if entry.get_metadata().is_idle() {
                RemovalCause::Expired
            } else {
                RemovalCause::Invalidated
            }
        })
    }

    /// A write can remove an entry that only awaits the sweep. This gives it the sweep's cause.
    pub(super) fn record_earlier_removal_cause(&self, entry: &Entry) {
        let Some(record) = entry.get_metadata().get_removal_record() else { return };
        match self.get_timing_or_cause(entry) {
            Err(cause) => record.set_cause(cause),
            Ok(timing)
                if timing.get_stale_deadline(&self.policy) <= clock::get_time_in_any_context() =>
            {
                record.set_cause(RemovalCause::Expired);
            }
            Ok(_) => {}
        }
    }
}
