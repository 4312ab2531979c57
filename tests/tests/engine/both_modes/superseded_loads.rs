//! A load that `refresh` or `expire*` supersedes still replaces an older value.

use super::prelude::*;

static CACHE: Cache<(), u64> = Cache::new();

#[stampede_cached(ttl = "1h", swr = "1h", skip(db), cache = CACHE, tags = ["tag"])]
async fn get(db: &Db) -> Result<u64> {
    Ok(db.read().await?)
}

const EXPIRIES: [fn(); 3] =
    [|| _ = CACHE.expire(&()), || _ = expire_tag("tag"), || _ = CACHE.expire_all()];

/// Sets the origin's value to `version` and starts a refresh, which runs until its latch is released.
async fn start_blocked_refresh(db: &'static Db, version: u64) -> Latch {
    db.set_value(version);
    let latch = db.block_next_read();
    spawn(refresh(get(db)));
    run_until_idle().await;
    latch
}

#[tokio::test(start_paused = true)]
async fn refresh_superseded_by_later_refresh_is_stored() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get(db).await.unwrap();
    let latches = [start_blocked_refresh(db, 2).await, start_blocked_refresh(db, 3).await];
    for (latch, expected_version) in latches.into_iter().zip([2, 3]) {
        latch.release_read().await;
        assert_eq!(get(db).await.unwrap(), expected_version);
    }
}

#[tokio::test(start_paused = true)]
async fn superseded_refresh_does_not_replace_newer_value() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get(db).await.unwrap();
    let (older, newer) = (start_blocked_refresh(db, 2).await, start_blocked_refresh(db, 3).await);
    newer.release_read().await;
    older.release_read().await;
    assert_eq!(get(db).await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn superseded_refresh_is_discarded_by_invalidation_or_insert() {
    for inserted_value in [None, Some(9)] {
        let (_guard, db) = (isolate(), create_mock_db(0));
        get(db).await.unwrap();
        let latch = start_blocked_refresh(db, 2).await;
        CACHE.expire(&());
        match inserted_value {
            Some(value) => CACHE.insert((), value),
            None => CACHE.invalidate(&()),
        };
        CACHE.expire(&());
        latch.release_read().await;
        assert_eq!(CACHE.peek(&()), inserted_value);
    }
}

#[tokio::test(start_paused = true)]
async fn continuously_overlapping_refreshes_advance_stored_value() {
    let (_guard, db) = (isolate(), create_mock_db(4_000));
    get(db).await.unwrap();
    for version in 2..=60 {
        db.set_value(version);
        spawn(refresh(get(db)));
        sleep(secs(1)).await;
        let lag = version - get(db).await.unwrap();
        assert!(lag <= 2 * 4, "the stored value is {lag} s old at version {version}");
    }
    assert_eq!(db.get_max_concurrency(), 2);
}

#[tokio::test(start_paused = true)]
async fn load_superseded_by_expiry_is_stored_as_stale() {
    for expire in EXPIRIES {
        let (_guard, db) = (isolate(), create_mock_db(0));
        get(db).await.unwrap();
        let latch = start_blocked_refresh(db, 2).await;
        db.set_value(3);
        expire();
        latch.release_read().await;
        assert_eq!(CACHE.peek(&()), Some(2));
        get(db).await.unwrap();
        run_until_idle().await;
        assert_eq!(CACHE.peek(&()), Some(3));
    }
}

#[tokio::test(start_paused = true)]
async fn expiry_more_frequent_than_loads_lags_by_at_most_two_loads() {
    for expire in EXPIRIES {
        let (_guard, db) = (isolate(), create_mock_db(1_000));
        get(db).await.unwrap();
        for version in 2..=200 {
            db.set_value(version);
            expire();
            spawn(get(db));
            sleep(millis(100)).await;
            let lag = version - CACHE.peek(&()).unwrap();
            assert!(lag <= 2 * 10 + 1, "the stored value is {lag} versions old at {version}");
        }
        assert!(db.get_max_concurrency() <= 2);
    }
}
