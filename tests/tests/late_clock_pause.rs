//! Pauses the clock after an entry is stored. This test needs its own process, because every hit
//! reads the precise clock once a paused clock has been detected.

use stampede_cached::stampede_cached;
use stampede_cached_tests::{MockOrigin, millis, secs};

#[stampede_cached(ttl = "60s", skip(db))]
async fn get(db: &MockOrigin, _key: u64) -> u64 {
    db.read().await.unwrap()
}

#[tokio::test]
async fn entries_expire_by_clock_paused_after_load() {
    let db = MockOrigin::new(millis(0));
    get(&db, 1).await;
    db.set_value(2);
    tokio::time::pause();
    if !cfg!(debug_assertions) {
        // A release build detects the pause at its next load.
        get(&db, 2).await;
    }
    tokio::time::advance(secs(59)).await;
    assert_eq!(get(&db, 1).await, 1);
    tokio::time::advance(secs(2)).await;
    assert_eq!(get(&db, 1).await, 2);
}
