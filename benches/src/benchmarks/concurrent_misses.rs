//! Spawned and inline misses by concurrent callers on two workers.
//!
//! The body completes at its first poll, so the results contain only the overhead of each cache.

use rand::RngExt;
use stampede_cached::stampede_cached;

use super::hits::create_zipf_sampler;
use super::misses::create_spawn_adapter;
use crate::adapter::{AdapterRef, Operation, create_adapter, reject_invalidation};
use crate::implementations::{self, MOKA, QUICK_CACHE, Settings};
use crate::origin::{self, OriginError, load};
use crate::table::Table;
use crate::timing::{create_cases, create_runtime, fill_cache, run_interleaved};

const CAPACITY: u64 = 10_000;
const INLINE: &str = "stampede-cached, inline";

#[stampede_cached(ttl = "1h", capacity = CAPACITY as usize, inline)]
async fn get_inline(_id: u64) -> Result<u64, OriginError> {
    load().await
}

pub(super) fn measure_misses(caller_count: usize) -> Table {
    let mut last_new_key = CAPACITY;
    let table = measure_calls("Misses that evict", caller_count, &[create_spawn_adapter()], || {
        last_new_key += 1;
        last_new_key
    });
    table.compare_with_peer(MOKA, 2.5).check_ratio(0, INLINE, QUICK_CACHE, 1.0)
}

pub(super) fn measure_mostly_hits(caller_count: usize) -> Table {
    let (mut rng, mut last_new_key) = (rand::rng(), CAPACITY);
    let mut sample_hot_key = create_zipf_sampler(1_000);
    let table = measure_calls("95% hits, 5% misses", caller_count, &[], || {
        if rng.random_bool(0.95) {
            return sample_hot_key();
        }
        last_new_key += 1;
        last_new_key
    });
    table.compare_with_peer(QUICK_CACHE, 1.2)
}

/// Fills each cache with the keys below `CAPACITY`, and times calls for keys from `generate_key`.
fn measure_calls(
    description: &str,
    caller_count: usize,
    baselines: &[AdapterRef<u64>],
    mut generate_key: impl FnMut() -> u64,
) -> Table {
    Settings::bounded(CAPACITY as usize).install();
    origin::disable_yield();
    let mut adapters = implementations::create_bounded_adapters();
    adapters.insert(1, create_adapter(INLINE, get_inline, reject_invalidation));
    let runtime = create_runtime(2);
    for &adapter in &adapters {
        fill_cache(&runtime, adapter, 0..CAPACITY);
    }
    adapters.extend(baselines);
    let title = format!("{description}; capacity {CAPACITY}, 2 workers, callers: {caller_count}");
    let cases = create_cases(&adapters, caller_count);
    run_interleaved(&title, &runtime, &cases, || Operation::Call(generate_key()))
}
