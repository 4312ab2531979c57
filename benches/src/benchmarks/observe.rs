//! The latency of a hit under `observe`, compared with a plain hit in quick_cache.

use std::hint::black_box;
use std::time::Duration;

use stampede_cached::{observe, stampede_cached};

use super::hits::{HOT_KEY, measure_single_key};
use crate::adapter::{
    Adapter, AdapterRef, BoxFuture, Operation, create_adapter, leak, reject_invalidation,
};
use crate::implementations::libraries::create_quick_cache_adapter;
use crate::implementations::{QUICK_CACHE, Settings};
use crate::origin::{OriginError, load};
use crate::table::Table;

const OBSERVE_PER_HIT: &str = "one observe per hit";
const OBSERVE_PER_BATCH: &str = "one observe around all hits";

#[stampede_cached(ttl = "1h", jitter = 0.1, swr = "30s")]
async fn get_number(_id: u64) -> Result<u64, OriginError> {
    load().await
}

pub(super) fn measure_observed_hit() -> Table {
    Settings::with_spare_capacity(1).install();
    let unobserved = create_adapter("no observe", get_number, reject_invalidation);
    let get_observed = |id| run_observed(get_number(id));
    let adapters = [
        unobserved,
        create_adapter(OBSERVE_PER_HIT, get_observed, reject_invalidation),
        leak(ObservedBatchAdapter(unobserved)),
        create_quick_cache_adapter::<u64, u64>(),
    ];
    measure_single_key("One hot key under observe, 1 thread", &adapters, 1, HOT_KEY)
        .check_ratio(0, OBSERVE_PER_HIT, QUICK_CACHE, 1.0)
        .check_ratio(0, OBSERVE_PER_BATCH, QUICK_CACHE, 1.0)
}

async fn run_observed<T>(future: impl Future<Output = T>) -> T {
    let (output, observation) = observe(future).await;
    black_box(observation);
    output
}

/// Runs each batch of the inner adapter under one `observe`, which excludes its setup cost.
struct ObservedBatchAdapter(AdapterRef<u64>);

impl Adapter<u64> for ObservedBatchAdapter {
    fn get_name(&self) -> &'static str {
        OBSERVE_PER_BATCH
    }

    fn call(&self, key: u64) -> BoxFuture<'_, Option<u64>> {
        Box::pin(run_observed(self.0.call(key)))
    }

    fn run_operations<'a>(&'a self, operations: &'a [Operation<u64>]) -> BoxFuture<'a, ()> {
        Box::pin(run_observed(self.0.run_operations(operations)))
    }

    fn time_operations<'a>(
        &'a self,
        operations: &'a [Operation<u64>],
    ) -> BoxFuture<'a, Vec<Duration>> {
        Box::pin(run_observed(self.0.time_operations(operations)))
    }
}
