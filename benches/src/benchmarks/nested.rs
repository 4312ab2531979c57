//! The cost of dependency tracking: a cached page is built from cached parts.
//!
//! Each benchmark asserts that invalidating a part removes its pages, so that it cannot report the
//! cost of dependencies that were not recorded.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use stampede_cached::{Cache, stampede_cached};
use tokio::runtime::Runtime;

use super::hits::{HOT_KEY, measure_single_key};
use crate::adapter::{create_adapter, leak, reject_invalidation};
use crate::heap;
use crate::origin::OriginError;
use crate::table::Table;
use crate::timing::{
    ROUND_COUNT, compute_median, create_runtime, run_on_worker, to_millis, to_nanos,
};

const PART_COUNT: u64 = 1_000;

#[derive(Clone, Default)]
struct Site {
    parts: Cache<u64, u64>,
    pages: Cache<u64, u64>,
}

impl Site {
    #[stampede_cached(ttl = "1h", capacity = 1_000_000, cache = self.parts)]
    async fn get_part(&self, id: u64) -> u64 {
        id
    }

    /// The value is the time that the body took to read `part_ids`, in nanoseconds.
    #[stampede_cached(ttl = "1h", capacity = 1_000_000, cache = self.pages, skip(part_ids))]
    async fn get_page(&self, _id: u64, part_ids: Range<u64>) -> u64 {
        self.read_parts(part_ids).await.as_nanos() as u64
    }

    async fn read_parts(&self, part_ids: Range<u64>) -> Duration {
        let start = Instant::now();
        for id in part_ids {
            black_box(self.get_part(id).await);
        }
        start.elapsed()
    }

    /// Loads each page in `page_ids` from the parts that `get_part_ids` returns for it.
    fn load_pages(
        &'static self,
        runtime: &Runtime,
        page_ids: Range<u64>,
        get_part_ids: impl Fn(u64) -> Range<u64> + Send + 'static,
    ) {
        run_on_worker(runtime, async move {
            for id in page_ids {
                self.get_page(id, get_part_ids(id)).await;
            }
        });
    }

    fn assert_page_depends_on_part(&self, page_id: u64, part_id: u64) {
        assert!(self.pages.peek(&page_id).is_some(), "page {page_id} is not cached");
        _ = self.parts.invalidate(&part_id);
        assert!(self.pages.peek(&page_id).is_none(), "page {page_id} outlived part {part_id}");
    }
}

pub(super) fn measure_dependent_hit() -> Table {
    compare_page_hits("A hit on a page with 1,000 dependencies, 1 thread", leak(Site::default()))
}

pub(super) fn measure_dependent_hit_during_invalidations() -> Table {
    const INVALIDATIONS_PER_MILLISECOND: usize = 10;
    // Each unrelated part has one dependent page, in the same two caches as the measured page.
    const UNRELATED_IDS: Range<u64> = PART_COUNT..PART_COUNT + 100_000;

    let (site, runtime) = (leak(Site::default()), create_runtime(1));
    site.load_pages(&runtime, UNRELATED_IDS, |id| id..id + 1);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let invalidator = scope.spawn(|| {
            let (start, mut invalidation_count) = (Instant::now(), 0);
            for id in UNRELATED_IDS.cycle().take_while(|_| !is_done.load(Relaxed)) {
                _ = site.parts.invalidate(&id);
                invalidation_count += 1;
                let due_millis = invalidation_count / INVALIDATIONS_PER_MILLISECOND;
                thread::sleep(
                    Duration::from_millis(due_millis as u64).saturating_sub(start.elapsed()),
                );
            }
            invalidation_count as f64 / start.elapsed().as_secs_f64()
        });
        let table = {
            let _stop_guard = std::mem::DropGuard::new((), |()| is_done.store(true, Relaxed));
            let title =
                "A hit on a page with 1,000 dependencies, while unrelated keys are invalidated";
            compare_page_hits(title, site)
        };
        let rate = invalidator.join().expect("the invalidating thread does not panic");
        table.with_note(format!("{rate:.0} invalidations per second"))
    })
}

