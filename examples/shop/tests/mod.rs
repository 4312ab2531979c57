//! The shop on SQLite, driven over real HTTP.
//!
//! A test blocks queries by acquiring every database connection, so no test depends on timing.

mod admin;
mod harness;
mod product_page;
#[cfg(unix)]
mod shutdown;

use std::time::Duration;

use reqwest::{Response, StatusCode};
use serde_json::{Value, json};

use self::harness::{Shop, TEST_TIMEOUT, get_header, wait_until};

const REQUEST_COUNT: usize = 200;

/// Returns the number after `prefix` in the `Cache-Status` header.
fn parse_ttl(response: &Response, prefix: &str) -> i64 {
    let status = get_header(response, "cache-status");
    let ttl = status.strip_prefix(prefix).and_then(|ttl| ttl.parse().ok());
    ttl.unwrap_or_else(|| panic!("expected {prefix:?} and a number, found {status:?}"))
}

#[tokio::test]
async fn expiry_under_load_runs_one_query_and_blocks_no_request() {
    let shop = Shop::start_warm().await;
    for _ in 0..3 {
        let initial_query_count = shop.get_query_count().await;
        let blocker = shop.block_queries().await;
        shop.post("/compare/expire").await;

        for response in shop.spawn_requests("/", REQUEST_COUNT).join_all().await {
            assert!(parse_ttl(&response, "shop; hit; detail=stale; ttl=") < 0);
            let age = get_header(&response, "age");
            assert_eq!(get_header(&response, "cache-control"), format!("max-age={age}"));
        }
        drop(blocker);
        wait_until(async || !get_header(&shop.get("/").await, "cache-status").contains("stale"))
            .await;
        assert_eq!(shop.get_query_count().await - initial_query_count, 1);
    }
}

#[tokio::test]
async fn invalidation_under_load_runs_one_shared_query() {
    let shop = Shop::start_warm().await;
    let initial_query_count = shop.get_query_count().await;
    let blocker = shop.block_queries().await;
    shop.post("/compare/invalidate").await;

    let requests = shop.spawn_requests("/", REQUEST_COUNT);
    wait_until(async || shop.catalog.front_page.stats().coalesced == REQUEST_COUNT as u64 - 1)
        .await;
    drop(blocker);

    let responses = requests.join_all().await;
    let count_with_prefix = |prefix| {
        let statuses = responses.iter().map(|response| get_header(response, "cache-status"));
        statuses.filter(|status| status.starts_with(prefix)).count()
    };
    assert_eq!(count_with_prefix("shop; fwd=miss; ttl="), 1);
    assert_eq!(count_with_prefix("shop; fwd=miss; collapsed; ttl="), REQUEST_COUNT - 1);
    assert_eq!(shop.get_query_count().await - initial_query_count, 1);
}

#[tokio::test]
async fn plain_cache_expiry_runs_one_query_per_request() {
    let shop = Shop::start_warm().await;
    shop.get("/compare/plain").await;
    let initial_query_count = shop.get_query_count().await;
    shop.get("/compare/plain").await;
    assert_eq!(shop.get_query_count().await, initial_query_count);

    let blocker = shop.block_queries().await;
    shop.post("/compare/expire").await;
    let requests = shop.spawn_requests("/compare/plain", REQUEST_COUNT);
    wait_until(async || shop.get_query_count().await == initial_query_count + REQUEST_COUNT as u64)
        .await;
    drop(blocker);
    assert!(requests.join_all().await.iter().all(|response| response.status() == StatusCode::OK));
}

#[tokio::test]
async fn readiness_probe_succeeds_only_after_warmup() {
    let (shop, blocker) = Shop::start_blocked(TEST_TIMEOUT).await;
    assert_eq!(shop.get("/ready").await.status(), StatusCode::SERVICE_UNAVAILABLE);
    drop(blocker);
    shop.wait_until_ready().await;

    let _blocker = shop.block_queries().await;
    let products: Vec<Value> = shop.get("/").await.json().await.unwrap();
    assert_eq!(products.len(), 10);
    for product in products {
        let response = shop.get(&format!("/products/{}", product["id"])).await;
        assert!(get_header(&response, "cache-status").starts_with("shop; hit; ttl="));
    }
}

#[tokio::test]
async fn max_age_minus_age_equals_remaining_freshness() {
    let shop = Shop::start_warm().await;
    wait_until(async || get_header(&shop.get("/").await, "age") != "0").await;

    let response = shop.get("/").await;
    let parse_header = |name, prefix| -> u64 {
        let value = get_header(&response, name).strip_prefix(prefix);
        value.unwrap().parse().unwrap()
    };
    let (age, remaining_ttl) =
        (parse_header("age", ""), parse_header("cache-status", "shop; hit; ttl="));
    assert_eq!(parse_header("cache-control", "max-age="), age + remaining_ttl);
    let ttl = shop.catalog.ttl.as_secs();
    assert!((ttl - 2..=ttl).contains(&(age + remaining_ttl)), "age {age}, {remaining_ttl} left");
}

