//! Overlapping calls, invalidation during a load, cancellation and stalled loads.

use super::{Db, INLINE, create_db};
use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn every_waiter_on_one_key_receives_its_row() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    for rows in spawn_callers(100, |_| find_rows(db, &[1, 2])).join_all().await {
        assert_eq!(list_ids(rows), [1, 2]);
    }
    assert_eq!((db.get_call_count(), ROWS.stats().coalesced), (1, 198));
}

#[tokio::test(start_paused = true)]
async fn overlapping_call_starts_its_own_keys_before_waiting() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    let calls = async { join!(find_rows(db, &[1, 2, 3]), find_rows(db, &[4, 3, 2])) };
    let ((first, second), elapsed) = measure_elapsed(calls).await;
    assert_eq!((list_ids(first), list_ids(second)), (vec![1, 2, 3], vec![4, 3, 2]));
    assert_eq!((db.take_queries(), elapsed), (vec![vec![1, 2, 3], vec![4]], millis(10)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn opposite_key_orders_on_several_threads_load_each_key_once() {
    define_find_rows!(Db, [], ttl = "1h");
    let db = create_db();
    for round in 0..10 {
        let callers = spawn_callers(4, |caller| async move {
            let mut ids: Vec<_> = (round * 500..(round + 1) * 500).collect();
            if caller % 2 == 1 {
                ids.reverse();
            }
            assert_eq!(list_ids(find_rows(db, &ids).await), ids);
        });
        tokio::time::timeout(secs(20), callers.join_all()).await.expect("the calls deadlocked");
    }
    assert_eq!(db.take_queries().concat().len(), 5_000);
}

#[tokio::test(start_paused = true)]
async fn invalidation_during_load_discards_only_that_key() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    let latch = db.block_next_read();
    let first = spawn(find_rows(db, &[1, 2]));
    run_until_idle().await;
    db.set_value(2);
    ROWS.invalidate(&2);
    let second = spawn(find_rows(db, &[1, 2]));
    sleep(millis(20)).await;
    latch.release_read().await;
    assert_eq!(list_ids(first.await.unwrap()), [1, 2]);
    assert_eq!(list_versions(second.await.unwrap()), [1, 2]);
    assert_eq!(list_versions(find_rows(db, &[1, 2]).await), [1, 2]);
    assert_eq!(db.take_queries(), [vec![1, 2], vec![2]]);
}

#[tokio::test(start_paused = true)]
async fn cancelled_leader_leaves_followers_one_query_at_most() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    let leader = spawn(find_rows(db, &[1, 2, 3]));
    run_until_idle().await;
    let followers = spawn_callers(10, |_| find_rows(db, &[1, 2, 3]));
    run_until_idle().await;
    leader.abort();
    assert!(followers.join_all_ok().await.iter().all(|rows| rows.len() == 3));
    assert_eq!(db.get_call_count(), if INLINE { 2 } else { 1 });
}

#[tokio::test(start_paused = true)]
async fn stalled_chunk_is_replaced_by_one_query() {
    define_find_rows!(Db, [], ttl = "1h");
    let db = create_db();
    db.enqueue_behaviors([MockBehavior::Hang]);
    let callers = spawn_callers(2, |_| find_rows(db, &[1, 2, 3]));
    assert!(callers.join_all_ok().await.iter().all(|rows| rows.len() == 3));
    run_until_idle().await;
    assert_eq!((db.get_call_count(), db.get_active_count()), (2, 0));
    assert_eq!(ROWS.stats().loads_running, 0);
}
