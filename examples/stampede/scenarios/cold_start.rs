//! An empty cache and distinct keys: singleflight has no effect, and only a concurrency limit
//! helps.

use std::time::Duration;

use stampede_cached::{Origin, stampede_cached};

use crate::flags::Settings;
use crate::origin::{Database, Row, Unavailable, WORKER_COUNT};
use crate::report::{Report, format_short_duration};
use crate::service::Service;
use crate::traffic::Traffic;

const MAX_CONNECTIONS: usize = 100;

static DB: Origin = Origin::new("db").limit(WORKER_COUNT);

impl Service {
    #[stampede_cached(ttl = self.ttl, origin = DB, cache = self.cache)]
    async fn get_with_origin_limit(self, id: u64) -> Result<Row, Unavailable> {
        self.db.query(id).await
    }
}

pub(super) async fn run_scenario(settings: Settings) -> Report {
    let traffic = Traffic {
        settings,
        database: |settings| Database::new(settings).with_max_connections(MAX_CONNECTIONS),
        warm_id_count: 0,
        get_call_id: |call_index| call_index,
    };
    let runs = vec![
        traffic.measure_run("ttl only", Service::get_with_ttl_only).await,
        traffic.measure_run("origin, limit(16)", Service::get_with_origin_limit).await,
    ];
    let key_count = settings.get_call_count();
    let title = format!(
        "A cold start on {key_count} keys, at an origin with {MAX_CONNECTIONS} connections"
    );
    Report::new(title, settings, runs)
        .with_column("total\ntime", |run| format_short_duration(run.get_end_time()))
        .with_column("ideal", |_| format_short_duration(get_ideal_duration(settings)))
}

/// Returns the minimum time to load every key with at most `WORKER_COUNT` concurrent queries.
pub(super) fn get_ideal_duration(settings: Settings) -> Duration {
    let round_count = settings.get_call_count().div_ceil(WORKER_COUNT as u64) as u32;
    (settings.load_time * round_count).max(settings.duration)
}
