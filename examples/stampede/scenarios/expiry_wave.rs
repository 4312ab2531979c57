//! Keys that are loaded simultaneously, as after a deploy, and then read round-robin.

use stampede_cached::stampede_cached;

use crate::flags::Settings;
use crate::origin::{Database, Row, Unavailable};
use crate::report::Report;
use crate::service::Service;
use crate::traffic::Traffic;

const KEY_COUNT: u64 = 10_000;

impl Service {
    #[stampede_cached(ttl = self.ttl, jitter = 0.1, cache = self.cache)]
    async fn get_with_jitter(self, id: u64) -> Result<Row, Unavailable> {
        self.db.query(id).await
    }
}

pub(super) async fn run_scenario(settings: Settings) -> Report {
    let traffic = Traffic {
        settings,
        database: Database::new,
        warm_id_count: KEY_COUNT,
        get_call_id: |call_index| call_index % KEY_COUNT,
    };
    let runs = vec![
        traffic.measure_run("ttl only", Service::get_with_ttl_only).await,
        traffic.measure_run("jitter = 0.1", Service::get_with_jitter).await,
    ];
    let title = format!("{KEY_COUNT} keys that were loaded together");
    Report::new(title, settings, runs)
        .with_column("peak loads\nper second", |run| run.queries.get_peak_start_rate())
}
