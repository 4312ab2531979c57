//! `Control`: ttl, capacity and invalidation by cache name.

use super::prelude::*;

static CACHE: Cache<u64, u64> = Cache::new();

#[stampede_cached(name = "rows", ttl = "60s", beta = 0.0, capacity = 100, skip(db), cache = CACHE)]
async fn get_row(db: &Db, _id: u64) -> u64 {
    db.read().await.unwrap()
}

async fn get_fresh_duration(db: &Db, id: u64) -> Duration {
    observe(get_row(db, id)).await.1.fresh_for().unwrap()
}

async fn fill_cache(db: &Db) -> u64 {
    for id in 0..500 {
        get_row(db, id).await;
    }
    CACHE.stats().entries
}

#[tokio::test(start_paused = true)]
async fn shorter_ttl_applies_to_existing_entries() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_row(db, 1).await;
    advance(secs(10)).await;
    get_row(db, 2).await;
    advance(secs(2)).await;
    get_control("rows").set_ttl(secs(5)).unwrap();
    assert_eq!((CACHE.peek(&1), get_fresh_duration(db, 2).await), (None, secs(3)));
    assert_eq!(get_fresh_duration(db, 3).await, secs(5));
    db.set_value(2);
    advance(secs(3)).await;
    assert_eq!(get_row(db, 2).await, 2);
}

#[tokio::test(start_paused = true)]
async fn longer_ttl_applies_only_to_new_entries() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_row(db, 1).await;
    get_control("rows").set_ttl(secs(600)).unwrap();
    assert_eq!(get_fresh_duration(db, 1).await, secs(60));
    assert_eq!(get_fresh_duration(db, 2).await, secs(600));
}

#[tokio::test(start_paused = true)]
async fn restored_ttl_does_not_revive_expired_entry() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_row(db, 1).await;
    get_control("rows").set_ttl(secs(5)).unwrap();
    advance(secs(10)).await;
    get_control("rows").set_ttl(secs(60)).unwrap();
    assert_eq!(CACHE.peek(&1), None);
}

#[tokio::test(start_paused = true)]
async fn settings_made_before_first_call_apply() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    let control = get_control("rows");
    control.set_ttl(secs(5)).unwrap();
    control.set_capacity(10).unwrap();
    assert_eq!((get_fresh_duration(db, 0).await, fill_cache(db).await), (secs(5), 10));
}

#[tokio::test(start_paused = true)]
async fn set_capacity_evicts_immediately_and_allows_growth() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    assert_eq!(fill_cache(db).await, 100);
    get_control("rows").set_capacity(10).unwrap();
    assert_eq!((CACHE.stats().entries, fill_cache(db).await), (10, 10));
    get_control("rows").set_capacity(300).unwrap();
    assert_eq!(fill_cache(db).await, 300);
}

#[tokio::test(start_paused = true)]
async fn zero_setting_is_rejected_by_name_and_changes_nothing() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    let control = get_control("rows");
    let ttl_message = control.set_ttl(Duration::ZERO).unwrap_err().to_string();
    assert!(ttl_message.contains("ttl") && ttl_message.contains('0'), "{ttl_message}");
    let capacity_message = control.set_capacity(0).unwrap_err().to_string();
    assert!(
        capacity_message.contains("capacity") && capacity_message.contains('0'),
        "{capacity_message}"
    );
    assert_eq!((get_fresh_duration(db, 0).await, fill_cache(db).await), (secs(60), 100));
}

#[tokio::test(start_paused = true)]
async fn maximum_settings_do_not_overflow() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_row(db, 0).await;
    get_control("rows").set_ttl(Duration::MAX).unwrap();
    get_control("rows").set_capacity(usize::MAX).unwrap();
    assert_eq!(fill_cache(db).await, 500);
    advance(secs(86_400)).await;
    assert_eq!(CACHE.peek(&499), Some(1));
}

#[tokio::test(start_paused = true)]
async fn invalidate_all_reaches_implicit_cache_and_its_dependents() {
    #[stampede_cached(name = "inner", ttl = "1h", skip(db))]
    async fn get_inner(db: &Db) -> u64 {
        db.read().await.unwrap()
    }
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_outer(db: &Db) -> u64 {
        get_inner(db).await
    }
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_outer(db).await;
    get_row(db, 1).await;
    db.set_value(2);
    get_control("inner").invalidate_all();
    assert_eq!((get_outer(db).await, get_row(db, 1).await), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn control_covers_and_counts_every_live_cache_with_its_name() {
    // An isolated cache lives as long as its guard, so this test uses a unique name instead.
    const NAME: &str = module_path!();
    #[stampede_cached(name = NAME, ttl = "1h", skip(db), cache = cache)]
    async fn get(db: &Db, cache: &Cache<(), u64>) -> u64 {
        db.read().await.unwrap()
    }
    let db = create_mock_db(0);
    let (control, first, second) = (get_control(NAME), Cache::new(), Cache::new());
    assert_eq!(control.get_cache_count(), 0);
    tokio::join!(get(db, &first), get(db, &second));
    assert_eq!((control.get_cache_count(), get_control("misspelt").get_cache_count()), (2, 0));
    control.invalidate_all();
    assert_eq!((first.peek(&()), second.peek(&())), (None, None));
    drop(first);
    run_until_idle().await;
    assert_eq!(control.get_cache_count(), 1);
}
