//! A mock table that records the ids of each query.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use stampede_cached_tests::{MockError, MockOrigin, millis};

/// A query that contains this id fails.
pub(crate) const INVALID_ID: u64 = 666_666;

/// The table has no row for this id.
pub(crate) const ABSENT_ID: u64 = 404_404;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row {
    pub(crate) id: u64,
    pub(crate) version: u64,
}

/// Each query takes 10 ms. The origin's value is the version of every row.
#[derive(Clone)]
pub(crate) struct MockTable {
    origin: MockOrigin,
    queries: Arc<Mutex<Vec<Vec<u64>>>>,
}

impl Default for MockTable {
    fn default() -> Self {
        MockTable { origin: MockOrigin::new(millis(10)), queries: Arc::default() }
    }
}

impl Deref for MockTable {
    type Target = MockOrigin;

    fn deref(&self) -> &MockOrigin {
        &self.origin
    }
}

impl MockTable {
    /// Returns the rows in reverse order, so that no test can depend on their positions.
    pub(crate) async fn select_rows(&self, ids: &[u64]) -> Result<Vec<Row>, MockError> {
        self.queries.lock().unwrap().push(ids.to_vec());
        let version = self.origin.read().await?;
        if ids.contains(&INVALID_ID) {
            return Err(MockError(0));
        }
        Ok(ids.iter().rev().filter(|id| **id != ABSENT_ID).map(|&id| Row { id, version }).collect())
    }

    /// Returns the queries since the last call.
    pub(crate) fn take_queries(&self) -> Vec<Vec<u64>> {
        std::mem::take(&mut self.queries.lock().unwrap())
    }
}

pub(crate) fn list_ids(rows: anyhow::Result<Vec<Row>>) -> Vec<u64> {
    rows.unwrap().iter().map(|row| row.id).collect()
}

pub(crate) fn list_versions(rows: anyhow::Result<Vec<Row>>) -> Vec<u64> {
    rows.unwrap().iter().map(|row| row.version).collect()
}

/// Defines `find_rows`, a batch function over a `Db`, with the given additional options.
macro_rules! define_find_rows {
    ($db:ty, [$($batch:tt)*], $($options:tt)*) => {
        static ROWS: Cache<u64, Row> = Cache::new();

        #[stampede_cached(cache = ROWS, skip(db), batch(keys = ids, row_key = |row| row.id, $($batch)*), $($options)*)]
        async fn find_rows(db: &$db, ids: &[u64]) -> Result<Vec<Row>> {
            Ok(db.select_rows(ids).await?)
        }
    };
}

pub(crate) use define_find_rows;
