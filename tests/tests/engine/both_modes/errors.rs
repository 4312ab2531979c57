use super::prelude::*;

use std::io;

#[tokio::test(start_paused = true)]
async fn clone_error_is_shared_with_all_callers() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64, String> {
        db.read().await.map_err(|error| error.to_string())
    }
    let db = create_mock_db(10);
    db.set_failing(true);
    let (results, elapsed) = measure_elapsed(spawn_callers(500, |_| get(db)).join_all()).await;
    assert_eq!(results, vec![Err("read 1 failed".to_owned()); 500]);
    assert_eq!((db.get_call_count(), elapsed), (1, millis(10)));
    assert_eq!(get(db).await, Err("read 2 failed".to_owned()), "errors are not stored");
}

#[tokio::test(start_paused = true)]
async fn share_errors_closure_builds_each_waiter_error() {
    #[stampede_cached(ttl = "60s", skip(db), share_errors = |error: &MockError| MockError(error.0.max(100)))]
    async fn get(db: &Db) -> Result<u64, MockError> {
        db.read().await
    }
    let db = create_mock_db(10);
    db.set_failing(true);
    let results = spawn_callers(3, |_| get(db)).join_all().await;
    assert_eq!(results, [Err(MockError(1)), Err(MockError(100)), Err(MockError(100))]);
}

#[tokio::test(start_paused = true)]
async fn bare_share_errors_copies_chain_and_leader_keeps_original() {
    #[stampede_cached(ttl = "60s", skip(db), share_errors)]
    async fn get(db: &Db) -> Result<u64> {
        anyhow::Context::context(db.read().await, "loading")
    }
    let db = create_mock_db(10);
    db.set_failing(true);
    let results = spawn_callers(500, |_| get(db)).join_all().await;
    let errors: Vec<_> = results.into_iter().map(Result::unwrap_err).collect();
    assert!(errors.iter().all(|error| format!("{error:#}") == "loading: read 1 failed"));
    assert!(errors[0].is::<MockError>());
    assert!(errors[1..].iter().all(|error| matches!(error.downcast_ref(), Some(Error::Shared(_)))));
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn shared_io_error_keeps_kind() {
    #[stampede_cached(ttl = "60s", skip(db), share_errors)]
    async fn get(db: &Db) -> io::Result<u64> {
        db.read().await.map_err(|error| io::Error::new(io::ErrorKind::ConnectionReset, error))
    }
    let db = create_mock_db(10);
    db.set_failing(true);
    for error in spawn_callers(3, |_| get(db)).join_all().await.into_iter().map(Result::unwrap_err)
    {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(error.to_string(), "read 1 failed");
    }
}

#[tokio::test(start_paused = true)]
async fn map_error_converts_library_errors() {
    #[stampede_cached(ttl = "60s", skip(db), share_errors, map_error = |error| MockError(error.to_string().len()))]
    async fn get(db: &Db) -> Result<u64, MockError> {
        db.read().await
    }
    let db = create_mock_db(10);
    db.set_failing(true);
    let results = spawn_callers(2, |_| get(db)).join_all().await;
    assert_eq!(results, [Err(MockError(1)), Err(MockError("read 1 failed".len()))]);
}

#[stampede_cached(ttl = "60s", skip(db))]
async fn get_unshared(db: &Db, _key: &str) -> Result<u64, MockError> {
    db.read().await
}

#[tokio::test(start_paused = true)]
async fn transient_unshared_failure_costs_two_loads() {
    let db = create_mock_db(10);
    db.enqueue_behaviors([MockBehavior::Fail]);
    let results = spawn_callers(500, |_| get_unshared(db, "transient")).join_all().await;
    assert_eq!(results[0], Err(MockError(1)));
    assert!(results[1..].iter().all(|result| *result == Ok(1)));
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn persistent_unshared_failure_retries_with_growing_concurrency() {
    let db = create_mock_db(10);
    db.set_failing(true);
    let start = Instant::now();
    let (results, elapsed) =
        measure_elapsed(spawn_callers(500, |_| get_unshared(db, "persistent")).join_all()).await;
    let mut read_numbers: Vec<_> =
        results.into_iter().map(|result| result.unwrap_err().0).collect();
    read_numbers.sort();
    assert_eq!(read_numbers, (1..=500).collect::<Vec<_>>());
    let count_starts_in_round = |round: u64| {
        db.get_start_times()
            .iter()
            .filter(|start_time| **start_time == start + millis(10 * round))
            .count()
    };
    assert_eq!([0, 1, 2, 3, 4].map(count_starts_in_round), [1, 1, 8, 64, 426]);
    assert_eq!((db.get_max_concurrency(), elapsed), (426, millis(50)));
}

#[tokio::test(start_paused = true)]
async fn first_successful_retry_serves_all_waiters() {
    let db = create_mock_db(10);
    db.enqueue_behaviors((0..10).map(|_| MockBehavior::Fail));
    let results = spawn_callers(500, |_| get_unshared(db, "recovering")).join_all().await;
    assert_eq!(results.iter().filter(|result| result.is_err()).count(), 10);
    assert!(db.get_call_count() <= 10 + 64, "{}", db.get_call_count());
}

#[tokio::test(start_paused = true)]
async fn slow_retry_does_not_overwrite_newer_value() {
    let db = create_mock_db(10);
    db.enqueue_behaviors([
        MockBehavior::Fail,
        MockBehavior::Fail,
        MockBehavior::Delay(secs(1)),
        MockBehavior::Fail,
    ]);
    let callers = spawn_callers(4, |_| get_unshared(db, "superseded"));
    sleep(millis(25)).await;
    db.set_value(2);
    assert_eq!(get_unshared(db, "superseded").await, Ok(2));
    callers.join_all().await;
    sleep(secs(2)).await;
    assert_eq!(get_unshared(db, "superseded").await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn late_caller_does_not_get_earlier_failure() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64, String> {
        db.read().await.map_err(|error| error.to_string())
    }
    let db = create_mock_db(10);
    db.enqueue_behaviors([MockBehavior::Fail]);
    let first = spawn(get(db));
    run_until_idle().await;
    // An unpolled waiter keeps the failed outcome in the flight.
    let mut unpolled = pin!(get(db));
    assert!(poll_once(unpolled.as_mut()).await.is_pending());
    first.await.unwrap().unwrap_err();
    let second = spawn(get(db));
    run_until_idle().await;
    let mut late_caller = pin!(get(db));
    assert!(poll_once(late_caller.as_mut()).await.is_pending());
    assert_eq!((late_caller.await, second.await.unwrap()), (Ok(1), Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn leader_waits_for_own_load_when_hedged_load_fails() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64, String> {
        db.read().await.map_err(|error| error.to_string())
    }
    let db = create_mock_db(0);
    db.enqueue_behaviors([MockBehavior::Delay(secs(40)), MockBehavior::Fail]);
    let results = spawn_callers(2, |_| get(db)).join_all().await;
    assert_eq!(results, [Ok(1), Err("read 2 failed".to_owned())]);
}
