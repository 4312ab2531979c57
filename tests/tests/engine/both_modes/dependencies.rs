//! Invalidation of the entries that were built from another cached call.

use super::prelude::*;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

static PRICES: Cache<u64, u64> = Cache::new();
static CARTS: Cache<u64, u64> = Cache::new();
static PAGES: Cache<u64, u64> = Cache::new();

#[stampede_cached(
    ttl = "10m", swr = "1m", negative = "1m", beta = 0.0, capacity = 5_000, skip(db),
    cache = PRICES, tags = [format!("price:{id}")],
)]
async fn get_price(db: &Db, id: u64) -> Result<Option<u64>> {
    Ok(db.read_optional().await?)
}

/// Returns zero for a price that is not found or fails to load.
#[stampede_cached(ttl = "1h", stale_if_error = "1h", skip(db), cache = CARTS)]
async fn get_cart(db: &Db, id: u64) -> u64 {
    get_price(db, id).await.ok().flatten().unwrap_or(0)
}

#[stampede_cached(ttl = "1d", skip(db), cache = PAGES)]
async fn get_page(db: &Db, id: u64) -> u64 {
    get_cart(db, id).await
}

/// Each operation that invalidates price 7.
const INVALIDATIONS: [fn(); 4] = [
    || _ = PRICES.invalidate(&7),
    || _ = PRICES.insert(7, 2),
    || _ = invalidate_tag("price:7"),
    || _ = PRICES.invalidate_all(),
];

/// Asserts that cart 7 is cached until price 7 is invalidated.
#[track_caller]
fn assert_cart_depends_on_price() {
    assert!(CARTS.peek(&7).is_some(), "the cart is not cached");
    PRICES.invalidate(&7);
    assert_eq!(CARTS.peek(&7), None, "the cart has no dependency on the price");
}

