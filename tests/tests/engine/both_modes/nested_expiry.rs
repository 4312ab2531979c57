//! `expire*` and `refresh` across nested caches.

use super::prelude::*;

static PRICES: Cache<(), u64> = Cache::new();
static CARTS: Cache<(), u64> = Cache::new();
static PAGES: Cache<(), u64> = Cache::new();

#[stampede_cached(
    ttl = "10m", swr = "30s", stale_if_error = "1h", skip(db), cache = PRICES, tags = ["price"],
)]
async fn get_price(db: &Db) -> Result<u64> {
    Ok(db.read().await?)
}

#[stampede_cached(ttl = "1h", swr = "30s", skip(db), cache = CARTS)]
async fn get_cart(db: &Db) -> Result<u64> {
    get_price(db).await
}

#[stampede_cached(ttl = "1h", swr = "30s", skip(db), cache = PAGES)]
async fn get_page(db: &Db) -> Result<u64> {
    get_cart(db).await
}

const EXPIRIES: [fn(); 3] =
    [|| _ = PRICES.expire(&()), || _ = expire_tag("price"), || _ = PRICES.expire_all()];

fn peek_all_levels() -> [Option<u64>; 3] {
    [&PRICES, &CARTS, &PAGES].map(|cache| cache.peek(&()))
}

