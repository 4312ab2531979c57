use super::prelude::*;

static UNRELIABLE: Origin = Origin::new("unreliable").breaker(1, secs(3_600));
static CACHE: Cache<u64, u64> = Cache::new();

#[stampede_cached(ttl = "60s", skip(db), cache = CACHE, origin = UNRELIABLE, tags = ["isolated"])]
async fn get_named(db: &Db, _key: u64) -> Result<u64> {
    Ok(db.read().await?)
}

#[stampede_cached(ttl = "60s", skip(db))]
async fn get_implicit(db: &Db, _key: u64) -> Result<u64> {
    Ok(db.read().await?)
}

#[test]
fn parallel_tests_have_separate_values_tags_origins_and_statistics() {
    let barrier = std::sync::Barrier::new(2);
    let test = async |mock_value: u64| {
        let (_guard, db) = (isolate(), create_mock_db(0));
        db.set_value(mock_value);
        let read = async || (get_named(db, 1).await.ok(), get_implicit(db, 1).await.ok());
        let first = read().await;
        barrier.wait();
        if mock_value == 1 {
            invalidate_tag("isolated");
            db.enqueue_behaviors([MockBehavior::Fail]);
            _ = get_named(db, 1).await;
        }
        barrier.wait();
        (first, read().await, UNRELIABLE.stats().breaker, all_stats().caches.len())
    };
    let run = |mock_value| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.unwrap().block_on(test(mock_value))
    };
    let (one, two) = std::thread::scope(|threads| {
        let one = threads.spawn(|| run(1));
        let two = run(2);
        (one.join().unwrap(), two)
    });
    assert_eq!(one, ((Some(1), Some(1)), (None, Some(1)), BreakerState::Open, 2));
    assert_eq!(two, ((Some(2), Some(2)), (Some(2), Some(2)), BreakerState::Closed, 2));
    assert_eq!(CACHE.peek(&1), None);
}

#[tokio::test(start_paused = true)]
async fn isolation_starts_empty_and_ends_with_guard() {
    let db = create_mock_db(0);
    get_implicit(db, 2).await.unwrap();
    db.set_value(2);
    let guard = isolate();
    assert_eq!(get_implicit(db, 2).await.unwrap(), 2);
    drop(guard);
    assert_eq!(get_implicit(db, 2).await.unwrap(), 1);
}
