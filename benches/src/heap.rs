//! The system allocator with counters, which cost the timed benchmarks one untaken branch.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicIsize = AtomicIsize::new(0);
static ALLOCATIONS: AtomicIsize = AtomicIsize::new(0);

/// The heap usage of a closure, summed over all threads.
pub(crate) struct Usage {
    /// Bytes requested and not yet freed.
    pub(crate) bytes: f64,
    pub(crate) allocations: f64,
}

pub(crate) fn measure_usage(work: impl FnOnce()) -> Usage {
    IS_COUNTING.store(true, Relaxed);
    work();
    IS_COUNTING.store(false, Relaxed);
    Usage { bytes: BYTES.swap(0, Relaxed) as f64, allocations: ALLOCATIONS.swap(0, Relaxed) as f64 }
}

#[inline]
fn record_allocation(allocated: usize, freed: usize) {
    if IS_COUNTING.load(Relaxed) {
        BYTES.fetch_add(allocated as isize - freed as isize, Relaxed);
        ALLOCATIONS.fetch_add(isize::from(allocated > 0), Relaxed);
    }
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: every method passes its arguments to `System` unchanged and returns its result.
#[expect(unsafe_code, reason = "an allocator has no safe interface")]
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_allocation(layout.size(), 0);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record_allocation(layout.size(), 0);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record_allocation(size, layout.size());
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        record_allocation(0, layout.size());
        unsafe { System.dealloc(pointer, layout) }
    }
}