#[tokio::test]
async fn failed_load_returns_stale_value_with_fwd_stale_and_decreasing_negative_ttl() {
    const PREFIX: &str = "shop; fwd=stale; detail=stale-if-error; ttl=";

    // The failures must not open the circuit breaker that the other tests share.
    let _isolation = stampede_cached::isolate();
    let shop = Shop::start_warm().await;
    let expected_body = shop.get("/products/500").await.text().await.unwrap();
    shop.execute_sql("ALTER TABLE shop_products RENAME TO unavailable_products").await;
    shop.catalog.products.expire(&500);

    let response = shop.get("/products/500").await;
    let initial_ttl = parse_ttl(&response, PREFIX);
    assert!(initial_ttl < 0, "ttl={initial_ttl}");
    let age = get_header(&response, "age");
    assert_eq!(get_header(&response, "cache-control"), format!("max-age={age}"));
    assert_eq!(response.text().await.unwrap(), expected_body);
    wait_until(async || parse_ttl(&shop.get("/products/500").await, PREFIX) < initial_ttl).await;
}

#[tokio::test]
async fn missing_product_is_cached_until_created() {
    let shop = Shop::start_warm().await;
    let path = "/products/5000";
    wait_until(async || {
        let response = shop.get(path).await;
        assert_eq!(response.status(), StatusCode::NOT_FOUND);
        get_header(&response, "cache-status").starts_with("shop; hit")
    })
    .await;

    shop.put(path, json!({"name": "Kettle", "price_cents": 1999})).await;
    let product: Value = shop.get(path).await.json().await.unwrap();
    assert_eq!(product, json!({"id": 5000, "name": "Kettle", "price_cents": 1999}));
}

#[tokio::test]
async fn write_updates_product_immediately_and_front_page_after_refresh() {
    let shop = Shop::start_warm().await;
    let get_best_seller = async || shop.get("/").await.json::<Value>().await.unwrap()[0].take();
    let path = format!("/products/{}", get_best_seller().await["id"]);
    let name = "'); DROP TABLE shop_sales; --\r\n<b>";

    let saved = shop.put(&path, json!({"name": name, "price_cents": 1})).await;
    assert_eq!(saved.status(), StatusCode::NO_CONTENT);
    let product: Value = shop.get(&path).await.json().await.unwrap();
    assert_eq!(product["name"], name);
    wait_until(async || get_best_seller().await == product).await;
}

#[tokio::test]
async fn invalid_request_is_rejected_without_query() {
    let (shop, _blocker) = Shop::start_blocked(TEST_TIMEOUT).await;
    assert_eq!(shop.get("/products/-1").await.status(), StatusCode::NOT_FOUND);
    assert_eq!(shop.get("/products/one").await.status(), StatusCode::BAD_REQUEST);
    for (path, price_cents, status) in [("/products/0", 1, 400), ("/products/1", -1, 422)] {
        let listing = json!({"name": "Kettle", "price_cents": price_cents});
        assert_eq!(shop.put(path, listing).await.status(), status);
    }
}

#[tokio::test]
async fn rejection_returns_uncacheable_503_with_retry_after() {
    let (shop, blocker) = Shop::start_blocked(Duration::from_millis(20)).await;
    let response = shop.get("/products/1").await;
    assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert!(get_header(&response, "retry-after").parse::<u64>().unwrap() >= 1);
    assert_eq!(get_header(&response, "cache-control"), "no-store");

    drop(blocker);
    wait_until(async || shop.get("/products/1").await.status() == StatusCode::OK).await;
}

#[tokio::test]
async fn metrics_include_every_cache_and_origin() {
    let shop = Shop::start_warm().await;
    let metrics = shop.get("/metrics").await.text().await.unwrap();
    for label in [r#"cache="front_page""#, r#"cache="products""#, r#"origin="db""#] {
        assert!(metrics.contains(label), "{label} is not in:\n{metrics}");
    }
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn product_is_stored_in_redis_and_removed_by_write() {
    let server = stampede_cached_redis_tests::Server::start();
    let shop = Shop::start_warm().await;
    let catalog = shop.catalog.clone().with_redis(&server.get_url()).unwrap();
    let count_entries = || server.run_command::<Vec<String>>("KEYS shop:products:????*").len();
    // Under CPU contention a load may exceed `deadline` and stay local, so the refresh is retried.
    wait_until(async || {
        stampede_cached::refresh(catalog.get_product(1)).await.unwrap();
        count_entries() == 1
    })
    .await;
    catalog.clone().save_product(1, "Teapot".to_owned(), 499).await.unwrap();
    wait_until(async || count_entries() == 0).await;
}

#[tokio::test]
async fn list_returns_existing_products_in_request_order_and_sees_writes() {
    let shop = Shop::start_warm().await;
    for name in ["Tea", "Coffee"] {
        shop.put("/products/2", json!({ "name": name, "price_cents": 1 })).await;
        let list: Vec<Value> = shop.get("/list/30,5000,2,30").await.json().await.unwrap();
        assert_eq!(Vec::from_iter(list.iter().map(|row| &row["name"])), ["Product 30", name]);
    }
    assert_eq!(shop.get("/list/1,x").await.status(), StatusCode::BAD_REQUEST);
}
