//! The latency of cache hits.

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::Zipf;

use crate::adapter::{AdapterRef, Operation};
use crate::heap;
use crate::implementations::{self, Settings};
use crate::table::{STAMPEDE_CACHED, Table};
use crate::timing::{BenchmarkCase, create_cases, create_runtime, fill_cache, run_interleaved};

pub(super) const HOT_KEY: u64 = 7;

pub(super) fn measure_hot_key(thread_count: usize, target: Option<f64>) -> Table {
    const SINGLE_THREAD_NAME: &str = "stampede-cached, 1 thread";

    Settings::with_spare_capacity(1).install();
    let adapters = implementations::create_u64_adapters();
    let title = format!("One hot key, {}", format_thread_count(thread_count));
    let table =
        measure_single_key(&title, &adapters, thread_count, HOT_KEY).compare_with_best_peer(target);
    if thread_count != 2 {
        return table;
    }
    let multi_threaded = create_cases(&adapters, thread_count)[0];
    let single_threaded =
        BenchmarkCase { name: SINGLE_THREAD_NAME, caller_count: 1, ..multi_threaded };
    let scaling = run_interleaved(
        "",
        &create_runtime(thread_count),
        &[multi_threaded, single_threaded],
        || Operation::Call(HOT_KEY),
    );
    table.with_notes_from(scaling.check_ratio(0, STAMPEDE_CACHED, SINGLE_THREAD_NAME, 1.15))
}

pub(super) fn measure_zipf_keys(key_count: usize, thread_count: usize, target: f64) -> Table {
    Settings::with_spare_capacity(key_count).install();
    let adapters = implementations::create_u64_adapters();
    let runtime = create_runtime(thread_count);
    for &adapter in &adapters {
        fill_cache(&runtime, adapter, 0..key_count as u64);
    }
    let title = format!("Zipf over {key_count} keys, {}", format_thread_count(thread_count));
    let mut key = create_zipf_sampler(key_count);
    let generate_operation = || Operation::Call(key());
    run_interleaved(&title, &runtime, &create_cases(&adapters, thread_count), generate_operation)
        .compare_with_best_peer(target)
}

/// Returns a Zipf sampler of the keys below `key_count`. Ranks are shuffled, so that popularity is
/// independent of the memory layout of the entries.
pub(super) fn create_zipf_sampler(key_count: usize) -> impl FnMut() -> u64 {
    let mut rng = rand::rng();
    let mut by_rank: Vec<_> = (0..key_count as u64).collect();
    by_rank.shuffle(&mut rng);
    let ranks = Zipf::new(key_count as f64, 1.0).expect("`key_count` is positive");
    move || by_rank[rng.sample(ranks) as usize - 1]
}

pub(super) fn measure_borrowed_pair(thread_count: usize, target: f64) -> Table {
    const CALL_COUNT: usize = 100_000;

    Settings::with_spare_capacity(1).install();
    let adapters = implementations::create_pair_key_adapters();
    let key = ("eu-west/accounts", 7);
    let title = format!(
        "A (&str, u32) key and a skipped pool argument, {}",
        format_thread_count(thread_count)
    );
    let table = measure_single_key(&title, &adapters, thread_count, key);
    let (runtime, operations) = (create_runtime(1), vec![Operation::Call(key); CALL_COUNT]);
    let calls = adapters[0].run_operations(&operations);
    let usage = heap::measure_usage(|| runtime.block_on(calls));
    let allocations_per_call = usage.allocations / CALL_COUNT as f64;
    table
        .compare_with_best_peer(target)
        .with_note(format!("{allocations_per_call:.3} allocations per call"))
}

pub(super) fn measure_long_key() -> Table {
    Settings::with_spare_capacity(1).install();
    let key: &str = "k".repeat(1024).leak();
    measure_single_key("A &str key of 1 KiB", &implementations::create_str_key_adapters(), 1, key)
        .compare_with_best_peer(None)
}

pub(super) fn measure_arc_value(thread_count: usize) -> Table {
    Settings::with_spare_capacity(1).install();
    let title = format!("An Arc value, {}", format_thread_count(thread_count));
    measure_single_key(&title, &implementations::create_arc_value_adapters(), thread_count, HOT_KEY)
        .compare_with_best_peer(None)
}

pub(super) fn measure_string_value() -> Table {
    Settings::with_spare_capacity(1).install();
    let title = "A String value of 100 bytes";
    measure_single_key(title, &implementations::create_string_value_adapters(), 1, HOT_KEY)
        .compare_with_best_peer(None)
}

pub(super) fn measure_single_key<K: Copy + Send + Sync>(
    title: &str,
    adapters: &[AdapterRef<K>],
    thread_count: usize,
    key: K,
) -> Table {
    let runtime = create_runtime(thread_count);
    for &adapter in adapters {
        fill_cache(&runtime, adapter, [key]);
    }
    run_interleaved(title, &runtime, &create_cases(adapters, thread_count), || Operation::Call(key))
}

fn format_thread_count(thread_count: usize) -> String {
    let plural = if thread_count == 1 { "" } else { "s" };
    format!("{thread_count} thread{plural}")
}
