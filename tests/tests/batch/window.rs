//! `window` merges the misses of concurrent calls.

use crate::prelude::*;

fn create_table() -> &'static MockTable {
    Box::leak(Box::default())
}

#[tokio::test(start_paused = true)]
async fn calls_within_window_make_one_query() {
    define_find_rows!(MockTable, [window = "2ms", max_size = 500], ttl = "60s");
    let db = create_table();
    let callers = spawn_callers(200, |id| async move {
        sleep(millis(id % 2)).await;
        assert_eq!(list_ids(find_rows(db, &[id]).await), [id]);
    });
    assert_eq!(measure_elapsed(callers.join_all()).await.1, millis(12));
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn full_window_is_dispatched_early_and_split() {
    define_find_rows!(MockTable, [window = "1s", max_size = 3], ttl = "60s");
    let db = create_table();
    let calls = async { join!(find_rows(db, &[1, 2]), find_rows(db, &[3, 4, 5, 6, 7])) };
    let ((first, second), elapsed) = measure_elapsed(calls).await;
    assert_eq!((list_ids(first).len(), list_ids(second).len(), elapsed), (2, 5, millis(10)));
    assert_eq!(db.take_queries(), [vec![1, 2, 3], vec![4, 5, 6], vec![7]]);
}

#[tokio::test(start_paused = true)]
async fn calls_with_different_key_parts_are_not_merged() {
    #[stampede_cached(ttl = "60s", skip(db), batch(keys = ids, window = "1ms", max_size = 10))]
    async fn find_owners(db: &MockTable, tenant: &str, ids: &[u64]) -> HashMap<u64, String> {
        let rows = db.select_rows(ids).await.unwrap();
        rows.into_iter().map(|row| (row.id, tenant.to_owned())).collect()
    }
    let db = create_table();
    let (first, second, third) =
        join!(find_owners(db, "a", &[1]), find_owners(db, "b", &[2]), find_owners(db, "a", &[3]));
    assert_eq!([&first[&1], &second[&2], &third[&3]], ["a", "b", "a"]);
    let mut queries = db.take_queries();
    queries.sort();
    assert_eq!(queries, [vec![1, 3], vec![2]]);
}

#[tokio::test(start_paused = true)]
async fn invalid_id_in_merged_chunk_fails_only_its_caller() {
    define_find_rows!(MockTable, [window = "1ms", max_size = 10], ttl = "60s");
    let db = create_table();
    let (valid, invalid) = join!(find_rows(db, &[1, 2]), find_rows(db, &[INVALID_ID]));
    assert_eq!(list_ids(valid), [1, 2]);
    assert!(invalid.unwrap_err().is::<MockError>());
    assert_eq!(db.get_call_count(), 3);
}

#[tokio::test(start_paused = true)]
async fn unrequested_row_in_merged_chunk_reaches_only_its_caller() {
    #[stampede_cached(ttl = "60s", batch(keys = names, row_key = String::clone, window = "1ms", max_size = 10))]
    async fn find_names(names: &[&str]) -> Vec<String> {
        names.iter().map(|name| name.to_lowercase()).collect()
    }
    let (first, second) = join!(find_names(&["ann"]), find_names(&["Bob"]));
    assert_eq!([first, second], [["ann"], ["bob"]]);
}

#[tokio::test(start_paused = true)]
async fn cancelling_first_call_does_not_cancel_window() {
    define_find_rows!(MockTable, [window = "5ms", max_size = 10], ttl = "60s");
    let db = create_table();
    let (first, second) = (spawn(find_rows(db, &[1])), spawn(find_rows(db, &[2])));
    run_until_idle().await;
    first.abort();
    assert_eq!(list_ids(second.await.unwrap()), [2]);
    assert_eq!(db.take_queries(), [[1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn key_invalidated_within_window_is_queried_once_for_both_calls() {
    define_find_rows!(MockTable, [window = "5ms", max_size = 10], ttl = "60s");
    let db = create_table();
    let first = spawn(find_rows(db, &[1]));
    run_until_idle().await;
    ROWS.invalidate(&1);
    assert_eq!(list_ids(find_rows(db, &[1]).await), [1]);
    assert_eq!(list_ids(first.await.unwrap()), [1]);
    assert_eq!(db.take_queries(), [[1]]);
}

#[tokio::test(start_paused = true)]
async fn refreshes_and_misses_within_window_make_one_query() {
    define_find_rows!(MockTable, [window = "2ms", max_size = 500], ttl = "10s", swr = "1h");
    let db = create_table();
    find_rows(db, &Vec::from_iter(0..100)).await.unwrap();
    advance(secs(11)).await;
    for id in 0..100 {
        assert_eq!(measure_elapsed(find_rows(db, &[id])).await.1, millis(0));
    }
    assert_eq!(list_ids(find_rows(db, &[100]).await), [100]);
    assert_eq!(db.take_queries()[1..], [Vec::from_iter(0..=100)]);
}

#[tokio::test(start_paused = true)]
async fn failure_of_chunk_with_merged_refresh_does_not_fail_caller() {
    define_find_rows!(MockTable, [window = "2ms", max_size = 10], ttl = "10s", swr = "1h");
    let db = create_table();
    find_rows(db, &[1]).await.unwrap();
    ROWS.insert(INVALID_ID, Row { id: INVALID_ID, version: 1 });
    advance(secs(11)).await;
    find_rows(db, &[INVALID_ID]).await.unwrap();
    assert_eq!(list_ids(find_rows(db, &[2]).await), [2]);
    assert_eq!(db.take_queries()[1..], [vec![INVALID_ID, 2], vec![2]]);
}
