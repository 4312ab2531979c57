//! Each call reads a list of rows. A single-key function makes one query for each missing row, and a
//! batch function makes one for the list.

use std::collections::HashMap;

use stampede_cached::stampede_cached;
use tokio::task::JoinSet;

use crate::flags::Settings;
use crate::origin::{Database, Row, Unavailable};
use crate::report::Report;
use crate::service::Service;
use crate::traffic::Traffic;

const LIST_LENGTH: u64 = 50;
const ID_COUNT: u64 = 5_000;

impl Service {
    #[stampede_cached(ttl = self.ttl, cache = self.cache, batch(keys = ids))]
    async fn get_batch(self, ids: Vec<u64>) -> Result<HashMap<u64, Row>, Unavailable> {
        let row = self.db.query(ids[0]).await?;
        Ok(ids.into_iter().map(|id| (id, row)).collect())
    }

    /// Returns the oldest row of the list.
    async fn get_list_by_batch(self, first_id: u64) -> Result<Option<Row>, Unavailable> {
        Ok(self.get_batch(list_ids(first_id).collect()).await?.into_values().min())
    }

    /// Returns the oldest row of the list.
    async fn get_list_by_id(self, first_id: u64) -> Result<Option<Row>, Unavailable> {
        let calls: JoinSet<_> =
            list_ids(first_id).map(|id| self.clone().get_with_ttl_only(id)).collect();
        let rows: Result<Vec<_>, _> = calls.join_all().await.into_iter().collect();
        Ok(rows?.into_iter().min())
    }
}

fn list_ids(first_id: u64) -> impl Iterator<Item = u64> {
    (first_id..first_id + LIST_LENGTH).map(|id| id % ID_COUNT)
}

pub(super) async fn run_scenario(settings: Settings) -> Report {
    let traffic = Traffic {
        settings,
        database: Database::new,
        warm_id_count: 0,
        // The multiplier is coprime with `ID_COUNT`, so the lists overlap at every offset.
        get_call_id: |call_index| call_index * 1_237 % ID_COUNT,
    };
    let runs = vec![
        traffic.measure_run("a call for each id", Service::get_list_by_id).await,
        traffic.measure_run("batch(keys = ids)", Service::get_list_by_batch).await,
    ];
    Report::new(format!("Overlapping lists of {LIST_LENGTH} out of {ID_COUNT} ids"), settings, runs)
}
