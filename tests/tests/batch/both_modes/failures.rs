//! Errors, timeouts and panics of a chunk.

use super::{Db, create_db};
use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn failed_chunk_stores_no_key_as_absent_and_other_chunks_are_stored() {
    define_find_rows!(Db, [max_size = 2], ttl = "60s", negative = "60s");
    let db = create_db();
    db.enqueue_behaviors([MockBehavior::Delay(millis(1)), MockBehavior::Fail]);
    let error = find_rows(db, &[1, 2, 3, 4]).await.unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&MockError(2)));
    assert_eq!(list_ids(find_rows(db, &[1, 2, 3, 4]).await), [1, 2, 3, 4]);
    assert_eq!(db.take_queries(), [[1, 2], [3, 4], [3, 4]]);
}

#[tokio::test(start_paused = true)]
async fn waiters_that_requested_every_key_share_the_error() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    let results = spawn_callers(20, |_| find_rows(db, &[1, INVALID_ID])).join_all().await;
    assert!(results.iter().all(Result::is_err));
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn invalid_id_of_one_caller_does_not_fail_others() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    let leader = spawn(find_rows(db, &[1, 2, INVALID_ID]));
    let followers = spawn_callers(20, |_| find_rows(db, &[1, 2]));
    assert!(followers.join_all_ok().await.iter().all(|rows| rows.len() == 2));
    leader.await.unwrap().unwrap_err();
    assert_eq!(db.take_queries(), [vec![1, 2, INVALID_ID], vec![1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn outage_causes_one_coalesced_retry() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    db.set_failing(true);
    let leader = spawn(find_rows(db, &[1, 2, 3]));
    let second = spawn(find_rows(db, &[1, 2]));
    let others = spawn_callers(20, |_| find_rows(db, &[1]));
    assert!(others.join_all().await.iter().all(Result::is_err));
    assert!(leader.await.unwrap().is_err() && second.await.unwrap().is_err());
    assert_eq!(db.take_queries(), [vec![1, 2, 3], vec![1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn each_waiter_gets_its_own_error_if_errors_cannot_be_shared() {
    #[stampede_cached(ttl = "60s", skip(db), batch(keys = ids, row_key = |row| row.id))]
    async fn find_rows(db: &Db, ids: &[u64]) -> Result<Vec<Row>, MockError> {
        db.select_rows(ids).await
    }
    let db = create_db();
    db.set_failing(true);
    let results = spawn_callers(3, |_| find_rows(db, &[1, 2])).join_all().await;
    assert_eq!(results, [1, 2, 3].map(|number| Err(MockError(number))));
}

#[tokio::test(start_paused = true)]
async fn failure_returns_stale_rows_only_if_every_key_has_one() {
    define_find_rows!(Db, [], ttl = "10s", stale_if_error = "1h");
    let db = create_db();
    find_rows(db, &[1, 2]).await.unwrap();
    advance(secs(11)).await;
    db.set_failing(true);
    assert_eq!(list_ids(find_rows(db, &[1, 2]).await), [1, 2]);
    advance(secs(60)).await;
    find_rows(db, &[1, 2, 3]).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn timeout_fails_the_call_and_drops_the_body() {
    define_find_rows!(Db, [], ttl = "60s", timeout = "1s");
    let db = create_db();
    db.enqueue_behaviors([MockBehavior::Hang]);
    let (result, elapsed) = measure_elapsed(find_rows(db, &[1, 2])).await;
    assert!(matches!(result.unwrap_err().downcast(), Ok(Error::Timeout)));
    assert_eq!((elapsed, db.get_active_count()), (secs(1), 0));
}

#[tokio::test(start_paused = true)]
async fn panic_reaches_the_leader_and_follower_loads_again() {
    define_find_rows!(Db, [], ttl = "60s");
    let db = create_db();
    db.enqueue_behaviors([MockBehavior::Panic]);
    let (leader, follower) = (spawn(find_rows(db, &[1, 2])), spawn(find_rows(db, &[1, 2])));
    let payload = leader.await.unwrap_err().into_panic();
    assert_eq!(payload.downcast_ref(), Some(&"the mock origin panicked"));
    assert_eq!(list_ids(follower.await.unwrap()), [1, 2]);
    assert_eq!(db.get_call_count(), 2);
}
