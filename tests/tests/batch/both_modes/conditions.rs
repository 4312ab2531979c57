//! `bypass_if` and `cache_none` on a batch function.

use super::{Db, create_db};
use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn bypassed_call_neither_reads_nor_writes_nor_shares() {
    static ROWS: Cache<u64, Row> = Cache::new();
    #[stampede_cached(ttl = "60s", bypass_if = ids.len() > 2, cache = ROWS, skip(db), batch(keys = ids, row_key = |row| row.id))]
    async fn find_rows(db: &Db, ids: &[u64]) -> Result<Vec<Row>> {
        Ok(db.select_rows(ids).await?)
    }
    let db = create_db();
    find_rows(db, &[1]).await.unwrap();
    db.set_value(2);
    let (bypassed, cached) = join!(biased; find_rows(db, &[3, 1, 2, 3]), find_rows(db, &[1, 2]));
    assert_eq!((list_versions(bypassed), list_versions(cached)), (vec![2, 2, 2], vec![1, 2]));
    assert_eq!(db.take_queries(), [vec![1], vec![3, 1, 2], vec![2]]);
    assert_eq!((ROWS.peek(&3), ROWS.stats().entries), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn bypassed_call_keeps_max_size_origin_and_timeout() {
    const IS_BYPASSED: bool = true;
    static DB: Origin = Origin::new("bypassed batch").limit(1);
    define_find_rows!(
        Db,
        [max_size = 2],
        ttl = "60s",
        origin = DB,
        timeout = "1s",
        bypass_if = IS_BYPASSED
    );
    let db = create_db();
    let (rows, elapsed) = measure_elapsed(find_rows(db, &[1, 2, 3])).await;
    assert_eq!((list_ids(rows), elapsed), (vec![1, 2, 3], millis(20)));
    db.enqueue_behaviors([MockBehavior::Hang]);
    assert!(matches!(find_rows(db, &[1]).await.unwrap_err().downcast(), Ok(Error::Timeout)));
}

#[tokio::test(start_paused = true)]
async fn cache_none_stores_absent_id_with_ttl_and_stale_window() {
    #[stampede_cached(ttl = "10s", stale_if_error = "1h", cache_none, skip(db), batch(keys = ids))]
    async fn find_versions(db: &Db, ids: &[u64]) -> Result<BTreeMap<u64, u64>> {
        Ok(db.select_rows(ids).await?.into_iter().map(|row| (row.id, row.version)).collect())
    }
    let db = create_db();
    for (delay, query_count) in [(0, 1), (1, 1), (11, 2)] {
        advance(secs(delay)).await;
        assert_eq!(find_versions(db, &[ABSENT_ID, 1]).await.unwrap(), [(1, 1)].into());
        assert_eq!(db.get_call_count(), query_count);
        db.set_failing(true);
    }
}

#[tokio::test(start_paused = true)]
async fn cache_none_shares_entries_with_single_key_function() {
    static ROWS: Cache<u64, Option<Row>> = Cache::new();
    #[stampede_cached(ttl = "60s", cache_none, cache = ROWS, skip(db), batch(keys = ids, row_key = |row| row.id))]
    async fn find_rows(db: &Db, ids: &[u64]) -> Result<Vec<Row>> {
        Ok(db.select_rows(ids).await?)
    }
    #[stampede_cached(ttl = "60s", cache_none, cache = ROWS, skip(db))]
    async fn find_row(db: &Db, id: u64) -> Result<Option<Row>> {
        Ok(db.select_rows(&[id]).await?.pop())
    }
    let db = create_db();
    find_row(db, 1).await.unwrap();
    assert_eq!(list_ids(find_rows(db, &[1, ABSENT_ID, 2]).await), [1, 2]);
    assert_eq!((find_row(db, ABSENT_ID).await.unwrap(), ROWS.peek(&ABSENT_ID)), (None, Some(None)));
    assert_eq!(db.take_queries(), [vec![1], vec![ABSENT_ID, 2]]);
}