#[tokio::test(start_paused = true)]
async fn expiry_starts_stale_window_of_transitive_dependents() {
    for expire in EXPIRIES {
        let (_guard, db) = (isolate(), create_mock_db(10));
        get_page(db).await.unwrap();
        expire();
        sleep(secs(29)).await;
        assert_eq!(peek_all_levels(), [Some(1); 3]);
        expire();
        sleep(secs(2)).await;
        assert_eq!(peek_all_levels(), [None; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_read_after_expiry_refreshes_every_level_in_one_load_duration() {
    for expire in EXPIRIES {
        let (_guard, db) = (isolate(), create_mock_db(100));
        get_page(db).await.unwrap();
        db.set_value(2);
        expire();
        spawn(get_page(db));
        run_until_idle().await;
        let (page, elapsed) = measure_elapsed(get_page(db)).await;
        assert_eq!((page.unwrap(), elapsed), (1, Duration::ZERO));
        sleep(millis(100)).await;
        assert_eq!((peek_all_levels(), db.get_call_count()), ([Some(2); 3], 2));
        assert_eq!(observe(get_page(db)).await.1.served(), Some(Served::Hit));
    }
}

#[tokio::test(start_paused = true)]
async fn expiry_of_shared_tag_refreshes_both_levels() {
    #[stampede_cached(ttl = "1h", swr = "30s", tags = ["price"], skip(db))]
    async fn get_outer(db: &Db) -> Result<u64> {
        get_price(db).await
    }
    let (_guard, db) = (isolate(), create_mock_db(100));
    get_outer(db).await.unwrap();
    db.set_value(2);
    expire_tag("price");
    get_outer(db).await.unwrap();
    sleep(millis(101)).await;
    assert_eq!(get_outer(db).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn outer_miss_waits_for_refresh_of_expired_value() {
    for expire in EXPIRIES {
        for is_refresh_running in [false, true] {
            let (_guard, db) = (isolate(), create_mock_db(100));
            get_price(db).await.unwrap();
            db.set_value(2);
            expire();
            if is_refresh_running {
                spawn(get_price(db));
                run_until_idle().await;
            }
            assert_eq!((get_page(db).await.unwrap(), db.get_call_count()), (2, 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn outer_miss_does_not_wait_for_value_that_is_stale_by_ttl() {
    let (_guard, db) = (isolate(), create_mock_db(100));
    get_price(db).await.unwrap();
    db.set_value(2);
    advance(secs(601)).await;
    spawn(get_price(db));
    run_until_idle().await;
    let ((cart, observation), elapsed) = measure_elapsed(observe(get_cart(db))).await;
    assert_eq!((cart.unwrap(), elapsed), (1, Duration::ZERO));
    assert_eq!(observation.fresh_for(), Some(secs(3_600)));
}

#[tokio::test(start_paused = true)]
async fn outer_values_are_stored_as_stale_if_refresh_of_expired_value_fails() {
    for expire in EXPIRIES {
        for is_backing_off in [false, true] {
            let (_guard, db) = (isolate(), create_mock_db(10));
            get_price(db).await.unwrap();
            db.set_value(2);
            db.set_failing(true);
            expire();
            if is_backing_off {
                get_price(db).await.unwrap();
                sleep(millis(20)).await;
            }
            let (page, observation) = observe(get_page(db)).await;
            assert_eq!((page.unwrap(), observation.fresh_for()), (1, Some(Duration::ZERO)));
            assert_eq!(peek_all_levels(), [Some(1); 3]);

            db.set_failing(false);
            sleep(secs(5)).await;
            get_page(db).await.unwrap();
            sleep(millis(20)).await;
            assert_eq!(peek_all_levels(), [Some(2); 3]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn expired_dependent_without_stale_window_reloads() {
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_outer(db: &Db) -> Result<u64> {
        get_page(db).await
    }
    for expire in EXPIRIES {
        let (_guard, db) = (isolate(), create_mock_db(10));
        get_outer(db).await.unwrap();
        db.set_value(2);
        expire();
        assert_eq!(get_outer(db).await.unwrap(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn running_load_that_read_value_before_expiry_is_not_stored_as_fresh() {
    #[stampede_cached(ttl = "1h", swr = "30s", skip(db))]
    async fn get_outer(db: &Db) -> Result<u64> {
        let cart = get_cart(db).await;
        sleep(secs(1)).await;
        cart
    }
    for expire in EXPIRIES {
        let (_guard, db) = (isolate(), create_mock_db(0));
        let earlier = spawn(get_outer(db));
        run_until_idle().await;
        db.set_value(2);
        expire();
        assert_eq!(earlier.await.unwrap().unwrap(), 1);
        get_outer(db).await.unwrap();
        sleep(secs(2)).await;
        assert_eq!(get_outer(db).await.unwrap(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn invalidation_reaches_dependents_that_are_already_expired() {
    for expire in EXPIRIES {
        let (_guard, db) = (isolate(), create_mock_db(10));
        get_page(db).await.unwrap();
        expire();
        PRICES.invalidate(&());
        assert_eq!(peek_all_levels(), [None; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn refresh_expires_dependents_of_outermost_call() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_page(db).await.unwrap();
    db.set_value(2);
    refresh(get_price(db)).await.unwrap();
    assert_eq!(peek_all_levels(), [Some(2), Some(1), Some(1)]);
    get_page(db).await.unwrap();
    run_until_idle().await;
    assert_eq!((peek_all_levels(), db.get_call_count()), ([Some(2); 3], 2));
}

#[tokio::test(start_paused = true)]
async fn dependent_built_during_refresh_is_expired_by_its_result() {
    let (_guard, db) = (isolate(), create_mock_db(100));
    get_price(db).await.unwrap();
    db.set_value(2);
    let refresher = spawn(refresh(get_price(db)));
    run_until_idle().await;
    get_cart(db).await.unwrap();
    refresher.await.unwrap().unwrap();
    get_cart(db).await.unwrap();
    run_until_idle().await;
    assert_eq!(CARTS.peek(&()), Some(2));
}

#[tokio::test(start_paused = true)]
async fn nested_reload_under_refresh_keeps_other_dependents_fresh() {
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_sibling(db: &Db) -> Result<u64> {
        get_price(db).await
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_sibling(db).await.unwrap();
    db.set_value(2);
    assert_eq!(refresh(get_page(db)).await.unwrap(), 2);
    assert_eq!(observe(get_page(db)).await.1.served(), Some(Served::Hit));
    assert_eq!((PRICES.peek(&()), get_sibling(db).await.unwrap()), (Some(2), 1));
    PRICES.insert((), 3);
    assert_eq!((get_sibling(db).await.unwrap(), get_page(db).await.unwrap()), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn refresh_loads_each_key_of_recursion_once() {
    #[stampede_cached(ttl = "60s", skip(db))]
    fn compute_fibonacci(db: &Db, index: u64) -> BoxFuture<'_, u64> {
        Box::pin(async move {
            let base = db.read().await.unwrap();
            match index {
                0 | 1 => base * index,
                _ => compute_fibonacci(db, index - 1).await + compute_fibonacci(db, index - 2).await,
            }
        })
    }
    let db = create_mock_db(0);
    assert_eq!(compute_fibonacci(db, 15).await, 610);
    db.set_value(2);
    assert_eq!((refresh(compute_fibonacci(db, 15)).await, db.get_call_count()), (1_220, 2 * 16));
}

#[tokio::test(start_paused = true)]
async fn refresh_loads_key_reached_by_concurrent_paths_once() {
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_outer(db: &Db) -> [u64; 3] {
        let results = tokio::join!(get_page(db), get_cart(db), get_price(db));
        <[_; 3]>::from(results).map(Result::unwrap)
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_outer(db).await;
    db.set_value(2);
    assert_eq!((refresh(get_outer(db)).await, db.get_call_count()), ([2; 3], 2));
    assert_eq!((CARTS.stats().loads.total(), get_outer(db).await), (2, [2; 3]));
}

#[tokio::test(start_paused = true)]
async fn each_outermost_call_under_refresh_reloads_nested_keys() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    let values = refresh(async {
        let first = get_page(db).await.unwrap();
        db.set_value(2);
        (first, get_page(db).await.unwrap())
    });
    assert_eq!(values.await, (1, 2));
}

#[tokio::test(start_paused = true)]
async fn refresh_reloads_nested_key_that_was_invalidated_since_its_load() {
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_outer(db: &Db) -> Result<(u64, u64)> {
        let first = get_cart(db).await?;
        db.set_value(2);
        PRICES.invalidate(&());
        Ok((first, get_cart(db).await?))
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    assert_eq!(refresh(get_outer(db)).await.unwrap(), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn observe_reports_age_of_oldest_nested_value() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_price(db).await.unwrap();
    advance(secs(100)).await;
    get_cart(db).await.unwrap();
    advance(secs(100)).await;
    let (_, miss) = observe(get_page(db)).await;
    advance(secs(100)).await;
    let (_, hit) = observe(get_page(db)).await;
    assert_eq!((miss.age(), hit.age()), (secs(200), secs(300)));
    assert_eq!(hit.fresh_for(), Some(secs(3_500)));
    refresh(get_page(db)).await.unwrap();
    assert_eq!(observe(get_page(db)).await.1.age(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn observe_reports_age_through_implicit_caches() {
    #[stampede_cached(ttl = "60s", skip(_db))]
    async fn get_inner(_db: &Db) {}
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get_outer(db: &Db) {
        get_inner(db).await;
    }
    let db = create_mock_db(0);
    get_inner(db).await;
    advance(secs(59)).await;
    get_outer(db).await;
    advance(secs(29)).await;
    assert_eq!(observe(get_outer(db)).await.1.age(), secs(88));
}
