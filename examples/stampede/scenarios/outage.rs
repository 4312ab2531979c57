//! The origin fails for a long time while a warm key is read steadily.

use std::ops::Range;
use std::time::Duration;

use stampede_cached::stampede_cached;

use crate::flags::Settings;
use crate::origin::{Database, Row, Unavailable};
use crate::report::{Report, format_short_duration};
use crate::service::Service;
use crate::traffic::{Run, Traffic};

impl Service {
    #[stampede_cached(ttl = self.ttl, stale_if_error = "1h", cache = self.cache)]
    async fn get_with_stale_if_error(self, id: u64) -> Result<Row, Unavailable> {
        self.db.query(id).await
    }
}

pub(super) async fn run_scenario(settings: Settings) -> Report {
    let traffic = Traffic {
        settings,
        database: |settings| Database::new(settings).with_outage(get_outage_interval(settings)),
        warm_id_count: 1,
        get_call_id: |_| 0,
    };
    let runs = vec![
        traffic.measure_run("ttl only", Service::get_with_ttl_only).await,
        traffic.measure_run("stale_if_error", Service::get_with_stale_if_error).await,
    ];
    let outage = get_outage_interval(settings);
    let (from, to) = (format_short_duration(outage.start), format_short_duration(outage.end));
    let title = format!("The origin is down from {from} to {to}");
    Report::new(title, settings, runs)
        .with_column("calls in\noutage", |run| count_outage_queries(run, settings))
        .with_column("recovery\ntime", |run| {
            get_recovery_time(run, settings).map_or("never".into(), format_short_duration)
        })
}

fn get_outage_interval(settings: Settings) -> Range<Duration> {
    settings.duration / 9..settings.duration * 7 / 9
}

pub(super) fn count_outage_queries(run: &Run, settings: Settings) -> usize {
    let outage = get_outage_interval(settings);
    run.queries.count_matching(|query| outage.contains(&query.start))
}

/// Returns the time from the end of the outage until a caller receives a row read after it.
pub(super) fn get_recovery_time(run: &Run, settings: Settings) -> Option<Duration> {
    let end = get_outage_interval(settings).end;
    let (_, served) = run.first_served.range(end..).next()?;
    Some(*served - end)
}
