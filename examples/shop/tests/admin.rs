//! The admin routes. Modes are process-wide, so each test runs under `isolate`.

use reqwest::StatusCode;
use stampede_cached::{get_control, isolate};

use super::REQUEST_COUNT;
use super::harness::{Shop, wait_until};
use crate::catalog::CACHE_NAMES;

async fn set_mode(shop: &Shop, path: &str, mode: &str) {
    let response = shop.put_mode(shop.admin_address, path, mode).await;
    assert_eq!(response.text().await.unwrap(), format!("{mode}\n"));
}

async fn assert_status_prefix(shop: &Shop, path: &str, expected_prefix: &str) {
    let status = shop.get_cache_status(path).await;
    assert!(status.starts_with(expected_prefix), "{path}: {status}");
}

#[tokio::test]
async fn cache_mode_affects_only_that_cache_and_discards_its_entries() {
    let _isolation = isolate();
    let shop = Shop::start_warm().await;
    shop.get("/products/500").await;

    set_mode(&shop, "/caches/products/mode", "disabled").await;
    assert_status_prefix(&shop, "/products/500", "shop; fwd=bypass").await;
    assert_status_prefix(&shop, "/", "shop; hit").await;

    set_mode(&shop, "/caches/products/mode", "enabled").await;
    assert_status_prefix(&shop, "/products/500", "shop; fwd=miss").await;
    assert_status_prefix(&shop, "/products/500", "shop; hit").await;
}

#[tokio::test]
async fn default_mode_coalesce_only_stores_nothing_and_shares_one_query() {
    let _isolation = isolate();
    let shop = Shop::start_warm().await;
    set_mode(&shop, "/mode", "coalesce-only").await;
    let initial_query_count = shop.get_query_count().await;

    let blocker = shop.block_queries().await;
    let requests = shop.spawn_requests("/", REQUEST_COUNT);
    wait_until(async || shop.catalog.front_page.stats().coalesced == REQUEST_COUNT as u64 - 1)
        .await;
    drop(blocker);
    assert!(requests.join_all().await.iter().all(|response| response.status().is_success()));
    assert_eq!(shop.get_query_count().await - initial_query_count, 1);
    assert_status_prefix(&shop, "/", "shop; fwd=miss; ttl=0").await;
}

#[tokio::test]
async fn invalid_mode_or_cache_name_is_rejected_and_changes_nothing() {
    let _isolation = isolate();
    let shop = Shop::start_warm().await;
    for (path, mode, expected_status, expected_text) in [
        ("/mode", "paused", StatusCode::BAD_REQUEST, "paused"),
        ("/caches/front_page/mode", "", StatusCode::BAD_REQUEST, "coalesce-only"),
        ("/caches/frontpage/mode", "disabled", StatusCode::NOT_FOUND, "front_page"),
    ] {
        let response = shop.put_mode(shop.admin_address, path, mode).await;
        assert_eq!(response.status(), expected_status, "{path}");
        let text = response.text().await.unwrap();
        assert!(text.contains(expected_text), "{text}");
    }
    assert_status_prefix(&shop, "/", "shop; hit").await;
}

#[tokio::test]
async fn admin_routes_are_absent_from_public_listener() {
    let _isolation = isolate();
    let shop = Shop::start_warm().await;
    assert!(shop.admin_address.ip().is_loopback());
    for path in ["/mode", "/caches/front_page/mode"] {
        let response = shop.put_mode(shop.address, path, "disabled").await;
        assert_eq!(response.status(), StatusCode::NOT_FOUND, "{path}");
    }
}

#[tokio::test]
async fn cache_names_match_cached_functions() {
    let _isolation = isolate();
    let shop = Shop::start_warm().await;
    shop.get("/products/1/page").await;
    for name in CACHE_NAMES {
        assert_eq!(get_control(name).get_cache_count(), 1, "{name}");
    }
}
