use super::prelude::*;

static TOKENS: Cache<(), u64> = Cache::new();
static SECRETS: Cache<(), u64> = Cache::new();

#[stampede_cached(ttl = "1h", skip(db), cache = SECRETS)]
async fn get_secret(db: &Db) -> Result<u64> {
    Ok(db.read().await?)
}

#[stampede_cached(ttl = "1h", swr = "1h", untracked, skip(db), cache = TOKENS, tags = ["token"])]
async fn get_token(db: &Db) -> Result<u64> {
    get_secret(db).await
}

#[stampede_cached(ttl = "1h", skip(db))]
async fn get_profile(db: &Db) -> Result<u64> {
    get_token(db).await
}

#[tokio::test(start_paused = true)]
async fn writes_to_untracked_cache_keep_its_callers_fresh() {
    let writes: [fn(); 7] = [
        || _ = TOKENS.invalidate(&()),
        || _ = TOKENS.insert((), 2),
        || _ = TOKENS.invalidate_all(),
        || _ = invalidate_tag("token"),
        || _ = TOKENS.expire(&()),
        || _ = expire_tag("token"),
        || _ = SECRETS.invalidate(&()),
    ];
    for write in writes {
        let (_guard, db) = (isolate(), create_mock_db(10));
        get_profile(db).await.unwrap();
        write();
        assert_eq!(observe(get_profile(db)).await.1.served(), Some(Served::Hit));
    }
}

#[tokio::test(start_paused = true)]
async fn untracked_function_records_its_own_dependencies() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_profile(db).await.unwrap();
    SECRETS.invalidate(&());
    assert_eq!(TOKENS.peek(&()), None);
}

#[tokio::test(start_paused = true)]
async fn enclosing_refresh_and_bypass_do_not_reach_untracked_function() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_token(db).await.unwrap();
    db.set_value(2);
    assert_eq!(refresh(get_profile(db)).await.unwrap(), 1);
    assert_eq!(bypass(get_profile(db)).await.unwrap(), 1);
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn untracked_miss_under_bypass_is_stored_and_uses_nested_caches() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_secret(db).await.unwrap();
    db.set_value(2);
    assert_eq!((bypass(get_profile(db)).await.unwrap(), TOKENS.peek(&())), (1, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn refresh_and_bypass_reach_untracked_outermost_call() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_token(db).await.unwrap();
    db.set_value(2);
    assert_eq!((bypass(get_token(db)).await.unwrap(), TOKENS.peek(&())), (2, Some(1)));
    assert_eq!((refresh(get_token(db)).await.unwrap(), TOKENS.peek(&())), (2, Some(2)));
}

#[tokio::test(start_paused = true)]
async fn untracked_value_does_not_count_towards_age() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_token(db).await.unwrap();
    advance(secs(100)).await;
    get_profile(db).await.unwrap();
    assert_eq!(observe(get_profile(db)).await.1.age(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn load_that_invalidates_untracked_value_and_retries_is_stored() {
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_with_retry(db: &Db) -> Result<u64> {
        get_token(db).await?;
        TOKENS.invalidate(&());
        get_token(db).await
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_with_retry(db).await.unwrap();
    assert_eq!(observe(get_with_retry(db)).await.1.served(), Some(Served::Hit));
}
