//! Per-thread hit counters, so that a hit writes no cache line that another thread writes.
//!
//! A thread's first hit allocates its counters, so an unused cache has only the pointers to them. The
//! threads past the last pointer share striped counters, which bounds the memory and the cost of a total.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use once_cell::race::OnceBox;

/// The number of threads whose pointers are stored inline, and the number that follow in a box.
const INLINE_THREAD_COUNT: usize = 32;
const BOXED_THREAD_COUNT: usize = 224;

/// The number of counters that all higher thread indices share.
const STRIPE_COUNT: usize = 128;

/// How a call was served without waiting for a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HitKind {
    Fresh,
    Negative,
    Stale,
}

/// Counters indexed by [`HitKind`].
type KindCounters = CachePadded<[AtomicU64; 3]>;

#[derive(Default)]
pub(crate) struct HitCounters {
    inline: [OnceBox<KindCounters>; INLINE_THREAD_COUNT],
    /// The counters of the next threads, and then the shared stripes.
    boxed: OnceBox<[OnceBox<KindCounters>; BOXED_THREAD_COUNT + STRIPE_COUNT]>,
}

impl HitCounters {
    /// No other thread may use `thread_index` meanwhile: the increment is a plain load and store.
    #[inline]
    pub(crate) fn record_hit(&self, thread_index: usize, kind: HitKind) {
        match self.inline.get(thread_index).and_then(OnceBox::get) {
            Some(counters) => increment_exclusive(&counters[kind as usize]),
            None => self.allocate_and_record_hit(thread_index, kind),
        }
    }

    /// The hits of `kind` on all threads.
    pub(crate) fn get_total(&self, kind: HitKind) -> u64 {
        let pointers = self.inline.iter().chain(self.boxed.get().into_iter().flatten());
        pointers
            .filter_map(OnceBox::get)
            .map(|counters| counters[kind as usize].load(Relaxed))
            .sum()
    }

    #[cold]
    #[inline(never)]
    fn allocate_and_record_hit(&self, thread_index: usize, kind: HitKind) {
        let get_counter =
            |pointer| &OnceBox::<KindCounters>::get_or_init(pointer, Box::default)[kind as usize];
        let Some(index) = thread_index.checked_sub(INLINE_THREAD_COUNT) else {
            return increment_exclusive(get_counter(&self.inline[thread_index]));
        };
        let boxed = self.boxed.get_or_init(|| Box::new(std::array::from_fn(|_| OnceBox::new())));
        if index < BOXED_THREAD_COUNT {
            increment_exclusive(get_counter(&boxed[index]));
        } else {
            get_counter(&boxed[BOXED_THREAD_COUNT + index % STRIPE_COUNT]).fetch_add(1, Relaxed);
        }
    }
}

#[inline]
fn increment_exclusive(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn total_counts_each_kind_for_any_thread_index() {
        let counters = HitCounters::default();
        for thread_index in (0..1_000).chain([1 << 30]) {
            counters.record_hit(thread_index, HitKind::Fresh);
        }
        counters.record_hit(3, HitKind::Stale);
        let kinds = [HitKind::Fresh, HitKind::Negative, HitKind::Stale];
        assert_eq!(kinds.map(|kind| counters.get_total(kind)), [1_001, 0, 1]);
    }
}
