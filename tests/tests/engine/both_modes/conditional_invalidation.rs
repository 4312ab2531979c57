//! `Cache::invalidate_if`.

use super::prelude::*;

static TOKENS: Cache<(), u64> = Cache::new();

#[stampede_cached(ttl = "1h", swr = "1h", skip(db), cache = TOKENS)]
async fn get_token(db: &Db) -> u64 {
    db.read().await.unwrap()
}

#[stampede_cached(ttl = "1h", skip(db))]
async fn get_header(db: &Db) -> u64 {
    get_token(db).await
}

#[tokio::test(start_paused = true)]
async fn invalidate_if_removes_only_matching_entry_and_its_dependents() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_header(db).await;
    db.set_value(2);
    TOKENS.invalidate_if(&(), |token| *token == 9).await.unwrap();
    assert_eq!((TOKENS.peek(&()), get_header(db).await), (Some(1), 1));
    TOKENS.invalidate_if(&(), |token| *token == 1).await.unwrap();
    assert_eq!((TOKENS.peek(&()), get_header(db).await), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn hundred_rejections_of_one_token_cause_one_load() {
    let (_guard, db) = (isolate(), create_mock_db(50));
    let rejected_token = get_token(db).await;
    db.set_value(2);
    let callers = spawn_callers(100, |index| async move {
        sleep(millis(index)).await;
        TOKENS.invalidate_if(&(), |token| *token == rejected_token);
        get_token(db).await
    });
    assert_eq!((callers.join_all().await, db.get_call_count()), (vec![2; 100], 2));
}

#[tokio::test(start_paused = true)]
async fn invalidate_if_removes_stale_entry_and_keeps_running_refresh() {
    let (_guard, db) = (isolate(), create_mock_db(50));
    get_token(db).await;
    db.set_value(2);
    advance(secs(3_601)).await;
    spawn(get_token(db));
    run_until_idle().await;
    TOKENS.invalidate_if(&(), |token| *token == 1);
    assert_eq!((get_token(db).await, TOKENS.peek(&()), db.get_call_count()), (2, Some(2), 2));
}

#[tokio::test(start_paused = true)]
async fn invalidate_if_applies_to_pending_insert() {
    for (rejected_token, expected_token) in [(5, 1), (6, 5)] {
        let (_guard, db) = (isolate(), create_mock_db(0));
        TOKENS.insert((), 5);
        TOKENS.invalidate_if(&(), |token| *token == rejected_token);
        assert_eq!(get_token(db).await, expected_token);
    }
}

#[test]
fn predicate_can_replace_entry_and_replacement_is_kept() {
    run_with_watchdog(async || {
        let (_guard, db) = (isolate(), create_mock_db(0));
        get_token(db).await;
        TOKENS.invalidate_if(&(), |token| {
            if *token == 1 {
                TOKENS.insert((), 2);
            }
            *token == 1
        });
        assert_eq!(TOKENS.peek(&()), Some(2));
    });
}

#[tokio::test(start_paused = true)]
async fn predicate_panic_keeps_entry_and_cache_usable() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_token(db).await;
    let caller = spawn(async { _ = TOKENS.invalidate_if(&(), |_| panic!("in the predicate")) });
    assert!(caller.await.unwrap_err().is_panic());
    assert_eq!(TOKENS.peek(&()), Some(1));
    TOKENS.invalidate_if(&(), |_| true);
    assert_eq!(TOKENS.peek(&()), None);
}
