//! Cache penetration: half the calls read nonexistent ids, either repeated or random.

use std::ops::Range;
use std::sync::LazyLock;

use fastbloom::BloomFilter;
use stampede_cached::stampede_cached;

use crate::flags::Settings;
use crate::origin::{Database, Row, Unavailable};
use crate::report::Report;
use crate::service::Service;
use crate::traffic::{Run, Traffic};

pub(super) const EXISTING_IDS: Range<u64> = 0..5_000;
pub(super) const REPEATED_IDS: Range<u64> = EXISTING_IDS.end..EXISTING_IDS.end + 100;
pub(super) const RANDOM_IDS: Range<u64> = REPEATED_IDS.end..u64::MAX;

static ID_FILTER: LazyLock<BloomFilter> = LazyLock::new(|| {
    let ids: Vec<u64> = EXISTING_IDS.collect();
    BloomFilter::with_false_pos(0.01).items(&ids)
});

impl Service {
    async fn find_row(self, id: u64) -> Result<Option<Row>, Unavailable> {
        let row = self.db.query(id).await?;
        Ok(EXISTING_IDS.contains(&id).then_some(row))
    }

    #[stampede_cached(ttl = self.ttl, cache = self.cache)]
    async fn get_without_negative(self, id: u64) -> Result<Option<Row>, Unavailable> {
        self.find_row(id).await
    }

    #[stampede_cached(ttl = self.ttl, negative = "5s", cache = self.cache)]
    async fn get_with_negative(self, id: u64) -> Result<Option<Row>, Unavailable> {
        self.find_row(id).await
    }

    #[stampede_cached(ttl = self.ttl, negative = "5s", exists = ID_FILTER.contains(&id), cache = self.cache)]
    async fn get_with_filter(self, id: u64) -> Result<Option<Row>, Unavailable> {
        self.find_row(id).await
    }
}

pub(super) async fn run_scenario(settings: Settings) -> Report {
    let traffic = Traffic {
        settings,
        database: Database::new,
        warm_id_count: EXISTING_IDS.end,
        get_call_id: |call_index| match call_index % 4 {
            1 => rand::random_range(REPEATED_IDS),
            3 => rand::random_range(RANDOM_IDS),
            _ => rand::random_range(EXISTING_IDS),
        },
    };
    let runs = vec![
        traffic.measure_run("ttl only", Service::get_without_negative).await,
        traffic.measure_run("negative", Service::get_with_negative).await,
        traffic.measure_run("negative + exists", Service::get_with_filter).await,
    ];
    let nonexistent_count = settings.get_call_count() / 2;
    let title = format!(
        "{nonexistent_count} lookups of nonexistent ids, half of them repeated, among existing ids"
    );
    Report::new(title, settings, runs)
        .with_column("repeats\nat origin", |run| count_queries_for_ids(run, REPEATED_IDS))
        .with_column("random\nat origin", |run| count_queries_for_ids(run, RANDOM_IDS))
        .with_column("existing ids\nhit ratio", |run| {
            format!("{:.2}%", 100.0 * get_existing_id_hit_ratio(run, settings))
        })
}

pub(super) fn count_queries_for_ids(run: &Run, ids: Range<u64>) -> usize {
    run.queries.count_matching(|query| ids.contains(&query.id))
}

pub(super) fn get_existing_id_hit_ratio(run: &Run, settings: Settings) -> f64 {
    let miss_count = run.waits.count_matching(|call| EXISTING_IDS.contains(&call.id));
    1.0 - miss_count as f64 / settings.get_call_count().div_ceil(2) as f64
}
