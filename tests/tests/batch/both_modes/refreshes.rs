//! Refreshes stay batched.

use super::{Db, INLINE, create_db};
use crate::prelude::*;

#[tokio::test(start_paused = true)]
async fn stale_keys_are_refreshed_by_one_query() {
    define_find_rows!(Db, [], ttl = "10s", swr = "1h");
    let (db, ids) = (create_db(), (0..200).collect::<Vec<_>>());
    find_rows(db, &ids).await.unwrap();
    db.set_value(2);
    advance(secs(11)).await;
    let (first, second) = join!(find_rows(db, &ids), find_rows(db, &ids));
    assert_eq!(list_versions(first), [if INLINE { 2 } else { 1 }; 200]);
    assert_eq!(list_versions(second), [1; 200]);
    sleep(millis(20)).await;
    assert_eq!(list_versions(find_rows(db, &ids).await), [2; 200]);
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn refresh_of_one_key_takes_the_keys_past_half_their_ttl() {
    define_find_rows!(Db, [], ttl = "10s", swr = "1h", beta = 0.0);
    let db = create_db();
    for id in [1, 2, 3] {
        find_rows(db, &[id]).await.unwrap();
        advance(secs(4)).await;
    }
    find_rows(db, &[1, 2, 3]).await.unwrap();
    sleep(millis(20)).await;
    assert_eq!(db.take_queries()[3..], [[1, 2]]);
    assert_eq!(ROWS.stats().loads_running, 0);
}

#[tokio::test(start_paused = true)]
async fn jittered_keys_need_one_query_for_each_expiry() {
    define_find_rows!(Db, [], ttl = "10s", swr = "1h", jitter = 0.1);
    let (db, ids) = (create_db(), (0..50).collect::<Vec<_>>());
    for _ in 0..500 {
        find_rows(db, &ids).await.unwrap();
        sleep(millis(100)).await;
    }
    let sizes: Vec<_> = db.take_queries().iter().map(Vec::len).collect();
    assert!(sizes.len() >= 5 && sizes.iter().all(|size| *size == 50), "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn refresh_of_several_chunks_completes_every_query_that_it_starts() {
    define_find_rows!(Db, [max_size = 2], ttl = "10s", swr = "1h", beta = 0.0);
    let db = create_db();
    for (ids, age) in [(&[1][..], 4), (&[2, 3, 4], 7)] {
        find_rows(db, ids).await.unwrap();
        advance(secs(age)).await;
    }
    db.take_queries();
    db.enqueue_behaviors([MockBehavior::Delay(millis(1))]);
    find_rows(db, &[1, 2, 3, 4]).await.unwrap();
    sleep(millis(20)).await;
    assert_eq!(ROWS.stats().outcomes.dropped, 0);
    assert_eq!(db.take_queries(), [[1, 2], [3, 4]][..if INLINE { 1 } else { 2 }]);
}
