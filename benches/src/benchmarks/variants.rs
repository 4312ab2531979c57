//! Each kind of stampede-cached hit, compared with a plain hit.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use stampede_cached::{Cache, stampede_cached};

use crate::adapter::{Operation, create_adapter, leak, reject_invalidation};
use crate::origin::{OriginError, Value, load};
use crate::table::Table;
use crate::timing::{create_cases, create_runtime, fill_cache, run_interleaved};

#[stampede_cached(ttl = "1h")]
async fn get_plain(_id: u64) -> Result<u64, OriginError> {
    load().await
}

/// The refresh never completes, so the entry stays stale.
#[stampede_cached(ttl = "1ms", swr = "1h")]
async fn get_stale(_id: u64) -> Result<u64, OriginError> {
    static IS_LOADED: AtomicBool = AtomicBool::new(false);
    if IS_LOADED.swap(true, Relaxed) {
        std::future::pending::<()>().await;
    }
    load().await
}

#[stampede_cached(ttl = "1h", negative = "1h")]
async fn get_negative(_id: u64) -> Option<u64> {
    None
}

#[stampede_cached(ttl = "1h", tags = ["users", format!("user:{id}")])]
async fn get_tagged(id: u64) -> Result<u64, OriginError> {
    Ok(id)
}

#[stampede_cached(ttl = "1h")]
async fn get_generic<V: Value>(_id: u64) -> Result<V, OriginError> {
    load().await
}

#[stampede_cached(ttl = "1h", time_to_idle = "10m")]
async fn get_with_idle_expiry(_id: u64) -> Result<u64, OriginError> {
    load().await
}

#[derive(Clone, Default)]
struct Service {
    cache: Cache<u64, u64>,
}

impl Service {
    #[stampede_cached(ttl = "1h", cache = self.cache)]
    async fn get(&self, _id: u64) -> Result<u64, OriginError> {
        load().await
    }
}

pub(super) fn measure_hit_variants() -> Table {
    let service = leak(Service::default());
    let built = leak(Cache::<u64, u64>::builder().ttl(Duration::from_hours(1)).build());
    let get_from_built = move |id| async move { built.get_or_load(&id, load::<u64>).await };
    let not_found = |id| async move { get_negative(id).await.ok_or(OriginError) };
    let adapters = [
        create_adapter("plain", get_plain, reject_invalidation),
        create_adapter("stale", get_stale, reject_invalidation),
        create_adapter("negative", not_found, reject_invalidation),
        create_adapter("tagged", get_tagged, reject_invalidation),
        create_adapter("per-instance", |id| service.get(id), reject_invalidation),
        create_adapter("builder", get_from_built, reject_invalidation),
        create_adapter("time_to_idle", get_with_idle_expiry, reject_invalidation),
        create_adapter("generic", get_generic::<u64>, reject_invalidation),
    ];
    let runtime = create_runtime(1);
    for adapter in adapters {
        fill_cache(&runtime, adapter, [7]);
    }
    std::thread::sleep(Duration::from_millis(20));

    let title = "Kinds of hit on one hot key, 1 thread";
    let table =
        run_interleaved(title, &runtime, &create_cases(&adapters, 1), || Operation::Call(7));
    adapters[1..].iter().fold(table, |table, adapter| {
        let limit = match adapter.get_name() {
            "stale" => 3.0,
            "builder" | "time_to_idle" => 1.1,
            _ => 1.5,
        };
        table.check_ratio(0, adapter.get_name(), "plain", limit)
    })
}
