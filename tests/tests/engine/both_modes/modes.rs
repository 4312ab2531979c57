//! `Mode`, set for one cache name or as the default.

use super::prelude::*;

static CACHE: Cache<u64, u64> = Cache::new();
static DB: Origin = Origin::new("db").limit(2);

#[stampede_cached(
    name = "rows", ttl = "1h", stale_if_error = "1h", negative = "1h", timeout = "1s", origin = DB,
    skip(db), cache = CACHE,
)]
async fn get_row(db: &Db, _id: u64) -> Result<Option<u64>> {
    Ok(db.read_optional().await?)
}

#[stampede_cached(name = "pages", ttl = "1h", skip(db))]
async fn get_page(db: &Db) -> Result<Option<u64>> {
    get_row(db, 7).await
}

#[stampede_cached(name = "sites", ttl = "1h", skip(db))]
async fn get_site(db: &Db) -> Result<Option<u64>> {
    get_page(db).await
}

const NON_STORING_MODES: [Mode; 2] = [Mode::CoalesceOnly, Mode::Disabled];

/// Infers the mode from the number of loads that two rounds of three concurrent calls cause.
async fn detect_mode() -> Mode {
    let db = create_mock_db(10);
    CACHE.invalidate(&99);
    for _ in 0..2 {
        assert_eq!(spawn_callers(3, |_| get_row(db, 99)).join_all_ok().await, [Some(1); 3]);
    }
    match db.get_call_count() {
        1 => Mode::Enabled,
        2 => Mode::CoalesceOnly,
        6 => Mode::Disabled,
        call_count => panic!("no mode makes {call_count} loads"),
    }
}

#[tokio::test(start_paused = true)]
async fn set_mode_applies_before_and_after_first_call() {
    for first_mode in NON_STORING_MODES {
        let _guard = isolate();
        for mode in [first_mode, Mode::Enabled, Mode::Disabled, Mode::CoalesceOnly, Mode::Enabled] {
            get_control("rows").set_mode(mode);
            assert_eq!(detect_mode().await, mode);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn set_mode_covers_implicit_cache_and_no_other_name() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_page(db).await.unwrap();
    get_control("pages").set_mode(Mode::CoalesceOnly);
    assert_eq!(observe(get_page(db)).await.1.served(), Some(Served::Miss));
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn default_mode_applies_unless_cache_has_own_mode() {
    let _guard = isolate();
    for mode in NON_STORING_MODES {
        set_default_mode(mode);
        assert_eq!(detect_mode().await, mode);
    }
    get_control("rows").set_mode(Mode::Enabled);
    for mode in NON_STORING_MODES {
        set_default_mode(mode);
        assert_eq!(detect_mode().await, Mode::Enabled);
    }
}

#[tokio::test(start_paused = true)]
async fn modes_end_with_isolation() {
    let guard = isolate();
    set_default_mode(Mode::Disabled);
    get_control("rows").set_mode(Mode::CoalesceOnly);
    drop(guard);
    let _guard = isolate();
    assert_eq!(detect_mode().await, Mode::Enabled);
}

#[tokio::test(start_paused = true)]
async fn coalesce_only_keeps_timeout_and_origin_limit() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_control("rows").set_mode(Mode::CoalesceOnly);
    spawn_callers(10, |id| get_row(db, id)).join_all_ok().await;
    assert_eq!(db.get_max_concurrency(), 2);
    db.enqueue_behaviors([MockBehavior::Hang]);
    assert!(matches!(unwrap_cache_error(get_row(db, 0).await), Error::Timeout));
}

#[tokio::test(start_paused = true)]
async fn disabled_runs_body_without_timeout_or_origin_limit() {
    let (_guard, db) = (isolate(), create_mock_db(5_000));
    get_control("rows").set_mode(Mode::Disabled);
    spawn_callers(10, |id| get_row(db, id)).join_all_ok().await;
    assert_eq!(db.get_max_concurrency(), 10);
}

#[tokio::test(start_paused = true)]
async fn non_storing_mode_serves_no_earlier_inserted_negative_or_stale_entry() {
    for mode in NON_STORING_MODES {
        let (_guard, db) = (isolate(), create_mock_db(10));
        get_row(db, 1).await.unwrap();
        get_control("rows").set_mode(mode);
        CACHE.insert(2, 9);
        assert_eq!((CACHE.peek(&1), CACHE.peek(&2)), (None, None));
        db.set_value(0);
        assert_eq!((get_row(db, 2).await.unwrap(), get_row(db, 3).await.unwrap()), (None, None));
        db.set_failing(true);
        for id in 1..=3 {
            assert!(get_row(db, id).await.is_err(), "id = {id}, mode = {mode:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn entry_stored_before_mode_change_is_not_served_after_reenabling() {
    let setters: [fn(Mode); 2] = [|mode| get_control("rows").set_mode(mode), set_default_mode];
    for set_mode in setters {
        for mode in NON_STORING_MODES {
            let (_guard, db) = (isolate(), create_mock_db(10));
            get_page(db).await.unwrap();
            set_mode(mode);
            CACHE.insert(8, 1);
            db.set_value(2);
            set_mode(Mode::Enabled);
            assert_eq!((get_page(db).await.unwrap(), CACHE.peek(&8)), (Some(2), None));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn load_started_before_mode_change_is_not_stored() {
    for mode in NON_STORING_MODES {
        let (_guard, db) = (isolate(), create_mock_db(10));
        let earlier = spawn(get_row(db, 1));
        run_until_idle().await;
        get_control("rows").set_mode(mode);
        get_control("rows").set_mode(Mode::Enabled);
        assert_eq!((earlier.await.unwrap().unwrap(), CACHE.peek(&1)), (Some(1), None));
    }
}

#[tokio::test(start_paused = true)]
async fn invalidation_reaches_outer_entry_through_non_storing_cache() {
    for name in ["rows", "pages"] {
        for mode in NON_STORING_MODES {
            let (_guard, db) = (isolate(), create_mock_db(10));
            get_control(name).set_mode(mode);
            get_site(db).await.unwrap();
            db.set_value(2);
            assert_eq!(get_site(db).await.unwrap(), Some(1));
            CACHE.invalidate(&7);
            assert_eq!(get_site(db).await.unwrap(), Some(2), "name = {name}, mode = {mode:?}");
        }
    }
}