/// Compares a hit on a page of `site` with a hit in a cache that has never had a dependency.
fn compare_page_hits(title: &str, site: &'static Site) -> Table {
    const PLAIN: &str = "no dependencies";
    const DEPENDENT: &str = "1,000 dependencies";

    let create_page_adapter = |name, site: &'static Site, part_count| {
        let call =
            move |id| async move { Ok::<_, OriginError>(site.get_page(id, 0..part_count).await) };
        create_adapter(name, call, reject_invalidation)
    };
    let adapters = [
        create_page_adapter(PLAIN, leak(Site::default()), 0),
        create_page_adapter(DEPENDENT, site, PART_COUNT),
    ];
    let table = measure_single_key(title, &adapters, 1, HOT_KEY);
    site.assert_page_depends_on_part(HOT_KEY, PART_COUNT - 1);
    table.check_ratio(0, DEPENDENT, PLAIN, 1.15)
}

pub(super) fn measure_inner_hit() -> Table {
    const PAGE_ID: u64 = 0;
    const ROW_NAMES: [&str; 3] = ["plain", "nested, in the body", "nested, with the page's miss"];

    let site = leak(Site::default());
    let samples = run_on_worker(&create_runtime(1), async move {
        site.read_parts(0..PART_COUNT).await;
        let mut samples = [const { Vec::new() }; 3];
        for _ in 0..ROUND_COUNT * 100 {
            _ = site.pages.invalidate(&PAGE_ID);
            let plain_nanos = to_nanos(site.read_parts(0..PART_COUNT).await);
            let start = Instant::now();
            let body_nanos = site.get_page(PAGE_ID, 0..PART_COUNT).await as f64;
            let nanos = [plain_nanos, body_nanos, to_nanos(start.elapsed())];
            for (samples, nanos) in samples.iter_mut().zip(nanos) {
                samples.push(nanos / PART_COUNT as f64);
            }
        }
        site.assert_page_depends_on_part(PAGE_ID, PART_COUNT - 1);
        samples
    });

    let mut table =
        Table::new("Hits on 1,000 distinct parts, outside and inside a load", &["median ns"]);
    for (name, samples) in ROW_NAMES.into_iter().zip(samples) {
        table.add_row(name, [compute_median(samples)]);
    }
    let overhead = table.get_value(ROW_NAMES[2], 0) - table.get_value(ROW_NAMES[0], 0);
    table.check_limit("extra ns per nested hit", overhead, 60.0)
}

/// Whether every page reads the same parts, or each page reads its own.
#[derive(Clone, Copy, Debug)]
pub(super) enum PartSharing {
    Shared,
    Unique,
}

/// Each shape needs its own process: the dependency table is process-wide, so a later shape would
/// reuse the capacity that an earlier one allocated.
pub(super) fn measure_dependency_size(parts_per_page: u64, sharing: PartSharing) -> Table {
    const DEPENDENCY_COUNT: u64 = 100_000;

    let runtime = create_runtime(1);
    let page_count = DEPENDENCY_COUNT / parts_per_page;
    let stride = match sharing {
        PartSharing::Shared => 0,
        PartSharing::Unique => parts_per_page,
    };
    let baseline = measure_page_bytes(&runtime, page_count, 0, 0);
    let total = measure_page_bytes(&runtime, page_count, parts_per_page, stride);
    let bytes = [0, 1].map(|column| (total[column] - baseline[column]) / DEPENDENCY_COUNT as f64);

    let title = format!("Heap bytes per dependency, for {DEPENDENCY_COUNT} dependencies");
    let mut table =
        Table::new(title, &["while the pages are cached", "after the pages are removed"]);
    table.add_row(format!("parts per page: {parts_per_page}, {sharing:?}"), bytes);
    table.check_limit("bytes per dependency", bytes[0], 48.0)
}

