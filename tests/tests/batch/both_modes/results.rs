//! Which keys a call loads, and how its rows become entries and a result.

use super::{Db, INLINE, create_db};
use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn call_loads_distinct_missing_keys_and_returns_request_order() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    assert_eq!(list_ids(find_rows(db, &[3, 1, 3, 2]).await), [3, 1, 2]);
    assert_eq!(list_ids(find_rows(db, &[2, 5, 3, 4, 2]).await), [2, 5, 3, 4]);
    assert_eq!(list_ids(find_rows(db, &[5, 1, 5]).await), [5, 1]);
    assert_eq!(list_ids(find_rows(db, &[]).await), [0; 0]);
    assert_eq!(db.take_queries(), [vec![3, 1, 2], vec![5, 4]]);
    let stats = ROWS.stats();
    assert_eq!((stats.inline, stats.misses, stats.fresh_hits), (INLINE, 5, 4));
    assert_eq!((stats.entries, stats.loads_running), (5, 0));
}

#[tokio::test(start_paused = true)]
async fn max_size_splits_keys_into_concurrent_chunks() {
    define_find_rows!(Db, [max_size = 2], ttl = "60s");
    let db = create_db();
    let (rows, elapsed) = measure_elapsed(find_rows(db, &[1, 2, 3, 4, 5])).await;
    assert_eq!((list_ids(rows), elapsed), (vec![1, 2, 3, 4, 5], millis(10)));
    assert_eq!(db.take_queries(), [vec![1, 2], vec![3, 4], vec![5]]);
}

