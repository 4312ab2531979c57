//! The table of benchmarks, by name.

mod batch;
mod behaviour;
mod build;
mod concurrent_misses;
mod hit_ratio;
mod hits;
mod miss_variants;
mod misses;
mod nested;
mod observe;
mod stalls;
mod synchronous;
mod variants;
mod writes;

use anyhow::Result;

use self::nested::PartSharing::{Shared, Unique};
use crate::Options;
use crate::table::Table;

type Benchmark = (&'static str, fn(&Options) -> Result<Table>);

pub(crate) const ALL: &[Benchmark] = &[
    ("hit/hot/1-thread", |_| Ok(hits::measure_hot_key(1, Some(2.0)))),
    ("hit/hot/2-threads", |_| Ok(hits::measure_hot_key(2, Some(3.0)))),
    ("hit/hot/8-threads", |_| Ok(hits::measure_hot_key(8, None))),
    ("hit/zipf-10k/1-thread", |_| Ok(hits::measure_zipf_keys(10_000, 1, 2.0))),
    ("hit/zipf-10k/2-threads", |_| Ok(hits::measure_zipf_keys(10_000, 2, 2.0))),
    ("hit/zipf-1m", |_| Ok(hits::measure_zipf_keys(1_000_000, 1, 1.5))),
    ("hit/borrowed-pair/1-thread", |_| Ok(hits::measure_borrowed_pair(1, 2.0))),
    ("hit/borrowed-pair/2-threads", |_| Ok(hits::measure_borrowed_pair(2, 3.5))),
    ("hit/long-key", |_| Ok(hits::measure_long_key())),
    ("hit/arc/1-thread", |_| Ok(hits::measure_arc_value(1))),
    ("hit/arc/2-threads", |_| Ok(hits::measure_arc_value(2))),
    ("hit/string", |_| Ok(hits::measure_string_value())),
    ("hit/variants", |_| Ok(variants::measure_hit_variants())),
    ("hit/observe", |_| Ok(observe::measure_observed_hit())),
    ("sync/hit/1-thread", |_| Ok(synchronous::measure_hot_key(1, 2.5))),
    ("sync/hit/2-threads", |_| Ok(synchronous::measure_hot_key(2, 4.0))),
    ("sync/miss", |_| Ok(synchronous::measure_evicting_miss())),
    ("miss/10", |_| Ok(misses::measure_evicting_miss(10))),
    ("miss/10k", |_| Ok(misses::measure_evicting_miss(10_000))),
    ("miss/1m", |_| Ok(misses::measure_evicting_miss(1_000_000))),
    ("miss/10m", |_| Ok(misses::measure_evicting_miss(10_000_000))),
    ("miss/variants", |_| Ok(miss_variants::measure_miss_variants())),
    ("miss/callers/1", |_| Ok(concurrent_misses::measure_misses(1))),
    ("miss/callers/64", |_| Ok(concurrent_misses::measure_misses(64))),
    ("mixed/2-threads", |_| Ok(misses::measure_mixed_workload())),
    ("mixed/64-callers", |_| Ok(concurrent_misses::measure_mostly_hits(64))),
    ("write/insert", |_| Ok(writes::measure_evicting_insert())),
    ("write/replace/small", |_| Ok(writes::measure_replacement(100, false))),
    ("write/replace/large", |_| Ok(writes::measure_replacement(100_000, false))),
    ("write/invalidate", |_| Ok(writes::measure_replacement(100, true))),
    ("write/groups", |_| Ok(writes::measure_group_invalidation())),
    ("nested/hit/idle", |_| Ok(nested::measure_dependent_hit())),
    ("nested/hit/invalidating", |_| Ok(nested::measure_dependent_hit_during_invalidations())),
    ("nested/inner-hit", |_| Ok(nested::measure_inner_hit())),
    ("nested/memory/1-shared", |_| Ok(nested::measure_dependency_size(1, Shared))),
    ("nested/memory/1-unique", |_| Ok(nested::measure_dependency_size(1, Unique))),
    ("nested/memory/10-shared", |_| Ok(nested::measure_dependency_size(10, Shared))),
    ("nested/memory/10-unique", |_| Ok(nested::measure_dependency_size(10, Unique))),
    ("nested/memory/1000-shared", |_| Ok(nested::measure_dependency_size(1000, Shared))),
    ("nested/memory/1000-unique", |_| Ok(nested::measure_dependency_size(1000, Unique))),
    ("nested/invalidate", |_| Ok(nested::measure_invalidation_fanout())),
    ("batch/hit", |_| Ok(batch::measure_cached_call())),
    ("batch/miss", |_| Ok(batch::measure_missing_keys())),
    ("waiters", |_| Ok(misses::measure_waiter_wakeup())),
    ("memory", |_| Ok(misses::measure_entry_size())),
    ("stall/growth", |_| Ok(stalls::measure_growth())),
    ("stall/maintenance", |_| Ok(stalls::measure_maintenance())),
    ("hit-ratio", |options| hit_ratio::measure_hit_ratios(options.traces.as_deref())),
    ("behaviour/expiry", |_| Ok(behaviour::measure_expiry())),
    ("behaviour/failure", |_| Ok(behaviour::measure_failure())),
    ("behaviour/cancellation", |_| Ok(behaviour::measure_cancellation())),
    ("behaviour/invalidation", |_| Ok(behaviour::measure_invalidation())),
    ("behaviour/cold-keys", |_| Ok(behaviour::measure_cold_keys())),
    ("build/clean", |_| build::measure_clean_build()),
    ("build/200-functions", |_| build::measure_rebuild()),
];