/// Returns the heap growth after loading `page_count` pages from cached parts, and after removing
/// those pages. The first part of page `id` is `id * stride`.
fn measure_page_bytes(
    runtime: &Runtime,
    page_count: u64,
    parts_per_page: u64,
    stride: u64,
) -> [f64; 2] {
    const FLUSH_PAGE_COUNT: u64 = 1_000;

    let site = leak(Site::default());
    let get_part_ids = move |id| id * stride..id * stride + parts_per_page;
    run_on_worker(runtime, site.read_parts(0..get_part_ids(page_count).end));
    let loaded = heap::measure_usage(|| site.load_pages(runtime, 0..page_count, get_part_ids));
    let removed = heap::measure_usage(|| {
        run_on_worker(runtime, async move {
            if parts_per_page > 0 {
                site.assert_page_depends_on_part(0, 0);
            }
            for id in 0..page_count {
                _ = site.pages.invalidate(&id);
            }
            // Removed entries are freed in batches. Removing further pages, which have no
            // dependencies, flushes the last batch without waiting for the maintenance task.
            for id in page_count..page_count + FLUSH_PAGE_COUNT {
                site.get_page(id, 0..0).await;
                _ = site.pages.invalidate(&id);
            }
        });
    });
    [loaded.bytes, loaded.bytes + removed.bytes]
}

pub(super) fn measure_invalidation_fanout() -> Table {
    const SAMPLE_COUNT: usize = 5;

    let runtime = create_runtime(1);
    let title =
        "Invalidating one part, while another thread hits an unrelated page of the same cache";
    let mut table = Table::new(title, &["median ms", "ns per dependent", "max hit us", "hits"]);
    for dependent_count in [10_000, 100_000] {
        let samples: Vec<_> =
            (0..SAMPLE_COUNT).map(|_| time_invalidation(&runtime, dependent_count)).collect();
        let medians = [0, 1, 2, 3]
            .map(|column| compute_median(samples.iter().map(|sample| sample[column]).collect()));
        table.add_row(format!("{dependent_count} dependents"), medians);
    }
    table.check_ratio(1, "100000 dependents", "10000 dependents", 2.0)
}

/// Returns one sample of the columns of `measure_invalidation_fanout`.
fn time_invalidation(runtime: &Runtime, dependent_count: u64) -> [f64; 4] {
    const PART_ID: u64 = 0;

    let site = leak(Site::default());
    let unrelated_page_id = dependent_count;
    site.load_pages(runtime, 0..dependent_count, |_| PART_ID..PART_ID + 1);
    site.load_pages(runtime, unrelated_page_id..unrelated_page_id + 1, |_| 0..0);

    let is_done = leak(AtomicBool::new(false));
    let (start_sender, start_receiver) = mpsc::channel();
    let reader = runtime.spawn(async move {
        let (mut max_latency, mut hit_count) = (Duration::ZERO, 0_u32);
        start_sender.send(()).expect("the invalidating thread waits for this message");
        while !is_done.load(Relaxed) {
            let start = Instant::now();
            black_box(site.get_page(unrelated_page_id, 0..0).await);
            max_latency = max_latency.max(start.elapsed());
            hit_count += 1;
        }
        (max_latency, hit_count)
    });
    start_receiver.recv().expect("the reader starts");
    let start = Instant::now();
    _ = site.parts.invalidate(&PART_ID);
    let elapsed = start.elapsed();
    is_done.store(true, Relaxed);
    let (max_latency, hit_count) = runtime.block_on(reader).expect("the reader does not panic");

    let surviving_page = (0..dependent_count).find(|id| site.pages.peek(id).is_some());
    assert_eq!(surviving_page, None, "a page outlived its part");
    [
        to_millis(elapsed),
        to_nanos(elapsed) / dependent_count as f64,
        to_nanos(max_latency) / 1e3,
        hit_count.into(),
    ]
}
