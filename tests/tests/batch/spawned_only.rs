//! What only a spawned batch load does.

use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn cancelled_call_stores_every_key_of_its_chunk() {
    define_find_rows!(MockTable, [], ttl = "60s");
    let (db, ids) = (MockTable::default(), (0..500).collect::<Vec<_>>());
    tokio::time::timeout(millis(1), find_rows(&db, &ids)).await.unwrap_err();
    sleep(millis(20)).await;
    assert_eq!(ROWS.stats().entries, 500);
}

#[tokio::test(start_paused = true)]
async fn cancelled_call_drops_its_queued_chunks() {
    static DB: Origin = Origin::new("queued").limit(1);
    define_find_rows!(MockTable, [max_size = 2], ttl = "60s", origin = DB);
    let db = MockTable::default();
    tokio::time::timeout(millis(1), find_rows(&db, &[1, 2, 3, 4])).await.unwrap_err();
    sleep(millis(50)).await;
    assert_eq!((db.take_queries(), ROWS.stats().loads_running), (vec![vec![1, 2]], 0));
}

#[tokio::test(start_paused = true)]
async fn soft_timeout_serves_stale_rows_and_max_wait_rejects() {
    define_find_rows!(
        MockTable,
        [],
        ttl = "10s",
        stale_if_error = "1h",
        soft_timeout = "50ms",
        max_wait = "1s"
    );
    let db = MockTable::default();
    find_rows(&db, &[1, 2]).await.unwrap();
    advance(secs(11)).await;
    db.enqueue_behaviors([MockBehavior::Delay(secs(5)), MockBehavior::Delay(secs(5))]);
    let (rows, elapsed) = measure_elapsed(find_rows(&db, &[1, 2])).await;
    assert_eq!((list_ids(rows), elapsed), (vec![1, 2], millis(50)));
    let error = find_rows(&db, &[3]).await.unwrap_err();
    assert!(matches!(error.downcast(), Ok(Error::Busy { .. })));
}

#[test]
fn call_without_runtime_loads_in_the_caller() {
    #[stampede_cached(ttl = "60s", batch(keys = ids, max_size = 1, window = "1ms"))]
    async fn square_all(ids: &[u64]) -> BTreeMap<u64, u64> {
        ids.iter().map(|id| (*id, id * id)).collect()
    }
    assert_eq!(futures_executor::block_on(square_all(&[2, 3])), [(2, 4), (3, 9)].into());
}

#[tokio::test(start_paused = true)]
async fn time_to_idle_and_on_removal_apply_to_each_entry() {
    static REMOVED_IDS: std::sync::Mutex<Vec<u64>> = std::sync::Mutex::new(Vec::new());
    define_find_rows!(
        MockTable,
        [],
        ttl = "1h",
        time_to_idle = "60s",
        on_removal = |_, row, _| REMOVED_IDS.lock().unwrap().push(row.id)
    );
    let db = MockTable::default();
    for ids in [&[1, 2][..], &[1], &[1], &[1], &[1, 2]] {
        find_rows(&db, ids).await.unwrap();
        sleep(secs(30)).await;
    }
    assert_eq!(db.take_queries(), [vec![1, 2], vec![2]]);
    assert_eq!(*REMOVED_IDS.lock().unwrap(), [2]);
}

#[tokio::test(start_paused = true)]
async fn refreshes_beyond_background_limit_are_queued_by_deadline_and_stay_batched() {
    define_find_rows!(MockTable, [], ttl = "10s", swr = "1h");
    let (db, lists) = (MockTable::default(), Vec::from_iter((0..100).map(|id| [id, id + 100])));
    for ids in &lists {
        find_rows(&db, ids).await.unwrap();
    }
    db.take_queries();
    db.set_value(2);
    advance(secs(11)).await;
    for ids in lists.iter().rev() {
        assert_eq!(list_versions(find_rows(&db, ids).await), [1, 1]);
    }
    sleep(millis(100)).await;
    let mut queries = db.take_queries();
    assert_eq!((queries.len(), db.get_max_concurrency()), (100, 64));
    assert_eq!(queries.split_off(64), lists[..36]);
    assert!((0..200).all(|id| ROWS.peek(&id).unwrap().version == 2));
}

#[tokio::test(start_paused = true)]
async fn queued_refresh_omits_invalidated_key_and_loads_the_others() {
    define_find_rows!(MockTable, [], ttl = "10s", swr = "1h");
    let db = MockTable::default();
    find_rows(&db, &Vec::from_iter(0..67)).await.unwrap();
    advance(secs(11)).await;
    for id in 0..64 {
        find_rows(&db, &[id]).await.unwrap();
    }
    find_rows(&db, &[64, 65, 66]).await.unwrap();
    ROWS.invalidate(&64);
    sleep(millis(100)).await;
    assert_eq!(db.take_queries()[65..], [[65, 66]]);
}
