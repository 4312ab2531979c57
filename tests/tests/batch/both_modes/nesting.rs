//! Cached calls inside a batch body, and batch calls inside another cached body.

use super::{Db, create_db};
use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn invalidation_propagates_through_batch_entries_on_one_origin() {
    static DB: Origin = Origin::new("nested").limit(1);
    static VERSION: Cache<(), u64> = Cache::new();
    static ROWS: Cache<u64, Row> = Cache::new();

    #[stampede_cached(ttl = "60s", cache = VERSION, origin = DB, skip(db))]
    async fn get_version(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "60s", cache = ROWS, origin = DB, skip(db), batch(keys = ids, row_key = |row| row.id))]
    async fn find_rows(db: &Db, ids: &[u64]) -> Result<Vec<Row>> {
        let version = get_version(db).await?;
        Ok(ids.iter().map(|&id| Row { id, version }).collect())
    }
    #[stampede_cached(ttl = "60s", origin = DB, skip(db))]
    async fn sum_versions(db: &Db) -> Result<u64> {
        Ok(find_rows(db, &[1, 2]).await?.iter().map(|row| row.version).sum())
    }
    let db = create_db();
    assert_eq!(sum_versions(db).await.unwrap(), 2);
    db.set_value(5);
    VERSION.invalidate(&());
    assert_eq!(sum_versions(db).await.unwrap(), 10);
    ROWS.insert(2, Row { id: 2, version: 1 });
    assert_eq!(sum_versions(db).await.unwrap(), 6);
}

#[tokio::test(start_paused = true)]
#[should_panic = "called itself with a key that it is loading"]
async fn body_that_requests_its_own_key_panics() {
    #[stampede_cached(ttl = "60s", skip(db), batch(keys = ids, row_key = |row| row.id))]
    #[async_recursion::async_recursion]
    async fn find_rows(db: &Db, ids: &[u64]) -> Result<Vec<Row>> {
        find_rows(db, &ids[1..]).await
    }
    _ = find_rows(create_db(), &[1, 2]).await;
}
