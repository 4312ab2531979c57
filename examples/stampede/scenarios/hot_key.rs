//! One key, read so often that hundreds of callers miss during each load.

use std::sync::Arc;

use stampede_cached::stampede_cached;
use stampede_cached_examples::PlainCache;

use crate::flags::Settings;
use crate::origin::{Database, Row, Unavailable};
use crate::report::Report;
use crate::service::Service;
use crate::traffic::Traffic;

// XFetch is enabled by default. `beta = 0.0` disables it, to isolate the other protections.
impl Service {
    #[stampede_cached(ttl = self.ttl, beta = 0.0, cache = self.cache)]
    async fn get_with_singleflight(self, id: u64) -> Result<Row, Unavailable> {
        self.db.query(id).await
    }

    #[stampede_cached(ttl = self.ttl, beta = 0.0, swr = "30s", cache = self.cache)]
    async fn get_with_swr(self, id: u64) -> Result<Row, Unavailable> {
        self.db.query(id).await
    }
}

pub(super) async fn run_scenario(settings: Settings) -> Report {
    let traffic =
        Traffic { settings, database: Database::new, warm_id_count: 1, get_call_id: |_| 0 };
    let cache = Arc::new(PlainCache::new(settings.ttl));
    let get_with_plain_cache = |service: Service, id| {
        let cache = Arc::clone(&cache);
        async move { cache.get_or_load(service.db.query(id)).await }
    };
    let runs = vec![
        traffic.measure_run("plain TTL cache", get_with_plain_cache).await,
        traffic.measure_run("singleflight", Service::get_with_singleflight).await,
        traffic.measure_run("XFetch (the default)", Service::get_with_ttl_only).await,
        traffic.measure_run("stale-while-revalidate", Service::get_with_swr).await,
    ];
    Report::new("One hot key, through several expiries", settings, runs)
}