#[tokio::test(start_paused = true)]
async fn invalidation_reaches_transitive_dependents_before_it_returns() {
    for invalidate in INVALIDATIONS {
        let (_guard, db) = (isolate(), create_mock_db(10));
        assert_eq!(get_page(db, 7).await, 1);
        db.set_value(2);
        invalidate();
        assert_eq!((CARTS.peek(&7), PAGES.peek(&7)), (None, None));
        assert_eq!(get_page(db, 7).await, 2);
        assert_eq!(PAGES.peek(&7), Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn invalidation_keeps_dependents_of_other_keys() {
    for invalidate in &INVALIDATIONS[..3] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        spawn_callers(10, |id| get_page(db, id)).join_all().await;
        invalidate();
        let missing_ids: Vec<_> = (0..10).filter(|id| PAGES.peek(id).is_none()).collect();
        assert_eq!(missing_ids, [7]);
    }
}

#[tokio::test(start_paused = true)]
async fn invalidation_of_dependent_keeps_its_dependencies() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_page(db, 7).await;
    CARTS.invalidate(&7);
    assert_eq!((PRICES.peek(&7), PAGES.peek(&7)), (Some(1), None));
}

#[tokio::test(start_paused = true)]
async fn repeated_invalidation_reaches_each_reloaded_dependent() {
    for invalidate in [INVALIDATIONS[0], INVALIDATIONS[2], INVALIDATIONS[3]] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        for version in 1..=5 {
            db.set_value(version);
            invalidate();
            assert_eq!(get_page(db, 7).await, version);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn dependency_is_recorded_on_fresh_and_stale_hits() {
    for age in [Duration::ZERO, secs(601)] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        get_price(db, 7).await.unwrap();
        advance(age).await;
        get_cart(db, 7).await;
        assert_cart_depends_on_price();
    }
}

#[tokio::test(start_paused = true)]
async fn dependency_is_recorded_on_joined_load() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    spawn(get_price(db, 7));
    run_until_idle().await;
    get_cart(db, 7).await;
    assert_eq!(PRICES.stats().coalesced, 1);
    assert_cart_depends_on_price();
}

#[tokio::test(start_paused = true)]
async fn dependency_is_recorded_on_negative_entry() {
    for is_already_cached in [false, true] {
        let (_guard, db) = (isolate(), create_mock_db(10));
        db.set_value(0);
        if is_already_cached {
            get_price(db, 7).await.unwrap();
        }
        assert_eq!(get_cart(db, 7).await, 0);
        assert_cart_depends_on_price();
    }
}

#[tokio::test(start_paused = true)]
async fn dependency_is_recorded_on_handled_error() {
    for invalidate in INVALIDATIONS {
        let (_guard, db) = (isolate(), create_mock_db(10));
        db.enqueue_behaviors([MockBehavior::Fail]);
        assert_eq!((get_cart(db, 7).await, CARTS.peek(&7)), (0, Some(0)));
        invalidate();
        assert_eq!(CARTS.peek(&7), None);
    }
}

#[tokio::test(start_paused = true)]
async fn dependency_is_recorded_through_function_that_stores_nothing() {
    #[stampede_cached(ttl = "0s", skip(db))]
    async fn get_uncached(db: &Db) -> Result<Option<u64>> {
        get_price(db, 7).await
    }
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_outer(db: &Db) -> Result<Option<u64>> {
        get_uncached(db).await
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_outer(db).await.unwrap();
    db.set_value(2);
    PRICES.invalidate(&7);
    assert_eq!(get_outer(db).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn dependency_is_recorded_through_failed_middle_load() {
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_required_price(db: &Db) -> Result<u64> {
        anyhow::Context::context(get_price(db, 7).await?, "no price")
    }
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_outer(db: &Db) -> u64 {
        get_required_price(db).await.unwrap_or(0)
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    db.set_value(0);
    assert_eq!(get_outer(db).await, 0);
    PRICES.insert(7, 2);
    assert_eq!(get_outer(db).await, 2);
}

#[tokio::test(start_paused = true)]
async fn dependencies_are_recorded_under_join_and_futures_unordered() {
    static TOTALS: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "1h", skip(db), cache = TOTALS)]
    async fn get_total(db: &Db) -> u64 {
        let carts: FuturesUnordered<_> = (2..6).map(|id| get_cart(db, id)).collect();
        let (first, second, others) =
            tokio::join!(get_cart(db, 0), get_cart(db, 1), carts.collect::<Vec<_>>());
        first + second + others.iter().sum::<u64>()
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    for id in 0..6 {
        assert_eq!(get_total(db).await, 6 + id);
        PRICES.insert(id, 2);
    }
    assert_eq!(get_total(db).await, 12);
}

#[tokio::test(start_paused = true)]
async fn concurrent_loads_in_one_task_record_only_their_own_dependencies() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    _ = tokio::join!(get_page(db, 7), get_page(db, 8), get_price(db, 9));
    PRICES.invalidate(&8);
    PRICES.invalidate(&9);
    assert_eq!((PAGES.peek(&7), PAGES.peek(&8)), (Some(1), None));
}

#[tokio::test(start_paused = true)]
async fn call_in_spawned_task_is_not_a_dependency() {
    #[stampede_cached(ttl = "1h", skip(_db, leaked_db))]
    async fn get_outer(_db: &Db, leaked_db: &'static Db) -> u64 {
        spawn(get_cart(leaked_db, 7)).await.unwrap()
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_outer(db, db).await;
    PRICES.insert(7, 2);
    assert_eq!((get_outer(db, db).await, get_cart(db, 7).await), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn negative_entry_and_cached_error_are_invalidated_as_dependents() {
    #[stampede_cached(ttl = "1h", negative = "1h", skip(db))]
    async fn find_price(db: &Db) -> Result<Option<u64>> {
        get_price(db, 7).await
    }
    #[stampede_cached(ttl = "1h", negative = "1h", skip(db))]
    async fn require_price(db: &Db) -> Result<u64> {
        anyhow::Context::context(get_price(db, 7).await?, "no price")
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    db.set_value(0);
    assert_eq!((find_price(db).await.unwrap(), require_price(db).await.ok()), (None, None));
    PRICES.insert(7, 2);
    assert_eq!((find_price(db).await.unwrap(), require_price(db).await.ok()), (Some(2), Some(2)));
}

#[tokio::test(start_paused = true)]
async fn invalidated_dependent_is_not_a_stale_fallback() {
    #[stampede_cached(ttl = "1s", stale_if_error = "1h", skip(db))]
    async fn get_outer(db: &Db) -> Result<Option<u64>> {
        get_price(db, 7).await
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_outer(db).await.unwrap();
    sleep(secs(2)).await;
    db.set_failing(true);
    PRICES.invalidate(&7);
    assert!(get_outer(db).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn dependency_outlives_expired_entries() {
    for invalidate in INVALIDATIONS {
        let (_guard, db) = (isolate(), create_mock_db(10));
        get_page(db, 7).await;
        sleep(secs(3 * 3_600)).await;
        assert_eq!((PRICES.stats().entries, CARTS.stats().entries), (0, 0));
        assert_eq!(observe(get_page(db, 7)).await.1.served(), Some(Served::Hit));
        invalidate();
        assert_eq!(PAGES.peek(&7), None);
    }
}

#[tokio::test(start_paused = true)]
async fn dependency_outlives_evicted_entry() {
    static VALUES: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "1h", capacity = 1, skip(db), cache = VALUES)]
    async fn get_inner(db: &Db, _id: u64) -> u64 {
        db.read().await.unwrap()
    }
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_outer(db: &Db) -> u64 {
        get_inner(db, 0).await
    }
    let db = create_mock_db(0);
    get_outer(db).await;
    db.set_value(2);
    for id in [1, 1, 2, 2, 3, 3] {
        get_inner(db, id).await;
    }
    assert_eq!((VALUES.peek(&0), get_outer(db).await), (None, 1));
    VALUES.invalidate(&0);
    assert_eq!(get_outer(db).await, 2);
}

#[tokio::test(start_paused = true)]
async fn background_refresh_keeps_dependents_and_their_dependency() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_cart(db, 7).await;
    db.set_value(2);
    sleep(secs(601)).await;
    get_price(db, 7).await.unwrap();
    run_until_idle().await;
    assert_eq!(PRICES.peek(&7), Some(2));
    let (value, observation) = observe(get_cart(db, 7)).await;
    assert_eq!((value, observation.served()), (1, Some(Served::Hit)));
    assert_cart_depends_on_price();
}

static SELECTIONS: Cache<(), u64> = Cache::new();

/// Reads the price whose id is the origin's current value.
#[stampede_cached(ttl = "10s", swr = "1h", skip(db), cache = SELECTIONS)]
async fn get_selected_price(db: &Db) -> u64 {
    get_cart(db, db.read().await.unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn refresh_of_dependent_replaces_its_dependencies() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_selected_price(db).await;
    db.set_value(2);
    sleep(secs(11)).await;
    get_selected_price(db).await;
    run_until_idle().await;
    PRICES.invalidate(&1);
    assert_eq!(SELECTIONS.peek(&()), Some(2));
    PRICES.invalidate(&2);
    assert_eq!(SELECTIONS.peek(&()), None);
}

#[tokio::test(start_paused = true)]
async fn outer_entry_keeps_dependencies_of_replaced_middle_value() {
    #[stampede_cached(ttl = "1h", skip(db))]
    async fn get_outer(db: &Db) -> u64 {
        get_selected_price(db).await
    }
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_outer(db).await;
    db.set_value(2);
    sleep(secs(11)).await;
    get_selected_price(db).await;
    run_until_idle().await;
    assert_eq!(get_outer(db).await, 1);
    PRICES.invalidate(&1);
    assert_eq!(get_outer(db).await, 2);
}

static RECEIPTS: Cache<(), u64> = Cache::new();

/// Reads cart 7 between two reads of `delay_db`.
#[stampede_cached(ttl = "1h", skip(db, delay_db), cache = RECEIPTS)]
async fn get_receipt(db: &Db, delay_db: &Db) -> u64 {
    delay_db.read().await.unwrap();
    let cart = get_cart(db, 7).await;
    delay_db.read().await.unwrap();
    cart
}

#[tokio::test(start_paused = true)]
async fn running_load_that_read_invalidated_value_is_neither_joined_nor_stored() {
    for invalidate in INVALIDATIONS {
        let (_guard, db, delay_db) = (isolate(), create_mock_db(0), create_mock_db(0));
        delay_db.enqueue_behaviors([MockBehavior::Delay(Duration::ZERO)]);
        let latch = delay_db.block_next_read();
        let earlier = spawn(get_receipt(db, delay_db));
        sleep(millis(10)).await;
        db.set_value(2);
        invalidate();
        assert_eq!(timeout(secs(1), get_receipt(db, delay_db)).await, Ok(2));
        latch.release_read().await;
        earlier.await.unwrap();
        assert_eq!(RECEIPTS.peek(&()), Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn running_load_that_waits_for_invalidated_load_is_neither_joined_nor_stored() {
    for invalidate in INVALIDATIONS {
        for has_later_caller in [false, true] {
            let (_guard, db) = (isolate(), create_mock_db(100));
            let earlier = spawn(get_page(db, 7));
            run_until_idle().await;
            db.set_value(2);
            invalidate();
            if has_later_caller {
                assert_eq!(get_page(db, 7).await, 2);
            }
            earlier.await.unwrap();
            assert_eq!(get_page(db, 7).await, 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn running_load_that_reads_after_invalidation_is_stored() {
    for invalidate in INVALIDATIONS {
        let (_guard, db, delay_db) = (isolate(), create_mock_db(0), create_mock_db(100));
        get_cart(db, 7).await;
        let receipt = spawn(get_receipt(db, delay_db));
        run_until_idle().await;
        db.set_value(2);
        invalidate();
        assert_eq!((receipt.await.unwrap(), RECEIPTS.peek(&())), (2, Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn load_is_not_superseded_by_its_own_insert() {
    static QUOTES: Cache<(), u64> = Cache::new();
    #[stampede_cached(ttl = "1h", skip(db), cache = QUOTES)]
    async fn get_quote(db: &Db) -> Result<u64> {
        let price = get_price(db, 7).await?.unwrap() + 1;
        PRICES.insert(7, price);
        Ok(price)
    }
    let (_guard, db) = (isolate(), create_mock_db(10));
    get_cart(db, 7).await;
    get_quote(db).await.unwrap();
    assert_eq!((QUOTES.peek(&()), CARTS.peek(&7)), (Some(2), None));
    PRICES.invalidate(&7);
    assert_eq!(QUOTES.peek(&()), None);
}

#[tokio::test(start_paused = true)]
async fn dependent_does_not_inherit_ttl() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    get_price(db, 7).await.unwrap();
    advance(secs(599)).await;
    assert_eq!(observe(get_cart(db, 7)).await.1.fresh_for(), Some(secs(3_600)));
}

static SUMS: Cache<(u64, u64), u64> = Cache::new();

#[stampede_cached(ttl = "1h", skip(db), cache = SUMS)]
async fn sum_prices(db: &Db, key_count: u64, call_count: u64) -> u64 {
    let mut sum = 0;
    for index in 0..call_count {
        sum += get_price(db, index % key_count).await.unwrap().unwrap();
    }
    sum
}

#[tokio::test(start_paused = true)]
async fn more_than_4096_dependencies_become_dependency_on_whole_cache() {
    let (_guard, db) = (isolate(), create_mock_db(0));
    let keys = [(4_096, 4_096), (2, 5_000), (4_097, 4_097)];
    for (key_count, call_count) in keys {
        sum_prices(db, key_count, call_count).await;
    }
    PRICES.invalidate(&9_999);
    assert_eq!(keys.map(|key| SUMS.peek(&key).is_some()), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn dependency_on_whole_cache_covers_every_key_and_tag() {
    for id in [0, 4_096, 4_199] {
        let by_key: fn(u64) = |id| _ = PRICES.invalidate(&id);
        for invalidate in [by_key, |id| _ = invalidate_tag(format!("price:{id}"))] {
            let (_guard, db) = (isolate(), create_mock_db(0));
            sum_prices(db, 4_200, 4_200).await;
            assert_eq!(SUMS.peek(&(4_200, 4_200)), Some(4_200));
            invalidate(id);
            assert_eq!(SUMS.peek(&(4_200, 4_200)), None, "id = {id}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn dependency_retains_no_value_and_is_freed_with_dependent() {
    static VALUES: Cache<Arc<u64>, Arc<()>> = Cache::new();
    #[stampede_cached(ttl = "10s", skip(_db, value), cache = VALUES)]
    async fn get_inner(_db: &Db, _key: Arc<u64>, value: Arc<()>) -> Arc<()> {
        value
    }
    #[stampede_cached(ttl = "1h", skip(db, key, value))]
    async fn get_outer(db: &Db, key: Arc<u64>, value: Arc<()>) {
        get_inner(db, key, value).await;
    }
    let (key, value) = (Arc::new(7), Arc::new(()));
    get_outer(create_mock_db(0), key.clone(), value.clone()).await;
    sleep(secs(100)).await;
    assert_eq!(Arc::strong_count(&value), 1);
    sleep(secs(3_600)).await;
    assert_eq!(Arc::strong_count(&key), 1);
}

#[tokio::test(start_paused = true)]
async fn dependency_does_not_retain_dropped_cache() {
    #[stampede_cached(ttl = "1h", skip(_db, value), cache = cache)]
    async fn get_inner(_db: &Db, cache: &Cache<(), Arc<()>>, value: Arc<()>) -> Arc<()> {
        value
    }
    #[stampede_cached(ttl = "1h", skip(db, value))]
    async fn get_outer(db: &Db, value: Arc<()>) -> u64 {
        get_inner(db, &Cache::new(), value).await;
        db.read().await.unwrap()
    }
    let (db, value) = (create_mock_db(0), Arc::new(()));
    get_outer(db, value.clone()).await;
    run_until_idle().await;
    assert_eq!(Arc::strong_count(&value), 1);
    assert_eq!((get_outer(db, value).await, db.get_call_count()), (1, 1));
}
