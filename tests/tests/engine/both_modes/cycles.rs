//! Loads that wait for each other.

use super::prelude::*;

/// Each key calls the next one, and the last key calls the first.
#[stampede_cached(ttl = "60s", skip(db))]
fn get_ring_node(db: &Db, index: u64, ring_size: u64) -> BoxFuture<'_, u64> {
    Box::pin(async move {
        match db.read_optional().await.unwrap() {
            Some(_) => get_ring_node(db, (index + 1) % ring_size, ring_size).await,
            None => index,
        }
    })
}

/// Asserts that every caller panics with the cycle message, well before the stall timeout.
async fn assert_cycle_is_reported(callers: CallerSet<u64>) {
    let deadline = Instant::now() + secs(5);
    for caller in callers.0 {
        let result = tokio::time::timeout_at(deadline, caller).await;
        let payload = result.expect("the cycle was not reported in 5 s").unwrap_err().into_panic();
        let message = payload.downcast_ref::<String>().unwrap();
        assert!(message.contains("called itself"), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn cycle_entered_at_every_key_is_reported_immediately() {
    for ring_size in [2, 3, 8] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        let callers = spawn_callers(ring_size, |index| get_ring_node(db, index, ring_size));
        assert_cycle_is_reported(callers).await;
    }
}

#[tokio::test(start_paused = true)]
async fn cycle_with_many_callers_per_key_is_reported_to_all() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    assert_cycle_is_reported(spawn_callers(60, |index| get_ring_node(db, index % 3, 3))).await;
}

#[tokio::test(start_paused = true)]
async fn cycle_through_two_functions_and_join_is_reported_immediately() {
    #[stampede_cached(ttl = "60s", skip(db))]
    fn get_user(db: &Db) -> BoxFuture<'_, u64> {
        Box::pin(async move {
            db.read().await.unwrap();
            let (team, settings) = tokio::join!(get_team(db), get_settings(db));
            team + settings
        })
    }
    #[stampede_cached(ttl = "60s", skip(db))]
    fn get_team(db: &Db) -> BoxFuture<'_, u64> {
        Box::pin(async move { db.read().await.unwrap() + get_user(db).await })
    }
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get_settings(db: &Db) -> u64 {
        db.read().await.unwrap()
    }
    let db = create_mock_db(10);
    assert_cycle_is_reported(CallerSet(vec![spawn(get_user(db)), spawn(get_team(db))])).await;
}

#[tokio::test(start_paused = true)]
async fn keys_load_normally_after_reported_cycle() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    assert_cycle_is_reported(spawn_callers(2, |index| get_ring_node(db, index, 2))).await;
    db.set_value(0);
    let callers = spawn_callers(2, |index| get_ring_node(db, index, 2));
    assert_eq!(measure_elapsed(callers.join_all()).await, (vec![0, 1], millis(10)));
}

#[tokio::test(start_paused = true)]
async fn concurrent_loads_with_common_dependencies_are_not_a_cycle() {
    #[stampede_cached(ttl = "60s", skip(db))]
    fn count_paths(db: &Db, level: u64, _column: u64) -> BoxFuture<'_, u64> {
        Box::pin(async move {
            db.read().await.unwrap();
            if level == 0 {
                return 1;
            }
            let (left, right) =
                tokio::join!(count_paths(db, level - 1, 0), count_paths(db, level - 1, 1));
            left + right
        })
    }
    // The wait graph has 2^40 paths, so a search that revisits loads does not terminate.
    let db = create_mock_db(10);
    db.enqueue_behaviors((0..2).map(|_| MockBehavior::Delay(secs(1))));
    db.enqueue_behaviors((1..=40).flat_map(|level| [level; 2]).map(millis).map(MockBehavior::Delay));
    let counts = spawn_callers(82, |index| count_paths(db, index / 2, index % 2)).join_all().await;
    assert_eq!((counts[81], db.get_call_count()), (1 << 40, 82));
}

#[tokio::test(start_paused = true)]
async fn cancelled_nested_call_does_not_form_cycle() {
    #[stampede_cached(ttl = "60s", skip(db))]
    fn get_first(db: &Db) -> BoxFuture<'_, u64> {
        Box::pin(async move {
            timeout(millis(100), get_second(db)).await.unwrap_err();
            sleep(secs(2)).await;
            db.read().await.unwrap()
        })
    }
    #[stampede_cached(ttl = "60s", skip(db))]
    fn get_second(db: &Db) -> BoxFuture<'_, u64> {
        Box::pin(async move {
            sleep(secs(1)).await;
            get_first(db).await + 1
        })
    }
    let db = create_mock_db(0);
    let second = spawn(get_second(db));
    run_until_idle().await;
    assert_eq!((get_first(db).await, second.await.unwrap()), (1, 2));
}
