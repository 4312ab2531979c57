//! Per-entry access frequency: the only eviction state that a hit writes.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// A saturating frequency counter, and a flag that is set by every hit.
///
/// `record_access` is a plain load and store: a race loses one access, which costs less than a
/// locked instruction would.
#[derive(Debug, Default)]
pub(crate) struct AccessBits(AtomicU8);

impl AccessBits {
    const FREQUENCY_MASK: u8 = 0b011;
    const ACCESSED_FLAG: u8 = 0b100;
    /// A higher limit would only delay the eviction of entries that are no longer hot.
    const MAX_FREQUENCY: u8 = 2;

    /// Records a hit. A hot entry is saturated, so its readers write nothing.
    #[inline]
    pub(crate) fn record_access(&self) {
        let bits = self.0.load(Relaxed);
        if bits != Self::ACCESSED_FLAG | Self::MAX_FREQUENCY {
            let frequency = ((bits & Self::FREQUENCY_MASK) + 1).min(Self::MAX_FREQUENCY);
            self.0.store(Self::ACCESSED_FLAG | frequency, Relaxed);
        }
    }

    /// Clears the accessed flag and returns its previous value. Eviction never clears it.
    pub(crate) fn take_accessed_flag(&self) -> bool {
        self.0.fetch_and(!Self::ACCESSED_FLAG, Relaxed) & Self::ACCESSED_FLAG != 0
    }

    /// Decrements the frequency. Returns false if it was already zero.
    pub(super) fn try_decrement(&self) -> bool {
        // A plain store could overwrite the flag set by a concurrent `record_access`.
        let decrement = |bits| (bits & Self::FREQUENCY_MASK != 0).then(|| bits - 1);
        self.0.try_update(Relaxed, Relaxed, decrement).is_ok()
    }
}

impl Clone for AccessBits {
    fn clone(&self) -> Self {
        AccessBits(AtomicU8::new(self.0.load(Relaxed)))
    }
}