#[tokio::test(start_paused = true)]
async fn each_chunk_takes_one_permit_and_one_timeout() {
    static DB: Origin = Origin::new("batch").limit(1);
    define_find_rows!(Db, [max_size = 3], ttl = "60s", origin = DB, timeout = "15ms");
    let db = create_db();
    let (rows, elapsed) = measure_elapsed(find_rows(db, &[1, 2, 3, 4, 5, 6, 7])).await;
    assert_eq!((list_ids(rows).len(), elapsed), (7, millis(30)));
    assert_eq!((db.get_call_count(), db.get_max_concurrency()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn absent_key_is_cached_for_negative_duration() {
    define_find_rows!(Db, [], ttl = "60s", negative = "5s");
    let db = create_db();
    for delay in [0, 1, 5] {
        advance(secs(delay)).await;
        assert_eq!(list_ids(find_rows(db, &[ABSENT_ID, 1]).await), [1]);
    }
    assert_eq!(db.take_queries(), [vec![ABSENT_ID, 1], vec![ABSENT_ID]]);
}

#[tokio::test(start_paused = true)]
async fn map_has_one_entry_for_each_id_and_other_key_part() {
    static VERSIONS: Cache<(u32, u64), u64> = Cache::new();
    #[stampede_cached(ttl = "60s", cache = VERSIONS, skip(db), batch(keys = ids), tags = [format!("tenant:{tenant}:{INLINE}")])]
    async fn find_versions(db: &Db, tenant: u32, ids: Vec<u64>) -> Result<HashMap<u64, u64>> {
        Ok(db.select_rows(&ids).await?.into_iter().map(|row| (row.id, row.version)).collect())
    }
    let db = create_db();
    find_versions(db, 7, vec![1, 2]).await.unwrap();
    db.set_value(2);
    find_versions(db, 8, vec![1]).await.unwrap();
    VERSIONS.invalidate(&(7, 2));
    assert_eq!(find_versions(db, 7, vec![1, 2]).await.unwrap(), [(1, 1), (2, 2)].into());
    invalidate_tag(format!("tenant:7:{INLINE}"));
    find_versions(db, 7, vec![1, 2]).await.unwrap();
    find_versions(db, 8, vec![1]).await.unwrap();
    assert_eq!(db.take_queries(), [vec![1, 2], vec![1], vec![2], vec![1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn group_by_caches_each_group_including_empty_ones() {
    #[stampede_cached(ttl = "60s", skip(db), batch(keys = ids, group_by = |row| row.id))]
    async fn find_history(db: &Db, ids: &[u64]) -> Result<Vec<Row>> {
        let rows = db.select_rows(ids).await?;
        Ok(rows.iter().cloned().chain(rows.iter().map(|row| Row { version: 9, ..*row })).collect())
    }
    let db = create_db();
    assert_eq!(list_ids(find_history(db, &[1, ABSENT_ID, 2]).await), [1, 1, 2, 2]);
    assert_eq!(list_versions(find_history(db, &[ABSENT_ID, 2]).await), [1, 9]);
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn unrequested_row_is_returned_and_no_absent_key_is_cached() {
    static ROWS: Cache<u64, Row> = Cache::new();
    /// Answers an id of 100 or more with the row of its last two digits.
    #[stampede_cached(ttl = "60s", negative = "60s", cache = ROWS, skip(db), batch(keys = ids, row_key = |row| row.id))]
    async fn find_rows(db: &Db, ids: &[u64]) -> Result<Vec<Row>> {
        let rows = db.select_rows(ids).await?;
        Ok(rows.into_iter().map(|row| Row { id: row.id % 100, ..row }).collect())
    }
    let db = create_db();
    let (leader, follower) = join!(find_rows(db, &[102, 1]), find_rows(db, &[102]));
    assert_eq!((list_ids(leader), list_ids(follower)), (vec![1, 2], vec![2]));
    assert_eq!(db.take_queries(), [vec![102, 1], vec![102]]);
    assert_eq!((ROWS.stats().entries, ROWS.stats().unrequested_rows), (1, 2));

    // The extra row is older than this invalidation, and must not become the key's entry.
    let latch = db.block_next_read();
    let call = spawn(find_rows(db, &[102]));
    run_until_idle().await;
    db.set_value(2);
    ROWS.invalidate(&2);
    latch.release_read().await;
    assert_eq!(list_versions(call.await.unwrap()), [1]);
    assert_eq!(list_versions(find_rows(db, &[2]).await), [2]);
    assert_eq!(list_ids(find_rows(db, &[2, 102]).await), [2]);
}

#[tokio::test(start_paused = true)]
async fn two_rows_for_one_key_are_returned_and_not_stored() {
    #[stampede_cached(ttl = "60s", skip(db), batch(keys = ids, row_key = |row| row.id))]
    async fn find_rows(db: &Db, ids: &[u64]) -> Result<Vec<Row>> {
        let mut rows = db.select_rows(ids).await?;
        rows.push(Row { id: 2, version: 9 });
        Ok(rows)
    }
    let db = create_db();
    for _ in 0..2 {
        assert_eq!(list_versions(find_rows(db, &[1, 2]).await), [1, 1, 9]);
    }
    assert_eq!(db.take_queries(), [vec![1, 2], vec![2]]);
}

#[tokio::test(start_paused = true)]
async fn value_options_apply_to_each_entry() {
    define_find_rows!(
        Db,
        [],
        ttl = |row| secs(row.id * 10),
        cache_if = |row| row.id != 4,
        value_tags = |row| [format!("row:{}:{INLINE}", row.id)]
    );
    let db = create_db();
    find_rows(db, &[1, 2, 3, 4]).await.unwrap();
    advance(secs(10)).await;
    invalidate_tag(format!("row:3:{INLINE}"));
    ROWS.peek(&2).unwrap();
    assert_eq!([1, 3, 4].map(|id| ROWS.peek(&id).is_none()), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn refresh_and_bypass_apply_to_every_key() {
    define_find_rows!(Db, [max_size = 2], ttl = "60s");
    let db = create_db();
    find_rows(db, &[1, 2, 3]).await.unwrap();
    db.set_value(2);
    assert_eq!(list_versions(bypass(find_rows(db, &[1, 2, 3])).await), [2, 2, 2]);
    assert_eq!(list_versions(refresh(find_rows(db, &[1, 2])).await), [2, 2]);
    assert_eq!(list_versions(find_rows(db, &[1, 2, 3]).await), [2, 2, 1]);
    assert_eq!(db.take_queries()[2..], [vec![1, 2], vec![3], vec![1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn large_overlapping_calls_make_one_query() {
    define_find_rows!(Db, [], ttl = "60s", capacity = 30_000);
    let (db, ids) = (create_db(), (0..20_000).collect::<Vec<_>>());
    let (first, second) = join!(find_rows(db, &ids), find_rows(db, &ids));
    assert!(list_ids(first) == ids && list_ids(second) == ids);
    assert_eq!(db.get_call_count(), 1);
}
