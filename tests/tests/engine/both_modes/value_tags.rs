use super::prelude::*;

/// Maps an email address to a user id.
static USERS: Cache<String, u64> = Cache::new();

#[stampede_cached(
    ttl = "1h", swr = "1m", skip(db), cache = USERS,
    value_tags = |id: &u64| [format!("user:{id}")],
)]
async fn find_user(db: &Db, _email: &str) -> Result<Option<u64>> {
    Ok(db.read_optional().await?)
}

#[stampede_cached(ttl = "1h", skip(db))]
async fn get_page(db: &Db) -> Result<Option<u64>> {
    find_user(db, "ann").await
}

#[tokio::test(start_paused = true)]
async fn value_tag_invalidates_only_entries_with_that_value() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    for (email, id) in [("ann", 1), ("ann.work", 1), ("bob", 2)] {
        db.set_value(id);
        find_user(db, email).await.unwrap();
    }
    invalidate_tag("user:1");
    assert_eq!(["ann", "ann.work", "bob"].map(|email| USERS.peek(email)), [None, None, Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn value_tag_expiry_starts_stale_window() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    find_user(db, "ann").await.unwrap();
    expire_tag("user:1");
    assert_eq!(USERS.peek("ann"), Some(1));
    advance(secs(61)).await;
    assert_eq!(USERS.peek("ann"), None);
}

#[tokio::test(start_paused = true)]
async fn reload_replaces_value_tags() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    find_user(db, "ann").await.unwrap();
    db.set_value(2);
    refresh(find_user(db, "ann")).await.unwrap();
    invalidate_tag("user:1");
    assert_eq!(USERS.peek("ann"), Some(2));
    invalidate_tag("user:2");
    assert_eq!(USERS.peek("ann"), None);
}

#[tokio::test(start_paused = true)]
async fn insert_takes_tags_from_inserted_value() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    USERS.insert("pending".to_owned(), 5);
    find_user(db, "ann").await.unwrap();
    USERS.insert("ann".to_owned(), 5);
    USERS.insert("bob".to_owned(), 5);
    let peek_all = || ["pending", "ann", "bob"].map(|email| USERS.peek(email));
    invalidate_tag("user:1");
    assert_eq!(peek_all(), [Some(5); 3]);
    invalidate_tag("user:5");
    assert_eq!(peek_all(), [None; 3]);
}

#[tokio::test(start_paused = true)]
async fn value_tag_invalidated_before_first_call_discards_pending_insert() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    USERS.insert("ann".to_owned(), 5);
    invalidate_tag("user:5");
    assert_eq!(find_user(db, "ann").await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn value_tag_invalidated_during_load_discards_result() {
    for (tag, expected_value) in [("user:1", None), ("user:2", Some(1))] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        let caller = spawn(find_user(db, "ann"));
        run_until_idle().await;
        invalidate_tag(tag);
        caller.await.unwrap().unwrap();
        assert_eq!(USERS.peek("ann"), expected_value, "tag = {tag}");
    }
}

#[tokio::test(start_paused = true)]
async fn value_tag_invalidated_during_load_wins_after_many_other_invalidations() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    let caller = spawn(find_user(db, "ann"));
    run_until_idle().await;
    for id in 1..20_000 {
        invalidate_tag(format!("user:{id}"));
    }
    caller.await.unwrap().unwrap();
    assert_eq!(USERS.peek("ann"), None);
}

#[tokio::test(start_paused = true)]
async fn caller_after_value_tag_invalidation_does_not_get_running_load_result() {
    for is_nested in [false, true] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        let call = async move || match is_nested {
            true => get_page(db).await.unwrap(),
            false => find_user(db, "ann").await.unwrap(),
        };
        let (_, later_value) = tokio::join!(call(), async {
            run_until_idle().await;
            db.set_value(2);
            invalidate_tag("user:1");
            call().await
        });
        assert_eq!((later_value, call().await), (Some(2), Some(2)), "is_nested = {is_nested}");
    }
}

#[tokio::test(start_paused = true)]
async fn value_tag_invalidation_reaches_dependents() {
    for is_already_cached in [false, true] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        if is_already_cached {
            find_user(db, "ann").await.unwrap();
        }
        get_page(db).await.unwrap();
        db.set_value(2);
        invalidate_tag("user:1");
        assert_eq!(get_page(db).await.unwrap(), Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn value_tags_are_added_to_argument_tags() {
    #[stampede_cached(
        ttl = "1h", skip(db), tags = [format!("team:{team}")],
        value_tags = |ids: &Vec<u64>| ids.iter().map(|id| format!("user:{id}")).collect::<Vec<_>>(),
    )]
    async fn list_members(db: &Db, team: u64) -> Result<Vec<u64>> {
        Ok(vec![db.read().await?, 8, 9])
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    list_members(db, 3).await.unwrap();
    for (tag, expected_call_count) in [("user:7", 1), ("user:9", 2), ("team:3", 3), ("user:1", 4)] {
        invalidate_tag(tag);
        list_members(db, 3).await.unwrap();
        assert_eq!(db.get_call_count(), expected_call_count, "tag = {tag}");
    }
}
