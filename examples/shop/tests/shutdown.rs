//! Graceful shutdown. Each test sends a real `SIGTERM` to the test process, whose handler the
//! harness installs. `shutdown` is process-wide, so each test runs under `isolate`.

use std::process::{self, Command};
use std::time::Duration;

use reqwest::StatusCode;
use stampede_cached::isolate;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::REQUEST_COUNT;
use super::harness::{QueryBlocker, Shop, TEST_TIMEOUT, wait_until};

/// Sends `SIGTERM`, and asserts that the server closes its listener but exits only after `blocker`
/// is dropped.
async fn assert_shutdown_waits_for_queries(shop: &mut Shop, blocker: QueryBlocker) {
    let command = format!("kill -TERM {}", process::id());
    assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    wait_until(async || TcpStream::connect(shop.address).await.is_err()).await;

    let early_exit = timeout(Duration::from_millis(200), &mut shop.server_task).await;
    assert!(early_exit.is_err(), "the server exited with a query pending: {early_exit:?}");
    drop(blocker);
    timeout(TEST_TIMEOUT, &mut shop.server_task).await.unwrap().unwrap().unwrap();
}

#[tokio::test]
async fn sigterm_under_load_completes_every_accepted_request() {
    let _isolation = isolate();
    let mut shop = Shop::start_warm().await;
    let blocker = shop.block_queries().await;
    shop.post("/compare/invalidate").await;
    let requests = shop.spawn_requests("/", REQUEST_COUNT);
    wait_until(async || shop.catalog.front_page.stats().coalesced == REQUEST_COUNT as u64 - 1)
        .await;

    assert_shutdown_waits_for_queries(&mut shop, blocker).await;
    for response in requests.join_all().await {
        assert_eq!(response.status(), StatusCode::OK);
    }
}

#[tokio::test]
async fn sigterm_waits_for_background_refresh() {
    let _isolation = isolate();
    let mut shop = Shop::start_warm().await;
    let blocker = shop.block_queries().await;
    shop.post("/compare/expire").await;
    assert!(shop.get_cache_status("/").await.contains("detail=stale"));

    assert_shutdown_waits_for_queries(&mut shop, blocker).await;
    assert!(shop.catalog.front_page.peek(&()).is_some());
}

#[tokio::test]
async fn sigterm_waits_for_write_whose_caller_was_cancelled() {
    let _isolation = isolate();
    let mut shop = Shop::start_warm().await;
    shop.get("/products/500").await;
    assert!(shop.catalog.products.peek(&500).is_some());
    let blocker = shop.block_queries().await;
    let write = shop.catalog.clone().save_product(500, "Kettle".to_owned(), 1999);
    assert!(timeout(Duration::ZERO, write).await.is_err());

    assert_shutdown_waits_for_queries(&mut shop, blocker).await;
    assert_eq!(shop.catalog.products.peek(&500), None);
}
