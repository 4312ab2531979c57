//! `Served::Fallback` and `Observation::stale_for`.

use super::prelude::*;

#[stampede_cached(ttl = "60s", swr = "30s", stale_if_error = "1h", timeout = "1s", skip(db))]
async fn get(db: &Db, _id: u64) -> Result<u64> {
    Ok(db.read().await?)
}

async fn get_served(db: &Db) -> Served {
    let (result, observation) = observe(get(db, 0)).await;
    assert_eq!(result.unwrap(), 1);
    observation.served().unwrap()
}

#[tokio::test(start_paused = true)]
async fn value_within_swr_is_reported_as_stale_during_refresh_and_backoff() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get(db, 0).await.unwrap();
    db.set_failing(true);
    advance(secs(61)).await;
    spawn(get(db, 0));
    for delay in [millis(1), millis(20)] {
        sleep(delay).await;
        assert_eq!(get_served(db).await, Served::Stale);
    }
}

#[tokio::test(start_paused = true)]
async fn value_past_swr_is_reported_as_fallback_after_failure_and_during_backoff() {
    for behavior in [MockBehavior::Fail, MockBehavior::Hang] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        get(db, 0).await.unwrap();
        db.enqueue_behaviors([behavior]);
        advance(secs(100)).await;
        assert_eq!(spawn_callers(3, |_| get_served(db)).join_all().await, [Served::Fallback; 3]);
        assert_eq!((get_served(db).await, db.get_call_count()), (Served::Fallback, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn value_is_reported_as_fallback_after_rejection() {
    static DB: Origin = Origin::new("db").breaker(1, secs(600));
    #[stampede_cached(ttl = "60s", stale_if_error = "1h", origin = DB, skip(db))]
    async fn get(db: &Db, _id: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    get(db, 0).await.unwrap();
    db.set_failing(true);
    get(db, 1).await.unwrap_err();
    advance(secs(100)).await;
    assert_eq!(observe(get(db, 0)).await.1.served(), Some(Served::Fallback));
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn stale_for_reports_max_time_past_ttl() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get(db, 0).await.unwrap();
    advance(secs(40)).await;
    assert_eq!(observe(get(db, 1)).await.1.stale_for(), Duration::ZERO);
    db.set_failing(true);
    advance(secs(70)).await;
    assert_eq!(observe(get(db, 1)).await.1.stale_for(), secs(10));
    let (_, observation) = observe(async { (get(db, 0).await, get(db, 1).await) }).await;
    assert_eq!(observation.stale_for(), secs(50));
}
