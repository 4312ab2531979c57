//! The options of the README's first example, while every query fails and no value is cached.
//!
//! Waiters share a failed load's `anyhow::Error`. An error type that is neither `Clone` nor
//! convertible from other errors cannot be shared, so each waiter runs its own load.

use std::time::Duration;

use stampede_cached::stampede_cached;

use crate::flags::Settings;
use crate::origin::{Database, Row};
use crate::report::Report;
use crate::service::Service;
use crate::traffic::Traffic;

#[derive(Debug)]
struct UnshareableError;

impl Service {
    async fn get_uncached(self, id: u64) -> anyhow::Result<Option<Row>> {
        Ok(Some(self.db.query(id).await?))
    }

    #[stampede_cached(ttl = self.ttl, jitter = 0.1, swr = "30s", negative = "5s", cache = self.cache)]
    async fn get_with_anyhow_error(self, id: u64) -> anyhow::Result<Option<Row>> {
        self.get_uncached(id).await
    }

    #[stampede_cached(ttl = self.ttl, jitter = 0.1, swr = "30s", negative = "5s", cache = self.cache)]
    async fn get_with_unshareable_error(self, id: u64) -> Result<Option<Row>, UnshareableError> {
        self.get_uncached(id).await.map_err(|_| UnshareableError)
    }
}

pub(super) async fn run_scenario(settings: Settings) -> Report {
    let traffic = Traffic {
        settings,
        // Queries fail after a fixed time, like a connect timeout. A latency that grew with
        // concurrency would bias the comparison against the uncached run.
        database: |settings| {
            Database::new(settings)
                .with_constant_latency()
                .with_outage(Duration::ZERO..Duration::MAX)
        },
        warm_id_count: 0,
        get_call_id: |_| 0,
    };
    let runs = vec![
        traffic.measure_run("no cache", Service::get_uncached).await,
        traffic.measure_run("anyhow::Result", Service::get_with_anyhow_error).await,
        traffic.measure_run("unshareable error", Service::get_with_unshareable_error).await,
    ];
    let title = format!("{} calls for one key while every query fails", settings.get_call_count());
    Report::new(title, settings, runs)
        .with_column("peak callers\npending", |run| run.waits.get_peak_concurrency())
}
