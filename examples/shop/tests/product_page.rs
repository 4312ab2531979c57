//! Dependency tracking between a product page and its cached parts.

use reqwest::StatusCode;
use serde_json::{Value, json};

use super::harness::Shop;

/// Requests each page, and returns the ids of those that were not hits.
async fn find_missed_pages(shop: &Shop, ids: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut missed_ids = Vec::new();
    for id in ids {
        let status = shop.get_cache_status(&format!("/products/{id}/page")).await;
        if !status.starts_with("shop; hit") {
            missed_ids.push(id);
        }
    }
    missed_ids
}

async fn get_page(shop: &Shop, id: i64) -> Value {
    shop.get(&format!("/products/{id}/page")).await.json().await.unwrap()
}

#[tokio::test]
async fn write_invalidates_exactly_the_pages_that_read_the_product() {
    let shop = Shop::start_warm().await;
    assert_eq!(find_missed_pages(&shop, 1..=20).await.len(), 20);
    let initial_miss_count = shop.catalog.products.stats().misses;

    shop.put("/products/10", json!({"name": "Kettle", "price_cents": 1999})).await;
    assert_eq!(find_missed_pages(&shop, 1..=20).await, [7, 8, 9, 10]);
    assert_eq!(shop.catalog.products.stats().misses - initial_miss_count, 1);
    assert_eq!(get_page(&shop, 7).await["related"][2]["name"], "Kettle");
    assert_eq!(get_page(&shop, 10).await["product"]["name"], "Kettle");
}

#[tokio::test]
async fn created_product_appears_on_pages_that_read_its_negative_entry() {
    let shop = Shop::start_warm().await;
    assert_eq!(get_page(&shop, 1_000).await["related"], json!([]));
    assert_eq!(shop.get("/products/1001/page").await.status(), StatusCode::NOT_FOUND);

    shop.put("/products/1001", json!({"name": "Kettle", "price_cents": 1999})).await;
    assert_eq!(get_page(&shop, 1_000).await["related"][0]["name"], "Kettle");
    assert_eq!(get_page(&shop, 1_001).await["product"]["name"], "Kettle");
}

#[tokio::test]
async fn page_of_maximum_id_has_no_related_products() {
    let shop = Shop::start_warm().await;
    shop.put(&format!("/products/{}", i64::MAX), json!({"name": "Kettle", "price_cents": 1})).await;
    assert_eq!(get_page(&shop, i64::MAX).await["related"], json!([]));
}
